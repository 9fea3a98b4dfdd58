//! Liveness, and the forecasts that steer the allocator.
//!
//! Needs a selection. Guarantees exact live-in sets, and marks each operand with its value's next use, or
//! as its last. The sets come from walking back from each use to the definition, which takes time linear
//! in their size on any graph.
//!
//! Within a block the next use is a position. Beyond it, the distance to the nearest use would mislead: in
//! an interpreter's loop, some case of the switch is about to use every value. So a value's [`Outlook`] is
//! instead the chance that it is used soon, averaged over the edges. It is only a forecast, so two
//! backward passes stand in for a fixed point.

use springtail_ir::{Block, Function, Groups, Value};

use crate::cfg::Cfg;
use crate::select::{NextUse, NodeKind, Role, Selection};
use crate::{Reg, refill};

/// The number of nodes over which the worth of a use falls to half.
const HORIZON: f32 = 100.0;
/// Keeps chances clear of the slow denormal range.
const LEAST_CHANCE: f32 = 1e-15;

/// What lies ahead of a value at the start of a block.
#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    pub next: NextUse,
    /// The chance that it is used soon.
    pub soon: f32,
    /// The chance that it is used soon, with no call before the use.
    pub before_call: f32,
}

impl Outlook {
    const DEAD: Outlook = Outlook { next: NextUse::NEVER, soon: 0.0, before_call: 0.0 };
}

#[derive(Clone, Copy, Debug)]
pub struct LiveIn {
    pub value: Value,
    pub outlook: Outlook,
    /// At a loop's header: whether the loop uses the value.
    pub is_used_in_loop: bool,
}

/// What is known of a value over the whole function.
#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    /// How many calls it lives across, for each call of the function.
    pub calls_crossed: f32,
    /// A value whose register it would best share: a parameter that it goes to, or a result tied to it.
    pub like: Value,
    /// A register that some node wants it in.
    pub wish: Option<Reg>,
    /// Its block, if it is not a constant.
    pub block: Block,
}

/// The load on a loop, with the loops inside it.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoopLoad {
    /// How many calls it makes, for each call of the function.
    pub calls: f32,
    /// The most values of each class that are live at once, outside cold blocks.
    pub pressure: [u32; 2],
}

/// A value's state during the backward scan of a block.
#[derive(Clone, Copy, Debug)]
struct Track {
    /// The rest holds only if this is the present scan.
    scan: u32,
    outlook: Outlook,
    /// How many of the block's calls come after its last use, and at or after its next use.
    calls_after_last: u32,
    calls_from_next: u32,
}

#[derive(Debug, Default)]
pub struct Liveness {
    live_in: Groups<LiveIn>,
    forecasts: Vec<Forecast>,
    /// The outlook of each block parameter.
    params: Vec<Outlook>,
    loops: Vec<LoopLoad>,
    tracks: Vec<Track>,
    scan: u32,
    live_out: Vec<Value>,
    /// The uses of values outside their own blocks.
    uses: Vec<(Value, Block)>,
    uses_by_value: Groups<Block>,
    found: Vec<(Block, LiveIn)>,
    /// For each block, the last value found live there, and the last found used in the loop that it heads.
    stamps: Vec<[Value; 2]>,
    worklist: Vec<Block>,
}

impl Liveness {
    pub fn compute(&mut self, function: &Function, cfg: &Cfg, selection: &mut Selection) {
        let values = selection.values.len();
        let forecast = Forecast { calls_crossed: 0.0, like: Value::NONE, wish: None, block: Block::ENTRY };
        refill(&mut self.forecasts, values, forecast);
        refill(&mut self.params, values, Outlook::DEAD);
        let track = Track { scan: 0, outlook: Outlook::DEAD, calls_after_last: 0, calls_from_next: 0 };
        refill(&mut self.tracks, values, track);
        refill(&mut self.loops, function.blocks().len(), LoopLoad::default());
        self.scan = 0;

        self.collect_uses(function, cfg, selection);
        self.find_live_ins(function, cfg, values);
        if cfg.has_loops {
            // The first pass need only reach the first header.
            let before_loops = cfg.order.iter().take_while(|&&block| !cfg.block(block).is_header).count();
            for &block in cfg.order[before_loops..].iter().rev() {
                self.scan_block::<false>(function, cfg, selection, block);
            }
        }
        for &block in cfg.order.iter().rev() {
            self.scan_block::<true>(function, cfg, selection, block);
        }
    }

    /// The values live on entering `block`, apart from its parameters, in rising order.
    #[inline]
    pub fn live_in(&self, block: Block) -> &[LiveIn] {
        self.live_in.get(block.index())
    }

