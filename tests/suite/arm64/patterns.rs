//! The arm64 code has the forms that make it small and fast, and leaves x18 alone.

use std::fs;

use springtail::ir::{Module, text};
use springtail_testkit::tools::{self, Machine};
use springtail_wasm::translate;

use crate::machine_code;
use crate::program::project;

/// The text of the instructions of each function.
fn listings(module: &Module) -> Vec<Vec<String>> {
    let compiled = machine_code::compile(&machine_code::target(Machine::Aarch64), module);
    let listing = |(id, compiled)| {
        let code = machine_code::decode(Machine::Aarch64, module, id, &compiled).to_string();
        code.lines().map(|line| line.trim_start().split_once("  ").unwrap().1.into()).collect()
    };
    compiled.into_iter().map(listing).collect()
}

fn listing(source: &str) -> Vec<String> {
    listings(&text::parse(source, "test.sir").unwrap()).remove(0)
}

/// Checks all of a function but its return. In both texts `|` ends a line.
#[track_caller]
fn check(signature: &str, body: &str, expected: &str) {
    let found = listing(&format!("fn tail @f{signature} {{\n{}\n}}", body.replace('|', "\n")));
    assert_eq!(found.join(" | "), format!("{expected} | ret"));
}

/// [`check`], for a function that computes `%r` from `%x`, `%y` and `%z`.
#[track_caller]
fn computes(ty: &str, body: &str, expected: &str) {
    check(&format!("(%x: {ty}, %y: {ty}, %z: {ty}) -> {ty}"), &format!("{body} | ret %r"), expected);
}

#[test]
fn constants_are_immediates_or_short() {
    computes("i64", "%r = add %x, -4095", "sub x0, x0, #0xfff");
    computes("i32", "%r = add 0x5000, %x", "add w0, w0, #0x5, lsl #12");
    computes("i64", "%r = add %x, 0x123456", "add x0, x0, #0x123, lsl #12 | add x0, x0, #0x456");
    computes("i64", "%r = and %x, 0xff00ff00ff00ff00", "and x0, x0, #0xff00ff00ff00ff00");
    computes("i32", "%r = xor %x, -1", "mvn w0, w0");
    computes("i64", "%r: i64 = const -0x10001", "mov x0, #0xfffffffffffeffff");
    computes("f64", "%r: f64 = const -2.5", "fmov d0, #-2.5");
    computes("f64", "%r: f64 = const 0.1", "ldr d0, $+0x8");
}

#[test]
fn operands_are_shifted_extended_and_multiplied() {
    computes("i64", "%s = shl %y, 3 | %r = add %s, %x", "add x0, x0, x1, lsl #3");
    computes("i32", "%s = rotl %y, 3 | %n = not %s | %r = and %x, %n", "bic w0, w0, w1, ror #29");
    computes("i32", "%e = sext8 %y | %s = shl %e, 2 | %r = sub %x, %s", "sub w0, w0, w1, sxtb #2");
    computes("i64", "%w: i32 = wrap %y | %e: i64 = sext %w | %r = add %x, %e", "add x0, x0, w1, sxtw");
    computes("i64", "%p = mul %y, %z | %r = add %p, %x", "madd x0, x1, x2, x0");
    computes("i32", "%p = mul %y, %z | %r = sub %x, %p", "msub w0, w1, w2, w0");
    computes("i32", "%r = mul %x, 9", "add w0, w0, w0, lsl #3");
    computes("i32", "%c = and %y, 31 | %r = shl %x, %c", "lsl w0, w0, w1");
}

#[test]
fn bit_fields_are_one_instruction() {
    computes("i64", "%s = ushr %x, 40 | %r = and %s, 0xfff", "ubfx x0, x0, #0x28, #0xc");
    computes("i32", "%s = shl %x, 4 | %r = sshr %s, 20", "sbfx w0, w0, #0x10, #0xc");
    computes("i32", "%m = and %x, 0xff | %r = shl %m, 3", "ubfiz w0, w0, #0x3, #0x8");
}

