//! Windows. Streams go through the system and not the C library, which would change the ends of lines.

use springtail_ir::Type::{I32, I64, Word};
use springtail_ir::{
    Address, ConvertOp, Data, DataItem, FuncId, FunctionBuilder, Linkage, Module, Offset, Scale, SlotData,
    Value,
};

use super::{Direction, Services};
use crate::Error;
use crate::instance::{Instance, define_data};
use crate::memory::to_word;
use crate::native::libc::{CFunction, c, require, stdcall};
use crate::native::traps::{Endings, write_handler};
use crate::native::wasi::{EBADF, EINTR, ENOSPC, EPIPE};

const ADD_HANDLER: CFunction = stdcall("AddVectoredExceptionHandler", &[I32, Word], &[Word]);
const COMMAND_LINE: CFunction = stdcall("GetCommandLineW", &[], &[Word]);
const CONSOLE_MODE: CFunction = stdcall("GetConsoleMode", &[Word, Word], &[I32]);
const COUNTER: CFunction = stdcall("QueryPerformanceCounter", &[Word], &[I32]);
const FIND_EXPORT: CFunction = stdcall("GetProcAddress", &[Word, Word], &[Word]);
const FREQUENCY: CFunction = stdcall("QueryPerformanceFrequency", &[Word], &[I32]);
const GUARANTEE_STACK: CFunction = stdcall("SetThreadStackGuarantee", &[Word], &[I32]);
const LAST_ERROR: CFunction = stdcall("GetLastError", &[], &[I32]);
const LOAD_LIBRARY: CFunction = stdcall("LoadLibraryA", &[Word], &[Word]);
const MALLOC: CFunction = c("malloc", &[Word], &[Word]);
const NARROW: CFunction =
    stdcall("WideCharToMultiByte", &[I32, I32, Word, I32, Word, I32, Word, Word], &[I32]);
const PROCESS_TIMES: CFunction = stdcall("GetProcessTimes", &[Word; 5], &[I32]);
const RANDOM: CFunction = c("rand_s", &[Word], &[I32]);
const READ_FILE: CFunction = stdcall("ReadFile", &[Word, Word, I32, Word, Word], &[I32]);
const STACK_LIMITS: CFunction = stdcall("GetCurrentThreadStackLimits", &[Word, Word], &[]);
const STANDARD_HANDLE: CFunction = stdcall("GetStdHandle", &[I32], &[Word]);
const SYSTEM_TIME: CFunction = stdcall("GetSystemTimePreciseAsFileTime", &[Word], &[]);
const THREAD_TIMES: CFunction = stdcall("GetThreadTimes", &[Word; 5], &[I32]);
const VIRTUAL_ALLOC: CFunction = stdcall("VirtualAlloc", &[Word, Word, I32, I32], &[Word]);
const VIRTUAL_FREE: CFunction = stdcall("VirtualFree", &[Word, Word, I32], &[I32]);
const VIRTUAL_PROTECT: CFunction = stdcall("VirtualProtect", &[Word, Word, I32, Word], &[I32]);
const WRITE_FILE: CFunction = stdcall("WriteFile", &[Word, Word, I32, Word, Word], &[I32]);

/// It is in `shell32.dll`, and is found at run time so that neither a linker nor a JIT needs that.
const SPLIT_COMMAND_LINE: CFunction = stdcall("CommandLineToArgvW", &[Word, Word], &[Word]);
const HANDLER: CFunction = stdcall("wasm.on_exception", &[Word], &[I32]);

const MEM_COMMIT: i32 = 0x1000;
const MEM_RESERVE: i32 = 0x2000;
const MEM_RELEASE: i32 = 0x8000;
const PAGE_NOACCESS: i32 = 1;
const PAGE_READWRITE: i32 = 4;
const PAGE_GUARD: i32 = 0x100;

