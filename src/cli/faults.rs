//! Ends the process with a message and status 70 when running code traps or faults.
//!
//! The handler has stack of its own, so that it survives the exhaustion of the real one. It never returns,
//! which lets it do more than a handler usually may. A fault inside the C library can leave the allocator
//! locked, so an alarm ends the process, still with status 70, if the report does not finish.

use std::cell::Cell;
use std::sync::Once;
use std::{fmt, mem, ptr};

use springtail::ir::{FuncId, Scalar};
use springtail::{Jit, Trap};

use super::{output, system};

const SECONDS_TO_REPORT: u32 = 10;

/// What the processor stopped at.
#[derive(Clone, Copy)]
pub struct Fault<'a> {
    /// The instruction's entry in the trap table, if it has one.
    pub trap: Option<Trap<'a>>,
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
        if let Some(trap) = self.trap {
            return write!(f, "{} in @{}", trap.code, trap.function);
        }
        match self.cause {
            Cause::Instruction => f.write_str("illegal instruction"),
            Cause::Arithmetic => f.write_str("arithmetic exception"),
            Cause::Stack => f.write_str("call stack exhausted"),
            Cause::Memory(address) => write!(f, "invalid memory access at {address:#x}"),
        }
    }
}

/// Gives the whole diagnostic for a fault.
type Describe<'a> = dyn Fn(Fault) -> String + 'a;

thread_local! {
    static DESCRIBE: Cell<Option<&'static Describe<'static>>> = const { Cell::new(None) };
    static RUNNING: Cell<*const Jit> = const { Cell::new(ptr::null()) };
}

/// Runs `body`. If it faults, C's streams are flushed, what `describe` says is printed,
/// and the process ends.
pub fn watch<T>(describe: &Describe, body: impl FnOnce() -> T) -> T {
    struct Watch;
    impl Drop for Watch {
        fn drop(&mut self) {
            DESCRIBE.set(None);
        }
    }
    static INSTALL: Once = Once::new();
    INSTALL.call_once(system::install_handler);
    // SAFETY: only the lifetimes change, and `Watch` takes the reference back before they end.
    DESCRIBE.set(Some(unsafe { mem::transmute::<&Describe, &'static Describe<'static>>(describe) }));
    let _watch = Watch;
    body()
}

/// [`Jit::invoke`], with the JIT's trap table at the handler's disposal.
///
/// # Safety
///
/// As for [`Jit::invoke`].
pub unsafe fn invoke(jit: &mut Jit, id: FuncId, args: &[Scalar]) -> Result<Vec<Scalar>, springtail::Error> {
    RUNNING.set(jit);
    // SAFETY: the caller vouches for the function.
    let results = unsafe { jit.invoke(id, args) };
    RUNNING.set(ptr::null());
    results
}

/// What the system's handler calls, on the thread that stopped at `pc`.
pub fn report(cause: Cause, pc: usize) -> ! {
    let alarm = system::Alarm::after(SECONDS_TO_REPORT);
    // SAFETY: the pointer is set only while `invoke` holds the JIT, and that call never resumes.
    let jit = unsafe { RUNNING.get().as_ref() };
    let fault = Fault { trap: jit.and_then(|jit| jit.trap_at(pc)), cause };
    let text = DESCRIBE.get().map_or_else(|| format!("error: trap: {fault}"), |describe| describe(fault));
    // A slow reader may keep the output waiting.
    alarm.cancel();
    // SAFETY: a stream's lock is recursive, so this thread can flush one that it was writing to.
    unsafe { libc::fflush(ptr::null_mut()) };
    output::report(text);
    system::stop()
}
