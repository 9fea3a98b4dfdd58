//! Chooses what the registers hold at the start of a block. Any choice makes correct code.
//!
//! A block with one predecessor carries on from it. At a merge, the predecessors vote, and a value keeps a
//! register if it is likelier to be used than to need a load on the way in. At a loop's header the
//! registers go to what the loop uses, and the preserved ones to what it uses most across its calls.
//! With coarse liveness only headers hold a vote, and any other merge follows its likeliest predecessor.

use springtail_ir::sort::sort_by_key;
use springtail_ir::{Block, Value};

use super::Walk;
use super::registers::Held;
use crate::liveness::LiveIn;
use crate::select::{NextUse, widen};
use crate::{Reg, RegClass, RegSet};

/// What sparing a store is worth, where sparing a load is worth 1.
const STORE_WORTH: f32 = 0.3;
/// A loop that makes fewer calls than this in each trip is treated as if it made none.
const FEW_CALLS: f32 = 0.05;
/// The registers of a crowded loop that are left for its short-lived values.
const ELBOW_ROOM: usize = 2;
/// A value that a loop uses with less than this chance is not loaded before it.
const WORTH_PRELOADING: f32 = 0.05;
/// An edge that is taken less often than this, beside the likeliest, has no say in a merge without a vote.
const RARE_ENTRY: f32 = 0.1;

/// A live value or parameter of the block.
#[derive(Clone, Copy, Debug)]
struct Candidate {
    live: LiveIn,
    is_param: bool,
    /// The share of entries that have it in a register.
    present: f32,
    is_dirty: bool,
    /// The register that leads the vote, and by how much.
    reg: Option<Reg>,
    lead: f32,
    /// The registers that it may have. It is empty for a value that stays in memory.
    allowed: RegSet,
}

impl Candidate {
    #[inline]
    fn new(live: LiveIn, is_param: bool) -> Candidate {
        let (allowed, is_dirty) = (RegSet::EMPTY, is_param);
        Candidate { live, is_param, present: 0.0, is_dirty, reg: None, lead: 0.0, allowed }
    }

