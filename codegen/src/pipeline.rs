//! The pipeline.

use std::time::Instant;

use springtail_ir::{CallConv, Error, Function, Verified};

use crate::allocate::{self, Allocator};
use crate::cfg::Cfg;
use crate::check::check;
use crate::emit::{self, Emitter};
use crate::liveness::Liveness;
use crate::origins::Source;
use crate::passes::{PASSES, Passes};
use crate::select::{Selected, Selector};
use crate::{Compile, CompiledFunction, Emit, Options, Phase, Timings};

/// Whether this build has the allocation checker. Without it, [`Options::check_allocation`] is refused.
pub const HAS_CHECKER: bool = cfg!(any(feature = "self-check", debug_assertions, test));

/// The compiler for the target `T`.
pub struct Compiler<T: Emit> {
    target: T,
    options: Options,
    timings: Timings,
    passes: Passes,
    cfg: Cfg,
    selected: Selected<T::Form>,
    liveness: Liveness,
    allocator: Allocator,
    emitter: Emitter<T::Span>,
}

impl<T: Emit> Compiler<T> {
    /// A compiler that has no scratch memory yet.
    pub fn new(target: T, options: Options) -> Self {
        Compiler {
            target,
            options,
            timings: Timings::default(),
            passes: Passes::default(),
            cfg: Cfg::default(),
            selected: Selected::default(),
            liveness: Liveness::default(),
            allocator: Allocator::default(),
            emitter: Emitter::default(),
        }
    }
}

impl<T: Emit> Compile for Compiler<T> {
    fn compile(&mut self, input: Verified<'_>, out: &mut CompiledFunction) -> Result<(), Error> {
        let Compiler { target, options, timings, passes, cfg, selected, liveness, allocator, emitter } = self;
        let (module, machine) = (input.module(), target.machine());
        let signature = module.function_signature(input.id());
        let conv = signature.conv;
        let refuse = |cause: String| Error::new(cause).in_symbol(module.name(input.id()));
        if conv == CallConv::Guest && machine.guest.is_none() {
            return Err(refuse("this target has no `guest` convention".into()));
        }
        let mut clock = options.timings.then(Instant::now);
        let mut end_of = |phase: Phase| {
            if let Some(start) = &mut clock {
                timings.add(phase, std::mem::replace(start, Instant::now()).elapsed());
            }
        };

        let (function, origins) = passes.run(input, machine.word, options, None, &mut end_of)?;
        let function = &*function;

        cfg.compute(module, function);
        end_of(Phase::Analyse);

        selected.patches_guards = options.patch_guards;
        Selector::run(&*target, module, function, signature, cfg, options.level, selected);
        end_of(Phase::Select);

        liveness.compute(function, cfg, &mut selected.selection, options.few_registers).map_err(refuse)?;
        end_of(Phase::Liveness);

        let few_registers = options.few_registers;
        let context = allocate::Context { machine, function, conv, cfg, liveness, few_registers };
        allocator.run(context, &mut selected.selection).map_err(refuse)?;
        end_of(Phase::Allocate);
        #[cfg(test)]
        crate::check::tests::tamper(&mut selected.selection, &mut allocator.allocation);

        let context = emit::Context {
            module,
            function,
            conv,
            cfg,
            selected,
            allocation: &allocator.allocation,
            source: Source { module, function: input.function(), origins: &origins },
            has_positions: input.function().has_positions() || !origins.inlined.is_empty(),
            annotate: options.annotate,
        };
        emitter.run(target, &context, out).map_err(refuse)?;
        end_of(Phase::Emit);

        if options.check_allocation {
            if !HAS_CHECKER {
                return Err(Error::new("`check_allocation` needs the Cargo feature `self-check`"));
            }
            let checked = check(machine, &context, allocator, emitter.sites(), out);
            checked.map_err(|error| error.in_symbol(module.name(input.id())))?;
            end_of(Phase::Check);
        }
        Ok(())
    }

    fn after_pass(&mut self, input: Verified<'_>, pass: &str) -> Result<Function, Error> {
        if !PASSES.contains(&pass) {
            return Err(Error::new(format!("there is no pass `{pass}`; there are {}", PASSES.join(", "))));
        }
        let word = self.target.machine().word;
        Ok(self.passes.run(input, word, &self.options, Some(pass), &mut |_| {})?.0.into_owned())
    }

    fn timings(&self) -> &Timings {
        &self.timings
    }
}
