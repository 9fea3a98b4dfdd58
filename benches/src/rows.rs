//! What is measured.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use springtail::ir::Module;
use springtail::{Options, Target};
use springtail_benches::rounds::{best, interleave, plain_threads};
use springtail_benches::{process, project_file, project_text, table};

use crate::cranelift::Cranelift;
use crate::figure::{Figure, Quantity, geometric_mean};
use crate::measure::Stopwatch;
use crate::side::Side;
use crate::workload::{self, Program, Workload};
use crate::{latency, springtail_side, startup};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Row {
    /// Compile time, code size and peak memory, beside Cranelift; and the cost of verifying.
    Compile,
    /// Run time, beside Cranelift and clang.
    Run,
    /// Compile time, code size and peak memory for arm64.
    Arm64,
    /// Compiling SQLite on two threads, beside plain threads.
    Threads,
    /// `examples/explicit_frames.sir`, beside the same program in C and beside Cranelift.
    Frames,
    /// From building a ten-instruction function to its result.
    Latency,
    /// SQLite's answer to `SELECT 1` with lazy compilation, beside Cranelift's time to compile it.
    Lazy,
    /// Run time on x86-32, beside our own x86-64.
    #[value(name = "x86-32")]
    X86_32,
}

const HOST: &str = if cfg!(target_arch = "x86_64") { "x86-64" } else { "arm64" };

pub struct Bench<'a> {
    pub programs: Vec<Program>,
    pub rounds: u32,
    /// The sides that are Springtail.
    pub levels: Vec<Side>,
    /// Where programs are linked.
    pub folder: &'a Path,
}

