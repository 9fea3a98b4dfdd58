//! Writes a new function from an old one, an instruction at a time.
//!
//! A pass takes each instruction from [`Rewriter::next_inst`], and either copies it, or writes others and says
//! which values stand for its results. One old value may become two new ones, its *parts*; parameters,
//! arguments and results then spread to match.
//!
//! Blocks keep their order, and those that a pass adds follow the one that they came from. So a use may be
//! met before its definition, and gets a forward reference. Unreachable blocks are dropped, since a value
//! there may be defined in terms of itself. Handlers and all marks stay.

use std::ops::Range;

use crate::draft::{Draft, Target};
use crate::{Block, Edge, Error, Function, Inst, Op, Run, Slot, SlotData, Type, Value, refill};

/// The new values for an old one. The second is [`Value::NONE`] if it has one part.
pub type Parts = [Value; 2];

/// Gives the type of both parts, for a type whose values become two.
pub type Halving = fn(Type) -> Option<Type>;

/// Where a new terminator goes.
#[derive(Clone, Copy, Debug)]
pub enum Exit<'a> {
    /// Along an edge of the old terminator at hand, counted from 0.
    Old(usize),
    /// To a block that the pass added.
    New(Block, &'a [Value]),
}

/// The edges of the old terminator at hand, in new blocks and values.
#[derive(Debug, Default)]
struct Exits {
    edges: Vec<(Block, Range<usize>)>,
    arguments: Vec<Value>,
}

impl Exits {
    fn target<'a>(&'a self, exit: Exit<'a>) -> Target<'a> {
        match exit {
            Exit::Old(edge) => (self.edges[edge].0, &self.arguments[self.edges[edge].1.clone()]),
            Exit::New(block, arguments) => (block, arguments),
        }
    }
}

/// A rewriter's memory from one function to the next.
#[derive(Debug, Default)]
pub struct Scratch {
    draft: Draft,
    values: Vec<Parts>,
    /// The new block for each old one that can be reached.
    blocks: Vec<Option<Block>>,
    worklist: Vec<Block>,
    exits: Exits,
    types: Vec<Type>,
    list: Vec<Value>,
    /// Each instruction of the draft, with the old one that it was written for.
    written: Vec<(Value, Value)>,
    origins: Vec<Value>,
}

impl Scratch {
    /// The old instruction for one in a block's body, in the function that was last finished.
    #[inline]
    pub fn origin(&self, inst: Value) -> Value {
        self.origins[inst.index()]
    }
}

/// An old function, the place reached in it, and the new one so far.
#[derive(Debug)]
pub struct Rewriter<'a> {
    old: &'a Function,
    halving: Halving,
    state: &'a mut Scratch,
    /// The old block and instruction at hand. The constants count as coming before the entry.
    block: Option<Block>,
    inst: Value,
    remaining: Range<usize>,
}

impl<'a> Rewriter<'a> {
    /// Starts on `old`, which must be verified or come from another pass.
    pub fn new(old: &'a Function, halving: Halving, state: &'a mut Scratch) -> Self {
        refill(&mut state.values, old.insts().len(), [Value::NONE; 2]);
        refill(&mut state.blocks, old.blocks().len(), None);
        state.written.clear();
        let remaining = old.constants().range();
        let mut rewriter = Rewriter { old, halving, state, block: None, inst: Value::NONE, remaining };
        rewriter.make_blocks();
        for slot in old.slots() {
            rewriter.slot(slot.clone());
        }
        rewriter.state.draft.copy_marks(old);
        rewriter
    }

    fn make_blocks(&mut self) {
        self.state.worklist.push(Block::ENTRY);
        while let Some(block) = self.state.worklist.pop() {
            if self.state.blocks[block.index()].is_some() {
                continue;
            }
            self.spread_types(self.old.params(block));
            let Scratch { draft, types, blocks, worklist, .. } = &mut *self.state;
            let new = if block == Block::ENTRY {
                draft.start(types);
                Block::ENTRY
            } else {
                draft.block(types)
            };
            if self.old.is_cold(block) {
                draft.set_cold(new);
            }
            if self.old.is_traced(block) {
                draft.set_traced(new);
            }
            if let Some(name) = self.old.block_name(block) {
                draft.name_block(new, name);
            }
            blocks[block.index()] = Some(new);
            worklist.extend(self.old.successors(block).iter().map(|edge| self.old.edge(edge).to));
            let params = draft.params(new);
            self.define_all(self.old.params(block), params);
        }
    }

