//! The stubs of x86-32. The context is in ebp, and pinned words stay in it.
//!
//! Windows aligns the stack only to four bytes, so the host frame is aligned by hand:
//!
//! ```text
//! host frame:   | argument | | | link | padding | edi | esi | ebx | ebp | return address |
//!               ^ the native stack `------------^
//! ```

use super::{Context, SlowPath};

/// The number of the register of the first pinned word.
pub(in crate::guest) const FIRST_PINNED: Option<usize> = None;
/// The registers of the first two arguments, and of an exception.
pub(in crate::guest) const ARGUMENTS: [usize; 2] = [0, 2];
/// The registers of the first two results, of guest code and of C.
pub(in crate::guest) const RESULTS: [usize; 2] = [0, 2];
/// How many float registers C may return, once st(0) has been moved.
pub(in crate::guest) const FLOAT_RESULTS: usize = 1;

#[cfg(windows)]
macro_rules! personality {
    ($name:ident) => {
        ".cfi_personality 0, {stop_unwinding}"
    };
}

/// Says that the stack pointer is at the host frame, whose address is then [esp + 12] + 20.
macro_rules! in_host_frame {
    () => {
        lines!(
            ".cfi_escape 0x0f, 5, 0x74, 12, 0x06, 0x23, 20",
            ".cfi_offset ebp, -8",
            ".cfi_offset ebx, -12",
            ".cfi_offset esi, -16",
            ".cfi_offset edi, -20",
        )
    };
}

macro_rules! save {
    ($($register:ident = $number:literal),*) => {
        lines!($(concat!("mov [ebp + {registers} + 4*", $number, "], ", stringify!($register))),*)
    };
}

macro_rules! load {
    ($($register:ident = $number:literal),*) => {
        lines!($(concat!("mov ", stringify!($register), ", [ebp + {registers} + 4*", $number, "]")),*)
    };
}

/// Saves or loads every register that can be live.
macro_rules! all_registers {
    ($action:ident, $float:literal) => {
        lines!(
            $action!(eax = 0, ecx = 1, edx = 2, ebx = 3, esi = 6, edi = 7),
            ".irp n, 0,1,2,3,4,5,6,7",
            $float,
            ".endr",
        )
    };
}

/// Calls a slow path, and goes to the routine that it gives.
macro_rules! ask {
    ($slow_path:literal) => {
        lines!("mov [esp], ebp", concat!("call ", $slow_path), "jmp eax")
    };
}

macro_rules! leave_guest {
    ($slow_path:literal) => {
        lines!(
            "mov [ebp + {guest_sp}], esp",
            "mov esp, [ebp + {native_stack}]",
            in_host_frame!(),
            ask!($slow_path)
        )
    };
}

macro_rules! return_to_guest {
    () => {
        lines!(
            "mov esp, [ebp + {guest_sp}]",
            ".cfi_def_cfa esp, 4",
            ".irp saved, ebp,ebx,esi,edi",
            ".cfi_restore \\saved",
            ".endr",
            "ret",
        )
    };
}

/// Goes to the handler of the record at the stack pointer.
macro_rules! go_to_handler {
    () => {
        lines!(".cfi_undefined eip", "jmp dword ptr [esp + 4]")
    };
}

macro_rules! throw {
    () => {
        lines!(
            "mov ecx, [ebp + {handler}]",
            "test cl, 1",
            "jnz 2f",
            "add ecx, [ebp + {stack_top}]",
            ".cfi_remember_state",
            "mov esp, ecx",
            go_to_handler!(),
            "2:",
            ".cfi_restore_state",
            save!(eax = 0, edx = 2),
            leave_guest!("dword ptr [ebp + {on_throw}]"),
        )
    };
}

/// Builds the host frame, and does what `first` says until a slow path says to leave.
#[unsafe(naked)]
pub(in crate::guest) unsafe extern "C-unwind" fn enter(context: &Context, first: SlowPath) {
    stub_body!(
        enter,
        ".cfi_startproc",
        ".irp saved, ebp,ebx,esi,edi",
        "push \\saved",
        ".cfi_adjust_cfa_offset 4",
        ".endr",
        "mov eax, esp",
        ".cfi_def_cfa_register eax",
        "and esp, -16",
        "sub esp, 16",
        "mov [esp + 12], eax",
        in_host_frame!(),
        "mov ebp, [eax + 20]",
        "mov [ebp + {native_stack}], esp",
        ask!("dword ptr [eax + 24]"),
        ".cfi_endproc",
    )
}

