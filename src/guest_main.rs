//! The C `main` of an object whose own is a `guest` function.

use springtail_abi::{GUEST_MAIN, MAIN_COUNTS_POLLS, MAIN_HAS_RESULT};

use crate::ir::{CallConv, Error, Linkage, Module, Signature, Type};

/// If `module` exports or imports a `guest` function called `main`, a copy in which that has another symbol. Where
/// it is exported, a C `main` hands it to the runtime.
pub(crate) fn with_c_main(module: &Module) -> Result<Option<Module>, Error> {
    let is_guest = |&id: &_| module.function_signature(id).conv == CallConv::Guest;
    let Some(guest_main) = module.lookup_function("main").filter(is_guest) else { return Ok(None) };
    let linkage = module.declaration(guest_main).linkage;
    if linkage == Linkage::Local {
        return Ok(None);
    }
    let Signature { params, results, .. } = module.function_signature(guest_main);
    if !matches!((&params[..], &results[..]), ([] | [Type::I32, Type::Word], [] | [Type::I32])) {
        return Err(
            Error::new("it must take nothing or (i32, word), and give nothing or an i32").in_symbol("main")
        );
    }
    let flag = |flag, is_set| if is_set { flag } else { 0 };
    let flags =
        flag(MAIN_COUNTS_POLLS, module.has_counted_polls()) | flag(MAIN_HAS_RESULT, !results.is_empty());

    let mut module = module.clone();
    module.rename(guest_main, GUEST_MAIN)?;
    if linkage != Linkage::Import {
        let start =
            Signature::new(CallConv::C, &[Type::Word, Type::I32, Type::Word, Type::I32], &[Type::I32]);
        let start = module.declare_function("springtail_main", Linkage::Import, start.nogc())?;
        let main = Signature::new(CallConv::C, &[Type::I32, Type::Word], &[Type::I32]);
        let main = module.declare_function("main", linkage, main)?;
        let mut b = module.build_function(main)?;
        let args = [b.address(guest_main), b.param(0), b.param(1), b.i32(flags)];
        let status = b.call(start, &args).to_vec();
        b.ret(&status);
        b.finish()?;
    }
    Ok(Some(module))
}
