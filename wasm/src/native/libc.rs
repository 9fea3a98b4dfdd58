//! The functions of the C library that a translated module imports, and the small helpers for writing IR
//! over them. Every constant and layout in `native` is the same on x86-64, x86-32 and arm64 Linux.

use springtail_ir::Type::{I32, Word};
use springtail_ir::{Block, CallConv, FunctionBuilder, Linkage, Signature, Type, Value};

use crate::Error;

/// A C function's name, parameters and results.
#[derive(Clone, Copy)]
pub struct CFunction(&'static str, &'static [Type], &'static [Type]);

pub const CLOCK_GETTIME: CFunction = CFunction("clock_gettime", &[I32, Word], &[I32]);
pub const ERRNO_LOCATION: CFunction = CFunction("__errno_location", &[], &[Word]);
pub const EXIT: CFunction = CFunction("exit", &[I32], &[]);
pub const EXIT_AT_ONCE: CFunction = CFunction("_exit", &[I32], &[]);
pub const GETRANDOM: CFunction = CFunction("getrandom", &[Word, Word, I32], &[Word]);
pub const ISATTY: CFunction = CFunction("isatty", &[I32], &[I32]);
pub const MMAP: CFunction = CFunction("mmap", &[Word, Word, I32, I32, I32, Word], &[Word]);
pub const MPROTECT: CFunction = CFunction("mprotect", &[Word, Word, I32], &[I32]);
pub const MUNMAP: CFunction = CFunction("munmap", &[Word, Word], &[I32]);
pub const READ: CFunction = CFunction("read", &[I32, Word, Word], &[Word]);
pub const SIGACTION: CFunction = CFunction("sigaction", &[I32, Word, Word], &[I32]);
pub const SIGALTSTACK: CFunction = CFunction("sigaltstack", &[Word, Word], &[I32]);
pub const STRLEN: CFunction = CFunction("strlen", &[Word], &[Word]);
pub const WRITE: CFunction = CFunction("write", &[I32, Word, Word], &[Word]);

impl CFunction {
    /// Imports the function and calls it. Gives its result, or [`Value::NONE`] if it has none.
    pub fn call(self, b: &mut FunctionBuilder, args: &[Value]) -> Result<Value, Error> {
        let CFunction(name, params, results) = self;
        let signature = Signature::new(CallConv::C, params, results).nogc();
        let id = b.module().declare_function(name, Linkage::Import, signature)?;
        Ok(b.call(id, args).get(0).unwrap_or(Value::NONE))
    }
}

/// Goes on in a new block if `condition` holds, and else leaves for `otherwise`.
pub fn require(b: &mut FunctionBuilder, condition: Value, otherwise: Block, args: &[Value]) {
    let next = b.block(&[]);
    b.branch(condition, next, &[], otherwise, args);
    b.switch_to(next);
}
