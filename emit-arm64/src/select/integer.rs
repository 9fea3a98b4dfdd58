//! Integer arithmetic, with its immediates, its shifted and extended operands, and its bit fields.

use springtail_codegen::Rep;
use springtail_ir::{BinaryOp, ConvertOp, Op, UnaryOp, Value};

use super::{Patterns, ZERO_REGISTER};
use crate::encode::{Arithmetic, Extend, Logical, Shift, bit_field, unsigned, width, with};
use crate::form::{Division, Form};
use crate::immediate::{Constant, two_additions};
use crate::registers::ZERO;

impl Patterns<'_, '_> {
    pub(super) fn unary(&mut self, op: UnaryOp, rep: Rep, result: Value, x: Value) {
        let word = match op {
            UnaryOp::Neg => {
                let (x, shift, amount) = self.shifted(x, false);
                let word = Arithmetic::Sub.shifted(rep, shift, amount);
                return self.instruction(word, result, [ZERO_REGISTER, x]);
            }
            UnaryOp::Not => return self.not(rep, result, x),
            UnaryOp::Ctz => {
                let reversed = self.fresh(rep);
                self.instruction(word!(rep => rbit w0, w0), reversed, [x]);
                return self.unary(UnaryOp::Clz, rep, result, reversed);
            }
            UnaryOp::Popcnt => return self.sequence(Form::Popcnt(rep), result, [x]),
            UnaryOp::Clz => word!(rep => clz w0, w0),
            UnaryOp::Bswap if rep == Rep::I32 => word!(rev w0, w0),
            UnaryOp::Bswap => word!(rev x0, x0),
            UnaryOp::Sext8 => bit_field(rep, true, 7, 0),
            UnaryOp::Sext16 => bit_field(rep, true, 15, 0),
            UnaryOp::Zext8 => bit_field(Rep::I32, false, 7, 0),
            UnaryOp::Zext16 => bit_field(Rep::I32, false, 15, 0),
            _ => unreachable!("{op:?} takes no integer"),
        };
        self.instruction(word, result, [x]);
    }

    pub(super) fn binary(&mut self, op: BinaryOp, rep: Rep, result: Value, x: Value, y: Value) {
        use BinaryOp::*;
        let (x, y) = if op.is_commutative() && self.prefers_swapped(x, y) { (y, x) } else { (x, y) };
        match op {
            Add => self.sum(Arithmetic::Add, rep, result, x, y),
            Sub => self.sum(Arithmetic::Sub, rep, result, x, y),
            Mul => self.multiply(rep, result, x, y),
            SMulHigh | UMulHigh => self.multiply_high(op == SMulHigh, rep, result, x, y),
            SDiv | UDiv | SRem | URem => self.divide(op, rep, result, x, y),
            And => self.and(rep, result, x, y),
            Or => self.logical(Logical::Or, rep, result, x, y),
            Xor if self.number(y) == Some(-1) => self.not(rep, result, x),
            Xor => self.logical(Logical::Xor, rep, result, x, y),
            Shl | SShr | UShr | Rotl | Rotr => match self.number(y) {
                Some(count) => self.shift_by_constant(op, rep, result, x, count as u32 % width(rep)),
                None => self.shift(op, rep, result, x, y),
            },
            Div | Min | Max | Copysign => unreachable!("{op:?} takes no integer"),
        }
    }

    /// Whether `x` would gain more than `y` from being the last operand.
    #[inline]
    pub(super) fn prefers_swapped(&self, x: Value, y: Value) -> bool {
        let gain = |value: Value| match self.selector.inst(value).op {
            Op::Const(_) => 2,
            Op::Binary(BinaryOp::Shl | BinaryOp::SShr | BinaryOp::UShr | BinaryOp::Mul | BinaryOp::Xor)
            | Op::Unary(_)
            | Op::Convert(ConvertOp::Sext) => u8::from(self.selector.has_one_use(value)),
            _ => 0,
        };
        gain(x) > gain(y)
    }

    /// An addition or subtraction that leaves the flags alone.
    pub(super) fn sum(&mut self, op: Arithmetic, rep: Rep, result: Value, x: Value, y: Value) {
        let is_add = op == Arithmetic::Add;
        if let Some(number) = self.number(y) {
            if op.immediate(rep, number).is_none()
                && Constant::new(unsigned(rep, number)).length() > 1
                && let Some([high, low]) =
                    two_additions(rep, if is_add { number } else { number.wrapping_neg() })
            {
                let partial = self.fresh(rep);
                self.instruction(high, partial, [x]);
                return self.instruction(low, result, [partial]);
            }
        } else if let Some((Op::Binary(BinaryOp::Mul), a, b)) = self.foldable(y)
            && self.shifted(y, false).0 == y
        {
            let word =
                if is_add { word!(rep => madd w0, w0, w0, w0) } else { word!(rep => msub w0, w0, w0, w0) };
            return self.instruction(word, result, [a, b, self.or_zero(x)]);
        }
        self.arithmetic(op, rep, result, x, y);
    }

