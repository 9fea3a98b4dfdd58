//! The Scheme of `examples/scheme` beside Chez Scheme. `docs/benchmarks.md` gives the method.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use springtail_benches::process::{self, Outcome};
use springtail_benches::rounds::{best, interleave};
use springtail_benches::{project_file, project_text, table};

const PROGRAMS: [&str; 10] =
    ["fib", "tak", "ack", "cpstak", "nqueens", "destruc", "deriv", "sieve", "nbody", "words"];

/// Measures the Scheme beside Chez Scheme, and prints Markdown tables.
#[derive(Parser)]
struct Arguments {
    /// The programs to use [default: all].
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(PROGRAMS))]
    programs: Vec<String>,
    /// How many times to take each measurement.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Chez Scheme's program.
    #[arg(long, value_name = "FILE", default_value = "chezscheme")]
    chez: PathBuf,
    /// The `scheme` program, with libspringtail_guest.a beside it [default: build this project's, for release].
    #[arg(long, value_name = "FILE")]
    scheme: Option<PathBuf>,
}

struct Bench<'a> {
    chez: &'a Path,
    scheme: &'a Path,
    folder: &'a Path,
}

impl Bench<'_> {
    /// The outcomes of Chez, of the JIT and of the executable, which must all print the same.
    fn measure(&self, name: &str, rounds: u32) -> Result<Vec<Vec<Outcome>>> {
        eprintln!("Running {name}");
        let file = format!("examples/scheme/benchmarks/{name}.scm");
        let (source, executable) = (project_file(&file), self.folder.join(name));
        process::run(Command::new(self.scheme).arg(&source).arg("-o").arg(&executable))?;
        fs::write(self.folder.join("p.ss"), format!("(import (chezscheme))\n{}", project_text(&file)?))?;
        fs::write(self.folder.join("compile.ss"), r#"(optimize-level 2) (compile-program "p.ss" "p.so")"#)?;
        process::run(Command::new(self.chez).args(["--script", "compile.ss"]).current_dir(self.folder))?;

        let compiled = self.folder.join("p.so");
        let sides: [&[&Path]; 3] =
            [&[self.chez, "--program".as_ref(), &compiled], &[self.scheme, &source], &[&executable]];
        let outcomes =
            interleave(rounds, &sides, |side| process::run(Command::new(side[0]).args(&side[1..])))?;
        let expected = &outcomes[0][0].output;
        ensure!(!expected.is_empty(), "{name} printed nothing under Chez");
        for Outcome { output, .. } in outcomes.iter().flatten() {
            ensure!(output == expected, "{name} printed\n{output}but under Chez\n{expected}");
        }
        Ok(outcomes)
    }
}

fn build_scheme() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args("build --release -p scheme -p springtail-staticlib --target-dir target".split(' '));
    ensure!(
        cargo.current_dir(project_file("")).status().context("starting cargo")?.success(),
        "scheme did not build"
    );
    Ok(project_file("target/release/scheme"))
}

fn main() -> Result<()> {
    let Arguments { programs, rounds, chez, scheme } = Arguments::parse();
    let (scheme, scratch) = (scheme.map_or_else(build_scheme, Ok)?, tempfile::tempdir()?);
    let bench = Bench { chez: &chez, scheme: &scheme, folder: scratch.path() };

    let hello = bench.measure("hello", 10 * rounds)?;
    let chez_start = best(&hello[0], |it| it.processor_time);
    let (mut rows, mut logarithms) = (Vec::new(), [0.0; 2]);
    for name in
        PROGRAMS.into_iter().filter(|&name| programs.is_empty() || programs.iter().any(|it| it == name))
    {
        let times: Vec<_> =
            bench.measure(name, rounds)?.iter().map(|side| best(side, |it| it.processor_time)).collect();
        let chez = times[0] - chez_start;
        let row = rows.push_mut(vec![name.into(), table::time(chez)]);
        for (time, sum) in times[1..].iter().zip(&mut logarithms) {
            row.push(format!("{} ({})", table::ratio(time / chez), table::time(*time)));
            *sum += (time / chez).ln();
        }
    }
    let [jit, executable] = logarithms.map(|sum| table::ratio((sum / rows.len() as f64).exp()));
    rows.push(vec!["Geometric mean".into(), String::new(), jit, executable]);

    let head = ["", "Chez", "JIT", "Executable"];
    println!(
        "The best of {rounds} rounds. Chez's times leave out the {} that it takes to start.",
        table::time(chez_start)
    );
    table::print("Run time, over Chez's", head, &rows);
    let walls = hello.iter().map(|side| table::time(best(side, |it| it.wall_time)));
    table::print(
        "From start to end, on the wall",
        head,
        &[["hello".into()].into_iter().chain(walls).collect()],
    );
    Ok(())
}
