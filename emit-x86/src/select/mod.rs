//! Chooses a form for each instruction.

mod arithmetic;
mod memory;
mod test;
mod thread;

use springtail_codegen::{Machine, Operand, Select, Selector};
use springtail_ir::{Access, Inst, Op, Value};

use crate::X86;
use crate::form::Form;
use crate::opcodes::Alu;

/// The selector, with the x86 patterns as its methods.
struct Patterns<'s, 'a> {
    selector: &'s mut Selector<'a, X86>,
    target: &'s X86,
}

impl Select for X86 {
    type Form = Form;

    #[inline]
    fn machine(&self) -> &'static Machine {
        self.machine
    }

    fn select(&self, selector: &mut Selector<'_, Self>, result: Value) {
        let Inst { op, args: [x, y, z], .. } = selector.inst(result);
        let mut patterns = Patterns { selector, target: self };
        match op {
            Op::Unary(op) => patterns.unary(op, result, x),
            Op::Binary(op) if patterns.selector.rep(x).is_float() => patterns.float_binary(op, result, x, y),
            Op::Binary(op) => patterns.integer_binary(op, result, x, y),
            Op::Overflow(_) => patterns.overflow_with_flag(result),
            Op::Compare(_) => patterns.set(result),
            Op::Convert(op) => patterns.convert(op, result, x),
            Op::TagBits(mask) => patterns.with_immediate(Alu::And, result, x, mask.into()),
            Op::Select => patterns.choose(result, x, y, z),
            Op::Load(access) => patterns.load(result, access, x, y),
            Op::Store(access) => patterns.store(access, x, y, z),
            Op::AtomicLoad(offset) => patterns.load(result, Access::at(offset), x, Value::NONE),
            Op::AtomicStore(offset) => patterns.atomic_store(offset, x, y),
            Op::AtomicRmw(op, offset) => patterns.atomic_update(op, result, offset, x, y),
            Op::AtomicCas(offset) => patterns.compare_exchange(result, offset, x, y, z),
            Op::ThreadAddress(symbol) => patterns.thread_address(result, symbol),
            Op::Fence => patterns.selector.finish(Form::Fence),
            _ => unreachable!("{op:?} is selected by shared code"),
        }
    }

    fn select_branch(&self, selector: &mut Selector<'_, Self>, condition: Value) -> Form {
        Form::Branch(Patterns { selector, target: self }.branch_test(condition))
    }
}

impl Patterns<'_, '_> {
    /// `value` as a sign-extended 32-bit immediate.
    #[inline]
    fn immediate(&self, value: Value) -> Option<i32> {
        i32::try_from(self.selector.number(value)?).ok()
    }

    /// Limits an operand to the registers that have a low byte.
    fn bytewise(&self, operand: Operand) -> Operand {
        operand.within(crate::machine::byte_registers(self.target.word))
    }
}
