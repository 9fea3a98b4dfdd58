//! Springtail's object files and unwind tables.
//!
//! **This crate is internal, and may change in any release.** Depend on `springtail`.
//!
//! [`Text`] lays compiled functions out and describes them, for the JIT and for objects alike. An object
//! is then made in two steps: `sections.rs` places code, data and symbols in a way that suits any format,
//! and `elf/` or `coff/` adds what is the format's own.

#![forbid(unsafe_code)]

#[cfg(feature = "object")]
mod coff;
#[cfg(feature = "object")]
mod dwarf;
mod eh_frame;
#[cfg(feature = "object")]
mod elf;
mod function_table;
#[cfg(feature = "object")]
mod sections;
#[cfg(feature = "object")]
mod symbol_file;
mod text;

#[cfg(feature = "object")]
pub use coff::write_coff;
pub use eh_frame::EhFrame;
#[cfg(feature = "object")]
pub use elf::write_elf;
pub use function_table::FunctionTable;
pub use text::{Placed, Text};

use springtail_ir::WordSize;

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Machine {
    /// x86-64.
    X86_64,
    /// 32-bit x86.
    X86_32,
    /// 64-bit Arm.
    Arm64,
}

impl Machine {
    /// The size of an address.
    pub fn word_size(self) -> WordSize {
        match self {
            Machine::X86_64 | Machine::Arm64 => WordSize::Bits64,
            Machine::X86_32 => WordSize::Bits32,
        }
    }
}
