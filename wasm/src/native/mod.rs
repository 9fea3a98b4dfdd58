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

use crate::instance::{Instance, define_data};
use crate::{Entries, Error};
pub use libc::c;
pub use mapping::define_grow;
pub use system::{Services, System};
pub use traps::Traps;
pub use wasi::define_import;

/// `argc` and `argv`.
pub const ARGUMENTS: &[Type] = &[Type::I32, Type::Word];

/// The ways into a module in [`Mode::Native`](crate::Mode::Native).
pub fn define_entries(module: &mut Module, instance: &Instance) -> Result<Entries, Error> {
    let instantiate = define(module, "wasm.instantiate", in_c(ARGUMENTS, &[]), |b| {
        if instance.segments_fit() {
            set_up(b, instance)?;
            start(b, instance);
        } else {
            instance.traps.raise(b, TrapCode::OutOfBounds);
        }
        Ok(())
    })?;
    let release = define_release(module, instance)?;
    let run = define(module, "wasm.run", in_c(ARGUMENTS, &[Type::I32]), |b| {
        run(b, instance, instantiate);
        Ok(())
    })?;
    let main = define(module, "main", in_c(ARGUMENTS, &[Type::I32]), |b| {
        instance.system.install_handler(b, instance)?;
        let arguments = instance.system.arguments(b, [b.param(0), b.param(1)])?;
        let status = b.call(run, &arguments).to_vec();
        b.ret(&status);
        Ok(())
    })?;
    let exports = instance.sections.exports.iter();
    let exports = exports.map(|(name, index)| (name.clone(), instance.functions[*index])).collect();
    Ok(Entries { main, run, is_program: instance.is_program(), instantiate, release, exports })
}

fn in_c(params: &[Type], results: &[Type]) -> Signature {
    Signature::new(CallConv::C, params, results).nogc()
}

/// Defines a function. Only `main` is exported.
pub fn define(
    module: &mut Module,
    name: &str,
    signature: Signature,
    body: impl FnOnce(&mut FunctionBuilder) -> Result<(), Error>,
) -> Result<FuncId, Error> {
    let linkage = if name == "main" { Linkage::Export } else { Linkage::Local };
    let id = module.declare_function(name, linkage, signature)?;
    let mut b = module.build_function(id)?;
    body(&mut b)?;
    b.finish()?;
    Ok(id)
}

/// Keeps the function's parameters as the program's arguments, maps the memory, and copies the segments to it if
/// they all fit.
pub fn set_up(b: &mut FunctionBuilder, instance: &Instance) -> Result<(), Error> {
    wasi::keep_arguments(b, b.param(0), b.param(1))?;
    let Some(memory) = instance.memory else { return Ok(()) };
    let base = mapping::map(b, instance.system, memory)?;
    let segments = if instance.segments_fit() { &instance.sections.data[..] } else { &[] };
    for (index, segment) in segments.iter().enumerate() {
        let contents = Data::read_only([DataItem::Bytes(segment.bytes.clone())]).align(1);
        let datum = define_data(b.module(), &format!("data{index}"), contents)?;
        let (to, from) = ((base, b.word(segment.address.into())), (b.address(datum), b.word(0)));
        let length = b.word(segment.bytes.len() as i64);
        b.copy(to, from, length);
    }
    Ok(())
}

/// Calls the start function, if there is one, and returns.
pub fn start(b: &mut FunctionBuilder, instance: &Instance) {
    if let Some(start) = instance.sections.start {
        b.call(instance.functions[start], &[]);
    }
    b.ret(&[]);
}

/// The body of [`Entries::run`].
pub fn run(b: &mut FunctionBuilder, instance: &Instance, instantiate: FuncId) {
    b.call(instantiate, &[b.param(0), b.param(1)]);
    let status = instance.entry().and_then(|entry| b.call(entry, &[]).get(0)).unwrap_or_else(|| b.i32(0));
    b.ret(&[status]);
}

pub fn define_release(module: &mut Module, instance: &Instance) -> Result<FuncId, Error> {
    define(module, "wasm.release", in_c(&[], &[]), |b| {
        instance.memory.map(|memory| mapping::unmap(b, instance.system, memory)).transpose()?;
        b.ret(&[]);
        Ok(())
    })
}
