//! The routine that a JIT's code calls when its thread's table has no copy of a datum.
//!
//! It saves every register that Rust may change and generated code may use, so that the look-up around it
//! spills nothing. `springtail_abi::ThreadTables` gives its convention.

use std::arch::naked_asm;

use crate::thread_data;

/// Directives that say how to unwind: in DWARF, or else in those of Windows for x86-64.
#[cfg(any(unix, all(target_arch = "x86", target_env = "gnu")))]
macro_rules! unwind {
    ($dwarf:literal $(, $windows:literal)?) => {
        $dwarf
    };
}
#[cfg(not(any(unix, all(target_arch = "x86", target_env = "gnu"))))]
macro_rules! unwind {
    ($dwarf:literal $(, $windows:literal)?) => {
        concat!($($windows)?)
    };
}

#[cfg(target_arch = "x86_64")]
unsafe extern "sysv64" fn find(handle: usize) -> usize {
    // SAFETY: generated code passes the handle of a datum of its own JIT.
    unsafe { thread_data::find(handle) }
}

#[cfg(not(target_arch = "x86_64"))]
unsafe extern "C" fn find(handle: usize) -> usize {
    // SAFETY: generated code passes the handle of a datum of its own JIT.
    unsafe { thread_data::find(handle) }
}

#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn first_use() {
    naked_asm!(
        unwind!(".cfi_startproc /* {this} */", ".seh_proc {this}"),
        "push rbp",
        unwind!(".cfi_def_cfa_offset 16; .cfi_offset rbp, -16", ".seh_pushreg rbp"),
        "mov rbp, rsp",
        unwind!(".cfi_def_cfa_register rbp", ".seh_setframe rbp, 0; .seh_endprologue"),
        ".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11; push \\r; .endr",
        "sub rsp, 256",
        "and rsp, -16",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; movaps [rsp + 16 * \\n], xmm\\n; .endr",
        "mov rdi, [rbp + 16]",
        "call {find}",
        "mov [rbp + 16], rax",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; movaps xmm\\n, [rsp + 16 * \\n]; .endr",
        "lea rsp, [rbp - 72]",
        ".irp r, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax; pop \\r; .endr",
        "pop rbp",
        unwind!(".cfi_def_cfa rsp, 8; .cfi_restore rbp", ""),
        "ret",
        unwind!(".cfi_endproc", ".seh_endproc"),
        this = sym first_use,
        find = sym find,
    )
}

#[cfg(target_arch = "x86")]
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn first_use() {
    naked_asm!(
        unwind!(".cfi_startproc"),
        "push ebp",
        unwind!(".cfi_def_cfa_offset 8; .cfi_offset ebp, -8"),
        "mov ebp, esp",
        unwind!(".cfi_def_cfa_register ebp"),
        "push eax; push ecx; push edx",
        "sub esp, 144",
        "and esp, -16",
        ".irp n, 0,1,2,3,4,5,6,7; movaps [esp + 16 + 16 * \\n], xmm\\n; .endr",
        "mov eax, [ebp + 8]",
        "mov [esp], eax",
        "call {find}",
        "mov [ebp + 8], eax",
        ".irp n, 0,1,2,3,4,5,6,7; movaps xmm\\n, [esp + 16 + 16 * \\n]; .endr",
        "lea esp, [ebp - 12]",
        "pop edx; pop ecx; pop eax",
        "pop ebp",
        unwind!(".cfi_def_cfa esp, 4; .cfi_restore ebp"),
        "ret",
        unwind!(".cfi_endproc"),
        find = sym find,
    )
}

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn first_use() {
    naked_asm!(
        unwind!(".cfi_startproc"),
        "stp x29, x30, [sp, -16]!",
        unwind!(".cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8"),
        "mov x29, sp",
        unwind!(".cfi_def_cfa_register x29"),
        "sub sp, sp, 384",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; str x\\n, [sp, 8 * \\n]; .endr",
        ".irp n, 0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "str d\\n, [sp, 128 + 8 * \\n]",
        ".endr",
        "mov x0, x16",
        "bl {find}",
        "mov x16, x0",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; ldr x\\n, [sp, 8 * \\n]; .endr",
        ".irp n, 0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "ldr d\\n, [sp, 128 + 8 * \\n]",
        ".endr",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        unwind!(".cfi_def_cfa sp, 0; .cfi_restore x29; .cfi_restore x30"),
        "ret",
        unwind!(".cfi_endproc"),
        find = sym find,
    )
}
