//! The frames, tests and stub calls of `guest` functions. rbp holds the context.

use springtail_codegen::{CallSite, GuestStep, Reg, Source, UnwindOp};

use super::Assembler;
use crate::encode::{Encode, Mem};
use crate::machine::{RBP, RBX, RSP, dwarf_number};
use crate::opcodes::{self, Alu, Cc, Size};

impl Assembler<'_> {
    /// Says that the return address is this far above the address in `reg`.
    fn note_depth_from(&mut self, reg: Reg, bytes: u32) {
        let word = self.machine.word;
        self.code.unwind(UnwindOp::Cfa {
            register: dwarf_number(word, reg),
            offset: (bytes + word.bytes()) as i32,
        });
    }

    fn note_depth(&mut self, bytes: u32) {
        self.note_depth_from(RSP, bytes);
    }

    /// Says how many bytes a sequence has put below the frame for the moment. A native frame need not tell,
    /// as it unwinds from its frame pointer.
    pub(super) fn note_pushed(&mut self, bytes: u32) {
        if self.code.frame.is_guest {
            self.note_depth(self.code.frame.size + bytes);
        }
    }

    pub(super) fn guest_prologue(&mut self) {
        self.adjust_stack(Alu::Sub, self.code.frame.size);
        self.note_depth(self.code.frame.size);
    }

    pub(super) fn guest_epilogue(&mut self) {
        self.adjust_stack(Alu::Add, self.code.frame.size);
        self.note_depth(0);
    }

    /// Has a stub call a native function on the thread's own stack.
    pub(super) fn call_through(&mut self, stub: i32, site: &CallSite) {
        let convention = self.machine.convention(site.conv);
        if let Some(symbol) = site.target {
            self.move_to_register(self.word_rep(), convention.callee, Source::Symbol(symbol));
        }
        let has_arguments = site.stack_bytes > convention.shadow_bytes;
        self.code.load_immediate(RBX, if has_arguments { site.stack_bytes.into() } else { 0 });
        self.code.unary(Size::Dword, opcodes::CALL, Mem::at(RBP, stub));
    }

    pub(super) fn guest_step(&mut self, step: GuestStep) {
        let (size, field) = (self.word(), |offset| Mem::at(RBP, offset));
        match step {
            GuestStep::CheckStack { limit, excess: 0, slow } => {
                self.code.op(size, Alu::Cmp.onto_reg(), RSP, field(limit));
                self.jump_if(Cc::BELOW, slow);
            }
            GuestStep::CheckStack { limit, excess, slow } => {
                let lowest = self.machine.tail.callee;
                self.code.op(size, opcodes::LOAD, lowest, field(limit));
                self.code.alu_immediate(size, Alu::Add, lowest, excess as i32);
                self.jump_if(Cc::BELOW, slow);
                self.code.op(size, Alu::Cmp.onto_reg(), RSP, lowest);
                self.jump_if(Cc::BELOW, slow);
            }
            GuestStep::CountDown { counter, slow } => {
                self.code.alu_immediate(size, Alu::Sub, field(counter), 1);
                self.jump_if(Cc::LESS_OR_EQUAL, slow);
            }
            GuestStep::IfSpoiled { limit, slow } => {
                self.code.alu_immediate(size, Alu::Cmp, field(limit), -1);
                self.jump_if(Cc::EQUAL, slow);
            }
            GuestStep::IfSet { flag, slow } => {
                self.code.alu_immediate(size, Alu::Cmp, field(flag), 0);
                self.jump_if(Cc::NOT_EQUAL, slow);
            }
            GuestStep::CallStub { stub, is_before_frame, returned } => {
                if is_before_frame && self.code.frame.exists {
                    self.note_depth(0);
                }
                self.code.unary(Size::Dword, opcodes::CALL, field(stub));
                self.code.bind(returned);
            }
            GuestStep::LeaveStack { keep, top } => {
                self.code.op(size, opcodes::LOAD, keep, RSP);
                // Windows' unwind data cannot say this.
                if !self.is_win64() {
                    self.note_depth_from(keep, self.code.frame.size);
                }
                self.code.op(size, opcodes::LOAD, RSP, field(top));
            }
            GuestStep::RejoinStack { keep } => {
                self.code.op(size, opcodes::LOAD, RSP, keep);
                self.note_pushed(0);
            }
            GuestStep::Address { to, label } => self.label_address(to, label),
        }
    }
}
