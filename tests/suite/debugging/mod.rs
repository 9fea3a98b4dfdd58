//! Debuggers and profilers, and the way from an address back to the source.

#[cfg(target_os = "linux")]
mod gdb;
mod locate;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod objects;

use springtail::Options;
use springtail::ir::Module;

const STEPS: &str = include_str!("steps.sir");

fn steps() -> Module {
    crate::ir_files::parse(STEPS, "steps.sir")
}

/// The line of `steps.sir` that ends in this comment.
fn line(comment: &str) -> u32 {
    STEPS.lines().position(|line| line.ends_with(&format!("; {comment}"))).unwrap() as u32 + 1
}

fn with_debug_info() -> Options {
    let mut options = Options::default();
    options.debug_info = true;
    options
}
