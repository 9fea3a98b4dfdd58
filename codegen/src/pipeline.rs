//! The pipeline.

use std::borrow::Cow;
use std::time::Instant;

use springtail_ir::{CallConv, Error, Function, Polls, Value, Verified, WordSize};

use crate::allocate::{self, Allocator};
use crate::cfg::Cfg;
use crate::emit::{self, Emitter};
use crate::legalise::Legaliser;
use crate::liveness::Liveness;
use crate::origins::Origins;
use crate::select::{Selected, Selector};
use crate::{Compile, CompiledFunction, Emit, Options, Phase, Timings};

/// The steps that give IR, in order. [`Compile::after_pass`] takes these names.
pub const PASSES: &[&str] = &["verify", "polls", "legalise"];

/// The passes from IR to IR.
#[derive(Default)]
struct Rewrites {
    polls: Polls,
    legaliser: Legaliser,
}

impl Rewrites {
    /// Runs the [`PASSES`] up to `last`.
    fn run<'a>(
        &mut self,
        input: Verified<'a>,
        word: WordSize,
        last: &str,
    ) -> Result<(Cow<'a, Function>, Origins), Error> {
        let Rewrites { polls, legaliser } = self;
        let (module, id) = (input.module(), input.id());
        let refuse = |error: Error| Error::new(error.message()).in_symbol(module.name(id));
        let (mut function, mut origins) = (Cow::Borrowed(input.function()), Origins::default());
        for &pass in PASSES {
            match pass {
                "polls" if module.function_signature(id).conv == CallConv::Guest => {
                    let new = polls.run(&function).map_err(refuse)?;
                    origins.follow(&mut function, new, |inst| polls.origin(inst));
                }
                "legalise" => {
                    let new = legaliser.run(&function, word).map_err(refuse)?;
                    origins.follow(&mut function, new, |inst| legaliser.origin(inst));
                }
                _ => {}
            }
            if pass == last {
                break;
            }
        }
        Ok((function, origins))
    }
}

/// The compiler for the target `T`.
pub struct Compiler<T: Emit> {
    target: T,
    options: Options,
    timings: Timings,
    rewrites: Rewrites,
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
            rewrites: Rewrites::default(),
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
        let Compiler { target, options, timings, rewrites, cfg, selected, liveness, allocator, emitter } =
            self;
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

        let (function, origins) = rewrites.run(input, machine.word, PASSES[PASSES.len() - 1])?;
        let function = &*function;
        let origin = |inst: Value| {
            let inst = origins.of(inst).inst;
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
        if !PASSES.contains(&pass) {
            return Err(Error::new(format!("there is no pass `{pass}`; there are {}", PASSES.join(", "))));
        }
        Ok(self.rewrites.run(input, self.target.machine().word, pass)?.0.into_owned())
    }

    fn timings(&self) -> &Timings {
        &self.timings
    }
}
