//! The three implementations, each ready to run a workload as a process of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Result, ensure};
use springtail_benches::process::{self, Outcome};
use springtail_benches::project_file;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    /// With its option for the level.
    Springtail(&'static str),
    OCaml,
    Erlang,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Side::Springtail(level) => level,
            Side::OCaml => "OCaml",
            Side::Erlang => "Erlang",
        })
    }
}

pub struct Programs<'a> {
    /// The `springtail` program.
    pub springtail: PathBuf,
    /// Where the peers' programs are built.
    pub folder: &'a Path,
}

impl Programs<'_> {
    /// Compiles a peer's workloads, and gives its version.
    pub fn prepare(&self, peer: Side) -> Result<String> {
        let (source, compiler, options): (_, _, &[_]) = match peer {
            Side::OCaml => ("guest.ml", "ocamlopt", &["-O3", "-o", "guest"]),
            _ => ("guest.erl", "erlc", &[]),
        };
        fs::copy(project_file("benches/guest").join(source), self.folder.join(source))?;
        process::run(Command::new(compiler).args(options).arg(source).current_dir(self.folder))?;
        let version = match peer {
            Side::OCaml => process::run(Command::new(compiler).arg("-version")),
            _ => process::run(
                self.erlang().args(["-eval", "io:put_chars(erlang:system_info(otp_release)), halt()."]),
            ),
        };
        Ok(format!("{peer} {}", version?.output.trim()))
    }

    /// Erlang on one scheduler, whose idle threads do not spin, since that would count as its time.
    pub fn erlang(&self) -> Command {
        let mut command = Command::new("erl");
        command.args("-noshell +S 1 +P 2000000 +sbwt none +sbwtdcpu none +sbwtdio none".split(' '));
        command.current_dir(self.folder);
        command
    }

    /// Runs a workload, and checks its result, which is the first word that it prints. Only Springtail takes
    /// the `options`.
    pub fn run(&self, side: Side, name: &str, options: &[&str], result: u64) -> Result<Outcome> {
        let outcome = match side {
            Side::Springtail(level) => {
                let file = project_file(&format!("benches/guest/{name}.sir"));
                process::run(Command::new(&self.springtail).args(["run", level]).arg(file).args(options))
            }
            Side::OCaml => process::run(Command::new(self.folder.join("guest")).arg(name)),
            Side::Erlang => process::run(self.erlang().args(["-s", "guest", "main", name])),
        }?;
        let printed = outcome.output.split_whitespace().next().unwrap_or("nothing");
        ensure!(printed == result.to_string(), "{name} under {side} printed {printed} instead of {result}");
        Ok(outcome)
    }
}
