//! Why a process stops, how it ends, and what the runtime refuses.

use std::time::Duration;
use std::{fmt, io};

use super::{Name, Trace};

/// Why a process is no longer running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// It asked to let others run.
    Yielded,
    /// Its slice is over.
    Preempted,
    /// It asked to wait until it is woken, or for this long. A scheduler says that the time ran out with
    /// [`Process::set_result`](super::Process::set_result)`(0)`.
    Parked(Option<Duration>),
    /// It asked to wait for the end of another, whose [status](Outcome::status) it wants as its result.
    Joining(Name),
    /// It has ended, and its stack is gone.
    Ended(Outcome),
}

/// How a process or a callback ended. Each `value` is a `ref`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Its function returned.
    Returned {
        /// The first result.
        word: usize,
        /// The second result.
        value: usize,
    },
    /// Nothing caught an exception.
    Threw {
        /// The exception's code.
        code: isize,
        /// The exception's value.
        value: usize,
    },
    /// It halted.
    Halted {
        /// The status that it gave.
        status: isize,
    },
    /// It was killed.
    Killed,
}

impl Outcome {
    /// What `springtail_join` gives: 0 returned, 1 threw, 2 halted, 3 killed.
    pub fn status(self) -> i32 {
        match self {
            Outcome::Returned { .. } => 0,
            Outcome::Threw { .. } => 1,
            Outcome::Halted { .. } => 2,
            Outcome::Killed => 3,
        }
    }

    /// What `springtail_result` and `springtail_result_value` give.
    pub fn words(self) -> [usize; 2] {
        match self {
            Outcome::Returned { word, value } => [word, value],
            Outcome::Threw { code, value } => [code as usize, value],
            Outcome::Halted { status } => [status as usize, 0],
            Outcome::Killed => [0, 0],
        }
    }

    pub(super) fn visit_ref(&mut self, visit: &mut impl FnMut(&mut usize)) {
        if let Outcome::Returned { value, .. } | Outcome::Threw { value, .. } = self {
            visit(value);
        }
    }
}

/// The descriptions of the built-in traps, by number.
const TRAPS: [&str; 11] = [
    "unreachable code was reached",
    "integer divide by zero",
    "integer overflow",
    "out of bounds access",
    "invalid conversion",
    "bad indirect call",
    "stack overflow",
    "out of memory",
    "the process is pinned by a call from C",
    "no such process",
    "the function could not be compiled",
];
const FIRST_USER_TRAP: usize = 1 << 16;

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Outcome::Returned { word, .. } => write!(f, "returned {}", word as isize),
            Outcome::Threw { code, .. } => {
                let trap = !code as usize;
                match (TRAPS.get(trap), u16::try_from(trap.wrapping_sub(FIRST_USER_TRAP))) {
                    (Some(trap), _) => write!(f, "uncaught exception: trap: {trap}"),
                    (None, Ok(number)) => write!(f, "uncaught exception: trap: user trap {number}"),
                    (None, Err(_)) => write!(f, "uncaught exception: code {code}"),
                }
            }
            Outcome::Halted { status } => write!(f, "halted with status {status}"),
            Outcome::Killed => f.write_str("the process was killed"),
        }
    }
}

/// How a process ended, and where. It displays as a message, and then a line for each frame.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ending {
    /// How it ended.
    pub outcome: Outcome,
    /// The innermost frames at the throw, if nothing caught an exception.
    pub trace: Trace,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.outcome)?;
        self.trace.frames().iter().try_for_each(|frame| write!(f, "\n  {frame}"))
    }
}

/// What the runtime throws at guest code. Each is the trap of that number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// An argument of a service makes no sense.
    BadCall = 5,
    /// A process has reached its stack limit, or callbacks the end of the native stack.
    StackOverflow = 6,
    /// The system refused memory, or the heap is at its limit.
    OutOfMemory = 7,
    /// A process in a callback cannot be suspended or cloned.
    Pinned = 8,
    /// A name is stale, or its process is in the wrong state.
    BadProcess = 9,
}

impl Refusal {
    /// The code of its exception.
    pub fn code(self) -> isize {
        -1 - self as isize
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(TRAPS[*self as usize])
    }
}

impl std::error::Error for Refusal {}

/// Why guest code could not be run to its end.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// This thread is attached already.
    AlreadyAttached,
    /// The system refused memory.
    OutOfMemory,
    /// The system refused a thread.
    NoThread(io::Error),
    /// Every process waits, and there is no timeout and no [`Remote`](super::Remote).
    Deadlock,
    /// Two `guest` functions, each given with its count, come from modules that pin different numbers of words.
    PinnedWords([(String, u8); 2]),
    /// A linked object comes from a release whose code this runtime cannot run. The text says what differs.
    OtherRelease(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::AlreadyAttached => f.write_str("this thread is attached already"),
            Error::OutOfMemory => f.write_str("the system refused memory for guest code"),
            Error::NoThread(cause) => write!(f, "the system refused a thread: {cause}"),
            Error::Deadlock => f.write_str("all processes are waiting, and nothing can wake them"),
            Error::PinnedWords([(one, its), (other, theirs)]) => write!(
                f,
                "@{one} was compiled with `pinned {its}` and @{other} with `pinned {theirs}`, but the modules of a \
                 program must agree"
            ),
            Error::OtherRelease(message) => f.write_str(message),
        }
    }
}

impl std::error::Error for Error {}
