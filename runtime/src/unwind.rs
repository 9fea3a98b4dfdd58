//! Telling an unwinder that reads `.eh_frame` about generated code: Linux's, or MinGW's on x86-32.
//!
//! A JIT may add and withdraw tens of thousands of tables, one at a time and at any address, and unwinders differ in how they bear that.
//!
//! - From GCC 13, libgcc keeps a B-tree, whose ranges must not overlap. Each table is registered alone.
//! - Older libgcc keeps a linked list, which it walks for every frame of every exception in the process.
//!   It also takes an array of tables as one entry. So neighbours form [`Group`]s, whose size and number both grow
//!   with the square root of the number of functions. A change replaces one group.
//! - LLVM's libunwind takes one function at a time.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{iter, mem, ptr};

use crate::MemoryError;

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

    /// Whether any search has looked at it. Until then its lowest address is all ones.
    fn was_searched(&self) -> bool {
        self.0[0].load(Ordering::Relaxed) != usize::MAX
    }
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

/// The entries of a table that describe functions.
///
/// # Safety
///
/// The table must be well formed, and stay while the result is used.
unsafe fn functions(table: usize) -> impl Iterator<Item = *const u8> {
    // SAFETY: the caller vouches for the table. Each entry starts with its length, and then zero if it is no
    // function's.
    let field = |address: usize| unsafe { (address as *const u32).read_unaligned() } as usize;
    let entries = iter::successors(Some(table), move |&entry| Some(entry + 4 + field(entry)));
    let entries = entries.take_while(move |&entry| field(entry) != 0);
    entries.filter(move |&entry| field(entry + 4) != 0).map(|entry| entry as *const u8)
}

#[derive(Clone, Copy, Debug)]
struct Member {
    code: usize,
    table: usize,
    functions: usize,
}

/// Tables that libgcc knows as one entry.
#[derive(Debug, Default)]
struct Group {
    /// In the order of their code.
    members: Vec<Member>,
    /// The empty table, the tables, and a null.
    array: Vec<usize>,
    record: Box<Record>,
}

/// The groups of one range of code.
///
/// libgcc searches only the entry with the highest start not above an address, so groups must not interleave. New
/// groups are registered from the highest down, before the one that they replace goes. Whichever entry a search
/// picks meanwhile has the function, so a thread that is unwinding never misses.
#[derive(Debug, Default)]
struct Groups {
    /// By the lowest address that each is for.
    groups: BTreeMap<usize, Group>,
    functions: usize,
    /// A search reads its record for a few instructions after it has let go of libgcc's lock, and nothing tells when
    /// it has done so. So a record that was searched outlives its group by [`Groups::GRACE`].
    retired: VecDeque<(Instant, Box<Record>)>,
}

impl Groups {
    /// Both this time, and this many later records, which do not pass while the whole process is stopped.
    const GRACE: (Duration, usize) = (Duration::from_secs(1), 1024);

    /// Replaces the group for `code`, once `change` has had its members.
    fn change(&mut self, code: usize, change: impl FnOnce(&mut Vec<Member>)) {
        let key = self.groups.range(..=code).next_back().map_or(0, |(&key, _)| key);
        let mut old = self.groups.remove(&key).unwrap_or_default();
        let mut members = mem::take(&mut old.members);
        change(&mut members);
        let size: usize = members.iter().map(|member| member.functions).sum();
        if members.len() > 1 && size > 64.max(2 * self.functions.isqrt()) {
            // Code mostly comes in rising order, and then the lower group may as well be full.
            let is_last = members[members.len() - 1].code == code;
            let upper = members.split_off(if is_last { members.len() - 1 } else { members.len() / 2 });
            self.register(upper[0].code, upper);
        }
        if !members.is_empty() {
            self.register(key, members);
        }
        self.retire(old);
    }

    fn register(&mut self, key: usize, members: Vec<Member>) {
        let tables = members.iter().map(|member| member.table);
        let array: Vec<usize> = iter::once(empty_table()).chain(tables).chain([0]).collect();
        let record = Box::<Record>::default();
        // SAFETY: the array is as libgcc wants it, and it and the record stay in place until the group retires.
        unsafe { __register_frame_info_table(array.as_ptr(), &*record) };
        self.groups.insert(key, Group { members, array, record });
    }

