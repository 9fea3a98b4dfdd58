//! Addresses, loads, stores and atomics.

use springtail_codegen::{Operand, RegClass, RegSet, Rep};
use springtail_ir::{
    Access, AccessFlags, AtomicOp, BinaryOp, Inst, Narrow, Offset, Op, Type, Value, WordSize,
};

use super::Patterns;
use crate::form::{Address, Base, Form, Input};
use crate::machine::{RAX, RBX};
use crate::opcodes::{Alu, Size};

/// An offset beyond this is not added to a slot's or a symbol's, where the sum might not fit.
const NEAR: u32 = 1 << 24;

/// How the registers of an address are read: [`Operand::read`] or [`Operand::shared`].
pub(super) type Reader = fn(Value) -> Operand;

/// An address as values: base + (index << shift) + offset.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Sum {
    base: Value,
    index: Option<(Value, u8)>,
    offset: i32,
}

impl Patterns<'_, '_> {
    /// Takes in the additions and shifts that lead up to an address. They are all as wide as it is.
    fn sum(&self, access: Access, base: Value, index: Value) -> Sum {
        let (selector, word) = (&*self.selector, self.target.word);
        let index = index.present().map(|index| (index, access.scale.shift(word)));
        let mut sum = Sum { base, index, offset: access.offset.resolve(word) as i32 };
        let with = |offset: i32, value: Value, shift: u8| {
            i32::try_from(i64::from(offset) + (i64::from(self.immediate(value)?) << shift)).ok()
        };
        if let Some(Inst { op: Op::Binary(BinaryOp::Add), args: [x, y, _], .. }) = selector.repeatable(base) {
            if let Some(offset) = with(sum.offset, y, 0) {
                (sum.base, sum.offset) = (x, offset);
            } else if sum.index.is_none() && selector.has_one_use(base) {
                let (x, y) = if self.scaled(x).is_some() { (y, x) } else { (x, y) };
                (sum.base, sum.index) = (x, Some((y, 0)));
            }
        }
        if let Some((index, shift)) = sum.index
            && let Some(Inst { op: Op::Binary(BinaryOp::Add), args: [x, y, _], .. }) =
                selector.foldable(index)
            && let Some(offset) = with(sum.offset, y, shift)
        {
            (sum.index, sum.offset) = (Some((x, shift)), offset);
        }
        if let Some((index, shift)) = sum.index {
            if let Some(offset) = with(sum.offset, index, shift) {
                (sum.index, sum.offset) = (None, offset);
            } else {
                let inner = self.scaled(index).filter(|&(_, more)| shift + more <= 3);
                let (index, more) = inner.unwrap_or((index, 0));
                sum.index = Some((selector.unextended(index), shift + more));
            }
        }
        sum
    }

    /// The value that `value` is a shift of, and the count, if an address can do the shifting.
    pub(super) fn scaled(&self, value: Value) -> Option<(Value, u8)> {
        let Inst { op, args: [x, y, _], .. } = self.selector.foldable(value)?;
        match (op, y.present().and_then(|y| self.selector.number(y))?) {
            (Op::Binary(BinaryOp::Shl), count @ 1..=3) => Some((x, count as u8)),
            (Op::Binary(BinaryOp::Mul), factor @ (2 | 4 | 8)) => Some((x, factor.ilog2() as u8)),
            _ => None,
        }
    }

    /// Adds the operands of an access's address.
    pub(super) fn address(&mut self, access: Access, base: Value, index: Value, reader: Reader) -> Address {
        let Sum { base: value, index, offset } = self.sum(access, base, index);
        let is_near = offset.unsigned_abs() < NEAR;
        let can_be_relative = is_near && index.is_none() && self.target.word == WordSize::Bits64;
        let base = match (self.selector.inst(value).op, self.selector.near_symbol(value)) {
            (Op::SlotAddress(slot), _) if is_near => Base::Slot(slot),
            (_, Some(symbol)) if can_be_relative => Base::Symbol(symbol),
            _ => {
                self.selector.add(reader(value));
                Base::Operand
            }
        };
        if let Some((index, _)) = index {
            self.selector.add(reader(index));
        }
        let may_fault = access.flags.contains(AccessFlags::TRAPPING);
        Address { base, shift: index.map(|index| index.1), offset, may_fault }
    }

