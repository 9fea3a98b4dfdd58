//! COFF objects, as MinGW's linker, `lld-link`, LLVM's readers and Wine see them.

mod arm64;
mod mingw;
mod msvc;

use std::path::{Path, PathBuf};
use std::process::Command;

use object::{Object, ObjectSection};
use springtail::ir::Module;
use springtail::{Arch, Target, write_object};

use crate::level::default_options;
use crate::platform::{parse, parse_file};
use crate::program::project;

fn fixture(name: &str) -> PathBuf {
    project("tests/suite/coff").join(name)
}

#[track_caller]
fn compile(triple: &str, module: &Module) -> Vec<u8> {
    write_object(module, &triple.parse().unwrap(), default_options()).unwrap()
}

/// Runs a linker, which must succeed and print nothing: not even a note.
#[track_caller]
fn link(command: &mut Command) {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && log.is_empty(), "{command:?} ended with {}\n{log}", output.status);
}

/// The names that an image exports, in alphabetical order.
fn exports(image: &Path) -> Vec<String> {
    let listing =
        springtail_testkit::tools::run(Command::new("llvm-readobj").arg("--coff-exports").arg(image));
    listing.lines().filter_map(|line| Some(line.trim().strip_prefix("Name: ")?.to_owned())).collect()
}

fn targets() -> impl Iterator<Item = Target> {
    Target::all().into_iter().filter(|target| target.system().is_windows())
}

#[test]
fn a_name_that_a_directive_cannot_hold_is_not_exported() {
    for target in targets() {
        for (character, is_refused) in [(",", true), ("\\n", true), ("@", target.arch() == Arch::X86_32)] {
            let write = |linkage: &str| {
                let module = parse(&format!("{linkage} data @\"a{character}b\" = i8 1"));
                write_object(&module, &target, default_options()).err().map(|error| error.to_string())
            };
            let refusal = format!("exported from COFF cannot contain '{character}'");
            assert_eq!(write("hidden"), None);
            assert_eq!(
                write("export").map(|it| it.ends_with(&refusal)),
                is_refused.then_some(true),
                "{target}"
            );
        }
    }
}

/// An unwinder looks a caller up by its return address, which must not lie in the next entry or in a gap.
#[test]
fn a_call_never_ends_an_entry_of_the_function_table() {
    let module = parse(
        "import fn c @abort() noreturn
        fn tail @f(%x: i32) {
            br %x, leave, stop
        stop:
            call @abort()
            trap unreachable
        leave:
            call @g()
            tailcall @g()
        }
        noinline fn tail @g() {
            call @abort()
            trap unreachable
        }",
    );
    let target = "x86_64-pc-windows-msvc";
    let bytes = compile(target, &module);
    let file = object::File::parse(&bytes[..]).unwrap();
    let words = file.section_by_name(".pdata").unwrap().data().unwrap().as_chunks().0;
    let entries: Vec<_> =
        words.chunks(3).map(|entry| u32::from_le_bytes(entry[0])..u32::from_le_bytes(entry[1])).collect();
    let (mut start, mut calls) = (0, 0);
    for code in crate::machine_code::compile(&target.parse().unwrap(), &module).values() {
        for returned in code.safepoints.iter().map(|safepoint| start + safepoint.offset) {
            assert!(entries.iter().any(|entry| entry.contains(&(returned - 1)) && entry.contains(&returned)));
            calls += 1;
        }
        start += (code.bytes.len() as u32).next_multiple_of(16);
    }
    assert_eq!(calls, 3);
}
