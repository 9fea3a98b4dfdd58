//! Compares compiled code with the interpreter, and shrinks a program that fails.

use std::{panic, thread};

use springtail_ir::interp::Stop;
use springtail_ir::{Module, WordSize, text};
use springtail_testkit::programs::{Plan, reference};

use crate::{Way, native};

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

/// The first of `ways` in which compiled code does not do as the interpreter does. It is an error if the program is
/// too costly to be a test.
pub fn miscompilation(module: &Module, ways: &[Way]) -> Result<Option<Failure>, Stop> {
    let expected = match reference(module, WordSize::HOST) {
        Ok(outcome) => outcome.to_string(),
        Err(stop @ Stop::Exhausted(_)) => return Err(stop),
        Err(stop) => return Ok(Some(Failure { way: 0, cause: format!("Invalid: {stop}") })),
    };
    Ok(ways.iter().enumerate().find_map(|(index, way)| {
        let actual = native::outcome(module, way);
        let kind = actual.split_once(':').map_or("Differs", |(kind, _)| kind);
        let Way { name, harassment, .. } = way;
        (actual != expected).then(|| Failure {
            way: index,
            cause: format!(
                "{kind}: at {name}, {harassment:?}\ninterpreted: {expected}\ncompiled:    {actual}"
            ),
        })
    }))
}

/// The text of the smallest program that `plan` shrinks to with the same kind of failure, which a comment gives.
pub fn shrink<W>(
    plan: Plan,
    mut failure: Failure,
    ways: &[W],
    fault: impl Fn(&Module, &[W]) -> Option<Failure>,
) -> String {
    let way = &ways[failure.way..=failure.way];
    let plan = plan.minimise(|plan| {
        let found = fault(&plan.module(), way).filter(|found| found.kind() == failure.kind());
        found.map(|found| failure = found).is_some()
    });
    let comment: String = failure.cause.lines().map(|line| format!("; {line}\n")).collect();
    format!("{comment}\n{}", text::print(&plan.module()))
}

/// Generated frames can be large, and a forked child keeps the stack of the thread that made it.
pub fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let builder = thread::Builder::new().stack_size(32 << 20);
    let outcome = thread::scope(|scope| builder.spawn_scoped(scope, work).expect("a thread starts").join());
    outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
}
