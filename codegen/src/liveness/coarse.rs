//! Coarse liveness, from one backward scan and no live sets.
//!
//! A value's life is one stretch of the block order: from its definition to its last use, and on to the end of
//! every loop that holds that use but not the definition. It is not really live beyond. A path from there to a
//! use must take a retreating edge into the stretch, and the loop of any such edge lies wholly inside it.
//!
//! Within the stretch the value may be dead, or not even defined. That costs a needless move at worst, which
//! would not do for a root. Its outlook is the same all along: how often it is used, for each block that runs.
//!
//! Node `n` reads at position `2n` and writes at `2n + 1`.

use springtail_ir::sort::sort;
use springtail_ir::{Block, Function, Groups, Value};

use super::{Findings, Forecast, LiveIn, LoopLoad, Outlook};
use crate::cfg::Cfg;
use crate::refill;
use crate::select::{NextUse, NodeKind, Role, Selection, ValueInfo, widen};

/// "Soon" is within this many blocks.
const HORIZON: f32 = 4.0;
/// A value that would leave more loops than this is kept to the end of the function instead.
const LOOPS_SEEN: usize = 16;
/// The registers that a loop is taken to need for its short-lived values.
const SHORT_LIVED: u32 = 3;

/// Sums over the part of the function that follows some point, for each call of it.
#[derive(Clone, Copy, Debug, Default)]
struct Rest {
    blocks: f64,
    calls: f64,
}

/// What is known of one value.
#[derive(Clone, Copy, Debug)]
pub struct Life {
    /// The positions at which it is kept, without `end`, which is 0 for a value that nothing reads.
    pub start: u32,
    pub end: u32,
    /// What follows its end.
    rest: Rest,
    /// The node of the latest use that the scan has met, and the next use after that one.
    node: u32,
    next: NextUse,
    /// How often the blocks run that use it.
    uses: f32,
    /// The latest loop found to use it.
    header: Block,
}

impl Life {
    const UNUSED: Life = Life {
        start: u32::MAX,
        end: 0,
        rest: Rest { blocks: 0.0, calls: 0.0 },
        node: u32::MAX,
        next: NextUse::NEVER,
        uses: 0.0,
        header: Block::ENTRY,
    };

    /// Whether it is kept both before `position` and at it.
    #[inline]
    pub fn spans(&self, position: u32) -> bool {
        (self.start < position) & (position < self.end)
    }

    /// The chance of a use soon, on average from `here` to its end.
    #[inline]
    fn soon(&self, here: Rest) -> f32 {
        let uses = HORIZON * self.uses;
        uses / (uses + (here.blocks - self.rest.blocks) as f32)
    }
}

/// The ranks from the target of retreating edges to the last of their sources, stretched so that loops nest.
#[derive(Clone, Copy, Debug)]
struct Loop {
    first: u32,
    last: u32,
    outer: u32,
}

#[derive(Debug, Default)]
pub(super) struct Coarse {
    lives: Vec<Life>,
    /// The first stands for the whole function.
    loops: Vec<Loop>,
    /// For each rank: the innermost loop around it, where its block ends, and what follows that.
    innermost: Vec<u32>,
    ends: Vec<(u32, Rest)>,
    open: Vec<u32>,
    /// The values that each loop's own blocks use and that come from before it.
    carried: Vec<(Block, Value)>,
    by_header: Groups<Value>,
}

/// The scan of one block.
struct Scan<'a> {
    cfg: &'a Cfg,
    values: &'a [ValueInfo],
    loops: &'a [Loop],
    ends: &'a [(u32, Rest)],
    carried: &'a mut Vec<(Block, Value)>,
    block: Block,
    frequency: f32,
    innermost: Loop,
    /// The header of the loop that counts the block's uses as its own, or else the entry block.
    header: Block,
    header_rank: u32,
    /// What follows the node at hand.
    here: Rest,
}

impl Coarse {
    pub fn lives(&self) -> &[Life] {
        &self.lives
    }

