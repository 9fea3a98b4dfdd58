//! Springtail's arm64 target, for baseline ARMv8.0.
//!
//! **This crate is internal, and may change in any release.** Depend on `springtail`.
//!
//! Nearly every arm64 instruction has its registers in the same four fields. So selection assembles each one
//! at once, with those fields empty, and emission only fills them in (`form.rs`). The few operations that
//! take a sequence with scratch registers have forms of their own.
//!
//! Two rules hold throughout:
//!
//! - **No move changes the flags.** A comparison and what reads it can then be separate nodes, whatever the
//!   allocator puts between them.
//! - **x16, x17 and v31 hold nothing from one node or move to the next,** nor on the way to a label or a
//!   symbol. The long forms of branches, and a linker's veneers, overwrite x16 and x17.

#![forbid(unsafe_code)]
#![allow(clippy::useless_conversion, reason = "dynasm converts every register number to `u8`")]

#[macro_use]
mod encode;
mod c_abi;
mod driver;
mod emit;
mod form;
mod immediate;
mod registers;
mod select;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use springtail_codegen::{Compile, Machine, Options, System, ThreadAccess};

/// A compiler for arm64.
pub fn compiler(system: System, options: Options) -> Box<dyn Compile> {
    Box::new(driver::Driver::new(system, options))
}

/// The target.
#[derive(Debug)]
struct Arm64 {
    machine: &'static Machine,
    thread_access: ThreadAccess,
    pool: emit::Pool,
    /// Whether a direct call goes through a register, to reach 4 GiB.
    has_long_calls: Arc<AtomicBool>,
}
