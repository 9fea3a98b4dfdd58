//! Outside tools and folders for tests: find one, or skip the test and say so.
//!
//! A function here that gives `None` has already reported what is missing, so a test just returns:
//!
//! ```no_run
//! use springtail_testkit::tools::{Toolchain, run};
//!
//! let Some(toolchain) = Toolchain::host() else { return };
//! let source = toolchain.write("main.c", "#include <stdio.h>\nint main(void) { puts(\"hi\"); }");
//! let program = toolchain.program("main");
//! run(toolchain.c().arg(source).arg("-o").arg(&program));
//! assert_eq!(toolchain.run(&program), "hi\n");
//! ```
//!
//! When `CI` is set, a missing tool fails the test instead.

mod gdb;
mod platform;
mod runtime;
mod toolchain;

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io, thread};

pub use self::gdb::{Gdb, Transcript};
pub use self::platform::{Machine, Platform, System};
pub use self::toolchain::{Linker, Toolchain};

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

/// Runs a command that must succeed, and gives its standard output. Lines end as on Linux, though C's
/// library adds a carriage return on Windows.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("{command:?} did not start: {error}"),
    };
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?} ended with {}\n{stdout}{stderr}", output.status);
    stdout.replace("\r\n", "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs itself again, as a test that needs a tool which nobody has.
    #[test]
    fn a_missing_tool_is_named_and_fails_in_ci() {
        if env::var_os("SPRINGTAIL_INNER_TEST").is_some() {
            return assert_eq!(find("no-such-tool"), None);
        }
        let name = thread::current().name().unwrap().to_owned();
        let mut inner = Platform::HOST.command(env::current_exe().unwrap());
        inner.args(["--exact", &name]).env("SPRINGTAIL_INNER_TEST", "1");

        let plain = inner.env_remove("CI").output().unwrap();
        assert!(plain.status.success());
        let expected = format!("SKIPPED {name}: `no-such-tool` is not installed\n");
        assert!(String::from_utf8_lossy(&plain.stderr).contains(&expected));
        assert!(!inner.env("CI", "1").output().unwrap().status.success());
    }
}
