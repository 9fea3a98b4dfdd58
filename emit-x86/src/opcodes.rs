//! The instructions that take a ModRM byte, as they stand in the processor manuals' opcode maps.

use springtail_codegen::Rep;

/// The size of an integer operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Byte,
    Word,
    Dword,
    Qword,
}

impl Size {
    #[inline]
    pub fn of_bytes(bytes: u32) -> Size {
        match bytes {
            1 => Size::Byte,
            2 => Size::Word,
            4 => Size::Dword,
            _ => Size::Qword,
        }
    }

    #[inline]
    pub fn of(rep: Rep) -> Size {
        Size::of_bytes(rep.bytes())
    }

    #[inline]
    pub fn bits(self) -> u8 {
        8 << self as u8
    }
}

/// The opcode maps, numbered as in a VEX prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Map {
    Plain,
    Escape0F,
    Escape0F38,
    Escape0F3A,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opcode {
    /// A mandatory prefix, or 0.
    pub prefix: u8,
    pub map: Map,
    /// For an instruction that has a byte form, this is the other, whose low bit is set.
    pub byte: u8,
    /// Its r/m operand is a byte whatever the operand size.
    pub reads_byte: bool,
}

const fn plain(byte: u8) -> Opcode {
    Opcode { prefix: 0, map: Map::Plain, byte, reads_byte: false }
}

const fn escaped(prefix: u8, byte: u8) -> Opcode {
    Opcode { prefix, map: Map::Escape0F, byte, reads_byte: false }
}

const fn on_byte(byte: u8) -> Opcode {
    Opcode { reads_byte: true, ..escaped(0, byte) }
}

/// An instruction whose ModRM register field is part of its opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extended(pub Opcode, pub u8);

pub const LOAD: Opcode = plain(0x8b);
pub const STORE: Opcode = plain(0x89);
pub const STORE_IMMEDIATE: Extended = Extended(plain(0xc7), 0);
pub const LEA: Opcode = plain(0x8d);
pub const XCHG: Opcode = plain(0x87);
pub const TEST: Opcode = plain(0x85);
pub const TEST_IMMEDIATE: Extended = Extended(plain(0xf7), 0);
pub const MOVZX_BYTE: Opcode = on_byte(0xb6);
pub const MOVZX_WORD: Opcode = escaped(0, 0xb7);
pub const MOVSX_BYTE: Opcode = on_byte(0xbe);
pub const MOVSX_WORD: Opcode = escaped(0, 0xbf);
pub const MOVSXD: Opcode = plain(0x63);
pub const IMUL: Opcode = escaped(0, 0xaf);
pub const IMUL_BY_BYTE: Opcode = plain(0x6b);
pub const IMUL_BY_DWORD: Opcode = plain(0x69);
pub const BSF: Opcode = escaped(0, 0xbc);
pub const BSR: Opcode = escaped(0, 0xbd);
pub const TZCNT: Opcode = escaped(0xf3, 0xbc);
pub const LZCNT: Opcode = escaped(0xf3, 0xbd);
pub const POPCNT: Opcode = escaped(0xf3, 0xb8);
pub const XADD: Opcode = escaped(0, 0xc1);
pub const CMPXCHG: Opcode = escaped(0, 0xb1);
pub const CMPXCHG8B: Extended = Extended(escaped(0, 0xc7), 1);
pub const BTC_IMMEDIATE: Extended = Extended(escaped(0, 0xba), 7);
pub const NOT: Extended = Extended(plain(0xf7), 2);
pub const NEG: Extended = Extended(plain(0xf7), 3);
pub const MUL_WIDE: Extended = Extended(plain(0xf7), 4);
pub const IMUL_WIDE: Extended = Extended(plain(0xf7), 5);
pub const DIV: Extended = Extended(plain(0xf7), 6);
pub const IDIV: Extended = Extended(plain(0xf7), 7);
pub const INC: Extended = Extended(plain(0xff), 0);
pub const DEC: Extended = Extended(plain(0xff), 1);
pub const CALL: Extended = Extended(plain(0xff), 2);
pub const JMP: Extended = Extended(plain(0xff), 4);

pub const MOVAPS: Opcode = escaped(0, 0x28);
pub const MOVUPS_LOAD: Opcode = escaped(0, 0x10);
pub const MOVUPS_STORE: Opcode = escaped(0, 0x11);
pub const ANDPS: Opcode = escaped(0, 0x54);
pub const ORPS: Opcode = escaped(0, 0x56);
pub const XORPS: Opcode = escaped(0, 0x57);
pub const PCMPEQD: Opcode = escaped(0x66, 0x76);
/// `movd` or `movq` into the xmm register, and out of it.
pub const MOVD_IN: Opcode = escaped(0x66, 0x6e);
pub const MOVD_OUT: Opcode = escaped(0x66, 0x7e);
pub const PEXTRD: Opcode = Opcode { map: Map::Escape0F3A, ..escaped(0x66, 0x16) };
pub const PINSRD: Opcode = Opcode { map: Map::Escape0F3A, ..escaped(0x66, 0x22) };