    /// The parameters of `block` that are used. The entry block's are defined by its first node instead.
    #[inline]
    pub fn params(&self, function: &Function, block: Block) -> impl Iterator<Item = LiveIn> {
        let params = function.params(block).iter();
        params
            .map(|value| LiveIn { value, outlook: self.params[value.index()], is_used_in_loop: true })
            .filter(|param| param.outlook.next != NextUse::NEVER)
    }

    /// The outlook of a block's parameter.
    #[inline]
    pub fn param(&self, param: Value) -> Outlook {
        self.params[param.index()]
    }

    #[inline]
    pub fn forecast(&self, value: Value) -> &Forecast {
        &self.forecasts[value.index()]
    }

    #[inline]
    pub fn load(&self, header: Block) -> LoopLoad {
        self.loops[header.index()]
    }

    fn collect_uses(&mut self, function: &Function, cfg: &Cfg, selection: &Selection) {
        self.uses.clear();
        for &block in &cfg.order {
            for param in function.params(block).iter() {
                self.forecasts[param.index()].block = block;
            }
            let mut note_use = |forecasts: &[Forecast], value: Value| {
                if forecasts[value.index()].block != block && !selection.value(value).is_constant {
                    self.uses.push((value, block));
                }
            };
            for node in selection.nodes_of(block) {
                for operand in &selection.operands[selection.operands_of(node)] {
                    match operand.role {
                        Role::Temp => {}
                        Role::Def => self.forecasts[operand.value.index()].block = block,
                        _ => note_use(&self.forecasts, operand.value),
                    }
                }
            }
            for edge in function.successors(block).iter() {
                selection.bindings(edge).iter().for_each(|&(_, arg)| note_use(&self.forecasts, arg));
            }
        }
    }

    fn find_live_ins(&mut self, function: &Function, cfg: &Cfg, values: usize) {
        self.uses_by_value.fill(values, self.uses.iter().map(|&(value, block)| (value.index(), block)));
        refill(&mut self.stamps, function.blocks().len(), [Value::NONE; 2]);
        self.found.clear();
        let mut uses_done = 0;
        for value in (0..values).map(Value::new) {
            if uses_done == self.uses.len() {
                break;
            }
            let uses = self.uses_by_value.get(value.index());
            if uses.is_empty() {
                continue;
            }
            uses_done += uses.len();
            let origin = self.forecasts[value.index()].block;
            self.stamps[origin.index()][0] = value;
            for &block in uses {
                let mut around = cfg.innermost_loop(block).filter(|_| !cfg.block(block).is_cold);
                while let Some(header) = around.filter(|&header| cfg.is_forward(origin, header))
                    && std::mem::replace(&mut self.stamps[header.index()][1], value) != value
                {
                    around = cfg.block(header).parent;
                }
            }
            self.worklist.extend(uses);
            while let Some(block) = self.worklist.pop() {
                let [live, used_in_loop] = &mut self.stamps[block.index()];
                if std::mem::replace(live, value) != value {
                    let outlook = Outlook { next: NextUse::beyond(0.0), ..Outlook::DEAD };
                    self.found
                        .push((block, LiveIn { value, outlook, is_used_in_loop: *used_in_loop == value }));
                    self.worklist
                        .extend(cfg.predecessors(block).iter().map(|&edge| function.edge(edge).from));
                }
            }
        }
        self.live_in
            .fill(function.blocks().len(), self.found.iter().map(|&(block, live)| (block.index(), live)));
    }

    /// Starts the scan of `block` with the values that are live at its end.
    fn gather_live_out(&mut self, function: &Function, cfg: &Cfg, selection: &Selection, block: Block) {
        self.scan += 1;
        self.live_out.clear();
        for edge in function.successors(block).iter() {
            let (to, probability) = (function.edge(edge).to, cfg.probability(edge));
            let mut add = |value: Value, ahead: Outlook| {
                let track = &mut self.tracks[value.index()];
                if track.scan != self.scan {
                    *track = Track { scan: self.scan, outlook: Outlook::DEAD, calls_after_last: 0, ..*track };
                    self.live_out.push(value);
                }
                track.outlook.soon += probability * ahead.soon;
                track.outlook.before_call += probability * ahead.before_call;
            };
            self.live_in.get(to.index()).iter().for_each(|live| add(live.value, live.outlook));
            for &(param, arg) in selection.bindings(edge) {
                if !selection.value(arg).is_constant {
                    add(arg, self.params[param.index()]);
                    let like = &mut self.forecasts[arg.index()].like;
                    if *like == Value::NONE && param != arg {
                        *like = param;
                    }
                }
            }
        }
        for value in &self.live_out {
            let outlook = &mut self.tracks[value.index()].outlook;
            outlook.next = NextUse::beyond(outlook.soon);
        }
    }