    fn vote(&mut self, held: Held, weight: f32) {
        self.present += weight;
        self.is_dirty |= held.is_dirty;
        if self.reg == Some(held.reg) {
            self.lead += weight;
        } else if weight >= self.lead {
            (self.reg, self.lead) = (Some(held.reg), weight - self.lead);
        } else {
            self.lead -= weight;
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Scratch {
    candidates: Vec<Candidate>,
    /// Where each value is among the candidates. Other entries are stale.
    places: Vec<u32>,
}

impl Scratch {
    pub fn reset(&mut self, values: usize) {
        self.places.resize(self.places.len().max(values), 0);
    }

    #[inline]
    fn add(&mut self, live: LiveIn, is_param: bool) -> &mut Candidate {
        self.places[live.value.index()] = self.candidates.len() as u32;
        self.candidates.push_mut(Candidate::new(live, is_param))
    }

    #[inline]
    fn find(&mut self, value: Value) -> Option<&mut Candidate> {
        let place = self.places[value.index()] as usize;
        self.candidates.get_mut(place).filter(|candidate| candidate.live.value == value)
    }
}

impl Walk<'_> {
    /// The registers are still as the `previous` block left them.
    pub(super) fn enter_block(&mut self, previous: Block, is_merge: bool) {
        let block = self.block;
        if self.selection.has_roots {
            self.state.roots.clear();
            for live in
                self.liveness.live_in(block).iter().copied().chain(self.liveness.params(self.function, block))
            {
                if self.selection.value(live.value).is_root {
                    self.state.roots.insert(live.value);
                }
            }
        }
        if is_merge {
            self.state.merges.push(block);
            if self.selection.needs_exact_liveness || self.cfg.block(block).repeats {
                self.state.registers.release_all();
                self.merge();
            } else {
                self.follow_likeliest(previous);
            }
        } else if self.function.is_handler(block) {
            self.enter_handler();
        } else if let [source] = *self.cfg.sources(block) {
            if source != previous {
                self.recall(self.state.boundaries[source.index()][1].clone());
            }
            self.carry_on();
        }
    }

    fn carry_on(&mut self) {
        let (registers, entrance) =
            (&mut self.state.registers, self.liveness.entrance(self.selection, self.block));
        for reg in registers.occupied().iter() {
            match entrance.outlook(registers.get(reg).value) {
                Some(outlook) => registers.set_next(reg, outlook.next),
                None => _ = registers.release(reg),
            }
        }
    }

    /// Stands in for a vote where liveness is too coarse to be worth one. The block carries on from its
    /// likeliest predecessor, without the values that some other one would have to load.
    fn follow_likeliest(&mut self, previous: Block) {
        let (block, function, cfg) = (self.block, self.function, self.cfg);
        let entries = cfg.predecessors(block).iter().zip(cfg.sources(block));
        let entries = entries
            .map(|(&edge, &source)| (edge, source, cfg.block(source).frequency * cfg.probability(edge)));
        let entries = entries.filter(|entry| cfg.is_forward(entry.1, block));
        let Some((edge, source, frequency)) = entries.clone().max_by_key(|entry| entry.2.to_bits()) else {
            return;
        };
        if source != previous {
            self.recall(self.state.boundaries[source.index()][1].clone());
        }
        let state = &mut *self.state;
        for &(param, arg) in self.selection.bindings(edge) {
            state.favourites[param.index()] = state.registers.of(arg).or(state.favourites[param.index()]);
        }
        let mut common = state.registers.occupied();
        for (_, other, _) in entries.filter(|entry| entry.0 != edge && entry.2 > RARE_ENTRY * frequency) {
            let exit = &state.held[widen(&state.boundaries[other.index()][1])];
            common = common & exit.iter().fold(RegSet::EMPTY, |set, held| set | state.registers.share(*held));
        }
        (state.registers.occupied() - common).iter().for_each(|reg| _ = state.registers.release(reg));
        self.carry_on();

        // Those whose arguments' registers are free choose first.
        for is_last_turn in [false, true] {
            for live in self.liveness.params(function, block) {
                let (value, registers) = (live.value, &self.state.registers);
                let free =
                    (self.pool & self.selection.value(value).rep.class().registers()) - registers.occupied();
                let reg = match is_last_turn {
                    false => self.state.favourites[value.index()].filter(|&reg| free.contains(reg)),
                    true if registers.of(value).is_some() => continue,
                    true => self.best_free(free, self.taste(value), RegSet::EMPTY),
                };
                match reg {
                    Some(reg) => self.seat_in(&Candidate::new(live, true), reg),
                    None => self.state.spills[value.index()].has_slot |= is_last_turn,
                }
            }
        }
    }

    fn merge(&mut self) {
        let mut scratch = std::mem::take(&mut self.state.merge);
        self.take_votes(&mut scratch);
        let candidates = &mut scratch.candidates;
        let is_header = self.cfg.block(self.block).repeats;
        candidates.retain(|candidate| candidate.present > 0.0 || is_header && candidate.live.is_used_in_loop);
        // The most wanted come first, which matters only where some may get no seat.
        let int_seats = (self.pool & RegClass::Int.registers()).len();
        if is_header || candidates.len() > int_seats {
            sort_by_key(candidates, |c| (NextUse::beyond(c.live.outlook.soon), c.live.value));
        }
        for class in RegClass::ALL {
            if is_header {
                self.admit_to_loop(candidates, class);
            } else {
                self.admit_to_merge(candidates, class);
            }
        }
        candidates.retain(|candidate| !candidate.allowed.is_empty());
        self.seat(candidates);
        self.state.merge = scratch;

        for param in self.liveness.params(self.function, self.block) {
            match self.state.registers.of(param.value) {
                Some(reg) => self.state.loop_registers[self.block.index()] |= reg,
                None => self.state.spills[param.value.index()].has_slot = true,
            }
        }
    }

    fn take_votes(&mut self, scratch: &mut Scratch) {
        let (block, function, cfg) = (self.block, self.function, self.cfg);
        let (live_in, entrance) =
            (self.liveness.live_in(block), self.liveness.entrance(self.selection, block));
        scratch.candidates.clear();
        self.liveness.params(function, block).for_each(|param| _ = scratch.add(param, true));
        if cfg.block(block).repeats {
            live_in.iter().filter(|live| live.is_used_in_loop).for_each(|&live| _ = scratch.add(live, false));
        }
        let edges =
            cfg.predecessors(block).iter().filter(|&&edge| cfg.is_forward(function.edge(edge).from, block));
        let total: f32 = edges.clone().map(|&edge| cfg.edge_frequency(function, edge)).sum();
        for &edge in edges {
            let weight = cfg.edge_frequency(function, edge) / total;
            let [_, exit] = &self.state.boundaries[function.edge(edge).from.index()];
            let exit = &self.state.held[widen(exit)];
            for &held in exit {
                if let Some(candidate) = scratch.find(held.value) {
                    candidate.vote(held, weight);
                } else if let Some(&outlook) = entrance.outlook(held.value) {
                    let live = LiveIn { value: held.value, outlook, is_used_in_loop: false };
                    scratch.add(live, false).vote(held, weight);
                }
            }
            for &(param, arg) in self.selection.bindings(edge) {
                let Some(candidate) = scratch.find(param) else { continue };
                if self.selection.value(arg).is_constant {
                    candidate.present += weight;
                } else if let Some(&held) = exit.iter().find(|held| held.value == arg) {
                    candidate.vote(held, weight);
                }
            }
        }
    }

    fn of_class<'c>(
        &self,
        candidates: &'c mut [Candidate],
        class: RegClass,
    ) -> impl Iterator<Item = &'c mut Candidate> {
        candidates.iter_mut().filter(move |c| self.selection.value(c.live.value).rep.class() == class)
    }

