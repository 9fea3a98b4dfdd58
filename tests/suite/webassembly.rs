//! WebAssembly from end to end: conformance scripts, real programs, traps and WASI.

use std::fs;
use std::process::Command;

use springtail_testkit::tools;
#[cfg(unix)]
use springtail_testkit::tools::Toolchain;

#[cfg(unix)]
use crate::program::link;
use crate::program::{feed, project, springtail};

const MODES: [&str; 2] = ["--wasm=native", "--wasm=guest"];

fn check_conformance(flags: [&str; 2], summary: &str) {
    let Some(folder) = tools::wasm_spec() else { return };
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let scripts = files.filter(|path| path.extension().is_some_and(|extension| extension == "wast"));
    feed(springtail(&["wast"]).args(flags).args(scripts), "").gives(0, summary);
}

#[test]
fn the_conformance_scripts_pass_in_guest_mode() {
    let summary = "assert_exhaustion: 15 passed, 0 failed, 0 skipped\n\
        assert_invalid: 1046 passed, 0 failed, 0 skipped\n\
        assert_malformed: 353 passed, 0 failed, 0 skipped\n\
        assert_return: 18305 passed, 0 failed, 0 skipped\n\
        assert_trap: 450 passed, 0 failed, 0 skipped\n\
        20169 passed, 0 failed, 0 skipped\n";
    check_conformance(["--wasm=guest", "-O0"], summary);
    // The other hosts are emulated, and would take too long.
    if cfg!(all(unix, any(target_arch = "x86_64", target_arch = "x86"))) {
        check_conformance(["--wasm=guest", "-O2"], summary);
    }
}

#[test]
fn the_conformance_scripts_pass_in_native_mode() {
    let summary = "assert_exhaustion: 0 passed, 0 failed, 15 skipped\n\
        assert_invalid: 1046 passed, 0 failed, 0 skipped\n\
        assert_malformed: 353 passed, 0 failed, 0 skipped\n\
        assert_return: 18305 passed, 0 failed, 0 skipped\n\
        assert_trap: 0 passed, 0 failed, 450 skipped\n\
        19704 passed, 0 failed, 465 skipped\n";
    check_conformance(["--wasm=native", "-O0"], summary);
}

#[test]
fn our_own_script_passes() {
    let summary = "assert_return: 20 passed, 0 failed, 0 skipped\n20 passed, 0 failed, 0 skipped\n";
    for level in ["-O0", "-O2"] {
        for mode in MODES {
            feed(&mut springtail(&["wast", level, mode, "tests/wasm/edges.wast"]), "").gives(0, summary);
        }
    }
}

/// Runs a workload on the text of its input.
fn check_workload(command: &mut Command, input: &str) {
    let read = |name: &str| fs::read_to_string(project("benches/workloads").join(name)).unwrap();
    feed(command.arg(read(input)), "").gives(0, &read(&format!("{input}.expected")));
}

fn run_in_jit(mode: &str, name: &str, input: &str) {
    let Some(folder) = tools::workloads() else { return };
    check_workload(springtail(&["run"]).arg(folder.join(name)).args([mode, "--"]), input);
}

#[cfg(unix)]
fn run_linked(name: &str, input: &str) {
    let Some(folder) = tools::workloads() else { return };
    for toolchain in Toolchain::each() {
        check_workload(
            &mut toolchain.command(link(&toolchain, &folder.join(name), &["--wasm=native"])),
            input,
        );
    }
}

#[test]
fn lua_runs_in_the_jit() {
    run_in_jit("--wasm=native", "lua.wasm", "work.lua");
}

#[test]
#[cfg(unix)]
fn lua_runs_linked() {
    run_linked("lua.wasm", "work.lua");
}

#[test]
fn sqlite_runs_in_the_jit() {
    run_in_jit("--wasm=native", "sqlite.wasm", "work.sql");
}

#[test]
#[cfg(unix)]
fn sqlite_runs_linked() {
    run_linked("sqlite.wasm", "work.sql");
}

#[test]
fn lua_runs_as_guest_code_in_the_jit() {
    run_in_jit("--wasm=guest", "lua.wasm", "work.lua");
}

