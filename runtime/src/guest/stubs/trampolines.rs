//! What a marked return address leads to: see `marks.rs`. Trampoline N jumps to word N of the table of sites.
//!
//! To an unwinder it is a frame of no size, whose return address is that word. Windows x64 has no way to say so,
//! and no unwinder there reaches guest frames from C.

use std::arch::naked_asm;
use std::mem::offset_of;

use super::Context;

pub(in crate::guest) const TRAMPOLINES: usize = 512;
pub(in crate::guest) const TRAMPOLINE_BYTES: usize = if cfg!(target_arch = "aarch64") { 16 } else { 24 };

const SITES: usize = offset_of!(Context, sites);
// The unwind rule has two bytes for it.
const _: () = assert!(SITES < 1 << 13);

#[cfg(not(all(windows, target_arch = "x86_64")))]
macro_rules! cfi {
    ($($part:expr),*) => { concat!($($part),*) };
}
#[cfg(all(windows, target_arch = "x86_64"))]
macro_rules! cfi {
    ($($part:expr),*) => {
        ""
    };
}

/// `$column` and `$context` are the DWARF numbers of the return address and the context register. In a line of the
/// body, `(\a*16+\b)` is the trampoline's number.
macro_rules! trampolines {
    ($frame:literal, $column:literal, $context:literal, $($line:expr),* $(,)?) => {
        naked_asm!(
            cfi!(".cfi_startproc\n", $frame),
            "2:",
            ".irp a, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            ".irp b, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            // It is saved at [context + sites] + number * word.
            cfi!(
                ".cfi_escape 0x10, ", $column, ", 8, 0x70 + ", $context, ", ({sites} & 127) + 128, {sites} >> 7, 0x06, ",
                "0x0a, ((\\a*16+\\b)*{word}) & 255, ((\\a*16+\\b)*{word}) >> 8, 0x22"
            ),
            ".org 2b + (\\a*16+\\b)*{bytes} + 4",
            $($line,)*
            ".org 2b + (\\a*16+\\b+1)*{bytes}",
            ".endr",
            ".endr",
            cfi!(".cfi_endproc"),
            sites = const SITES,
            word = const size_of::<usize>(),
            bytes = const TRAMPOLINE_BYTES,
        )
    };
}

/// Every result register may be live. On x86-32 that leaves none, but the frame that has just gone leaves room.
#[unsafe(naked)]
pub(in crate::guest) unsafe extern "C" fn trampolines() {
    cfg_select! {
        target_arch = "x86_64" => {
            trampolines!(
                ".cfi_def_cfa rsp, 0", 16, 6,
                "mov r11, [rbp + {sites}]",
                "jmp qword ptr [r11 + (\\a*16+\\b)*{word}]",
            )
        }
        target_arch = "x86" => {
            trampolines!(
                ".cfi_def_cfa esp, 0", 8, 5,
                "push eax",
                ".cfi_def_cfa_offset 4",
                "mov eax, [ebp + {sites}]",
                "mov eax, [eax + (\\a*16+\\b)*{word}]",
                "xchg eax, [esp]",
                "ret",
                ".cfi_def_cfa_offset 0",
            )
        }
        target_arch = "aarch64" => {
            trampolines!(
                ".cfi_def_cfa sp, 0", 30, 29,
                "ldr x16, [x29, #{sites}]",
                "ldr x16, [x16, #(\\a*16+\\b)*{word}]",
                "br x16",
            )
        }
    }
}
