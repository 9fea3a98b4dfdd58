//! Arithmetic and conversions.

use springtail_codegen::{Operand, RegClass, RegSet, Rep};
use springtail_ir::{BinaryOp, ConvertOp, Inst, Narrow, Op, OverflowOp, UnaryOp, Value, WordSize};

use super::Patterns;
use crate::form::{Address, Base, Form, Input, Test, TwoAddress};
use crate::machine::{RAX, RCX, RDX};
use crate::opcodes::{self, Alu, Cc, Extended, Opcode, Scalar, Shift, Size};

const RAX_AND_RDX: RegSet = RegSet::of(&[RAX, RDX]);

pub(super) fn alu(op: BinaryOp) -> Option<Alu> {
    match op {
        BinaryOp::Add => Some(Alu::Add),
        BinaryOp::Sub => Some(Alu::Sub),
        BinaryOp::And => Some(Alu::And),
        BinaryOp::Or => Some(Alu::Or),
        BinaryOp::Xor => Some(Alu::Xor),
        _ => None,
    }
}

impl Patterns<'_, '_> {
    fn size(&self, value: Value) -> Size {
        Size::of(self.selector.rep(value))
    }

    /// The operands of a commutative operation, with a constant or a load on the right if there is one.
    #[inline]
    fn sorted(&self, x: Value, y: Value) -> (Value, Value) {
        let is_constant = |value| self.selector.number(value).is_some();
        if !is_constant(y) && (is_constant(x) || self.is_in_memory(x)) { (y, x) } else { (x, y) }
    }

    fn two_address(&mut self, op: TwoAddress, result: Value, x: Value, y: Value, is_commutative: bool) {
        let rep = self.selector.rep(result);
        let (x, y) = if is_commutative { self.sorted(x, y) } else { (x, y) };
        self.selector.add(Operand::def(result));
        self.selector.add(Operand::tied(x));
        let right = match self.immediate(y) {
            Some(immediate) if !rep.is_float() => Input::Immediate(immediate),
            _ => {
                self.input(y, if is_commutative { Operand::tied(y) } else { Operand::read(y) }, Operand::read)
            }
        };
        self.selector.finish(Form::Binary { op, rep, right });
    }

    pub(super) fn with_immediate(&mut self, op: Alu, result: Value, x: Value, immediate: i32) {
        // A 32-bit `and` clears the upper half, as a positive mask would.
        let rep = if op == Alu::And && immediate >= 0 { Rep::I32 } else { self.selector.rep(result) };
        let op = if op == Alu::Add { TwoAddress::Add } else { TwoAddress::Alu(op) };
        let form = Form::Binary { op, rep, right: Input::Immediate(immediate) };
        self.selector.node(form, [Operand::def(result), Operand::tied(x)]);
    }

    pub(super) fn integer_binary(&mut self, op: BinaryOp, result: Value, x: Value, y: Value) {
        use BinaryOp::*;
        let (x, y) = if op.is_commutative() { self.sorted(x, y) } else { (x, y) };
        let (size, number) = (self.size(result), self.selector.number(y));
        let exponent =
            number.filter(|&number| number > 0 && number.count_ones() == 1).map(|n| n.ilog2() as u8);
        if number.is_none() && matches!(op, Add | Sub) && self.carry(op, result, x, y) {
            return;
        }
        match (op, self.immediate(y), exponent) {
            (Add, Some(immediate), _) => self.add_immediate(result, x, immediate),
            (Sub, Some(immediate), _) if immediate != i32::MIN => self.add_immediate(result, x, -immediate),
            (Add, ..) => self.add(result, x, y),
            (Sub, ..) if self.selector.number(x) == Some(0) => self.in_place(opcodes::NEG, result, y),
            (Xor, Some(-1), _) => self.in_place(opcodes::NOT, result, x),
            (And, Some(0xff), _) => self.extend(Narrow::U8, result, x),
            (And, Some(0xffff), _) => self.extend(Narrow::U16, result, x),
            (And, ..) if number == Some(0xffff_ffff) => self.extend(Narrow::U32, result, x),
            (And, Some(mask), _) => self.with_immediate(Alu::And, result, x, mask),
            (Mul, _, Some(count)) => self.shift_by(Shift::Shl, result, x, count),
            (Mul, Some(factor @ (3 | 5 | 9)), _) => self.lea(result, x, (x, (factor - 1).ilog2() as u8), 0),
            (Mul, ..) => self.multiply(result, x, y),
            (SMulHigh, ..) => self.wide_multiply(opcodes::IMUL_WIDE, Operand::def(result).fixed(RDX), x, y),
            (UMulHigh, ..) => self.wide_multiply(opcodes::MUL_WIDE, Operand::def(result).fixed(RDX), x, y),
            (UDiv, _, Some(count)) => self.shift_by(Shift::Shr, result, x, count),
            (URem, Some(divisor), Some(_)) => self.with_immediate(Alu::And, result, x, divisor - 1),
            (SDiv | UDiv | SRem | URem, ..) => {
                let (is_signed, is_remainder) = (matches!(op, SDiv | SRem), matches!(op, SRem | URem));
                let may_be = |special: i64| number.is_none_or(|number| number == special);
                let (may_be_zero, may_be_minus_one) = (may_be(0), is_signed && may_be(-1));
                self.selector.add(Operand::def(result).fixed(if is_remainder { RDX } else { RAX }));
                self.selector.add(Operand::shared(x).fixed(RAX));
                self.selector.add(Operand::read(y));
                let form = Form::Divide { size, is_signed, is_remainder, may_be_zero, may_be_minus_one };
                self.selector.finish_clobbering(form, RAX_AND_RDX);
            }
            (Shl, ..) => self.shift(Shift::Shl, result, x, y),
            (SShr, ..) => self.shift(Shift::Sar, result, x, y),
            (UShr, ..) => self.shift(Shift::Shr, result, x, y),
            (Rotl, ..) => self.shift(Shift::Rol, result, x, y),
            (Rotr, ..) => self.shift(Shift::Ror, result, x, y),
            _ => {
                let alu = alu(op).expect("the verifier allows no other operation on integers");
                self.two_address(TwoAddress::Alu(alu), result, x, y, op.is_commutative());
            }
        }
    }

