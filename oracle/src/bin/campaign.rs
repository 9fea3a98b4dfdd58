//! Compares many generated programs with the interpreter. See `docs/fuzzing.md`.

use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use springtail_oracle::{Family, miscompilation, shrink, with_deep_stack};

const USAGE: &str = "usage: campaign native|guest|heap FIRST_SEED COUNT";

/// The most failures that one run shrinks.
const MOST_FAILURES: u64 = 5;

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let Some((family, first, count)) = read(&arguments) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let start = Instant::now();
    let Tally { agreed, failed, skipped } = with_deep_stack(|| run(family, first, count));
    println!(
        "{} {} from seed {first}: {agreed} agreed, {failed} failed, {skipped} too costly, in {:.0} s",
        env::consts::ARCH,
        family.name(),
        start.elapsed().as_secs_f64()
    );
    ExitCode::from(u8::from(failed > 0))
}

fn read(arguments: &[String]) -> Option<(Family, u64, u64)> {
    let [family, first, count] = arguments else { return None };
    let family = Family::ALL.into_iter().find(|known| known.name() == family)?;
    Some((family, first.parse().ok()?, count.parse().ok()?))
}

#[derive(Default)]
struct Tally {
    agreed: u64,
    failed: u64,
    skipped: u64,
}

/// Compares the programs of `count` seeds, each once at each level. Seeds take turns at the four pairs of ways.
fn run(family: Family, first: u64, count: u64) -> Tally {
    let mut tally = Tally::default();
    for seed in first..first.saturating_add(count) {
        if tally.failed == MOST_FAILURES {
            break;
        }
        let (plan, ways) = (family.draw(seed), family.pair_of_ways(seed as usize));
        match miscompilation(&plan.module(), &ways) {
            Err(_) => tally.skipped += 1,
            Ok(None) => tally.agreed += 1,
            Ok(Some(failure)) => {
                tally.failed += 1;
                let path = format!("{}-{}-{seed}.sir", family.name(), env::consts::ARCH);
                eprintln!("Seed {seed} fails, and will shrink to {path}: {}", failure.cause);
                let source =
                    shrink(plan, failure, &ways, |module, ways| miscompilation(module, ways).ok()?);
                fs::write(&path, source).unwrap_or_else(|error| eprintln!("cannot write {path}: {error}"));
            }
        }
    }
    tally
}
