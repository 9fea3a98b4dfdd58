//! The shape of a function: block order, loops, and how often each block is likely to run.
//!
//! Guarantees an order of the reachable blocks in which only retreating edges go backwards, so that a
//! definition always comes before its uses. Within that rule it keeps the front end's order. Loops and
//! frequencies are estimates, on which nothing's correctness depends; an irreducible loop is treated as if
//! the block that the search entered it by were its only header. A loop that only cold blocks go round again,
//! such as the retry of an allocation, counts as none.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use springtail_ir::{Block, Edge, Function, Groups, Module, Op, Run};

use crate::refill;

/// How many times a loop is taken to run.
const LOOP_TRIPS: f32 = 8.0;
/// The weight of an edge into a cold block, where an ordinary edge has 1.
const COLD_WEIGHT: f32 = 1e-5;
/// The weight of an edge into a handler.
const THROW_WEIGHT: f32 = 0.05;
const FREQUENCY_RANGE: (f32, f32) = (1e-12, 1e12);

/// What is known of one block.
#[derive(Clone, Copy, Debug, Default)]
pub struct BlockInfo {
    /// Its place in the order.
    pub rank: u32,
    /// Runs for each call of the function.
    pub frequency: f32,
    pub is_cold: bool,
    /// Whether a retreating edge enters it.
    pub is_header: bool,
    /// Whether it is the header of a loop that counts. The next two fields ignore any other.
    pub repeats: bool,
    /// The header of the innermost loop around it. For a header, that is the loop around its own.
    pub parent: Option<Block>,
    /// For a header, the greatest rank in its loop.
    pub last_rank: u32,
    depth: u32,
    /// When the search entered and left it, counting from 1.
    entered: u32,
    left: u32,
    /// The forward edges into it whose sources are not ordered yet.
    waiting: u32,
}

#[derive(Debug, Default)]
pub struct Cfg {
    /// The reachable blocks.
    pub order: Vec<Block>,
    pub has_loops: bool,
    /// Whether some loop can be entered other than by its header.
    pub is_irreducible: bool,
    blocks: Vec<BlockInfo>,
    predecessors: Groups<Edge>,
    /// The blocks that they leave, in the same order.
    sources: Vec<Block>,
    probabilities: Vec<f32>,
    search: Vec<(Block, Run<Edge>)>,
    ready: BinaryHeap<Reverse<Block>>,
    /// A union-find forest that leads from a block to the outermost loop found around it so far.
    outermost: Vec<Block>,
    worklist: Vec<Block>,
}

impl Cfg {
    pub fn compute(&mut self, module: &Module, function: &Function) {
        refill(&mut self.blocks, function.blocks().len(), BlockInfo::default());
        self.search(function);
        let edges = function.edges().iter().enumerate();
        let reachable = edges.filter(|(_, edge)| self.blocks[edge.from.index()].entered != 0);
        self.predecessors.fill(self.blocks.len(), reachable.map(|(i, edge)| (edge.to.index(), Edge::new(i))));
        self.sources.clear();
        self.sources.extend(self.predecessors.items().iter().map(|&edge| function.edge(edge).from));
        self.sort(function);
        self.find_cold_blocks(module, function);
        if self.has_loops {
            self.find_loops();
        }
        self.estimate_frequencies(function);
    }

    #[inline]
    pub fn block(&self, block: Block) -> &BlockInfo {
        &self.blocks[block.index()]
    }

    /// The edges into `block` from reachable blocks.
    #[inline]
    pub fn predecessors(&self, block: Block) -> &[Edge] {
        self.predecessors.get(block.index())
    }

    /// The blocks that [`Cfg::predecessors`] leave.
    #[inline]
    pub fn sources(&self, block: Block) -> &[Block] {
        &self.sources[self.predecessors.range(block.index())]
    }

    /// The chance that `edge` is taken when its block runs.
    #[inline]
    pub fn probability(&self, edge: Edge) -> f32 {
        self.probabilities[edge.index()]
    }

    #[inline]
    pub fn edge_frequency(&self, function: &Function, edge: Edge) -> f32 {
        self.block(function.edge(edge).from).frequency * self.probability(edge)
    }

    #[inline]
    pub fn is_forward(&self, from: Block, to: Block) -> bool {
        self.block(from).rank < self.block(to).rank
    }

    /// The header of the innermost loop that `block` is part of.
    #[inline]
    pub fn innermost_loop(&self, block: Block) -> Option<Block> {
        if self.block(block).repeats { Some(block) } else { self.block(block).parent }
    }

