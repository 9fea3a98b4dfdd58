//! The pipeline.

use std::time::Instant;

use springtail_ir::{CallConv, Error, Function, Value, Verified};

use crate::allocate::{self, Allocator};
use crate::cfg::Cfg;
use crate::emit::{self, Emitter};
use crate::legalise::Legaliser;
use crate::liveness::Liveness;
use crate::select::{Selected, Selector};
use crate::{Compile, CompiledFunction, Emit, Options, Phase, Timings};

/// The steps that give IR, in order. [`Compile::after_pass`] takes these names.
pub const PASSES: &[&str] = &["verify", "legalise"];

/// The compiler for the target `T`.
pub struct Compiler<T: Emit> {
    target: T,
    options: Options,
    timings: Timings,
    legaliser: Legaliser,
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
            legaliser: Legaliser::default(),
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
        let Compiler { target, options, timings, legaliser, cfg, selected, liveness, allocator, emitter } =
            self;
        let (module, machine) = (input.module(), target.machine());
        let signature = module.function_signature(input.id());
        let conv = signature.conv;
        let refuse = |cause: String| Error::new(cause).in_symbol(module.name(input.id()));
        if conv == CallConv::Guest {
            return Err(refuse("`guest` functions cannot be compiled yet".into()));
        }
        let mut clock = options.timings.then(Instant::now);
        let mut end_of = |phase: Phase| {
            if let Some(start) = &mut clock {
                timings.add(phase, std::mem::replace(start, Instant::now()).elapsed());
            }
        };

        let legalised = legaliser.run(input.function(), machine.word);
        let legalised = legalised.map_err(|error| refuse(error.message().into()))?;
        let function = legalised.as_ref().unwrap_or(input.function());
        let origin = |inst: Value| {
            let inst = if legalised.is_some() { legaliser.origin(inst) } else { inst };
            (inst, input.function().position(inst))
        };
        end_of(Phase::Legalise);

        cfg.compute(module, function);
        end_of(Phase::Analyse);

        Selector::run(&*target, module, function, signature, cfg, selected);
        end_of(Phase::Select);

        liveness.compute(function, cfg, &mut selected.selection);
        end_of(Phase::Liveness);

        let few_registers = options.few_registers;
        let context = allocate::Context { machine, function, conv, cfg, liveness, few_registers };
        allocator.run(context, &mut selected.selection).map_err(refuse)?;
        end_of(Phase::Allocate);

        let context = emit::Context {
            module,
            function,
            conv,
            cfg,
            selected,
            allocation: &allocator.allocation,
            origin: &origin,
            has_positions: input.function().has_positions(),
            annotate: options.annotate,
        };
        emitter.run(target, &context, out).map_err(refuse)?;
        end_of(Phase::Emit);
        Ok(())
    }

    fn after_pass(&mut self, input: Verified<'_>, pass: &str) -> Result<Function, Error> {
        match pass {
            "verify" => Ok(input.function().clone()),
            "legalise" => match self.legaliser.run(input.function(), self.target.machine().word) {
                Ok(legalised) => Ok(legalised.unwrap_or_else(|| input.function().clone())),
                Err(error) => Err(Error::new(error.message()).in_symbol(input.module().name(input.id()))),
            },
            _ => Err(Error::new(format!("there is no pass `{pass}`; there are {}", PASSES.join(", ")))),
        }
    }

    fn timings(&self) -> &Timings {
        &self.timings
    }
}
