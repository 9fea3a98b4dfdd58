//! `guest` functions as text: what the verifier tells those that break its rules, and where polls go.

use super::errors::check;
use super::parse;
use crate::text::{dot, print};
use crate::{Module, Polls};

const IMPORTS: &str = "pinned 1
import fn c @plain(word, ...)
import fn c @quick(word, i64, ...) nogc
import fn tail @other()
import fn guest @takes(stackptr)
";

fn function(conv: &str, lines: &str) -> String {
    let link = if conv == "guest" { ", %link: stackptr" } else { "" };
    let slot = if conv == "guest" { "3w refs 0 stackptrs 1" } else { "8" };
    format!("{IMPORTS}fn {conv} @f(%i: i32, %p: word, %r: ref{link}) {{\nslot $s {slot}\n{lines}\n}}")
}

#[track_caller]
fn refused(lines: &str, message: &str) {
    check(&function("guest", lines), &[message]);
}

#[track_caller]
fn accepted(lines: &str) {
    parse(&function("guest", lines), "test.sir").unwrap_or_else(|errors| panic!("{}", errors[0]));
}

#[test]
fn only_guest_functions_have_what_they_have() {
    for conv in ["c", "tail"] {
        let refused = |lines, message| check(&function(conv, lines), &[message]);
        refused("«poll»\nret", "only a `guest` function can poll");
        refused("«throw 1, 0»", "only a `guest` function can throw");
        refused("«%w = context_load 0»\nret", "can use the words of the context");
        refused("«pinned_store 0, %p»\nret", "can use the words of the context");
        refused("«%q: stackptr = load [%p]»\nret", "can have a `stackptr`");
        refused("%q: stackptr = const «0»\nret", "can have a `stackptr`");
        refused("jump a\na catch h: ret\n«h»(%c: word, %v: ref): ret", "can have a handler");
        check(&format!("nopoll fn {conv} «@f»() {{ ret }}"), &["only a `guest` function can be `nopoll`"]);
        check(
            &format!("fn {conv} «@f»() {{\nslot $s 1w stackptrs 0\nret }}"),
            &["can have `stackptrs` in a slot"],
        );
        check(
            &format!("import fn {conv} «@f»(stackptr)"),
            &["only a `guest` signature can have a `stackptr`"],
        );
        check(
            &format!("fn guest @g() {{ ret }}\nfn {conv} @f() {{\n«call @g()»\nret }}"),
            &["go through `springtail_call`"],
        );
    }
    refused("call @plain(«exitframe»)\nret", "a `guest` function has no `exitframe`");
    refused("«tailcall @other()»", "can tail-call only `guest` code; use `call` and `ret`");
    refused("«tailcall @plain(0)»", "can tail-call only `guest` code");
}

#[test]
fn signatures_keep_to_their_conventions() {
    let refused = |conv, rest: &str, message| check(&format!("import fn {conv} «@f»{rest}"), &[message]);
    refused("guest", "(i32, ...)", "only a `c` signature can be variadic");
    refused("guest", "() nogc", "cannot be `nogc`");
    refused("guest", "() blocking", "only a `c` signature can be `blocking`");
    refused("guest", "() -> stackptr", "a `stackptr` cannot be returned");
    refused("guest", &format!("({})", ["i32"; 256].join(", ")), "at most 255 parameters");
    refused("tail", "() blocking", "only a `c` signature can be `blocking`");
    refused("c", "() blocking nogc", "cannot be `nogc` too");
    refused("c", "(ref) blocking", "takes and gives no `ref`");
    refused("c", "() -> ref blocking", "takes and gives no `ref`");
}

#[test]
fn context_words_must_exist() {
    refused("%w = context_load «16»\nret", "from 0 to 15");
    refused("«pinned_store 1, 0»\nret", "the module pins 1; raise that with `pinned N`");
    check("pinned «5»", &["from 0 to 4"]);
    check("pinned 1\n«pinned» 2", &["pinned"]);
    check("polls «timed»", &["expected `counted`"]);
    assert!(Module::new().set_pinned_words(5).is_err());
}

