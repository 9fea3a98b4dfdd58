//! A module: the symbols, and what defines them.

use std::collections::HashMap;

use crate::definitions::{Definition, Definitions};
use crate::draft::Draft;
use crate::{
    Callee, ContextWord, Data, DataId, Declaration, Error, FileId, FuncId, Function, FunctionBuilder,
    Linkage, Policy, Run, SigId, Signature, Symbol, SymbolKind,
};

/// Functions, data and imports that are compiled together.
///
/// An id is a small number, so one from another module may be taken for one of this module's. Where it cannot be, an
/// accessor panics, and a method that changes the module returns an error.
///
/// ```
/// # mod springtail { pub use springtail_ir as ir; }
/// use springtail::ir::{CallConv, Data, DataItem, Linkage, Module, Signature, Type};
///
/// let mut module = Module::new();
/// let puts = Signature::new(CallConv::C, &[Type::Word], &[Type::I32]);
/// let puts = module.declare_function("puts", Linkage::Import, puts)?;
/// let greeting = module.declare_data("greeting", Linkage::Local)?;
/// module.define_data(greeting, Data::read_only([DataItem::Bytes(b"hello\0".into())]))?;
///
/// let greet = module.declare_function("greet", Linkage::Export, Signature::new(CallConv::C, &[], &[]))?;
/// let mut b = module.build_function(greet)?;
/// let text = b.address(greeting);
/// b.call(puts, &[text]);
/// b.ret(&[]);
/// b.finish()?;
///
/// module.verify()?;
/// assert_eq!(module.lookup_function("greet"), Some(greet));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Module {
    declarations: Vec<Declaration>,
    pub(crate) definitions: Definitions,
    /// The ids of freed symbols, which have no name.
    spare_symbols: Vec<Symbol>,
    /// How many symbols have been freed, and for each id that has been, what that count then became.
    pub(crate) frees: u64,
    pub(crate) last_freed: HashMap<Symbol, u64>,
    by_name: HashMap<String, Symbol>,
    signatures: Vec<Signature>,
    signature_ids: HashMap<Signature, SigId>,
    files: Vec<String>,
    file_ids: HashMap<String, FileId>,
    text_file: Option<FileId>,
    counted_polls: bool,
    pinned_words: u8,
    policy: Option<Policy>,
    /// Memory that each builder hands on to the next.
    pub(crate) spare_draft: Option<Box<Draft>>,
}

impl Module {
    /// The most symbols in a module, and the most different signatures.
    pub const MAX_SYMBOLS: usize = 1 << 24;
    /// The most bytes in a symbol's name.
    pub const MAX_NAME_BYTES: usize = 1 << 20;

    /// An empty module.
    pub fn new() -> Module {
        Module::default()
    }

    /// Makes every poll of the module's `guest` code cost a reduction, so that processes are preempted at
    /// the same places in every run.
    pub fn set_counted_polls(&mut self, is_counted: bool) {
        self.counted_polls = is_counted;
    }

    /// Whether every poll costs a reduction.
    #[inline]
    pub fn has_counted_polls(&self) -> bool {
        self.counted_polls
    }

    /// Gives `guest` code this many pinned words. All the modules of one program must agree on it.
    pub fn set_pinned_words(&mut self, count: u8) -> Result<(), Error> {
        if count > ContextWord::MAX_PINNED {
            return Err(Error::new(format!("at most {} words can be pinned", ContextWord::MAX_PINNED)));
        }
        self.pinned_words = count;
        Ok(())
    }

    /// How many pinned words `guest` code has.
    #[inline]
    pub fn pinned_words(&self) -> u8 {
        self.pinned_words
    }

    /// Gives the module its one policy, whose functions must be defined. They then stay defined for good.
    pub fn set_policy(&mut self, policy: Policy) -> Result<(), Error> {
        if self.policy.is_some() {
            return Err(Error::new("the module has a policy already"));
        }
        crate::verify::check_policy(self, &policy)?;
        self.policy = Some(policy);
        Ok(())
    }

    /// What `alloc` and the barriered accesses do.
    #[inline]
    pub fn policy(&self) -> Option<&Policy> {
        self.policy.as_ref()
    }

    /// The id of a signature, for indirect calls. It fails if the convention forbids the signature.
    pub fn intern_signature(&mut self, signature: Signature) -> Result<SigId, Error> {
        if let Some(&id) = self.signature_ids.get(&signature) {
            return Ok(id);
        }
        if let Some(fault) = signature.fault() {
            return Err(Error::new(fault));
        }
        check_room(self.signatures.len(), "different signatures")?;
        let id = SigId::new(self.signatures.len());
        self.signatures.push(signature.clone());
        self.signature_ids.insert(signature, id);
        Ok(id)
    }

