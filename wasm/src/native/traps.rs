//! Traps that end the process.
//!
//! A trap is the IR's own, so a host that holds the trap table can tell its function and position. A linked
//! program has only `main`'s handler, which finds the reason in one of three ways. An explicit check
//! stores it just before trapping. A memory fault is out of bounds if its address lies in the memory's
//! reservation, and else the stack is exhausted. What is left is a division.

use springtail_ir::{
    Block, ConvertOp, Data, DataId, DataItem, FunctionBuilder, Module, TrapCode, Type, Value,
};

use super::libc::{EXIT_AT_ONCE, STRLEN};
use super::mapping::GUARDED_SIZE;
use super::system::{Direction, Services};
use crate::instance::{Instance, define_data};
use crate::{Error, Mode};

const STATUS: i32 = 70;

/// How the code of an instance traps.
pub struct Traps {
    /// An `i32`: the number of the reason plus 1, once a check has failed. Guest code throws the reason instead.
    reason: Option<DataId>,
}

impl Traps {
    pub fn declare(module: &mut Module, mode: Mode) -> Result<Traps, Error> {
        let reason = (mode == Mode::Native).then(|| define_data(module, "trap_reason", Data::zeroed(4)));
        Ok(Traps { reason: reason.transpose()? })
    }

    /// Ends the current block with a trap, and makes the block cold.
    pub fn raise(&self, b: &mut FunctionBuilder, code: TrapCode) {
        if let Some(reason) = self.reason {
            let (reason, number) = (b.address(reason), b.i32(code.number() as i32 + 1));
            b.store(reason, number);
        }
        b.trap(code);
        if b.current_block() != Block::ENTRY {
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
pub fn fail(b: &mut FunctionBuilder, system: &dyn Services, message: Value) -> Result<(), Error> {
    let (stderr, length, status) = (b.i32(2), STRLEN.call(b, &[message])?, b.i32(STATUS));
    system.transfer(b, Direction::Write, stderr, message, length)?;
    EXIT_AT_ONCE.call(b, &[status])?;
    b.trap(TrapCode::Unreachable);
    Ok(())
}

/// Where a handler goes to end the process.
pub struct Endings {
    /// After a fault in memory. It takes the address.
    pub fault: Block,
    /// After an illegal instruction or an arithmetic exception.
    pub illegal: Block,
}

/// Writes the part of a handler that is the same on every system. `start` ends the current block.
pub fn write_handler(
    b: &mut FunctionBuilder,
    instance: &Instance,
    start: impl FnOnce(&mut FunctionBuilder, Endings),
) -> Result<(), Error> {
    let (fault, illegal, report) = (b.block(&[Type::Word]), b.block(&[]), b.block(&[Type::Word]));
    let mut reasons = Vec::new();
    for &(code, name, text) in TrapCode::BUILT_IN {
        if !matches!(code, TrapCode::DivideByZero | TrapCode::Overflow) {
            reasons.push((code, [message(b, name, &format!("trap: {text}"))?]));
        }
    }
    start(b, Endings { fault, illegal });

    b.switch_to(fault);
    let exhausted = message(b, "exhausted", "trap: call stack exhausted")?;
    let out_of_bounds = reasons.iter().find(|reason| reason.0 == TrapCode::OutOfBounds);
    match instance.memory.filter(|memory| memory.has_guard).zip(out_of_bounds) {
        Some((memory, (_, out_of_bounds))) => {
            let (address, base) = (b.block_param(fault, 0), memory.load_base(b));
            let distance = b.sub(address, base);
            let (distance, size) = (b.convert(ConvertOp::Zext, Type::I64, distance), b.i64(GUARDED_SIZE));
            let is_inside = b.ult(distance, size);
            b.branch(is_inside, report, out_of_bounds, report, &[exhausted]);
        }
        None => b.jump(report, &[exhausted]),
    }

    b.switch_to(illegal);
    let division = message(b, "division", "trap: integer divide by zero or overflow")?;
    let reason = b.address(instance.traps.reason.expect("only native code has a handler"));
    let reason = b.load(Type::I32, reason);
    let cases = reasons.iter().map(|(code, text)| (i64::from(code.number()) + 1, (report, &text[..])));
    b.switch(reason, (report, &[division]), cases);

    b.switch_to(report);
    fail(b, instance.system, b.block_param(report, 0))
}
