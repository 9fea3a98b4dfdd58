//! The one word that each thread keeps for a JIT's thread-local data, and the end of a thread.

use std::arch::asm;

use springtail_abi::ThreadWord;
use windows_sys::Win32::Foundation::{GetLastError, SetLastError};

/// Its place in what every thread's block for this image starts as.
#[unsafe(link_section = ".tls$")]
static mut DISTANCE: usize = 0;

// The C library defines these, for the loader.
unsafe extern "C" {
    static _tls_index: u32;
    /// The first field of the TLS directory: where the block's first contents start.
    static _tls_used: usize;
}

fn place() -> (usize, usize) {
    // SAFETY: the loader has set both before any code of the image runs.
    unsafe { (_tls_index as usize, &raw const DISTANCE as usize - _tls_used) }
}

#[inline]
fn word() -> *mut usize {
    let (index, offset) = place();
    let blocks: *const usize;
    // SAFETY: the thread's environment block points to an array with a block for each image.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => { asm!("mov {}, gs:[0x58]", out(reg) blocks) }
            _ => { asm!("mov {}, fs:[0x2c]", out(reg) blocks) }
        };
        (*blocks.add(index) + offset) as *mut usize
    }
}

#[inline]
pub fn distance() -> usize {
    // SAFETY: the word is this thread's own.
    unsafe { *word() }
}

pub fn set_distance(distance: usize) {
    // SAFETY: the word is this thread's own.
    unsafe { *word() = distance };
}

pub fn distance_word() -> Option<ThreadWord> {
    let (index, offset) = place();
    Some(ThreadWord::Windows { index: index.try_into().ok()?, offset: offset.try_into().ok()? })
}

/// Has the running thread free its data as it ends.
pub fn call_at_exit() {
    struct Guard;
    impl Drop for Guard {
        fn drop(&mut self) {
            crate::thread_data::end_thread();
        }
    }
    thread_local! {
        static GUARD: Guard = const { Guard };
    }
    // If it has run already, the thread's new copies stay until their data are dropped.
    _ = GUARD.try_with(|_| ());
}

/// Nothing: a DLL cannot export a thread-local variable.
pub fn host_variable(_name: &str) -> Option<usize> {
    None
}

/// Does some work without changing the `errno` or the system's last error, which generated
/// code may be about to read.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        fn _errno() -> *mut i32;
    }
    // SAFETY: both are this thread's own.
    let (last_error, errno) = unsafe { (GetLastError(), *_errno()) };
    let result = work();
    // SAFETY: the same.
    unsafe {
        *_errno() = errno;
        SetLastError(last_error);
    }
    result
}
