//! Springtail's target-independent compiler.

#![forbid(unsafe_code)]

mod product;

pub use product::{
    Compile, CompiledFunction, LibraryCall, OptLevel, Options, Phase, Relocation, RelocationKind,
    RelocationTarget, Safepoint, SourceMark, Timings, TrapSite, UnwindOp, UnwindStep,
};
