//! Real gdb prints the whole backtrace: from C, through guest frames, a callback and more of them, into the host.

use std::path::Path;

use springtail_testkit::tools::{Gdb, Machine, Toolchain};

use crate::program::{build, link_with_runtime, project};

const FILE: &str = "tests/suite/guest_programs/fixtures/debugging/frames.sir";

/// `host` is the start of the name of a function that called into the runtime.
#[track_caller]
fn check_backtrace(gdb: &Gdb, machine: Machine, program: &Path, args: &[&str], host: &str) {
    let transcript =
        gdb.run(machine, program, args, &project(""), &["break leaf", "continue", "bt", "continue"]);
    let (backtraces, text) = (transcript.backtraces(), &transcript.0);
    let [backtrace] = &backtraces[..] else { panic!("{text}") };
    let is_ours = |frame: &&String| frame.contains("frames.sir:");
    let ours: Vec<_> =
        backtrace.iter().filter(is_ours).map(|frame| frame.replace(&format!(" at {FILE}"), "")).collect();
    let deep = ["descend:19"; 100];
    let expected = [&["leaf:39", "callback:34", "in_c:29", "descend:23"][..], &deep, &["outer:10"]].concat();
    assert_eq!(ours[..ours.len().min(expected.len())], expected, "{machine:?}\n{text}");

    let mut below = backtrace.iter().skip_while(|frame| !frame.starts_with("outer "));
    assert!(below.any(|frame| frame.starts_with(host)), "{machine:?}\n{text}");
    let are_named = backtrace.iter().all(|frame| !frame.starts_with("??"));
    assert!(are_named && !text.contains("Backtrace stopped"), "{machine:?}\n{text}");
    assert!(text.contains("exited normally"), "{machine:?}\n{text}");
}

#[test]
fn it_walks_guest_frames_in_the_jit() {
    let Some(gdb) = Gdb::find() else { return };
    let program = env!("CARGO_BIN_EXE_springtail").as_ref();
    check_backtrace(&gdb, Machine::HOST, program, &["run", "-g", FILE], "springtail::main");
}

#[test]
fn it_walks_guest_frames_in_linked_code() {
    let Some(gdb) = Gdb::find() else { return };
    for toolchain in Machine::ALL.into_iter().filter_map(Toolchain::new) {
        let object = build(&toolchain, FILE.as_ref(), &["-O0", "-g"]);
        let Some(program) = link_with_runtime(&toolchain, &[object]) else { continue };
        check_backtrace(&gdb, toolchain.platform().machine, &program, &[], "springtail_main");
    }
}
