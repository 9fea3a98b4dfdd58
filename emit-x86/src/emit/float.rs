//! The float operations that take more than one instruction.

use springtail_codegen::{Operands, Reg, Rep};

use super::Assembler;
use crate::encode::{Encode, Rm};
use crate::opcodes::{self, Alu, Cc, Opcode, Scalar, Shift, Size};

impl Assembler<'_> {
    pub(super) fn sse(&mut self, opcode: Opcode, reg: Reg, rm: impl Into<Rm>) {
        self.code.op(Size::Dword, opcode, reg, rm);
    }

    fn shift_lanes(&mut self, rep: Rep, reg: Reg, left: bool, count: u8) {
        self.code.unary_byte(Size::Dword, opcodes::shift_lanes(rep, left), reg, count);
    }

    pub(super) fn sign(&mut self, rep: Rep, is_negation: bool, result: Reg, value: Reg) {
        let mask = self.machine.float_scratch;
        self.sse(opcodes::PCMPEQD, mask, mask);
        self.shift_lanes(rep, mask, is_negation, if is_negation { Size::of(rep).bits() - 1 } else { 1 });
        self.copy(rep, result, value);
        self.sse(if is_negation { opcodes::XORPS } else { opcodes::ANDPS }, result, mask);
    }

    /// Flips the sign of `result` if it differs from that of `source`.
    pub(super) fn copysign(&mut self, rep: Rep, result: Reg, source: Rm) {
        let (difference, top) = (self.machine.float_scratch, Size::of(rep).bits() - 1);
        self.load(rep, difference, source);
        self.sse(opcodes::XORPS, difference, result);
        self.shift_lanes(rep, difference, false, top);
        self.shift_lanes(rep, difference, true, top);
        self.sse(opcodes::XORPS, result, difference);
    }

    /// `minsd` and `maxsd` are right only for numbers that differ. Equal ones may be zeros of both signs,
    /// and an addition passes a NaN on.
    pub(super) fn extreme(&mut self, op: Scalar, rep: Rep, result: Reg, other: Rm) {
        let merge_signs = if op == Scalar::Min { opcodes::ORPS } else { opcodes::ANDPS };
        self.sse(opcodes::ucomis(rep), result, other);
        self.either(
            Cc::NOT_EQUAL,
            |assembler| assembler.sse(op.of(rep), result, other),
            |assembler| {
                assembler.either(
                    Cc::PARITY,
                    |assembler| assembler.sse(Scalar::Add.of(rep), result, other),
                    |assembler| assembler.sse(merge_signs, result, other),
                )
            },
        );
    }

    /// Working in place keeps the result from waiting for whatever its register held before.
    pub(super) fn float_unary(&mut self, opcode: Opcode, mode: Option<u8>, result: Reg, value: Reg) {
        self.copy(Rep::F64, result, value);
        match mode {
            Some(mode) => self.code.op_byte(Size::Dword, opcode, result, result, mode),
            None => self.sse(opcode, result, result),
        }
    }

    pub(super) fn int_to_float(&mut self, to: Rep, from: Size, is_signed: bool, operands: &mut Operands) {
        let (result, value) = (operands.reg(), operands.reg());
        self.sse(opcodes::XORPS, result, result);
        let as_signed = |assembler: &mut Self| assembler.code.op(from, Scalar::FromInt.of(to), result, value);
        if is_signed {
            return as_signed(self);
        }
        let half = operands.reg();
        let with_top_bit = |assembler: &mut Self| {
            if (from, to) == (Size::Dword, Rep::F64) {
                // Every step is exact.
                let scratch = assembler.machine.float_scratch;
                as_signed(assembler);
                assembler.float_constant(to, scratch, 2f64.powi(32).to_bits());
                return assembler.sse(Scalar::Add.of(to), result, scratch);
            }
            // Halve it, keeping the lost bit so that it rounds the same way, and double the float.
            assembler.code.op(from, opcodes::LOAD, half, value);
            assembler.code.shift_immediate(from, Shift::Shr, half, 1);
            assembler
                .unless(Cc::ABOVE_OR_EQUAL, |assembler| assembler.code.alu_immediate(from, Alu::Or, half, 1));
            assembler.code.op(from, Scalar::FromInt.of(to), result, half);
            assembler.sse(Scalar::Add.of(to), result, result);
        };
        self.code.op(from, opcodes::TEST, value, value);
        self.either(Cc::SIGN, with_top_bit, as_signed);
    }

    fn compare_with_zero(&mut self, rep: Rep, value: Reg) {
        let zero = self.machine.float_scratch;
        self.sse(opcodes::XORPS, zero, zero);
        self.sse(opcodes::ucomis(rep), value, zero);
    }

    /// The processor gives the least integer for all that does not fit, and only that overflows when 1 is
    /// taken from it.
    pub(super) fn float_to_signed(&mut self, to: Size, from: Rep, result: Reg, value: Reg) {
        self.code.op(to, Scalar::TruncateToInt.of(from), result, value);
        self.code.alu_immediate(to, Alu::Cmp, result, 1);
        self.unless(Cc::OVERFLOW.is(false), |assembler| {
            assembler.compare_with_zero(from, value);
            assembler.either(
                Cc::PARITY,
                |assembler| assembler.code.load_immediate(result, 0),
                |assembler| {
                    assembler.unless(Cc::BELOW, |assembler| assembler.code.unary(to, opcodes::NOT, result))
                },
            );
        });
    }

    /// What fits a signed integer is done at once. Of the rest, negatives and NaN give zero, and the others
    /// are converted without their top bit.
    pub(super) fn float_to_unsigned(&mut self, to: Size, from: Rep, result: Reg, value: Reg) {
        let (scratch, top) = (self.machine.float_scratch, to.bits() - 1);
        let bias = -2f64.powi(top.into());
        let bias = if from == Rep::F32 { (bias as f32).to_bits().into() } else { bias.to_bits() };
        self.code.op(to, Scalar::TruncateToInt.of(from), result, value);
        self.code.op(to, opcodes::TEST, result, result);
        self.unless(Cc::SIGN.is(false), |assembler| {
            assembler.code.load_immediate(result, 0);
            assembler.compare_with_zero(from, value);
            assembler.unless(Cc::BELOW_OR_EQUAL, |assembler| {
                assembler.float_constant(from, scratch, bias);
                assembler.sse(Scalar::Add.of(from), scratch, value);
                assembler.code.op(to, Scalar::TruncateToInt.of(from), result, scratch);
                assembler.code.unary_byte(to, opcodes::BTC_IMMEDIATE, result, top);
                assembler.unless(Cc::ABOVE_OR_EQUAL, |assembler| {
                    assembler.code.alu_immediate(to, Alu::Or, result, -1)
                });
            });
        });
    }
}
