//! The ways into and out of a module in [`Mode::Guest`](crate::Mode::Guest).
//!
//! Only the module's own functions need a guest stack. WASI and the mapping of the memory stay the native
//! functions that `native` writes, which neither trap nor call back.

use springtail_ir::{Block, CallConv, FuncId, FunctionBuilder, Linkage, Module, Signature, TrapCode, Type};

use crate::instance::Instance;
use crate::native::{self, ARGUMENTS, c};
use crate::{Entries, Error};

/// Makes the imported function at `index` call a native one, and gives that, still to be defined.
pub fn forward_import(module: &mut Module, instance: &Instance, index: usize) -> Result<FuncId, Error> {
    let import = instance.functions[index];
    let Signature { params, results, .. } = module.function_signature(import);
    let signature = Signature::new(CallConv::Tail, params, results).nogc();
    let native = module.declare_function(&format!("wasm.import{index}"), Linkage::Local, signature)?;
    let mut b = module.build_function(import)?;
    let results = b.call(native, &b.block_params(Block::ENTRY).to_vec()).to_vec();
    b.ret(&results);
    b.finish()?;
    Ok(native)
}

pub fn define_entries(module: &mut Module, instance: &Instance, stack_limit: u32) -> Result<Entries, Error> {
    let limit_stack = |b: &mut FunctionBuilder| {
        let bytes = b.word(stack_limit.into());
        c("springtail_set_stack_limit", &[Type::Word], &[]).call(b, &[bytes])
    };
    let guest = |params, results| Signature::new(CallConv::Guest, params, results);
    let tail = |params, results| Signature::new(CallConv::Tail, params, results).nogc();

    let set_up = native::define(module, "wasm.set_up", tail(ARGUMENTS, &[]), |b| {
        native::set_up(b, instance)?;
        b.ret(&[]);
        Ok(())
    })?;
    let instantiate = native::define(module, "wasm.instantiate", guest(ARGUMENTS, &[]), |b| {
        limit_stack(b)?;
        // The memory is mapped before anything throws, so that `release` always finds it.
        b.call(set_up, &[b.param(0), b.param(1)]);
        match instance.segments_fit() {
            true => native::start(b, instance),
            false => instance.traps.raise(b, TrapCode::OutOfBounds),
        }
        Ok(())
    })?;
    let release = native::define_release(module, instance)?;
    let run = native::define(module, "wasm.run", guest(ARGUMENTS, &[Type::I32]), |b| {
        native::run(b, instance, instantiate);
        Ok(())
    })?;
    let arguments = native::define(module, "wasm.convert_arguments", tail(ARGUMENTS, ARGUMENTS), |b| {
        let converted = instance.system.arguments(b, [b.param(0), b.param(1)])?;
        b.ret(&converted);
        Ok(())
    })?;
    let main = native::define(module, "main", guest(ARGUMENTS, &[Type::I32]), |b| {
        let converted = b.call(arguments, &[b.param(0), b.param(1)]).to_vec();
        b.tail_call(run, &converted);
        Ok(())
    })?;

    let mut exports = std::collections::BTreeMap::new();
    for (number, &(ref name, index)) in instance.sections.exports.iter().enumerate() {
        let function = instance.functions[index];
        let signature = module.function_signature(function).clone();
        let export = native::define(module, &format!("wasm.export{number}"), signature, |b| {
            limit_stack(b)?;
            b.tail_call(function, &b.block_params(Block::ENTRY).to_vec());
            Ok(())
        })?;
        exports.insert(name.into(), export);
    }
    Ok(Entries { main, run, is_program: instance.is_program(), instantiate, release, exports })
}
