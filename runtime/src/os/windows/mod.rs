//! Windows 8 and later, with MinGW's or Microsoft's C library.

mod memory;
mod symbols;
mod tables;
pub(crate) mod thread;

pub use memory::synchronise_cores;
pub(crate) use memory::{Mapping, Reservation, flush, forget_translations, forks};
pub use symbols::host_symbol;
pub(crate) use tables::LinkedTables;

cfg_select! {
    target_arch = "x86_64" => {
        mod function_table;
        pub use function_table::UnwindTables;
    }
    target_env = "gnu" => {
        mod libgcc_dll;
        pub(crate) use libgcc_dll::LibgccDll;
        pub use crate::unwind::UnwindTables;
    }
    _ => {
        /// Nothing: Microsoft's exceptions on x86-32 follow a chain of handlers, and need no tables.
        #[derive(Debug, Default)]
        #[non_exhaustive]
        pub struct UnwindTables;

        impl UnwindTables {
            /// There is nothing to withdraw.
            pub fn withdraw(&mut self, _code: usize) -> Result<(), crate::MemoryError> {
                Ok(())
            }
        }
    }
}
