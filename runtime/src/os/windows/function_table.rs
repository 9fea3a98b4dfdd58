//! Telling the x86-64 unwinder about generated code.
//!
//! The system searches its registered tables for every frame outside a module, and a JIT may have tens of
//! thousands of batches. So a JIT has one growable table, which debuggers and profilers can read too. That can
//! only be appended to. Once code is freed, or placed below older code, a callback takes over for good.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{PoisonError, RwLock};
use std::{io, ptr, slice};

use windows_sys::Win32::Foundation::RtlNtStatusToDosError;
use windows_sys::Win32::System::Diagnostics::Debug::{
    IMAGE_RUNTIME_FUNCTION_ENTRY, RtlAddGrowableFunctionTable, RtlDeleteFunctionTable,
    RtlDeleteGrowableFunctionTable, RtlGrowFunctionTable, RtlInstallFunctionTableCallback,
};

use crate::{CodeMemory, MemoryError};

const ACTION: &str = "register unwind data";

/// A `RUNTIME_FUNCTION`: the start and end of some code, and its unwind information, as offsets from the base.
type Entry = [u32; 3];

/// The base and the entries of each batch in every JIT, by the start of its code. The system holds a lock of its own
/// during the callback, so nothing calls the system while it holds this one.
static BATCHES: RwLock<BTreeMap<usize, (usize, &'static [Entry])>> = RwLock::new(BTreeMap::new());

unsafe extern "system" fn find(pc: u64, _: *const c_void) -> *mut IMAGE_RUNTIME_FUNCTION_ENTRY {
    let batches = BATCHES.read().unwrap_or_else(PoisonError::into_inner);
    let entry = batches.range(..=pc as usize).next_back().and_then(|(_, &(base, entries))| {
        let offset = u32::try_from(pc as usize - base).ok()?;
        entries.get(entries.partition_point(|entry| entry[1] <= offset)).filter(|entry| entry[0] <= offset)
    });
    entry.map_or(ptr::null_mut(), |entry| ptr::from_ref(entry).cast_mut().cast())
}

/// What the system knows until this is dropped.
#[derive(Debug)]
enum Registration {
    Table(usize),
    Callback(usize),
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: it is registered.
        unsafe {
            match *self {
                Registration::Table(table) => RtlDeleteGrowableFunctionTable(table as *const c_void),
                Registration::Callback(identifier) => _ = RtlDeleteFunctionTable(identifier as *const _),
            }
        }
    }
}

/// The function table of one range of code. Dropping this withdraws it.
#[derive(Debug, Default)]
pub struct UnwindTables {
    registration: Option<Registration>,
    /// The start and end of the range.
    range: (usize, usize),
    /// The system reads these in place, so they never outgrow their capacity.
    entries: Vec<Entry>,
    /// A thread that is unwinding may still point into a table that was replaced.
    outgrown: Vec<Vec<Entry>>,
}

impl UnwindTables {
    /// Registers `count` entries for the code at `code`, whose offsets count from the base of `memory`. A failure
    /// registers none.
    ///
    /// # Safety
    ///
    /// The entries must be right and sorted, and stay in place until they are withdrawn. The memory must be the
    /// same each time, and outlive `self`.
    pub unsafe fn register(
        &mut self,
        memory: &CodeMemory,
        code: usize,
        entries: *const u8,
        count: usize,
    ) -> Result<(), MemoryError> {
        if count == 0 {
            return Ok(());
        }
        self.range = (memory.base(), memory.base() + memory.capacity());
        // SAFETY: the caller vouches for the entries.
        let new = unsafe { slice::from_raw_parts(entries.cast::<Entry>(), count) };
        let is_above = self.entries.last().is_none_or(|last| last[1] <= new[0][0]);
        match self.registration {
            None | Some(Registration::Table(_)) if is_above => self.append(new)?,
            _ => self.use_callback()?,
        }
        BATCHES.write().unwrap_or_else(PoisonError::into_inner).insert(code, (memory.base(), new));
        Ok(())
    }

    /// Withdraws the entries of the code at `code`. After a failure they are still registered.
    pub fn withdraw(&mut self, code: usize) -> Result<(), MemoryError> {
        if BATCHES.read().unwrap_or_else(PoisonError::into_inner).contains_key(&code) {
            self.use_callback()?;
            BATCHES.write().unwrap_or_else(PoisonError::into_inner).remove(&code);
        }
        Ok(())
    }

    fn use_callback(&mut self) -> Result<(), MemoryError> {
        if let Some(Registration::Callback(_)) = self.registration {
            return Ok(());
        }
        // The two low bits of an identifier must be set.
        let (base, size, identifier) = (self.range.0, self.range.1 - self.range.0, self.range.0 | 3);
        // SAFETY: the range is ours, and the callback knows all the code in it.
        let is_done = unsafe {
            RtlInstallFunctionTableCallback(identifier as u64, base as u64, size as u32, Some(find), ptr::null(), ptr::null())
        };
        is_done.then(|| self.registration = Some(Registration::Callback(identifier))).ok_or_else(|| MemoryError::last(ACTION))
    }

    fn append(&mut self, new: &[Entry]) -> Result<(), MemoryError> {
        let total = self.entries.len() + new.len();
        if let Some(Registration::Table(table)) = self.registration
            && total <= self.entries.capacity()
        {
            self.entries.extend_from_slice(new);
            // SAFETY: the table is registered with room for as many.
            unsafe { RtlGrowFunctionTable(table as *mut c_void, total as u32) };
            return Ok(());
        }

        let mut entries = Vec::<Entry>::with_capacity(2 * total);
        entries.extend(self.entries.iter().chain(new));
        let (mut table, room, (base, end)) = (ptr::null_mut(), entries.capacity() as u32, self.range);
        // SAFETY: the entries stay in place for as long as they are registered.
        let status = unsafe {
            RtlAddGrowableFunctionTable(&mut table, entries.as_ptr().cast(), total as u32, room, base, end)
        };
        if status != 0 {
            // SAFETY: it only translates a number.
            let cause = io::Error::from_raw_os_error(unsafe { RtlNtStatusToDosError(status as i32) } as i32);
            return Err(MemoryError::Refused { action: ACTION, cause });
        }
        // The old table goes only now. Both have all the code that can be running, so a thread that unwinds
        // meanwhile may find either.
        self.registration = Some(Registration::Table(table as usize));
        self.outgrown.push(std::mem::replace(&mut self.entries, entries));
        Ok(())
    }
}

impl Drop for UnwindTables {
    fn drop(&mut self) {
        let mut batches = BATCHES.write().unwrap_or_else(PoisonError::into_inner);
        batches.extract_if(self.range.0..self.range.1, |_, _| true).for_each(drop);
    }
}
