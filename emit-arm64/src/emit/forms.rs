//! The forms that may take several instructions.

use springtail_codegen::{Operands, Rep, ThreadAccess};
use springtail_ir::{AtomicOp, TrapCode};

use super::{Code, Span, moves, pairs, thread};
use crate::encode::{Arithmetic, Extend, Flags, Shift, ordered_size, with};
use crate::form::{Access, Base, Division, Form};
use crate::immediate;
use crate::registers::{SCRATCH, ZERO};

#[inline]
pub fn emit(code: &mut Code, form: Form, mut operands: Operands, thread_access: &ThreadAccess) {
    let operands = &mut operands;
    match form {
        Form::Single(template) => code.push_u32(template.fill(operands)),
        Form::Access(form) => access(code, form, operands),
        Form::Divide(division) => divide(code, division, numbers(operands)),
        Form::CheckedMultiply { rep, is_signed } => checked_multiply(code, rep, is_signed, numbers(operands)),
        Form::Popcnt(rep) => popcnt(code, rep, numbers(operands)),
        Form::Copysign(rep) => copysign(code, rep, numbers(operands)),
        Form::AtomicRmw(rep, op) => atomic_rmw(code, rep, op, numbers(operands)),
        Form::AtomicCas(rep) => atomic_cas(code, rep, numbers(operands)),
        Form::ThreadAddress(symbol) => {
            thread::thread_address(code, *thread_access, symbol, operands.reg().number())
        }
    }
}

#[inline]
fn numbers<const N: usize>(operands: &mut Operands) -> [u8; N] {
    std::array::from_fn(|_| operands.reg().number())
}

#[inline]
fn access(code: &mut Code, form: Access, operands: &mut Operands) {
    let Access { transfer, offset, .. } = form;
    let value = if form.stores_zero { ZERO } else { operands.reg().number() };
    let word = match form.base {
        Base::Slot(slot) => moves::reach_place(code, transfer, code.frame.slot(slot), offset),
        Base::Register => immediate::reach(code, transfer, operands.reg().number(), offset),
        Base::Indexed(extend, shift) => {
            let ([base, index], shift) = (numbers(operands), shift.into());
            if let Some(word) = transfer.indexed(extend, shift).filter(|_| offset == 0) {
                with(word, [0, base, index])
            } else {
                let add = match extend {
                    Extend::Whole => Arithmetic::Add.shifted(Rep::I64, Shift::Left, shift),
                    _ => Arithmetic::Add.extended(Rep::I64, extend, shift),
                };
                code.push_u32(with(add, [SCRATCH, base, index]));
                immediate::reach(code, transfer, SCRATCH, offset)
            }
        }
    };
    if form.is_trapping {
        code.trap_site(TrapCode::OutOfBounds);
        return code.push_u32(with(word, [value]));
    }
    pairs::push(code, with(word, [value]));
}

/// The processor never traps here, and gives `MIN` for `MIN / -1`, which makes that remainder 0.
fn divide(code: &mut Code, division: Division, [result, x, y]: [u8; 3]) {
    let rep = division.rep;
    if division.checks_zero {
        let trap = code.trap_label(TrapCode::DivideByZero);
        code.span(Span::Branch(word!(rep => cbz W(y), 0)), trap);
    }
    if division.checks_overflow {
        // If y is -1, then x - 1 overflows only for `MIN`.
        code.push_u32(word!(rep => cmn WSP(y), 1));
        code.push_u32(word!(rep => ccmp W(x), 1, 0, eq));
        let trap = code.trap_label(TrapCode::Overflow);
        code.span(Span::Branch(Flags::VS.branch()), trap);
    }
    let word = if division.is_signed { word!(rep => sdiv w0, w0, w0) } else { word!(rep => udiv w0, w0, w0) };
    if division.is_remainder {
        code.push_u32(with(word, [SCRATCH, x, y]));
        code.push_u32(word!(rep => msub W(result), W(SCRATCH), W(y), W(x)));
    } else {
        code.push_u32(with(word, [result, x, y]));
    }
}

fn checked_multiply(code: &mut Code, rep: Rep, is_signed: bool, [result, x, y]: [u8; 3]) {
    match (rep, is_signed) {
        (Rep::I32, true) => asm!(code; smull x16, W(x), W(y); mov W(result), w16; cmp x16, w16, sxtw),
        (Rep::I32, false) => asm!(code; umull x16, W(x), W(y); mov W(result), w16; cmp xzr, x16, lsr 32),
        (_, true) => asm!(code; smulh x16, X(x), X(y); mul X(result), X(x), X(y); cmp x16, X(result), asr 63),
        (_, false) => asm!(code; umulh x16, X(x), X(y); mul X(result), X(x), X(y); cmp x16, 0),
    }
}

fn popcnt(code: &mut Code, rep: Rep, [result, x]: [u8; 2]) {
    match rep {
        Rep::I32 => asm!(code; fmov s31, W(x)),
        _ => asm!(code; fmov d31, X(x)),
    }
    asm!(code; cnt v31.b8, v31.b8; addv b31, v31.b8; fmov W(result), s31);
}

/// Shifts the sign down, and inserts it with a shift back up.
fn copysign(code: &mut Code, rep: Rep, [result, x, y]: [u8; 3]) {
    let (extract, insert) = match rep {
        Rep::F32 => (word!(ushr v31.s2, V(y).s2, 31), word!(sli V(result).s2, v31.s2, 31)),
        _ => (word!(ushr d31, D(y), 63), word!(sli D(result), d31, 63)),
    };
    code.push_u32(extract);
    if result != x {
        moves::copy(code, rep, result, x);
    }
    code.push_u32(insert);
}

fn atomic_rmw(code: &mut Code, rep: Rep, op: AtomicOp, [old, address, operand]: [u8; 3]) {
    let change = match op {
        AtomicOp::Add => word!(rep => add w0, w0, w0),
        AtomicOp::Sub => word!(rep => sub w0, w0, w0),
        AtomicOp::And => word!(rep => and w0, w0, w0),
        AtomicOp::Or => word!(rep => orr w0, w0, w0),
        AtomicOp::Xor => word!(rep => eor w0, w0, w0),
        AtomicOp::Swap => return exclusive_loop(code, rep, old, address, &[], operand),
    };
    exclusive_loop(code, rep, old, address, &[with(change, [SCRATCH, old, operand])], SCRATCH);
}

fn atomic_cas(code: &mut Code, rep: Rep, [old, address, expected, new]: [u8; 4]) {
    exclusive_loop(code, rep, old, address, &[word!(rep => cmp W(old), W(expected)), word!(b.ne 12)], new);
}

/// Loads `old`, runs `body` and stores `new`, again and again until no other store has come between.
fn exclusive_loop(code: &mut Code, rep: Rep, old: u8, address: u8, body: &[u32], new: u8) {
    code.push_u32(word!(ldaxr W(old), [XSP(address)]) | ordered_size(rep));
    body.iter().for_each(|&word| code.push_u32(word));
    code.push_u32(word!(stlxr w17, W(new), [XSP(address)]) | ordered_size(rep));
    asm!(code; cbnz w17, -4 * (body.len() as i32 + 2));
}
