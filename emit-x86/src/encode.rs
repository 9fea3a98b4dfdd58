//! The shortest encodings of instructions whose registers are chosen at run time, and of jumps.
//!
//! ```text
//! [66] [mandatory prefix] [REX] [0F [38 | 3A]] opcode ModRM [SIB] [displacement] [immediate]
//! ```
//!
//! Both modes use the same code. A REX prefix appears only for a 64-bit size, a register above 7, or the
//! low byte of registers 4 to 7, and selection asks for none of those in 32-bit mode.

use springtail_codegen::{Code, Label, Reg, RelocationKind, RelocationTarget, Spans};
use springtail_ir::TrapCode;

use crate::opcodes::{self, Alu, Cc, Extended, Map, Opcode, Shift, Size};

/// The ways of referring to a label.
#[derive(Clone, Copy, Debug)]
pub enum Span {
    Jump,
    JumpIf(Cc),
    /// A displacement from the end of an instruction, which has this many bytes after the field.
    FromNext(u8),
    /// The distance from an anchor.
    FromAnchor,
}

impl Spans for Span {
    /// `cs`, which means nothing to a no-op or a direct jump.
    const PREFIX: u8 = 0x2e;

    #[inline]
    fn size(self, distance: i64) -> u8 {
        match self {
            Span::Jump | Span::JumpIf(_) if i8::try_from(distance - 2).is_ok() => 2,
            Span::Jump => 5,
            Span::JumpIf(_) => 6,
            Span::FromNext(_) | Span::FromAnchor => 4,
        }
    }

