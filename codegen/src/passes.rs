//! The start of the pipeline: the passes from IR to IR.

use std::borrow::Cow;

use springtail_ir::{CallConv, Error, Function, Polls, Verified, Verifier, WordSize};

use crate::expand::Expander;
use crate::legalise::Legaliser;
use crate::optimise::{Optimiser, Plan, Promoter};
use crate::origins::Origins;
use crate::{OptLevel, Options, Phase};

/// The steps that give IR, in order. [`Compile::after_pass`](crate::Compile::after_pass) takes these names.
pub const PASSES: &[&str] =
    &["verify", "polls", "promote", "simplify", "repromote", "expand", "resimplify", "legalise"];

/// The passes, with their memory from one function to the next.
#[derive(Debug, Default)]
pub(crate) struct Passes {
    polls: Polls,
    promoter: Promoter,
    optimiser: Optimiser,
    expander: Expander,
    legaliser: Legaliser,
    verifier: Verifier,
}

impl Passes {
    /// Runs all that apply, or those up to `last`.
    pub fn run<'a>(
        &mut self,
        input: Verified<'a>,
        word: WordSize,
        options: &Options,
        last: Option<&str>,
        end_of: &mut impl FnMut(Phase),
    ) -> Result<(Cow<'a, Function>, Origins), Error> {
        let Passes { polls, promoter, optimiser, expander, legaliser, verifier } = self;
        let (module, id, optimises) = (input.module(), input.id(), options.level == OptLevel::O2);
        let (mut function, mut origins) = (Cow::Borrowed(input.function()), Origins::default());
        // The policy's functions, once the function calls them.
        let mut forced = Vec::new();
        for &pass in PASSES {
            let refuse = |error: Error| error.of_pass(pass).in_symbol(module.name(id));
            // Inlining gives the optimiser more to do: slots whose address it passed, and choices to skip.
            let is_due = !pass.starts_with("re") || !origins.inlined.is_empty();
            match pass {
                "polls" if module.function_signature(id).conv == CallConv::Guest => {
                    let new = polls.run(&function).map_err(refuse)?;
                    origins.follow(&mut function, new, |inst| polls.origin(inst));
                }
                "promote" | "repromote" if optimises && is_due => {
                    let new = promoter.run(&function, word).map_err(refuse)?;
                    origins.follow(&mut function, new, |inst| promoter.origin(inst));
                }
                "expand" => {
                    let new = expander.run(module, &function, word).map_err(refuse)?;
                    if let (Some(_), Some(policy)) = (&new, module.policy()) {
                        forced.extend(policy.functions().map(|(_, id)| id));
                    }
                    origins.follow(&mut function, new, |inst| expander.origin(inst));
                }
                "simplify" | "resimplify" if optimises && is_due || !forced.is_empty() => {
                    let (inlines, is_greedy) = (pass == "simplify", options.greedy_inlining);
                    let plan = Plan { is_thorough: optimises, inlines, is_greedy, forced: &forced };
                    function = Cow::Owned(
                        optimiser.run(module, id, &function, &mut origins, word, plan).map_err(refuse)?,
                    );
                }
                "legalise" => {
                    end_of(Phase::Optimise);
                    let new = legaliser.run(&function, word).map_err(refuse)?;
                    origins.follow(&mut function, new, |inst| legaliser.origin(inst));
                    end_of(Phase::Legalise);
                }
                _ => {}
            }
            // Signatures keep their `i64`s, so legalised code does not verify.
            if options.verify_passes && pass != "legalise" && matches!(function, Cow::Owned(_)) {
                verifier.verify_output(module, id, &function).map_err(|error| error.of_pass(pass))?;
            }
            if Some(pass) == last {
                break;
            }
        }
        Ok((function, origins))
    }
}
