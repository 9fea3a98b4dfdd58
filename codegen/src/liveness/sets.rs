//! Finds the blocks that each value is live into.
//!
//! Values go 64 at a time, as the bits of a word for each block. The bits spread from the uses back through
//! the predecessors, and stop at the definitions. Always taking the last block that has news means that
//! only a loop makes a block be seen twice, and no block can have news more than 64 times in a batch. So the
//! time is linear in the size of the sets on any graph, and usually far less.

use std::collections::BinaryHeap;

use springtail_ir::{Block, Groups, Value};

use crate::cfg::Cfg;
use crate::refill;

const BATCH: usize = u64::BITS as usize;

#[derive(Clone, Copy, Debug, Default)]
struct Masks {
    live: u64,
    defined: u64,
}

#[derive(Debug, Default)]
pub(super) struct Sets {
    /// The values so far, in rising order. The last, unfinished batch is the one at hand.
    values: Vec<Value>,
    /// The state of the batch at hand, and the blocks that have any.
    masks: Vec<Masks>,
    touched: Vec<Block>,
    /// A bit for the rank of each block that has news, and the words that may hold one.
    news: Vec<u64>,
    news_words: BinaryHeap<usize>,
    /// For each block, the number and the live mask of each batch that reaches it.
    found: Vec<(Block, (u32, u64))>,
    by_block: Groups<(u32, u64)>,
    size: usize,
}

impl Sets {
    pub fn start(&mut self, blocks: usize) {
        self.values.clear();
        self.found.clear();
        self.size = 0;
        refill(&mut self.masks, blocks, Masks::default());
        refill(&mut self.news, blocks.div_ceil(BATCH), 0);
    }

    /// Adds a value that is defined in `origin`, and used in other blocks. Values must come in rising order.
    #[inline]
    pub fn add(&mut self, cfg: &Cfg, value: Value, origin: Block, uses: impl Iterator<Item = Block>) {
        let bit = 1 << (self.values.len() % BATCH);
        self.values.push(value);
        self.touch(origin).defined |= bit;
        uses.for_each(|block| self.spread(cfg, block, bit));
        if self.values.len().is_multiple_of(BATCH) {
            self.finish_batch(cfg);
        }
    }

    pub fn finish(&mut self, cfg: &Cfg) {
        self.finish_batch(cfg);
        self.by_block.fill(self.masks.len(), self.found.iter().map(|&(block, batch)| (block.index(), batch)));
    }

    /// The sum of the sizes of the sets, without the batch at hand.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Visits the values that are live into `block`, in rising order.
    #[inline]
    pub fn for_each_live(&self, block: Block, mut visit: impl FnMut(Value)) {
        for &(batch, mut mask) in self.by_block.get(block.index()) {
            let values = &self.values[batch as usize * BATCH..];
            while mask != 0 {
                visit(values[mask.trailing_zeros() as usize]);
                mask &= mask - 1;
            }
        }
    }

    #[inline]
    fn touch(&mut self, block: Block) -> &mut Masks {
        let masks = &mut self.masks[block.index()];
        if masks.live | masks.defined == 0 {
            self.touched.push(block);
        }
        masks
    }

    /// Makes the values of `mask` live into `block`, but for those that it defines.
    #[inline]
    fn spread(&mut self, cfg: &Cfg, block: Block, mask: u64) {
        let Masks { live, defined } = self.masks[block.index()];
        let new = mask & !(live | defined);
        if new != 0 {
            self.touch(block).live |= new;
            let rank = cfg.block(block).rank as usize;
            let word = rank / BATCH;
            if self.news[word] == 0 && self.news_words.peek() != Some(&word) {
                self.news_words.push(word);
            }
            self.news[word] |= 1 << (rank % BATCH);
        }
    }

    fn finish_batch(&mut self, cfg: &Cfg) {
        while let Some(&word) = self.news_words.peek() {
            let Some(bit) = self.news[word].checked_ilog2() else {
                self.news_words.pop();
                continue;
            };
            self.news[word] ^= 1 << bit;
            let block = cfg.order[word * BATCH + bit as usize];
            let live = self.masks[block.index()].live;
            cfg.sources(block).iter().for_each(|&source| self.spread(cfg, source, live));
        }
        let batch = (self.values.len().saturating_sub(1) / BATCH) as u32;
        for block in self.touched.drain(..) {
            let Masks { live, .. } = std::mem::take(&mut self.masks[block.index()]);
            self.found.push((block, (batch, live)));
            self.size += live.count_ones() as usize;
        }
    }
}