stub!(leave:
    ".cfi_startproc",
    in_host_frame!(),
    "mov esp, [esp + 12]",
    ".cfi_def_cfa esp, 20",
    ".irp saved, edi,esi,ebx,ebp", "pop \\saved", ".cfi_adjust_cfa_offset -4", ".endr",
    "ret",
    ".cfi_endproc",
);

stub!(start:
    ".cfi_startproc",
    ".cfi_signal_frame",
    in_host_frame!(),
    load!(eax = 0, edx = 2),
    "mov ecx, [ebp + {stack_top}]",
    "lea esp, [ecx - 16]",
    // The frame's address is [[esp] + 12] + 20.
    ".cfi_escape 0x0f, 8, 0x74, 0, 0x06, 0x23, 12, 0x06, 0x23, 20",
    "call dword ptr [ebp + {entry}]",
    save!(eax = 0, edx = 2),
    leave_guest!("dword ptr [ebp + {on_return}]"),
    ".cfi_endproc",
);

stub!(poll:
    ".cfi_startproc",
    all_registers!(save, "movq qword ptr [ebp + {floats} + 8*\\n], xmm\\n"),
    leave_guest!("dword ptr [ebp + {on_poll}]"),
    ".cfi_endproc",
);

stub!(check:
    ".cfi_startproc",
    all_registers!(save, "movq qword ptr [ebp + {floats} + 8*\\n], xmm\\n"),
    leave_guest!("dword ptr [ebp + {on_check}]"),
    ".cfi_endproc",
);

stub!(resume_all:
    ".cfi_startproc",
    in_host_frame!(),
    all_registers!(load, "movq xmm\\n, qword ptr [ebp + {floats} + 8*\\n]"),
    return_to_guest!(),
    ".cfi_endproc",
);

stub!(after_call:
    ".cfi_startproc",
    save!(eax = 0, edx = 2),
    "movq qword ptr [ebp + {floats}], xmm0",
    leave_guest!("dword ptr [ebp + {on_after_call}]"),
    ".cfi_endproc",
);

stub!(resume_results:
    ".cfi_startproc",
    in_host_frame!(),
    load!(eax = 0, edx = 2),
    "movq xmm0, qword ptr [ebp + {floats}]",
    return_to_guest!(),
    ".cfi_endproc",
);

stub!(throw: ".cfi_startproc", "mov byte ptr [ebp + {has_trace}], 0", throw!(), ".cfi_endproc");

stub!(rethrow: ".cfi_startproc", throw!(), ".cfi_endproc");

stub!(resume_handler:
    ".cfi_startproc",
    in_host_frame!(),
    load!(eax = 0, edx = 2),
    "mov esp, [ebp + {guest_sp}]",
    go_to_handler!(),
    ".cfi_endproc",
);

// The callee is in ecx, and the size of its stack arguments in ebx. The callee preserves ebx, which then holds
// the guest's stack pointer.
macro_rules! native_call {
    ($name:ident, $call:expr) => {
        stub!($name:
            ".cfi_startproc",
            ".cfi_signal_frame",
            personality!($name),
            "mov [ebp + {guest_sp}], esp",
            "mov esi, ebx",
            "mov ebx, esp",
            ".cfi_def_cfa_register ebx",
            "mov esp, [ebp + {native_stack}]",
            "test esi, esi",
            "jz 3f",
            "2:",
            ".irp n, 4,8,12,16", "push dword ptr [ebp + esi + {overflow} - \\n]", ".endr",
            "sub esi, 16",
            "jnz 2b",
            "3:",
            $call,
            "mov esp, ebx",
            "ret",
            ".cfi_endproc",
        );
    };
}

native_call!(call, "call ecx");

// The thread is outside its world during the call: see `world.rs`. A result in st(0) stays there, since waiting
// uses no x87 register.
native_call!(
    blocking_call,
    lines!(
        "mov dword ptr [ebp + {is_outside}], 1",
        "call ecx",
        "xor esi, esi",
        "xchg [ebp + {is_outside}], esi",
        "test byte ptr [ebp + {requests}], {stop}",
        "jz 5f",
        "mov esi, eax",
        "mov edi, edx",
        "mov esp, [ebp + {native_stack}]",
        "mov [esp], ebp",
        "call [ebp + {on_stopped}]",
        "mov eax, esi",
        "mov edx, edi",
        "5:",
    )
);