    /// Scans a block backwards. Only the last pass writes the operands and the totals.
    fn scan_block<const LAST: bool>(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        selection: &mut Selection,
        block: Block,
    ) {
        self.gather_live_out(function, cfg, selection, block);
        let (info, nodes, scan) = (*cfg.block(block), selection.nodes_of(block), self.scan);
        let class =
            |values: &[crate::select::ValueInfo], value: Value| values[value.index()].rep.class() as usize;
        let mut live = [0; 2];
        if LAST {
            self.live_out.iter().for_each(|&value| live[class(&selection.values, value)] += 1);
        }
        let mut load = LoopLoad { calls: 0.0, pressure: live };
        let mut calls = 0;
        for node in nodes.clone().rev() {
            let (range, kind) = (selection.operands_of(node), selection.nodes[node].kind);
            let operands = &mut selection.operands[range];
            let mut result = Value::NONE;
            if LAST {
                for operand in operands.iter_mut().filter(|operand| operand.role != Role::Temp) {
                    let track = &self.tracks[operand.value.index()];
                    operand.next = if track.scan == scan { track.outlook.next } else { NextUse::NEVER };
                    if operand.role == Role::Def && track.scan == scan {
                        let crossed = info.frequency * (calls - track.calls_after_last) as f32;
                        self.forecasts[operand.value.index()].calls_crossed += crossed;
                        live[class(&selection.values, operand.value)] -= 1;
                        result = result.present().unwrap_or(operand.value);
                    }
                }
            }
            calls += u32::from(matches!(kind, NodeKind::Call(_)));
            for operand in operands.iter().filter(|operand| operand.is_read()) {
                let track = &mut self.tracks[operand.value.index()];
                if track.scan != scan {
                    (track.scan, track.calls_after_last) = (scan, calls);
                    if LAST && !selection.values[operand.value.index()].is_constant {
                        live[class(&selection.values, operand.value)] += 1;
                    }
                }
                (track.outlook.next, track.calls_from_next) = (NextUse::at(node), calls);
                if LAST && operand.next == NextUse::NEVER {
                    let forecast = &mut self.forecasts[operand.value.index()];
                    if let Some(reg) = operand.allowed.only().filter(|_| !info.is_cold) {
                        forecast.wish = Some(reg);
                    } else if operand.role == Role::Tied && forecast.like == Value::NONE {
                        forecast.like = result;
                    }
                }
            }
            load.pressure = [load.pressure[0].max(live[0]), load.pressure[1].max(live[1])];
        }

        let fade = |distance: usize| HORIZON / (HORIZON + distance as f32);
        let whole_block = fade(nodes.len());
        let mut at_start = |value: Value| {
            let track = &self.tracks[value.index()];
            if track.scan != scan {
                return Outlook::DEAD;
            }
            if LAST && calls > 0 {
                let crossed = info.frequency * (calls - track.calls_after_last) as f32;
                self.forecasts[value.index()].calls_crossed += crossed;
            }
            let Outlook { next, soon, before_call } = track.outlook;
            let (soon, before_call, meets_call) = match next.node() {
                Some(node) => {
                    (fade(node - nodes.start), fade(node - nodes.start), calls > track.calls_from_next)
                }
                None => (soon * whole_block, before_call * whole_block, calls > 0),
            };
            let before_call = if meets_call || before_call < LEAST_CHANCE { 0.0 } else { before_call };
            Outlook { next, soon: soon.max(LEAST_CHANCE), before_call }
        };
        for live in self.live_in.get_mut(block.index()) {
            live.outlook = at_start(live.value);
        }
        if block != Block::ENTRY {
            function.params(block).iter().for_each(|param| self.params[param.index()] = at_start(param));
        }
        if LAST && cfg.has_loops {
            let pressure = if info.is_cold { [0; 2] } else { load.pressure };
            self.add_load(cfg, block, LoopLoad { calls: info.frequency * calls as f32, pressure });
        }
    }

    /// Charges a block to its loop. A header comes last of its loop, and charges the whole to the next.
    fn add_load(&mut self, cfg: &Cfg, block: Block, mut load: LoopLoad) {
        let info = cfg.block(block);
        for header in [info.is_header.then_some(block), info.parent].into_iter().flatten() {
            let total = &mut self.loops[header.index()];
            total.calls += load.calls;
            total.pressure = [0, 1].map(|class| total.pressure[class].max(load.pressure[class]));
            load = *total;
        }
    }
}
