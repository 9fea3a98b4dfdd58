//! The guest runtime's own behaviour: its Rust interface, its stacks, its scheduler and its static library.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod linked;
mod own_scheduler;
mod scheduler;
mod stacks;

use springtail::Jit;
use springtail::guest::{Outcome, Process, Stop, Thread};

use crate::platform::{address, finalized, parse};

/// Declares the services that the tests' programs use.
const SERVICES: &str = include_str!("fixtures/services.sir");

/// A finalised JIT of the services and `source`, with these addresses for other imports.
#[track_caller]
fn compile(source: &str, imports: &[(&str, *const u8)]) -> Jit {
    finalized(parse(&format!("{source}\n{SERVICES}")), imports)
}

#[track_caller]
fn process(jit: &Jit, name: &str, word: usize, value: usize) -> Process {
    // SAFETY: the tests start only their own functions, with the arguments that those were written for, and keep
    // their JITs.
    unsafe { Process::new(address(jit, name), word, value) }.unwrap()
}

/// Resumes a process that must stop in this way.
#[track_caller]
fn step(thread: &mut Thread, process: Process, expected: Stop) -> Process {
    let (process, stop) = thread.resume(process);
    assert_eq!(stop, expected);
    process
}

fn returned(word: usize, value: usize) -> Stop {
    Stop::Ended(Outcome::Returned { word, value })
}