    /// Matches `x + carry` and `x - borrow` straight after the operation that gives the flag. Making a
    /// constant could change the flags, so `x` must not be one.
    fn carry(&mut self, op: BinaryOp, result: Value, x: Value, flag: Value) -> bool {
        let is_unsigned =
            |owner| matches!(self.selector.inst(owner).op, Op::Overflow(OverflowOp::UAdd | OverflowOp::USub));
        let owner = self.selector.adjacent_overflow(flag).filter(|&owner| is_unsigned(owner));
        let Some(owner) = owner.filter(|_| !self.selector.inst(x).op.is_constant()) else { return false };
        self.selector.cover(owner);
        self.overflow(owner);
        self.with_immediate(if op == BinaryOp::Add { Alu::Adc } else { Alu::Sbb }, result, x, 0);
        true
    }

    fn add_immediate(&mut self, result: Value, x: Value, immediate: i32) {
        match self.selector.foldable(x) {
            Some(Inst { op: Op::Binary(BinaryOp::Add), args: [a, b, _], .. })
                if [a, b].iter().all(|&term| self.selector.number(term).is_none()) =>
            {
                let (base, index) = self.base_and_index(a, b).unwrap_or((a, (b, 0)));
                self.lea(result, base, index, immediate);
            }
            _ => self.with_immediate(Alu::Add, result, x, immediate),
        }
    }

    fn add(&mut self, result: Value, x: Value, y: Value) {
        match self.base_and_index(x, y) {
            Some((base, index)) => self.lea(result, base, index, 0),
            None => self.two_address(TwoAddress::Add, result, x, y, true),
        }
    }

    fn base_and_index(&self, x: Value, y: Value) -> Option<(Value, (Value, u8))> {
        self.scaled(y).map(|index| (x, index)).or_else(|| Some((y, self.scaled(x)?)))
    }

    fn lea(&mut self, result: Value, base: Value, (index, shift): (Value, u8), offset: i32) {
        let address = Address { base: Base::Operand, shift: Some(shift), offset, may_fault: false };
        let form = Form::Lea { size: self.size(result), address };
        self.selector.node(form, [Operand::def(result), Operand::shared(base), Operand::shared(index)]);
    }

    /// A multiplication that leaves the overflow flag as a signed one should.
    fn multiply(&mut self, result: Value, x: Value, y: Value) {
        let (x, y) = self.sorted(x, y);
        let Some(factor) = self.immediate(y) else {
            return self.two_address(TwoAddress::Multiply, result, x, y, true);
        };
        self.selector.add(Operand::def(result));
        let left = self.input(x, Operand::shared(x), Operand::shared);
        self.selector.finish(Form::MultiplyBy { size: self.size(result), left, factor });
    }

