//! Moves between registers and the frame, and of constants. None changes the flags or v31.

use springtail_codegen::{Place, Reg, RelocationKind, Rep, Source, SymbolRef};

use super::{Code, Pool, Span, pairs};
use crate::encode::{Transfer, as_integer, size, with};
use crate::immediate::{self, Constant};
use crate::registers::{FP, SCRATCH, SP, ZERO};

/// The most instructions that make a float's bits in an integer register. Any other float is a literal.
const LONGEST_FLOAT: usize = 2;

#[inline]
pub fn mov(code: &mut Code, pool: &mut Pool, rep: Rep, to: Place, from: Source) {
    let (rep, register) = match (to, from) {
        (Place::Reg(to), _) => return to_register(code, pool, rep, to.number(), from),
        (_, Source::Place(Place::Reg(from))) => (rep, from.number()),
        (_, Source::Bits(0)) => (as_integer(rep), ZERO),
        _ => {
            to_register(code, pool, as_integer(rep), SCRATCH, from);
            (as_integer(rep), SCRATCH)
        }
    };
    transfer(code, Transfer::store(rep, None), register, to);
}

#[inline]
fn to_register(code: &mut Code, pool: &mut Pool, rep: Rep, to: u8, from: Source) {
    match from {
        Source::Place(Place::Reg(from)) => copy(code, rep, to, from.number()),
        Source::Place(from) => transfer(code, Transfer::load(rep, None), to, from),
        Source::Bits(bits) if rep.is_float() => float(code, pool, rep, to, bits),
        Source::Bits(bits) => Constant::new(bits).emit(code, to),
        Source::Symbol(symbol) => symbol_address(code, to, symbol),
        Source::Address(place) => {
            let (base, offset) = nearer_base(code, place, 0);
            immediate::add(code, Rep::I64, to, base, offset);
        }
    }
}

#[inline]
pub fn copy(code: &mut Code, rep: Rep, to: u8, from: u8) {
    if rep.is_float() {
        asm!(code; fmov D(to), D(from));
    } else {
        code.push_u32(word!(rep => orr W(to), wzr, W(from)));
    }
}

pub fn swap(code: &mut Code, first: Reg, second: Reg) {
    let (first, second) = (first.number(), second.number());
    for (to, from) in [(SCRATCH, first), (first, second), (second, SCRATCH)] {
        copy(code, Rep::I64, to, from);
    }
}

fn float(code: &mut Code, pool: &mut Pool, rep: Rep, to: u8, bits: u64) {
    if let Some(word) = immediate::float(rep, bits) {
        return code.push_u32(with(word, [to]));
    }
    let constant = Constant::new(bits);
    if constant.length() <= LONGEST_FLOAT {
        constant.emit(code, SCRATCH);
        code.push_u32(word!(rep => fmov S(to), W(SCRATCH)) | size(as_integer(rep)));
    } else {
        let label = pool.literal(code, bits);
        code.span(Span::Literal(to), label);
    }
}

pub fn symbol_address(code: &mut Code, to: u8, symbol: SymbolRef) {
    use RelocationKind::*;
    let (page, offset, second) = match symbol.through_got {
        true => (GotPage21, GotPageOffset12, word!(ldr x0, [x0])),
        false => (Page21, PageOffset12, word!(add x0, x0, 0)),
    };
    code.relocate(page, symbol.target, 0);
    asm!(code; adrp X(to), 0);
    code.relocate(offset, symbol.target, 0);
    code.push_u32(with(second, [to, to]));
}

#[inline]
fn transfer(code: &mut Code, transfer: Transfer, register: u8, place: Place) {
    let word = reach_place(code, transfer, place, 0);
    pairs::push(code, with(word, [register]));
}

/// [`immediate::reach`], for an offset into a place. Offsets go much further up than down, so most of a
/// frame is reached from the stack pointer.
#[inline]
pub fn reach_place(code: &mut Code, transfer: Transfer, place: Place, offset: i64) -> u32 {
    let reaches = |(base, offset)| Some(with(transfer.offset(offset)?, [0, base]));
    let [own, other] = bases(code, place, offset);
    reaches(own).or_else(|| reaches(other)).unwrap_or_else(|| {
        let (base, offset) = nearer_base(code, place, offset);
        immediate::reach(code, transfer, base, offset)
    })
}

/// An offset into a place, as one from the place's own register, and as one from the stack pointer if that
/// is a known distance away.
#[inline]
fn bases(code: &Code, place: Place, offset: i64) -> [(u8, i64); 2] {
    match place {
        Place::Frame(start) if code.frame.is_guest => [(FP, offset.wrapping_add(start.into())); 2],
        Place::Frame(start) => {
            let offset = offset.wrapping_add(start.into());
            [(FP, offset), (SP, offset.wrapping_add(code.frame.size.into()))]
        }
        Place::Outgoing(start) => [(SP, offset.wrapping_add(start.into())); 2],
        Place::Reg(_) => unreachable!("a register is not memory"),
    }
}

fn nearer_base(code: &Code, place: Place, offset: i64) -> (u8, i64) {
    let [own, other] = bases(code, place, offset);
    if other.1.unsigned_abs() < own.1.unsigned_abs() { other } else { own }
}
