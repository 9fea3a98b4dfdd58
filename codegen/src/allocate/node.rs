//! Allocates one node.

use std::ops::Range;

use super::choice::Taste;
use super::registers::Held;
use super::{Step, Walk};
use crate::liveness::MAX_LIVE_ROOTS;
use crate::select::{Location, NextUse, Node, NodeKind, Operand, Role};
use crate::{Reg, RegSet};

/// A value that a node can read from its slot is loaded anyway if it is this likely to be wanted again.
const WORTH_LOADING: f32 = 0.5;
/// A value is moved out of a call's way, rather than spilled, if it is this likely to be wanted again.
const WORTH_MOVING: f32 = 0.02;

/// What a node needs. The masks have a bit for each of its operands.
#[derive(Default)]
struct Demand {
    /// The inputs that are not in an acceptable register, and the results and temporaries.
    lacking: u32,
    outputs: u32,
    /// The registers of the inputs placed so far, and those of them that no result may take.
    inputs: RegSet,
    intact: RegSet,
    /// Of those that were in place already: the registers of those that die, and of the tied ones among them.
    dying: RegSet,
    tied: RegSet,
}

impl Demand {
    #[inline]
    fn place(&mut self, input: &mut Operand, reg: Reg) {
        input.location = Location::Reg(reg);
        self.inputs |= reg;
        self.intact |= RegSet::from(reg).when(input.role == Role::Use);
    }
}

#[inline]
fn positions(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        (mask != 0).then(|| mask.trailing_zeros() as usize).inspect(|_| mask &= mask - 1)
    })
}

