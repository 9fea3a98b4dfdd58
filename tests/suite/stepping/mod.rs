//! Unwinding is right at every instruction: `step.c` stops at each, and checks the system's unwinder.

pub mod shapes;

use std::path::PathBuf;

use springtail::ir::{Module, text};
use springtail::{Options, write_object};
use springtail_testkit::tools::{Machine, Platform, Toolchain, run};

use crate::level::default_options;
use crate::program::project;
use crate::{ir_files, machine_code};

/// `step.c`, built for a platform.
struct Stepper {
    toolchain: Toolchain,
    objects: [PathBuf; 2],
}

impl Stepper {
    fn new(platform: Platform) -> Option<Stepper> {
        let toolchain = Toolchain::new(platform)?;
        let stepper = toolchain.path("step.o");
        let mut compile = toolchain.c();
        compile.args(["-O1", "-Wall", "-Wextra", "-Werror", "-I"]).arg(project("examples/collector"));
        run(compile.arg("-c").arg(project("tests/suite/stepping/step.c")).arg("-o").arg(&stepper));
        let elsewhere = text::parse(shapes::ELSEWHERE, "elsewhere.sir").unwrap();
        let elsewhere = write_object(&elsewhere, &machine_code::target(platform), default_options()).unwrap();
        let objects = [stepper, toolchain.write("elsewhere.o", elsewhere)];
        Some(Stepper { toolchain, objects })
    }

    /// What `@enter` returns, and how many instructions of each function were stopped at.
    fn step(&self, module: &Module, options: Options) -> (usize, Vec<(String, usize)>) {
        let Stepper { toolchain, objects } = self;
        let object = write_object(module, &machine_code::target(toolchain.platform()), options).unwrap();
        let program = toolchain.program("step");
        run(toolchain.c().args(objects).arg(toolchain.write("frames.o", object)).arg("-o").arg(&program));
        let output = toolchain.run(&program);
        let (result, counts) = output.split_once('\n').unwrap();
        let counts = counts.lines().map(|line| line.split_once(' ').unwrap());
        let mut counts: Vec<_> = counts.map(|(name, count)| (name.into(), count.parse().unwrap())).collect();
        counts.sort();
        (result.parse().unwrap(), counts)
    }
}

fn step_through(platform: Platform) {
    let Some(stepper) = Stepper::new(platform) else { return };
    let nested = text::parse(include_str!("../platform/fixtures/frames.sir"), "frames.sir").unwrap();
    for (level, few_registers) in ir_files::MODES {
        let (result, counts) = stepper.step(&nested, ir_files::options(level, few_registers));
        assert_eq!((result, counts.len()), (1235, nested.functions().count()));
        assert!(counts.iter().all(|&(_, count)| count > 0), "{counts:?}");
    }

    let (module, result) = shapes::module();
    let compiled = machine_code::compile(&machine_code::target(platform), &module);
    let count = |(&id, code)| {
        (module.name(id).to_owned(), machine_code::decode(platform.machine, &module, id, code).0.len())
    };
    let mut all: Vec<_> = compiled.iter().map(count).collect();
    all.sort();
    println!("{platform}: {} instructions", all.iter().map(|function| function.1).sum::<usize>());
    assert_eq!(stepper.step(&module, default_options()), (result, all), "every instruction is stopped at");
}

#[test]
fn libgcc_unwinds_from_every_instruction_on_x86_64() {
    step_through(Machine::X86_64.into());
}

#[test]
fn libgcc_unwinds_from_every_instruction_on_x86_32() {
    step_through(Machine::I686.into());
}

#[test]
fn libgcc_unwinds_from_every_instruction_on_arm64() {
    step_through(Machine::Aarch64.into());
}

#[test]
fn rtl_virtual_unwind_unwinds_from_every_instruction() {
    step_through(Platform::WIN64);
}

/// Or the test above would prove little about them.
#[test]
fn a_busy_windows_frame_saves_every_register_that_it_may() {
    let (module, _) = shapes::module();
    let compiled = machine_code::compile(&machine_code::target(Platform::WIN64), &module);
    let steps = &compiled[&module.lookup_function("busy_14_4096").unwrap()].unwind;
    let saves = steps.iter().filter(|step| matches!(step.op, springtail_codegen::UnwindOp::Saved { .. }));
    assert_eq!(saves.count(), 8 + 10);
}
