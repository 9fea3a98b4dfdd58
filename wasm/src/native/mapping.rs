//! Maps, grows and unmaps the linear memory, as `memory.rs` draws it.

use springtail_ir::{ConvertOp, FunctionBuilder, Module, Type, Value};

use super::libc::require;
use super::system::Services;
use super::traps::{fail, message};
use crate::Error;
use crate::memory::{GUARD_SIZE, Memory, PAGE_SHIFT, PAGE_SIZE, limit_field, page_count, size_field};

/// How far from the base a memory with guard pages is reserved.
pub const GUARDED_SIZE: i64 = (1 << 32) + GUARD_SIZE as i64;

/// The size of the mapping of a memory that can grow to `limit` bytes.
fn mapping_size(b: &mut FunctionBuilder, memory: Memory, limit: Value) -> Value {
    if memory.has_guard {
        return b.word(PAGE_SIZE + GUARDED_SIZE);
    }
    let header = b.word(PAGE_SIZE);
    b.add(limit, header)
}

/// Maps the memory and gives its base, or ends the process. Where address space is short, a memory with
/// no guard pages settles for less room to grow.
pub fn map(b: &mut FunctionBuilder, system: &dyn Services, memory: Memory) -> Result<Value, Error> {
    let (attempt, refused, mapped, failed) =
        (b.block(&[Type::Word]), b.block(&[]), b.block(&[]), b.block(&[]));
    let (minimum, maximum) = (b.word(memory.minimum as i64), b.word(memory.maximum as i64));
    b.jump(attempt, &[maximum]);

    b.switch_to(attempt);
    let limit = b.block_param(attempt, 0);
    let (null, size) = (b.word(0), mapping_size(b, memory, limit));
    let (start, is_mapped) = system.reserve(b, size)?;
    b.branch(is_mapped, mapped, &[], if memory.has_guard { failed } else { refused }, &[]);

    if !memory.has_guard {
        b.switch_to(refused);
        let (room, one, whole_pages) = (b.sub(limit, minimum), b.word(1), b.word(-PAGE_SIZE));
        let half = b.ushr(room, one);
        let half = b.and(half, whole_pages);
        let (smaller, has_room) = (b.add(minimum, half), b.ne(room, null));
        b.branch(has_room, attempt, &[smaller], failed, &[]);
    }

    b.switch_to(failed);
    let text = message(b, "no_memory", "the system refused the address space for the linear memory")?;
    fail(b, system, text)?;

    b.switch_to(mapped);
    let (header, accessible) = (b.word(PAGE_SIZE), b.word(PAGE_SIZE + memory.minimum as i64));
    let is_open = system.open(b, start, accessible)?;
    require(b, is_open, failed, &[]);
    let (base, datum) = (b.add(start, header), b.address(memory.base));
    b.store(size_field(base), minimum);
    b.store(limit_field(base), limit);
    b.store(datum, base);
    Ok(base)
}

pub fn unmap(b: &mut FunctionBuilder, system: &dyn Services, memory: Memory) -> Result<(), Error> {
    let (base, header) = (memory.load_base(b), b.word(PAGE_SIZE));
    let limit = b.load(Type::Word, limit_field(base));
    let (start, size) = (b.sub(base, header), mapping_size(b, memory, limit));
    system.release(b, start, size)
}

/// Defines [`Memory::grow`], which gives the old number of pages, or -1.
pub fn define_grow(module: &mut Module, system: &dyn Services, memory: Memory) -> Result<(), Error> {
    let mut builder = module.build_function(memory.grow)?;
    let b = &mut builder;
    let (base, done, refusal) = (memory.load_base(b), b.block(&[Type::I32]), b.i32(-1));
    let (size, limit) = (b.load(Type::Word, size_field(base)), b.load(Type::Word, limit_field(base)));
    let (room, shift) = (b.sub(limit, size), b.word(PAGE_SHIFT));
    let (spare_pages, pages) = (b.ushr(room, shift), b.convert(ConvertOp::Zext, Type::Word, b.param(0)));
    let fits = b.ule(pages, spare_pages);
    require(b, fits, done, &[refusal]);

    // Windows fails on an empty range, and so does qemu.
    let old_pages = page_count(b, base);
    require(b, b.param(0), done, &[old_pages]);

    let (end, length) = (b.add(base, size), b.shl(pages, shift));
    let is_open = system.open(b, end, length)?;
    require(b, is_open, done, &[refusal]);

    let new_size = b.add(size, length);
    b.store(size_field(base), new_size);
    b.jump(done, &[old_pages]);

    b.switch_to(done);
    b.ret(&[b.block_param(done, 0)]);
    Ok(builder.finish()?)
}
