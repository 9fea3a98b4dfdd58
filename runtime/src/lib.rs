//! Springtail's runtime: executable memory, the stack walker, guest processes and their heap.
//!
//! It needs no compiler, so a Rust program that links generated objects can depend on this crate alone. Its
//! [`guest`], [`heap`] and [`stack`] are those of the `springtail` crate, and as stable. All else is internal.

mod failure;
mod first_use;
mod guard;
#[cfg(feature = "guest")]
pub mod guest;
#[cfg(feature = "guest")]
pub mod heap;
mod memory;
mod os;
mod tables;
mod thread_data;
#[cfg(any(unix, all(target_arch = "x86", target_env = "gnu")))]
mod unwind;
mod walk;

#[doc(hidden)]
pub use guard::{GuardSite, GuardSites, guard_holds, invalidate, springtail_invalidate};
#[doc(hidden)]
pub use memory::{Chunk, CodeMemory, MemoryError, Pieces, Request};
#[cfg(all(feature = "gdb", target_os = "linux"))]
#[doc(hidden)]
pub use os::SymbolFile;
#[doc(hidden)]
pub use os::thread::keeping_errno;
#[doc(hidden)]
pub use os::{UnwindTables, host_symbol, synchronise_cores};
#[doc(hidden)]
pub use tables::{RegisteredTable, find_table};
#[doc(hidden)]
pub use thread_data::{ThreadDatum, thread_tables};

/// Walking generated frames on a native stack, for collectors and backtraces.
pub mod stack {
    pub use springtail_abi::{Position, Source, Sources};

    pub use crate::tables::springtail_find_table;
    pub use crate::walk::{ExitFrame, Frame, Frames, walk};
}
