//! Loads, stores and atomics.

use springtail_codegen::{Operand, Reg, Rep, ThreadAccess};
use springtail_ir::{self as ir, AccessFlags, BinaryOp, ConvertOp, Inst, Offset, Op, Type, Value, WordSize};

use super::Patterns;
use crate::encode::{Arithmetic, Extend, Shift, Transfer, as_integer, ordered_size};
use crate::form::{Access, Base, Form, Template};

impl Patterns<'_, '_> {
    pub(super) fn load(&mut self, access: ir::Access, result: Value, base: Value, index: Value) {
        self.selector.add(Operand::def(result));
        self.access(access, Transfer::load(self.rep(result), access.narrow), false, base, index);
    }

    pub(super) fn store(&mut self, access: ir::Access, value: Value, base: Value, index: Value) {
        let (mut rep, stores_zero) = (self.rep(value), self.number(value) == Some(0));
        if stores_zero {
            rep = as_integer(rep);
        } else {
            self.selector.add(self.source(value));
        }
        self.access(access, Transfer::store(rep, access.narrow), stores_zero, base, index);
    }

    /// Adds the operands of an address, and closes the node.
    #[inline]
    fn access(
        &mut self,
        access: ir::Access,
        transfer: Transfer,
        stores_zero: bool,
        base: Value,
        index: Value,
    ) {
        let (mut base, mut index) = (base, index.present());
        let mut offset = access.offset.resolve(WordSize::Bits64);
        let mut shift = u32::from(access.scale.shift(WordSize::Bits64));
        if let Some(number) = index.and_then(|index| self.number(index)) {
            (index, offset) = (None, offset.wrapping_add(number << shift));
        }
        if let Some((inner, number)) = self.with_constant(BinaryOp::Add, base) {
            (base, offset) = (inner, offset.wrapping_add(number));
        }
        if index.is_none()
            && let Some((Op::Binary(BinaryOp::Add), x, y)) = self.foldable(base)
        {
            let (x, y) = if self.prefers_swapped(x, y) { (y, x) } else { (x, y) };
            (base, index, shift) = (x, Some(y), 0);
        }

        let base = if let Some(mut index) = index {
            if let (inner, Shift::Left, amount) = self.shifted(index, false)
                && shift + amount <= Extend::MAX_SHIFT
            {
                (index, shift) = (inner, shift + amount);
            }
            let (index, extend) = self.index(index);
            self.selector.add(self.source(base));
            self.selector.add(self.source(index));
            Base::Indexed(extend, shift as u8)
        } else if let Op::SlotAddress(slot) = self.selector.inst(base).op {
            Base::Slot(slot)
        } else {
            self.selector.add(self.source(base));
            Base::Register
        };
        let is_trapping = access.flags.contains(AccessFlags::TRAPPING);
        self.selector.finish(Form::Access(Access { transfer, base, offset, stores_zero, is_trapping }));
    }

    /// `index`, as the register to read and its extension. An `i32` has zeros above it already, and many
    /// processors add a whole register sooner than an extended one.
    #[inline]
    fn index(&self, index: Value) -> (Value, Extend) {
        let Some(Inst { op: Op::Convert(op), args: [narrow, ..], .. }) = self.selector.repeatable(index)
        else {
            return (index, Extend::Whole);
        };
        match (op, self.selector.inst(narrow).op) {
            _ if self.rep(narrow) != Rep::I32 => (index, Extend::Whole),
            (ConvertOp::Sext, _) => (narrow, Extend::I32),
            (_, Op::Convert(ConvertOp::Wrap)) => (narrow, Extend::U32),
            _ => (index, Extend::Whole),
        }
    }

    /// A descriptor's resolver answers in x0, and keeps every other register.
    pub(super) fn thread_address(&mut self, access: ThreadAccess, result: Value, symbol: ir::Symbol) {
        let result = match access {
            ThreadAccess::Descriptor => Operand::def(result).fixed(Reg::int(0)),
            _ => Operand::def(result),
        };
        self.selector.note_thread_access(access);
        self.selector.node(Form::ThreadAddress(symbol), [result]);
    }

    /// An acquiring load never passes a releasing store, so together they are sequentially consistent.
    pub(super) fn atomic_load(&mut self, offset: Offset, result: Value, base: Value) {
        let address = self.atomic_address(base, offset);
        self.instruction(word!(ldar w0, [x0]) | ordered_size(self.rep(result)), result, [address]);
    }

    pub(super) fn atomic_store(&mut self, offset: Offset, value: Value, base: Value) {
        let address = self.atomic_address(base, offset);
        self.store_release(word!(stlr w0, [x0]) | ordered_size(self.rep(value)), value, address);
    }

    pub(super) fn release(&mut self, access: ir::Access, value: Value, mut base: Value, mut index: Value) {
        let word = match access.narrow.map_or(self.rep(value).bytes(), ir::Narrow::bytes) {
            1 => word!(stlrb w0, [x0]),
            2 => word!(stlrh w0, [x0]),
            4 => word!(stlr w0, [x0]),
            _ => word!(stlr x0, [x0]),
        };
        let (mut offset, shift) =
            (access.offset.resolve(WordSize::Bits64), access.scale.shift(WordSize::Bits64));
        if let Some(number) = index.present().and_then(|index| self.number(index)) {
            (index, offset) = (Value::NONE, offset.wrapping_add(number << shift));
        }
        if index != Value::NONE {
            let sum = self.fresh(Rep::I64);
            match shift {
                0 => self.sum(Arithmetic::Add, Rep::I64, sum, base, index),
                _ => {
                    let add = Arithmetic::Add.shifted(Rep::I64, Shift::Left, shift.into());
                    self.instruction(add, sum, [base, index]);
                }
            }
            base = sum;
        }
        let address = self.offset_address(base, offset);
        self.store_release(word, value, address);
    }

    fn store_release(&mut self, word: u32, value: Value, address: Value) {
        let mut template = Template { word, holes: 0 };
        self.fill(&mut template, 0, self.or_zero(value));
        self.fill(&mut template, 1, address);
        self.selector.finish(Form::Single(template));
    }

    /// A loop of exclusive accesses, which reads its operands again after it has written `old`.
    pub(super) fn atomic_loop(
        &mut self,
        form: Form,
        offset: Offset,
        old: Value,
        base: Value,
        operands: &[Value],
    ) {
        let address = self.atomic_address(base, offset);
        self.selector.add(Operand::def(old));
        self.selector.add(Operand::read(address));
        operands.iter().for_each(|&operand| self.selector.add(Operand::read(operand)));
        self.selector.finish(form);
    }

    /// Atomic instructions take no offset. No safepoint comes between this sum and its use.
    fn atomic_address(&mut self, base: Value, offset: Offset) -> Value {
        self.offset_address(base, offset.resolve(WordSize::Bits64))
    }

    fn offset_address(&mut self, base: Value, offset: i64) -> Value {
        if offset == 0 {
            return base;
        }
        let (address, offset) = (self.fresh(Rep::I64), self.selector.constant(Type::Word, offset));
        self.sum(Arithmetic::Add, Rep::I64, address, base, offset);
        address
    }
}
