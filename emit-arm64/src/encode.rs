//! Single instructions, as words.
//!
//! dynasm assembles each one. What it cannot take at run time (the operand size, a condition, the kind of a
//! shift) is a field that is assembled as zero, and set here. The register fields of the words that these
//! functions give are empty too. A function whose immediate may not fit gives an `Option`, so that dynasm's
//! own range checks, which panic, never fail.

use dynasmrt::aarch64::{encode_logical_immediate_32bit, encode_logical_immediate_64bit};
use springtail_codegen::Rep;
use springtail_ir::Narrow;

/// The word of one instruction. With a [`Rep`] first, it is written for 32 bits and gets that size.
macro_rules! word {
    ($rep:expr => $($instruction:tt)*) => {
        word!($($instruction)*) | $crate::encode::size($rep)
    };
    ($($instruction:tt)*) => {{
        let mut word = $crate::encode::Word(0);
        dynasm::dynasm!(word; .arch aarch64; $($instruction)*);
        word.0
    }};
}

/// Appends instructions to the code.
macro_rules! asm {
    ($code:expr; $($instructions:tt)*) => {
        dynasm::dynasm!($code; .arch aarch64; $($instructions)*)
    };
}

/// Takes one instruction from dynasm.
pub struct Word(pub u32);

impl Word {
    #[inline]
    pub fn push_u32(&mut self, word: u32) {
        self.0 = word;
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8; 4]) {
        self.0 = u32::from_le_bytes(*bytes);
    }
}

/// Where the register fields start: Rd or Rt, then Rn, Rm and Ra.
pub const FIELDS: [u32; 4] = [0, 5, 16, 10];

/// Fills in the first register fields of `word`.
#[inline]
pub fn with<const N: usize>(word: u32, registers: [u8; N]) -> u32 {
    registers.into_iter().zip(FIELDS).fold(word, |word, (number, field)| word | u32::from(number) << field)
}

/// The bit that takes a data-processing instruction from 32 bits to `rep`.
#[inline]
pub fn size(rep: Rep) -> u32 {
    match rep {
        Rep::I32 | Rep::F32 => 0,
        Rep::I64 => 1 << 31,
        Rep::F64 => 1 << 22,
    }
}

/// The size of `rep` in bits.
#[inline]
pub fn width(rep: Rep) -> u32 {
    8 * rep.bytes()
}

/// The bits of `number` that `rep` holds.
#[inline]
pub fn unsigned(rep: Rep, number: i64) -> u64 {
    number as u64 & u64::MAX >> (64 - width(rep))
}

/// A test of the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flags(u8);

impl Flags {
    pub const EQ: Flags = Flags(0);
    pub const NE: Flags = Flags(1);
    pub const HS: Flags = Flags(2);
    pub const LO: Flags = Flags(3);
    pub const MI: Flags = Flags(4);
    pub const VS: Flags = Flags(6);
    pub const HI: Flags = Flags(8);
    pub const LS: Flags = Flags(9);
    pub const GE: Flags = Flags(10);
    pub const LT: Flags = Flags(11);
    pub const GT: Flags = Flags(12);
    pub const LE: Flags = Flags(13);

    /// The test that passes exactly when this one's outcome is `outcome`.
    #[inline]
    pub fn is(self, outcome: bool) -> Flags {
        Flags(self.0 ^ u8::from(!outcome))
    }

    /// A branch on this test, with no distance yet.
    #[inline]
    pub fn branch(self) -> u32 {
        word!(b.eq 0) | u32::from(self.0)
    }

    /// Puts this test in a conditional select that was written with `eq`.
    #[inline]
    pub fn choose(self, word: u32) -> u32 {
        word | u32::from(self.0) << 12
    }
}

/// The conditional branch that is taken exactly when `branch` is not.
#[inline]
pub fn opposite(branch: u32) -> u32 {
    let tests_flags = branch >> 24 == word!(b.eq 0) >> 24;
    branch ^ if tests_flags { 1 } else { 1 << 24 }
}

/// How the last operand is shifted. Arithmetic cannot rotate it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shift {
    Left,
    Right,
    SignedRight,
    RotateRight,
}

impl Shift {
    #[inline]
    fn fields(self, amount: u32) -> u32 {
        (self as u32) << 22 | amount << 10
    }
}

/// Which low bits of the last operand are used, and how they are extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extend {
    U8,
    U16,
    U32,
    Whole,
    I8,
    I16,
    I32,
}

impl Extend {
    /// The furthest that an extended operand can be shifted left.
    pub const MAX_SHIFT: u32 = 4;

    #[inline]
    fn field(self) -> u32 {
        (self as u32) << 13
    }
}

/// An addition or subtraction. The last two set the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add = 0b00,
    Sub = 0b10,
    Adds = 0b01,
    Subs = 0b11,
}

impl Arithmetic {
    #[inline]
    fn fields(self, rep: Rep) -> u32 {
        (self as u32) << 29 | size(rep)
    }

    /// With a constant, where Rn cannot be the zero register. A negative one takes the opposite operation,
    /// which gives the same flags too.
    #[inline]
    pub fn immediate(self, rep: Rep, number: i64) -> Option<u32> {
        let magnitude = number.unsigned_abs();
        let shift = if magnitude < 1 << 12 { 0 } else { 12 };
        let field = (magnitude >> shift) as u32 & 0xfff;
        let flip = if number < 0 { Arithmetic::Sub.fields(Rep::I32) } else { 0 };
        (u64::from(field) << shift == magnitude)
            .then(|| (word!(add w0, w0, field, lsl shift) | self.fields(rep)) ^ flip)
    }

