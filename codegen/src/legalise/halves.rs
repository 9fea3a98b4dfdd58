//! The halves of an `i64`, and the 32-bit operations on them, which write nothing if they need not.

use springtail_ir::rewrite::Parts;
use springtail_ir::{BinaryOp, Condition, Inst, Op, Type, UnaryOp, Value};

use super::Splitter;
use Half::{Known, Sign};

/// An `i32` of the new function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    Known(u32),
    Value(Value),
    /// Copies of this value's sign bit. Each use computes it again, so it holds no register in between.
    Sign(Value),
}

impl From<u32> for Half {
    fn from(bits: u32) -> Half {
        Known(bits)
    }
}

impl Half {
    /// Copies of the sign bit.
    pub fn sign(self) -> Half {
        match self {
            Known(bits) => Known((bits as i32 >> 31) as u32),
            Half::Value(value) | Sign(value) => Sign(value),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    pub low: Half,
    pub high: Half,
}

impl From<Parts> for Pair {
    fn from([low, high]: Parts) -> Pair {
        Pair { low: Half::Value(low), high: Half::Value(high) }
    }
}

impl Pair {
    pub fn known(bits: u64) -> Pair {
        Pair { low: Known(bits as u32), high: Known((bits >> 32) as u32) }
    }

    /// `low`, extended with zeros.
    pub fn unsigned(low: Half) -> Pair {
        Pair { low, high: Known(0) }
    }

    /// `low`, extended with its sign.
    pub fn signed(low: Half) -> Pair {
        Pair { low, high: low.sign() }
    }

    /// Copies of the sign bit.
    pub fn sign(self) -> Pair {
        Pair::signed(self.high.sign())
    }

    pub fn bits(self) -> Option<u64> {
        let Pair { low: Known(low), high: Known(high) } = self else { return None };
        Some(u64::from(high) << 32 | u64::from(low))
    }

    /// Whether it is known to be its low half, extended with zeros.
    pub fn fits_unsigned(self) -> bool {
        self.high == Known(0)
    }

    /// Whether it is known to be its low half, extended with the sign.
    pub fn fits_signed(self) -> bool {
        self.high == self.low.sign()
    }
}

/// The outcome of comparing two halves, if it is known now.
pub fn outcome(condition: Condition, x: Half, y: Half) -> Option<bool> {
    use Condition::*;
    match (condition, x, y) {
        (_, Known(x), Known(y)) => {
            let is_signed = matches!(condition, SLt | SLe | SGt | SGe);
            let order = if is_signed { (x as i32).cmp(&(y as i32)) } else { x.cmp(&y) };
            Some(condition.holds_for(order))
        }
        (_, Known(_), _) => outcome(condition.swapped(), y, x),
        (ULt, _, Known(0)) | (UGt, _, Known(u32::MAX)) => Some(false),
        (UGe, _, Known(0)) | (ULe, _, Known(u32::MAX)) => Some(true),
        _ => None,
    }
}

/// The result of an operation on two numbers, unless it traps or no expansion has a use for it.
fn fold(op: BinaryOp, x: u32, y: u32) -> Option<u32> {
    use BinaryOp::*;
    Some(match op {
        Add => x.wrapping_add(y),
        Sub => x.wrapping_sub(y),
        Mul => x.wrapping_mul(y),
        SMulHigh => ((i64::from(x as i32) * i64::from(y as i32)) >> 32) as u32,
        UMulHigh => ((u64::from(x) * u64::from(y)) >> 32) as u32,
        UDiv => x.checked_div(y)?,
        URem => x.checked_rem(y)?,
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        Shl => x.wrapping_shl(y),
        SShr => (x as i32).wrapping_shr(y) as u32,
        UShr => x.wrapping_shr(y),
        _ => return None,
    })
}

impl Splitter<'_> {
    /// Makes a value of a half.
    #[inline]
    pub(super) fn value(&mut self, half: Half) -> Value {
        match half {
            Known(bits) => self.new.constant(Op::Const(bits.into()), Type::I32),
            Half::Value(value) => value,
            Sign(value) => {
                let count = self.new.constant(Op::Const(31), Type::I32);
                self.new.push(Inst::new(Op::Binary(BinaryOp::SShr), Some(Type::I32), [value, count]))
            }
        }
    }

    pub(super) fn values(&mut self, pair: Pair) -> Parts {
        [self.value(pair.low), self.value(pair.high)]
    }

    /// Writes an instruction as it is.
    #[inline]
    pub(super) fn write<const N: usize>(&mut self, op: Op, operands: [Half; N]) -> Half {
        let operands = operands.map(|operand| self.value(operand));
        Half::Value(self.new.push(Inst::new(op, Some(Type::I32), operands)))
    }

    pub(super) fn unary(&mut self, op: UnaryOp, x: Half) -> Half {
        match (op, x) {
            (UnaryOp::Neg, Known(bits)) => Known(bits.wrapping_neg()),
            (UnaryOp::Not, Known(bits)) => Known(!bits),
            (UnaryOp::Popcnt | UnaryOp::Bswap, Known(0)) => x,
            _ => self.write(Op::Unary(op), [x]),
        }
    }

    pub(super) fn binary(&mut self, op: BinaryOp, x: Half, y: impl Into<Half>) -> Half {
        use BinaryOp::*;
        let (x, y) = match (op, x, y.into()) {
            (_, Known(x), Known(y)) if let Some(bits) = fold(op, x, y) => return Known(bits),
            (Shl | SShr | UShr, _, Known(count)) => (x, Known(count % 32)),
            (_, Known(_), y) if op.is_commutative() => (y, x),
            (_, x, y) => (x, y),
        };
        match (op, x, y) {
            (Add | Sub | Or | Xor | Shl | SShr | UShr, _, Known(0)) | (And, _, Known(u32::MAX)) => x,
            (Mul, _, Known(1)) | (Shl | SShr | UShr, Known(0), _) | (SShr, Sign(_), _) => x,
            (Mul | SMulHigh | And, _, Known(0)) | (UMulHigh, _, Known(0 | 1)) => Known(0),
            (Or, _, Known(u32::MAX)) => y,
            (Xor, _, Known(u32::MAX)) => self.unary(UnaryOp::Not, x),
            (SShr, _, Known(31)) => x.sign(),
            _ => self.write(Op::Binary(op), [x, y]),
        }
    }

    pub(super) fn compare(&mut self, condition: Condition, x: Half, y: impl Into<Half>) -> Half {
        let y = y.into();
        match (outcome(condition, x, y), x) {
            (Some(holds), _) => Known(holds.into()),
            (None, Known(_)) => self.write(Op::Compare(condition.swapped()), [y, x]),
            (None, _) => self.write(Op::Compare(condition), [x, y]),
        }
    }

    pub(super) fn select(&mut self, condition: Half, if_nonzero: Half, if_zero: Half) -> Half {
        match condition {
            Known(0) => if_zero,
            Known(_) => if_nonzero,
            _ if if_nonzero == if_zero => if_zero,
            _ => self.write(Op::Select, [condition, if_nonzero, if_zero]),
        }
    }
}
