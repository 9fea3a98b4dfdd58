//! The layout of the linear memory, and the checks on it.
//!
//! Instantiation reserves all the address space that the memory may need, so the base never changes:
//!
//! ```text
//! | header page: ..., limit, size | accessible: `size` bytes | no access, up to `limit` | guard |
//!                                 ^ base
//! ```
//!
//! The size lies beside the base, so that a bounds check needs no second address. With guard pages the
//! reservation covers every 32-bit address plus any offset below [`GUARD_SIZE`], and such an access needs no
//! check at all.

use springtail_ir::{
    AccessFlags, Address, CallConv, ConvertOp, Data, DataId, FuncId, FunctionBuilder, Linkage, Module,
    Offset, Signature, Type, Value, WordSize,
};

use crate::instance::{SIZE_CLASS, define_data};
use crate::sections::Limits;
use crate::{Error, Mode, Options};

pub const PAGE_SHIFT: i64 = 16;
pub const PAGE_SIZE: i64 = 1 << PAGE_SHIFT;
pub const GUARD_SIZE: u64 = 32 << 20;
/// The most that a 32-bit process gives to a memory: 1 GiB.
const MAX_PAGES_ON_32_BITS: u64 = 1 << 14;

#[derive(Clone, Copy)]
pub struct Memory {
    /// Holds the base.
    pub base: DataId,
    /// `tail (pages: i32) -> i32`, for `memory.grow`.
    pub grow: FuncId,
    /// The size in bytes at the start, and so the least.
    pub minimum: u64,
    /// The most bytes that it can grow to.
    pub maximum: u64,
    pub has_guard: bool,
}

impl Memory {
    pub fn declare(module: &mut Module, limits: Limits, options: Options) -> Result<Memory, Error> {
        let is_wide = options.word_size == WordSize::Bits64;
        let maximum = if is_wide { limits.maximum } else { limits.maximum.min(MAX_PAGES_ON_32_BITS) };
        if limits.minimum > maximum {
            let message = format!("on a 32-bit target a memory has at most {MAX_PAGES_ON_32_BITS} pages");
            return Err(Error::unsupported(message, limits.offset));
        }
        let signature = Signature::new(CallConv::Tail, &[Type::I32], &[Type::I32]).nogc();
        Ok(Memory {
            base: define_data(module, "memory_base", Data::zeroed(Offset::words(1)))?,
            grow: module.declare_function("wasm.memory_grow", Linkage::Local, signature)?,
            minimum: limits.minimum << PAGE_SHIFT,
            maximum: maximum << PAGE_SHIFT,
            has_guard: is_wide && !options.explicit_bounds && options.mode == Mode::Native,
        })
    }

    /// Loads the base, in a function that starts after instantiation has set it.
    pub fn load_base(self, b: &mut FunctionBuilder) -> Value {
        let datum = b.address(self.base);
        b.load(Type::Word, Address::new(datum).flags(AccessFlags::READONLY))
    }
}

/// Where the present size in bytes is, as a `word`.
pub fn size_field(base: Value) -> Address {
    Address::new(base).offset(Offset::words(-1)).alias(SIZE_CLASS)
}

/// Where the greatest size that the reservation allows is, as a `word`.
pub fn limit_field(base: Value) -> Address {
    Address::new(base).offset(Offset::words(-2))
}

/// The present size in pages, as an `i32`.
pub fn page_count(b: &mut FunctionBuilder, base: Value) -> Value {
    let (size, shift) = (b.load(Type::Word, size_field(base)), b.word(PAGE_SHIFT));
    let pages = b.ushr(size, shift);
    b.convert(ConvertOp::Wrap, Type::I32, pages)
}

/// Whether `length` bytes at `address` lie in the memory. The address is an `i32`, and the length an `i64`
/// small enough that their sum cannot wrap.
pub fn contains(b: &mut FunctionBuilder, base: Value, address: Value, length: Value) -> Value {
    let start = b.convert(ConvertOp::Zext, Type::I64, address);
    let end = b.add(start, length);
    let size = b.load(Type::Word, size_field(base));
    let size = b.convert(ConvertOp::Zext, Type::I64, size);
    b.ule(end, size)
}

/// An `i32` address or length as a `word`.
pub fn to_word(b: &mut FunctionBuilder, value: Value) -> Value {
    b.convert(ConvertOp::Zext, Type::Word, value)
}
