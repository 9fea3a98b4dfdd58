//! The life of a process under the bundled scheduler.
//!
//! ```text
//! spawn -> Ready <-> Running -> Ended -> release
//!            ^          |
//!            `- Parked, ParkedUntil or Joining
//! ```
//!
//! Whoever makes a process ready queues its name. A kill leaves the name where it is, in a queue or among joiners,
//! and whoever finds it there sees that the phase has changed. The lock of an entry may be held while the control
//! lock is taken, and never the other way round.

use std::mem;
use std::time::Duration;

use super::table::{Entry, Guard, Phase};
use super::{Alarm, Shared};
use crate::guest::{Interrupter, Name, Outcome, Process, Refusal, Stop, lock};

/// How long a process waits before it gives up a stack that it did not shrink when it stopped.
const IDLE: Duration = Duration::from_millis(100);

impl Entry {
    fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("only a running process is not in its entry")
    }

    /// Says what a wait gives, if that is not what its service returned.
    fn set_result(&mut self, result: i32) {
        // SAFETY: whoever asked for a timeout or a join vouched for that.
        unsafe { self.process().set_result(result) };
    }
}

impl Shared {
    #[inline]
    pub fn spawn(&self, process: Process) -> Result<Name, Refusal> {
        self.start_timer();
        let name = self.table.insert(process, Phase::Ready)?;
        self.enqueue(name);
        Ok(name)
    }

    /// Takes a process to run, unless it was killed while it was queued.
    #[inline(always)]
    pub(super) fn take(&self, name: Name) -> Option<Process> {
        let mut entry = self.table.get(name).ok().filter(|entry| matches!(entry.phase, Phase::Ready))?;
        entry.phase = Phase::Running;
        entry.slices += 1;
        entry.process.take()
    }

    /// Takes back a process that has stopped. True if it is ready, and so for the caller to queue.
    #[inline(always)]
    pub(super) fn put_back(&self, process: Process, stop: Stop) -> bool {
        let name = process.name();
        let mut entry = self.table.get(name).expect("a running process keeps its name");
        entry.process = Some(process);
        self.table.note_change(name, &mut entry);
        if matches!(stop, Stop::Yielded | Stop::Preempted) && !entry.is_doomed {
            entry.phase = Phase::Ready;
            return true;
        }
        self.wait_or_end(name, entry, stop)
    }

    fn wait_or_end(&self, name: Name, mut entry: Guard<'_, Entry>, stop: Stop) -> bool {
        entry.phase = match stop {
            _ if entry.is_doomed => Phase::Ended,
            Stop::Ended(_) => Phase::Ended,
            Stop::Yielded | Stop::Preempted => Phase::Ready,
            Stop::Parked(_) if mem::take(&mut entry.has_wake) => Phase::Ready,
            Stop::Parked(None) => Phase::Parked,
            Stop::Parked(Some(Duration::ZERO)) => {
                entry.set_result(0);
                Phase::Ready
            }
            Stop::Parked(Some(timeout)) => Phase::ParkedUntil(self.after(timeout)),
            Stop::Joining(other) => Phase::Joining(other),
        };
        match entry.phase {
            Phase::Ready => return true,
            Phase::Ended => self.end(name, entry),
            _ => self.begin_wait(name, entry),
        }
        false
    }

    /// Arranges for the end of the wait that the phase names.
    fn begin_wait(&self, name: Name, mut entry: Guard<'_, Entry>) {
        if entry.process().is_oversized() && !mem::replace(&mut entry.has_shrink_time, true) {
            self.set_alarm(self.after(IDLE), name, Alarm::Shrink);
        }
        match entry.phase {
            Phase::ParkedUntil(time) => self.set_alarm(time, name, Alarm::Timeout),
            Phase::Joining(other) => {
                drop(entry);
                let outcome = match self.table.get(other) {
                    Ok(mut other) if other.phase != Phase::Ended => {
                        return other.joiners.get_or_insert_default().push(name);
                    }
                    other => other.ok().and_then(|mut other| other.process().outcome()),
                };
                self.end_join(name, other, outcome);
            }
            _ => {}
        }
    }

    /// Tells a joiner how the other ended; `None` if that was released before the join began.
    fn end_join(&self, name: Name, other: Name, outcome: Option<Outcome>) {
        let Some(mut entry) = self.table.get(name).ok().filter(|entry| entry.phase == Phase::Joining(other))
        else {
            return;
        };
        match outcome {
            Some(outcome) => entry.set_result(outcome.status()),
            // SAFETY: the value is null.
            None => unsafe { entry.process().throw(Refusal::BadProcess.code(), 0) },
        }
        self.make_ready(name, entry);
    }

