//! Compares many generated programs with the interpreter.
//!
//! A process for each run would double the time, and under qemu do far worse. So a *worker* process runs many
//! programs itself, and stops at the first that fails or kills it. That one is then tried apart, and shrunk.

use std::ops::Range;
use std::{panic, ptr};

use springtail::Jit;
use springtail_testkit::programs::End;

use crate::apart::{self, Shared};
use crate::compare::compare;
use crate::native::{Child, REPORT_SIZE, Runner};
use crate::{Family, Findings, Harassment, Way, miscompilation};

/// The programs of one worker. Under qemu a process gets slower with every address that it has ever reserved.
const BATCH: u64 = 1000;
const SECONDS_FOR_A_PROGRAM: u32 = 120;

/// What came of some programs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Those that did as the interpreter does.
    pub agreed: u64,
    /// Those that did not.
    pub failed: u64,
    /// Those that are too costly to be tests.
    pub skipped: u64,
}

/// Compares the program of each seed in the `ways` that are given for it, until the findings are full.
/// No other thread may use a JIT meanwhile, since a worker inherits the locks that are held.
pub fn run(
    family: Family,
    seeds: Range<u64>,
    ways: fn(Family, u64) -> [Way; 2],
    findings: &mut Findings,
) -> Tally {
    let (mut tally, mut next) = (Tally::default(), seeds.start);
    while next < seeds.end && !findings.is_full() {
        let batch = next..seeds.end.min(next.saturating_add(BATCH));
        let Tally { agreed, skipped, .. } = run_worker(family, batch.clone(), ways);
        (tally.agreed, tally.skipped) = (tally.agreed + agreed, tally.skipped + skipped);
        next += agreed + skipped;
        if next < batch.end {
            let (ways, fault) =
                (ways(family, next), |module: &_, ways: &_| miscompilation(module, ways).ok()?);
            match fault(&family.draw(next).module(), &ways[..]) {
                Some(failure) => findings.add(next, failure, &ways, fault),
                None => eprintln!("Seed {next} fails, but only after those from {} have run", batch.start),
            }
            tally.failed += 1;
            next += 1;
        }
    }
    tally
}

/// Counts the seeds up to the first that fails.
fn run_worker(family: Family, seeds: Range<u64>, ways: fn(Family, u64) -> [Way; 2]) -> Tally {
    let shared = Shared::new(Tally::default());
    apart::in_child(|| {
        let mut tally = Tally::default();
        for seed in seeds {
            // SAFETY: it changes only this process.
            unsafe { libc::alarm(SECONDS_FOR_A_PROGRAM) };
            match panic::catch_unwind(|| compare(&family.draw(seed).module(), &ways(family, seed), runner)) {
                Ok(Ok(None)) => tally.agreed += 1,
                Ok(Err(_)) => tally.skipped += 1,
                Ok(Ok(Some(_))) | Err(_) => return,
            }
            // SAFETY: the parent reads it only when this process has ended.
            unsafe { ptr::write_volatile(shared.get(), tally) };
        }
    });
    // SAFETY: the worker has ended.
    unsafe { *shared.get() }
}

fn runner(expected: End) -> Runner {
    match expected {
        End::Returned(_) | End::Threw(_) | End::Halted(_) => run_here,
        End::Trapped(_) | End::Stopped => apart::run,
    }
}

/// It ends the process unless `@main` returns.
fn run_here(jit: &Jit, harassment: Harassment) -> String {
    Child::new(jit, harassment, &mut [0; REPORT_SIZE]).run_and_return()
}
