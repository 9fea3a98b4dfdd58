//! A function body that has been put aside.

use crate::draft::Draft;
use crate::{FuncId, FunctionBuilder, Module, Type};

/// A body in progress that borrows no module. A front end can keep one for each function that it is in the middle of.
///
/// ```
/// use springtail_ir::{CallConv, Linkage, Module, Signature};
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
}

impl FunctionBuilder<'_> {
    /// Gives the module back, and keeps what has been written.
    #[inline]
    pub fn suspend(self) -> Unfinished {
        Unfinished { id: self.id, draft: self.draft, slot_address_type: self.slot_address_type }
    }
}

impl Unfinished {
    /// Goes on from where it was suspended. Calls look their callees up in `module`, and
    /// [`finish`](FunctionBuilder::finish) defines the function there.
    #[inline]
    pub fn resume(self, module: &mut Module) -> FunctionBuilder<'_> {
        FunctionBuilder { module, id: self.id, draft: self.draft, slot_address_type: self.slot_address_type }
    }
}
