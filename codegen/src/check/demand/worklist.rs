//! The order in which blocks are looked at again, which decides only how soon the demands settle.
//!
//! Sweeps take turns between two orders. Against the block order, one sweep brings every demand out to the
//! headers of the loops around it. In the reverse postorder of the reversed graph, one sweep takes them back in
//! through a whole nest. Either alone would need a sweep for each level.

use std::collections::BinaryHeap;

use springtail_ir::Block;

use crate::cfg::Cfg;

pub struct Worklist<'a> {
    cfg: &'a Cfg,
    /// By rank: a block's priority in the second order, and whether it is waiting.
    postorder: Vec<u32>,
    is_waiting: Vec<bool>,
    /// The priorities and ranks of the blocks that are left in this sweep, and the ranks of those for the next.
    sweep: BinaryHeap<(u32, u32)>,
    later: Vec<u32>,
    is_inward: bool,
    /// The priority of the block at hand.
    now: u32,
}

impl<'a> Worklist<'a> {
    /// It starts with every block.
    pub fn new(cfg: &'a Cfg) -> Self {
        let (sweep, is_waiting) =
            ((0..cfg.order.len() as u32).map(|rank| (rank, rank)).collect(), vec![true; cfg.order.len()]);
        Worklist {
            cfg,
            postorder: Vec::new(),
            is_waiting,
            sweep,
            later: Vec::new(),
            is_inward: false,
            now: 0,
        }
    }

    pub fn pop(&mut self) -> Option<Block> {
        if self.sweep.is_empty() && !self.later.is_empty() {
            if self.postorder.is_empty() {
                self.postorder = postorder(self.cfg);
            }
            self.is_inward = !self.is_inward;
            self.sweep =
                std::mem::take(&mut self.later).into_iter().map(|rank| (self.priority(rank), rank)).collect();
        }
        let rank;
        (self.now, rank) = self.sweep.pop()?;
        self.is_waiting[rank as usize] = false;
        Some(self.cfg.order[rank as usize])
    }

    pub fn push(&mut self, block: Block) {
        let rank = self.cfg.block(block).rank;
        if !std::mem::replace(&mut self.is_waiting[rank as usize], true) {
            match self.priority(rank) {
                priority if priority < self.now => self.sweep.push((priority, rank)),
                _ => self.later.push(rank),
            }
        }
    }

    fn priority(&self, rank: u32) -> u32 {
        if self.is_inward { self.postorder[rank as usize] } else { rank }
    }
}

/// By rank, when a depth-first search against the edges leaves each block.
fn postorder(cfg: &Cfg) -> Vec<u32> {
    let (mut left, mut clock, mut path) = (vec![0; cfg.order.len()], 1, Vec::new());
    let mut roots = cfg.order.iter();
    loop {
        let rest = path.last_mut().map_or(&mut roots, |(_, sources)| sources);
        if let Some(&block) = rest.next() {
            let rank = cfg.block(block).rank as usize;
            if left[rank] == 0 {
                left[rank] = 1;
                path.push((rank, cfg.sources(block).iter()));
            }
        } else if let Some((rank, _)) = path.pop() {
            clock += 1;
            left[rank] = clock;
        } else {
            return left;
        }
    }
}
