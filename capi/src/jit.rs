//! The JIT, and running a function in it or in the interpreter.

use std::ffi::c_void;
use std::mem;
use std::sync::Arc;

use springtail::guest::Limits;
use springtail::ir::{self, FuncId, Linkage, Scalar};
use springtail::{SharedJit, Target};
use springtail_guest::boundary::{Array, Output, Text, boxed, lock, need};
use springtail_guest::error::{ERROR_SYMBOL, Error, Result, misuse};
use springtail_guest::{Config, fallible, infallible};

use crate::errors;
use crate::module::{Home, Module, Shared, shared};
use crate::options::{Options, or_default};
use crate::output::{Buffer, buffer};

type Code = extern "C" fn();

/// C's handle. The JIT itself is in the module's home.
pub struct Jit(pub Arc<Shared>);

impl Drop for Jit {
    fn drop(&mut self) {
        let _jit = mem::replace(&mut *lock(&self.0.home), Home::Freed);
    }
}

/// Has the sole use of a JIT.
pub fn with<T>(
    jit: Option<&Jit>,
    work: impl FnOnce(&mut springtail::Jit, &Shared) -> Result<T>,
) -> Result<T> {
    let shared = &need(jit, "JIT")?.0;
    shared.with_jit(|jit| work(jit, shared))
}

/// Changes a JIT in a way that it may refuse.
pub fn change<T>(
    jit: &mut springtail::Jit,
    work: impl FnOnce(&mut springtail::Jit) -> std::result::Result<T, springtail::Error>,
) -> Result<T> {
    work(jit).map_err(|error| errors::of(error, jit.module()))
}

fn bind(jit: Option<&Jit>, name: Text, address: *const u8) -> Result<()> {
    let (name, address) = (name.get("name")?, need((!address.is_null()).then_some(address), "address")?);
    with(jit, |jit, _| {
        jit.define_symbol(name, address);
        Ok(())
    })
}

fn address(jit: &springtail::Jit, symbol: ir::Symbol) -> Result<*const u8> {
    jit.address(symbol).ok_or_else(|| {
        let module = jit.module();
        let cause = match module.declaration(symbol).linkage {
            Linkage::Import => "an import that was not given an address, and is in no loaded library",
            _ if module.is_defined(symbol) => "not finalised yet",
            _ => "declared but not defined",
        };
        Error::new(ERROR_SYMBOL, format!("@{} is {cause}", module.name(symbol)))
    })
}

/// Gives the bits their types, and checks that the results will have room, before anything runs.
fn arguments(module: &ir::Module, id: FuncId, bits: &[u64], room: Option<usize>) -> Result<Vec<Scalar>> {
    let ir::Signature { params, results, .. } = module.function_signature(id);
    if bits.len() != params.len() || room.is_some_and(|room| room < results.len()) {
        let (name, params, results) = (module.name(id), params.len(), results.len());
        let (given, room) = (bits.len(), room.unwrap_or(results));
        return Err(misuse(format!(
            "@{name} takes {params} and gives {results}, but the call passes {given} and has room for {room}"
        )));
    }
    Ok(params.iter().zip(bits).map(|(&ty, &bits)| Scalar::new(ty, bits)).collect())
}

fn give(results: &Output<u64>, scalars: Vec<Scalar>) {
    results.write(&scalars.into_iter().map(Scalar::bits).collect::<Vec<_>>());
}

infallible! {
    fn springtail_jit_free(jit: Option<Box<Jit>>) {
        drop(jit);
    }
}