    /// One addition or subtraction. One that sets the flags needs no `result`.
    pub(super) fn arithmetic(&mut self, op: Arithmetic, rep: Rep, result: Value, x: Value, y: Value) {
        if let Some(word) = self.number(y).and_then(|number| op.immediate(rep, number)) {
            self.instruction(discarding(word, result), result, [x]);
        } else if let Some((y, extend, amount)) = self.extended(y) {
            self.instruction(discarding(op.extended(rep, extend, amount), result), result, [x, y]);
        } else {
            let (y, shift, amount) = self.shifted(y, false);
            self.instruction(
                discarding(op.shifted(rep, shift, amount), result),
                result,
                [self.or_zero(x), y],
            );
        }
    }

    /// One bitwise operation. One that sets the flags needs no `result`.
    pub(super) fn logical(&mut self, op: Logical, rep: Rep, result: Value, x: Value, y: Value) {
        if let Some(word) = self.number(y).and_then(|number| op.immediate(rep, number as u64)) {
            return self.instruction(discarding(word, result), result, [x]);
        }
        let flipped = match (self.foldable(y), self.with_constant(BinaryOp::Xor, y)) {
            (Some((Op::Unary(UnaryOp::Not), inner, _)), _) | (_, Some((inner, -1))) => Some(inner),
            _ => None,
        };
        let (y, shift, amount) = self.shifted(flipped.unwrap_or(y), true);
        let word = op.shifted(rep, shift, amount, flipped.is_some());
        self.instruction(discarding(word, result), result, [x, self.or_zero(y)]);
    }

    fn not(&mut self, rep: Rep, result: Value, x: Value) {
        let (x, shift, amount) = self.shifted(x, true);
        self.instruction(Logical::Or.shifted(rep, shift, amount, true), result, [ZERO_REGISTER, x]);
    }

    fn and(&mut self, rep: Rep, result: Value, x: Value, y: Value) {
        if let Some(length) = self.number(y).and_then(|mask| low_ones(rep, mask))
            && let (x, shift @ (Shift::Right | Shift::SignedRight), start) = self.shifted(x, false)
            && (shift == Shift::Right || start + length <= width(rep))
        {
            let top = (start + length).min(width(rep)) - 1;
            return self.instruction(bit_field(rep, false, top, start as i32), result, [x]);
        }
        self.logical(Logical::And, rep, result, x, y);
    }

    /// `value` as another that is shifted by a constant, which may be 0.
    #[inline]
    pub(super) fn shifted(&self, value: Value, may_rotate: bool) -> (Value, Shift, u32) {
        let unshifted = (value, Shift::Left, 0);
        let Some((Op::Binary(op), x, y)) = self.foldable(value) else { return unshifted };
        let Some(number) = self.number(y) else { return unshifted };
        let (rep, count) = (self.rep(value), number as u32);
        let (shift, count) = match op {
            BinaryOp::Shl => (Shift::Left, count),
            BinaryOp::UShr => (Shift::Right, count),
            BinaryOp::SShr => (Shift::SignedRight, count),
            BinaryOp::Rotr if may_rotate => (Shift::RotateRight, count),
            BinaryOp::Rotl if may_rotate => (Shift::RotateRight, count.wrapping_neg()),
            BinaryOp::Mul if unsigned(rep, number).is_power_of_two() => {
                (Shift::Left, number.trailing_zeros())
            }
            _ => return unshifted,
        };
        (x, shift, count % width(rep))
    }

    /// `value` as the low bits of another, extended and then shifted left.
    #[inline]
    fn extended(&self, value: Value) -> Option<(Value, Extend, u32)> {
        let (value, Shift::Left, amount @ ..=Extend::MAX_SHIFT) = self.shifted(value, false) else {
            return None;
        };
        let (op, x, y) = self.foldable(value)?;
        let extend = match op {
            Op::Convert(ConvertOp::Sext) if self.rep(x) == Rep::I32 => Extend::I32,
            Op::Unary(UnaryOp::Sext8) => Extend::I8,
            Op::Unary(UnaryOp::Sext16) => Extend::I16,
            Op::Unary(UnaryOp::Zext8) => Extend::U8,
            Op::Unary(UnaryOp::Zext16) => Extend::U16,
            Op::Binary(BinaryOp::And) if self.number(y) == Some(0xff) => Extend::U8,
            Op::Binary(BinaryOp::And) if self.number(y) == Some(0xffff) => Extend::U16,
            _ => return None,
        };
        Some((x, extend, amount))
    }

