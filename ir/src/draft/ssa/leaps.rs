//! Lets a walk leap up the dominator tree, over blocks in which nothing happens to its variable.
//!
//! Different values of a variable can meet only in the iterated dominance frontier of the blocks that set it (Cytron
//! and others, 1991). Call those blocks and the setting ones *stops*. At the start of a block outside that frontier,
//! the variable holds what it did at the end of the nearest stop that dominates the block. A handler sees the head of a
//! block that it covers and not its end, so if that block sets the variable, the handler counts as a meeting place too.
//!
//! A frontier can be large where the walk is short, and the other way round. So the two race: each time that a walk has
//! doubled in length, the search for the frontier is tried with twice the budget.
//! Most functions never get as far as their dominator tree.

use std::collections::{BTreeMap, BinaryHeap, HashSet};
use std::ops::Range;

use crate::Block;
use crate::draft::{Draft, Mention};
use crate::sort::{sort, sort_by_key};
use crate::verify::dominance::Dominance;

/// A function is walked this many times over before any leap, and then each variable this many steps.
const PATIENCE: usize = 64;

/// How many steps of a walk take as long as one step of the search for a frontier.
const STEPS_PER_SEARCH: usize = 8;

#[derive(Clone, Debug, Default)]
pub(super) struct Leaps {
    /// After how many steps every walk must leap, whatever that costs.
    #[cfg(test)]
    pub forced_after: Option<usize>,
    /// How many edges the walks of this function have followed, and at how many the next search is due.
    pub steps: usize,
    due: usize,
    /// `steps` when the variable at hand was started, and the least `due` of any variable.
    start: usize,
    earliest: usize,
    tree: Option<Box<Tree>>,
    stops: Option<Stops>,
}

impl Leaps {
    pub fn start_function(&mut self, draft: &Draft) {
        let size = draft.edges.len() + draft.mentions.len();
        (self.steps, self.earliest, self.tree) = (0, size.saturating_mul(PATIENCE), None);
    }

    /// `params` have been made so far. A walk leaves redundant ones in irreducible loops, so too many end the patience.
    pub fn start_variable(&mut self, params: usize) {
        if params > self.earliest / PATIENCE {
            self.earliest = 0;
        }
        (self.start, self.stops) = (self.steps, None);
        self.due = self.earliest.max(self.steps.saturating_add(PATIENCE));
        #[cfg(test)]
        if let Some(steps) = self.forced_after {
            self.due = self.steps + steps;
        }
    }

    /// Whether the search has won for the variable at hand.
    pub fn has_stops(&self) -> bool {
        self.stops.is_some()
    }

    /// Counts the edges into a block that the walk has come to, and says whether to try a leap.
    #[inline]
    pub fn is_worthwhile(&mut self, edges: usize) -> bool {
        self.steps = self.steps.saturating_add(edges);
        self.steps >= self.due && edges > 0
    }

    /// A block above the reachable `block` whose end has the variable as the start of `block` has it, if one is known.
    /// The walk then follows none of the `edges` that it has counted.
    #[cold]
    pub fn leap(&mut self, draft: &Draft, mentions: &[Mention], block: Block, edges: usize) -> Option<Block> {
        let tree = self.tree.get_or_insert_with(|| Box::new(Tree::new(draft)));
        if self.stops.is_none() {
            let walked = self.steps - self.start;
            let budget = walked / STEPS_PER_SEARCH;
            #[cfg(test)]
            let budget = if self.forced_after.is_some() { usize::MAX } else { budget };
            self.stops = tree.stops(draft, mentions, budget);
            self.due = if self.stops.is_some() { 0 } else { self.steps.saturating_add(walked) };
        }
        let stops = self.stops.as_ref().filter(|stops| !stops.meetings.contains(&block))?;
        self.steps -= edges - 1;
        let place = tree.subtree(tree.parents[block.index()]).start;
        Some(stops.nearest[stops.nearest.partition_point(|entry| entry.0 <= place) - 1].1)
    }
}

/// The stops of one variable.
#[derive(Clone, Debug)]
struct Stops {
    meetings: HashSet<Block>,
    /// From each place in the tree's preorder up to the next one, the nearest stop above, or else the entry.
    nearest: Vec<(u32, Block)>,
}

/// The dominator tree, and its *joins*: the edges that do not come from their target's parent.
#[derive(Clone, Debug)]
struct Tree {
    dominance: Dominance,
    parents: Vec<Block>,
    depths: Vec<u32>,
    /// The place in preorder of each join's source, in rising order.
    sources: Vec<u32>,
    /// Level `k` has the targets of those joins in runs of `2^k`, each sorted by the place of the target's parent.
    levels: Vec<Vec<Block>>,
}

impl Tree {
    fn new(draft: &Draft) -> Tree {
        let (mut dominance, blocks) = (Dominance::default(), draft.blocks.len());
        dominance.solve(blocks, &draft.edges);
        let (mut parents, mut depths) = (vec![Block::ENTRY; blocks], vec![0; blocks]);
        for (block, parent) in dominance.dominators() {
            (parents[block.index()], depths[block.index()]) = (parent, depths[parent.index()] + 1);
        }
        let edges =
            draft.edges.iter().filter(|edge| dominance.is_reachable(edge.from) && edge.to != Block::ENTRY);
        let joins = edges.filter(|edge| parents[edge.to.index()] != edge.from);
        let mut joins: Vec<_> = joins.map(|edge| (dominance.subtree(edge.from).start, edge.to)).collect();
        sort(&mut joins);
        let (sources, mut targets): (Vec<_>, Vec<_>) = joins.into_iter().unzip();
        let mut tree = Tree { dominance, parents, depths, sources, levels: Vec::new() };
        while 1 << tree.levels.len() <= targets.len() {
            let runs = targets.chunks_mut(1 << tree.levels.len());
            runs.for_each(|run| sort_by_key(run, |&target| tree.parent_place(target)));
            tree.levels.push(targets.clone());
        }
        tree
    }

