//! The native side of an interpreted module: its data, and the code by which it and C call each other.
//!
//! A JIT holds a shell of the module, with the same symbols and data. A function's body there is a *stub*,
//! which calls back into the interpreter, and a *trampoline* makes a call to C. Both pass values in
//! eight-byte cells, and are compiled when first needed.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use springtail_ir::interp::Stop;
use springtail_runtime::keeping_errno;

use super::host::called_back;
use crate::ir::{
    Address, CallConv, DataItem, Error, FuncId, Linkage, Module, Scalar, Signature, SlotData, Symbol,
    SymbolKind, TrapCode, Type, Value,
};
use crate::{Jit, Options};

/// Takes the callee's address and the cells.
pub(super) type Trampoline = unsafe extern "C-unwind" fn(*mut u8, *mut u64);

pub(super) struct Bridge<'m> {
    /// Tells this bridge's stubs from another's.
    pub id: usize,
    module: &'m Module,
    jit: Jit,
    /// The addresses found so far, by symbol.
    addresses: Vec<Option<u64>>,
    stubs: HashMap<u64, FuncId>,
    /// By the callee's signature and the types of the arguments, which differ for a variadic one.
    trampolines: HashMap<(Signature, Vec<Type>), Trampoline>,
}

fn cell(cells: Value, index: usize) -> Address {
    Address::new(cells).offset(8 * index as i32)
}

fn plain(error: crate::Error) -> Error {
    match error {
        crate::Error::Ir(error) => error,
        other => Error::new(other.to_string()),
    }
}

fn stop(error: crate::Error) -> Stop {
    match error {
        crate::Error::Memory(_) => Stop::Exhausted(plain(error)),
        other => plain(other).into(),
    }
}

