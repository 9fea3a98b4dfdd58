//! Finds, for all the variables at once, the blocks at which a walk can go straight to the dominator.
//!
//! Different values of a variable can meet only in the iterated dominance frontier of the blocks that set it. Here
//! each variable is one bit of a word, so one propagation serves them all. Variables that share a bit only see more
//! meetings than they have, which costs them tentative parameters that are removed again.

use crate::draft::Draft;
use crate::verify::dominance::Dominance;
use crate::{Block, Edge, Groups, Variable};

/// The most steps for each edge. Beyond that the frontiers are not worth having.
const EFFORT: usize = 64;
/// The dominator tree costs about as much as walking this many.
const FEWEST_VARIABLES: usize = 4;

#[derive(Clone, Debug, Default)]
pub(super) struct Meetings {
    /// For each block, its immediate dominator and the variables that may meet there. It is empty if they are unknown.
    blocks: Vec<(Block, u64)>,
    dominance: Dominance,
    /// The variables that each block sets.
    sets: Vec<u64>,
    /// A block, and one of its frontier.
    frontiers: Vec<(Block, Block)>,
    /// The last block that was added to each block's frontier.
    latest: Vec<Block>,
}

#[inline]
fn bit(variable: Variable) -> u64 {
    1 << (variable.index() % 64)
}

impl Meetings {
    /// The dominator of `block`, if the variable is known to be at its end as it is at the start of `block`.
    #[inline(always)]
    pub fn skip(&self, variable: Variable, block: Block) -> Option<Block> {
        self.blocks.get(block.index()).filter(|entry| entry.1 & bit(variable) == 0).map(|entry| entry.0)
    }

    /// It gives up where walking is cheaper, and where a handler would see the head of a block in place of its end.
    pub fn find(&mut self, draft: &Draft, predecessors: &Groups<Edge>) {
        if draft.variables.len() < FEWEST_VARIABLES
            || draft.has_handlers
            || self.propagate(draft, predecessors).is_none()
        {
            self.blocks.clear();
        }
    }

    fn propagate(&mut self, draft: &Draft, predecessors: &Groups<Edge>) -> Option<()> {
        let Meetings { blocks, dominance, sets, frontiers, latest } = self;
        let (count, mut budget) = (draft.blocks.len(), EFFORT * draft.edges.len());
        dominance.solve(count, &draft.edges);
        // A walk ends at the entry and at an unreachable block.
        crate::refill(blocks, count, (Block::ENTRY, u64::MAX));
        dominance.dominators().for_each(|(block, parent)| blocks[block.index()] = (parent, 0));
        crate::refill(sets, count, 0);
        for mention in draft.mentions.iter().filter(|mention| mention.is_set()) {
            sets[mention.block.index()] |= bit(mention.variable);
        }
        crate::refill(latest, count, Block::ENTRY);
        frontiers.clear();
        for (block, parent) in dominance.dominators() {
            for edge in predecessors.get(block.index()) {
                let mut from = draft.edges[edge.index()].from;
                while from != parent && std::mem::replace(&mut latest[from.index()], block) != block {
                    frontiers.push((from, block));
                    from = blocks[from.index()].0;
                }
            }
            // The frontiers take memory, and are passed over several times.
            budget.checked_sub(8 * frontiers.len())?;
        }
        loop {
            budget = budget.checked_sub(frontiers.len())?;
            let mut added = 0;
            for &(from, to) in frontiers.iter() {
                let changed = sets[from.index()] | blocks[from.index()].1;
                added |= changed & !blocks[to.index()].1;
                blocks[to.index()].1 |= changed;
            }
            if added == 0 {
                return Some(());
            }
        }
    }
}
