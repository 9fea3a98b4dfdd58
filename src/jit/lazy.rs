//! Functions that are compiled at their first call.
//!
//! Until then a function's [entry](super::entry) leads to a *stub*, which is written in IR:
//!
//! ```text
//! fn guest @f(%arguments...) {
//!     %is_ready = call first_call(home, @f)
//!     br %is_ready, ready, failed
//! ready:
//!     tailcall @f(%arguments...)
//! failed:
//!     trap compile_failed
//! }
//! ```
//!
//! So the compiler sees to it that the arguments survive, as roots, and that the stub unwinds; and its frame is gone
//! when the body starts. A `c` function has no tail calls, so its stub is a `tail` function whose parameters are all
//! the registers in which C passes anything. That preserves the same registers, and leaves the stack as it was.
//!
//! A stub is compiled once for each signature, and copied.

use std::collections::HashMap;
use std::mem;
use std::panic::{self, AssertUnwindSafe};

use springtail_codegen::{CompiledFunction, RelocationTarget};

use super::{Jit, entry, shared};
use crate::ir::{self, Block, CallConv, FuncId, Linkage, Module, SigId, Signature, TrapCode, Type};
use crate::{Cause, Error, OptLevel};

/// How many integer and float registers C passes arguments in. On arm64 x8 holds the address of a result.
const C_REGISTERS: [usize; 2] = cfg_select! {
    target_arch = "x86" => [0, 0],
    target_arch = "aarch64" => [9, 8],
    windows => [4, 4],
    _ => [6, 8],
};

type Build = dyn FnMut(&mut Jit, FuncId) -> Result<(), Cause> + Send;

/// The user's closure. It may be dropped in a first call, which cannot unwind, or halfway through an installation.
pub(super) struct Builder(Box<Build>);

impl Drop for Builder {
    fn drop(&mut self) {
        let closure = mem::replace(&mut self.0, Box::new(|_, _| Ok(())));
        // The panic hook has reported it, and no call is the worse for it.
        let _ = panic::catch_unwind(AssertUnwindSafe(|| drop(closure)));
    }
}

/// What a function's next call has to do first.
#[derive(Default)]
pub(super) enum Lazy {
    #[default]
    No,
    Compile,
    Builder(Builder),
    /// Its builder is running.
    Building,
}

/// The stub of each signature, and under `None` that of all `c` functions.
#[derive(Default)]
pub(super) struct Stubs(HashMap<Option<SigId>, CompiledFunction>);

impl Jit {
    /// Defines a function by a builder, which runs at its first call. Like any definition, this takes effect when it
    /// is [finalised](Jit::finalize). The JIT must be [shared](crate::SharedJit).
    ///
    /// The builder runs on the calling thread, with the JIT locked. It must define the function, and may declare and
    /// define more, lazily too; all of that is then finalised. If it fails or panics, or what it has defined cannot be
    /// compiled, the definitions are discarded and the call [fails](crate::SharedJit::take_failures). The next call
    /// tries again. A panic while the builder is dropped goes no further than the panic hook.
    pub fn define_lazy(
        &mut self,
        id: FuncId,
        builder: impl FnMut(&mut Jit, FuncId) -> Result<(), Cause> + Send + 'static,
    ) -> Result<(), Error> {
        self.check_shared()?;
        self.module.check_undefined(id.into(), true)?;
        let is_open = self.module.declaration(id).is_open;
        let record = self.record(id.into());
        if record.is_queued || record.home.is_some() && !is_open {
            return Err(ir::Error::new("it is already defined").in_symbol(self.module.name(id)).into());
        }
        self.queue(id, Lazy::Builder(Builder(Box::new(builder))));
        Ok(())
    }

    pub(super) fn queue(&mut self, id: FuncId, builder: Lazy) {
        self.record(id.into()).is_queued = true;
        self.builders.push((id, builder));
    }

    /// Takes the builders that [`Jit::finalize`] would.
    pub(super) fn take_builders(&mut self) -> Vec<(FuncId, Lazy)> {
        let builders = self.builders.split_off(self.floor.1.min(self.builders.len()));
        builders.iter().for_each(|&(id, _)| self.record(id.into()).is_queued = false);
        builders
    }

    /// Like [`finalize`](Jit::finalize), but each function is verified, compiled and linked only at its first call. The
    /// JIT must be [shared](crate::SharedJit).
    pub fn finalize_lazily(&mut self) -> Result<(), Error> {
        self.check_shared()?;
        self.finalize_with(true)
    }

    fn check_shared(&self) -> Result<(), Error> {
        let refusal =
            || Error::Lookup("a lazy function needs a `SharedJit`, which its first call can lock".into());
        self.home.as_ref().map(drop).ok_or_else(refusal)
    }

