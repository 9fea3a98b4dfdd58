//! The reasons for a trap.

use std::fmt;

/// Why code trapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TrapCode {
    /// Control reached a place that it should not.
    Unreachable,
    /// An integer was divided by zero.
    DivideByZero,
    /// An integer result did not fit, as in `MIN / -1`.
    Overflow,
    /// An index was out of bounds, or a `trapping` access faulted.
    OutOfBounds,
    /// A value could not be converted.
    BadConversion,
    /// The target of an indirect call was missing or had the wrong type.
    BadCall,
    /// A process reached the limit on its stack.
    StackOverflow,
    /// The host refused memory.
    OutOfMemory,
    /// A process inside a callback was to be suspended or cloned.
    Pinned,
    /// A word named no process, or one in the wrong state.
    BadProcess,
    /// A lazy function could not be compiled.
    CompileFailed,
    /// A reason of the front end's own.
    User(u16),
}

impl TrapCode {
    /// The built-in reasons, each with its name in the text form and a description. A reason's place
    /// here is its [`number`](TrapCode::number).
    #[doc(hidden)]
    pub const BUILT_IN: &[(TrapCode, &str, &str)] = &[
        (TrapCode::Unreachable, "unreachable", "unreachable code was reached"),
        (TrapCode::DivideByZero, "divide_by_zero", "integer divide by zero"),
        (TrapCode::Overflow, "overflow", "integer overflow"),
        (TrapCode::OutOfBounds, "out_of_bounds", "out of bounds access"),
        (TrapCode::BadConversion, "bad_conversion", "invalid conversion"),
        (TrapCode::BadCall, "bad_call", "bad indirect call"),
        (TrapCode::StackOverflow, "stack_overflow", "stack overflow"),
        (TrapCode::OutOfMemory, "out_of_memory", "out of memory"),
        (TrapCode::Pinned, "pinned", "the process is pinned by a call from C"),
        (TrapCode::BadProcess, "bad_process", "no such process"),
        (TrapCode::CompileFailed, "compile_failed", "the function could not be compiled"),
    ];

    const FIRST_USER: u32 = 1 << 16;

    /// The number that stands for this reason in a trap table.
    pub fn number(self) -> u32 {
        match self {
            TrapCode::User(code) => Self::FIRST_USER + u32::from(code),
            _ => Self::BUILT_IN.iter().take_while(|entry| entry.0 != self).count() as u32,
        }
    }

    /// The code of the exception that this trap throws in `guest` code. Its value is null.
    pub fn exception_code(self) -> i64 {
        -1 - i64::from(self.number())
    }

    /// The trap that throws this code, if any does.
    pub fn from_exception_code(code: i64) -> Option<TrapCode> {
        TrapCode::from_number(u32::try_from(!code).ok()?)
    }

    /// The reason that `number` stands for.
    pub fn from_number(number: u32) -> Option<TrapCode> {
        match number.checked_sub(Self::FIRST_USER) {
            Some(code) => u16::try_from(code).ok().map(TrapCode::User),
            None => Self::BUILT_IN.get(number as usize).map(|entry| entry.0),
        }
    }
}

impl fmt::Display for TrapCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            TrapCode::User(code) => write!(f, "user trap {code}"),
            _ => f.write_str(Self::BUILT_IN[self.number() as usize].2),
        }
    }
}
