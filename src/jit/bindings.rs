//! The addresses of a module's symbols in a JIT.

use std::collections::HashMap;

use springtail_codegen::{LibraryCall, RelocationTarget};

use crate::Error;
use crate::ir::{Linkage, Module, Symbol};

/// Where something is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Binding {
    pub address: Option<usize>,
    /// The address of its entry in the global offset table.
    pub entry: Option<usize>,
}

/// The addresses of a module's symbols. The changes since the last commit can be undone.
#[derive(Debug, Default)]
pub(super) struct Bindings {
    /// The library calls, then the symbols.
    table: Vec<Binding>,
    undo: Vec<(usize, Binding)>,
    /// What the host has given for imports.
    pub given: HashMap<String, usize>,
}

impl Bindings {
    fn index(target: RelocationTarget) -> usize {
        match target {
            RelocationTarget::Got | RelocationTarget::TlsIndex => 0,
            RelocationTarget::Library(LibraryCall::Memmove) => 1,
            RelocationTarget::Library(LibraryCall::Memset) => 2,
            RelocationTarget::Symbol(symbol) => 3 + symbol.index(),
        }
    }

    pub fn get(&self, target: RelocationTarget) -> Binding {
        self.table.get(Self::index(target)).copied().unwrap_or_default()
    }

    pub fn address(&self, symbol: Symbol) -> Option<usize> {
        self.get(RelocationTarget::Symbol(symbol)).address
    }

    pub fn change(&mut self, target: RelocationTarget) -> &mut Binding {
        let index = Self::index(target);
        if index >= self.table.len() {
            self.table.resize(index + 1, Binding::default());
        }
        self.undo.push((index, self.table[index]));
        &mut self.table[index]
    }

    /// Where an import called `name` would be bound now.
    pub fn find_import(&self, name: &str) -> Option<usize> {
        self.given.get(name).copied().or_else(|| Some(springtail_runtime::host_symbol(name)? as usize))
    }

    /// Binds `target` if it is the host's, and otherwise checks that the module defines it.
    pub fn require(&mut self, module: &Module, target: RelocationTarget, user: Symbol) -> Result<(), Error> {
        if self.get(target).address.is_some() {
            return Ok(());
        }
        let address = match target {
            RelocationTarget::Got | RelocationTarget::TlsIndex => return Ok(()),
            RelocationTarget::Library(LibraryCall::Memmove) => libc::memmove as *const () as usize,
            RelocationTarget::Library(LibraryCall::Memset) => libc::memset as *const () as usize,
            RelocationTarget::Symbol(symbol) if module.is_defined(symbol) => return Ok(()),
            RelocationTarget::Symbol(symbol) => {
                let (name, user) = (module.name(symbol), module.name(user));
                if module.declaration(symbol).linkage != Linkage::Import {
                    return Err(Error::Undefined { name: name.into(), user: user.into() });
                }
                let unresolved = || Error::UnresolvedImport { name: name.into(), user: user.into() };
                self.find_import(name).ok_or_else(unresolved)?
            }
        };
        self.change(target).address = Some(address);
        Ok(())
    }

    pub fn commit(&mut self) {
        self.undo.clear();
    }

    pub fn roll_back(&mut self) {
        for (index, binding) in self.undo.drain(..).rev() {
            self.table[index] = binding;
        }
    }
}