    fn subtree(&self, block: Block) -> Range<u32> {
        self.dominance.subtree(block)
    }

    fn parent_place(&self, block: Block) -> u32 {
        self.subtree(self.parents[block.index()]).start
    }

    /// The targets of the joins whose source is among `sources` and whose target's parent is among `parents`.
    fn joins(&self, sources: Range<u32>, parents: Range<u32>) -> impl Iterator<Item = Block> {
        let [mut start, end] =
            [sources.start, sources.end].map(|at| self.sources.partition_point(|&it| it < at));
        let runs = std::iter::from_fn(move || {
            let level = end.checked_sub(start)?.checked_ilog2()?.min(start.trailing_zeros());
            start += 1 << level;
            Some(&self.levels[level as usize][start - (1 << level)..start])
        });
        runs.flat_map(move |run| {
            let first = run.partition_point(|&target| self.parent_place(target) < parents.start);
            run[first..].iter().copied().take_while(move |&target| self.parent_place(target) < parents.end)
        })
    }

    /// The deepest block that ends every walk for this variable, since it sets it and lies above all its reads.
    fn ceiling(&self, draft: &Draft, mentions: &[Mention]) -> Block {
        let reachable = mentions.iter().filter(|mention| self.dominance.is_reachable(mention.block));
        let sets = reachable.clone().filter(|mention| mention.is_set()).map(|mention| mention.block);
        // A read that follows a set in its own block starts no walk.
        let mut set = HashSet::new();
        let reads = reachable.filter(|mention| {
            set.extend(mention.is_set().then_some(mention.block));
            !set.contains(&mention.block)
        });
        let places = reads.map(|mention| self.subtree(mention.block).start);
        let (first, last) = places.fold((u32::MAX, 0), |(first, last), at| (first.min(at), last.max(at)));
        let is_below = |block, place| self.subtree(block).start < place && place < self.subtree(block).end;
        let ends_walks = |&block: &Block| {
            let handler = draft.blocks[block.index()].handler;
            is_below(block, first)
                && is_below(block, last)
                && handler.is_none_or(|handler| !is_below(block, self.subtree(handler).start))
        };
        sets.filter(ends_walks).max_by_key(|block| self.depths[block.index()]).unwrap_or(Block::ENTRY)
    }

    /// Finds the stops of a variable from its ceiling down, unless that takes over `budget` steps.
    ///
    /// A block's frontier is the targets of the joins from its subtree whose parents lie above it. The deepest block
    /// goes first, so that no subtree need be searched twice (Sreedhar and Gao, 1995).
    fn stops(&self, draft: &Draft, mentions: &[Mention], budget: usize) -> Option<Stops> {
        let mut budget = budget.checked_sub(mentions.len())?;
        let scope = self.subtree(self.ceiling(draft, mentions));
        let in_scope = |block: &Block| {
            self.dominance.is_reachable(*block) && scope.contains(&self.subtree(*block).start)
        };
        let sets =
            mentions.iter().filter(|mention| mention.is_set()).map(|mention| mention.block).filter(in_scope);
        let handlers = sets.clone().filter_map(|block| draft.blocks[block.index()].handler).filter(in_scope);
        let mut meetings: HashSet<Block> = handlers.clone().collect();
        let with_depth = |block: Block| (self.depths[block.index()], block);
        let mut waiting: BinaryHeap<_> = sets.chain(handlers).map(with_depth).collect();
        // The subtrees that have been searched, as the end for each start.
        let (mut searched, mut stops) = (BTreeMap::new(), Vec::new());
        while let Some((_, stop)) = waiting.pop() {
            let Range { start, end } = self.subtree(stop);
            if searched.contains_key(&start) {
                continue;
            }
            let mut from = start;
            for (skip, resume) in searched.extract_if(start..end, |_, _| true).chain([(end, end)]) {
                for target in self.joins(from..skip, scope.start..start) {
                    budget = budget.checked_sub(1)?;
                    if meetings.insert(target) {
                        waiting.push(with_depth(target));
                    }
                }
                from = resume;
            }
            searched.insert(start, end);
            stops.push(stop);
        }
        Some(Stops { meetings, nearest: self.nearest(stops) })
    }

    /// For [`Stops::nearest`].
    fn nearest(&self, mut stops: Vec<Block>) -> Vec<(u32, Block)> {
        sort_by_key(&mut stops, |&stop| self.subtree(stop).start);
        let (mut nearest, mut above) = (vec![(0, Block::ENTRY)], Vec::new());
        for stop in stops.into_iter().map(Some).chain([None]) {
            let place = stop.map_or(u32::MAX, |stop| self.subtree(stop).start);
            while let Some(left) = above.pop_if(|&mut open| self.subtree(open).end <= place) {
                nearest.push((self.subtree(left).end, above.last().copied().unwrap_or(Block::ENTRY)));
            }
            nearest.extend(stop.map(|stop| (place, stop)));
            above.extend(stop);
        }
        nearest
    }
}
