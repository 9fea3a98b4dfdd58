//! Declaring symbols, and asking about them.

use springtail::ir::{self, Linkage, Symbol, SymbolKind};
use springtail_guest::boundary::Text;
use springtail_guest::error::Result;
use springtail_guest::fallible;

use crate::constants;
use crate::module::{Module, change, shared};
use crate::output::{Buffer, buffer};

const IS_FUNCTION: u32 = 0x100;
const IS_DEFINED: u32 = 0x200;
const IS_WEAK: u32 = 0x400;
const IS_THREAD_LOCAL: u32 = 0x800;
const IS_OPEN: u32 = 0x1000;

type Refusable<T> = std::result::Result<T, ir::Error>;

fn declare<T: Into<Symbol>>(
    module: Option<&Module>,
    name: Text,
    linkage: i32,
    declare: impl FnOnce(&mut ir::Module, &str, Linkage) -> Refusable<T>,
) -> Result<u64> {
    let (shared, name, linkage) = (shared(module)?, name.get("name")?, constants::linkage(linkage)?);
    shared.with(|module| Ok(shared.symbol_id(change(module, |module| declare(module, name, linkage))?)))
}

fn with_symbol<T>(
    module: Option<&Module>,
    id: u64,
    work: impl FnOnce(&mut ir::Module, Symbol) -> Refusable<T>,
) -> Result<T> {
    let shared = shared(module)?;
    shared.with(|module| {
        let symbol = shared.symbol(module, id)?;
        change(module, |module| work(module, symbol))
    })
}

fallible! {
    fn springtail_declare_function(module: Option<&Module>, name: Text, linkage: i32, signature: u64) -> u64 {
        let shared = shared(module)?;
        let signature = shared.with(|module| Ok(module.signature(shared.signature(module, signature)?).clone()))?;
        declare(module, name, linkage, |module, name, linkage| module.declare_function(name, linkage, signature))
    }

    fn springtail_declare_data(module: Option<&Module>, name: Text, linkage: i32) -> u64 {
        declare(module, name, linkage, ir::Module::declare_data)
    }

    fn springtail_declare_thread_local(module: Option<&Module>, name: Text, linkage: i32) -> u64 {
        declare(module, name, linkage, ir::Module::declare_thread_local)
    }

    fn springtail_declare_guard(module: Option<&Module>, name: Text, linkage: i32) -> u64 {
        declare(module, name, linkage, ir::Module::declare_guard)
    }

    fn springtail_symbol_named(module: Option<&Module>, name: Text) -> u64 {
        let (shared, name) = (shared(module)?, name.get("name")?);
        let missing = || crate::errors::plain(springtail::Error::Lookup(format!("there is no symbol @{name}")));
        shared.with(|module| Ok(shared.symbol_id(module.lookup(name).ok_or_else(missing)?)))
    }

    fn springtail_symbol_after(module: Option<&Module>, symbol: u64) -> u64 {
        let shared = shared(module)?;
        shared.with(|module| {
            let start = if symbol == 0 { 0 } else { shared.symbol(module, symbol)?.index() + 1 };
            let next = (start..module.symbols().len()).map(Symbol::new).find(|&next| module.contains(next));
            Ok(next.map_or(0, |next| shared.symbol_id(next)))
        })
    }

    fn springtail_symbol_name(module: Option<&Module>, symbol: u64) -> Option<Box<Buffer>> {
        buffer(with_symbol(module, symbol, |module, symbol| Ok(module.name(symbol).to_owned()))?)
    }

    fn springtail_symbol_flags(module: Option<&Module>, symbol: u64) -> u32 {
        with_symbol(module, symbol, |module, symbol| {
            let declaration = module.declaration(symbol);
            let flags = [
                (IS_FUNCTION, matches!(declaration.kind, SymbolKind::Function(..))),
                (IS_DEFINED, module.is_defined(symbol)),
                (IS_WEAK, declaration.is_weak),
                (IS_THREAD_LOCAL, declaration.is_thread_local),
                (IS_OPEN, declaration.is_open),
            ];
            Ok(flags.iter().filter(|flag| flag.1).map(|flag| flag.0).sum())
        })
    }

    fn springtail_symbol_linkage(module: Option<&Module>, symbol: u64) -> i32 {
        with_symbol(module, symbol, |module, symbol| Ok(constants::linkage_number(module.declaration(symbol).linkage)))
    }

    fn springtail_symbol_rename(module: Option<&Module>, symbol: u64, name: Text) {
        let name = name.get("name")?;
        with_symbol(module, symbol, |module, symbol| module.rename(symbol, name))
    }

    fn springtail_symbol_set_weak(module: Option<&Module>, symbol: u64) {
        with_symbol(module, symbol, ir::Module::set_weak)
    }

    fn springtail_symbol_set_open(module: Option<&Module>, function: u64) {
        let shared = shared(module)?;
        shared.with(|module| {
            let function = shared.function(module, function)?;
            change(module, |module| module.set_open(function))
        })
    }
}
