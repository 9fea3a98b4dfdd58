//! Which values may be used where.
//!
//! The dominator tree comes from Lengauer and Tarjan's algorithm with path compression ("A Fast Algorithm
//! for Finding Dominators in a Flowgraph", 1979), which takes O(edges × log blocks) on any graph. Each
//! block then gets an interval that holds the intervals of the blocks it dominates, so a query is one
//! comparison. The code generator's own analysis shares nothing with this one.
//!
//! The edge to a handler leaves from the head of the block that it covers. So such a block counts as two: its
//! parameters, and a further block for its body.

use std::ops::Range;

use crate::{Block, EdgeData, Function, Groups, List, Value};

const NONE: u32 = u32::MAX;

/// A reachable block. Nodes are numbered in depth-first preorder, and refer to each other by number.
#[derive(Clone, Copy, Debug)]
struct Node {
    block: Block,
    parent: u32,
    semidominator: u32,
    dominator: u32,
    /// The link upwards in the forest of the nodes already processed.
    ancestor: u32,
    /// The node with the least semidominator on the way to `ancestor`.
    best: u32,
    /// The first of the nodes that have this one as their semidominator and wait for their dominator.
    first_waiting: u32,
    next_waiting: u32,
}

/// A block's place in a preorder of the dominator tree, and how many blocks it dominates.
#[derive(Clone, Copy, Debug, Default)]
struct Interval {
    start: u32,
    size: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Dominance {
    nodes: Vec<Node>,
    /// Each block's node, or `NONE` if it is unreachable.
    numbers: Vec<u32>,
    /// The first edge out of each block. Finding it by the block's terminator would miss the cache.
    first_edges: Vec<u32>,
    predecessors: Groups<Block>,
    unvisited: Vec<(Block, u32)>,
    path: Vec<u32>,
    /// For each block. An unreachable one has an empty interval.
    intervals: Vec<Interval>,
    /// For each node, where the interval of its next child starts.
    next_starts: Vec<u32>,
    /// The block of each value. Constants count as the entry's.
    homes: Vec<Block>,
    /// For a function with handlers, the edges between the heads and the bodies of its blocks.
    split_edges: Vec<EdgeData>,
}

impl Dominance {
    pub fn compute(&mut self, function: &Function) {
        self.homes.clear();
        if function.has_handlers() {
            return self.compute_with_handlers(function);
        }
        self.solve(function.blocks().len(), function.edges());
        for block in function.blocks().iter() {
            self.homes.resize(function.body(block).range().end, block);
        }
    }

    fn compute_with_handlers(&mut self, function: &Function) {
        let (mut edges, mut blocks) = (std::mem::take(&mut self.split_edges), function.blocks().len());
        let edge = |from, to| EdgeData { from, to, args: List::EMPTY };
        edges.clear();
        for head in function.blocks().iter() {
            let (mut body, mut exits) = (head, function.successors(head).range());
            if let Some(handler) = function.handler(head) {
                (body, blocks) = (Block::new(blocks), blocks + 1);
                exits.end -= 1;
                edges.extend([edge(head, body), edge(head, handler)]);
            }
            edges.extend(function.edges()[exits].iter().map(|exit| edge(body, exit.to)));
            self.homes.resize(function.params(head).range().end, head);
            self.homes.resize(function.body(head).range().end, body);
        }
        self.solve(blocks, &edges);
        self.split_edges = edges;
    }

    /// The edges that leave one block must lie together.
    pub fn solve(&mut self, blocks: usize, edges: &[EdgeData]) {
        self.number_blocks(blocks, edges);
        self.find_dominators(blocks, edges);
        self.assign_intervals(blocks);
    }

    /// Each reachable block but the entry, with its immediate dominator, which has come before.
    pub fn dominators(&self) -> impl Iterator<Item = (Block, Block)> {
        self.nodes[1..].iter().map(|node| (node.block, self.nodes[node.dominator as usize].block))
    }

    /// The places of `block` and of all that it dominates, in a preorder of the tree.
    pub fn subtree(&self, block: Block) -> Range<u32> {
        let Interval { start, size } = self.intervals[block.index()];
        start..start + size
    }

    pub fn is_reachable(&self, block: Block) -> bool {
        self.numbers[block.index()] != NONE
    }

    /// Whether every path to the start of the reachable `block` defines `value` in another block.
    #[inline]
    pub fn is_defined_above(&self, value: Value, block: Block) -> bool {
        let home = self.homes[value.index()];
        let (outer, inner) = (self.intervals[home.index()], self.intervals[block.index()]);
        home != block && inner.start.wrapping_sub(outer.start) < outer.size
    }