    /// Declares a function. Declaring it again in the same way gives the same id.
    ///
    /// ```
    /// # mod springtail { pub use springtail_ir as ir; }
    /// use springtail::ir::{CallConv, Linkage, Module, Signature};
    ///
    /// let mut module = Module::new();
    /// let mut declare = |linkage, conv| module.declare_function("f", linkage, Signature::new(conv, &[], &[]));
    /// assert_eq!(declare(Linkage::Local, CallConv::C)?, declare(Linkage::Local, CallConv::C)?);
    ///
    /// let error = declare(Linkage::Local, CallConv::Tail).unwrap_err();
    /// assert_eq!(error.message(), "it is already declared with another signature");
    /// let error = declare(Linkage::Export, CallConv::C).unwrap_err();
    /// assert_eq!(error.message(), "it is already declared with the linkage `Local`");
    /// # Ok::<(), springtail_ir::Error>(())
    /// ```
    pub fn declare_function(
        &mut self,
        name: &str,
        linkage: Linkage,
        signature: Signature,
    ) -> Result<FuncId, Error> {
        if signature.variadic && linkage != Linkage::Import {
            return Err(Error::new("a variadic function can be imported but not defined").in_symbol(name));
        }
        let signature = self.intern_signature(signature).map_err(|error| error.in_symbol(name))?;
        self.declare(name, linkage, false, |symbol| SymbolKind::Function(FuncId(symbol), signature))
            .map(FuncId)
    }

    /// Declares a datum. Declaring it again in the same way gives the same id.
    pub fn declare_data(&mut self, name: &str, linkage: Linkage) -> Result<DataId, Error> {
        self.declare(name, linkage, false, |symbol| SymbolKind::Data(DataId(symbol))).map(DataId)
    }

    /// Declares a datum that each thread has a writable copy of. Its definition is what every copy starts
    /// as, and only [`FunctionBuilder::thread_address`] gives its address.
    pub fn declare_thread_local(&mut self, name: &str, linkage: Linkage) -> Result<DataId, Error> {
        self.declare(name, linkage, true, |symbol| SymbolKind::Data(DataId(symbol))).map(DataId)
    }

    /// Makes a symbol weak. A weak definition gives way to any other of its name, and the address of a weak
    /// import is 0 if nothing defines it.
    pub fn set_weak(&mut self, symbol: impl Into<Symbol>) -> Result<(), Error> {
        let symbol = symbol.into();
        let is_inlined = self.is_policy_function(symbol);
        let declaration = self.declaration_mut(symbol)?;
        let fault = if declaration.linkage == Linkage::Local {
            "a weak symbol must be `export`, `hidden` or `import`"
        } else if is_inlined {
            "a policy's function is inlined, so it cannot be weak"
        } else if declaration.is_open {
            "a function cannot be both open and weak"
        } else if declaration.is_thread_local {
            "a thread-local datum cannot be weak"
        } else {
            declaration.is_weak = true;
            return Ok(());
        };
        Err(Error::new(fault).in_symbol(&declaration.name))
    }

    /// Makes a function open. Once a JIT has finalised it, it can be defined again, and keeps its address. It is
    /// never inlined, and each call takes one more jump. In an object and in the interpreter it has its one body.
    pub fn set_open(&mut self, id: FuncId) -> Result<(), Error> {
        let is_inlined = self.is_policy_function(id);
        let is_settled = self.is_defined(id) && !self.is_pending(id.into());
        let declaration = self.declaration_mut(id.into())?;
        let fault = match declaration.kind {
            SymbolKind::Data(_) => "only a function can be open",
            _ if declaration.linkage == Linkage::Import => "an import cannot be open",
            _ if declaration.is_weak => "a function cannot be both open and weak",
            _ if is_inlined => "a policy's function is inlined, so it cannot be open",
            _ if is_settled && !declaration.is_open => {
                "it was finalised as a sealed function, so it cannot be opened"
            }
            _ => {
                declaration.is_open = true;
                return Ok(());
            }
        };
        Err(Error::new(fault).in_symbol(&declaration.name))
    }

    #[doc(hidden)]
    pub fn set_lazy(&mut self, symbol: Symbol, is_lazy: bool) {
        self.declarations[symbol.index()].is_lazy = is_lazy;
    }

