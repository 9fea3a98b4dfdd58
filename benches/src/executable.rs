//! Linked programs. Every side runs as one, so each starts from a new process and `perf` knows its symbols.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};

use crate::measure::children_time;

pub struct Executable(PathBuf);

impl Executable {
    /// Links an object with a C compiler, as a program that is not position-independent.
    pub fn link(compiler: &str, object: &[u8], path: PathBuf) -> Result<Executable> {
        let object_path = path.with_added_extension("o");
        fs::write(&object_path, object).with_context(|| format!("writing {}", object_path.display()))?;
        Executable::build(Command::new(compiler).arg(object_path), path)
    }

    /// Finishes a C compiler's command, which has its inputs, and runs it.
    pub fn build(command: &mut Command, path: PathBuf) -> Result<Executable> {
        output(command.args(["-no-pie", "-lm", "-o"]).arg(&path))?;
        Ok(Executable(path))
    }

    /// Runs the program, and gives its output and its processor time.
    pub fn run(&self, args: &[&str]) -> Result<(String, Duration)> {
        let before = children_time();
        let output = output(Command::new(&self.0).args(args))?;
        Ok((output, children_time() - before))
    }
}

impl fmt::Display for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

/// Runs a command that must succeed, and gives its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("starting {name}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} ended with {}\n{errors}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