impl Walk<'_> {
    #[inline]
    pub(super) fn allocate_node(&mut self, node: usize) {
        let Node { kind, clobbers, reserved, .. } = self.selection.nodes[node];
        let operands = self.selection.operands_of(node);
        self.state.touched |= clobbers;
        match kind {
            NodeKind::Entry | NodeKind::Return | NodeKind::TailCall(_) => return self.transfer(node, None),
            NodeKind::Throw { .. } | NodeKind::Deliver => return self.transfer(node, None),
            NodeKind::Call(site) => return self.transfer(node, Some(site as usize)),
            NodeKind::Poll(index) => self.note_poll(index as usize),
            NodeKind::Jump => return self.state.steps.push(Step::Node(node as u32)),
            _ => {}
        }
        let mut demand = self.survey(operands.clone());
        let tied = if (demand.lacking == 0) & !self.selection.has_roots {
            demand.dying.iter().for_each(|reg| _ = self.state.registers.release(reg));
            demand.tied
        } else {
            self.fetch_lacking(node, &mut demand);
            self.retire_inputs(operands.clone())
        };
        for reg in (clobbers & self.state.registers.occupied()).iter() {
            self.displace(reg, demand.inputs | reserved);
        }
        if demand.outputs == 0 {
            return self.state.steps.push(Step::Node(node as u32));
        }
        let first = self.selection.operands[operands.start];
        if (demand.outputs == 1) & (first.role == Role::Def) {
            let reg = self.take(
                first.allowed - demand.intact,
                demand.inputs | reserved,
                self.taste(first.value),
                tied,
            );
            self.selection.operands[operands.start].location = Location::Reg(reg);
            self.state.steps.push(Step::Node(node as u32));
            return self.define(Operand { location: Location::Reg(reg), ..first });
        }
        // Any moves that make room for the outputs come before the node, so they keep clear of the inputs,
        // dead or not.
        let mut outputs = RegSet::EMPTY;
        for index in positions(demand.outputs).map(|position| operands.start + position) {
            let Operand { value, role, allowed, .. } = self.selection.operands[index];
            let (barred, taste) = if role == Role::Def {
                (demand.intact, self.taste(value))
            } else {
                (demand.inputs, Taste::default())
            };
            let reg = self.take(allowed - barred - outputs, demand.inputs | reserved | outputs, taste, tied);
            self.selection.operands[index].location = Location::Reg(reg);
            outputs |= reg;
        }
        self.state.steps.push(Step::Node(node as u32));
        positions(demand.outputs)
            .for_each(|position| self.define(self.selection.operands[operands.start + position]));
    }

    /// Places the inputs that are in acceptable registers already, and notes their next uses.
    #[inline]
    fn survey(&mut self, operands: Range<usize>) -> Demand {
        let mut demand = Demand::default();
        assert!(operands.len() <= u32::BITS as usize, "a form has too many operands");
        for (position, operand) in self.selection.operands[operands].iter_mut().enumerate() {
            if !operand.is_read() {
                demand.outputs |= 1 << position;
            } else if let Some(reg) =
                self.state.registers.of(operand.value).filter(|&reg| operand.allowed.contains(reg))
            {
                demand.place(operand, reg);
                self.state.registers.set_next(reg, operand.next);
                let dying = RegSet::from(reg).when(operand.next == NextUse::NEVER);
                demand.dying |= dying;
                demand.tied |= dying.when((operand.role == Role::Tied) & demand.tied.is_empty());
            } else {
                demand.lacking |= 1 << position;
            }
        }
        demand
    }

    fn fetch_lacking(&mut self, node: usize, demand: &mut Demand) {
        let (first, reserved) = (self.selection.operands_of(node).start, self.selection.nodes[node].reserved);
        for index in positions(demand.lacking).map(|position| first + position) {
            if let Some(reg) = self.fetch(node, self.selection.operands[index], demand.inputs, reserved) {
                demand.place(&mut self.selection.operands[index], reg);
            }
        }
    }

    /// Brings an input to a register, unless it is better read from its slot.
    fn fetch(&mut self, node: usize, operand: Operand, inputs: RegSet, reserved: RegSet) -> Option<Reg> {
        let Operand { value, allowed, next, .. } = operand;
        let registers = &self.state.registers;
        match registers.of(value) {
            Some(reg) if allowed.contains(reg) => return Some(reg),
            None if operand.slot_allowed && !self.selection.value(value).is_constant => {
                let has_room = !((allowed & self.pool) - registers.occupied() - inputs).is_empty();
                if !has_room || next.chance() < WORTH_LOADING {
                    return None;
                }
            }
            _ => {}
        }
        // A reload is not worth a preserved register unless the value outlives this node.
        let taste = if next == NextUse::NEVER && operand.role != Role::Tied {
            Taste::default()
        } else {
            self.taste(value)
        };
        let reg = self.take(allowed - inputs, inputs | reserved, taste, RegSet::EMPTY);
        let registers = &mut self.state.registers;
        self.state.steps.push(Step::Move(registers.move_of(value, Location::Reg(reg))));
        // A value that is in another register stays there, and the node reads a copy.
        if registers.of(value).is_none() {
            registers.assign(Held { reg, value, is_dirty: false }, NextUse::at(node as u32));
        }
        Some(reg)
    }

    /// Notes each input's next use, and frees the registers of those that die. Gives the freed ones that
    /// are tied to the result.
    #[inline]
    fn retire_inputs(&mut self, operands: Range<usize>) -> RegSet {
        let mut tied = RegSet::EMPTY;
        for operand in self.selection.operands[operands].iter().filter(|operand| operand.is_read()) {
            let dies = operand.next == NextUse::NEVER;
            match self.state.registers.of(operand.value) {
                Some(reg) if dies => _ = self.state.registers.release(reg),
                Some(reg) => self.state.registers.set_next(reg, operand.next),
                None => {}
            }
            if self.selection.has_roots && dies && self.selection.values[operand.value.index()].is_root {
                self.state.roots.remove(operand.value);
            }
            if let (Role::Tied, Location::Reg(reg), true) = (operand.role, operand.location, tied.is_empty())
                && !self.state.registers.occupied().contains(reg)
            {
                tied |= reg;
            }
        }
        tied
    }

    /// Brings the value of a result to life, once its node's step is recorded.
    #[inline(always)]
    fn define(&mut self, operand: Operand) {
        let Operand { value, role, next, location, .. } = operand;
        if role != Role::Def || next == NextUse::NEVER {
            return;
        }
        if let Location::Reg(reg) = location {
            let is_dirty = !self.liveness.forecast(value).is_resident;
            self.state.registers.assign(Held { reg, value, is_dirty }, next);
            self.note_birth(value, reg);
        } else {
            self.state.spills[value.index()].has_slot = true;
        }
        if self.selection.has_roots && self.selection.value(value).is_root {
            self.state.roots.insert(value);
        }
    }

    /// Allocates a node whose operands all have given places, and so are moved there all at once.
    fn transfer(&mut self, node: usize, call: Option<usize>) {
        let operands = self.selection.operands_of(node);
        let first_move = self.state.moves.len();
        for operand in self.selection.operands[operands.clone()].iter().filter(|operand| operand.is_read()) {
            let step = self.state.registers.move_of(operand.value, operand.location);
            if step.from != step.to {
                self.state.moves.push(step);
            }
        }
        self.retire_inputs(operands.clone());
        if let Some(site) = call {
            if self.selection.calls[site].is_safepoint && self.selection.has_roots {
                self.spill_roots(site);
            }
            self.shelter(self.selection.nodes[node].clobbers, true);
        }
        self.finish_parallel(first_move);
        self.state.steps.push(Step::Node(node as u32));
        operands.for_each(|operand| self.define(self.selection.operands[operand]));

        // Results and parameters that will meet calls move now, once, and not on each path to a call.
        if node + 1 < self.selection.nodes_of(self.block).end {
            let first_move = self.state.moves.len();
            self.shelter(self.state.registers.occupied() - self.preserved, false);
            self.finish_parallel(first_move);
        }
    }

    /// Moves the values in `exposed` registers to free preserved ones, the most wanted first, as part of an
    /// open parallel move. If a call is `imminent`, the rest are evicted.
    fn shelter(&mut self, exposed: RegSet, imminent: bool) {
        let mut waiting = exposed & self.state.registers.occupied();
        while let Some(reg) = waiting.iter().min_by_key(|&reg| self.state.registers.next(reg)) {
            waiting -= reg;
            let registers = &self.state.registers;
            let (held, next) = (registers.get(reg), registers.next(reg));
            let taste = self.taste(held.value);
            let is_worth_it = if imminent {
                taste.calls_crossed > 0.0 && next.chance() >= WORTH_MOVING
            } else {
                self.wants_refuge(taste)
            };
            let free = (self.refuges(taste.calls_crossed) & self.pool & reg.class().registers())
                - registers.occupied()
                - exposed;
            match self.best_free(free, taste, RegSet::EMPTY).filter(|_| is_worth_it) {
                Some(to) => {
                    self.state.moves.push(registers.move_of(held.value, Location::Reg(to)));
                    self.state.registers.release(reg);
                    self.state.registers.assign(Held { reg: to, ..held }, next);
                    self.state.touched |= to;
                }
                None if imminent => self.evict(reg),
                None => {}
            }
        }
    }

    /// Takes every root out of its register, since the collector changes only slots, and lists them.
    fn spill_roots(&mut self, site: usize) {
        for reg in self.state.registers.occupied().iter() {
            if self.selection.value(self.state.registers.get(reg).value).is_root {
                self.evict(reg);
            }
        }
        let state = &mut *self.state;
        if let Some(roots) =
            state.roots.take_if_changed().filter(|_| state.root_values.len() <= MAX_LIVE_ROOTS)
        {
            state.last_roots = state.root_values.len() as u32;
            state.root_values.extend_from_slice(roots);
        }
        state.call_roots[site] = state.last_roots..state.root_values.len() as u32;
    }
}
