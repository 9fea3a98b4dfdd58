//! Outside tools and folders for tests: find one, or skip the test and say so.
//!
//! A function here that gives `None` has already reported what is missing, so a test just returns:
//!
//! ```no_run
//! use springtail_testkit::tools::{Toolchain, run};
//!
//! let Some(toolchain) = Toolchain::host() else { return };
//! let source = toolchain.write("main.c", "#include <stdio.h>\nint main(void) { puts(\"hi\"); }");
//! let program = toolchain.path("main");
//! run(toolchain.c().arg(source).arg("-o").arg(&program));
//! assert_eq!(run(&mut toolchain.command(&program)), "hi\n");
//! ```
//!
//! When `CI` is set, a missing tool fails the test instead.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, io, thread};

use tempfile::TempDir;

/// Reports that the running test leaves something out, or fails it when `CI` is set.
#[track_caller]
pub fn skip(reason: &str) {
    let is_ci = env::var_os("CI").is_some_and(|value| !value.is_empty());
    assert!(!is_ci, "{reason}, and nothing may be skipped when CI is set");
    report_skip(reason);
}

/// Writes to the real standard error, since the test harness swallows what a passing test prints.
fn report_skip(reason: &str) {
    let line = format!("SKIPPED {}: {reason}\n", thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).expect("standard error is open");
}

/// The program called `name` on the `PATH`.
#[track_caller]
pub fn find(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
    if found.is_none() {
        skip(&format!("`{name}` is not installed"));
    }
    found
}

/// The folder of `lua.wasm` and `sqlite.wasm`, from `SPRINGTAIL_WORKLOADS`.
#[track_caller]
pub fn workloads() -> Option<PathBuf> {
    folder("SPRINGTAIL_WORKLOADS").or_else(|| {
        skip("SPRINGTAIL_WORKLOADS does not name the folder of lua.wasm and sqlite.wasm");
        None
    })
}

/// The folder of WebAssembly conformance scripts, from `SPRINGTAIL_WASM_SPEC`. The project cannot install
/// them, so even CI may go without.
#[track_caller]
pub fn wasm_spec() -> Option<PathBuf> {
    folder("SPRINGTAIL_WASM_SPEC").or_else(|| {
        report_skip("SPRINGTAIL_WASM_SPEC does not name the folder of conformance scripts");
        None
    })
}

/// The folder in an environment variable, if it is set. Naming anything but a folder is a failure.
#[track_caller]
pub fn folder(variable: &str) -> Option<PathBuf> {
    let folder = PathBuf::from(env::var_os(variable).filter(|value| !value.is_empty())?);
    assert!(folder.is_dir(), "{variable} is {}, which is not a folder", folder.display());
    Some(folder)
}

/// Runs a command that must succeed, and gives its standard output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("{command:?} did not start: {error}"),
    };
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?} ended with {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// An architecture that C is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// x86-64.
    X86_64,
    /// x86-32.
    I686,
    /// arm64.
    Aarch64,
}

impl Machine {
    /// Every architecture.
    pub const ALL: [Machine; 3] = [Machine::X86_64, Machine::I686, Machine::Aarch64];

    /// The one that this test binary was built for.
    pub const HOST: Machine = if cfg!(target_arch = "aarch64") {
        Machine::Aarch64
    } else if cfg!(target_arch = "x86") {
        Machine::I686
    } else {
        Machine::X86_64
    };

    /// The first part of its triple.
    pub fn name(self) -> &'static str {
        match self {
            Machine::X86_64 => "x86_64",
            Machine::I686 => "i686",
            Machine::Aarch64 => "aarch64",
        }
    }

    /// Its triple, as Rust and Springtail spell it.
    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.name())
    }

    /// Whether `cc` builds for it. An emulated process cannot ask the kernel what the real machine is.
    fn is_native(self) -> bool {
        static NATIVE: LazyLock<Option<Vec<u8>>> =
            LazyLock::new(|| Some(Command::new("cc").arg("-dumpmachine").output().ok()?.stdout));
        NATIVE.as_ref().map_or(self == Machine::HOST, |triple| triple.starts_with(self.name().as_bytes()))
    }

    /// A command that runs a program built for it: through Cargo's runner for the triple if that is set in
    /// the environment, else directly if the processor can, else through qemu.
    pub fn command(self, program: impl AsRef<Path>) -> Command {
        let variable = format!("CARGO_TARGET_{}_RUNNER", self.triple().to_uppercase().replace('-', "_"));
        let runner = env::var(variable).unwrap_or_else(|_| match self {
            _ if self.is_native() => String::new(),
            Machine::I686 if Machine::X86_64.is_native() => String::new(),
            Machine::I686 => "qemu-i386 -L /usr/i686-linux-gnu".into(),
            _ => format!("qemu-{0} -L /usr/{0}-linux-gnu", self.name()),
        });
        let mut words = runner.split_whitespace().map(OsString::from).chain([program.as_ref().into()]);
        let mut command = Command::new(words.next().expect("the program is the last word"));
        command.args(words);
        command
    }
}

