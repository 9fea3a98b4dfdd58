//! Compiles a function again, with long calls, if it is too large for short ones.
//!
//! A `bl` reaches 128 MiB. For a callee further away the linker adds a veneer, but only between functions,
//! and from deep inside a huge function even that is out of reach. The size is not known until the end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use springtail_codegen::{Compile, CompiledFunction, Compiler, Options, RelocationKind, System, Timings};
use springtail_ir::{Error, Function, Verified};

use crate::Arm64;
use crate::emit::Pool;
use crate::registers::machine;

/// The largest function that keeps its short calls. With a 12-byte veneer for every instruction in it, the
/// last veneer is still in reach of the first call.
const MOST_WITH_SHORT_CALLS: usize = 32 << 20;

pub struct Driver {
    compiler: Compiler<Arm64>,
    /// Shared with the target, which the compiler owns.
    has_long_calls: Arc<AtomicBool>,
}

impl Driver {
    pub fn new(system: System, options: Options) -> Driver {
        let target = Arm64 {
            machine: machine(system),
            thread_access: options.thread_access,
            pool: Pool::default(),
            has_long_calls: Arc::default(),
        };
        Driver { has_long_calls: target.has_long_calls.clone(), compiler: Compiler::new(target, options) }
    }
}

impl Compile for Driver {
    fn compile(&mut self, function: Verified<'_>, out: &mut CompiledFunction) -> Result<(), Error> {
        self.compiler.compile(function, out)?;
        let has_short_calls = || out.relocations.iter().any(|it| it.kind == RelocationKind::Branch26);
        if out.bytes.len() <= MOST_WITH_SHORT_CALLS || !has_short_calls() {
            return Ok(());
        }
        self.has_long_calls.store(true, Ordering::Relaxed);
        let outcome = self.compiler.compile(function, out);
        self.has_long_calls.store(false, Ordering::Relaxed);
        outcome
    }

    fn after_pass(&mut self, function: Verified<'_>, pass: &str) -> Result<Function, Error> {
        self.compiler.after_pass(function, pass)
    }

    fn timings(&self) -> &Timings {
        self.compiler.timings()
    }
}
