//! Whole guest programs: those of `examples/guest` and `fixtures`, each of which ends with what it prints.
//!
//! This file runs them in the JIT and the interpreter, and `linked.rs` as programs for every target.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod gdb;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod linked;
mod transcript;

use std::{fs, thread};

use springtail::Jit;
use springtail::ir::Scalar;

use crate::program::{project, springtail};
use transcript::Program;

use crate::level::default_options;

/// The size of the native stack, which guest code must not need.
const NATIVE_STACK: usize = 256 << 10;

#[test]
fn each_prints_its_transcript_in_the_jit() {
    for program in Program::all(cfg!(windows)) {
        for case in &program.cases {
            for level in ["-O0", "-O2"] {
                let mut command = springtail(&["run", level, &program.path]);
                command.args(case.is_stressed.then_some("--stress=stack"));
                command.args(["--threads", &case.threads, "--"]);
                // For a program that starts the runtime from a `c` function.
                case.set_environment(&mut command);
                case.check(&mut command);
            }
        }
    }
}

/// The interpreter takes the smaller sizes. It has one thread, and no signals or callbacks from a `c` `main`.
#[test]
fn each_prints_its_transcript_in_the_interpreter() {
    for program in Program::all(cfg!(windows)).iter().filter(|program| !program.needs_signals()) {
        for case in program.cases.iter().filter(|case| case.is_stressed && case.threads == "1") {
            case.check(&mut springtail(&["run", "--interpret", &program.path, "--"]));
        }
    }
}

#[test]
fn recursion_and_tail_calls_need_no_native_stack() {
    let text = fs::read_to_string(project("examples/guest/recursion.sir")).unwrap();
    let mut jit = Jit::new(crate::ir_files::parse(&text, "recursion.sir"), default_options()).unwrap();
    jit.finalize().unwrap();
    let mut sum = move |name: &str, n: i32| {
        let function = jit.module().lookup_function(name).unwrap();
        // SAFETY: these functions touch no memory.
        let results = unsafe { jit.invoke(function, &[n.into()]) }.unwrap();
        assert_eq!(results, [Scalar::from(i64::from(n) * i64::from(n + 1) / 2)]);
    };
    let work = move || {
        sum("sum_by_recursion", 1_000_000);
        sum("sum_by_tail_calls", 10_000_000);
    };
    thread::Builder::new().stack_size(NATIVE_STACK).spawn(work).unwrap().join().unwrap();
}

/// Rust gives each of its threads a signal stack of a few KiB, and attaching sends every handler to the signal stack.
#[test]
#[cfg(unix)]
fn a_thread_that_has_run_guest_code_keeps_room_for_signal_handlers() {
    let work = || {
        drop(springtail::guest::Thread::attach().unwrap());
        // SAFETY: zeros are a valid `stack_t`, and the call only reads.
        let stack = unsafe {
            let mut stack: libc::stack_t = std::mem::zeroed();
            libc::sigaltstack(std::ptr::null(), &mut stack);
            stack
        };
        assert!(stack.ss_flags & libc::SS_DISABLE != 0 || stack.ss_size >= 256 << 10, "{}", stack.ss_size);
    };
    thread::spawn(work).join().unwrap();
}
