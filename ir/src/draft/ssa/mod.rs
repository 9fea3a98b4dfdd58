//! Turns variables into values and block parameters.
//!
//! Needs the whole graph, so front ends have nothing to seal. It takes one variable at a time, which lets
//! one array per block serve them all. From each `get` it walks back through the predecessors until it
//! meets a `set`, placing a tentative parameter at each merge on the way. Then it removes the parameters
//! that receive only one value, and those that this makes redundant in turn (Braun and others, "Simple and
//! Efficient Construction of Static Single Assignment Form", 2013, without the recursion).
//!
//! A walk costs the blocks where its variable is live. Where many variables are live across many blocks, it leaps over
//! those in which nothing happens to the variable (`leaps.rs`). Unreachable blocks read zero and pass it.
//!
//! In most functions a walk also skips the merges at which its variable cannot change (`meetings.rs`).
//!
//! An edge to a handler leaves from the head of its block and has no arguments. So a handler can read only a
//! variable that holds one value wherever something throws to it, and any other is refused.

mod leaps;
mod meetings;
mod redundant;
#[cfg(test)]
mod tests;

use super::{Draft, Mention, Place};
use crate::{Block, Edge, EdgeData, Groups, Inst, List, Op, Type, Value, Variable};
use leaps::Leaps;
use meetings::Meetings;

/// What a variable holds at some point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Def {
    Value(Value),
    Merge(u32),
}

/// A tentative block parameter.
#[derive(Clone, Debug)]
struct Merge {
    block: Block,
    /// Where its inputs start in `inputs`, one for each predecessor.
    first_input: usize,
    /// What it turned out to be.
    replacement: Option<Def>,
    /// How many of its inputs are known to be either itself or `only`.
    agreed: usize,
    only: Option<Def>,
    /// Whether the next input differed from `only` at the last look.
    is_disputed: bool,
    users: Users,
}

/// The merges that watch one merge, as a linked list in `links`.
#[derive(Clone, Copy, Debug, Default)]
struct Users {
    first: Option<u32>,
    count: u32,
}

/// What the variable at hand holds at each end of a block, as far as that is known.
#[derive(Clone, Copy, Debug, Default)]
struct Known {
    /// The walk that this holds for.
    walk: u32,
    at_start: Option<Def>,
    last_set: Option<Value>,
    /// Whether the block sets it and may then throw to a handler.
    is_set_before_throw: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Scratch {
    successors: Groups<Block>,
    /// The edges into each block from reachable ones.
    predecessors: Groups<Edge>,
    reachable: Vec<bool>,
    /// If there are handlers, the last instruction in each block that may throw.
    last_throws: Vec<Option<Value>>,
    mentions: Groups<Mention>,
    known: Vec<Known>,
    /// The number of the walk at hand, from 1.
    walk: u32,
    leaps: Leaps,
    meetings: Meetings,
    path: Vec<Block>,
    merges: Vec<Merge>,
    inputs: Vec<Def>,
    /// A merge that watches another, and the next link.
    links: Vec<(u32, Option<u32>)>,
    worklist: Vec<u32>,
    reads: Vec<(Value, Def)>,
    new_params: Vec<(Block, Type)>,
    new_args: Vec<(Edge, Value)>,
    params_by_block: Groups<Type>,
    args_by_edge: Groups<Value>,
}

impl Draft {
    pub(super) fn construct_ssa(&mut self) {
        if self.mentions.iter().all(Mention::is_set) {
            return;
        }
        let mut scratch = std::mem::take(&mut self.ssa);
        scratch.prepare(self);
        for index in 0..self.variables.len() {
            scratch.leaps.start_variable(scratch.new_params.len());
            scratch.place_merges(self, Variable::new(index));
            // Merges from before the first leap could stay in cycles with later ones, though redundant.
            if scratch.leaps.has_stops() {
                scratch.place_merges(self, Variable::new(index));
            }
            scratch.remove_redundant_merges(self);
            scratch.commit(self, Variable::new(index));
            if !self.has_room_for_operands(self.lists.len() + scratch.new_args.len()) || self.is_full {
                break;
            }
        }
        if self.error.is_none() {
            scratch.extend_edges(self);
        }
        self.ssa = scratch;
    }
}

impl Scratch {
    fn prepare(&mut self, draft: &Draft) {
        let blocks = draft.blocks.len();
        self.successors.fill(blocks, draft.edges.iter().map(|edge| (edge.from.index(), edge.to)));
        self.reachable.clear();
        self.reachable.resize(blocks, false);
        self.path.push(Block::ENTRY);
        while let Some(block) = self.path.pop() {
            if !std::mem::replace(&mut self.reachable[block.index()], true) {
                self.path.extend(self.successors.get(block.index()));
            }
        }
        // The verifier refuses an edge into the entry block, so none counts here.
        let edges = draft.edges.iter().enumerate();
        let live = edges.filter(|(_, edge)| self.reachable[edge.from.index()] && edge.to != Block::ENTRY);
        self.predecessors.fill(blocks, live.map(|(index, edge)| (edge.to.index(), Edge::new(index))));
        let mentions = draft.mentions.iter().map(|&mention| (mention.variable.index(), mention));
        self.mentions.fill(draft.variables.len(), mentions);
        self.known.clear();
        self.known.resize(blocks, Known::default());
        self.walk = 0;
        self.leaps.start_function(draft);
        self.meetings.find(draft, &self.predecessors);
        self.new_params.clear();
        self.new_args.clear();
        self.last_throws.clear();
        if draft.has_handlers {
            self.last_throws.resize(blocks, None);
            for (index, (inst, place)) in draft.insts.iter().zip(&draft.places).enumerate() {
                if let (true, Place::Body(block)) = (inst.op.can_throw(), place) {
                    self.last_throws[block.index()] = Some(Value::new(index));
                }
            }
        }
    }