/// An access violation and a stack overflow.
const MEMORY_FAULTS: [u32; 2] = [0xc000_0005, 0xc000_00fd];
/// An illegal instruction, a division by zero and one that overflows.
const OTHER_FAULTS: [u32; 3] = [0xc000_001d, 0xc000_0094, 0xc000_0095];
/// `ExceptionInformation[1]` of an `EXCEPTION_RECORD`.
const FAULT_ADDRESS: Offset = Offset { words: 4, bytes: 8 };
const EXCEPTION_CONTINUE_SEARCH: i32 = 0;
const HANDLER_STACK_SIZE: i32 = 64 << 10;

const CP_UTF8: i32 = 65001;
/// Output and errors follow, downwards.
const STD_INPUT_HANDLE: i32 = -10;
const ERROR_BROKEN_PIPE: i32 = 109;
const THIS_PROCESS: i64 = -1;
const THIS_THREAD: i64 = -2;
/// A `FILETIME` counts these nanoseconds, from 1601.
const TICK: i64 = 100;
const TICKS_BEFORE_1970: i64 = 116_444_736_000_000_000;

pub struct Windows;

impl Services for Windows {
    fn reserve(&self, b: &mut FunctionBuilder, size: Value) -> Result<(Value, Value), Error> {
        let (null, kind, protection) = (b.word(0), b.i32(MEM_RESERVE), b.i32(PAGE_NOACCESS));
        let start = VIRTUAL_ALLOC.call(b, &[null, size, kind, protection])?;
        Ok((start, b.ne(start, null)))
    }

    fn open(&self, b: &mut FunctionBuilder, start: Value, length: Value) -> Result<Value, Error> {
        let (null, kind, protection) = (b.word(0), b.i32(MEM_COMMIT), b.i32(PAGE_READWRITE));
        let opened = VIRTUAL_ALLOC.call(b, &[start, length, kind, protection])?;
        Ok(b.ne(opened, null))
    }

    fn release(&self, b: &mut FunctionBuilder, start: Value, _: Value) -> Result<(), Error> {
        let (whole, kind) = (b.word(0), b.i32(MEM_RELEASE));
        VIRTUAL_FREE.call(b, &[start, whole, kind]).map(drop)
    }

    fn install_handler(&self, b: &mut FunctionBuilder, instance: &Instance) -> Result<(), Error> {
        let handler = define_handler(b.module(), instance)?;
        let (size, place) = (b.i32(HANDLER_STACK_SIZE), cell(b));
        b.store(place, size);
        GUARANTEE_STACK.call(b, &[place])?;

        // Wine keeps that promise only if a guard page is there. On Windows the page is not committed yet, and
        // this does nothing.
        let unused = cell(b);
        STACK_LIMITS.call(b, &[place, unused])?;
        let (lowest, room) = (b.load(Word, place), b.word(HANDLER_STACK_SIZE.into()));
        let (guard, one, protection) = (b.add(lowest, room), b.word(1), b.i32(PAGE_READWRITE | PAGE_GUARD));
        VIRTUAL_PROTECT.call(b, &[guard, one, protection, unused])?;

        let (is_first, handler) = (b.i32(1), b.address(handler));
        ADD_HANDLER.call(b, &[is_first, handler]).map(drop)
    }

