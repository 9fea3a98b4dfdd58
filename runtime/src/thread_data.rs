//! The thread-local data of JITs. `springtail_abi::ThreadTables` tells how code finds it.
//!
//! A thread gets its table, and its copy of a datum, when it first needs them. A copy is freed when its
//! thread ends or its datum is dropped.

use std::alloc::{self, Layout};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use springtail_abi::ThreadTables;

use crate::os::thread as os;

type Table = [AtomicUsize; ThreadDatum::MOST];

/// Every thread's table until it has its own. It is never written.
static ZEROS: Table = [const { AtomicUsize::new(0) }; ThreadDatum::MOST];

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { sources: Vec::new(), free: Vec::new(), tables: Vec::new() });

/// Where a thread's copy comes from.
#[derive(Clone, Debug)]
enum Source {
    /// An allocation, which starts with the `length` bytes at the address `start` and then has zeros.
    Image { start: usize, length: usize, layout: Layout },
    /// The loader's thread-local variable of this name.
    Host(Box<str>),
}

struct Registry {
    /// By index in a table. Those that are listed in `free` are stale, and no table has a copy of them.
    sources: Vec<Source>,
    free: Vec<usize>,
    /// The address of each living thread's table.
    tables: Vec<usize>,
}

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Registry {
    /// Takes a copy out of one of `tables`, and frees it. No code may be using it.
    fn clear(&self, table: usize, index: usize) {
        // SAFETY: a table is freed only by one who holds the registry, and has taken it off the list.
        let copy = unsafe { &*(table as *const Table) }[index].swap(0, Relaxed);
        if let (Source::Image { layout, .. }, 1..) = (&self.sources[index], copy) {
            // SAFETY: it was allocated from this source, and only this swap has seen it.
            unsafe { alloc::dealloc(copy as *mut u8, *layout) };
        }
    }
}

/// What the compiler must know to look up a [`ThreadDatum`] in this process.
pub fn thread_tables() -> ThreadTables {
    ThreadTables { distance: os::distance_word(), first_use: crate::first_use::first_use as *const () as u64 }
}

/// A datum that each thread has a copy of. Dropping it frees them all.
#[derive(Debug)]
pub struct ThreadDatum(usize);

impl ThreadDatum {
    /// How many a process can have at once.
    pub const MOST: usize = 1 << 14;

    /// A datum whose copies start with the bytes of `image`, and then have zeros. It is `None` if there are
    /// too many.
    ///
    /// # Safety
    ///
    /// `layout` must not be empty, or smaller than `image`. Those bytes must be there, and unchanged, from
    /// the first use of the datum until it is dropped.
    pub unsafe fn new(image: *const [u8], layout: Layout) -> Option<ThreadDatum> {
        ThreadDatum::register(Source::Image {
            start: image.cast::<u8>() as usize,
            length: image.len(),
            layout,
        })
    }

    /// The running thread's copy of the thread-local variable called `name`, if a loaded library has one.
    pub fn in_host(name: &str) -> Option<usize> {
        os::host_variable(name)
    }

    /// That variable, which must [exist](ThreadDatum::in_host) whenever a thread first uses it. It is
    /// `None` if there are too many.
    pub fn of_host(name: &str) -> Option<ThreadDatum> {
        ThreadDatum::register(Source::Host(name.into()))
    }

    fn register(source: Source) -> Option<ThreadDatum> {
        let mut registry = registry();
        if let Some(index) = registry.free.pop() {
            registry.sources[index] = source;
            return Some(ThreadDatum(index));
        }
        let index = registry.sources.len();
        (index < Self::MOST).then(|| {
            registry.sources.push(source);
            ThreadDatum(index)
        })
    }

    /// What stands for the datum in a global offset table.
    pub fn handle(&self) -> usize {
        ZEROS[self.0].as_ptr() as usize
    }

    /// The address of the running thread's copy.
    pub fn address(&self) -> usize {
        // SAFETY: the datum is alive.
        unsafe { find(self.handle()) }
    }
}

impl Drop for ThreadDatum {
    fn drop(&mut self) {
        let mut registry = registry();
        registry.tables.iter().for_each(|&table| registry.clear(table, self.0));
        registry.free.push(self.0);
    }
}

/// The address of the running thread's copy of a datum.
///
/// # Safety
///
/// `handle` must be that of a datum that is alive.
#[inline]
pub(crate) unsafe fn find(handle: usize) -> usize {
    // SAFETY: the sum is a word of this thread's table.
    match unsafe { &*(handle.wrapping_add(os::distance()) as *const AtomicUsize) }.load(Relaxed) {
        0 => os::keeping_errno(|| make_copy((handle - ZEROS.as_ptr() as usize) / size_of::<usize>())),
        copy => copy,
    }
}

#[cold]
fn make_copy(index: usize) -> usize {
    // The lock is not held while the loader takes its own.
    let source = registry().sources[index].clone();
    let copy = match source {
        Source::Image { start, length, layout } => {
            let copy = allocate(layout);
            // SAFETY: the datum's maker has vouched for the image, and that it fits.
            unsafe { ptr::copy_nonoverlapping(start as *const u8, copy as *mut u8, length) };
            copy
        }
        Source::Host(name) => os::host_variable(&name).expect("an imported thread-local variable is gone"),
    };
    if os::distance() == 0 {
        let table = allocate(Layout::new::<Table>());
        registry().tables.push(table);
        os::set_distance(table.wrapping_sub(ZEROS.as_ptr() as usize));
        os::call_at_exit();
    }
    // SAFETY: this thread's table lives until the thread ends.
    let table = unsafe { &*(own_table() as *const Table) };
    table[index].store(copy, Relaxed);
    copy
}

fn own_table() -> usize {
    os::distance().wrapping_add(ZEROS.as_ptr() as usize)
}

/// Zeros. A look-up has no way to fail, so a lack of memory ends the process, as it does in C.
fn allocate(layout: Layout) -> usize {
    // SAFETY: no layout here is empty.
    let memory = unsafe { alloc::alloc_zeroed(layout) };
    if memory.is_null() { alloc::handle_alloc_error(layout) } else { memory as usize }
}

/// Frees what the running thread has, which must include a table.
pub(crate) fn end_thread() {
    let (table, mut registry) = (own_table(), registry());
    os::set_distance(0);
    (0..registry.sources.len()).for_each(|index| registry.clear(table, index));
    registry.tables.retain(|&other| other != table);
    // SAFETY: it was allocated so, and nothing leads to it any more.
    unsafe { alloc::dealloc(table as *mut u8, Layout::new::<Table>()) };
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_thread_that_ends_gives_its_table_back_and_a_new_datum_starts_afresh() {
        // SAFETY: the images are constants that fit.
        let datum = |image: &'static [u8]| unsafe { ThreadDatum::new(image, Layout::new::<u16>()) }.unwrap();
        // SAFETY: each copy is a `u16`.
        let read = |datum: &ThreadDatum| unsafe { *(datum.address() as *const u16) };
        let first = datum(&[1, 2]);
        let handle = first.handle();
        assert_eq!(read(&first), 0x201);
        drop(first);
        let second = datum(&[3]);
        assert_eq!((second.handle(), read(&second)), (handle, 3));

        let in_thread = thread::spawn(move || (read(&second), registry().tables.len()));
        assert_eq!(in_thread.join().unwrap(), (3, 2));
        assert_eq!(registry().tables, [own_table()]);
    }
}
