//! What a translated module needs from the system. Each method writes the IR that asks for it.

mod linux;
mod windows;

use springtail_ir::{FunctionBuilder, Value};

use crate::Error;
use crate::instance::Instance;

/// The system that a translated module runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum System {
    /// Linux. The module imports from the C library.
    Linux,
    /// Windows. The module imports from the C library and `kernel32.dll`.
    Windows,
}

impl System {
    /// The system of the running process.
    pub const HOST: System = if cfg!(windows) { System::Windows } else { System::Linux };

    pub(crate) fn services(self) -> &'static dyn Services {
        match self {
            System::Linux => &linux::Linux,
            System::Windows => &windows::Windows,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// Addresses and lengths are `word`s, and a descriptor is an `i32` below 3. A *status* is a `word` that is
/// negative after a failure, whose cause is then the [last error](Services::last_error).
pub trait Services: Sync {
    /// Reserves inaccessible addresses. Gives their start, and whether that worked.
    fn reserve(&self, b: &mut FunctionBuilder, size: Value) -> Result<(Value, Value), Error>;

    /// Makes some of them accessible, and gives whether that worked.
    fn open(&self, b: &mut FunctionBuilder, start: Value, length: Value) -> Result<Value, Error>;

    /// Gives a whole reservation back.
    fn release(&self, b: &mut FunctionBuilder, start: Value, size: Value) -> Result<(), Error>;

    /// Installs a handler that ends the process at a trap, and that can run when the stack is exhausted.
    fn install_handler(&self, b: &mut FunctionBuilder, instance: &Instance) -> Result<(), Error>;

    /// Turns the `argc` and `argv` of a C `main` into those of WASI, which are in UTF-8.
    fn arguments(&self, b: &mut FunctionBuilder, of_main: [Value; 2]) -> Result<[Value; 2], Error>;

    /// Moves up to `length` bytes unchanged. The status is how many.
    fn transfer(
        &self,
        b: &mut FunctionBuilder,
        direction: Direction,
        descriptor: Value,
        buffer: Value,
        length: Value,
    ) -> Result<Value, Error>;

    fn is_terminal(&self, b: &mut FunctionBuilder, descriptor: Value) -> Result<Value, Error>;

    /// The nanoseconds of one of WASI's four clocks as an `i64`, and a status.
    fn time(&self, b: &mut FunctionBuilder, clock: Value) -> Result<(Value, Value), Error>;

    /// Fills from 1 to `length` bytes. The status is how many.
    fn random(&self, b: &mut FunctionBuilder, buffer: Value, length: Value) -> Result<Value, Error>;

    /// The system's number for the last error, as an `i32`.
    fn last_error(&self, b: &mut FunctionBuilder) -> Result<Value, Error>;

    /// Such numbers with WASI's. Any other becomes `EIO`.
    fn errors(&self) -> &'static [(i64, i32)];
}
