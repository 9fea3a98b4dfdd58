//! A thread of the bundled scheduler.
//!
//! No wake-up is lost: a thread counts itself among the sleepers and then looks at every queue, and whoever queues a
//! process then looks at that count, each with a fence between.

use std::cell::Cell;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, PoisonError};
use std::time::Duration;
use std::{hint, iter, ptr};

use crossbeam_deque::Steal;

use super::Shared;
use crate::guest::{Error, Name, Process, Stop, Thread, World, lock};

/// How often an idle thread looks for work before it sleeps.
const SEARCHES: usize = 200;

thread_local! {
    static WORKER: Cell<*const Worker> = const { Cell::new(ptr::null()) };
}

pub(in crate::guest) struct Worker {
    pub shared: Arc<Shared>,
    queue: crossbeam_deque::Worker<Name>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        WORKER.set(ptr::null());
        // After a panic, the other threads have yet to be told.
        self.shared.finish(None);
    }
}

impl Worker {
    /// Calls `work` if this thread is one.
    #[inline]
    pub fn with<T>(work: impl FnOnce(&Worker) -> T) -> Option<T> {
        // SAFETY: the pointer is set only while `run`, further up this thread's stack, has the worker.
        unsafe { WORKER.get().as_ref() }.map(work)
    }

    pub(super) fn run(shared: Arc<Shared>, queue: crossbeam_deque::Worker<Name>) {
        let mut thread = match Thread::attach() {
            Ok(thread) => thread,
            Err(error) => return shared.finish(Some(Err(error))),
        };
        let worker = Worker { shared, queue };
        WORKER.set(&worker);
        worker.set_up(&thread);
        if let Some(first) = worker.next(None) {
            thread.run(first, |process, stop| worker.switch(process, stop));
        }
    }

    fn set_up(&self, thread: &Thread) {
        let (shared, seen) = (self.shared.clone(), Cell::new(0));
        thread.join(&shared.world);
        thread.set_slice(shared.config.slice);
        thread.set_stress_stack(shared.config.stress_stack);
        thread.set_interrupt_hook(move |current| {
            if shared.is_doomed(current.name()) {
                current.kill();
            }
            let interrupts = shared.interrupts.load(Ordering::SeqCst);
            if let Some(hook) =
                shared.config.interrupt_hook.as_ref().filter(|_| seen.replace(interrupts) != interrupts)
            {
                hook(current);
            }
        });
        self.shared.config.on_attach.iter().for_each(|on_attach| on_attach(thread));
        let mut control = lock(&self.shared.control);
        control.timer.iter().for_each(|timer| timer.watch(thread.interrupter()));
        control.interrupters.push(thread.interrupter());
    }

    #[inline(always)]
    fn switch(&self, process: Process, stop: Stop) -> Option<Process> {
        let name = process.name();
        self.next(self.shared.put_back(process, stop).then_some(name))
    }

    /// The next process to run, with `last` behind all that are ready. `None` once the scheduler is done.
    #[inline(always)]
    fn next(&self, mut last: Option<Name>) -> Option<Process> {
        let shared = &*self.shared;
        while !shared.is_done() {
            if shared.next_alarm.load(Ordering::Relaxed) != u64::MAX || !shared.injector.is_empty() {
                self.gather();
            }
            let name = match (self.queue.pop(), last.take()) {
                (Some(first), Some(last)) => {
                    self.queue.push(last);
                    // With no fence this may miss a sleeper, whom the next switch then sees.
                    shared.wake_sleeper();
                    Some(first)
                }
                (first, last) => first.or(last).or_else(|| self.search()),
            };
            if let Some(process) = name.and_then(|name| shared.take(name)) {
                return Some(process);
            }
        }
        None
    }

    /// Queues what host threads have made ready, and what has timed out.
    #[cold]
    fn gather(&self) {
        let shared = &*self.shared;
        for name in iter::repeat_with(|| shared.injector.steal())
            .take(shared.injector.len())
            .filter_map(Steal::success)
        {
            self.enqueue(name);
        }
        let now = shared.now();
        while shared.next_alarm.load(Ordering::Relaxed) <= now {
            let mut control = lock(&shared.control);
            let Some(&alarm) = control.alarms.first().filter(|alarm| alarm.0 <= now) else { return };
            shared.clear_alarm(&mut control, alarm);
            drop(control);
            shared.go_off(alarm);
        }
    }

    /// Steals, or else sleeps until there may be work.
    #[cold]
    fn search(&self) -> Option<Name> {
        let shared = &*self.shared;
        for _ in 0..if shared.config.threads > 1 { SEARCHES } else { 0 } {
            let stolen =
                shared.stealers.iter().find_map(|other| other.steal_batch_and_pop(&self.queue).success());
            if stolen.is_some() {
                // What came with it is there for a third thread.
                fence(Ordering::SeqCst);
                if !self.queue.is_empty() {
                    shared.wake_sleeper();
                }
                return stolen;
            }
            hint::spin_loop();
        }
        World::idle(|| self.sleep());
        None
    }

    fn sleep(&self) {
        let shared = &*self.shared;
        let mut control = lock(&shared.control);
        let sleepers = shared.sleepers.fetch_add(1, Ordering::SeqCst) + 1;
        fence(Ordering::SeqCst);
        if !shared.is_done()
            && shared.injector.is_empty()
            && shared.stealers.iter().all(|other| other.is_empty())
        {
            control = match control.alarms.first() {
                _ if sleepers == shared.config.threads && control.timeouts == 0 && control.remotes == 0 => {
                    shared.finish_locked(&mut control, Some(Err(Error::Deadlock)));
                    control
                }
                Some(&(time, ..)) => {
                    let wait = Duration::from_nanos(time.saturating_sub(shared.now()));
                    shared.work.wait_timeout(control, wait).unwrap_or_else(PoisonError::into_inner).0
                }
                None => shared.work.wait(control).unwrap_or_else(PoisonError::into_inner),
            };
        }
        shared.sleepers.fetch_sub(1, Ordering::SeqCst);
        drop(control);
    }

    #[inline]
    fn enqueue(&self, name: Name) {
        self.queue.push(name);
        if self.shared.config.threads > 1 {
            fence(Ordering::SeqCst);
            self.shared.wake_sleeper();
        }
    }
}

impl Shared {
    /// Puts a ready process at the back of this thread's queue, or of the host threads'.
    #[inline]
    pub(super) fn enqueue(&self, name: Name) {
        let here = |worker: &Worker| ptr::eq(&*worker.shared, self).then(|| worker.enqueue(name));
        if Worker::with(here).flatten().is_none() {
            self.injector.push(name);
            fence(Ordering::SeqCst);
            self.wake_sleeper();
        }
    }

    #[inline]
    fn wake_sleeper(&self) {
        if self.sleepers.load(Ordering::Relaxed) > 0 {
            let _control = lock(&self.control);
            self.work.notify_one();
        }
    }
}
