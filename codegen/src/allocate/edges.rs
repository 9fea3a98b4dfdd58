//! Makes each edge deliver what its target expects, once every block is allocated.

use springtail_ir::{Block, Edge, Value};

use super::registers::Held;
use super::{Move, Walk};
use crate::select::{Location, NextUse, widen};

impl Walk<'_> {
    pub(super) fn join_edges(&mut self, block: Block) {
        self.block = block;
        self.recall(self.state.boundaries[block.index()][0].clone());
        for &edge in self.cfg.predecessors(block) {
            let first_step = self.state.steps.len() as u32;
            self.frequency = self.cfg.edge_frequency(self.function, edge);
            self.join(edge);
            self.state.edge_steps[edge.index()] = first_step..self.state.steps.len() as u32;
        }
    }

    /// The registers hold what the target expects.
    fn join(&mut self, edge: Edge) {
        let exit = widen(&self.state.boundaries[self.function.edge(edge).from.index()][1]);
        let params = self.function.params(self.block).range();
        let entrance = self.liveness.entrance(self.selection, self.block);
        let first_move = self.state.moves.len();
        let mut lacking = self.state.registers.occupied();

        // On a retreating edge a parameter is the old one, which is only an argument now.
        for index in exit.clone() {
            let held = self.state.held[index];
            let expected =
                self.state.registers.of(held.value).filter(|_| !params.contains(&held.value.index()));
            if let Some(to) = expected {
                lacking -= to;
                if to != held.reg {
                    self.state.moves.push(held.move_to(Location::Reg(to)));
                }
            }
            // The target takes a live value to be in its slot unless it has it dirty in a register. The
            // store can come before the moves, since no two values that are live here share a slot.
            let is_expected_in_slot = || match expected {
                Some(to) => !self.state.registers.get(to).is_dirty,
                None => entrance.outlook(held.value).is_some(),
            };
            if held.is_dirty && is_expected_in_slot() {
                self.propose_spill(held.value, held.reg);
            }
        }

        let state = &mut *self.state;
        for &(param, arg) in self.selection.bindings(edge) {
            if self.liveness.param(param).next == NextUse::NEVER {
                continue;
            }
            let to = state.registers.of(param).inspect(|&reg| lacking -= reg);
            let to = to.map_or(Location::Home(param), Location::Reg);
            let step = move_from(&state.held[exit.clone()], arg, to);
            if to == Location::Home(param) {
                state.slot_pairs.push((param, arg));
            }
            if step.from != step.to {
                state.moves.push(step);
            }
        }
        for reg in lacking.iter() {
            // Coarse liveness may want a value that this path never defined, and so never stored.
            let value = state.registers.get(reg).value;
            state.spills[value.index()].has_slot = true;
            state.moves.push(Move::from_home(value, Location::Reg(reg)));
        }
        self.finish_parallel(first_move);
    }
}

fn move_from(exit: &[Held], value: Value, to: Location) -> Move {
    exit.iter().find(|held| held.value == value).map_or(Move::from_home(value, to), |held| held.move_to(to))
}
