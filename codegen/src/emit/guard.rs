//! The no-ops that stand for guards, and how each becomes a jump.

use springtail_ir::{Block, Edge, Symbol};

use super::{Emit, Emitter, Label, Operands, Pass, Spans, destination};
use crate::{CompiledFunction, GuardSite};

#[derive(Clone, Copy, Debug)]
pub(super) struct Site {
    guard: Symbol,
    at: Label,
    target: Label,
}

impl<T: Emit> Pass<'_, T> {
    pub(super) fn guard(&mut self, block: Block, guard: Symbol) {
        let [holds, target] = self.both_ways(block);
        let at = self.state.code.label();
        self.target.guard(&mut self.state.code, at);
        self.state.guards.push(Site { guard, at, target });
        self.go_to(holds);
    }

    pub(super) fn test_flag(&mut self, block: Block, form: T::Form, operands: Operands) {
        let [holds, invalid] = self.both_ways(block);
        self.target.branch(&mut self.state.code, form, operands, true, invalid);
        self.go_to(holds);
    }

    fn both_ways(&self, block: Block) -> [Label; 2] {
        let first = self.context.function.successors(block).range().start;
        [first, first + 1].map(|edge| destination(self.context, &self.state.layout, Edge::new(edge)))
    }
}

impl<S: Spans> Emitter<S> {
    /// Fails if a jump would not reach.
    pub(super) fn write_guards(&self, emit: &impl Emit, out: &mut CompiledFunction) -> Result<(), String> {
        out.guards.clear();
        for &Site { guard, at, target } in &self.guards {
            let (offset, target) = (self.code.address(at), self.code.address(target));
            let distance = target.wrapping_sub(offset) as i32;
            let jump = emit.guard_jump(distance).ok_or_else(|| {
                format!("a guard's target is {} bytes away, which no one jump reaches", distance.abs())
            })?;
            out.guards.push(GuardSite { offset, guard, target, jump });
        }
        Ok(())
    }
}
