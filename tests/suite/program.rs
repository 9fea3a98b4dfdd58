//! Starts the `springtail` program, and what it builds, for the tests of the command line and WebAssembly.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
use springtail_testkit::tools::Linker;
use springtail_testkit::tools::Platform;
#[cfg(unix)]
use springtail_testkit::tools::{Toolchain, run};

use crate::level;

/// A path in the project.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The program with these arguments, in the project's folder.
pub fn springtail(args: &[&str]) -> Command {
    let mut command = Platform::HOST.command(env!("CARGO_BIN_EXE_springtail"));
    let (name, rest) = args.split_at(args.len().min(1));
    command.current_dir(project("")).args(name).args(level::flag(args)).args(rest);
    command
}

/// How a command ended.
#[derive(Debug)]
pub struct Ending {
    /// `None` after a signal.
    pub status: Option<i32>,
    /// With the ends of lines as on Linux, though C's library adds a carriage return on Windows.
    pub stdout: String,
    pub exact_stdout: Vec<u8>,
    pub stderr: String,
}

/// Runs a command with `input` as its standard input.
pub fn feed(command: &mut Command, input: impl AsRef<[u8]>) -> Ending {
    feed_into(command, input, Stdio::piped())
}

/// [`feed`], with standard output going elsewhere.
pub fn feed_into(command: &mut Command, input: impl AsRef<[u8]>, stdout: impl Into<Stdio>) -> Ending {
    let mut child = command.stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::piped()).spawn().unwrap();
    // A command that needs no input may have ended already.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    Ending {
        status: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
        exact_stdout: output.stdout,
    }
}

impl Ending {
    /// Checks the status and all the output, and that there was no message.
    #[track_caller]
    pub fn gives(&self, status: i32, stdout: &str) {
        assert_eq!((self.status, &*self.stdout, &*self.stderr), (Some(status), stdout, ""));
    }

    /// Checks the status, and that the message has each of these parts.
    #[track_caller]
    pub fn fails(&self, status: i32, parts: &[&str]) -> &Ending {
        let has_parts = parts.iter().all(|part| self.stderr.contains(part));
        assert!(self.status == Some(status) && has_parts, "expected {status} and {parts:?}, found {self:#?}");
        self
    }
}

/// Builds a file for the toolchain's platform, and gives the object.
#[cfg(unix)]
pub fn build(toolchain: &Toolchain, file: &Path, flags: &[&str]) -> PathBuf {
    let object = toolchain.path(&format!("{}.o", file.file_name().unwrap().display()));
    run(springtail(&["build", "--target", &toolchain.platform().triple()])
        .arg(file)
        .args(flags)
        .arg("-o")
        .arg(&object));
    object
}

/// Builds a file and links it with nothing but the C compiler's defaults.
#[cfg(unix)]
pub fn link(toolchain: &Toolchain, file: &Path, flags: &[&str]) -> PathBuf {
    let (object, program) = (build(toolchain, file, flags), toolchain.program("program"));
    run(toolchain.c().arg(object).arg("-o").arg(&program));
    program
}

/// Links files and flags with the guest runtime. On Linux it uses lld, which is quicker at that than GNU ld. lld 14
/// cannot read Rust's objects for Windows.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub fn link_with_runtime(toolchain: &Toolchain, inputs: &[impl AsRef<std::ffi::OsStr>]) -> Option<PathBuf> {
    let linker = if toolchain.platform().is_windows() { Linker::Gnu } else { Linker::Lld };
    let (linker, runtime) = (toolchain.use_linker(linker)?, toolchain.guest_runtime()?);
    let program = toolchain.program("program");
    run(toolchain.c().arg(linker).args(inputs).args(runtime).arg("-o").arg(&program));
    Some(program)
}