#[test]
fn a_choice_is_a_conditional_select() {
    computes("i64", "%c = ult %x, %y | %r = select %c, %z, 0", "cmp x0, x1 | csel x0, x2, xzr, lo");
    computes("i32", "%r = sgt %x, -5", "cmn w0, #0x5 | cset w0, gt");
    computes("i32", "%c = eq %x, %y | %r = select %c, 1, %z", "cmp w0, w1 | csinc w0, w2, wzr, ne");
    computes("f32", "%c = lt %x, 0 | %r = select %c, %y, %z", "fcmp s0, #0.0 | fcsel s0, s1, s2, mi");
}

#[test]
fn an_address_is_one_operand() {
    let loads = |body: &str, expected| {
        check("(%p: word, %i: word, %n: i32) -> i64", &format!("{body} | ret %r"), expected);
    };
    loads("%r: i64 = load [%p + 32760]", "ldr x0, [x0, #0x7ff8]");
    loads("%r: i64 = load [%p - 256]", "ldur x0, [x0, #-0x100]");
    loads("%r: i64 = load [%p + 0x12340]", "add x17, x0, #0x12, lsl #12 | ldr x0, [x17, #0x340]");
    loads("%r: i64 = load [%p + %i*8]", "ldr x0, [x0, x1, lsl #3]");
    loads("%e: word = sext %n | %r: i64 = load.i32 [%p + %e*4]", "ldrsw x0, [x0, w2, sxtw #2]");
    loads("%e: word = zext %n | %r: i64 = load [%p + %e] trapping", "ldr x0, [x0, x2]");
    loads("%w: i32 = wrap %i | %e: word = zext %w | %r: i64 = load [%p + %e]", "ldr x0, [x0, w1, uxtw]");
    loads("%e: word = zext %n | %r: i64 = load [%p + %e + 8]", "add x16, x0, x2 | ldr x0, [x16, #0x8]");
    check("(%p: word)", "store [%p + 8], 0:f64 | ret", "str xzr, [x0, #0x8]");
}

