//! How soon SQLite answers `SELECT 1` when each function is translated and compiled at its first call.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use springtail::ir::Scalar;
use springtail::{Jit, Options, SharedJit, Target};
use springtail_benches::rounds::{best, interleave};
use springtail_benches::{process, table};

use crate::cranelift::Cranelift;
use crate::measure::Stopwatch;
use crate::side::Side;
use crate::workload::{Program, Workload};

/// Prints the row. Each of Springtail's rounds is a new process, so that nothing is warm.
pub fn measure(rounds: u32, sides: &[Side]) -> Result<()> {
    eprintln!("Starting sqlite lazily");
    let module = Workload::load(Program::Sqlite)?.translate(&Target::native())?;
    let peer = Cranelift::new(&module, &Target::native())?;
    let outcomes = interleave(rounds, sides, |side| match side {
        Side::Cranelift => Ok((peer.compile()?.compiling, String::new())),
        _ => in_new_process(*side),
    })?;
    let time = |outcomes: &[(Duration, String)]| best(outcomes, |it| it.0);
    let peer = time(outcomes.last().expect("Cranelift is the last side"));
    let row = |(side, outcomes): (&Side, &Vec<(Duration, String)>)| {
        let work = if *side == Side::Cranelift { "compiling it all" } else { "from the bytes to the answer" };
        let share = format!("1/{:.1}", peer / time(outcomes));
        vec![format!("{side}, {work}"), table::time(time(outcomes)), share, outcomes[0].1.clone()]
    };
    let rows: Vec<_> = sides.iter().zip(&outcomes).map(row).collect();
    table::print("SQLite answers SELECT 1", ["", "Time", "Over Cranelift's", "Bodies compiled"], &rows);
    Ok(())
}

fn in_new_process(side: Side) -> Result<(Duration, String)> {
    let output = process::run(Command::new(env::current_exe()?).args(["answer", &side.name()]))?.output;
    let report = output.strip_prefix("1\n").and_then(|rest| rest.trim_end().split_once(' '));
    let (nanoseconds, compiled) = report.with_context(|| format!("SQLite printed {output:?}"))?;
    Ok((Duration::from_nanos(nanoseconds.parse()?), compiled.into()))
}

/// One round. SQLite prints its answer, and then this prints the time and how much was compiled.
pub fn answer(options: Options) -> Result<()> {
    let bytes = fs::read(Program::Sqlite.built("wasm")?)?;
    let argv = [c"sqlite".as_ptr(), c"SELECT 1".as_ptr(), std::ptr::null()];
    let mut stopwatch = Stopwatch::start();
    let (translation, bodies) = springtail_wasm::translate_lazily(bytes, Target::native().into())?;
    let (shared, bodies) = (SharedJit::new(Jit::new(translation.module, options)?), Arc::new(bodies));
    let mut jit = shared.lock()?;
    for id in bodies.functions() {
        let bodies = bodies.clone();
        jit.define_lazy(id, move |jit, id| Ok(bodies.define(jit.module_mut(), id)?))?;
    }
    jit.finalize_lazily()?;
    drop(jit);
    // SAFETY: the program stays within its own memory, and the arguments outlive it.
    let status =
        unsafe { shared.invoke(translation.entries.run, &[2.into(), Scalar::word(argv.as_ptr() as i64)]) }?;
    let time = stopwatch.lap();

    ensure!(status == [0.into()], "SQLite ended with {status:?}");
    let jit = shared.lock()?;
    let compiled = bodies.functions().filter(|&id| jit.code(id).is_some()).count();
    println!("{} {compiled} of {}", time.as_nanos(), bodies.functions().count());
    Ok(())
}
