//! Generated code among its neighbours: the host process, linkers, unwinders and collectors.
//!
//! Each test runs on the architecture that the test binary was built for.

mod collector;
mod determinism;
mod jit;
mod linking;
mod memory;
mod roots;
mod unwinding;

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use springtail::ir::{self, Module, Scalar};
use springtail::{Jit, Options, Target};
use springtail_testkit::tools::{Machine, Toolchain, run};

/// A file of the project.
fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn fixture(name: &str) -> PathBuf {
    project_file("tests/suite/platform/fixtures").join(name)
}

#[track_caller]
fn parse(source: &str) -> Module {
    ir::text::parse(source, "test.sir").unwrap_or_else(|errors| panic!("{errors:#?}"))
}

#[track_caller]
fn parse_file(path: &Path) -> Module {
    parse(&fs::read_to_string(path).unwrap())
}

/// A finalised JIT, with these addresses for imports.
#[track_caller]
fn finalized(module: Module, imports: &[(&str, *const u8)]) -> Jit {
    let mut jit = Jit::new(module, Options::default()).unwrap();
    imports.iter().for_each(|&(name, address)| jit.define_symbol(name, address));
    jit.finalize().unwrap();
    jit
}

#[track_caller]
fn address(jit: &Jit, name: &str) -> *const u8 {
    jit.address(jit.module().lookup(name).unwrap()).unwrap()
}

#[track_caller]
fn call(jit: &mut Jit, name: &str, args: &[Scalar]) -> Vec<Scalar> {
    let id = jit.module().lookup_function(name).unwrap();
    // SAFETY: the tests call only their own functions, with the arguments that those were written for.
    unsafe { jit.invoke(id, args) }.unwrap()
}

/// Writes the module as an object for this architecture, in the toolchain's folder.
#[track_caller]
fn object(toolchain: &Toolchain, name: &str, module: &Module) -> PathBuf {
    toolchain.write(name, springtail::write_object(module, &Target::host(), Options::default()).unwrap())
}

/// A shared library that is loaded into this process until it is dropped.
struct Library(*mut libc::c_void);

impl Library {
    #[track_caller]
    fn open(path: &Path) -> Library {
        let name = CString::new(path.as_os_str().as_bytes()).unwrap();
        // SAFETY: the library is one that the test has built, and an error is a C string.
        unsafe {
            let handle = libc::dlopen(name.as_ptr(), libc::RTLD_NOW);
            assert!(!handle.is_null(), "{:?}", std::ffi::CStr::from_ptr(libc::dlerror()));
            Library(handle)
        }
    }

    #[track_caller]
    fn address(&self, name: &str) -> *const u8 {
        // SAFETY: the handle is open.
        let address = unsafe { libc::dlsym(self.0, CString::new(name).unwrap().as_ptr()) };
        assert!(!address.is_null(), "the library has no {name}");
        address.cast()
    }

    /// # Safety
    ///
    /// `F` must be the type of a pointer to the symbol.
    #[track_caller]
    unsafe fn get<F>(&self, name: &str) -> F {
        // SAFETY: the caller vouches for the type.
        unsafe { std::mem::transmute_copy(&self.address(name)) }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and the tests keep nothing from a library that they drop.
        unsafe { libc::dlclose(self.0) };
    }
}

/// Runs `body` in a process where no other test runs, by starting the running test again. The first
/// process gets what the second printed.
fn in_own_process(body: impl FnOnce()) -> Option<String> {
    const MARK: &str = "SPRINGTAIL_OWN_PROCESS";
    if env::var_os(MARK).is_some() {
        body();
        return None;
    }
    let mut command = Machine::HOST.command(env::current_exe().unwrap());
    let output = run(command.args(["--exact", thread::current().name().unwrap()]).env(MARK, "1"));
    assert!(output.contains(" 1 passed"), "{output}");
    Some(output)
}
