//! Springtail beside Cranelift, on the same IR. `docs/benchmarks.md` gives the method.

mod cranelift;
mod executable;
mod latency;
mod measure;
mod report;
mod rows;
mod springtail_side;
mod workload;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};
use springtail::{OptLevel, Options, Target};

use crate::cranelift::Cranelift;
use crate::executable::Executable;
use crate::rows::{Bench, Row};
use crate::workload::{Program, Workload};

/// Measures Springtail beside Cranelift, on the same IR.
#[derive(Parser)]
struct Arguments {
    /// The programs to use.
    #[arg(long, global = true, value_delimiter = ',', default_value = "lua,sqlite")]
    programs: Vec<Program>,
    /// The rows to measure [default: all].
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Row>,
    /// How many times to take each measurement.
    #[arg(long, global = true, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Springtail's optimisation level.
    #[arg(short = 'O', global = true, default_value = "0", value_parser = ["0", "2"])]
    level: String,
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
    /// Keep each compiler's linked programs, to profile or disassemble.
    Link {
        /// Where to put them.
        folder: PathBuf,
        /// The compilers to use.
        #[arg(long, value_delimiter = ',', default_value = "springtail,cranelift")]
        sides: Vec<Side>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Side {
    Springtail,
    Cranelift,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut options = Options::default();
    options.level = if arguments.level == "2" { OptLevel::O2 } else { OptLevel::O0 };
    let scratch = tempfile::tempdir()?;
    let bench =
        Bench { programs: arguments.programs, rounds: arguments.rounds, options, folder: scratch.path() };
    match arguments.mode {
        None if arguments.rows.is_empty() => bench.measure(Row::value_variants()),
        None => bench.measure(&arguments.rows),
        Some(Mode::Compile { target, timings }) => {
            options.timings = timings;
            let target = target.map_or(Ok(Target::native()), |triple| triple.parse())?;
            only_compile(&Bench { options, ..bench }, &target)
        }
        Some(Mode::Link { folder, sides }) => link(&bench, &folder, &sides),
    }
}

fn only_compile(bench: &Bench, target: &Target) -> Result<()> {
    for &program in &bench.programs {
        let module = Workload::load(program)?.translate(target.word_size())?;
        let mut rounds = Vec::new();
        for _ in 0..bench.rounds {
            let mut compiler = target.compiler(bench.options);
            rounds.push((springtail_side::compile(&mut *compiler, &module)?, compiler.timings().clone()));
        }
        let (best, timings) = rounds.iter().min_by_key(|round| round.0.compiling).expect("there is a round");
        let instructions: usize = module.functions().map(|(_, function)| function.insts().len()).sum();
        println!(
            "{program}: {instructions} IR instructions to {} bytes in {:.1?}, the best of {}",
            best.code_size, best.compiling, bench.rounds
        );
        for (phase, time) in timings.iter().filter(|_| bench.options.timings) {
            println!("  {phase:10} {time:8.1?}");
        }
    }
    Ok(())
}

/// Links and checks the programs, and prints the commands that profile them.
fn link(bench: &Bench, folder: &Path, sides: &[Side]) -> Result<()> {
    fs::create_dir_all(folder)?;
    let target = Target::native();
    for &program in &bench.programs {
        let workload = Workload::load(program)?;
        let module = workload.translate(target.word_size())?;
        for side in sides {
            let (name, object) = match side {
                Side::Springtail => {
                    ("springtail", springtail::write_object(&module, &target, bench.options)?)
                }
                Side::Cranelift => ("cranelift", Cranelift::new(&module, &target)?.write_object()?),
            };
            let path = folder.join(format!("{program}-{name}"));
            let time = workload.run(&Executable::link("cc", &object, path.clone())?)?;
            let script = program.script();
            println!("perf record {} \"$(cat {})\"  # {time:.2?}", path.display(), script.display());
        }
    }
    Ok(())
}
