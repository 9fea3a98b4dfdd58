//! Look-ups of thread-local data. An ELF linker matches these very instructions, to relax them.

use dynasm::dynasm;
use springtail_abi::{ThreadTables, ThreadWord};
use springtail_codegen::{
    Operands, Place, Reg, RelocationKind, RelocationTarget, Source, SymbolRef, ThreadAccess, ThreadField,
};
use springtail_ir::Symbol;

use super::Assembler;
use super::moves::{POP, PUSH};
use crate::encode::{Displacement, Encode, Mem};
use crate::machine::RBX;
use crate::opcodes::{self, Alu, Cc, Opcode, Shift, Size};

/// The word of a Windows thread's environment block that points to its array of thread-local blocks.
const BLOCKS_WORD: i32 = 11;

impl Assembler<'_> {
    pub(super) fn thread_address(&mut self, access: ThreadAccess, symbol: Symbol, operands: &mut Operands) {
        let (size, result) = (self.word(), operands.reg());
        let symbol = SymbolRef { target: RelocationTarget::Symbol(symbol), through_got: true };
        let add = Alu::Add.onto_reg();
        match access {
            ThreadAccess::Descriptor => {
                let descriptor = self.thread_entry(ThreadField::Descriptor32, symbol, RBX);
                self.code.op(size, opcodes::LEA, result, descriptor);
                self.code.relocate(RelocationKind::Thread(ThreadField::DescriptorCall), symbol.target, 0);
                dynasm!(self.code ; .arch x64 ; call QWORD [rax]);
                self.in_thread_segment(add, result, 0);
            }
            ThreadAccess::InitialExec => {
                let offset = self.thread_entry(ThreadField::Offset32, symbol, result);
                self.code.op(size, opcodes::LOAD, result, offset);
                self.in_thread_segment(add, result, 0);
            }
            ThreadAccess::ImageIndex => {
                let kind = if self.is_64() { RelocationKind::Relative32 } else { RelocationKind::Absolute32 };
                let index = Mem::relative(Displacement::Symbol(kind, RelocationTarget::TlsIndex, 0));
                let word = self.machine.word.bytes();
                self.code.op(Size::Dword, opcodes::LOAD, result, index);
                self.code.shift_immediate(Size::Dword, Shift::Shl, result, word.ilog2() as u8);
                self.in_thread_segment(add, result, BLOCKS_WORD * word as i32);
                self.code.op(size, opcodes::LOAD, result, Mem::at(result, 0));
                let displacement =
                    Displacement::Symbol(RelocationKind::Thread(ThreadField::Block32), symbol.target, 0);
                self.code.op(size, opcodes::LEA, result, Mem { displacement, ..Mem::at(result, 0) });
            }
            ThreadAccess::Tables(tables) => self.look_in_tables(tables, symbol, result, operands.reg()),
        }
    }

    fn look_in_tables(&mut self, tables: ThreadTables, symbol: SymbolRef, result: Reg, handle: Reg) {
        let (size, word) = (self.word(), self.machine.word.bytes() as i32);
        self.mov(self.word_rep(), Place::Reg(handle), Source::Symbol(symbol));
        let first_use = |assembler: &mut Self| {
            assembler.code.short(Size::Dword, PUSH, handle);
            assembler.code.load_immediate(result, tables.first_use);
            assembler.code.unary(Size::Dword, opcodes::CALL, result);
            assembler.code.short(Size::Dword, POP, result);
        };
        match tables.distance {
            None => return first_use(self),
            Some(ThreadWord::Elf(offset)) => self.in_thread_segment(opcodes::LOAD, result, offset),
            Some(ThreadWord::Windows { index, offset }) => {
                self.in_thread_segment(opcodes::LOAD, result, BLOCKS_WORD * word);
                self.code.op(size, opcodes::LOAD, result, Mem::at(result, i32::from(index) * word));
                self.code.op(size, opcodes::LOAD, result, Mem::at(result, offset));
            }
        }
        self.code.op(size, opcodes::LOAD, result, Mem::at(result, 0).indexed(handle, 0));
        self.code.op(size, opcodes::TEST, result, result);
        self.unless(Cc::NOT_EQUAL, first_use);
    }

    /// What the linker keeps for `symbol` in the global offset table. On x86-32, `base` gets the table's.
    fn thread_entry(&mut self, field: ThreadField, symbol: SymbolRef, base: Reg) -> Mem {
        let displacement = Displacement::Symbol(RelocationKind::Thread(field), symbol.target, 0);
        Mem { displacement, ..self.got_entry(symbol, base) }
    }

    /// `opcode reg, [offset]`, in the segment that the system points at the running thread.
    fn in_thread_segment(&mut self, opcode: Opcode, reg: Reg, offset: i32) {
        const FS: u8 = 0x64;
        const GS: u8 = 0x65;
        let segment = if self.is_64() == self.machine.system.is_windows() { GS } else { FS };
        let field = (reg.number() & 7) << 3;
        // In 64-bit mode, an absolute address takes a SIB byte with neither base nor index.
        match self.is_64() {
            true => self.code.extend(&[segment, 0x48 | reg.number() >> 3 << 2, opcode.byte, field | 4, 0x25]),
            false => self.code.extend(&[segment, opcode.byte, field | 5]),
        }
        self.code.push_i32(offset);
    }
}
