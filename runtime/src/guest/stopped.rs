//! A stopped world, and its roots.

use std::fmt;
use std::marker::PhantomData;
use std::ops::AddAssign;
use std::sync::Arc;

use super::context::Context;
use super::marks::Spacing;
use super::thread::State;
use super::{Name, Process, Refusal, Words, World, lock};

/// Which roots a visit is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every root.
    All,
    /// At least those that may have changed since the last visit. It skips the processes that have not run, and the
    /// depths of a stack that nothing has returned to.
    Changed,
    /// Every root, and this does not count as a visit for [`Scope::Changed`].
    Inspect,
}

/// How much a visit looked at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Visited {
    /// The number of processes.
    pub processes: usize,
    /// The number of frames.
    pub frames: usize,
}

impl AddAssign for Visited {
    fn add_assign(&mut self, other: Visited) {
        *self = Visited { processes: self.processes + other.processes, frames: self.frames + other.frames };
    }
}

/// What a [`World`] needs of its scheduler: the processes that are not running. The world is stopped during each call.
pub trait Processes: Send + Sync {
    /// Shows `visit` every such process. For [`Scope::Changed`] it may leave out those that have not run since it
    /// last showed them, for a scope other than [`Scope::Inspect`].
    fn for_each(&self, scope: Scope, visit: &mut dyn FnMut(&mut Process));

    /// Shows `visit` the one with this name, if there is one. This, [`is_suspended`](Processes::is_suspended) and
    /// [`discard`](Processes::discard) let objects own processes. With their defaults, an owned process stays a root.
    fn with(&self, name: Name, visit: &mut dyn FnMut(&mut Process)) {
        self.for_each(Scope::Inspect, &mut |process| {
            if process.name() == name {
                visit(process);
            }
        });
    }

    /// Whether a process will not run again unless something names it, as when it is parked or has ended.
    fn is_suspended(&self, _name: Name) -> bool {
        false
    }

    /// Kills a process that is suspended, and forgets it.
    fn discard(&self, _name: Name) {}

    /// Takes a new process to run, such as a finaliser, whose end nobody waits for.
    fn start(&self, process: Process) -> Result<(), Refusal>;
}

/// Proof that a [`World`] is stopped. It starts again when this is dropped.
pub struct Stopped {
    world: World,
    threads: Vec<Arc<Context>>,
    /// The world knows its stopper by thread.
    thread: PhantomData<*const ()>,
}

impl Stopped {
    pub(super) fn new(world: World, threads: Vec<Arc<Context>>) -> Stopped {
        Stopped { world, threads, thread: PhantomData }
    }

    /// Its scheduler.
    pub fn processes(&self) -> &dyn Processes {
        &*self.world.0.processes
    }

    /// The context words of each thread, where a collector keeps its allocation buffers.
    pub fn threads(&self) -> impl Iterator<Item = Words<'_>> {
        self.threads.iter().map(|context| context.words())
    }

    /// Visits each place where a process holds a live `ref`: in frames, registers and overflow arguments, and as its
    /// argument, exception or result. One `ref` may be in several places. The arguments of native calls in progress
    /// are not among them.
    ///
    /// # Safety
    ///
    /// The processes go on with what `visit` leaves there, which must be sound. `visit` must use no service.
    pub unsafe fn visit_roots(&mut self, scope: Scope, visit: impl FnMut(&mut usize)) -> Visited {
        // SAFETY: the caller vouches for `visit`.
        unsafe { self.visit_roots_where(scope, |_| true, visit) }
    }

    /// The same, but of the processes that are not running, only for those that `wants` accepts. The others count as
    /// visited, so give each to [`Stopped::visit_roots_of`] or [discard](Processes::discard) it.
    ///
    /// # Safety
    ///
    /// As for [`Stopped::visit_roots`].
    pub unsafe fn visit_roots_where(
        &mut self,
        scope: Scope,
        wants: impl Fn(Name) -> bool,
        mut visit: impl FnMut(&mut usize),
    ) -> Visited {
        let (spacing, mut visited) = (self.spacing(), Visited::default());
        for state in self.running() {
            visited += Visited { processes: 1, frames: state.visit_refs(scope, spacing, &mut visit) };
        }
        self.processes().for_each(scope, &mut |process| {
            if wants(process.name()) {
                visited += process.visit_refs(scope, spacing, &mut visit);
            }
        });
        visited
    }

    /// Visits the roots of one process that is not running.
    ///
    /// # Safety
    ///
    /// As for [`Stopped::visit_roots`].
    pub unsafe fn visit_roots_of(
        &mut self,
        name: Name,
        scope: Scope,
        mut visit: impl FnMut(&mut usize),
    ) -> Visited {
        let (spacing, mut visited) = (self.spacing(), Visited::default());
        self.processes().with(name, &mut |process| visited += process.visit_refs(scope, spacing, &mut visit));
        visited
    }

    /// The state of each thread that is running a process.
    pub(super) fn running(&self) -> impl Iterator<Item = &State> {
        // SAFETY: each thread is this one, or is outside and leaves its state alone. It cannot leave the world.
        let states = self.threads.iter().map(|context| unsafe { &*context.state.get().cast::<State>() });
        states.filter(|state| state.process.borrow().is_some())
    }

    fn spacing(&self) -> Spacing {
        if self.world.is_stressed() { Spacing::STRESS } else { Spacing::USUAL }
    }
}

impl Process {
    fn visit_refs(&mut self, scope: Scope, spacing: Spacing, visit: &mut impl FnMut(&mut usize)) -> Visited {
        Visited { processes: 1, frames: self.record_mut().visit_refs(scope, spacing, visit) }
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            lock(&self.world.0.stop_hooks).values_mut().for_each(|hook| hook(self));
        }
        self.world.0.restart();
    }
}

impl fmt::Debug for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stopped").field("threads", &self.threads.len()).finish_non_exhaustive()
    }
}
