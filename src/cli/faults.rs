//! Ends the process with a message and status 70 when running code traps or faults.
//!
//! The handler runs on a stack of its own, so that it survives the exhaustion of the real one. It never
//! returns, which lets it do more than a handler usually may. A fault inside the C library can leave the
//! allocator locked, so an alarm ends the process, still with status 70, if the report does not finish.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::Once;
use std::{fmt, mem, ptr};

use springtail::ir::{FuncId, Scalar};
use springtail::{Jit, Trap};

use super::failure::Status;
use super::output;

const SIGNAL_STACK_SIZE: usize = 1 << 20;
/// A fault this close to the stack pointer is the stack's. Probes keep a large frame within it.
const STACK_REACH: usize = 64 << 10;
const SECONDS_TO_REPORT: u32 = 10;

/// What the processor stopped at.
#[derive(Clone, Copy)]
pub struct Fault<'a> {
    /// The instruction's entry in the trap table, if it has one.
    pub trap: Option<Trap<'a>>,
    cause: Cause,
}

#[derive(Clone, Copy)]
enum Cause {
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
    INSTALL.call_once(install);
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

fn install() {
    let room = vec![0u8; SIGNAL_STACK_SIZE].leak();
    let stack = libc::stack_t { ss_sp: room.as_mut_ptr().cast(), ss_flags: 0, ss_size: room.len() };
    // SAFETY: the stack is never freed, zeros are a valid `sigaction`, and the handler has the type that
    // `SA_SIGINFO` asks for.
    unsafe {
        libc::sigaltstack(&stack, ptr::null_mut());
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for signal in [libc::SIGILL, libc::SIGFPE, libc::SIGSEGV, libc::SIGBUS] {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

extern "C" fn on_fault(signal: c_int, info: &libc::siginfo_t, context: &libc::ucontext_t) {
    // SAFETY: `stop` can be a signal's handler, and these four signals come with an address.
    let address: *mut c_void = unsafe {
        libc::signal(libc::SIGALRM, stop as *const () as usize);
        libc::alarm(SECONDS_TO_REPORT);
        info.si_addr()
    };
    let (pc, sp) = registers(&context.uc_mcontext);
    let cause = match signal {
        libc::SIGILL => Cause::Instruction,
        libc::SIGFPE => Cause::Arithmetic,
        _ if sp.abs_diff(address.addr()) < STACK_REACH => Cause::Stack,
        _ => Cause::Memory(address.addr()),
    };
    // SAFETY: the pointer is set only while `invoke` holds the JIT, and that call never resumes.
    let jit = unsafe { RUNNING.get().as_ref() };
    let fault = Fault { trap: jit.and_then(|jit| jit.trap_at(pc)), cause };
    let text = DESCRIBE.get().map_or_else(|| format!("error: trap: {fault}"), |describe| describe(fault));
    // SAFETY: the alarm is over, since a slow reader may keep the output waiting. A stream's lock is
    // recursive, so this thread can flush one that it was writing to.
    unsafe {
        libc::alarm(0);
        libc::fflush(ptr::null_mut());
    }
    output::report(text);
    stop(signal);
}

extern "C" fn stop(_signal: c_int) {
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(Status::Stopped as c_int) }
}

/// The program counter and the stack pointer.
fn registers(context: &libc::mcontext_t) -> (usize, usize) {
    #[cfg(target_arch = "x86_64")]
    let (pc, sp) = (context.gregs[libc::REG_RIP as usize], context.gregs[libc::REG_RSP as usize]);
    #[cfg(target_arch = "x86")]
    let (pc, sp) = (context.gregs[libc::REG_EIP as usize], context.gregs[libc::REG_ESP as usize]);
    #[cfg(target_arch = "aarch64")]
    let (pc, sp) = (context.pc, context.sp);
    (pc as usize, sp as usize)
}