/// The scalar float instructions, which have a single and a double form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Load = 0x10,
    Store = 0x11,
    FromInt = 0x2a,
    TruncateToInt = 0x2c,
    Sqrt = 0x51,
    Add = 0x58,
    Mul = 0x59,
    /// To the other size.
    Resize = 0x5a,
    Sub = 0x5c,
    Min = 0x5d,
    Div = 0x5e,
    Max = 0x5f,
    CompareToMask = 0xc2,
}

impl Scalar {
    /// The form for floats of `rep`'s size.
    #[inline]
    pub fn of(self, rep: Rep) -> Opcode {
        escaped(if rep.bytes() == 4 { 0xf3 } else { 0xf2 }, self as u8)
    }
}

pub fn ucomis(rep: Rep) -> Opcode {
    escaped(if rep == Rep::F32 { 0 } else { 0x66 }, 0x2e)
}

pub fn round(rep: Rep) -> Opcode {
    Opcode { map: Map::Escape0F3A, ..escaped(0x66, if rep == Rep::F32 { 0x0a } else { 0x0b }) }
}

/// Shifts each float-sized lane of an xmm register by an immediate.
pub fn shift_lanes(rep: Rep, left: bool) -> Extended {
    Extended(escaped(0x66, if rep == Rep::F32 { 0x72 } else { 0x73 }), if left { 6 } else { 2 })
}

/// The two-operand integer instructions that share their encodings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alu {
    Add,
    Or,
    Adc,
    Sbb,
    And,
    Sub,
    Xor,
    Cmp,
}

impl Alu {
    /// `op r/m, reg`
    pub fn onto_rm(self) -> Opcode {
        plain((self as u8) << 3 | 1)
    }

    /// `op reg, r/m`
    pub fn onto_reg(self) -> Opcode {
        plain((self as u8) << 3 | 3)
    }

    /// `op eax, imm32`, which has no ModRM byte.
    pub fn onto_accumulator(self) -> u8 {
        (self as u8) << 3 | 5
    }

    /// `op r/m, imm`, with an immediate of the operand's size or a sign-extended byte.
    pub fn immediate(self, is_short: bool) -> Extended {
        Extended(plain(if is_short { 0x83 } else { 0x81 }), self as u8)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shift {
    Rol = 0,
    Ror = 1,
    Shl = 4,
    Shr = 5,
    Sar = 7,
}

impl Shift {
    pub fn by_one(self) -> Extended {
        Extended(plain(0xd1), self as u8)
    }

    pub fn by_immediate(self) -> Extended {
        Extended(plain(0xc1), self as u8)
    }

    pub fn by_cl(self) -> Extended {
        Extended(plain(0xd3), self as u8)
    }

    /// BMI2's form, which takes its count from any register.
    pub fn by_register(self) -> Option<Opcode> {
        let prefix = match self {
            Shift::Shl => 0x66,
            Shift::Shr => 0xf2,
            Shift::Sar => 0xf3,
            Shift::Rol | Shift::Ror => return None,
        };
        Some(Opcode { map: Map::Escape0F38, ..escaped(prefix, 0xf7) })
    }
}

/// A condition code. Flipping the low bit negates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cc(pub u8);

impl Cc {
    pub const OVERFLOW: Cc = Cc(0);
    pub const BELOW: Cc = Cc(2);
    pub const ABOVE_OR_EQUAL: Cc = Cc(3);
    pub const EQUAL: Cc = Cc(4);
    pub const NOT_EQUAL: Cc = Cc(5);
    pub const BELOW_OR_EQUAL: Cc = Cc(6);
    pub const ABOVE: Cc = Cc(7);
    pub const SIGN: Cc = Cc(8);
    pub const PARITY: Cc = Cc(10);
    pub const LESS: Cc = Cc(12);
    pub const GREATER_OR_EQUAL: Cc = Cc(13);
    pub const LESS_OR_EQUAL: Cc = Cc(14);
    pub const GREATER: Cc = Cc(15);

    /// This condition if `truth` is true, and else its opposite.
    pub fn is(self, truth: bool) -> Cc {
        Cc(self.0 ^ u8::from(!truth))
    }

    pub fn cmov(self) -> Opcode {
        escaped(0, 0x40 | self.0)
    }

    pub fn set(self) -> Extended {
        Extended(on_byte(0x90 | self.0), 0)
    }
}
