//! Objects for Microsoft's toolchain, under `lld-link` with no C library.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use springtail_testkit::tools::{Machine, find, run};
use tempfile::TempDir;

use super::{compile, exports, fixture, link, parse_file};

/// `lld-link` for one machine, and a scratch folder.
pub struct Linker {
    machine: Machine,
    pub triple: String,
    scratch: TempDir,
}

impl Linker {
    pub fn new(machine: Machine) -> Option<Linker> {
        ["lld-link", "llvm-dlltool", "llvm-readobj", "clang"]
            .into_iter()
            .try_for_each(|tool| find(tool).map(drop))?;
        Some(Linker {
            machine,
            triple: format!("{}-pc-windows-msvc", machine.name()),
            scratch: TempDir::new().unwrap(),
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// Links a program, or a DLL and its import library. On x86-32 `lld-link` demands SafeSEH by default.
    fn command(&self, output: &str, inputs: &[&Path]) -> Command {
        let mut command = Command::new("lld-link");
        command
            .args(["/nodefaultlib", "/opt:ref", &format!("/out:{}", self.path(output).display())])
            .args(inputs);
        command.args(if output.ends_with(".dll") {
            ["/dll", "/noentry"]
        } else {
            ["/entry:main", "/subsystem:console"]
        });
        command
    }

    pub fn link(&self, output: &str, inputs: &[&Path]) -> PathBuf {
        link(&mut self.command(output, inputs));
        self.path(output)
    }

    /// An import library for one of the system's DLLs. `@N` marks a `stdcall` function.
    fn system_library(&self, name: &str, functions: &[&str]) -> PathBuf {
        let is_32 = self.machine == Machine::I686;
        let names = functions.iter().map(|&name| if is_32 { name } else { name.split('@').next().unwrap() });
        let definition = format!("LIBRARY {name}.dll\nEXPORTS\n{}\n", names.collect::<Vec<_>>().join("\n"));
        let (definition, library) = (self.write("system.def", definition), self.path(&format!("{name}.lib")));
        let machine = ["i386:x86-64", "i386", "arm64"][self.machine as usize];
        run(Command::new("llvm-dlltool")
            .args(["-k", "-m", machine, "-d"])
            .arg(definition)
            .arg("-l")
            .arg(&library));
        library
    }
}

/// Links `user.sir` three ways: with a DLL for each of the others, with the library in the program, and with
/// all three there.
fn programs(linker: &Linker) -> [PathBuf; 3] {
    let [library, user] = ["library", "user"].map(|name| {
        linker.write(
            &format!("{name}.obj"),
            compile(&linker.triple, &parse_file(&fixture(&format!("{name}.sir")))),
        )
    });
    let host = linker.path("host.obj");
    run(Command::new("clang")
        .args(["-target", &linker.triple, "-c", "-o"])
        .arg(&host)
        .arg(fixture("host.c")));
    let kernel = linker.system_library("kernel32", &["GetStdHandle@4", "WriteFile@20", "ExitProcess@4"]);
    let native = linker.system_library("ntdll", &["memmove", "memset"]);

    let host_dll = linker.link("host.dll", &[&host]).with_extension("lib");
    let library_dll = linker.link("library.dll", &[&library, &host_dll, &native]);
    assert_eq!(exports(&library_dll), ["ask_host", "bump", "characters", "counter", "ml.succ"]);
    // A datum that C defines has no `__imp_` pointer, and the linker says so as it makes one up.
    link(linker.command("whole.exe", &[&user, &library, &host, &kernel, &native]).arg("/ignore:4217"));
    [
        linker.link("apart.exe", &[&user, &library_dll.with_extension("lib"), &kernel]),
        linker.link("joined.exe", &[&user, &library, &host_dll, &kernel, &native]),
        linker.path("whole.exe"),
    ]
}

#[test]
fn programs_run_with_no_c_library() {
    for platform in springtail_testkit::tools::Platform::WINDOWS {
        let (Some(linker), Some(_)) = (Linker::new(platform.machine), find("wine")) else { return };
        for program in programs(&linker) {
            assert_eq!(
                run(&mut platform.command(&program)),
                "042 150 123 ",
                "{program:?} for {}",
                linker.triple
            );
        }
    }
}

#[test]
fn arm64_programs_link() {
    let Some(linker) = Linker::new(Machine::Aarch64) else { return };
    for program in programs(&linker) {
        let headers = run(Command::new("llvm-readobj").args(["--file-headers", "--sections"]).arg(program));
        assert!(
            ["MACHINE_ARM64", ".pdata", ".sprtail"].iter().all(|part| headers.contains(part)),
            "{headers}"
        );
    }
}
