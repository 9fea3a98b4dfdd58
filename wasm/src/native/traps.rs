//! Traps that end the process.
//!
//! A trap is the IR's own, so a host that holds the trap table can tell its function and position. A linked
//! program has only `main`'s signal handler, which finds the reason in one of three ways. An explicit check
//! stores it just before trapping. A memory fault is out of bounds if its address lies in the memory's
//! reservation, and else the stack is exhausted. What is left is a division.

use springtail_ir::{
    Address, CallConv, ConvertOp, Data, DataId, DataItem, FuncId, FunctionBuilder, Linkage, Module, Offset,
    Signature, TrapCode, Type, Value,
};

use super::libc::{EXIT_AT_ONCE, SIGACTION, SIGALTSTACK, STRLEN, WRITE};
use super::mapping::GUARDED_SIZE;
use crate::Error;
use crate::instance::{Instance, define_data};

const STATUS: i32 = 70;
const SIGILL: i32 = 4;
const SIGBUS: i32 = 7;
const SIGFPE: i32 = 8;
const SIGSEGV: i32 = 11;
const SA_SIGINFO: i32 = 4;
const SA_ONSTACK: i32 = 0x0800_0000;
const SIGSET_SIZE: i32 = 128;
const SI_ADDR: Offset = Offset { words: 1, bytes: 8 };
const SIGNAL_STACK_SIZE: i32 = 64 << 10;

/// How the code of an instance traps.
pub struct Traps {
    /// An `i32`: the number of the reason plus 1, once a check has failed.
    reason: DataId,
}

impl Traps {
    pub fn declare(module: &mut Module) -> Result<Traps, Error> {
        Ok(Traps { reason: define_data(module, "trap_reason", Data::zeroed(4))? })
    }

    /// Ends the current block with a trap, and makes the block cold.
    pub fn raise(&self, b: &mut FunctionBuilder, code: TrapCode) {
        let (reason, number) = (b.address(self.reason), b.i32(code.number() as i32 + 1));
        b.store(reason, number);
        b.trap(code);
        if b.current_block() != springtail_ir::Block::ENTRY {
            b.set_cold(b.current_block());
        }
    }
}

/// The address of a line for [`fail`], in the datum `wasm.{name}_text`.
pub fn message(b: &mut FunctionBuilder, name: &str, text: &str) -> Result<Value, Error> {
    let data = Data::read_only([DataItem::Bytes(format!("error: {text}\n\0").into())]).align(1);
    let id = define_data(b.module(), &format!("{name}_text"), data)?;
    Ok(b.address(id))
}

/// Ends the block by printing a message and ending the process. It is safe in a signal handler.
pub fn fail(b: &mut FunctionBuilder, message: Value) -> Result<(), Error> {
    let (stderr, length, status) = (b.i32(2), STRLEN.call(b, &[message])?, b.i32(STATUS));
    WRITE.call(b, &[stderr, message, length])?;
    EXIT_AT_ONCE.call(b, &[status])?;
    b.trap(TrapCode::Unreachable);
    Ok(())
}

/// Installs the handler, on a stack of its own.
pub fn install_handler(b: &mut FunctionBuilder, instance: &Instance) -> Result<(), Error> {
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

fn define_handler(module: &mut Module, instance: &Instance) -> Result<FuncId, Error> {
    let signature = Signature::new(CallConv::C, &[Type::I32, Type::Word, Type::Word], &[]).nogc();
    let id = module.declare_function("wasm.on_signal", Linkage::Local, signature)?;
    let mut builder = module.build_function(id)?;
    let b = &mut builder;
    let (signal, info) = (b.param(0), b.param(1));
    let (fault, illegal, report) = (b.block(&[]), b.block(&[]), b.block(&[Type::Word]));
    let mut reasons = Vec::new();
    for &(code, name, text) in TrapCode::BUILT_IN {
        if !matches!(code, TrapCode::DivideByZero | TrapCode::Overflow) {
            reasons.push((code, [message(b, name, &format!("trap: {text}"))?]));
        }
    }
    b.switch(signal, (illegal, &[]), [SIGBUS, SIGSEGV].map(|signal| (signal.into(), (fault, &[][..]))));

    b.switch_to(fault);
    let exhausted = message(b, "exhausted", "trap: call stack exhausted")?;
    let out_of_bounds = reasons.iter().find(|reason| reason.0 == TrapCode::OutOfBounds);
    match instance.memory.filter(|memory| memory.has_guard).zip(out_of_bounds) {
        Some((memory, (_, out_of_bounds))) => {
            let (address, base) =
                (b.load(Type::Word, Address::new(info).offset(SI_ADDR)), memory.load_base(b));
            let distance = b.sub(address, base);
            let (distance, size) = (b.convert(ConvertOp::Zext, Type::I64, distance), b.i64(GUARDED_SIZE));
            let is_inside = b.ult(distance, size);
            b.branch(is_inside, report, out_of_bounds, report, &[exhausted]);
        }
        None => b.jump(report, &[exhausted]),
    }

    b.switch_to(illegal);
    let division = message(b, "division", "trap: integer divide by zero or overflow")?;
    let reason = b.address(instance.traps.reason);
    let reason = b.load(Type::I32, reason);
    let cases = reasons.iter().map(|(code, text)| (i64::from(code.number()) + 1, (report, &text[..])));
    b.switch(reason, (report, &[division]), cases);

    b.switch_to(report);
    fail(b, b.block_param(report, 0))?;
    builder.finish()?;
    Ok(id)
}
