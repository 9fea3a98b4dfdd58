//! Building a frame and taking it down, with unwind steps that are right at every instruction.
//!
//! ```text
//!            | stack arguments |
//!   CFA ---> +-----------------+
//!            | x30             |
//!   x29 ---> | x29             |
//!            | saved d8..d15   |  each class in rising order, and neighbours in pairs
//!            | saved x19..x28  |
//!            | the rest        |
//!   sp ----> +-----------------+
//! ```
//!
//! A function that makes calls always unwinds from x29, so its callees need not describe the arguments that
//! they pop or add: once x29 and x30 are back, they unwind as leaves.
//!
//! Windows has an unwind code for each instruction of the prologue. Its codes pair only neighbouring
//! registers, and find the saved ones only if x29 is set after them.

use springtail_codegen::{CallSite, Reg, RegClass, RegSet, Rep, UnwindOp};

use super::{Code, guest};
use crate::immediate::{self, Constant};
use crate::registers::{FAR, FP, LR, SCRATCH, SP, dwarf};

const PAGE_SIZE: u32 = 4096;
/// The most pages that are probed without a loop.
const MOST_UNROLLED: u32 = 2;
/// The size of the saved x29 and x30.
const LINK_BYTES: i32 = 16;
const LINK: [u8; 2] = [FP, LR];
/// The furthest that loading a pair can move the stack pointer.
const MOST_POPPED_BY_PAIR: i32 = 496;

pub fn build(code: &mut Code) {
    if !code.frame.exists {
        return;
    }
    if code.frame.is_guest {
        return guest::build(code);
    }
    asm!(code; stp x29, x30, [sp, -16]!);
    set_cfa(code, SP, LINK_BYTES);
    for (register, offset) in LINK.into_iter().zip([-16, -8]) {
        code.unwind(UnwindOp::Saved { register: register.into(), offset });
    }

    let saved_bytes = code.frame.saved_bytes as i32;
    for save in saves(code.frame.saved) {
        // The first store makes room for them all.
        let mode = if save.offset == 0 { Mode::Before(-saved_bytes) } else { Mode::At(SP, save.offset) };
        code.push_u32(save.store(mode));
        if save.offset == 0 {
            set_cfa(code, SP, LINK_BYTES + saved_bytes);
        }
        for (reg, offset) in save.registers().zip([save.offset, save.offset + 8]) {
            code.unwind(UnwindOp::Saved { register: dwarf(reg), offset: offset - saved_bytes - LINK_BYTES });
        }
    }
    immediate::add(code, Rep::I64, FP, SP, saved_bytes.into());
    set_cfa(code, FP, LINK_BYTES);
    grow(code, code.frame.size - code.frame.saved_bytes);
}

/// Lowers the stack pointer, which has just been stored to. It leaves less than a page untouched, so that
/// the first store of a callee cannot skip a guard page either.
fn grow(code: &mut Code, bytes: u32) {
    let probe = |code: &mut Code| asm!(code; sub sp, sp, 1, lsl 12; str xzr, [sp]);
    let pages = bytes / PAGE_SIZE;
    if pages <= MOST_UNROLLED {
        (0..pages).for_each(|_| probe(code));
    } else {
        Constant::new(pages.into()).emit(code, SCRATCH);
        probe(code);
        asm!(code; sub x16, x16, 1; cbnz x16, -12);
    }
    move_stack(code, -((bytes % PAGE_SIZE) as i32));
}

pub fn move_stack(code: &mut Code, bytes: i32) {
    if bytes != 0 {
        immediate::add(code, Rep::I64, SP, SP, bytes.into());
    }
}

/// Takes the frame down, and has `depart` emit the return or jump. A tail call keeps or brings the stack
/// arguments of its `site`.
pub fn leave(code: &mut Code, site: Option<&CallSite>, depart: impl FnOnce(&mut Code)) {
    if !code.frame.exists {
        return depart(code);
    }
    let popped = code.frame.popped_bytes as i32 - site.map_or(0, |site| site.stack_bytes as i32);
    code.unwind(UnwindOp::Remember);
    match site {
        _ if code.frame.is_guest => guest::take_down(code),
        Some(site) if site.is_staged => unstage(code, site.stack_bytes, popped),
        _ => pop(code, popped),
    }
    depart(code);
    code.unwind(UnwindOp::Recall);
}

