//! Ends the program with a message and status 70, not a signal, when the system refuses it memory.
//!
//! The allocator cannot do that itself, since some callers recover: a guest stack that cannot grow is an exception.
//! So it only notes the refusal. Where nobody recovers Rust aborts on the same thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::c_int;

thread_local! {
    static WAS_REFUSED: Cell<bool> = const { Cell::new(false) };
}

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

#[inline]
fn noted(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        WAS_REFUSED.set(true);
    }
    memory
}

// SAFETY: each method is the system's, whose rules are the same.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        noted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        noted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        noted(unsafe { System.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

pub fn watch() {
    extern "C" fn on_abort(signal: c_int) {
        const MESSAGE: &str = "error: the system refused more memory\n";
        // SAFETY: a handler may call all three, and the message has that length.
        unsafe {
            if WAS_REFUSED.get() {
                libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
                super::stop();
            }
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    // SAFETY: `on_abort` can be a signal's handler.
    unsafe { libc::signal(libc::SIGABRT, on_abort as *const () as usize) };
}