    /// The narrow integer, if any, that an access to a value of `rep` really has.
    fn narrow(access: Access, rep: Rep) -> Option<Narrow> {
        access.narrow.filter(|narrow| narrow.bytes() < rep.bytes())
    }

    /// If the node at hand may do the load that defines `value`: the narrow integer that it reads, if any.
    pub(super) fn load_kind(&self, value: Value) -> Option<Option<Narrow>> {
        let Inst { op: Op::Load(access), .. } = self.selector.foldable_load(value)? else { return None };
        Some(Self::narrow(access, self.selector.rep(value)))
    }

    /// Whether the node at hand may read all of `value` straight from memory.
    #[inline]
    pub(super) fn is_in_memory(&self, value: Value) -> bool {
        self.load_kind(value) == Some(None)
    }

    /// Adds the operands of the load `value`, which the node at hand does itself.
    pub(super) fn absorb_load(&mut self, value: Value, reader: Reader) -> Input {
        let Inst { op: Op::Load(access), args: [base, index, _], .. } = self.selector.inst(value) else {
            unreachable!("only a load can be absorbed")
        };
        self.selector.cover(value);
        Input::Memory(self.address(access, base, index, reader))
    }

    /// Adds `value` as an r/m operand: its load, its place in the pool, or `operand`.
    #[inline]
    pub(super) fn input(&mut self, value: Value, operand: Operand, reader: Reader) -> Input {
        if self.is_in_memory(value) {
            return self.absorb_load(value, reader);
        }
        let has_pool = self.target.word == WordSize::Bits64 && self.selector.rep(value).is_float();
        match self.selector.number(value) {
            Some(bits) if has_pool && bits != 0 => Input::Pooled(bits as u64),
            _ => {
                self.selector.add(operand.or_slot());
                Input::Operand
            }
        }
    }

    pub(super) fn load(&mut self, result: Value, access: Access, base: Value, index: Value) {
        let rep = self.selector.rep(result);
        self.selector.add(Operand::def(result));
        let input = Input::Memory(self.address(access, base, index, Operand::shared));
        self.selector.finish(Form::Load { rep, narrow: Self::narrow(access, rep), input });
    }

    pub(super) fn store(&mut self, access: Access, base: Value, index: Value, value: Value) {
        let rep = self.selector.rep(value);
        let size = Size::of_bytes(access.narrow.map_or(rep.bytes(), Narrow::bytes));
        if let Some((op, load, operand)) = self.update(access, base, index, value) {
            let Inst { op: Op::Load(Access { flags, .. }), .. } = self.selector.inst(load) else { return };
            self.selector.cover(load);
            let address =
                self.address(Access { flags: access.flags | flags, ..access }, base, index, Operand::read);
            let value = self.stored(operand, size);
            return self.selector.finish(Form::Update { op, size, address, value });
        }
        let address = self.address(access, base, index, Operand::read);
        let value = self.stored(value, size);
        self.selector.finish(Form::Store { rep, size, address, value });
    }

    /// Adds `value` as what goes into `size` of memory.
    fn stored(&mut self, value: Value, size: Size) -> Input {
        let fits = size != Size::Qword || self.target.word == WordSize::Bits64;
        match self.selector.number(value) {
            Some(number) if size == Size::Byte => Input::Immediate((number as i8).into()),
            Some(number) if size == Size::Word => Input::Immediate((number as i16).into()),
            Some(number) if fits && (size == Size::Dword || i32::try_from(number).is_ok()) => {
                Input::Immediate(number as i32)
            }
            _ => {
                let operand = Operand::read(value);
                self.selector.add(if size == Size::Byte { self.bytewise(operand) } else { operand });
                Input::Operand
            }
        }
    }

