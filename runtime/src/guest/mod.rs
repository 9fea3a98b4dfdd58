//! Guest stacks, and the processes that run on them.
//!
//! There are two layers. A [`Process`] is a `guest` function with a stack, and a [`Thread`] runs one until it
//! [stops](Stop). Host code that it calls sees it as the [`Current`] process. That is all that a scheduler of your
//! own needs. The bundled [`Scheduler`] is a client of that layer, and gives the [`services`] their meaning.
//!
//! A collector stops a scheduler's [`World`], and then visits its roots.

mod callback;
mod collector;
mod context;
mod current;
mod fiber;
mod frames;
mod held;
mod interrupt;
mod marks;
mod outcome;
mod pool;
mod process;
mod program;
mod scheduler;
pub mod services;
mod slow;
mod stack;
mod stopped;
mod stubs;
mod system;
mod thread;
mod trace;
mod world;

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use callback::call;
pub(crate) use collector::world_of;
pub use current::Current;
pub use interrupt::{Interrupter, Timer};
pub(crate) use marks::forget_sites;
pub use outcome::{Ending, Error, Outcome, Refusal, Stop};
pub use process::{Limits, Name, Process};
#[doc(hidden)]
pub use program::{MAIN_COUNTS_POLLS, MAIN_HAS_RESULT};
pub use scheduler::{Config, Remote, Scheduler};
pub use stopped::{Processes, Scope, Stopped, Visited};
pub(crate) use system::Pages;
pub use thread::{Thread, Words};
pub use trace::{Trace, TraceFrame};
pub use world::World;

const WORD: usize = size_of::<usize>();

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
