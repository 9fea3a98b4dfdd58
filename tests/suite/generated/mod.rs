//! Properties of generated programs. `docs/random-programs.md` tells how to run more of them.

mod allocation;
mod coverage;
mod fuzz;
mod heap;

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;
use std::{env, fs};

use quickcheck::{Gen, QuickCheck};
use springtail::{OptLevel, Options, Target};
use springtail_ir::interp::Stop;
use springtail_ir::{BinaryOp, Module, Op, WordSize, text};
use springtail_oracle::{Failure, Family, Way, options, shrink, with_deep_stack};
use springtail_testkit::programs::{Plan, Sandbox, reference};

/// The most failures that one run shrinks.
const MOST_FAILURES: usize = 5;

/// The seeds to try: `usual` of them from 0, unless the environment says otherwise.
pub fn seeds(usual: u64) -> Range<u64> {
    let number =
        |name| env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")));
    let first: u64 = number("SPRINGTAIL_SEED").unwrap_or(0);
    first..first + number("SPRINGTAIL_PROGRAMS").unwrap_or(usual)
}

/// Checks a property of some programs, and shrinks those that fail into files.
fn check<W>(
    name: &str,
    family: Family,
    seeds: Range<u64>,
    ways: &[W],
    fault: impl Fn(&Module, &[W]) -> Option<Failure>,
) {
    let (mut failures, mut seen) = (Vec::new(), HashSet::new());
    for seed in seeds {
        let plan = family.draw(seed);
        let Some(failure) = fault(&plan.module(), ways) else { continue };
        eprintln!("SPRINGTAIL_SEED={seed} fails: {}", failure.cause);
        // One panic or refusal often stops many programs, with the same last line.
        if !seen.insert(failure.cause.lines().last().map(str::to_owned)) {
            continue;
        }
        let source = format!("; From seed {seed}.\n{}", shrink(plan, failure, ways, &fault));
        let file = format!("{name}-{}-{}-{seed}.sir", family.name(), env::consts::ARCH);
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(file);
        fs::write(&path, &source).unwrap();
        failures.push(format!("SPRINGTAIL_SEED={seed} shrinks to {}:\n{source}", path.display()));
        if failures.len() == MOST_FAILURES {
            break;
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// A program that is too costly passes.
fn miscompilation(module: &Module, ways: &[Way]) -> Option<Failure> {
    springtail_oracle::miscompilation(module, ways).ok().flatten()
}

fn check_compiled(family: Family, usual_count: u64) {
    with_deep_stack(|| check("compiled", family, seeds(usual_count), &family.ways(), miscompilation));
}

#[test]
fn compiled_code_agrees_with_the_interpreter() {
    let Ok(path) = env::var("SPRINGTAIL_REPLAY") else { return check_compiled(Family::Native, 60) };
    let module = text::parse(&fs::read_to_string(&path).unwrap(), &path).unwrap();
    let family = if module.policy().is_some() { Family::Heap } else { Family::Guest };
    if let Some(failure) = with_deep_stack(|| miscompilation(&module, &family.ways())) {
        panic!("{}", failure.cause);
    }
}

#[test]
fn compiled_guest_code_agrees_with_the_interpreter() {
    check_compiled(Family::Guest, 30);
}

/// The first way in which the compiler does not accept a program.
fn refusal(module: &Module, ways: &[(Target, Options)]) -> Option<Failure> {
    ways.iter().enumerate().find_map(|(index, &(target, options))| {
        let way = format!(
            "for {target} at {:?}{}",
            options.level,
            if options.few_registers { " with few registers" } else { "" }
        );
        let write = std::panic::AssertUnwindSafe(|| springtail::write_object(module, &target, options));
        let cause = match std::panic::catch_unwind(write) {
            Ok(result) => format!("Refused: {way}, {}", result.err()?),
            Err(_) => format!("Panicked: {way}"),
        };
        Some(Failure { way: index, cause })
    })
}

/// Code for another processor cannot run here, but the compiler must accept every program.
#[test]
fn every_target_compiles_every_program() {
    let targets = Target::all().into_iter().filter(|target| target.arch() != Target::host().arch());
    let mut ways: Vec<_> = targets.map(|target| (target, options(OptLevel::O0, false))).collect();
    check("cross", Family::Native, seeds(8), &ways, refusal);
    ways.retain(|(target, _)| !(target.arch() == springtail::Arch::Arm64 && target.system().is_windows()));
    [Family::Guest, Family::Heap]
        .into_iter()
        .for_each(|family| check("cross", family, seeds(4), &ways, refusal));
}

#[test]
fn text_round_trips() {
    let fault = |module: &Module, _: &[()]| {
        let source = text::print(module);
        let fault = match text::parse(&source, "generated.sir") {
            Err(diagnostics) => format!("Unreadable: {diagnostics:?}"),
            Ok(again) if text::print(&again) != source => "Reprinted: the text differs".into(),
            // An instruction with no position gets that of its line, which a trace would show.
            Ok(_) if module.lookup("springtail_trace_line").is_some() => return None,
            Ok(again) if reference(&again, WordSize::HOST).ok() != reference(module, WordSize::HOST).ok() => {
                "Changed: the outcome differs".into()
            }
            Ok(_) => return None,
        };
        Some(Failure { way: 0, cause: fault })
    };
    Family::ALL.into_iter().for_each(|family| check("text", family, seeds(12), &[()], fault));
}

/// This tests the generator: the other properties mean nothing without it.
#[test]
fn programs_are_valid_and_owe_nothing_to_addresses() {
    fn holds(plan: Plan) -> bool {
        let module = plan.module();
        [WordSize::Bits32, WordSize::Bits64].into_iter().all(|word| {
            match [0, 77].map(|layout| Sandbox::new(&module, word, layout).run_main()) {
                [Ok(first), Ok(second)] => first == second,
                [Err(Stop::Exhausted(_)), _] => true,
                [Err(stop), _] | [_, Err(stop)] => {
                    eprintln!("{stop}");
                    false
                }
            }
        })
    }
    let seeds = seeds(25);
    let (source, count) = (Gen::from_size_and_seed(100, seeds.start), seeds.end - seeds.start);
    QuickCheck::new().rng(source).tests(count).max_tests(count).quickcheck(holds as fn(Plan) -> bool);
}

#[test]
fn a_failure_shrinks_to_a_few_instructions() {
    let has_fault = |plan: &Plan| {
        let module = plan.module();
        assert_eq!(module.verify(), Ok(()));
        module
            .functions()
            .any(|(_, body)| body.insts().iter().any(|inst| inst.op == Op::Binary(BinaryOp::UMulHigh)))
    };
    let size = |plan: &Plan| plan.module().functions().map(|(_, body)| body.insts().len()).sum::<usize>();
    let plan = (0..).map(Plan::from_seed).find(|plan| size(plan) > 500 && has_fault(plan)).unwrap();
    let small = plan.minimise(has_fault);
    assert!(has_fault(&small) && size(&small) < 25, "{}", text::print(&small.module()));
}
