//! Real gdb, on linked code and on the JIT's. And the lists by which gdb and perf learn of the latter.

use std::path::Path;
use std::{fs, ptr};

use object::{Object, ObjectSection, ObjectSymbol};
use springtail::{Jit, Options};
use springtail_testkit::tools::{Gdb, Machine};

use super::{line, steps};
use crate::program::project;

/// Breaks on a function and on lines, and steps.
#[track_caller]
fn debug(gdb: &Gdb, machine: Machine, program: &Path, args: &[&str]) {
    let on_line = format!("break steps.sir:{}", line("less"));
    let stops = ["break outer", &on_line, "break other.ml:70", "continue", "bt", "continue", "bt"];
    let commands = [&stops[..], &["continue", "bt", "next", "bt", "next", "bt", "continue"]].concat();
    let transcript = gdb.run(machine, program, args, &project("tests/suite/debugging"), &commands);

    let at = |function: &str, comment| format!("{function} at steps.sir:{}", line(comment));
    let (outer, main) = (at("outer", "map"), at("main", "main"));
    let expected = [
        vec![at("outer", "first"), main.clone()],
        vec![at("leaf", "less"), "list.map at list.ml:11".into(), outer.clone(), main.clone()],
        vec!["list.map at other.ml:70".into(), outer.clone(), main.clone()],
        vec!["list.map at list.ml:12".into(), outer, main.clone()],
        vec![at("outer", "add"), main],
    ];
    let (backtraces, text) = (transcript.backtraces(), &transcript.0);
    assert_eq!(backtraces.len(), expected.len(), "{text}");
    for (backtrace, expected) in backtraces.iter().zip(expected) {
        assert!(backtrace.starts_with(&expected), "expected {expected:?} for {machine:?} in\n{text}");
        // Under a JIT, the host's frames follow.
        let is_hosts = |frame: &String| frame.contains("run.rs:") || frame.contains("cli::run::");
        assert!(args.is_empty() || backtrace.iter().any(is_hosts), "{text}");
    }
    assert!(text.contains("%less = sub %square, 50") && text.contains("exited normally"), "{text}");
}

/// Each architecture is linked whole, and from sections that another linker sifts.
#[test]
#[cfg(target_arch = "x86_64")]
fn it_stops_and_names_frames_in_linked_code() {
    use springtail_testkit::tools::{Linker, Toolchain, run};

    let Some(gdb) = Gdb::find() else { return };
    for (machine, sifter) in Machine::ALL.into_iter().zip([Linker::Mold, Linker::Gnu, Linker::Lld]) {
        let Some(toolchain) = Toolchain::new(machine) else { continue };
        let (object, program) = (toolchain.path("steps.o"), toolchain.path("steps"));
        for (flags, linker) in [(&[][..], Linker::Gnu), (&["--function-sections"], sifter)] {
            let Some(linker) = toolchain.use_linker(linker) else { continue };
            let mut build = crate::program::springtail(&[
                "build",
                "-O0",
                "-g",
                "steps.sir",
                "--target",
                &machine.triple(),
            ]);
            run(build.current_dir(project("tests/suite/debugging")).args(flags).arg("-o").arg(&object));
            run(toolchain.c().arg(linker).arg("-Wl,--gc-sections").arg(&object).arg("-o").arg(&program));
            debug(&gdb, machine, &program, &[]);
        }
    }
}

#[test]
fn it_stops_and_names_frames_in_the_jit() {
    let Some(gdb) = Gdb::find() else { return };
    debug(&gdb, Machine::HOST, env!("CARGO_BIN_EXE_springtail").as_ref(), &["run", "-g", "steps.sir"]);
}

#[test]
fn it_stops_once_in_a_lazy_function_and_sees_no_stub() {
    let Some(gdb) = Gdb::find() else { return };
    let (program, args) = (env!("CARGO_BIN_EXE_springtail").as_ref(), ["run", "-g", "--lazy", "steps.sir"]);
    let commands = ["break outer", "continue", "bt", "continue"];
    let transcript = gdb.run(Machine::HOST, program, &args, &project("tests/suite/debugging"), &commands);
    let expected =
        [("outer", "first"), ("main", "main")].map(|(name, at)| format!("{name} at steps.sir:{}", line(at)));
    assert!(
        transcript.backtraces()[0].starts_with(&expected) && transcript.0.contains("exited normally"),
        "{}",
        transcript.0
    );
}

