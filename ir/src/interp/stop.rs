//! How a run can end early.

use std::fmt;

use crate::{Error, TrapCode};

/// Why a call gave no results. Each reason has an [`Error`] with its place and cause.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The program trapped, as compiled code would have.
    Trap(TrapCode, Error),
    /// The program passed the limit on its stack or its steps.
    Exhausted(Error),
    /// The module or the call is invalid, the program did something undefined, or the host refused.
    Failed(Error),
    /// Nothing caught an exception with this code. The message ends in the trace.
    Threw(i64, Error),
    /// The process halted with this status.
    Halted(i64, Error),
    /// The process was killed.
    Killed(Error),
    /// Every process waits for another.
    Deadlocked(Error),
}

impl Stop {
    /// The place and the cause.
    pub fn error(&self) -> &Error {
        use Stop::*;
        let (Trap(_, error)
        | Exhausted(error)
        | Failed(error)
        | Threw(_, error)
        | Halted(_, error)
        | Killed(error)
        | Deadlocked(error)) = self;
        error
    }

    pub(super) fn error_mut(&mut self) -> &mut Error {
        use Stop::*;
        let (Trap(_, error)
        | Exhausted(error)
        | Failed(error)
        | Threw(_, error)
        | Halted(_, error)
        | Killed(error)
        | Deadlocked(error)) = self;
        error
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Failed(error)
    }
}

#[doc(hidden)]
impl From<TrapCode> for Stop {
    fn from(code: TrapCode) -> Stop {
        Stop::Trap(code, Error::new(code.to_string()))
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error().fmt(f)
    }
}

impl std::error::Error for Stop {}
