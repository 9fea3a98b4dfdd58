//! What makes a translated module a program: its entry points, its memory mapping, its traps and WASI, all as
//! IR over the C library and the system.

mod libc;
mod mapping;
mod system;
mod traps;
mod wasi;

use springtail_ir::{
    CallConv, Data, DataItem, FuncId, FunctionBuilder, Linkage, Module, Signature, TrapCode, Type,
};
use wasmparser::ValType;

use crate::instance::{Instance, define_data};
use crate::{Entries, Error};
pub use system::{Services, System};
pub use traps::Traps;
pub use wasi::define_import;

/// `argc` and `argv`.
const ARGUMENTS: &[Type] = &[Type::I32, Type::Word];

pub fn define_entries(module: &mut Module, instance: &Instance) -> Result<Entries, Error> {
    let sections = instance.sections;
    if let Some(memory) = instance.memory {
        mapping::define_grow(module, instance.system, memory)?;
    }
    let instantiate = define(module, "wasm.instantiate", ARGUMENTS, &[], |b| instantiate(b, instance))?;
    let release = define(module, "wasm.release", &[], &[], |b| {
        instance.memory.map(|memory| mapping::unmap(b, instance.system, memory)).transpose()?;
        b.ret(&[]);
        Ok(())
    })?;
    let entry = ["_start", "main"].into_iter().find_map(|name| {
        let &(_, index) = sections.exports.iter().find(|export| export.0 == name)?;
        let ty = sections.function_type(index);
        (ty.params().is_empty() && matches!(ty.results(), [] | [ValType::I32]))
            .then(|| instance.functions[index])
    });
    let run = define(module, "wasm.run", ARGUMENTS, &[Type::I32], |b| {
        b.call(instantiate, &[b.param(0), b.param(1)]);
        let status = entry.and_then(|entry| b.call(entry, &[]).get(0)).unwrap_or_else(|| b.i32(0));
        b.ret(&[status]);
        Ok(())
    })?;
    let main = define(module, "main", ARGUMENTS, &[Type::I32], |b| {
        instance.system.install_handler(b, instance)?;
        let arguments = instance.system.arguments(b, [b.param(0), b.param(1)])?;
        let status = b.call(run, &arguments).to_vec();
        b.ret(&status);
        Ok(())
    })?;
    let exports =
        sections.exports.iter().map(|&(name, index)| (name.into(), instance.functions[index])).collect();
    let is_program = entry.is_some() || sections.start.is_some();
    Ok(Entries { main, run, is_program, instantiate, release, exports })
}

/// Defines a `c` function. Only `main` is exported.
fn define(
    module: &mut Module,
    name: &str,
    params: &[Type],
    results: &[Type],
    body: impl FnOnce(&mut FunctionBuilder) -> Result<(), Error>,
) -> Result<FuncId, Error> {
    let linkage = if name == "main" { Linkage::Export } else { Linkage::Local };
    let id = module.declare_function(name, linkage, Signature::new(CallConv::C, params, results).nogc())?;
    let mut b = module.build_function(id)?;
    body(&mut b)?;
    b.finish()?;
    Ok(id)
}

fn instantiate(b: &mut FunctionBuilder, instance: &Instance) -> Result<(), Error> {
    let sections = instance.sections;
    let size = instance.memory.map_or(0, |memory| memory.minimum);
    let data_overflows =
        sections.data.iter().any(|data| u64::from(data.address) + data.bytes.len() as u64 > size);
    if sections.elements_overflow || data_overflows {
        instance.traps.raise(b, TrapCode::OutOfBounds);
        return Ok(());
    }
    wasi::keep_arguments(b, b.param(0), b.param(1))?;
    if let Some(memory) = instance.memory {
        let base = mapping::map(b, instance.system, memory)?;
        for (index, segment) in sections.data.iter().enumerate() {
            let contents = Data::read_only([DataItem::Bytes(segment.bytes.into())]).align(1);
            let datum = define_data(b.module(), &format!("data{index}"), contents)?;
            let (to, from) = ((base, b.word(segment.address.into())), (b.address(datum), b.word(0)));
            let length = b.word(segment.bytes.len() as i64);
            b.copy(to, from, length);
        }
    }
    if let Some(start) = sections.start {
        b.call(instance.functions[start], &[]);
    }
    b.ret(&[]);
    Ok(())
}