    fn shift(&mut self, op: BinaryOp, rep: Rep, result: Value, x: Value, mut count: Value) {
        // The processor masks the count itself.
        let mask = i64::from(width(rep) - 1);
        if let Some((unmasked, _)) = self.with_constant(BinaryOp::And, count).filter(|it| it.1 & mask == mask)
        {
            count = unmasked;
        }
        if op == BinaryOp::Rotl {
            let negated = self.fresh(rep);
            self.unary(UnaryOp::Neg, rep, negated, count);
            count = negated;
        }
        let word = match op {
            BinaryOp::Shl => word!(rep => lslv w0, w0, w0),
            BinaryOp::SShr => word!(rep => asrv w0, w0, w0),
            BinaryOp::UShr => word!(rep => lsrv w0, w0, w0),
            _ => word!(rep => rorv w0, w0, w0),
        };
        self.instruction(word, result, [x, count]);
    }

    fn shift_by_constant(&mut self, op: BinaryOp, rep: Rep, result: Value, x: Value, count: u32) {
        let bits = width(rep);
        match op {
            BinaryOp::Shl => {
                let masked = self.with_constant(BinaryOp::And, x);
                let (x, is_signed, length) = match self.foldable(x) {
                    Some((Op::Convert(ConvertOp::Sext), inner, _)) => (inner, true, width(self.rep(inner))),
                    _ => masked
                        .and_then(|(inner, mask)| Some((inner, false, low_ones(rep, mask)?)))
                        .unwrap_or((x, false, bits)),
                };
                let word = bit_field(rep, is_signed, length.min(bits - count) - 1, -(count as i32));
                self.instruction(word, result, [x]);
            }
            BinaryOp::SShr | BinaryOp::UShr => {
                let (x, left) = match self.shifted(x, false) {
                    (inner, Shift::Left, left) => (inner, left),
                    _ => (x, 0),
                };
                let word = bit_field(rep, op == BinaryOp::SShr, bits - 1 - left, count as i32 - left as i32);
                self.instruction(word, result, [x]);
            }
            _ => {
                let count = if op == BinaryOp::Rotl { (bits - count) % bits } else { count };
                let word = match rep {
                    Rep::I32 => word!(extr w0, w0, w0, count),
                    _ => word!(extr x0, x0, x0, count),
                };
                self.instruction(word, result, [x, x]);
            }
        }
    }

    fn multiply(&mut self, rep: Rep, result: Value, x: Value, y: Value) {
        match self.number(y).map(|factor| unsigned(rep, factor)) {
            Some(factor) if factor.is_power_of_two() => {
                self.shift_by_constant(BinaryOp::Shl, rep, result, x, factor.ilog2())
            }
            Some(factor @ 1..) if (factor - 1).is_power_of_two() => {
                self.instruction(Arithmetic::Add.shifted(rep, Shift::Left, factor.ilog2()), result, [x, x])
            }
            _ => self.instruction(word!(rep => madd w0, w0, w0, wzr), result, [x, y]),
        }
    }

    fn multiply_high(&mut self, is_signed: bool, rep: Rep, result: Value, x: Value, y: Value) {
        if rep == Rep::I64 {
            let word = if is_signed { word!(smulh x0, x0, x0) } else { word!(umulh x0, x0, x0) };
            return self.instruction(word, result, [x, y]);
        }
        let product = self.fresh(Rep::I64);
        let word = if is_signed { word!(smull x0, w0, w0) } else { word!(umull x0, w0, w0) };
        self.instruction(word, product, [x, y]);
        self.instruction(word!(lsr x0, x0, 32), result, [product]);
    }

    fn divide(&mut self, op: BinaryOp, rep: Rep, result: Value, x: Value, y: Value) {
        let is_signed = matches!(op, BinaryOp::SDiv | BinaryOp::SRem);
        let is_remainder = matches!(op, BinaryOp::SRem | BinaryOp::URem);
        let divisor = self.number(y);
        if !is_signed
            && let Some(power) =
                divisor.map(|it| unsigned(rep, it)).filter(|&it| it > 1 && it.is_power_of_two())
        {
            let bits = power.ilog2();
            let (top, shift) = if is_remainder { (bits - 1, 0) } else { (width(rep) - 1, bits as i32) };
            return self.instruction(bit_field(rep, false, top, shift), result, [x]);
        }
        let checks_zero = divisor.is_none_or(|divisor| divisor == 0);
        let checks_overflow = op == BinaryOp::SDiv && divisor.is_none_or(|divisor| divisor == -1);
        let division = Division { rep, is_signed, is_remainder, checks_zero, checks_overflow };
        self.sequence(Form::Divide(division), result, [x, y]);
    }
}

/// Has `word` write to the zero register if there is no `result`.
#[inline]
fn discarding(word: u32, result: Value) -> u32 {
    if result == Value::NONE { with(word, [ZERO]) } else { word }
}

/// How many ones `mask` has, if it has some and they are its lowest bits.
fn low_ones(rep: Rep, mask: i64) -> Option<u32> {
    let mask = unsigned(rep, mask);
    (mask != 0 && mask & mask.wrapping_add(1) == 0).then(|| mask.count_ones())
}
