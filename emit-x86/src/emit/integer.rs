//! Two-address arithmetic, shifts, division and bit counts.

use dynasm::dynasm;
use springtail_codegen::{Operands, Reg, Rep};
use springtail_ir::TrapCode;

use super::{Assembler, rm_of};
use crate::encode::{Encode, Mem, Rm};
use crate::form::{Address, Input, TwoAddress};
use crate::machine::{RAX, RDX};
use crate::opcodes::{self, Alu, Cc, Shift, Size};

impl Assembler<'_> {
    #[inline]
    pub(super) fn binary(&mut self, op: TwoAddress, rep: Rep, right: Input, operands: &mut Operands) {
        let (size, result, left) = (Size::of(rep), operands.reg(), operands.reg());
        if let Input::Immediate(number) = right {
            return match op {
                TwoAddress::Add if result != left => {
                    self.code.op(size, opcodes::LEA, result, Mem::at(left, number))
                }
                TwoAddress::Add => self.add_immediate(size, result.into(), number),
                TwoAddress::Alu(op) => {
                    self.copy(rep, result, left);
                    self.code.alu_immediate(size, op, result, number);
                }
                _ => unreachable!("{op:?} takes no immediate"),
            };
        }
        let (left, right) = match self.rm(right, operands) {
            Rm::Reg(right) if right == result => (right, left.into()),
            right => (left, right),
        };
        if let (TwoAddress::Add, Rm::Reg(right), true) = (op, right, result != left) {
            // A base of r13 would need a displacement.
            let (base, index) = if left.number() == 13 { (right, left) } else { (left, right) };
            return self.code.op(size, opcodes::LEA, result, Mem::at(base, 0).indexed(index, 0));
        }
        if let (TwoAddress::Float(op), true) = (op, self.has_avx && result != left) {
            return self.code.vex(Size::Dword, op.of(rep), result, right, left);
        }
        self.copy(rep, result, left);
        match op {
            TwoAddress::Add => self.code.op(size, Alu::Add.onto_reg(), result, right),
            TwoAddress::Alu(op) => self.code.op(size, op.onto_reg(), result, right),
            TwoAddress::Multiply => self.code.op(size, opcodes::IMUL, result, right),
            TwoAddress::Float(op) => self.code.op(Size::Dword, op.of(rep), result, right),
            TwoAddress::Extreme(op) => self.extreme(op, rep, result, right),
            TwoAddress::Copysign => self.copysign(rep, result, right),
        }
    }

    /// The shortest addition, with no promise about the flags.
    #[inline]
    pub(super) fn add_immediate(&mut self, size: Size, to: Rm, number: i32) {
        match number {
            1 => self.code.unary(size, opcodes::INC, to),
            -1 => self.code.unary(size, opcodes::DEC, to),
            128 => self.code.alu_immediate(size, Alu::Sub, to, -128),
            _ => self.code.alu_immediate(size, Alu::Add, to, number),
        }
    }

    pub(super) fn update(
        &mut self,
        op: Alu,
        size: Size,
        address: Address,
        value: Input,
        operands: &mut Operands,
    ) {
        let mem = self.mem(address, operands);
        match value {
            Input::Immediate(number) if op == Alu::Add => self.add_immediate(size, mem.into(), number),
            Input::Immediate(number) => self.code.alu_immediate(size, op, mem, number),
            _ => self.code.op(size, op.onto_rm(), operands.reg(), mem),
        }
    }

    pub(super) fn shift(
        &mut self,
        op: Shift,
        size: Size,
        count: Option<u8>,
        is_bmi: bool,
        operands: &mut Operands,
    ) {
        if let Some(opcode) = op.by_register().filter(|_| is_bmi) {
            let (result, value, count) = (operands.reg(), rm_of(operands.place()), operands.reg());
            return self.code.vex(size, opcode, result, value, count);
        }
        let result = self.result_from_input(size, operands);
        match count {
            Some(count) => self.code.shift_immediate(size, op, result, count),
            None => self.code.unary(size, op.by_cl(), result),
        }
    }

    /// Divides rax. The processor's own faults are headed off, so that every trap is an illegal instruction.
    pub(super) fn divide(
        &mut self,
        size: Size,
        divisor: Reg,
        is_signed: bool,
        is_remainder: bool,
        checks: [bool; 2],
    ) {
        let [may_be_zero, may_be_minus_one] = checks;
        if may_be_zero {
            self.code.op(size, opcodes::TEST, divisor, divisor);
            let trap = self.code.trap_label(TrapCode::DivideByZero);
            self.jump_if(Cc::EQUAL, trap);
        }
        let divide = |assembler: &mut Self| {
            match (is_signed, size) {
                (true, Size::Qword) => dynasm!(assembler.code ; .arch x64 ; cqo),
                (true, _) => dynasm!(assembler.code ; .arch x86 ; cdq),
                (false, _) => assembler.code.load_immediate(RDX, 0),
            }
            assembler.code.unary(size, if is_signed { opcodes::IDIV } else { opcodes::DIV }, divisor);
        };
        if !may_be_minus_one {
            return divide(self);
        }
        let by_minus_one = |assembler: &mut Self| {
            if is_remainder {
                return assembler.code.load_immediate(RDX, 0);
            }
            assembler.code.unary(size, opcodes::NEG, RAX);
            let trap = assembler.code.trap_label(TrapCode::Overflow);
            assembler.jump_if(Cc::OVERFLOW, trap);
        };
        self.code.alu_immediate(size, Alu::Cmp, divisor, -1);
        self.either(Cc::EQUAL, by_minus_one, divide);
    }

    /// `bsr` and `bsf` give a bit's position, and nothing for zero.
    pub(super) fn scan_bits(&mut self, size: Size, is_leading: bool, result: Reg, value: Reg) {
        let bits = size.bits();
        self.code.op(size, if is_leading { opcodes::BSR } else { opcodes::BSF }, result, value);
        let for_zero = if is_leading { 2 * bits - 1 } else { bits };
        self.unless(Cc::NOT_EQUAL, |assembler| assembler.code.load_immediate(result, for_zero.into()));
        if is_leading {
            self.code.alu_immediate(Size::Dword, Alu::Xor, result, (bits - 1).into());
        }
    }
}