/// A linker that the C compiler can drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linker {
    /// GNU ld.
    Gnu,
    /// LLVM's lld.
    Lld,
    /// mold.
    Mold,
}

impl Linker {
    /// Every linker.
    pub const ALL: [Linker; 3] = [Linker::Gnu, Linker::Lld, Linker::Mold];
}

/// The compilers for one architecture, and a scratch folder that goes when this is dropped.
#[derive(Debug)]
pub struct Toolchain {
    machine: Machine,
    c: PathBuf,
    scratch: TempDir,
}

impl Toolchain {
    /// The tools for the architecture that this test binary was built for.
    #[track_caller]
    pub fn host() -> Option<Toolchain> {
        Toolchain::new(Machine::HOST)
    }

    /// The tools for any architecture.
    #[track_caller]
    pub fn new(machine: Machine) -> Option<Toolchain> {
        let c = find(&driver(machine, "cc", "gcc"))?;
        Some(Toolchain { machine, c, scratch: TempDir::new().expect("a scratch folder can be made") })
    }

    /// The C compiler, which also links.
    pub fn c(&self) -> Command {
        Command::new(&self.c)
    }

    /// The C++ compiler.
    #[track_caller]
    pub fn cxx(&self) -> Option<Command> {
        find(&driver(self.machine, "c++", "g++")).map(Command::new)
    }

    /// clang, aimed at the same architecture.
    #[track_caller]
    pub fn clang(&self) -> Option<Command> {
        let mut command = Command::new(find("clang")?);
        command.arg(format!("--target={}-linux-gnu", self.machine.name()));
        Some(command)
    }

    /// The argument that makes the C or C++ compiler link with `linker`.
    #[track_caller]
    pub fn use_linker(&self, linker: Linker) -> Option<OsString> {
        let name = match linker {
            Linker::Gnu => return Some("-fuse-ld=bfd".into()),
            Linker::Lld => "ld.lld",
            Linker::Mold => "ld.mold",
        };
        // A cross gcc does not search the PATH for what `-fuse-ld` names, but it takes an `ld` from `-B`.
        let (program, folder) = (find(name)?, self.path(name));
        if fs::create_dir(&folder).is_ok() {
            std::os::unix::fs::symlink(program, folder.join("ld")).expect("the scratch folder is writable");
        }
        let mut argument = OsString::from("-B");
        argument.push(folder);
        Some(argument)
    }

    /// The path of a file in the scratch folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Writes a file in the scratch folder, and gives its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, contents).expect("the scratch folder is writable");
        path
    }

    /// A command that runs a program that these tools linked.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        self.machine.command(program)
    }
}

/// The name of a compiler: the system's own, or Debian's cross compiler.
fn driver(machine: Machine, native: &str, cross: &str) -> String {
    if machine.is_native() { native.into() } else { format!("{}-linux-gnu-{cross}", machine.name()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_linker_makes_a_program_for_this_binarys_architecture() {
        let Some(toolchain) = Toolchain::host() else { return };
        let source = "#include <stdio.h>\nint main(void) { printf(\"%zu\", sizeof(void *)); }";
        let (source, program) = (toolchain.write("main.c", source), toolchain.path("main"));
        for linker in Linker::ALL {
            let Some(argument) = toolchain.use_linker(linker) else { continue };
            let log = run(toolchain.c().arg(argument).arg(&source).arg("-Wl,-v").arg("-o").arg(&program));
            assert!(log.contains(["GNU ld (", "LLD", "mold"][linker as usize]), "{linker:?} says {log}");
            assert_eq!(run(&mut toolchain.command(&program)), size_of::<usize>().to_string());
        }
    }

    /// Runs itself again, as a test that needs a tool which nobody has.
    #[test]
    fn a_missing_tool_is_named_and_fails_in_ci() {
        if env::var_os("SPRINGTAIL_INNER_TEST").is_some() {
            return assert_eq!(find("no-such-tool"), None);
        }
        let name = thread::current().name().unwrap().to_owned();
        let mut inner = Machine::HOST.command(env::current_exe().unwrap());
        inner.args(["--exact", &name]).env("SPRINGTAIL_INNER_TEST", "1");

        let plain = inner.env_remove("CI").output().unwrap();
        assert!(plain.status.success());
        let expected = format!("SKIPPED {name}: `no-such-tool` is not installed\n");
        assert!(String::from_utf8_lossy(&plain.stderr).contains(&expected));
        assert!(!inner.env("CI", "1").output().unwrap().status.success());
    }
}
