//! Numbers and sizes, in both directions. A number stays text until its type is known.

use std::ops::RangeInclusive;

use crate::{Offset, Type};

/// A numeric literal.
#[derive(Clone, Copy, Debug)]
pub(super) struct Number<'s> {
    pub is_negative: bool,
    pub magnitude: Magnitude<'s>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Magnitude<'s> {
    Hexadecimal(&'s str),
    Decimal(&'s str),
    /// With a point or an exponent.
    Fraction(&'s str),
    Infinity,
    /// With the bits of its fraction, unless it is the usual quiet one.
    Nan(Option<u64>),
}

impl<'s> Magnitude<'s> {
    /// What kind of number the token `text` is, if it is well formed.
    pub fn of(text: &'s str) -> Option<Self> {
        let is_digits = |text: &str, radix| {
            text.starts_with(|first: char| first.is_digit(radix))
                && text.chars().all(|digit| digit.is_digit(radix) || digit == '_')
        };
        if let Some(digits) = text.strip_prefix("0x") {
            return is_digits(digits, 16).then_some(Magnitude::Hexadecimal(digits));
        }
        if is_digits(text, 10) {
            return Some(Magnitude::Decimal(text));
        }
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
        let exponent = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
        [whole, fraction, exponent]
            .iter()
            .all(|part| is_digits(part, 10))
            .then_some(Magnitude::Fraction(text))
    }
}

/// What fits `bits` bits, as a signed or as an unsigned number.
pub(super) fn either_sign(bits: u32) -> RangeInclusive<i128> {
    -(1 << (bits - 1))..=(1 << bits) - 1
}

/// The widths of a float's fraction and of the whole float.
fn float_widths(ty: Type) -> (u32, u32) {
    if ty == Type::F32 { (23, 32) } else { (52, 64) }
}

impl Number<'_> {
    /// The value as an integer in `range`, or the end of a sentence that says why it is not a `what`.
    pub fn integer(self, range: RangeInclusive<i128>, what: &str) -> Result<i128, String> {
        let (digits, radix) = match self.magnitude {
            Magnitude::Hexadecimal(digits) => (digits, 16),
            Magnitude::Decimal(digits) => (digits, 10),
            _ => return Err(format!("is not an integer, so it does not fit {what}")),
        };
        let magnitude = digits
            .chars()
            .filter_map(|digit| digit.to_digit(radix))
            .fold(0i128, |sum, digit| sum.saturating_mul(radix.into()).saturating_add(digit.into()));
        let value = if self.is_negative { -magnitude } else { magnitude };
        if range.contains(&value) {
            Ok(value)
        } else {
            Err(format!("does not fit {what}, which goes from {} to {}", range.start(), range.end()))
        }
    }

    /// The bits of the value as a `ty`, or the end of a sentence that says why it is not one.
    pub fn bits(self, ty: Type) -> Result<u64, String> {
        if !ty.is_float() {
            let width = if ty == Type::I32 { 32 } else { 64 };
            return self.integer(either_sign(width), ty.name()).map(|value| value as u64);
        }
        let (fraction_width, width) = float_widths(ty);
        let (sign, fraction_mask) = (1 << (width - 1), (1 << fraction_width) - 1);
        let infinity = (sign - 1) & !fraction_mask;
        let magnitude = match self.magnitude {
            Magnitude::Hexadecimal(_) => {
                return Err(format!("is hexadecimal, but an {ty} is written in decimal"));
            }
            Magnitude::Infinity => infinity,
            Magnitude::Nan(None) => infinity | 1 << (fraction_width - 1),
            Magnitude::Nan(Some(payload)) if (1..=fraction_mask).contains(&payload) => infinity | payload,
            Magnitude::Nan(_) => {
                return Err(format!("does not fit {ty}, whose payloads go from 0x1 to {fraction_mask:#x}"));
            }
            Magnitude::Decimal(text) | Magnitude::Fraction(text) => {
                // An `f32` is read as such: going through `f64` would round twice.
                let text = text.replace('_', "");
                let bits = match ty {
                    Type::F32 => text.parse().map(|value: f32| value.to_bits().into()),
                    _ => text.parse().map(f64::to_bits),
                };
                let mut mantissa = text.bytes().take_while(|byte| !byte.is_ascii_alphabetic());
                match bits {
                    Ok(0) if mantissa.any(|digit| digit > b'0') => {
                        return Err(format!("does not fit {ty}: it would round to zero"));
                    }
                    Ok(bits) if bits != infinity => bits,
                    _ => return Err(format!("does not fit {ty}: it would round to infinity")),
                }
            }
        };
        Ok(if self.is_negative { sign | magnitude } else { magnitude })
    }
}

/// The literal that reads back as exactly these bits of a `ty`.
pub(super) fn literal(ty: Type, bits: u64) -> String {
    match ty {
        Type::I32 => (bits as i32).to_string(),
        Type::I64 | Type::Word | Type::Ref | Type::StackPtr => (bits as i64).to_string(),
        Type::F32 if !f32::from_bits(bits as u32).is_nan() => format!("{:?}", f32::from_bits(bits as u32)),
        Type::F64 if !f64::from_bits(bits).is_nan() => format!("{:?}", f64::from_bits(bits)),
        Type::F32 | Type::F64 => {
            let (fraction_width, width) = float_widths(ty);
            let sign = if bits >> (width - 1) & 1 == 1 { "-" } else { "" };
            match bits & ((1 << fraction_width) - 1) {
                payload if payload == 1 << (fraction_width - 1) => format!("{sign}nan"),
                payload => format!("{sign}nan({payload:#x})"),
            }
        }
    }
}

/// A size that shows its words even if there are none, such as `0w + 4`.
pub(super) fn size_in_words(size: Offset) -> String {
    format!("{}w{}", size.words, added(Offset::bytes(size.bytes)))
}

/// A size, such as `4` or `2w + 4`.
pub(super) fn size(size: Offset) -> String {
    if size.words == 0 { size.bytes.to_string() } else { size_in_words(size) }
}

/// The terms that add `offset` to what comes before, such as ` + 2w - 4`.
pub(super) fn added(offset: Offset) -> String {
    let term = |amount: i32, unit: &str| match amount {
        0 => String::new(),
        1.. => format!(" + {amount}{unit}"),
        _ => format!(" - {}{unit}", amount.unsigned_abs()),
    };
    term(offset.words, "w") + &term(offset.bytes, "")
}