#[repr(C)]
struct Descriptor {
    version: u32,
    action: u32,
    relevant: *const Entry,
    first: *const Entry,
}

#[repr(C)]
struct Entry {
    next: *const Entry,
    previous: *const Entry,
    file: *const u8,
    size: u64,
}

// This program plays another JIT, which defines gdb's two symbols itself and has one entry.
static mut FOREIGN: Entry = Entry { next: ptr::null(), previous: ptr::null(), file: ptr::null(), size: 0 };
#[unsafe(no_mangle)]
static mut __jit_debug_descriptor: Descriptor =
    Descriptor { version: 1, action: 0, relevant: ptr::null(), first: &raw const FOREIGN };
static ACTIONS: std::sync::Mutex<Vec<u32>> = std::sync::Mutex::new(Vec::new());

#[unsafe(no_mangle)]
extern "C" fn __jit_debug_register_code() {
    // SAFETY: the caller has just written it.
    ACTIONS.lock().unwrap().push(unsafe { __jit_debug_descriptor.action });
}

/// Where each entry of the list says that `main` is, or 0 for the foreign one.
fn listed() -> Vec<usize> {
    // SAFETY: only one test registers, and the entries on the list are alive.
    unsafe {
        let (mut found, mut previous, mut next) = (Vec::new(), ptr::null(), __jit_debug_descriptor.first);
        while let Some(entry) = next.as_ref() {
            assert_eq!(entry.previous, previous);
            let bytes = ptr::slice_from_raw_parts(entry.file, entry.size as usize).as_ref();
            found.push(bytes.map_or(0, |bytes| {
                let file = object::File::parse(bytes).unwrap();
                file.section_by_name(".text").unwrap().address()
                    + file.symbol_by_name("main").unwrap().address()
            }) as usize);
            (previous, next) = (next, entry.next);
        }
        found
    }
}

fn finalized(options: Options) -> (Jit, usize) {
    let mut jit = Jit::new(steps(), options).unwrap();
    jit.finalize().unwrap();
    let main = jit.address(jit.module().lookup("main").unwrap()).unwrap();
    (jit, main as usize)
}

#[test]
fn jits_share_the_list_of_another_and_leave_it_when_dropped() {
    let mut options = Options::default();
    options.gdb = true;
    let [first, second, third] = [(); 3].map(|()| finalized(options));
    let _silent = finalized(Options::default());
    assert_eq!(listed(), [third.1, second.1, first.1, 0]);
    drop(second);
    assert_eq!(listed(), [third.1, first.1, 0]);
    drop(third);
    assert_eq!(listed(), [first.1, 0]);
    drop(first);
    assert_eq!((listed(), &ACTIONS.lock().unwrap()[..]), (vec![0], &[1, 1, 1, 2, 2, 2][..]));
}

#[test]
fn the_perf_map_has_a_line_for_each_function_or_finalize_says_why_not() {
    let (path, mut options) = (format!("/tmp/perf-{}.map", std::process::id()), Options::default());
    options.perf_map = true;
    _ = fs::remove_file(&path);
    let mut odd =
        Jit::new(crate::ir_files::parse("fn c @\"two\\nlines\"() { ret }", "odd.sir"), options).unwrap();
    fs::create_dir(&path).unwrap();
    let refusal = odd.finalize();
    fs::remove_dir(&path).unwrap();
    assert!(refusal.unwrap_err().to_string().starts_with(&format!("cannot write {path}: ")));
    odd.finalize().unwrap();

    let (jit, _) = finalized(options);
    let map = fs::read_to_string(&path).unwrap();
    fs::remove_file(&path).unwrap();
    let (first, rest) = map.split_once('\n').unwrap();
    assert!(first.ends_with(" two\\nlines") && rest.lines().count() == 6, "{map}");
    for line in rest.lines() {
        let [start, size, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let [start, size] = [start, size].map(|number| usize::from_str_radix(number, 16).unwrap());
        let last = jit.locate(start + size - 1).unwrap();
        assert_eq!((last.function, last.offset), (name, size - 1));
        assert!(jit.locate(start + size).is_none_or(|next| next.offset == 0));
    }
}
