//! A function body that has been put aside.

use crate::draft::Draft;
use crate::{FuncId, FunctionBuilder, Module, Type};

/// A body in progress that borrows no module. A front end can keep one for each function that it is in the middle of.
///
/// ```
/// # mod springtail { pub use springtail_ir as ir; }
/// use springtail::ir::{CallConv, Linkage, Module, Signature};
///
/// let mut module = Module::new();
/// let id = module.declare_function("f", Linkage::Local, Signature::new(CallConv::C, &[], &[]))?;
/// let body = module.build_function(id)?.suspend();
/// assert!(!module.is_defined(id));
///
/// let mut b = body.resume(&mut module);
/// b.ret(&[]);
/// b.finish()?;
/// assert!(module.is_defined(id));
/// # Ok::<(), springtail_ir::Error>(())
/// ```
#[derive(Debug)]
pub struct Unfinished {
    id: FuncId,
    draft: Box<Draft>,
    slot_address_type: Type,
    frees: u64,
}

impl FunctionBuilder<'_> {
    /// Gives the module back, and keeps what has been written.
    #[inline]
    pub fn suspend(self) -> Unfinished {
        let FunctionBuilder { id, draft, slot_address_type, frees, .. } = self;
        Unfinished { id, draft, slot_address_type, frees }
    }
}

impl Unfinished {
    /// Goes on from where it was suspended. Calls look their callees up in `module`, and
    /// [`finish`](FunctionBuilder::finish) defines the function there. That fails if a JIT has meanwhile freed the
    /// function, or a symbol that the body names.
    #[inline]
    pub fn resume(self, module: &mut Module) -> FunctionBuilder<'_> {
        let Unfinished { id, mut draft, slot_address_type, frees } = self;
        // Another symbol may have the id by now, and then no later check could tell.
        let is_freed = |symbol| module.last_freed.get(&symbol).is_some_and(|&count| count > frees);
        if module.frees > frees && draft.symbols().chain([id.into()]).any(is_freed) {
            draft.fail("the function, or a symbol that it names, was freed while its body was suspended");
        }
        FunctionBuilder { frees: frees.max(module.frees), module, id, draft, slot_address_type }
    }
}
