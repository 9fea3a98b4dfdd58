//! Code that changes while it runs: laziness, redefinition and freeing, on the host that the tests were built for.

mod branches;
mod failures;
mod freeing;
mod lazy;
mod open;
mod rounds;

use springtail::ir::{FuncId, Module, Scalar};
use springtail::{Jit, OptLevel, SharedJit};

use crate::level::default_options;
use crate::platform::parse;

const LEVELS: [OptLevel; 2] = [OptLevel::O0, OptLevel::O2];

/// Each convention, at each level.
fn modes() -> impl Iterator<Item = (&'static str, OptLevel)> {
    ["c", "tail", "guest"].into_iter().flat_map(|conv| LEVELS.map(|level| (conv, level)))
}

/// A JIT of `source`, with nothing finalised yet.
#[track_caller]
fn shared(source: &str, level: OptLevel, imports: &[(&str, *const u8)]) -> SharedJit {
    let mut options = default_options();
    options.level = level;
    let mut jit = Jit::new(parse(source), options).unwrap();
    imports.iter().for_each(|&(name, address)| jit.define_symbol(name, address));
    SharedJit::new(jit)
}

#[track_caller]
fn id(jit: &Jit, name: &str) -> FuncId {
    jit.module().lookup_function(name).unwrap()
}

#[track_caller]
fn try_call(jit: &SharedJit, name: &str, args: &[Scalar]) -> Result<Vec<Scalar>, springtail::Error> {
    let id = id(&jit.lock().unwrap(), name);
    // SAFETY: the tests call only their own functions, with the arguments that those were written for.
    unsafe { jit.invoke(id, args) }
}

/// Calls a function that takes nothing and gives an `i32`.
#[track_caller]
fn call(jit: &SharedJit, name: &str) -> i32 {
    try_call(jit, name, &[]).unwrap()[0].bits() as i32
}

/// Gives a function a body that returns this `i32`.
fn define_constant(module: &mut Module, id: FuncId, number: i32) -> Result<(), springtail::ir::Error> {
    let mut b = module.build_function(id)?;
    let number = b.i32(number);
    b.ret(&[number]);
    b.finish()
}

#[track_caller]
fn redefine(jit: &mut Jit, name: &str, number: i32) {
    let id = id(jit, name);
    define_constant(jit.module_mut(), id, number).unwrap();
    jit.finalize().unwrap();
}

/// Makes the module's last definition, a function, come from a builder that runs `first`.
#[track_caller]
fn build_last_lazily(jit: &mut Jit, mut first: impl FnMut(&mut Jit) + Send + 'static) -> FuncId {
    let module = jit.module_mut();
    let (id, body) = module.functions().last().map(|(id, body)| (id, body.clone())).unwrap();
    module.truncate_definitions(module.defined().len() - 1);
    let builder = move |jit: &mut Jit, id| {
        first(jit);
        Ok(jit.module_mut().define_function(id, body.clone())?)
    };
    jit.define_lazy(id, builder).unwrap();
    id
}

/// Whether the system's unwinder knows a function that has a frame, given its instructions.
fn can_unwind(code: &std::ops::Range<usize>) -> bool {
    cfg_select! {
        all(windows, target_arch = "x86_64") => {
            use windows_sys::Win32::System::Diagnostics::Debug::RtlLookupFunctionEntry;
            // SAFETY: it only looks the address up.
            !unsafe { RtlLookupFunctionEntry(code.start as u64, &mut 0, std::ptr::null_mut()) }.is_null()
        }
        _ => {
            unsafe extern "C" {
                fn _Unwind_FindEnclosingFunction(return_address: *const u8) -> *const u8;
            }
            // SAFETY: it only looks the address up.
            unsafe { _Unwind_FindEnclosingFunction((code.start + 1) as *const u8) as usize == code.start }
        }
    }
}
