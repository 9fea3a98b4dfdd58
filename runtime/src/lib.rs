//! Springtail's runtime: executable memory and the stack walker.
//!
//! It needs no compiler, so a linked program can use the walker too.

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
compile_error!("Springtail's runtime supports only Linux with the GNU C library");

mod host;
mod memory;
mod publish;
mod tables;
mod unwind;
mod walk;

pub use host::host_symbol;
pub use memory::{CodeMemory, MemoryError, Request};
pub use springtail_abi::Position;
pub use tables::{FrameTables, springtail_find_table};
pub use unwind::UnwindTables;
pub use walk::{ExitFrame, Frame, Frames, walk};
