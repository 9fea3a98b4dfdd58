//! Why a command stops early: a message for standard error, and the exit status.

use std::fmt::Display;
use std::io;

/// The exit statuses that are not a program's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    BadInput = 1,
    BadUsage = 2,
    /// A trap, or an exhausted resource.
    Stopped = 70,
}

#[derive(Debug)]
pub struct Failure {
    pub status: Status,
    /// Whole diagnostics, each starting with `error:`, with no final newline.
    pub text: String,
}

impl Failure {
    pub fn new(status: Status, message: impl Display) -> Failure {
        Failure { status, text: format!("error: {message}") }
    }

    pub fn input(message: impl Display) -> Failure {
        Failure::new(Status::BadInput, message)
    }

    pub fn usage(message: impl Display) -> Failure {
        Failure::new(Status::BadUsage, message)
    }

    /// The system refused to `verb` the file called `name`.
    pub fn io(verb: &str, name: impl Display, error: io::Error) -> Failure {
        use io::ErrorKind::{FileTooLarge, OutOfMemory, QuotaExceeded, StorageFull};
        let is_exhausted = matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge | OutOfMemory);
        let status = if is_exhausted { Status::Stopped } else { Status::BadInput };
        Failure::new(status, format!("cannot {verb} {name}: {error}"))
    }
}
