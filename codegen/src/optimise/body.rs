//! What simplification needs to know of a function before it walks it.

use std::borrow::Cow;

use springtail_ir::{Block, Function, Module, Op, Value};

use crate::cfg::Cfg;
use crate::origins::Origins;

/// The most instructions, apart from the terminator, of a block that an edge may skip.
const MOST_SKIPPED: usize = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct BlockFacts {
    pub is_header: bool,
    pub is_cold: bool,
    pub is_in_loop: bool,
    /// Whether it only chooses where to go next, with values that no other block uses.
    pub only_chooses: bool,
}

#[derive(Debug)]
pub struct Body<'a> {
    pub function: Cow<'a, Function>,
    pub origins: Cow<'a, Origins>,
    /// The reachable blocks, with every definition before its uses.
    pub order: Vec<Block>,
    pub blocks: Vec<BlockFacts>,
    pub has_loops: bool,
    pub is_irreducible: bool,
    /// Whether it uses a slot or its exit record.
    pub uses_frame: bool,
}

impl<'a> Body<'a> {
    pub fn new(
        module: &Module,
        function: Cow<'a, Function>,
        origins: Cow<'a, Origins>,
        cfg: &mut Cfg,
    ) -> Self {
        cfg.compute(module, &function);
        let mut is_used_elsewhere = vec![false; function.insts().len() + 1];
        for &block in &cfg.order {
            let own = function.params(block).range().start..function.body(block).range().end;
            let mut note = |values: &[Value]| {
                // An absent operand marks the spare entry.
                for index in values.iter().map(|value| value.index().min(function.insts().len())) {
                    is_used_elsewhere[index] |= !own.contains(&index);
                }
            };
            for inst in &function.insts()[function.body(block).range()] {
                note(&inst.args);
                note(function.list(inst.op.list()));
            }
            function.exits(block).iter().for_each(|edge| note(function.list(function.edge(edge).args)));
        }
        let facts = |block: Block| {
            let (info, body) = (cfg.block(block), function.body(block).range());
            let only_chooses = body.len() <= MOST_SKIPPED + 1
                && !(info.is_header || function.is_cold(block) || function.exits(block).is_empty())
                && function.insts()[body.start..body.end - 1].iter().all(|inst| is_pure(&inst.op))
                && !is_used_elsewhere[function.params(block).range().start..body.end].contains(&true);
            BlockFacts {
                is_header: info.is_header,
                is_cold: info.is_cold,
                is_in_loop: cfg.innermost_loop(block).is_some(),
                only_chooses,
            }
        };
        let blocks = function.blocks().iter().map(facts).collect();
        let is_in_frame =
            |value: &Value| matches!(function.inst(*value).op, Op::SlotAddress(_) | Op::ExitFrame);
        let uses_frame =
            function.constants().iter().filter(is_in_frame).any(|it| is_used_elsewhere[it.index()]);
        let (order, has_loops, is_irreducible) = (cfg.order.clone(), cfg.has_loops, cfg.is_irreducible);
        Body { function, origins, order, blocks, has_loops, is_irreducible, uses_frame }
    }
}

/// Whether the result depends on nothing but the operands, wherever it is computed.
#[inline]
pub fn is_pure(op: &Op) -> bool {
    use springtail_ir::ConvertOp::{FromRef, ToRef};
    match op {
        Op::Binary(op) => !op.can_trap(),
        Op::Convert(op) => !matches!(op, ToRef | FromRef),
        _ => matches!(op, Op::Unary(_) | Op::Compare(_) | Op::TagBits(_) | Op::Select | Op::StackAdd),
    }
}