    /// With a shifted register.
    #[inline]
    pub fn shifted(self, rep: Rep, shift: Shift, amount: u32) -> u32 {
        word!(add w0, w0, w0) | self.fields(rep) | shift.fields(amount)
    }

    /// With a register.
    #[inline]
    pub fn plain(self, rep: Rep) -> u32 {
        self.shifted(rep, Shift::Left, 0)
    }

    /// With an extended register, where Rn cannot be the zero register.
    #[inline]
    pub fn extended(self, rep: Rep, extend: Extend, amount: u32) -> u32 {
        word!(add w0, w0, w0, uxtb amount) | self.fields(rep) | extend.field()
    }
}

/// A bitwise operation. The last sets the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logical {
    And,
    Or,
    Xor,
    Ands,
}

impl Logical {
    /// With a constant, which must repeat a rotated run of ones.
    #[inline]
    pub fn immediate(self, rep: Rep, bits: u64) -> Option<u32> {
        let field = match rep {
            Rep::I64 => encode_logical_immediate_64bit(bits)?,
            _ => encode_logical_immediate_32bit(bits as u32)?,
        };
        // The field of a lone low bit is zero.
        Some(word!(rep => and w0, w0, 1) | (self as u32) << 29 | u32::from(field) << 10)
    }

    /// With a shifted register, whose bits may then be flipped.
    #[inline]
    pub fn shifted(self, rep: Rep, shift: Shift, amount: u32, is_flipped: bool) -> u32 {
        let word = if is_flipped { word!(rep => bic w0, w0, w0) } else { word!(rep => and w0, w0, w0) };
        word | (self as u32) << 29 | shift.fields(amount)
    }
}

/// Keeps bits 0 to `top`, extends them, and shifts them right by `shift`, or left if that is negative. Bit
/// `top` must not be shifted out.
#[inline]
pub fn bit_field(rep: Rep, is_signed: bool, top: u32, shift: i32) -> u32 {
    let word = match (rep, is_signed) {
        (Rep::I64, true) => word!(sbfx x0, x0, 0, 1),
        (Rep::I64, false) => word!(ubfx x0, x0, 0, 1),
        (_, true) => word!(sbfx w0, w0, 0, 1),
        (_, false) => word!(ubfx w0, w0, 0, 1),
    };
    // Both fields are zero so far. dynasm's 64-bit `ubfm` and `sbfm` refuse many pairs that are legal.
    word | (shift as u32 % width(rep)) << 16 | top << 10
}

/// A kind of load or store: the word of its unscaled form, whose bits the other forms all have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer(u32);

impl Transfer {
    #[inline]
    pub fn load(rep: Rep, narrow: Option<Narrow>) -> Transfer {
        Transfer(match (narrow, rep) {
            (Some(Narrow::U8), _) => word!(ldurb w0, [x0]),
            (Some(Narrow::U16), _) => word!(ldurh w0, [x0]),
            (Some(Narrow::I8), Rep::I32) => word!(ldursb w0, [x0]),
            (Some(Narrow::I8), _) => word!(ldursb x0, [x0]),
            (Some(Narrow::I16), Rep::I32) => word!(ldursh w0, [x0]),
            (Some(Narrow::I16), _) => word!(ldursh x0, [x0]),
            (Some(Narrow::I32), _) => word!(ldursw x0, [x0]),
            (Some(Narrow::U32), _) | (None, Rep::I32) => word!(ldur w0, [x0]),
            (None, Rep::I64) => word!(ldur x0, [x0]),
            (None, Rep::F32) => word!(ldur s0, [x0]),
            (None, Rep::F64) => word!(ldur d0, [x0]),
        })
    }

    #[inline]
    pub fn store(rep: Rep, narrow: Option<Narrow>) -> Transfer {
        Transfer(match (narrow.map(Narrow::bytes), rep) {
            (Some(1), _) => word!(sturb w0, [x0]),
            (Some(2), _) => word!(sturh w0, [x0]),
            (Some(_), _) | (None, Rep::I32) => word!(stur w0, [x0]),
            (None, Rep::I64) => word!(stur x0, [x0]),
            (None, Rep::F32) => word!(stur s0, [x0]),
            (None, Rep::F64) => word!(stur d0, [x0]),
        })
    }

    /// The logarithm of the size in memory.
    #[inline]
    fn scale(self) -> u32 {
        self.0 >> 30
    }

    /// At Rn plus a constant.
    #[inline]
    pub fn offset(self, offset: i64) -> Option<u32> {
        let units = offset >> self.scale();
        if (0..1 << 12).contains(&units) && units << self.scale() == offset {
            Some(self.0 | word!(strb w0, [x0, units as u32]))
        } else {
            (-256..256).contains(&offset).then(|| self.0 | word!(sturb w0, [x0, offset as i32]))
        }
    }

    /// At Rn plus Rm, which is whole or 32 bits, and can be scaled only by the size in memory.
    #[inline]
    pub fn indexed(self, extend: Extend, shift: u32) -> Option<u32> {
        let register_form = word!(strb w0, [x0, w0, uxtw]) ^ Extend::U32.field();
        (shift == 0 || shift == self.scale())
            .then(|| self.0 | register_form | extend.field() | u32::from(shift != 0) << 12)
    }
}

/// The integer of the same size.
#[inline]
pub fn as_integer(rep: Rep) -> Rep {
    if rep.bytes() == 4 { Rep::I32 } else { Rep::I64 }
}

/// The bit that takes an exclusive, acquiring or releasing access from 32 bits to `rep`.
#[inline]
pub fn ordered_size(rep: Rep) -> u32 {
    size(rep) >> 1
}
