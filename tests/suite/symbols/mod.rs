//! Symbols that the linker or the loader has a say in: weak, thread-local, and in sections of their own.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod odd_names;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod sections;
mod thread_local;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod thread_local_linked;
mod weak;

use springtail::ir::{Module, text};

#[track_caller]
fn parse(source: &str) -> Module {
    let module = crate::ir_files::parse(source, "test.sir");
    // Every module here must also survive printing.
    crate::ir_files::parse(&text::print(&module), "printed.sir")
}

/// The first error in some text.
#[track_caller]
fn refusal(source: &str) -> String {
    text::parse(source, "test.sir").unwrap_err()[0].message.clone()
}

/// Writes an object for the toolchain's platform, in its folder.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[track_caller]
fn object(
    toolchain: &springtail_testkit::tools::Toolchain,
    name: &str,
    source: &str,
    options: springtail::Options,
) -> std::path::PathBuf {
    let target = toolchain.platform().triple().parse().unwrap();
    toolchain.write(name, springtail::write_object(&parse(source), &target, options).unwrap())
}
