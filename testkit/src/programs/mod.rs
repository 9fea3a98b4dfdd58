//! Random programs that are valid, end, and have one right answer.
//!
//! A [`Plan`] is the outline of a program: its functions, their graphs, and a list of steps for each block.
//! A step is only a kind and a seed. `write/` turns it into instructions, taking the operands from the
//! values in scope. So any part of a plan can be removed and the rest is still a valid program, which is
//! how a failure shrinks.
//!
//! A program starts at a `c` `@main() -> i32`, or as a process at a `guest` `@main(0, null)`. It folds what it
//! computes into `@sum`, writes `@memory`, and calls the [`IMPORTS`], which log their arguments and run a moving collector. All of that is its [`Outcome`].
//! No address, no unset byte and no computed NaN's bits reach the outcome, so it depends on nothing but the
//! word size. [`reference()`] finds it with the interpreter, in simulated memory.

mod heap;
mod imports;
mod plan;
mod sandbox;
mod shrink;
mod world;
mod write;

pub use imports::{IMPORTS, Import, set_native_handler};
pub use plan::Plan;
pub use sandbox::{Sandbox, reference};
pub use world::{End, Outcome, Roots, World};
