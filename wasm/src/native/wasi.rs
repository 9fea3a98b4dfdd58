//! The calls of WASI preview 1 that a program needs for its arguments, the three standard streams, clocks
//! and random bytes. It gets no files and no environment.
//!
//! Every pointer from the program is checked against the memory's size before it is used, and a bad one is
//! answered with `EFAULT`. The layouts and numbers are those of wasi-libc's `wasi/api.h`.

use springtail_ir::Type::{I32, I64, Word};
use springtail_ir::{
    Address, Block, ConvertOp, Data, FuncId, FunctionBuilder, Module, Offset, Scale, TrapCode, Type, Value,
};

use super::libc::{self, require};
use super::system::{Direction, Services};
use crate::Error;
use crate::instance::{Instance, define_data};
use crate::memory::{self, to_word};
use crate::sections::value_types;

const MODULE: &str = "wasi_snapshot_preview1";

const SUCCESS: i32 = 0;
pub const EAGAIN: i32 = 6;
pub const EBADF: i32 = 8;
const EFAULT: i32 = 21;
pub const EINTR: i32 = 27;
const EINVAL: i32 = 28;
const EIO: i32 = 29;
pub const ENOSPC: i32 = 51;
const ENOSYS: i32 = 52;
pub const EPIPE: i32 = 64;
const ESPIPE: i32 = 70;

const FILETYPE_CHARACTER_DEVICE: i64 = 2;
const RIGHTS_READ_WRITE: i64 = 1 << 1 | 1 << 6;

/// Writes a call's body, and gives its answer if nothing has failed.
type Body = fn(&mut Call) -> Result<i32, Error>;

/// Each call's name, parameters and body. All but `proc_exit` give an `i32`.
const CALLS: &[(&str, &[Type], Body)] = &[
    ("args_get", &[I32, I32], |call| call.args_get()),
    ("args_sizes_get", &[I32, I32], |call| call.args_sizes_get()),
    ("environ_get", &[I32, I32], |_| Ok(SUCCESS)),
    ("environ_sizes_get", &[I32, I32], |call| call.environ_sizes_get()),
    ("clock_time_get", &[I32, I64, I32], |call| call.clock_time_get()),
    ("fd_close", &[I32], |call| call.fd_close()),
    ("fd_fdstat_get", &[I32, I32], |call| call.fd_fdstat_get()),
    ("fd_prestat_get", &[I32, I32], |_| Ok(EBADF)),
    ("fd_read", &[I32, I32, I32, I32], |call| call.transfer(Direction::Read)),
    ("fd_seek", &[I32, I64, I32, I32], |call| call.require_stream().map(|_| ESPIPE)),
    ("fd_write", &[I32, I32, I32, I32], |call| call.transfer(Direction::Write)),
    ("proc_exit", &[I32], |call| call.proc_exit()),
    ("random_get", &[I32, I32], |call| call.random_get()),
];

/// Defines the native function `id` as the import at `index`.
pub fn define_import(
    module: &mut Module,
    instance: &Instance,
    index: usize,
    (from, name): (&str, &str),
    id: FuncId,
) -> Result<(), Error> {
    let refuse = |why: &str| {
        let message = format!("the import {from:?} {name:?} is not supported: {why}");
        Err(Error::unsupported(message, instance.sections.functions[index].offset))
    };
    let ty = instance.sections.function_type(index);
    let (params, results) = (value_types(ty.params()), value_types(ty.results()));
    let (expected, body): (&[Type], Body) = match CALLS.iter().find(|call| call.0 == name) {
        _ if from != MODULE => return refuse(&format!("only {MODULE:?} is provided")),
        Some(&(_, params, body)) => (params, body),
        None if name.starts_with("fd_") || name.starts_with("path_") => (&params, |_| Ok(ENOSYS)),
        None => return refuse("that WASI call is not provided"),
    };
    if params != expected || results != if name == "proc_exit" { &[][..] } else { &[I32] } {
        return refuse("its type is not the one that WASI gives it");
    }

    let mut b = module.build_function(id)?;
    let base = instance.memory.map(|memory| memory.load_base(&mut b));
    let mut call = Call { exit: b.block(&[I32]), b, base, system: instance.system };
    let answer = body(&mut call)?;
    let Call { mut b, exit, .. } = call;
    if !b.is_terminated() {
        let answer = b.i32(answer);
        b.jump(exit, &[answer]);
        b.switch_to(exit);
        b.ret(&[b.block_param(exit, 0)]);
    }
    Ok(b.finish()?)
}

