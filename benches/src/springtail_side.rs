//! Springtail, measured in the same way as the peer.

use anyhow::Result;
use springtail::{Options, Target};
use springtail_codegen::{Compile, CompiledFunction};
use springtail_ir::{Module, Verified, Verifier};

use crate::measure::{Compilation, Stopwatch, peak_heap};

/// Compiles every function with one compiler. Each is verified just before, on a clock of its own.
pub fn compile(compiler: &mut dyn Compile, module: &Module) -> Result<Compilation> {
    let (mut verifier, mut compiled, mut code) =
        (Verifier::default(), CompiledFunction::default(), Vec::new());
    let (mut compilation, mut stopwatch) = (Compilation::default(), Stopwatch::start());
    for (id, _) in module.functions() {
        let function = verifier.verify(module, id)?;
        compilation.preparing += stopwatch.lap();
        compile_function(compiler, function, &mut compiled)?;
        code.extend_from_slice(&compiled.bytes);
        compilation.compiling += stopwatch.lap();
    }
    Ok(Compilation { code_size: code.len(), ..compilation })
}

/// The most heap that a new compiler needs for any one function.
pub fn peak_memory(target: &Target, options: Options, module: &Module) -> Result<usize> {
    let mut verifier = Verifier::default();
    module.functions().try_fold(0, |most, (id, _)| {
        let function = verifier.verify(module, id)?;
        let work =
            || compile_function(&mut *target.compiler(options), function, &mut CompiledFunction::default());
        Ok(most.max(peak_heap(work)?))
    })
}

/// Out of line, so that callgrind's `--toggle-collect` can name it.
#[inline(never)]
fn compile_function(
    compiler: &mut dyn Compile,
    function: Verified,
    out: &mut CompiledFunction,
) -> Result<()> {
    Ok(compiler.compile(function, out)?)
}