#[test]
fn a_stackptr_stays_where_it_can_be_rebased() {
    refused("%q: stackptr = const «8»\nret", "the only number that is a `stackptr` is 0");
    refused("%q = add $s, «8»\nret", "use `stack_add`");
    refused("«%q = ult $s, %link»\nret", "use `stack_add`");
    refused("«%q = toref %link»\nret", "moves with its stack");
    refused("«throw %link, 0»", "moves with its stack");
    refused("«context_store 0, $s»\nret", "moves with its stack");
    refused("«jump a($s)»\na(%w: word): ret", "moves with its stack");
    refused("«atomic_store [$s + 1w], %link»\nret", "moves with its stack");
    refused("«%q: stackptr = load [%p]»\nret", "loaded only through a `stackptr`");
    refused("«%q: stackptr = load [%r]»\nret", "loaded only through a `stackptr`");
    for place in ["%p", "%r", "%link + 1w", "$s + %p"] {
        refused(&format!("«store [{place}], %link»\nret"), "only in this function's own slots");
    }
    for place in ["$s", "$s + 2w", "$s + 8", "$s + 4", "$s + 1w + 1", "$s - 1w"] {
        refused(&format!("«store [{place}], %link»\nret"), "only at a word that its slot lists");
    }
    refused("slot «$t 2w refs 1 stackptrs 1»\nret", "both a `ref` and a `stackptr`");
    refused("slot «$t 8 stackptrs 1»\nret", "the `stackptr` word 1 lies outside");
    accepted(
        "store [$s + 1w], %link\n%q: stackptr = load [%link]\n%n = atomic_add [%q], %i\ncopy [$s + 2w], [%q], 4\nret",
    );
}

#[test]
fn native_code_takes_a_stackptr_only_where_it_cannot_move() {
    refused("«call @plain($s)»\nret", "argument 1 is a `stackptr`, which only a `nogc` callee can take");
    refused("«call @plain(0, %link)»\nret", "argument 2 is a `stackptr`");
    refused("call @quick(0, «$s»)\nret", "expected i64");
    refused("call @takes(«%p»)\nret", "expected stackptr");
    accepted("call @quick($s, 0, %link)\nret");
    accepted("call %p($s, %link) as c(result struct { f64, i32 }, struct { word, word, word })\nret");
    refused("«call %p($s, %link) as c(result struct { f64, i32 }, word)»\nret", "argument 2 is a `stackptr`");
}

#[test]
fn a_service_is_called_as_the_runtime_defines_it() {
    let refused = |import: &str, call: &str, message: &str| {
        check(
            &format!("import fn {import}\n{}", function("guest", &format!("«call {call}»\nret"))),
            &[message],
        );
    };
    refused("c @springtail_wake(i32)", "@springtail_wake(1)", "takes (word) and gives ()");
    refused("c @springtail_join(word)", "@springtail_join(1)", "takes (word) and gives (i32)");
    refused("guest @springtail_yield()", "@springtail_yield()", "has the `c` convention");
    refused("c @springtail_yield() nogc", "@springtail_yield()", "cannot be `nogc`");
    refused("c @springtail_heap_collect(i32) nogc", "@springtail_heap_collect(0)", "cannot be `nogc`");
    for entry in ["@f", "@other"] {
        let (spawn, call) =
            (format!("@springtail_spawn({entry}, 0, 0)"), format!("@springtail_call({entry}, 0, 0, 0)"));
        refused("c @springtail_spawn(word, word, ref) -> word", &spawn, "cannot be started");
        refused("c @springtail_call(word, word, ref, word) -> i32", &call, "cannot be started");
    }
}

#[test]
fn no_pointer_into_the_frame_goes_to_a_tail_call() {
    refused("«tailcall @takes($s)»", "an address in this frame");
    for derived in [
        "%q = stack_add $s, 8",
        "%q = select %i, %link, $s",
        "%q: stackptr = load [$s + 1w]",
        "jump a(%link)\na(%q: stackptr):\n%n = stack_add $s, 0\nbr %i, a(%n), b\nb:",
    ] {
        refused(&format!("{derived}\n«tailcall @takes(%q)»"), "argument 1 may point into this frame");
        accepted(&format!("{}\ntailcall @takes(%q)", derived.replace("$s", "%link")));
    }
}

