//! Calling a function of any signature from Rust, through a trampoline that is itself written in IR.
//!
//! The trampoline is `c fn(callee: word, buffer: word)`. It loads each argument from an eight-byte cell of
//! the buffer, makes the call, and stores the results over the same cells.

use std::collections::HashMap;

use super::bindings::Bindings;
use super::link::Image;
use crate::Error;
use crate::compile::Compilers;
use crate::ir::{self, Address, CallConv, FuncId, Linkage, Module, Scalar, Signature, Type, Value};

/// The address of the trampoline of each signature that has been invoked.
#[derive(Debug, Default)]
pub(super) struct Trampolines(HashMap<Signature, usize>);

impl Trampolines {
    pub fn get(
        &mut self,
        signature: &Signature,
        compilers: &mut Compilers,
        image: &mut Image,
    ) -> Result<usize, Error> {
        if let Some(&address) = self.0.get(signature) {
            return Ok(address);
        }
        // A module of its own keeps it out of the user's.
        let (mut module, mut bindings) = (Module::new(), Bindings::default());
        let id = build(&mut module, signature)?;
        let functions = compilers.compile(&module, module.defined())?;
        image.link(&module, module.defined(), &functions, &mut bindings)?;
        let address = bindings.address(id.into()).expect("the trampoline is linked");
        self.0.insert(signature.clone(), address);
        Ok(address)
    }
}

fn build(module: &mut Module, callee: &Signature) -> Result<FuncId, ir::Error> {
    // The call is no safepoint, so a walk ends at the trampoline as it would at a caller in C.
    let signature = module.intern_signature(callee.clone().nogc())?;
    let own = Signature::new(CallConv::C, &[Type::Word, Type::Word], &[]);
    let id = module.declare_function("springtail.invoke", Linkage::Local, own)?;
    let mut b = module.build_function(id)?;
    let (address, buffer) = (b.param(0), b.param(1));
    let cell = |index: usize| Address::new(buffer).offset(8 * index as i32);
    let args: Vec<Value> =
        callee.params.iter().enumerate().map(|(index, &ty)| b.load(ty, cell(index))).collect();
    for (index, result) in b.call_indirect(signature, address, &args).iter().enumerate() {
        b.store(cell(index), result);
    }
    b.ret(&[]);
    b.finish()?;
    Ok(id)
}

/// # Safety
///
/// `trampoline` must be that of `callee`'s signature, which has these `results` and takes these `args`,
/// and the callee must be sound to run.
pub(super) unsafe fn call(
    trampoline: usize,
    callee: usize,
    args: &[Scalar],
    results: &[Type],
) -> Vec<Scalar> {
    let mut cells: Vec<u64> = args.iter().map(|arg| arg.bits()).collect();
    cells.resize(args.len().max(results.len()), 0);
    // SAFETY: that is the type of every trampoline, the buffer has a cell for each argument and result,
    // and the caller vouches for the rest.
    unsafe {
        let trampoline: unsafe extern "C-unwind" fn(usize, *mut u64) =
            std::mem::transmute(trampoline as *const u8);
        trampoline(callee, cells.as_mut_ptr());
    }
    let result = |(&ty, bits): (&Type, u64)| match ty {
        Type::Word | Type::Ref => Scalar::new(ty, bits as isize as u64),
        _ => Scalar::new(ty, bits),
    };
    results.iter().zip(cells).map(result).collect()
}