#[test]
fn sqlite_runs_as_guest_code_in_the_jit() {
    run_in_jit("--wasm=guest", "sqlite.wasm", "work.sql");
}

/// For each letter from `b` that `traps.wat` takes, the reason and the function that traps.
const TRAPS: &[(&str, &str)] = &[
    ("unreachable code was reached", "unreachable"),
    ("divide by zero", "divide_by"),
    ("overflow", "divide_by"),
    ("divide by zero", "remainder"),
    ("out of bounds access", "load_past_end"),
    ("out of bounds access", "store_far"),
    ("out of bounds access", "huge_offset"),
    ("out of bounds access", "constant_past_end"),
    ("out of bounds access", "dropped_load"),
    ("out of bounds access", "fill"),
    ("out of bounds access", "copy"),
    ("invalid conversion", "not_a_number"),
    ("invalid conversion", "too_large"),
    ("invalid conversion", "negative"),
    ("bad indirect call", "null"),
    ("bad indirect call", "wrong_type"),
    ("bad indirect call", "past_table"),
    (EXHAUSTED, "recurse"),
    ("out of bounds access", "past_growth"),
];

const EXHAUSTED: &str = "call stack exhausted";

/// Runs each case, and checks its message against the parts that `expected` gives.
fn check_traps(command: impl Fn() -> Command, expected: impl Fn(&str, &str) -> Vec<String>) {
    feed(command().arg("a"), "").gives(0, "before\n");
    for (letter, &(reason, function)) in ('b'..).zip(TRAPS) {
        let (ending, parts) = (feed(command().arg(letter.to_string()), ""), expected(reason, function));
        ending.fails(70, &parts.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(ending.stdout, "before\n");
    }
}

#[test]
fn a_trap_in_the_jit_names_its_reason_function_and_line() {
    for level in ["-O0", "-O2"] {
        check_traps(
            || springtail(&["run", level, "--wasm=native", "tests/wasm/traps.wat", "--"]),
            |reason, function| match reason {
                EXHAUSTED => vec![format!("error: trap: {reason}")],
                _ => vec![format!("{reason} in @{function}."), "--> tests/wasm/traps.wat:".into()],
            },
        );
    }
}

#[test]
#[cfg(unix)]
fn a_trap_in_a_linked_program_names_its_reason() {
    for toolchain in Toolchain::each() {
        let program = link(&toolchain, &project("tests/wasm/traps.wat"), &["--wasm=native"]);
        check_traps(|| toolchain.command(&program), |reason, _| vec!["error: trap: ".into(), reason.into()]);
    }
}

#[test]
fn a_trap_in_the_interpreter_names_its_reason_and_function() {
    for (letter, (reason, function)) in [("c", TRAPS[1]), ("f", TRAPS[4]), ("g", TRAPS[5]), ("t", TRAPS[18])]
    {
        feed(
            &mut springtail(&["run", "--wasm=native", "--interpret", "tests/wasm/traps.wat", "--", letter]),
            "",
        )
        .fails(70, &[&format!("{reason} in @{function}."), "--> tests/wasm/traps.wat:"]);
    }
}

/// How the message of a trap that nothing catches starts.
fn uncaught(reason: &str, function: &str) -> Vec<String> {
    let reason = match (reason, function) {
        (EXHAUSTED, _) => "stack overflow",
        (_, "too_large" | "negative") => "overflow",
        _ => reason,
    };
    vec!["error: uncaught exception: trap: ".into(), format!("{reason}\n  in @{function}.")]
}

#[test]
fn a_trap_in_guest_code_is_an_exception_with_a_trace() {
    check_traps(|| springtail(&["run", "tests/wasm/traps.wat", "--"]), uncaught);
    let expected = "error: uncaught exception: trap: integer divide by zero\n  \
        in @divide_by.3 at tests/wasm/traps.wat:15:43\n  \
        in @divide.6 at tests/wasm/traps.wat:19:18\n  \
        in @_start.24 at tests/wasm/traps.wat:43:6\n  \
        in @wasm.run\n";
    for flag in ["-O0", "-O2", "--interpret", "--stress=stack"] {
        let ending = feed(&mut springtail(&["run", flag, "tests/wasm/traps.wat", "--", "c"]), "");
        assert_eq!(ending.fails(70, &[]).stderr, expected, "{flag}");
    }
}

#[test]
fn an_export_can_be_invoked_in_either_mode() {
    let text = r#"(memory 1) (data (i32.const 8) "\2a")
        (func (export "peek") (param i32) (result i32) (i32.load (local.get 0)))"#;
    for mode in MODES {
        let peek =
            |address| feed(&mut springtail(&["run", mode, "-", "--invoke", "peek", "--", address]), text);
        peek("8").gives(0, "42\n");
        peek("65533").fails(70, &["trap: out of bounds access"]);
    }
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn guest_code_traps_and_has_wasi_when_linked() {
    use crate::program::{build, link_with_runtime};
    for toolchain in tools::Platform::ALL.into_iter().filter_map(Toolchain::new) {
        let link = |file| link_with_runtime(&toolchain, &[build(&toolchain, &project(file), &[])]);
        let Some(program) = link("tests/wasm/traps.wat") else { continue };
        check_traps(|| toolchain.command(&program), uncaught);
        let program = link("tests/wasm/wasi.wat").unwrap();
        check_wasi(|| toolchain.command(&program));
    }
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn lua_runs_as_guest_code_linked() {
    use crate::program::{build, link_with_runtime};
    let (Some(folder), Some(toolchain)) = (tools::workloads(), Toolchain::host()) else { return };
    let object = build(&toolchain, &folder.join("lua.wasm"), &[]);
    let Some(program) = link_with_runtime(&toolchain, &[object]) else { return };
    check_workload(&mut toolchain.command(program), "work.lua");
}

#[test]
fn a_segment_that_does_not_fit_traps_before_anything_runs() {
    for segment in ["(data (i32.const 65535) \"ab\")", "(elem (i32.const 2) $start)"] {
        let text = format!(
            "(module (memory 1) (table 2 funcref) (func $start unreachable) (start $start) {segment})"
        );
        for mode in MODES {
            feed(&mut springtail(&["run", mode, "-"]), &text)
                .fails(70, &["out of bounds access", " in @wasm.instantiate"]);
        }
    }
}

fn check_wasi(command: impl Fn() -> Command) {
    let ending = feed(command().args(["first", "", "--трето"]), "some lines\nof\r\n\x1a input\n");
    let expected = "first\n\n--трето\nsome lines\nof\r\n\x1a input\nonetwo\n";
    assert_eq!(String::from_utf8_lossy(&ending.fails(100, &[]).exact_stdout), expected);
    assert_eq!(ending.stderr, "");
    #[cfg(unix)]
    {
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        const ENOSPC: i32 = 51;
        crate::program::feed_into(command().arg("first"), "", full).gives(ENOSPC, "");
    }
}

#[test]
fn wasi_works_in_the_jit_and_the_interpreter() {
    for mode in MODES {
        check_wasi(|| springtail(&["run", mode, "tests/wasm/wasi.wat", "--"]));
        check_wasi(|| springtail(&["run", mode, "--interpret", "tests/wasm/wasi.wat", "--"]));
    }
}

#[test]
#[cfg(unix)]
fn wasi_works_linked() {
    for toolchain in Toolchain::each() {
        let program = link(&toolchain, &project("tests/wasm/wasi.wat"), &["-O0", "--wasm=native"]);
        check_wasi(|| toolchain.command(&program));
    }
}

#[test]
fn wasi_with_no_memory_finds_every_pointer_bad() {
    let text = r#"(import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
        (func (export "main") (result i32) (call $random (i32.const 0) (i32.const 1)))"#;
    feed(&mut springtail(&["run", "-"]), text).gives(21, "");
}

#[test]
fn a_refusal_points_into_the_text_or_the_binary() {
    let check =
        |input: &[u8], parts: &[&str]| _ = feed(&mut springtail(&["check", "-"]), input).fails(1, parts);
    check(
        b"(module (table 1 funcref) (func)\n (func (drop\n  (table.size))))",
        &["`table.size`", "<stdin>:3:4"],
    );
    check(b"(module\n (func (import \"env\" \"f\")))", &["\"env\" \"f\"", "<stdin>:2:3"]);
    check(b"(module (func)\n  (func (result i32)))", &["type mismatch", "<stdin>:2:4"]);
    check(b";; A comment.\n(module (func call $missing))", &["$missing", "<stdin>:2:20"]);
    check(b"\0asm\x01\0\0\0\x01\x7f", &["<stdin>, byte 0xa"]);
}

#[test]
fn wast_counts_and_shows_what_fails() {
    let script = r#"(module (func (export "id") (param f32) (result f32) (local.get 0)))
(assert_return (invoke "id" (f32.const -nan)) (f32.const nan:canonical))
(assert_return (invoke "id" (f32.const nan:0x400001)) (f32.const nan:arithmetic))
(assert_return (invoke "id" (f32.const nan:0x400001)) (f32.const nan:canonical))
(assert_return (invoke "id" (f32.const nan:0x1)) (f32.const nan:arithmetic))
(assert_return (invoke "id" (f32.const 0)))
(assert_trap (invoke "id" (f32.const 0)) "unreachable")
(assert_return (invoke "id" (f32.const -0)) (f32.const 0))
(assert_invalid (module (func (result i32))) "type mismatch")
(assert_invalid (module (func)) "type mismatch")
(assert_malformed (module quote "(func") "unexpected end")
(assert_malformed (module binary "\00asm\01\00\00\00") "unexpected end")
(module (import "env" "f" (func)))
(assert_return (invoke "id" (f32.const 0)) (f32.const 0))"#;
    let ending = feed(&mut springtail(&["wast", "--wasm=native", "-"]), script);
    let lines = [4, 5, 6, 8, 10, 12, 13, 14].map(|line| format!("<stdin>:{line}:2"));
    ending.fails(1, &lines.each_ref().map(String::as_str));
    ending
        .fails(1, &["expected [f32 0.0 (0x0)], found [f32 -0.0 (0x80000000)]; a skipped call came earlier"]);
    assert!(ending.stdout.contains("assert_return: 2 passed, 5 failed, 0 skipped\n"), "{ending:?}");
    assert!(ending.stdout.ends_with("\n4 passed, 8 failed, 1 skipped\n"), "{ending:?}");

    let script = "(module (func (export \"f\") unreachable))\n(assert_return (invoke \"f\"))";
    feed(&mut springtail(&["wast", "--wasm=native", "-"]), script)
        .fails(70, &["unexpected trap: unreachable", "<stdin>:2:2"]);
    feed(&mut springtail(&["wast", "-"]), "(assert_return (").fails(1, &["<stdin>:1:"]);
}

#[test]
fn wast_holds_a_trap_to_its_reason() {
    let script = r#"(module (memory 1)
  (func (export "divide") (param i32) (result i32) (i32.store (i32.const 0) (i32.const 5)) (i32.div_u (i32.const 1) (local.get 0)))
  (func (export "peek") (result i32) (i32.load (i32.const 0))))
(assert_trap (invoke "divide" (i32.const 0)) "integer divide by zero")
(assert_trap (module (memory 1) (data (i32.const 65536) "x")) "out of bounds memory access")
(assert_trap (module (func $start unreachable) (start $start)) "unreachable")
(assert_return (invoke "peek") (i32.const 5))
(assert_trap (invoke "divide" (i32.const 0)) "integer overflow")
(assert_exhaustion (invoke "divide" (i32.const 1)) "call stack exhausted")
(assert_return (invoke "divide" (i32.const 0)) (i32.const 0))"#;
    let ending = feed(&mut springtail(&["wast", "-"]), script);
    let messages = [
        "expected the trap \"integer overflow\", found the trap \"integer divide by zero\"\n --> <stdin>:8:2",
        "expected the trap \"call stack exhausted\", found no trap\n --> <stdin>:9:2",
        "unexpected trap: integer divide by zero\n  --> <stdin>:10:2",
    ];
    assert!(ending.fails(1, &messages).stdout.ends_with("\n4 passed, 3 failed, 0 skipped\n"), "{ending:?}");
}
