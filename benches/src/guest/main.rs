//! Guest code beside OCaml and Erlang. `docs/benchmarks.md` gives the method.

mod heap;
mod sides;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};
use springtail_benches::process::{self, Outcome};
use springtail_benches::rounds::{best, interleave, plain_threads};
use springtail_benches::{project_file, table};

use crate::sides::{Programs, Side};

const TREES: (&str, u64) = ("trees", 66_058_287);

/// The workloads that every side has, and their results.
const WORKLOADS: [(&str, u64); 8] = [
    ("fib", 102_334_155),
    ("deep", 50_000_005_000_000),
    ("tail", 750_000_000),
    ("throw1", 200_000_010_000_000),
    ("throw20", 2_000_001_000_000),
    TREES,
    ("switch", 10_000_000),
    ("spawn", 1_000_000),
];

/// Measures guest code beside OCaml and Erlang, and prints Markdown tables.
#[derive(Parser)]
struct Arguments {
    /// The rows to measure.
    #[arg(long, value_delimiter = ',', default_value = "run,idle,threads,heap")]
    rows: Vec<Row>,
    /// The workloads of the `run` row [default: all].
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(WORKLOADS.map(|it| it.0)))]
    programs: Vec<String>,
    /// The implementations to compare with. `ocamlopt`, `erlc` and `erl` come from PATH.
    #[arg(long, value_delimiter = ',', num_args = 0.., default_value = "ocaml,erlang", value_parser = ["ocaml", "erlang"])]
    peers: Vec<String>,
    /// How many times to take each measurement.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Only this level of Springtail's [default: both].
    #[arg(short = 'O', value_parser = ["0", "2"])]
    level: Option<String>,
    /// The `springtail` program [default: build this project's, for release].
    #[arg(long, value_name = "FILE")]
    springtail: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Row {
    /// Time and peak memory of each workload, on one thread.
    Run,
    /// The bytes that a parked process takes.
    Idle,
    /// Busy processes on two threads, beside plain threads.
    Threads,
    /// The collector's pauses, and the time to build long lists.
    Heap,
}

struct Bench<'a> {
    programs: Programs<'a>,
    rounds: u32,
    /// The sides that are Springtail.
    levels: Vec<Side>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let scratch = tempfile::tempdir()?;
    let springtail = arguments.springtail.map_or_else(build_springtail, Ok)?;
    let is_chosen = |level: &&str| arguments.level.as_ref().is_none_or(|chosen| level.ends_with(chosen));
    let levels = ["-O0", "-O2"].into_iter().filter(is_chosen).map(Side::Springtail).collect();
    let bench =
        Bench { programs: Programs { springtail, folder: scratch.path() }, rounds: arguments.rounds, levels };

    let is_listed = |list: &[String], name: &str| list.iter().any(|it| it.eq_ignore_ascii_case(name));
    let mut peers = vec![Side::OCaml, Side::Erlang];
    peers.retain(|peer| is_listed(&arguments.peers, &peer.to_string()));
    let mut workloads = WORKLOADS.to_vec();
    workloads.retain(|workload| arguments.programs.is_empty() || is_listed(&arguments.programs, workload.0));

    println!("The best of {} rounds.", bench.rounds);
    arguments.rows.iter().try_for_each(|row| match row {
        Row::Run => bench.run(&workloads, &peers),
        Row::Idle => bench.idle(),
        Row::Threads => bench.threads(),
        Row::Heap => bench.heap(),
    })
}

fn build_springtail() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["build", "--release", "--bin", "springtail", "--target-dir", "target"])
        .current_dir(project_file(""));
    ensure!(cargo.status().context("starting cargo")?.success(), "springtail did not build");
    Ok(project_file("target/release/springtail"))
}

/// The least of a side's peaks, in bytes.
fn peak_memory(outcomes: &[Outcome]) -> f64 {
    outcomes.iter().map(|outcome| outcome.peak_memory).min().expect("there is a round") as f64
}