    /// What the block that `edge` leaves has set `variable` to by then.
    #[inline]
    fn set_before(&mut self, draft: &mut Draft, variable: Variable, edge: Edge) -> Option<Value> {
        let EdgeData { from, to, .. } = draft.edges[edge.index()];
        let known = self.known(from);
        if known.last_set.is_none() || draft.handler_edges.binary_search(&edge).is_err() {
            return known.last_set;
        }
        if known.is_set_before_throw {
            draft.refuse_in_handler(variable, to);
        }
        None
    }

    #[inline]
    fn known(&mut self, block: Block) -> &mut Known {
        let known = &mut self.known[block.index()];
        if known.walk != self.walk {
            *known = Known { walk: self.walk, ..Known::default() };
        }
        known
    }

    fn place_merges(&mut self, draft: &mut Draft, variable: Variable) {
        self.merges.clear();
        self.inputs.clear();
        self.reads.clear();
        self.walk += 1;
        let mentions = self.mentions.range(variable.index());
        for index in mentions.clone() {
            let mention @ Mention { block, value, set_before, .. } = self.mentions.items()[index];
            let last_throw = self.last_throws.get(block.index()).copied().flatten();
            let known = self.known(block);
            match known.last_set {
                _ if mention.is_set() => {
                    known.last_set = Some(value);
                    known.is_set_before_throw |= last_throw >= Some(set_before);
                }
                Some(earlier) => draft.insts[value.index()].args[0] = earlier,
                None => {}
            }
        }
        for index in mentions {
            let mention @ Mention { block, value, .. } = self.mentions.items()[index];
            if !mention.is_set() && draft.insts[value.index()].args[0] == Value::NONE {
                let def = self.at_start(draft, variable, block);
                self.reads.push((value, def));
            }
        }
        // Finding a merge's inputs may add more merges.
        let mut next = 0;
        while let Some(merge) = self.merges.get_mut(next) {
            merge.first_input = self.inputs.len();
            for index in self.predecessors.range(merge.block.index()) {
                let edge = self.predecessors.items()[index];
                let from = draft.edges[edge.index()].from;
                let def = match self.set_before(draft, variable, edge) {
                    Some(value) => Def::Value(value),
                    None => self.at_start(draft, variable, from),
                };
                self.inputs.push(def);
            }
            next += 1;
        }
    }

