//! Patchable guards: a branch that costs nothing until an assumption of the front end's stops holding.
//!
//! A guard is a writable datum that starts with a 32-bit flag, which is zero while the guard holds.

use crate::{
    Block, CallConv, Data, DataId, Error, FuncId, FunctionBuilder, Linkage, Module, Signature, Symbol,
    SymbolKind, Type, Value, WordSize,
};

/// The size and the least alignment of a guard's flag.
const FLAG_BYTES: u32 = 4;

impl Module {
    /// Declares a guard for [`FunctionBuilder::guard`] and, unless it is an import, defines it as one that
    /// holds. Declaring it again in the same way gives the same id.
    pub fn declare_guard(&mut self, name: &str, linkage: Linkage) -> Result<DataId, Error> {
        let id = self.declare_data(name, linkage)?;
        if linkage != Linkage::Import && !self.is_defined(id) {
            self.define_data(id, Data::zeroed(FLAG_BYTES as i32).align(FLAG_BYTES))?;
        }
        self.check_guard(id.into()).map(|()| id)
    }

    /// Imports the runtime's `fn c @springtail_invalidate(word) nogc`, which invalidates the guard at an address.
    pub fn import_invalidate(&mut self) -> Result<FuncId, Error> {
        let signature = Signature::new(CallConv::C, &[Type::Word], &[]).nogc();
        self.declare_function("springtail_invalidate", Linkage::Import, signature)
    }

    /// Fails unless `symbol` can be a guard, as far as it is defined.
    #[doc(hidden)]
    pub fn check_guard(&self, symbol: Symbol) -> Result<(), Error> {
        if !self.contains(symbol) {
            return Err(Error::new("the guard belongs to another module"));
        }
        let declaration = self.declaration(symbol);
        let is_small = |data: &Data| {
            [WordSize::Bits32, WordSize::Bits64].iter().any(|&word| data.size(word) < FLAG_BYTES.into())
        };
        let fault = match declaration.kind {
            SymbolKind::Function(..) => "is a function",
            SymbolKind::Data(_) if declaration.is_thread_local => "is thread-local",
            SymbolKind::Data(id) => match self.data(id) {
                Some(data) if !data.writable => "is not `writable`",
                Some(data) if is_small(data) => "has fewer than 4 bytes",
                Some(data) if data.align < FLAG_BYTES => "is aligned to fewer than 4 bytes",
                _ => return Ok(()),
            },
        };
        Err(Error::new(format!("@{} {fault}, so it cannot be a guard", declaration.name)))
    }
}

impl FunctionBuilder<'_> {
    /// Ends the block by going to `holds` until the [guard](Module::declare_guard) is invalidated, and to
    /// `invalid` from then on. In a JIT this is a no-op until then, and in an object it tests the guard's flag.
    pub fn guard(
        &mut self,
        guard: DataId,
        holds: Block,
        holds_args: &[Value],
        invalid: Block,
        invalid_args: &[Value],
    ) {
        self.draft.guard(guard.into(), (holds, holds_args), (invalid, invalid_args));
    }
}
