//! A load sees every byte of a store that overlaps it, from either side.

use springtail::OptLevel;

use crate::ir_files::{compile, parse};

/// The suffix of a load or store of an `i64`, and its bytes.
const WIDTHS: [(&str, usize); 4] = [(".u8", 1), (".u16", 2), (".u32", 4), ("", 8)];
const OLD: u64 = 0x1817_1615_1413_1211;
const NEW: u64 = 0xa8a7_a6a5_a4a3_a2a1;

#[test]
fn a_store_at_any_distance_is_seen_by_the_next_load() {
    for ((load, loaded), (store, stored)) in WIDTHS.into_iter().flat_map(|x| WIDTHS.map(|y| (x, y))) {
        // What is at 8 is known both from a store and from a load.
        let function = |at: usize| {
            format!(
                "fn c @f{at}(%p: word, %old: i64, %new: i64) -> i64 {{
                    store [%p + 8], %old
                    %before: i64 = load{load} [%p + 8]
                    store{store} [%p + {at}], %new
                    %after: i64 = load{load} [%p + 8]
                    %change = sub %after, %before
                    ret %change
                }}\n"
            )
        };
        let source: String = (0..=16).map(function).collect();
        let jit = compile(parse(&source, "overlaps.sir"), OptLevel::O2, false);
        for at in 0..=16 {
            let read =
                |bytes: &[u8]| bytes[8..8 + loaded].iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
            let mut model = [0; 24];
            model[8..16].copy_from_slice(&OLD.to_le_bytes());
            let before = read(&model);
            model[at..at + stored].copy_from_slice(&NEW.to_le_bytes()[..stored]);

            let run: unsafe extern "C" fn(*mut u8, u64, u64) -> u64 =
                jit.function(&format!("f{at}")).unwrap();
            let mut memory = [0; 24];
            // SAFETY: it stays within the 24 bytes.
            let change = unsafe { run(memory.as_mut_ptr(), OLD, NEW) };
            assert_eq!((change, memory), (read(&model).wrapping_sub(before), model), "{}", function(at));
        }
    }
}
