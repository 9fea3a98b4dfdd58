//! Stopping the threads that share a heap.
//!
//! A thread of a world is *inside* or *outside*. Outside, it touches no root and nothing of its `State`: it is in
//! a `blocking` call, is idle, or waits at a safepoint. A stopper sets [`STOP`] in each other context, which fails
//! the next poll, and then waits until it has seen each outside. A thread that comes in says so and then reads
//! its requests. All four accesses are sequentially consistent, so either the stopper sees it inside and waits, or
//! it sees the request and goes out again, having touched nothing.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;
use std::{fmt, mem, ptr};

use super::context::{Context, STOP, STRESS};
use super::thread::State;
use super::{Current, Processes, Stopped, Thread, fatal, lock};

/// A thread that starts a `blocking` call tells nobody, so a stopper looks again after this long.
const PATIENCE: Duration = Duration::from_micros(100);

type StressHook = Arc<dyn Fn(&Current) + Send + Sync>;
type StopHook = Box<dyn FnMut(&Stopped) + Send>;

#[derive(Default)]
struct Control {
    threads: Vec<Arc<Context>>,
    /// The thread that has asked the others to stop.
    stopper: Option<ThreadId>,
    is_stopped: bool,
    /// The threads that wait for the stopper to finish, and how many stops have finished.
    waiting: Vec<Arc<Context>>,
    restarts: u64,
    /// How many calls of [`World::hold`] are in progress.
    holds: usize,
}

pub(super) struct Shared {
    pub processes: Arc<dyn Processes>,
    pub is_stressed: bool,
    stress_hook: Mutex<Option<StressHook>>,
    pub stop_hooks: Mutex<BTreeMap<usize, StopHook>>,
    collector: OnceLock<Box<dyn Any + Send + Sync>>,
    control: Mutex<Control>,
    changed: Condvar,
}

/// The threads and processes that one collector serves. Each [`Scheduler`](super::Scheduler) has one, and worlds stop
/// independently. A clone is another handle on the same world.
///
/// ```
/// use springtail::guest::{Config, Current, Outcome, Process, Scheduler, Scope};
///
/// /// Pretends that every object has moved up by eight bytes.
/// extern "C" fn collect() {
///     Current::with(|current| {
///         let mut stopped = current.world().unwrap().stop();
///         // SAFETY: the program reads through no `ref`.
///         unsafe { stopped.visit_roots(Scope::All, |root| *root += 8) };
///     });
/// }
///
/// let source = "
///     import fn c @collect()
///
///     fn guest @keep(%n: word, %object: ref) -> word, ref {
///         call @collect()
///         ret %n, %object
///     }";
/// # let mut jit = springtail::Jit::new(springtail::ir::text::parse(source, "keep.sir")?, Default::default())?;
/// # jit.define_symbol("collect", collect as *const u8);
/// # jit.finalize()?;
/// # let keep = jit.address(jit.module().lookup("keep").unwrap()).unwrap();
///
/// // SAFETY: `keep` is that function's address in a JIT that was given `collect`.
/// let main = unsafe { Process::new(keep, 0, 0x1000) }?;
/// let ending = Scheduler::new(Config::default()).run(main)?;
/// assert_eq!(ending.outcome, Outcome::Returned { word: 0, value: 0x1008 });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct World(pub(super) Arc<Shared>);

impl World {
    /// A world for a scheduler of your own, whose threads must each [join](Thread::join) it. If it `is_stressed`, its
    /// [stress hook](World::set_stress_hook) runs at every safepoint.
    pub fn new(processes: Arc<dyn Processes>, is_stressed: bool) -> World {
        let (stress_hook, stop_hooks, collector, control, changed) = Default::default();
        World(Arc::new(Shared {
            processes,
            is_stressed,
            stress_hook,
            stop_hooks,
            collector,
            control,
            changed,
        }))
    }

    /// Whether it was made to collect at every safepoint.
    pub fn is_stressed(&self) -> bool {
        self.0.is_stressed
    }