impl<'m> Bridge<'m> {
    /// Lays out the data of a verified module.
    pub fn new(module: &'m Module) -> Result<Bridge<'m>, Stop> {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        let mut shell = Module::new();
        let mut data = Vec::new();
        for symbol in module.symbols().iter() {
            let declaration = module.declaration(symbol);
            let (name, linkage) = (&declaration.name, declaration.linkage);
            match declaration.kind {
                // The symbols after one that a JIT has freed must keep their ids.
                _ if !module.contains(symbol) => {
                    let mut name = format!("freed.{}", symbol.index());
                    while module.lookup(&name).is_some() {
                        name.push('_');
                    }
                    shell.declare_data(&name, Linkage::Import)?;
                }
                SymbolKind::Function(id, _) if module.function_signature(id).conv == CallConv::Guest => {
                    _ = shell.declare_function(name, linkage, Signature::new(CallConv::C, &[], &[]))?
                }
                SymbolKind::Function(id, _) => {
                    _ = shell.declare_function(name, linkage, module.function_signature(id).clone())?
                }
                SymbolKind::Data(id) if declaration.is_thread_local => {
                    data.push((shell.declare_thread_local(name, linkage)?, module.data(id)))
                }
                SymbolKind::Data(id) => data.push((shell.declare_data(name, linkage)?, module.data(id))),
            }
            if declaration.is_weak {
                shell.set_weak(symbol)?;
            }
        }
        let mut bridge = Bridge {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            module,
            jit: Jit::new(shell, Options::default()).map_err(stop)?,
            addresses: vec![None; module.symbols().len()],
            stubs: HashMap::new(),
            trampolines: HashMap::new(),
        };

        let mut mentioned = Vec::new();
        for (id, contents) in data.into_iter().filter_map(|(id, contents)| Some((id, contents?))) {
            bridge.jit.module_mut().define_data(id, contents.clone())?;
            for item in &contents.items {
                if let DataItem::Address(symbol, _) = *item {
                    bridge.define_stub(symbol)?;
                    mentioned.push(symbol);
                }
            }
        }
        bridge.jit.finalize().map_err(stop)?;
        // The program may load these addresses and call them, so they must be known as stubs.
        mentioned.into_iter().try_for_each(|symbol| bridge.address(symbol).map(drop))?;
        Ok(bridge)
    }

    #[inline]
    pub fn address(&mut self, symbol: Symbol) -> Result<u64, Error> {
        self.addresses[symbol.index()].map_or_else(|| keeping_errno(|| self.find_address(symbol)), Ok)
    }

    #[cold]
    fn find_address(&mut self, symbol: Symbol) -> Result<u64, Error> {
        self.define_stub(symbol)?;
        self.jit.finalize().map_err(plain)?;
        let address = self.jit.address(symbol).map(|address| address.expose_provenance() as u64);
        let Some(address) = address.or(self.module.declaration(symbol).is_weak.then_some(0)) else {
            return Err(Error::new(format!(
                "the import @{} is in no loaded library",
                self.module.name(symbol)
            )));
        };
        self.addresses[symbol.index()] = Some(address);
        self.stubs.extend(self.defined_function(symbol).map(|id| (address, id)));
        Ok(address)
    }

    /// The function whose stub is at `address`.
    pub fn function_at(&self, address: u64) -> Option<FuncId> {
        self.stubs.get(&address).copied()
    }

    fn defined_function(&self, symbol: Symbol) -> Option<FuncId> {
        self.module.as_function(symbol).map(|(id, _)| id).filter(|&id| self.module.is_defined(id))
    }

    /// Gives `symbol` a stub, if it needs one and has none.
    fn define_stub(&mut self, symbol: Symbol) -> Result<(), Error> {
        let Some(id) = self.defined_function(symbol).filter(|&id| !self.jit.module().is_defined(id)) else {
            return Ok(());
        };
        let (signature, shell) = (self.module.function_signature(id), self.jit.module_mut());
        let entry = shell.intern_signature(Signature::new(CallConv::C, &[Type::Word; 3], &[]).nogc())?;
        let mut b = shell.build_function(id)?;
        if signature.conv == CallConv::Guest {
            // C cannot call it, so all that it needs is an address.
            b.trap(TrapCode::BadCall);
            return b.finish();
        }
        let count = signature.params.len().max(signature.results.len()).max(1);
        let slot = b.slot(SlotData::new(8 * count as i32));
        let (cells, zero) = (b.slot_address(slot), b.i64(0));
        for index in 0..signature.params.len() {
            b.store(cell(cells, index), zero);
            b.store(cell(cells, index), b.param(index));
        }
        let [address, bridge, symbol] =
            [called_back as *const u8 as usize, self.id, symbol.index()].map(|word| b.word(word as i64));
        b.call_indirect(entry, address, &[bridge, symbol, cells]);
        if signature.noreturn {
            b.trap(TrapCode::Unreachable);
        } else {
            let results: Vec<_> = signature
                .results
                .iter()
                .enumerate()
                .map(|(index, &ty)| b.load(ty, cell(cells, index)))
                .collect();
            b.ret(&results);
        }
        b.finish()
    }

    /// The code that loads arguments of these types from cells, calls, and stores the results over them.
    pub fn trampoline(&mut self, signature: &Signature, args: &[Scalar]) -> Result<Trampoline, Error> {
        let key = (signature.clone(), args.iter().map(|arg| arg.ty()).collect());
        if let Some(&trampoline) = self.trampolines.get(&key) {
            return Ok(trampoline);
        }
        let trampoline = keeping_errno(|| self.compile_trampoline(signature, &key.1))?;
        self.trampolines.insert(key, trampoline);
        Ok(trampoline)
    }

    fn compile_trampoline(&mut self, callee: &Signature, args: &[Type]) -> Result<Trampoline, Error> {
        let shell = self.jit.module_mut();
        let mut name = format!("springtail.trampoline.{}", self.trampolines.len());
        while shell.lookup(&name).is_some() {
            name.push('_');
        }
        let id = shell.declare_function(
            &name,
            Linkage::Local,
            Signature::new(CallConv::C, &[Type::Word; 2], &[]),
        )?;
        // The interpreter reports a `noreturn` callee that returns, so the trampoline must survive one.
        let mut callee = callee.clone().nogc();
        (callee.noreturn, callee.blocking) = (false, false);
        let callee = shell.intern_signature(callee)?;
        let mut b = shell.build_function(id)?;
        let (address, cells) = (b.param(0), b.param(1));
        let args: Vec<_> =
            args.iter().enumerate().map(|(index, &ty)| b.load(ty, cell(cells, index))).collect();
        for (index, result) in b.call_indirect(callee, address, &args).iter().enumerate() {
            b.store(cell(cells, index), result);
        }
        b.ret(&[]);
        b.finish()?;
        self.jit.finalize().map_err(plain)?;
        let address = self.jit.address(id).expect("it is finalised");
        // SAFETY: it is a `c` function of two words, and lives as long as the bridge.
        Ok(unsafe { std::mem::transmute::<*const u8, Trampoline>(address) })
    }
}
