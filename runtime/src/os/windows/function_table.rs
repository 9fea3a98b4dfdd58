//! Telling the x86-64 unwinder about generated code.
//!
//! The system searches its registered tables for every frame outside a module, and a JIT may have tens of
//! thousands of batches. So a JIT has one growable table, which debuggers and profilers can read too. New
//! code always lies above the old, so appending keeps it sorted.

use std::ffi::c_void;
use std::{io, ptr, slice};

use windows_sys::Win32::Foundation::RtlNtStatusToDosError;
use windows_sys::Win32::System::Diagnostics::Debug::{
    RtlAddGrowableFunctionTable, RtlDeleteGrowableFunctionTable, RtlGrowFunctionTable,
};

use crate::{CodeMemory, MemoryError};

/// A `RUNTIME_FUNCTION`: the start and end of some code, and its unwind information, as offsets from the base.
type Entry = [u32; 3];

/// A table that the system knows until this is dropped.
#[derive(Debug)]
struct Registration(usize);

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: the table is registered.
        unsafe { RtlDeleteGrowableFunctionTable(self.0 as *const c_void) };
    }
}

/// The function table of one range of code. Dropping this withdraws it.
#[derive(Debug, Default)]
pub struct UnwindTables {
    registration: Option<Registration>,
    /// The system reads these in place, so they never outgrow their capacity.
    entries: Vec<Entry>,
    /// A thread that is unwinding may still point into a table that was replaced.
    outgrown: Vec<Vec<Entry>>,
}

impl UnwindTables {
    /// Registers `count` entries, whose offsets count from the base of `memory`. A failure registers none.
    ///
    /// # Safety
    ///
    /// The entries must be right and sorted, and their code must lie above that of the entries before them.
    /// The memory must be the same each time, and outlive `self`.
    pub unsafe fn register(
        &mut self,
        memory: &CodeMemory,
        entries: *const u8,
        count: usize,
    ) -> Result<(), MemoryError> {
        if count == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for the entries.
        let new = unsafe { slice::from_raw_parts(entries.cast::<Entry>(), count) };
        let total = self.entries.len() + count;
        if let Some(Registration(table)) = self.registration
            && total <= self.entries.capacity()
        {
            self.entries.extend_from_slice(new);
            // SAFETY: the table is registered with room for as many.
            unsafe { RtlGrowFunctionTable(table as *mut c_void, total as u32) };
            return Ok(());
        }

        let mut entries = Vec::<Entry>::with_capacity(2 * total);
        entries.extend(self.entries.iter().chain(new));
        let (mut table, room, base) = (ptr::null_mut(), entries.capacity() as u32, memory.base());
        // SAFETY: the entries stay in place for as long as they are registered.
        let status = unsafe {
            let first = entries.as_ptr().cast();
            RtlAddGrowableFunctionTable(&mut table, first, total as u32, room, base, base + memory.capacity())
        };
        if status != 0 {
            // SAFETY: it only translates a number.
            let cause = io::Error::from_raw_os_error(unsafe { RtlNtStatusToDosError(status as i32) } as i32);
            return Err(MemoryError::Refused { action: "register unwind data", cause });
        }
        // The old table goes only now. Both have all the code that can be running, so a thread that unwinds
        // meanwhile may find either.
        self.registration = Some(Registration(table as usize));
        self.outgrown.push(std::mem::replace(&mut self.entries, entries));
        Ok(())
    }
}
