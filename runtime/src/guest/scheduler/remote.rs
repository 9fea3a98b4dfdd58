//! The bundled scheduler, for host code on any thread.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};

use super::table::Phase;
use super::{Shared, Worker};
use crate::guest::{Ending, Interrupter, Name, Process, Refusal, lock};

/// A handle on a [`Scheduler`](super::Scheduler). While there is one, processes that all wait are no deadlock.
///
/// A stale name gives [`Refusal::BadProcess`].
pub struct Remote(Arc<Shared>);

impl Remote {
    pub(super) fn new(shared: &Arc<Shared>) -> Remote {
        shared.table.share();
        lock(&shared.control).remotes += 1;
        Remote(shared.clone())
    }

    /// A handle on the scheduler that this thread works for, if any.
    pub fn current() -> Option<Remote> {
        Worker::with(|worker| Remote::new(&worker.shared))
    }

    /// Names a process, and queues it. If its argument points into a heap, [hold](crate::guest::World::hold) the world
    /// from the time that you read that.
    pub fn spawn(&self, process: Process) -> Result<Name, Refusal> {
        self.0.world.hold(|| self.0.spawn(process))
    }

    /// Queues a parked process. For any other, its next park returns at once.
    pub fn wake(&self, name: Name) -> Result<(), Refusal> {
        self.0.wake(name)
    }

    /// Ends a process, and runs no handler. A running one ends at its next poll.
    pub fn kill(&self, name: Name) -> Result<(), Refusal> {
        self.0.kill(name)
    }

    /// Gives up a name, which goes stale once its process has ended.
    pub fn release(&self, name: Name) -> Result<(), Refusal> {
        self.0.release(name)
    }

    /// Copies a process that is waiting or ready, in the same state.
    pub fn clone_process(&self, name: Name) -> Result<Name, Refusal> {
        self.0.world.hold(|| self.0.clone_process(name))
    }

    /// Blocks the calling thread until a process has ended. If the scheduler ends first, the name is stale.
    pub fn join(&self, name: Name) -> Result<Ending, Refusal> {
        let shared = &*self.0;
        loop {
            let mut entry = shared.table.get(name)?;
            if entry.phase == Phase::Ended {
                return entry.process.as_ref().and_then(Process::ending).ok_or(Refusal::BadProcess);
            }
            entry.is_awaited = true;
            // Whoever ends it takes this lock before it notifies.
            let control = lock(&shared.control);
            drop(entry);
            if shared.is_done() {
                return Err(Refusal::BadProcess);
            }
            drop(shared.ended.wait(control).unwrap_or_else(PoisonError::into_inner));
        }
    }

    /// Shows `look` a process, unless it is running. It must be quick, and must not use the scheduler.
    pub fn inspect<T>(&self, name: Name, look: impl FnOnce(&Process) -> T) -> Result<Option<T>, Refusal> {
        Ok(self.0.table.get(name)?.process.as_ref().map(look))
    }

    /// Runs the [interrupt hook](super::Config::interrupt_hook) once on each thread, at its next poll.
    pub fn interrupt(&self) {
        self.0.interrupts.fetch_add(1, Ordering::SeqCst);
        lock(&self.0.control).interrupters.iter().for_each(Interrupter::interrupt);
    }
}

impl Clone for Remote {
    fn clone(&self) -> Remote {
        Remote::new(&self.0)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let mut control = lock(&self.0.control);
        control.remotes -= 1;
        if control.remotes == 0 {
            self.0.work.notify_all();
        }
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").finish_non_exhaustive()
    }
}
