//! What the optimiser does to small functions, and above all what it must leave alone.

use springtail::{OptLevel, Options, Target};
use springtail_ir::{Verifier, text};

use crate::ir_files::parse;

/// The instructions of `@f`, optimised.
#[track_caller]
fn optimised(source: &str) -> Vec<String> {
    let module = parse(&format!("import fn c @collect()\n{source}"), "shape.sir");
    let mut options = Options::default();
    options.level = OptLevel::O2;
    let verified = Verifier::default().verify(&module, module.lookup_function("f").unwrap()).unwrap();
    let function = Target::host().compiler(options).after_pass(verified, "resimplify").unwrap();
    let values = function.blocks().iter().flat_map(|block| function.body(block).iter());
    values.map(|value| text::print_inst(&module, &function, value)).collect()
}

/// Checks how many instructions of the optimised `@f` have each text in them.
#[track_caller]
fn check(source: &str, counts: &[(&str, usize)]) {
    let lines = optimised(source);
    for &(text, count) in counts {
        let found = lines.iter().filter(|line| line.contains(text)).count();
        assert_eq!(found, count, "`{text}` in\n{}", lines.join("\n"));
    }
}

/// A function that does `what` with `%r`, then `between`, and then the same again.
fn twice(conv: &str, what: &str, between: &str) -> String {
    format!(
        "fn {conv} @f(%r: ref, %p: word) -> word, word {{
            %first: word = {what}
            {between}
            %second: word = {what}
            ret %first, %second
        }}"
    )
}

#[test]
fn a_load_is_forwarded_only_while_nothing_can_have_changed_it() {
    for (between, loads) in [
        ("", 1),
        ("store [%r + 2w], %p", 1),
        ("store [%p], %p alias 2", 1),
        ("store.i8 [%r + 1w + 3], 0", 2),
        ("store [%p], %p", 2),
        ("call @collect()", 2),
        ("fence", 2),
        ("%old = atomic_add [%p], %p", 2),
        ("fill [%p], 0, 8", 2),
        ("poll", 2),
    ] {
        check(&twice("guest", "load [%r + 1w] alias 1", between), &[("= load", loads)]);
    }
    check(&twice("tail", "load [%r] readonly", "call @collect()"), &[("= load", 1)]);
    check(&twice("tail", "load [%r] trapping", ""), &[("= load", 2)]);
    check(&twice("tail", "atomic_load [%p]", ""), &[("atomic_load", 2)]);
}

#[test]
fn casts_of_references_are_neither_merged_nor_cancelled_but_those_of_immediates_are() {
    check(&twice("tail", "fromref %r", "call @collect()"), &[("fromref", 2)]);
    check(&twice("tail", "tagbits %r, 7", "call @collect()"), &[("tagbits", 1)]);
    let there_and_back = |to: &str, from: &str| {
        format!("fn tail @f(%p: word) -> word {{\n%r = {to} %p\ncall @collect()\n%q = {from} %r\nret %q\n}}")
    };
    check(&there_and_back("toref", "fromref"), &[("toref", 1), ("fromref", 1)]);
    check(&there_and_back("makeimm", "immbits"), &[("imm", 0)]);
}

#[test]
fn what_may_trap_stays_though_nothing_uses_it() {
    let unused = |what: &str| format!("fn c @f(%x: word) {{\n%y: word = {what}\nret\n}}");
    check(&unused("sdiv 1, %x"), &[("sdiv", 1)]);
    check(&unused("sdiv %x, -1"), &[("sdiv", 1)]);
    check(&unused("urem %x, 0"), &[("urem", 1)]);
    check(&unused("load [%x] trapping"), &[("load", 1)]);
    check(&unused("sdiv %x, 7"), &[("%", 0)]);
}

#[test]
fn helpers_slots_and_repeated_tests_melt_away() {
    let source = "
        fn tail @is_fixnum(%x: word) -> word {
            %tag = and %x, 1
            %is = eq %tag, 1
            br %is, yes, no
        yes:
            ret 14
        no:
            ret 6
        }
        fn tail @check(%cell: word) -> word {
            %x: word = load [%cell]
            %is = call @is_fixnum(%x)
            %true = ne %is, 6
            br %true, fine, bad
        fine:
            %number = sshr %x, 1
            ret %number
        bad:
            trap 1
        }
        fn tail @f(%x: word) -> word {
            slot $x 1w
            store [$x], %x
            %first = call @check($x)
            %second = call @check($x)
            %nothing = sub %second, %first
            %sum = add %first, %nothing
            %shifted = shl %sum, 1
            %tagged = or %shifted, 1
            ret %tagged
        }";
    check(source, &[("call", 0), ("load", 0), ("store", 0), ("br ", 1), ("shl", 0), ("sshr", 0)]);
}

