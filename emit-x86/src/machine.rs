//! The registers and the calling conventions. Registers go by their 64-bit names in both modes.

use springtail_codegen::{Convention, GuestRegisters, Machine, Reg, RegClass, RegSet, System};
use springtail_ir::WordSize;

use crate::c_abi;

pub const RAX: Reg = Reg::int(0);
pub const RCX: Reg = Reg::int(1);
pub const RDX: Reg = Reg::int(2);
pub const RBX: Reg = Reg::int(3);
pub const RSP: Reg = Reg::int(4);
pub const RBP: Reg = Reg::int(5);
const RSI: Reg = Reg::int(6);
const RDI: Reg = Reg::int(7);
const R8: Reg = Reg::int(8);
const R9: Reg = Reg::int(9);
const R10: Reg = Reg::int(10);
const R11: Reg = Reg::int(11);

const fn xmm(number: u8) -> Reg {
    Reg::float(number)
}

const XMM_0_TO_7: &[Reg] = &[xmm(0), xmm(1), xmm(2), xmm(3), xmm(4), xmm(5), xmm(6), xmm(7)];
const XMM_0_TO_3: &[Reg] = &[xmm(0), xmm(1), xmm(2), xmm(3)];
const PRESERVED_64: RegSet = RegSet::of(&[RBX]).union(RegSet::span(Reg::int(12), Reg::int(15)));
const XMM_0_TO_4: &[Reg] = XMM_0_TO_7.split_at(5).0;
const PRESERVED_WINDOWS_64: RegSet =
    PRESERVED_64.union(RegSet::of(&[RSI, RDI])).union(RegSet::span(xmm(6), xmm(15)));
const PRESERVED_32: RegSet = RegSet::of(&[RBX, RSI, RDI]);

const TAIL_64: Convention = Convention {
    arguments: [&[RDI, RSI, RDX, RCX, R8, R9, RAX, R10], XMM_0_TO_7],
    is_positional: false,
    shadow_bytes: 0,
    results: [&[RAX, RDX, RCX, RSI, RDI, R8, R9, R10], XMM_0_TO_7],
    preserved: PRESERVED_64,
    callee: R11,
};

/// `guest` code passes integers alike on every system.
const fn guest_64(floats: &'static [Reg]) -> GuestRegisters {
    const PINNED: &[Reg] = &[Reg::int(12), Reg::int(13), Reg::int(14), Reg::int(15)];
    let (arguments, results) = ([TAIL_64.arguments[0], floats], [TAIL_64.results[0], floats]);
    let convention = Convention { arguments, results, preserved: RegSet::EMPTY, ..TAIL_64 };
    GuestRegisters { convention, pinned: PINNED, least_frame: 0 }
}

/// System V for x86-64. `tail` keeps the same registers, and passes more in the rest.
const LINUX_64: Machine = Machine {
    system: System::Linux,
    word: WordSize::Bits64,
    allocatable: RegSet::span(RAX, RBX)
        .union(RegSet::span(RSI, Reg::int(15)))
        .union(RegSet::span(xmm(0), xmm(14))),
    float_scratch: xmm(15),
    c: Convention {
        arguments: [&[RDI, RSI, RDX, RCX, R8, R9], XMM_0_TO_7],
        is_positional: false,
        shadow_bytes: 0,
        results: [&[RAX, RDX], &[xmm(0), xmm(1)]],
        preserved: PRESERVED_64,
        callee: R11,
    },
    c_abi: c_abi::SYSTEM_V_64,
    tail: TAIL_64,
    guest: Some(guest_64(XMM_0_TO_7)),
    save_align: 8,
    saved_float_bytes: 0,
    frameless_leaves: true,
};

const TAIL_32: Convention = Convention {
    arguments: [&[RAX, RDX], XMM_0_TO_3],
    is_positional: false,
    shadow_bytes: 0,
    results: [&[RAX, RDX, RCX], XMM_0_TO_3],
    preserved: PRESERVED_32,
    callee: RCX,
};

