//! Stored objects, and objects as another release would make them, with today's compiler and runtime.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use springtail_abi::{HEADER_SIZE, INTERFACE};
use springtail_testkit::tools::{Platform, Toolchain, run};

use super::{objects, table_in};
use crate::program::{build, feed, link_with_runtime, project};

const VERSION_FIELD: usize = 4;
const INTERFACE_FIELD: usize = 52;
const OTHER_FORMAT: &str = "an object has a frame table of version 99, but this runtime reads version 1";
const OTHER_INTERFACE: &str = "was compiled for version 99 of the runtime's interface";

/// Puts 99 in a field of the header of `object`'s table, where that lies in the `linked` file.
fn with_99(linked: &[u8], object: &[u8], field: usize) -> Vec<u8> {
    // These fields follow the one that a linker fills in.
    let known = &table_in(object).bytes()[16..HEADER_SIZE];
    let start = linked.windows(known.len()).position(|bytes| bytes == known).unwrap() - 16;
    let mut bytes = linked.to_vec();
    bytes[start + field] = 99;
    bytes
}

fn check(platform: Platform) -> Option<()> {
    let toolchain = Toolchain::new(platform)?;
    let main = build(&toolchain, &project("tests/suite/stored/main.sir"), &[]);
    for path in objects(platform) {
        let (program, object) = (link_with_runtime(&toolchain, &[&main, &path])?, fs::read(&path).unwrap());
        let start = |stress| feed(toolchain.command(&program).env("SPRINGTAIL_STRESS", stress), "");
        if table_in(&object).interface() != INTERFACE {
            start("").fails(70, &["of the runtime's interface"]);
            continue;
        }
        let rotated = "2 3 4 5 6 7 8 9 10 11 12 13 0 1 2.5 3.5 4.5 5.5 6.5 7.5 8.5 9.5 0.5 1.5";
        for stress in ["verify", "stack,gc,verify"] {
            start(stress).gives(0, &format!("{rotated}\n5050\n11\n12\n42\n-1\n"));
        }
        let linked = fs::read(&program).unwrap();
        for (field, message) in [(VERSION_FIELD, OTHER_FORMAT), (INTERFACE_FIELD, OTHER_INTERFACE)] {
            // If this process wrote the program, another thread's child could hold it open, and it would not start.
            let patched = toolchain.path("patched");
            fs::write(&patched, with_99(&linked, &object, field)).unwrap();
            run(Command::new("cp").arg(patched).arg(&program));
            assert_eq!(start("").fails(70, &[message]).stdout, "");
        }
    }
    Some(())
}

#[test]
fn an_object_runs_or_is_refused_on_every_platform() {
    thread::scope(|scope| {
        for platform in Platform::ALL {
            let thread = thread::Builder::new().name(format!("stored objects on {platform}"));
            thread.spawn_scoped(scope, move || check(platform)).unwrap();
        }
    });
}

/// A shared library with 99 in a field of its table.
fn library(toolchain: &Toolchain, field: usize) -> PathBuf {
    let object = build(toolchain, Path::new("tests/suite/stored/plugin.sir"), &[]);
    let library = toolchain.path(&format!("plugin{field}.so"));
    run(toolchain.c().arg("-shared").arg(&object).arg("-o").arg(&library));
    fs::write(&library, with_99(&fs::read(&library).unwrap(), &fs::read(object).unwrap(), field)).unwrap();
    library
}

#[test]
fn a_library_of_another_release_is_refused_however_it_is_reached() {
    let Some(toolchain) = Toolchain::host() else { return };
    let Some(program) = link_with_runtime(&toolchain, &[project("tests/suite/stored/host.c")]) else {
        return;
    };
    for (field, message) in [(VERSION_FIELD, OTHER_FORMAT), (INTERFACE_FIELD, OTHER_INTERFACE)] {
        let library = library(&toolchain, field);
        for way in ["call", "late", "walk"] {
            let ending = feed(toolchain.command(&program).arg(&library).arg(way), "");
            if (field, way) == (INTERFACE_FIELD, "walk") {
                ending.gives(0, "version 1\n1 frame\n");
            } else {
                let is_refused = ending.stderr.starts_with("fatal: ") && ending.stderr.contains(message);
                assert!(is_refused && ending.status.is_none(), "{way}: {ending:#?}");
                assert_eq!(ending.stdout, if way == "walk" { "version 99\n" } else { "" });
            }
        }
    }
}
