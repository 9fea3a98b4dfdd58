//! Exceptions, panics and backtraces pass through generated frames.

use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use springtail::ir::{CallConv, Linkage, Module, Signature, Type};

use super::jit::{define_successor, empty_jit};
use super::{Library, address, finalized_with, fixture, levels, parse_file};

type Enter = unsafe extern "C-unwind" fn(*const u8) -> i32;

/// What `catch_through` gives when the exception arrives and every register is restored.
const CAUGHT: i32 = 1000 + 650 + 204;

fn frames() -> Module {
    parse_file(&fixture("frames.sir"))
}

extern "C-unwind" fn panicker() -> i32 {
    panic::resume_unwind(Box::new(77))
}

#[track_caller]
fn assert_panics_through(call: impl FnOnce() -> i32) {
    assert_eq!(panic::catch_unwind(AssertUnwindSafe(call)).unwrap_err().downcast_ref(), Some(&77));
}

#[test]
#[cfg(unix)]
fn a_cpp_exception_and_a_backtrace_pass_through_linked_frames() {
    use springtail_testkit::tools::{Toolchain, run};
    for toolchain in Toolchain::each() {
        let Some(mut cxx) = toolchain.cxx() else { continue };
        let (main, program) = (toolchain.path("main.o"), toolchain.program("program"));
        run(cxx.args(["-O2", "-DLINKED", "-c", "-o"]).arg(&main).arg(fixture("exceptions.cpp")));
        let frames = super::object(&toolchain, "frames.o", &frames());
        for &linker in toolchain.linkers() {
            let Some(linker) = toolchain.use_linker(linker) else { continue };
            run(toolchain.cxx().unwrap().arg(&linker).args([&main, &frames]).arg("-o").arg(&program));
            assert_eq!(
                toolchain.run(&program),
                format!("{CAUGHT} 1\n"),
                "{linker:?} {}",
                toolchain.platform()
            );
        }
    }
}

#[test]
fn a_cpp_exception_and_a_backtrace_pass_through_jit_frames() {
    let Some(library) = Library::named("exceptions") else { return };
    for options in levels() {
        let jit = finalized_with(options, frames(), &[]);
        // SAFETY: both functions take `enter` and give an `int`.
        let through =
            |name| unsafe { library.get::<extern "C" fn(*const u8) -> i32>(name)(address(&jit, "enter")) };
        assert_eq!([through("catch_through"), through("trace_through")], [CAUGHT, 1]);
    }
}

#[test]
fn a_panic_passes_through_jit_frames_and_the_trampoline() {
    for options in levels() {
        let mut jit = finalized_with(options, frames(), &[]);
        let enter = jit.function::<Enter>("enter").unwrap();
        // SAFETY: the callback has the type that `enter` calls.
        assert_panics_through(|| unsafe { enter(panicker as *const u8) });
        let args = [springtail::ir::Scalar::word(panicker as *const u8 as i64)];
        assert_panics_through(|| super::call(&mut jit, "narrow", &args).len() as i32);
    }
}

/// On x86-32 Windows a DLL's `.eh_frame` goes to the copy of libgcc that it is linked with, and Rust's copy is
/// private to the program.
#[test]
#[cfg(not(all(windows, target_arch = "x86")))]
fn a_panic_passes_through_linked_frames() {
    let Some(library) = Library::named("frames") else { return };
    // SAFETY: that is the type of `enter`, and the callback has the type that it calls.
    assert_panics_through(|| unsafe { library.get::<Enter>("enter")(panicker as *const u8) });
}

/// Each function is a batch of its own, and calls the one before. The runtime's own tests register 40,000
/// tables in any build.
#[test]
fn a_panic_passes_through_thousands_of_batches() {
    let count = if cfg!(debug_assertions) { 1_000 } else { 40_000 };
    let mut jit = empty_jit();
    jit.define_symbol("panicker", panicker as *const u8);
    let signature = Signature::new(CallConv::C, &[Type::I32], &[Type::I32]);
    let mut last = jit.module_mut().declare_function("panicker", Linkage::Import, signature).unwrap();
    let start = Instant::now();
    for i in 1..=count {
        last = define_successor(&mut jit, &i.to_string(), Some(last));
        jit.finalize().unwrap();
    }
    let built = start.elapsed();
    let outermost = jit.function::<unsafe extern "C-unwind" fn(i32) -> i32>(&count.to_string()).unwrap();
    // SAFETY: the functions only call each other, and the stack has room for them all.
    let run = move || assert_panics_through(|| unsafe { outermost(0) });
    std::thread::Builder::new().stack_size(16 << 20).spawn(run).unwrap().join().unwrap();
    let unwound = start.elapsed();
    drop(jit);
    println!("{count} built by {built:?}, unwound by {unwound:?}, freed by {:?}", start.elapsed());
}
