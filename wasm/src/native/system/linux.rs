//! Linux. Every constant and layout here is the same on x86-64, x86-32 and arm64.

use springtail_ir::Type::{I32, I64, Word};
use springtail_ir::{
    Address, ConvertOp, Data, DataItem, FuncId, FunctionBuilder, Linkage, Module, Offset, SlotData, Value,
};

use super::{Direction, Services};
use crate::Error;
use crate::instance::{Instance, define_data};
use crate::native::libc::{CFunction, c};
use crate::native::traps::{Endings, write_handler};
use crate::native::wasi::{EAGAIN, EBADF, EINTR, ENOSPC, EPIPE};

const CLOCK_GETTIME: CFunction = c("clock_gettime", &[I32, Word], &[I32]);
const ERRNO_LOCATION: CFunction = c("__errno_location", &[], &[Word]);
const GETRANDOM: CFunction = c("getrandom", &[Word, Word, I32], &[Word]);
const ISATTY: CFunction = c("isatty", &[I32], &[I32]);
const MMAP: CFunction = c("mmap", &[Word, Word, I32, I32, I32, Word], &[Word]);
const MPROTECT: CFunction = c("mprotect", &[Word, Word, I32], &[I32]);
const MUNMAP: CFunction = c("munmap", &[Word, Word], &[I32]);
const READ: CFunction = c("read", &[I32, Word, Word], &[Word]);
const SIGACTION: CFunction = c("sigaction", &[I32, Word, Word], &[I32]);
const SIGALTSTACK: CFunction = c("sigaltstack", &[Word, Word], &[I32]);
const WRITE: CFunction = c("write", &[I32, Word, Word], &[Word]);

const HANDLER: CFunction = c("wasm.on_signal", &[I32, Word, Word], &[]);

const PROT_NONE: i32 = 0;
const PROT_READ_WRITE: i32 = 3;
const MAP_PRIVATE_ANONYMOUS_NORESERVE: i32 = 0x4022;

const SIGILL: i32 = 4;
const SIGBUS: i32 = 7;
const SIGFPE: i32 = 8;
const SIGSEGV: i32 = 11;
const SA_SIGINFO: i32 = 4;
const SA_ONSTACK: i32 = 0x0800_0000;
const SIGSET_SIZE: i32 = 128;
const SI_ADDR: Offset = Offset { words: 1, bytes: 8 };
const SIGNAL_STACK_SIZE: i32 = 64 << 10;

pub struct Linux;

impl Services for Linux {
    fn reserve(&self, b: &mut FunctionBuilder, size: Value) -> Result<(Value, Value), Error> {
        let (null, map_failed) = (b.word(0), b.word(-1));
        let [protection, flags, file] = [PROT_NONE, MAP_PRIVATE_ANONYMOUS_NORESERVE, -1].map(|n| b.i32(n));
        let start = MMAP.call(b, &[null, size, protection, flags, file, null])?;
        Ok((start, b.ne(start, map_failed)))
    }

    fn open(&self, b: &mut FunctionBuilder, start: Value, length: Value) -> Result<Value, Error> {
        let (protection, zero) = (b.i32(PROT_READ_WRITE), b.i32(0));
        let status = MPROTECT.call(b, &[start, length, protection])?;
        Ok(b.eq(status, zero))
    }

    fn release(&self, b: &mut FunctionBuilder, start: Value, size: Value) -> Result<(), Error> {
        MUNMAP.call(b, &[start, size]).map(drop)
    }

    fn install_handler(&self, b: &mut FunctionBuilder, instance: &Instance) -> Result<(), Error> {
        let module = b.module();
        let handler = define_handler(module, instance)?;
        let room = define_data(module, "signal_stack_room", Data::zeroed(SIGNAL_STACK_SIZE).align(16))?;
        // `stack_t`: the base, the flags and the size.
        let stack = [
            DataItem::Address(room.into(), Offset::ZERO),
            DataItem::Word(0),
            DataItem::Word(SIGNAL_STACK_SIZE.into()),
        ];
        let stack = define_data(module, "signal_stack", Data::read_only(stack))?;
        // `struct sigaction`: the handler, the mask, the flags and the restorer.
        let action = [
            DataItem::Address(handler.into(), Offset::ZERO),
            DataItem::Zero(SIGSET_SIZE.into()),
            DataItem::Word((SA_SIGINFO | SA_ONSTACK).into()),
            DataItem::Word(0),
        ];
        let action = define_data(module, "signal_action", Data::read_only(action))?;

        let (stack, action, null) = (b.address(stack), b.address(action), b.word(0));
        SIGALTSTACK.call(b, &[stack, null])?;
        for signal in [SIGILL, SIGBUS, SIGFPE, SIGSEGV] {
            let signal = b.i32(signal);
            SIGACTION.call(b, &[signal, action, null])?;
        }
        Ok(())
    }

    fn arguments(&self, _: &mut FunctionBuilder, of_main: [Value; 2]) -> Result<[Value; 2], Error> {
        Ok(of_main)
    }

    fn transfer(
        &self,
        b: &mut FunctionBuilder,
        direction: Direction,
        descriptor: Value,
        buffer: Value,
        length: Value,
    ) -> Result<Value, Error> {
        if direction == Direction::Read { READ } else { WRITE }.call(b, &[descriptor, buffer, length])
    }

    fn is_terminal(&self, b: &mut FunctionBuilder, descriptor: Value) -> Result<Value, Error> {
        ISATTY.call(b, &[descriptor])
    }

    /// WASI's four clocks have the numbers of Linux's.
    fn time(&self, b: &mut FunctionBuilder, clock: Value) -> Result<(Value, Value), Error> {
        let slot = b.slot(SlotData::new(Offset::words(2)));
        let (timespec, zero) = (b.slot_address(slot), b.word(0));
        let fields = [0, 1].map(|field| Address::new(timespec).offset(Offset::words(field)));
        fields.into_iter().for_each(|field| b.store(field, zero));
        let status = CLOCK_GETTIME.call(b, &[clock, timespec])?;
        let [seconds, nanoseconds] = fields.map(|field| {
            let value = b.load(Word, field);
            b.convert(ConvertOp::Zext, I64, value)
        });
        let billion = b.i64(1_000_000_000);
        let whole = b.mul(seconds, billion);
        Ok((b.add(whole, nanoseconds), b.convert(ConvertOp::Sext, Word, status)))
    }

    fn random(&self, b: &mut FunctionBuilder, buffer: Value, length: Value) -> Result<Value, Error> {
        let flags = b.i32(0);
        GETRANDOM.call(b, &[buffer, length, flags])
    }

    fn last_error(&self, b: &mut FunctionBuilder) -> Result<Value, Error> {
        let location = ERRNO_LOCATION.call(b, &[])?;
        Ok(b.load(I32, location))
    }

    fn errors(&self) -> &'static [(i64, i32)] {
        &[(4, EINTR), (9, EBADF), (11, EAGAIN), (28, ENOSPC), (32, EPIPE)]
    }
}

fn define_handler(module: &mut Module, instance: &Instance) -> Result<FuncId, Error> {
    let id = module.declare_function(HANDLER.name, Linkage::Local, HANDLER.signature())?;
    let mut b = module.build_function(id)?;
    write_handler(&mut b, instance, |b, Endings { fault, illegal }| {
        let address = [b.load(Word, Address::new(b.param(1)).offset(SI_ADDR))];
        let faults = [SIGBUS, SIGSEGV].map(|signal| (signal.into(), (fault, &address[..])));
        b.switch(b.param(0), (illegal, &[]), faults);
    })?;
    b.finish()?;
    Ok(id)
}
