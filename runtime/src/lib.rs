//! Springtail's runtime: executable memory, the stack walker, guest processes and their heap.
//!
//! It needs no compiler, so a linked program can use it too.

mod first_use;
mod guard;
pub mod guest;
pub mod heap;
mod memory;
mod os;
mod tables;
mod thread_data;
#[cfg(any(unix, all(target_arch = "x86", target_env = "gnu")))]
mod unwind;
mod walk;

pub use guard::{GuardSite, GuardSites, guard_holds, invalidate, springtail_invalidate};
pub use memory::{Chunk, CodeMemory, MemoryError, Pieces, Request};
#[cfg(all(feature = "gdb", target_os = "linux"))]
pub use os::SymbolFile;
pub use os::thread::keeping_errno;
pub use os::{UnwindTables, host_symbol, synchronise_cores};
pub use springtail_abi::{Position, Source, Sources};
pub use tables::{RegisteredTable, find_table, springtail_find_table};
pub use thread_data::{ThreadDatum, thread_tables};
pub use walk::{ExitFrame, Frame, Frames, walk};
