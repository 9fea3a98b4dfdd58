//! Telling an unwinder that reads `.eh_frame` about generated code: Linux's, or MinGW's on x86-32.
//!
//! A JIT may add tens of thousands of tables, one at a time, and unwinders differ in how they bear that.
//!
//! - From GCC 13, libgcc keeps a B-tree, whose ranges must not overlap. Each table is registered alone.
//! - Older libgcc keeps a linked list, which it walks for every frame of every exception in the process.
//!   It also takes an array of tables as one entry. So whenever [`FAN_IN`] entries of one size have
//!   gathered, one entry replaces them, like a carry in a counter, and the list stays logarithmic.
//! - LLVM's libunwind takes one function at a time.

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

const FAN_IN: usize = 8;

unsafe extern "C" {
    fn __register_frame(table_or_entry: *const u8);
    fn __deregister_frame(table_or_entry: *const u8);
    fn __register_frame_info(table: *const u8, record: *const Record);
    fn __register_frame_info_table(tables: *const usize, record: *const Record);
    fn __deregister_frame_info(table_or_tables: *const u8) -> *mut c_void;
}

/// Room for libgcc's `struct object`, which has six words.
#[derive(Debug, Default)]
#[repr(C)]
struct Record([AtomicUsize; 8]);

impl Record {
    /// The word that points to the next record of the list. The B-tree never touches it.
    const LINK: usize = 5;
}

