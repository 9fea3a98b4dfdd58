//! The addresses of a module's symbols in a JIT.

use std::collections::HashMap;

use springtail_codegen::{LibraryCall, RelocationTarget};
use springtail_runtime::ThreadDatum;

use crate::Error;
use crate::ir::{Declaration, Linkage, Module, Symbol};

/// Where something is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Binding {
    /// It is 0 for a weak import that is missing, and the handle for a thread-local datum.
    pub address: Option<usize>,
    /// Where direct calls go instead, once a sealed function that was lazy is compiled.
    pub body: Option<usize>,
    /// The address of its entry in the global offset table.
    pub entry: Option<usize>,
}

/// The addresses of a module's symbols. The changes since the last commit can be undone.
#[derive(Debug, Default)]
pub(super) struct Bindings {
    /// The library calls, then the symbols.
    table: Vec<Binding>,
    undo: Vec<(usize, Binding)>,
    thread_data: HashMap<Symbol, ThreadDatum>,
    /// What the host has given for imports and weak definitions.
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
        let of_host = || match name {
            "springtail_invalidate" => Some(springtail_runtime::springtail_invalidate as *const u8),
            _ => super::guest::service(name).or_else(|| springtail_runtime::host_symbol(name)),
        };
        self.given.get(name).copied().or_else(|| Some(of_host()? as usize))
    }

    /// Binds a definition to `address`, unless it is weak and the host has given another. If the symbol is bound
    /// already, that is to an entry, and this is a body.
    pub fn define(&mut self, module: &Module, symbol: Symbol, address: usize) {
        let declaration = module.declaration(symbol);
        let given = declaration.is_weak.then(|| self.given.get(&declaration.name).copied()).flatten();
        match self.change(RelocationTarget::Symbol(symbol)) {
            binding @ Binding { address: None, .. } => binding.address = Some(given.unwrap_or(address)),
            binding => binding.body = declaration.is_sealed().then_some(address),
        }
    }

    /// Unbinds a symbol for good, and gives its entry in the global offset table.
    pub fn forget(&mut self, symbol: Symbol, name: &str) -> Option<usize> {
        self.thread_data.remove(&symbol);
        self.given.remove(name);
        std::mem::take(self.table.get_mut(Self::index(RelocationTarget::Symbol(symbol)))?).entry
    }

    /// Binds a thread-local symbol to what the runtime has made for it, if it could.
    pub fn bind_thread_local(
        &mut self,
        symbol: Symbol,
        name: &str,
        datum: Option<ThreadDatum>,
    ) -> Result<(), Error> {
        let datum = datum.ok_or_else(|| {
            let most = ThreadDatum::MOST;
            Error::Memory(format!("in @{name}: the JITs of a process can have only {most} thread-local data"))
        })?;
        self.change(RelocationTarget::Symbol(symbol)).address = Some(datum.handle());
        self.thread_data.insert(symbol, datum);
        Ok(())
    }

    /// The running thread's copy of a thread-local datum that is bound, or that the host has.
    pub fn thread_address(&self, symbol: Symbol, declaration: &Declaration) -> Option<usize> {
        let import =
            || (declaration.linkage == Linkage::Import).then(|| ThreadDatum::in_host(&declaration.name))?;
        self.thread_data.get(&symbol).map(ThreadDatum::address).or_else(import)
    }

    /// Binds `target` if it is the host's, and otherwise checks that it is bound.
    pub fn require(&mut self, module: &Module, target: RelocationTarget, user: Symbol) -> Result<(), Error> {
        if self.get(target).address.is_some() {
            return Ok(());
        }
        let address = match target {
            RelocationTarget::Got | RelocationTarget::TlsIndex => return Ok(()),
            RelocationTarget::Library(LibraryCall::Memmove) => libc::memmove as *const () as usize,
            RelocationTarget::Library(LibraryCall::Memset) => libc::memset as *const () as usize,
            RelocationTarget::Symbol(symbol) => {
                let (declaration, name, user) =
                    (module.declaration(symbol), module.name(symbol), module.name(user));
                if declaration.linkage != Linkage::Import {
                    return Err(Error::Undefined { name: name.into(), user: user.into() });
                }
                if declaration.is_thread_local {
                    let missing = || Error::UnresolvedThreadLocal { name: name.into(), user: user.into() };
                    ThreadDatum::in_host(name).ok_or_else(missing)?;
                    return self.bind_thread_local(symbol, name, ThreadDatum::of_host(name));
                }
                let unresolved = || Error::UnresolvedImport { name: name.into(), user: user.into() };
                let address =
                    self.find_import(name).or(declaration.is_weak.then_some(0)).ok_or_else(unresolved)?;
                super::guest::check_import(module, symbol, address, user)?;
                address
            }
        };
        self.change(target).address = Some(address);
        Ok(())
    }

    pub fn commit(&mut self) {
        self.undo.clear();
    }

    /// Gives the entries in the global offset table that nothing has any more.
    pub fn roll_back(&mut self) -> Vec<usize> {
        let mut entries = Vec::new();
        for (index, binding) in self.undo.drain(..).rev() {
            entries.extend(
                std::mem::replace(&mut self.table[index], binding).entry.filter(|_| binding.entry.is_none()),
            );
        }
        let mut thread_data = std::mem::take(&mut self.thread_data);
        thread_data.retain(|&symbol, _| self.address(symbol).is_some());
        self.thread_data = thread_data;
        entries
    }
}
