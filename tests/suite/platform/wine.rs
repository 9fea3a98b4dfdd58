//! The examples as Windows programs, built here and run under Wine.

use std::fs;

use springtail_testkit::tools::{self, Platform, Toolchain, run};

use super::collector::{compile_collector, example, expected};
use super::{library, object, parse_file};
use crate::program::project;

fn toolchains() -> impl Iterator<Item = Toolchain> {
    Platform::WINDOWS.into_iter().filter_map(Toolchain::new)
}

#[test]
fn parity_runs() {
    for toolchain in toolchains() {
        let parity = object(&toolchain, "parity.o", &parse_file(&project("examples/parity.sir")));
        run(toolchain.c().arg(parity).arg("-o").arg(toolchain.program("parity")));
        assert_eq!(toolchain.run(toolchain.program("parity")), "100000001 is odd\n");
    }
}

#[test]
fn the_collector_finds_the_tables_of_two_objects_however_they_are_linked() {
    for toolchain in toolchains() {
        let collector = compile_collector(&toolchain);
        let lists = object(&toolchain, "lists.o", &parse_file(&example("lists.sir")));
        let main = object(&toolchain, "main.o", &parse_file(&example("main.sir")));
        let (library, program) = (toolchain.path("lists.dll"), toolchain.program("program"));
        let imports = toolchain.path("lists.a");
        for &linker in toolchain.linkers() {
            let Some(argument) = toolchain.use_linker(linker) else { continue };
            let link = || {
                let mut command = toolchain.c();
                command.arg(&argument).args(["-s", "-Wl,--gc-sections"]);
                command
            };
            run(link().args([&collector, &lists, &main]).arg("-o").arg(&program));
            assert_eq!(toolchain.run(&program), expected(), "{linker:?} {}", toolchain.platform());

            let exports = format!("-Wl,--export-all-symbols,--out-implib,{}", imports.display());
            run(link().args(["-shared", &exports]).args([&collector, &lists]).arg("-o").arg(&library));
            run(link().args([&main, &imports]).arg("-o").arg(&program));
            assert_eq!(toolchain.run(&program), expected(), "{linker:?} {} with a DLL", toolchain.platform());
        }
    }
}

#[test]
#[ignore = "scripts/cross runs this before the tests that are built for Windows, which cannot start a compiler"]
fn dlls_for_the_windows_tests() {
    let folder = tools::folder("SPRINGTAIL_DLLS").expect("SPRINGTAIL_DLLS names a folder");
    for toolchain in toolchains() {
        for dll in library::NAMES.into_iter().filter_map(|name| library::build(&toolchain, name)) {
            fs::copy(&dll, folder.join(dll.file_name().unwrap())).unwrap();
        }
    }
}
