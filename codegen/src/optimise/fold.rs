//! Operations on constants. This shares nothing with the interpreter, so that each checks the other.
//!
//! A function gives `None` where the operation traps, or makes a NaN, whose bits are the target's to choose.

use springtail_ir::{BinaryOp, Condition, ConvertOp, OverflowOp, Type, UnaryOp};

use super::bits::Width;

/// An `f32` is computed as an `f64` and then rounded. For these operations that rounds as if only once,
/// since an `f64` has more than twice the digits.
pub fn float(width: Width, bits: u64) -> f64 {
    if width.0 == 32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

pub fn float_bits(width: Width, number: f64) -> Option<u64> {
    let bits = if width.0 == 32 { (number as f32).to_bits().into() } else { number.to_bits() };
    (!number.is_nan()).then_some(bits)
}

pub fn unary(op: UnaryOp, ty: Type, width: Width, x: u64) -> Option<u64> {
    let rounded = |round: fn(f64) -> f64| float_bits(width, round(float(width, x)));
    let bits = match op {
        UnaryOp::Neg if ty.is_float() => x ^ width.sign_bit(),
        UnaryOp::Neg => x.wrapping_neg(),
        UnaryOp::Not => !x,
        UnaryOp::Clz => x.checked_ilog2().map_or(width.0, |top| width.0 - 1 - top).into(),
        UnaryOp::Ctz => (x | !width.mask()).trailing_zeros().into(),
        UnaryOp::Popcnt => x.count_ones().into(),
        UnaryOp::Bswap => (x << (64 - width.0)).swap_bytes(),
        UnaryOp::Sext8 => x as i8 as u64,
        UnaryOp::Sext16 => x as i16 as u64,
        UnaryOp::Zext8 => (x as u8).into(),
        UnaryOp::Zext16 => (x as u16).into(),
        UnaryOp::Abs => x & width.mask() >> 1,
        UnaryOp::Sqrt => rounded(f64::sqrt)?,
        UnaryOp::Ceil => rounded(f64::ceil)?,
        UnaryOp::Floor => rounded(f64::floor)?,
        UnaryOp::Trunc => rounded(f64::trunc)?,
        UnaryOp::Nearest => rounded(f64::round_ties_even)?,
    };
    Some(bits & width.mask())
}

pub fn float_binary(op: BinaryOp, width: Width, x: u64, y: u64) -> Option<u64> {
    let (a, b) = (float(width, x), float(width, y));
    match op {
        BinaryOp::Add => float_bits(width, a + b),
        BinaryOp::Sub => float_bits(width, a - b),
        BinaryOp::Mul => float_bits(width, a * b),
        BinaryOp::Div => float_bits(width, a / b),
        // Equal numbers differ at most in the sign of a zero.
        BinaryOp::Min => a.partial_cmp(&b).map(|order| [x, x | y, y][(order as i8 + 1) as usize]),
        BinaryOp::Max => a.partial_cmp(&b).map(|order| [y, x & y, x][(order as i8 + 1) as usize]),
        BinaryOp::Copysign => Some(x ^ (x ^ y) & width.sign_bit()),
        _ => None,
    }
}

pub fn binary(op: BinaryOp, width: Width, x: u64, y: u64) -> Option<u64> {
    let (a, b, count) = (width.signed(x), width.signed(y), width.count(y));
    let rotated =
        |left: u32| if width.0 == 32 { (x as u32).rotate_left(left).into() } else { x.rotate_left(left) };
    let bits = match op {
        BinaryOp::Add => x.wrapping_add(y),
        BinaryOp::Sub => x.wrapping_sub(y),
        BinaryOp::Mul => x.wrapping_mul(y),
        BinaryOp::SMulHigh => ((i128::from(a) * i128::from(b)) >> width.0) as u64,
        BinaryOp::UMulHigh => ((u128::from(x) * u128::from(y)) >> width.0) as u64,
        BinaryOp::SDiv => {
            a.checked_div(b).filter(|&quotient| width.signed(quotient as u64) == quotient)? as u64
        }
        BinaryOp::SRem => (b != 0).then(|| a.wrapping_rem(b))? as u64,
        BinaryOp::UDiv => x.checked_div(y)?,
        BinaryOp::URem => x.checked_rem(y)?,
        BinaryOp::And => x & y,
        BinaryOp::Or => x | y,
        BinaryOp::Xor => x ^ y,
        BinaryOp::Shl => x << count,
        BinaryOp::SShr => (a >> count) as u64,
        BinaryOp::UShr => x >> count,
        BinaryOp::Rotl => rotated(count),
        BinaryOp::Rotr => rotated(width.0 - count),
        BinaryOp::Div | BinaryOp::Min | BinaryOp::Max | BinaryOp::Copysign => return None,
    };
    Some(bits & width.mask())
}

/// The plain operation that gives the first result.
pub fn wrapping(op: OverflowOp) -> BinaryOp {
    match op {
        OverflowOp::SAdd | OverflowOp::UAdd => BinaryOp::Add,
        OverflowOp::SSub | OverflowOp::USub => BinaryOp::Sub,
        OverflowOp::SMul | OverflowOp::UMul => BinaryOp::Mul,
    }
}

pub fn overflows(op: OverflowOp, width: Width, x: u64, y: u64) -> bool {
    let (a, b) = (width.signed(x), width.signed(y));
    let signed = |exact: Option<i64>| exact.is_none_or(|exact| width.signed(exact as u64) != exact);
    let unsigned = |exact: Option<u64>| exact.is_none_or(|exact| exact > width.mask());
    match op {
        OverflowOp::SAdd => signed(a.checked_add(b)),
        OverflowOp::SSub => signed(a.checked_sub(b)),
        OverflowOp::SMul => signed(a.checked_mul(b)),
        OverflowOp::UAdd => unsigned(x.checked_add(y)),
        OverflowOp::USub => unsigned(x.checked_sub(y)),
        OverflowOp::UMul => unsigned(x.checked_mul(y)),
    }
}

pub fn compare(condition: Condition, ty: Type, width: Width, x: u64, y: u64) -> bool {
    use Condition::*;
    let order = match condition {
        _ if ty.is_float() => float(width, x).partial_cmp(&float(width, y)),
        SLt | SLe | SGt | SGe => Some(width.signed(x).cmp(&width.signed(y))),
        _ => Some(x.cmp(&y)),
    };
    order.map_or(condition == Ne, |order| condition.holds_for(order))
}

pub fn convert(op: ConvertOp, from: Width, to: Width, x: u64) -> Option<u64> {
    let (signed, number, is_narrow) = (from.signed(x), float(from, x), to.0 == 32);
    let bits = match op {
        ConvertOp::Sext => signed as u64,
        ConvertOp::SignedToFloat if is_narrow => (signed as f32).to_bits().into(),
        ConvertOp::SignedToFloat => (signed as f64).to_bits(),
        ConvertOp::UnsignedToFloat if is_narrow => (x as f32).to_bits().into(),
        ConvertOp::UnsignedToFloat => (x as f64).to_bits(),
        ConvertOp::FloatToSigned if is_narrow => number as i32 as u64,
        ConvertOp::FloatToSigned => number as i64 as u64,
        ConvertOp::FloatToUnsigned if is_narrow => (number as u32).into(),
        ConvertOp::FloatToUnsigned => number as u64,
        ConvertOp::Promote | ConvertOp::Demote => float_bits(to, number)?,
        // The collector never changes a constant `ref`, but it may well change what `toref` makes.
        ConvertOp::ToRef => return None,
        ConvertOp::Zext | ConvertOp::Wrap | ConvertOp::Bitcast | ConvertOp::FromRef => x,
        ConvertOp::MakeImmediate | ConvertOp::ImmediateBits => x,
    };
    Some(bits & to.mask())
}
