//! What selection tells emission. Square brackets list a form's operands.

use springtail_codegen::{Operands, Rep};
use springtail_ir::{AtomicOp, Slot, Symbol};

use crate::encode::{Extend, FIELDS, Transfer};

/// An instruction that lacks only some registers.
#[derive(Clone, Copy, Debug)]
pub struct Template {
    pub word: u32,
    /// A bit for each of the [`FIELDS`] that takes an operand.
    pub holes: u8,
}

impl Template {
    /// The instruction, with the next operands in its holes.
    #[inline]
    pub fn fill(self, operands: &mut Operands) -> u32 {
        let mut word = self.word;
        for (position, field) in FIELDS.into_iter().enumerate() {
            if self.holes >> position & 1 != 0 {
                word |= u32::from(operands.reg().number()) << field;
            }
        }
        word
    }
}

/// What an address's offset is added to.
#[derive(Clone, Copy, Debug)]
pub enum Base {
    /// `[]`
    Slot(Slot),
    /// `[base]`
    Register,
    /// `[base, index]`, with the index extended and then shifted left.
    Indexed(Extend, u8),
}

/// A load or store.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub transfer: Transfer,
    pub base: Base,
    pub offset: i64,
    /// Whether it stores the zero register, and so has no operand for the value.
    pub stores_zero: bool,
    pub is_trapping: bool,
}

/// A division, and the traps that it must check for.
#[derive(Clone, Copy, Debug)]
pub struct Division {
    pub rep: Rep,
    pub is_signed: bool,
    pub is_remainder: bool,
    pub checks_zero: bool,
    pub checks_overflow: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// One instruction. In a branch it is the one that is taken if the condition holds, with no distance.
    Single(Template),
    /// `[value?]`, then the operands of the base.
    Access(Access),
    /// `[result, x, y]`
    Divide(Division),
    /// `[result, x, y]`: a product, which leaves the flags at "not equal" if it overflowed.
    CheckedMultiply { rep: Rep, is_signed: bool },
    /// `[result, x]`
    Popcnt(Rep),
    /// `[result, x, y]`
    Copysign(Rep),
    /// `[old, address, operand]`
    AtomicRmw(Rep, AtomicOp),
    /// `[old, address, expected, new]`
    AtomicCas(Rep),
    /// `[result]`: finds a thread-local datum.
    ThreadAddress(Symbol),
}
