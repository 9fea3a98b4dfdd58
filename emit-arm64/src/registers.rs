//! The registers and the calling conventions.
//!
//! | Registers | Use |
//! | --- | --- |
//! | x0 to x7, v0 to v7 | Arguments. `c` returns in x0, x1 and v0 to v3, and `tail` in all that take arguments. |
//! | x8 to x11 | More `tail` arguments. x8 holds the address for a `c` result in memory. |
//! | x12 to x15, v16 to v30 | Values. x15 holds the target of an indirect call. |
//! | x16, x17, v31 | Scratch. |
//! | x18 | The platform's: never read or written. |
//! | x19 to x28, d8 to d15 | Saved by the callee. |
//! | x29, x30 | The frame pointer and the return address. |
//!
//! `guest` code saves nothing for its caller, keeps its context in x29, and pins words in x25 to x28.

use springtail_codegen::{Convention, GuestRegisters, Machine, Reg, RegClass, RegSet, System};
use springtail_ir::WordSize;

use crate::c_abi;

/// The scratch register for a value or an address.
pub const SCRATCH: u8 = 16;
/// The scratch register for an offset that does not fit its instruction.
pub const FAR: u8 = 17;
/// The target of an indirect call.
pub const CALLEE: u8 = 15;
/// Tells a `guest` function's stub the size of a native callee's stack arguments.
pub const STACK_BYTES: u8 = 19;
pub const FP: u8 = 29;
pub const LR: u8 = 30;
/// Number 31 is the stack pointer in some fields, and the zero register in the others.
pub const SP: u8 = 31;
pub const ZERO: u8 = 31;

/// The size of the smallest `guest` frame, which holds x30 and keeps the stack aligned.
pub const LEAST_FRAME: u32 = 8;

const INTS: &[Reg] = &first::<12>(RegClass::Int);
const FLOATS: &[Reg] = &first::<8>(RegClass::Float);
const PRESERVED: RegSet =
    RegSet::span(Reg::int(19), Reg::int(28)).union(RegSet::span(Reg::float(8), Reg::float(15)));

const TAIL: Convention = Convention {
    arguments: [INTS, FLOATS],
    is_positional: false,
    shadow_bytes: 0,
    results: [INTS, FLOATS],
    preserved: PRESERVED,
    callee: Reg::int(CALLEE),
};

const LINUX: Machine = Machine {
    system: System::Linux,
    word: WordSize::Bits64,
    allocatable: RegSet::span(Reg::int(0), Reg::int(15))
        .union(RegSet::span(Reg::float(0), Reg::float(30)))
        .union(PRESERVED),
    float_scratch: Reg::float(31),
    c: Convention {
        arguments: [INTS.split_at(8).0, FLOATS],
        is_positional: false,
        shadow_bytes: 0,
        results: [INTS.split_at(2).0, FLOATS.split_at(4).0],
        preserved: PRESERVED,
        callee: Reg::int(CALLEE),
    },
    c_abi: c_abi::AAPCS64,
    tail: TAIL,
    guest: Some(GuestRegisters {
        convention: Convention { preserved: RegSet::EMPTY, ..TAIL },
        pinned: &[Reg::int(25), Reg::int(26), Reg::int(27), Reg::int(28)],
        least_frame: LEAST_FRAME,
    }),
    save_align: 16,
    saved_float_bytes: 8,
    frameless_leaves: true,
};

pub fn machine(system: System) -> &'static Machine {
    match system {
        System::Linux => &LINUX,
        System::WindowsGnu => {
            &Machine { system: System::WindowsGnu, guest: None, c_abi: c_abi::WINDOWS, ..LINUX }
        }
        System::WindowsMsvc => {
            &Machine { system: System::WindowsMsvc, guest: None, c_abi: c_abi::WINDOWS, ..LINUX }
        }
    }
}

const fn first<const N: usize>(class: RegClass) -> [Reg; N] {
    let (mut registers, mut number) = ([Reg::int(0); N], 0);
    while number < N {
        registers[number] = match class {
            RegClass::Int => Reg::int(number as u8),
            RegClass::Float => Reg::float(number as u8),
        };
        number += 1;
    }
    registers
}

/// A register's number in unwind data.
pub fn dwarf(reg: Reg) -> u16 {
    u16::from(reg.number()) + if reg.class() == RegClass::Float { 64 } else { 0 }
}