    /// What `variable` holds on entering `block`. A chain of single predecessors cannot be a cycle, since
    /// every block on it is reachable from the entry.
    fn at_start(&mut self, draft: &mut Draft, variable: Variable, mut block: Block) -> Def {
        let def = loop {
            if let Some(def) = self.known(block).at_start {
                break def;
            }
            self.path.push(block);
            let edges = self.predecessors.range(block.index()).len();
            let mut above = None;
            if self.leaps.is_worthwhile(edges) {
                above = self.leaps.leap(draft, self.mentions.get(variable.index()), block, edges);
            }
            if let Some(above) = above.or_else(|| self.meetings.skip(variable, block)) {
                if let Some(value) = self.known(above).last_set {
                    break Def::Value(value);
                }
                block = above;
                continue;
            }
            let edge = match *self.predecessors.get(block.index()) {
                [] => break Def::Value(draft.constant(Op::Const(0), draft.variables[variable.index()].ty)),
                [edge] => edge,
                _ => {
                    self.merges.push(Merge {
                        block,
                        first_input: 0,
                        replacement: None,
                        agreed: 0,
                        only: None,
                        is_disputed: false,
                        users: Users::default(),
                    });
                    break Def::Merge(self.merges.len() as u32 - 1);
                }
            };
            if let Some(value) = self.set_before(draft, variable, edge) {
                break Def::Value(value);
            }
            block = draft.edges[edge.index()].from;
        };
        for block in self.path.drain(..) {
            self.known[block.index()].at_start = Some(def);
        }
        def
    }

    /// Makes a parameter of each merge that is left, and points the reads at their values.
    fn commit(&mut self, draft: &mut Draft, variable: Variable) {
        let ty = draft.variables[variable.index()].ty;
        for (index, merge) in self.merges.iter_mut().enumerate() {
            if merge.replacement.is_none() {
                let first_edge = self.predecessors.get(merge.block.index())[0];
                if draft.handler_edges.binary_search(&first_edge).is_ok() {
                    draft.refuse_in_handler(variable, merge.block);
                }
                let param = draft.add(Inst::new(Op::Param, Some(ty), []), Place::Params(merge.block));
                merge.replacement = Some(Def::Value(param));
                self.new_params.push((merge.block, ty));
                self.worklist.push(index as u32);
            }
        }
        while let Some(index) = self.worklist.pop() {
            let Merge { block, first_input, .. } = self.merges[index as usize];
            for (input, edge) in (first_input..).zip(self.predecessors.range(block.index())) {
                let value = self.value_of(self.inputs[input]);
                self.new_args.push((self.predecessors.items()[edge], value));
            }
        }
        for index in 0..self.reads.len() {
            let (read, def) = self.reads[index];
            draft.insts[read.index()].args[0] = self.value_of(def);
        }
    }

    fn value_of(&mut self, def: Def) -> Value {
        match self.find(def) {
            Def::Value(value) => value,
            Def::Merge(_) => unreachable!("every merge is replaced or made a parameter"),
        }
    }

    /// Appends the arguments for the new parameters to every edge. A block gains at most one parameter
    /// for each variable, so both come in the order of the variables.
    fn extend_edges(&mut self, draft: &mut Draft) {
        let params = self.new_params.iter().map(|&(block, ty)| (block.index(), ty));
        self.params_by_block.fill(draft.blocks.len(), params);
        self.args_by_edge
            .fill(draft.edges.len(), self.new_args.iter().map(|&(edge, arg)| (edge.index(), arg)));
        for index in 0..draft.edges.len() {
            let edge = draft.edges[index];
            let types = self.params_by_block.get(edge.to.index());
            if types.is_empty() {
                continue;
            }
            let start = draft.lists.len();
            if !draft.has_room_for_operands(start + edge.args.len() + types.len()) {
                return;
            }
            draft.lists.extend_from_within(edge.args.range());
            if self.reachable[edge.from.index()] {
                draft.lists.extend_from_slice(self.args_by_edge.get(index));
            } else {
                for &ty in types {
                    let zero = draft.constant(Op::Const(0), ty);
                    draft.lists.push(zero);
                }
            }
            draft.edges[index].args = List::new(start..draft.lists.len());
        }
    }
}

impl Draft {
    #[cold]
    fn refuse_in_handler(&mut self, variable: Variable, handler: Block) {
        self.current = Some(handler);
        self.fail(&format!(
            "variable {} is read in or after this handler, but changes in the blocks that it covers; \
             keep it in a stack slot",
            variable.index()
        ));
    }
}