    fn admit_to_merge(&self, candidates: &mut [Candidate], class: RegClass) {
        let pool = self.pool & class.registers();
        let is_worth_it = |candidate: &&mut Candidate| {
            let outlook = candidate.live.outlook;
            let is_sheltered = candidate.reg.is_some_and(|reg| self.preserved.contains(reg));
            let spared_load = if is_sheltered { outlook.soon } else { outlook.before_call };
            let spared_store = if candidate.is_dirty { STORE_WORTH * candidate.present } else { 0.0 };
            spared_load + spared_store + 0.001 > 1.0 - candidate.present
        };
        self.of_class(candidates, class).filter(is_worth_it).take(pool.len()).for_each(|c| c.allowed = pool);
    }

    fn admit_to_loop(&self, candidates: &mut [Candidate], class: RegClass) {
        let pool = self.pool & class.registers();
        let load = self.liveness.load(self.block);
        let calls = (load.calls / self.frequency).min(1.0);
        let idle =
            self.liveness.live_in(self.block).iter().filter(|live| {
                !live.is_used_in_loop && self.selection.value(live.value).rep.class() == class
            });
        let demand = (load.pressure[class as usize] as usize).saturating_sub(idle.count());
        let mut seats = if demand > pool.len() { pool.len().saturating_sub(ELBOW_ROOM) } else { pool.len() };
        let mut refuges = if calls >= FEW_CALLS { (pool & self.preserved).len() } else { 0 };
        let mut exposed = if calls >= FEW_CALLS { (pool - self.preserved).len() } else { pool.len() };
        let unsheltered = if calls >= FEW_CALLS { pool - self.preserved } else { pool };

        for candidate in self.of_class(candidates, class).filter(|candidate| candidate.live.is_used_in_loop) {
            let LiveIn { value, outlook, .. } = candidate.live;
            let crossed = (self.liveness.forecast(value).calls_crossed / self.frequency).min(calls);
            let is_wanted = outlook.soon >= WORTH_PRELOADING || candidate.present > 0.5;
            if seats == 0 || !is_wanted {
                continue;
            }
            if refuges > 0 && crossed >= FEW_CALLS && !self.selection.value(value).is_root {
                (candidate.allowed, refuges, seats) = (pool & self.preserved, refuges - 1, seats - 1);
            } else if exposed > 0 && (crossed < FEW_CALLS || outlook.before_call > 0.9 * crossed) {
                (candidate.allowed, exposed, seats) = (unsheltered, exposed - 1, seats - 1);
            }
        }
        // What the loop does not use may stay only where nothing in the loop will push it out.
        let mut spare = pool.len().saturating_sub(demand + 1).min(seats);
        let mut stay = pool;
        if calls >= FEW_CALLS {
            (spare, stay) = (spare.min(refuges.saturating_sub(1)), pool & self.preserved);
        }
        let can_stay = |c: &&mut Candidate| {
            let must_leave = calls >= FEW_CALLS && self.selection.value(c.live.value).is_root;
            !c.live.is_used_in_loop && !must_leave && c.reg.is_some_and(|reg| stay.contains(reg))
        };
        self.of_class(candidates, class).filter(can_stay).take(spare).for_each(|c| c.allowed = stay);
    }

    /// Gives the admitted candidates the registers that they are in, as far as possible, and then others.
    fn seat(&mut self, candidates: &[Candidate]) {
        for params in [false, true] {
            for candidate in candidates.iter().filter(|candidate| candidate.is_param == params) {
                let free = candidate.allowed - self.state.registers.occupied();
                if let Some(reg) = candidate.reg.filter(|&reg| free.contains(reg)) {
                    self.seat_in(candidate, reg);
                }
            }
        }
        for candidate in candidates {
            let (value, registers) = (candidate.live.value, &self.state.registers);
            if registers.of(value).is_none()
                && let Some(reg) =
                    self.best_free(candidate.allowed - registers.occupied(), self.taste(value), RegSet::EMPTY)
            {
                self.seat_in(candidate, reg);
            }
        }
    }

    #[inline]
    fn seat_in(&mut self, candidate: &Candidate, reg: Reg) {
        let LiveIn { value, outlook, .. } = candidate.live;
        self.state.registers.assign(Held { reg, value, is_dirty: candidate.is_dirty }, outlook.next);
        self.state.touched |= reg;
        self.state.favourites[value.index()] = Some(reg);
        if candidate.is_param {
            self.note_birth(value, reg);
        }
    }
}
