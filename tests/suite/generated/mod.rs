//! Properties of generated programs. `docs/random-programs.md` tells how to run more of them.

mod allocation;
#[cfg_attr(unix, path = "fork.rs")]
#[cfg_attr(windows, path = "thread.rs")]
mod apart;
mod coverage;
mod guest;
mod heap;
pub mod native;

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;
use std::{env, fs, thread};

use guest::Harassment;
use quickcheck::{Gen, QuickCheck};
use springtail::{OptLevel, Options, Target};
use springtail_ir::interp::Stop;
use springtail_ir::{BinaryOp, Module, Op, WordSize, text};
use springtail_testkit::programs::{Plan, Sandbox, reference};

use crate::ir_files::options;

/// The most failures that one run shrinks.
const MOST_FAILURES: usize = 5;

/// The seeds to try: `usual` of them from 0, unless the environment says otherwise.
pub fn seeds(usual: u64) -> Range<u64> {
    let number =
        |name| env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")));
    let first: u64 = number("SPRINGTAIL_SEED").unwrap_or(0);
    first..first + number("SPRINGTAIL_PROGRAMS").unwrap_or(usual)
}

/// A kind of program: its name, and how to draw one.
type Family = (&'static str, fn(u64) -> Plan);

const NATIVE: Family = ("native", Plan::from_seed);
const GUEST: Family = ("guest", Plan::guest_from_seed);
const HEAP: Family = ("heap", Plan::heap_from_seed);

/// Checks a property of some programs, and shrinks those that fail into files. `fault` says what is wrong
/// with a program in one of `ways`, starting with the kind of fault as a word, which shrinking keeps.
fn check<W>(
    name: &str,
    (family, draw): Family,
    seeds: Range<u64>,
    ways: &[W],
    fault: impl Fn(&Module, &[W]) -> Option<(usize, String)>,
) {
    let kind = |fault: &str| fault.split(':').next().map(str::to_owned);
    let (mut failures, mut seen) = (Vec::new(), HashSet::new());
    for seed in seeds {
        let plan = draw(seed);
        let Some((way, mut cause)) = fault(&plan.module(), ways) else { continue };
        eprintln!("SPRINGTAIL_SEED={seed} fails: {cause}");
        // One panic or refusal often stops many programs, with the same last line.
        if !seen.insert(cause.lines().last().map(str::to_owned)) {
            continue;
        }
        let plan = plan.minimise(|plan| {
            let found =
                fault(&plan.module(), &ways[way..=way]).filter(|(_, found)| kind(found) == kind(&cause));
            found.map(|(_, found)| cause = found).is_some()
        });
        let path = Path::new(env!("CARGO_TARGET_TMPDIR"))
            .join(format!("{name}-{family}-{}-{seed}.sir", env::consts::ARCH));
        let comment: String = cause.lines().map(|line| format!("; {line}\n")).collect();
        let source = format!("; From seed {seed}.\n{comment}\n{}", text::print(&plan.module()));
        fs::write(&path, &source).unwrap();
        failures.push(format!("SPRINGTAIL_SEED={seed} shrinks to {}:\n{source}", path.display()));
        if failures.len() == MOST_FAILURES {
            break;
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// A way to compile for this process, and to run `guest` code.
type Way = (&'static str, Target, Options, Harassment);

fn ways() -> Vec<Way> {
    let way = |name, target, level, few_registers, [moves_stacks, collects_at_polls]: [bool; 2]| {
        let mut options = options(level, few_registers);
        options.jit_capacity = Some(16 << 20);
        (name, target, options, Harassment { moves_stacks, collects_at_polls })
    };
    vec![
        way("-O0", Target::native(), OptLevel::O0, false, [false, false]),
        way(
            "-O0 with few registers, for the baseline processor",
            Target::host(),
            OptLevel::O0,
            true,
            [true, false],
        ),
        way("-O2 for the baseline processor", Target::host(), OptLevel::O2, false, [true, true]),
        way("-O2 with few registers", Target::native(), OptLevel::O2, true, [false, true]),
    ]
}

fn miscompilation(module: &Module, ways: &[Way]) -> Option<(usize, String)> {
    let expected = match reference(module, WordSize::HOST) {
        Ok(outcome) => outcome.to_string(),
        Err(Stop::Exhausted(_)) => return None,
        Err(stop) => return Some((0, format!("Invalid: {stop}"))),
    };
    ways.iter().enumerate().find_map(|(index, &(name, target, options, harassment))| {
        let actual = native::outcome(module, &target, options, harassment);
        let kind = actual.split_once(':').map_or("Differs", |(kind, _)| kind);
        (actual != expected).then(|| {
            (
                index,
                format!("{kind}: at {name}, {harassment:?}\ninterpreted: {expected}\ncompiled:    {actual}"),
            )
        })
    })
}

/// Generated frames can be large, and a forked child keeps the stack of the thread that made it.
fn with_deep_stack(test: impl FnOnce() + Send + 'static) {
    let outcome = thread::Builder::new().stack_size(32 << 20).spawn(test).unwrap().join();
    outcome.unwrap_or_else(|payload| std::panic::resume_unwind(payload));
}

#[test]
fn compiled_code_agrees_with_the_interpreter() {
    with_deep_stack(|| match env::var("SPRINGTAIL_REPLAY") {
        Ok(path) => {
            let module = text::parse(&fs::read_to_string(&path).unwrap(), &path).unwrap();
            if let Some((_, cause)) = miscompilation(&module, &ways()) {
                panic!("{cause}");
            }
        }
        Err(_) => check("compiled", NATIVE, seeds(60), &ways(), miscompilation),
    });
}

#[test]
fn compiled_guest_code_agrees_with_the_interpreter() {
    with_deep_stack(|| check("compiled", GUEST, seeds(30), &ways(), miscompilation));
}

/// The first way in which the compiler does not accept a program.
fn refusal(module: &Module, ways: &[(Target, Options)]) -> Option<(usize, String)> {
    ways.iter().enumerate().find_map(|(index, &(target, options))| {
        let way = format!(
            "for {target} at {:?}{}",
            options.level,
            if options.few_registers { " with few registers" } else { "" }
        );
        let write = std::panic::AssertUnwindSafe(|| springtail::write_object(module, &target, options));
        match std::panic::catch_unwind(write) {
            Ok(result) => result.err().map(|error| (index, format!("Refused: {way}, {error}"))),
            Err(_) => Some((index, format!("Panicked: {way}"))),
        }
    })
}

/// Code for another processor cannot run here, but the compiler must accept every program.
#[test]
fn every_target_compiles_every_program() {
    let targets = Target::all().into_iter().filter(|target| target.arch() != Target::host().arch());
    let mut ways: Vec<_> = targets.map(|target| (target, options(OptLevel::O0, false))).collect();
    check("cross", NATIVE, seeds(8), &ways, refusal);
    ways.retain(|(target, _)| !(target.arch() == springtail::Arch::Arm64 && target.system().is_windows()));
    [GUEST, HEAP].into_iter().for_each(|family| check("cross", family, seeds(4), &ways, refusal));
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
        Some((0, fault))
    };
    [NATIVE, GUEST, HEAP].into_iter().for_each(|family| check("text", family, seeds(12), &[()], fault));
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