    /// Moves to the next old instruction: a constant, or one in a body that is no extra result.
    pub fn next_inst(&mut self) -> Option<Value> {
        let old = self.old;
        self.inst = loop {
            if let Some(index) = self.remaining.find(|&index| !matches!(old.insts()[index].op, Op::Result)) {
                break Value::new(index);
            }
            let mut later = self.block.map_or(0, |block| block.index() + 1)..old.blocks().len();
            let (block, new) =
                later.find_map(|index| Some((Block::new(index), self.state.blocks[index]?)))?;
            self.block = Some(block);
            self.remaining = old.body(block).range();
            self.cover(new);
            self.switch_to(new);
        };
        if old.has_positions() {
            self.state.draft.set_position(old.position(self.inst));
        }
        if old.inst(self.inst).op.is_terminator() {
            self.map_edges(old.inst(self.inst).op.edges());
        }
        Some(self.inst)
    }

    /// The old block at hand. The constants have none.
    pub fn old_block(&self) -> Option<Block> {
        self.block
    }

    /// Gives a new block the handler of the old one at hand.
    fn cover(&mut self, new: Block) {
        if let Some(handler) = self.block.and_then(|block| self.old.handler(block)) {
            let handler = self.state.blocks[handler.index()].expect("the search has followed this edge");
            self.state.draft.set_handler(new, handler);
        }
    }

    fn map_edges(&mut self, edges: Run<Edge>) {
        let mut exits = std::mem::take(&mut self.state.exits);
        exits.edges.clear();
        exits.arguments.clear();
        for edge in edges.iter().map(|edge| self.old.edge(edge)) {
            let start = exits.arguments.len();
            self.spread(self.old.list(edge.args), &mut exits.arguments);
            let to = self.state.blocks[edge.to.index()].expect("the search has followed this edge");
            exits.edges.push((to, start..exits.arguments.len()));
        }
        self.state.exits = exits;
    }

    /// Whether the old instruction `value` is in the body of the block at hand.
    pub fn is_in_this_block(&self, value: Value) -> bool {
        self.block.is_some_and(|block| self.old.body(block).range().contains(&value.index()))
    }

    /// The types of the parts of an old value.
    #[inline]
    fn part_types(&self, old: Value) -> impl ExactSizeIterator<Item = Type> + use<> {
        let ty = self.old.ty(old).expect("operands, parameters and results have types");
        (self.halving)(ty).map_or(std::iter::repeat_n(ty, 1), |half| std::iter::repeat_n(half, 2))
    }

    fn spread_types(&mut self, old: Run<Value>) {
        self.state.types.clear();
        for value in old.iter() {
            let types = self.part_types(value);
            self.state.types.extend(types);
        }
    }

    fn spread(&mut self, old: &[Value], new: &mut Vec<Value>) {
        for &value in old {
            new.extend(self.parts(value).into_iter().filter_map(Value::present));
        }
    }

    /// The new values for an old one.
    #[inline]
    pub fn parts(&mut self, old: Value) -> Parts {
        if self.state.values[old.index()][0] == Value::NONE {
            for (part, ty) in self.part_types(old).enumerate() {
                self.state.values[old.index()][part] = self.state.draft.forward(ty);
            }
        }
        self.state.values[old.index()]
    }

    /// The new value for an old operand that has one part or is absent.
    #[inline]
    pub fn operand(&mut self, old: Value) -> Value {
        old.present().map_or(Value::NONE, |old| self.parts(old)[0])
    }

    /// Says which new values stand for an old one.
    #[inline]
    pub fn define(&mut self, old: Value, new: Parts) {
        let earlier = std::mem::replace(&mut self.state.values[old.index()], new);
        let name = self.old.value_name(old);
        for (forward, part) in earlier.into_iter().zip(new) {
            if forward != Value::NONE {
                self.state.draft.resolve(forward, part);
            }
            if let (Some(name), Some(part)) = (name, part.present()) {
                self.state.draft.name_value(part, name);
            }
        }
    }

    fn define_all(&mut self, old: Run<Value>, new: Run<Value>) {
        let mut new = new.iter();
        for value in old.iter() {
            let mut parts = [Value::NONE; 2];
            parts
                .iter_mut()
                .take(self.part_types(value).len())
                .zip(&mut new)
                .for_each(|(to, from)| *to = from);
            self.define(value, parts);
        }
    }