    /// For a JIT: forgets a symbol that is not pending and that nothing uses. A later declaration gets its id.
    #[doc(hidden)]
    pub fn remove(&mut self, symbol: Symbol) {
        if self.contains(symbol) && !self.is_pending(symbol) {
            let nothing = Declaration::new("", Linkage::Import, SymbolKind::Data(DataId(symbol)));
            self.by_name.remove(&std::mem::replace(&mut self.declarations[symbol.index()], nothing).name);
            self.definitions.remove(symbol);
            self.spare_symbols.push(symbol);
            self.frees += 1;
            self.last_freed.insert(symbol, self.frees);
        }
    }

    /// Whether `symbol` is one of this module's, and has not been freed.
    #[inline]
    pub fn contains(&self, symbol: Symbol) -> bool {
        self.declarations.get(symbol.index()).is_some_and(|declaration| !declaration.name.is_empty())
    }

    fn declaration_mut(&mut self, symbol: Symbol) -> Result<&mut Declaration, Error> {
        match self.contains(symbol) {
            true => Ok(&mut self.declarations[symbol.index()]),
            false => Err(Error::new("the symbol belongs to another module")),
        }
    }

    /// Gives a symbol a name that no other has.
    pub fn rename(&mut self, symbol: impl Into<Symbol>, name: &str) -> Result<(), Error> {
        check_name(name)?;
        if self.lookup(name).is_some() {
            return Err(Error::new("the name is needed for another symbol").in_symbol(name));
        }
        let symbol = symbol.into();
        let old = std::mem::replace(&mut self.declaration_mut(symbol)?.name, name.into());
        self.by_name.remove(&old);
        self.by_name.insert(name.into(), symbol);
        Ok(())
    }

    fn declare(
        &mut self,
        name: &str,
        linkage: Linkage,
        is_thread_local: bool,
        kind: impl Fn(Symbol) -> SymbolKind,
    ) -> Result<Symbol, Error> {
        check_name(name)?;
        if let Some(symbol) = self.lookup(name) {
            let earlier = self.declaration(symbol);
            let how = match (earlier.kind, kind(symbol)) {
                (SymbolKind::Function(..), SymbolKind::Data(_)) => "as a function".into(),
                (SymbolKind::Data(_), SymbolKind::Function(..)) => "as data".into(),
                (earlier, new) if earlier != new => "with another signature".into(),
                _ if earlier.is_thread_local && !is_thread_local => "as thread-local".into(),
                _ if is_thread_local && !earlier.is_thread_local => "as data that threads share".into(),
                _ if earlier.linkage != linkage => format!("with the linkage `{:?}`", earlier.linkage),
                _ => return Ok(symbol),
            };
            return Err(Error::new(format!("it is already declared {how}")).in_symbol(name));
        }
        check_room(self.by_name.len(), "symbols").map_err(|error| error.in_symbol(name))?;
        let symbol = self.spare_symbols.pop().unwrap_or(Symbol::new(self.declarations.len()));
        let declaration = Declaration { is_thread_local, ..Declaration::new(name, linkage, kind(symbol)) };
        match self.declarations.get_mut(symbol.index()) {
            Some(spare) => *spare = declaration,
            None => self.declarations.push(declaration),
        }
        self.by_name.insert(name.into(), symbol);
        Ok(symbol)
    }

