//! Running a program under real gdb.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::{Machine, find};

const PATIENCE: Duration = Duration::from_secs(120);

/// A gdb that knows every architecture.
#[derive(Debug)]
pub struct Gdb(PathBuf);

/// All that gdb and the program printed.
#[derive(Debug)]
pub struct Transcript(pub String);

/// An emulator that waits for a debugger, and is stopped when this is dropped.
struct Emulator(Child);

impl Drop for Emulator {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Gdb {
    /// Finds it, or reports that it is missing.
    #[track_caller]
    pub fn find() -> Option<Gdb> {
        find("gdb-multiarch").map(Gdb)
    }

    /// Stops a Linux program at its first instruction, in `folder`, and then gives gdb the commands. A
    /// breakpoint waits for code that is not there yet. A program that needs qemu is debugged through its stub,
    /// and its own output is dropped.
    #[track_caller]
    pub fn run(
        &self,
        machine: Machine,
        program: &Path,
        args: &[&str],
        folder: &Path,
        commands: &[&str],
    ) -> Transcript {
        let mut gdb = Command::new("timeout");
        gdb.arg(PATIENCE.as_secs().to_string()).arg(&self.0).args(["-batch", "-nx"]).current_dir(folder);
        for setting in
            ["debuginfod enabled off", "auto-load off", "breakpoint pending on", "startup-with-shell off"]
        {
            gdb.arg("-iex").arg(format!("set {setting}"));
        }

        let (mut direct, scratch) =
            (machine.command(program), TempDir::new().expect("a scratch folder can be made"));
        let _emulator = if direct.get_program().to_string_lossy().contains("qemu") {
            let socket = scratch.path().join("stub");
            direct.args(args).current_dir(folder).env("QEMU_GDB", &socket).stdout(Stdio::null());
            let (emulator, start) = (Emulator(direct.spawn().expect("qemu starts")), Instant::now());
            while !socket.exists() {
                assert!(start.elapsed() < PATIENCE, "{direct:?} opened no socket");
                thread::sleep(Duration::from_millis(5));
            }
            gdb.arg("-iex").arg(format!("set sysroot /usr/{}-linux-gnu", machine.name()));
            gdb.arg("-ex").arg(format!("target remote {}", socket.display()));
            Some(emulator)
        } else {
            gdb.args(["-ex", "starti"]);
            None
        };

        gdb.args(commands.iter().flat_map(|command| ["-ex", command])).arg("--args").arg(program).args(args);
        let output = gdb.stdin(Stdio::null()).output().expect("gdb starts");
        let transcript = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "{gdb:?} ended with {}\n{transcript}", output.status);
        Transcript(transcript)
    }
}

impl Transcript {
    /// Each backtrace. A frame is its function's name, then `at FILE:LINE` if gdb knows that.
    pub fn backtraces(&self) -> Vec<Vec<String>> {
        let mut backtraces = Vec::new();
        for line in self.0.lines().filter(|line| line.starts_with('#')) {
            if line.starts_with("#0 ") {
                backtraces.push(Vec::new());
            }
            // `#1  0x1234 in name (arguments) at file:line`
            let words: Vec<_> = line.split_whitespace().collect();
            let name = words.get(if words.get(2) == Some(&"in") { 3 } else { 1 }).unwrap_or(&"");
            let place = line.rfind(") at ").map_or("", |start| &line[start + 1..]);
            backtraces.last_mut().expect("a backtrace starts at #0").push(format!("{name}{place}"));
        }
        backtraces
    }
}
