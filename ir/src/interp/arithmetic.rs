//! The meaning of each pure operation, on bits.
//!
//! A value is a `u64` with zeros above its width. Integers are computed exactly, in 128 bits, and then cut
//! to size, so each definition reads as its documentation does. The optimiser must not use this file: the
//! two are tested against each other.

use crate::{AtomicOp, BinaryOp, Condition, ConvertOp, OverflowOp, TrapCode, Type, UnaryOp, WordSize};

/// The number of bits in a value, from 8 to 64.
#[derive(Clone, Copy, Debug)]
pub(super) struct Width(pub u32);

impl Width {
    #[inline]
    pub fn of(ty: Type, word: WordSize) -> Width {
        Width(8 * ty.bytes(word))
    }

    /// The low bits of `number`.
    #[inline]
    pub fn wrap(self, number: impl Into<i128>) -> u64 {
        number.into() as u64 & u64::MAX >> (64 - self.0)
    }

    /// The low bits of `bits`, read as a signed number.
    #[inline]
    pub fn signed(self, bits: u64) -> i128 {
        ((bits << (64 - self.0)) as i64 >> (64 - self.0)).into()
    }

    fn sign_bit(self) -> u64 {
        1 << (self.0 - 1)
    }
}

/// Evaluates an expression in the float type `$ty`, with each named operand read as one.
macro_rules! as_floats {
    ($ty:expr, |$($operand:ident),*| $body:expr) => {
        if $ty == Type::F32 {
            $(let $operand = f32::from_bits($operand as u32);)*
            u64::from(f32::to_bits($body))
        } else {
            $(let $operand = f64::from_bits($operand);)*
            f64::to_bits($body)
        }
    };
}

