//! Calls between IR and optimised C, in both directions, with the signatures that other compilers have got
//! wrong and with random ones.
//!
//! `SPRINGTAIL_SIGNATURES` is the number of random signatures for each target, and `SPRINGTAIL_SEED` the first
//! seed. `fixtures/harness.c` says what is checked.

#[cfg(target_arch = "x86_64")]
mod linked;
mod pitfalls;

use std::ffi::CString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use springtail_ir::{DataModel, Module, Scalar, Type, text};
use springtail_testkit::signatures::{Case, write_c, write_sir};
use springtail_testkit::tools::{Toolchain, run};

use crate::platform::{finalized_with, levels, parse};
use crate::program::project;

/// The most cases in one C file.
const BATCH: u64 = 500;

fn seeds() -> Range<u64> {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse().expect("it is a number"));
    let first = number("SPRINGTAIL_SEED").unwrap_or(0);
    first..first + number("SPRINGTAIL_SIGNATURES").unwrap_or(12)
}

/// The pitfalls, then the random cases, a C file's worth at a time.
fn batches() -> impl Iterator<Item = Vec<Case>> {
    let (seeds, mut named) = (seeds(), pitfalls::cases());
    seeds.clone().step_by(BATCH as usize).map(move |first| {
        named.drain(..).chain((first..seeds.end.min(first + BATCH)).map(Case::random)).collect()
    })
}

fn fixture(name: &str) -> PathBuf {
    project("tests/suite/c_abi/fixtures").join(name)
}

/// Compiles C's side of `cases` with optimisation, and gives the object.
fn compile_cases(toolchain: &Toolchain, mut compiler: Command, cases: &[Case], model: DataModel) -> PathBuf {
    let (source, object) = (toolchain.write("cases.c", write_c(cases, model)), toolchain.path("cases.o"));
    compiler.args(["-O2", "-w", "-fno-strict-aliasing", "-ffreestanding", "-c", "-I"]).arg(fixture(""));
    run(compiler.arg(source).arg("-o").arg(&object));
    object
}

/// The IR's side of `cases`, which has been printed and read again.
fn module(cases: &[Case], model: DataModel) -> Module {
    parse(&text::print(&parse(&write_sir(cases, model))))
}

#[test]
fn the_jit_and_the_interpreter_agree_with_gcc() {
    let Some(toolchain) = Toolchain::host() else { return };
    let (cases, library) = (batches().next().expect("there are some cases"), toolchain.path("cases.so"));
    let mut compiler = toolchain.c();
    compiler.arg("-fPIC");
    let object = compile_cases(&toolchain, compiler, &cases, DataModel::HOST);
    let sources = ["harness.c", "host.c", "shim.S"].map(fixture);
    let flags = ["-DLIBRARY", "-shared", "-fPIC", "-Wl,-Bsymbolic-functions", "-o"];
    run(toolchain.c().args(sources).arg(object).args(flags).arg(&library));
    let path = CString::new(library.as_os_str().as_bytes()).unwrap();
    // SAFETY: the library has no initialisers, and both strings end in a NUL.
    let host = unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL);
        assert!(!handle.is_null());
        libc::dlsym(handle, c"abi_host".as_ptr())
    };

    let module = module(&cases, DataModel::HOST);
    let run = module.lookup_function("run").unwrap();
    // SAFETY: the harness gives each case valid memory, and this is the only test that uses the library.
    let interpreted = unsafe { springtail::interpret(&module, run, &[Scalar::new(Type::Word, host as u64)]) };
    assert_eq!(interpreted, Ok(vec![0.into()]), "the harness has printed the failures");
    for options in levels() {
        let jit = finalized_with(options, module.clone(), &[]);
        let run = jit.function::<unsafe extern "C" fn(*mut libc::c_void) -> i32>("run").unwrap();
        // SAFETY: the same.
        assert_eq!(unsafe { run(host) }, 0, "the harness has printed the failures");
    }
}
