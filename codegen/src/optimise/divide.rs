//! Divides by a constant with shifts and a high multiply (Granlund and Montgomery, "Division by Invariant
//! Integers using Multiplication", 1994).
//!
//! The factor `m` is `2^k / d`, rounded up. If `m * d` passes `2^k` by at most `2^(k - n)`, then
//! `x * m / 2^k` stays below the next whole number for every `x` of `n` bits. A `k` that is large enough for
//! any `d` makes `m` one bit too wide, and that bit becomes an addition of `x`.

use springtail_ir::BinaryOp::{self, *};
use springtail_ir::{Inst, Op, UnaryOp, Value};

use super::bits::Width;
use super::values::Builder;

/// `2^power / divisor`, rounded up, and by how much its product with the divisor passes `2^power`.
fn factor(power: u32, divisor: u64) -> (u64, u128) {
    let factor = (1u128 << power) / u128::from(divisor) + 1;
    (factor as u64, factor * u128::from(divisor) - (1 << power))
}

impl Builder {
    /// Gives `None` for the divisors that may trap.
    pub(super) fn divide(&mut self, op: BinaryOp, x: Value, divisor: u64) -> Option<Value> {
        let ty = self.graph.ty(x);
        let width = self.graph.width(ty);
        let is_signed = matches!(op, SDiv | SRem) && (self.bits(x).most() | divisor) & width.sign_bit() != 0;
        if divisor == 0 || op == SDiv && divisor == width.mask() {
            return None;
        }
        let is_remainder = matches!(op, SRem | URem);
        if is_remainder && !is_signed && divisor.is_power_of_two() {
            return Some(self.by(And, x, divisor - 1));
        }
        let quotient = if is_signed {
            let quotient = self.signed_quotient(width, x, width.signed(divisor).unsigned_abs());
            let negation = Inst::new(Op::Unary(UnaryOp::Neg), Some(ty), [quotient]);
            if width.signed(divisor) < 0 { self.pure(negation) } else { quotient }
        } else {
            self.unsigned_quotient(width, x, divisor)
        };
        if !is_remainder {
            return Some(quotient);
        }
        let product = self.by(Mul, quotient, divisor);
        Some(self.binary(Sub, x, product))
    }

    fn by(&mut self, op: BinaryOp, x: Value, number: impl Into<u64>) -> Value {
        let y = self.constant(self.graph.ty(x), number.into());
        self.binary(op, x, y)
    }

    fn unsigned_quotient(&mut self, width: Width, x: Value, divisor: u64) -> Value {
        let shift = divisor.ilog2();
        if divisor.is_power_of_two() {
            return self.by(UShr, x, shift);
        }
        let (narrow, excess) = factor(width.0 + shift, divisor);
        if excess <= 1 << shift {
            let high = self.by(UMulHigh, x, narrow);
            return self.by(UShr, high, shift);
        }
        // The factor for twice the power, less its top bit. Halving first keeps the sum from carrying.
        let wide = narrow.wrapping_mul(2).wrapping_sub((2 * excess > divisor.into()).into());
        let high = self.by(UMulHigh, x, wide);
        let difference = self.binary(Sub, x, high);
        let half = self.by(UShr, difference, 1u32);
        let mean = self.binary(Add, half, high);
        self.by(UShr, mean, shift)
    }

    /// Shifts round down, so a negative `x` needs a correction to round towards zero.
    fn signed_quotient(&mut self, width: Width, x: Value, divisor: u64) -> Value {
        let shift = divisor.ilog2();
        if divisor == 1 {
            return x;
        }
        if divisor.is_power_of_two() {
            let sign = self.by(SShr, x, width.0 - 1);
            let bias = self.by(UShr, sign, width.0 - shift);
            let biased = self.binary(Add, x, bias);
            return self.by(SShr, biased, shift);
        }
        let (narrow, excess) = factor(width.0 + shift - 1, divisor);
        let rounded_down = if excess <= 1 << shift {
            let high = self.by(SMulHigh, x, narrow);
            self.by(SShr, high, shift - 1)
        } else {
            let high = self.by(SMulHigh, x, factor(width.0 + shift, divisor).0);
            let sum = self.binary(Add, high, x);
            self.by(SShr, sum, shift)
        };
        let is_negative = self.by(UShr, x, width.0 - 1);
        self.binary(Add, rounded_down, is_negative)
    }
}
