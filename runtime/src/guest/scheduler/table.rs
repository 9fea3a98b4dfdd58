//! The processes of a scheduler, by name.
//!
//! A name is an index and a generation. Entries never move, and each has a lock of its own, which is held for a few
//! instructions and never with another. While only one thread uses the table, the locks are not taken at all.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::{hint, mem, thread};

use crate::guest::system::Pages;
use crate::guest::{Name, Process, Refusal, Scope, lock};

/// On a 32-bit target, four million processes are more than fit in memory.
const INDEX_BITS: u32 = if usize::BITS == 64 { 32 } else { 22 };
/// An entry that has had this many processes is not used again, so no name ever comes back.
const LAST_GENERATION: u32 = (usize::MAX >> INDEX_BITS) as u32;
/// Segment `n` has `FIRST_SEGMENT << n` entries.
const FIRST_SEGMENT: usize = 1024;
const SEGMENTS: usize = (INDEX_BITS - FIRST_SEGMENT.ilog2()) as usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Free,
    /// Its name is in a queue, or about to be.
    Ready,
    Running,
    Parked,
    /// Parked, until a time in nanoseconds from the scheduler's start.
    ParkedUntil(u64),
    Joining(Name),
    Ended,
}

#[derive(Debug, Default)]
pub(super) struct Entry {
    pub phase: Phase,
    /// A running process is with its thread instead.
    pub process: Option<Process>,
    pub slices: usize,
    /// Those that have joined it, in order. Some may have been killed since.
    #[allow(clippy::box_collection, reason = "most entries have none, and an entry should be small")]
    pub joiners: Option<Box<Vec<Name>>>,
    generation: u32,
    /// It was woken while it was not parked.
    pub has_wake: bool,
    /// It was killed while it ran.
    pub is_doomed: bool,
    pub is_released: bool,
    /// A host thread waits for its end.
    pub is_awaited: bool,
    /// It has a time at which to shrink, if it is still waiting then.
    pub has_shrink_time: bool,
    /// A collector has visited it, and it has not changed since. This outlasts a process.
    is_visited: bool,
}

#[derive(Default)]
struct Lock<T> {
    is_held: AtomicBool,
    data: UnsafeCell<T>,
}

// SAFETY: the data is reached only through a `Guard`, of which there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(super) struct Guard<'a, T>(&'a Lock<T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.0.data.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held.
        unsafe { &mut *self.0.data.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.is_held.store(false, Ordering::Release);
    }
}

#[derive(Default)]
pub(super) struct Table {
    segments: [OnceLock<Pages>; SEGMENTS],
    /// How many entries have been written.
    length: AtomicUsize,
    /// The indices of free entries. Its lock also covers growth.
    free: Lock<Vec<u32>>,
    is_shared: AtomicBool,
    /// How many entries a collector has seen, and those of them that have changed since it last did. A program with
    /// no collector pays for one test.
    seen: AtomicUsize,
    changed: Mutex<Vec<u32>>,
}

/// The segment of an index, and its place there.
#[inline]
fn locate(index: usize) -> (usize, usize) {
    let segment = (index / FIRST_SEGMENT + 1).ilog2() as usize;
    (segment, index + FIRST_SEGMENT - (FIRST_SEGMENT << segment))
}

#[inline]
fn index_of(name: Name) -> usize {
    name.0 & ((1 << INDEX_BITS) - 1)
}

impl Table {
    /// The one thread that uses the table must call this before it lets another.
    pub fn share(&self) {
        self.is_shared.store(true, Ordering::Relaxed);
    }

