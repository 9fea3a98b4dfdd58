//! Objects for MinGW, under GNU ld and lld.

use std::fs;
use std::path::Path;

use springtail::ir::Module;
use springtail_testkit::tools::{Platform, Toolchain, run};

use super::{compile, exports, fixture, link, parse_file};
use crate::program::project;

fn link_statically_and_as_dlls(platform: Platform) {
    let Some(toolchain) = Toolchain::new(platform) else { return };
    let object = |name, module: &Module| toolchain.write(name, compile(&platform.triple(), module));
    let library = object("library.o", &parse_file(&fixture("library.sir")));
    let user = object("user.o", &parse_file(&fixture("user.sir")));
    let (empty, host) = (object("empty.o", &Module::new()), toolchain.path("host.o"));
    run(toolchain.c().arg("-c").arg(fixture("host.c")).arg("-o").arg(&host));

    for &linker in toolchain.linkers() {
        let Some(argument) = toolchain.use_linker(linker) else { continue };
        let command = || {
            let mut command = toolchain.c();
            command.arg(&argument).arg("-Wl,--gc-sections");
            command
        };
        let run_program = |inputs: &[&Path]| {
            let program = toolchain.program("user");
            link(command().args(inputs).arg("-o").arg(&program));
            assert_eq!(toolchain.run(&program), "042 150 123 ", "{linker:?} with {inputs:?}");
            let image = fs::read(program).unwrap();
            assert!(image[..1024].windows(8).any(|name| name == b".sprtail"), "the frame tables stay");
        };
        let import_library = |name: &str, inputs: &[&Path]| {
            let [dll, imports] =
                ["dll", "dll.a"].map(|extension| toolchain.path(&format!("{name}.{extension}")));
            let implib = format!("-Wl,--out-implib,{}", imports.display());
            link(command().args(["-shared", &implib]).args(inputs).arg("-o").arg(dll));
            imports
        };
        run_program(&[&user, &library, &host, &empty]);
        let host = import_library("host", &[&host]);
        run_program(&[&user, &import_library("library", &[&library, &host])]);
        let expected = ["ask_host", "bump", "characters", "counter", "ml.succ"];
        assert_eq!(exports(&toolchain.path("library.dll")), expected, "{linker:?}");
    }
}

#[test]
fn imports_come_from_objects_or_dlls_on_x86_64() {
    link_statically_and_as_dlls(Platform::WIN64);
}

#[test]
fn imports_come_from_objects_or_dlls_on_x86_32() {
    link_statically_and_as_dlls(Platform::WIN32);
}

#[test]
fn a_cpp_exception_passes_through_linked_frames() {
    let fixtures = project("tests/suite/platform/fixtures");
    for toolchain in Platform::WINDOWS.into_iter().filter_map(Toolchain::new) {
        let Some(mut cxx) = toolchain.cxx() else { return };
        let (main, program) = (toolchain.path("main.o"), toolchain.program("throw"));
        run(cxx.args(["-O2", "-w", "-DLINKED", "-c", "-o"]).arg(&main).arg(fixtures.join("exceptions.cpp")));
        let frames = compile(&toolchain.platform().triple(), &parse_file(&fixtures.join("frames.sir")));
        let frames = toolchain.write("frames.o", frames);
        for &linker in toolchain.linkers() {
            let Some(argument) = toolchain.use_linker(linker) else { continue };
            link(toolchain.cxx().unwrap().arg(argument).args([&main, &frames]).arg("-o").arg(&program));
            // The second number is about a backtrace, where libgcc counts frames differently on Windows.
            let output = toolchain.run(&program);
            assert!(output.starts_with("1854 "), "{output} from {linker:?} for {}", toolchain.platform());
        }
    }
}
