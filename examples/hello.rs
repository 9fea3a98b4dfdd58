//! Builds a tail-recursive function, compiles it into this process and runs it.
//!
//! ```text
//! cargo run --example hello
//! ```

use springtail::ir::{CallConv, FuncId, Linkage, Module, Signature, Type};
use springtail::{Error, Jit, Options};

/// `sum(n, total) = if n == 0 then total else sum(n - 1, total + n)`, in constant stack.
fn define_sum(module: &mut Module) -> Result<FuncId, Error> {
    let signature = Signature::new(CallConv::Tail, &[Type::I64, Type::I64], &[Type::I64]);
    let sum = module.declare_function("sum", Linkage::Local, signature)?;
    let mut b = module.build_function(sum)?;
    let (n, total) = (b.param(0), b.param(1));
    let (done, more) = (b.block(&[]), b.block(&[]));
    let (zero, one) = (b.i64(0), b.i64(1));
    let is_zero = b.eq(n, zero);
    b.branch(is_zero, done, &[], more, &[]);

    b.switch_to(done);
    b.ret(&[total]);

    b.switch_to(more);
    let args = [b.sub(n, one), b.add(total, n)];
    b.tail_call(sum, &args);
    b.finish()?;
    Ok(sum)
}

/// `triangle(n) = sum(n, 0)`, in the C convention so that Rust can call it.
fn define_triangle(module: &mut Module, sum: FuncId) -> Result<(), Error> {
    let signature = Signature::new(CallConv::C, &[Type::I64], &[Type::I64]);
    let triangle = module.declare_function("triangle", Linkage::Export, signature)?;
    let mut b = module.build_function(triangle)?;
    let args = [b.param(0), b.i64(0)];
    let results = b.call(sum, &args).to_vec();
    b.ret(&results);
    Ok(b.finish()?)
}

fn main() -> Result<(), Error> {
    let mut module = Module::new();
    let sum = define_sum(&mut module)?;
    define_triangle(&mut module, sum)?;

    let mut jit = Jit::new(module, Options::default())?;
    jit.finalize()?;
    let triangle = jit.function::<unsafe extern "C" fn(i64) -> i64>("triangle")?;
    // SAFETY: the code touches no memory, and the JIT is alive.
    println!("1 + 2 + ... + 100000000 = {}", unsafe { triangle(100_000_000) });
    Ok(())
}
