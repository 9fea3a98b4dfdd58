//! Object files.

use springtail_objfile::{Text, write_coff, write_elf};

use crate::compile::Compilers;
use crate::ir::{self, Linkage, Module};
use crate::{Error, Options, Target, Timings};

/// Verifies and compiles a module to an object for the system's linker: position-independent ELF, or COFF.
///
/// The bytes depend only on the arguments: not on the host, and not on [`Options::threads`].
///
/// ```
/// use springtail::ir::{CallConv, Linkage, Module, Signature, Type};
/// use springtail::{Options, Target};
///
/// let mut module = Module::new();
/// let main = module.declare_function("main", Linkage::Export, Signature::new(CallConv::C, &[], &[Type::I32]))?;
/// let mut b = module.build_function(main)?;
/// let status = b.i32(0);
/// b.ret(&[status]);
/// b.finish()?;
///
/// let object = springtail::write_object(&module, &Target::host(), Options::default())?;
/// assert_eq!(object.starts_with(b"\x7fELF"), cfg!(target_os = "linux"));
/// # Ok::<(), springtail::Error>(())
/// ```
pub fn write_object(module: &Module, target: &Target, options: Options) -> Result<Vec<u8>, Error> {
    write_object_timed(module, target, options).map(|(object, _)| object)
}

/// [`write_object`], with the time of each phase if [`Options::timings`] is set.
pub fn write_object_timed(
    module: &Module,
    target: &Target,
    options: Options,
) -> Result<(Vec<u8>, Timings), Error> {
    let is_missing =
        |&symbol: &_| module.declaration(symbol).linkage != Linkage::Import && !module.is_defined(symbol);
    if let Some(symbol) = module.symbols().iter().find(is_missing) {
        return Err(ir::Error::new("it is declared but not defined").in_symbol(module.name(symbol)).into());
    }
    if options.function_sections && target.system().is_windows() {
        return Err(Error::Target(format!(
            "only ELF can have a section for each function, and {target} has COFF"
        )));
    }
    let with_c_main = crate::guest_main::with_c_main(module)?;
    let module = with_c_main.as_ref().unwrap_or(module);
    let mut compilers = Compilers::new(*target, options);
    let functions = compilers.compile(module, module.defined())?;
    let object = compilers.linking(|| {
        let text = Text::new(target.machine(), target.system().for_compiler(), module, &functions, |_| 0)?;
        let text = text.with_debug_info(options.debug_info);
        if target.system().is_windows() {
            write_coff(&text)
        } else {
            write_elf(&text, options.function_sections)
        }
    })?;
    Ok((object, compilers.timings()))
}
