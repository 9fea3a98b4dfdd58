//! Selects a guard: a no-op that the JIT patches, or else a test of its flag.

use springtail_ir::{Inst, Offset, Op, Symbol, Type};

use super::{NodeKind, Select, Selector};
use crate::RegSet;

impl<T: Select> Selector<'_, T> {
    pub(super) fn select_guard(&mut self, guard: Symbol) {
        // Whoever owns a guard from elsewhere may do no more than set its flag.
        if self.state.patches_guards && !self.module.declaration(guard).is_replaceable() {
            return self.close(NodeKind::Guard(guard), RegSet::EMPTY);
        }
        let address = self.make(Inst::new(Op::SymbolAddress(guard), Some(Type::Word), []));
        let flag = self.lower(Inst::new(Op::AtomicLoad(Offset::ZERO), Some(Type::I32), [address]));
        let form = self.target.select_branch(self, flag);
        let form = self.keep(form);
        self.close(NodeKind::FlagTest(form), RegSet::EMPTY);
    }
}
