//! The bundled collector and the services under it. The programs are in `tests/heap`, and check themselves.

mod embedding;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod linked;

use std::fs;
use std::process::Command;

use springtail::ir::TrapCode;
use springtail_testkit::tools::Platform;

use crate::program::{Ending, feed, project, springtail};

/// Those that need one thread and one module.
const PROGRAMS: [&str; 6] = ["precision", "mortal", "skipping", "limit", "depths", "services"];
const MODES: [&str; 3] = ["", "verify", "stack,gc"];

/// A program with the prelude. Windows has no `usleep`, and any short sleep will do.
fn source(name: &str, platform: Platform) -> String {
    let read = |name| fs::read_to_string(project(&format!("tests/heap/{name}.sir"))).unwrap();
    (read(name) + &read("prelude"))
        .replace("@usleep", if platform.is_windows() { "@_sleep" } else { "@usleep" })
}

/// Tells a program to be small if every safepoint is going to be slow.
fn scale<'a>(command: &'a mut Command, modes: &str) -> &'a mut Command {
    if modes.contains("gc") { command.env("SMALL", "1") } else { command.env_remove("SMALL") }
}

fn run(name: &str, modes: &str, more: &[&str]) -> Ending {
    let mut command = springtail(&["run", "-"]);
    command.args(["--stress", modes].iter().filter(|_| !modes.is_empty())).args(more);
    feed(scale(&mut command, modes), source(name, Platform::HOST))
}

/// `threads.sir` prints the statistics too.
#[track_caller]
fn passes(ending: &Ending, what: &str) {
    assert!(ending.status == Some(0) && ending.stdout == "ok\n", "{what}: {ending:#?}");
}

#[test]
fn the_programs_pass_in_the_jit() {
    for name in PROGRAMS {
        for (modes, level) in MODES.into_iter().zip(["-O0", "-O2", "-O0"]) {
            passes(&run(name, modes, &[level]), &format!("{name} {level} {modes}"));
        }
    }
}

#[test]
fn four_threads_share_a_heap_beside_blocking_calls() {
    for modes in ["verify", "stack,gc"] {
        passes(&run("threads", modes, &["--threads", "6", "--", "100"]), modes);
    }
}

#[test]
#[ignore = "it takes a minute"]
fn four_threads_share_a_heap_for_a_minute() {
    let ending = run("threads", "verify", &["--threads", "6", "-O2", "--", "60000"]);
    passes(&ending, "a minute");
    eprintln!("{}", ending.stderr);
}

/// Runs a `main` with this body, which has the prelude.
fn run_body(body: &str, options: &[&str]) -> Ending {
    let prelude = fs::read_to_string(project("tests/heap/prelude.sir")).unwrap();
    let imports = "
        import fn c @springtail_self() -> word
        import fn c @springtail_heap_set_pointer_tags(word)
        import fn c @springtail_heap_own(word, word) -> ref
        import fn c @springtail_heap_add_roots(word, word)
        import fn c @springtail_heap_add_finalizer(ref, word, word)
        import fn c @springtail_heap_add_c_finalizer(ref, word, word)";
    let source = format!("export fn guest @main() {{\n{body}\nret\n}}\n{imports}\n{prelude}");
    feed(&mut springtail(&[&["run", "-"], options].concat()), source)
}

#[test]
fn stress_finds_a_missing_barrier_and_a_hidden_reference() {
    let no_barrier = "%old = call @pair(0, 0)\n%young = call @box(1)\nstore [%old + 1w], %young";
    let hidden = "%box = call @box(1)\n%bits = fromref %box\ncall @minor()\n%old = toref %bits";
    for (body, fault) in [(no_barrier, "stored with no barrier"), (hidden, "but to no object")] {
        let ending =
            run_body(&format!("{body}\ncall @minor()\ncall @is_dead(%old)"), &["-O0", "--stress", "gc"]);
        let is_found =
            ending.stderr.starts_with("fatal: the heap is corrupt") && ending.stderr.contains(fault);
        assert!(is_found && ending.status != Some(0), "{ending:#?}");
    }
}

#[test]
fn senseless_requests_throw_and_say_where() {
    for (body, trap) in [
        ("call @springtail_heap_weak(0x10, 0)", "bad call"),
        ("call @springtail_heap_weak(0, 0)\ncall @springtail_heap_set_pointer_tags(1)", "bad call"),
        ("call @springtail_heap_set_pointer_tags(1)\n%box = alloc 0, 1w", "bad call"),
        ("%layout = add 0x10:word, 0\n%large = alloc %layout, 5000", "bad call"),
        ("%array = call @array(300_000)\ncall @is_dead(%array)", "out of memory"),
    ] {
        let bad_call = TrapCode::BadCall.to_string();
        run_body(body, &["--heap-limit", "1M"])
            .fails(70, &[&trap.replace("bad call", &bad_call), "in @main at"]);
    }
    run_body("", &["--heap-limit", "1X"]).fails(2, &["must be a number of bytes"]);
}

#[test]
fn the_interpreter_refuses_the_same_arguments() {
    let own_twice = "%self = call @springtail_self()
        %owner = call @springtail_heap_own(0, %self)
        call @springtail_heap_own(0, %self)";
    for (body, trap) in [
        ("call @statistic(13)", TrapCode::BadCall),
        ("call @springtail_heap_set_pointer_tags(256)", TrapCode::BadCall),
        ("call @springtail_heap_add_roots(0, 1)", TrapCode::BadCall),
        ("%box = call @box(1)\ncall @springtail_heap_add_finalizer(%box, 0, 0)", TrapCode::BadCall),
        ("%box = call @box(1)\ncall @springtail_heap_add_c_finalizer(%box, 0, 0)", TrapCode::BadCall),
        ("call @springtail_heap_own(0, 5)", TrapCode::BadProcess),
        (own_twice, TrapCode::BadProcess),
    ] {
        for way in ["-O0", "--interpret"] {
            run_body(body, &[way]).fails(70, &[&trap.to_string(), "in @main at"]);
        }
    }
}

/// The program's own collections keep the nursery from filling, so no allocation has to collect.
#[test]
fn a_handler_has_room_whoever_found_the_limit_passed() {
    let body = "slot $list 1w refs 0
        entry:
            jump grow
        grow catch full:
            %rest: ref = load [$list]
            %cell = alloc 0, 2000, %rest
            store [$list], %cell
            call @minor()
            jump grow
        full(%code: word, %value: ref):
            %report = alloc 0, 4000
            %kept: ref = load [$list]
            call @is_dead(%kept)
            call @pass()";
    passes(&run_body(body, &["--heap-limit", "64K"]), "the handler");
}