    fn number_blocks(&mut self, blocks: usize, edges: &[EdgeData]) {
        self.nodes.clear();
        self.numbers.clear();
        self.numbers.resize(blocks, NONE);
        self.first_edges.clear();
        self.first_edges.resize(blocks, edges.len() as u32);
        for (index, edge) in edges.iter().enumerate().rev() {
            self.first_edges[edge.from.index()] = index as u32;
        }
        self.unvisited.push((Block::ENTRY, 0));
        while let Some((block, parent)) = self.unvisited.pop() {
            if self.is_reachable(block) {
                continue;
            }
            let number = self.nodes.len() as u32;
            self.numbers[block.index()] = number;
            self.nodes.push(Node {
                block,
                parent,
                semidominator: number,
                dominator: 0,
                ancestor: NONE,
                best: number,
                first_waiting: NONE,
                next_waiting: NONE,
            });
            let edges = edges[self.first_edges[block.index()] as usize..].iter();
            self.unvisited.extend(edges.take_while(|edge| edge.from == block).map(|edge| (edge.to, number)));
        }
    }

    fn node(&mut self, number: u32) -> &mut Node {
        &mut self.nodes[number as usize]
    }

    fn find_dominators(&mut self, blocks: usize, edges: &[EdgeData]) {
        let edges = edges.iter().map(|edge| (edge.to.index(), edge.from));
        self.predecessors.fill(blocks, edges);
        for number in (1..self.nodes.len() as u32).rev() {
            let Node { block, parent, .. } = *self.node(number);
            let mut semidominator = parent;
            for index in self.predecessors.range(block.index()) {
                let from = self.numbers[self.predecessors.items()[index].index()];
                if from < number {
                    semidominator = semidominator.min(from);
                } else if from != NONE {
                    let best = self.best_above(from);
                    semidominator = semidominator.min(self.node(best).semidominator);
                }
            }
            // Nothing can bypass the parent of a node that has it as its semidominator, as most do.
            let next_waiting = match semidominator == parent {
                true => NONE,
                false => std::mem::replace(&mut self.node(semidominator).first_waiting, number),
            };
            let node = self.node(number);
            *node = Node { semidominator, dominator: parent, ancestor: parent, next_waiting, ..*node };

            let mut waiting = std::mem::replace(&mut self.node(parent).first_waiting, NONE);
            while waiting != NONE {
                let best = self.best_above(waiting);
                let is_bypassed = self.node(best).semidominator < parent;
                self.node(waiting).dominator = if is_bypassed { best } else { parent };
                waiting = self.node(waiting).next_waiting;
            }
        }
        // A bypassed node has so far named another node with the same dominator.
        for number in 1..self.nodes.len() as u32 {
            let Node { dominator, semidominator, .. } = *self.node(number);
            if dominator != semidominator {
                self.node(number).dominator = self.node(dominator).dominator;
            }
        }
    }

    /// The node with the least semidominator from `start` up to, but without, the root of its tree.
    #[inline]
    fn best_above(&mut self, start: u32) -> u32 {
        let mut top = start;
        loop {
            let ancestor = self.node(top).ancestor;
            if ancestor == NONE || self.node(ancestor).ancestor == NONE {
                break;
            }
            self.path.push(top);
            top = ancestor;
        }
        while let Some(below) = self.path.pop() {
            let Node { best, ancestor, .. } = *self.node(top);
            let own = self.node(below).best;
            if self.node(best).semidominator < self.node(own).semidominator {
                self.node(below).best = best;
            }
            self.node(below).ancestor = ancestor;
            top = below;
        }
        self.node(start).best
    }

    /// A node comes after its dominator, so one pass backwards gives the sizes and one forwards the starts.
    fn assign_intervals(&mut self, blocks: usize) {
        self.intervals.clear();
        self.intervals.resize(blocks, Interval::default());
        for node in self.nodes[1..].iter().rev() {
            self.intervals[node.block.index()].size += 1;
            let size = self.intervals[node.block.index()].size;
            self.intervals[self.nodes[node.dominator as usize].block.index()].size += size;
        }
        self.intervals[Block::ENTRY.index()].size += 1;
        self.next_starts.clear();
        self.next_starts.push(1);
        for node in &self.nodes[1..] {
            let interval = &mut self.intervals[node.block.index()];
            interval.start = self.next_starts[node.dominator as usize];
            self.next_starts[node.dominator as usize] += interval.size;
            self.next_starts.push(interval.start + 1);
        }
    }
}