    /// Those of `main` have been through the local code page, so they serve only if memory runs out.
    fn arguments(&self, b: &mut FunctionBuilder, of_main: [Value; 2]) -> Result<[Value; 2], Error> {
        let (head, done, null, zero) = (b.block(&[I32]), b.block(&[I32, Word]), b.word(0), b.i32(0));
        let insist = |b: &mut FunctionBuilder, result: Value| {
            let is_good = b.ne(result, null);
            require(b, is_good, done, &of_main);
        };
        let (library, name) = (text(b, "shell32.dll")?, text(b, SPLIT_COMMAND_LINE.name)?);
        let library = LOAD_LIBRARY.call(b, &[library])?;
        let split = FIND_EXPORT.call(b, &[library, name])?;
        insist(b, split);
        let signature = b.module().intern_signature(SPLIT_COMMAND_LINE.signature())?;
        let (line, count) = (COMMAND_LINE.call(b, &[])?, cell(b));
        let argv = b.call_indirect(signature, split, &[line, count]).get(0).unwrap_or(Value::NONE);
        insist(b, argv);
        let argc = b.load(I32, count);
        b.jump(head, &[zero]);

        // Each pointer to wide text is replaced with one to narrow text.
        b.switch_to(head);
        let index = b.block_param(head, 0);
        let has_more = b.ult(index, argc);
        require(b, has_more, done, &[argc, argv]);
        let place = Address::new(argv).index(to_word(b, index), Scale::Word);
        let (wide, encoding, up_to_nul, one) = (b.load(Word, place), b.i32(CP_UTF8), b.i32(-1), b.i32(1));
        let size = NARROW.call(b, &[encoding, zero, wide, up_to_nul, null, zero, null, null])?;
        let wide_size = to_word(b, size);
        let narrow = MALLOC.call(b, &[wide_size])?;
        insist(b, narrow);
        NARROW.call(b, &[encoding, zero, wide, up_to_nul, narrow, size, null, null])?;
        b.store(place, narrow);
        let next = b.add(index, one);
        b.jump(head, &[next]);

        b.switch_to(done);
        Ok([0, 1].map(|position| b.block_param(done, position)))
    }

    fn transfer(
        &self,
        b: &mut FunctionBuilder,
        direction: Direction,
        descriptor: Value,
        buffer: Value,
        length: Value,
    ) -> Result<Value, Error> {
        let (done, failed, null, failure) = (b.block(&[Word]), b.block(&[]), b.word(0), b.word(-1));
        // An empty read would wait, and an empty write to a pipe can look like its end.
        let length = b.convert(ConvertOp::Wrap, I32, length);
        require(b, length, done, &[null]);
        let (handle, count) = (handle(b, descriptor)?, cell(b));
        let function = if direction == Direction::Read { READ_FILE } else { WRITE_FILE };
        let is_good = function.call(b, &[handle, buffer, length, count, null])?;
        require(b, is_good, failed, &[]);
        let count = b.load(I32, count);
        let count = to_word(b, count);
        b.jump(done, &[count]);

        b.switch_to(failed);
        if direction == Direction::Read {
            let (error, at_end) = (LAST_ERROR.call(b, &[])?, b.i32(ERROR_BROKEN_PIPE));
            let is_error = b.ne(error, at_end);
            require(b, is_error, done, &[null]);
        }
        b.jump(done, &[failure]);
        b.switch_to(done);
        Ok(b.block_param(done, 0))
    }

    fn is_terminal(&self, b: &mut FunctionBuilder, descriptor: Value) -> Result<Value, Error> {
        let (handle, mode) = (handle(b, descriptor)?, cell(b));
        CONSOLE_MODE.call(b, &[handle, mode])
    }

    /// None of these calls fails for the running process.
    fn time(&self, b: &mut FunctionBuilder, clock: Value) -> Result<(Value, Value), Error> {
        let ([real, steady, process, thread], done) = ([(); 4].map(|()| b.block(&[])), b.block(&[I64]));
        let ([first, second, unused], tick) = ([(); 3].map(|()| cell(b)), b.i64(TICK));
        b.switch(clock, (thread, &[]), (0..).zip([real, steady, process].map(|block| (block, &[][..]))));

        b.switch_to(real);
        SYSTEM_TIME.call(b, &[first])?;
        let (ticks, earlier) = (b.load(I64, first), b.i64(TICKS_BEFORE_1970));
        let ticks = b.sub(ticks, earlier);
        let time = b.mul(ticks, tick);
        b.jump(done, &[time]);

        // The seconds are scaled apart from the rest, so that nothing overflows.
        b.switch_to(steady);
        COUNTER.call(b, &[first])?;
        FREQUENCY.call(b, &[second])?;
        let (count, frequency, billion) = (b.load(I64, first), b.load(I64, second), b.i64(1_000_000_000));
        let (seconds, rest) = (b.udiv(count, frequency), b.urem(count, frequency));
        let (whole, rest) = (b.mul(seconds, billion), b.mul(rest, billion));
        let rest = b.udiv(rest, frequency);
        let time = b.add(whole, rest);
        b.jump(done, &[time]);

        for (block, times, handle) in
            [(process, PROCESS_TIMES, THIS_PROCESS), (thread, THREAD_TIMES, THIS_THREAD)]
        {
            b.switch_to(block);
            let handle = b.word(handle);
            times.call(b, &[handle, unused, unused, first, second])?;
            let (kernel, user) = (b.load(I64, first), b.load(I64, second));
            let ticks = b.add(kernel, user);
            let time = b.mul(ticks, tick);
            b.jump(done, &[time]);
        }
        b.switch_to(done);
        Ok((b.block_param(done, 0), b.word(0)))
    }

