//! Springtail beside Cranelift, on the same IR. `docs/benchmarks.md` gives the method.

mod chart;
mod cranelift;
mod figure;
mod latency;
mod measure;
mod naive;
mod rows;
mod side;
mod sizes;
mod springtail_side;
mod startup;
mod workload;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand, ValueEnum};
use springtail::Target;
use springtail_benches::project_file;

use crate::rows::{Bench, Row};
use crate::side::Side;
use crate::workload::{Program, Workload};

/// Measures Springtail beside Cranelift, on the same IR, and prints Markdown tables.
#[derive(Parser)]
struct Arguments {
    /// The programs to use [default: all].
    #[arg(long, global = true, value_delimiter = ',')]
    programs: Vec<Program>,
    /// The rows to measure.
    #[arg(long, value_delimiter = ',', default_value = "compile,run,arm64,threads,frames,latency,lazy")]
    rows: Vec<Row>,
    /// How many times to take each measurement.
    #[arg(long, global = true, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Only this level of Springtail's [default: both].
    #[arg(short = 'O', global = true, value_parser = ["0", "2"])]
    level: Option<String>,
    /// Where to draw the chart [default: benches/target/benchmarks.svg].
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(subcommand)]
    mode: Option<Mode>,
}

#[derive(Subcommand)]
enum Mode {
    /// Only compile, and only with Springtail: for callgrind and perf.
    Compile {
        /// The triple to compile for [default: this machine].
        #[arg(long)]
        target: Option<String>,
        /// Show the time of each phase.
        #[arg(long)]
        timings: bool,
    },
    /// One round of the `lazy` row: for callgrind and perf.
    Answer {
        /// Springtail's level.
        side: Side,
    },
    /// What ten times the size costs, for functions that are large in one way.
    Sizes {
        /// The shapes to use [default: all].
        shapes: Vec<String>,
    },
    /// Keep each compiler's linked programs, and the naive programs' IR, to profile or read.
    Link {
        /// Where to put them.
        folder: PathBuf,
        /// The compilers to use [default: Springtail's levels and cranelift].
        #[arg(long, value_delimiter = ',')]
        sides: Vec<Side>,
    },
}

fn main() -> Result<()> {
    let Arguments { programs, rows, rounds, level, chart, mode } = Arguments::parse();
    let programs = if programs.is_empty() { Program::value_variants().into() } else { programs };
    let levels = match level.as_deref() {
        None => vec![Side::O0, Side::O2],
        Some("0") => vec![Side::O0],
        Some(_) => vec![Side::O2],
    };
    let scratch = tempfile::tempdir()?;
    let bench = Bench { programs, rounds, levels, folder: scratch.path() };
    match mode {
        None => measure(&bench, &rows, chart.as_deref()),
        Some(Mode::Compile { target, timings }) => {
            only_compile(&bench, &target.map_or(Ok(Target::native()), |triple| triple.parse())?, timings)
        }
        Some(Mode::Answer { side }) => startup::answer(side.options().context("that side has no JIT")?),
        Some(Mode::Sizes { shapes }) => sizes::measure(&shapes, rounds, &bench.options().collect::<Vec<_>>()),
        Some(Mode::Link { folder, sides }) => {
            let sides =
                if sides.is_empty() { [&bench.levels[..], &[Side::Cranelift]].concat() } else { sides };
            link(&Bench { folder: &folder, ..bench }, &sides)
        }
    }
}

fn measure(bench: &Bench, rows: &[Row], chart: Option<&Path>) -> Result<()> {
    let (peer, rounds) = (cranelift_codegen::VERSION, bench.rounds);
    println!("Cranelift {peer} at `speed`. The best of {rounds} rounds. In a ratio, less is better.");
    let mut figures = Vec::new();
    for &row in rows {
        figures.extend(bench.measure(row)?);
    }
    if figures.is_empty() {
        return Ok(());
    }
    figures.sort_by_key(|figure| (figure.arch == "arm64", figure.quantity as usize));
    figure::print_summary(&figures, &bench.levels);
    let path = chart.map_or_else(|| project_file("benches/target/benchmarks.svg"), PathBuf::from);
    let written = path
        .parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(&path, chart::draw(&figures)));
    written.with_context(|| format!("writing {}", path.display()))?;
    eprintln!("\nThe chart is in {}", path.display());
    Ok(())
}

fn only_compile(bench: &Bench, target: &Target, with_timings: bool) -> Result<()> {
    for &program in &bench.programs {
        let module = Workload::load(program)?.translate(target)?;
        let instructions: usize = module.functions().map(|(_, function)| function.insts().len()).sum();
        for (level, mut options) in bench.options() {
            options.timings = with_timings;
            let mut rounds = Vec::new();
            for _ in 0..bench.rounds {
                let mut compiler = target.compiler(options);
                rounds.push((springtail_side::compile(&mut *compiler, &module)?, compiler.timings().clone()));
            }
            let (best, timings) =
                rounds.iter().min_by_key(|round| round.0.compiling).expect("there is a round");
            println!(
                "{program} {level}: {instructions} IR instructions to {} bytes in {:.1?}, the best of {}",
                best.code_size, best.compiling, bench.rounds
            );
            for (phase, time) in timings.iter().filter(|_| with_timings) {
                println!("  {phase:10} {time:8.1?}");
            }
        }
    }
    Ok(())
}

/// Links and checks the programs, and prints the commands that profile them.
fn link(bench: &Bench, sides: &[Side]) -> Result<()> {
    fs::create_dir_all(bench.folder)?;
    for &program in &bench.programs {
        let (workload, mut sides) = (Workload::load(program)?, sides.to_vec());
        let mut argument = format!(" \"$(cat {})\"", project_file(&program.work()).display());
        if let Some(text) = workload.text() {
            fs::write(bench.folder.join(format!("{program}.sir")), text)?;
            sides.retain(|&side| side != Side::Clang);
            argument.clear();
        }
        for path in bench.link(&workload, &sides)? {
            println!("perf record {}{argument}  # {:.2?}", path.display(), workload.run(&path)?);
        }
    }
    Ok(())
}
