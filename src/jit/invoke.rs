//! Calling a function of any signature from Rust, through a trampoline that is itself written in IR.
//!
//! The trampoline takes the address of some eight-byte cells. It loads the callee and the arguments from them,
//! makes the call, and stores the results over the arguments. For a `guest` callee it is where a process starts.

use std::collections::HashMap;

use super::bindings::Bindings;
use super::image::{Image, Member};
use super::{Jit, describe, guest, list};
use crate::Error;
use crate::compile::Compilers;
use crate::ir::{self, Address, CallConv, FuncId, Linkage, Module, Scalar, Signature, Type, Value};

/// The name of every trampoline, which traces leave out.
const NAME: &str = "springtail.invoke";

/// The address of the trampoline of each signature that has been invoked.
#[derive(Debug, Default)]
pub(super) struct Trampolines(HashMap<Signature, usize>);

/// A call that needs nothing more of its JIT than that the code stays.
pub(super) struct Call {
    trampoline: usize,
    /// The callee, and then its arguments or results.
    cells: Vec<u64>,
    results: Vec<Type>,
    /// For a `guest` callee.
    runner: Option<guest::Runner>,
}

impl Jit {
    pub(super) fn prepare_call(&mut self, id: FuncId, args: &[Scalar]) -> Result<Call, Error> {
        let callee = self.function_address(id)?;
        self.follow_pinned_words()?;
        if self.module.declaration(id).linkage == Linkage::Import {
            guest::check_import(&self.module, id.into(), callee, NAME)?;
        }
        let signature = self.module.function_signature(id);
        if !args.iter().map(|arg| arg.ty()).eq(signature.params.iter().copied()) {
            let given = list(&args.iter().map(|arg| arg.ty()).collect::<Vec<_>>());
            let (name, actual) = (self.module.name(id), describe(signature));
            return Err(Error::Lookup(format!("@{name} is `{actual}`, but the arguments are ({given})")));
        }
        if args.iter().any(|arg| arg.ty() == Type::StackPtr && arg.bits() != 0) {
            let name = self.module.name(id);
            return Err(Error::Lookup(format!("@{name} starts a stack, so a `stackptr` argument must be 0")));
        }
        let compilers = self.compilers.at(self.level);
        let trampoline = self.trampolines.get(&self.module, signature, compilers, &mut self.image)?;
        let mut cells: Vec<u64> =
            [callee as u64].into_iter().chain(args.iter().map(|arg| arg.bits())).collect();
        cells.resize(1 + args.len().max(signature.results.len()), 0);
        Ok(Call { trampoline, cells, results: signature.results.to_vec(), runner: self.runner(id) })
    }
}

impl Call {
    /// # Safety
    ///
    /// The callee must be sound to run with its arguments.
    pub unsafe fn run(mut self) -> Result<Vec<Scalar>, Error> {
        type Native = unsafe extern "C-unwind" fn(usize);
        let cells = self.cells.as_mut_ptr().expose_provenance();
        // SAFETY: the trampoline and the cells fit the signature, and the caller vouches for the callee.
        unsafe {
            match self.runner {
                Some(runner) => runner.run(self.trampoline, cells)?,
                None => std::mem::transmute::<*const u8, Native>(self.trampoline as *const u8)(cells),
            }
        }
        let result = |(&ty, &bits): (&Type, &u64)| match ty {
            Type::Word | Type::Ref => Scalar::new(ty, bits as isize as u64),
            _ => Scalar::new(ty, bits),
        };
        Ok(self.results.iter().zip(&self.cells[1..]).map(result).collect())
    }
}

impl Trampolines {
    fn get(
        &mut self,
        user: &Module,
        signature: &Signature,
        compilers: &mut Compilers,
        image: &mut Image,
    ) -> Result<usize, Error> {
        if let Some(&address) = self.0.get(signature) {
            return Ok(address);
        }
        // A module of its own keeps it out of the user's.
        let (mut module, mut bindings) = (Module::new(), Bindings::default());
        module.set_pinned_words(user.pinned_words())?;
        let id = build(&mut module, signature)?;
        let functions = compilers.compile(&module, module.defined())?;
        let batch = image.link(&module, &[], &functions, &mut bindings)?.expect("it has a function");
        let address = bindings.address(id.into()).expect("the trampoline is linked");
        image.disown(&Member { batch, code: address..address });
        self.0.insert(signature.clone(), address);
        Ok(address)
    }
}

fn build(module: &mut Module, callee: &Signature) -> Result<FuncId, ir::Error> {
    let is_guest = callee.conv == CallConv::Guest;
    let (own, signature) = match is_guest {
        true => (
            Signature::new(CallConv::Guest, &[Type::Word, Type::Ref], &[Type::Word, Type::Ref]),
            callee.clone(),
        ),
        // The call is no safepoint, so a walk ends at the trampoline as it would at a caller in C.
        false => (Signature::new(CallConv::C, &[Type::Word], &[]), callee.clone().nogc()),
    };
    let signature = module.intern_signature(signature)?;
    let id = module.declare_function(NAME, Linkage::Local, own)?;
    let mut b = module.build_function(id)?;
    if is_guest {
        // It must cost no reduction.
        b.set_nopoll();
    }
    let cells = b.param(0);
    let address = b.load(Type::Word, cells);
    let cell = |index: usize| Address::new(cells).offset(8 + 8 * index as i32);
    let argument =
        |(index, &ty)| if ty == Type::StackPtr { b.constant(ty, 0) } else { b.load(ty, cell(index)) };
    let args: Vec<Value> = callee.params.iter().enumerate().map(argument).collect();
    for (index, result) in b.call_indirect(signature, address, &args).iter().enumerate() {
        b.store(cell(index), result);
    }
    let results =
        if is_guest { vec![b.constant(Type::Word, 0), b.constant(Type::Ref, 0)] } else { Vec::new() };
    b.ret(&results);
    b.finish()?;
    Ok(id)
}
