//! The real programs: Lua and SQLite, compiled to WebAssembly.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fmt, fs};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use springtail::ir::{Module, WordSize};

use crate::executable::{self, Executable};

#[derive(Clone, Copy, ValueEnum)]
pub enum Program {
    Lua,
    Sqlite,
}

impl Program {
    /// The file whose text the program takes as its argument.
    pub fn script(self) -> PathBuf {
        project_file("benches/workloads").join(["work.lua", "work.sql"][self as usize])
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["lua", "sqlite"][*self as usize])
    }
}

/// A path from the root of the project.
pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

pub fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))
}

/// A program, with its work and the right output.
pub struct Workload {
    wasm: Vec<u8>,
    script: String,
    expected: String,
}

impl Workload {
    /// Reads the program, after building it if it is missing.
    pub fn load(program: Program) -> Result<Workload> {
        let folder = env::var_os("SPRINGTAIL_WORKLOADS").filter(|folder| !folder.is_empty());
        let folder = folder.map_or_else(|| project_file("target/workloads"), PathBuf::from);
        let path = folder.join(format!("{program}.wasm"));
        if !path.exists() {
            eprintln!("Building the workloads in {}", folder.display());
            executable::output(Command::new(project_file("benches/workloads/build")).arg(&folder))?;
        }
        Ok(Workload {
            wasm: fs::read(&path).with_context(|| format!("reading {}", path.display()))?,
            script: read_text(&program.script())?,
            expected: read_text(&program.script().with_added_extension("expected"))?,
        })
    }

    pub fn translate(&self, word_size: WordSize) -> Result<Module> {
        Ok(springtail_wasm::translate(&self.wasm, springtail_wasm::Options::new(word_size, springtail_wasm::System::Linux))?.module)
    }

    /// Runs a build of the program, checks its output, and gives its time.
    pub fn run(&self, executable: &Executable) -> Result<Duration> {
        let (output, time) = executable.run(&[&self.script])?;
        ensure!(output == self.expected, "{executable} printed\n{output}instead of\n{}", self.expected);
        Ok(time)
    }
}
