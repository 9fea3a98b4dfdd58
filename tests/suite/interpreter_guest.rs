//! How interpreted `guest` programs end, held against compiled ones, and what the interpreter refuses of them.

use springtail::ir::{Scalar, WordSize};
use springtail_ir::interp::{Interpreter, Stop};
use springtail_testkit::programs::Sandbox;

use crate::ir_files::parse;
use crate::program::{feed, springtail};

const IMPORTS: &str = "import fn c @springtail_spawn(word, word, ref) -> word
import fn c @springtail_self() -> word
import fn c @springtail_yield()
import fn c @springtail_park()
import fn c @springtail_kill(word)
import fn c @springtail_halt(word)
import fn c @springtail_print_trace()
import fn c @springtail_set_stack_limit(word)
import fn c @springtail_call(word, word, ref, word) -> i32
";

/// Runs `@main` with these lines from the command line, at each level and interpreted, and checks its status and message.
#[track_caller]
fn ends(lines: &str, rest: &str, status: i32, message: &str) {
    let source = format!("export fn guest @main() -> i32 {{\n{lines}\n}}\n{rest}\n{IMPORTS}");
    for flags in ["-O0", "-O2", "--interpret"].map(|flag| ["run", "-", flag]) {
        let ending = feed(&mut springtail(&flags), &source);
        assert_eq!((ending.status, &*ending.stderr), (Some(status), message), "{flags:?}");
    }
}

#[test]
fn a_program_ends_as_it_does_when_compiled() {
    ends("ret 3", "", 3, "");
    ends("call @springtail_halt(260)\nret 0", "", 4, "");
    ends(
        "%me = call @springtail_self()\ncall @springtail_kill(%me)\nret 0",
        "",
        70,
        "error: the process was killed\n",
    );
    ends(
        "call @springtail_park()\nret 0",
        "",
        70,
        "error: all processes are waiting, and nothing can wake them\n",
    );
    for (terminator, what) in [
        ("throw 7, 0", "code 7"),
        ("trap overflow", "trap: integer overflow"),
        ("trap 5", "trap: user trap 5"),
    ] {
        ends(
            "call @fail() at \"a.ml\":3\nret 0",
            &format!("fn guest @fail() {{\n{terminator} at \"b.ml\":12:5\n}}"),
            70,
            &format!("error: uncaught exception: {what}\n  in @fail at b.ml:12:5\n  in @main at a.ml:3\n"),
        );
    }
}

#[test]
fn an_overflow_has_the_same_trace() {
    ends(
        "call @springtail_set_stack_limit(10000)\njump body\nbody catch failed:\ncall @deeper()\nret 0
         traced failed(word, ref):\ncall @springtail_print_trace()\nret 1",
        "fn guest @deeper() at \"a.ml\":1 {\ncall @deeper() at \"a.ml\":2\nret\n}",
        1,
        &format!("  in @deeper at a.ml:1\n{}", "  in @deeper at a.ml:2\n".repeat(7)),
    );
}

#[test]
fn a_process_that_spins_starves_no_other() {
    for spin in ["jump again\nagain: jump again", "tailcall @spin(%w, %r)"] {
        ends(
            "call @springtail_spawn(@spin, 0, 0)\ncall @springtail_yield()\nret 5",
            &format!("fn guest @spin(%w: word, %r: ref) -> word, ref {{\n{spin}\n}}"),
            5,
            "",
        );
    }
}

fn simulate(source: &str) -> Result<Vec<Scalar>, Stop> {
    let module = parse(source, "test.sir");
    let mut interpreter = Interpreter::new(&module, WordSize::Bits32)?;
    interpreter.call(
        &mut Sandbox::new(&module, WordSize::Bits32, 0),
        module.lookup_function("f").unwrap(),
        &[],
    )
}

#[test]
fn callbacks_nest_to_a_bound_that_can_be_caught() {
    let source = "writable data @results = zero 2w
        fn guest @f() -> word {
            %code, _ = call @nest(0, 0)
            ret %code
        }
        fn guest @nest(%w: word, %r: ref) -> word, ref {
            call @springtail_call(@nest, 0, 0, @results)
            %code: word = load [@results]
            ret %code, 0
        }";
    assert_eq!(simulate(&format!("{IMPORTS}{source}")), Ok(vec![Scalar::word(-7)]));
}

#[test]
fn what_compiled_code_would_get_wrong_is_refused() {
    let refused = |source: &str, cause: &str| match simulate(source) {
        Err(Stop::Failed(error)) if error.message().contains(cause) && error.symbol() == Some("f") => {}
        other => panic!("{source}: {other:?}"),
    };
    let calling = |import: &str, conv: &str, call: &str| {
        format!("import fn {import}\nfn {conv} @f() {{\ncall {call}\nret\n}}")
    };
    refused(&calling("c @springtail_wake(word) nogc", "guest", "@springtail_wake(0)"), "cannot be `nogc`");
    refused(&calling("c @springtail_yield()", "c", "@springtail_yield()"), "outside a process");
    refused(
        &calling("guest @elsewhere()", "guest", "@elsewhere()"),
        "only the `guest` functions of its own module",
    );
    let spawn = |entry: &str| {
        format!(
            "{IMPORTS}fn guest @f() {{\n%entry: word = add {entry}, 0\ncall @springtail_spawn(%entry, 0, 0)\nret\n}}"
        )
    };
    refused(&spawn("@f"), "@f cannot be started");
    refused(&spawn("8"), "there is no function at 0x8");
}

#[test]
fn the_fault_of_a_trapping_access_is_no_exception() {
    let source =
        "fn guest @f() {\njump a\na catch h:\n%x: i32 = load [8] trapping\nret\nh(word, ref): ret\n}";
    assert!(matches!(simulate(source), Err(Stop::Trap(..))));
}
