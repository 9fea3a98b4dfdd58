//! Loads, stores and bulk operations on the linear memory. `memory.rs` draws its layout.

use springtail_ir::{AccessFlags, Address, ConvertOp, Narrow, Scale, TrapCode, Type, Value, WordSize};
use wasmparser::{FunctionBody, Operator};

use super::Translator;
use crate::Error;
use crate::instance::MEMORY_CLASS;
use crate::memory::{self, GUARD_SIZE, Memory, to_word};

/// A load or a store.
pub struct Access {
    is_store: bool,
    ty: Type,
    narrow: Option<Narrow>,
    offset: u64,
}

#[inline]
pub fn classify(operator: &Operator) -> Option<Access> {
    use Operator::*;
    let (is_store, ty, narrow, memarg) = match operator {
        I32Load { memarg } => (false, Type::I32, None, memarg),
        I64Load { memarg } => (false, Type::I64, None, memarg),
        F32Load { memarg } => (false, Type::F32, None, memarg),
        F64Load { memarg } => (false, Type::F64, None, memarg),
        I32Load8S { memarg } => (false, Type::I32, Some(Narrow::I8), memarg),
        I32Load8U { memarg } => (false, Type::I32, Some(Narrow::U8), memarg),
        I32Load16S { memarg } => (false, Type::I32, Some(Narrow::I16), memarg),
        I32Load16U { memarg } => (false, Type::I32, Some(Narrow::U16), memarg),
        I64Load8S { memarg } => (false, Type::I64, Some(Narrow::I8), memarg),
        I64Load8U { memarg } => (false, Type::I64, Some(Narrow::U8), memarg),
        I64Load16S { memarg } => (false, Type::I64, Some(Narrow::I16), memarg),
        I64Load16U { memarg } => (false, Type::I64, Some(Narrow::U16), memarg),
        I64Load32S { memarg } => (false, Type::I64, Some(Narrow::I32), memarg),
        I64Load32U { memarg } => (false, Type::I64, Some(Narrow::U32), memarg),
        I32Store { memarg } => (true, Type::I32, None, memarg),
        I64Store { memarg } => (true, Type::I64, None, memarg),
        F32Store { memarg } => (true, Type::F32, None, memarg),
        F64Store { memarg } => (true, Type::F64, None, memarg),
        I32Store8 { memarg } => (true, Type::I32, Some(Narrow::U8), memarg),
        I32Store16 { memarg } => (true, Type::I32, Some(Narrow::U16), memarg),
        I64Store8 { memarg } => (true, Type::I64, Some(Narrow::U8), memarg),
        I64Store16 { memarg } => (true, Type::I64, Some(Narrow::U16), memarg),
        I64Store32 { memarg } => (true, Type::I64, Some(Narrow::U32), memarg),
        _ => return None,
    };
    Some(Access { is_store, ty, narrow, offset: memarg.offset })
}

/// Whether a body needs the memory's base.
pub fn uses_memory(body: &FunctionBody) -> Result<bool, Error> {
    use Operator::{MemoryCopy, MemoryFill, MemorySize};
    for operator in body.get_operators_reader()? {
        let operator = operator?;
        if classify(&operator).is_some()
            || matches!(operator, MemorySize { .. } | MemoryCopy { .. } | MemoryFill { .. })
        {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Translator<'_> {
    pub(super) fn memory(&self) -> Memory {
        self.instance.memory.expect("a valid body uses only a memory that exists")
    }

    pub(super) fn access(&mut self, access: Access) {
        let value = access.is_store.then(|| self.pop());
        let pointer = self.pop();
        let width = access.narrow.map_or(access.ty.bytes(WordSize::Bits64), Narrow::bytes);
        let mut address = self.checked_address(pointer, access.offset, width.into()).alias(MEMORY_CLASS);
        if let Some(narrow) = access.narrow {
            address = address.narrow(narrow);
        }
        match value {
            Some(value) => self.b.store(address, value),
            None => self.stack.push(self.b.load(access.ty, address)),
        }
    }

    /// The place of `width` bytes at `pointer + offset`, by the cheapest way that traps if they are out of
    /// bounds.
    fn checked_address(&mut self, pointer: Value, offset: u64, width: u64) -> Address {
        let Memory { minimum, has_guard, .. } = self.memory();
        let (base, reach) = (Address::new(self.base), offset + width);
        if let Some(&Some(known)) = self.constants.get(pointer.index())
            && u64::from(known) + reach <= minimum
            && let Ok(offset) = i32::try_from(u64::from(known) + offset)
        {
            return base.offset(offset);
        }
        if has_guard && reach <= GUARD_SIZE {
            let index = to_word(&mut self.b, pointer);
            return base.index(index, Scale::One).offset(offset as i32).flags(AccessFlags::TRAPPING);
        }
        if reach <= minimum.min(GUARD_SIZE) {
            // The size is at least the minimum, so the difference cannot wrap.
            let index = to_word(&mut self.b, pointer);
            let (size, reach) =
                (self.b.load(Type::Word, memory::size_field(self.base)), self.b.word(reach as i64));
            let last = self.b.sub(size, reach);
            let is_inside = self.b.ule(index, last);
            self.require(is_inside, TrapCode::OutOfBounds);
            return base.index(index, Scale::One).offset(offset as i32);
        }
        let reach = self.b.i64(reach as i64);
        self.require_range(pointer, reach);
        // The check has shown that the sum fits 32 bits.
        let offset = self.b.i32(offset as i32);
        let sum = self.b.add(pointer, offset);
        base.index(to_word(&mut self.b, sum), Scale::One)
    }

    fn require_range(&mut self, pointer: Value, length: Value) {
        let is_inside = memory::contains(&mut self.b, self.base, pointer, length);
        self.require(is_inside, TrapCode::OutOfBounds);
    }

    pub(super) fn copy(&mut self) {
        let [to, from, length] = self.pop_many();
        let wide_length = self.b.convert(ConvertOp::Zext, Type::I64, length);
        self.require_range(to, wide_length);
        self.require_range(from, wide_length);
        let [to, from, length] = [to, from, length].map(|value| to_word(&mut self.b, value));
        self.b.copy((self.base, to), (self.base, from), length);
    }

    pub(super) fn fill(&mut self) {
        let [to, byte, length] = self.pop_many();
        let wide_length = self.b.convert(ConvertOp::Zext, Type::I64, length);
        self.require_range(to, wide_length);
        let [to, length] = [to, length].map(|value| to_word(&mut self.b, value));
        self.b.fill((self.base, to), byte, length);
    }
}
