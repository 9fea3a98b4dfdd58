//! The builder's constants, instructions and terminators.

use springtail::ir::{Address, ContextWord, Run, Scale, Type};
use springtail_guest::boundary::{Array, fit};
use springtail_guest::error::{Result, misuse};

use crate::builder::{Builder, builds};
use crate::constants::{self, Binary, size, value_type};

impl Builder {
    fn address(&self, base: u64, index: u64, offset: i64, access: u32) -> Result<Address> {
        let (address, scale) =
            constants::access(Address::new(self.value(base)?).offset(size(offset)?), access)?;
        match self.optional(index)? {
            Some(index) => Ok(address.index(index, scale)),
            None if scale == Scale::One => Ok(address),
            None => Err(misuse("the access has a scale, but no index")),
        }
    }
}

fn context_word(is_pinned: bool, index: u32) -> Result<ContextWord> {
    let index = fit(index, "context word")?;
    Ok(if is_pinned { ContextWord::Pinned(index) } else { ContextWord::User(index) })
}

builds! {
    fn springtail_build_int(b, ty: u64, value: i64) -> u64 {
        let ty = value_type(ty)?;
        if ty.is_float() {
            return Err(misuse(format!("{ty} is no integer")));
        }
        if ty == Type::I32 && u32::try_from(value).is_err() {
            fit::<i32>(value, "type i32")?;
        }
        b.make(|f| f.constant(ty, value as u64))
    }

    fn springtail_build_float(b, ty: u64, value: f64) -> u64 {
        match value_type(ty)? {
            Type::F32 => b.make(|f| f.f32(value as f32)),
            Type::F64 => b.make(|f| f.f64(value)),
            other => Err(misuse(format!("{other} is no float"))),
        }
    }

    fn springtail_build_bits(b, ty: u64, bits: u64) -> u64 {
        let ty = value_type(ty)?;
        b.make(|f| f.constant(ty, bits))
    }

    fn springtail_build_size(b, bytes: i64) -> u64 {
        let bytes = size(bytes)?;
        b.make(|f| f.size(bytes))
    }

    fn springtail_build_address(b, symbol: u64) -> u64 {
        b.symbols.push(symbol);
        let address = b.run_in_module(|f, shared| shared.symbol(f.module(), symbol).map(|id| f.address(id)))?;
        Ok(b.value_id(address))
    }

    fn springtail_build_thread_address(b, datum: u64) -> u64 {
        b.symbols.push(datum);
        let address = b.run_in_module(|f, shared| shared.datum(f.module(), datum).map(|id| f.thread_address(id)))?;
        Ok(b.value_id(address))
    }

    fn springtail_build_exit_frame(b) -> u64 {
        b.make(|f| f.exit_frame())
    }

    fn springtail_build_unary(b, op: i32, x: u64) -> u64 {
        let (op, x) = (constants::unary(op)?, b.value(x)?);
        b.make(|f| f.unary(op, x))
    }

    fn springtail_build_binary(b, op: i32, x: u64, y: u64) -> u64 {
        let [x, y] = b.each([x, y])?;
        match constants::binary(op)? {
            Binary::Arithmetic(op) => b.make(|f| f.binary(op, x, y)),
            Binary::Compare(condition) => b.make(|f| f.compare(condition, x, y)),
            Binary::Overflow(op) => {
                let (result, flag) = b.run(|f| f.overflow(op, x, y))?;
                Ok(b.results_id(Run::new(result.index()..flag.index() + 1)))
            }
        }
    }

    fn springtail_build_convert(b, op: i32, to: u64, x: u64) -> u64 {
        let (op, to, x) = (constants::conversion(op)?, value_type(to)?, b.value(x)?);
        b.make(|f| f.convert(op, to, x))
    }

    fn springtail_build_tag_bits(b, reference: u64, mask: u32) -> u64 {
        let (reference, mask) = (b.value(reference)?, fit(mask, "mask")?);
        b.make(|f| f.tag_bits(reference, mask))
    }

    fn springtail_build_select(b, condition: u64, if_nonzero: u64, if_zero: u64) -> u64 {
        let [condition, if_nonzero, if_zero] = b.each([condition, if_nonzero, if_zero])?;
        b.make(|f| f.select(condition, if_nonzero, if_zero))
    }

    fn springtail_build_load(b, ty: u64, base: u64, index: u64, offset: i64, access: u32) -> u64 {
        let (ty, address) = (value_type(ty)?, b.address(base, index, offset, access)?);
        b.make(|f| f.load(ty, address))
    }

    fn springtail_build_store(b, value: u64, base: u64, index: u64, offset: i64, access: u32) {
        let (value, address) = (b.value(value)?, b.address(base, index, offset, access)?);
        b.run(|f| f.store(address, value))
    }

    fn springtail_build_copy(b, to: u64, to_offset: u64, from: u64, from_offset: u64, length: u64) {
        let [to, to_offset, from, from_offset, length] = b.each([to, to_offset, from, from_offset, length])?;
        b.run(|f| f.copy((to, to_offset), (from, from_offset), length))
    }

    fn springtail_build_fill(b, to: u64, to_offset: u64, byte: u64, length: u64) {
        let [to, to_offset, byte, length] = b.each([to, to_offset, byte, length])?;
        b.run(|f| f.fill((to, to_offset), byte, length))
    }

    fn springtail_build_atomic_load(b, ty: u64, base: u64, offset: i64) -> u64 {
        let (ty, base, offset) = (value_type(ty)?, b.value(base)?, size(offset)?);
        b.make(|f| f.atomic_load(ty, base, offset))
    }

    fn springtail_build_atomic_store(b, value: u64, base: u64, offset: i64) {
        let ([value, base], offset) = (b.each([value, base])?, size(offset)?);
        b.run(|f| f.atomic_store(base, offset, value))
    }

    fn springtail_build_atomic(b, op: i32, value: u64, base: u64, offset: i64) -> u64 {
        let (op, [value, base], offset) = (constants::atomic(op)?, b.each([value, base])?, size(offset)?);
        b.make(|f| f.atomic_rmw(op, base, offset, value))
    }

    fn springtail_build_atomic_cas(b, expected: u64, value: u64, base: u64, offset: i64) -> u64 {
        let ([expected, value, base], offset) = (b.each([expected, value, base])?, size(offset)?);
        b.make(|f| f.atomic_cas(base, offset, expected, value))
    }

    fn springtail_build_fence(b) {
        b.run(|f| f.fence())
    }

    fn springtail_build_alloc(b, context: u64, layout: u64, payload: u64, fields: Array<u64>, count: usize) -> u64 {
        let (context, [layout, payload]) = (b.optional(context)?, b.each([layout, payload])?);
        let fields = b.values(&fields, count)?;
        b.make(|f| f.alloc(context, layout, payload, &fields))
    }

    fn springtail_build_load_ref(b, context: u64, base: u64, index: u64, offset: i64, access: u32) -> u64 {
        let (context, address) = (b.optional(context)?, b.address(base, index, offset, access)?);
        b.make(|f| f.load_ref(context, address))
    }

    fn springtail_build_store_ref(b, context: u64, value: u64, base: u64, index: u64, offset: i64, access: u32) {
        let (context, value) = (b.optional(context)?, b.value(value)?);
        let address = b.address(base, index, offset, access)?;
        b.run(|f| f.store_ref(context, address, value))
    }

    fn springtail_build_copy_refs(b, context: u64, to: u64, to_offset: u64, from: u64, from_offset: u64, length: u64) {
        let [to, to_offset, from, from_offset, length] = b.each([to, to_offset, from, from_offset, length])?;
        let context = b.optional(context)?;
        b.run(|f| f.copy_refs(context, (to, to_offset), (from, from_offset), length))
    }

    fn springtail_build_stack_add(b, base: u64, bytes: u64) -> u64 {
        let [base, bytes] = b.each([base, bytes])?;
        b.make(|f| f.stack_add(base, bytes))
    }

    fn springtail_build_poll(b) {
        b.run(|f| f.poll())
    }

    fn springtail_build_context_load(b, is_pinned: bool, index: u32) -> u64 {
        let word = context_word(is_pinned, index)?;
        b.make(|f| f.context_load(word))
    }

    fn springtail_build_context_store(b, value: u64, is_pinned: bool, index: u32) {
        let (value, word) = (b.value(value)?, context_word(is_pinned, index)?);
        b.run(|f| f.context_store(word, value))
    }

    fn springtail_build_call(b, function: u64, args: Array<u64>, count: usize) -> u64 {
        let args = b.values(&args, count)?;
        b.symbols.push(function);
        let results = b.run_in_module(|f, shared| shared.function(f.module(), function).map(|id| f.call(id, &args)))?;
        Ok(b.results_id(results))
    }

    fn springtail_build_call_indirect(b, signature: u64, address: u64, args: Array<u64>, count: usize) -> u64 {
        let (address, args) = (b.value(address)?, b.values(&args, count)?);
        let results = b.run_in_module(|f, shared| {
            shared.signature(f.module(), signature).map(|signature| f.call_indirect(signature, address, &args))
        })?;
        Ok(b.results_id(results))
    }

    fn springtail_build_tail_call(b, function: u64, args: Array<u64>, count: usize) {
        let args = b.values(&args, count)?;
        b.symbols.push(function);
        b.run_in_module(|f, shared| shared.function(f.module(), function).map(|id| f.tail_call(id, &args)))
    }

    fn springtail_build_tail_call_indirect(b, signature: u64, address: u64, args: Array<u64>, count: usize) {
        let (address, args) = (b.value(address)?, b.values(&args, count)?);
        b.run_in_module(|f, shared| {
            shared.signature(f.module(), signature).map(|signature| f.tail_call_indirect(signature, address, &args))
        })
    }

    fn springtail_build_jump(b, target: u64) {
        let (block, args) = b.target(target)?;
        b.run(|f| f.jump(block, &args))
    }

    fn springtail_build_branch(b, condition: u64, if_nonzero: u64, if_zero: u64) {
        let (condition, yes, no) = (b.value(condition)?, b.target(if_nonzero)?, b.target(if_zero)?);
        b.run(|f| f.branch(condition, yes.0, &yes.1, no.0, &no.1))
    }

    fn springtail_build_switch(b, operand: u64, otherwise: u64, keys: Array<i64>, targets: Array<u64>, count: usize) {
        let (operand, otherwise, keys) = (b.value(operand)?, b.target(otherwise)?, keys.get(count, "keys")?);
        let targets = targets.get(count, "targets")?.iter().map(|&id| b.target(id)).collect::<Result<Vec<_>>>()?;
        let cases = keys.iter().zip(&targets).map(|(&key, (block, args))| (key, (*block, &args[..])));
        b.run(|f| f.switch(operand, (otherwise.0, &otherwise.1), cases))
    }

    fn springtail_build_guard(b, guard: u64, holds: u64, invalid: u64) {
        let (holds, invalid) = (b.target(holds)?, b.target(invalid)?);
        b.symbols.push(guard);
        b.run_in_module(|f, shared| {
            shared.datum(f.module(), guard).map(|guard| f.guard(guard, holds.0, &holds.1, invalid.0, &invalid.1))
        })
    }

    fn springtail_build_return(b, results: Array<u64>, count: usize) {
        let results = b.values(&results, count)?;
        b.run(|f| f.ret(&results))
    }

    fn springtail_build_trap(b, reason: i32) {
        let reason = constants::trap(reason)?;
        b.run(|f| f.trap(reason))
    }

    fn springtail_build_throw(b, code: u64, value: u64) {
        let [code, value] = b.each([code, value])?;
        b.run(|f| f.throw(code, value))
    }

    fn springtail_build_rethrow(b, code: u64, value: u64) {
        let [code, value] = b.each([code, value])?;
        b.run(|f| f.rethrow(code, value))
    }
}
