//! What takes the place of `guest.rs` without the Cargo feature `guest`: a JIT that refuses such functions.

use super::Jit;
use crate::Error;
use crate::ir::{self, CallConv, FuncId, Module, Symbol};

impl Jit {
    /// Only `guest` code pins words.
    pub(super) fn follow_pinned_words(&mut self) -> Result<(), Error> {
        Ok(())
    }

    pub(super) fn runner(&self, _: FuncId) -> Option<Runner> {
        None
    }
}

pub(super) fn service(_: &str) -> Option<*const u8> {
    None
}

pub(super) fn idle(wait: impl FnOnce()) {
    wait()
}

pub(super) fn check_definition(module: &Module, symbol: Symbol) -> Result<(), Error> {
    match module.as_function(symbol) {
        Some((_, signature)) if module.signature(signature).conv == CallConv::Guest => {
            let message = "a JIT needs the Cargo feature `guest` to run a `guest` function";
            Err(ir::Error::new(message).in_symbol(module.name(symbol)).into())
        }
        _ => Ok(()),
    }
}

pub(super) fn check_import(module: &Module, symbol: Symbol, _: usize, _: &str) -> Result<(), Error> {
    check_definition(module, symbol)
}

pub(super) enum Runner {}

impl Runner {
    pub unsafe fn run(self, _: usize, _: usize) -> Result<(), Error> {
        match self {}
    }
}
