//! The roots of every process, and the `ref`s that are live wherever a frame can wait.
//!
//! A value is live where some path leads to a use of it without passing its definition. This follows that
//! definition directly, and runs only for a function that has a frame when a host asks for the roots.

use std::collections::{BTreeSet, HashMap};

use super::arithmetic::Width;
use super::process::{Ask, Stowed};
use super::{Host, Interpreter, Phase, word_addresses};
use crate::{Block, Error, Function, Op, Type, Value};

/// The `ref`s, other than constants, that are live just before an instruction: the first or last of a body, an
/// `alloc`, or the next after a call or a poll. Those that a handler uses are live in all the blocks that it covers.
pub(super) type LiveRefs = HashMap<Value, Vec<Value>>;

impl<'m> Interpreter<'m> {
    /// Shows a collector each root, and stores what it gives back. The roots of a waiting frame are the `ref`s
    /// that it uses later, and the `ref` words of its slots. Those of the running process come first, from its
    /// newest frame. The arguments, results, exceptions and local values of processes are roots too.
    pub fn visit_roots<H: Host>(
        &mut self,
        host: &mut H,
        mut visit: impl FnMut(&mut H, u64) -> Result<u64, Error>,
    ) -> Result<(), Error> {
        let width = Width::of(Type::Ref, self.word);
        let mut update = |host: &mut H, root: &mut u64| visit(host, *root).map(|new| *root = width.wrap(new));
        let mut running = self.exchange(Stowed::default());
        let mut processes = std::mem::take(&mut self.scheduler.processes);
        let outcome = self.visit_frames(host, &mut running, true, &mut update).and_then(|()| {
            processes.values_mut().try_for_each(|process| {
                update(host, &mut process.pair[1])?;
                if process.local != 0 {
                    update(host, &mut process.local)?;
                }
                self.visit_frames(host, &mut process.stowed, false, &mut update)
            })
        });
        self.exchange(running);
        self.scheduler.processes = processes;
        for ask in self.outer_asks.iter_mut().chain([&mut self.ask]) {
            if let (Ok(()), Some(Ask::Throw(exception))) = (&outcome, ask) {
                update(host, &mut exception.value)?;
            }
        }
        outcome
    }

    fn visit_frames<H: Host>(
        &mut self,
        host: &mut H,
        stack: &mut Stowed<'m>,
        is_running: bool,
        update: &mut impl FnMut(&mut H, &mut u64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let size = self.word.bytes();
        for frame in stack.frames.iter().rev() {
            let live = self.live_refs.entry(frame.id).or_insert_with(|| live_refs(frame.function));
            let results = frame.function.results(frame.at).range();
            let (next, unset) = match frame.phase {
                Phase::Entering | Phase::Before | Phase::Leaving(_) => (frame.at.index(), 0..0),
                Phase::After => (results.end.max(results.start + 1), 0..0),
                // The fields are stored once there is room.
                Phase::Calling if frame.is_at_alloc() => (frame.at.index(), 0..0),
                Phase::Calling => (results.end.max(results.start + 1), results),
            };
            for value in live[&Value::new(next)].iter().filter(|value| !unset.contains(&value.index())) {
                update(host, &mut stack.values[frame.first_value + value.index()])?;
            }
            let slots = frame.function.slots().iter().zip(stack.slots.iter().skip(frame.first_slot));
            for address in slots.flat_map(|(slot, &start)| word_addresses(&slot.refs, start, self.word)) {
                if is_running {
                    let mut root = host.load(address, size)?;
                    update(host, &mut root)?;
                    host.store(address, size, root)?;
                } else {
                    let index = (address - host.stack().start) / u64::from(size);
                    update(host, &mut stack.memory[index as usize])?;
                }
            }
        }
        Ok(())
    }
}

fn live_refs(function: &Function) -> LiveRefs {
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

    let mut before = LiveRefs::new();
    for (block, mut live) in function.blocks().iter().zip(live_out) {
        for inst in function.body(block).iter().rev() {
            live.remove(&inst);
            live.extend(ref_operands(function, inst));
            let is_first = function.body(block).get(0) == Some(inst);
            let follows_wait = || {
                matches!(
                    function.insts()[inst.index() - 1].op,
                    Op::Call(..) | Op::Result | Op::Poll | Op::Heap(..)
                )
            };
            let op = function.inst(inst).op;
            if is_first || op.is_terminator() || matches!(op, Op::Heap(..)) || follows_wait() {
                before.insert(inst, live.iter().copied().collect());
            }
        }
    }
    before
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