    /// Starts the body of a function, in its entry block. [`FunctionBuilder::finish`] defines it.
    pub fn build_function(&mut self, id: FuncId) -> Result<FunctionBuilder<'_>, Error> {
        self.check_undefined(id.into(), true)?;
        Ok(FunctionBuilder::new(self, id))
    }

    /// Defines a function with a body that was written through a [`Draft`].
    #[doc(hidden)]
    pub fn define_function(&mut self, id: FuncId, body: Function) -> Result<(), Error> {
        self.check_undefined(id.into(), true)?;
        self.definitions.define(id.into(), Definition::Function(Box::new(body)));
        Ok(())
    }

    /// Defines a datum.
    pub fn define_data(&mut self, id: DataId, mut data: Data) -> Result<(), Error> {
        self.check_undefined(id.into(), false)?;
        if let Some(fault) = data.fault(&self.declarations) {
            return Err(Error::new(fault).in_symbol(self.name(id)));
        }
        data.writable |= self.declaration(id).is_thread_local;
        self.definitions.define(id.into(), Definition::Data(Box::new(data)));
        Ok(())
    }

    /// Fails unless `symbol` can be given a definition now.
    #[doc(hidden)]
    pub fn check_undefined(&self, symbol: Symbol, is_function: bool) -> Result<(), Error> {
        let declaration = self
            .declarations
            .get(symbol.index())
            .filter(|_| self.contains(symbol))
            .filter(|declaration| matches!(declaration.kind, SymbolKind::Function(..)) == is_function)
            .ok_or_else(|| Error::new("the symbol to define belongs to another module"))?;
        let fault = if declaration.linkage == Linkage::Import {
            "an import cannot be defined"
        } else if self.is_defined(symbol) && (!declaration.is_open || self.is_pending(symbol)) {
            "it is already defined"
        } else {
            return Ok(());
        };
        Err(Error::new(fault).in_symbol(&declaration.name))
    }

    /// The id of a source file, for positions.
    pub fn file(&mut self, path: &str) -> FileId {
        if let Some(&id) = self.file_ids.get(path) {
            return id;
        }
        let id = FileId::new(self.files.len());
        self.files.push(path.into());
        self.file_ids.insert(path.into(), id);
        id
    }

    /// Adds the text that the module is read from as a source file. [`Module::file`] never gives its id, so
    /// the printer can tell the text's own positions from those that it spells out.
    pub(crate) fn set_text_file(&mut self, path: &str) -> FileId {
        self.files.push(path.into());
        *self.text_file.insert(FileId::new(self.files.len() - 1))
    }

    /// The text that the module was read from, if any.
    pub(crate) fn text_file(&self) -> Option<FileId> {
        self.text_file
    }

    /// The path of a source file, or `None` if it belongs to another module.
    pub fn file_path(&self, id: FileId) -> Option<&str> {
        self.files.get(id.index()).map(String::as_str)
    }

    /// The source files' paths, indexed by [`FileId`].
    #[doc(hidden)]
    pub fn files(&self) -> &[String] {
        &self.files
    }

    /// Every symbol, in the order of declaration. The id of one that a JIT has [freed](Module::contains) is among
    /// them, until it is used again.
    pub fn symbols(&self) -> Run<Symbol> {
        Run::new(0..self.declarations.len())
    }

    /// The symbol called `name`.
    pub fn lookup(&self, name: &str) -> Option<Symbol> {
        self.by_name.get(name).copied()
    }

    /// The function called `name`.
    pub fn lookup_function(&self, name: &str) -> Option<FuncId> {
        self.as_function(self.lookup(name)?).map(|(id, _)| id)
    }

    /// The id and signature of `symbol`, if it is a function of this module.
    #[inline]
    pub fn as_function(&self, symbol: Symbol) -> Option<(FuncId, SigId)> {
        match self.declarations.get(symbol.index())?.kind {
            SymbolKind::Function(id, signature) => Some((id, signature)),
            SymbolKind::Data(_) => None,
        }
    }

    /// The declaration of `symbol`.
    #[inline]
    pub fn declaration(&self, symbol: impl Into<Symbol>) -> &Declaration {
        &self.declarations[symbol.into().index()]
    }

    /// The name of `symbol`.
    pub fn name(&self, symbol: impl Into<Symbol>) -> &str {
        &self.declaration(symbol).name
    }

    /// Whether `id` is one of this module's signatures.
    pub fn has_signature(&self, id: SigId) -> bool {
        id.index() < self.signatures.len()
    }

    /// The signature with this id.
    #[inline]
    pub fn signature(&self, id: SigId) -> &Signature {
        &self.signatures[id.index()]
    }

    /// The signature of a function.
    #[inline]
    pub fn function_signature(&self, id: FuncId) -> &Signature {
        self.callee_signature(Callee::direct(id)).expect("the function belongs to another module")
    }

    /// The signature of a callee, or `None` if it belongs to another module.
    #[inline]
    #[doc(hidden)]
    pub fn callee_signature(&self, callee: Callee) -> Option<&Signature> {
        let id = match callee.function() {
            Some(function) => self.as_function(function.into())?.1,
            None => callee.signature()?,
        };
        self.signatures.get(id.index())
    }
}

fn check_room(count: usize, things: &str) -> Result<(), Error> {
    match count {
        ..Module::MAX_SYMBOLS => Ok(()),
        _ => Err(Error::new(format!("a module has at most {} {things}", Module::MAX_SYMBOLS))),
    }
}

fn check_name(name: &str) -> Result<(), Error> {
    if name.len() > Module::MAX_NAME_BYTES {
        let (start, size, most) = (&name[..name.floor_char_boundary(40)], name.len(), Module::MAX_NAME_BYTES);
        return Err(Error::new(format!(
            "the name that starts {start:?} has {size} bytes, and the limit is {most}"
        )));
    }
    if name.is_empty() || name.contains('\0') {
        return Err(Error::new(format!("the symbol name {name:?} is empty or holds a NUL")));
    }
    Ok(())
}
