//! Catches the processor's faults in a test, as signals or as Windows' exceptions.

use std::cell::Cell;

/// What the processor stopped at.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// The number of the signal or the exception.
    pub code: i32,
    /// Whether it is the kind that a `trap` raises.
    pub is_illegal_instruction: bool,
    /// The address of the instruction.
    pub pc: usize,
}

/// It runs on the thread that stopped.
type Handler = fn(Fault) -> !;

thread_local! {
    static HANDLER: Cell<Option<Handler>> = const { Cell::new(None) };
}

/// Sends this thread's faults to `handler`. On Linux that takes them from the whole process, which must
/// therefore run no other test.
pub fn catch(handler: Handler) {
    HANDLER.set(Some(handler));
    system::install();
}

pub use system::abandon_thread;

#[cfg(unix)]
mod system {
    use std::{mem, process, ptr, thread};

    use super::{Fault, HANDLER};

    pub fn install() {
        for signal in [libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGTRAP] {
            // SAFETY: all zeros is a valid `sigaction`, and the handler has the type that `SA_SIGINFO` asks for.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                (action.sa_sigaction, action.sa_flags) = (on_signal as *const () as usize, libc::SA_SIGINFO);
                assert_eq!(libc::sigaction(signal, &action, ptr::null_mut()), 0);
            }
        }
    }

    extern "C" fn on_signal(code: i32, _: &libc::siginfo_t, context: &libc::ucontext_t) {
        let pc = cfg_select! {
            target_arch = "x86_64" => context.uc_mcontext.gregs[libc::REG_RIP as usize],
            target_arch = "x86" => context.uc_mcontext.gregs[libc::REG_EIP as usize],
            target_arch = "aarch64" => context.uc_mcontext.pc,
        };
        let Some(handler) = HANDLER.get() else { process::abort() };
        handler(Fault { code, is_illegal_instruction: code == libc::SIGILL, pc: pc as usize })
    }

    /// Never goes on, and unwinds nothing.
    pub fn abandon_thread() -> ! {
        loop {
            thread::park();
        }
    }
}

#[cfg(windows)]
mod system {
    use std::sync::Once;

    use windows_sys::Win32::Foundation::EXCEPTION_ILLEGAL_INSTRUCTION;
    use windows_sys::Win32::System::Diagnostics::Debug::{
        AddVectoredExceptionHandler, EXCEPTION_CONTINUE_SEARCH, EXCEPTION_POINTERS,
    };
    use windows_sys::Win32::System::Memory::{PAGE_GUARD, PAGE_READWRITE, VirtualProtect};
    use windows_sys::Win32::System::Threading::{
        ExitThread, GetCurrentThreadStackLimits, SetThreadStackGuarantee,
    };

    use super::{Fault, HANDLER};

    pub fn install() {
        static ONCE: Once = Once::new();
        const ROOM: usize = 128 << 10;
        let mut lowest = 0;
        // SAFETY: the handler has the right type, each answer has its place, and the stack has not reached the guard.
        unsafe {
            ONCE.call_once(|| _ = AddVectoredExceptionHandler(1, Some(on_exception)));
            SetThreadStackGuarantee(&mut (ROOM as u32));
            // Wine keeps that promise only if a guard page is there.
            GetCurrentThreadStackLimits(&mut lowest, &mut 0);
            VirtualProtect((lowest + ROOM) as _, 1, PAGE_READWRITE | PAGE_GUARD, &mut 0);
        }
    }

    unsafe extern "system" fn on_exception(exception: *mut EXCEPTION_POINTERS) -> i32 {
        // SAFETY: the system passes valid pointers.
        let record = unsafe { &*(*exception).ExceptionRecord };
        let (code, pc) = (record.ExceptionCode, record.ExceptionAddress.addr());
        match HANDLER.get() {
            // The system's own errors start so, and those of C++ and Rust do not.
            Some(handler) if code as u32 >> 16 == 0xc000 => {
                handler(Fault { code, is_illegal_instruction: code == EXCEPTION_ILLEGAL_INSTRUCTION, pc })
            }
            _ => EXCEPTION_CONTINUE_SEARCH,
        }
    }

    /// Never goes on, and unwinds nothing.
    pub fn abandon_thread() -> ! {
        // SAFETY: no other thread borrows from this one's stack.
        unsafe { ExitThread(0) }
    }
}