/// Where `argc` and `argv` are kept.
fn argument_fields(b: &mut FunctionBuilder) -> Result<(Address, Address), Error> {
    let datum = define_data(b.module(), "arguments", Data::zeroed(Offset::words(2)))?;
    let argc = Address::new(b.address(datum));
    Ok((argc, argc.offset(Offset::words(1))))
}

pub fn keep_arguments(b: &mut FunctionBuilder, argc: Value, argv: Value) -> Result<(), Error> {
    let fields = argument_fields(b)?;
    b.store(fields.0, argc);
    b.store(fields.1, argv);
    Ok(())
}

/// The body of one call, while it is written.
struct Call<'m> {
    b: FunctionBuilder<'m>,
    base: Option<Value>,
    system: &'static dyn Services,
    /// Returns its parameter.
    exit: Block,
}

impl Call<'_> {
    /// Goes on if `condition` holds, and else answers `error`.
    fn require(&mut self, condition: Value, error: i32) {
        let error = self.b.i32(error);
        require(&mut self.b, condition, self.exit, &[error]);
    }

    /// The host's address of `length` bytes at `pointer`, both `i32`, if they are in the memory.
    fn range(&mut self, pointer: Value, length: Value) -> Value {
        let length = self.b.convert(ConvertOp::Zext, I64, length);
        self.wide_range(pointer, length)
    }

    fn wide_range(&mut self, pointer: Value, length: Value) -> Value {
        let (is_inside, base) = match self.base {
            Some(base) => (memory::contains(&mut self.b, base, pointer, length), base),
            None => (self.b.i32(0), self.b.word(0)),
        };
        self.require(is_inside, EFAULT);
        let offset = to_word(&mut self.b, pointer);
        self.b.add(base, offset)
    }

    /// The host's address of an array of `count` items.
    fn array(&mut self, pointer: Value, count: Value, item_size: i64) -> Value {
        let (count, item_size) = (self.b.convert(ConvertOp::Zext, I64, count), self.b.i64(item_size));
        let length = self.b.mul(count, item_size);
        self.wide_range(pointer, length)
    }

    /// The host's address of the `size` bytes that the parameter at `position` points to.
    fn output(&mut self, position: usize, size: i64) -> Value {
        let size = self.b.i64(size);
        self.wide_range(self.b.param(position), size)
    }

    /// Loops over the indices below `count`, with a total that starts at 0. All three are `i32`. The step
    /// takes the index as a `word`, the total, and a block to which it may take the total early.
    fn fold(
        &mut self,
        count: Value,
        step: impl FnOnce(&mut Self, Value, Value, Block) -> Result<Value, Error>,
    ) -> Result<Value, Error> {
        let b = &mut self.b;
        let (head, done, zero, one) = (b.block(&[I32, I32]), b.block(&[I32]), b.i32(0), b.i32(1));
        b.jump(head, &[zero, zero]);
        b.switch_to(head);
        let (index, total) = (b.block_param(head, 0), b.block_param(head, 1));
        let has_more = b.ult(index, count);
        require(b, has_more, done, &[total]);
        let wide_index = to_word(b, index);
        let total = step(self, wide_index, total, done)?;
        let next = self.b.add(index, one);
        self.b.jump(head, &[next, total]);
        self.b.switch_to(done);
        Ok(self.b.block_param(done, 0))
    }

    /// Goes on if the `word` that the system gave is not negative, and else answers with its error.
    fn require_success(&mut self, result: Value) -> Result<(), Error> {
        let b = &mut self.b;
        let (failed, next, zero) = (b.block(&[]), b.block(&[]), b.word(0));
        let is_good = b.sge(result, zero);
        b.branch(is_good, next, &[], failed, &[]);
        b.switch_to(failed);
        let (error, other) = (self.system.last_error(b)?, b.i32(EIO));
        let known: Vec<_> = self.system.errors().iter().map(|&(own, wasi)| (own, [b.i32(wasi)])).collect();
        b.switch(
            error,
            (self.exit, &[other]),
            known.iter().map(|(own, wasi)| (*own, (self.exit, &wasi[..]))),
        );
        b.switch_to(next);
        Ok(())
    }

    /// Goes on if the first parameter is a standard stream that the program has not closed. Gives the place
    /// of the `i32` that says whether it has.
    fn require_stream(&mut self) -> Result<Address, Error> {
        let (descriptor, count, zero) = (self.b.param(0), self.b.i32(3), self.b.i32(0));
        let is_standard = self.b.ult(descriptor, count);
        self.require(is_standard, EBADF);
        let b = &mut self.b;
        let flags = define_data(b.module(), "closed_streams", Data::zeroed(12))?;
        let flag = Address::new(b.address(flags)).index(to_word(b, descriptor), Scale::Four);
        let closed = b.load(I32, flag);
        let is_open = b.eq(closed, zero);
        self.require(is_open, EBADF);
        Ok(flag)
    }

    /// An argument's address, and its size with the NUL as an `i32`.
    fn argument(&mut self, index: Value) -> Result<(Value, Value), Error> {
        let b = &mut self.b;
        let (_, argv) = argument_fields(b)?;
        let argv = b.load(Word, argv);
        let text = b.load(Word, Address::new(argv).index(index, Scale::Word));
        let length = libc::STRLEN.call(b, &[text])?;
        let (length, one) = (b.convert(ConvertOp::Wrap, I32, length), b.i32(1));
        Ok((text, b.add(length, one)))
    }

    /// How many arguments there are, and the size of their text.
    fn argument_sizes(&mut self) -> Result<(Value, Value), Error> {
        let (argc, _) = argument_fields(&mut self.b)?;
        let count = self.b.load(I32, argc);
        let size = self.fold(count, |call, index, total, _| {
            let (_, size) = call.argument(index)?;
            Ok(call.b.add(total, size))
        })?;
        Ok((count, size))
    }

    fn give_sizes(&mut self, count: Value, size: Value) -> Result<i32, Error> {
        let (count_place, size_place) = (self.output(0, 4), self.output(1, 4));
        self.b.store(count_place, count);
        self.b.store(size_place, size);
        Ok(SUCCESS)
    }

    fn args_sizes_get(&mut self) -> Result<i32, Error> {
        let (count, size) = self.argument_sizes()?;
        self.give_sizes(count, size)
    }

    fn environ_sizes_get(&mut self) -> Result<i32, Error> {
        let zero = self.b.i32(0);
        self.give_sizes(zero, zero)
    }

    fn args_get(&mut self) -> Result<i32, Error> {
        let (count, size) = self.argument_sizes()?;
        let (pointers, buffer) = (self.array(self.b.param(0), count, 4), self.range(self.b.param(1), size));
        self.fold(count, |call, index, used, _| {
            let (text, size) = call.argument(index)?;
            let b = &mut call.b;
            let pointer = b.add(b.param(1), used);
            b.store(Address::new(pointers).index(index, Scale::Four), pointer);
            let (offset, zero, length) = (to_word(b, used), b.word(0), to_word(b, size));
            b.copy((buffer, offset), (text, zero), length);
            Ok(b.add(used, size))
        })?;
        Ok(SUCCESS)
    }

    fn clock_time_get(&mut self) -> Result<i32, Error> {
        let (clock, clock_count, place) = (self.b.param(0), self.b.i32(4), self.output(2, 8));
        let is_known = self.b.ult(clock, clock_count);
        self.require(is_known, EINVAL);
        let (time, status) = self.system.time(&mut self.b, clock)?;
        self.require_success(status)?;
        self.b.store(place, time);
        Ok(SUCCESS)
    }

    /// The process keeps its own descriptor, which a trap's message may need.
    fn fd_close(&mut self) -> Result<i32, Error> {
        let (flag, one) = (self.require_stream()?, self.b.i32(1));
        self.b.store(flag, one);
        Ok(SUCCESS)
    }

    /// The record is three `i64`s: the file's type with flags above it, its rights, and those inherited.
    fn fd_fdstat_get(&mut self) -> Result<i32, Error> {
        self.require_stream()?;
        let record = Address::new(self.output(1, 24));
        let (descriptor, b) = (self.b.param(0), &mut self.b);
        let is_terminal = self.system.is_terminal(b, descriptor)?;
        let [device, rights, zero] = [FILETYPE_CHARACTER_DEVICE, RIGHTS_READ_WRITE, 0].map(|n| b.i64(n));
        let file_type = b.select(is_terminal, device, zero);
        for (offset, value) in [(0, file_type), (8, rights), (16, zero)] {
            b.store(record.offset(offset), value);
        }
        Ok(SUCCESS)
    }

    /// `fd_read` and `fd_write`: moves the buffers in turn, until one falls short. An error after some
    /// progress is left for the next call to find. A read stops at its first bytes, so as not to wait for more.
    fn transfer(&mut self, direction: Direction) -> Result<i32, Error> {
        self.require_stream()?;
        let (descriptor, count) = (self.b.param(0), self.b.param(2));
        let (vectors, place) = (self.array(self.b.param(1), count, 8), self.output(3, 4));
        let total = self.fold(count, |call, index, total, done| {
            let vector = Address::new(vectors).index(index, Scale::Eight);
            let (pointer, length) = (call.b.load(I32, vector), call.b.load(I32, vector.offset(4)));
            let buffer = call.range(pointer, length);
            let b = &mut call.b;
            let (_, overflows) = b.uadd_overflow(total, length);
            let (zero, null, wide_length) = (b.i32(0), b.word(0), to_word(b, length));
            let fits = b.eq(overflows, zero);
            require(b, fits, done, &[total]);

            let moved = call.system.transfer(b, direction, descriptor, buffer, wide_length)?;
            let (is_good, is_first) = (b.sge(moved, null), b.eq(total, zero));
            let counts = b.or(is_good, is_first);
            require(b, counts, done, &[total]);
            call.require_success(moved)?;

            let b = &mut call.b;
            let moved = b.convert(ConvertOp::Wrap, I32, moved);
            let (total, goes_on) =
                (b.add(total, moved), b.eq(if direction == Direction::Read { zero } else { moved }, length));
            require(b, goes_on, done, &[total]);
            Ok(total)
        })?;
        self.b.store(place, total);
        Ok(SUCCESS)
    }

    fn proc_exit(&mut self) -> Result<i32, Error> {
        let status = self.b.param(0);
        libc::EXIT.call(&mut self.b, &[status])?;
        self.b.trap(TrapCode::Unreachable);
        Ok(SUCCESS)
    }

    /// Each round gets at least one byte, so there are no more rounds than bytes.
    fn random_get(&mut self) -> Result<i32, Error> {
        let length = self.b.param(1);
        let buffer = self.range(self.b.param(0), length);
        self.fold(length, |call, _, filled, done| {
            let b = &mut call.b;
            let missing = b.sub(length, filled);
            require(b, missing, done, &[filled]);
            let (offset, missing) = (to_word(b, filled), to_word(b, missing));
            let rest = b.add(buffer, offset);
            let added = call.system.random(b, rest, missing)?;
            call.require_success(added)?;
            let added = call.b.convert(ConvertOp::Wrap, I32, added);
            Ok(call.b.add(filled, added))
        })?;
        Ok(SUCCESS)
    }
}
