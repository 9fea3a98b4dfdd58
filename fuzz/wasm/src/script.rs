//! What wasmi does with a module, as a conformance script.

use anyhow::{Result, bail};
use fastrand::Rng;
use wasmi::{Config, Engine, F32, F64, Linker, Module, Store, TrapCode, Val, ValType};

use crate::generate::Wasm;
use crate::observe::{self, STATE};

/// How much wasmi may do for one module. Some of Csmith's programs never end.
const WASMI_FUEL: u64 = 200_000_000;

/// A module, and an assertion for each call of it.
pub struct Script {
    pub seed: u64,
    module: String,
    assertions: Vec<String>,
}

impl Script {
    /// Calls each export, and looks at the state after each. It gives nothing for a module that cannot be
    /// instantiated, or takes too long.
    pub fn record(seed: u64, wasm: &Wasm) -> Result<Option<Script>> {
        let text = observe::text(wasm)?;
        let engine = Engine::new(Config::default().consume_fuel(true));
        let module = Module::new(&engine, &text)?;
        let mut store = Store::new(&engine, ());
        store.set_fuel(WASMI_FUEL)?;
        let Ok(instance) = Linker::new(&engine).instantiate_and_start(&mut store, &module) else {
            return Ok(None);
        };
        let mut exports: Vec<_> = module.exports().map(|export| export.name()).collect();
        exports.retain(|&name| name != STATE && instance.get_func(&store, name).is_some());
        exports.sort();

        let (mut random, mut assertions) = (Rng::with_seed(seed), Vec::new());
        for name in [STATE].into_iter().chain(exports.into_iter().flat_map(|name| [name, STATE])) {
            let Some(function) = instance.get_func(&store, name) else {
                bail!("there is no export {name:?}")
            };
            let ty = function.ty(&store);
            let args: Vec<_> = ty.params().iter().map(|&ty| argument(ty, &mut random)).collect();
            let mut results: Vec<_> = ty.results().iter().map(|&ty| Val::default_for_ty(ty)).collect();
            let escaped: String = name.bytes().map(|byte| format!("\\{byte:02x}")).collect();
            let invoke =
                format!("(invoke \"{}\"{})", if name == STATE { name } else { &escaped }, list(&args));
            assertions.push(match function.call(&mut store, &args, &mut results) {
                // A script cannot name a function.
                Ok(()) if results.iter().any(is_function) => invoke + "\n",
                Ok(()) => format!("(assert_return {invoke}{})\n", list(&results)),
                Err(error) => match error.as_trap_code().map(reason) {
                    Some(Some(reason)) => format!("(assert_trap {invoke} {reason:?})\n"),
                    Some(None) => return Ok(None),
                    None => return Err(error.into()),
                },
            });
        }
        Ok(Some(Script { seed, module: text, assertions }))
    }

    /// How many calls it makes of the generated functions.
    pub fn calls(&self) -> usize {
        self.assertions.len() / 2
    }

    /// Where a trap would end the process, the script stops before the first.
    pub fn text(&self, catches_traps: bool) -> String {
        let can_run = |line: &&String| catches_traps || !line.starts_with("(assert_trap");
        self.assertions.iter().take_while(can_run).fold(self.module.clone(), |text, line| text + line)
    }
}

/// The specification's words for a trap, unless it is one of wasmi's own limits.
fn reason(trap: TrapCode) -> Option<&'static str> {
    Some(match trap {
        TrapCode::UnreachableCodeReached => "unreachable",
        TrapCode::MemoryOutOfBounds => "out of bounds memory access",
        TrapCode::TableOutOfBounds => "undefined element",
        TrapCode::IndirectCallToNull => "uninitialized element",
        TrapCode::BadSignature => "indirect call type mismatch",
        TrapCode::IntegerDivisionByZero => "integer divide by zero",
        TrapCode::IntegerOverflow => "integer overflow",
        TrapCode::BadConversionToInteger => "invalid conversion to integer",
        _ => return None,
    })
}

fn is_function(value: &Val) -> bool {
    matches!(value, Val::FuncRef(function) if !function.is_null())
}

fn argument(ty: ValType, random: &mut Rng) -> Val {
    let number = random.i64(..) >> random.u32(..64);
    match ty {
        ValType::I32 => Val::I32(number as i32),
        ValType::I64 => Val::I64(number),
        ValType::F32 => Val::F32(F32::from_float(number as f32 / 8.0)),
        ValType::F64 => Val::F64(F64::from_float(number as f64 / 8.0)),
        _ => Val::default_for_ty(ty),
    }
}

fn list(values: &[Val]) -> String {
    let sign = |is_negative| if is_negative { "-" } else { "" };
    let constant = |value: &Val| match value {
        Val::I32(number) => format!(" (i32.const {number})"),
        Val::I64(number) => format!(" (i64.const {number})"),
        Val::F32(number) if number.to_float().is_nan() => {
            let bits = number.to_bits();
            format!(" (f32.const {}nan:{:#x})", sign(bits >> 31 == 1), bits & ((1 << 23) - 1))
        }
        Val::F64(number) if number.to_float().is_nan() => {
            let bits = number.to_bits();
            format!(" (f64.const {}nan:{:#x})", sign(bits >> 63 == 1), bits & ((1 << 52) - 1))
        }
        Val::F32(number) => format!(" (f32.const {:e})", number.to_float()),
        Val::F64(number) => format!(" (f64.const {:e})", number.to_float()),
        Val::FuncRef(_) => " (ref.null func)".into(),
        _ => " (ref.null extern)".into(),
    };
    values.iter().map(constant).collect()
}