    fn retire(&mut self, group: Group) {
        if group.array.is_empty() {
            return;
        }
        // SAFETY: the array is registered.
        unsafe { __deregister_frame_info(group.array.as_ptr().cast()) };
        if group.record.was_searched() {
            let now = Instant::now();
            while self.retired.len() > Self::GRACE.1 && now - self.retired[0].0 > Self::GRACE.0 {
                self.retired.pop_front();
            }
            self.retired.push_back((now, group.record));
        }
    }
}

/// The `.eh_frame` tables of one range of code. Dropping this withdraws them.
#[derive(Debug, Default)]
pub struct UnwindTables {
    /// By the address of their code.
    tables: BTreeMap<usize, usize>,
    groups: Groups,
    #[cfg(windows)]
    in_dll: crate::os::LibgccDll,
}

impl UnwindTables {
    /// Registers the table of the code at `code`. It ends with a zero length.
    ///
    /// # Safety
    ///
    /// The table must be well formed, and stay in place until it is withdrawn. Nobody else's code may lie within its
    /// code, or between that and the code of the other tables.
    pub unsafe fn register(&mut self, code: usize, table: *const u8) {
        self.tables.insert(code, table as usize);
        // SAFETY: the caller vouches for the table.
        unsafe {
            match UNWINDER.get_or_init(|| Unwinder::detect(table)) {
                Unwinder::Tree => __register_frame(table),
                Unwinder::Llvm => functions(table as usize).for_each(|entry| __register_frame(entry)),
                Unwinder::List => {
                    let new =
                        Member { code, table: table as usize, functions: functions(table as usize).count() };
                    self.groups.functions += new.functions;
                    self.groups.change(code, |members| {
                        members.insert(members.partition_point(|member| member.code < code), new)
                    });
                }
            }
            #[cfg(windows)]
            self.in_dll.register(table);
        }
    }

    /// Withdraws the table of the code at `code`, which no thread may be unwinding through. It cannot fail here.
    pub fn withdraw(&mut self, code: usize) -> Result<(), MemoryError> {
        let (Some(table), Some(unwinder)) = (self.tables.remove(&code), UNWINDER.get()) else {
            return Ok(());
        };
        // SAFETY: the table is registered in this way, and still in place.
        unsafe {
            match unwinder {
                Unwinder::Tree => __deregister_frame(table as *const u8),
                Unwinder::Llvm => functions(table).for_each(|entry| __deregister_frame(entry)),
                Unwinder::List => {
                    self.groups.functions -= functions(table).count();
                    self.groups.change(code, |members| {
                        members.remove(members.partition_point(|member| member.code < code));
                    });
                }
            }
        }
        #[cfg(windows)]
        self.in_dll.withdraw(table);
        Ok(())
    }
}

impl Drop for UnwindTables {
    fn drop(&mut self) {
        while let Some((_, group)) = self.groups.groups.pop_last() {
            self.groups.retire(group);
            self.tables.clear();
        }
        while let Some((&code, _)) = self.tables.last_key_value() {
            let _ = self.withdraw(code);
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
        let code = |index: usize| ptr::from_ref(&batches[index][11]) as usize;
        // SAFETY: the tables are well formed, lie in one allocation, and outlive `tables`.
        let register = |tables: &mut UnwindTables, index| unsafe {
            tables.register(code(index), batches[index].as_ptr().cast())
        };
        let (mut tables, latest) = (UnwindTables::default(), AtomicUsize::new(0));
        register(&mut tables, 0);
        thread::scope(|scope| {
            // The tables at even places stay, and those near the latest change are being regrouped.
            scope.spawn(|| {
                for age in (0..70).cycle() {
                    let index = latest.load(Ordering::Acquire);
                    if index == COUNT {
                        break;
                    }
                    assert!(is_found(&batches[index.saturating_sub(age) & !1]));
                }
            });
            let mut each = |first, change: &dyn Fn(&mut UnwindTables, usize)| {
                for index in (first..COUNT).step_by(2) {
                    change(&mut tables, index);
                    latest.store(index, Ordering::Release);
                }
            };
            each(2, &register);
            each(1, &register);
            each(1, &|tables, index| tables.withdraw(code(index)).unwrap());
            latest.store(COUNT, Ordering::Release);
        });
        println!("the unwinder is {:?}", UNWINDER.get());
        assert!(tables.groups.groups.len() < 500);
        assert!(
            batches.iter().enumerate().step_by(3).all(|(index, batch)| is_found(batch) == (index % 2 == 0))
        );
        drop(tables);
        assert!(!batches.iter().step_by(97).any(is_found));
    }
}
