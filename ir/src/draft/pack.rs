//! Packs a draft into a [`Function`]: constants first, each block in one piece, and no aliases.
//!
//! This is where a function gets its guarantee that all it mentions exists.

use super::{Draft, DraftBlock, Place};
use crate::function::BlockData;
use crate::sort::sort;
use crate::{Block, EdgeData, Error, Function, Inst, List, Op, Run, Value};

#[derive(Clone, Debug, Default)]
pub(super) struct Scratch {
    /// The new number of each value of the draft.
    values: Vec<Value>,
    /// The new number of each block of the draft. One that was never filled or named as a target has none.
    blocks: Vec<Option<Block>>,
    /// For each block of the draft, where its next parameter and its next instruction go.
    cursors: Vec<[u32; 2]>,
    /// The draft's value for each new one.
    origins: Vec<Value>,
    chain: Vec<Value>,
}

impl Draft {
    /// What `value` became in the function that was just finished.
    pub fn finished_value(&self, value: Value) -> Option<Value> {
        self.pack.values.get(value.index())?.present()
    }

    /// What `block` became in the function that was just finished.
    pub fn finished_block(&self, block: Block) -> Option<Block> {
        *self.pack.blocks.get(block.index())?
    }

    pub(super) fn pack(&mut self) -> Result<Function, Error> {
        let mut function = Function { noinline: self.noinline, nopoll: self.nopoll, ..Function::default() };
        self.number_blocks(&mut function)?;
        self.number_values();
        self.number_aliases();
        self.copy_instructions(&mut function)?;
        if self.has_handlers {
            self.pack_handlers(&mut function);
        }
        self.copy_positions(&mut function);
        function.tables = std::mem::take(&mut self.tables);
        function.slots = std::mem::take(&mut self.slots);
        function.value_names = renamed(std::mem::take(&mut self.value_names), |old| self.finished_value(old));
        function.block_names = renamed(std::mem::take(&mut self.block_names), |old| self.finished_block(old));
        Ok(function)
    }

    fn number_blocks(&mut self, function: &mut Function) -> Result<(), Error> {
        let targets = self.edges.iter().map(|edge| edge.to);
        let is_open = |block: &Block| !self.blocks[block.index()].terminated;
        if let Some(open) = self.order.iter().copied().chain(targets).find(is_open) {
            let error = Error::new(
                "the block does not end in a jump, branch, switch, return, tail call, throw or trap",
            );
            return Err(error.in_block(open, self.label(open)));
        }
        let Scratch { blocks, cursors, origins, .. } = &mut self.pack;
        blocks.clear();
        blocks.resize(self.blocks.len(), None);
        cursors.clear();
        cursors.resize(self.blocks.len(), [0; 2]);
        for place in &self.places {
            match place {
                Place::Constant => function.constant_count += 1,
                Place::Params(block) => cursors[block.index()][0] += 1,
                Place::Body(block) => cursors[block.index()][1] += 1,
                Place::Alias => {}
            }
        }
        let mut end = function.constant_count as u32;
        function.blocks.reserve_exact(self.order.len());
        for &block in &self.order {
            let [params, body] = cursors[block.index()];
            let (start, params_end) = (end, end + params);
            end = params_end + body;
            cursors[block.index()] = [start, params_end];
            blocks[block.index()] = Some(Block::new(function.blocks.len()));
            let DraftBlock { cold, traced, .. } = self.blocks[block.index()];
            let (edges, is_covered, is_handler) = (Run::EMPTY, false, traced);
            function.blocks.push(BlockData {
                start,
                params_end,
                end,
                edges,
                cold,
                is_covered,
                is_handler,
                traced,
            });
        }
        origins.clear();
        origins.resize(end as usize, Value::NONE);
        Ok(())
    }

    fn number_values(&mut self) {
        let Scratch { values, blocks, cursors, origins, .. } = &mut self.pack;
        let mut next_constant = 0;
        values.clear();
        values.extend(self.places.iter().enumerate().map(|(old, place)| {
            let cursor = match place {
                Place::Constant => &mut next_constant,
                Place::Params(block) if blocks[block.index()].is_some() => &mut cursors[block.index()][0],
                Place::Body(block) => &mut cursors[block.index()][1],
                Place::Params(_) | Place::Alias => return Value::NONE,
            };
            origins[*cursor as usize] = Value::new(old);
            *cursor += 1;
            Value::new(*cursor as usize - 1)
        }));
    }

