//! Tests, and the branches, flags and selects that follow them.

use springtail_codegen::{Label, Operands, Rep};

use super::Assembler;
use crate::encode::{Encode, Rm};
use crate::form::{Input, Test};
use crate::machine::byte_registers;
use crate::opcodes::{self, Alu, Cc, Scalar, Size};

impl Assembler<'_> {
    /// Sets the flags, and gives the condition.
    #[inline]
    fn test(&mut self, test: Test, operands: &mut Operands) -> Cc {
        match test {
            Test::Compare { size, left, right: Input::Immediate(number), cc } => {
                match self.rm(left, operands) {
                    Rm::Reg(reg) if number == 0 => self.code.op(size, opcodes::TEST, reg, reg),
                    left => self.code.alu_immediate(size, Alu::Cmp, left, number),
                }
                cc
            }
            Test::Compare { size, right, cc, .. } => {
                let (left, right) = (operands.reg(), self.rm(right, operands));
                self.code.op(size, Alu::Cmp.onto_reg(), left, right);
                cc
            }
            Test::Bits { size, left, right: Input::Immediate(mask), cc } => {
                let left = self.rm(left, operands);
                // Only the zero flag matters, so the test can shrink to the mask, unless it must fault.
                let size = match left {
                    Rm::Mem(mem) if mem.may_fault => size,
                    Rm::Reg(reg) if !byte_registers(self.machine.word).contains(reg) => size,
                    _ if u8::try_from(mask).is_ok() => Size::Byte,
                    _ if mask >= 0 && size == Size::Qword => Size::Dword,
                    _ => size,
                };
                match left {
                    Rm::Reg(reg) if size == Size::Byte && mask == 0xff => {
                        self.code.op(size, opcodes::TEST, reg, reg)
                    }
                    _ => self.code.unary_immediate(size, opcodes::TEST_IMMEDIATE, left, mask),
                }
                cc
            }
            Test::Bits { size, left, cc, .. } => {
                let (left, right) = (self.rm(left, operands), operands.reg());
                self.code.op(size, opcodes::TEST, right, left);
                cc
            }
            Test::Float { rep, right, cc } => {
                let (left, right) = (operands.reg(), self.rm(right, operands));
                self.sse(opcodes::ucomis(rep), left, right);
                cc
            }
            Test::Flags(cc) => cc,
        }
    }

    #[inline]
    pub(super) fn branch(&mut self, test: Test, operands: &mut Operands, when: bool, label: Label) {
        let cc = self.test(test, operands).is(when);
        // Unordered floats look equal, but set the parity flag.
        match (test, cc) {
            (Test::Float { .. }, Cc::EQUAL) => {
                self.unless(Cc::PARITY, |assembler| assembler.jump_if(cc, label))
            }
            (Test::Float { .. }, Cc::NOT_EQUAL) => {
                [cc, Cc::PARITY].into_iter().for_each(|cc| self.jump_if(cc, label))
            }
            _ => self.jump_if(cc, label),
        }
    }

    pub(super) fn set(&mut self, test: Test, operands: &mut Operands) {
        let result = operands.reg();
        if let Test::Float { rep, right, cc: cc @ (Cc::EQUAL | Cc::NOT_EQUAL) } = test {
            let (mask, left, right) = (self.machine.float_scratch, operands.reg(), self.rm(right, operands));
            self.copy(rep, mask, left);
            self.code.op_byte(
                Size::Dword,
                Scalar::CompareToMask.of(rep),
                mask,
                right,
                if cc == Cc::EQUAL { 0 } else { 4 },
            );
            self.sse(opcodes::MOVD_OUT, mask, result);
            return self.code.alu_immediate(Size::Dword, Alu::And, result, 1);
        }
        let cc = self.test(test, operands);
        self.code.unary(Size::Dword, cc.set(), result);
        self.code.op(Size::Dword, opcodes::MOVZX_BYTE, result, result);
    }

    pub(super) fn select(&mut self, rep: Rep, test: Test, operands: &mut Operands) {
        let (result, if_true, if_false) = (operands.reg(), operands.reg(), operands.reg());
        let cc = self.test(test, operands);
        let (kept, other, cc) =
            if result == if_true { (if_true, if_false, cc.is(false)) } else { (if_false, if_true, cc) };
        self.copy(rep, result, kept);
        if rep.is_float() {
            self.unless(cc.is(false), |assembler| assembler.copy(rep, result, other));
        } else {
            self.code.op(Size::of(rep), cc.cmov(), result, other);
        }
    }
}
