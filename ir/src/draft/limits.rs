//! How large a function may be. A draft that reaches a limit stops growing, and cannot be finished.

use super::Draft;
use crate::Function;

impl Function {
    /// The most instructions and values that a front end may write in one function. It is also the most blocks,
    /// edges, slots, variables, mentions of variables, and cases of one switch.
    pub const MAX_ENTITIES: usize = 1 << 24;
    /// The most operands of its calls, returns and edges together, with those that variables become.
    pub const MAX_OPERANDS: usize = 1 << 26;
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    entities: usize,
    operands: usize,
}

/// A pass has room to expand what a front end wrote, and still keeps every index far below 32 bits.
impl Default for Limits {
    fn default() -> Limits {
        Limits { entities: 1 << 28, operands: 1 << 28 }
    }
}

impl Draft {
    /// A draft with the limits of [`Function`].
    pub(crate) fn for_front_end() -> Draft {
        let limits = Limits { entities: Function::MAX_ENTITIES, operands: Function::MAX_OPERANDS };
        Draft { limits, ..Draft::default() }
    }

    /// Whether a limit has been reached. The values that it has given since are not the right ones.
    pub(crate) fn is_full(&self) -> bool {
        self.is_full
    }

    /// Whether there can be one more of the `things` of which there are `count`.
    #[inline]
    pub(super) fn has_room(&mut self, count: usize, things: &str) -> bool {
        count < self.limits.entities || self.overflow(self.limits.entities, things)
    }

    #[inline]
    pub(super) fn has_room_for_operands(&mut self, total: usize) -> bool {
        total <= self.limits.operands || self.overflow(self.limits.operands, "operands of calls and edges")
    }

    #[cold]
    fn overflow(&mut self, limit: usize, things: &str) -> bool {
        if !std::mem::replace(&mut self.is_full, true) && self.error.is_none() {
            self.fail(&format!("the function passes the limit of {limit} {things}"));
            self.error.iter_mut().for_each(crate::Error::mark_as_overflow);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Block, Inst, Op, SlotData, Type};

    /// Checks that a small draft refuses what `write` repeats, and stops growing.
    #[track_caller]
    fn refuses(things: &str, write: impl Fn(&mut Draft)) {
        let mut draft = Draft { limits: Limits { entities: 100, operands: 400 }, ..Draft::default() };
        draft.start(&[Type::I32]);
        (0..1000).for_each(|_| write(&mut draft));
        let error = draft.finish().unwrap_err();
        assert!(error.message().ends_with(things), "{error}");
        let Draft { insts, blocks, edges, slots, variables, mentions, lists, .. } = &draft;
        let sizes = [insts.len(), blocks.len(), edges.len(), slots.len(), variables.len(), mentions.len()];
        assert!(sizes.iter().all(|&size| size <= 100) && lists.len() <= 400, "{sizes:?}");

        draft.start(&[]);
        draft.push(Inst::new(Op::Return(crate::List::EMPTY), None, []));
        assert!(draft.finish().is_ok());
    }

    #[test]
    fn a_draft_stops_at_each_limit() {
        let x = crate::Value::new(0);
        refuses("100 instructions and values", |draft| {
            draft.push_with_results(Inst::new(Op::Fence, None, []), &[Type::I32; 3]);
        });
        refuses("100 blocks", |draft| _ = draft.block(&[]));
        refuses("100 slots", |draft| _ = draft.slot(SlotData::new(8)));
        refuses("100 variables", |draft| _ = draft.variable(Type::I32));
        refuses("400 operands of calls and edges", |draft| _ = draft.list(&[x; 3]));
        refuses("100 mentions of variables", |draft| {
            let variable = draft.variable(Type::I32);
            (0..2).for_each(|_| draft.set(variable, x));
        });
        refuses("100 edges", |draft| {
            let next = draft.block(&[]);
            draft.branch(x, (next, &[]), (next, &[]));
            draft.switch_to(next);
        });
        refuses("100 cases in one switch", |draft| {
            draft.switch(x, (Block::ENTRY, &[]), (0..).map(|value| (value, (Block::ENTRY, &[][..]))));
        });
    }

    #[test]
    fn the_arguments_that_variables_become_count_too() {
        refuses("400 operands of calls and edges", |draft| {
            if draft.is_terminated() {
                return;
            }
            let variables = [(); 20].map(|()| draft.variable(Type::I32));
            let (x, one) = (crate::Value::new(0), draft.constant(Op::Const(1), Type::I32));
            let (other, join) = (draft.block(&[]), draft.block(&[Type::I32]));
            let args = [[x], [one]];
            draft.switch(x, (other, &[]), (0..30).map(|case| (case, (join, &args[case as usize % 2][..]))));
            draft.switch_to(other);
            variables.iter().for_each(|&variable| draft.set(variable, one));
            draft.jump((join, &[x]));
            draft.switch_to(join);
            variables.iter().for_each(|&variable| _ = draft.get(variable));
            draft.jump((other, &[]));
        });
    }
}
