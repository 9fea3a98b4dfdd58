//! Springtail's target-independent compiler.
//!
//! **This crate is internal, and may change in any release.** Depend on `springtail`.
//!
//! `pipeline.rs` lists the phases. A target is a [`Machine`], which is data, and the two traits [`Select`]
//! and [`Emit`]; `docs/architecture.md` tells how to add one.

#![forbid(unsafe_code)]

mod allocate;
mod c_abi;
mod cfg;
mod check;
mod emit;
mod expand;
mod frame;
mod legalise;
mod liveness;
mod machine;
mod optimise;
mod origins;
mod passes;
mod pipeline;
mod product;
mod select;
mod thread;

pub use c_abi::{CAbi, Passing, Pieces, Purpose, ResultAddress, Shortage};
pub use emit::{CaseTest, Code, Emit, GuestStep, Label, Operands, Place, Source, Spans};
pub use frame::Frame;
pub use machine::{Convention, GuestRegisters, Machine, Reg, RegClass, RegSet, Rep, System};
pub use passes::PASSES;
pub use pipeline::{Compiler, HAS_CHECKER};
pub use product::{
    Compile, CompiledFunction, GuardSite, InlinedCall, LibraryCall, OptLevel, Options, Patch, Phase,
    Relocation, RelocationKind, RelocationTarget, Safepoint, SourceMark, Timings, TrapSite, UnwindOp,
    UnwindStep,
};
pub use select::{CallSite, Operand, Select, Selector, SymbolRef};
pub use thread::{ThreadAccess, ThreadField};

/// Empties `vector` and fills it with `len` copies of `value`, keeping its memory.
fn refill<T: Clone>(vector: &mut Vec<T>, len: usize, value: T) {
    vector.clear();
    vector.resize(len, value);
}