impl Bench<'_> {
    /// Prints a row's tables, and gives the figures in which it compares programs with Cranelift.
    pub fn measure(&self, row: Row) -> Result<Vec<Figure>> {
        match row {
            Row::Compile => return self.compile(&Target::native(), HOST, true),
            Row::Run => return self.run(),
            Row::Arm64 => return self.compile(&"aarch64-unknown-linux-gnu".parse()?, "arm64", false),
            Row::Threads => self.threads()?,
            Row::Frames => self.explicit_frames()?,
            Row::Latency => self.latency()?,
            Row::Lazy => startup::measure(self.rounds, &self.sides(&[]))?,
            Row::X86_32 => self.x86_32()?,
        }
        Ok(Vec::new())
    }

    pub fn options(&self) -> impl Iterator<Item = (Side, Options)> {
        self.levels.iter().filter_map(|&level| Some((level, level.options()?)))
    }

    /// Springtail's levels, Cranelift, and these.
    fn sides(&self, others: &[Side]) -> Vec<Side> {
        [&self.levels[..], &[Side::Cranelift], others].concat()
    }

    fn compile(&self, target: &Target, arch: &'static str, with_verifying: bool) -> Result<Vec<Figure>> {
        let mut figures = [Quantity::CompileTime, Quantity::CodeSize, Quantity::PeakMemory]
            .map(|quantity| Figure { quantity, arch, values: Vec::new() });
        let (sides, mut preparations) = (self.sides(&[]), Vec::new());
        for &program in &self.programs {
            eprintln!("Compiling {program} for {arch}");
            let workload = Workload::load(program)?;
            let module = workload.translate(target)?;
            let peer = Cranelift::new(&module, target)?;
            let outcomes = interleave(self.rounds, &sides, |side| match side.options() {
                Some(options) => springtail_side::compile(&mut *target.compiler(options), &module),
                None => peer.compile(),
            })?;
            for (&side, outcomes) in sides.iter().zip(&outcomes) {
                let memory = match side.options() {
                    Some(options) => springtail_side::peak_memory(target, options, &module)?,
                    None => peer.peak_memory()?,
                };
                let compiling = best(outcomes, |it| it.compiling);
                for (figure, value) in
                    figures.iter_mut().zip([compiling, outcomes[0].code_size as f64, memory as f64])
                {
                    figure.values.push((program, side, value));
                }
                if with_verifying && side == Side::O0 && !program.is_naive() {
                    let verifying = best(outcomes, |it| it.preparing);
                    let translating = self.translating(&workload, target)?;
                    preparations.push((program, [translating, verifying, verifying / compiling]));
                }
            }
        }
        figures.iter().for_each(Figure::print);
        print_preparations(&preparations);
        Ok(figures.into())
    }

    fn translating(&self, workload: &Workload, target: &Target) -> Result<f64> {
        let times = interleave(self.rounds, &[()], |()| {
            let mut stopwatch = Stopwatch::start();
            workload.translate(target).map(|_module| stopwatch.lap())
        })?;
        Ok(best(&times[0], |&time| time))
    }

    fn run(&self) -> Result<Vec<Figure>> {
        let mut figure = Figure { quantity: Quantity::RunTime, arch: HOST, values: Vec::new() };
        for &program in &self.programs {
            eprintln!("Running {program}");
            let workload = Workload::load(program)?;
            let sides = self.sides(&[if program.is_naive() { Side::Inlining } else { Side::Clang }]);
            let paths = self.link(&workload, &sides)?;
            let times = interleave(self.rounds, &paths, |path| workload.run(path))?;
            figure.values.extend(
                sides.iter().zip(times).map(|(&side, times)| (program, side, best(&times, |&it| it))),
            );
        }
        figure.print();
        Ok(vec![figure])
    }

    /// Each side's build of a program, for this machine.
    pub fn link(&self, workload: &Workload, sides: &[Side]) -> Result<Vec<PathBuf>> {
        let module = workload.translate(&Target::native())?;
        let link = |&side| match side {
            Side::Clang => workload.program.built("native"),
            _ => self.link_module(&module, side, &workload.program.to_string()),
        };
        sides.iter().map(link).collect()
    }

    fn link_module(&self, module: &Module, side: Side, name: &str) -> Result<PathBuf> {
        let object = side.write_object(module, &Target::native())?;
        process::link("cc", &object, self.folder.join(format!("{name}-{}", side.name())))
    }

    fn threads(&self) -> Result<()> {
        eprintln!("Compiling sqlite on two threads");
        let target = Target::native();
        let module = Workload::load(Program::Sqlite)?.translate(&target)?;
        let works = self.options().map(|(_, options)| Some(options)).chain([None]);
        let sides: Vec<_> = works.flat_map(|options| [(options, 1), (options, 2)]).collect();
        // The time on the wall without writing the object, which one thread does, and with it.
        let times = interleave(self.rounds, &sides, |&(options, threads)| {
            let Some(mut options) = options else { return Ok([plain_threads(threads); 2]) };
            (options.threads, options.timings) = (threads, true);
            let start = Instant::now();
            let (_object, timings) = springtail::write_object_timed(&module, &target, options)?;
            let whole = start.elapsed();
            Ok([whole - timings.iter().filter(|phase| phase.0 == "link").map(|phase| phase.1).sum(), whole])
        })?;
        let pair = |work: usize, part: usize| [0, 1].map(|side| best(&times[2 * work + side], |it| it[part]));
        let mut works = Vec::new();
        for (index, level) in self.levels.iter().enumerate() {
            works.push((format!("{level}, verifying and compiling"), pair(index, 0)));
            works.push((format!("{level}, writing the object too"), pair(index, 1)));
        }
        works.push(("Plain threads".into(), pair(self.levels.len(), 0)));
        table::scaling("SQLite on two threads", &works);
        Ok(())
    }

    fn explicit_frames(&self) -> Result<()> {
        eprintln!("Running explicit_frames");
        let module = workload::parse(&project_text("examples/explicit_frames.sir")?, "explicit_frames.sir")?;
        let (sides, clang) = (self.sides(&[Side::Clang]), self.folder.join("frames-clang"));
        process::build(
            Command::new("clang").arg("-O2").arg(project_file("benches/explicit_frames.c")),
            &clang,
        )?;
        let link = |&side| {
            if side == Side::Clang { Ok(clang.clone()) } else { self.link_module(&module, side, "frames") }
        };
        let paths = sides.iter().map(link).collect::<Result<Vec<_>>>()?;
        let outcomes = interleave(self.rounds, &paths, |path| process::run(&mut Command::new(path)))?;

        let [.., cranelift, clang] = &outcomes[..] else { unreachable!("they are the last sides") };
        let mut rows = Vec::new();
        for (side, outcomes) in sides.iter().zip(&outcomes) {
            for (ours, theirs) in outcomes.iter().map(|outcome| (&outcome.output, &clang[0].output)) {
                ensure!(
                    ours == theirs && !ours.is_empty(),
                    "{side} printed\n{ours}but clang printed\n{theirs}"
                );
            }
            let [time, cranelift, clang] =
                [outcomes, cranelift, clang].map(|it| best(it, |it| it.processor_time));
            rows.push(vec![
                side.to_string(),
                table::time(time),
                table::ratio(time / cranelift),
                table::ratio(time / clang),
            ]);
        }
        table::print("Explicit frames", ["", "Run time", "Over Cranelift's", "Over clang's"], &rows);
        Ok(())
    }

    fn latency(&self) -> Result<()> {
        let mut rows = Vec::new();
        for (level, options) in self.options() {
            let times = latency::measure(options, self.rounds * 1000)?;
            let percentile = |rank: usize| table::time(times[times.len() * rank / 100].as_secs_f64());
            rows.push(vec![level.to_string(), percentile(50), percentile(99)]);
        }
        table::print(
            "Ten instructions, from building to the result",
            ["", "Median", "99th percentile"],
            &rows,
        );
        Ok(())
    }

    fn x86_32(&self) -> Result<()> {
        ensure!(cfg!(target_arch = "x86_64"), "the x86-32 row needs an x86-64 machine");
        let mut rows = Vec::new();
        for &program in self.programs.iter().filter(|program| !program.is_naive()) {
            eprintln!("Running {program} on x86-32");
            let (workload, mut paths) = (Workload::load(program)?, Vec::new());
            for level in &self.levels {
                for (compiler, arch) in [("i686-linux-gnu-gcc", "i686"), ("cc", "x86_64")] {
                    let target: Target = format!("{arch}-unknown-linux-gnu").parse()?;
                    let object = level.write_object(&workload.translate(&target)?, &target)?;
                    let path = self.folder.join(format!("{program}-{}-{arch}", level.name()));
                    paths.push(process::link(compiler, &object, path)?);
                }
            }
            let times = interleave(self.rounds, &paths, |path| workload.run(path))?;
            let ratio =
                |pair: &[Vec<Duration>]| table::ratio(best(&pair[0], |&it| it) / best(&pair[1], |&it| it));
            rows.push([program.to_string()].into_iter().chain(times.chunks(2).map(ratio)).collect());
        }
        let head = [String::new()].into_iter().chain(self.levels.iter().map(Side::to_string));
        table::print("x86-32 run time over x86-64's", head, &rows);
        Ok(())
    }
}

/// Prints each program's seconds to translate and to verify, and the share that verifying adds to -O0.
fn print_preparations(programs: &[(Program, [f64; 3])]) {
    let Some(mean) = geometric_mean(&programs.iter().map(|it| it.1[2]).collect::<Vec<_>>()) else { return };
    let row = |&(program, [translating, verifying, share]): &(Program, [f64; 3])| {
        vec![program.to_string(), table::time(translating), table::time(verifying), table::ratio(share)]
    };
    let mut rows: Vec<_> = programs.iter().map(row).collect();
    rows.push(vec!["mean".into(), String::new(), String::new(), format!("**{}**", table::ratio(mean))]);
    table::print("Before compiling", ["", "WebAssembly to IR", "Verifying", "Verifying over -O0"], &rows);
}
