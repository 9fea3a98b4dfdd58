//! Calling a function of any signature from Rust, through a trampoline that is itself written in IR.
//!
//! The trampoline takes the address of some eight-byte cells. It loads the callee and the arguments from them,
//! makes the call, and stores the results over the arguments. For a `guest` callee it is where a process starts.

use std::collections::HashMap;

use super::bindings::Bindings;
use super::link::Image;
use crate::Error;
use crate::compile::Compilers;
use crate::ir::{self, Address, CallConv, FuncId, Linkage, Module, Scalar, Signature, Type, Value};

/// The name of every trampoline, which traces leave out.
pub(super) const NAME: &str = "springtail.invoke";

/// The address of the trampoline of each signature that has been invoked.
#[derive(Debug, Default)]
pub(super) struct Trampolines(HashMap<Signature, usize>);

impl Trampolines {
    pub fn get(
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
        image.link(&module, module.defined(), &functions, &mut bindings)?;
        let address = bindings.address(id.into()).expect("the trampoline is linked");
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

/// The callee, and then its arguments or results.
pub(super) struct Cells(Vec<u64>);

impl Cells {
    pub fn new(callee: usize, args: &[Scalar], results: &[Type]) -> Cells {
        let mut cells: Vec<u64> =
            [callee as u64].into_iter().chain(args.iter().map(|arg| arg.bits())).collect();
        cells.resize(1 + args.len().max(results.len()), 0);
        Cells(cells)
    }

    pub fn address(&mut self) -> usize {
        self.0.as_mut_ptr().expose_provenance()
    }

    pub fn results(&self, types: &[Type]) -> Vec<Scalar> {
        let result = |(&ty, &bits): (&Type, &u64)| match ty {
            Type::Word | Type::Ref => Scalar::new(ty, bits as isize as u64),
            _ => Scalar::new(ty, bits),
        };
        types.iter().zip(&self.0[1..]).map(result).collect()
    }
}

/// # Safety
///
/// `trampoline` must be a native one, and `cells` fit its signature and name a callee that is sound to run.
pub(super) unsafe fn call(trampoline: usize, cells: usize) {
    // SAFETY: that is the type of every native trampoline, and the caller vouches for the rest.
    unsafe {
        std::mem::transmute::<*const u8, unsafe extern "C-unwind" fn(usize)>(trampoline as *const u8)(cells)
    }
}
