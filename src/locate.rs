//! From the address of an instruction back to its source.

use std::fmt;

use springtail_abi::FrameTable;

use crate::ir::TrapCode;
use crate::stack::Position;

/// What a byte of generated code belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location<'a> {
    /// The name of the function.
    pub function: &'a str,
    /// The name of the function that the code was written in: the same, or one that was inlined into it.
    pub source_function: &'a str,
    /// The bytes from the function's start.
    pub offset: usize,
    /// The source position. Without [`Options::debug_info`](crate::Options::debug_info), only the first byte
    /// of a trap and the last of a safepoint's call have one.
    pub position: Option<Position<'a>>,
    /// The reason, if an instruction that traps or may fault starts here.
    pub trap: Option<TrapCode>,
}

impl<'a> Location<'a> {
    pub(crate) fn in_table(table: FrameTable<'a>, address: usize) -> Option<Location<'a>> {
        let function = table.function_at(address)?;
        let source = table.sources_at(address)?.next()?;
        Some(Location {
            source_function: source.function,
            function: function.name,
            offset: address - function.address,
            position: source.position,
            trap: table.trap_at(address).and_then(|trap| TrapCode::from_number(trap.reason)),
        })
    }
}

impl fmt::Display for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "@{}+{:#x}", self.function, self.offset)?;
        self.position.map_or(Ok(()), |position| write!(f, " at {position}"))
    }
}

/// What the byte at `address` belongs to, if it is an instruction's in any JIT or linked object of the
/// process. For a return address, ask for the byte before.
///
/// It takes a lock. A signal handler can use [`Jit::locate`](crate::Jit::locate).
///
/// # Safety
///
/// If there is generated code at `address`, it must stay loaded for as long as the result is used.
pub unsafe fn locate<'a>(address: usize) -> Option<Location<'a>> {
    // SAFETY: the caller vouches for the code, and so for its table.
    Location::in_table(unsafe { springtail_runtime::find_table(address) }?, address)
}