/// System V for i386. The emitter moves a C function's float result between xmm0 and the x87 stack.
const LINUX_32: Machine = Machine {
    system: System::Linux,
    word: WordSize::Bits32,
    allocatable: RegSet::span(RAX, RBX).union(RegSet::span(RSI, RDI)).union(RegSet::span(xmm(0), xmm(6))),
    float_scratch: xmm(7),
    c: Convention {
        arguments: [&[], &[]],
        is_positional: false,
        shadow_bytes: 0,
        results: [&[RAX, RDX], &[xmm(0)]],
        preserved: PRESERVED_32,
        callee: RCX,
    },
    c_abi: c_abi::SYSTEM_V_32,
    tail: TAIL_32,
    guest: Some(GuestRegisters {
        convention: Convention {
            arguments: [&[RAX, RDX, RBX, RSI, RDI], XMM_0_TO_3],
            results: [&[RAX, RDX, RCX, RBX, RSI, RDI], XMM_0_TO_3],
            preserved: RegSet::EMPTY,
            ..TAIL_32
        },
        pinned: &[],
        least_frame: 0,
    }),
    save_align: 4,
    saved_float_bytes: 0,
    // Finding the program counter and making a float constant both push, which only a frame can hide.
    frameless_leaves: false,
};

/// Microsoft's x64 convention. The float scratch is the last register that a callee need not keep. `tail`
/// keeps the same registers as `c`, and has no shadow space.
const WINDOWS_64: Machine = Machine {
    system: System::WindowsGnu,
    word: WordSize::Bits64,
    allocatable: RegSet::span(RAX, RBX)
        .union(RegSet::span(RSI, Reg::int(15)))
        .union(RegSet::span(xmm(0), xmm(4)))
        .union(RegSet::span(xmm(6), xmm(15))),
    float_scratch: xmm(5),
    c: Convention {
        arguments: [&[RCX, RDX, R8, R9], XMM_0_TO_3],
        is_positional: true,
        shadow_bytes: 32,
        results: [&[RAX], &[xmm(0)]],
        preserved: PRESERVED_WINDOWS_64,
        callee: R11,
    },
    c_abi: c_abi::WIN64,
    tail: Convention {
        arguments: [&[RCX, RDX, R8, R9, RAX, R10], XMM_0_TO_4],
        is_positional: false,
        shadow_bytes: 0,
        results: [&[RAX, RDX, RCX, R8, R9, R10], XMM_0_TO_4],
        preserved: PRESERVED_WINDOWS_64,
        callee: R11,
    },
    guest: Some(guest_64(XMM_0_TO_4)),
    save_align: 16,
    saved_float_bytes: 16,
    frameless_leaves: true,
};

/// `cdecl`, which passes scalars as System V does.
const WINDOWS_32: Machine = Machine { system: System::WindowsGnu, c_abi: c_abi::WIN32_GNU, ..LINUX_32 };

pub fn machine(word: WordSize, system: System) -> &'static Machine {
    match (word, system) {
        (WordSize::Bits32, System::Linux) => &LINUX_32,
        (WordSize::Bits32, System::WindowsGnu) => &WINDOWS_32,
        (WordSize::Bits32, System::WindowsMsvc) => {
            &Machine { system: System::WindowsMsvc, c_abi: c_abi::WIN32_MSVC, ..WINDOWS_32 }
        }
        (WordSize::Bits64, System::Linux) => &LINUX_64,
        (WordSize::Bits64, System::WindowsGnu) => &WINDOWS_64,
        (WordSize::Bits64, System::WindowsMsvc) => &Machine { system: System::WindowsMsvc, ..WINDOWS_64 },
    }
}

/// The registers whose low byte has a name.
pub fn byte_registers(word: WordSize) -> RegSet {
    match word {
        WordSize::Bits32 => RegSet::span(RAX, RBX),
        WordSize::Bits64 => RegSet::ALL,
    }
}

/// The DWARF number of a register that a callee keeps.
pub fn dwarf_number(word: WordSize, reg: Reg) -> u16 {
    match (word, reg.number()) {
        (WordSize::Bits64, number) if reg.class() == RegClass::Float => 17 + u16::from(number),
        (WordSize::Bits64, number @ 0..8) => [0, 2, 1, 3, 7, 6, 4, 5][usize::from(number)],
        (_, number) => number.into(),
    }
}
