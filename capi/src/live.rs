//! Laziness, recompiling, guards and freeing.

use std::cell::Cell;
use std::ptr::{self, NonNull};

use springtail::guest::Stopped;
use springtail::ir::FuncId;
use springtail_guest::boundary::{Array, Data, Output, need};
use springtail_guest::error::{Error, Result, misuse};
use springtail_guest::{World, fallible};

use crate::errors;
use crate::jit::{Jit, change, with};
use crate::module::{Module, Shared};
use crate::options::level;

type Build = extern "C" fn(&mut Module, u64, Data, &mut Option<Box<Error>>);

/// A JIT that is locked further up this thread's stack, by the lazy compile that has called C.
#[derive(Clone, Copy)]
struct Lent {
    shared: *const Shared,
    jit: NonNull<springtail::Jit>,
    /// The function that is being built.
    function: u64,
}

thread_local! {
    static LENT: Cell<Option<Lent>> = const { Cell::new(None) };
}

/// Puts back what was lent before, also after a panic.
struct Restore(Option<Lent>);

impl Drop for Restore {
    fn drop(&mut self) {
        LENT.set(self.0);
    }
}

/// Lets a callback use C's usual handles on the JIT that has called it.
pub fn with_lent<T>(shared: &Shared, work: impl FnOnce(&mut springtail::Jit) -> Result<T>) -> Result<T> {
    let lent = Restore(LENT.take());
    let own = lent.0.filter(|lent| ptr::eq(lent.shared, shared));
    let mut own = own.ok_or_else(|| misuse("this thread is in the middle of using the JIT"))?;
    // SAFETY: `build_lazily` has the JIT and waits for C, and the pointer is out of the cell until this returns.
    work(unsafe { own.jit.as_mut() })
}

fn build_lazily(
    module: &mut Module,
    jit: &mut springtail::Jit,
    id: FuncId,
    build: Build,
    data: Data,
) -> Result<()> {
    let (function, mut error) = (module.0.symbol_id(id), None);
    let _earlier = Restore(LENT.replace(Some(Lent { shared: &*module.0, jit: jit.into(), function })));
    build(module, function, data, &mut error);
    error.map_or(Ok(()), Err)
}

fallible! {
    fn springtail_jit_finalize_lazily(jit: Option<&Jit>) {
        with(jit, |jit, _| change(jit, springtail::Jit::finalize_lazily))
    }

    fn springtail_jit_define_lazy(jit: Option<&Jit>, function: u64, build: Option<Build>, data: Data) {
        // The JIT keeps this, and is kept by it only until C frees the JIT.
        let (mut module, build) = (Module(need(jit, "JIT")?.0.clone()), need(build, "callback")?);
        with(jit, |jit, shared| {
            let function = shared.function(jit.module(), function)?;
            change(jit, |jit| {
                jit.define_lazy(function, move |jit, id| Ok(build_lazily(&mut module, jit, id, build, data)?))
            })
        })
    }

    fn springtail_jit_check_lazy(jit: Option<&Jit>) {
        let failures = need(jit, "JIT")?.0.jit()?.take_failures();
        if failures.is_empty() { Ok(()) } else { Err(errors::of_lazy(&failures)) }
    }

    fn springtail_jit_recompile(jit: Option<&Jit>, function: u64, opt_level: i32) {
        let opt_level = level(opt_level.into())?;
        with(jit, |jit, shared| {
            let function = shared.function(jit.module(), function)?;
            change(jit, |jit| jit.recompile(function, opt_level))
        })
    }

    fn springtail_jit_invalidate(jit: Option<&Jit>, guard: u64) {
        with(jit, |jit, shared| jit.invalidate(shared.datum(jit.module(), guard)?).map_err(errors::plain))
    }

    fn springtail_jit_guard_holds(jit: Option<&Jit>, guard: u64) -> bool {
        with(jit, |jit, shared| jit.guard_holds(shared.datum(jit.module(), guard)?).map_err(errors::plain))
    }

    fn springtail_jit_replaced(jit: Option<&Jit>) -> usize {
        with(jit, |jit, _| Ok(jit.replaced()))
    }

    fn springtail_jit_reclaim(jit: Option<&Jit>, stopped: Option<&Stopped>) -> usize {
        let stopped = need(stopped, "stopped world")?;
        // SAFETY: C vouches that no other world runs the code.
        with(jit, |jit, _| Ok(unsafe { jit.reclaim(stopped) }))
    }

    fn springtail_jit_reclaim_in(jit: Option<&Jit>, world: Option<&World>) {
        let (jit, world) = (need(jit, "JIT")?.0.jit()?, &need(world, "world")?.world);
        // SAFETY: the same.
        unsafe { jit.reclaim_in(world) };
        Ok(())
    }

    fn springtail_jit_free_replaced(jit: Option<&Jit>, held: Array<usize>, count: usize) -> usize {
        let held = held.get(count, "addresses")?;
        // SAFETY: C vouches that those are all the addresses that stacks hold.
        with(jit, |jit, _| Ok(unsafe { jit.free_replaced(held.iter().copied()) }))
    }

    fn springtail_jit_free_symbols(jit: Option<&Jit>, symbols: Array<u64>, count: usize) {
        let ids = symbols.get(count, "symbols")?;
        if LENT.get().is_some_and(|lent| ids.contains(&lent.function)) {
            return Err(misuse("the builder of a lazy function cannot free it, since it is being called"));
        }
        with(jit, |jit, shared| {
            let symbols = ids.iter().map(|&id| shared.symbol(jit.module(), id)).collect::<Result<Vec<_>>>()?;
            // SAFETY: C vouches that nothing will use them.
            change(jit, |jit| unsafe { jit.free(&symbols) })?;
            symbols.into_iter().for_each(|symbol| shared.forget(symbol));
            Ok(())
        })
    }

    fn springtail_jit_function_at(jit: Option<&Jit>, address: usize) -> u64 {
        with(jit, |jit, shared| Ok(jit.function_at(address).map_or(0, |function| shared.symbol_id(function))))
    }

    fn springtail_jit_code(jit: Option<&Jit>, function: u64, size: Output<usize>) -> usize {
        let code = with(jit, |jit, shared| Ok(jit.code(shared.function(jit.module(), function)?).unwrap_or(0..0)))?;
        size.write(&[code.len()]);
        Ok(code.start)
    }
}
