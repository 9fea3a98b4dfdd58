//! What each instruction does.

use std::sync::atomic::{self, Ordering};

use super::arithmetic::{self, Width};
use super::guest::{Event, Exception};
use super::{Frame, Host, Interpreter, Phase, Service, Stop};
use crate::verify::located;
use crate::{
    Access, AccessFlags, CallConv, Callee, ContextWord, Edge, Error, FuncId, Function, HeapOp, Inst, List,
    Narrow, Offset, Op, Signature, TrapCode, Type, Value,
};

/// What a call turns out to go to.
enum Target<'m> {
    Defined(FuncId, &'m Function),
    Service(&'m Signature, Service),
    Foreign(&'m Signature, u64),
}

impl<'m> Interpreter<'m> {
    /// Runs until a frame returns with only `depth` frames suspended, or `guest` code has another event.
    pub(super) fn execute(
        &mut self,
        host: &mut impl Host,
        mut frame: Frame<'m>,
        depth: usize,
    ) -> Result<Event, Stop> {
        loop {
            match self.step(host, &mut frame, depth) {
                Ok(None) => {}
                Ok(Some(event)) => return Ok(event),
                Err(stop) => return Err(self.placed(stop, &frame)),
            }
        }
    }

    #[cold]
    fn placed(&self, mut stop: Stop, frame: &Frame) -> Stop {
        let error = stop.error_mut();
        if error.symbol().is_none() {
            let placed = located(error.clone(), self.module, frame.function, frame.at);
            *error = placed.in_symbol(self.module.name(frame.id));
        }
        stop
    }

    /// Runs one instruction. After an error, `frame` is the place.
    #[inline(always)]
    fn step(
        &mut self,
        host: &mut impl Host,
        frame: &mut Frame<'m>,
        depth: usize,
    ) -> Result<Option<Event>, Stop> {
        let exhausted = || Stop::Exhausted(Error::new("the limit on steps is reached"));
        self.steps_left = self.steps_left.checked_sub(1).ok_or_else(exhausted)?;
        let inst = frame.function.inst(frame.at);
        let first = inst.args[0];
        let edge = match inst.op {
            Op::Jump(edge) => edge.index(),
            Op::Branch(edges) => edges.range().start + usize::from(self.get(host, frame, first)? == 0),
            Op::Guard(guard, edges) => {
                let flag = host.symbol_address(guard)?;
                edges.range().start + usize::from(host.update(flag, 4, |_| None)? != 0)
            }
            Op::Switch(table, edges) => {
                let key = self.width(frame, first).signed(self.get(host, frame, first)?) as i64;
                let cases = frame.function.cases(table);
                let found = cases.binary_search_by_key(&key, |case| case.value);
                edges.range().start + found.map_or(0, |index| cases[index].edge as usize)
            }
            Op::Trap(code) => return self.trap(frame, code),
            Op::Throw { keeps_trace } => {
                let exception = Exception {
                    code: self.get(host, frame, first)?,
                    value: self.get(host, frame, inst.args[1])?,
                };
                return Ok(Some(self.pause(frame, Phase::Before, Event::Throw { exception, keeps_trace })));
            }
            Op::Poll if self.poll() => return Ok(Some(self.pause(frame, Phase::After, Event::Poll))),
            Op::Heap(HeapOp::Alloc, _) => return self.begin_alloc(host, frame),
            Op::Return(results) => {
                self.pass(host, frame, results)?;
                self.extend_c_result(frame);
                return self.return_to_caller(host, frame, depth);
            }
            Op::Call(callee, args) | Op::TailCall(callee, args) => {
                let target = self.target(host, frame, callee, first)?;
                self.pass(host, frame, args)?;
                if let Op::Call(..) = inst.op {
                    self.suspended.push(*frame);
                }
                match target {
                    Target::Defined(id, function) => return self.start(host, frame, id, function),
                    Target::Service(signature, service) => self.serve(host, service, signature)?,
                    Target::Foreign(signature, address) => {
                        self.call_foreign(host, frame.function, args, signature, address)?;
                    }
                }
                return self.return_to_caller(host, frame, depth);
            }
            _ => {
                match self.evaluate(host, frame, inst) {
                    Ok(Some(bits)) => self.values[frame.first_value + frame.at.index()] = bits,
                    Ok(None) => {}
                    // The fault of an access is never an exception.
                    Err(Stop::Trap(code, _)) if inst.op.can_throw() => return self.trap(frame, code),
                    Err(stop) => return Err(stop),
                }
                frame.at = Value::new(frame.at.index() + 1);
                return Ok(None);
            }
        };
        if self.polls_on(frame, edge) && self.poll() {
            return Ok(Some(self.pause(frame, Phase::Leaving(Edge::new(edge)), Event::Poll)));
        }
        self.follow(host, frame, edge)?;
        Ok(None)
    }

    fn trap(&mut self, frame: &Frame<'m>, code: TrapCode) -> Result<Option<Event>, Stop> {
        if !frame.is_guest {
            return Err(code.into());
        }
        let event = Event::Throw { exception: self.trap_exception(code), keeps_trace: false };
        Ok(Some(self.pause(frame, Phase::Before, event)))
    }

    /// Runs an instruction that does not transfer control, and gives its first result.
    #[inline(always)]
    fn evaluate(
        &mut self,
        host: &mut impl Host,
        frame: &Frame<'m>,
        inst: &Inst,
    ) -> Result<Option<u64>, Stop> {
        let (word, [first, second, third]) = (self.word, inst.args);
        let type_of = |value| frame.ty(value);
        let mut get = |value| self.get(host, frame, value);
        Ok(Some(match inst.op {
            Op::Unary(op) => arithmetic::unary(op, type_of(first), word, get(first)?),
            Op::Binary(op) => arithmetic::binary(op, type_of(first), word, get(first)?, get(second)?)?,
            Op::Compare(op) => {
                arithmetic::compare(op, type_of(first), word, get(first)?, get(second)?).into()
            }
            Op::Convert(op) => arithmetic::convert(op, type_of(first), type_of(frame.at), word, get(first)?),
            Op::TagBits(mask) => get(first)? & u64::from(mask),
            Op::Select if get(first)? != 0 => get(second)?,
            Op::Select => get(third)?,
            Op::Overflow(op) => {
                let width = Width::of(type_of(first), word);
                let (result, flag) = arithmetic::overflow(op, width, get(first)?, get(second)?);
                self.values[frame.first_value + frame.at.index() + 1] = flag.into();
                result
            }
            Op::StackAdd => Width::of(Type::Word, word).wrap(get(first)?.wrapping_add(get(second)?)),
            Op::ContextLoad(word) => self.context[context_index(word)],
            Op::ContextStore(word) => {
                self.context[context_index(word)] = get(first)?;
                return Ok(None);
            }
            // It has been counted, and has nothing more to do.
            Op::Poll => return Ok(None),
            // Its owner has set it.
            Op::Result => return Ok(None),
            Op::Heap(op, _) => return self.access_heap(host, frame, op),
            _ => return self.access_memory(host, frame, inst),
        }))
    }

    fn access_memory(&self, host: &mut impl Host, frame: &Frame, inst: &Inst) -> Result<Option<u64>, Stop> {
        let [_, second, third] = inst.args;
        let pointer = Width::of(Type::Word, self.word);
        Ok(match inst.op {
            Op::Load(access) => {
                let (address, size) = self.place(host, frame, inst, access, frame.at)?;
                let bits = host.load(address, size)?;
                let is_signed = access.narrow.is_some_and(Narrow::is_signed);
                Some(if is_signed {
                    self.width(frame, frame.at).wrap(Width(8 * size).signed(bits))
                } else {
                    bits
                })
            }
            Op::Store(access) => {
                let (address, size) = self.place(host, frame, inst, access, third)?;
                let bits = self.get(host, frame, third)?;
                if access.flags.contains(AccessFlags::RELEASE) {
                    check_alignment(address, size.min(self.word.bytes()))?;
                    atomic::fence(Ordering::Release);
                }
                host.store(address, size, bits)?;
                None
            }
            Op::Copy(list) => {
                let [to, to_offset, from, from_offset, length] = self.get_all(host, frame, list)?;
                if length != 0 {
                    let (to, from) = (to.wrapping_add(to_offset), from.wrapping_add(from_offset));
                    host.copy(pointer.wrap(to), pointer.wrap(from), length)?;
                }
                None
            }
            Op::Fill(list) => {
                let [to, offset, byte, length] = self.get_all(host, frame, list)?;
                if length != 0 {
                    host.fill(pointer.wrap(to.wrapping_add(offset)), byte as u8, length)?;
                }
                None
            }
            Op::AtomicLoad(offset) => Some(self.atomically(host, frame, offset, frame.at, |_| None)?),
            Op::AtomicStore(offset) => {
                let new = self.get(host, frame, second)?;
                self.atomically(host, frame, offset, second, |_| Some(new))?;
                None
            }
            Op::AtomicRmw(op, offset) => {
                let (width, operand) = (self.width(frame, second), self.get(host, frame, second)?);
                let change = |old| Some(arithmetic::atomic(op, width, old, operand));
                Some(self.atomically(host, frame, offset, second, change)?)
            }
            Op::AtomicCas(offset) => {
                let (expected, new) = (self.get(host, frame, second)?, self.get(host, frame, third)?);
                Some(self.atomically(host, frame, offset, second, |old| (old == expected).then_some(new))?)
            }
            Op::ThreadAddress(symbol) => Some(host.symbol_address(symbol)?),
            Op::Fence => {
                atomic::fence(Ordering::SeqCst);
                None
            }
            _ => unreachable!("a block's body holds no constant or parameter"),
        })
    }

    /// The address and size of a load or store of `value`.
    fn place(
        &self,
        host: &mut impl Host,
        frame: &Frame,
        inst: &Inst,
        access: Access,
        value: Value,
    ) -> Result<(u64, u32), Stop> {
        let base = self.get(host, frame, inst.args[0])?;
        let index = inst.args[1].present().map_or(Ok(0), |index| self.get(host, frame, index))?;
        let address =
            self.offset_by(base.wrapping_add(index << access.scale.shift(self.word)), access.offset);
        let size = access.narrow.map_or(frame.ty(value).bytes(self.word), Narrow::bytes);
        let is_store = matches!(inst.op, Op::Store(_));
        if access.flags.contains(AccessFlags::TRAPPING) && !host.is_accessible(address, size, is_store) {
            return Err(TrapCode::OutOfBounds.into());
        }
        Ok((address, size))
    }

    /// Runs the atomic instruction at hand, on memory of the size of `value`.
    fn atomically(
        &self,
        host: &mut impl Host,
        frame: &Frame,
        offset: Offset,
        value: Value,
        change: impl Fn(u64) -> Option<u64>,
    ) -> Result<u64, Error> {
        let base = self.get(host, frame, frame.function.inst(frame.at).args[0])?;
        let (address, size) = (self.offset_by(base, offset), frame.ty(value).bytes(self.word));
        check_alignment(address, size)?;
        host.update(address, size, change)
    }

    fn offset_by(&self, base: u64, offset: Offset) -> u64 {
        Width::of(Type::Word, self.word).wrap(base.wrapping_add_signed(offset.resolve(self.word)))
    }

    #[inline]
    fn width(&self, frame: &Frame, value: Value) -> Width {
        Width::of(frame.ty(value), self.word)
    }

    /// The bits of an operand.
    #[inline(always)]
    pub(super) fn get(&self, host: &mut impl Host, frame: &Frame, value: Value) -> Result<u64, Error> {
        if !frame.function.is_constant(value) {
            return Ok(self.values[frame.first_value + value.index()]);
        }
        match frame.function.inst(value).op {
            Op::Const(bits) => Ok(self.width(frame, value).wrap(bits)),
            Op::Size(size) => Ok(self.offset_by(0, size)),
            Op::SymbolAddress(symbol) => host.symbol_address(symbol),
            Op::SlotAddress(slot) => Ok(self.slots[frame.first_slot + slot.index()]),
            Op::ExitFrame => host.exit_frame(),
            _ => unreachable!("the constants of a function are these"),
        }
    }

    fn get_all<const N: usize>(
        &self,
        host: &mut impl Host,
        frame: &Frame,
        list: List,
    ) -> Result<[u64; N], Error> {
        let mut all = [0; N];
        for (bits, &value) in all.iter_mut().zip(frame.function.list(list)) {
            *bits = self.get(host, frame, value)?;
        }
        Ok(all)
    }

    /// Reads a whole list before any of it is stored, so that a block or a tail call may permute its values.
    #[inline(always)]
    fn pass(&mut self, host: &mut impl Host, frame: &Frame, list: List) -> Result<(), Error> {
        self.passing.clear();
        for &value in frame.function.list(list) {
            let bits = self.get(host, frame, value)?;
            self.passing.push(bits);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn follow(
        &mut self,
        host: &mut impl Host,
        frame: &mut Frame,
        edge: usize,
    ) -> Result<(), Error> {
        let edge = frame.function.edge(Edge::new(edge));
        self.pass(host, frame, edge.args)?;
        self.arrive(frame, edge.to);
        Ok(())
    }

    /// Resumes the newest suspended frame with the results that are passing, if there is one above `depth`.
    fn return_to_caller(
        &mut self,
        host: &mut impl Host,
        frame: &mut Frame<'m>,
        depth: usize,
    ) -> Result<Option<Event>, Stop> {
        let is_ours = self.suspended.len() > depth;
        let Some(caller) = self.suspended.pop_if(|_| is_ours) else { return Ok(Some(Event::Returned)) };
        *frame = caller;
        if caller.is_at_alloc() {
            self.end_alloc(host, &caller)?;
        }
        self.receive(&caller, caller.at);
        if self.ask.is_some() && caller.is_guest {
            if let Op::Call(callee, _) = caller.function.inst(caller.at).op
                && self.module.callee_signature(callee).is_some_and(|callee| callee.nogc)
            {
                return Err(Error::new("a callee that suspends, throws or halts cannot be `nogc`").into());
            }
            return Ok(Some(self.pause(frame, Phase::After, Event::Asked)));
        }
        frame.at = Value::new(caller.at.index() + 1);
        Ok(None)
    }

    #[inline(always)]
    fn target(
        &self,
        host: &mut impl Host,
        frame: &Frame,
        callee: Callee,
        address: Value,
    ) -> Result<Target<'m>, Error> {
        let module = self.module;
        let signature = || module.callee_signature(callee).expect("the verifier has checked the callee");
        if let Some(id) = callee.function() {
            if let Some(function) = module.function(id) {
                return Ok(Target::Defined(id, function));
            }
            return match self.services.iter().find(|entry| entry.0 == id.into()) {
                Some(&(_, service)) => Ok(Target::Service(signature(), service)),
                None => foreign(signature(), host.symbol_address(id.into())),
            };
        }
        let address = self.get(host, frame, address)?;
        match host.function_at(address).and_then(|id| Some((id, module.function(id)?))) {
            Some((id, function)) if can_call_as(module.function_signature(id), signature()) => {
                Ok(Target::Defined(id, function))
            }
            Some((id, _)) => {
                Err(Error::new(format!("@{} is called with the wrong signature", module.name(id))))
            }
            None => match self.services.iter().find(|entry| host.symbol_address(entry.0) == Ok(address)) {
                Some(&(_, service)) => Ok(Target::Service(signature(), service)),
                None => foreign(signature(), Ok(address)),
            },
        }
    }

    /// Hands the values that are passing, which are those of `list`, to the host, and takes the results.
    fn call_foreign(
        &mut self,
        host: &mut impl Host,
        caller: &Function,
        list: List,
        signature: &Signature,
        address: u64,
    ) -> Result<(), Stop> {
        let [mut args, mut results] = [(); 2].map(|()| self.spare_scalars.pop().unwrap_or_default());
        // To native code, a `stackptr` is a `word`.
        let native = |ty| if ty == Type::StackPtr { Type::Word } else { ty };
        let types = caller.list(list).iter().filter_map(|&value| caller.ty(value)).map(native);
        args.extend(types.zip(&self.passing).map(|(ty, &bits)| self.scalar(ty, bits)));
        host.call(self, signature, address, &args, &mut results)?;
        if signature.noreturn && self.ask.is_none() {
            return Err(Error::new("a `noreturn` function returned").into());
        }
        if !results.iter().map(|result| result.ty()).eq(signature.results.iter().copied()) {
            return Err(Error::new("the host's results do not match the signature").into());
        }
        self.pass_scalars(&results);
        args.clear();
        results.clear();
        self.spare_scalars.extend([args, results]);
        Ok(())
    }
}

impl Frame<'_> {
    #[inline]
    pub(super) fn ty(&self, value: Value) -> Type {
        self.function.ty(value).expect("every operand and result has a type")
    }
}

fn foreign(signature: &Signature, address: Result<u64, Error>) -> Result<Target<'_>, Error> {
    match signature.conv {
        CallConv::Guest => {
            Err(Error::new("the interpreter can call only the `guest` functions of its own module"))
        }
        _ => Ok(Target::Foreign(signature, address?)),
    }
}

fn check_alignment(address: u64, size: u32) -> Result<(), Error> {
    if !address.is_multiple_of(size.into()) {
        return Err(Error::new(format!("the address {address:#x} is not aligned to {size} bytes")));
    }
    Ok(())
}

fn context_index(word: ContextWord) -> usize {
    match word {
        ContextWord::User(number) => number.into(),
        ContextWord::Pinned(number) => (ContextWord::USER_WORDS + number).into(),
    }
}

/// Whether a function keeps all the promises of the signature that it is called with.
fn can_call_as(actual: &Signature, claimed: &Signature) -> bool {
    (actual.conv, actual.variadic) == (claimed.conv, claimed.variadic)
        && (&actual.params, &actual.results) == (&claimed.params, &claimed.results)
        && actual.c_types() == claimed.c_types()
        && (actual.nogc || !claimed.nogc)
        && (actual.noreturn || !claimed.noreturn)
}
