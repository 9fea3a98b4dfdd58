//! Squares 12 in code from Cranelift's JIT.

use cranelift_codegen::ir::{AbiParam, InstBuilder, types};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module, default_libcall_names};

fn main() {
    let mut module = JITModule::new(JITBuilder::new(default_libcall_names()).unwrap());
    let mut context = module.make_context();
    context.func.signature.params.push(AbiParam::new(types::I32));
    context.func.signature.returns.push(AbiParam::new(types::I32));
    let square = module.declare_function("square", Linkage::Export, &context.func.signature).unwrap();
    let mut scratch = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut context.func, &mut scratch);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    b.seal_block(entry);
    let x = b.block_params(entry)[0];
    let product = b.ins().imul(x, x);
    b.ins().return_(&[product]);
    b.finalize(module.target_config());

    module.define_function(square, &mut context).unwrap();
    module.finalize_definitions().unwrap();
    // SAFETY: that is the function's signature, and its module is alive.
    let square: extern "C" fn(i32) -> i32 =
        unsafe { std::mem::transmute(module.get_finalized_function(square)) };
    println!("{}", square(12));
}
