//! Which values exact liveness leaves out of its sets. Any answer makes correct code.

use springtail_ir::{Block, Value};

use crate::cfg::Cfg;

/// A value is seldom used if it lives across more than this many blocks for each use, and as many again.
const BLOCKS_PER_USE: usize = 6;
/// A loop of up to this many blocks is small, and a value that lives across more is carried far.
const SMALL_LOOP: usize = 24;
/// How many loops around a use are looked at.
const LOOPS_SEEN: usize = 4;

/// Each is tried if the one before leaves the sets too large, which keeps their size linear.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Residency {
    /// Those that are seldom used, but for parameters and what a small loop uses.
    Seldom,
    /// Those that are carried far.
    Far,
    All,
}

impl Residency {
    /// Whether a value that is defined in `origin`, and has these uses in other blocks, is resident.
    #[inline]
    pub fn takes(self, cfg: &Cfg, origin: Block, is_param: bool, uses: &[(Value, Block)]) -> bool {
        let least = match self {
            Residency::Seldom if is_param => return false,
            Residency::Seldom => BLOCKS_PER_USE * (uses.len() + 1),
            Residency::Far => SMALL_LOOP,
            Residency::All => return true,
        };
        let first = cfg.block(origin).rank;
        if cfg.order.len() - first as usize <= least {
            return false;
        }
        let mut last = first;
        for &(_, block) in uses {
            last = last.max(cfg.block(block).rank);
            let loops = std::iter::successors(cfg.innermost_loop(block), |&header| cfg.block(header).parent);
            for header in
                loops.take(LOOPS_SEEN).map(|header| cfg.block(header)).filter(|header| header.rank > first)
            {
                if self == Residency::Seldom && (header.last_rank - header.rank) as usize <= SMALL_LOOP {
                    return false;
                }
                last = last.max(header.last_rank);
            }
        }
        (last - first) as usize > least
    }
}
