//! What `guest` functions add to allocation: handlers, and roots that stay in registers across a poll.
//!
//! A throw restores nothing but the stack pointer. So a handler starts with only its parameters in
//! registers, and every value that it uses is stored where it is defined. The edge from a covered block
//! keeps those values live, and so in their slots and among the roots, all through that block.

use std::ops::Range;

use springtail_abi::GuestState;
use springtail_ir::Value;

use super::registers::Held;
use super::resolve::Root;
use super::{Allocator, Context, Spills, Walk};
use crate::liveness::MAX_LIVE_ROOTS;
use crate::select::{NextUse, Selection, ValueInfo, widen};
use crate::{Reg, RegClass};

/// What is live at a poll, as parts of `Allocator::held` and `Allocator::poll_values`.
#[derive(Clone, Debug, Default)]
pub(super) struct Poll {
    held: Range<u32>,
    roots: Range<u32>,
}

/// Adds a register that holds `value` to those that a safepoint keeps.
pub fn keep_register(state: &mut GuestState, reg: Reg, value: ValueInfo) {
    let bit = 1 << reg.number();
    match reg.class() {
        RegClass::Int => state.live_registers |= bit,
        RegClass::Float => state.live_float_registers |= bit,
    }
    // A slot's address is a constant, and so no root in memory, but a copy in a register must move.
    if value.is_stackptr {
        state.stackptr_registers |= bit;
    } else if value.is_root {
        state.ref_registers |= bit;
    }
}

impl Allocator {
    pub(super) fn store_what_handlers_use(&mut self, context: Context) {
        for &block in context.cfg.order.iter().filter(|&&block| context.function.is_handler(block)) {
            for live in context.liveness.live_in(block) {
                self.spills[live.value.index()] = Spills::AT_BIRTH;
            }
        }
    }

    /// What the registers are meant to hold at a poll.
    pub fn held_at_poll(&self, index: usize) -> impl Iterator<Item = (Reg, Value)> {
        self.held[widen(&self.polls[index].held)].iter().map(|held| (held.reg, held.value))
    }

    /// Lists each poll's roots, once it is known which values are stored at their definitions. A root in a
    /// register is listed in its slot too wherever later code may read it from there.
    pub(super) fn resolve_polls(&mut self, selection: &Selection) {
        let allocation = &mut self.allocation;
        allocation.polls.clear();
        for poll in &self.polls {
            let (held, mut state) = (&self.held[widen(&poll.held)], GuestState::default());
            held.iter().for_each(|held| keep_register(&mut state, held.reg, selection.value(held.value)));
            let is_in_slot = |&&value: &&Value| {
                self.spills[value.index()].is_stored_at_birth
                    || !held.iter().any(|held| held.value == value && held.is_dirty)
            };
            let start = allocation.root_slots.len() as u32;
            let roots = self.poll_values[widen(&poll.roots)].iter().filter(is_in_slot);
            allocation.root_slots.extend(roots.map(|&value| Root::of(value, &allocation.homes, selection)));
            allocation.polls.push((start..allocation.root_slots.len() as u32, state));
        }
    }
}

impl Walk<'_> {
    /// A poll moves nothing: its slow path keeps every register.
    pub(super) fn note_poll(&mut self, index: usize) {
        let held = self.record_registers();
        let state = &mut *self.state;
        let start = state.poll_values.len() as u32;
        if state.poll_values.len() <= MAX_LIVE_ROOTS {
            state.poll_values.extend_from_slice(state.roots.live());
        }
        state.polls[index] = Poll { held, roots: start..state.poll_values.len() as u32 };
    }

    /// The exception arrives where the arguments of a call would.
    pub(super) fn enter_handler(&mut self) {
        self.state.registers.release_all();
        for (value, &reg) in self.function.params(self.block).iter().zip(self.arguments) {
            let next = self.liveness.param(value).next;
            if next != NextUse::NEVER {
                self.state.registers.assign(Held { reg, value, is_dirty: true }, next);
                self.note_birth(value, reg);
            }
        }
    }
}
