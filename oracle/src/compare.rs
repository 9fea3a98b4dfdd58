//! Compares compiled code with the interpreter.

use std::{panic, thread};

use springtail_ir::interp::Stop;
use springtail_ir::{Module, WordSize};
use springtail_testkit::programs::{End, reference};

use crate::native::{self, Runner};
use crate::{Way, apart};

/// What is wrong with a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The index of the way in which it fails.
    pub way: usize,
    /// A word for the kind of fault, a colon, and the details.
    pub cause: String,
}

impl Failure {
    pub(crate) fn kind(&self) -> &str {
        self.cause.split_once(':').map_or("", |(kind, _)| kind)
    }
}

/// The first of `ways` in which compiled code does not do as the interpreter does. It is an error if the program
/// compiles, but is too costly to run.
pub fn miscompilation(module: &Module, ways: &[Way]) -> Result<Option<Failure>, Stop> {
    compare(module, ways, |_| apart::run)
}

/// The same, where `runner` says how to run a program that should end so.
pub(crate) fn compare(
    module: &Module,
    ways: &[Way],
    runner: fn(End) -> Runner,
) -> Result<Option<Failure>, Stop> {
    let outcome = reference(module, WordSize::HOST);
    let (expected, run): (_, Runner) = match &outcome {
        Ok(outcome) => (outcome.to_string(), runner(outcome.end)),
        // It must still compile.
        Err(Stop::Exhausted(_)) => (String::new(), |_, _| String::new()),
        Err(stop) => return Ok(Some(Failure { way: 0, cause: format!("Invalid: {stop}") })),
    };
    for (index, way) in ways.iter().enumerate() {
        let actual = native::outcome(module, way, run);
        if actual != expected {
            let kind = actual.split_once(':').map_or("Differs", |(kind, _)| kind);
            let cause = format!("{kind}: at {way}\ninterpreted: {expected}\ncompiled:    {actual}");
            return Ok(Some(Failure { way: index, cause }));
        }
    }
    outcome.map(|_| None)
}

/// Generated frames can be large, and a forked child keeps the stack of the thread that made it.
pub fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let builder = thread::Builder::new().stack_size(32 << 20);
    let outcome = thread::scope(|scope| builder.spawn_scoped(scope, work).expect("a thread starts").join());
    outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
}
