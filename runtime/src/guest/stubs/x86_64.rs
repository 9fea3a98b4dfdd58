//! The stubs of x86-64. The context is in rbp.
//!
//! ```text
//! host frame:   | padding | r15 | r14 | r13 | r12 | rbx | rbp | return address |
//!               ^ the native stack
//! ```

use super::{Context, SlowPath};

/// The number of the register of the first pinned word.
pub(in crate::guest) const FIRST_PINNED: Option<usize> = Some(12);
/// The registers of the first two arguments, and of an exception.
pub(in crate::guest) const ARGUMENTS: [usize; 2] = [7, 6];
/// The registers of the first two results, of guest code and of C.
pub(in crate::guest) const RESULTS: [usize; 2] = [0, 2];
/// How many float registers C may return.
pub(in crate::guest) const FLOAT_RESULTS: usize = 2;

#[cfg(not(windows))]
macro_rules! by_system {
    (linux: $linux:expr, windows: $windows:expr) => {
        $linux
    };
}
#[cfg(windows)]
macro_rules! by_system {
    (linux: $linux:expr, windows: $windows:expr) => {
        $windows
    };
}

macro_rules! cfi {
    ($($line:expr),*) => { by_system!(linux: lines!($($line),*), windows: "") };
}

/// Opens a stub. Windows unwinds one only from its calls, so all of it is described as having the host frame.
macro_rules! begin {
    ($($windows:expr),*) => {
        by_system!(
            linux: ".cfi_startproc",
            windows: lines!(
                ".seh_proc {this}",
                ".irp saved, rbp,rbx,r12,r13,r14,r15", ".seh_pushreg \\saved", ".endr",
                ".seh_stackalloc 8",
                $($windows,)*
                ".seh_endprologue",
            )
        )
    };
}

macro_rules! end {
    () => { by_system!(linux: ".cfi_endproc", windows: ".seh_endproc") };
}

/// Says that the stack pointer is at the host frame.
macro_rules! in_host_frame {
    () => {
        cfi!(
            ".cfi_def_cfa rsp, 64",
            ".cfi_offset rbp, -16",
            ".cfi_offset rbx, -24",
            ".cfi_offset r12, -32",
            ".cfi_offset r13, -40",
            ".cfi_offset r14, -48",
            ".cfi_offset r15, -56"
        )
    };
}

macro_rules! store_pinned {
    () => {
        lines!(".irp n, 12,13,14,15", "mov [rbp + {pinned} + 8*(\\n-12)], r\\n", ".endr")
    };
}

macro_rules! load_pinned {
    () => {
        lines!(".irp n, 12,13,14,15", "mov r\\n, [rbp + {pinned} + 8*(\\n-12)]", ".endr")
    };
}

macro_rules! save {
    ($($register:ident = $number:literal),*) => {
        lines!($(concat!("mov [rbp + {registers} + 8*", $number, "], ", stringify!($register))),*)
    };
}

macro_rules! load {
    ($($register:ident = $number:literal),*) => {
        lines!($(concat!("mov ", stringify!($register), ", [rbp + {registers} + 8*", $number, "]")),*)
    };
}

/// Saves or loads every register that can be live, but for those that can be pinned.
macro_rules! all_registers {
    ($action:ident, $float:literal) => {
        lines!(
            $action!(
                rax = 0,
                rcx = 1,
                rdx = 2,
                rbx = 3,
                rsi = 6,
                rdi = 7,
                r8 = 8,
                r9 = 9,
                r10 = 10,
                r11 = 11
            ),
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            $float,
            ".endr",
        )
    };
}

/// Calls a slow path, and goes to the routine that it gives. The `nop` keeps Windows from seeing an epilogue.
macro_rules! ask {
    ($slow_path:literal) => {
        lines!("mov rdi, rbp", concat!("call ", $slow_path), by_system!(linux: "", windows: "nop"), "jmp rax")
    };
}

macro_rules! leave_guest {
    ($slow_path:literal) => {
        lines!(
            "mov [rbp + {guest_sp}], rsp",
            store_pinned!(),
            "mov rsp, [rbp + {native_stack}]",
            in_host_frame!(),
            ask!($slow_path),
        )
    };
}

macro_rules! return_to_guest {
    () => {
        lines!(
            load_pinned!(),
            "mov rsp, [rbp + {guest_sp}]",
            cfi!(
                ".cfi_def_cfa rsp, 8",
                ".irp saved, rbp,rbx,r12,r13,r14,r15",
                ".cfi_restore \\saved",
                ".endr"
            ),
            "ret",
        )
    };
}

/// Goes to the handler of the record at the stack pointer.
macro_rules! go_to_handler {
    () => {
        lines!(cfi!(".cfi_undefined rip"), "jmp qword ptr [rsp + 8]")
    };
}

macro_rules! throw {
    () => {
        lines!(
            "mov rax, [rbp + {handler}]",
            "test al, 1",
            "jnz 2f",
            "add rax, [rbp + {stack_top}]",
            cfi!(".cfi_remember_state"),
            "mov rsp, rax",
            go_to_handler!(),
            "2:",
            cfi!(".cfi_restore_state"),
            save!(rdi = 7, rsi = 6),
            leave_guest!("[rbp + {on_throw}]"),
        )
    };
}

