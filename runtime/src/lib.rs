//! Springtail's runtime: executable memory and the stack walker.
//!
//! It needs no compiler, so a linked program can use the walker too.

mod memory;
mod os;
mod tables;
#[cfg(any(unix, all(target_arch = "x86", target_env = "gnu")))]
mod unwind;
mod walk;

pub use memory::{CodeMemory, MemoryError, Request};
pub use os::{UnwindTables, host_symbol};
pub use springtail_abi::Position;
pub use tables::{FrameTables, springtail_find_table};
pub use walk::{ExitFrame, Frame, Frames, walk};
