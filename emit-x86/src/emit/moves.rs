//! Moves, loads, stores and constants.

use dynasm::dynasm;
use springtail_codegen::{Label, Operands, Place, Reg, RelocationKind, Rep, Source, SymbolRef};
use springtail_ir::Narrow;

use super::{Assembler, mem_of, rm_of};
use crate::encode::{Displacement, Encode, Mem, Rm};
use crate::form::{Address, Input};
use crate::machine::{RAX, RSP};
use crate::opcodes::{self, Alu, Scalar, Size};

pub(super) const PUSH: &[u8] = &[0x50];
pub(super) const POP: &[u8] = &[0x58];
const LOAD_IMMEDIATE: &[u8] = &[0xb8];

impl Assembler<'_> {
    #[inline]
    pub(super) fn mov(&mut self, rep: Rep, to: Place, from: Source) {
        match (rm_of(to), from) {
            (Rm::Reg(to), _) => self.move_to_register(rep, to, from),
            (Rm::Mem(to), Source::Place(Place::Reg(from))) => self.store(rep, to, from),
            (Rm::Mem(to), Source::Place(from)) => self.copy_memory(rep.bytes(), to, rm_of(from)),
            (Rm::Mem(mem), Source::Bits(bits)) => {
                let whole = if rep.bytes() == 4 { Ok(bits as i32) } else { i32::try_from(bits as i64) };
                match whole {
                    Ok(number) if rep.bytes() == 4 || self.is_64() => {
                        self.code.unary_immediate(Size::of(rep), opcodes::STORE_IMMEDIATE, mem, number);
                    }
                    _ => self.store_halves(to, bits),
                }
            }
            // An address needs an integer register, and none is free, so rax waits in the float scratch.
            (Rm::Mem(to), Source::Symbol(_) | Source::Address(_)) => {
                self.code.op(self.word(), opcodes::MOVD_IN, self.machine.float_scratch, RAX);
                self.move_to_register(rep, RAX, from);
                self.store(rep, to, RAX);
                self.code.op(self.word(), opcodes::MOVD_OUT, self.machine.float_scratch, RAX);
            }
        }
    }

    fn store_halves(&mut self, to: Place, bits: u64) {
        for (offset, half) in [(0, bits as i32), (4, (bits >> 32) as i32)] {
            self.code.unary_immediate(Size::Dword, opcodes::STORE_IMMEDIATE, mem_of(to, offset), half);
        }
    }

    /// Copies 4, 8 or 16 bytes through the float scratch register.
    pub(super) fn copy_memory(&mut self, bytes: u32, to: Mem, from: impl Into<Rm>) {
        let rep = if bytes == 4 { Rep::F32 } else { Rep::F64 };
        let (load, store) = match bytes {
            16 => (opcodes::MOVUPS_LOAD, opcodes::MOVUPS_STORE),
            _ => (Scalar::Load.of(rep), Scalar::Store.of(rep)),
        };
        self.code.op(Size::Dword, load, self.machine.float_scratch, from);
        self.code.op(Size::Dword, store, self.machine.float_scratch, to);
    }

    #[inline]
    pub(super) fn move_to_register(&mut self, rep: Rep, to: Reg, from: Source) {
        match from {
            Source::Place(from) => self.load(rep, to, rm_of(from)),
            Source::Bits(bits) if rep.is_float() => self.float_constant(rep, to, bits),
            Source::Bits(bits) => self.code.load_immediate(to, bits),
            Source::Address(place) => self.code.op(self.word(), opcodes::LEA, to, mem_of(place, 0)),
            Source::Symbol(symbol) if symbol.through_got => {
                let entry = self.got_entry(symbol, to);
                self.code.op(self.word(), opcodes::LOAD, to, entry);
            }
            Source::Symbol(symbol) if self.has_absolute_addresses() => {
                self.code.short(Size::Dword, LOAD_IMMEDIATE, to);
                self.code.relocate(RelocationKind::Absolute32, symbol.target, 0);
                self.code.push_i32(0);
            }
            Source::Symbol(symbol) => self.relative_address(to, RelocationKind::Relative32, symbol),
        }
    }

    #[inline]
    pub(super) fn load(&mut self, rep: Rep, to: Reg, from: Rm) {
        match from {
            _ if !rep.is_float() => self.code.op(Size::of(rep), opcodes::LOAD, to, from),
            Rm::Reg(_) => self.code.op(Size::Dword, opcodes::MOVAPS, to, from),
            Rm::Mem(_) => self.code.op(Size::Dword, Scalar::Load.of(rep), to, from),
        }
    }

    /// Copies a register, unless it is the one wanted.
    #[inline]
    pub(super) fn copy(&mut self, rep: Rep, to: Reg, from: Reg) {
        if to != from {
            self.load(rep, to, from.into());
        }
    }

    /// Takes a result and an integer input, and copies the input to the result.
    #[inline]
    pub(super) fn result_from_input(&mut self, size: Size, operands: &mut Operands) -> Reg {
        let (result, input) = (operands.reg(), operands.reg());
        self.copy(if size == Size::Qword { Rep::I64 } else { Rep::I32 }, result, input);
        result
    }

    #[inline]
    pub(super) fn load_extended(&mut self, rep: Rep, narrow: Option<Narrow>, to: Reg, from: Rm) {
        let (size, opcode) = match narrow {
            None => return self.load(rep, to, from),
            Some(Narrow::I8) => (Size::of(rep), opcodes::MOVSX_BYTE),
            Some(Narrow::I16) => (Size::of(rep), opcodes::MOVSX_WORD),
            Some(Narrow::I32) => (Size::Qword, opcodes::MOVSXD),
            Some(Narrow::U8) => (Size::Dword, opcodes::MOVZX_BYTE),
            Some(Narrow::U16) => (Size::Dword, opcodes::MOVZX_WORD),
            Some(Narrow::U32) => (Size::Dword, opcodes::LOAD),
        };
        self.code.op(size, opcode, to, from);
    }

    #[inline]
    pub(super) fn store(&mut self, rep: Rep, to: Mem, from: Reg) {
        match rep.is_float() {
            true => self.code.op(Size::Dword, Scalar::Store.of(rep), from, to),
            false => self.code.op(Size::of(rep), opcodes::STORE, from, to),
        }
    }

    #[inline]
    pub(super) fn store_form(
        &mut self,
        rep: Rep,
        size: Size,
        address: Address,
        value: Input,
        operands: &mut Operands,
    ) {
        let mem = self.mem(address, operands);
        match value {
            Input::Immediate(number) => {
                self.code.unary_immediate(size, opcodes::STORE_IMMEDIATE, mem, number)
            }
            _ if rep.is_float() => self.store(rep, mem, operands.reg()),
            _ => self.code.op(size, opcodes::STORE, operands.reg(), mem),
        }
    }

    pub(super) fn float_constant(&mut self, rep: Rep, to: Reg, bits: u64) {
        if bits == 0 {
            self.code.op(Size::Dword, opcodes::XORPS, to, to);
        } else if self.is_64() {
            let constant = self.pooled(bits);
            self.load(rep, to, constant.into());
        } else {
            // Reaching a pool would take an integer register. One whole store, unlike two halves, can be
            // forwarded to the load, so the halves are loaded one by one.
            if rep == Rep::F64 {
                dynasm!(self.code ; .arch x86 ; push DWORD (bits >> 32) as i32);
                self.note_pushed(4);
            }
            dynasm!(self.code ; .arch x86 ; push DWORD bits as i32);
            self.note_pushed(rep.bytes());
            self.load(Rep::F32, to, Mem::at(RSP, 0).into());
            if rep == Rep::F64 {
                self.code.op_byte(Size::Dword, opcodes::PINSRD, to, Mem::at(RSP, 4), 1);
            }
            self.code.alu_immediate(Size::Dword, Alu::Add, RSP, rep.bytes() as i32);
            self.note_pushed(0);
        }
    }

    /// Puts the address of the label that it gives in `to`. Processors keep their prediction of returns in
    /// step across a call to the next instruction.
    pub(super) fn find_pc(&mut self, to: Reg) -> Label {
        let here = self.code.label();
        dynasm!(self.code ; .arch x86 ; call DWORD 0);
        self.code.bind(here);
        self.note_pushed(4);
        self.code.short(Size::Dword, POP, to);
        self.note_pushed(0);
        here
    }

    pub(super) fn label_address(&mut self, to: Reg, label: Label) {
        let address = match self.is_64() {
            true => Mem::relative(Displacement::Label(label)),
            false => Mem { displacement: Displacement::Between(label, self.find_pc(to)), ..Mem::at(to, 0) },
        };
        self.code.op(self.word(), opcodes::LEA, to, address);
    }

    fn relative_address(&mut self, to: Reg, kind: RelocationKind, symbol: SymbolRef) {
        // In 32-bit mode the field lies this far past the program counter found: the `pop`, an opcode and
        // a ModRM byte.
        const FIELD: i32 = 3;
        let address = if self.is_64() {
            Mem::relative(Displacement::Symbol(kind, symbol.target, 0))
        } else {
            self.find_pc(to);
            Mem { displacement: Displacement::Symbol(kind, symbol.target, FIELD), ..Mem::at(to, 0) }
        };
        self.code.op(self.word(), opcodes::LEA, to, address);
    }

    /// Whether code may hold a symbol's address. The Windows loader patches code as a matter of course.
    fn has_absolute_addresses(&self) -> bool {
        !self.is_64() && self.machine.system.is_windows()
    }

    /// The entry of `symbol` in the global offset table. On 32-bit Linux, reaching it takes `scratch`.
    pub(super) fn got_entry(&mut self, symbol: SymbolRef, scratch: Reg) -> Mem {
        if self.is_64() {
            return Mem::relative(Displacement::Symbol(RelocationKind::GotRelative32, symbol.target, 0));
        }
        if self.has_absolute_addresses() {
            return Mem::relative(Displacement::Symbol(RelocationKind::GotAbsolute32, symbol.target, 0));
        }
        let table = SymbolRef { target: springtail_codegen::RelocationTarget::Got, ..symbol };
        self.relative_address(scratch, RelocationKind::GotBase32, table);
        Mem {
            displacement: Displacement::Symbol(RelocationKind::GotOffset32, symbol.target, 0),
            ..Mem::at(scratch, 0)
        }
    }
}
