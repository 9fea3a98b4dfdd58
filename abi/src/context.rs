//! The context: the words of a thread that `guest` code reaches through its context register.
//!
//! ```text
//! | the fields | pinned words | user words | overflow area |
//! ```
//!
//! Guest code calls the runtime's stubs through the context too, so it needs no relocation to them.

/// A word of the context, numbered from its start. The hottest come first, where offsets are short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// [`Field::StackLimit`], or [`SPOILED`] to ask for an interrupt. Any thread may spoil it.
    PollLimit,
    /// The lowest address of the running stack, plus [`RESERVE`].
    StackLimit,
    /// The reductions left in this slice, signed.
    Reductions,
    /// Not zero if the runtime has something to do when the native call in progress returns.
    Pending,
    /// The innermost handler record's address less [`Field::StackTop`], perhaps plus [`WANTS_RUNTIME`].
    Handler,
    /// The end of the running stack, a multiple of 16.
    StackTop,
    /// The stub for a poll. It keeps every live register, and may grow the stack, switch or throw.
    Poll,
    /// Like [`Field::Poll`], but it only grows the stack and does what is pending.
    Check,
    /// Like [`Field::Check`], where only the results of a C function are live.
    AfterCall,
    /// The stub that calls a native function on the thread's own stack.
    Call,
    /// Like [`Field::Call`], and other threads may collect meanwhile.
    BlockingCall,
    /// The stub that throws a new exception.
    Throw,
    /// Like [`Field::Throw`], but it keeps a trace that was captured already.
    Rethrow,
    /// The top of the thread's own stack while guest code runs: a multiple of 16, with room below.
    NativeStack,
}

/// How many words can be pinned.
pub const PINNED_WORDS: usize = 4;
/// How many words are the user's, besides the pinned ones.
pub const USER_WORDS: usize = 16;

/// The number of the first pinned word. While guest code runs, it may be in a register instead.
pub const PINNED: usize = Field::NativeStack as usize + 1;
/// The number of the first user word.
pub const USER: usize = PINNED + PINNED_WORDS;
/// The number of the first word of the overflow area, which is a multiple of 16 bytes from the start. The
/// area holds the arguments and results that find no register.
pub const OVERFLOW: usize = (USER + USER_WORDS).next_multiple_of(4);
/// The size of the overflow area. 255 `i64` results fit, even in halves of eight bytes each.
pub const OVERFLOW_BYTES: usize = 4096;

/// The [`Field::PollLimit`] that every poll fails.
pub const SPOILED: usize = usize::MAX;
/// The bit of [`Field::Handler`] that sends a throw through the runtime.
pub const WANTS_RUNTIME: usize = 1;

/// The bytes of a stack below its limit. They hold [`SMALL_FRAME`], then a call's return address, an
/// [`UNCHECKED_FRAME`], and what a call of a stub takes.
pub const RESERVE: usize = 128;
/// How far below the limit a checked frame may reach.
pub const SMALL_FRAME: usize = 64;
/// The largest frame, return address included, of a function that calls nothing and checks nothing.
pub const UNCHECKED_FRAME: usize = 32;
