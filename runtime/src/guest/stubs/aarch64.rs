//! The stubs of arm64. The context is in x29.
//!
//! A stub puts its return address just below the guest's stack pointer, so that a stack looks as it does on x86.
//! No signal handler runs on a guest stack, so the word is safe there.
//!
//! ```text
//! host frame:   | x29 | x30 | x19 ... x28 | d8 ... d15 |
//!               ^ the native stack
//! ```

use super::{Context, SlowPath};

/// The number of the register of the first pinned word.
pub(in crate::guest) const FIRST_PINNED: Option<usize> = Some(25);
/// The registers of the first two arguments, and of an exception.
pub(in crate::guest) const ARGUMENTS: [usize; 2] = [0, 1];
/// The registers of the first two results, of guest code and of C.
pub(in crate::guest) const RESULTS: [usize; 2] = [0, 1];
/// How many float registers C may return.
pub(in crate::guest) const FLOAT_RESULTS: usize = 4;

/// Says that the stack pointer is at the host frame.
macro_rules! in_host_frame {
    () => {
        lines!(
            ".cfi_def_cfa sp, 160",
            ".cfi_offset x29, -160",
            ".cfi_offset x30, -152",
            ".irp n, 19,20,21,22,23,24,25,26,27,28",
            ".cfi_offset x\\n, 8*(\\n-19) - 144",
            ".endr",
            ".irp n, 8,9,10,11,12,13,14,15",
            ".cfi_offset d\\n, 8*(\\n-8) - 64",
            ".endr",
        )
    };
}

// In the macros that take a `$pair` or a `$one`, that is an instruction which stores or loads.

macro_rules! host_registers {
    ($pair:literal) => {
        lines!(
            concat!($pair, " x29, x30, [sp]"),
            concat!($pair, " x19, x20, [sp, #16]"),
            concat!($pair, " x21, x22, [sp, #32]"),
            concat!($pair, " x23, x24, [sp, #48]"),
            concat!($pair, " x25, x26, [sp, #64]"),
            concat!($pair, " x27, x28, [sp, #80]"),
            concat!($pair, " d8, d9, [sp, #96]"),
            concat!($pair, " d10, d11, [sp, #112]"),
            concat!($pair, " d12, d13, [sp, #128]"),
            concat!($pair, " d14, d15, [sp, #144]"),
        )
    };
}

macro_rules! pinned {
    ($pair:literal) => {
        lines!(
            concat!($pair, " x25, x26, [x29, #{pinned}]"),
            concat!($pair, " x27, x28, [x29, #{pinned} + 16]")
        )
    };
}

macro_rules! integers {
    ($one:literal, $numbers:literal) => {
        lines!(concat!(".irp n, ", $numbers), concat!($one, " x\\n, [x29, #{registers} + 8*\\n]"), ".endr")
    };
}

macro_rules! floats {
    ($one:literal, $numbers:literal) => {
        lines!(concat!(".irp n, ", $numbers), concat!($one, " d\\n, [x29, #{floats} + 8*\\n]"), ".endr")
    };
}

/// Every register that can be live, but for those that can be pinned.
macro_rules! all_registers {
    ($one:literal) => {
        lines!(
            integers!($one, "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,19,20,21,22,23,24"),
            floats!($one, "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"),
            floats!($one, "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"),
        )
    };
}

/// Records the return address and the pinned words.
macro_rules! record_guest {
    () => {
        lines!("mov x16, sp", "str x30, [x16, #-8]!", "str x16, [x29, #{guest_sp}]", pinned!("stp"))
    };
}

macro_rules! leave_guest {
    ($slow_path:literal) => {
        lines!(
            record_guest!(),
            "ldr x16, [x29, #{native_stack}]",
            "mov sp, x16",
            in_host_frame!(),
            "mov x0, x29",
            concat!("ldr x16, [x29, #", $slow_path, "]"),
            "blr x16",
            "br x0",
        )
    };
}

/// Says that the return address is in x30, and that there is no frame.
macro_rules! in_no_frame {
    () => {
        lines!(
            ".cfi_def_cfa sp, 0",
            ".irp n, 19,20,21,22,23,24,25,26,27,28,29,30",
            ".cfi_restore x\\n",
            ".endr",
            ".irp n, 8,9,10,11,12,13,14,15",
            ".cfi_restore d\\n",
            ".endr",
        )
    };
}

macro_rules! return_to_guest {
    () => {
        lines!(
            pinned!("ldp"),
            "ldr x16, [x29, #{guest_sp}]",
            "ldr x30, [x16]",
            "add sp, x16, #8",
            in_no_frame!(),
            "ret",
        )
    };
}

/// Goes to the handler of the record at x16.
macro_rules! go_to_handler {
    () => {
        lines!("ldr x17, [x16, #8]", "mov sp, x16", ".cfi_undefined x30", "br x17")
    };
}

