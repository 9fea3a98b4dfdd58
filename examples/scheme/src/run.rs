//! Running compiled code, which is all that is `unsafe`.
//!
//! It is sound because a program reaches the unchecked primitives only through the prelude, which checks types and
//! ranges first, and because every indirect call checks its callee's arity.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{ptr, thread};

use springtail::guest::{Config, Outcome, Process, Remote, Scheduler};
use springtail::ir::{FuncId, Module, Symbol};
use springtail::{Jit, SharedJit};

use crate::generate::Start;
use crate::{FAILURE, Failure, compile};

/// Ctrl-C has been pressed.
static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn take_interrupt() -> bool {
    IS_INTERRUPTED.swap(false, Ordering::Relaxed)
}

fn catch_interrupts() {
    extern "C" fn note(_signal: libc::c_int) {
        IS_INTERRUPTED.store(true, Ordering::Relaxed);
        // Windows forgets a handler once it has run it.
        if cfg!(windows) {
            catch_interrupts();
        }
    }
    // SAFETY: the handler only sets a flag.
    unsafe { libc::signal(libc::SIGINT, note as *const () as libc::sighandler_t) };
}

/// A JIT that is never dropped, so that processes may go on until the program exits. It compiles each function at its
/// first call.
fn lasting_jit(module: Module) -> Result<&'static SharedJit, Failure> {
    Ok(Box::leak(Box::new(SharedJit::new(Jit::new(module, compile::options())?))))
}

/// A function that cannot be compiled throws, and the JIT keeps the reason.
fn finish(jit: &SharedJit) -> Result<(), Failure> {
    // SAFETY: null asks for every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
    jit.take_failures().pop().map_or(Ok(()), |failure| Err(failure.into()))
}

/// Runs a whole program, and gives its exit status.
pub fn program(module: Module, main: FuncId) -> Result<u8, Failure> {
    let (jit, mut config) = (lasting_jit(module)?, Config::from_environment().map_err(Failure::new)?);
    config.exits_after = true;
    *jit.lock()?.guest_config_mut() = config;
    jit.lock()?.finalize_lazily()?;
    // SAFETY: see above.
    let result = unsafe { jit.invoke(main, &[]) };
    finish(jit)?;
    Ok(result.map(|status| status[0].bits() as u8).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        FAILURE
    }))
}

/// A scheduler that runs beside the REPL until the program exits. So one heap lasts from input to input, and
/// processes go on while the prompt waits.
pub struct Session {
    pub jit: &'static SharedJit,
    remote: Remote,
}

impl Session {
    pub fn new(primitives: Module) -> Result<Session, Failure> {
        // Attaching a thread moves the handlers that there are by then off guest stacks.
        catch_interrupts();
        let scheduler = Scheduler::new(Config::from_environment().map_err(Failure::new)?);
        let session = Session { jit: lasting_jit(primitives)?, remote: scheduler.remote() };
        session.jit.lock()?.finalize_lazily()?;
        let first = session.process("%idle", 0, 0)?;
        thread::Builder::new().spawn(|| scheduler.run(first))?;
        Ok(session)
    }

    fn address(&self, symbol: impl Into<Symbol>) -> Result<usize, Failure> {
        Ok(self.jit.lock()?.address(symbol).expect("it is finalised").expose_provenance())
    }

    fn process(&self, entry: &str, word: usize, value: usize) -> Result<Process, Failure> {
        let entry = self.jit.lock()?.module().lookup(entry).expect("it is a primitive");
        let entry = self.address(entry)?;
        // SAFETY: see above. It is an entry, its `ref` is outside the heap, and the JIT is never dropped.
        Ok(unsafe { Process::new(ptr::with_exposed_provenance(entry), word, value) }?)
    }

    /// Runs a unit, and says whether Ctrl-C killed it. That never stops `%load`, since later units need the table.
    pub fn run(&self, Start([load, run]): Start) -> Result<bool, Failure> {
        self.jit.lock()?.finalize_lazily()?;
        let mut outcome = Outcome::Killed;
        for ((procedure, object, layout), can_be_killed) in [(load, false), (run, true)] {
            let object = self.address(object)? + layout.tag() as usize;
            let (remote, (ended, end)) = (&self.remote, mpsc::channel());
            let name = remote.spawn(self.process("%enter", self.address(procedure)?, object)?)?;
            let ending = thread::scope(|scope| {
                scope.spawn(move || ended.send(remote.join(name)));
                loop {
                    match end.recv_timeout(Duration::from_millis(20)) {
                        Err(RecvTimeoutError::Timeout) if can_be_killed && take_interrupt() => {
                            _ = remote.kill(name)
                        }
                        Err(RecvTimeoutError::Timeout) => {}
                        ending => return ending,
                    }
                }
            })??;
            remote.release(name)?;
            finish(self.jit)?;
            outcome = ending.outcome;
            if let Outcome::Threw { .. } = outcome {
                return Err(Failure::new(ending));
            }
        }
        Ok(outcome == Outcome::Killed)
    }
}
