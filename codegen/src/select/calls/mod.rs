//! Selects calls and tail calls, from a target's [`Convention`](crate::Convention)s.
//!
//! `places.rs` says where arguments and results go, and `entry.rs` is the callee's side. A signature with C
//! types takes a detour through `c_types.rs`, which turns its aggregates into plain values and copies.

mod aggregates;
mod c_types;
mod entry;
mod places;

use springtail_ir::{Access, CallConv, Callee, ConvertOp, Inst, Op, Signature, Slot, Type, Value};

use super::{CallSite, Location, NodeKind, Operand, Select, Selector, SymbolRef};
use crate::{LibraryCall, RegClass, RegSet, RelocationTarget, Rep};
pub(super) use entry::Own;
use places::{Placed, Places, Spot};

/// What the selection of calls keeps from one function to the next.
#[derive(Debug, Default)]
pub(super) struct Scratch {
    /// Those of the call or return at hand. They are empty between instructions.
    arguments: Vec<Placed>,
    results: Vec<Placed>,
    /// This function's own.
    parameters: Vec<Placed>,
    /// What the entry does once those have arrived.
    entry_stores: Vec<Inst>,
    /// Each value that C has just delivered with junk in it, and the instruction that cleans it.
    unclean: Vec<(Value, Inst)>,
    /// The steps of the call at hand, if it has C types.
    steps: Vec<c_types::Step>,
}

