//! The programs: real ones in C, which arrive as WebAssembly, and naive ones in a small Lisp.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fmt, fs};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use springtail::Target;
use springtail::ir::{Module, text};
use springtail_benches::{process, project_file, project_text};

use crate::naive;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Program {
    Lua,
    Sqlite,
    Zstd,
    Bzip2,
    Opus,
    Lame,
    #[value(name = "box2d")]
    Box2d,
    Symbolic,
    Numeric,
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}

impl Program {
    pub fn is_naive(self) -> bool {
        matches!(self, Program::Symbolic | Program::Numeric)
    }

    /// The file whose text a real program takes as its argument. The right output is beside it.
    pub fn work(self) -> String {
        match self {
            Program::Lua => "benches/workloads/work.lua".into(),
            Program::Sqlite => "benches/workloads/work.sql".into(),
            _ if self.is_naive() => format!("benches/naive/{self}.lisp"),
            _ => format!("benches/workloads/work.{self}"),
        }
    }

    /// A real program as `wasm` or `native`, which is built if it is missing.
    pub fn built(self, form: &str) -> Result<PathBuf> {
        let folder = env::var_os("SPRINGTAIL_WORKLOADS").filter(|folder| !folder.is_empty());
        let folder = folder.map_or_else(|| project_file("target/workloads"), PathBuf::from);
        let name = format!("{self}.{form}");
        if !folder.join(&name).exists() {
            eprintln!("Building {name} in {}", folder.display());
            process::run(Command::new(project_file("benches/workloads/build")).arg(&folder).arg(&name))?;
        }
        Ok(folder.join(name))
    }
}

enum Source {
    Wasm(Vec<u8>),
    Text(String),
}

/// A program, with its work and the right output.
pub struct Workload {
    pub program: Program,
    source: Source,
    argument: Option<String>,
    expected: String,
}

impl Workload {
    pub fn load(program: Program) -> Result<Workload> {
        let work = project_text(&program.work())?;
        let (source, argument) = if program.is_naive() {
            let functions = naive::compile(&work).with_context(|| format!("compiling {}", program.work()))?;
            (Source::Text(project_text("benches/naive/runtime.sir")? + &functions), None)
        } else {
            let path = program.built("wasm")?;
            (
                Source::Wasm(fs::read(&path).with_context(|| format!("reading {}", path.display()))?),
                Some(work),
            )
        };
        Ok(Workload { program, source, argument, expected: project_text(&(program.work() + ".expected"))? })
    }

    /// The IR of a naive program.
    pub fn text(&self) -> Option<&str> {
        match &self.source {
            Source::Wasm(_) => None,
            Source::Text(text) => Some(text),
        }
    }

    pub fn translate(&self, target: &Target) -> Result<Module> {
        match &self.source {
            Source::Wasm(wasm) => {
                let options =
                    springtail_wasm::Options::new(target.word_size(), springtail_wasm::System::Linux);
                Ok(springtail_wasm::translate(wasm, options)?.module)
            }
            Source::Text(source) => parse(source, &format!("{}.sir", self.program)),
        }
    }

    /// Runs a build of the program, checks its output, and gives its processor time.
    pub fn run(&self, path: &Path) -> Result<Duration> {
        let outcome = process::run(Command::new(path).args(&self.argument))?;
        let (path, output, expected) = (path.display(), outcome.output, &self.expected);
        ensure!(output == *expected, "{path} printed\n{output}instead of\n{expected}");
        Ok(outcome.processor_time)
    }
}

pub fn parse(source: &str, name: &str) -> Result<Module> {
    Ok(text::parse(source, name)?)
}
