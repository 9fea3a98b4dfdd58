//! Guest stacks, and the processes that run on them.
//!
//! There are two layers. A [`Process`] is a `guest` function with a stack, and a [`Thread`] runs one until it
//! [stops](Stop). Host code that it calls sees it as the [`Current`] process. That is all that a scheduler of your
//! own needs. The bundled [`Scheduler`] is a client of that layer, and gives the [`services`] their meaning.

mod callback;
mod context;
mod current;
mod fiber;
mod frames;
mod interrupt;
mod outcome;
mod pool;
mod process;
mod program;
mod scheduler;
pub mod services;
mod slow;
mod stack;
mod stubs;
mod system;
mod thread;
mod trace;

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use callback::call;
pub use current::Current;
pub use interrupt::{Interrupter, Timer};
pub use outcome::{Ending, Error, Outcome, Refusal, Stop};
pub use process::{Limits, Name, Process};
pub use program::{MAIN_COUNTS_POLLS, MAIN_HAS_RESULT};
pub use scheduler::{Config, Remote, Scheduler};
pub use thread::{Thread, Words};
pub use trace::{Trace, TraceFrame};

const WORD: usize = size_of::<usize>();

/// No critical section of the runtime leaves its data half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends the program, where it can neither go on nor unwind.
#[cold]
fn fatal(message: &str) -> ! {
    let _ = writeln!(std::io::stderr(), "fatal: {message}");
    std::process::abort()
}