impl Bench<'_> {
    fn run(&self, workloads: &[(&str, u64)], peers: &[Side]) -> Result<()> {
        let prepare = |&peer| self.programs.prepare(peer).with_context(|| format!("preparing {peer}"));
        let versions = peers.iter().map(prepare).collect::<Result<Vec<_>>>()?;
        let mut erlang_start = 0.0;
        if peers.contains(&Side::Erlang) {
            let halt = |(): &()| process::run(self.programs.erlang().args(["-s", "erlang", "halt"]));
            erlang_start = best(&interleave(self.rounds, &[()], halt)?[0], |it| it.processor_time);
            println!(
                "Erlang's times leave out the {} that its machine takes to start.",
                table::time(erlang_start)
            );
        }

        let sides = [peers, &self.levels].concat();
        let (mut times, mut memories) = (Vec::new(), Vec::new());
        for &(name, result) in workloads {
            eprintln!("Running {name}");
            let outcomes =
                interleave(self.rounds, &sides, |&side| self.programs.run(side, name, &[], result))?;
            let time = |(side, outcomes): (&Side, &Vec<Outcome>)| {
                best(outcomes, |it| it.processor_time)
                    - if *side == Side::Erlang { erlang_start } else { 0.0 }
            };
            times.push(compared(name, sides.iter().zip(&outcomes).map(time), table::time));
            memories.push(compared(name, outcomes.iter().map(|it| peak_memory(it)), table::size));
        }
        let head =
            [vec![String::new()], versions, self.levels.iter().map(Side::to_string).collect()].concat();
        table::print(&format!("Run time, over {}'s", sides[0]), &head, &times);
        table::print(&format!("Peak memory, over {}'s", sides[0]), &head, &memories);
        Ok(())
    }

    fn idle(&self) -> Result<()> {
        const PROCESSES: u64 = 1_000_000;
        eprintln!("Parking processes");
        let mut rows = Vec::new();
        for &level in &self.levels {
            let park = |&count: &u64| self.programs.run(level, "parked", &["--", &count.to_string()], count);
            // Memory hardly changes from run to run, so one round does.
            let outcomes = interleave(1, &[0, PROCESSES], park)?;
            let [none, all] = [0, 1].map(|side| peak_memory(&outcomes[side]));
            let each = format!("{:.0}", (all - none) / PROCESSES as f64);
            rows.push(vec![level.to_string(), table::size(none), table::size(all), each]);
        }
        table::print("Idle processes", ["", "Peak with none", "With a million", "Bytes a process"], &rows);
        Ok(())
    }

    fn threads(&self) -> Result<()> {
        eprintln!("Running busy processes on two threads");
        let works: Vec<_> = self.levels.iter().copied().map(Some).chain([None]).collect();
        let sides: Vec<_> = works.iter().flat_map(|&level| [(level, 1), (level, 2)]).collect();
        let times = interleave(self.rounds, &sides, |&(level, threads)| {
            let Some(level) = level else { return Ok(plain_threads(threads)) };
            Ok(self.programs.run(level, "busy", &["--threads", &threads.to_string()], 86_161_216)?.wall_time)
        })?;
        let work = |(level, times): (&Option<Side>, &[Vec<_>])| {
            let name = level.map_or("Plain threads".into(), |level| level.to_string());
            (name, [0, 1].map(|side| best(&times[side], |&time| time)))
        };
        table::scaling(
            "Busy processes on two threads",
            &works.iter().zip(times.chunks(2)).map(work).collect::<Vec<_>>(),
        );
        Ok(())
    }
}

/// A row of values, in which each after the first is also given over the first.
fn compared(name: &str, mut values: impl Iterator<Item = f64>, show: fn(f64) -> String) -> Vec<String> {
    let first = values.next().expect("there is a side");
    let others = values.map(|value| format!("{} ({})", table::ratio(value / first), show(value)));
    [name.into(), show(first)].into_iter().chain(others).collect()
}
