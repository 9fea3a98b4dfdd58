//! Guards in a JIT: telling the runtime of their sites, and invalidating them.

use springtail_codegen::RelocationTarget;
use springtail_objfile::Text;
use springtail_runtime::{CodeMemory, GuardSite, GuardSites, MemoryError};

use super::Jit;
use super::bindings::Bindings;
use crate::Error;
use crate::ir::DataId;

impl Jit {
    /// Invalidates a finalised [guard](crate::ir::FunctionBuilder::guard), for good. Once this returns, every
    /// thread that comes to one of its sites takes the second target, also in code that is compiled later.
    ///
    /// ```
    /// use springtail::ir::{CallConv, Linkage, Module, Signature, Type};
    /// use springtail::{Jit, Options};
    ///
    /// let mut module = Module::new();
    /// let unchanged = module.declare_guard("unchanged", Linkage::Local)?;
    /// let f = module.declare_function("f", Linkage::Local, Signature::new(CallConv::C, &[], &[Type::I32]))?;
    /// let mut b = module.build_function(f)?;
    /// let (done, one, two) = (b.block(&[Type::I32]), b.i32(1), b.i32(2));
    /// b.guard(unchanged, done, &[one], done, &[two]);
    /// b.switch_to(done);
    /// b.ret(&b.block_params(done).to_vec());
    /// b.finish()?;
    ///
    /// let mut jit = Jit::new(module, Options::default())?;
    /// jit.finalize()?;
    /// let f = jit.function::<unsafe extern "C" fn() -> i32>("f")?;
    /// // SAFETY: the function touches no memory, and the JIT is alive.
    /// assert_eq!(unsafe { f() }, 1);
    /// jit.invalidate(unchanged)?;
    /// assert_eq!(unsafe { f() }, 2);
    /// # Ok::<(), springtail::Error>(())
    /// ```
    pub fn invalidate(&self, guard: DataId) -> Result<(), Error> {
        // SAFETY: it is a guard of this JIT's.
        unsafe { Jit::invalidate_at(self.own_guard(guard)?) }
    }

    /// The same for the guard at an address, from a host function or another thread that cannot reach the JIT.
    ///
    /// # Safety
    ///
    /// It must be the address of a guard that has not been freed.
    pub unsafe fn invalidate_at(guard: *const u8) -> Result<(), Error> {
        // SAFETY: the caller vouches for the guard.
        Ok(unsafe { springtail_runtime::invalidate(guard) }?)
    }

    /// Whether a finalised guard has not been invalidated, so that it is worth relying on.
    pub fn guard_holds(&self, guard: DataId) -> Result<bool, Error> {
        // SAFETY: it is a guard of this JIT's.
        Ok(unsafe { springtail_runtime::guard_holds(self.own_guard(guard)?) })
    }

    fn own_guard(&self, guard: DataId) -> Result<*const u8, Error> {
        self.check_not_replaced()?;
        let module = self.module();
        module.check_guard(guard.into())?;
        let refuse = |cause| Error::Lookup(format!("the guard @{} {cause}", module.name(guard)));
        if module.declaration(guard).is_replaceable() {
            return Err(refuse("may be another module's, so it can be reached only by its address"));
        }
        self.address(guard).ok_or_else(|| refuse("is not finalised"))
    }
}

/// Hands the sites of `text` to the runtime, which patches them until the result is dropped.
///
/// # Safety
///
/// The code must be written at `code_at` and outlive the result, and its guards must be bound.
pub(super) unsafe fn register(
    text: &Text<'_>,
    code_at: usize,
    memory: &CodeMemory,
    bindings: &Bindings,
) -> Result<GuardSites, MemoryError> {
    let mut sites = Vec::new();
    for function in text.functions() {
        sites.extend(function.code.guards.iter().map(|site| {
            let guard = bindings.get(RelocationTarget::Symbol(site.guard)).address.expect("it was required");
            let address = code_at + (function.offset + site.offset) as usize;
            GuardSite { guard, chunk: memory.chunk(address).clone(), address, jump: site.jump.bytes().into() }
        }));
    }
    // SAFETY: the compiler has described the sites, and the caller vouches for the rest.
    unsafe { GuardSites::register(sites) }
}