#[test]
fn a_callee_that_may_be_replaced_or_asks_not_to_be_is_not_inlined() {
    for (marks, calls) in [("", 0), ("export", 0), ("noinline", 1), ("export weak", 1)] {
        let source = format!(
            "{marks} fn c @g() -> i32 {{\nret 1\n}}\nfn c @f() -> i32 {{\n%x = call @g()\nret %x\n}}"
        );
        check(&source, &[("call", calls)]);
    }
}

#[test]
fn the_cases_of_a_switch_count_towards_a_callee_s_size() {
    for (cases, calls) in [(8, 0), (500, 1)] {
        let cases: String = (0..cases).map(|case| format!(", {}: yes", 37 * case)).collect();
        let callee =
            format!("fn c @g(%x: i32) -> i32 {{\nswitch %x, no{cases}\nyes:\nret 1\nno:\nret 0\n}}\n");
        check(&(callee + "fn c @f(%x: i32) -> i32 {\n%y = call @g(%x)\nret %y\n}"), &[("call", calls)]);
    }
}

#[test]
fn a_callee_s_readonly_load_is_done_again_after_its_caller_stores() {
    let callee = "fn tail @g(%r: ref) -> word {\n%x: word = load [%r] readonly\nret %x\n}\n";
    check(
        &(callee.to_owned() + &twice("tail", "call @g(%r)", "store [%p], %p")),
        &[("call", 0), ("= load", 2)],
    );
}

#[test]
fn an_inlined_entry_keeps_its_poll_where_that_counts_or_is_the_only_one() {
    for (module, marks, polls) in [("", "", 0), ("polls counted", "", 1), ("", "nopoll", 1)] {
        let source =
            format!("{module}\nfn guest @g() {{\nret\n}}\n{marks} fn guest @f() {{\ncall @g()\nret\n}}");
        check(&source, &[("call", 0), ("poll", polls)]);
    }
}

#[test]
fn a_self_tail_call_is_a_loop_with_a_poll_unless_it_must_clear_roots() {
    let looping = |conv: &str, slot: &str| {
        format!(
            "fn {conv} @f(%n: i32) {{\n{slot}\nbr %n, more, done\nmore:\n%m = sub %n, 1\ntailcall @f(%m)\ndone:\nret\n}}"
        )
    };
    check(&looping("tail", ""), &[("tailcall", 0), ("poll", 0)]);
    check(&looping("guest", ""), &[("tailcall", 0), ("poll", 1)]);
    check(&looping("tail", "slot $roots 1w refs 0"), &[("tailcall", 1)]);
}

/// Promoting them all would take time in proportion to slots times edges.
#[test]
fn among_very_many_edges_only_so_many_slots_are_carried_as_values() {
    let each = |count, line: fn(usize) -> String| (0..count).map(line).collect::<String>();
    let source = [
        "fn tail @f(%x: word) {\n".into(),
        each(300, |i| format!("slot $s{i} 2w\nstore [$s{i}], %x\nstore [$s{i} + 1w], %x\n")),
        each(300, |i| format!("%near{i}: word = load [$s{i} + 1w]\n")),
        "call @collect()\nswitch %x, end(0)".into(),
        each(1000, |i| format!(", {i}: end({i})")),
        "\nend(%unused: i32):\n".into(),
        each(300, |i| format!("%far{i}: word = load [$s{i}]\nstore [%far{i}], %near{i} release\n")),
        "ret\n}".into(),
    ]
    .concat();
    // About 3,000 values and 1,000 edges leave room for most of the far cells. Every near one goes.
    let loads = optimised(&source).iter().filter(|line| line.contains("= load")).count();
    assert!((1..100).contains(&loads), "{loads}");
    check(&source, &[("store [$", loads)]);
}

#[test]
fn a_slot_that_declares_roots_keeps_its_stores() {
    let source = |roots: &str| {
        format!("fn tail @f(%r: ref) {{\nslot $s 1w {roots}\nstore [$s], %r\ncall @collect()\nret\n}}")
    };
    check(&source("refs 0"), &[("store", 1)]);
    check(&source(""), &[("store", 0)]);
}
