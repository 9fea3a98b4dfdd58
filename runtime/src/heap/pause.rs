//! When to collect, and all that involves other threads.
//!
//! One lock guards the store. A thread that holds it never waits for the world to stop, so a stopper gets it.

use std::mem;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use super::collect::Processes;
use super::fixed::Fixed;
use super::mortal::HostFinaliser;
use super::object::{Layout, is_large, whole_size};
use super::store::{Store, make};
use super::{Options, Statistics};
use crate::guest::{Current, Name, Process, Refusal, Scope, Stopped, Visited, WordCell, World, fatal, lock};

/// The user context words that hold a thread's allocation pointer and its limit.
const POINTER: usize = 14;
const LIMIT: usize = 15;

/// What the heap keeps in its world.
pub(super) struct Collector {
    options: Options,
    store: OnceLock<Mutex<Store>>,
}

impl Collector {
    pub fn new(options: Options) -> Collector {
        Collector { options, store: OnceLock::new() }
    }

    #[inline]
    pub fn of(world: &World) -> Option<Access<'_>> {
        Some(Access { world, collector: world.collector(|| Collector::new(Options::default()))? })
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        if let Some(store) = self.store.get() {
            let mortals = &mut lock(store).mortals;
            mortals.host_finalisers.records(true).iter().for_each(|&(_, finaliser)| run(finaliser));
        }
    }
}

fn run(HostFinaliser { function, word }: HostFinaliser) {
    // SAFETY: whoever added the finaliser vouched for it.
    unsafe { function(word) };
}

impl Processes for Stopped {
    fn visit(
        &mut self,
        scope: Scope,
        wants: impl Fn(usize) -> bool,
        visit: impl FnMut(&mut usize),
    ) -> Visited {
        // SAFETY: the collector leaves each `ref` pointing to the same object.
        unsafe { self.visit_roots_where(scope, |name| wants(name.0), visit) }
    }

    fn visit_one(&mut self, name: usize, scope: Scope, visit: impl FnMut(&mut usize)) -> Visited {
        // SAFETY: the same.
        unsafe { self.visit_roots_of(Name(name), scope, visit) }
    }

    fn is_suspended(&mut self, name: usize) -> bool {
        self.processes().is_suspended(Name(name))
    }

    fn discard(&mut self, name: usize) {
        self.processes().discard(Name(name));
    }
}

/// The heap, with its world stopped.
struct Pause<'a> {
    store: MutexGuard<'a, Store>,
    world: Stopped,
    /// When the stop was asked for, or the last collection in it ended.
    start: Instant,
}

impl Pause<'_> {
    /// Collects, and says whether that was a full collection.
    fn collect(&mut self, wants_full: bool) -> Result<bool, Refusal> {
        for words in self.world.threads() {
            words.user[POINTER..=LIMIT].iter().for_each(|word| word.set(0));
        }
        self.verify("before a collection");
        let Pause { store, world, start } = self;
        let is_full = wants_full || !store.can_collect_minor();
        // SAFETY: the world is stopped and its buffers are gone. Whoever made its processes vouched for their `ref`s.
        unsafe {
            if !is_full {
                store.collect_minor(world);
            } else if !store.collect_full(world) {
                return Err(Refusal::OutOfMemory);
            }
        }
        store.has_refused &= store.is_over_limit();
        let pauses = if is_full { &mut store.statistics.full } else { &mut store.statistics.minor };
        pauses.add(mem::replace(start, Instant::now()).elapsed());
        self.verify("after a collection");

        // One that cannot start for want of memory waits for the next collection.
        self.store.mortals.due.retain(|&(object, finaliser)| {
            // SAFETY: whoever added the finaliser vouched for its code.
            let process = unsafe { Process::new(finaliser.entry as *const u8, finaliser.word, object) };
            process.and_then(|process| self.world.processes().start(process)).is_err()
        });
        Ok(is_full)
    }

    fn verify(&mut self, when: &str) {
        // SAFETY: the world is stopped.
        let verdict = self.store.options.verify.then(|| unsafe { self.store.verify(&mut self.world) });
        if let Some(Err(fault)) = verdict {
            fatal(&format!("the heap is corrupt {when}: {fault}"));
        }
    }
}

/// A heap and its world.
#[derive(Clone, Copy)]
pub(super) struct Access<'a> {
    world: &'a World,
    collector: &'a Collector,
}