/// A table with no entries, at an address whose low 32 bits cannot be zero. Every array starts with it,
/// because libgcc takes an array that starts with four zero bytes for an empty table.
fn empty_table() -> usize {
    static ZEROS: u64 = 0;
    ptr::from_ref(&ZEROS) as usize | 4
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Unwinder {
    Tree,
    List,
    Llvm,
}

static UNWINDER: OnceLock<Unwinder> = OnceLock::new();

impl Unwinder {
    /// Registers a table for a moment, to see whether libgcc fills in the link of its record.
    ///
    /// # Safety
    ///
    /// The table must be well formed, and not registered.
    unsafe fn detect(table: *const u8) -> Unwinder {
        if cfg!(target_abi = "llvm") || cfg!(unix) && crate::host_symbol("__unw_add_dynamic_fde").is_some() {
            return Unwinder::Llvm;
        }
        let record = Record(std::array::from_fn(|_| AtomicUsize::new(usize::MAX)));
        // SAFETY: the caller vouches for the table, and the record outlives the registration.
        unsafe {
            __register_frame_info(table, &record);
            __deregister_frame_info(table);
        }
        if record.0[Record::LINK].load(Ordering::Relaxed) == usize::MAX {
            Unwinder::Tree
        } else {
            Unwinder::List
        }
    }
}

/// Tables that libgcc knows as one entry, until this is dropped.
#[derive(Debug)]
struct Group {
    /// The empty table, the tables, and a null.
    array: Vec<usize>,
}

impl Group {
    /// # Safety
    ///
    /// The tables and the record must outlive the group, and the record must be a fresh one.
    unsafe fn register(tables: &[usize], record: &Record) -> Group {
        let array = [&[empty_table()], tables, &[0]].concat();
        // SAFETY: the array is as libgcc wants it, and its contents stay in place until the drop.
        unsafe { __register_frame_info_table(array.as_ptr(), record) };
        Group { array }
    }

    fn len(&self) -> usize {
        self.array.len() - 2
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // SAFETY: the array is registered.
        unsafe { __deregister_frame_info(self.array.as_ptr().cast()) };
    }
}

/// The `.eh_frame` tables of one range of code. Dropping this withdraws them.
#[derive(Debug, Default)]
pub struct UnwindTables {
    /// What was passed to `__register_frame`, or for [`Unwinder::List`] what is in the groups.
    tables: Vec<usize>,
    groups: Vec<Group>,
    /// A thread that is unwinding reads a record after it has let go of libgcc's lock, so the record of a
    /// replaced group stays for as long as the code does.
    #[expect(clippy::vec_box, reason = "libgcc holds their addresses")]
    records: Vec<Box<Record>>,
    #[cfg(windows)]
    in_dll: crate::os::LibgccDll,
}

impl UnwindTables {
    /// Registers a table, which ends with a zero length.
    ///
    /// # Safety
    ///
    /// The table must be well formed, and stay in place until `self` is dropped. Its code must lie above
    /// that of the tables before it, with nobody else's code between.
    pub unsafe fn register(&mut self, table: *const u8) {
        // SAFETY: the caller vouches for the table.
        match UNWINDER.get_or_init(|| unsafe { Unwinder::detect(table) }) {
            // SAFETY: the same.
            Unwinder::Tree => unsafe { self.register_alone(table) },
            // SAFETY: the same.
            Unwinder::List => unsafe { self.register_in_group(table) },
            // SAFETY: the same. Each entry starts with its length, and then zero if it is no function's.
            Unwinder::Llvm => unsafe {
                let mut entry = table;
                while let length @ 1.. = entry.cast::<u32>().read_unaligned() {
                    if entry.add(4).cast::<u32>().read_unaligned() != 0 {
                        self.register_alone(entry);
                    }
                    entry = entry.add(4 + length as usize);
                }
            },
        }
        #[cfg(windows)]
        // SAFETY: the same.
        unsafe {
            self.in_dll.register(table);
        }
    }

    unsafe fn register_alone(&mut self, table_or_entry: *const u8) {
        // SAFETY: as for `register`.
        unsafe { __register_frame(table_or_entry) };
        self.tables.push(table_or_entry as usize);
    }

    unsafe fn register_in_group(&mut self, table: *const u8) {
        self.tables.push(table as usize);
        let (mut kept, mut size) = (self.groups.len(), 1);
        while kept >= FAN_IN - 1 && self.groups[kept - (FAN_IN - 1)].len() == size {
            kept -= FAN_IN - 1;
            size *= FAN_IN;
        }
        let record = self.records.push_mut(Box::default());
        // SAFETY: the caller vouches for the tables, and the record is dropped after the groups.
        let group = unsafe { Group::register(&self.tables[self.tables.len() - size..], record) };
        // libgcc searches only the entry with the highest start not above an address. With the new entry
        // in place first, and the old ones going from the lowest up, that entry always has the function,
        // so a thread that unwinds meanwhile never misses.
        self.groups.drain(kept..).for_each(drop);
        self.groups.push(group);
    }
}

impl Drop for UnwindTables {
    fn drop(&mut self) {
        if self.groups.is_empty() {
            // SAFETY: each was registered alone, and is still in place.
            self.tables.iter().rev().for_each(|&table| unsafe { __deregister_frame(table as *const u8) });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    unsafe extern "C" {
        fn _Unwind_FindEnclosingFunction(return_address: usize) -> usize;
    }

    const COUNT: usize = 40_000;

    /// A table of one function, followed by sixteen bytes that stand for its code.
    #[rustfmt::skip]
    const BATCH: [u32; 15] = [
        16, 0, u32::from_le_bytes(*b"\x01zR\0"), u32::from_le_bytes([1, 0x7c, 8, 1]), 0x1b, // what is common
        16, 24, 16, 16, 0, // the function, which starts 16 bytes after the third of these fields
        0, 0, 0, 0, 0,
    ];

    fn is_found(batch: &[u32; 15]) -> bool {
        let code = ptr::from_ref(&batch[11]) as usize;
        // SAFETY: it only looks the address up.
        unsafe { _Unwind_FindEnclosingFunction(code + 1) == code }
    }

    #[test]
    fn forty_thousand_tables_make_a_short_list_and_none_is_ever_missing() {
        let batches = vec![BATCH; COUNT];
        let (mut tables, registered) = (UnwindTables::default(), AtomicUsize::new(0));
        thread::scope(|scope| {
            // The newest tables are the ones that are being regrouped.
            scope.spawn(|| {
                for age in (0..70).cycle() {
                    let count = registered.load(Ordering::Acquire);
                    assert!(count <= age || is_found(&batches[count - 1 - age]));
                    if count == COUNT {
                        break;
                    }
                }
            });
            for batch in &batches {
                // SAFETY: the tables are well formed, rise in one allocation, and outlive `tables`.
                unsafe { tables.register(batch.as_ptr().cast()) };
                registered.fetch_add(1, Ordering::Release);
            }
        });
        println!("the unwinder is {:?}", UNWINDER.get());
        // 40,000 is 116100 in base eight.
        assert_eq!(tables.groups.len(), if UNWINDER.get() == Some(&Unwinder::List) { 9 } else { 0 });
        assert!(batches.iter().all(is_found));
        drop(tables);
        assert!(!batches.iter().step_by(97).any(is_found));
    }
}