    /// Copies the instruction at hand. Its fixed operands must have one part each.
    pub fn copy(&mut self) {
        let Inst { mut op, ty, args } = *self.old.inst(self.inst);
        let args = args.map(|arg| self.operand(arg));
        if let Some(list) = op.list_mut() {
            let mut values = std::mem::take(&mut self.state.list);
            values.clear();
            self.spread(self.old.list(*list), &mut values);
            *list = self.state.draft.list(&values);
            self.state.list = values;
        }
        match (op, ty) {
            (Op::Jump(_), _) => self.jump(Exit::Old(0)),
            (Op::Branch(_), _) => self.branch(args[0], Exit::Old(0), Exit::Old(1)),
            (Op::Guard(guard, _), _) => self.guard(guard, Exit::Old(0), Exit::Old(1)),
            (Op::Switch(table, _), _) => {
                let cases = self.old.cases(table).iter();
                self.switch(
                    args[0],
                    Exit::Old(0),
                    cases.map(|case| (case.value, Exit::Old(case.edge as usize))),
                );
            }
            (Op::Call(..) | Op::Overflow(_), _) => {
                let results = self.old.results(self.inst);
                self.spread_types(results);
                let types = std::mem::take(&mut self.state.types);
                let new = self.push_with_results(Inst { op, ty, args }, &types);
                self.state.types = types;
                self.define_all(results, new);
            }
            (_, Some(ty)) => {
                let new = if op.is_constant() {
                    self.constant(op, ty)
                } else {
                    self.push(Inst { op, ty: Some(ty), args })
                };
                self.define(self.inst, [new, Value::NONE]);
            }
            (_, None) => _ = self.push(Inst { op, ty, args }),
        }
    }

    #[inline]
    fn record(&mut self, new: Value) {
        self.state.written.push((new, self.inst));
    }

    /// A new constant.
    #[inline]
    pub fn constant(&mut self, op: Op, ty: Type) -> Value {
        self.state.draft.constant(op, ty)
    }

    /// Writes an instruction with at most one result.
    #[inline]
    pub fn push(&mut self, inst: Inst) -> Value {
        let new = self.state.draft.push(inst);
        self.record(new);
        new
    }

    /// Writes an instruction with results of these types, and gives them.
    pub fn push_with_results(&mut self, inst: Inst, types: &[Type]) -> Run<Value> {
        let (owner, results) = self.state.draft.push_with_results(inst, types);
        std::iter::once(owner).chain(results.iter().skip(1)).for_each(|new| self.record(new));
        results
    }

    /// The function being written, for a pass that uses variables.
    pub fn draft(&mut self) -> &mut Draft {
        &mut self.state.draft
    }

    /// Adds a slot. The old ones keep their numbers.
    pub fn slot(&mut self, data: SlotData) -> Slot {
        self.state.draft.slot(data)
    }

    /// Adds a block, which has the coldness and the handler of the old one at hand. The rest of that old
    /// block goes wherever the pass last [switched to](Rewriter::switch_to).
    pub fn block<const N: usize>(&mut self, params: [Type; N]) -> (Block, [Value; N]) {
        let block = self.state.draft.block(&params);
        if self.block.is_some_and(|old| self.old.is_cold(old)) {
            self.state.draft.set_cold(block);
        }
        self.cover(block);
        let first = self.state.draft.params(block).range().start;
        (block, std::array::from_fn(|position| Value::new(first + position)))
    }

    /// Makes instructions go to the end of a new block.
    pub fn switch_to(&mut self, block: Block) {
        self.state.draft.switch_to(block);
    }

    /// Writes a guard.
    pub fn guard(&mut self, guard: crate::Symbol, holds: Exit, invalid: Exit) {
        let exits = &self.state.exits;
        let new = self.state.draft.guard(guard, exits.target(holds), exits.target(invalid));
        self.record(new);
    }

    /// Writes a jump.
    pub fn jump(&mut self, exit: Exit) {
        let new = self.state.draft.jump(self.state.exits.target(exit));
        self.record(new);
    }

    /// Writes a branch.
    pub fn branch(&mut self, condition: Value, if_nonzero: Exit, if_zero: Exit) {
        let Scratch { draft, exits, .. } = &mut *self.state;
        let new = draft.branch(condition, exits.target(if_nonzero), exits.target(if_zero));
        self.record(new);
    }

    /// Writes a switch.
    pub fn switch<'e>(
        &mut self,
        operand: Value,
        default: Exit,
        cases: impl Iterator<Item = (i64, Exit<'e>)>,
    ) {
        let Scratch { draft, exits, .. } = &mut *self.state;
        let new =
            draft.switch(operand, exits.target(default), cases.map(|(key, exit)| (key, exits.target(exit))));
        self.record(new);
    }

    /// Gives the new function. It fails only if that has grown past a limit.
    pub fn finish(self) -> Result<Function, Error> {
        let Scratch { draft, written, origins, .. } = self.state;
        let function = draft.finish()?;
        refill(origins, function.insts().len(), Value::NONE);
        for &(new, old) in written.iter() {
            origins[draft.finished_value(new).expect("an instruction is never dropped").index()] = old;
        }
        Ok(function)
    }
}
