//! Selects entries, calls, tail calls and returns, from a target's [`Convention`]s.

use springtail_ir::{
    Access, Block, CallConv, Callee, ConvertOp, Inst, Offset, Op, Run, Signature, Type, Value, WordSize,
};

use super::{CallSite, Location, NodeKind, Operand, Select, Selector, SymbolRef};
use crate::{Convention, LibraryCall, Reg, RegClass, RegSet, RelocationTarget, Rep};

/// The room for each result that finds no register.
const RESULT_BYTES: u32 = 8;

/// Hands out the places of arguments or results, in order.
#[derive(Clone)]
struct Places {
    registers: [&'static [Reg]; 2],
    is_positional: bool,
    unit: u32,
    bytes: u32,
    /// Whether some value in memory takes more than one unit.
    has_wide: bool,
}

impl Places {
    fn arguments(convention: &Convention, word: WordSize) -> Places {
        Places {
            registers: convention.arguments,
            is_positional: convention.is_positional,
            unit: word.bytes(),
            bytes: convention.shadow_bytes,
            has_wide: false,
        }
    }

    fn results(convention: &Convention) -> Places {
        Places {
            registers: convention.results,
            is_positional: false,
            unit: RESULT_BYTES,
            bytes: 0,
            has_wide: false,
        }
    }

    /// A register, or else an offset in memory.
    #[inline]
    fn next(&mut self, rep: Rep) -> Result<Reg, u32> {
        if self.is_positional {
            self.registers[1 - rep.class() as usize].split_off_first();
        }
        self.registers[rep.class() as usize].split_off_first().copied().ok_or_else(|| {
            let (offset, size) = (self.bytes, rep.bytes().max(self.unit));
            self.has_wide |= size > self.unit;
            self.bytes = self.bytes.saturating_add(size);
            offset
        })
    }

    /// The state after placing all of `reps`.
    fn after(mut self, reps: impl Iterator<Item = Rep>) -> Places {
        reps.for_each(|rep| _ = self.next(rep));
        self
    }

    fn stack_bytes(&self) -> u32 {
        self.bytes.checked_next_multiple_of(16).unwrap_or(u32::MAX)
    }
}

fn at_offset(offset: u32) -> Access {
    Access { offset: Offset::bytes(offset as i32), ..Access::default() }
}

impl<'a, T: Select> Selector<'a, T> {
    fn convention(&self, conv: CallConv) -> &'static Convention {
        self.machine.convention(conv)
    }

    /// Where this function's own parameters end up.
    fn own_parameters(&self) -> Places {
        let params = self.function.params(Block::ENTRY).iter().chain(self.result_pointer);
        Places::arguments(self.convention(self.signature.conv), self.word())
            .after(params.map(|p| self.rep(p)))
    }

    /// Finds the size of the stack arguments, and whether there is a hidden one.
    pub(super) fn measure_signature(&mut self) {
        let word = self.word();
        // An `i64` on a 32-bit target has been split in two by now, though the signature still shows it.
        let results = self.signature.results.iter().flat_map(|&ty| match (Rep::of(ty, word), word) {
            (Rep::I64, WordSize::Bits32) => std::iter::repeat_n(Rep::I32, 2),
            (rep, _) => std::iter::repeat_n(rep, 1),
        });
        if Places::results(self.convention(self.signature.conv)).after(results).bytes > 0 {
            self.result_pointer = Some(self.fresh(Type::Word));
        }
        let bytes = self.own_parameters().stack_bytes();
        // Shadow space alone is never read, so it calls for no frame.
        let is_read = bytes > self.convention(self.signature.conv).shadow_bytes;
        self.state.selection.incoming_bytes = if is_read { bytes } else { 0 };
    }

    pub(super) fn select_entry(&mut self) {
        let conv = self.signature.conv;
        let mut places = Places::arguments(self.convention(conv), self.word());
        for param in self.function.params(Block::ENTRY).iter().chain(self.result_pointer) {
            match places.next(self.rep(param)) {
                Ok(reg) => self.receive(conv, param, reg),
                Err(offset) => self.add(Operand::def(param).at(Location::Incoming(offset))),
            }
        }
        self.close(NodeKind::Entry, RegSet::EMPTY);
        self.clear_upper_halves();

        for (index, slot) in
            self.function.slots().iter().enumerate().filter(|(_, slot)| !slot.refs.is_empty())
        {
            let base = self.slot_address(springtail_ir::Slot::new(index));
            let null = self.constant(Type::Word, 0);
            for &word in &slot.refs {
                let access = Access { offset: Offset::words(word as i32), ..Access::default() };
                self.lower(Inst::new(Op::Store(access), None, [base, Value::NONE, null]));
            }
        }
    }

