//! What bad text is told.

use super::{EVERYTHING, parse, printed, random};

/// Checks that the errors are just at the parts between `«` and `»`, with these words in their messages.
#[track_caller]
pub(super) fn check(marked: &str, messages: &[&str]) {
    let (mut source, mut spans) = (String::new(), Vec::new());
    for character in marked.chars() {
        match character {
            '«' => spans.push(source.len()..source.len()),
            '»' => spans.last_mut().unwrap().end = source.len(),
            _ => source.push(character),
        }
    }
    let errors = parse(&source, "test.sir").expect_err(marked);
    let found: Vec<_> = errors.iter().map(|error| error.span.clone()).collect();
    assert_eq!((found, errors.len()), (spans, messages.len()), "{marked}\n{errors:#?}");
    for (error, message) in errors.iter().zip(messages) {
        assert!(error.message.contains(message), "`{message}` is not in `{error}`");
    }
}

#[track_caller]
fn check_line(line: &str, message: &str) {
    let head = "import fn c @printf(word, ...) -> i32\ndata @text = \"\"\nfn c @f(%i: i32, %p: word) {\n";
    check(&format!("{head}slot $buffer 8\n{line}\nret\nnext(%n: i32): ret\ndone: ret\n}}"), &[message]);
}

#[track_caller]
fn check_terminator(line: &str, message: &str) {
    check_line(&format!("{line}\nother:"), message);
}

#[test]
fn misspelt_names_get_a_suggestion() {
    check_line("%x = «mull» %i, 1", "unknown instruction `mull`; did you mean `mul`?");
    check_line("%x: «I32» = const 1", "did you mean `i32`?");
    check_line("%x = call «@pritnf»(@text)", "did you mean `@printf`?");
    check_line("store [«$bufer»], %i", "did you mean `$buffer`?");
    check_line("store [%p], %i «traping»", "did you mean `trapping`?");
    check_line("%x: i32 = «load.u9» [%p]", "did you mean `load.u8`?");
    check_terminator("jump «nxet»(1)", "did you mean `next`?");
    check_terminator("trap «overflw»", "did you mean `overflow`?");
    check("«exprot» fn c @f() {\nret\n}", &["did you mean `export`?"]);
    check("import fn c @f() «no_gc»", &["did you mean `nogc`?"]);
    check_line("«slto» $other 8", "did you mean `slot`?");
    check_line("slot $other 8 «aling» 8", "did you mean `align`?");
    check_line("call %p() «ass» c()", "did you mean `as`?");
    check_line("store [%p], «exitfram»", "did you mean `exitframe`?");
    check_line("%x = add «i», 1", "such as `%value`");
    check_line("«cod» rare:", "did you mean `cold`?");
    check(
        "data @d = «zeor» 8\ntype t = «strcut» { i32 }",
        &["did you mean `zero`?", "did you mean `struct`?"],
    );
    check("policy «bundeld»\npolls «countd»", &["did you mean `bundled`?", "did you mean `counted`?"]);
    let errors = parse("fn c @f(%count: i32) -> i32 { ret %other }", "test.sir").unwrap_err();
    assert_eq!(errors[0].message, "unknown value `%other`");
}

#[test]
fn the_habits_of_other_languages_get_advice() {
    check_line("%x = «shr» %i, 1", "use the signed `sshr` or the unsigned `ushr`");
    check_line("%x = «rem» %i, 1", "`srem`");
    check_line("%x = «phi» %i, %i", "give the block a parameter");
    check_line("%x = «5»", "`%x: i32 = const 5`");
    check_line("«%x: i32 = trunc %p»", "`wrap` narrows");
    check_line("call @printf(«\"hello\"»)", "a `data` item");
    check("import fn c @f(«ptr»)\nimport fn c @g() -> «void»", &["use `word`", "no `void`"]);
    check("import fn c @f(«count»: i32)", &["such as `%count`"]);
    check("fn c @f(%x: i32) {\ntop: jump «top»\n}", &["entry block"]);
}

#[test]
fn literals_must_fit() {
    check_line("%x = add %i, «4294967296»", "does not fit i32");
    check_line("%x = add %i, «-2147483649»", "does not fit i32");
    check_line("%x = add %p, «0x10000000000000000»", "does not fit word");
    check_line(&format!("%x = add %p, «{}»", "9".repeat(200)), "does not fit word");
    check_line("%x = add %i, «1.5»", "is not an integer");
    check_line("%x: f32 = const «1e39»", "round to infinity");
    check_line("%x: f32 = const «1e-50»", "round to zero");
    check_line("%x: f32 = const «nan(0x800000)»", "payloads");
    check_line("%x: f64 = const «0x3ff»", "written in decimal");
    check_line("%x = add %i, «12abc»", "is not a number");
    check_line("store.u8 [%p], «256»", "does not fit 8 bits");
    check_line("store [%p + «2147483648»], %i", "does not fit a size");
    check_line("store [%p + 2147483647 + «1»], %i", "the sum does not fit");
    check_terminator("trap «65536»", "does not fit a trap number");
    check_terminator("switch %p, done, «0x80000000»: done", "does not fit a case of a word");
    check("data @d = i8 1, «256»", &["does not fit i8"]);
    check("data @d align «24» = \"\"", &["power of two"]);
}

