//! Errors, as C holds them.

use std::ffi::{CString, c_char};
use std::fmt::Display;

use springtail_runtime::guest::{self, Ending, Outcome, Refusal, Trace};
use springtail_runtime::stack::Position;

use crate::boundary::{Data, Output, Text};
use crate::walk::PlaceVisitor;
use crate::{fallible, infallible};

/// The caller has broken a rule of the interface.
pub const ERROR_MISUSE: i32 = 1;
/// The IR is not valid.
pub const ERROR_IR: i32 = 2;
/// A target is not supported.
pub const ERROR_TARGET: i32 = 3;
/// A symbol has no definition or no address.
pub const ERROR_SYMBOL: i32 = 4;
/// The system has refused something.
pub const ERROR_SYSTEM: i32 = 5;
/// Code was run, and did not return.
pub const ERROR_ENDED: i32 = 6;
/// A process is missing or in the wrong state, or all are waiting.
pub const ERROR_PROCESS: i32 = 7;
/// Springtail has panicked.
pub const ERROR_INTERNAL: i32 = 8;
/// A callback has raised it.
pub const ERROR_USER: i32 = 9;
/// A function could not be compiled at its first call.
pub const ERROR_LAZY: i32 = 10;

/// The result of a function that can fail.
pub type Result<T> = std::result::Result<T, Box<Error>>;

/// What went wrong, and where.
#[derive(Clone, Debug)]
pub struct Error {
    kind: i32,
    message: CString,
    places: Vec<Place>,
    outcome: Option<Outcome>,
}

/// A function and a source position, either of which may be missing.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    function: Option<CString>,
    position: Option<(CString, u32, u32)>,
}

impl Place {
    fn new(function: Option<&str>, position: Option<Position<'_>>) -> Place {
        let position = position.map(|Position { file, line, column }| (c_string(file), line, column));
        Place { function: function.map(c_string), position }
    }

    pub fn of_trace(trace: &Trace) -> Vec<Place> {
        trace.frames().iter().map(|frame| Place::new(Some(frame.function_name()), frame.position())).collect()
    }

    pub fn show(places: &[Place], visit: PlaceVisitor, data: Data) {
        for Place { function, position } in places {
            let function = function.as_ref().map(|name| name.as_ptr()).unwrap_or_default();
            let position = position.as_ref().map(|&(ref file, line, column)| (file.as_ptr(), line, column));
            let (file, line, column) = position.unwrap_or_default();
            visit(function, file, line, column, data);
        }
    }
}

/// Any text as a C string.
fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// An error of the kind [`ERROR_MISUSE`].
pub fn misuse(message: impl Display) -> Box<Error> {
    Error::new(ERROR_MISUSE, message)
}

impl Error {
    /// An error with no place.
    #[cold]
    pub fn new(kind: i32, message: impl Display) -> Box<Error> {
        Box::new(Error { kind, message: c_string(&message.to_string()), places: Vec::new(), outcome: None })
    }

    /// Adds a place.
    pub fn at(mut self: Box<Self>, function: Option<&str>, position: Option<Position<'_>>) -> Box<Error> {
        self.places.push(Place::new(function, position));
        self
    }

    /// Says how the code ended.
    pub fn with_outcome(mut self: Box<Self>, outcome: Outcome) -> Box<Error> {
        self.outcome = Some(outcome);
        self
    }

    /// Says that the fault came while the body of `function` was being built.
    pub fn in_body(mut self: Box<Self>, function: &str) -> Box<Error> {
        self.message = c_string(&format!("{self}, in @{function}"));
        self.at(Some(function), None)
    }

    /// Names the C function that was misused, or that panicked, unless one is named already.
    pub(crate) fn in_function(mut self: Box<Self>, name: &str) -> Box<Error> {
        let message = self.to_string();
        if [ERROR_MISUSE, ERROR_INTERNAL].contains(&self.kind) && !message.starts_with("springtail_") {
            self.message = c_string(&format!("{name}: {message}"));
        }
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.message.to_string_lossy().fmt(f)
    }
}

impl std::error::Error for Error {}

/// Gives C the two results of a process that has returned. Any other end is an error.
pub(crate) fn returned(ending: Ending, results: &Output<usize>) -> Result<()> {
    let Outcome::Returned { word, value } = ending.outcome else { return Err(ending.into()) };
    results.write(&[word, value]);
    Ok(())
}

impl From<Ending> for Box<Error> {
    fn from(ending: Ending) -> Box<Error> {
        let mut error = Error::new(ERROR_ENDED, &ending).with_outcome(ending.outcome);
        error.places = Place::of_trace(&ending.trace);
        error
    }
}

impl From<Refusal> for Box<Error> {
    fn from(refusal: Refusal) -> Box<Error> {
        Error::new(if refusal == Refusal::OutOfMemory { ERROR_SYSTEM } else { ERROR_PROCESS }, refusal)
    }
}

impl From<guest::Error> for Box<Error> {
    fn from(error: guest::Error) -> Box<Error> {
        let kind = match error {
            guest::Error::AlreadyAttached => ERROR_MISUSE,
            guest::Error::Deadlock => ERROR_PROCESS,
            guest::Error::PinnedWords(_) | guest::Error::OtherRelease(_) => ERROR_IR,
            _ => ERROR_SYSTEM,
        };
        Error::new(kind, error)
    }
}

infallible! {
    fn springtail_error_kind(error: Option<&Error>) -> i32 {
        error.map_or(0, |error| error.kind)
    }

    fn springtail_error_message(error: Option<&Error>) -> *const c_char {
        error.map_or(c"no error", |error| &error.message).as_ptr()
    }

    fn springtail_error_visit_places(error: Option<&Error>, visit: Option<PlaceVisitor>, data: Data) {
        error.zip(visit).inspect(|&(error, visit)| Place::show(&error.places, visit, data));
    }

    fn springtail_error_outcome(error: Option<&Error>, results: Output<usize>) -> i32 {
        let outcome = error.and_then(|error| error.outcome);
        outcome.inspect(|outcome| results.write(&outcome.words())).map_or(-1, Outcome::status)
    }

    fn springtail_error_clear(error: Option<&mut Option<Box<Error>>>) {
        error.map(Option::take);
    }
}

fallible! {
    fn springtail_error_raise(message: Text) {
        Err(Error::new(ERROR_USER, message.get("message")?))
    }
}
