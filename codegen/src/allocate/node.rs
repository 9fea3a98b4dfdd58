//! Allocates one node.

use std::ops::Range;

use super::choice::Taste;
use super::registers::Held;
use super::{Step, Walk};
use crate::select::{Location, NextUse, NodeKind, Operand, Role};
use crate::{Reg, RegSet};

/// A value that a node can read from its slot is loaded anyway if it is this likely to be wanted again.
const WORTH_LOADING: f32 = 0.5;
/// A value is moved out of a call's way, rather than spilled, if it is this likely to be wanted again.
const WORTH_MOVING: f32 = 0.02;

impl Walk<'_> {
    pub(super) fn allocate_node(&mut self, node: usize) {
        let operands = self.selection.operands_of(node);
        let clobbers = self.selection.nodes[node].clobbers;
        self.state.touched |= clobbers;
        match self.selection.nodes[node].kind {
            NodeKind::Entry | NodeKind::Return | NodeKind::TailCall(_) => self.transfer(node, None),
            NodeKind::Call(site) => self.transfer(node, Some(site as usize)),
            _ => {
                let reserved = self.selection.nodes[node].reserved;
                let inputs = self.place_inputs(node, reserved);
                let tied = self.retire_inputs(operands.clone());
                for reg in (clobbers & self.state.registers.occupied()).iter() {
                    self.displace(reg, inputs | reserved);
                }
                self.place_outputs(operands, inputs, reserved, tied);
                self.state.steps.push(Step::Node(node as u32));
            }
        }
    }

    /// Brings each input to a place that the node accepts, and gives the registers that they take.
    #[inline]
    fn place_inputs(&mut self, node: usize, reserved: RegSet) -> RegSet {
        let operands = self.selection.operands_of(node);
        let (mut inputs, mut are_all_placed) = (RegSet::EMPTY, true);
        for operand in
            self.selection.operands[operands.clone()].iter_mut().filter(|operand| operand.is_read())
        {
            match self.state.registers.of(operand.value) {
                Some(reg) if operand.allowed.contains(reg) => {
                    operand.location = Location::Reg(reg);
                    inputs |= reg;
                }
                _ => are_all_placed = false,
            }
        }
        if are_all_placed {
            return inputs;
        }
        for index in operands {
            let operand = self.selection.operands[index];
            if operand.is_read()
                && !matches!(operand.location, Location::Reg(_))
                && let Some(reg) = self.fetch(node, operand, inputs, reserved)
            {
                self.selection.operands[index].location = Location::Reg(reg);
                inputs |= reg;
            }
        }
        inputs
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
            if dies && self.selection.values[operand.value.index()].is_root {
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

    /// Finds registers for the results and temporaries. Any moves that this makes come before the node, so
    /// they keep clear of the inputs, dead or not.
    #[inline]
    fn place_outputs(&mut self, operands: Range<usize>, inputs: RegSet, reserved: RegSet, tied: RegSet) {
        let mut intact = RegSet::EMPTY;
        for operand in &self.selection.operands[operands.clone()] {
            if let (Role::Use, Location::Reg(reg)) = (operand.role, operand.location) {
                intact |= reg;
            }
        }
        let mut outputs = RegSet::EMPTY;
        for index in operands.clone() {
            let Operand { value, role, allowed, .. } = self.selection.operands[index];
            let (barred, taste) = match role {
                Role::Def => (intact, self.taste(value)),
                Role::Temp => (inputs, Taste::default()),
                _ => continue,
            };
            let reg = self.take(allowed - barred - outputs, inputs | reserved | outputs, taste, tied);
            self.selection.operands[index].location = Location::Reg(reg);
            outputs |= reg;
        }
        if !outputs.is_empty() {
            self.define_results(operands);
        }
    }

    #[inline]
    fn define_results(&mut self, operands: Range<usize>) {
        for index in operands {
            let Operand { value, role, next, location, .. } = self.selection.operands[index];
            if role != Role::Def || next == NextUse::NEVER {
                continue;
            }
            if let Location::Reg(reg) = location {
                let is_dirty = !self.liveness.forecast(value).is_resident;
                self.state.registers.assign(Held { reg, value, is_dirty }, next);
                self.set_example(value, reg);
            } else {
                self.state.spills[value.index()].has_slot = true;
            }
            if self.selection.value(value).is_root {
                self.state.roots.insert(value);
            }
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
        self.define_results(operands);

        // Results and parameters that will meet calls move now, once, and not on each path to a call.
        let first_move = self.state.moves.len();
        self.shelter(self.state.registers.occupied() - self.preserved, false);
        self.finish_parallel(first_move);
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

    /// Takes every `ref` out of its register, since the collector changes only slots, and lists them.
    fn spill_roots(&mut self, site: usize) {
        for reg in self.state.registers.occupied().iter() {
            if self.selection.value(self.state.registers.get(reg).value).is_root {
                self.evict(reg);
            }
        }
        let state = &mut *self.state;
        if let Some(roots) = state.roots.take_if_changed() {
            state.last_roots = state.root_values.len() as u32;
            state.root_values.extend_from_slice(roots);
        }
        state.call_roots[site] = state.last_roots..state.root_values.len() as u32;
    }
}
