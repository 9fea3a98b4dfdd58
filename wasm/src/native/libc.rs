//! The functions that a translated module imports on every system, and the small helpers for writing IR
//! over them.

use springtail_ir::Type::{I32, Word};
use springtail_ir::{Block, CallConv, FunctionBuilder, Linkage, Signature, Type, Value};

use crate::Error;

/// A function of the C library or the system.
#[derive(Clone, Copy)]
pub struct CFunction {
    pub name: &'static str,
    params: &'static [Type],
    results: &'static [Type],
    conv: CallConv,
}

pub const EXIT: CFunction = c("exit", &[I32], &[]);
pub const EXIT_AT_ONCE: CFunction = c("_exit", &[I32], &[]);
pub const STRLEN: CFunction = c("strlen", &[Word], &[Word]);

pub const fn c(name: &'static str, params: &'static [Type], results: &'static [Type]) -> CFunction {
    CFunction { name, params, results, conv: CallConv::C }
}

pub const fn stdcall(name: &'static str, params: &'static [Type], results: &'static [Type]) -> CFunction {
    CFunction { name, params, results, conv: CallConv::Stdcall }
}

impl CFunction {
    pub fn signature(self) -> Signature {
        Signature::new(self.conv, self.params, self.results).nogc()
    }

    /// Imports the function and calls it. Gives its result, or [`Value::NONE`] if it has none.
    pub fn call(self, b: &mut FunctionBuilder, args: &[Value]) -> Result<Value, Error> {
        let id = b.module().declare_function(self.name, Linkage::Import, self.signature())?;
        Ok(b.call(id, args).get(0).unwrap_or(Value::NONE))
    }
}

/// Goes on in a new block if `condition` holds, and else leaves for `otherwise`.
pub fn require(b: &mut FunctionBuilder, condition: Value, otherwise: Block, args: &[Value]) {
    let next = b.block(&[]);
    b.branch(condition, next, &[], otherwise, args);
    b.switch_to(next);
}
