//! Squares 12 in code from Springtail's JIT.

use springtail::ir::{CallConv, Linkage, Module, Signature, Type};
use springtail::{Jit, Options};

fn main() {
    let mut module = Module::new();
    let signature = Signature::new(CallConv::C, &[Type::I32], &[Type::I32]);
    let square = module.declare_function("square", Linkage::Export, signature).unwrap();
    let mut b = module.build_function(square).unwrap();
    let product = b.mul(b.param(0), b.param(0));
    b.ret(&[product]);
    b.finish().unwrap();

    let mut jit = Jit::new(module, Options::default()).unwrap();
    jit.finalize().unwrap();
    let square = jit.function::<unsafe extern "C" fn(i32) -> i32>("square").unwrap();
    // SAFETY: the function touches no memory, and the JIT is alive.
    println!("{}", unsafe { square(12) });
}