#[test]
fn types_must_be_known_and_agree() {
    check_line("store [%p], «5»", "as in `5:i64`");
    check_line("call @printf(@text, «1.5»)", "as in `1.5:f64`");
    check_line("%x = eq «1», 2", "nothing here gives `1` a type");
    check_line("«%x = load [%p]»\n%y = add %x, 1\n%z = eq %y, 1", "gives the result a type");
    check_line("«%x = sext %i»", "`%x: i64 = sext ...`");
    check_line("«%x = sext 1.5:f64»", "cannot convert from f64");
    check_line("«%x = add %y, 1»\n%y = add %x, 1", "depends on itself");
    check_line("%x = add %i, «%p»", "expected i32, but `%p` is word");
    check_line("%x = add %i, «1:i64»", "expected i32");
    check_line("«%x: i64» = eq %i, 1", "is i32, not i64");
    check_line("store [%p + «%i»*4], %i", "expected word");
    check_terminator("jump next(«@text»)", "expected i32");
}

#[test]
fn counts_and_shapes_are_checked() {
    check_line("«%x = sadd_overflow %i, 1»", "gives 2 results, but has 1 name");
    check_line("«add %i, 1»", "gives 1 result, but has 0 names");
    check_line("«call @printf()»", "takes at least 1 argument, not 0");
    check_line("«call %p(1)»", "needs a signature");
    check_line("call «@text»()", "is data, not a function");
    check_line("call %p() as «tail(...)»", "variadic");
    check_line("%x = const «%i»", "`const` takes a number");
    check_line("%x: i32 = atomic_load [%p + «%p»]", "no index");
    check_line("fill «[%p + %p + 1]», 0, 1", "not both");
    check_line("store [%p + %p*«3»], %i", "a scale is");
    check_line("store [%p + %p + «%p»], %i", "at most one index");
    check_terminator("jump «next»", "`next` takes 1 argument, not 0");
    check_terminator("«ret 1»", "returns 0 values, not 1");
    check_terminator("switch %i, done, -1: done, «0xffffffff»: done", "a case for `-1` already");
    check_terminator("«fence»", "must end in");
    check_terminator("ret\n«fence»", "has ended already");
    check("fn c «@f»() {}", &["must end in"]);
    check("fn c @f() {\nentry(«%x: i32»):\nret\n}", &["none of its own"]);
    check("fn c «@f»() -> i32, i32 { ret 1, 2 }\ndata @d = @f", &["at most one result"]);
}

#[test]
fn the_verifiers_errors_are_placed() {
    check_line("fence\n«%x = sqrt %i» at \"other.ml\":1", "must be one of f32, f64");
    check_line("«%x = add %y, 1»\n%y = add %i, 1", "not defined on every path");
    check_line("«%x: i32 = load.u32 [%p]»", "cannot be narrowed");
    check_line("%x = add %p, «300000000w»", "does not fit");
    check_line("fill «[%p + 300000000w]», 0, 1", "does not fit");
    check_line("slot «$small 8 refs 1»", "lies outside");
    check_terminator("«tailcall @f(1, 2)»", "needs the `tail` convention");
    check("fn c @f() {\ntop: «jump top»\n}\nfn c @g() noreturn { «ret» }", &["entry block", "cannot return"]);
}

#[test]
fn names_are_defined_once() {
    check_line("«%i» = add 1, %p", "already defined on line 3");
    check_line("slot «$buffer» 4", "already defined on line 4");
    check("fn c @f() {\na: ret\n«\"a\"»: ret\n}", &["already defined on line 2"]);
    check("import data @d\nimport data «@d»", &["already defined on line 1"]);
}

#[test]
fn bad_tokens_are_placed() {
    check_line("%x = add %i,\n«?»", "unexpected `?`");
    check_line("%x = add %i«» ; comment", "expected `,`, found the end of the line");
    check_line("«%größe» = add %i, 1", "needs quotes");
    check_line("«// a comment?»", "starts with `;`");
    check_line("fence «\u{2028}»", "U+2028");
    check("data @d = «“text”»", &["straight quotes"]);
    check("data @d = «\"open»\ndata @e = \"\"", &["closing"]);
    check("data @d = \"é«\\é»\"", &["bad escape"]);
    check("data @d = \"«\\u»{d800}\"", &["bad escape"]);
    check("data @d = \"«\\x»+1\"", &["bad escape"]);
    check("import data «@\"\\xff\"»", &["must be UTF-8"]);
    check("import data «@\"\"»", &["empty"]);
    check(";x\n«\0»f\0n\0", &["UTF-16"]);
    check(";«\0»x\0\n\0f\0n\0", &["UTF-16"]);
    check("fn c @f() «{»\nret\nfn c @g() { ret }", &["has no `}`"]);
    check("fn c @f() «{»", &["has no `}`"]);
}

