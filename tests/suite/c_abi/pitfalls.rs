//! Signatures that other compilers have got wrong, and the edges of each convention.

use springtail_testkit::signatures::Case;

pub fn cases() -> Vec<Case> {
    let narrow = "c(i8, u8, i16, u16, i8, u8, i16, u16, i8, u16) -> i8";
    let mut cases = vec![
        Case::named("narrow arguments are extended for optimised C", narrow),
        Case { widens: true, ..Case::named("narrow arguments and results arrive with junk", narrow) },
        Case::named(
            "a mixed struct in the last integer register leaves xmm0 alone",
            "c(i8, i8, i8, i8, i8, f32, struct { i8, f64 }) -> i8",
        ),
        Case::named(
            "variadic doubles are in integer registers too",
            "c(word, ..., f64, i32, f64, f64) -> i32",
        ),
        Case {
            kept: [12, 12],
            reads_late: true,
            ..Case::named("saved registers lie clear of the shadow space", "c(f64) -> f64")
        },
        Case { discarded: 9, ..Case::named("unused floats leave the x87 stack", "c() -> f64") },
        Case::named("two ints are returned as the system says", "c(result struct { i32, i32 })"),
        Case::named("a lone float is returned as the toolchain says", "c(result struct { [1]f32 })"),
        Case::named("an odd field decides a small result", "stdcall(result struct { [3]i8, i8 }, i8, f64)"),
        Case::named(
            "a struct that misses the registers may close them",
            "c(i64, i64, i64, i64, i64, struct { i64, i64 }, struct { i64, i64 }, i32, \
               struct { [3]f64 }, struct { [3]f64 }, struct { [3]f32 }, f32)",
        ),
        Case::named(
            "a variadic struct meets the last register",
            "c(f32, struct { f64, f64 }, ..., i8, f64, i64, i64, struct { i64, i64 }, i32)",
        ),
        Case::named(
            "long copies leave the other arguments alone",
            "c(result struct { [7]i8 }, struct { [129]i8 }, i32, struct { [300]i16 }, struct { [3]i8 })",
        ),
    ];
    cases.extend((0..=8).map(|count| {
        Case::named("the stack is aligned at a call", &format!("c({})", vec!["i32"; count].join(", ")))
    }));
    cases
}