#[test]
fn handlers_are_entered_only_by_throws_and_see_only_the_start_of_a_block() {
    const HANDLER: &str = "h(%c: word, %v: ref)";
    refused(&format!("«entry» catch h: ret\n{HANDLER}: ret"), "the entry block cannot have a handler");
    refused("«entry»: jump a\na catch entry: ret", "the entry block cannot be a handler");
    refused("jump a\na catch h: ret\n«h»(%c: word): ret", "(word, ref), but this one takes (word)");
    refused("jump a\ntraced «a»: ret", "a handler takes a code and a value");
    refused(&format!("jump a\na catch h: «jump h(0, 0)»\n{HANDLER}: ret"), "which only a throw enters");
    refused("jump a\na catch «nowhere»: ret", "unknown label");

    let sum = "%x = add %p, 1\n";
    refused(&format!("jump a\na catch h:\n{sum}poll\nret\n{HANDLER}: «throw %x, 0»"), "counting throws");
    refused(
        &format!("jump a\na catch h:\n{sum}jump b\n{HANDLER}: jump b\nb: «throw %x, 0»"),
        "counting throws",
    );
    refused(
        &format!("jump a\na catch h: jump b(1)\nb(%x: word) catch h: ret\n{HANDLER}: «throw %x, 0»"),
        "every path",
    );
    accepted(&format!(
        "jump a(1)\na(%x: word) catch h: jump b\nb catch h: ret\n{HANDLER} catch h: throw %x, 0"
    ));
    accepted(&format!(
        "jump a\na catch g:\n{sum}jump b\nb catch h: ret\n{HANDLER}: throw %x, 0\ng(word, ref): ret"
    ));
}

const EVERYTHING: &str = "polls counted
pinned 2
import fn c @read(i32, word, word) -> word blocking

noinline nopoll fn guest @f(%link: stackptr, %n: word) -> word {
    slot $0 3w refs 0 stackptrs 1, 2
entry:
    store [$0 + 1w], %link
    store [$0 + 2w], 0:stackptr
    %field = stack_add $0, %n
    %w = context_load 3
    context_store 3, %w
    %p = pinned_load 0
    pinned_store 1, 7
    jump catch(%n)
catch(%x: word) catch traced:
    poll
    jump pinned
pinned catch traced:
    throw %x, 0
cold traced traced(%code: word, %value: ref):
    rethrow %code, %value
}
";

#[test]
fn guest_text_prints_as_it_was_written() {
    let module = parse(EVERYTHING, "test.sir").unwrap();
    assert_eq!(print(&module), EVERYTHING);
    assert_eq!(dot(&module).matches("-> f0_3 [label=\"catch\", style=dashed]").count(), 2);
}

/// The lines of a function's body once it has its polls, with `;` between them.
fn polled(marks: &str, lines: &str) -> Option<String> {
    let old = parse(
        &format!("{marks} fn guest @f(%i: i32) {{\nentry: {}\n}}", lines.replace(';', "\n")),
        "test.sir",
    )
    .unwrap();
    let (id, function) = old.functions().next().unwrap();
    let body = Polls::default().run(function).unwrap()?;
    let mut module = old.clone();
    module.truncate_definitions(0);

    module.define_function(id, body).unwrap();
    module.verify().unwrap();
    let text = print(&module).replace(":\n    ", ": ");
    let lines: Vec<_> = text.lines().skip(1).map(str::trim).filter(|&line| line != "}").collect();
    Some(lines.join("; ").replace("entry: ", ""))
}

#[test]
fn every_cycle_gets_a_poll() {
    let check = |lines, expected: &str| assert_eq!(polled("", lines).as_deref(), Some(expected));
    check("jump a; a: jump a", "jump a; a: poll; jump a");
    check(
        "jump a(0); a(%n: i32): br %n, a(1), b; b: ret",
        "jump a(0); a(%n: i32): br %n, b2, b; b2: poll; jump a(1); b: ret",
    );
    check("br %i, a, b; a: jump b; b: jump a", "br %i, a, b; a: jump b; b: poll; jump a");
    check(
        "jump a; a catch h: switch %i, b, 1: a, 2: a; b: ret; traced h(%c: word, %v: ref): ret",
        "jump a; a catch h: switch %i, b, 1: b2, 2: b2; b2 catch h: poll; jump a; b: ret; traced h(%c: word, %v: ref): ret",
    );
    check(
        "jump a; a catch h: trap 1; h(%c: word, %v: ref) catch h: throw %c, %v",
        "jump a; a catch h: trap 1; h(%c: word, %v: ref) catch h: poll; throw %c, %v",
    );
    assert_eq!(polled("", "jump b; a: ret; b: jump a; unreachable: jump unreachable"), None);
    assert_eq!(polled("nopoll", "jump a; a: jump a"), None);
}