    fn wide_multiply(&mut self, op: Extended, result: Operand, x: Value, y: Value) {
        // A constant is as cheap to make in rax as anywhere.
        let (y, x) = self.sorted(x, y);
        self.selector.add(result);
        self.selector.add(Operand::shared(x).fixed(RAX));
        self.selector.add(Operand::read(y).or_slot());
        self.selector.finish_clobbering(Form::WideMultiply { op, size: self.size(x) }, RAX_AND_RDX);
    }

    fn shift_by(&mut self, op: Shift, result: Value, x: Value, count: u8) {
        let form = Form::Shift { op, size: self.size(result), count: Some(count), is_bmi: false };
        self.selector.node(form, [Operand::def(result), Operand::tied(x)]);
    }

    fn shift(&mut self, op: Shift, result: Value, x: Value, mut count: Value) {
        let size = self.size(result);
        let mask = i64::from(size.bits() - 1);
        if let Some(count) = self.selector.number(count) {
            return self.shift_by(op, result, x, (count & mask) as u8);
        }
        // The processor masks the count itself.
        if let Some(Inst { op: Op::Binary(BinaryOp::And), args: [inner, bits, _], .. }) =
            self.selector.foldable(count)
            && self.selector.number(bits).is_some_and(|bits| bits & mask == mask)
        {
            count = inner;
        }
        let (count, is_bmi) =
            (self.selector.unextended(count), self.target.features.bmi && op.by_register().is_some());
        let inputs = match is_bmi {
            true => [Operand::shared(x).or_slot(), Operand::shared(count)],
            false => [Operand::tied(x), Operand::read(count).fixed(RCX)],
        };
        self.selector.node(
            Form::Shift { op, size, count: None, is_bmi },
            [Operand::def(result), inputs[0], inputs[1]],
        );
    }

    /// Selects the arithmetic of an overflow operation, and gives the condition that is its flag.
    pub(super) fn overflow(&mut self, result: Value) -> Cc {
        use OverflowOp::*;
        let Inst { op: Op::Overflow(op), args: [x, y, _], .. } = self.selector.inst(result) else {
            unreachable!("only an overflow operation has a flag")
        };
        match op {
            SAdd | UAdd => self.two_address(TwoAddress::Alu(Alu::Add), result, x, y, true),
            SSub | USub => self.two_address(TwoAddress::Alu(Alu::Sub), result, x, y, false),
            SMul => self.multiply(result, x, y),
            UMul => self.wide_multiply(opcodes::MUL_WIDE, Operand::def(result).fixed(RAX), x, y),
        }
        if matches!(op, UAdd | USub) { Cc::BELOW } else { Cc::OVERFLOW }
    }

    pub(super) fn overflow_with_flag(&mut self, result: Value) {
        let (cc, flag) = (self.overflow(result), Value::new(result.index() + 1));
        if self.selector.is_needed(flag) {
            self.selector.node(Form::Set(Test::Flags(cc)), [self.bytewise(Operand::def(flag))]);
        }
    }

    pub(super) fn float_binary(&mut self, op: BinaryOp, result: Value, x: Value, y: Value) {
        let (op, right) = match op {
            BinaryOp::Add => return self.two_address(TwoAddress::Float(Scalar::Add), result, x, y, true),
            BinaryOp::Sub => return self.two_address(TwoAddress::Float(Scalar::Sub), result, x, y, false),
            BinaryOp::Mul => return self.two_address(TwoAddress::Float(Scalar::Mul), result, x, y, true),
            BinaryOp::Div => return self.two_address(TwoAddress::Float(Scalar::Div), result, x, y, false),
            BinaryOp::Min => (TwoAddress::Extreme(Scalar::Min), Operand::tied(y)),
            BinaryOp::Max => (TwoAddress::Extreme(Scalar::Max), Operand::tied(y)),
            _ => (TwoAddress::Copysign, Operand::read(y)),
        };
        let form = Form::Binary { op, rep: self.selector.rep(result), right: Input::Operand };
        self.selector.node(form, [Operand::def(result), Operand::tied(x), right]);
    }

    fn in_place(&mut self, op: Extended, result: Value, x: Value) {
        self.selector
            .node(Form::InPlace { op, size: self.size(result) }, [Operand::def(result), Operand::tied(x)]);
    }

    fn one_instruction(&mut self, opcode: Opcode, result: Value, x: Value) {
        self.selector.add(Operand::def(result));
        let input = self.input(x, Operand::shared(x), Operand::shared);
        self.selector.finish(Form::Unary { opcode, size: self.size(result), input });
    }

