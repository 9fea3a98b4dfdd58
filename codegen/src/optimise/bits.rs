//! What is known of each bit of an integer.

use springtail_ir::BinaryOp;

/// The number of bits in a value: 32 or 64. Such a value is kept in a `u64` with zeros above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Width(pub u32);

impl Width {
    /// Every bit of the value.
    #[inline]
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.0)
    }

    #[inline]
    pub fn sign_bit(self) -> u64 {
        1 << (self.0 - 1)
    }

    #[inline]
    pub fn signed(self, bits: u64) -> i64 {
        (bits << (64 - self.0)) as i64 >> (64 - self.0)
    }

    /// A shift's count, as the shift reads it.
    #[inline]
    pub fn count(self, bits: u64) -> u32 {
        bits as u32 & (self.0 - 1)
    }
}

/// A bit that is in neither field is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bits {
    pub ones: u64,
    pub unknown: u64,
}

impl Bits {
    #[inline]
    pub const fn exactly(ones: u64) -> Bits {
        Bits { ones, unknown: 0 }
    }

    /// Anything with no bit outside `mask`.
    #[inline]
    pub const fn within(mask: u64) -> Bits {
        Bits { ones: 0, unknown: mask }
    }

    #[inline]
    pub fn number(self) -> Option<u64> {
        (self.unknown == 0).then_some(self.ones)
    }

    /// The greatest unsigned value, which also has every bit that may be set.
    #[inline]
    pub fn most(self) -> u64 {
        self.ones | self.unknown
    }

    /// What holds of a value that is one or the other.
    #[inline]
    pub fn or_else(self, other: Bits) -> Bits {
        Bits { ones: self.ones & other.ones, unknown: self.unknown | other.unknown | self.ones ^ other.ones }
    }

    /// Applies a function that only moves, copies or clears bits.
    #[inline]
    pub fn moved(self, by: impl Fn(u64) -> u64) -> Bits {
        Bits { ones: by(self.ones), unknown: by(self.unknown) }
    }

    /// Whether no value fits both.
    #[inline]
    pub fn excludes(self, other: Bits) -> bool {
        (self.ones ^ other.ones) & !(self.unknown | other.unknown) != 0
    }

    pub fn of_binary(op: BinaryOp, width: Width, x: Bits, y: Bits) -> Bits {
        let either = x.unknown | y.unknown;
        // A carry is unknown wherever the least and the greatest outcome differ.
        let between = |least: u64, most: u64| {
            let unknown = least ^ most | either;
            Bits { ones: least & !unknown, unknown }
        };
        let bits = match (op, y.number().map(|count| width.count(count))) {
            (BinaryOp::Add, _) => between(x.ones.wrapping_add(y.ones), x.most().wrapping_add(y.most())),
            (BinaryOp::Sub, _) => between(x.ones.wrapping_sub(y.most()), x.most().wrapping_sub(y.ones)),
            (BinaryOp::Mul, _) => {
                Bits::within(u64::MAX.unbounded_shl(x.most().trailing_zeros() + y.most().trailing_zeros()))
            }
            (BinaryOp::And, _) => Bits { ones: x.ones & y.ones, unknown: x.most() & y.most() & either },
            (BinaryOp::Or, _) => Bits { ones: x.ones | y.ones, unknown: either & !(x.ones | y.ones) },
            (BinaryOp::Xor, _) => Bits { ones: (x.ones ^ y.ones) & !either, unknown: either },
            (BinaryOp::Shl, Some(count)) => x.moved(|bits| bits << count),
            (BinaryOp::UShr, Some(count)) => x.moved(|bits| bits >> count),
            (BinaryOp::SShr, Some(count)) => x.moved(|bits| (width.signed(bits) >> count) as u64),
            _ => Bits::within(u64::MAX),
        };
        bits.moved(|bits| bits & width.mask())
    }
}
