//! Compiling into the running process.

mod bindings;
mod entry;
mod free;
mod guards;
#[cfg_attr(not(feature = "guest"), path = "no_guest.rs")]
mod guest;
mod image;
mod install;
mod invoke;
mod lazy;
mod link;
mod relocate;
mod shared;
mod tools;
mod typed;
mod unwind;

use std::fmt;
use std::sync::Weak;

pub use shared::{JitGuard, SharedJit};
pub use typed::{CFunction, CResult, CValue};

use crate::compile::Compilers;
#[cfg(feature = "guest")]
use crate::guest::Config;
use crate::ir::{self, FuncId, Linkage, Module, Scalar, Signature, Symbol, TrapCode, Type};
use crate::stack::Position;
use crate::{Error, Location, OptLevel, Options, Target, Timings};
use bindings::Bindings;
use free::Replaced;
use image::Image;
use install::Record;
use invoke::Trampolines;
use lazy::{Lazy, Stubs};

/// A module that is compiled into the running process, a batch at a time.
///
/// Declare and define through [`module_mut`](Jit::module_mut), [`finalize`](Jit::finalize), run, and go on
/// defining. Each batch costs only what is new in it, and other threads may keep running earlier code.
/// Dropping the JIT frees all its code and data, so nothing may be running them or call them afterwards.
///
/// An [open](Module::set_open) function can be defined again. A [`SharedJit`] can compile functions at their first
/// call, and be changed by its own running code.
///
/// ```
/// use springtail::ir::{CallConv, Linkage, Module, Signature, Type};
/// use springtail::{Jit, Options};
///
/// extern "C" fn twice(x: f64) -> f64 {
///     2.0 * x
/// }
///
/// let mut jit = Jit::new(Module::new(), Options::default())?;
/// jit.define_symbol("twice", twice as *const u8);
///
/// let module = jit.module_mut();
/// let unary = Signature::new(CallConv::C, &[Type::F64], &[Type::F64]);
/// let twice = module.declare_function("twice", Linkage::Import, unary.clone())?;
/// let cos = module.declare_function("cos", Linkage::Import, unary.clone())?;
/// let wave = module.declare_function("wave", Linkage::Local, unary)?;
/// let mut b = module.build_function(wave)?;
/// let cosine = b.call(cos, &[b.param(0)]).to_vec();
/// let result = b.call(twice, &cosine).to_vec();
/// b.ret(&result);
/// b.finish()?;
/// jit.finalize()?;
///
/// // SAFETY: the function calls only the two imports, which have these signatures.
/// assert_eq!(unsafe { jit.invoke(wave, &[0.0_f64.into()]) }?, [2.0_f64.into()]);
/// # Ok::<(), springtail::Error>(())
/// ```
pub struct Jit {
    module: Module,
    /// What it knows the module by, once it has acted on it. Safe code can put another in its place.
    claim: Option<u64>,
    /// How many of the module's definitions are finalised.
    finalized: usize,
    /// The builders that are not finalised.
    builders: Vec<(FuncId, Lazy)>,
    /// How many pending definitions and builders were there before the builder that is running. It leaves them alone.
    floor: (usize, usize),
    /// The function whose builder is running, and so whose stub is on the stack.
    building: Option<FuncId>,
    /// What a redefinition of that function names, while it is set aside and so is not in the module.
    aside_uses: Vec<Symbol>,
    /// By symbol.
    records: Vec<Record>,
    replaced: Replaced,
    /// The [`SharedJit`] that it is in.
    home: Option<Weak<shared::Home>>,
    stubs: Stubs,
    level: OptLevel,
    compilers: Compilers,
    /// Dropped before the image, which holds the first contents of the thread-local data.
    bindings: Bindings,
    trampolines: Trampolines,
    #[cfg(feature = "guest")]
    guest_config: Config,
    /// How many words the `guest` code so far pins.
    #[cfg(feature = "guest")]
    pinned_words: u8,
    image: Image,
}

/// An instruction of generated code that traps or may fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trap<'a> {
    /// The reason.
    pub code: TrapCode,
    /// The name of the function.
    pub function: &'a str,
    /// The source position.
    pub position: Option<Position<'a>>,
}

impl fmt::Display for Trap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in @{}", self.code, self.function)?;
        self.position.map_or(Ok(()), |position| write!(f, " at {position}"))
    }
}

impl Jit {
    /// A JIT that uses every optional instruction of this processor. Nothing is compiled until
    /// [`finalize`](Jit::finalize).
    pub fn new(module: Module, options: Options) -> Result<Jit, Error> {
        Jit::for_target(module, &Target::native(), options)
    }