    fn leave_phase(&self, name: Name, entry: &mut Entry, phase: Phase) {
        if let Phase::ParkedUntil(time) = mem::replace(&mut entry.phase, phase) {
            self.clear_alarm(&mut lock(&self.control), (time, name, Alarm::Timeout));
        }
    }

    fn make_ready(&self, name: Name, mut entry: Guard<'_, Entry>) {
        self.leave_phase(name, &mut entry, Phase::Ready);
        drop(entry);
        self.enqueue(name);
    }

    /// Ends a process that is in its entry, by killing it if need be, and tells all who wait for that.
    fn end(&self, name: Name, mut entry: Guard<'_, Entry>) {
        self.leave_phase(name, &mut entry, Phase::Ended);
        entry.process().kill();
        let (outcome, joiners, is_awaited) =
            (entry.process().outcome(), entry.joiners.take(), entry.is_awaited);
        if self.main.get() == Some(&name) {
            self.finish(entry.process().ending().map(Ok));
        }
        if entry.is_released {
            self.table.remove(name, entry)
        } else {
            drop(entry)
        }
        for &joiner in joiners.iter().flat_map(|joiners| joiners.iter()) {
            self.end_join(joiner, name, outcome);
        }
        if is_awaited {
            let _control = lock(&self.control);
            self.ended.notify_all();
        }
    }

    pub(super) fn go_off(&self, (time, name, alarm): (u64, Name, Alarm)) {
        let Ok(mut entry) = self.table.get(name) else { return };
        match alarm {
            Alarm::Timeout if entry.phase == Phase::ParkedUntil(time) => {
                entry.set_result(0);
                self.make_ready(name, entry);
            }
            Alarm::Timeout => {}
            Alarm::Shrink => {
                entry.has_shrink_time = false;
                if let Phase::Parked | Phase::ParkedUntil(_) | Phase::Joining(_) = entry.phase {
                    entry.process().shrink();
                }
            }
        }
    }

    pub fn wake(&self, name: Name) -> Result<(), Refusal> {
        let mut entry = self.table.get(name)?;
        match entry.phase {
            Phase::Parked | Phase::ParkedUntil(_) => self.make_ready(name, entry),
            _ => entry.has_wake = true,
        }
        Ok(())
    }

    /// Uses up a wake that came early, if there was one.
    pub fn take_wake(&self, name: Name) -> bool {
        self.table.get(name).is_ok_and(|mut entry| mem::take(&mut entry.has_wake))
    }

    pub fn kill(&self, name: Name) -> Result<(), Refusal> {
        let mut entry = self.table.get(name)?;
        match entry.phase {
            Phase::Ended => {}
            Phase::Running => {
                entry.is_doomed = true;
                lock(&self.control).interrupters.iter().for_each(Interrupter::interrupt);
            }
            _ => self.end(name, entry),
        }
        Ok(())
    }

    pub(super) fn is_doomed(&self, name: Name) -> bool {
        self.is_done() || self.table.get(name).is_ok_and(|entry| entry.is_doomed)
    }

    pub fn release(&self, name: Name) -> Result<(), Refusal> {
        let mut entry = self.table.get(name)?;
        entry.is_released = true;
        if entry.phase == Phase::Ended {
            self.table.remove(name, entry);
        }
        Ok(())
    }

    pub fn clone_process(&self, name: Name) -> Result<Name, Refusal> {
        let mut entry = self.table.get(name)?;
        if let Phase::Running | Phase::Ended = entry.phase {
            return Err(Refusal::BadProcess);
        }
        let (process, phase, has_wake) = (entry.process().try_clone()?, entry.phase, entry.has_wake);
        drop(entry);
        self.start_timer();
        let copy = self.table.insert(process, phase)?;
        let mut entry = self.table.get(copy)?;
        entry.has_wake = has_wake;
        if phase == Phase::Ready {
            self.make_ready(copy, entry)
        } else {
            self.begin_wait(copy, entry)
        }
        Ok(copy)
    }

    /// How a process ended, if it has.
    pub fn outcome(&self, name: Name) -> Result<Option<Outcome>, Refusal> {
        Ok(self.table.get(name)?.process.as_ref().and_then(Process::outcome))
    }

    pub fn slices(&self, name: Name) -> Result<usize, Refusal> {
        Ok(self.table.get(name)?.slices)
    }
}
