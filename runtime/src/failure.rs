//! What the runtime does after a failure.

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// No critical section of the runtime leaves its data half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends the program, where it can neither go on nor unwind.
#[cold]
pub(crate) fn fatal(message: &str) -> ! {
    let _ = writeln!(std::io::stderr(), "fatal: {message}");
    std::process::abort()
}
