//! The machine code between the two stacks.
//!
//! `enter` saves the host's registers in a *host frame*, and records the stack pointer there as the native
//! stack. From then on, every way out of guest code but a native call goes like this:
//!
//! 1. A stub saves registers in the context and switches to the native stack.
//! 2. It calls a slow path, in Rust. That may move the stack or change the process, and answers with a routine.
//! 3. The routine loads registers from the context, switches to the guest stack and returns; or it is `leave`,
//!    which returns from `enter`.
//!
//! Calls and returns pair up even across a change of process, so the processor still predicts the returns.
//!
//! To an unwinder, a slow path is called straight from the host frame, since the guest stack may be gone. A
//! native callee is called from guest frames, and the outermost of those from the host frame, which `start`
//! finds through the link at the top of the stack. `call` and `start` are marked as signal frames, because
//! gdb otherwise stops at a caller that lies below its callee. Windows x64 cannot unwind from one stack to
//! another, so there `call` too leads straight to the host frame.
//!
//! The stubs reach everything through the context. A call through a PLT would run the dynamic linker on a
//! guest stack.

use super::context::Context;

/// Declares a function type or a function in the convention of `enter` and the slow paths. On x86-64 that is
/// System V's even on Windows, so that the stubs are the same.
macro_rules! stub_convention {
    (type $name:ident = fn $($rest:tt)*) => {
        #[cfg(target_arch = "x86_64")]
        pub(super) type $name = unsafe extern "sysv64-unwind" fn $($rest)*
        #[cfg(not(target_arch = "x86_64"))]
        pub(super) type $name = unsafe extern "C-unwind" fn $($rest)*
    };
    ($(#[$attribute:meta])* $visibility:vis fn $($rest:tt)*) => {
        #[cfg(target_arch = "x86_64")]
        $(#[$attribute])* $visibility unsafe extern "sysv64-unwind" fn $($rest)*
        #[cfg(not(target_arch = "x86_64"))]
        $(#[$attribute])* $visibility unsafe extern "C-unwind" fn $($rest)*
    };
}
pub(super) use stub_convention;

/// The address of a stub or a routine. Rust never calls one.
pub(super) type Routine = unsafe extern "C" fn();

stub_convention!(
    type SlowPath = fn(&Context) -> Routine;
);
stub_convention!(
    type Wait = fn(&Context);
);

/// The body of a stub, whose lines can name the fields of the context.
macro_rules! stub_body {
    ($name:ident, $($line:expr),* $(,)?) => {
        std::arch::naked_asm!(
            "/* {this} {stop_unwinding} {handler} {stack_top} {native_stack} {pinned} {overflow} {guest_sp} {entry}",
            "{has_trace} {registers} {floats} {on_poll} {on_check} {on_after_call} {on_throw} {on_return}",
            "{on_stopped} {is_outside} {requests} {stop} */",
            $($line),*,
            this = sym $name,
            stop_unwinding = sym super::stop_unwinding,
            handler = const std::mem::offset_of!(Context, handler),
            stack_top = const std::mem::offset_of!(Context, stack_top),
            native_stack = const std::mem::offset_of!(Context, native_stack),
            pinned = const std::mem::offset_of!(Context, pinned),
            overflow = const std::mem::offset_of!(Context, overflow),
            guest_sp = const std::mem::offset_of!(Context, guest_sp),
            entry = const std::mem::offset_of!(Context, entry),
            has_trace = const std::mem::offset_of!(Context, has_trace),
            registers = const std::mem::offset_of!(Context, registers),
            floats = const std::mem::offset_of!(Context, floats),
            on_poll = const std::mem::offset_of!(Context, slow_paths.poll),
            on_check = const std::mem::offset_of!(Context, slow_paths.check),
            on_after_call = const std::mem::offset_of!(Context, slow_paths.after_call),
            on_throw = const std::mem::offset_of!(Context, slow_paths.throw),
            on_return = const std::mem::offset_of!(Context, slow_paths.returned),
            on_stopped = const std::mem::offset_of!(Context, slow_paths.stopped),
            is_outside = const std::mem::offset_of!(Context, is_outside),
            requests = const std::mem::offset_of!(Context, requests),
            stop = const crate::guest::context::STOP,
        )
    };
}

/// Defines a [`Routine`].
macro_rules! stub {
    ($name:ident: $($line:expr),* $(,)?) => {
        #[unsafe(naked)]
        pub(in crate::guest) unsafe extern "C" fn $name() {
            stub_body!($name, $($line),*)
        }
    };
}

/// Lines of assembly as one.
macro_rules! lines {
    ($($line:expr),* $(,)?) => { concat!($($line, "\n"),*) };
}

/// Makes `stop_unwinding` the personality routine, through a pointer so that the code stays position-independent.
#[cfg(not(windows))]
macro_rules! personality {
    ($name:ident) => {
        lines!(
            ".pushsection .data.rel.ro.springtail_personality, \"aw\"",
            ".balign 8",
            concat!(".Lspringtail_personality_", stringify!($name), ": .dc.a {stop_unwinding}"),
            ".popsection",
            concat!(".cfi_personality 0x9b, .Lspringtail_personality_", stringify!($name)),
        )
    };
}

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86", path = "x86.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod machine;
mod trampolines;

pub(super) use machine::*;
pub(super) use trampolines::{TRAMPOLINE_BYTES, TRAMPOLINES, trampolines};

const UNWINDING: &str = "a C++ exception or a panic reached a guest frame, which cannot be unwound";

/// The personality routine of `call`.
#[cfg(not(all(windows, target_arch = "x86_64")))]
extern "C" fn stop_unwinding() -> ! {
    super::fatal(UNWINDING)
}

/// The exception handler of `call`. It lets the search for a handler of a hardware fault go on, so that the
/// fault is reported as one. `record` starts with the exception's code and flags.
#[cfg(all(windows, target_arch = "x86_64"))]
extern "C" fn stop_unwinding(record: &[u32; 2]) -> u32 {
    const GNU_THROW: u32 = 0x2047_4343;
    const MICROSOFT_THROW: u32 = 0xe06d_7363;
    const IS_UNWINDING: u32 = 2;
    const CONTINUE_SEARCH: u32 = 1;
    let [code, flags] = *record;
    if matches!(code, GNU_THROW | MICROSOFT_THROW) || flags & IS_UNWINDING != 0 {
        super::fatal(UNWINDING);
    }
    CONTINUE_SEARCH
}
