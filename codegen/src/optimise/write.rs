//! Writes the graph as a function, without its dead values, parameters and slots.

use springtail_ir::draft::{Draft, Target};
use springtail_ir::{Block, Edge, Error, Function, Inst, Op, Slot, Type, Value};

use super::graph::{BlockData, Graph, Label};
use crate::origins::Origin;
use crate::refill;

/// How many times the parameters are looked over. Each round sees through one more level of loops.
const MOST_ROUNDS: usize = 4;

/// The last step, with its memory from one function to the next.
#[derive(Debug, Default)]
pub struct Writer {
    draft: Draft,
    /// For each value, itself or an earlier one that stands for it.
    stand_ins: Vec<Value>,
    is_live: Vec<bool>,
    worklist: Vec<Value>,
    /// What each value, block and slot is in the draft.
    values: Vec<Value>,
    blocks: Vec<Block>,
    slots: Vec<Option<Slot>>,
    types: Vec<Type>,
    operands: Vec<Value>,
    targets: Vec<(Block, std::ops::Range<usize>)>,
}

impl Writer {
    /// Gives the function, which has the marks of `old`, and the origin of each of its instructions.
    pub fn write(&mut self, graph: &Graph, old: &Function) -> Result<(Function, Vec<Origin>), Error> {
        self.drop_invariant_params(graph);
        self.mark(graph);
        self.make_blocks(graph);
        self.draft.copy_marks(old);
        refill(&mut self.slots, graph.slots.len(), None);
        (0..graph.slots.len())
            .filter(|&slot| graph.slots[slot].has_roots())
            .for_each(|slot| _ = self.slot(graph, slot));
        for (index, node) in graph.nodes.iter().enumerate() {
            if self.is_live[index]
                && !matches!(node.inst.op, Op::Param | Op::Result)
                && !node.inst.op.is_constant()
            {
                self.draft.switch_to(self.blocks[node.block.index()]);
                self.values[index] = self.write_inst(graph, index);
            }
        }
        let function = self.draft.finish()?;
        let mut origins = vec![Origin::NONE; function.insts().len()];
        for (node, &value) in graph.nodes.iter().zip(&self.values) {
            if let Some(value) = self.draft.finished_value(value) {
                origins[value.index()] = node.origin;
            }
        }
        Ok((function, origins))
    }

    #[inline]
    fn stand_in(&self, mut value: Value) -> Value {
        while self.stand_ins[value.index()] != value {
            value = self.stand_ins[value.index()];
        }
        value
    }

    /// Replaces each parameter that gets only itself and one other value, as many of a loop's turn out to.
    fn drop_invariant_params(&mut self, graph: &Graph) {
        self.stand_ins.clear();
        self.stand_ins.extend((0..graph.nodes.len()).map(Value::new));
        for _ in 0..MOST_ROUNDS {
            let mut has_changed = false;
            for block in graph.blocks.iter().filter(|block| block.catches.is_none()) {
                for (position, param) in block.params.iter().enumerate() {
                    let args = graph
                        .incoming(block.label)
                        .map(|(_, link)| self.stand_in(graph.list(link.args)[position]));
                    let mut others = args.filter(|&arg| arg != param);
                    let Some(only) = others.next().filter(|&first| others.all(|arg| arg == first)) else {
                        continue;
                    };
                    drop(others);
                    // Only code that cannot be reached may see a value before its definition.
                    if only < param || graph.node(only).inst.op.is_constant() {
                        has_changed |= std::mem::replace(&mut self.stand_ins[param.index()], only) == param;
                    }
                }
            }
            if !has_changed {
                break;
            }
        }
    }

    /// One sweep backwards finds nearly all. What a loop's parameter keeps alive lies behind it, and waits in
    /// the worklist.
    fn mark(&mut self, graph: &Graph) {
        refill(&mut self.is_live, graph.nodes.len(), false);
        for (index, block) in graph.blocks.iter().enumerate() {
            self.is_live[block.terminator.index()] = true;
            self.is_live[block.params.range()].fill(index == 0 || block.catches.is_some());
        }
        for (index, node) in graph.nodes.iter().enumerate().rev() {
            self.is_live[index] |= node.inst.op.is_required() & !node.inst.op.is_terminator();
            if self.is_live[index] {
                self.mark_operands(graph, index, index);
                while let Some(behind) = self.worklist.pop() {
                    self.mark_operands(graph, behind.index(), index);
                }
            }
        }
    }

