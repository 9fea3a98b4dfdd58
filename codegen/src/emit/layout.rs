//! Puts the blocks, and the moves on their edges, in their final order.
//!
//! Blocks keep their order, but the cold ones go last and those that only jump are left out. The moves on
//! an edge of a branch or switch need a stub of their own. It goes straight after the branch if it is the
//! likely way or leads to the next block, and otherwise in the next gap that nothing falls through.

use springtail_ir::{Block, Edge, Function};

use super::Label;
use crate::allocate::Allocation;
use crate::cfg::Cfg;
use crate::refill;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Piece {
    Block(Block),
    Stub(Edge),
}

#[derive(Debug, Default)]
pub(super) struct Layout {
    pub pieces: Vec<Piece>,
    /// For each block, the block that does its work: itself, unless it only jumps.
    landings: Vec<Block>,
    blocks: Vec<Block>,
    /// The stubs that wait for a gap, warm and cold.
    waiting: [Vec<Piece>; 2],
}

impl Layout {
    pub fn compute(&mut self, function: &Function, cfg: &Cfg, allocation: &Allocation) {
        refill(&mut self.landings, function.blocks().len(), Block::ENTRY);
        for &block in cfg.order[1..].iter().rev() {
            let is_empty = allocation.of_block(block).len() == 1 && !cfg.block(block).is_header;
            self.landings[block.index()] = match is_empty.then(|| jump_of(function, block)).flatten() {
                Some(edge) if allocation.of_edge(edge).is_empty() => {
                    let to = function.edge(edge).to;
                    if cfg.is_forward(block, to) { self.landings[to.index()] } else { to }
                }
                _ => block,
            };
        }
        self.blocks.clear();
        for cold in [false, true] {
            let is_placed = |block: &&Block| {
                self.landings[block.index()] == **block && cfg.block(**block).is_cold == cold
            };
            self.blocks.extend(cfg.order.iter().filter(is_placed));
        }
        self.pieces.clear();
        for index in 0..self.blocks.len() {
            self.place(function, cfg, allocation, self.blocks[index], self.blocks.get(index + 1).copied());
        }
        self.pieces.append(&mut self.waiting[1]);
    }

    fn place(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        allocation: &Allocation,
        block: Block,
        next: Option<Block>,
    ) {
        self.pieces.push(Piece::Block(block));
        let edges = function.exits(block);
        let leads_on = |edge: Edge| Some(self.landings[function.edge(edge).to.index()]) == next;
        let onward = edges.iter().filter(|_| edges.len() <= 2).find(|&edge| leads_on(edge));
        let has_stub = |edge: &Edge| !allocation.of_edge(*edge).is_empty();
        if edges.iter().any(|edge| has_stub(&edge)) && jump_of(function, block).is_none() {
            for edge in edges.iter().filter(has_stub).filter(|&edge| Some(edge) != onward) {
                if cfg.probability(edge) > 0.5 {
                    self.pieces.push(Piece::Stub(edge));
                } else {
                    self.waiting[usize::from(cfg.block(function.edge(edge).to).is_cold)]
                        .push(Piece::Stub(edge));
                }
            }
            self.pieces.extend(onward.filter(has_stub).map(Piece::Stub));
        }
        if onward.is_none() {
            self.pieces.append(&mut self.waiting[0]);
        }
    }

    /// The labels that the pieces need.
    pub fn label_count(function: &Function) -> usize {
        function.blocks().len() + function.edges().len()
    }

    #[inline]
    pub fn label(&self, piece: Piece) -> Label {
        Label(match piece {
            Piece::Block(block) => self.landings[block.index()].index(),
            Piece::Stub(edge) => self.landings.len() + edge.index(),
        } as u32)
    }
}

/// The edge of the jump that ends `block`, if one does.
#[inline]
fn jump_of(function: &Function, block: Block) -> Option<Edge> {
    if function.exits(block).len() != 1 {
        return None;
    }
    match function.insts()[function.body(block).range().end - 1].op {
        springtail_ir::Op::Jump(edge) => Some(edge),
        _ => None,
    }
}
