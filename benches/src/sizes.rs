//! What ten times the size costs, for functions that are large in one way.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use springtail::{Options, Target};
use springtail_benches::rounds::{best, interleave};
use springtail_benches::table;
use springtail_codegen::CompiledFunction;
use springtail_ir::{Module, Verifier};
use springtail_testkit::shapes::SHAPES;

use crate::measure::{Stopwatch, peak_heap};
use crate::side::Side;
use crate::workload::parse;

/// Each size, and how many runs a round takes the mean of. The best of some short runs would be a lucky one.
const SIZES: [(usize, u32); 2] = [(100_000, 5), (1_000_000, 1)];
/// A round takes minutes.
const MOST_ROUNDS: u32 = 2;

/// Measures the shapes with these names, or all if there are none.
pub fn measure(names: &[String], rounds: u32, levels: &[(Side, Options)]) -> Result<()> {
    if let Some(name) = names.iter().find(|&name| SHAPES.iter().all(|shape| shape.name != name)) {
        let known: Vec<_> = SHAPES.iter().map(|shape| shape.name).collect();
        bail!("there is no shape `{name}`; there are {}", known.join(", "));
    }
    let shapes =
        SHAPES.iter().filter(|shape| names.is_empty() || names.iter().any(|name| name == shape.name));
    let mut rows = Vec::new();
    for (shape, has_root) in shapes.flat_map(|shape| [(shape, false), (shape, true)]) {
        let modules =
            SIZES.iter().map(|&(size, runs)| Ok((parse(&shape.text(size, has_root), shape.name)?, runs)));
        let modules = modules.collect::<Result<Vec<_>>>()?;
        let mut row = vec![format!("{}{}", shape.name, if has_root { ", with a root" } else { "" })];
        for &(_, options) in levels {
            let outcomes = interleave(rounds.min(MOST_ROUNDS), &modules, |(module, runs)| {
                let costs = (0..*runs).map(|_| cost(module, options)).collect::<Result<Vec<_>>>()?;
                Ok((costs.iter().map(|cost| cost.0).sum::<Duration>() / *runs, costs[0].1 as f64))
            })?;
            let [small, large] = [0, 1].map(|size| (best(&outcomes[size], |it| it.0), outcomes[size][0].1));
            row.push(format!("{:.1} ({})", large.0 / small.0, table::time(large.0)));
            row.push(format!("{:.1} ({})", large.1 / small.1, table::size(large.1)));
        }
        eprintln!("{}", row.join(" | "));
        rows.push(row);
    }
    let columns = levels.iter().flat_map(|(level, _)| [format!("{level} time"), format!("{level} memory")]);
    table::print("A million instructions over 100,000", [String::new()].into_iter().chain(columns), &rows);
    Ok(())
}

/// The time and the peak memory to verify and compile `@f`.
fn cost(module: &Module, options: Options) -> Result<(Duration, usize)> {
    // Otherwise a small function would reuse the last run's pages, while a large one always gets new ones.
    // SAFETY: it only gives free memory back to the system.
    unsafe { libc::malloc_trim(0) };
    let (id, mut stopwatch) = (module.lookup_function("f").context("no @f")?, Stopwatch::start());
    let memory = peak_heap(|| {
        let function = Verifier::default().verify(module, id)?;
        Ok(Target::native().compiler(options).compile(function, &mut CompiledFunction::default())?)
    })?;
    Ok((stopwatch.lap(), memory))
}
