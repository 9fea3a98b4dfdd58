//! Finding the frame table of a code address, in any JIT or loaded object of the process.
//!
//! JITs register their tables here. How a linked object's table is found depends on the system.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{PoisonError, RwLock};
use std::{ptr, slice};

use springtail_abi::{FrameTable, HEADER_SIZE};

use crate::os::LinkedTables;

/// The tables of every JIT, by the start of their code.
static REGISTERED: RwLock<BTreeMap<usize, FrameTable<'static>>> = RwLock::new(BTreeMap::new());

static WITHDRAWALS: AtomicUsize = AtomicUsize::new(0);

/// How many tables with guest frames have been withdrawn. What was read from one is good until this changes.
#[cfg(feature = "guest")]
pub(crate) fn withdrawals() -> usize {
    WITHDRAWALS.load(Ordering::Acquire)
}

/// The table of a JIT that covers `address`. It is good until that code is freed.
pub(crate) fn registered_table(address: usize) -> Option<FrameTable<'static>> {
    let registered = REGISTERED.read().unwrap_or_else(PoisonError::into_inner);
    registered
        .range(..=address)
        .next_back()
        .map(|(_, &table)| table)
        .filter(|table| table.code().contains(&address))
}

/// # Safety
///
/// A frame table of some version must be at `address`, for as long as the result is used.
pub(crate) unsafe fn table_at(address: usize) -> Option<FrameTable<'static>> {
    // SAFETY: no version is shorter than this header, and the header of this version gives the size.
    unsafe {
        let size = FrameTable::size(&*(address as *const [u8; HEADER_SIZE]))?;
        FrameTable::new(slice::from_raw_parts(address as *const u8, size))
    }
}

/// A JIT's frame table, which the walker finds until this is dropped.
#[derive(Debug)]
pub struct RegisteredTable {
    table: FrameTable<'static>,
    has_guest_frames: bool,
}

impl RegisteredTable {
    /// Registers a table, unless it is of another version.
    ///
    /// # Safety
    ///
    /// The table must be right, and stay in place until the result is dropped. Only if it `has_guest_frames` may a
    /// guest stack hold its code.
    pub unsafe fn new(table: *const u8, has_guest_frames: bool) -> Option<RegisteredTable> {
        // SAFETY: the caller vouches for it, and it is withdrawn on drop.
        let table = unsafe { table_at(table as usize) }?;
        REGISTERED.write().unwrap_or_else(PoisonError::into_inner).insert(table.code().start, table);
        Some(RegisteredTable { table, has_guest_frames })
    }

    /// The table.
    pub fn get(&self) -> FrameTable<'_> {
        self.table
    }
}

impl Drop for RegisteredTable {
    fn drop(&mut self) {
        let code = self.table.code();
        REGISTERED.write().unwrap_or_else(PoisonError::into_inner).remove(&code.start);
        if self.has_guest_frames {
            #[cfg(feature = "guest")]
            crate::guest::forget_sites(|address| code.contains(&address));
            WITHDRAWALS.fetch_add(1, Ordering::Release);
        }
    }
}

/// Finds tables during one walk, remembering what makes the next frame quick.
#[derive(Debug, Default)]
pub(crate) struct Finder {
    last: Option<FrameTable<'static>>,
    linked: LinkedTables,
}

impl Finder {
    /// The table that covers `address`.
    ///
    /// # Safety
    ///
    /// The code at `address` must stay loaded while the result or `self` is used.
    pub unsafe fn find(&mut self, address: usize) -> Option<FrameTable<'static>> {
        let covers = |table: &FrameTable<'_>| table.code().contains(&address);
        self.last = self.last.filter(covers).or_else(|| registered_table(address));
        if self.last.is_none() {
            // SAFETY: the caller vouches for the code.
            self.last = unsafe { self.linked.find(address) };
        }
        self.last
    }
}

/// The frame table that covers the byte at `address`, in any JIT or loaded object of the process.
///
/// # Safety
///
/// If there is generated code at `address`, it must stay loaded while the result is used.
pub unsafe fn find_table<'a>(address: usize) -> Option<FrameTable<'a>> {
    // SAFETY: the caller vouches for the code.
    unsafe { Finder::default().find(address) }
}

/// For collectors in C: the frame table that covers the byte at `address`, in any JIT or loaded object of
/// the process, or null. For a return address, ask for the byte before.
///
/// # Safety
///
/// If there is generated code at `address`, it must stay loaded during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn springtail_find_table(address: usize) -> *const u8 {
    // SAFETY: the caller vouches for the code.
    unsafe { find_table(address) }.map_or(ptr::null(), |table| table.bytes().as_ptr())
}