impl<'a> Access<'a> {
    #[inline]
    pub fn store(self) -> Result<MutexGuard<'a, Store>, Refusal> {
        Ok(lock(self.collector.store.get().map_or_else(|| self.first_use(), Ok)?))
    }

    #[cold]
    fn first_use(self) -> Result<&'a Mutex<Store>, Refusal> {
        let Collector { options, store } = self.collector;
        let options = Options { verify: options.verify || self.world.is_stressed(), ..*options };
        let new = Store::new(options).ok_or(Refusal::OutOfMemory)?;
        self.world.set_stress_hook(stress);
        Ok(store.get_or_init(|| Mutex::new(new)))
    }

    pub fn statistics(self) -> Statistics {
        self.collector.store.get().map(|store| lock(store).statistics).unwrap_or_default()
    }

    /// Runs `work` in a stopped world, and then the C finalisers that have fallen due.
    fn pause<T>(self, work: impl FnOnce(&mut Pause<'a>) -> Result<T, Refusal>) -> Result<T, Refusal> {
        let (start, world) = (Instant::now(), self.world.stop());
        let mut pause = Pause { store: self.store()?, world, start };
        let result = work(&mut pause);
        let due = mem::take(&mut pause.store.mortals.host_due);
        drop(pause);
        due.into_iter().for_each(run);
        result
    }

    pub fn collect(self, full: bool) -> Result<(), Refusal> {
        self.pause(|pause| pause.collect(full).map(|_| ()))
    }

    /// Gives the thread a new buffer with room for `bytes`, which is `FRESH` at most. A C finaliser may use it up.
    pub fn refill(self, user: &[WordCell], bytes: usize) -> Result<(), Refusal> {
        // Under stress every allocation is to come here, and so to be a safepoint.
        let is_stressed = self.world.is_stressed();
        let take = |store: &mut Store| {
            let buffer = store.take_buffer(bytes, is_stressed).ok_or(Refusal::OutOfMemory)?;
            user[POINTER].set(buffer.start);
            user[LIMIT].set(buffer.end);
            Ok(())
        };
        if take(&mut *self.store()?).is_ok() {
            return Ok(());
        }
        self.pause(|pause| {
            // Another thread may have collected while this one waited.
            take(&mut pause.store).or_else(|refusal| {
                if !pause.collect(false)? && pause.store.is_over_limit() {
                    pause.collect(true)?;
                }
                pause.store.has_refused = pause.store.is_over_limit();
                if pause.store.has_refused { Err(refusal) } else { take(&mut pause.store) }
            })
        })
    }

    /// A zeroed object of any size.
    pub fn allocate(self, user: &[WordCell], layout: Layout, payload: usize) -> Result<usize, Refusal> {
        if is_large(payload) {
            return self.allocate_fixed(layout, payload);
        }
        let size = whole_size(payload);
        while user[POINTER].get() + size > user[LIMIT].get() {
            self.refill(user, size)?;
        }
        let address = user[POINTER].get();
        user[POINTER].set(address + size);
        // SAFETY: the room was the buffer's.
        Ok(unsafe { make(address, layout, payload) })
    }

    /// A zeroed object that never moves. It must be large, or have no `ref`s.
    pub fn allocate_fixed(self, layout: Layout, payload: usize) -> Result<usize, Refusal> {
        let mut store = self.store()?;
        let size = Fixed::size(layout, payload).filter(|&size| size <= store.options.limit);
        let size = size.ok_or(Refusal::OutOfMemory)?;
        if let Some(object) =
            store.is_within_budget(size).then(|| store.allocate_fixed(layout, payload)).flatten()
        {
            return Ok(object);
        }
        drop(store);
        // The object comes last, since a C finaliser may collect again.
        self.collect(true)?;
        let mut store = self.store()?;
        store.has_refused = store.is_over_limit();
        let fits = store.old_bytes().saturating_add(size) <= store.options.limit;
        fits.then(|| store.allocate_fixed(layout, payload)).flatten().ok_or(Refusal::OutOfMemory)
    }
}

/// A minor collection tests the barrier and what it skips, and a full one then moves all that can move.
fn stress(current: &Current) {
    if let Some(heap) = current.world().and_then(Collector::of) {
        // With no memory to copy into, the next allocation that needs a collection will say so.
        let _ = heap.pause(|pause| Ok(pause.collect(false)? || pause.collect(true)?));
    }
}
