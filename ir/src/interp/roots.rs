//! The `ref`s that are live across each call of a function.
//!
//! A value is live where some path leads to a use of it without passing its definition. This follows that
//! definition directly, and runs only for a function that has a frame when a host asks for the roots.

use std::collections::{BTreeSet, HashMap};

use crate::{Block, Function, Op, Type, Value};

/// For each call, the `ref`s that are used after it. Constants and the call's own results are not among them.
pub(super) type LiveRefs = HashMap<Value, Vec<Value>>;

pub(super) fn live_refs(function: &Function) -> LiveRefs {
    let mut predecessors = vec![Vec::new(); function.blocks().len()];
    for edge in function.edges() {
        predecessors[edge.to.index()].push(edge.from);
    }

    let mut live_out = vec![BTreeSet::new(); function.blocks().len()];
    let mut needed: Vec<(Block, Value)> = Vec::new();
    for block in function.blocks().iter() {
        let uses = function.body(block).iter().flat_map(|inst| ref_operands(function, inst));
        needed.extend(uses.map(|value| (block, value)));
    }
    while let Some((block, value)) = needed.pop() {
        if function.block_of(value) != Some(block) {
            for &from in &predecessors[block.index()] {
                if live_out[from.index()].insert(value) {
                    needed.push((from, value));
                }
            }
        }
    }

    let mut at_calls = LiveRefs::new();
    for (block, mut live) in function.blocks().iter().zip(live_out) {
        for inst in function.body(block).iter().rev() {
            live.remove(&inst);
            if let Op::Call(..) = function.inst(inst).op {
                at_calls.insert(inst, live.iter().copied().collect());
            }
            live.extend(ref_operands(function, inst));
        }
    }
    at_calls
}

fn ref_operands(function: &Function, value: Value) -> impl Iterator<Item = Value> {
    let inst = function.inst(value);
    // An extra result names its owner, but does not read it.
    let fixed = if inst.op == Op::Result { &[][..] } else { &inst.args };
    let on_edges = inst.op.edges().iter().flat_map(|edge| function.list(function.edge(edge).args));
    let operands = fixed.iter().chain(function.list(inst.op.list())).chain(on_edges);
    operands
        .filter_map(|operand| operand.present())
        .filter(|&operand| !function.is_constant(operand) && function.ty(operand) == Some(Type::Ref))
}
