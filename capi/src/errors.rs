//! The compiler's errors, as C's.

use springtail::Error as Fault;
use springtail::InterpretError as Stop;
use springtail::guest::Outcome;
use springtail::ir::text::Diagnostics;
use springtail::ir::{self, Module};
use springtail::stack::Position;
use springtail_guest::error::{
    ERROR_ENDED, ERROR_IR, ERROR_LAZY, ERROR_PROCESS, ERROR_SYMBOL, ERROR_SYSTEM, ERROR_TARGET, Error, misuse,
};

fn placed(kind: i32, error: &ir::Error, module: &Module) -> Box<Error> {
    let position = error.position().and_then(|position| {
        let file = module.file_path(position.file)?;
        Some(Position { file, line: position.line, column: position.column })
    });
    let new = Error::new(kind, error);
    if error.symbol().is_some() || position.is_some() { new.at(error.symbol(), position) } else { new }
}

/// The module has the name of the file that the error is in.
pub fn of_ir(error: ir::Error, module: &Module) -> Box<Error> {
    placed(ERROR_IR, &error, module)
}

pub fn of(error: Fault, module: &Module) -> Box<Error> {
    match error {
        Fault::Ir(error) => of_ir(error, module),
        Fault::Guest(error) => error.into(),
        Fault::Ended(ending) => ending.into(),
        Fault::Target(_) => Error::new(ERROR_TARGET, error),
        Fault::Memory(_) | Fault::PerfMap { .. } => Error::new(ERROR_SYSTEM, error),
        Fault::Locked => misuse("the builder of a lazy function cannot run generated code"),
        _ => Error::new(ERROR_SYMBOL, error),
    }
}

/// For an error that can have no source position.
pub fn plain(error: impl Into<Fault>) -> Box<Error> {
    of(error.into(), &Module::new())
}

pub fn of_text(diagnostics: &Diagnostics, file: &str) -> Box<Error> {
    diagnostics.iter().fold(Error::new(ERROR_IR, diagnostics), |error, diagnostic| {
        error.at(None, Some(Position { file, line: diagnostic.line, column: diagnostic.column }))
    })
}

pub fn of_interpreter(stop: Stop, module: &Module) -> Box<Error> {
    let outcome = match stop {
        Stop::Trap(code, _) => Outcome::Threw { code: code.exception_code() as isize, value: 0 },
        Stop::Threw(code, _) => Outcome::Threw { code: code as isize, value: 0 },
        Stop::Halted(status, _) => Outcome::Halted { status: status as isize },
        Stop::Killed(_) => Outcome::Killed,
        Stop::Exhausted(error) => return placed(ERROR_SYSTEM, &error, module),
        Stop::Deadlocked(error) => return placed(ERROR_PROCESS, &error, module),
        _ => return placed(ERROR_IR, stop.error(), module),
    };
    placed(ERROR_ENDED, stop.error(), module).with_outcome(outcome)
}

/// One error, with a line and a place for each function that could not be compiled.
pub fn of_lazy(failures: &[Fault]) -> Box<Error> {
    let lines: Vec<_> = failures.iter().map(Fault::to_string).collect();
    failures.iter().fold(Error::new(ERROR_LAZY, lines.join("\n")), |error, failure| match failure {
        Fault::Lazy { function, .. } => error.at(Some(function), None),
        _ => error,
    })
}
