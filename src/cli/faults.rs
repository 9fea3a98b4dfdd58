//! Ends the process with a message and status 70 when running code traps or faults.
//!
//! The handler has stack of its own, so that it survives the exhaustion of the real one. It never returns,
//! which lets it do more than a handler usually may. A fault inside the C library can leave the allocator
//! locked, so an alarm ends the process, still with status 70, if the report does not finish.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{fmt, mem, ptr};

use springtail::Location;

use super::{output, system};

const SECONDS_TO_REPORT: u32 = 10;

/// What the processor stopped at.
#[derive(Clone, Copy)]
pub struct Fault<'a> {
    /// The instruction's place, if it is in generated code.
    pub location: Option<Location<'a>>,
    cause: Cause,
}

#[derive(Clone, Copy)]
pub enum Cause {
    Instruction,
    Arithmetic,
    Stack,
    Memory(usize),
}

/// The reason, and the function if that is known.
impl fmt::Display for Fault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.location.and_then(|location| location.trap), self.cause) {
            (Some(code), _) => write!(f, "{code}"),
            (None, Cause::Instruction) => f.write_str("illegal instruction"),
            (None, Cause::Arithmetic) => f.write_str("arithmetic exception"),
            (None, Cause::Stack) => f.write_str("call stack exhausted"),
            (None, Cause::Memory(address)) => write!(f, "invalid memory access at {address:#x}"),
        }?;
        self.location.map_or(Ok(()), |location| write!(f, " in @{}", location.source_function))
    }
}

/// Gives the whole diagnostic for a fault, on any thread.
type Describe<'a> = dyn Fn(Fault) -> String + Sync + 'a;

/// The thread that reports keeps the lock. So only one reports, and `watch` cannot return meanwhile.
static DESCRIBE: Mutex<Option<&'static Describe<'static>>> = Mutex::new(None);

fn describer() -> MutexGuard<'static, Option<&'static Describe<'static>>> {
    DESCRIBE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `body`. If any thread faults meanwhile, C's streams are flushed, what `describe` says is printed,
/// and the process ends.
pub fn watch<T>(describe: &Describe, body: impl FnOnce() -> T) -> T {
    struct Watch;
    impl Drop for Watch {
        fn drop(&mut self) {
            *describer() = None;
        }
    }
    static INSTALL: Once = Once::new();
    INSTALL.call_once(system::install_handler);
    // SAFETY: only the lifetimes change, and `Watch` takes the reference back before they end.
    *describer() = Some(unsafe { mem::transmute::<&Describe, &'static Describe<'static>>(describe) });
    let _watch = Watch;
    body()
}

/// What the system's handler calls, on the thread that stopped at `pc`.
pub fn report(cause: Cause, pc: usize) -> ! {
    thread_local! {
        static IS_REPORTING: Cell<bool> = const { Cell::new(false) };
    }
    if IS_REPORTING.replace(true) {
        system::stop();
    }
    let describe = describer();
    let alarm = system::Alarm::after(SECONDS_TO_REPORT);
    // SAFETY: this thread was running that code, so nothing may unload it.
    let fault = Fault { location: unsafe { springtail::locate(pc) }, cause };
    let text = describe.map_or_else(|| format!("error: trap: {fault}"), |describe| describe(fault));
    // A slow reader may keep the output waiting.
    alarm.cancel();
    // SAFETY: a stream's lock is recursive, so this thread can flush one that it was writing to.
    unsafe { libc::fflush(ptr::null_mut()) };
    output::report(text);
    system::stop()
}
