//! Finding the frame tables of linked objects.
//!
//! Each object has an ELF note that points to its tables, and `dl_iterate_phdr` leads to the notes. Their
//! index is rebuilt when a library has come or gone.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex, PoisonError};
use std::{ptr, slice};

use springtail_abi::{NOTE_START, Preamble};

use crate::tables::preamble_at;

static LINKED: Mutex<Option<Arc<Linked>>> = Mutex::new(None);

/// Finds tables during one walk.
#[derive(Debug, Default)]
pub struct LinkedTables(Option<Arc<Linked>>);

impl LinkedTables {
    /// Visits the tables of the program and its libraries.
    #[cfg(feature = "guest")]
    pub fn visit_all(mut visit: impl FnMut(Preamble)) {
        each_loaded_object(|object| {
            each_table(object, &mut visit);
            true
        });
    }

    /// The table that covers `address`.
    ///
    /// # Safety
    ///
    /// The code at `address` must stay loaded during the call.
    pub unsafe fn find(&mut self, address: usize) -> Option<Preamble> {
        let tables = &self.0.get_or_insert_with(Linked::current).tables;
        let (code, table) = tables[..tables.partition_point(|(code, _)| code.start <= address)].last()?;
        // SAFETY: the table is in the same object as the code, which the caller vouches for.
        code.contains(&address).then(|| unsafe { preamble_at(*table) })?
    }
}

/// The tables of the loaded objects at one time.
#[derive(Debug, Default)]
struct Linked {
    /// How many objects had been loaded and unloaded by then.
    generation: (u64, u64),
    /// The code and the address of each table, sorted. A table is not touched until its code is asked for,
    /// because its library may have been unloaded.
    tables: Vec<(std::ops::Range<usize>, usize)>,
}

impl Linked {
    fn current() -> Arc<Linked> {
        let mut generation = (0, 0);
        each_loaded_object(|object| {
            generation = (object.dlpi_adds, object.dlpi_subs);
            false
        });
        let mut cached = LINKED.lock().unwrap_or_else(PoisonError::into_inner);
        cached.take_if(|linked| linked.generation != generation);
        cached.get_or_insert_with(|| Arc::new(Linked::scan())).clone()
    }

    fn scan() -> Linked {
        let mut linked = Linked::default();
        each_loaded_object(|object| {
            linked.generation = (object.dlpi_adds, object.dlpi_subs);
            each_table(object, |table| linked.tables.push((table.code, table.address)));
            true
        });
        linked.tables.sort_unstable_by_key(|(code, _)| code.start);
        linked
    }
}

/// Visits the tables of an object that the loader is showing.
fn each_table(object: &libc::dl_phdr_info, mut visit: impl FnMut(Preamble)) {
    // SAFETY: the loader describes an object that stays loaded during the callback.
    let segments = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
    // SAFETY: a note points to a run of tables in the same object, which ends in a zero.
    let next = |address| unsafe { (*(address as *const u32) != 0).then(|| preamble_at(address))? };
    for segment in segments.iter().filter(|segment| segment.p_type == libc::PT_NOTE) {
        let start = object.dlpi_addr.wrapping_add(segment.p_vaddr) as *const u8;
        // SAFETY: a note segment lies within a loaded one.
        let notes = unsafe { slice::from_raw_parts(start, segment.p_memsz as usize) };
        for mut address in tables_in_notes(notes) {
            while let Some(table) = next(address) {
                address += table.size;
                visit(table);
            }
        }
    }
}

/// Visits the program and its libraries for as long as `visit` gives true.
pub(crate) fn each_loaded_object<F: FnMut(&libc::dl_phdr_info) -> bool>(mut visit: F) {
    unsafe extern "C" fn callback<F: FnMut(&libc::dl_phdr_info) -> bool>(
        object: *mut libc::dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer given below.
        c_int::from(!unsafe { (*visit.cast::<F>())(&*object) })
    }
    // SAFETY: the callback gets the closure that it expects.
    unsafe { libc::dl_iterate_phdr(Some(callback::<F>), ptr::from_mut(&mut visit).cast()) };
}

/// The addresses that Springtail's notes point to, in one segment.
///
/// Stepping from note to note is not reliable, because mold puts notes that are padded to four bytes in a
/// segment that claims eight. So this looks at every multiple of four.
fn tables_in_notes(notes: &[u8]) -> impl Iterator<Item = usize> {
    notes.windows(NOTE_START.len() + 4).step_by(4).filter_map(|note| {
        let descriptor = note.strip_prefix(NOTE_START)?;
        let distance = i32::from_le_bytes(descriptor.try_into().ok()?);
        Some((descriptor.as_ptr() as usize).wrapping_add_signed(distance as isize))
    })
}