    #[inline]
    fn write(self, size: u8, distance: i64, out: &mut Vec<u8>) {
        let mut field = (distance - i64::from(size)) as i32;
        match (self, size) {
            (Span::Jump, 2) => return out.extend([0xeb, field as u8]),
            (Span::JumpIf(cc), 2) => return out.extend([0x70 | cc.0, field as u8]),
            (Span::Jump, _) => out.push(0xe9),
            (Span::JumpIf(cc), _) => out.extend([0x0f, 0x80 | cc.0]),
            (Span::FromNext(after), _) => field -= i32::from(after),
            (Span::FromAnchor, _) => field = distance as i32,
        }
        out.extend(field.to_le_bytes());
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Displacement {
    Number(i32),
    /// With no base, the addend counts from the symbol, wherever the instruction ends.
    Symbol(RelocationKind, RelocationTarget, i32),
    /// For an address with no base.
    Label(Label),
    /// The distance to the first label from the second.
    Between(Label, Label),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mem {
    /// `None` takes no index. It is relative to the instruction pointer in 64-bit mode, and absolute otherwise.
    pub base: Option<Reg>,
    /// The index, which is not the stack pointer, and the logarithm of its scale.
    pub index: Option<(Reg, u8)>,
    pub displacement: Displacement,
    /// Whether the instruction goes in the trap table.
    pub may_fault: bool,
}

impl Mem {
    #[inline]
    pub fn at(base: Reg, offset: i32) -> Mem {
        Mem { base: Some(base), ..Mem::relative(Displacement::Number(offset)) }
    }

    #[inline]
    pub fn relative(displacement: Displacement) -> Mem {
        Mem { base: None, index: None, displacement, may_fault: false }
    }

    #[inline]
    pub fn indexed(self, index: Reg, shift: u8) -> Mem {
        Mem { index: Some((index, shift)), ..self }
    }
}

/// The operand that the ModRM byte's r/m field names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rm {
    Reg(Reg),
    Mem(Mem),
}

impl From<Reg> for Rm {
    #[inline]
    fn from(reg: Reg) -> Rm {
        Rm::Reg(reg)
    }
}

impl From<Mem> for Rm {
    #[inline]
    fn from(mem: Mem) -> Rm {
        Rm::Mem(mem)
    }
}

impl Rm {
    /// REX.X and REX.B.
    #[inline]
    fn extensions(&self) -> u8 {
        let high = |reg: Reg| reg.number() >> 3;
        match self {
            Rm::Reg(reg) => high(*reg),
            Rm::Mem(mem) => mem.base.map_or(0, high) | mem.index.map_or(0, |(index, _)| high(index) << 1),
        }
    }
}

/// An immediate's bytes, cut to a size.
#[derive(Clone, Copy)]
struct Immediate(i32, u8);

impl Immediate {
    const NONE: Immediate = Immediate(0, 0);

    fn sized(value: i32, size: Size) -> Immediate {
        Immediate(value, (size.bits() / 8).min(4))
    }
}

/// Up to eight bytes of an instruction. Which of them are there is hard to predict, so none takes a branch.
#[derive(Clone, Copy, Default)]
struct Bytes {
    bits: u64,
    count: u32,
}

impl Bytes {
    #[inline]
    fn add(self, byte: u8, is_there: bool) -> Bytes {
        let byte = u64::from(byte & u8::from(is_there).wrapping_neg());
        Bytes { bits: self.bits | byte.wrapping_shl(8 * self.count), count: self.count + u32::from(is_there) }
    }
}

/// What the ModRM byte's register field holds.
#[derive(Clone, Copy)]
enum Field {
    Reg(Reg),
    Extension(u8),
}

/// Encoding, as methods of the buffer.
pub trait Encode {
    /// `opcode reg, rm`, or `opcode rm, reg`, as the opcode has it.
    fn op(&mut self, size: Size, opcode: Opcode, reg: Reg, rm: impl Into<Rm>);
    /// The same with a byte of immediate.
    fn op_byte(&mut self, size: Size, opcode: Opcode, reg: Reg, rm: impl Into<Rm>, immediate: u8);
    /// `opcode rm`
    fn unary(&mut self, size: Size, opcode: Extended, rm: impl Into<Rm>);
    /// The same with a byte of immediate.
    fn unary_byte(&mut self, size: Size, opcode: Extended, rm: impl Into<Rm>, immediate: u8);
    /// The same with an immediate of the operand's size, or of 32 bits for 64.
    fn unary_immediate(&mut self, size: Size, opcode: Extended, rm: impl Into<Rm>, immediate: i32);
    /// A VEX instruction, with `third` in its extra register field.
    fn vex(&mut self, size: Size, opcode: Opcode, reg: Reg, rm: impl Into<Rm>, third: Reg);
    fn alu_immediate(&mut self, size: Size, op: Alu, rm: impl Into<Rm>, immediate: i32);
    fn imul_immediate(&mut self, size: Size, reg: Reg, rm: impl Into<Rm>, immediate: i32);
    fn shift_immediate(&mut self, size: Size, op: Shift, reg: Reg, count: u8);
    /// Sets a register to 64 bits, or to 32 with zeros above. It may change the flags.
    fn load_immediate(&mut self, reg: Reg, bits: u64);
    /// An instruction whose last opcode byte holds its register.
    fn short(&mut self, size: Size, opcode: &[u8], reg: Reg);
}

impl Encode for Code<Span> {
    #[inline]
    fn op(&mut self, size: Size, opcode: Opcode, reg: Reg, rm: impl Into<Rm>) {
        encode(self, size, opcode, Field::Reg(reg), &rm.into(), Immediate::NONE);
    }

    fn op_byte(&mut self, size: Size, opcode: Opcode, reg: Reg, rm: impl Into<Rm>, immediate: u8) {
        encode(self, size, opcode, Field::Reg(reg), &rm.into(), Immediate(immediate.into(), 1));
    }

    #[inline]
    fn unary(&mut self, size: Size, opcode: Extended, rm: impl Into<Rm>) {
        encode(self, size, opcode.0, Field::Extension(opcode.1), &rm.into(), Immediate::NONE);
    }

    #[inline]
    fn unary_byte(&mut self, size: Size, opcode: Extended, rm: impl Into<Rm>, immediate: u8) {
        encode(self, size, opcode.0, Field::Extension(opcode.1), &rm.into(), Immediate(immediate.into(), 1));
    }

    #[inline]
    fn unary_immediate(&mut self, size: Size, opcode: Extended, rm: impl Into<Rm>, immediate: i32) {
        encode(
            self,
            size,
            opcode.0,
            Field::Extension(opcode.1),
            &rm.into(),
            Immediate::sized(immediate, size),
        );
    }

    fn vex(&mut self, size: Size, opcode: Opcode, reg: Reg, rm: impl Into<Rm>, third: Reg) {
        let rm = rm.into();
        note_fault(self, &rm);
        let prefix =
            [0, 0x66, 0xf3, 0xf2].iter().take_while(|&&prefix| prefix != opcode.prefix).count() as u8;
        let extensions = (reg.number() >> 3) << 2 | rm.extensions();
        let last = u8::from(size == Size::Qword) << 7 | (!third.number() & 15) << 3 | prefix;
        // The short form has no room for X, B, W or another map.
        let head = if extensions & 3 == 0 && size != Size::Qword && opcode.map == Map::Escape0F {
            Bytes::default().add(0xc5, true).add(!extensions << 5 & 0x80 | last, true)
        } else {
            Bytes::default().add(0xc4, true).add(!extensions << 5 | opcode.map as u8, true).add(last, true)
        };
        modrm(self, head.add(opcode.byte, true), reg.number(), &rm, 0);
    }

    #[inline]
    fn alu_immediate(&mut self, size: Size, op: Alu, rm: impl Into<Rm>, immediate: i32) {
        let rm = rm.into();
        if size != Size::Byte && i8::try_from(immediate).is_ok() {
            self.unary_byte(size, op.immediate(true), rm, immediate as u8);
        } else if rm == Rm::Reg(Reg::int(0)) && matches!(size, Size::Dword | Size::Qword) {
            self.short(size, &[op.onto_accumulator()], Reg::int(0));
            self.push_i32(immediate);
        } else {
            self.unary_immediate(size, op.immediate(false), rm, immediate);
        }
    }

    fn imul_immediate(&mut self, size: Size, reg: Reg, rm: impl Into<Rm>, immediate: i32) {
        let (opcode, immediate) = match i8::try_from(immediate) {
            Ok(_) => (opcodes::IMUL_BY_BYTE, Immediate(immediate, 1)),
            Err(_) => (opcodes::IMUL_BY_DWORD, Immediate(immediate, 4)),
        };
        encode(self, size, opcode, Field::Reg(reg), &rm.into(), immediate);
    }

    fn shift_immediate(&mut self, size: Size, op: Shift, reg: Reg, count: u8) {
        match count {
            0 => {}
            1 => self.unary(size, op.by_one(), reg),
            _ => self.unary_byte(size, op.by_immediate(), reg, count),
        }
    }

    #[inline]
    fn load_immediate(&mut self, reg: Reg, bits: u64) {
        const MOV: &[u8] = &[0xb8];
        if bits == 0 {
            self.op(Size::Dword, Alu::Xor.onto_rm(), reg, reg);
        } else if let Ok(bits) = u32::try_from(bits) {
            self.short(Size::Dword, MOV, reg);
            self.push_u32(bits);
        } else if let Ok(number) = i32::try_from(bits as i64) {
            self.unary_immediate(Size::Qword, opcodes::STORE_IMMEDIATE, reg, number);
        } else {
            self.short(Size::Qword, MOV, reg);
            self.extend(&bits.to_le_bytes());
        }
    }

    #[inline]
    fn short(&mut self, size: Size, opcode: &[u8], reg: Reg) {
        let rex = u8::from(size == Size::Qword) << 3 | reg.number() >> 3;
        if rex != 0 {
            self.push(0x40 | rex);
        }
        for (position, &byte) in opcode.iter().enumerate() {
            self.push(if position + 1 == opcode.len() { byte | reg.number() & 7 } else { byte });
        }
    }
}

#[inline]
fn note_fault(code: &mut Code<Span>, rm: &Rm) {
    if let Rm::Mem(Mem { may_fault: true, .. }) = rm {
        code.trap_site(TrapCode::OutOfBounds);
    }
}

fn encode(code: &mut Code<Span>, size: Size, opcode: Opcode, field: Field, rm: &Rm, immediate: Immediate) {
    note_fault(code, rm);
    // Without a REX prefix, byte registers 4 to 7 would be ah, ch, dh and bh.
    let is_byte = size == Size::Byte;
    let (field, field_needs_rex) = match field {
        Field::Reg(reg) => (reg.number(), is_byte && reg.number() >= 4),
        Field::Extension(extension) => (extension, false),
    };
    let rm_needs_rex = (is_byte || opcode.reads_byte) && matches!(rm, Rm::Reg(reg) if reg.number() >= 4);
    let rex = u8::from(size == Size::Qword) << 3 | (field >> 3) << 2 | rm.extensions();
    let has_rex = (rex != 0) | field_needs_rex | rm_needs_rex;
    // Most instructions have no prefix but REX, and no escape.
    let head = if (size != Size::Word) & (opcode.prefix == 0) & (opcode.map == Map::Plain) {
        Bytes::default().add(0x40 | rex, has_rex)
    } else {
        let is_long = opcode.map as u8 > Map::Escape0F as u8;
        Bytes::default()
            .add(0x66, size == Size::Word)
            .add(opcode.prefix, opcode.prefix != 0)
            .add(0x40 | rex, has_rex)
            .add(0x0f, opcode.map != Map::Plain)
            .add(if opcode.map == Map::Escape0F38 { 0x38 } else { 0x3a }, is_long)
    };
    modrm(code, head.add(opcode.byte & !u8::from(is_byte), true), field, rm, immediate.1);
    if immediate.1 > 0 {
        code.push_some(immediate.0 as u64, immediate.1.into());
    }
}

/// Appends `head`, the ModRM byte and what it calls for. `after` bytes of the instruction are yet to come.
#[inline]
fn modrm(code: &mut Code<Span>, head: Bytes, field: u8, rm: &Rm, after: u8) {
    // In the r/m field, 4 announces a SIB byte, and 5 with no displacement means no base.
    const SIB: u8 = 4;
    const NO_BASE: u8 = 5;
    let field = (field & 7) << 3;
    let mem = match rm {
        Rm::Reg(reg) => {
            let Bytes { bits, count } = head.add(0xc0 | field | reg.number() & 7, true);
            return code.push_some(bits, count);
        }
        Rm::Mem(mem) => mem,
    };
    let base = mem.base.map_or(NO_BASE, |base| base.number() & 7);
    let length = match mem.displacement {
        _ if mem.base.is_none() => 4,
        Displacement::Number(0) if base != NO_BASE => 0,
        Displacement::Number(number) if i8::try_from(number).is_ok() => 1,
        _ => 4,
    };
    let mode = match length {
        1 => 0x40,
        4 if mem.base.is_some() => 0x80,
        _ => 0,
    };
    let has_sib = mem.index.is_some() | (base == SIB);
    let scaled = mem.index.map_or(SIB << 3, |(index, shift)| shift << 6 | (index.number() & 7) << 3);
    let Bytes { bits, count } =
        head.add(mode | field | if has_sib { SIB } else { base }, true).add(scaled | base, has_sib);
    code.push_some(bits, count);
    match mem.displacement {
        Displacement::Number(number) => code.push_some(number as u64, length),
        Displacement::Symbol(kind, target, addend) => {
            let is_relative = mem.base.is_none()
                && !matches!(kind, RelocationKind::Absolute32 | RelocationKind::GotAbsolute32);
            let to_end = if is_relative { 4 + i32::from(after) } else { 0 };
            code.relocate(kind, target, addend - to_end);
            code.push_i32(0);
        }
        Displacement::Label(label) => code.span(Span::FromNext(after), label),
        Displacement::Between(label, anchor) => code.anchored_span(Span::FromAnchor, label, anchor),
    }
}

#[cfg(test)]
mod tests;
