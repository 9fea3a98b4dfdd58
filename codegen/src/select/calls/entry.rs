//! The callee's side of a call: the entry and the returns.

use springtail_ir::{Access, Block, CallConv, ConvertOp, Inst, Offset, Op, Slot, Type, Value, WordSize};

use super::c_types::{AggregateResult, extension};
use super::places::{Placed, Places, Spot};
use crate::select::{Location, NodeKind, Operand, Select, Selector};
use crate::{RegSet, Rep};

/// What a function's own signature means for its exits.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::select) struct Own {
    /// The hidden parameter that says where the results go that find no register.
    pub(super) result_pointer: Option<Value>,
    pub(super) aggregate_result: Option<AggregateResult>,
    /// Whether a parameter on the stack takes more than a word.
    pub(super) has_wide: bool,
}

impl<T: Select> Selector<'_, T> {
    /// Places the parameters, before any use of them is selected.
    pub(in crate::select) fn place_parameters(&mut self) {
        let mut places = Places::arguments(self.machine, self.signature.conv);
        self.state.calls.parameters.clear();
        if let Some(types) = self.signature.c_types() {
            self.place_c_parameters(&mut places, types);
        } else {
            let has_pointer = !self.is_guest() && self.has_results_in_memory();
            self.own.result_pointer = has_pointer.then(|| self.fresh(Type::Word));
            for param in self.function.params(Block::ENTRY).iter().chain(self.own.result_pointer) {
                let spot = places.next(self.rep(param));
                self.state.calls.parameters.push(Placed::new(param, spot));
            }
        }
        self.state.selection.may_be_misaligned =
            self.signature.conv.is_c() && !self.machine.c_abi.aligns_stack;
        self.own.has_wide = places.has_wide;
        self.state.selection.incoming_bytes =
            if places.uses_memory() && !self.is_guest() { places.bytes() } else { 0 };
        self.state.selection.popped_bytes = places.popped_bytes(self.machine, self.signature);
    }

    fn has_results_in_memory(&self) -> bool {
        let mut places = Places::results(self.machine, self.signature.conv);
        self.signature.results.iter().flat_map(|&ty| self.parts(ty)).for_each(|rep| _ = places.next(rep));
        places.uses_memory()
    }

    /// The values for a type in a signature. An `i64` on a 32-bit target has been split in two by now.
    pub(super) fn parts(&self, ty: Type) -> std::iter::RepeatN<Rep> {
        match (Rep::of(ty, self.word()), self.word()) {
            (Rep::I64, WordSize::Bits32) => std::iter::repeat_n(Rep::I32, 2),
            (rep, _) => std::iter::repeat_n(rep, 1),
        }
    }

    pub(in crate::select) fn select_entry(&mut self) {
        let mut has_overflow = false;
        for index in 0..self.state.calls.parameters.len() {
            let param = self.state.calls.parameters[index];
            let location = match param.spot {
                Spot::Reg(reg) => Location::Reg(reg),
                Spot::Memory(offset) if self.is_guest() => {
                    has_overflow = true;
                    self.expect_overflow(param.value, offset);
                    continue;
                }
                Spot::Memory(offset) => Location::Incoming(offset),
            };
            self.receive(self.signature.conv, param, location);
        }
        self.close(NodeKind::Entry, RegSet::EMPTY);
        self.clean_arrivals();
        while let Some(store) = self.state.calls.entry_stores.pop() {
            self.lower(store);
        }
        if has_overflow {
            let area = self.outgoing_area();
            for index in 0..self.state.calls.parameters.len() {
                self.load_placed(area, self.state.calls.parameters[index]);
            }
        }
        if self.function.has_handlers() {
            self.remember_outer_handler();
        }

        for (index, slot) in self.function.slots().iter().enumerate().filter(|(_, slot)| slot.has_roots()) {
            let base = self.slot_address(Slot::new(index));
            let null = self.constant(Type::Word, 0);
            for &word in slot.refs.iter().chain(&slot.stackptrs) {
                let access = Access::at(Offset::words(word as i32));
                self.lower(Inst::new(Op::Store(access), None, [base, Value::NONE, null]));
            }
        }
    }

    /// Defines a parameter or result. C leaves junk above a narrow integer, and in a register above an
    /// `i32`. Such a value arrives under another name, for [`Self::clean_arrivals`] to cut down.
    #[inline]
    pub(super) fn receive(&mut self, conv: CallConv, placed: Placed, location: Location) {
        let mut value = placed.value;
        if conv.is_c() && self.is_needed(value) {
            let is_in_wide_register = self.word() == WordSize::Bits64 && matches!(location, Location::Reg(_));
            let cleaning = match placed.narrow {
                Some(narrow) => Some((Op::Unary(extension(narrow)), Type::I32)),
                None => (is_in_wide_register && self.rep(value) == Rep::I32)
                    .then_some((Op::Convert(ConvertOp::Wrap), Type::I64)),
            };
            if let Some((op, ty)) = cleaning {
                value = self.fresh(ty);
                self.state.calls.unclean.push((placed.value, Inst::new(op, Some(Type::I32), [value])));
            }
        }
        self.add(Operand::def(value).at(location));
    }

    #[inline]
    pub(super) fn clean_arrivals(&mut self) {
        while let Some((value, inst)) = self.state.calls.unclean.pop() {
            self.lower_as(value, inst);
        }
    }

    pub(in crate::select) fn select_return(&mut self, results: &[Value]) {
        self.leave_handler_state();
        let mut places = Places::results(self.machine, self.signature.conv);
        match self.signature.c_types().and_then(|types| types.result.as_ref()) {
            Some(ty) => self.pass_c_result(&mut places, ty, results),
            None => results.iter().for_each(|&result| self.pass(&mut places, self.canonical(result))),
        }
        let overflow = (self.is_guest() && places.uses_memory()).then(|| self.outgoing_area());
        if let Some(area) = overflow.or(self.own.result_pointer) {
            let mut placed = std::mem::take(&mut self.state.calls.arguments);
            placed.retain(|&Placed { value, spot, .. }| {
                let Spot::Memory(offset) = spot else { return true };
                self.lower(Inst::new(Op::Store(Access::at(offset as i32)), None, [area, Value::NONE, value]));
                false
            });
            self.state.calls.arguments = placed;
        }
        self.add_arguments(|_| unreachable!("the results in memory have been stored"));
        self.close(NodeKind::Return, RegSet::EMPTY);
    }
}