    /// Defines a parameter or result that arrives in a register. C leaves junk above an `i32`, so that is
    /// taken as an `i64` for [`Self::clear_upper_halves`] to cut down.
    fn receive(&mut self, conv: CallConv, mut value: Value, reg: Reg) {
        let has_junk = conv == CallConv::C && self.word() == WordSize::Bits64 && self.rep(value) == Rep::I32;
        if has_junk && self.is_needed(value) {
            let whole = self.fresh(Type::I64);
            self.state.unclean.push((value, whole));
            value = whole;
        }
        self.add(Operand::def(value).at(Location::Reg(reg)));
    }

    fn clear_upper_halves(&mut self) {
        while let Some((value, whole)) = self.state.unclean.pop() {
            self.lower_as(value, Inst::new(Op::Convert(ConvertOp::Wrap), Some(Type::I32), [whole]));
        }
    }

    fn slot_address(&mut self, slot: springtail_ir::Slot) -> Value {
        self.make(Inst::new(Op::SlotAddress(slot), Some(Type::Word), []))
    }

    fn callee_signature(&self, callee: Callee) -> &'a Signature {
        self.module.callee_signature(callee).expect("the verifier has checked the callee")
    }

    /// Starts the record of a call, and adds the operand for its address if it is indirect.
    fn call_site(&mut self, callee: Callee, address: Value) -> CallSite {
        let signature = self.callee_signature(callee);
        let target = callee.function().map(|function| SymbolRef {
            target: RelocationTarget::Symbol(function.into()),
            through_got: self.module.declaration(function).is_replaceable(),
        });
        if target.is_none() {
            self.add(Operand::shared(address).at(Location::Reg(self.convention(signature.conv).callee)));
        }
        CallSite { variadic_floats: signature.variadic.then_some(0), ..plain_site(target, signature.conv) }
    }

    /// Adds the operands for a call's arguments. `stack` gives the place for an offset among them.
    fn pass(
        &mut self,
        site: &mut CallSite,
        args: impl Iterator<Item = Value>,
        stack: impl Fn(u32) -> Location,
    ) {
        let mut places = Places::arguments(self.convention(site.conv), self.word());
        for arg in args {
            let location = places.next(self.rep(arg)).map_or_else(&stack, Location::Reg);
            self.add(Operand::shared(arg).at(location));
            if let (Some(floats), Location::Reg(reg)) = (&mut site.variadic_floats, location)
                && reg.class() == RegClass::Float
            {
                *floats |= 1 << reg.number();
            }
        }
        site.stack_bytes = places.stack_bytes();
    }

    /// The canonical form of `args`, then `hidden`, in a buffer to hand back to `state.arguments`.
    fn arguments(&mut self, args: &[Value], hidden: Option<Value>) -> Vec<Value> {
        let mut buffer = std::mem::take(&mut self.state.arguments);
        buffer.clear();
        buffer.extend(args.iter().map(|&arg| self.canonical(arg)).chain(hidden));
        buffer
    }

    fn close_call(&mut self, site: CallSite) {
        let selection = &mut self.state.selection;
        selection.outgoing_bytes = selection.outgoing_bytes.max(site.stack_bytes);
        selection.makes_calls = true;
        selection.calls.push(site);
        let kind = NodeKind::Call(selection.calls.len() as u32 - 1);
        self.close(kind, self.machine.allocatable - self.convention(site.conv).preserved);
    }

    pub(super) fn select_call(&mut self, callee: Callee, address: Value, args: &[Value]) {
        let signature = self.callee_signature(callee);
        let results: Run<Value> = self.function.results(self.root);
        let result_places = Places::results(self.convention(signature.conv));
        let overflow_bytes = result_places.clone().after(results.iter().map(|result| self.rep(result))).bytes;
        let area = (overflow_bytes > 0).then(|| self.result_area(overflow_bytes));
        if let Some(record) = self.exit_record.filter(|_| !signature.nogc) {
            self.add(Operand::temp(RegClass::Int));
            self.close(NodeKind::RecordExit(record), RegSet::EMPTY);
        }

        let mut site = self.call_site(callee, address);
        site.is_safepoint = !signature.nogc;
        site.result = results.get(0).map(|result| self.rep(result));
        let args = self.arguments(args, area);
        self.pass(&mut site, args.iter().copied(), Location::Outgoing);
        self.state.arguments = args;
        let mut places = result_places.clone();
        for result in results.iter() {
            if let Ok(reg) = places.next(self.rep(result)) {
                self.receive(site.conv, result, reg);
            }
        }
        self.close_call(site);
        self.clear_upper_halves();

        // No safepoint lies between the callee's stores and these loads, so the area holds no roots.
        let (Some(area), mut places) = (area, result_places) else { return };
        for result in results.iter() {
            if let Err(offset) = places.next(self.rep(result))
                && self.is_needed(result)
            {
                self.lower_as(
                    result,
                    Inst::new(Op::Load(at_offset(offset)), self.function.ty(result), [area]),
                );
            }
        }
    }

    fn result_area(&mut self, bytes: u32) -> Value {
        let slot = self.result_area.unwrap_or_else(|| self.make_slot(0));
        self.result_area = Some(slot);
        let size = &mut self.state.selection.slots[slot.index()].size;
        *size = (*size).max(bytes.into());
        self.slot_address(slot)
    }

    /// Calls a function of the C library, which is no safepoint, and ignores its result.
    pub(super) fn call_library(&mut self, function: LibraryCall, args: [Value; 3]) {
        let target = SymbolRef { target: RelocationTarget::Library(function), through_got: true };
        let mut site = plain_site(Some(target), CallConv::C);
        self.pass(&mut site, args.into_iter(), Location::Outgoing);
        self.close_call(site);
    }

    pub(super) fn select_tail_call(&mut self, callee: Callee, address: Value, args: &[Value]) {
        let mut site = self.call_site(callee, address);
        let args = self.arguments(args, self.result_pointer);
        let new = Places::arguments(self.convention(site.conv), self.word());
        let new = new.after(args.iter().map(|&arg| self.rep(arg)));
        let (bytes, room) = (new.stack_bytes(), self.state.selection.incoming_bytes);
        // Writing in place needs room, and places that are either the same or apart.
        site.is_staged = bytes > room || bytes > 0 && (new.has_wide || self.own_parameters().has_wide);
        if site.is_staged {
            let outgoing = &mut self.state.selection.outgoing_bytes;
            *outgoing = (*outgoing).max(CallSite::STAGING + bytes);
            self.pass(&mut site, args.iter().copied(), |offset| {
                Location::Outgoing(CallSite::STAGING + offset)
            });
        } else {
            self.pass(&mut site, args.iter().copied(), |offset| Location::Incoming(room - bytes + offset));
        }
        self.state.arguments = args;
        self.state.selection.calls.push(site);
        self.close(NodeKind::TailCall(self.state.selection.calls.len() as u32 - 1), RegSet::EMPTY);
    }

    pub(super) fn select_return(&mut self, results: &[Value]) {
        let results = self.arguments(results, None);
        let mut places = Places::results(self.convention(self.signature.conv));
        if let Some(area) = self.result_pointer {
            let mut places = places.clone();
            for &result in &results {
                if let Err(offset) = places.next(self.rep(result)) {
                    self.lower(Inst::new(Op::Store(at_offset(offset)), None, [area, Value::NONE, result]));
                }
            }
        }
        for &result in &results {
            if let Ok(reg) = places.next(self.rep(result)) {
                self.add(Operand::shared(result).at(Location::Reg(reg)));
            }
        }
        self.state.arguments = results;
        self.close(NodeKind::Return, RegSet::EMPTY);
    }
}

fn plain_site(target: Option<SymbolRef>, conv: CallConv) -> CallSite {
    CallSite {
        target,
        conv,
        stack_bytes: 0,
        variadic_floats: None,
        result: None,
        is_safepoint: false,
        is_staged: false,
    }
}
