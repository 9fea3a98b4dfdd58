//! Properties of generated programs. `docs/random-programs.md` tells how to run more of them.

mod allocation;
mod coverage;
mod fuzz;
mod heap;

use std::ops::Range;
use std::path::Path;
use std::{env, fs};

use quickcheck::{Gen, QuickCheck};
use springtail::{OptLevel, Options, Target};
use springtail_ir::interp::Stop;
use springtail_ir::{BinaryOp, Module, Op, WordSize, text};
use springtail_oracle::{Failure, Family, Findings, Way, options, with_deep_stack};
use springtail_testkit::programs::{End, Plan, Sandbox, reference};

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
    let mut findings = Findings::new(name, family, Path::new(env!("CARGO_TARGET_TMPDIR")));
    for seed in seeds {
        if let Some(failure) = fault(&family.draw(seed).module(), ways) {
            findings.add(seed, failure, ways, &fault);
        }
        if findings.is_full() {
            break;
        }
    }
    assert!(findings.reports().is_empty(), "{}", findings.reports().join("\n"));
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
    if let Some(failure) = with_deep_stack(|| miscompilation(&module, &family.all_ways())) {
        panic!("{}", failure.cause);
    }
}

#[test]
fn compiled_guest_code_agrees_with_the_interpreter() {
    check_compiled(Family::Guest, 30);
}

#[test]
fn a_walk_reaches_main_through_a_call_that_is_inlined_there() {
    let source = "import fn c @collect(word)
        fn c @inner() {\n call @collect(exitframe)\n ret\n }
        fn c @small() {\n call @inner()\n ret\n }
        export fn c @main() -> i32 {\n call @small()\n ret 0\n }";
    let module = text::parse(source, "inlined.sir").unwrap();
    let failure = with_deep_stack(|| springtail_oracle::miscompilation(&module, &Family::Native.all_ways()));
    assert_eq!(failure.unwrap().map(|failure| failure.cause), None);
}

#[test]
fn greedy_inlining_changes_many_programs() {
    let greedy = Family::Guest.ways()[3];
    let mut usual = greedy;
    usual.options.greedy_inlining = false;
    let is_changed = |&seed: &u64| {
        let module = Family::Guest.draw(seed).module();
        let object = |way: Way| springtail::write_object(&module, &way.target, way.options).unwrap();
        object(greedy) != object(usual)
    };
    let changed = (0..40).filter(is_changed).count();
    assert!(changed >= 4, "only {changed} of 40");
}

#[test]
fn an_import_stops_the_interpreter_though_a_yield_is_due() {
    let source = "import fn c @springtail_yield()
        import fn c @stop(i32, f64) nogc noreturn
        fn c @f() {\n call @springtail_yield()\n call @stop(1, 1.0)\n trap 7\n }
        fn guest @main(%x: word, %r: ref) -> word, ref {\n call @f()\n ret %x, %r\n }";
    let module = text::parse(source, "stop.sir").unwrap();
    assert_eq!(reference(&module, WordSize::HOST).unwrap().end, End::Stopped);
}

#[test]
#[cfg(unix)]
fn a_campaign_counts_every_seed_and_finds_a_fault_in_any() {
    // A worker would wait for ever on a lock that another test held at the fork.
    crate::platform::in_own_process(run_small_campaigns);
}

#[cfg(unix)]
fn run_small_campaigns() {
    use springtail_oracle::campaign::{Tally, run};
    let folder = tempfile::tempdir().unwrap();
    let tally = |family: Family, seeds, ways: fn(Family, u64) -> [Way; 2]| {
        with_deep_stack(|| run(family, seeds, ways, &mut Findings::new("campaign", family, folder.path())))
    };
    let usual = |family: Family, seed| family.pair_of_ways(seed as usize);
    for family in Family::ALL {
        assert_eq!(tally(family, 100..103, usual), Tally { agreed: 3, failed: 0, skipped: 0 });
    }
    let no_room_for_one = |family: Family, seed| {
        let mut ways = family.pair_of_ways(0);
        ways[1].options.jit_capacity = Some(if seed == 101 { 1 } else { 1 << 20 });
        ways
    };
    assert_eq!(tally(Family::Native, 100..103, no_room_for_one), Tally { agreed: 2, failed: 1, skipped: 0 });
    let file = folder.path().join(format!("campaign-native-{}-101.sir", env::consts::ARCH));
    assert!(fs::read_to_string(file).unwrap().contains("; Refused: "));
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