    /// A JIT that uses only the instructions of `target`, which this process must be able to run.
    pub fn for_target(mut module: Module, target: &Target, options: Options) -> Result<Jit, Error> {
        target.check_runs_here()?;
        module.unsettle();
        Ok(Jit {
            module,
            claim: None,
            finalized: 0,
            builders: Vec::new(),
            floor: (0, 0),
            building: None,
            aside_uses: Vec::new(),
            records: Vec::new(),
            replaced: Replaced::default(),
            home: None,
            stubs: Stubs::default(),
            level: options.level,
            compilers: Compilers::new(*target, Options { is_jit: true, ..options }),
            bindings: Bindings::default(),
            trampolines: Trampolines::default(),
            #[cfg(feature = "guest")]
            guest_config: Config::default(),
            #[cfg(feature = "guest")]
            pinned_words: 0,
            image: Image::new(target.machine(), options)?,
        })
    }

    /// The module.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The module, to declare and define more. If another is put in its place, even a clone, the JIT refuses to
    /// change anything.
    pub fn module_mut(&mut self) -> &mut Module {
        &mut self.module
    }

    /// How [`invoke`](Jit::invoke) schedules `guest` functions. It uses no timer if the module counts its polls.
    #[cfg(feature = "guest")]
    pub fn guest_config_mut(&mut self) -> &mut Config {
        &mut self.guest_config
    }

    /// Gives the address for an import called `name`. Any other import is looked for among the process's
    /// dynamic symbols, and in the maths library. An import keeps the address that it had when the first
    /// use of it was finalised. The address also replaces a weak definition that is finalised later.
    pub fn define_symbol(&mut self, name: &str, address: *const u8) {
        self.bindings.given.insert(name.into(), address as usize);
    }

    /// Verifies, compiles and links all that was defined since the last time. Everything that it uses must
    /// be defined or imported by now.
    ///
    /// Where that defines an open function again, calls that start after this returns run the new body. Those in
    /// progress finish in the old, which stays until it is [reclaimed](Jit::reclaim) or [freed](Jit::free_replaced).
    ///
    /// # Errors
    ///
    /// A failure finalises nothing, and leaves all earlier code as it was. After [`Error::Ir`], which
    /// cannot be mended, the new definitions are [discarded](Jit::discard_pending). After any other error
    /// they still wait: supply what is missing and try again, or discard them.
    pub fn finalize(&mut self) -> Result<(), Error> {
        self.finalize_with(false)
    }

    fn finalize_with(&mut self, is_lazy: bool) -> Result<(), Error> {
        let result = self.install_pending(is_lazy);
        if let Err(Error::Ir(_)) = result {
            self.discard_pending();
        }
        result
    }

    fn install_pending(&mut self, is_lazy: bool) -> Result<(), Error> {
        self.check_module()?;
        let (mut eager, mut lazy) = (Vec::new(), Vec::new());
        for &symbol in self.own_pending() {
            if self.records.get(symbol.index()).is_some_and(|it| !it.accepts(self.module.declaration(symbol)))
            {
                return Err(ir::Error::new("it is already defined")
                    .in_symbol(self.module.name(symbol))
                    .into());
            }
            match self.module.as_function(symbol) {
                Some((id, _)) if is_lazy => lazy.push((id, Lazy::Compile)),
                _ => eager.push(symbol),
            }
        }
        let from_ir = lazy.len();
        lazy.extend(self.take_builders());
        if let Err(error) = self.install(&eager, &mut lazy, self.level) {
            lazy.drain(from_ir..).for_each(|(id, builder)| self.queue(id, builder));
            return Err(error);
        }
        self.module.settle(self.floor.0);
        self.finalized = self.module.settled();
        Ok(())
    }

    /// The definitions that [`Jit::finalize`] would take.
    fn own_pending(&self) -> &[Symbol] {
        self.module.pending().get(self.floor.0..).unwrap_or_default()
    }

    /// Fails if the module has been changed in a way that the code cannot follow.
    fn check_module(&mut self) -> Result<(), Error> {
        self.check_not_replaced()?;
        self.claim.get_or_insert_with(|| self.module.claim());
        self.follow_pinned_words()
    }

    /// Fails if the addresses that the JIT has bound may be those of another module's symbols.
    fn check_not_replaced(&self) -> Result<(), Error> {
        let is_same = self.claim.is_none_or(|claim| self.module.has_claim(claim))
            && self.module.settled() == self.finalized
            && self.module.symbols().len() >= self.records.len();
        is_same.then_some(()).ok_or_else(|| ir::Error::new("the JIT's own module was taken out of it").into())
    }

    /// Takes back the definitions that are not finalised. Their symbols stay declared, and can be defined
    /// again. An open function keeps the definition that it had.
    pub fn discard_pending(&mut self) {
        self.module.discard(self.floor.0);
        self.take_builders();
    }

