//! The registers that a look-up of thread-local data takes.

use springtail_codegen::{Operand, RegClass, ThreadAccess};
use springtail_ir::{Symbol, Value, WordSize};

use super::Patterns;
use crate::form::Form;
use crate::machine::{RAX, RBX};

impl Patterns<'_, '_> {
    pub(super) fn thread_address(&mut self, result: Value, symbol: Symbol) {
        let (access, form) = (self.target.thread_access, Form::ThreadAddress(symbol));
        self.selector.note_thread_access(access);
        match access {
            ThreadAccess::Descriptor => {
                // A resolver should keep every register. But when that of glibc 2.36 allocates a
                // thread's block, it saves only those for integers.
                let mut clobbers = self.target.machine.allocatable & RegClass::Float.registers();
                if self.target.word == WordSize::Bits32 {
                    clobbers |= RBX;
                }
                self.selector.add(Operand::def(result).fixed(RAX));
                self.selector.finish_clobbering(form, clobbers);
            }
            ThreadAccess::InitialExec | ThreadAccess::ImageIndex => {
                self.selector.node(form, [Operand::def(result)]);
            }
            ThreadAccess::Tables(_) => {
                self.selector.node(form, [Operand::def(result), Operand::temp(RegClass::Int)]);
            }
        }
    }
}