    #[inline]
    fn mark_operands(&mut self, graph: &Graph, index: usize, swept_to: usize) {
        let mut mark = |value: Value| {
            let value = self.stand_in(value);
            if !std::mem::replace(&mut self.is_live[value.index()], true) & (value.index() > swept_to) {
                self.worklist.push(value);
            }
        };
        let node = &graph.nodes[index];
        node.inst.args.iter().filter_map(|arg| arg.present()).for_each(&mut mark);
        graph.list(node.inst.op.list()).iter().for_each(|&value| mark(value));
        if let (Op::Param, block @ BlockData { catches: None, .. }) = (node.inst.op, graph.block(node.block))
        {
            let position = index - block.params.range().start;
            graph.incoming(block.label).for_each(|(_, link)| mark(graph.list(link.args)[position]));
        }
    }

    fn make_blocks(&mut self, graph: &Graph) {
        refill(&mut self.values, graph.nodes.len(), Value::NONE);
        self.blocks.clear();
        for data in &graph.blocks {
            let params = data.params.iter().filter(|param| self.is_live[param.index()]);
            self.types.clear();
            self.types.extend(params.map(|param| graph.ty(param)));
            let block = if self.blocks.is_empty() {
                self.draft.start(&self.types);
                Block::ENTRY
            } else {
                self.draft.block(&self.types)
            };
            let params = data.params.iter().filter(|param| self.is_live[param.index()]);
            params.zip(self.draft.params(block).iter()).for_each(|(old, new)| self.values[old.index()] = new);
            self.draft.switch_to(block);
            if data.setting.is_cold {
                self.draft.set_cold(block);
            }
            if data.catches == Some(true) && graph.incoming(data.label).next().is_some() {
                self.draft.set_traced(block);
            }
            self.blocks.push(block);
        }
        for (data, &block) in graph.blocks.iter().zip(&self.blocks) {
            if let Some(handler) = data.setting.handler {
                self.draft.set_handler(block, self.blocks[bound(graph, handler).index()]);
            }
        }
    }

    fn slot(&mut self, graph: &Graph, slot: usize) -> Slot {
        *self.slots[slot].get_or_insert_with(|| self.draft.slot(graph.slots[slot].clone()))
    }

    #[inline]
    fn operand(&mut self, graph: &Graph, value: Value) -> Value {
        let Some(value) = value.present().map(|value| self.stand_in(value)) else { return Value::NONE };
        if self.values[value.index()] == Value::NONE {
            let op = match graph.node(value).inst.op {
                Op::SlotAddress(slot) => Op::SlotAddress(self.slot(graph, slot.index())),
                op => op,
            };
            self.values[value.index()] = self.draft.constant(op, graph.ty(value));
        }
        self.values[value.index()]
    }

    fn write_inst(&mut self, graph: &Graph, index: usize) -> Value {
        let Inst { mut op, ty, args } = graph.nodes[index].inst;
        let args = args.map(|arg| self.operand(graph, arg));
        self.operands.clear();
        if let Some(list) = op.list_mut() {
            for &value in graph.list(*list) {
                let value = self.operand(graph, value);
                self.operands.push(value);
            }
            *list = self.draft.list(&self.operands);
        }
        self.targets.clear();
        op.edges().iter().for_each(|edge| self.add_target(graph, edge));
        let target =
            |edge: usize| -> Target { (self.targets[edge].0, &self.operands[self.targets[edge].1.clone()]) };
        match op {
            Op::Jump(_) => self.draft.jump(target(0)),
            Op::Branch(_) | Op::Guard(..) if target(0) == target(1) => self.draft.jump(target(0)),
            Op::Branch(_) => self.draft.branch(args[0], target(0), target(1)),
            Op::Guard(guard, _) => self.draft.guard(guard, target(0), target(1)),
            Op::Switch(table, _) => {
                let cases =
                    graph.tables[table as usize].iter().map(|case| (case.value, target(case.edge as usize)));
                self.draft.switch(args[0], target(0), cases)
            }
            _ => {
                let extra =
                    graph.nodes[index + 1..].iter().take_while(|node| matches!(node.inst.op, Op::Result));
                self.types.clear();
                self.types.extend(ty.into_iter().chain(extra.filter_map(|node| node.inst.ty)));
                let (owner, results) = self.draft.push_with_results(Inst { op, ty, args }, &self.types);
                self.values[index..].iter_mut().zip(results.iter()).for_each(|(old, new)| *old = new);
                owner
            }
        }
    }

    fn add_target(&mut self, graph: &Graph, edge: Edge) {
        let (link, start) = (graph.links[edge.index()], self.operands.len());
        let to = bound(graph, link.to);
        for (param, &arg) in graph.block(to).params.iter().zip(graph.list(link.args)) {
            if self.is_live[param.index()] {
                let arg = self.operand(graph, arg);
                self.operands.push(arg);
            }
        }
        self.targets.push((self.blocks[to.index()], start..self.operands.len()));
    }
}

fn bound(graph: &Graph, label: Label) -> Block {
    graph.labels[label.0 as usize].block.expect("a label that an edge goes to has a block")
}
