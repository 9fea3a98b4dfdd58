//! The C functions of the bundled collector, for guest code and for host code that it calls. `springtail_guest.h`
//! declares them.
//!
//! Each uses the heap of the running process, and throws `out_of_memory` if that cannot do what is asked, or
//! `bad_call` if an argument makes no sense. One that allocates or collects may move any object, the one that it is
//! given included, so its import must not be `nogc`.

use std::io::Write;
use std::ptr::NonNull;

use super::Handle;
use super::mortal::{GuestFinaliser, HostFinaliser};
use super::object::{FRESH, Layout, WORD};
use super::pause::{Access, Collector};
use crate::guest::services::{current, is_stale, services};
use crate::guest::{Current, Name, Refusal, fatal, world_of};

/// Uses the running process's heap, and throws what that refuses.
#[inline]
fn heap<T: Default>(work: impl FnOnce(Access<'_>, &Current) -> Result<T, Refusal>) -> T {
    current(|current| {
        let heap =
            Collector::of(world_of(current)).unwrap_or_else(|| fatal("this world has another collector"));
        work(heap, current).unwrap_or_else(|refusal| {
            current.refuse(refusal);
            T::default()
        })
    })
}

/// The collector must know a layout's tag for a pointer's.
fn checked(heap: Access<'_>, layout: Layout) -> Result<Layout, Refusal> {
    heap.store()?.tags().include(layout.tag()).then_some(layout).ok_or(Refusal::BadCall)
}

/// A layout for an object with no `ref`s.
fn raw_layout(heap: Access<'_>, layout: usize) -> Result<Layout, Refusal> {
    checked(heap, Layout(layout).raw())
}

services! {
    /// For the policy: gives the thread a buffer with room for this many bytes, at most 4,096. The heap must take each
    /// of the module's `tags` for a pointer's.
    fn springtail_heap_refill(bytes: usize, tags: usize) {
        heap(|heap, current| {
            if bytes > FRESH || tags & !usize::from(heap.store()?.tags().0) != 0 {
                return Err(Refusal::BadCall);
            }
            heap.refill(current.words().user, bytes)
        });
    }

    /// A zeroed object with a payload of any size.
    fn springtail_heap_allocate(layout: usize, payload: usize) -> usize {
        heap(|heap, current| heap.allocate(current.words().user, checked(heap, Layout(layout))?, payload))
    }

    /// The barrier, for a `ref` that has been stored at `offset` from the `ref` `object`. It never collects.
    fn springtail_heap_remember(object: usize, offset: usize) {
        // SAFETY: the caller vouches for the object.
        unsafe { springtail_heap_remember_range(object, offset, WORD) };
    }

    /// The same, for `bytes` of them.
    fn springtail_heap_remember_range(object: usize, offset: usize, bytes: usize) {
        // SAFETY: the caller vouches for the object.
        heap(|heap, _| heap.store().map(|mut store| unsafe { store.remember(object, offset, bytes) }));
    }

    /// Zeroed bytes that never move. Of the layout, only the type and the tag count, as in the next two.
    fn springtail_heap_allocate_fixed(layout: usize, bytes: usize) -> usize {
        heap(|heap, _| heap.allocate_fixed(raw_layout(heap, layout)?, bytes))
    }

    /// An object of one word, which holds `target` until nothing else does, and then null. It must not be stored to.
    fn springtail_heap_weak(layout: usize, target: usize) -> usize {
        heap(|heap, current| {
            let layout = raw_layout(heap, layout)?;
            let handle = heap.store()?.roots.add_handle(target);
            let weak = heap.allocate(current.words().user, layout, WORD);
            let mut store = heap.store()?;
            let (target, weak) = (store.roots.take(handle).ok_or(Refusal::BadCall)?, weak?);
            // SAFETY: the object is new, and the caller vouches for the target.
            unsafe { store.weaken(weak, target) };
            Ok(weak)
        })
    }

    /// An object of one word, the name of a process that it owns. While the process is parked with no timeout, or has
    /// ended, it is reached only through this object, and it is killed and released when the object dies. A stale
    /// name, or a process that has an owner already, gives `bad_process`.
    fn springtail_heap_own(layout: usize, process: Name) -> usize {
        heap(|heap, current| {
            // A name that has not been given yet would own some later process.
            if is_stale(process) {
                return Err(Refusal::BadProcess);
            }
            let owner = heap.allocate(current.words().user, raw_layout(heap, layout)?, WORD)?;
            // SAFETY: the object is new.
            unsafe { heap.store()?.own(owner, process.0) }.map(|()| owner).ok_or(Refusal::BadProcess)
        })
    }

    /// Starts `entry(word, object)` as a process, once, when nothing else reaches the object.
    fn springtail_heap_add_finalizer(object: usize, entry: *const u8, word: usize) {
        heap(|heap, _| {
            let entry = NonNull::new(entry.cast_mut()).ok_or(Refusal::BadCall)?.as_ptr() as usize;
            heap.store().map(|mut store| store.mortals.guest_finalisers.push(object, GuestFinaliser { entry, word }))
        });
    }

    /// Calls `function(word)`, once, when the object or the heap has gone.
    fn springtail_heap_add_c_finalizer(object: usize, function: Option<unsafe extern "C" fn(usize)>, word: usize) {
        heap(|heap, _| {
            let finaliser = HostFinaliser { function: function.ok_or(Refusal::BadCall)?, word };
            heap.store().map(|mut store| store.mortals.host_finalisers.push(object, finaliser))
        });
    }

    /// Makes roots of some words outside the heap. A store to one needs no barrier.
    fn springtail_heap_add_roots(start: *mut usize, words: usize) {
        heap(|heap, _| {
            if start.is_null() || !start.is_aligned() || words > isize::MAX as usize / WORD {
                return Err(Refusal::BadCall);
            }
            // SAFETY: the caller vouches for the words.
            heap.store().map(|mut store| unsafe { store.roots.add_globals(start, words) })
        });
    }

    /// Undoes that.
    fn springtail_heap_remove_roots(start: *mut usize) {
        heap(|heap, _| heap.store()?.roots.remove_globals(start).then_some(()).ok_or(Refusal::BadCall));
    }

    /// A new root that holds `value`.
    fn springtail_heap_handle(value: usize) -> Handle {
        Handle(heap(|heap, _| Ok(heap.store()?.roots.add_handle(value))))
    }

    /// What a handle holds.
    fn springtail_heap_handle_get(handle: Handle) -> usize {
        heap(|heap, _| heap.store()?.roots.get(handle.0).ok_or(Refusal::BadCall))
    }

    /// Changes that.
    fn springtail_heap_handle_set(handle: Handle, value: usize) {
        heap(|heap, _| heap.store()?.roots.set(handle.0, value).ok_or(Refusal::BadCall));
    }

    /// Frees a handle.
    fn springtail_heap_handle_free(handle: Handle) {
        heap(|heap, _| heap.store()?.roots.take(handle.0).ok_or(Refusal::BadCall));
    }

    /// Collects everything if `full` is not 0, and otherwise the nursery at least.
    fn springtail_heap_collect(full: i32) {
        heap(|heap, _| heap.collect(full != 0));
    }

    /// Sets how many bytes may be live.
    fn springtail_heap_set_limit(bytes: usize) {
        heap(|heap, _| heap.store().map(|mut store| store.options.limit = bytes));
    }

    /// Says which tags are those of pointers: bit N for tag N. It can change only before the first allocation.
    fn springtail_heap_set_pointer_tags(mask: usize) {
        heap(|heap, _| {
            let mut store = heap.store()?;
            let may_be = |&tags: &u8| store.statistics.allocated_bytes == 0 || tags == store.options.pointer_tags;
            store.options.pointer_tags = u8::try_from(mask).ok().filter(may_be).ok_or(Refusal::BadCall)?;
            Ok(())
        });
    }

    /// One of the [`Statistics`](super::Statistics), by its number in `docs/heap.md`.
    fn springtail_heap_statistic(number: i32) -> u64 {
        heap(|heap, _| heap.statistics().numbered().get(number as usize).copied().ok_or(Refusal::BadCall))
    }

    /// Prints them all on standard error.
    fn springtail_heap_print_statistics() {
        let text = heap(|heap, _| Ok(format!("{}\n", heap.statistics())));
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
}