    /// Sets what a stressed world runs at each poll, and after each native call that is a safepoint. It does not run
    /// twice running after the same call, so that a loop which asks for room until it has some comes to an end.
    pub fn set_stress_hook(&self, hook: impl Fn(&Current) + Send + Sync + 'static) {
        *lock(&self.0.stress_hook) = Some(Arc::new(hook));
    }

    /// For a JIT: has `hook` run at the end of every stop, unless there is one with this key already.
    #[doc(hidden)]
    pub fn add_stop_hook(&self, key: usize, hook: impl FnMut(&Stopped) + Send + 'static) {
        lock(&self.0.stop_hooks).entry(key).or_insert_with(|| Box::new(hook));
    }

    /// The state of its collector, which `make` gives the first time. `None` if that is of another type.
    #[inline]
    pub fn collector<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Option<&T> {
        self.0.collector.get_or_init(|| Box::new(make())).downcast_ref()
    }

    /// Waits until every other thread is at a safepoint, in a `blocking` call or [idle](World::idle), and keeps
    /// them there until the result is dropped.
    ///
    /// Any thread may call this, and several take turns. So another collection may run before this returns, and a
    /// `ref` that the caller holds outside the roots may be stale afterwards. A caller that guest code has called
    /// must not be `nogc`, and none may be within [`World::hold`].
    pub fn stop(&self) -> Stopped {
        let is_own = |state: &State| state.world.get().is_some_and(|world| Arc::ptr_eq(&world.0, &self.0));
        let own = State::peek(|state| (is_own(state) && !state.is_outside()).then(|| state.context.clone()))
            .flatten();
        let (shared, this) = (&*self.0, thread::current().id());
        let mut control = lock(&shared.control);
        while let Some(stopper) = control.stopper {
            if stopper == this {
                fatal("a thread asked to stop a world that it had stopped already");
            }
            control = shared.wait_for_restart(control, own.as_ref());
        }
        control.stopper = Some(this);
        let threads = control.threads.clone();
        let others =
            || threads.iter().filter(|&other| own.as_ref().is_none_or(|own| !Arc::ptr_eq(own, other)));
        others().for_each(|other| other.request(STOP));
        while control.holds != 0 || others().any(|other| other.is_outside.load(Ordering::SeqCst) == 0) {
            control =
                shared.changed.wait_timeout(control, PATIENCE).unwrap_or_else(PoisonError::into_inner).0;
        }
        control.is_stopped = true;
        Stopped::new(self.clone(), threads)
    }

    /// Keeps collections away while `work` runs, so that a thread which is not one of the world's can use `ref`s.
    pub fn hold<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Hold<'a>(&'a Shared);
        impl Drop for Hold<'_> {
            fn drop(&mut self) {
                lock(&self.0.control).holds -= 1;
            }
        }
        // It does not wait for a stop that has only been asked for, which may be waiting for this thread.
        let is_busy =
            |control: &mut Control| control.is_stopped && control.stopper != Some(thread::current().id());
        self.0.wait_while(lock(&self.0.control), is_busy).holds += 1;
        let _hold = Hold(&self.0);
        work()
    }

    /// Lets the calling thread's world stop without it while `work` runs, as a scheduler must before it waits. `work`
    /// must not touch the roots of any process, and the caller must hold no process that [`Processes`] does not show.
    pub fn idle<T>(work: impl FnOnce() -> T) -> T {
        struct ComeBack(bool);
        impl Drop for ComeBack {
            fn drop(&mut self) {
                if self.0 {
                    State::peek(State::come_in);
                }
            }
        }
        let go_out = |state: &State| state.context.is_outside.swap(1, Ordering::SeqCst) == 0;
        let _come_back = ComeBack(State::peek(go_out) == Some(true));
        work()
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("is_stressed", &self.0.is_stressed).finish_non_exhaustive()
    }
}

type Locked<'a> = MutexGuard<'a, Control>;