fn pop(code: &mut Code, popped: i32) {
    let has_only_saves = code.frame.size == code.frame.saved_bytes;
    restore(code, has_only_saves);
    if !has_only_saves {
        asm!(code; mov sp, x29);
    }
    let at_once = (LINK_BYTES + popped).min(MOST_POPPED_BY_PAIR);
    asm!(code; ldp x29, x30, [sp], at_once);
    link_restored(code, 0);
    move_stack(code, LINK_BYTES + popped - at_once);
}

/// Moves a tail call's arguments up from the bottom of the frame. They may land on the saved registers, x29
/// and x30 included, so all those are read first. They may land on themselves, so the highest goes first.
/// The stack pointer stays below both copies until the end.
fn unstage(code: &mut Code, bytes: u32, popped: i32) {
    restore(code, false);
    immediate::add(code, Rep::I64, SCRATCH, FP, (LINK_BYTES + popped).into());
    asm!(code; ldp x29, x30, [x29]);
    link_restored(code, code.frame.size as i32 + LINK_BYTES);
    for offset in (0..bytes).step_by(8).rev() {
        asm!(code; ldr X(FAR), [sp, CallSite::STAGING + offset]; str X(FAR), [XSP(SCRATCH), offset]);
    }
    asm!(code; mov sp, XSP(SCRATCH));
    set_cfa(code, SP, 0);
}

/// Reloads the saved registers. With `pops`, the stack pointer is at the lowest, and ends above them all.
fn restore(code: &mut Code, pops: bool) {
    let saved_bytes = code.frame.saved_bytes as i32;
    let mut saves = saves(code.frame.saved);
    let lowest = saves.next();
    for save in saves.chain(lowest) {
        let pops = pops && save.offset == 0;
        code.push_u32(save.load(if pops {
            Mode::After(saved_bytes)
        } else {
            Mode::At(FP, save.offset - saved_bytes)
        }));
        save.registers().for_each(|reg| code.unwind(UnwindOp::Restored(dwarf(reg))));
    }
}

fn link_restored(code: &mut Code, cfa_above_stack: i32) {
    set_cfa(code, SP, cfa_above_stack);
    LINK.into_iter().for_each(|register| code.unwind(UnwindOp::Restored(register.into())));
}

pub fn set_cfa(code: &mut Code, register: u8, offset: i32) {
    code.unwind(UnwindOp::Cfa { register: register.into(), offset });
}

/// One or two registers of a class, at an offset from the bottom of the saved ones.
#[derive(Clone, Copy)]
struct Save {
    first: Reg,
    second: Option<Reg>,
    offset: i32,
}

#[derive(Clone, Copy)]
enum Mode {
    At(u8, i32),
    /// At the stack pointer, once it has moved by this much.
    Before(i32),
    /// At the stack pointer, which then moves by this much.
    After(i32),
}

fn saves(mut registers: RegSet) -> impl Iterator<Item = Save> {
    let total = registers.len();
    std::iter::from_fn(move || {
        let (first, offset) = (registers.first()?, 8 * (total - registers.len()) as i32);
        registers -= first;
        let is_next = |second: &Reg| second.class() == first.class() && second.number() == first.number() + 1;
        let second = registers.first().filter(is_next).inspect(|&second| registers -= second);
        Some(Save { first, second, offset })
    })
}

impl Save {
    fn registers(self) -> impl Iterator<Item = Reg> {
        [self.first].into_iter().chain(self.second)
    }

    fn store(self, mode: Mode) -> u32 {
        let first = self.first.number();
        let word = match (self.second.map(Reg::number), mode) {
            (Some(second), Mode::At(base, offset)) => word!(stp X(first), X(second), [XSP(base), offset]),
            (Some(second), Mode::Before(step)) => word!(stp X(first), X(second), [sp, step]!),
            (Some(second), Mode::After(step)) => word!(stp X(first), X(second), [sp], step),
            (None, Mode::At(base, offset)) => word!(stur X(first), [XSP(base), offset]),
            (None, Mode::Before(step)) => word!(str X(first), [sp, step]!),
            (None, Mode::After(step)) => word!(str X(first), [sp], step),
        };
        match (self.first.class(), self.second) {
            (RegClass::Int, _) => word,
            (RegClass::Float, Some(_)) => word ^ word!(stp x0, x1, [x0]) ^ word!(stp d0, d1, [x0]),
            (RegClass::Float, None) => word ^ word!(stur x0, [x0]) ^ word!(stur d0, [x0]),
        }
    }

    /// One bit tells each of these loads from its store.
    fn load(self, mode: Mode) -> u32 {
        self.store(mode) | word!(ldur x0, [x0]) ^ word!(stur x0, [x0])
    }
}