impl<'a, T: Select> Selector<'a, T> {
    fn callee_signature(&self, callee: Callee) -> &'a Signature {
        self.module.callee_signature(callee).expect("the verifier has checked the callee")
    }

    fn is_lazy(&self, callee: Callee) -> bool {
        callee.function().is_some_and(|function| self.module.declaration(function).is_lazy)
    }

    pub(super) fn slot_address(&mut self, slot: Slot) -> Value {
        self.make(Inst::new(Op::SlotAddress(slot), Some(Type::Word), []))
    }

    /// The address of a part of the frame that all calls share, each for as long as it lasts.
    fn call_area(&mut self, bytes: u32, align: u32) -> Value {
        let slot = self.call_area.unwrap_or_else(|| self.make_slot(0));
        self.call_area = Some(slot);
        let shape = &mut self.state.selection.slots[slot.index()];
        (shape.size, shape.align) = (shape.size.max(bytes.into()), shape.align.max(align));
        self.slot_address(slot)
    }

    /// Gives `value` the next place among a call's arguments.
    #[inline]
    fn pass(&mut self, places: &mut Places, value: Value) {
        let spot = places.next(self.rep(value));
        self.state.calls.arguments.push(Placed::new(value, spot));
    }

    /// The same, for a callee that may be variadic.
    #[inline]
    fn pass_scalar(&mut self, places: &mut Places, signature: &Signature, mut value: Value) {
        if signature.variadic && self.machine.c_abi.variadic_floats_are_integers && self.rep(value).is_float()
        {
            let ty = if self.rep(value) == Rep::F32 { Type::I32 } else { Type::I64 };
            value = self.lower(Inst::new(Op::Convert(ConvertOp::Bitcast), Some(ty), [value]));
        }
        self.pass(places, value);
    }

    /// Places results, and gives the bytes of memory for those that find no register, if any.
    #[inline]
    fn place_results(&mut self, conv: CallConv, results: impl Iterator<Item = Value>) -> Option<u32> {
        let mut places = Places::results(self.machine, conv);
        for result in results {
            let spot = places.next(self.rep(result));
            self.state.calls.results.push(Placed::new(result, spot));
        }
        places.uses_memory().then(|| places.bytes())
    }

    pub(super) fn select_call(&mut self, callee: Callee, address: Value, args: &[Value]) {
        let signature = self.callee_signature(callee);
        let overflow = self.place_results(signature.conv, self.function.results(self.root).iter());
        let mut places = Places::arguments(self.machine, signature.conv);
        if let Some(types) = signature.c_types() {
            let destination = self.pass_c_arguments(&mut places, signature, types, args);
            self.make_call(&places, signature, callee, address);
            self.store_c_result(destination);
        } else {
            let area = overflow
                .map(|bytes| if self.is_guest() { self.outgoing_area() } else { self.call_area(bytes, 8) });
            args.iter().for_each(|&arg| self.pass_scalar(&mut places, signature, self.canonical(arg)));
            let pointer = area.filter(|_| signature.conv != CallConv::Guest);
            pointer.into_iter().for_each(|pointer| self.pass(&mut places, pointer));
            self.make_call(&places, signature, callee, address);
            area.into_iter().for_each(|area| self.load_results(area));
        }
        self.state.calls.results.clear();
    }

    /// Adds the call itself, whose arguments and results have their places.
    #[inline]
    fn make_call(&mut self, places: &Places, signature: &Signature, callee: Callee, address: Value) {
        if let Some(record) = self.exit_record.filter(|_| !signature.nogc) {
            self.add(Operand::temp(RegClass::Int));
            self.close(NodeKind::RecordExit(record), RegSet::EMPTY);
        }
        let conv = signature.conv;
        let add_float = |mask: u8, argument: &Placed| match argument.spot {
            Spot::Reg(reg) if reg.class() == RegClass::Float => mask | 1 << reg.number(),
            _ => mask,
        };
        let site = CallSite {
            variadic_floats: signature.variadic.then(|| self.state.calls.arguments.iter().fold(0, add_float)),
            popped_bytes: places.popped_bytes(self.machine, signature),
            result: self.state.calls.results.first().map(|result| self.rep(result.value)),
            is_safepoint: !signature.nogc,
            is_blocking: signature.blocking,
            is_patched: self.is_lazy(callee),
            ..plain_site(self.add_callee(callee, conv, address), conv, places)
        };
        self.add_arguments(Location::Outgoing);
        for index in 0..self.state.calls.results.len() {
            let result = self.state.calls.results[index];
            match result.spot {
                Spot::Reg(reg) => self.receive(conv, result, Location::Reg(reg)),
                Spot::Memory(offset) if self.is_guest() => self.expect_overflow(result.value, offset),
                Spot::Memory(_) => {}
            }
        }
        self.close_call(site);
        self.clean_arrivals();
    }

    /// Says that the open node leaves `value` in the context's overflow area, so that a safepoint there keeps
    /// it. The operand is a stand-in, which nothing reads.
    fn expect_overflow(&mut self, value: Value, offset: u32) {
        if let Some(ty) = self.function.ty(value).filter(|_| self.is_needed(value)) {
            let stand_in = self.fresh(ty);
            self.add(Operand::def(stand_in).at(Location::Outgoing(offset)));
        }
    }

    /// On a native stack no safepoint lies between the callee's stores and these loads, so the area holds no
    /// roots.
    fn load_results(&mut self, area: Value) {
        for index in 0..self.state.calls.results.len() {
            self.load_placed(area, self.state.calls.results[index]);
        }
    }

    fn load_placed(&mut self, area: Value, Placed { value, spot, .. }: Placed) {
        if let Spot::Memory(offset) = spot
            && self.is_needed(value)
        {
            self.lower_as(
                value,
                Inst::new(Op::Load(Access::at(offset as i32)), self.function.ty(value), [area]),
            );
        }
    }

    /// Gives the callee's symbol, or else adds the operand for its address.
    #[inline]
    fn add_callee(&mut self, callee: Callee, conv: CallConv, address: Value) -> Option<SymbolRef> {
        let target = callee.function().map(|function| SymbolRef {
            target: RelocationTarget::Symbol(function.into()),
            through_got: self.module.declaration(function).is_replaceable(),
        });
        if target.is_none() {
            self.add(Operand::shared(address).at(Location::Reg(self.machine.convention(conv).callee)));
        }
        target
    }

    /// Adds the operands for the arguments that have been placed. `stack` gives the location of an offset.
    #[inline]
    fn add_arguments(&mut self, stack: impl Fn(u32) -> Location) {
        for index in 0..self.state.calls.arguments.len() {
            let Placed { value, spot, .. } = self.state.calls.arguments[index];
            self.add(Operand::shared(value).at(match spot {
                Spot::Reg(reg) => Location::Reg(reg),
                Spot::Memory(offset) => stack(offset),
            }));
        }
        self.state.calls.arguments.clear();
    }

    fn close_call(&mut self, site: CallSite) {
        let selection = &mut self.state.selection;
        selection.outgoing_bytes = selection.outgoing_bytes.max(site.stack_bytes);
        selection.makes_calls = true;
        selection.calls.push(site);
        let kind = NodeKind::Call(selection.calls.len() as u32 - 1);
        // A `guest` function keeps nothing in registers, whatever its callee does.
        let conv = if self.is_guest() { CallConv::Guest } else { site.conv };
        self.close(kind, self.state.selection.allocatable - self.machine.convention(conv).preserved);
    }

    /// Calls a function of the C library, which is no safepoint, and ignores its result. Any arguments of
    /// another call that have been placed stay as they are.
    pub(super) fn call_library(&mut self, function: LibraryCall, args: [Value; 3]) {
        let mut places = Places::arguments(self.machine, CallConv::C);
        for arg in args {
            self.add(Operand::shared(arg).at(match places.next(self.rep(arg)) {
                Spot::Reg(reg) => Location::Reg(reg),
                Spot::Memory(offset) => Location::Outgoing(offset),
            }));
        }
        let target = SymbolRef { target: RelocationTarget::Library(function), through_got: true };
        self.close_call(plain_site(Some(target), CallConv::C, &places));
    }

    pub(super) fn select_tail_call(&mut self, callee: Callee, address: Value, args: &[Value]) {
        self.leave_handler_state();
        let conv = self.callee_signature(callee).conv;
        let mut places = Places::arguments(self.machine, conv);
        args.iter().for_each(|&arg| self.pass(&mut places, self.canonical(arg)));
        self.own.result_pointer.into_iter().for_each(|pointer| self.pass(&mut places, pointer));
        let mut site = plain_site(self.add_callee(callee, conv, address), conv, &places);
        site.is_patched = self.is_lazy(callee);
        let (bytes, room) = (site.stack_bytes, self.state.selection.incoming_bytes);
        // Writing in place needs room, and places that are either the same or apart.
        site.is_staged =
            !self.is_guest() && (bytes > room || bytes > 0 && (places.has_wide || self.own.has_wide));
        if self.is_guest() {
            self.add_arguments(Location::Outgoing);
        } else if site.is_staged {
            let outgoing = &mut self.state.selection.outgoing_bytes;
            *outgoing = (*outgoing).max(CallSite::STAGING + bytes);
            self.add_arguments(|offset| Location::Outgoing(CallSite::STAGING + offset));
        } else {
            self.add_arguments(|offset| Location::Incoming(room - bytes + offset));
        }
        self.state.selection.calls.push(site);
        self.close(NodeKind::TailCall(self.state.selection.calls.len() as u32 - 1), RegSet::EMPTY);
    }
}

#[inline]
fn plain_site(target: Option<SymbolRef>, conv: CallConv, arguments: &Places) -> CallSite {
    CallSite {
        target,
        conv,
        stack_bytes: arguments.bytes(),
        popped_bytes: 0,
        variadic_floats: None,
        result: None,
        is_safepoint: false,
        is_blocking: false,
        is_staged: false,
        is_patched: false,
    }
}