impl Shared {
    fn wait_while<'a>(&self, control: Locked<'a>, condition: impl FnMut(&mut Control) -> bool) -> Locked<'a> {
        self.changed.wait_while(control, condition).unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits, outside, for the stop in progress to finish.
    fn wait_for_restart<'a>(&self, mut control: Locked<'a>, own: Option<&Arc<Context>>) -> Locked<'a> {
        if let Some(own) = own {
            own.is_outside.store(1, Ordering::SeqCst);
            control.waiting.push(own.clone());
            self.changed.notify_all();
        }
        let restarts = control.restarts;
        self.wait_while(control, |control| control.restarts == restarts)
    }

    /// Those that waited are inside from now, so each gets to its next safepoint however soon the next stop comes.
    pub fn restart(&self) {
        let mut control = lock(&self.control);
        for thread in &control.threads {
            thread.take_requests(STOP);
        }
        mem::take(&mut control.waiting)
            .iter()
            .for_each(|thread| thread.is_outside.store(0, Ordering::SeqCst));
        (control.stopper, control.is_stopped) = (None, false);
        control.restarts += 1;
        self.changed.notify_all();
    }
}

impl Thread {
    /// Makes this one of a world's threads until it is dropped. The world then stops only when this thread is at a
    /// safepoint, in a `blocking` call or [idle](World::idle).
    ///
    /// # Panics
    ///
    /// If it has joined one already.
    pub fn join(&self, world: &World) {
        let state = self.state();
        assert!(state.world.set(world.clone()).is_ok(), "a thread can join only one world");
        if world.is_stressed() {
            state.stresses_collector.set(true);
            state.context.request(STRESS);
        }
        let control = lock(&world.0.control);
        world.0.wait_while(control, |control| control.stopper.is_some()).threads.push(state.context.clone());
    }
}

impl Current {
    /// The world that its thread has joined.
    #[inline]
    pub fn world(&self) -> Option<&World> {
        self.0.world.get()
    }
}

/// The thread goes out again when this is dropped.
pub(super) struct Inside<'a>(&'a Context);

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.0.is_outside.store(1, Ordering::SeqCst);
    }
}

impl State {
    /// Only the thread itself may ask.
    #[inline]
    pub fn is_outside(&self) -> bool {
        self.context.is_outside.load(Ordering::Relaxed) != 0
    }

    fn come_in(&self) {
        self.context.is_outside.store(0, Ordering::SeqCst);
        if self.context.has_request(STOP) {
            self.wait_for_world();
        }
    }

    /// Comes in for a while, because a `blocking` callee uses a service or calls back.
    #[cold]
    pub fn inside(&self) -> Inside<'_> {
        self.come_in();
        Inside(&self.context)
    }

    /// Lets the stop that has been asked for happen, if it is not over.
    #[cold]
    pub fn wait_for_world(&self) {
        let Some(World(shared)) = self.world.get() else { return };
        let control = lock(&shared.control);
        if control.stopper.is_some_and(|stopper| stopper != thread::current().id()) {
            drop(shared.wait_for_restart(control, Some(&self.context)));
        }
    }

    /// Does what collectors want at a poll, or after a native call. The fiber must have been saved.
    #[inline]
    pub fn reach_safepoint(&self, is_poll: bool) {
        if self.context.has_request(STOP | STRESS) {
            self.serve_collector(is_poll);
        }
    }

    #[cold]
    fn serve_collector(&self, is_poll: bool) {
        let Some(world) = self.world.get().filter(|world| world.is_stressed()) else {
            return self.wait_for_world();
        };
        let sp = self.context.guest_sp.get() as *const usize;
        // SAFETY: the fiber's innermost return address is there.
        let call = if is_poll { 0 } else { unsafe { ptr::read(sp) } };
        if self.stressed_call.replace(call) == call && !is_poll {
            return self.stressed_call.set(0);
        }
        let hook = lock(&world.0.stress_hook).clone();
        hook.inspect(|hook| hook(Current::of(self)));
        self.wait_for_world();
    }

    pub fn leave_world(&self) {
        let Some(World(shared)) = self.world.get() else { return };
        self.context.is_outside.store(1, Ordering::SeqCst);
        let control = lock(&shared.control);
        if control.stopper == Some(thread::current().id()) {
            fatal("a thread ended without starting the world that it had stopped");
        }
        let mut control = shared.wait_while(control, |control| control.stopper.is_some());
        control.threads.retain(|thread| !Arc::ptr_eq(thread, &self.context));
    }
}
