//! Makes each edge deliver what its target expects, once every block is allocated.

use springtail_ir::{Block, Edge};

use super::Walk;
use crate::select::{Location, NextUse, widen};

impl Walk<'_> {
    pub(super) fn join_edges(&mut self, block: Block) {
        let edges = self.cfg.predecessors(block);
        if matches!(*edges, [edge] if self.selection.bindings(edge).is_empty()) {
            return;
        }
        for &edge in edges {
            let first_step = self.state.steps.len() as u32;
            self.frequency = self.cfg.edge_frequency(self.function, edge);
            self.recall_exit(edge);
            self.store_what_is_expected_in_slots(block);
            self.move_what_is_expected(block, edge);
            self.state.registers.release_all();
            self.state.edge_steps[edge.index()] = first_step..self.state.steps.len() as u32;
        }
    }

    /// The target takes a live value to be in its slot unless it has it dirty in a register. These stores
    /// can come before the moves, since no two values that are live here share a slot.
    fn store_what_is_expected_in_slots(&mut self, block: Block) {
        let [entry, _] = self.state.boundaries[block.index()].clone();
        let live_in = self.liveness.live_in(block);
        for reg in self.state.registers.occupied().iter() {
            let held = self.state.registers.get(reg);
            if held.is_dirty
                && !self.state.held[widen(&entry)]
                    .iter()
                    .any(|other| other.value == held.value && other.is_dirty)
                && live_in.binary_search_by_key(&held.value, |live| live.value).is_ok()
            {
                self.propose_spill(held.value, reg);
            }
        }
    }

    fn move_what_is_expected(&mut self, block: Block, edge: Edge) {
        let state = &mut *self.state;
        let first_move = state.moves.len();
        let [entry, _] = &state.boundaries[block.index()];
        let entry = &state.held[widen(entry)];
        let params = self.function.params(block).range();
        for held in entry.iter().filter(|held| !params.contains(&held.value.index())) {
            if state.registers.of(held.value) != Some(held.reg) {
                state.moves.push(state.registers.move_of(held.value, Location::Reg(held.reg)));
            }
        }
        for &(param, arg) in self.selection.bindings(edge) {
            if self.liveness.param(param).next == NextUse::NEVER {
                continue;
            }
            let to = entry.iter().find(|held| held.value == param).map(|held| Location::Reg(held.reg));
            let step = state.registers.move_of(arg, to.unwrap_or(Location::Home(param)));
            if to.is_none() {
                state.slot_pairs.push((param, arg));
            }
            if step.from != step.to {
                state.moves.push(step);
            }
        }
        self.finish_parallel(first_move);
    }
}
