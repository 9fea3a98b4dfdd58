//! A module, which its handle, its builders and its JIT share, so that C can free them in any order.

use std::collections::HashMap;
use std::ffi::c_char;
use std::sync::{Arc, Mutex};

use springtail::ir::{self, CType, DataId, FuncId, Policy, Role, Symbol, SymbolKind};
use springtail::{Jit, SharedJit};
use springtail_guest::boundary::{Array, Text, boxed, fit, lock, need, utf8};
use springtail_guest::error::{Result, misuse};
use springtail_guest::{fallible, infallible};

use crate::constants::size;
use crate::id::{self, Kind, Stamp};
use crate::{errors, live};

/// C's handle.
pub struct Module(pub Arc<Shared>);

/// Whoever holds `stamps` or `types` takes no other lock, and whoever holds `home` takes only those.
pub struct Shared {
    pub stamp: Stamp,
    pub home: Mutex<Home>,
    /// Of the symbols whose indices have been freed, and so may be used again.
    stamps: Mutex<HashMap<usize, Stamp>>,
    /// The structs, unions and arrays, and the index of each.
    pub types: Mutex<(Vec<CType>, HashMap<CType, usize>)>,
}

pub enum Home {
    Alone(Box<ir::Module>),
    Jit(SharedJit),
    Freed,
}

pub fn shared(module: Option<&Module>) -> Result<&Arc<Shared>> {
    Ok(&need(module, "module")?.0)
}

/// Changes a module in a way that it may refuse.
pub fn change<T>(
    module: &mut ir::Module,
    work: impl FnOnce(&mut ir::Module) -> std::result::Result<T, ir::Error>,
) -> Result<T> {
    work(module).map_err(|error| errors::of_ir(error, module))
}

impl Module {
    fn new(module: ir::Module) -> Module {
        let (home, stamps, types) =
            (Home::Alone(Box::new(module)).into(), Mutex::default(), Mutex::default());
        Module(Arc::new(Shared { stamp: Stamp::fresh(), home, stamps, types }))
    }
}

impl Shared {
    /// Has the sole use of the module, wherever it is. `work` must not call C.
    pub fn with<T>(&self, work: impl FnOnce(&mut ir::Module) -> Result<T>) -> Result<T> {
        if let Home::Alone(module) = &mut *lock(&self.home) {
            return work(module);
        }
        self.with_jit(|jit| work(jit.module_mut()))
    }

    pub fn jit(&self) -> Result<SharedJit> {
        let Home::Jit(jit) = &*lock(&self.home) else {
            return Err(misuse("the module has gone with its JIT"));
        };
        Ok(jit.clone())
    }

    /// Likewise for its JIT.
    pub fn with_jit<T>(&self, work: impl FnOnce(&mut Jit) -> Result<T>) -> Result<T> {
        let jit = self.jit()?;
        match jit.lock() {
            Ok(mut jit) => work(&mut jit),
            Err(_) => live::with_lent(self, work),
        }
    }

    fn stamp_of(&self, index: usize) -> Stamp {
        lock(&self.stamps).get(&index).copied().unwrap_or(self.stamp)
    }

    pub fn symbol_id(&self, symbol: impl Into<Symbol>) -> u64 {
        let index = symbol.into().index();
        self.stamp_of(index).id(Kind::Symbol, index)
    }

    /// Makes the id of a symbol stale.
    pub fn forget(&self, symbol: Symbol) {
        lock(&self.stamps).insert(symbol.index(), Stamp::fresh());
    }

    pub fn symbol(&self, module: &ir::Module, id: u64) -> Result<Symbol> {
        let index = self.stamp_of(id::index(id)).index(Kind::Symbol, id)?;
        Some(Symbol::new(index))
            .filter(|&symbol| module.contains(symbol))
            .ok_or_else(|| id::wrong(Kind::Symbol, id))
    }

    pub fn function(&self, module: &ir::Module, id: u64) -> Result<FuncId> {
        let symbol = self.symbol(module, id)?;
        let function = module.as_function(symbol).map(|(function, _)| function);
        function.ok_or_else(|| misuse(format!("@{} is data, not a function", module.name(symbol))))
    }

    pub fn datum(&self, module: &ir::Module, id: u64) -> Result<DataId> {
        let symbol = self.symbol(module, id)?;
        let SymbolKind::Data(datum) = module.declaration(symbol).kind else {
            return Err(misuse(format!("@{} is a function, not data", module.name(symbol))));
        };
        Ok(datum)
    }
}

infallible! {
    fn springtail_version() -> *const c_char {
        concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
    }

    fn springtail_module_new() -> Option<Box<Module>> {
        Some(Box::new(Module::new(ir::Module::new())))
    }

    fn springtail_module_free(module: Option<Box<Module>>) {
        drop(module);
    }
}

fallible! {
    fn springtail_module_parse(text: Array<c_char>, length: usize, file: Text) -> Option<Box<Module>> {
        let file = file.get("file's name")?;
        let module = ir::text::parse(utf8(text.bytes(length)?, "text")?, file);
        boxed(Module::new(module.map_err(|diagnostics| errors::of_text(&diagnostics, file))?))
    }

    fn springtail_module_clone(module: Option<&Module>) -> Option<Box<Module>> {
        boxed(Module::new(shared(module)?.with(|module| Ok(module.clone()))?))
    }

    fn springtail_module_verify(module: Option<&Module>) {
        shared(module)?.with(|module| change(module, |module| module.verify()))
    }

    fn springtail_module_file(module: Option<&Module>, path: Text) -> u64 {
        let (shared, path) = (shared(module)?, path.get("path")?);
        shared.with(|module| Ok(shared.stamp.id(Kind::File, module.file(path).index())))
    }

    fn springtail_module_set_counted_polls(module: Option<&Module>, is_counted: bool) {
        shared(module)?.with(|module| {
            module.set_counted_polls(is_counted);
            Ok(())
        })
    }

    fn springtail_module_set_pinned_words(module: Option<&Module>, count: u32) {
        let count = fit(count, "number of pinned words")?;
        shared(module)?.with(|module| change(module, |module| module.set_pinned_words(count)))
    }

    fn springtail_module_use_bundled_policy(module: Option<&Module>) {
        shared(module)?.with(|module| change(module, ir::Module::use_bundled_policy))
    }

    fn springtail_module_use_bundled_policy_with_tags(module: Option<&Module>, tags: u32) {
        let tags = fit(tags, "mask of tags")?;
        shared(module)?.with(|module| change(module, |module| module.use_bundled_policy_with_tags(tags)))
    }

    fn springtail_module_set_policy(
        module: Option<&Module>, header: i64, align: i64, fresh: i64, functions: Array<u64>, count: usize,
    ) {
        let (shared, functions, mut policy) = (shared(module)?, functions.get(count, "functions")?, Policy::default());
        if count > Role::ALL.len() {
            return Err(misuse(format!("a policy has at most {} functions", Role::ALL.len())));
        }
        (policy.header, policy.align, policy.fresh) = (size(header)?, size(align)?, size(fresh)?);
        shared.with(|module| {
            for (&role, &id) in Role::ALL.iter().zip(functions).filter(|entry| *entry.1 != 0) {
                policy = policy.with(role, shared.function(module, id)?);
            }
            change(module, |module| module.set_policy(policy))
        })
    }
}
