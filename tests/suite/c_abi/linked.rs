//! The cases as linked objects, for every target.

use std::path::PathBuf;
use std::process::Command;

use springtail::{Arch, OptLevel, System, Target};
use springtail_ir::{AggregateKind, CType, DataModel};
use springtail_testkit::signatures::Case;
use springtail_testkit::tools::{Machine, Platform, Toolchain, find, run};

use super::{batches, compile_cases, fixture, module};
use crate::level::default_options;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Compiler {
    Gcc,
    Clang,
}

/// Whether this is one of the cases, listed in `docs/calling-c.md`, where clang leaves the platform's rule.
fn clang_differs(target: &Target, case: &Case) -> bool {
    let types = case.signature.to_c_types();
    match (target.arch(), target.system()) {
        (Arch::X86_32, System::WindowsGnu) => types.result.is_some_and(|ty| is_float_in_union(&ty, false)),
        (Arch::X86_64, System::Linux) => types
            .params
            .iter()
            .chain(&types.result)
            .any(|ty| target.layout(ty).size == 16 && pads_float_in_union(ty, false)),
        // Its `va_arg` is right, so only a fixed parameter matters.
        (Arch::Arm64, System::WindowsMsvc) if case.signature.variadic => {
            let mut registers = 0;
            types.params[..types.fixed].iter().any(|ty| {
                let is_pair = (9..=16).contains(&target.layout(ty).size);
                registers += 1 + usize::from(is_pair);
                is_pair && registers == 9
            })
        }
        _ => false,
    }
}

/// Whether a union holds a struct in which an `f32` has eight bytes to itself.
fn pads_float_in_union(ty: &CType, is_in_union: bool) -> bool {
    let Some(aggregate) = ty.as_aggregate() else { return false };
    let (is_union, members) = (aggregate.kind() == AggregateKind::Union, aggregate.members());
    let layouts = || members.iter().map(|member| member.layout(DataModel::LARGEST));
    let is_padded = !is_union && members.len() == 2 && layouts().any(|layout| layout.align == 8);
    let is_lone_float = |member: &CType| {
        let mut only_floats = true;
        member.for_each_scalar(DataModel::LARGEST, |_, scalar| only_floats &= *scalar == CType::F32);
        only_floats && member.size(DataModel::LARGEST) == 4
    };
    is_in_union && is_padded && members.iter().any(is_lone_float)
        || members.iter().any(|member| pads_float_in_union(member, is_in_union || is_union))
}

fn is_float_in_union(ty: &CType, is_in_union: bool) -> bool {
    match ty.as_aggregate().map(|aggregate| (aggregate.kind(), aggregate.members())) {
        None => is_in_union && ty.value_type().is_float(),
        Some((AggregateKind::Union, [only])) => is_float_in_union(only, true),
        Some((AggregateKind::Struct | AggregateKind::Array(1), [only])) => {
            is_float_in_union(only, is_in_union)
        }
        Some(_) => false,
    }
}

/// Builds and runs cases for one target.
struct Rig {
    target: Target,
    toolchain: Toolchain,
}

impl Rig {
    fn new(triple: &str, platform: impl Into<Platform>) -> Option<Rig> {
        Some(Rig { target: triple.parse().unwrap(), toolchain: Toolchain::new(platform)? })
    }

    fn command(&self, compiler: Compiler) -> Option<Command> {
        match compiler {
            Compiler::Gcc => Some(self.toolchain.c()),
            Compiler::Clang if self.target.system() != System::WindowsMsvc => self.toolchain.clang(),
            Compiler::Clang => {
                let mut clang = Command::new(find("clang")?);
                clang.arg(format!("--target={}", self.target)).arg("-mno-stack-arg-probe");
                Some(clang)
            }
        }
    }

    fn compile_fixture(&self, compiler: Compiler, name: &str) -> Option<PathBuf> {
        let object = self.toolchain.path(&format!("{name}.o"));
        run(self.command(compiler)?.args(["-ffreestanding", "-c"]).arg(fixture(name)).arg("-o").arg(&object));
        Some(object)
    }