    pub fn compute(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        selection: &mut Selection,
        found: &mut Findings,
    ) {
        refill(&mut self.lives, selection.values.len(), Life::UNUSED);
        refill(&mut self.ends, cfg.order.len(), (0, Rest::default()));
        self.carried.clear();
        self.find_loops(cfg);
        let mut rest = Rest::default();
        for (rank, &block) in cfg.order.iter().enumerate().rev() {
            self.ends[rank] = (2 * selection.nodes_of(block).end as u32, rest);
            rest = self.scan_block(function, cfg, selection, found, block, rest);
            let info = cfg.block(block);
            if info.is_header {
                found.loops[block.index()].calls =
                    (rest.calls - self.ends[info.last_rank as usize].1.calls) as f32;
            }
        }
        if cfg.has_loops {
            self.describe_loops(function, cfg, selection, found);
        }
    }

    fn find_loops(&mut self, cfg: &Cfg) {
        self.loops.clear();
        self.loops.push(Loop { first: 0, last: cfg.order.len() as u32 - 1, outer: 0 });
        refill(&mut self.innermost, cfg.order.len(), 0);
        if !cfg.has_loops {
            return;
        }
        // The loops so far that no other holds, the earliest last.
        self.open.clear();
        for (first, &header) in cfg.order.iter().enumerate().rev().filter(|(_, it)| cfg.block(**it).is_header)
        {
            let (first, number) = (first as u32, self.loops.len() as u32);
            let mut last = cfg.sources(header).iter().map(|&it| cfg.block(it).rank).fold(first, u32::max);
            let mut unclaimed = first;
            while let Some(inner) = self.open.pop_if(|inner| self.loops[*inner as usize].first <= last) {
                let inner = &mut self.loops[inner as usize];
                self.innermost[widen(&(unclaimed..inner.first))].fill(number);
                (inner.outer, last, unclaimed) = (number, last.max(inner.last), inner.last + 1);
            }
            self.innermost[widen(&(unclaimed..last + 1))].fill(number);
            self.loops.push(Loop { first, last, outer: 0 });
            self.open.push(number);
        }
    }

    /// Gives what follows the start of the block.
    fn scan_block(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        selection: &mut Selection,
        found: &mut Findings,
        block: Block,
        here: Rest,
    ) -> Rest {
        let (info, nodes) = (cfg.block(block), selection.nodes_of(block));
        let (first_node, end_node) = (nodes.start as u32, nodes.end as u32);
        let header = cfg.innermost_loop(block).filter(|_| !info.is_cold).unwrap_or(Block::ENTRY);
        let mut scan = Scan {
            cfg,
            values: &selection.values,
            loops: &self.loops,
            ends: &self.ends,
            carried: &mut self.carried,
            block,
            frequency: info.frequency,
            innermost: self.loops[self.innermost[info.rank as usize] as usize],
            header,
            header_rank: cfg.block(header).rank,
            here,
        };
        let lives = &mut self.lives[..];
        let (forecasts, outlooks) = (&mut found.forecasts[..lives.len()], &mut found.outlooks[..lives.len()]);
        for edge in function.successors(block).iter() {
            for &(param, arg) in selection.bindings(edge) {
                scan.keep(&mut lives[arg.index()], arg, 2 * end_node);
                let like = &mut forecasts[arg.index()].like;
                if *like == Value::NONE && param != arg {
                    *like = param;
                }
            }
        }
        scan.here.blocks += f64::from(info.frequency);

        for (node, index) in selection.nodes[nodes].iter().zip(first_node..end_node).rev() {
            let (after, mut result) = (scan.here, None);
            if let NodeKind::Call(_) = node.kind {
                scan.here.calls += f64::from(info.frequency);
            }
            for operand in &mut selection.operands[widen(&node.operands)] {
                let value = operand.value;
                let Some(life) = lives.get_mut(value.index()) else { continue };
                let forecast = &mut forecasts[value.index()];
                if operand.role == Role::Def {
                    life.start = 2 * index + 1;
                    if life.end >= 2 * end_node {
                        outlooks[value.index()] = forecast_from(life, after, forecast);
                        let beyond = outlooks[value.index()].next;
                        operand.next = if life.node < end_node { NextUse::at(life.node) } else { beyond };
                    } else if life.end != 0 {
                        forecast.calls_crossed += (after.calls - life.rest.calls) as f32;
                        operand.next = NextUse::at(life.node);
                    }
                    result = Some(value.index());
                    continue;
                }
                if life.node >= end_node {
                    let is_kept = scan.keep(life, value, 2 * index + 1);
                    life.next = if is_kept { NextUse::beyond(life.soon(scan.here)) } else { NextUse::NEVER };
                    if !is_kept {
                        if let Some(reg) = operand.allowed.only().filter(|_| !info.is_cold) {
                            forecast.wish = Some(reg);
                        } else if let Some(result) = result.filter(|_| operand.role == Role::Tied) {
                            forecasts[value.index()] = forecasts[result];
                        }
                    }
                } else if life.node != index {
                    life.next = NextUse::at(life.node);
                }
                (operand.next, life.node) = (life.next, index);
            }
        }

        for param in function.params(block).iter().filter(|_| block != Block::ENTRY) {
            let life = &mut lives[param.index()];
            life.start = 2 * first_node;
            outlooks[param.index()] = match life.end {
                0 => Outlook::DEAD,
                _ => forecast_from(life, scan.here, &mut forecasts[param.index()]),
            };
        }
        scan.here
    }

