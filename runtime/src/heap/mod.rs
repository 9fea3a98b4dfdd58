//! The bundled collector, for guest code: generational, moving, and stopping the world.
//!
//! It is an ordinary client of a [`World`], which has one [`Heap`]. Guest code allocates from its thread's buffer,
//! and calls the [`services`] for all else. `docs/heap.md` is the manual.
//!
//! | File | Job |
//! | --- | --- |
//! | `object.rs` | Headers and layouts |
//! | `space.rs`, `fixed.rs` | Where objects that move lie, and those that do not |
//! | `roots.rs`, `mortal.rs` | Globals and handles; weak references, finalisers and owners |
//! | `store.rs` | All of those together, allocation and the barrier |
//! | `collect.rs`, `copy.rs` | One collection, and its inner loop |
//! | `verify.rs` | The check of a whole heap |
//! | `pause.rs` | When to collect, and all that involves other threads |

mod collect;
mod copy;
mod fixed;
mod mortal;
mod object;
mod options;
mod pause;
mod roots;
pub mod services;
mod space;
mod statistics;
mod store;
#[cfg(test)]
mod tests;
mod verify;

use std::fmt;

pub use options::Options;
#[doc(hidden)]
pub use options::parse_size;
use pause::Collector;
pub use statistics::{Pauses, Statistics};

use crate::guest::{Refusal, World};

/// A handle on the heap of a [`World`]. The heap lasts as long as any handle on either, and takes no memory until it
/// is used. A world that is given none makes one with the default [`Options`].
///
/// ```
/// use springtail::guest::{Config, Outcome, Process, Scheduler};
/// use springtail::heap::{self, Heap};
///
/// let source = "
///     policy bundled
///     import fn c @springtail_heap_collect(i32)
///
///     fn guest @survive(%n: word, %unused: ref) -> word, ref {
///         %box = alloc 0xff0000, 1w, %n
///         call @springtail_heap_collect(1)
///         %kept: word = load [%box + 1w]
///         ret %kept, 0
///     }";
/// # let mut jit = springtail::Jit::new(springtail::ir::text::parse(source, "survive.sir")?, Default::default())?;
/// # jit.finalize()?;
/// # let survive = jit.address(jit.module().lookup("survive").unwrap()).unwrap();
///
/// let scheduler = Scheduler::new(Config::default());
/// let mut options = heap::Options::default();
/// options.limit = 64 << 20;
/// let heap = Heap::new(scheduler.world(), options).unwrap();
///
/// // SAFETY: `survive` is that function's address in a JIT that outlives the scheduler.
/// let ending = scheduler.run(unsafe { Process::new(survive, 42, 0) }?)?;
/// assert_eq!(ending.outcome, Outcome::Returned { word: 42, value: 0 });
/// assert_eq!(heap.statistics().full.count, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Heap(World);

/// A root that host code holds. In C it is a nonzero word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub usize);

impl Heap {
    /// Gives a world its heap. `None` if it has a collector already.
    pub fn new(world: &World, options: Options) -> Option<Heap> {
        let mut is_new = false;
        world.collector(|| {
            is_new = true;
            Collector::new(options)
        });
        is_new.then(|| Heap(world.clone()))
    }

    /// The heap of a world. `None` if it has another collector.
    pub fn of(world: &World) -> Option<Heap> {
        Collector::of(world).map(|_| Heap(world.clone()))
    }

    fn access(&self) -> pause::Access<'_> {
        Collector::of(&self.0).expect("a handle is made only for a world with this collector")
    }

    /// What it has done so far.
    pub fn statistics(&self) -> Statistics {
        self.access().statistics()
    }

    /// [Stops the world](World::stop) and collects: everything if `full`, and otherwise the nursery at least. It
    /// fails only if the system refuses memory.
    ///
    /// # Safety
    ///
    /// No `ref` that is not a root may be used afterwards, and the code of the world's processes must be loaded.
    pub unsafe fn collect(&self, full: bool) -> Result<(), Refusal> {
        self.access().collect(full)
    }

    /// Makes a root that holds `value`.
    ///
    /// # Safety
    ///
    /// `value` must be a sound `ref`. On a thread that is not the world's, one is so only within [`World::hold`], or
    /// while no process can run.
    pub unsafe fn add_handle(&self, value: usize) -> Result<Handle, Refusal> {
        Ok(Handle(self.access().store()?.roots.add_handle(value)))
    }

    /// What a handle holds, which is good until the next collection. `None` if the handle is not in use.
    pub fn get(&self, handle: Handle) -> Option<usize> {
        self.access().store().ok()?.roots.get(handle.0)
    }

    /// Frees a handle, and gives what it held. `None` if it is not in use.
    pub fn take(&self, handle: Handle) -> Option<usize> {
        self.access().store().ok()?.roots.take(handle.0)
    }
}

impl fmt::Debug for Heap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Heap").field("statistics", &self.statistics()).finish_non_exhaustive()
    }
}