    /// Builds both sides of each batch for each compiler. `link` makes a program of the two objects.
    fn check(&self, compilers: &[Compiler], link: impl Fn([PathBuf; 2]) -> Command) -> Option<()> {
        let (model, mut counts) = (self.target.data_model(), vec![0; compilers.len()]);
        for (number, batch) in batches().enumerate() {
            for (&compiler, count) in compilers.iter().zip(&mut counts) {
                let is_fair = |case: &&Case| compiler == Compiler::Gcc || !clang_differs(&self.target, case);
                let cases: Vec<Case> = batch.iter().filter(is_fair).cloned().collect();
                let mut options = default_options();
                options.few_registers = (number + compiler as usize) % 2 == 1;
                options.level = [OptLevel::O2, OptLevel::O0][(number / 2 + compiler as usize) % 2];
                let ours = springtail::write_object(&module(&cases, model), &self.target, options).unwrap();
                let theirs = compile_cases(&self.toolchain, self.command(compiler)?, &cases, model);
                self.judge(compiler, &cases, link([self.toolchain.write("ir.o", ours), theirs]));
                *count += cases.len();
            }
        }
        println!("{}: {counts:?} signatures agree with {compilers:?}", self.target);
        Some(())
    }

    fn judge(&self, compiler: Compiler, cases: &[Case], mut program: Command) {
        let output = program.output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        let explain = |line: &str| {
            let number = line.strip_prefix("case ").and_then(|rest| rest.split(':').next()?.parse().ok());
            number.map_or(format!("{line}\n"), |number: usize| format!("{line}\n    {}\n", cases[number]))
        };
        assert!(
            output.status.success() && text.trim_end() == format!("{} ran, with 0 failures", cases.len()),
            "with {compiler:?} for {}, the harness ended with {}\n{}",
            self.target,
            output.status,
            text.lines().take(60).map(explain).collect::<String>(),
        );
    }
}

/// Checks a target whose objects the platform's gcc can link.
fn check(triple: &str, platform: impl Into<Platform>, compilers: &[Compiler]) -> Option<()> {
    let rig = Rig::new(triple, platform)?;
    let fixed =
        ["harness.c", "host.c", "shim.S"].map(|name| rig.compile_fixture(Compiler::Gcc, name).unwrap());
    rig.check(compilers, |objects| {
        let program = rig.toolchain.program("cases");
        run(rig.toolchain.c().args(&fixed).args(objects).arg("-o").arg(&program));
        rig.toolchain.command(program)
    })
}

const BOTH: &[Compiler] = &[Compiler::Gcc, Compiler::Clang];

#[test]
fn x86_64_linux() {
    check("x86_64-unknown-linux-gnu", Machine::X86_64, BOTH);
}

#[test]
fn i686_linux() {
    check("i686-unknown-linux-gnu", Machine::I686, BOTH);
}

#[test]
fn aarch64_linux() {
    check("aarch64-unknown-linux-gnu", Machine::Aarch64, BOTH);
}

#[test]
fn x86_64_windows_gnu() {
    check("x86_64-pc-windows-gnu", Platform::WIN64, BOTH);
}

#[test]
fn i686_windows_gnu() {
    check("i686-pc-windows-gnu", Platform::WIN32, BOTH);
}

#[test]
fn x86_64_windows_msvc() {
    check("x86_64-pc-windows-msvc", Platform::WIN64, &[Compiler::Clang]);
}

#[test]
fn i686_windows_msvc() {
    check("i686-pc-windows-msvc", Platform::WIN32, &[Compiler::Clang]);
}

/// Nothing here runs Windows on arm64. But the harness needs no system, so a Linux program can load its image.
#[test]
fn aarch64_windows_msvc() {
    let check = || {
        let (rig, linker) = (Rig::new("aarch64-pc-windows-msvc", Machine::Aarch64)?, find("lld-link")?);
        let (loader, image) = (rig.toolchain.program("loader"), rig.toolchain.path("cases.exe"));
        run(rig.toolchain.c().arg("-DLOADER").arg(fixture("host.c")).arg("-o").arg(&loader));
        let fixed =
            ["harness.c", "memory.c", "shim.S"].map(|name| rig.compile_fixture(Compiler::Clang, name));
        let fixed: Vec<PathBuf> = fixed.into_iter().collect::<Option<_>>()?;
        rig.check(&[Compiler::Clang], |objects| {
            let mut link = Command::new(&linker);
            link.args([
                "-entry:run",
                "-subsystem:console",
                "-nodefaultlib",
                &format!("-out:{}", image.display()),
            ]);
            run(link.args(&fixed).args(objects));
            let mut program = rig.toolchain.command(&loader);
            program.arg(&image);
            program
        })
    };
    check();
}