fallible! {
    fn springtail_jit_new(module: Option<&Module>, options: Option<&Options>) -> Option<Box<Jit>> {
        let (shared, Options { options, target }) = (shared(module)?, or_default(options));
        let home = &mut *lock(&shared.home);
        let Home::Alone(module) = home else { return Err(misuse("the module has been given to a JIT already")) };
        // The module goes in last, so that a failure does not lose it.
        let jit = springtail::Jit::for_target(ir::Module::new(), &target.unwrap_or_else(Target::native), options);
        let mut jit = jit.map_err(errors::plain)?;
        mem::swap(jit.module_mut(), module);
        *home = Home::Jit(SharedJit::new(jit));
        boxed(Jit(shared.clone()))
    }

    fn springtail_jit_bind_function(jit: Option<&Jit>, name: Text, function: Option<Code>) {
        bind(jit, name, function.map(|function| function as *const u8).unwrap_or_default())
    }

    fn springtail_jit_bind_data(jit: Option<&Jit>, name: Text, address: *const c_void) {
        bind(jit, name, address.cast())
    }

    fn springtail_jit_finalize(jit: Option<&Jit>) {
        with(jit, |jit, _| change(jit, springtail::Jit::finalize))
    }

    fn springtail_jit_discard_pending(jit: Option<&Jit>) {
        with(jit, |jit, _| {
            jit.discard_pending();
            Ok(())
        })
    }

    fn springtail_jit_address(jit: Option<&Jit>, symbol: u64) -> *mut c_void {
        with(jit, |jit, shared| Ok(address(jit, shared.symbol(jit.module(), symbol)?)?.cast_mut().cast()))
    }

    fn springtail_jit_function(jit: Option<&Jit>, function: u64) -> Option<Code> {
        with(jit, |jit, shared| {
            let function = shared.function(jit.module(), function)?;
            let (name, conv) = (jit.module().name(function), jit.module().function_signature(function).conv);
            if !conv.is_c() {
                return Err(misuse(format!("@{name} is a `{}` function, which C cannot call", conv.name())));
            }
            // SAFETY: it is the address of code, which only C calls, and with its real type.
            Ok(Some(unsafe { mem::transmute::<*const u8, Code>(address(jit, function.into())?) }))
        })
    }

    fn springtail_jit_set_config(jit: Option<&Jit>, config: Option<&Config>) {
        let Config { scheduler, limits } = config.cloned().unwrap_or_default();
        if limits != Limits::default() {
            return Err(misuse("an invoked function has the default stack limit and trace depth"));
        }
        with(jit, |jit, _| {
            *jit.guest_config_mut() = scheduler;
            Ok(())
        })
    }

    fn springtail_jit_invoke(
        jit: Option<&Jit>, function: u64, args: Array<u64>, arg_count: usize, results: Output<u64>, result_count: usize,
    ) {
        let (bits, room) = (args.get(arg_count, "arguments")?, results.is_wanted().then_some(result_count));
        let shared = &need(jit, "JIT")?.0;
        let (function, args) = shared.with(|module| {
            let function = shared.function(module, function)?;
            Ok((function, arguments(module, function, bits, room)?))
        })?;
        // SAFETY: C vouches for the function and its arguments.
        give(&results, unsafe { shared.jit()?.invoke(function, &args) }.map_err(errors::plain)?);
        Ok(())
    }

    fn springtail_jit_timings(jit: Option<&Jit>) -> Option<Box<Buffer>> {
        with(jit, |jit, _| buffer(jit.timings().to_string()))
    }

    fn springtail_module_interpret(
        module: Option<&Module>, function: u64, args: Array<u64>, arg_count: usize,
        results: Output<u64>, result_count: usize,
    ) {
        let (bits, room) = (args.get(arg_count, "arguments")?, results.is_wanted().then_some(result_count));
        let shared = shared(module)?;
        // A copy is run, since the C that it calls may use the module.
        let (function, module) = shared.with(|module| Ok((shared.function(module, function)?, module.clone())))?;
        // SAFETY: C vouches for the function and its arguments.
        let scalars = unsafe { springtail::interpret(&module, function, &arguments(&module, function, bits, room)?) };
        give(&results, scalars.map_err(|stop| errors::of_interpreter(stop, &module))?);
        Ok(())
    }
}
