//! Generated code among its neighbours: the host process, linkers, unwinders and collectors.
//!
//! Each test runs on the architecture that the test binary was built for.

mod collector;
mod determinism;
pub mod jit;
mod library;
#[cfg(unix)]
mod linking;
pub mod memory;
mod roots;
mod unwinding;
#[cfg(windows)]
mod windows;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod wine;

use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use springtail::ir::{Module, Scalar};
use springtail::{Jit, OptLevel, Options};
#[cfg(unix)]
use springtail_testkit::tools::Toolchain;
use springtail_testkit::tools::{Platform, run};

use library::Library;

use crate::level::default_options;
use crate::program::project;

fn fixture(name: &str) -> PathBuf {
    project("tests/suite/platform/fixtures").join(name)
}

#[track_caller]
pub fn parse(source: &str) -> Module {
    crate::ir_files::parse(source, "test.sir")
}

#[track_caller]
pub fn parse_file(path: &Path) -> Module {
    parse(&fs::read_to_string(path).unwrap())
}

/// The default options, at each level.
pub fn levels() -> [Options; 2] {
    [OptLevel::O0, OptLevel::O2].map(|level| {
        let mut options = default_options();
        options.level = level;
        options
    })
}

/// A finalised JIT, with these addresses for imports.
#[track_caller]
pub fn finalized(module: Module, imports: &[(&str, *const u8)]) -> Jit {
    finalized_with(default_options(), module, imports)
}

#[track_caller]
pub fn finalized_with(options: Options, module: Module, imports: &[(&str, *const u8)]) -> Jit {
    let mut jit = Jit::new(module, options).unwrap();
    imports.iter().for_each(|&(name, address)| jit.define_symbol(name, address));
    jit.finalize().unwrap();
    jit
}

#[track_caller]
pub fn address(jit: &Jit, name: &str) -> *const u8 {
    jit.address(jit.module().lookup(name).unwrap()).unwrap()
}

#[track_caller]
fn call(jit: &mut Jit, name: &str, args: &[Scalar]) -> Vec<Scalar> {
    let id = jit.module().lookup_function(name).unwrap();
    // SAFETY: the tests call only their own functions, with the arguments that those were written for.
    unsafe { jit.invoke(id, args) }.unwrap()
}

/// Writes the module as an object for the toolchain's platform, in its folder.
#[cfg(unix)]
#[track_caller]
fn object(toolchain: &Toolchain, name: &str, module: &Module) -> PathBuf {
    let target = toolchain.platform().triple().parse().unwrap();
    toolchain.write(name, springtail::write_object(module, &target, default_options()).unwrap())
}

/// Runs `body` in a process where no other test runs, by starting the running test again. The first
/// process gets what the second printed.
pub fn in_own_process(body: impl FnOnce()) -> Option<String> {
    const MARK: &str = "SPRINGTAIL_OWN_PROCESS";
    if env::var_os(MARK).is_some() {
        body();
        return None;
    }
    let mut command = Platform::HOST.command(env::current_exe().unwrap());
    // Or what glibc keeps for each thread would count as memory in use.
    command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    let output = run(command
        .args(["--include-ignored", "--nocapture", "--exact", thread::current().name().unwrap()])
        .env(MARK, "1"));
    assert!(output.contains(" 1 passed"), "{output}");
    Some(output)
}
