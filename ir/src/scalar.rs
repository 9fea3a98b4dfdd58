//! A value at run time.

use std::fmt;

use crate::Type;

/// An argument or result of a function that is run, in the interpreter or in the JIT.
///
/// Two scalars are equal when their types and bits are.
///
/// ```
/// # mod springtail { pub use springtail_ir as ir; }
/// use springtail::ir::{Scalar, Type};
///
/// assert_eq!(Scalar::from(-1_i32), Scalar::new(Type::I32, 0xffff_ffff));
/// assert_eq!(f64::from_bits(Scalar::from(1.5_f64).bits()), 1.5);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    ty: Type,
    bits: u64,
}

impl Scalar {
    /// A value from its bits. An `i32` or `f32` takes their low half. On a 32-bit target, a `word` or `ref`
    /// that comes back from a function is sign-extended, and one that goes in gives its low half.
    pub fn new(ty: Type, bits: u64) -> Scalar {
        let is_narrow = matches!(ty, Type::I32 | Type::F32);
        Scalar { ty, bits: if is_narrow { bits & u64::from(u32::MAX) } else { bits } }
    }

    /// A `word`.
    pub fn word(value: i64) -> Scalar {
        Scalar::new(Type::Word, value as u64)
    }

    /// The type.
    pub fn ty(self) -> Type {
        self.ty
    }

    /// The bits, with zeros above those of an `i32` or `f32`.
    pub fn bits(self) -> u64 {
        self.bits
    }
}

impl From<i32> for Scalar {
    fn from(value: i32) -> Scalar {
        Scalar::new(Type::I32, value as u64)
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Scalar {
        Scalar::new(Type::I64, value as u64)
    }
}

impl From<f32> for Scalar {
    fn from(value: f32) -> Scalar {
        Scalar::new(Type::F32, value.to_bits().into())
    }
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Scalar {
        Scalar::new(Type::F64, value.to_bits())
    }
}

/// Integers show as signed decimals, and floats as the shortest decimal that reads back the same.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ty {
            Type::I32 => write!(f, "{}", self.bits as i32),
            Type::I64 | Type::Word | Type::Ref | Type::StackPtr => write!(f, "{}", self.bits as i64),
            Type::F32 => write!(f, "{:?}", f32::from_bits(self.bits as u32)),
            Type::F64 => write!(f, "{:?}", f64::from_bits(self.bits)),
        }
    }
}
