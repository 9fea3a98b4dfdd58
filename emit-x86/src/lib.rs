//! Springtail's x86-64 and x86-32 targets.

#![forbid(unsafe_code)]

use springtail_codegen::{Compile, CompiledFunction, Options, Timings};
use springtail_ir::{Error, Verified, WordSize};

/// The instructions that code may use beyond the baseline of SSE4.2 and POPCNT.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// BMI1 and BMI2.
    pub bmi: bool,
    /// LZCNT.
    pub lzcnt: bool,
    /// AVX.
    pub avx: bool,
}

/// A compiler for x86-64 or x86-32.
pub fn compiler(_word: WordSize, _features: Features, _options: Options) -> Box<dyn Compile> {
    Box::new(Unfinished(Timings::default()))
}

struct Unfinished(Timings);

impl Compile for Unfinished {
    fn compile(&mut self, _: Verified<'_>, _: &mut CompiledFunction) -> Result<(), Error> {
        Err(Error::new("the x86 emitter is not written yet"))
    }

    fn after_pass(&mut self, f: Verified<'_>, _: &str) -> Result<springtail_ir::Function, Error> {
        Ok(f.function().clone())
    }

    fn timings(&self) -> &Timings {
        &self.0
    }
}
