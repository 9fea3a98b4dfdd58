//! Compares many generated programs with the interpreter. See `docs/fuzzing.md`.

use std::process::ExitCode;

#[cfg(unix)]
fn main() -> ExitCode {
    use std::env;
    use std::path::Path;
    use std::time::Instant;

    use springtail_oracle::campaign::{Tally, run};
    use springtail_oracle::{Family, Findings, with_deep_stack};

    fn read(arguments: &[String]) -> Option<(Family, u64, u64)> {
        let [family, first, count] = arguments else { return None };
        let family = Family::ALL.into_iter().find(|known| known.name() == family)?;
        Some((family, first.parse().ok()?, count.parse().ok()?))
    }

    let Some((family, first, count)) = read(&env::args().skip(1).collect::<Vec<_>>()) else {
        eprintln!("usage: campaign native|guest|heap FIRST_SEED COUNT");
        return ExitCode::from(2);
    };
    // SAFETY: they only tune `malloc`, so that each program finds its pages in place.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
    }
    let (start, mut findings) = (Instant::now(), Findings::new("campaign", family, Path::new(".")));
    // Seeds take turns at the pairs of ways.
    let ways = |family: Family, seed| family.pair_of_ways(seed as usize);
    let Tally { agreed, failed, skipped } =
        with_deep_stack(|| run(family, first..first.saturating_add(count), ways, &mut findings));
    println!(
        "{} {} from seed {first}: {agreed} agreed, {failed} failed, {skipped} too costly, in {:.0} s",
        env::consts::ARCH,
        family.name(),
        start.elapsed().as_secs_f64()
    );
    ExitCode::from(u8::from(failed > 0 || agreed == 0))
}

#[cfg(not(unix))]
fn main() -> ExitCode {
    eprintln!("campaign needs `fork`; on this system, set SPRINGTAIL_PROGRAMS for `cargo test generated`");
    ExitCode::from(2)
}