/// A float of either type as an `f64`, which is exact.
fn float(ty: Type, bits: u64) -> f64 {
    if ty == Type::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

/// A computed NaN is quiet. Some libraries' rounding functions pass a signalling one through.
fn quiet(ty: Type, bits: u64) -> u64 {
    let quiet_bit = if ty == Type::F32 { 1 << 22 } else { 1 << 51 };
    if float(ty, bits).is_nan() { bits | quiet_bit } else { bits }
}

pub(super) fn unary(op: UnaryOp, ty: Type, word: WordSize, x: u64) -> u64 {
    let width = Width::of(ty, word);
    let unused = 64 - width.0;
    match op {
        UnaryOp::Neg if ty.is_float() => x ^ width.sign_bit(),
        UnaryOp::Neg => width.wrap(-i128::from(x)),
        UnaryOp::Not => width.wrap(!x),
        UnaryOp::Clz => (x.leading_zeros() - unused).into(),
        UnaryOp::Ctz => x.trailing_zeros().min(width.0).into(),
        UnaryOp::Popcnt => x.count_ones().into(),
        UnaryOp::Bswap => x.swap_bytes() >> unused,
        UnaryOp::Sext8 => width.wrap(x as i8),
        UnaryOp::Sext16 => width.wrap(x as i16),
        UnaryOp::Zext8 => x & 0xff,
        UnaryOp::Zext16 => x & 0xffff,
        UnaryOp::Abs => x & !width.sign_bit(),
        UnaryOp::Sqrt => quiet(ty, as_floats!(ty, |x| x.sqrt())),
        UnaryOp::Ceil => quiet(ty, as_floats!(ty, |x| x.ceil())),
        UnaryOp::Floor => quiet(ty, as_floats!(ty, |x| x.floor())),
        UnaryOp::Trunc => quiet(ty, as_floats!(ty, |x| x.trunc())),
        UnaryOp::Nearest => quiet(ty, as_floats!(ty, |x| x.round_ties_even())),
    }
}

#[inline]
pub(super) fn binary(op: BinaryOp, ty: Type, word: WordSize, x: u64, y: u64) -> Result<u64, TrapCode> {
    let width = Width::of(ty, word);
    let (signed_x, signed_y) = (width.signed(x), width.signed(y));
    let count = y as u32 & (width.0 - 1);
    let is_unordered = || float(ty, x).is_nan() || float(ty, y).is_nan();
    // The total order puts -0 below +0.
    let is_below = || float(ty, x).total_cmp(&float(ty, y)).is_lt();
    Ok(match op {
        BinaryOp::Add if ty.is_float() => as_floats!(ty, |x, y| x + y),
        BinaryOp::Sub if ty.is_float() => as_floats!(ty, |x, y| x - y),
        BinaryOp::Mul if ty.is_float() => as_floats!(ty, |x, y| x * y),
        BinaryOp::Div => as_floats!(ty, |x, y| x / y),
        BinaryOp::Min | BinaryOp::Max if is_unordered() => as_floats!(ty, |x, y| x + y),
        BinaryOp::Min if is_below() => x,
        BinaryOp::Max if !is_below() => x,
        BinaryOp::Min | BinaryOp::Max => y,
        BinaryOp::Copysign => x & !width.sign_bit() | y & width.sign_bit(),

        BinaryOp::Add => width.wrap(signed_x + signed_y),
        BinaryOp::Sub => width.wrap(signed_x - signed_y),
        BinaryOp::Mul => width.wrap(signed_x * signed_y),
        BinaryOp::SMulHigh => width.wrap((signed_x * signed_y) >> width.0),
        BinaryOp::UMulHigh => ((u128::from(x) * u128::from(y)) >> width.0) as u64,
        BinaryOp::SDiv | BinaryOp::UDiv | BinaryOp::SRem | BinaryOp::URem if y == 0 => {
            return Err(TrapCode::DivideByZero);
        }
        BinaryOp::SDiv if x == width.sign_bit() && signed_y == -1 => return Err(TrapCode::Overflow),
        BinaryOp::SDiv => width.wrap(signed_x / signed_y),
        BinaryOp::SRem => width.wrap(signed_x % signed_y),
        BinaryOp::UDiv => x / y,
        BinaryOp::URem => x % y,
        BinaryOp::And => x & y,
        BinaryOp::Or => x | y,
        BinaryOp::Xor => x ^ y,
        BinaryOp::Shl => width.wrap(x << count),
        BinaryOp::SShr => width.wrap(signed_x >> count),
        BinaryOp::UShr => x >> count,
        BinaryOp::Rotl => width.wrap(x << count | x.unbounded_shr(width.0 - count)),
        BinaryOp::Rotr => width.wrap(x >> count | x.unbounded_shl(width.0 - count)),
    })
}

/// The wrapped result, and whether it differs from the exact one.
pub(super) fn overflow(op: OverflowOp, width: Width, x: u64, y: u64) -> (u64, bool) {
    let is_signed = matches!(op, OverflowOp::SAdd | OverflowOp::SSub | OverflowOp::SMul);
    let read = |bits: u64| if is_signed { width.signed(bits) } else { bits.into() };
    let exact = match op {
        OverflowOp::SAdd | OverflowOp::UAdd => read(x) + read(y),
        OverflowOp::SSub | OverflowOp::USub => read(x) - read(y),
        // The greatest unsigned products wrap to negative numbers, which rightly count as overflow.
        OverflowOp::SMul | OverflowOp::UMul => read(x).wrapping_mul(read(y)),
    };
    (width.wrap(exact), read(width.wrap(exact)) != exact)
}

#[inline]
pub(super) fn compare(condition: Condition, ty: Type, word: WordSize, x: u64, y: u64) -> bool {
    let signed = |bits| Width::of(ty, word).signed(bits);
    let float = |bits| float(ty, bits);
    match condition {
        Condition::Eq if ty.is_float() => float(x) == float(y),
        Condition::Ne if ty.is_float() => float(x) != float(y),
        Condition::Eq => x == y,
        Condition::Ne => x != y,
        Condition::SLt => signed(x) < signed(y),
        Condition::SLe => signed(x) <= signed(y),
        Condition::SGt => signed(x) > signed(y),
        Condition::SGe => signed(x) >= signed(y),
        Condition::ULt => x < y,
        Condition::ULe => x <= y,
        Condition::UGt => x > y,
        Condition::UGe => x >= y,
        Condition::Lt => float(x) < float(y),
        Condition::Le => float(x) <= float(y),
        Condition::Gt => float(x) > float(y),
        Condition::Ge => float(x) >= float(y),
    }
}

pub(super) fn convert(op: ConvertOp, from: Type, to: Type, word: WordSize, x: u64) -> u64 {
    let (source, target) = (Width::of(from, word), Width::of(to, word));
    // Rust's casts round to nearest, saturate and take NaN to 0, as these operations do.
    let to_float = |number: i128| match to {
        Type::F32 => (number as f32).to_bits().into(),
        _ => (number as f64).to_bits(),
    };
    let half = i128::from(target.sign_bit());
    match op {
        ConvertOp::Sext => target.wrap(source.signed(x)),
        ConvertOp::Wrap => target.wrap(x),
        ConvertOp::SignedToFloat => to_float(source.signed(x)),
        ConvertOp::UnsignedToFloat => to_float(x.into()),
        ConvertOp::FloatToSigned => target.wrap((float(from, x) as i128).clamp(-half, half - 1)),
        ConvertOp::FloatToUnsigned => target.wrap((float(from, x) as i128).clamp(0, 2 * half - 1)),
        ConvertOp::Promote => quiet(to, float(from, x).to_bits()),
        ConvertOp::Demote => quiet(to, (float(from, x) as f32).to_bits().into()),
        ConvertOp::Zext | ConvertOp::Bitcast | ConvertOp::ToRef | ConvertOp::FromRef => x,
        ConvertOp::MakeImmediate | ConvertOp::ImmediateBits => x,
    }
}

/// What an atomic operation leaves in memory.
pub(super) fn atomic(op: AtomicOp, width: Width, old: u64, operand: u64) -> u64 {
    match op {
        AtomicOp::Add => width.wrap(old.wrapping_add(operand)),
        AtomicOp::Sub => width.wrap(old.wrapping_sub(operand)),
        AtomicOp::And => old & operand,
        AtomicOp::Or => old | operand,
        AtomicOp::Xor => old ^ operand,
        AtomicOp::Swap => operand,
    }
}