    #[inline]
    fn lock<'a, T>(&self, lock: &'a Lock<T>) -> Guard<'a, T> {
        if self.is_shared.load(Ordering::Relaxed) && lock.is_held.swap(true, Ordering::Acquire) {
            wait_for(&lock.is_held);
        }
        Guard(lock)
    }

    #[inline]
    fn address(&self, index: usize) -> Option<*mut Lock<Entry>> {
        let (segment, place) = locate(index);
        Some((self.segments.get(segment)?.get()?.start() as *mut Lock<Entry>).wrapping_add(place))
    }

    #[inline]
    fn at(&self, index: usize) -> Option<Guard<'_, Entry>> {
        let address = (index < self.length.load(Ordering::Acquire)).then(|| self.address(index))??;
        // SAFETY: the entry has been written, and stays until the table is dropped.
        Some(self.lock(unsafe { &*address }))
    }

    /// Locks the entry of a name, unless the name is stale or was never given.
    #[inline]
    pub fn get(&self, name: Name) -> Result<Guard<'_, Entry>, Refusal> {
        let is_named = |entry: &Guard<'_, Entry>| {
            entry.generation as usize == name.0 >> INDEX_BITS && !matches!(entry.phase, Phase::Free)
        };
        self.at(index_of(name)).filter(is_named).ok_or(Refusal::BadProcess)
    }

    /// Names a process, and keeps it.
    #[inline]
    pub fn insert(&self, mut process: Process, phase: Phase) -> Result<Name, Refusal> {
        let index = self.free_index().ok_or(Refusal::OutOfMemory)?;
        let mut entry = self.at(index).expect("a free entry has been written");
        let generation = entry.generation + 1;
        let name = Name((generation as usize) << INDEX_BITS | index);
        process.set_name(name);
        self.note_change(name, &mut entry);
        *entry = Entry { phase, process: Some(process), generation, ..Entry::default() };
        Ok(name)
    }

    #[inline]
    fn free_index(&self) -> Option<usize> {
        let mut free = self.lock(&self.free);
        if let Some(index) = free.pop() {
            return Some(index as usize);
        }
        let index = self.length.load(Ordering::Relaxed);
        if let (segment, 0) = locate(index) {
            let bytes = (FIRST_SEGMENT << segment).checked_mul(size_of::<Lock<Entry>>())?;
            self.segments.get(segment)?.set(Pages::new(bytes)?).ok()?;
        }
        // SAFETY: the place is in its segment, and nothing reads it before the length grows.
        unsafe { self.address(index)?.write(Lock::default()) };
        self.length.store(index + 1, Ordering::Release);
        Some(index)
    }

    /// Says that an entry's process is new, or has run.
    #[inline]
    pub fn note_change(&self, name: Name, entry: &mut Entry) {
        if entry.is_visited {
            entry.is_visited = false;
            lock(&self.changed).push(index_of(name) as u32);
        }
    }

    /// Shows a collector the entries, or those that have changed. The world must be stopped.
    pub fn for_each(&self, scope: Scope, mut visit: impl FnMut(&mut Entry)) {
        let length = self.length.load(Ordering::Acquire);
        let (mut changed, mut first) = (Vec::new(), 0);
        if scope != Scope::Inspect {
            (changed, first) =
                (mem::take(&mut *lock(&self.changed)), self.seen.swap(length, Ordering::Relaxed));
        }
        if scope == Scope::All {
            (changed, first) = (Vec::new(), 0);
        }
        let indices = changed.into_iter().map(|index| index as usize).chain(first..length);
        for mut entry in indices.filter_map(|index| self.at(index)) {
            entry.is_visited |= scope != Scope::Inspect;
            visit(&mut entry);
        }
    }

    /// Makes a name stale.
    #[inline]
    pub fn remove(&self, name: Name, mut entry: Guard<'_, Entry>) {
        (entry.phase, entry.process) = (Phase::Free, None);
        let is_spent = entry.generation == LAST_GENERATION;
        drop(entry);
        if !is_spent {
            self.lock(&self.free).push(index_of(name) as u32);
        }
    }
}

#[cold]
fn wait_for(is_held: &AtomicBool) {
    for attempt in 0_u64.. {
        if attempt < 100 {
            hint::spin_loop()
        } else {
            thread::yield_now()
        }
        if !is_held.load(Ordering::Relaxed) && !is_held.swap(true, Ordering::Acquire) {
            return;
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let length = *self.length.get_mut();
        for address in (0..length).filter_map(|index| self.address(index)) {
            // SAFETY: the entry has been written, and nothing else has the table.
            unsafe { address.drop_in_place() };
        }
    }
}
