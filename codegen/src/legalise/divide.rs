//! Division of pairs, inline and without a loop.
//!
//! If both high halves are zero, one 32-bit division does it all. Otherwise it is long division with two
//! digits of 32 bits. The high digit is zero unless the divisor fits a half, and is then a 32-bit division
//! too. Either of those traps on a zero divisor by itself.
//!
//! What is left has a quotient below 2^32, which is estimated in `f64`. Two conversions and a division each
//! err by at most one part in 2^53, so the estimate is within 2^-19 of the truth. Less [`BIAS`], and rounded
//! down, it is the low digit or one short of it. The remainder tells which.

use springtail_ir::rewrite::Exit;
use springtail_ir::{BinaryOp, Condition, ConvertOp, Inst, Op, TrapCode, Type, UnaryOp};

use super::Splitter;
use super::halves::Half::{self, Known};
use super::halves::Pair;
use BinaryOp::*;

/// More than the error of an estimate, and less than 1 by more than that.
const BIAS: f64 = 0.5;

impl Splitter<'_> {
    /// Divides the magnitudes, and gives the result its sign.
    pub(super) fn divide_signed(&mut self, op: BinaryOp, x: Pair, y: Pair) -> Pair {
        let (dividend, divisor) = (self.negate_if(x.high.sign(), x), self.negate_if(y.high.sign(), y));
        if op == SRem {
            let remainder = self.divide_unsigned(URem, dividend, divisor);
            return self.negate_if(x.high.sign(), remainder);
        }
        let signs = self.binary(Xor, x.high, y.high);
        let quotient = self.divide_unsigned(UDiv, dividend, divisor);
        if y.bits().is_none_or(|bits| bits == u64::MAX) {
            // Only `MIN / -1` has a positive quotient with the top bit set.
            let is_positive = self.unary(UnaryOp::Not, signs);
            let both = self.binary(And, quotient.high, is_positive);
            let overflows = self.compare(Condition::SLt, both, 0);
            self.trap_if(overflows, TrapCode::Overflow);
        }
        self.negate_if(signs.sign(), quotient)
    }

    /// `x`, negated if `sign` is all ones and not all zeros.
    fn negate_if(&mut self, sign: Half, x: Pair) -> Pair {
        let sign = if let Known(_) = sign { sign } else { Half::Value(self.value(sign)) };
        let mask = Pair { low: sign, high: sign };
        let flipped = self.wide_binary(Xor, x, mask);
        self.wide_binary(Sub, flipped, mask)
    }

    fn trap_if(&mut self, condition: Half, code: TrapCode) {
        if condition != Known(0) {
            let ((trap, []), (rest, [])) = (self.new.block([]), self.new.block([]));
            self.branch_on(condition, Exit::New(trap, &[]), Exit::New(rest, &[]));
            self.new.switch_to(trap);
            self.new.push(Inst::new(Op::Trap(code), None, []));
            self.new.switch_to(rest);
        }
    }

    pub(super) fn divide_unsigned(&mut self, op: BinaryOp, x: Pair, y: Pair) -> Pair {
        match y.bits().filter(|divisor| divisor.is_power_of_two()) {
            Some(divisor) if op == UDiv => self.wide_binary(UShr, x, Pair::known(divisor.ilog2().into())),
            Some(divisor) => self.wide_binary(And, x, Pair::known(divisor - 1)),
            None => {
                let is_wide = self.binary(Or, x.high, y.high);
                self.either(
                    is_wide,
                    |this| this.long_division(op, x, y),
                    |this| Pair::unsigned(this.binary(op, x.low, y.low)),
                )
            }
        }
    }

    fn long_division(&mut self, op: BinaryOp, x: Pair, y: Pair) -> Pair {
        // Here a pair holds the high digit of the quotient, above what remains of the dividend's high half.
        let Pair { high: high_digit, low: left } = self.either(
            y.high,
            |_| Pair::unsigned(x.high),
            |this| {
                let digit = this.binary(UDiv, x.high, y.low);
                let taken = this.binary(Mul, digit, y.low);
                Pair { high: digit, low: this.binary(Sub, x.high, taken) }
            },
        );
        let x = Pair { low: x.low, high: left };

        let [dividend, divisor] = [x, y].map(|pair| self.pair_to_f64(ConvertOp::UnsignedToFloat, pair));
        let (ratio, bias) = (self.float_binary(Div, dividend, divisor), self.float(BIAS));
        let lowered = self.float_binary(Sub, ratio, bias);
        let estimate = Half::Value(self.convert(ConvertOp::FloatToUnsigned, Type::I32, lowered));

        let taken = self.wide_binary(Mul, Pair::unsigned(estimate), y);
        let remainder = self.wide_binary(Sub, x, taken);
        let is_short = self.wide_compare(Condition::UGe, remainder, y);
        if op == UDiv {
            return Pair { low: self.binary(Add, estimate, is_short), high: high_digit };
        }
        let reduced = self.wide_binary(Sub, remainder, y);
        self.wide_select(is_short, reduced, remainder)
    }

    /// Computes a pair in one of two ways.
    fn either(
        &mut self,
        condition: Half,
        if_nonzero: impl FnOnce(&mut Self) -> Pair,
        if_zero: impl FnOnce(&mut Self) -> Pair,
    ) -> Pair {
        if let Known(bits) = condition {
            return if bits != 0 { if_nonzero(self) } else { if_zero(self) };
        }
        let ((nonzero, []), (zero, [])) = (self.new.block([]), self.new.block([]));
        let (done, result) = self.new.block([Type::I32; 2]);
        let leave = |this: &mut Self, pair| {
            let arguments = this.values(pair);
            this.new.jump(Exit::New(done, &arguments));
        };
        self.branch_on(condition, Exit::New(nonzero, &[]), Exit::New(zero, &[]));
        self.new.switch_to(zero);
        let pair = if_zero(self);
        leave(self, pair);
        self.new.switch_to(nonzero);
        let pair = if_nonzero(self);
        leave(self, pair);
        self.new.switch_to(done);
        result.into()
    }
}
