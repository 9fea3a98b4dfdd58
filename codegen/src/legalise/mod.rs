//! Splits each `i64` into two `i32`s, for a target with 32-bit words.
//!
//! Needs a verified function. Guarantees one with no `i64` in it, and no call that was not there before.
//! Parameters, arguments and results become two, the low half first. Signatures stay as they were, so the
//! result no longer verifies: selection takes types from the values instead. Its 64-bit atomics are on `f64`
//! (`memory.rs`), which the target must select. Values and blocks are numbered afresh.
//!
//! The expansions are written for the general case, on halves that fold whatever is known of them
//! (`halves.rs`). They may leave dead code, which selection drops.

mod arithmetic;
mod compare;
mod convert;
mod divide;
mod halves;
mod memory;
#[cfg(test)]
mod tests;

use springtail_ir::rewrite::{self, Rewriter};
use springtail_ir::{Error, Function, Inst, Op, Slot, Type, Value, WordSize};

use crate::refill;
use halves::{Half, Pair};

/// The pass, with its memory from one function to the next.
#[derive(Debug, Default)]
pub struct Legaliser {
    scratch: rewrite::Scratch,
    pairs: Vec<Option<Pair>>,
}

impl Legaliser {
    /// The function as a target with this word size needs it, or `None` if it is so already.
    pub fn run(&mut self, old: &Function, word: WordSize) -> Result<Option<Function>, Error> {
        if word != WordSize::Bits32 || old.insts().iter().all(|inst| inst.ty != Some(Type::I64)) {
            return Ok(None);
        }
        refill(&mut self.pairs, old.insts().len(), None);
        let new = Rewriter::new(old, |ty| (ty == Type::I64).then_some(Type::I32), &mut self.scratch);
        let mut splitter = Splitter { old, new, pairs: &mut self.pairs, transfer_slot: None };
        while let Some(value) = splitter.new.next_inst() {
            splitter.split(value);
        }
        splitter.new.finish().map(Some)
    }

    /// The instruction that `inst`, of the function that [`run`](Legaliser::run) last gave, comes from.
    #[inline]
    pub fn origin(&self, inst: Value) -> Value {
        self.scratch.origin(inst)
    }
}

struct Splitter<'a> {
    old: &'a Function,
    new: Rewriter<'a>,
    /// What is known of each old `i64` that an expansion has defined.
    pairs: &'a mut [Option<Pair>],
    /// Where bits pass between a pair and an `f64`.
    transfer_slot: Option<Slot>,
}

impl Splitter<'_> {
    fn split(&mut self, value: Value) {
        let Inst { op, ty, args: [first, second, third] } = *self.old.inst(value);
        let gives_pair = ty == Some(Type::I64);
        let result = match op {
            Op::Const(bits) if gives_pair => Pair::known(bits),
            Op::Unary(op) if gives_pair => {
                let x = self.pair(first);
                self.wide_unary(op, x)
            }
            Op::Binary(op) if gives_pair => {
                let (x, y) = (self.pair(first), self.pair(second));
                self.wide_binary(op, x, y)
            }
            Op::Overflow(op) if gives_pair => {
                let (x, y) = (self.pair(first), self.pair(second));
                let (result, flag) = self.wide_overflow(op, x, y);
                self.define_half(Value::new(value.index() + 1), flag);
                result
            }
            Op::Select if gives_pair => {
                let (condition, x, y) = (self.half(first), self.pair(second), self.pair(third));
                self.wide_select(condition, x, y)
            }
            Op::Convert(op) if gives_pair => self.convert_to_pair(op, first),
            Op::Load(access) if gives_pair => self.load(access, first, second),
            Op::AtomicLoad(offset) if gives_pair => self.atomic_load(offset, first),
            Op::AtomicRmw(op, offset) if gives_pair => self.atomic_change(op, offset, first, second),
            Op::AtomicCas(offset) if gives_pair => self.atomic_cas(offset, first, second, third),

            Op::Compare(condition) if self.is_wide(first) => {
                let (x, y) = (self.pair(first), self.pair(second));
                let flag = self.wide_compare(condition, x, y);
                return self.define_half(value, flag);
            }
            Op::Convert(op) if self.is_wide(first) => {
                let x = self.pair(first);
                let result = self.convert_from_pair(op, x, ty.expect("a conversion has a result"));
                return self.new.define(value, [result, Value::NONE]);
            }
            Op::Store(access) if self.is_wide(third) => return self.store(access, first, second, third),
            Op::AtomicStore(offset) if self.is_wide(second) => {
                return self.atomic_store(offset, first, second);
            }
            Op::Branch(_) => return self.branch(first),
            Op::Switch(table, _) if self.is_wide(first) => return self.switch(first, table),
            _ => return self.new.copy(),
        };
        self.pairs[value.index()] = Some(result);
        let parts = self.values(result);
        self.new.define(value, parts);
    }

    fn is_wide(&self, old: Value) -> bool {
        self.old.ty(old) == Some(Type::I64)
    }

    /// The halves of an old `i64`.
    fn pair(&mut self, old: Value) -> Pair {
        self.pairs[old.index()].unwrap_or_else(|| self.new.parts(old).into())
    }

    /// An old `i32`.
    fn half(&mut self, old: Value) -> Half {
        match self.old.inst(old).op {
            Op::Const(bits) => Half::Known(bits as u32),
            _ => Half::Value(self.new.operand(old)),
        }
    }

    fn define_half(&mut self, old: Value, half: Half) {
        let value = self.value(half);
        self.new.define(old, [value, Value::NONE]);
    }
}
