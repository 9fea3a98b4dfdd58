//! Arithmetic on pairs, but for division.

use springtail_ir::{BinaryOp, Condition, Inst, Op, OverflowOp, Type, UnaryOp, Value};

use super::Splitter;
use super::halves::Half::{self, Known};
use super::halves::Pair;
use BinaryOp::*;

impl Splitter<'_> {
    pub(super) fn wide_unary(&mut self, op: UnaryOp, x: Pair) -> Pair {
        use UnaryOp::*;
        match op {
            Neg => self.wide_binary(Sub, Pair::known(0), x),
            Not => self.wide_binary(Xor, x, Pair::known(u64::MAX)),
            Clz | Ctz => {
                let (near, far) = if op == Clz { (x.high, x.low) } else { (x.low, x.high) };
                let (in_near, in_far) = (self.unary(op, near), self.unary(op, far));
                let beyond = self.binary(Add, in_far, 32);
                Pair::unsigned(self.select(near, in_near, beyond))
            }
            Popcnt => {
                let (low, high) = (self.unary(op, x.low), self.unary(op, x.high));
                Pair::unsigned(self.binary(Add, low, high))
            }
            Bswap => Pair { low: self.unary(op, x.high), high: self.unary(op, x.low) },
            Sext8 | Sext16 => Pair::signed(self.unary(op, x.low)),
            Zext8 | Zext16 => Pair::unsigned(self.unary(op, x.low)),
            Abs | Sqrt | Ceil | Floor | Trunc | Nearest => unreachable!("{op:?} takes a float"),
        }
    }

    pub(super) fn wide_binary(&mut self, op: BinaryOp, x: Pair, y: Pair) -> Pair {
        match op {
            And | Or | Xor => {
                Pair { low: self.binary(op, x.low, y.low), high: self.binary(op, x.high, y.high) }
            }
            Add | Mul if x.bits().is_some() && y.bits().is_none() => self.wide_binary(op, y, x),
            Add | Sub => self.add_or_subtract(op, x, y),
            Mul => self.multiply(x, y),
            UMulHigh => self.unsigned_high_product(x, y),
            SMulHigh => self.signed_high_product(x, y),
            UDiv | URem => self.divide_unsigned(op, x, y),
            SDiv | SRem => self.divide_signed(op, x, y),
            Shl | SShr | UShr => self.shift(op, x, y.low),
            Rotl => self.rotate_left(x, y.low),
            Rotr => {
                let count = self.unary(UnaryOp::Neg, y.low);
                self.rotate_left(x, count)
            }
            Div | Min | Max | Copysign => unreachable!("{op:?} takes floats"),
        }
    }

    pub(super) fn wide_overflow(&mut self, op: OverflowOp, x: Pair, y: Pair) -> (Pair, Half) {
        use OverflowOp::*;
        let plain = match op {
            SAdd | UAdd => Add,
            SSub | USub => Sub,
            SMul | UMul => Mul,
        };
        let result = self.wide_binary(plain, x, y);
        let flag = match op {
            UAdd => self.wide_compare(Condition::ULt, result, y),
            USub => self.wide_compare(Condition::ULt, x, y),
            // The sign changes from that of `x`, though `y` should have pushed it further the same way.
            SAdd | SSub => {
                let changed = self.binary(Xor, result.high, x.high);
                let wrongly = self.binary(Xor, if op == SAdd { result.high } else { x.high }, y.high);
                let both = self.binary(And, changed, wrongly);
                self.compare(Condition::SLt, both, 0)
            }
            UMul => {
                let high = self.unsigned_high_product(x, y);
                self.wide_compare(Condition::Ne, high, Pair::known(0))
            }
            SMul => {
                let high = self.signed_high_product(x, y);
                self.wide_compare(Condition::Ne, high, result.sign())
            }
        };
        (result, flag)
    }

    pub(super) fn wide_select(&mut self, condition: Half, if_nonzero: Pair, if_zero: Pair) -> Pair {
        let low = self.select(condition, if_nonzero.low, if_zero.low);
        if if_nonzero.fits_signed() && if_zero.fits_signed() && if_nonzero.high != if_zero.high {
            return Pair::signed(low);
        }
        Pair { low, high: self.select(condition, if_nonzero.high, if_zero.high) }
    }

    /// The instruction that takes the carry comes directly after the one that gives it, with the carry as
    /// its second operand. A target can then leave the carry in its flags.
    fn add_or_subtract(&mut self, op: BinaryOp, x: Pair, y: Pair) -> Pair {
        let high = self.binary(op, x.high, y.high);
        let known_carry = match (op, x.low, y.low) {
            (Add, Known(x), Known(y)) => Some(x.overflowing_add(y).1),
            (Sub, Known(x), Known(y)) => Some(x < y),
            (_, _, Known(0)) | (Add, Known(0), _) => Some(false),
            _ => None,
        };
        if let Some(carry) = known_carry {
            return Pair {
                low: self.binary(op, x.low, y.low),
                high: self.binary(op, high, u32::from(carry)),
            };
        }
        let [high, x, y] = [high, x.low, y.low].map(|half| self.value(half));
        let carrying = Op::Overflow(if op == Add { OverflowOp::UAdd } else { OverflowOp::USub });
        let low =
            self.new.push_with_results(Inst::new(carrying, None, [x, y]), &[Type::I32; 2]).range().start;
        let high = self.write(Op::Binary(op), [Half::Value(high), Half::Value(Value::new(low + 1))]);
        Pair { low: Half::Value(Value::new(low)), high }
    }

    /// The whole product of two halves. `high` is the operation that gives its high half.
    fn product(&mut self, high: BinaryOp, x: Half, y: Half) -> Pair {
        Pair { high: self.binary(high, x, y), low: self.binary(Mul, x, y) }
    }

    fn multiply(&mut self, x: Pair, y: Pair) -> Pair {
        if let Some(factor) = y.bits().filter(|factor| factor.is_power_of_two()) {
            return self.shift(Shl, x, Known(factor.ilog2()));
        }
        if x.fits_signed() && y.fits_signed() {
            return self.product(SMulHigh, x.low, y.low);
        }
        let (first, second) = (self.binary(Mul, x.high, y.low), self.binary(Mul, x.low, y.high));
        let across = self.binary(Add, first, second);
        let Pair { low, high } = self.product(UMulHigh, x.low, y.low);
        Pair { low, high: self.binary(Add, high, across) }
    }

    /// Long multiplication. A product of two halves leaves room to add two more halves, so no sum carries out.
    fn unsigned_high_product(&mut self, x: Pair, y: Pair) -> Pair {
        let multiply_add = |this: &mut Self, x, y, addend| {
            let product = this.product(UMulHigh, x, y);
            this.wide_binary(Add, product, Pair::unsigned(addend))
        };
        let lowest = self.binary(UMulHigh, x.low, y.low);
        let first = multiply_add(self, x.high, y.low, lowest);
        let second = multiply_add(self, x.low, y.high, first.low);
        let top = multiply_add(self, x.high, y.high, first.high);
        self.wide_binary(Add, top, Pair::unsigned(second.high))
    }

    /// Read as unsigned, a negative factor is 2^64 too great, which adds the other to the high product.
    fn signed_high_product(&mut self, x: Pair, y: Pair) -> Pair {
        if x.fits_signed() && y.fits_signed() {
            return self.product(SMulHigh, x.low, y.low).sign();
        }
        let unsigned = self.unsigned_high_product(x, y);
        [(x, y), (y, x)].into_iter().fold(unsigned, |high, (factor, other)| {
            let excess = self.wide_binary(And, factor.sign(), other);
            self.wide_binary(Sub, high, excess)
        })
    }

    /// Shifts `kept` by `count` modulo 32, and fills the gap from `next`, the half that lies beside it.
    fn funnel(&mut self, op: BinaryOp, kept: Half, next: Half, count: Half) -> Half {
        let opposite = if op == Shl { UShr } else { Shl };
        let filling = match count {
            Known(count) if count % 32 == 0 => Known(0),
            Known(count) => self.binary(opposite, next, 32 - count % 32),
            // Two steps, since one by 32 would be one by 0.
            _ => {
                let (next, rest) = (self.binary(opposite, next, 1), self.unary(UnaryOp::Not, count));
                self.binary(opposite, next, rest)
            }
        };
        let kept = self.binary(op, kept, count);
        self.binary(Or, kept, filling)
    }

    /// Shifts by the count modulo 32, and then by a whole half if the count has that bit.
    fn shift(&mut self, op: BinaryOp, x: Pair, count: Half) -> Pair {
        let (near, far) = if op == Shl {
            let near =
                Pair { high: self.funnel(Shl, x.high, x.low, count), low: self.binary(op, x.low, count) };
            (near, Pair { low: Known(0), high: near.low })
        } else {
            let near =
                Pair { low: self.funnel(UShr, x.low, x.high, count), high: self.binary(op, x.high, count) };
            (near, if op == SShr { Pair::signed(near.high) } else { Pair::unsigned(near.high) })
        };
        let is_far = self.binary(And, count, 32);
        self.wide_select(is_far, far, near)
    }

    fn rotate_left(&mut self, x: Pair, count: Half) -> Pair {
        let is_far = self.binary(And, count, 32);
        let Pair { low, high } = self.wide_select(is_far, Pair { low: x.high, high: x.low }, x);
        Pair { low: self.funnel(Shl, low, high, count), high: self.funnel(Shl, high, low, count) }
    }
}
