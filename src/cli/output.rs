//! Writes results and messages. Unlike `println!`, nothing here panics when a write fails.

use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use super::failure::Failure;
use super::system;

/// Writes to standard output.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush());
    written.map_err(|error| Failure::io("write to", "standard output", error))
}

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
pub fn report(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Writes the time of each phase to standard error, one a line.
pub fn report_timings(phases: impl IntoIterator<Item = (&'static str, Duration)>) {
    for (phase, time) in phases {
        report(format!("{phase:<10}{:>10.3} ms", time.as_secs_f64() * 1e3));
    }
}

/// Writes a file, or standard output for `-`. A regular file is replaced whole or not at all.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<(), Failure> {
    if path == Path::new("-") {
        return print(bytes);
    }
    let written = if is_stream(path) {
        OpenOptions::new().append(true).open(path).and_then(|mut stream| stream.write_all(bytes))
    } else {
        replace(path, bytes)
    };
    written.map_err(|error| Failure::io("write", path.display(), error))
}

/// Whether `path` is a device, a pipe or the like, or names an open descriptor as `/dev/stdout` does.
/// Renaming a file over one of those would not reach whoever reads it.
fn is_stream(path: &Path) -> bool {
    system::names_a_stream(path) || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file())
}

/// Writes a new file beside the old one, and renames it. A symbolic link is followed, and stays.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    // Says that the folder is missing without naming the temporary file.
    fs::metadata(folder)?;
    let mut file = system::new_file_in(folder)?;
    if let Ok(old) = fs::metadata(&path) {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file_mut().write_all(bytes)?;
    file.persist(&path).map(drop).map_err(|failure| failure.error)
}