    /// Extends the low bits of `x`, which come first in its slot too.
    fn extend(&mut self, narrow: Narrow, result: Value, x: Value) {
        let rep = self.selector.rep(result);
        self.selector.add(Operand::def(result));
        // A load must keep its size, or it might not fault where it should.
        let loaded = self.load_kind(x).map(|kind| kind.map_or(self.selector.rep(x).bytes(), Narrow::bytes));
        let input = if loaded == Some(narrow.bytes()) {
            self.absorb_load(x, Operand::shared)
        } else {
            let operand = Operand::shared(x).or_slot();
            self.selector.add(if narrow.bytes() == 1 { self.bytewise(operand) } else { operand });
            Input::Operand
        };
        self.selector.finish(Form::Load { rep, narrow: Some(narrow), input });
    }

    pub(super) fn unary(&mut self, op: UnaryOp, result: Value, x: Value) {
        use UnaryOp::*;
        let (rep, size, features) = (self.selector.rep(x), self.size(x), self.target.features);
        // The low two bits choose the direction, and the fourth keeps "inexact" quiet.
        let round =
            |direction: u8| Form::FloatUnary { opcode: opcodes::round(rep), mode: Some(8 | direction) };
        let form = match op {
            Neg | Abs if rep.is_float() => Form::Sign { rep, is_negation: op == Neg },
            Neg | Abs => return self.in_place(opcodes::NEG, result, x),
            Not => return self.in_place(opcodes::NOT, result, x),
            Clz if features.lzcnt => return self.one_instruction(opcodes::LZCNT, result, x),
            Ctz if features.bmi => return self.one_instruction(opcodes::TZCNT, result, x),
            Popcnt => return self.one_instruction(opcodes::POPCNT, result, x),
            Clz | Ctz => Form::ScanBits { size, is_leading: op == Clz },
            Bswap => Form::ByteSwap { size },
            Sext8 => return self.extend(Narrow::I8, result, x),
            Sext16 => return self.extend(Narrow::I16, result, x),
            Zext8 => return self.extend(Narrow::U8, result, x),
            Zext16 => return self.extend(Narrow::U16, result, x),
            Sqrt => Form::FloatUnary { opcode: Scalar::Sqrt.of(rep), mode: None },
            Nearest => round(0),
            Floor => round(1),
            Ceil => round(2),
            Trunc => round(3),
        };
        self.selector.node(form, [Operand::def(result), Operand::tied(x)]);
    }

    pub(super) fn convert(&mut self, op: ConvertOp, result: Value, x: Value) {
        use ConvertOp::*;
        let (to, from) = (self.selector.rep(result), self.selector.rep(x));
        let form = match op {
            Sext => {
                return match self.selector.foldable(x) {
                    Some(Inst { op: Op::Convert(Wrap), args, .. }) if self.load_kind(args[0]).is_none() => {
                        self.extend(Narrow::I32, result, args[0])
                    }
                    _ => self.extend(Narrow::I32, result, x),
                };
            }
            Wrap => {
                let form = Form::Load { rep: Rep::I32, narrow: None, input: Input::Operand };
                return self.selector.node(form, [Operand::def(result), Operand::shared(x).or_slot()]);
            }
            Bitcast if to.is_float() => {
                Form::Unary { opcode: opcodes::MOVD_IN, size: Size::of(to), input: Input::Operand }
            }
            Bitcast => Form::BitsOfFloat { size: Size::of(to) },
            Promote | Demote => {
                let form = Form::FloatUnary { opcode: Scalar::Resize.of(from), mode: None };
                return self.selector.node(form, [Operand::def(result), Operand::tied(x)]);
            }
            FloatToSigned | FloatToUnsigned => {
                Form::FloatToInt { to: Size::of(to), from, is_signed: op == FloatToSigned }
            }
            SignedToFloat => Form::IntToFloat { to, from: Size::of(from), is_signed: true },
            // The zeros above it make it a positive 64-bit number.
            UnsignedToFloat if from == Rep::I32 && self.target.word == WordSize::Bits64 => {
                Form::IntToFloat { to, from: Size::Qword, is_signed: true }
            }
            UnsignedToFloat => {
                let form = Form::IntToFloat { to, from: Size::of(from), is_signed: false };
                return self
                    .selector
                    .node(form, [Operand::def(result), Operand::read(x), Operand::temp(RegClass::Int)]);
            }
            Zext | ToRef | FromRef | MakeImmediate | ImmediateBits => unreachable!("{op:?} is a copy"),
        };
        self.selector.node(form, [Operand::def(result), Operand::shared(x)]);
    }
}
