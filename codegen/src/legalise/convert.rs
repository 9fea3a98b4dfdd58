//! Conversions to and from pairs. Those with floats round once, as a single instruction would.

use springtail_ir::{BinaryOp, Condition, ConvertOp, Inst, Op, Type, UnaryOp, Value};

use super::Splitter;
use super::halves::{Half, Pair};
use BinaryOp::*;
use ConvertOp::*;

/// What one unit of the high half is worth.
const HIGH_UNIT: f64 = (1u64 << 32) as f64;

/// The low bits of a 64-bit integer that an `f64` may have no room for.
const SPARE_BITS: u32 = (1 << (64 - f64::MANTISSA_DIGITS)) - 1;

/// The high half of 2^53, up to which every integer is an `f64`.
const EXACT_LIMIT: u32 = 1 << (f64::MANTISSA_DIGITS - 32);

impl Splitter<'_> {
    pub(super) fn convert(&mut self, op: ConvertOp, to: Type, x: Value) -> Value {
        self.new.push(Inst::new(Op::Convert(op), Some(to), [x]))
    }

    fn convert_half(&mut self, op: ConvertOp, to: Type, x: Half) -> Value {
        let x = self.value(x);
        self.convert(op, to, x)
    }

    pub(super) fn float(&mut self, number: f64) -> Value {
        self.new.constant(Op::Const(number.to_bits()), Type::F64)
    }

    fn float_unary(&mut self, op: UnaryOp, x: Value) -> Value {
        self.new.push(Inst::new(Op::Unary(op), Some(Type::F64), [x]))
    }

    pub(super) fn float_binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Value {
        self.new.push(Inst::new(Op::Binary(op), Some(Type::F64), [x, y]))
    }

    pub(super) fn convert_to_pair(&mut self, op: ConvertOp, old: Value) -> Pair {
        let (Inst { op: source, ty, .. }, x) = (*self.old.inst(old), self.new.operand(old));
        match (op, source) {
            (Sext | Zext, _) => {
                let low = match (source, ty) {
                    (Op::Const(_), _) | (_, Some(Type::I32)) => self.half(old),
                    _ => Half::Value(self.convert(Wrap, Type::I32, x)),
                };
                if op == Sext { Pair::signed(low) } else { Pair::unsigned(low) }
            }
            (FloatToSigned | FloatToUnsigned, _) => {
                let x = if ty == Some(Type::F32) { self.convert(Promote, Type::F64, x) } else { x };
                self.f64_to_pair(op, x)
            }
            (Bitcast, Op::Const(bits)) => Pair::known(bits),
            (Bitcast, _) => self.unpack(x),
            _ => unreachable!("{op:?} gives no i64"),
        }
    }

    pub(super) fn convert_from_pair(&mut self, op: ConvertOp, x: Pair, to: Type) -> Value {
        match (op, to) {
            (Wrap, Type::I32) => self.value(x.low),
            (Wrap, _) => self.convert_half(Zext, to, x.low),
            (Bitcast, _) => self.pack(x),
            (_, Type::F64) => self.pair_to_f64(op, x),
            (SignedToFloat, _) if x.fits_signed() => self.convert_half(op, to, x.low),
            _ => {
                let exact = self.round_to_odd(op, x);
                let exact = self.pair_to_f64(op, exact);
                self.convert(Demote, to, exact)
            }
        }
    }

    /// Each half converts exactly, and so does the product. Only the sum rounds.
    pub(super) fn pair_to_f64(&mut self, op: ConvertOp, x: Pair) -> Value {
        if let Some(bits) = x.bits() {
            return self.float(if op == SignedToFloat { bits as i64 as f64 } else { bits as f64 });
        }
        if op == SignedToFloat && x.fits_signed() {
            return self.convert_half(op, Type::F64, x.low);
        }
        let low = self.half_to_f64(UnsignedToFloat, x.low);
        if x.fits_unsigned() {
            return low;
        }
        let high = self.worth_of_high(op, x.high);
        self.float_binary(Add, high, low)
    }

    /// An unsigned half is moved into the signed range and back. That takes no branch, where a processor
    /// converts only signed integers.
    fn half_to_f64(&mut self, op: ConvertOp, x: Half) -> Value {
        const MIDDLE: u32 = 1 << 31;
        if op == SignedToFloat {
            return self.convert_half(op, Type::F64, x);
        }
        let lowered = self.binary(Xor, x, MIDDLE);
        let (lowered, middle) =
            (self.convert_half(SignedToFloat, Type::F64, lowered), self.float(MIDDLE.into()));
        self.float_binary(Add, lowered, middle)
    }

    fn worth_of_high(&mut self, op: ConvertOp, high: Half) -> Value {
        let (high, unit) = (self.half_to_f64(op, high), self.float(HIGH_UNIT));
        self.float_binary(Mul, high, unit)
    }

    /// An integer that an `f64` holds exactly, and that rounds to the same `f32` as `x`. A large one loses its
    /// spare bits, and sets the bit above them if any was set. That bit lies far below those that an `f32`
    /// keeps, so all it does is break a tie the right way.
    fn round_to_odd(&mut self, op: ConvertOp, x: Pair) -> Pair {
        let spare = self.binary(And, x.low, SPARE_BITS);
        let carried = self.binary(Add, spare, SPARE_BITS);
        let sticky = self.binary(Or, x.low, carried);
        let rounded = self.binary(And, sticky, !SPARE_BITS);
        let below_zero = if op == SignedToFloat { EXACT_LIMIT } else { 0 };
        let from_least = self.binary(Add, x.high, below_zero);
        let is_exact = self.compare(Condition::ULt, from_least, below_zero + EXACT_LIMIT);
        Pair { low: self.select(is_exact, x.low, rounded), high: x.high }
    }

    /// The high half is x / 2^32, rounded down, and the low half is what that leaves, which is exact. If the
    /// high half saturates, what is left is out of range on the same side, so the low half saturates too.
    fn f64_to_pair(&mut self, op: ConvertOp, x: Value) -> Pair {
        // Rounding towards zero is rounding down, for all that an unsigned result can hold.
        let is_signed = op == FloatToSigned;
        let whole = if is_signed { self.float_unary(UnaryOp::Trunc, x) } else { x };
        let scale = self.float(HIGH_UNIT.recip());
        let units = self.float_binary(Mul, whole, scale);
        let units = if is_signed { self.float_unary(UnaryOp::Floor, units) } else { units };
        let high = Half::Value(self.convert(op, Type::I32, units));
        let taken = self.worth_of_high(if is_signed { SignedToFloat } else { UnsignedToFloat }, high);
        let left = self.float_binary(Sub, whole, taken);
        Pair { low: Half::Value(self.convert(FloatToUnsigned, Type::I32, left)), high }
    }
}
