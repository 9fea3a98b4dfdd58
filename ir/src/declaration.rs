//! What a module knows of a symbol, apart from its definition.

use crate::{DataId, FuncId, SigId};

/// Who can see a symbol, and who defines it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Linkage {
    /// Defined elsewhere: by another object, a library, or the JIT's host.
    Import,
    /// Defined here and seen only here.
    Local,
    /// Defined here and seen by the objects linked with this one, but not outside a shared library.
    Hidden,
    /// Defined here and seen everywhere.
    Export,
}

/// Whether a symbol is code or data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    /// A function, with its signature.
    Function(FuncId, SigId),
    /// A datum.
    Data(DataId),
}

/// What a module knows of a symbol before it is defined, but for its [name](crate::Module::name).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declaration {
    /// The name, as a linker sees it.
    #[doc(hidden)]
    pub name: String,
    /// Who can see it.
    pub linkage: Linkage,
    /// Code or data.
    pub kind: SymbolKind,
    /// Whether another definition may take its place or, for an import, there may be none.
    pub is_weak: bool,
    /// Whether it is a datum that each thread has a copy of.
    pub is_thread_local: bool,
    /// Whether it is a function that a JIT can [define again](crate::Module::set_open).
    pub is_open: bool,
    /// Whether a JIT has yet to compile it, and will then patch the calls of it.
    #[doc(hidden)]
    pub is_lazy: bool,
}

impl Declaration {
    /// Whether the name may stand for something outside this module: it is an import, or weak.
    #[inline]
    #[doc(hidden)]
    pub fn is_replaceable(&self) -> bool {
        self.linkage == Linkage::Import || self.is_weak
    }

    /// Whether every call runs the body that the module has now, so that it may be inlined.
    #[inline]
    #[doc(hidden)]
    pub fn is_sealed(&self) -> bool {
        !self.is_replaceable() && !self.is_open
    }

    pub(crate) fn new(name: &str, linkage: Linkage, kind: SymbolKind) -> Declaration {
        let [is_weak, is_thread_local, is_open, is_lazy] = [false; _];
        Declaration { name: name.into(), linkage, kind, is_weak, is_thread_local, is_open, is_lazy }
    }
}
