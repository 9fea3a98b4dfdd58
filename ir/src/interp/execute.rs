//! What each instruction does.

use std::sync::atomic::{self, Ordering};

use super::arithmetic::{self, Width};
use super::{Frame, Host, Interpreter, Stop};
use crate::{
    Access, AccessFlags, Callee, Edge, Error, FuncId, Function, Inst, List, Narrow, Offset, Op, Signature,
    TrapCode, Type, Value,
};

/// What a call turns out to go to.
enum Target<'m> {
    Defined(FuncId, &'m Function),
    Foreign(&'m Signature, u64),
}

impl<'m> Interpreter<'m> {
    /// Runs until a frame returns with only `depth` frames suspended, and leaves its results passing. After
    /// an error, `frame` is the place.
    pub(super) fn execute(
        &mut self,
        host: &mut impl Host,
        frame: &mut Frame<'m>,
        depth: usize,
    ) -> Result<(), Stop> {
        loop {
            let exhausted = || Stop::Exhausted(Error::new("the limit on steps is reached"));
            self.steps_left = self.steps_left.checked_sub(1).ok_or_else(exhausted)?;
            let inst = frame.function.inst(frame.at);
            let first = inst.args[0];
            match inst.op {
                Op::Jump(edge) => self.follow(host, frame, edge.index())?,
                Op::Branch(edges) => {
                    let is_zero = self.get(host, frame, first)? == 0;
                    self.follow(host, frame, edges.range().start + usize::from(is_zero))?;
                }
                Op::Switch(table, edges) => {
                    let key = self.width(frame, first).signed(self.get(host, frame, first)?) as i64;
                    let cases = frame.function.cases(table);
                    let found = cases.binary_search_by_key(&key, |case| case.value);
                    let taken = found.map_or(0, |index| cases[index].edge as usize);
                    self.follow(host, frame, edges.range().start + taken)?;
                }
                Op::Trap(code) => return Err(code.into()),
                Op::StackAdd | Op::Poll | Op::ContextLoad(_) | Op::ContextStore(_) | Op::Throw { .. } => {
                    return Err(Error::new("`guest` functions cannot be interpreted yet").into());
                }
                Op::Return(results) => {
                    self.pass(host, frame, results)?;
                    self.extend_c_result(frame);
                    if !self.return_to_caller(frame, depth) {
                        return Ok(());
                    }
                }
                Op::Call(callee, args) | Op::TailCall(callee, args) => {
                    let target = self.target(host, frame, callee, first)?;
                    self.pass(host, frame, args)?;
                    if let Op::Call(..) = inst.op {
                        self.suspended.push(*frame);
                    }
                    match target {
                        Target::Defined(id, function) => *frame = self.enter(host, id, function)?,
                        Target::Foreign(signature, address) => {
                            self.call_foreign(host, frame.function, args, signature, address)?;
                            if !self.return_to_caller(frame, depth) {
                                return Ok(());
                            }
                        }
                    }
                }
                _ => {
                    if let Some(bits) = self.evaluate(host, frame, inst)? {
                        self.values[frame.first_value + frame.at.index()] = bits;
                    }
                    frame.at = Value::new(frame.at.index() + 1);
                }
            }
        }
    }

    /// Runs an instruction that does not transfer control, and gives its first result.
    #[inline(always)]
    fn evaluate(&mut self, host: &mut impl Host, frame: &Frame, inst: &Inst) -> Result<Option<u64>, Stop> {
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
            // Its owner has set it.
            Op::Result => return Ok(None),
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
        if !address.is_multiple_of(size.into()) {
            return Err(Error::new(format!("the address {address:#x} is not aligned to {size} bytes")));
        }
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
    fn get(&self, host: &mut impl Host, frame: &Frame, value: Value) -> Result<u64, Error> {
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
    fn follow(&mut self, host: &mut impl Host, frame: &mut Frame, edge: usize) -> Result<(), Error> {
        let edge = frame.function.edge(Edge::new(edge));
        self.pass(host, frame, edge.args)?;
        self.arrive(frame, edge.to);
        Ok(())
    }

    /// Resumes the newest suspended frame with the results that are passing, if there is one above `depth`.
    fn return_to_caller(&mut self, frame: &mut Frame<'m>, depth: usize) -> bool {
        let is_ours = self.suspended.len() > depth;
        let Some(caller) = self.suspended.pop_if(|_| is_ours) else { return false };
        self.receive(&caller, caller.at);
        *frame = Frame { at: Value::new(caller.at.index() + 1), ..caller };
        true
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
            return Ok(match module.function(id) {
                Some(function) => Target::Defined(id, function),
                None => Target::Foreign(signature(), host.symbol_address(id.into())?),
            });
        }
        let address = self.get(host, frame, address)?;
        match host.function_at(address).and_then(|id| Some((id, module.function(id)?))) {
            Some((id, function)) if can_call_as(module.function_signature(id), signature()) => {
                Ok(Target::Defined(id, function))
            }
            Some((id, _)) => {
                Err(Error::new(format!("@{} is called with the wrong signature", module.name(id))))
            }
            None => Ok(Target::Foreign(signature(), address)),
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
        let types = caller.list(list).iter().filter_map(|&value| caller.ty(value));
        args.extend(types.zip(&self.passing).map(|(ty, &bits)| self.scalar(ty, bits)));
        host.call(self, signature, address, &args, &mut results)?;
        if signature.noreturn {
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
    fn ty(&self, value: Value) -> Type {
        self.function.ty(value).expect("every operand and result has a type")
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
