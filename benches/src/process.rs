//! Other programs. Every side runs as one, so each starts from a new process and `perf` knows its symbols.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// What a process printed and used.
pub struct Outcome {
    pub output: String,
    /// User and system time, over all its threads.
    pub processor_time: Duration,
    pub wall_time: Duration,
    /// Its most resident bytes. Linux starts the count from what the parent has.
    pub peak_memory: u64,
}

/// Runs a command that must succeed.
pub fn run(command: &mut Command) -> Result<Outcome> {
    let name = command.get_program().display().to_string();
    let (output, errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?);
    let start = Instant::now();
    let child = command.spawn().with_context(|| format!("starting {name}"))?.id() as libc::pid_t;
    let (mut status, mut usage) = (0, MaybeUninit::uninit());
    // SAFETY: the pointers are to an `int` and an `rusage`, which a successful call fills in.
    let usage = unsafe {
        let waited = libc::wait4(child, &mut status, 0, usage.as_mut_ptr());
        ensure!(waited == child, "waiting for {name}: {}", io::Error::last_os_error());
        usage.assume_init()
    };
    let (wall_time, status, output) = (start.elapsed(), ExitStatus::from_raw(status), text(output)?);
    ensure!(status.success(), "{name} ended with {status}\n{output}{}", text(errors)?);
    let times = [usage.ru_utime, usage.ru_stime];
    let times = times.iter().map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000));
    Ok(Outcome { output, processor_time: times.sum(), wall_time, peak_memory: usage.ru_maxrss as u64 * 1024 })
}

fn text(mut file: File) -> io::Result<String> {
    file.rewind()?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Links an object with a C compiler, as a program that is not position-independent, and gives back `path`.
pub fn link(compiler: &str, object: &[u8], path: PathBuf) -> Result<PathBuf> {
    let object_path = path.with_added_extension("o");
    fs::write(&object_path, object).with_context(|| format!("writing {}", object_path.display()))?;
    build(Command::new(compiler).arg(object_path), &path)?;
    Ok(path)
}

/// Finishes a C compiler's command, which has its inputs, and runs it.
pub fn build(command: &mut Command, path: &Path) -> Result<()> {
    run(command.args(["-no-pie", "-lm", "-o"]).arg(path)).map(drop)
}
