//! Liveness that is exact, but for residents, which would otherwise fill the live sets of a large function.
//!
//! A value's outlook is averaged over the edges. It is only a forecast, so one backward pass, with a guess for
//! each retreating edge, stands in for a fixed point.

use std::ops::Range;

use springtail_ir::{Block, Function, Groups, Value};

use super::residency::Residency;
use super::sets::Sets;
use super::{Findings, LiveIn, LoopLoad, MAX_LIVE_ROOTS, Outlook, too_many_roots};
use crate::cfg::{BlockInfo, Cfg};
use crate::refill;
use crate::select::{NextUse, NodeKind, Role, Selection, ValueInfo, widen};

/// The number of nodes over which the worth of a use falls to half.
const HORIZON: f32 = 100.0;
/// The chance assumed, at a retreating edge, for what the loop uses.
const GUESS: f32 = 0.5;
/// The live sets may have this many entries for each node, and for some more, before more values become resident.
const ROOM_PER_NODE: usize = 16;
const SPARE_NODES: usize = 1000;
/// Keeps chances clear of the slow denormal range.
const LEAST_CHANCE: f32 = 1e-15;

/// A value's state during the backward scan of a block.
#[derive(Clone, Copy, Debug)]
struct Track {
    /// The rest holds only if this is the present scan.
    scan: u32,
    /// Its chances at the end of the block.
    soon: f32,
    before_call: f32,
    next_node: u32,
    /// The use after that, for a node that reads the value twice.
    after_next: NextUse,
    /// How many of the block's calls come after its last use, and at or after its next use.
    calls_after_last: u32,
    calls_from_next: u32,
}

impl Track {
    const LIVE_OUT: Track = Track {
        scan: 0,
        soon: 0.0,
        before_call: 0.0,
        next_node: u32::MAX,
        after_next: NextUse::NEVER,
        calls_after_last: 0,
        calls_from_next: 0,
    };

    #[inline]
    fn next(&self) -> NextUse {
        NextUse::at(self.next_node).min(NextUse::beyond(self.soon))
    }
}

#[derive(Debug, Default)]
pub(super) struct Exact {
    sets: Sets,
    /// Whether any float is live from one block to another.
    has_floats: bool,
    tracks: Vec<Track>,
    scan: u32,
    /// The uses of values outside their own blocks.
    uses: Groups<(Value, Block)>,
    /// For each header, the last value found to be used in its loop.
    stamps: Vec<Value>,
}

struct Pass<'a> {
    state: &'a mut Exact,
    found: &'a mut Findings,
}

impl Exact {
    pub fn compute(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        selection: &mut Selection,
        found: &mut Findings,
        is_stressed: bool,
    ) -> Result<(), String> {
        // Tracks from earlier functions are stale, since the scans count on.
        self.tracks.resize(self.tracks.len().max(selection.values.len()), Track::LIVE_OUT);
        if self.scan > u32::MAX / 2 {
            self.tracks.fill(Track::LIVE_OUT);
            self.scan = 0;
        }
        let mut pass = Pass { state: self, found };
        pass.find_live_ins(function, cfg, selection, is_stressed)?;
        if cfg.has_loops {
            pass.guess_at_headers(function, cfg, selection);
        }
        for &block in cfg.order.iter().rev() {
            pass.scan_block(function, cfg, selection, block);
        }
        Ok(())
    }
}

