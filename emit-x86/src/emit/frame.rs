//! Prologues, epilogues, calls and tail calls, with their unwind steps. `codegen/src/frame.rs` draws the
//! frame.
//!
//! A function that makes calls always unwinds from its frame pointer. So when a tail call changes the size
//! of the stack arguments, the callers above do not mind where the stack pointer goes: the return address
//! need only be on top of the stack, and the saved registers restored, at every instruction.
//!
//! 64-bit Windows describes only prologues. It knows an epilogue by its shape and simulates the rest of it,
//! and takes every other instruction for the body. So there:
//!
//! - A return starts with `lea rsp, [rbp - n]`. It may directly follow a call, where an unwinder's stack
//!   pointer is off by whatever tail calls have done, so it must not count from that.
//! - A tail call has no such shape. It loads the saved registers and leaves their copies above the stack
//!   pointer, which the body's description fits, until the frame pointer goes. From there on it is a leaf.

use dynasm::dynasm;
use springtail_codegen::{CallSite, Label, Reg, RegClass, RelocationKind, Rep, UnwindOp};
use springtail_ir::CallConv;

use super::Assembler;
use super::moves::{POP, PUSH};
use crate::encode::{Encode, Mem, Rm};
use crate::machine::{RAX, RBP, RSP, dwarf_number};
use crate::opcodes::{self, Alu, Cc, Extended, Size};

const PAGE: u32 = 4096;
/// A frame up to this size needs no probe: with the next call's pushes, it cannot step over a guard page.
const UNPROBED: u32 = PAGE - 64;
const XMM0: Reg = Reg::float(0);