macro_rules! throw {
    () => {
        lines!(
            "ldr x16, [x29, #{handler}]",
            "tbnz x16, #0, 2f",
            "ldr x17, [x29, #{stack_top}]",
            "add x16, x16, x17",
            ".cfi_remember_state",
            go_to_handler!(),
            "2:",
            ".cfi_restore_state",
            integers!("str", "0,1"),
            leave_guest!("{on_throw}"),
        )
    };
}

/// Builds the host frame, and does what `first` says until a slow path says to leave.
#[unsafe(naked)]
pub(in crate::guest) unsafe extern "C-unwind" fn enter(context: &Context, first: SlowPath) {
    stub_body!(
        enter,
        ".cfi_startproc",
        "sub sp, sp, #160",
        ".cfi_def_cfa_offset 160",
        host_registers!("stp"),
        in_host_frame!(),
        "mov x29, x0",
        "mov x16, sp",
        "str x16, [x29, #{native_stack}]",
        "blr x1",
        "br x0",
        ".cfi_endproc",
    )
}

stub!(leave:
    ".cfi_startproc",
    in_host_frame!(),
    host_registers!("ldp"),
    "add sp, sp, #160",
    in_no_frame!(),
    "ret",
    ".cfi_endproc",
);

stub!(start:
    ".cfi_startproc",
    ".cfi_signal_frame",
    in_host_frame!(),
    integers!("ldr", "0,1"),
    pinned!("ldp"),
    "ldr x17, [x29, #{entry}]",
    "ldr x16, [x29, #{stack_top}]",
    "sub sp, x16, #16",
    // The frame's address is [sp] + 160.
    ".cfi_escape 0x0f, 6, 0x8f, 0, 0x06, 0x23, 0xa0, 0x01",
    "blr x17",
    integers!("str", "0,1"),
    leave_guest!("{on_return}"),
    ".cfi_endproc",
);

stub!(poll: ".cfi_startproc", all_registers!("str"), leave_guest!("{on_poll}"), ".cfi_endproc");

stub!(check: ".cfi_startproc", all_registers!("str"), leave_guest!("{on_check}"), ".cfi_endproc");

stub!(resume_all: ".cfi_startproc", in_host_frame!(), all_registers!("ldr"), return_to_guest!(), ".cfi_endproc");

stub!(after_call:
    ".cfi_startproc",
    integers!("str", "0,1"),
    floats!("str", "0,1,2,3"),
    leave_guest!("{on_after_call}"),
    ".cfi_endproc",
);

stub!(resume_results:
    ".cfi_startproc",
    in_host_frame!(),
    integers!("ldr", "0,1"),
    floats!("ldr", "0,1,2,3"),
    return_to_guest!(),
    ".cfi_endproc",
);

stub!(throw: ".cfi_startproc", "add x16, x29, #4096", "strb wzr, [x16, #{has_trace} - 4096]", throw!(), ".cfi_endproc");

stub!(rethrow: ".cfi_startproc", throw!(), ".cfi_endproc");

stub!(resume_handler:
    ".cfi_startproc",
    in_host_frame!(),
    integers!("ldr", "0,1"),
    pinned!("ldp"),
    "ldr x16, [x29, #{guest_sp}]",
    go_to_handler!(),
    ".cfi_endproc",
);

// The callee is in x15, and the size of its stack arguments in w19. The callee preserves x19, which then holds
// the guest's stack pointer.
macro_rules! native_call {
    ($name:ident, $call:expr) => {
        stub!($name:
            ".cfi_startproc",
            ".cfi_signal_frame",
            personality!($name),
            record_guest!(),
            ".cfi_offset x30, -8",
            "mov w17, w19",
            "mov x19, sp",
            ".cfi_def_cfa_register x19",
            "ldr x16, [x29, #{native_stack}]",
            "mov sp, x16",
            "cbnz x17, 3f",
            "2:",
            $call,
            pinned!("ldp"),
            "ldur x30, [x19, #-8]",
            "mov sp, x19",
            "ret",
            "3:",
            "subs x17, x17, #16",
            "add x16, x29, x17",
            "ldp x20, x21, [x16, #{overflow}]",
            "stp x20, x21, [sp, #-16]!",
            "b.ne 3b",
            "b 2b",
            ".cfi_endproc",
        );
    };
}

native_call!(call, "blr x15");

// The thread is outside its world during the call: see `world.rs`.
native_call!(
    blocking_call,
    lines!(
        "mov x20, #{is_outside}",
        "add x20, x29, x20",
        "mov x16, #1",
        "stlr x16, [x20]",
        "blr x15",
        "stlr xzr, [x20]",
        "mov x16, #{requests}",
        "add x16, x29, x16",
        "ldar x16, [x16]",
        "tst x16, #{stop}",
        "b.eq 5f",
        integers!("str", "0,1"),
        floats!("str", "0,1,2,3"),
        "mov x0, x29",
        "ldr x16, [x29, #{on_stopped}]",
        "blr x16",
        integers!("ldr", "0,1"),
        floats!("ldr", "0,1,2,3"),
        "5:",
    )
);