impl Pass<'_> {
    /// Says whether the sets have stayed within `room` entries.
    fn find_sets(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        selection: &Selection,
        residency: Residency,
        room: usize,
    ) -> bool {
        self.found.residents.clear();
        self.state.has_floats = false;
        self.state.sets.start(function.blocks().len());
        for uses in self.state.uses.items().chunk_by(|a, b| a.0 == b.0) {
            let value = uses[0].0;
            let ValueInfo { block: origin, is_root, rep, .. } = selection.value(value);
            self.state.has_floats |= rep.is_float();
            let is_param = origin != Block::ENTRY && function.params(origin).range().contains(&value.index());
            if !is_root && residency.takes(cfg, origin, is_param, uses) {
                let last_use = uses.iter().map(|usage| cfg.block(usage.1).rank).fold(0, u32::max);
                self.found.residents.push((value, last_use));
            } else {
                self.state.sets.add(cfg, value, origin, uses.iter().map(|usage| usage.1));
                if self.state.sets.size() > room {
                    return false;
                }
            }
        }
        self.state.sets.finish(cfg);
        self.state.sets.size() <= room
    }

    fn find_live_ins(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        selection: &Selection,
        is_stressed: bool,
    ) -> Result<(), String> {
        let uses = selection.far_uses.iter().map(|&usage| (usage.0.index(), usage));
        self.state.uses.fill(selection.values.len(), uses);
        let room = (ROOM_PER_NODE * (selection.nodes.len() + SPARE_NODES)).min(MAX_LIVE_ROOTS);
        let attempts = [(Residency::Seldom, room), (Residency::Far, room), (Residency::All, MAX_LIVE_ROOTS)];
        // Under stress, some functions act as if they had run out of room.
        let skipped = if is_stressed && selection.nodes.len().is_multiple_of(4) { 2 } else { 0 };
        if !attempts[skipped..]
            .iter()
            .any(|&(residency, room)| self.find_sets(function, cfg, selection, residency, room))
        {
            return Err(too_many_roots("blocks"));
        }
        for &(value, _) in &self.found.residents {
            self.found.forecasts[value.index()].is_resident = true;
        }

        self.found.live_ins.reserve_exact(self.state.sets.size());
        // A header's are wanted before its turn in the scan, which lists those of the other blocks.
        for &header in cfg.order.iter().filter(|&&block| cfg.has_loops && cfg.block(block).is_header) {
            let start = self.found.live_ins.len() as u32;
            self.state.sets.for_each_live(header, |value| {
                self.found.live_ins.push(LiveIn { value, outlook: Outlook::DEAD, is_used_in_loop: false });
            });
            self.found.live_ranges[header.index()] = start..self.found.live_ins.len() as u32;
        }
        Ok(())
    }

    /// Marks what each loop uses, and guesses its outlook for the retreating edges, which the scan meets
    /// before the header.
    fn guess_at_headers(&mut self, function: &Function, cfg: &Cfg, selection: &Selection) {
        refill(&mut self.state.stamps, function.blocks().len(), Value::NONE);
        let guess = Outlook { next: NextUse::beyond(GUESS), soon: GUESS, before_call: GUESS };
        // Any other value is live at each header on its way out, so this costs no more than the sets did.
        let uses = self.state.uses.items().iter();
        for &(value, block) in uses.filter(|usage| !self.found.forecasts[usage.0.index()].is_resident) {
            let origin = selection.value(value).block;
            let mut around = cfg.innermost_loop(block).filter(|_| !cfg.block(block).is_cold);
            while let Some(header) = around.filter(|&header| cfg.is_forward(origin, header))
                && std::mem::replace(&mut self.state.stamps[header.index()], value) != value
            {
                let live_in = &mut self.found.live_ins[widen(&self.found.live_ranges[header.index()])];
                if let Ok(index) = live_in.binary_search_by_key(&value, |live| live.value) {
                    live_in[index] = LiveIn { value, outlook: guess, is_used_in_loop: true };
                }
                around = cfg.block(header).parent;
            }
        }
        for &header in cfg.order.iter().filter(|&&block| cfg.block(block).is_header) {
            self.found.outlooks[function.params(header).range()].fill(guess);
        }
    }

    /// Starts the scan of `block` with the values that are live at its end.
    fn gather_live_out(&mut self, function: &Function, cfg: &Cfg, selection: &Selection, block: Block) {
        self.state.scan += 1;
        let (scan, tracks) = (self.state.scan, &mut self.state.tracks[..]);
        for edge in function.successors(block).iter() {
            let (to, probability) = (function.edge(edge).to, cfg.probability(edge));
            let mut add = |value: Value, ahead: &Outlook| {
                let track = &mut tracks[value.index()];
                let (soon, before_call) = (probability * ahead.soon, probability * ahead.before_call);
                if track.scan == scan {
                    (track.soon, track.before_call) = (track.soon + soon, track.before_call + before_call);
                } else {
                    *track = Track { scan, soon, before_call, ..Track::LIVE_OUT };
                }
            };
            self.found.live_ins[widen(&self.found.live_ranges[to.index()])]
                .iter()
                .for_each(|live| add(live.value, &live.outlook));
            for &(param, arg) in selection.bindings(edge) {
                if !selection.value(arg).is_constant {
                    add(arg, &self.found.outlooks[param.index()]);
                    let like = &mut self.found.forecasts[arg.index()].like;
                    if *like == Value::NONE && param != arg {
                        *like = param;
                    }
                }
            }
        }
    }

    /// Scans the nodes of a block backwards. Gives the number of calls, and how many more values of each
    /// class are live at the fullest point than at the start.
    fn scan_nodes(
        &mut self,
        selection: &mut Selection,
        nodes: Range<usize>,
        info: &BlockInfo,
    ) -> (u32, [u32; 2]) {
        let (scan, tracks, forecasts) =
            (self.state.scan, &mut self.state.tracks[..], &mut self.found.forecasts[..]);
        let (mut calls, mut live, mut peak) = (0, [0i32; 2], [0i32; 2]);
        for index in nodes.rev() {
            let node = &selection.nodes[index];
            let operands = &mut selection.operands[widen(&node.operands)];
            let (calls_after, mut result) = (calls, Value::NONE);
            calls += u32::from(matches!(node.kind, NodeKind::Call(_)));
            for operand in operands {
                let Some(track) = tracks.get_mut(operand.value.index()) else { continue };
                let forecast = &mut forecasts[operand.value.index()];
                if operand.role == Role::Def {
                    if track.scan == scan {
                        operand.next = track.next();
                        forecast.calls_crossed +=
                            info.frequency * (calls_after - track.calls_after_last) as f32;
                        live[operand.class as usize] -= 1;
                        result = result.present().unwrap_or(operand.value);
                    } else if forecast.is_resident {
                        operand.next = NextUse::beyond(0.0);
                    }
                    continue;
                }
                if track.scan != scan {
                    *track = Track { scan, calls_after_last: calls, ..Track::LIVE_OUT };
                    live[operand.class as usize] +=
                        i32::from(!selection.values[operand.value.index()].is_constant);
                    if let Some(reg) = operand.allowed.only().filter(|_| !info.is_cold) {
                        forecast.wish = Some(reg);
                    } else if operand.role == Role::Tied && forecast.like == Value::NONE {
                        forecast.like = result;
                    }
                } else if track.next_node != index as u32 {
                    track.after_next = track.next();
                }
                operand.next = track.after_next;
                (track.next_node, track.calls_from_next) = (index as u32, calls);
            }
            peak = [peak[0].max(live[0]), peak[1].max(live[1])];
        }
        (calls, [0, 1].map(|class| peak[class].abs_diff(live[class])))
    }

    fn scan_block(&mut self, function: &Function, cfg: &Cfg, selection: &mut Selection, block: Block) {
        self.gather_live_out(function, cfg, selection, block);
        let (info, nodes, scan) = (cfg.block(block), selection.nodes_of(block), self.state.scan);
        let (calls, mut pressure) = self.scan_nodes(selection, nodes.clone(), info);

        let fade = |distance: usize| HORIZON / (HORIZON + distance as f32);
        let whole_block = fade(nodes.len());
        let past_calls = if calls == 0 { whole_block } else { 0.0 };
        let (tracks, forecasts) = (&self.state.tracks[..], &mut self.found.forecasts[..]);
        let mut at_start = |value: Value, track: &Track| {
            if calls > 0 {
                forecasts[value.index()].calls_crossed +=
                    info.frequency * (calls - track.calls_after_last) as f32;
            }
            let (soon, before_call) = if track.next_node == Track::LIVE_OUT.next_node {
                (track.soon * whole_block + LEAST_CHANCE, track.before_call * past_calls + LEAST_CHANCE)
            } else {
                let soon = fade(track.next_node as usize - nodes.start);
                (soon, if calls > track.calls_from_next { 0.0 } else { soon })
            };
            Outlook { next: track.next(), soon, before_call }
        };
        let (values, start) = (&selection.values[..], self.found.live_ins.len() as u32);
        if info.is_header {
            for live in &mut self.found.live_ins[widen(&self.found.live_ranges[block.index()])] {
                live.outlook = at_start(live.value, &tracks[live.value.index()]);
            }
        } else {
            self.state.sets.for_each_live(block, |value| {
                let outlook = at_start(value, &tracks[value.index()]);
                self.found.live_ins.push(LiveIn { value, outlook, is_used_in_loop: false });
            });
            self.found.live_ranges[block.index()] = start..self.found.live_ins.len() as u32;
        }
        let live_in = &self.found.live_ins[widen(&self.found.live_ranges[block.index()])];
        let floats = match self.state.has_floats {
            true => live_in.iter().filter(|live| values[live.value.index()].rep.is_float()).count() as u32,
            false => 0,
        };
        pressure = [pressure[0] + live_in.len() as u32 - floats, pressure[1] + floats];
        for param in function.params(block).iter().filter(|_| block != Block::ENTRY) {
            let track = Some(&tracks[param.index()]).filter(|track| track.scan == scan);
            let outlook = track.map(|track| at_start(param, track));
            self.found.outlooks[param.index()] = outlook.unwrap_or(Outlook::DEAD);
            pressure[selection.value(param).rep.class() as usize] += u32::from(track.is_some());
        }
        for param in function.params(block).iter().filter(|_| block != Block::ENTRY) {
            let outlook = &mut self.found.outlooks[param.index()];
            if self.found.forecasts[param.index()].is_resident && outlook.next == NextUse::NEVER {
                outlook.next = NextUse::beyond(0.0);
            }
        }
        if info.is_header || info.parent.is_some() {
            let pressure = if info.is_cold { [0; 2] } else { pressure };
            self.add_load(cfg, block, LoopLoad { calls: info.frequency * calls as f32, pressure });
        }
    }

    /// Charges a block to its loop. A header comes last of its loop, and charges the whole to the next.
    fn add_load(&mut self, cfg: &Cfg, block: Block, mut load: LoopLoad) {
        let info = cfg.block(block);
        for header in [info.is_header.then_some(block), info.parent].into_iter().flatten() {
            let total = &mut self.found.loops[header.index()];
            total.calls += load.calls;
            total.pressure = [0, 1].map(|class| total.pressure[class].max(load.pressure[class]));
            load = *total;
        }
    }
}