    fn random(&self, b: &mut FunctionBuilder, buffer: Value, length: Value) -> Result<Value, Error> {
        let (bits, zero, most, failure) = (cell(b), b.word(0), b.word(4), b.word(-1));
        let has_failed = RANDOM.call(b, &[bits])?;
        let is_short = b.ult(length, most);
        let length = b.select(is_short, length, most);
        b.copy((buffer, zero), (bits, zero), length);
        Ok(b.select(has_failed, failure, length))
    }

    fn last_error(&self, b: &mut FunctionBuilder) -> Result<Value, Error> {
        LAST_ERROR.call(b, &[])
    }

    fn errors(&self) -> &'static [(i64, i32)] {
        &[
            (5, EBADF),    // ERROR_ACCESS_DENIED
            (6, EBADF),    // ERROR_INVALID_HANDLE
            (39, ENOSPC),  // ERROR_HANDLE_DISK_FULL
            (109, EPIPE),  // ERROR_BROKEN_PIPE
            (112, ENOSPC), // ERROR_DISK_FULL
            (232, EPIPE),  // ERROR_NO_DATA
            (233, EPIPE),  // ERROR_PIPE_NOT_CONNECTED
            (995, EINTR),  // ERROR_OPERATION_ABORTED
        ]
    }
}

/// The address of eight new bytes of the frame, for the system to answer in.
fn cell(b: &mut FunctionBuilder) -> Value {
    let slot = b.slot(SlotData::new(8));
    b.slot_address(slot)
}

/// The address of a C string.
fn text(b: &mut FunctionBuilder, text: &str) -> Result<Value, Error> {
    let data = Data::read_only([DataItem::Bytes(format!("{text}\0").into())]).align(1);
    let id = define_data(b.module(), &format!("{text}_text"), data)?;
    Ok(b.address(id))
}

fn handle(b: &mut FunctionBuilder, descriptor: Value) -> Result<Value, Error> {
    let input = b.i32(STD_INPUT_HANDLE);
    let number = b.sub(input, descriptor);
    STANDARD_HANDLE.call(b, &[number])
}

/// A vectored handler gets the address of an `EXCEPTION_POINTERS`, which starts with that of the record.
fn define_handler(module: &mut Module, instance: &Instance) -> Result<FuncId, Error> {
    let id = module.declare_function(HANDLER.name, Linkage::Local, HANDLER.signature())?;
    let mut b = module.build_function(id)?;
    write_handler(&mut b, instance, |b, Endings { fault, illegal }| {
        let (record, other) = (b.load(Word, b.param(0)), b.block(&[]));
        let (code, address) =
            (b.load(I32, record), [b.load(Word, Address::new(record).offset(FAULT_ADDRESS))]);
        let faults = MEMORY_FAULTS.map(|code| (code, (fault, &address[..])));
        let cases = faults.into_iter().chain(OTHER_FAULTS.map(|code| (code, (illegal, &[][..]))));
        b.switch(code, (other, &[]), cases.map(|(code, edge)| (i64::from(code as i32), edge)));

        b.switch_to(other);
        let pass_on = b.i32(EXCEPTION_CONTINUE_SEARCH);
        b.ret(&[pass_on]);
    })?;
    b.finish()?;
    Ok(id)
}
