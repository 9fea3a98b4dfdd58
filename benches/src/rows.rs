//! What is measured. Two sides always take turns, so that a change in the machine's speed reaches both.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use springtail::ir::{Module, text};
use springtail::{Options, Target, write_object};

use crate::cranelift::Cranelift;
use crate::executable::Executable;
use crate::measure::Stopwatch;
use crate::workload::{Program, Workload, project_file, read_text};
use crate::{latency, report, springtail_side};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Row {
    /// Compile time, code size and peak memory, beside Cranelift.
    Compile,
    /// Run time, beside Cranelift.
    Run,
    /// The same as `compile`, for arm64.
    Arm64,
    /// Run time on x86-32, beside our own x86-64.
    #[value(name = "x86-32")]
    X86_32,
    /// From building a ten-instruction function to its result.
    Latency,
    /// `examples/explicit_frames.sir`, beside the same program in C and beside Cranelift.
    Frames,
}

pub struct Bench<'a> {
    pub programs: Vec<Program>,
    pub rounds: u32,
    pub options: Options,
    /// Where programs are linked.
    pub folder: &'a Path,
}

impl Bench<'_> {
    pub fn measure(&self, rows: &[Row]) -> Result<()> {
        let (level, peer) = (self.options.level, cranelift_codegen::VERSION);
        println!("Springtail at {level:?}, Cranelift {peer} at `speed`. Medians of {} rounds.", self.rounds);
        if rows.iter().any(|row| !matches!(row, Row::Latency | Row::Frames)) {
            self.programs.iter().try_for_each(|&program| self.measure_program(program, rows))?;
        }
        if rows.contains(&Row::Frames) {
            self.explicit_frames()?;
        }
        if rows.contains(&Row::Latency) {
            let times = latency::measure(self.options, self.rounds * 1000)?;
            println!("\n{:32} {:>12}", "ten instructions in the JIT", "Springtail");
            report::time("build to result", times.iter().copied());
            report::time("the same, 99th percentile", [times[times.len() * 99 / 100]]);
        }
        Ok(())
    }

    fn measure_program(&self, program: Program, rows: &[Row]) -> Result<()> {
        let (workload, host) = (Workload::load(program)?, Target::native());
        let module = workload.translate(host.word_size())?;
        if rows.contains(&Row::Compile) || rows.contains(&Row::Run) {
            report::heading(&format!("{program}, {}", std::env::consts::ARCH), "Springtail", "Cranelift");
        }
        if rows.contains(&Row::Compile) {
            let translate = |_| {
                let mut stopwatch = Stopwatch::start();
                workload.translate(host.word_size()).map(|_module| stopwatch.lap())
            };
            report::time(
                "validate wasm and build IR",
                (0..self.rounds).map(translate).collect::<Result<Vec<_>>>()?,
            );
            self.compile(&module, &host, &Cranelift::new(&module, &host)?)?;
        }
        if rows.contains(&Row::Run) {
            let ours = self.link("cc", &module, &host, &format!("{program}-springtail"))?;
            let object = Cranelift::new(&module, &host)?.write_object()?;
            let theirs = Executable::link("cc", &object, self.folder.join(format!("{program}-cranelift")))?;
            report::times("run", self.take_turns(|| workload.run(&ours), || workload.run(&theirs))?);
        }
        if rows.contains(&Row::Arm64) {
            report::heading(&format!("{program}, compiled for aarch64"), "Springtail", "Cranelift");
            let target = "aarch64-unknown-linux-gnu".parse()?;
            self.compile(&module, &target, &Cranelift::new(&module, &target)?)?;
        }
        if rows.contains(&Row::X86_32) {
            self.x86_32(program, &workload)?;
        }
        Ok(())
    }

    fn compile(&self, module: &Module, target: &Target, peer: &Cranelift) -> Result<()> {
        let ours = || springtail_side::compile(&mut *target.compiler(self.options), module);
        let rounds = self.take_turns(ours, || peer.compile())?;
        report::time("verify IR", rounds.iter().map(|round| round[0].preparing));
        report::times("compile", rounds.iter().map(|round| round.map(|side| side.compiling)));
        report::sizes("code size", rounds[0].map(|side| side.code_size));
        let memory = [springtail_side::peak_memory(target, self.options, module)?, peer.peak_memory()?];
        report::sizes("compiler's peak memory", memory);
        Ok(())
    }

    fn x86_32(&self, program: Program, workload: &Workload) -> Result<()> {
        if !cfg!(target_arch = "x86_64") {
            println!("\n{program} on x86-32: skipped, since times under an emulator mean nothing");
            return Ok(());
        }
        let build = |compiler, arch| {
            let target: Target = format!("{arch}-unknown-linux-gnu").parse()?;
            self.link(
                compiler,
                &workload.translate(target.word_size())?,
                &target,
                &format!("{program}-{arch}"),
            )
        };
        let (narrow, wide) = (build("i686-linux-gnu-gcc", "i686")?, build("cc", "x86_64")?);
        report::heading(&format!("{program}, Springtail alone"), "x86-32", "x86-64");
        report::times("run", self.take_turns(|| workload.run(&narrow), || workload.run(&wide))?);
        Ok(())
    }

    fn explicit_frames(&self) -> Result<()> {
        let source = read_text(&project_file("examples/explicit_frames.sir"))?;
        let module = text::parse(&source, "explicit_frames.sir").map_err(|faults| anyhow!("{faults:?}"))?;
        let ours = self.link("cc", &module, &Target::native(), "frames-springtail")?;
        let mut clang = Command::new("clang");
        clang.arg("-O2").arg(project_file("benches/explicit_frames.c"));
        let clang = Executable::build(&mut clang, self.folder.join("frames-clang"))?;
        let object = Cranelift::new(&module, &Target::native())?.write_object()?;
        let cranelift = Executable::link("cc", &object, self.folder.join("frames-cranelift"))?;

        for (name, theirs) in [("clang -O2", clang), ("Cranelift", cranelift)] {
            let rounds = self.take_turns(|| ours.run(&[]), || theirs.run(&[]))?;
            for [(ours, _), (theirs, _)] in &rounds {
                ensure!(ours == theirs && !ours.is_empty(), "we printed\n{ours}but {name} printed\n{theirs}");
            }
            report::heading("explicit frames", "Springtail", name);
            report::times("run", rounds.into_iter().map(|round| round.map(|(_, time)| time)));
        }
        Ok(())
    }

    fn link(&self, compiler: &str, module: &Module, target: &Target, name: &str) -> Result<Executable> {
        Executable::link(compiler, &write_object(module, target, self.options)?, self.folder.join(name))
    }

    /// Each round's outcome for both sides. They also take turns to go first.
    fn take_turns<T>(
        &self,
        first: impl Fn() -> Result<T>,
        second: impl Fn() -> Result<T>,
    ) -> Result<Vec<[T; 2]>> {
        let round = |number: u32| {
            let early = (number % 2 == 1).then(&second).transpose()?;
            Ok([first()?, early.map_or_else(&second, Ok)?])
        };
        (0..self.rounds).map(round).collect()
    }
}
