//! Telling gdb and perf about a JIT's code.

use springtail_objfile::Text;

use crate::{Error, Options};

/// What gdb knows of a batch, until this is dropped.
#[derive(Debug, Default)]
pub(super) struct Announcement {
    #[cfg(all(feature = "gdb", target_os = "linux"))]
    _symbol_file: Option<springtail_runtime::SymbolFile>,
}

/// Where a batch's code lies.
pub(super) struct Code<'a> {
    pub text: &'a Text<'a>,
    pub code_at: usize,
    /// The unwind data, as it is in memory.
    pub unwind: &'a [u8],
    pub unwind_at: usize,
}

/// Fails if this build cannot do what the options ask.
pub(super) fn check(options: Options) -> Result<(), Error> {
    if (options.gdb || options.perf_map) && !cfg!(target_os = "linux") {
        return Err(Error::Target("a JIT can tell gdb and perf about its code only on Linux".into()));
    }
    if options.gdb && !cfg!(feature = "gdb") {
        return Err(Error::Target("`Options::gdb` needs the Cargo feature `gdb`".into()));
    }
    Ok(())
}

/// Announces code that is in place. After a failure, gdb knows nothing of it.
#[cfg_attr(not(all(feature = "gdb", target_os = "linux")), allow(unused_variables))]
pub(super) fn announce(
    options: Options,
    Code { text, code_at, unwind, unwind_at }: Code<'_>,
) -> Result<Announcement, Error> {
    if options.perf_map {
        append_to_perf_map(text, code_at)?;
    }
    #[cfg(all(feature = "gdb", target_os = "linux"))]
    if options.gdb {
        let file = text.symbol_file(code_at as u64, unwind, unwind_at as u64)?;
        return Ok(Announcement { _symbol_file: Some(springtail_runtime::SymbolFile::register(file)) });
    }
    Ok(Announcement::default())
}

/// The file is opened for each batch, so that a forked child writes its own, and takes whole lines in one
/// write, so that other JITs can share it.
fn append_to_perf_map(text: &Text<'_>, code_at: usize) -> Result<(), Error> {
    let mut lines = String::new();
    for function in text.functions() {
        let (start, size) = (code_at + function.offset as usize, function.code.code_size);
        let name = text.module().name(function.id).replace('\n', "\\n");
        lines += &format!("{start:x} {size:x} {name}\n");
    }
    let path = format!("/tmp/perf-{}.map", std::process::id());
    let mut options = std::fs::File::options();
    // Anyone can put a link at that path.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NOFOLLOW);
    let file = options.create(true).append(true).open(&path);
    file.and_then(|mut file| std::io::Write::write_all(&mut file, lines.as_bytes()))
        .map_err(|cause| Error::PerfMap { path, cause })
}
