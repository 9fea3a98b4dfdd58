//! Springtail's x86-64 and x86-32 targets, from one body of code.
//!
//! **This crate is internal, and may change in any release.** Depend on `springtail`.
//!
//! `select/` chooses a form (`form.rs`) for each instruction, and `emit/` encodes it.
//! dynasm assembles the sequences whose registers are fixed. It would give a register chosen at run time
//! its longest encoding, so `encode.rs` finishes those forms.

#![forbid(unsafe_code)]

mod c_abi;
mod emit;
mod encode;
mod form;
mod machine;
mod opcodes;
mod select;

use springtail_codegen::{Compile, Compiler, Machine, Options, System, ThreadAccess};
use springtail_ir::WordSize;

/// The instructions that code may use beyond the baseline of SSE4.2 and POPCNT.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// BMI1 and BMI2.
    pub bmi: bool,
    /// LZCNT.
    pub lzcnt: bool,
    /// AVX.
    pub avx: bool,
}

/// A compiler for x86-64 or x86-32.
pub fn compiler(word: WordSize, system: System, features: Features, options: Options) -> Box<dyn Compile> {
    Box::new(Compiler::new(
        X86 {
            word,
            machine: machine::machine(word, system),
            features,
            thread_access: options.thread_access,
            pool: emit::Pool::default(),
        },
        options,
    ))
}

struct X86 {
    word: WordSize,
    machine: &'static Machine,
    features: Features,
    thread_access: ThreadAccess,
    pool: emit::Pool,
}
