//! What ten times the size costs, for functions that are large in one way.

use anyhow::{Context, Result};
use springtail::{Options, Target};
use springtail_benches::rounds::{best, interleave};
use springtail_benches::table;
use springtail_codegen::CompiledFunction;
use springtail_ir::Verifier;
use springtail_testkit::shapes::SHAPES;

use crate::measure::{Stopwatch, peak_heap};
use crate::side::Side;
use crate::workload::parse;

const INSTRUCTIONS: [usize; 2] = [100_000, 1_000_000];
/// A round takes minutes.
const MOST_ROUNDS: u32 = 2;

pub fn measure(rounds: u32, levels: &[(Side, Options)]) -> Result<()> {
    let mut rows = Vec::new();
    for (shape, has_root) in SHAPES.iter().flat_map(|shape| [(shape, false), (shape, true)]) {
        let name = format!("{}{}", shape.name, if has_root { ", with a root" } else { "" });
        eprintln!("Compiling {name}");
        let modules = INSTRUCTIONS.map(|size| parse(&shape.text(size, has_root), shape.name));
        let modules = modules.into_iter().collect::<Result<Vec<_>>>()?;
        let mut row = vec![name];
        for &(_, options) in levels {
            let outcomes = interleave(rounds.min(MOST_ROUNDS), &modules, |module| {
                let (id, mut stopwatch) = (module.lookup_function("f").context("no @f")?, Stopwatch::start());
                let memory = peak_heap(|| {
                    let function = Verifier::default().verify(module, id)?;
                    Ok(Target::native()
                        .compiler(options)
                        .compile(function, &mut CompiledFunction::default())?)
                })?;
                Ok((stopwatch.lap(), memory as f64))
            })?;
            let [small, large] = [0, 1].map(|size| (best(&outcomes[size], |it| it.0), outcomes[size][0].1));
            row.push(format!("{:.1} ({})", large.0 / small.0, table::time(large.0)));
            row.push(format!("{:.1} ({})", large.1 / small.1, table::size(large.1)));
        }
        rows.push(row);
    }
    let columns = levels.iter().flat_map(|(level, _)| [format!("{level} time"), format!("{level} memory")]);
    table::print("A million instructions over 100,000", [String::new()].into_iter().chain(columns), &rows);
    Ok(())
}
