//! C's types, and signatures.

use springtail::ir::{self, CType, SigId, Signature};
use springtail_guest::boundary::{Array, Output, lock};
use springtail_guest::error::{Result, misuse};
use springtail_guest::fallible;

use crate::id::{self, Kind};
use crate::module::{Module, Shared, change, shared};
use crate::options::{Options, or_default};
use crate::{constants, errors};

const NOGC: u32 = 0x100;
const PRESERVE_ALL: u32 = 0x200;
const NORETURN: u32 = 0x400;
const BLOCKING: u32 = 0x800;

impl Shared {
    fn c_type(&self, id: u64) -> Result<CType> {
        if id <= u32::MAX.into() {
            let narrow = constants::narrow(id).map(CType::Narrow);
            return narrow.map_or_else(|| constants::value_type(id).map(CType::Value), Ok);
        }
        let index = self.stamp.index(Kind::Type, id)?;
        lock(&self.types).0.get(index).cloned().ok_or_else(|| id::wrong(Kind::Type, id))
    }

    fn c_types(&self, ids: &[u64]) -> Result<Vec<CType>> {
        ids.iter().map(|&id| self.c_type(id)).collect()
    }

    fn type_id(&self, made: std::result::Result<CType, ir::Error>) -> Result<u64> {
        let (ty, (types, indices)) = (made.map_err(errors::plain)?, &mut *lock(&self.types));
        let index = *indices.entry(ty.clone()).or_insert(types.len());
        types.resize(types.len().max(index + 1), ty);
        Ok(self.stamp.id(Kind::Type, index))
    }

    pub fn signature(&self, module: &ir::Module, id: u64) -> Result<SigId> {
        let signature = SigId::new(self.stamp.index(Kind::Signature, id)?);
        module.has_signature(signature).then_some(signature).ok_or_else(|| id::wrong(Kind::Signature, id))
    }

    fn signature_id(&self, module: &mut ir::Module, signature: Signature) -> Result<u64> {
        let signature = change(module, |module| module.intern_signature(signature))?;
        Ok(self.stamp.id(Kind::Signature, signature.index()))
    }
}

fallible! {
    fn springtail_type_struct(module: Option<&Module>, fields: Array<u64>, count: usize) -> u64 {
        let shared = shared(module)?;
        shared.type_id(CType::structure(shared.c_types(fields.get(count, "fields")?)?))
    }

    fn springtail_type_union(module: Option<&Module>, fields: Array<u64>, count: usize) -> u64 {
        let shared = shared(module)?;
        shared.type_id(CType::union(shared.c_types(fields.get(count, "fields")?)?))
    }

    fn springtail_type_array(module: Option<&Module>, element: u64, length: u32) -> u64 {
        let shared = shared(module)?;
        shared.type_id(CType::array(shared.c_type(element)?, length))
    }

    fn springtail_type_layout(
        module: Option<&Module>, ty: u64, options: Option<&Options>,
        align: Output<u32>, offsets: Output<u32>, count: usize,
    ) -> u32 {
        let layout = or_default(options).object_target().layout(&shared(module)?.c_type(ty)?);
        offsets.fill(count, &layout.offsets, "offsets")?;
        align.write(&[layout.align]);
        Ok(layout.size)
    }

    fn springtail_signature_of_types(
        module: Option<&Module>, convention: u32, params: Array<u64>, param_count: usize,
        results: Array<u64>, result_count: usize,
    ) -> u64 {
        let shared = shared(module)?;
        let marks = convention & (NOGC | PRESERVE_ALL | NORETURN | BLOCKING);
        let conv = constants::convention((convention ^ marks) as i32)?;
        let params = shared.c_types(params.get(param_count, "parameters")?)?;
        let mut results = shared.c_types(results.get(result_count, "results")?)?;
        let values = |types: &[CType]| types.iter().map(CType::value_type).collect::<Vec<_>>();
        let mut signature = match results.len() {
            _ if params.iter().chain(&results).all(|ty| matches!(ty, CType::Value(_))) => {
                Signature::new(conv, &values(&params), &values(&results))
            }
            0 | 1 => Signature::from_c(conv, &params, results.pop()),
            _ => return Err(misuse("a signature with narrow integers, structs or unions has at most one result")),
        };
        [signature.nogc, signature.preserve_all, signature.noreturn, signature.blocking] =
            [NOGC, PRESERVE_ALL, NORETURN, BLOCKING].map(|mark| marks & mark != 0);
        shared.with(|module| shared.signature_id(module, signature))
    }

    fn springtail_signature_variadic(module: Option<&Module>, fixed: u64, more: Array<u64>, count: usize) -> u64 {
        let shared = shared(module)?;
        let more = shared.c_types(more.get(count, "arguments")?)?;
        shared.with(|module| {
            let fixed = module.signature(shared.signature(module, fixed)?).clone();
            shared.signature_id(module, fixed.variadic_with(&more))
        })
    }

    fn springtail_signature_of_function(module: Option<&Module>, function: u64) -> u64 {
        let shared = shared(module)?;
        shared.with(|module| {
            let signature = module.function_signature(shared.function(module, function)?).clone();
            shared.signature_id(module, signature)
        })
    }

    fn springtail_signature_type(module: Option<&Module>, signature: u64, is_result: bool, index: usize) -> u64 {
        let shared = shared(module)?;
        shared.with(|module| {
            let Signature { params, results, .. } = module.signature(shared.signature(module, signature)?);
            Ok(if is_result { results } else { params }.get(index).map_or(0, |&ty| constants::type_number(ty)))
        })
    }
}