    /// The address of a function or datum that is finalised, or of an import that can be found. For a
    /// thread-local datum it is that of the running thread's copy.
    pub fn address(&self, symbol: impl Into<Symbol>) -> Option<*const u8> {
        let symbol = symbol.into();
        let declaration = self.module.contains(symbol).then(|| self.module.declaration(symbol))?;
        if declaration.is_thread_local {
            return self.bindings.thread_address(symbol, declaration).map(|address| address as *const u8);
        }
        let import = || {
            (declaration.linkage == Linkage::Import).then(|| self.bindings.find_import(&declaration.name))?
        };
        Some(self.bindings.address(symbol).or_else(import).filter(|&address| address != 0)? as *const u8)
    }

    fn function_address(&self, id: FuncId) -> Result<usize, Error> {
        if self.module.as_function(id.into()).is_none() {
            return Err(Error::Lookup("the function belongs to another module".into()));
        }
        self.address(id).map(|address| address as usize).ok_or_else(|| {
            let cause = match self.module.declaration(id).linkage {
                Linkage::Import => "an import that was not given an address, and is in no loaded library",
                _ if self.module.is_defined(id) => "not finalised yet",
                _ => "declared but not defined",
            };
            Error::Lookup(format!("@{} is {cause}", self.module.name(id)))
        })
    }

    /// The finalised `c` function called `name`, if `F` is its type. The pointer is good on any thread, until the
    /// function is freed or the JIT dropped. A trap in it raises a signal, or on Windows an exception.
    pub fn function<F: CFunction>(&self, name: &str) -> Result<F, Error> {
        let id = self.module.lookup_function(name);
        let id = id.ok_or_else(|| Error::Lookup(format!("there is no function @{name}")))?;
        let signature = self.module.function_signature(id);
        typed::cast(self.function_address(id)?, signature).ok_or_else(|| {
            let (actual, wanted) = (describe(signature), std::any::type_name::<F>());
            let advice =
                if signature.conv.is_c() { "" } else { "; call it with `invoke`, or from a `c` function" };
            Error::Lookup(format!("@{name} is `{actual}`, which does not match `{wanted}`{advice}"))
        })
    }

    /// Calls a finalised function of any convention, and gives its results. The first call with each
    /// signature compiles a trampoline. A panic or an exception passes through native code.
    ///
    /// A `guest` function runs as the first process of a new [`Scheduler`](crate::guest::Scheduler), or as a
    /// callback if this thread is running a process. Unless it returns, the result is [`Error::Ended`].
    ///
    /// A shared JIT refuses this, and has [`SharedJit::invoke`].
    ///
    /// # Safety
    ///
    /// Running the function with these arguments must be sound: its addresses good, its imports of the
    /// declared types. In native code a trap raises a signal, or on Windows an exception.
    pub unsafe fn invoke(&mut self, id: FuncId, args: &[Scalar]) -> Result<Vec<Scalar>, Error> {
        if self.home.is_some() {
            return Err(Error::Lookup(
                "the JIT is shared, so use `SharedJit::invoke`, which releases the lock".into(),
            ));
        }
        // SAFETY: the caller vouches for the function.
        unsafe { self.prepare_call(id, args)?.run() }
    }

    /// The trap of the instruction at `pc`, if this JIT has one there. It neither locks nor allocates, so
    /// a signal handler may call it.
    pub fn trap_at(&self, pc: usize) -> Option<Trap<'_>> {
        let Location { source_function: function, position, trap, .. } = self.locate(pc)?;
        Some(Trap { code: trap?, function, position })
    }

    /// What the byte at `address` belongs to, if it is an instruction's in this JIT. For a return address,
    /// ask for the byte before. A signal handler may call this too.
    pub fn locate(&self, address: usize) -> Option<Location<'_>> {
        Location::in_table(self.image.frame_table(address)?, address)
    }

    /// The time spent so far in each phase, if [`Options::timings`] is set.
    pub fn timings(&self) -> Timings {
        self.compilers.timings()
    }
}

impl fmt::Debug for Jit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jit").field("finalized", &self.finalized).finish_non_exhaustive()
    }
}

fn list(types: &[Type]) -> String {
    types.iter().map(|ty| ty.name()).collect::<Vec<_>>().join(", ")
}

fn describe(signature: &Signature) -> String {
    let Signature { conv, params, results, variadic, .. } = signature;
    let (more, arrow) = (if *variadic { ", ..." } else { "" }, if results.is_empty() { "" } else { " -> " });
    format!("fn {}({}{more}){arrow}{}", conv.name(), list(params), list(results))
}
