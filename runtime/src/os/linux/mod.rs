//! Linux with the GNU C library.

#[cfg(feature = "gdb")]
mod gdb;
mod memory;
mod publish;
mod symbols;
mod tables;
pub(crate) mod thread;

#[cfg(feature = "gdb")]
pub use gdb::SymbolFile;
pub(crate) use memory::{Mapping, Reservation, forks};
pub use publish::synchronise_cores;
pub(crate) use publish::{flush, forget_translations};
pub use symbols::host_symbol;
pub(crate) use tables::LinkedTables;
#[cfg(feature = "guest")]
pub(crate) use tables::each_loaded_object;

pub use crate::unwind::UnwindTables;
