//! Finding the frame table of a code address, in any JIT or loaded object of the process.
//!
//! JITs register their tables here. How a linked object's table is found depends on the system.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{PoisonError, RwLock};
use std::{fmt, ptr, slice};

use springtail_abi::{FrameTable, PREAMBLE_SIZE, Preamble, VERSION};

use crate::failure::fatal;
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
/// A frame table of some version must be at `address`.
pub(crate) unsafe fn preamble_at(address: usize) -> Option<Preamble> {
    // SAFETY: every version starts with these bytes.
    Preamble::new(unsafe { &*(address as *const [u8; PREAMBLE_SIZE]) })
}

/// # Safety
///
/// The table must stay in place for as long as the result is used.
pub(crate) unsafe fn open(table: &Preamble) -> Result<FrameTable<'static>, Unreadable> {
    // SAFETY: every version gives its size.
    let bytes = unsafe { slice::from_raw_parts(table.address as *const u8, table.size) };
    FrameTable::new(bytes).ok_or(Unreadable { address: table.address, version: table.version })
}

/// A table in a format that this release does not know.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unreadable {
    address: usize,
    version: u32,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "an object has a frame table of version {}, but this runtime reads version {VERSION}; build the object and \
             the runtime with one release of Springtail",
            self.version
        )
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
        let table = unsafe { open(&preamble_at(table as usize)?) }.ok()?;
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
    /// The table that covers `address`. One that cannot be read is fatal, since a walk that ended there would miss roots.
    ///
    /// # Safety
    ///
    /// The code at `address` must stay loaded while the result or `self` is used.
    pub unsafe fn find(&mut self, address: usize) -> Option<FrameTable<'static>> {
        // SAFETY: the caller vouches for the code.
        Some(unsafe { self.try_find(address) }?.unwrap_or_else(|table| fatal(&table.to_string())))
    }

    unsafe fn try_find(&mut self, address: usize) -> Option<Result<FrameTable<'static>, Unreadable>> {
        let covers = |table: &FrameTable<'_>| table.code().contains(&address);
        let found = match self.last.filter(covers).or_else(|| registered_table(address)) {
            Some(table) => Ok(table),
            // SAFETY: the caller vouches for the code, which is in the same module as its table.
            None => unsafe { open(&self.linked.find(address)?) },
        };
        self.last = found.ok();
        Some(found)
    }
}

/// The frame table that covers the byte at `address`, in any JIT or loaded object of the process, if it can be read.
///
/// # Safety
///
/// If there is generated code at `address`, it must stay loaded while the result is used.
pub unsafe fn find_table<'a>(address: usize) -> Option<FrameTable<'a>> {
    // SAFETY: the caller vouches for the code.
    unsafe { Finder::default().try_find(address) }?.ok()
}

/// For collectors in C: the frame table that covers the byte at `address`, in any JIT or loaded object of
/// the process, or null. For a return address, ask for the byte before. The table may be of any version.
///
/// # Safety
///
/// If there is generated code at `address`, it must stay loaded during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn springtail_find_table(address: usize) -> *const u8 {
    // SAFETY: the caller vouches for the code.
    match unsafe { Finder::default().try_find(address) } {
        Some(Ok(table)) => table.bytes().as_ptr(),
        Some(Err(table)) => table.address as *const u8,
        None => ptr::null(),
    }
}
