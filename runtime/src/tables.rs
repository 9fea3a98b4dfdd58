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

static DROPPED_JITS: AtomicUsize = AtomicUsize::new(0);

/// How many JITs have withdrawn their tables. What was read from them is good until this changes.
pub(crate) fn dropped_jits() -> usize {
    DROPPED_JITS.load(Ordering::Acquire)
}

/// The table of a JIT that covers `address`. It is good until that JIT is dropped.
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

/// The table that covers `address`, among some that are sorted by their code.
fn search<'a>(tables: &[FrameTable<'a>], address: usize) -> Option<FrameTable<'a>> {
    let after = tables.partition_point(|table| table.code().start <= address);
    tables[..after].last().copied().filter(|table| table.code().contains(&address))
}

/// The frame tables of one JIT. The walker finds them until this is dropped.
#[derive(Debug, Default)]
pub struct FrameTables {
    tables: Vec<FrameTable<'static>>,
}

impl FrameTables {
    /// Registers a table.
    ///
    /// # Safety
    ///
    /// The table must be right, and stay in place until `self` is dropped. Its code must lie above that of
    /// the tables before it.
    pub unsafe fn register(&mut self, table: *const u8) {
        // SAFETY: the caller vouches for it, and it is withdrawn on drop.
        let Some(table) = (unsafe { table_at(table as usize) }) else { return };
        self.tables.push(table);
        REGISTERED.write().unwrap_or_else(PoisonError::into_inner).insert(table.code().start, table);
    }

    /// The one of these tables that covers `address`. It neither locks nor allocates.
    pub fn find(&self, address: usize) -> Option<FrameTable<'_>> {
        search(&self.tables, address)
    }
}

impl Drop for FrameTables {
    fn drop(&mut self) {
        let mut registered = REGISTERED.write().unwrap_or_else(PoisonError::into_inner);
        for table in &self.tables {
            registered.remove(&table.code().start);
        }
        crate::guest::forget_sites(|address| self.find(address).is_some());
        DROPPED_JITS.fetch_add(1, Ordering::Release);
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
