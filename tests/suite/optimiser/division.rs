//! Division by a constant gives what the processor's own division does.

use std::fmt::Write;

use springtail::OptLevel;
use springtail_testkit::random::Random;

use crate::ir_files::{compile, parse};

/// Small divisors, those around each power of two, and some others, with their negations.
fn divisors(bits: u32) -> Vec<i64> {
    let mut random = Random(bits.into());
    let around = (6..bits).flat_map(|power| [-1, 0, 1].map(|step| (1i64 << power).wrapping_add(step)));
    let others = (0..40).map(|_| (random.bits() >> random.below(60)) as i64).collect::<Vec<_>>();
    let all = (1..42).chain([641, 1000, 1_000_000_007]).chain(around).chain(others);
    let cut = |number: i64| number << (64 - bits) >> (64 - bits);
    all.flat_map(|divisor| [cut(divisor), cut(divisor.wrapping_neg())])
        .filter(|&divisor| divisor != 0)
        .collect()
}

/// A wrong factor first shows at the largest multiples of the divisor and just beside them.
fn dividends(divisor: i64, bits: u32) -> Vec<i64> {
    let (mask, mut random) = (u64::MAX >> (64 - bits), Random(divisor as u64));
    let below = |most: u64, step: u64| (most - most % step) as i64;
    let (signed, unsigned) = (below(mask >> 1, divisor.unsigned_abs()), below(mask, divisor as u64 & mask));
    let edges = [0, divisor, divisor.wrapping_neg(), signed, -signed, unsigned, (mask >> 1) as i64];
    let near = edges.into_iter().flat_map(|edge| [-1, 0, 1].map(|step| edge.wrapping_add(step)));
    near.chain((0..8).map(|_| random.bits() as i64)).map(|x| x << (64 - bits) >> (64 - bits)).collect()
}

#[test]
fn every_kind_of_divisor_gives_exact_quotients_and_remainders() {
    for bits in [32, 64] {
        let (divisors, mut source) = (divisors(bits), String::new());
        for (index, divisor) in divisors.iter().enumerate() {
            writeln!(source, "fn c @f{index}(%in: word, %out: word) {{\n%x: i{bits} = load [%in]").unwrap();
            // `MIN / -1` traps, so -1 is left out of that one.
            for (cell, op) in
                ["udiv", "urem", "srem", "sdiv"].iter().enumerate().take(4 - usize::from(*divisor == -1))
            {
                writeln!(source, "%{op} = {op} %x, {divisor}\nstore [%out + {}], %{op}", 8 * cell).unwrap();
            }
            source.push_str("ret\n}\n");
        }
        let (jit, mask) =
            (compile(parse(&source, "division.sir"), OptLevel::O2, false), u64::MAX >> (64 - bits));
        for (index, &divisor) in divisors.iter().enumerate() {
            let divide: unsafe extern "C" fn(*const i64, *mut u64) =
                jit.function(&format!("f{index}")).unwrap();
            for x in dividends(divisor, bits) {
                let (a, b, mut found) = (x as u64 & mask, divisor as u64 & mask, [0; 4]);
                let quotient = if divisor == -1 { 0 } else { x / divisor };
                // SAFETY: it reads one cell and writes four.
                unsafe { divide(&x, found.as_mut_ptr()) };
                let expected = [a / b, a % b, x.wrapping_rem(divisor) as u64 & mask, quotient as u64 & mask];
                assert_eq!(found, expected, "{x} by {divisor} in {bits} bits");
            }
        }
    }
}
