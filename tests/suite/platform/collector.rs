//! The example collector in C, which moves and poisons every object at every safepoint.

use std::fs;
use std::path::PathBuf;

#[cfg(unix)]
use springtail_testkit::tools::{Linker, Toolchain, run};

#[cfg(unix)]
use super::object;
use super::{Library, address, finalized, in_own_process, parse_file};
use crate::program::project;

pub fn example(name: &str) -> PathBuf {
    project("examples/collector").join(name)
}

pub fn expected() -> String {
    fs::read_to_string(example("expected.txt")).unwrap()
}

#[cfg(unix)]
pub fn compile_collector(toolchain: &Toolchain) -> PathBuf {
    let output = toolchain.path("collector.o");
    let flags = ["-O1", "-fPIC", "-Wall", "-Wextra", "-Werror", "-c", "-o"];
    run(toolchain.c().args(flags).arg(&output).arg(example("collector.c")));
    output
}

#[test]
#[cfg(unix)]
fn it_finds_the_tables_of_two_objects_however_they_are_linked() {
    let Some(toolchain) = Toolchain::host() else { return };
    let collector = compile_collector(&toolchain);
    let lists = object(&toolchain, "lists.o", &parse_file(&example("lists.sir")));
    let main = object(&toolchain, "main.o", &parse_file(&example("main.sir")));
    let (library, program) = (toolchain.path("liblists.so"), toolchain.path("program"));
    for linker in Linker::ALL {
        let Some(linker) = toolchain.use_linker(linker) else { continue };
        let link = || {
            let mut command = toolchain.c();
            command.arg(&linker).args(["-s", "-Wl,--gc-sections,--fatal-warnings,-z,text"]);
            command
        };
        for mode in ["-pie", "-static"] {
            run(link().arg(mode).args([&collector, &lists, &main]).arg("-o").arg(&program));
            assert_eq!(run(&mut toolchain.command(&program)), expected(), "{linker:?} {mode}");
        }
        run(link().arg("-shared").args([&collector, &lists]).arg("-o").arg(&library));
        run(link().args([&main, &library]).arg("-o").arg(&program));
        assert_eq!(run(&mut toolchain.command(&program)), expected(), "{linker:?} with a shared library");
    }
}

#[test]
fn it_finds_the_tables_of_two_jits() {
    let Some(collector) = Library::named("collector") else { return };
    let output = in_own_process(|| {
        let finder = springtail::stack::springtail_find_table as *const u8;
        // SAFETY: that variable holds a pointer to a function of this type.
        unsafe { *collector.get::<*mut *const u8>("gc_find_table") = finder };

        let names = ["gc_allocate", "gc_collect", "gc_call", "gc_backtrace"];
        let services = names.map(|name| (name, collector.address(name)));
        let lists = finalized(parse_file(&example("lists.sir")), &services);
        let names = ["box", "unbox", "cons", "countdown", "reverse", "weigh"];
        let imports = [&services[..], &names.map(|name| (name, address(&lists, name)))].concat();
        let program = finalized(parse_file(&example("main.sir")), &imports);
        let main = program.function::<unsafe extern "C" fn() -> i32>("main").unwrap();
        // SAFETY: the program has all its imports.
        assert_eq!(unsafe { main() }, 0);
        // SAFETY: null asks for every stream.
        unsafe { libc::fflush(std::ptr::null_mut()) };
    });
    assert!(output.as_ref().is_none_or(|output| output.contains(&expected())), "{output:?}");
}
