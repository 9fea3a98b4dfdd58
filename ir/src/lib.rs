//! Springtail's IR: a small SSA form with block parameters.
//!
//! **This crate is internal, and may change in any release.** Depend on `springtail`.
//!
//! A [`Module`] holds functions, data and imports. A front end fills in a function with a
//! [`FunctionBuilder`], and the result is an immutable, compact [`Function`]. `docs/ir.md` gives the
//! meaning of each operation and the text form.

#![forbid(unsafe_code)]

mod access;
mod builder;
mod c_signature;
mod c_type;
mod data;
mod declaration;
mod definitions;
pub mod draft;
mod entity;
mod error;
mod function;
mod groups;
mod guard;
mod guest_builder;
mod inst;
#[cfg(feature = "interpreter")]
pub mod interp;
mod module;
mod ops;
mod policy;
mod polls;
pub mod rewrite;
mod scalar;
mod service;
mod signature;
pub mod sort;
pub mod text;
mod trap;
mod types;
mod unfinished;
mod verify;

pub use access::{Access, AccessFlags, Address, Narrow, Scale};
pub use builder::FunctionBuilder;
pub use c_signature::CTypes;
pub use c_type::{Aggregate, AggregateKind, CType, DataModel, Layout};
pub use data::{Data, DataImage, DataItem, DataRelocation};
pub use declaration::{Declaration, Linkage, SymbolKind};
pub use entity::{Block, DataId, Edge, FileId, FuncId, List, Run, SigId, Slot, Symbol, Value, Variable};
pub use error::Error;
pub use function::{Case, EdgeData, Function, SlotData, SourcePos};
pub use groups::Groups;
pub use inst::{Callee, ContextWord, Inst, Op};
pub use module::Module;
pub use ops::{AtomicOp, BinaryOp, Condition, ConvertOp, OverflowOp, UnaryOp};
pub use policy::{HeapOp, Policy, Role};
pub use polls::Polls;
pub use scalar::Scalar;
pub use signature::{CallConv, Signature};
pub use trap::TrapCode;
pub use types::{Offset, Type, TypeSet, WordSize};
pub use unfinished::Unfinished;
pub use verify::{Verified, Verifier};

/// The families of operations as users see them: `non_exhaustive`. The builder takes these or the plain ones.
pub mod public {
    pub use crate::ops::atomic::AtomicOp;
    pub use crate::ops::binary::BinaryOp;
    pub use crate::ops::compare::Condition;
    pub use crate::ops::convert::ConvertOp;
    pub use crate::ops::overflow::OverflowOp;
    pub use crate::ops::unary::UnaryOp;
}

/// Makes `vector` hold `len` copies of `value`, keeping its memory.
fn refill<T: Clone>(vector: &mut Vec<T>, len: usize, value: T) {
    vector.clear();
    vector.resize(len, value);
}
