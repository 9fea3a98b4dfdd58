//! Puts a `poll` in every loop of a `guest` function, so that no process can keep its thread for ever.
//!
//! Needs a verified function. Guarantees that every cycle of its graph passes a poll, unless it is `nopoll`.
//! Values and blocks are numbered afresh. The interpreter polls at the same [`PollSites`], which is why it
//! counts the same reductions as compiled code.
//!
//! Every cycle, irreducible or not, holds a *retreating* edge: one that a depth-first search finds leading
//! to a block that it has entered and not yet left. The poll of such an edge goes before its `jump`, or into
//! a new block if it leaves a branch or a switch, or at the start of the handler that it leads to.

use crate::rewrite::{self, Exit, Rewriter};
use crate::{Block, Edge, Error, Function, Inst, Op, Run, Value, refill};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Visit {
    Unseen,
    Open,
    Left,
}

/// Where a function's loops poll.
#[derive(Debug, Default)]
pub(crate) struct PollSites {
    visits: Vec<Visit>,
    /// The open blocks, each with the edges that are still to follow.
    path: Vec<(Block, Run<Edge>)>,
    /// For each edge.
    pub is_retreating: Vec<bool>,
    /// For each block, whether it is a handler that a retreating edge enters.
    pub polls_at_start: Vec<bool>,
}

impl PollSites {
    /// Finds the sites, and says whether there is any.
    pub fn find(&mut self, function: &Function) -> bool {
        // A cycle has an edge that does not go forwards, however the blocks are ordered.
        if function.is_nopoll() || function.edges().iter().all(|edge| edge.to > edge.from) {
            return false;
        }
        refill(&mut self.visits, function.blocks().len(), Visit::Unseen);
        refill(&mut self.polls_at_start, function.blocks().len(), false);
        refill(&mut self.is_retreating, function.edges().len(), false);
        let mut is_any = false;
        self.visits[Block::ENTRY.index()] = Visit::Open;
        self.path.push((Block::ENTRY, function.successors(Block::ENTRY)));
        while let Some((block, edges)) = self.path.last_mut() {
            let Some(edge) = edges.get(0) else {
                self.visits[block.index()] = Visit::Left;
                self.path.pop();
                continue;
            };
            *edges = Run::new(edge.index() + 1..edges.range().end);
            let to = function.edge(edge).to;
            match self.visits[to.index()] {
                Visit::Unseen => {
                    self.visits[to.index()] = Visit::Open;
                    self.path.push((to, function.successors(to)));
                }
                Visit::Open => {
                    is_any = true;
                    self.is_retreating[edge.index()] = true;
                    self.polls_at_start[to.index()] = function.is_handler(to);
                }
                Visit::Left => {}
            }
        }
        is_any
    }
}

/// The pass, with its memory from one function to the next.
#[derive(Debug, Default)]
pub struct Polls {
    scratch: rewrite::Scratch,
    sites: PollSites,
    /// For each edge of the terminator at hand, the block that holds its poll.
    detours: Vec<Option<Block>>,
}

impl Polls {
    /// The `guest` function `old` with its polls, or `None` if it needs none but the one at its entry.
    pub fn run(&mut self, old: &Function) -> Result<Option<Function>, Error> {
        if !self.sites.find(old) {
            return Ok(None);
        }
        let mut new = Rewriter::new(old, |_| None, &mut self.scratch);
        while let Some(value) = new.next_inst() {
            if new
                .old_block()
                .is_some_and(|block| std::mem::take(&mut self.sites.polls_at_start[block.index()]))
            {
                poll(&mut new);
            }
            let Inst { op, args: [operand, ..], .. } = *old.inst(value);
            let is_retreating = &self.sites.is_retreating[op.edges().range()];
            if !is_retreating.contains(&true) {
                new.copy();
            } else if let Op::Jump(_) = op {
                poll(&mut new);
                new.copy();
            } else {
                self.detours.clear();
                self.detours.extend(is_retreating.iter().map(|polled| polled.then(|| new.block([]).0)));
                let exit = |edge: usize| self.detours[edge].map_or(Exit::Old(edge), |to| Exit::New(to, &[]));
                let operand = new.operand(operand);
                if let Op::Switch(table, _) = op {
                    let cases = old.cases(table).iter().map(|case| (case.value, exit(case.edge as usize)));
                    new.switch(operand, exit(0), cases);
                } else if let Op::Guard(guard, _) = op {
                    new.guard(guard, exit(0), exit(1));
                } else {
                    new.branch(operand, exit(0), exit(1));
                }
                for (edge, detour) in self.detours.iter().enumerate() {
                    let Some(detour) = *detour else { continue };
                    new.switch_to(detour);
                    poll(&mut new);
                    new.jump(Exit::Old(edge));
                }
            }
        }
        new.finish().map(Some)
    }

    /// The instruction that `inst`, of the function that [`run`](Polls::run) last gave, comes from. For a
    /// new poll, that is the terminator of its edge or the first instruction of its handler.
    #[inline]
    pub fn origin(&self, inst: Value) -> Value {
        self.scratch.origin(inst)
    }
}

fn poll(new: &mut Rewriter) {
    new.push(Inst::new(Op::Poll, None, []));
}
