//! Interrupting an attached thread from another. No signal is involved: the interrupter spoils the limit that polls
//! test.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::context::{Context, PREEMPT, RUN_HOOK};
use super::system::HeldSignals;

/// A handle on an attached [`Thread`](super::Thread). It neither locks nor allocates, so a signal handler may use it.
/// Once the thread is detached it does nothing.
#[derive(Clone)]
pub struct Interrupter(pub(super) Arc<Context>);

impl Interrupter {
    /// Ends the slice in progress at its next poll, or at the first one after its callbacks have returned.
    pub fn preempt(&self) {
        self.0.request(PREEMPT);
    }

    /// Runs the interrupt hook at the thread's next poll, in whichever process that is. Requests that come before
    /// then count as one.
    pub fn interrupt(&self) {
        self.0.request(RUN_HOOK);
    }
}

impl fmt::Debug for Interrupter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interrupter").finish_non_exhaustive()
    }
}

/// A thread that preempts each slice which has lasted from one to two quanta, until this is dropped.
#[derive(Debug)]
pub struct Timer {
    running: Option<(Sender<Interrupter>, JoinHandle<()>)>,
}

impl Timer {
    /// Starts the thread.
    pub fn start(quantum: Duration) -> io::Result<Timer> {
        let (sender, receiver) = mpsc::channel();
        let tick = move || {
            // Each thread, and the number of the slice that it was in at the last tick.
            let mut watched: Vec<(Interrupter, Option<usize>)> = Vec::new();
            let mut last_tick = Instant::now();
            loop {
                match receiver.recv_timeout(quantum.saturating_sub(last_tick.elapsed())) {
                    Ok(interrupter) => watched.push((interrupter, None)),
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {
                        last_tick = Instant::now();
                        watched.retain(|(interrupter, _)| Arc::strong_count(&interrupter.0) > 1);
                        for (interrupter, last) in &mut watched {
                            let slice = interrupter.0.slices.load(Ordering::Relaxed);
                            if last.replace(slice) == Some(slice) {
                                interrupter.preempt();
                            }
                        }
                    }
                }
            }
        };
        // It runs none of the program's code, and so none of its signal handlers.
        let thread =
            HeldSignals::during(|_| thread::Builder::new().name("springtail timer".into()).spawn(tick))?;
        Ok(Timer { running: Some((sender, thread)) })
    }

    /// Adds a thread to those that it preempts.
    pub fn watch(&self, interrupter: Interrupter) {
        if let Some((sender, _)) = &self.running {
            let _ = sender.send(interrupter);
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.running.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}