    /// The entry and the stub of a function.
    pub(super) fn lazy_stub(&mut self, id: FuncId) -> Result<CompiledFunction, Error> {
        let own = self.module.as_function(id.into()).map(|(_, signature)| signature);
        let key = own.filter(|&signature| !self.module.signature(signature).conv.is_c());
        if !self.stubs.0.contains_key(&key) {
            let signature = key.map_or_else(c_stub_signature, |signature| {
                let Signature { conv, params, results, .. } = self.module.signature(signature);
                Signature::new(*conv, params, results)
            });
            let home = self.home.as_ref().expect("a lazy function's JIT is shared").as_ptr() as usize;
            let mut module = Module::new();
            module.set_pinned_words(self.module.pinned_words())?;
            build_stub(&mut module, self.module.name(id), signature, home)?;
            // The optimiser would turn the tail call into a loop.
            let (_, stub) = self.compilers.at(OptLevel::O0).compile(&module, module.defined())?.remove(0);
            self.stubs.0.insert(key, entry::before(stub));
        }
        let mut stub = self.stubs.0[&key].clone();
        for relocation in &mut stub.relocations {
            if let RelocationTarget::Symbol(symbol) = &mut relocation.target {
                *symbol = id.into();
            }
        }
        Ok(stub)
    }

    /// Compiles the function at `entry`, unless another thread has done so.
    pub(super) fn compile_lazy(&mut self, entry: usize) -> Result<(), Cause> {
        let id = self.function_at(entry).ok_or("its JIT has been taken out of the `SharedJit`")?;
        self.check_module()?;
        if !self.module.declaration(id).is_open {
            return self.compile_as_finalized(id);
        }
        // A redefinition that is not finalised has no say in this call, and goes on waiting afterwards.
        if self.module.is_pending(id.into()) {
            self.aside_uses = self.module.uses(id.into());
        }
        let body = self.module.take_pending(id);
        let builder = self.builders.extract_if(.., |queued| queued.0 == id).next();
        self.record(id.into()).is_queued = false;
        let result = self.compile_as_finalized(id);
        self.aside_uses.clear();
        builder.into_iter().for_each(|(id, builder)| self.queue(id, builder));
        body.map_or(Ok(()), |body| self.module.define_function(id, body))?;
        result
    }

    fn compile_as_finalized(&mut self, id: FuncId) -> Result<(), Cause> {
        let lazy = &mut self.record(id.into()).lazy;
        match mem::take(lazy) {
            Lazy::Builder(builder) => self.build(id, builder),
            Lazy::Compile => {
                *lazy = Lazy::Compile;
                catching(|| Ok(self.install(&[id.into()], &mut Vec::new(), self.level)?))
            }
            Lazy::No | Lazy::Building => Ok(()),
        }
    }

    fn build(&mut self, id: FuncId, mut builder: Builder) -> Result<(), Cause> {
        self.record(id.into()).lazy = Lazy::Building;
        let floor = mem::replace(&mut self.floor, (self.module.pending().len(), self.builders.len()));
        self.building = Some(id);
        let result = catching(|| {
            builder.0(self, id)?;
            let is_defined = self.own_pending().contains(&id.into());
            if !is_defined && matches!(self.record(id.into()).lazy, Lazy::Building) {
                return Err("its builder did not define it".into());
            }
            Ok(self.finalize()?)
        });
        self.discard_pending();
        (self.floor, self.building) = (floor, None);
        if let lazy @ Lazy::Building = &mut self.record(id.into()).lazy {
            *lazy = Lazy::Builder(builder);
        }
        result
    }
}

/// A panic cannot pass through a guest frame, so in any code it is a failure like another.
fn catching(work: impl FnOnce() -> Result<(), Cause>) -> Result<(), Cause> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let message =
            payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        Err(format!("a panic: {}", message.unwrap_or("it has no message")).into())
    })
}

fn c_stub_signature() -> Signature {
    let [integers, floats] = C_REGISTERS;
    Signature::new(CallConv::Tail, &[vec![Type::Word; integers], vec![Type::F64; floats]].concat(), &[])
}

fn build_stub(module: &mut Module, name: &str, signature: Signature, home: usize) -> Result<(), ir::Error> {
    let is_guest = signature.conv == CallConv::Guest;
    let callee = Signature::new(CallConv::C, &[Type::Word, Type::Word], &[Type::I32]);
    let callee = module.intern_signature(if is_guest { callee } else { callee.nogc() })?;
    let first_call = if is_guest { shared::first_call::<true> } else { shared::first_call::<false> };
    let id = module.declare_function(name, Linkage::Local, signature)?;
    let mut b = module.build_function(id)?;
    if is_guest {
        // It must cost no reduction.
        b.set_nopoll();
    }
    let (first_call, args) = (b.word(first_call as usize as i64), [b.word(home as i64), b.address(id)]);
    let is_ready = b.call_indirect(callee, first_call, &args).to_vec();
    let (ready, failed) = (b.block(&[]), b.block(&[]));
    b.branch(is_ready[0], ready, &[], failed, &[]);
    b.switch_to(ready);
    b.tail_call(id, &b.block_params(Block::ENTRY).to_vec());
    b.switch_to(failed);
    b.trap(TrapCode::CompileFailed);
    b.finish()
}
