//! The frames, tests and stub calls of `guest` functions. x29 holds the context.
//!
//! ```text
//!   CFA ---> +-----------+
//!   base --> | x30       |
//!            | the rest  |
//!   sp ----> +-----------+
//! ```

use springtail_codegen::{CallSite, GuestStep, Rep, UnwindOp};

use super::frame::{move_stack, set_cfa};
use super::{Code, Span, moves};
use crate::encode::{Flags, Transfer, with};
use crate::immediate::Constant;
use crate::registers::{CALLEE, FAR, FP, LEAST_FRAME, LR, SCRATCH, SP, STACK_BYTES};

/// One store both saves x30 and takes the first 16 bytes.
fn push_link(code: &mut Code) {
    asm!(code; stp xzr, x30, [sp, -16]!);
    set_cfa(code, SP, 16);
    code.unwind(UnwindOp::Saved { register: LR.into(), offset: -8 });
}

fn pop_link(code: &mut Code) {
    asm!(code; ldp xzr, x30, [sp], 16);
    note_leaf(code);
}

fn note_leaf(code: &mut Code) {
    set_cfa(code, SP, 0);
    code.unwind(UnwindOp::Restored(LR.into()));
}

/// Moves the stack pointer in one instruction, so that one unwind step is enough.
fn move_to_depth(code: &mut Code, by: i32, depth: i32) {
    if by.unsigned_abs() >= 1 << 12 {
        Constant::new(i64::from(by) as u64).emit(code, FAR);
        asm!(code; add sp, sp, x17);
    } else {
        move_stack(code, by);
    }
    if by != 0 {
        set_cfa(code, SP, depth);
    }
}

pub fn build(code: &mut Code) {
    let rest = (code.frame.size - LEAST_FRAME) as i32;
    push_link(code);
    move_to_depth(code, -rest, rest + 16);
}

pub fn take_down(code: &mut Code) {
    move_to_depth(code, (code.frame.size - LEAST_FRAME) as i32, 16);
    pop_link(code);
}

fn access(code: &mut Code, transfer: Transfer, field: i32) {
    let word = transfer.offset(field.into()).expect("the context's fields are near its start");
    code.push_u32(with(word, [SCRATCH, FP]));
}

fn load(code: &mut Code, field: i32) {
    access(code, Transfer::load(Rep::I64, None), field);
}

/// Has a stub call a native function on the thread's own stack.
pub fn call_through(code: &mut Code, stub: i32, site: &CallSite) {
    if let Some(symbol) = site.target {
        moves::symbol_address(code, CALLEE, symbol);
    }
    Constant::new(site.stack_bytes.into()).emit(code, STACK_BYTES);
    load(code, stub);
    asm!(code; blr x16);
}

pub fn step(code: &mut Code, step: GuestStep) {
    match step {
        GuestStep::CheckStack { limit, excess, slow } => {
            load(code, limit);
            if excess > 0 {
                Constant::new(excess.into()).emit(code, FAR);
                // A spoiled limit carries, and then stays as high as can be.
                asm!(code; adds x16, x16, x17; csinv x16, x16, xzr, cc);
            }
            asm!(code; cmp sp, x16);
            code.span(Span::Branch(Flags::LO.branch()), slow);
        }
        GuestStep::CountDown { counter, slow } => {
            load(code, counter);
            asm!(code; subs x16, x16, 1);
            access(code, Transfer::store(Rep::I64, None), counter);
            code.span(Span::Branch(Flags::LE.branch()), slow);
        }
        GuestStep::IfSpoiled { limit, slow } => {
            load(code, limit);
            asm!(code; cmn x16, 1);
            code.span(Span::Branch(Flags::EQ.branch()), slow);
        }
        GuestStep::IfSet { flag, slow } => {
            load(code, flag);
            code.span(Span::Branch(word!(cbnz x16, 0)), slow);
        }
        GuestStep::CallStub { stub, is_before_frame, returned } => {
            let has_frame = code.frame.exists && !is_before_frame;
            if !has_frame {
                note_leaf(code);
                push_link(code);
            }
            load(code, stub);
            asm!(code; blr x16);
            code.bind(returned);
            if !has_frame {
                pop_link(code);
            }
        }
        GuestStep::LeaveStack { keep, top } => {
            asm!(code; mov XSP(keep.number()), sp);
            set_cfa(code, keep.number(), code.frame.size as i32 + 8);
            load(code, top);
            asm!(code; mov sp, x16);
        }
        GuestStep::RejoinStack { keep } => {
            asm!(code; mov sp, XSP(keep.number()));
            set_cfa(code, SP, code.frame.size as i32 + 8);
        }
        GuestStep::Address { to, label } => code.span(Span::Address(to.number()), label),
    }
}
