//! From starting to build a small function to having its result, in a JIT that is already running.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use springtail::ir::{CallConv, Linkage, Module, Signature, Type};
use springtail::{Jit, Options};

/// The time on the wall for each of `count` functions, from the least to the greatest.
pub fn measure(options: Options, count: u32) -> Result<Vec<Duration>> {
    let mut jit = Jit::new(Module::new(), options)?;
    let mut times = Vec::new();
    for number in 0..=i64::from(count) {
        let name = format!("f{number}");
        let start = Instant::now();
        define(jit.module_mut(), &name, number)?;
        jit.finalize()?;
        let function = jit.function::<unsafe extern "C" fn(i64, i64) -> i64>(&name)?;
        // SAFETY: the function only does arithmetic, and the JIT outlives the call.
        let result = unsafe { function(1000, 7) };
        // The first function is what gets the JIT running.
        times.extend((number > 0).then(|| start.elapsed()));
        ensure!(result == expected(1000, 7, number), "{name} gave {result}");
    }
    times.sort();
    Ok(times)
}

/// Nine operations and a return.
fn define(module: &mut Module, name: &str, number: i64) -> Result<()> {
    let signature = Signature::new(CallConv::C, &[Type::I64; 2], &[Type::I64]);
    let id = module.declare_function(name, Linkage::Export, signature)?;
    let mut b = module.build_function(id)?;
    let (x, y, number, three) = (b.param(0), b.param(1), b.i64(number), b.i64(3));
    let (sum, difference) = (b.add(x, number), b.sub(x, y));
    let (product, shifted) = (b.mul(sum, y), b.shl(difference, three));
    let (mixed, is_less) = (b.xor(product, shifted), b.slt(product, shifted));
    let (chosen, masked) = (b.select(is_less, sum, mixed), b.and(mixed, x));
    let result = b.add(chosen, masked);
    b.ret(&[result]);
    Ok(b.finish()?)
}

fn expected(x: i64, y: i64, number: i64) -> i64 {
    let (product, shifted) = ((x + number) * y, (x - y) << 3);
    let mixed = product ^ shifted;
    (if product < shifted { x + number } else { mixed }) + (mixed & x)
}
