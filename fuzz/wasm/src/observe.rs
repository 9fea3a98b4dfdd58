//! Gives a module an export by which a script can see all its state.

use std::fmt::Write;

use anyhow::{Context, Result};
use wasmparser::{ValType, Validator};

use crate::generate::{FUEL, Wasm};

/// The export. It gives a digest of the globals and the memory, and renews the fuel.
pub const STATE: &str = "the state";

/// Mixes the `i64` on the stack into `$digest`.
const MIX: &str =
    "local.get $digest i64.const 5 i64.rotl i64.xor i64.const 0x100000001b3 i64.mul local.set $digest";

/// The text of the module, with [`STATE`].
pub fn text(wasm: &Wasm) -> Result<String> {
    let types = Validator::new().validate_all(&wasm.bytes)?;
    let types = types.as_ref();
    let mut printer = wasmprinter::Config::new();
    let mut printed = String::new();
    printer.indent_text("").print(&wasm.bytes, &mut wasmprinter::PrintFmtWrite(&mut printed))?;
    let mut text = printed.trim_end().strip_suffix(')').context("the module is not closed")?.to_owned();

    writeln!(text, "(func (export {STATE:?}) (result i64) (local $digest i64) (local $at i32)")?;
    for index in 0..types.global_count() {
        let widen = match types.global_at(index).content_type {
            ValType::I32 => "i64.extend_i32_u",
            ValType::I64 => "",
            ValType::F32 => "i32.reinterpret_f32 i64.extend_i32_u",
            ValType::F64 => "i64.reinterpret_f64",
            _ => "ref.is_null i64.extend_i32_u",
        };
        writeln!(text, "global.get {index} {widen} {MIX}")?;
    }
    if types.memory_count() > 0 {
        writeln!(text, "memory.size i32.const 16 i32.shl local.tee $at i64.extend_i32_u {MIX}")?;
        writeln!(text, "block loop local.get $at i32.eqz br_if 1")?;
        writeln!(text, "local.get $at i32.const 8 i32.sub local.tee $at i64.load {MIX} br 0 end end")?;
    }
    if let Some(global) = wasm.fuel {
        writeln!(text, "i32.const {FUEL} global.set {global}")?;
    }
    Ok(text + "local.get $digest))\n")
}
