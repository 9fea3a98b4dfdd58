//! How a [`Stop`] inside a callback gets out through the C frames between.

use springtail_ir::interp::Stop;

pub(super) use way::{catch, throw};

/// As a panic.
#[cfg(not(all(windows, target_arch = "x86", target_env = "gnu")))]
mod way {
    use std::panic::{self, AssertUnwindSafe};

    use super::Stop;

    pub fn catch(call: impl FnOnce()) -> Result<(), Stop> {
        panic::catch_unwind(AssertUnwindSafe(call))
            .map_err(|payload| *payload.downcast().unwrap_or_else(|other| panic::resume_unwind(other)))
    }

    /// # Safety
    ///
    /// This thread must be in [`catch`], and no frame since may have anything to drop.
    pub unsafe fn throw(stop: Stop) -> ! {
        panic::resume_unwind(Box::new(stop))
    }
}

/// As a `longjmp`. With MinGW on x86-32 a panic needs `.eh_frame`, which the system's C library lacks.
#[cfg(all(windows, target_arch = "x86", target_env = "gnu"))]
mod way {
    use std::arch::naked_asm;
    use std::cell::Cell;
    use std::ptr;

    use super::Stop;

    #[repr(C)]
    struct Landing {
        /// Points at what `enter` has saved.
        stack: usize,
        stop: Option<Stop>,
    }

    thread_local! {
        static INNERMOST: Cell<*mut Landing> = const { Cell::new(ptr::null_mut()) };
    }

    pub fn catch<F: FnOnce()>(call: F) -> Result<(), Stop> {
        unsafe extern "C" fn run<F: FnOnce()>(landing: *mut Landing, call: *mut ()) {
            // SAFETY: `catch` passes both, and waits in `enter`.
            unsafe {
                (*call.cast::<Option<F>>()).take().expect("it runs once")();
                leave(landing)
            }
        }
        let (mut call, mut landing) = (Some(call), Landing { stack: 0, stop: None });
        let place = &raw mut landing;
        let outer = INNERMOST.replace(place);
        // SAFETY: `run` gets the type that it expects, and ends in `leave`.
        unsafe { enter(place, (&raw mut call).cast(), run::<F>) };
        INNERMOST.set(outer);
        landing.stop.map_or(Ok(()), Err)
    }

    /// # Safety
    ///
    /// This thread must be in [`catch`], and no frame since may have anything to drop.
    pub unsafe fn throw(stop: Stop) -> ! {
        let landing = INNERMOST.get();
        // SAFETY: the caller vouches that the landing is waiting.
        unsafe {
            (*landing).stop = Some(stop);
            leave(landing)
        }
    }

    /// Saves the preserved registers and the chain of exception handlers, and calls `run(landing, call)`.
    #[unsafe(naked)]
    unsafe extern "C" fn enter(
        landing: *mut Landing,
        call: *mut (),
        run: unsafe extern "C" fn(*mut Landing, *mut ()),
    ) {
        naked_asm!(
            "mov eax, [esp + 4]; mov ecx, [esp + 8]; mov edx, [esp + 12]",
            "push ebp; push ebx; push esi; push edi; push dword ptr fs:[0]",
            "mov [eax], esp",
            "push ecx; push eax; call edx",
        )
    }

    /// Returns from `enter`.
    #[unsafe(naked)]
    unsafe extern "C" fn leave(landing: *mut Landing) -> ! {
        naked_asm!(
            "mov eax, [esp + 4]; mov esp, [eax]",
            "pop dword ptr fs:[0]; pop edi; pop esi; pop ebx; pop ebp",
            "ret",
        )
    }
}