    /// Gives each alias the number of the value at the end of its chain. One that is unresolved, or in a
    /// cycle, keeps none: each link is cut as it is followed, so the walk ends.
    fn number_aliases(&mut self) {
        let Scratch { values, chain, .. } = &mut self.pack;
        for (start, _) in self.places.iter().enumerate().filter(|(_, place)| **place == Place::Alias) {
            let mut value = Value::new(start);
            while self.places.get(value.index()) == Some(&Place::Alias)
                && values[value.index()] == Value::NONE
            {
                chain.push(value);
                value = std::mem::replace(&mut self.insts[value.index()].args[0], Value::NONE);
            }
            let number = values.get(value.index()).copied().unwrap_or(Value::NONE);
            chain.drain(..).for_each(|alias| values[alias.index()] = number);
        }
    }

    fn copy_instructions(&self, function: &mut Function) -> Result<(), Error> {
        let operand = |old: Value| self.ty(old).and_then(|_| self.finished_value(old));
        let copy_list = |list: List, pool: &mut Vec<Value>| {
            let start = pool.len();
            for &old in self.lists.get(list.range())? {
                pool.push(operand(old)?);
            }
            Some(List::new(start..pool.len()))
        };
        let renumber = |inst: &mut Inst, pool: &mut Vec<Value>| {
            for arg in inst.args.iter_mut().filter(|arg| **arg != Value::NONE) {
                *arg = operand(*arg)?;
            }
            if let Some(list) = inst.op.list_mut() {
                *list = copy_list(*list, pool)?;
            }
            Some(())
        };
        let bad_operand = |block: Block| {
            let message = "an operand is another function's value, or a parameter that does not exist";
            Error::new(message).in_block(block, self.label(block))
        };

        function.insts = self.pack.origins.iter().map(|old| self.insts[old.index()]).collect();
        function.lists.reserve(self.lists.len());
        for (inst, old) in function.insts.iter_mut().zip(&self.pack.origins) {
            if matches!(inst.op, Op::SlotAddress(slot) if slot.index() >= self.slots.len()) {
                return Err(Error::new("a stack slot belongs to another function"));
            }
            if renumber(inst, &mut function.lists).is_none() {
                let Place::Body(block) = self.places[old.index()] else {
                    return Err(bad_operand(Block::ENTRY));
                };
                return Err(bad_operand(block));
            }
        }
        for block in &mut function.blocks {
            block.edges = function.insts[block.end as usize - 1].op.edges();
        }
        function.edges.reserve_exact(self.edges.len());
        for edge in &self.edges {
            let args = copy_list(edge.args, &mut function.lists);
            match (self.finished_block(edge.from), self.finished_block(edge.to), args) {
                (Some(from), Some(to), Some(args)) => function.edges.push(EdgeData { from, to, args }),
                _ => return Err(bad_operand(edge.from)),
            }
        }
        Ok(())
    }

    fn copy_positions(&self, function: &mut Function) {
        function.own_position = self.own_position;
        if self.positions.is_empty() {
            return;
        }
        let mut current = None;
        for (new, &old) in self.pack.origins.iter().enumerate() {
            if let Place::Body(_) = self.places[old.index()] {
                let after = self.positions.partition_point(|&(start, _)| start <= old);
                let position = self.positions[..after].last().and_then(|entry| entry.1);
                if std::mem::replace(&mut current, position) != position {
                    function.positions.push((Value::new(new), position));
                }
            }
        }
    }
}

/// Renumbers and sorts names. Of several for one entity, the first stays.
fn renamed<T: Copy + Ord>(mut names: Vec<(T, Box<str>)>, new: impl Fn(T) -> Option<T>) -> Vec<(T, Box<str>)> {
    let renumber = |(index, (old, _)): (usize, &(T, _))| Some((new(*old)?, index));
    let mut order: Vec<_> = names.iter().enumerate().filter_map(renumber).collect();
    sort(&mut order);
    order.dedup_by_key(|entry| entry.0);
    order.into_iter().map(|(entity, index)| (entity, std::mem::take(&mut names[index].1))).collect()
}