#[test]
fn atomics_acquire_and_release_without_later_extensions() {
    let changes = |body: &str| {
        let found = listing(&format!("fn tail @f(%p: word, %x: i64) {{\n{body}\nret\n}}"));
        found.iter().map(|line| line.split(' ').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(changes("%r: i64 = atomic_load [%p]\natomic_store [%p], %r\nfence"), "ldar stlr dmb ret");
    assert_eq!(changes("atomic_add [%p], %x"), "ldaxr add stlxr cbnz ret");
    assert_eq!(changes("atomic_cas [%p], %x, %x"), "ldaxr cmp b.ne stlxr cbnz ret");
}

/// Checks what comes before the branch to a cold trap, and that branch without its target.
#[track_caller]
fn branches(ty: &str, body: &str, expected: &str) {
    let body = body.replace('|', "\n");
    let found = listing(&format!(
        "fn tail @f(%x: {ty}, %y: {ty}) {{\n{body}\nbr %c, fail, done\ndone:\nret\ncold fail:\ntrap 1\n}}"
    ));
    assert_eq!(found.join(" | "), format!("{expected} $+0x8 | ret | udf #0x0"));
}

#[test]
fn a_test_fuses_with_its_branch() {
    branches("i64", "%c = eq %x, 0", "cbz x0,");
    branches("i64", "%m = and %x, 0x10000000000 | %c = ne %m, 0", "tbnz x0, #0x28,");
    branches("ref", "%m = tagbits %x, 1 | %c = eq %m, 0", "tbz w0, #0x0,");
    branches("i32", "%c = slt %x, 0", "tbnz w0, #0x1f,");
    branches("i32", "%c = and %x, 6", "tst w0, #0x6 | b.ne");
    branches("i32", "%l = slt %x, %y | %c = eq %l, 0", "cmp w0, w1 | b.ge");
    branches("f64", "%c = le %x, %y", "fcmp d0, d1 | b.ls");
    branches("i64", "%r, %c = sadd_overflow %x, %y", "adds x0, x0, x1 | b.vs");
    branches("i32", "%r, %c = usub_overflow %x, 1", "subs w0, w0, #0x1 | b.lo");
}

#[test]
fn a_dense_switch_is_a_jump_table() {
    let cases: String = (10..30).map(|value| format!(", {value}: done({value})")).collect();
    let found = listing(&format!(
        "fn tail @f(%x: i32) -> i32 {{\nswitch %x, done(0){cases}\ndone(%r: i32):\nret %r\n}}"
    ));
    let names: Vec<_> = found.iter().take(7).map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(names, ["sub", "cmp", "b.hs", "adr", "ldrsw", "add", "br"]);
}

#[test]
fn registers_are_saved_in_pairs() {
    let found = listing(
        "import fn c @g()
        fn tail @f(%a: i64, %b: i64, %c: i64, %x: f64, %y: f64) -> i64, i64, i64, f64, f64 {
            call @g()
            ret %a, %b, %c, %x, %y
        }",
    );
    let in_frame: Vec<_> = found.iter().filter(|line| line.contains("sp") || line.contains("x29")).collect();
    let expected = [
        "stp x29, x30, [sp, #-0x10]!",
        "stp x19, x20, [sp, #-0x30]!",
        "stur x21, [sp, #0x10]",
        "stp d8, d9, [sp, #0x18]",
        "add x29, sp, #0x30",
        "ldur x21, [x29, #-0x20]",
        "ldp d8, d9, [x29, #-0x18]",
        "ldp x19, x20, [sp], #0x30",
        "ldp x29, x30, [sp], #0x10",
    ];
    assert_eq!(in_frame, expected);
}

#[test]
fn a_large_frame_touches_each_page() {
    let prologue = |size: u32| {
        let found = listing(&format!("fn tail @f() {{\nslot $big {size}\nret\n}}"));
        found[2..found.len() - 3].join(" | ")
    };
    let probe = "sub sp, sp, #0x1, lsl #12 | str xzr, [sp]";
    assert_eq!(prologue(4080), "sub sp, sp, #0xff0");
    assert_eq!(prologue(4096), probe);
    assert_eq!(prologue(8208), format!("{probe} | {probe} | sub sp, sp, #0x10"));
    assert_eq!(
        prologue(1 << 30),
        format!("mov w16, #0x40000 | {probe} | sub x16, x16, #0x1 | cbnz x16, $-0xc")
    );
}

#[test]
fn x18_never_appears() {
    let folders = ["examples", "tests/ir"].map(|folder| fs::read_dir(project(folder)).unwrap());
    let paths = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut modules: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "sir"))
        .map(|path| text::parse(&fs::read_to_string(path).unwrap(), "test.sir").unwrap())
        .collect();
    let workloads = tools::workloads();
    // Only a real program is sure to run through all the registers around x18.
    let neighbours: &[u8] = if workloads.is_some() { &[15, 16, 17, 19, 28] } else { &[16, 19] };
    modules.extend(workloads.map(|folder| {
        let target = machine_code::target(Machine::Aarch64);
        translate(&fs::read(folder.join("lua.wasm")).unwrap(), target.into()).unwrap().module
    }));
    let lines: Vec<_> = modules.iter().flat_map(listings).flatten().collect();
    let using = |number: u8| {
        let names = [format!("x{number}"), format!("w{number}")];
        lines
            .iter()
            .find(|line| line.split([' ', ',', '[', ']']).any(|word| names.iter().any(|it| it == word)))
    };
    assert_eq!(using(18), None);
    assert!(neighbours.iter().all(|&number| using(number).is_some()), "registers ran short");
}