    /// A depth-first search, which finds the reachable blocks and the headers.
    fn search(&mut self, function: &Function) {
        let mut clock = 0;
        (self.has_loops, self.is_irreducible) = (false, false);
        self.enter(function, Block::ENTRY, &mut clock);
        while let Some((block, edges)) = self.search.last_mut() {
            let Some(edge) = edges.get(0) else {
                clock += 1;
                self.blocks[block.index()].left = clock;
                self.search.pop();
                continue;
            };
            *edges = Run::new(edge.index() + 1..edges.range().end);
            let to = function.edge(edge).to;
            let info = &mut self.blocks[to.index()];
            if info.entered != 0 && info.left == 0 {
                info.is_header = true;
                self.has_loops = true;
                continue;
            }
            info.waiting += 1;
            if info.entered == 0 {
                self.enter(function, to, &mut clock);
            }
        }
    }

    /// Enters `block`, and goes on for as long as each leads to the one written next. In irreducible flow the
    /// search's path decides which edges retreat, and this path keeps the front end's order. It takes no rare
    /// edge, since a loop that it entered by one would seem cold.
    #[inline]
    fn enter(&mut self, function: &Function, mut block: Block, clock: &mut u32) {
        loop {
            let (edges, next) = (function.successors(block), Block::new(block.index() + 1));
            *clock += 1;
            self.blocks[block.index()].entered = *clock;
            self.search.push((block, edges));
            let onward = function.exits(block).iter().find(|&edge| function.edge(edge).to == next);
            let is_usual = |edge| !function.is_cold(next) && !is_diversion(function, block, edge);
            if !onward.is_some_and(is_usual) || self.block(next).entered != 0 {
                return;
            }
            block = next;
        }
    }

    /// Whether the search reached `block` by way of `ancestor`, or they are the same.
    fn descends(&self, block: Block, ancestor: Block) -> bool {
        let (inner, outer) = (self.block(block), self.block(ancestor));
        outer.entered <= inner.entered && inner.left <= outer.left
    }

    /// Of the blocks whose forward predecessors are all placed, always takes the one written first.
    fn sort(&mut self, function: &Function) {
        self.order.clear();
        // The first of those that the latest block has made ready, which seldom has to go through the heap.
        let mut next = Some(Block::ENTRY);
        while let Some(block) = next.take() {
            self.blocks[block.index()].rank = self.order.len() as u32;
            self.order.push(block);
            for edge in &function.edges()[function.successors(block).range()] {
                let info = &mut self.blocks[edge.to.index()];
                // The target of a retreating edge is placed already.
                if info.waiting == 1 {
                    self.ready.extend(next.map(|other| Reverse(other.max(edge.to))));
                    next = Some(next.map_or(edge.to, |other| other.min(edge.to)));
                }
                info.waiting = info.waiting.saturating_sub(1);
            }
            next = match (next, self.ready.peek_mut()) {
                (Some(next), Some(mut first)) if first.0 < next => {
                    Some(std::mem::replace(&mut first.0, next))
                }
                (None, first) => first.map(|first| PeekMut::pop(first).0),
                _ => next,
            };
        }
    }

    /// Walks back from each header's retreating edges, inner loops first, stepping over those found before.
    fn find_loops(&mut self) {
        self.outermost.clear();
        self.outermost.extend((0..self.blocks.len()).map(Block::new));
        for rank in (0..self.order.len()).rev() {
            let header = self.order[rank];
            if !self.block(header).is_header {
                continue;
            }
            let goes_round = |&source: &Block| {
                !self.is_forward(source, header)
                    && (self.block(header).is_cold || !self.block(source).is_cold)
            };
            self.blocks[header.index()].repeats = self.sources(header).iter().any(goes_round);
            self.worklist.push(header);
            while let Some(member) = self.worklist.pop() {
                for index in self.predecessors.range(member.index()) {
                    let source = self.find_outermost(self.sources[index]);
                    if !self.descends(source, header) {
                        self.is_irreducible |= member != header;
                    } else if source != header {
                        self.outermost[source.index()] = header;
                        self.blocks[source.index()].parent = Some(header);
                        self.worklist.push(source);
                    }
                }
            }
        }
        for &block in self.order.iter().rev() {
            let info = &mut self.blocks[block.index()];
            info.last_rank = info.last_rank.max(info.rank);
            if let BlockInfo { parent: Some(header), last_rank, .. } = *info {
                let around = &mut self.blocks[header.index()].last_rank;
                *around = last_rank.max(*around);
            }
        }
        for &block in &self.order {
            let parent = self.block(block).parent.and_then(|header| self.innermost_loop(header));
            let around = parent.map_or(0, |header| self.block(header).depth);
            let info = &mut self.blocks[block.index()];
            (info.parent, info.depth) = (parent, around + u32::from(info.repeats));
        }
    }

    fn find_outermost(&mut self, mut block: Block) -> Block {
        loop {
            let up = self.outermost[block.index()];
            if up == block {
                return block;
            }
            self.outermost[block.index()] = self.outermost[up.index()];
            block = up;
        }
    }

