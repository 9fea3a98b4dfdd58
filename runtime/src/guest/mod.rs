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
mod linked;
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
mod words;
mod world;

pub use callback::call;
pub(crate) use collector::world_of;
pub use current::Current;
pub use interrupt::{Interrupter, Timer};
pub(crate) use marks::forget_sites;
pub use outcome::{Ending, Error, Outcome, Refusal, Stop};
pub use process::{Limits, Name, Process};
pub use scheduler::{Config, Remote, Scheduler};
pub use stopped::{Processes, Scope, Stopped, Visited};
pub(crate) use system::Pages;
pub use thread::Thread;
pub use trace::{Trace, TraceFrame};
pub use words::{WordCell, Words};
pub use world::World;

pub(crate) use crate::failure::{fatal, lock};

const WORD: usize = size_of::<usize>();