impl Assembler<'_> {
    fn word_bytes(&self) -> i32 {
        self.machine.word.bytes() as i32
    }

    fn dwarf(&self, reg: Reg) -> u16 {
        dwarf_number(self.machine.word, reg)
    }

    fn note_cfa(&mut self, reg: Reg, words: i32) {
        self.code.unwind(UnwindOp::Cfa { register: self.dwarf(reg), offset: words * self.word_bytes() });
    }

    fn note_restored(&mut self, reg: Reg) {
        self.code.unwind(UnwindOp::Restored(self.dwarf(reg)));
    }

    pub(super) fn adjust_stack(&mut self, op: Alu, bytes: u32) {
        if bytes > 0 {
            self.code.alu_immediate(self.word(), op, RSP, bytes as i32);
        }
    }

    pub(super) fn is_win64(&self) -> bool {
        self.is_64() && self.machine.system.is_windows()
    }

    /// The saved registers of a class, each with its offset from the frame pointer. The integers come first,
    /// and the floats end where the area does.
    fn saves(&self, class: RegClass) -> impl Iterator<Item = (Reg, i32)> + use<> {
        let saved = self.code.frame.saved & class.registers();
        let (size, above) = match class {
            RegClass::Int => (self.word_bytes(), 0),
            RegClass::Float => (16, self.code.frame.saved_bytes as i32 - 16 * saved.len() as i32),
        };
        saved.iter().zip(1..).map(move |(reg, count)| (reg, -above - count * size))
    }

    fn note_saved(&mut self, reg: Reg, from_frame_pointer: i32) {
        let offset = from_frame_pointer - 2 * self.word_bytes();
        self.code.unwind(UnwindOp::Saved { register: self.dwarf(reg), offset });
    }

    /// The bytes that the saved integer registers take.
    fn pushed_bytes(&self) -> u32 {
        (self.code.frame.saved & RegClass::Int.registers()).len() as u32 * self.machine.word.bytes()
    }

    /// Saves the frame pointer and sets the new one.
    fn link(&mut self) {
        dynasm!(self.code ; .arch x64 ; push rbp);
        self.note_cfa(RSP, 2);
        self.note_saved(RBP, 0);
        match self.is_64() {
            true => dynasm!(self.code ; .arch x64 ; mov rbp, rsp),
            false => dynasm!(self.code ; .arch x86 ; mov ebp, esp),
        }
        self.note_cfa(RBP, 2);
    }

    /// If C has left the stack misaligned, copies the `bytes` of arguments to an aligned place and calls the
    /// rest of the function from there. So every frame proper has one shape. Only 32-bit code needs this.
    fn realign(&mut self, bytes: u32) {
        dynasm!(self.code ; .arch x86 ; lea eax, [esp + 4] ; test al, 15);
        self.unless(Cc::EQUAL, |assembler| {
            assembler.link();
            dynasm!(assembler.code ; .arch x86 ; and esp, BYTE -16);
            if bytes > 0 {
                let again = assembler.code.label();
                dynasm!(assembler.code ; .arch x86 ; mov ecx, (bytes / 4) as i32);
                assembler.code.bind(again);
                dynasm!(assembler.code ; .arch x86 ; push DWORD [ebp + ecx * 4 + 4] ; dec ecx);
                assembler.jump_if(Cc::NOT_EQUAL, again);
            }
            // The call goes past the `leave` and the `ret`.
            let exit_bytes = if assembler.code.frame.popped_bytes == 0 { 2 } else { 4 };
            dynasm!(assembler.code ; .arch x86 ; call DWORD exit_bytes ; leave);
            assembler.note_cfa(RSP, 1);
            assembler.note_restored(RBP);
            assembler.return_and_pop();
        });
    }

    pub(super) fn prologue(&mut self) {
        if !self.code.frame.exists {
            return;
        }
        if self.code.frame.is_guest {
            return self.guest_prologue();
        }
        if let Some(bytes) = self.code.frame.realigns_with {
            self.realign(bytes);
        }
        self.link();
        for (reg, offset) in self.saves(RegClass::Int) {
            self.code.short(Size::Dword, PUSH, reg);
            self.note_saved(reg, offset);
        }
        self.grow_stack(self.code.frame.size - self.pushed_bytes());
        for (reg, offset) in self.saves(RegClass::Float) {
            self.code.op(Size::Dword, opcodes::MOVUPS_STORE, reg, Mem::at(RBP, offset));
            self.note_saved(reg, offset);
        }
    }

    /// Lowers the stack pointer, touching each page in order, as Windows needs to commit them.
    fn grow_stack(&mut self, below: u32) {
        if below <= UNPROBED {
            return self.adjust_stack(Alu::Sub, below);
        }
        self.probe_by(below % PAGE);
        if below >= PAGE {
            let (pages, again) = (self.machine.tail.callee, self.code.label());
            self.code.load_immediate(pages, (below / PAGE).into());
            self.code.bind(again);
            self.probe_by(PAGE);
            self.code.unary(Size::Dword, opcodes::DEC, pages);
            self.jump_if(Cc::NOT_EQUAL, again);
        }
    }

    fn probe_by(&mut self, bytes: u32) {
        self.adjust_stack(Alu::Sub, bytes);
        dynasm!(self.code ; .arch x64 ; test [rsp], eax);
    }

    /// Takes the frame down, leaving the return address on top of the stack.
    fn epilogue(&mut self) {
        let (saved, pushed) = (self.code.frame.saved, self.pushed_bytes());
        let below = self.code.frame.size - pushed;
        if saved.is_empty() && below > 0 && !self.is_win64() {
            dynasm!(self.code ; .arch x64 ; leave);
        } else {
            if self.is_win64() {
                self.reload(RegClass::Float);
                self.code.op(Size::Qword, opcodes::LEA, RSP, Mem::at(RBP, -(pushed as i32)));
            } else {
                self.adjust_stack(Alu::Add, below);
            }
            for reg in (0..16).rev().map(Reg::int).filter(|&reg| saved.contains(reg)) {
                self.code.short(Size::Dword, POP, reg);
                self.note_restored(reg);
            }
            dynasm!(self.code ; .arch x64 ; pop rbp);
        }
        self.note_leaf();
    }

    /// The same before a tail call.
    fn tail_epilogue(&mut self) {
        if !self.is_win64() {
            return self.epilogue();
        }
        self.reload(RegClass::Float);
        self.reload(RegClass::Int);
        dynasm!(self.code ; .arch x64 ; leave);
        self.note_leaf();
    }

    /// Loads the saved registers of a class, and leaves the stack pointer alone.
    fn reload(&mut self, class: RegClass) {
        for (reg, offset) in self.saves(class) {
            match class {
                RegClass::Int => self.code.op(self.word(), opcodes::LOAD, reg, Mem::at(RBP, offset)),
                RegClass::Float => self.code.op(Size::Dword, opcodes::MOVUPS_LOAD, reg, Mem::at(RBP, offset)),
            }
            self.note_restored(reg);
        }
    }

    fn note_leaf(&mut self) {
        self.note_cfa(RSP, 1);
        self.note_restored(RBP);
    }

    /// Emits a way out of the function, after which unwinding is as it was before.
    fn exit(&mut self, take_down: impl FnOnce(&mut Self), leave: impl FnOnce(&mut Self)) {
        if !self.code.frame.exists {
            return leave(self);
        }
        self.code.unwind(UnwindOp::Remember);
        if self.code.frame.is_guest {
            self.guest_epilogue()
        } else {
            take_down(self)
        }
        leave(self);
        self.code.unwind(UnwindOp::Recall);
    }

    /// Whether a result of `conv` travels on the x87 stack.
    fn x87_result(&self, conv: CallConv, result: Option<Rep>) -> Option<Rep> {
        result.filter(|rep| rep.is_float() && conv.is_c() && !self.is_64())
    }

    pub(super) fn ret(&mut self, conv: CallConv, result: Option<Rep>) {
        if let Some(rep) = self.x87_result(conv, result) {
            self.adjust_stack(Alu::Sub, 8);
            self.store(rep, Mem::at(RSP, 0), XMM0);
            match rep {
                Rep::F32 => dynasm!(self.code ; .arch x86 ; fld DWORD [esp]),
                _ => dynasm!(self.code ; .arch x86 ; fld QWORD [esp]),
            }
            self.adjust_stack(Alu::Add, 8);
        }
        self.exit(Self::epilogue, Self::return_and_pop);
    }

    fn return_and_pop(&mut self) {
        match self.code.frame.popped_bytes {
            0 => dynasm!(self.code ; .arch x64 ; ret),
            bytes => dynasm!(self.code ; .arch x64 ; ret bytes as i16),
        }
    }

    /// Where the callee's address is, unless the call is direct.
    fn find_callee(&mut self, site: &CallSite) -> Option<Rm> {
        let scratch = self.machine.convention(site.conv).callee;
        match site.target {
            None => Some(scratch.into()),
            Some(symbol) if symbol.through_got => Some(self.got_entry(symbol, scratch).into()),
            Some(_) => None,
        }
    }

    fn transfer(&mut self, site: &CallSite, callee: Option<Rm>, direct: u8, indirect: Extended) {
        match (callee, site.target) {
            (Some(callee), _) => {
                // Windows tells an indirect jump that leaves a function from a switch's by REX.W.
                let is_marked = indirect == opcodes::JMP && self.is_win64();
                self.code.unary(if is_marked { Size::Qword } else { Size::Dword }, indirect, callee);
            }
            (None, symbol) => {
                if site.is_patched {
                    self.code.prefix_patch(5);
                }
                self.code.push(direct);
                self.code.relocate(
                    RelocationKind::Branch32,
                    symbol.expect("a direct call has a target").target,
                    -4,
                );
                self.code.push_i32(0);
            }
        }
    }

    pub(super) fn call(&mut self, site: &CallSite, returned: Label) {
        match site.variadic_floats {
            // The callee finds a variadic float in the integer register of its position.
            Some(floats) if self.is_win64() => {
                let [integers, registers] = self.machine.c.arguments;
                for (&to, &from) in integers.iter().zip(registers) {
                    if floats >> from.number() & 1 != 0 {
                        self.code.op(Size::Qword, opcodes::MOVD_OUT, from, to);
                    }
                }
            }
            Some(floats) if self.is_64() => self.code.load_immediate(RAX, floats.count_ones().into()),
            _ => {}
        }
        if let Some(stub) = site.stub(self.machine.word).filter(|_| self.code.frame.is_guest) {
            self.call_through(stub, site);
            self.code.bind(returned);
        } else {
            let callee = self.find_callee(site);
            self.transfer(site, callee, 0xe8, opcodes::CALL);
            self.code.bind(returned);
            self.adjust_stack(Alu::Sub, site.popped_bytes);
        }
        if let Some(rep) = self.x87_result(site.conv, site.result) {
            self.adjust_stack(Alu::Sub, 8);
            self.note_pushed(8);
            match rep {
                Rep::F32 => dynasm!(self.code ; .arch x86 ; fstp DWORD [esp]),
                _ => dynasm!(self.code ; .arch x86 ; fstp QWORD [esp]),
            }
            self.load(rep, XMM0, Mem::at(RSP, 0).into());
            self.adjust_stack(Alu::Add, 8);
            self.note_pushed(0);
        }
    }

    pub(super) fn tail_call(&mut self, site: &CallSite) {
        let callee = self.find_callee(site);
        let take_down = |assembler: &mut Self| {
            let frame = &assembler.code.frame;
            let (size, popped) = (frame.size, frame.popped_bytes);
            if site.is_staged {
                let first_argument = size + 2 * assembler.machine.word.bytes() + popped - site.stack_bytes;
                assembler.unstage(site.stack_bytes, first_argument);
            } else {
                assembler.tail_epilogue();
                assembler.lift_return_address(popped - site.stack_bytes);
            }
        };
        self.exit(take_down, |assembler| assembler.transfer(site, callee, 0xe9, opcodes::JMP));
    }

    /// Takes the frame down and moves the staged arguments up over it, to `first_argument` above the stack
    /// pointer. The return address and the saved registers may lie in their way, so those go first. The
    /// staging area is inside the frame, so each argument moves up, and copying from the top loses nothing.
    ///
    /// ```text
    ///   before                  after
    ///   | old arguments  |      | new arguments  |
    ///   | return address |      |                |
    ///   | frame          |      | return address | <- sp
    ///   | new arguments  |
    ///   | 16 free bytes  | <- sp
    /// ```
    fn unstage(&mut self, bytes: u32, first_argument: u32) {
        let word = self.word_bytes();
        self.copy_memory(word as u32, Mem::at(RSP, 0), Mem::at(RBP, word));
        self.reload(RegClass::Float);
        self.reload(RegClass::Int);
        self.code.op(self.word(), opcodes::LOAD, RBP, Mem::at(RBP, 0));
        self.note_leaf();
        for offset in (0..bytes).step_by(16).rev() {
            let [to, from] =
                [first_argument, CallSite::STAGING].map(|start| Mem::at(RSP, (start + offset) as i32));
            self.copy_memory(16, to, from);
        }
        self.lift_return_address(first_argument - word as u32);
    }

    /// Moves the top of the stack up by `bytes`, with the return address on it.
    fn lift_return_address(&mut self, bytes: u32) {
        if bytes > 0 {
            self.copy_memory(self.machine.word.bytes(), Mem::at(RSP, bytes as i32), Mem::at(RSP, 0));
            self.adjust_stack(Alu::Add, bytes);
        }
    }
}