/// Builds the host frame, and does what `first` says until a slow path says to leave.
#[unsafe(naked)]
pub(in crate::guest) unsafe extern "sysv64-unwind" fn enter(context: &Context, first: SlowPath) {
    stub_body!(
        enter,
        begin!(),
        ".irp saved, rbp,rbx,r12,r13,r14,r15",
        "push \\saved",
        cfi!(".cfi_adjust_cfa_offset 8"),
        ".endr",
        "push rax",
        in_host_frame!(),
        "mov rbp, rdi",
        "mov [rbp + {native_stack}], rsp",
        ask!("rsi"),
        end!(),
    )
}

stub!(leave:
    begin!(),
    in_host_frame!(),
    ".irp saved, rax,r15,r14,r13,r12,rbx,rbp", "pop \\saved", cfi!(".cfi_adjust_cfa_offset -8"), ".endr",
    "ret",
    end!(),
);

stub!(start:
    begin!(),
    cfi!(".cfi_signal_frame"),
    in_host_frame!(),
    load!(rdi = 7, rsi = 6),
    load_pinned!(),
    "mov rax, [rbp + {stack_top}]",
    "lea rsp, [rax - 16]",
    // The frame's address is [rsp] + 64.
    cfi!(".cfi_escape 0x0f, 5, 0x77, 0, 0x06, 0x23, 64"),
    "call [rbp + {entry}]",
    save!(rax = 0, rdx = 2),
    leave_guest!("[rbp + {on_return}]"),
    end!(),
);

stub!(poll:
    begin!(),
    all_registers!(save, "movq qword ptr [rbp + {floats} + 8*\\n], xmm\\n"),
    leave_guest!("[rbp + {on_poll}]"),
    end!(),
);

stub!(check:
    begin!(),
    all_registers!(save, "movq qword ptr [rbp + {floats} + 8*\\n], xmm\\n"),
    leave_guest!("[rbp + {on_check}]"),
    end!(),
);

stub!(resume_all:
    begin!(),
    in_host_frame!(),
    all_registers!(load, "movq xmm\\n, qword ptr [rbp + {floats} + 8*\\n]"),
    return_to_guest!(),
    end!(),
);

stub!(after_call:
    begin!(),
    save!(rax = 0, rdx = 2),
    ".irp n, 0,1", "movq qword ptr [rbp + {floats} + 8*\\n], xmm\\n", ".endr",
    leave_guest!("[rbp + {on_after_call}]"),
    end!(),
);

stub!(resume_results:
    begin!(),
    in_host_frame!(),
    load!(rax = 0, rdx = 2),
    ".irp n, 0,1", "movq xmm\\n, qword ptr [rbp + {floats} + 8*\\n]", ".endr",
    return_to_guest!(),
    end!(),
);

stub!(throw: begin!(), "mov byte ptr [rbp + {has_trace}], 0", throw!(), end!());

stub!(rethrow: begin!(), throw!(), end!());

stub!(resume_handler:
    begin!(),
    in_host_frame!(),
    load!(rdi = 7, rsi = 6),
    load_pinned!(),
    "mov rsp, [rbp + {guest_sp}]",
    go_to_handler!(),
    end!(),
);

// The callee is in r11, and the size of its stack arguments in ebx. The callee preserves rbx, which holds the
// guest's stack pointer, and r13, which holds the host frame.
macro_rules! native_call {
    ($name:ident, $call:expr) => {
        stub!($name:
            begin!(".seh_setframe r13, 0", ".seh_handler {stop_unwinding}, @unwind, @except"),
            cfi!(".cfi_signal_frame", personality!($name)),
            "mov [rbp + {guest_sp}], rsp",
            store_pinned!(),
            "mov r12d, ebx",
            "mov rbx, rsp",
            cfi!(".cfi_def_cfa_register rbx"),
            "mov r13, [rbp + {native_stack}]",
            by_system!(linux: "mov rsp, r13", windows: "lea rsp, [r13 - 32]"),
            "test r12d, r12d",
            "jnz 3f",
            "2:",
            $call,
            load_pinned!(),
            "mov rsp, rbx",
            "ret",
            "3:",
            "mov rsp, r13",
            "4:",
            "push qword ptr [rbp + r12 + {overflow} - 8]",
            "sub r12d, 8",
            "jnz 4b",
            "jmp 2b",
            end!(),
        );
    };
}

native_call!(call, "call r11");

// The thread is outside its world during the call: see `world.rs`.
native_call!(
    blocking_call,
    lines!(
        "mov qword ptr [rbp + {is_outside}], 1",
        "call r11",
        "xor r12d, r12d",
        "xchg [rbp + {is_outside}], r12",
        "test byte ptr [rbp + {requests}], {stop}",
        "jz 5f",
        save!(rax = 0, rdx = 2),
        ".irp n, 0,1",
        "movq qword ptr [rbp + {floats} + 8*\\n], xmm\\n",
        ".endr",
        "mov rdi, rbp",
        "call [rbp + {on_stopped}]",
        load!(rax = 0, rdx = 2),
        ".irp n, 0,1",
        "movq xmm\\n, qword ptr [rbp + {floats} + 8*\\n]",
        ".endr",
        "5:",
    )
);