    /// Lists at each header what its loop uses.
    fn describe_loops(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        selection: &Selection,
        found: &mut Findings,
    ) {
        let carried = self.carried.iter().map(|&(header, value)| (header.index(), value));
        self.by_header.fill(function.blocks().len(), carried);
        for &header in cfg.order.iter().filter(|&&block| cfg.block(block).repeats) {
            let (start, values) = (found.live_ins.len() as u32, self.by_header.get_mut(header.index()));
            sort(values);
            found.live_ins.extend(values.chunk_by(|a, b| a == b).map(|same| LiveIn {
                value: same[0],
                outlook: found.outlooks[same[0].index()],
                is_used_in_loop: true,
            }));
            found.live_ranges[header.index()] = start..found.live_ins.len() as u32;
            let LoopLoad { pressure, .. } = &mut found.loops[header.index()];
            *pressure = [SHORT_LIVED; 2];
            let live_in = found.live_ins[start as usize..].iter().map(|live| live.value);
            for value in live_in.chain(function.params(header).iter()) {
                pressure[selection.value(value).rep.class() as usize] += 1;
            }
        }
    }
}

impl Scan<'_> {
    /// Keeps `value` up to `end` in the block at hand, and says whether it is kept for longer.
    #[inline(always)]
    fn keep(&mut self, life: &mut Life, value: Value, end: u32) -> bool {
        let ValueInfo { block: origin, is_constant, .. } = self.values[value.index()];
        life.uses += self.frequency;
        let is_last = (life.end == 0) | is_constant;
        if is_last {
            (life.end, life.rest) = (end, self.here);
        }
        if (self.innermost.first > 0) & (origin != self.block) & !is_constant {
            let rank = self.cfg.block(origin).rank;
            if is_last & (rank < self.innermost.first) {
                (life.end, life.rest) = self.ends[self.last_rank(rank)];
            }
            if (rank < self.header_rank) & (life.header != self.header) {
                life.header = self.header;
                self.carried.push((self.header, value));
            }
        }
        life.end > end
    }

    /// Where the outermost loop ends that holds the block at hand but starts after `origin`.
    fn last_rank(&self, origin: u32) -> usize {
        let mut around = self.innermost;
        for _ in 0..LOOPS_SEEN {
            let outer = self.loops[around.outer as usize];
            if outer.first <= origin {
                return around.last as usize;
            }
            around = outer;
        }
        self.ends.len() - 1
    }
}

/// The outlook of a value that is defined `here`.
#[inline]
fn forecast_from(life: &Life, here: Rest, forecast: &mut Forecast) -> Outlook {
    let soon = life.soon(here);
    forecast.calls_crossed += (here.calls - life.rest.calls) as f32;
    Outlook {
        next: NextUse::beyond(soon),
        soon,
        before_call: soon * life.uses / (life.uses + forecast.calls_crossed),
    }
}