#[test]
fn one_run_finds_several_errors_and_none_that_follow_from_them() {
    check(
        "fn c @f() {\n%x = «ad» 1, 2\n%y = add %x, «]»\nret\n}
        fn c @g() -> i32 {\n%x = call «@h»(«%z»)\n%y = add %x, 1\ncall @f()\nbr %y, «a», «b»\n}",
        &["instruction", "expected an operand", "symbol", "value", "label", "label"],
    );
    check(
        "fn «@f»() {\nret\n}\ndata @d = «5»\ndata @e = @f, @d",
        &["calling convention", "a type and numbers"],
    );
}

#[test]
fn a_faulty_item_hides_no_error_in_another() {
    check(
        "fn c @f(%x: «i33») { ret }\n«exprot» data @\"d\" = i8 1
        fn c @g() {\n%x = call @f(@d)\ncall «@h»(%x)\nret\n}",
        &["type", "keyword", "unknown symbol"],
    );
    check("«polcy» bundled\nfn guest @f() {\n%x = alloc 0, 8\nret\n}", &["did you mean `policy`?"]);
}

#[test]
fn the_verifier_reports_each_faulty_instruction() {
    check(
        "fn c @f(%x: i32, %y: f32) {\n«%a = sqrt %x»\n«%b, %c = sadd_overflow %y, %y»\n%d = add %a, %c\n«%e = clz %y»\nret\n}
        fn c @g() noreturn { «ret» }",
        &["f32, f64", "i32, i64", "i32, i64", "cannot return"],
    );
}

#[test]
fn the_runtimes_functions_for_hosts_keep_their_signatures() {
    let source = "import fn c @springtail_visit_roots(word)\nimport fn tail @springtail_stop_world()
        fn c @f() {\n«call @springtail_visit_roots(0)»\n«call @springtail_stop_world()»\nret\n}";
    check(source, &["takes (i32, word, word) and gives ()", "has the `c` convention"]);
}

#[test]
fn a_message_quotes_only_the_start_of_a_long_name() {
    let errors =
        parse(&format!("fn c @f() -> i32 {{ ret %\"{}\" }}", "é".repeat(9999)), "test.sir").unwrap_err();
    assert_eq!(errors[0].message, format!("unknown value `%\"{}...`", "é".repeat(99)));
}

#[test]
fn lines_and_columns_count_characters() {
    let errors = parse("\u{feff}; é\r\n\r\n\tdata @\"世界\" = ?", "test.sir").unwrap_err();
    assert_eq!(errors[0].to_string(), "3:15: unexpected `?`");
}

#[test]
fn errors_are_limited_and_depth_is_harmless() {
    let errors = parse(&"? ".repeat(100_000), "test.sir").unwrap_err();
    assert_eq!(errors.len(), 100);
    assert!(errors[99].message.contains("more errors"));
    for opening in ["(", "[", "{", "-"] {
        let source = format!("fn c @f() {{ store [{}", opening.repeat(100_000));
        assert!(parse(&source, "test.sir").is_err());
    }
}

/// Changed text is either refused with good spans, or is a module that verifies and prints.
#[test]
fn mutated_text_never_panics() {
    let lines: Vec<&str> = EVERYTHING.lines().collect();
    let words: Vec<&str> = EVERYTHING.split([' ', ',', '\n']).filter(|word| !word.is_empty()).collect();
    let characters: Vec<char> = "\n\r\"\\%@$_-+*:;,=()[]{}.0ew x世\u{feff}".chars().collect();
    let mut accepted = 0;
    for seed in 1..=1500u64 {
        let mut next = random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let mut below = |limit: usize| (next() >> 33) as usize % limit;
        let mut source = EVERYTHING.to_string();
        for _ in 0..=below(2) {
            let at = source.floor_char_boundary(below(source.len() + 1));
            let around = |ends: &[char]| {
                source[..at].rfind(ends).map_or(0, |end| end + 1)
                    ..source[at..].find(ends).map_or(at, |end| at + end)
            };
            let (word, line) = (around(&[' ', ',', '\n']), around(&['\n']));
            match below(12) {
                0 => source.truncate(at),
                1 | 2 => source.insert(at, characters[below(characters.len())]),
                3 | 4 => source.replace_range(at..source.ceil_char_boundary(at + below(4)), ""),
                5 | 6 => source.replace_range(line, lines[below(lines.len())]),
                _ => source.replace_range(word, words[below(words.len())]),
            }
        }
        let outcome = std::panic::catch_unwind(|| match parse(&source, "test.sir") {
            Ok(module) => {
                module.verify().unwrap();
                printed(&module);
                1
            }
            Err(errors) => {
                assert!(
                    !errors.is_empty() && errors.iter().all(|error| source.get(error.span.clone()).is_some())
                );
                0
            }
        });
        accepted += outcome.unwrap_or_else(|_| panic!("seed {seed} failed on:\n{source}"));
    }
    assert!((30..1000).contains(&accepted), "{accepted} mutants were accepted");
}