    fn find_cold_blocks(&mut self, module: &Module, function: &Function) {
        let is_rare = |op: &Op| match *op {
            Op::Trap(_) => true,
            Op::Call(callee, _) | Op::TailCall(callee, _) => {
                module.callee_signature(callee).is_some_and(|callee| callee.preserve_all || callee.noreturn)
            }
            _ => false,
        };
        for &block in &self.order[1..] {
            let entries = self.sources(block).iter().zip(self.predecessors(block));
            let mut entries = entries.filter(|&(&from, _)| self.is_forward(from, block));
            // A rare call that every path makes says nothing about what follows it.
            let is_chosen = || self.sources(block).iter().all(|&from| function.exits(from).len() > 1);
            let body = &function.insts()[function.body(block).range()];
            let is_cold = function.is_cold(block)
                || entries
                    .all(|(&from, &edge)| self.block(from).is_cold || is_diversion(function, from, edge))
                || body.iter().any(|inst| is_rare(&inst.op))
                    && (is_chosen() || function.exits(block).is_empty());
            self.blocks[block.index()].is_cold = is_cold;
        }
    }

    fn estimate_frequencies(&mut self, function: &Function) {
        refill(&mut self.probabilities, function.edges().len(), 1.0);
        self.blocks[0].frequency = 1.0;
        for &block in &self.order {
            // A loop with many exits would hand on more than it took in, so the loop around it is a cap.
            let BlockInfo { parent, repeats, frequency, .. } = *self.block(block);
            let entering = frequency.min(parent.map_or(1.0, |header| self.block(header).frequency));
            let trips = if repeats { LOOP_TRIPS } else { 1.0 };
            let frequency = (entering * trips).clamp(FREQUENCY_RANGE.0, FREQUENCY_RANGE.1);
            self.blocks[block.index()].frequency = frequency;

            let edges = function.successors(block).range();
            let (probabilities, edges) = (&mut self.probabilities[edges.clone()], &function.edges()[edges]);
            let (source, mut total) = (self.blocks[block.index()], 1.0);
            if edges.len() > 1 {
                for (probability, edge) in probabilities.iter_mut().zip(edges) {
                    *probability = weight(function, &source, &self.blocks[edge.to.index()], edge.to);
                }
                total = probabilities.iter().sum();
            }
            for (probability, edge) in probabilities.iter_mut().zip(edges) {
                *probability /= total;
                let target = &mut self.blocks[edge.to.index()];
                if source.rank < target.rank {
                    target.frequency += frequency * *probability;
                }
            }
        }
    }
}

/// Whether `edge` is taken only when the guard that ends `from` no longer holds.
#[inline]
fn is_diversion(function: &Function, from: Block, edge: Edge) -> bool {
    let last = &function.insts()[function.body(from).range().end - 1];
    matches!(last.op, Op::Guard(_, edges) if edges.get(1) == Some(edge))
}

fn weight(function: &Function, source: &BlockInfo, target: &BlockInfo, to: Block) -> f32 {
    let enters_loop = target.repeats && source.rank < target.rank;
    if target.is_cold {
        COLD_WEIGHT
    } else if function.has_handlers() && function.is_handler(to) {
        THROW_WEIGHT
    } else if target.depth - u32::from(enters_loop) < source.depth {
        1.0 / (LOOP_TRIPS - 1.0)
    } else {
        1.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn irreducible(body: &str) -> Cfg {
        let source = format!("fn c @f(%x: i32) {{\n{body}\nlast:\n ret\n}}");
        let module = springtail_ir::text::parse(&source, "order.sir").unwrap();
        let id = module.lookup_function("f").unwrap();
        let mut cfg = Cfg::default();
        cfg.compute(&module, springtail_ir::Verifier::default().verify(&module, id).unwrap().function());
        assert!(cfg.is_irreducible);
        cfg
    }

    #[test]
    fn an_irreducible_loop_keeps_the_order_in_which_it_was_written() {
        let cfg = irreducible(
            "entry:\n br %x, third, first
            first:\n br %x, third, second
            second:\n br %x, first, third
            third:\n br %x, second, last",
        );
        assert_eq!(cfg.order, [0, 1, 2, 3, 4].map(Block::new));
    }

    #[test]
    fn a_cold_way_into_a_loop_does_not_make_it_cold() {
        let cfg = irreducible(
            "entry:\n br %x, head, restart
            cold restart:\n jump body
            head:\n br %x, last, body
            body:\n jump head",
        );
        let cold: Vec<_> = cfg.blocks.iter().map(|block| block.is_cold).collect();
        assert_eq!(cold, [false, true, false, false, false]);
    }
}