    /// Matches a store of `load op operand` to the place that was loaded. The low bits of these operations
    /// depend only on the low bits of their operands, so narrow accesses match too.
    fn update(&self, access: Access, base: Value, index: Value, value: Value) -> Option<(Alu, Value, Value)> {
        let Inst { op: Op::Binary(op), args: [x, y, _], .. } = self.selector.foldable(value)? else {
            return None;
        };
        let alu = super::arithmetic::alu(op).filter(|_| !self.selector.rep(value).is_float())?;
        let is_same_place = |load: Value| match self.selector.foldable_load(load) {
            Some(Inst { op: Op::Load(other), args, .. }) => {
                other.narrow.map(Narrow::bytes) == access.narrow.map(Narrow::bytes)
                    && self.sum(other, args[0], args[1]) == self.sum(access, base, index)
            }
            _ => false,
        };
        if is_same_place(x) {
            Some((alu, x, y))
        } else {
            (op.is_commutative() && is_same_place(y)).then_some((alu, y, x))
        }
    }

    fn atomic_address(&mut self, offset: Offset, base: Value) -> Address {
        self.address(Access::at(offset), base, Value::NONE, Operand::read)
    }

    /// A float here is an `i64` of 32-bit mode, which one aligned SSE access moves whole.
    pub(super) fn atomic_store(&mut self, offset: Offset, base: Value, value: Value) {
        let ty = match self.selector.rep(value) {
            Rep::I32 => Type::I32,
            Rep::I64 => Type::I64,
            rep => {
                let address = self.atomic_address(offset, base);
                let form = Form::Store { rep, size: Size::of(rep), address, value: Input::Operand };
                self.selector.node(form, [Operand::read(value)]);
                return self.selector.finish(Form::Fence);
            }
        };
        let unused = self.selector.fresh(ty);
        self.atomic_update(AtomicOp::Swap, unused, offset, base, value);
    }

    pub(super) fn atomic_update(
        &mut self,
        op: AtomicOp,
        result: Value,
        offset: Offset,
        base: Value,
        value: Value,
    ) {
        let size = Size::of(self.selector.rep(value));
        let looped = match op {
            AtomicOp::And => Some(Alu::And),
            AtomicOp::Or => Some(Alu::Or),
            AtomicOp::Xor => Some(Alu::Xor),
            AtomicOp::Add | AtomicOp::Sub | AtomicOp::Swap => None,
        };
        if looped.is_some() {
            self.selector.add(Operand::def(result).fixed(RAX));
            self.selector.add(Operand::read(value));
            self.selector.add(Operand::temp(RegClass::Int));
        } else {
            self.selector.add(Operand::def(result));
            self.selector.add(Operand::tied(value));
        }
        let address = self.atomic_address(offset, base);
        self.selector.finish(match looped {
            Some(op) => Form::FetchUpdate { op, size, address },
            None if op == AtomicOp::Swap => Form::Exchange { size, address },
            None => Form::FetchAdd { size, address, is_subtraction: op == AtomicOp::Sub },
        });
    }

    pub(super) fn compare_exchange(
        &mut self,
        result: Value,
        offset: Offset,
        base: Value,
        expected: Value,
        new: Value,
    ) {
        let rep = self.selector.rep(new);
        if rep.is_float() {
            [Operand::def(result), Operand::shared(expected), Operand::shared(new)]
                .into_iter()
                .for_each(|operand| self.selector.add(operand));
            let address = self.atomic_address(offset, base);
            return self
                .selector
                .finish_clobbering(Form::CompareExchangePair { address }, RegSet::span(RAX, RBX));
        }
        self.selector.add(Operand::def(result).fixed(RAX));
        self.selector.add(Operand::shared(expected).fixed(RAX));
        self.selector.add(Operand::read(new));
        let address = self.atomic_address(offset, base);
        self.selector.finish(Form::CompareExchange { size: Size::of(rep), address });
    }
}
