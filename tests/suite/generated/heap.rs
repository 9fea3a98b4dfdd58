//! Generated programs whose objects are in the bundled heap.

use springtail_oracle::Family;

#[test]
fn programs_with_the_bundled_heap_agree_with_the_interpreter() {
    super::check_compiled(Family::Heap, 10);
}

/// The test above would be worth little if a program could do without its roots.
#[test]
#[cfg(unix)]
fn a_root_that_is_dropped_from_a_map_makes_a_program_fail() {
    use springtail::ir::WordSize;
    use springtail_oracle::{apart, native, with_deep_stack};
    use springtail_testkit::programs::{Plan, reference};

    with_deep_stack(|| {
        let way = Family::Heap.ways()[2];
        for seed in 2..4 {
            let module = Plan::heap_from_seed(seed).module();
            let expected = reference(&module, WordSize::HOST).unwrap().to_string();
            let jit = native::compile(&module, &way).unwrap();
            let main = jit.address(module.lookup("main").unwrap()).unwrap();
            // SAFETY: the JIT is this test's own, and runs only in children.
            let table = unsafe { writable_table(main) };
            let (whole, sets) = (table.to_vec(), root_sets(table));
            let mut fails_without = |sets: &[usize]| {
                table.copy_from_slice(&whole);
                sets.iter().for_each(|&set| drop_first_ref(&mut table[set..]));
                apart::run(&jit, way.harassment) != expected
            };
            assert!(!fails_without(&[]), "seed {seed}");
            // Many safepoints are never reached, and many roots are immediates. So look for one that matters.
            let mut suspects = &sets[..];
            while suspects.len() > 1 {
                let (first, second) = suspects.split_at(suspects.len() / 2);
                suspects = if fails_without(first) { first } else { second };
            }
            assert!(fails_without(suspects), "seed {seed}");
        }
    });
}

/// The words of the frame table of the code at `address`, which `docs/frame-table.md` specifies.
#[cfg(unix)]
unsafe fn writable_table(address: *const u8) -> &'static mut [u32] {
    // SAFETY: the caller owns the table. Its pages may hold code too.
    unsafe {
        let start = springtail::stack::springtail_find_table(address as _).cast_mut().cast::<u32>();
        let (bytes, slack) =
            (*start.add(2) as usize, start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize);
        let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        assert_eq!(libc::mprotect(start.byte_sub(slack).cast(), bytes + slack, access), 0);
        std::slice::from_raw_parts_mut(start, bytes / 4)
    }
}

/// Where the root sets that have a `ref` in a slot start.
#[cfg(unix)]
fn root_sets(table: &[u32]) -> Vec<usize> {
    let safepoints = table[table[8] as usize / 4..].chunks(3).take(table[7] as usize);
    let mut sets: Vec<_> =
        safepoints.map(|safepoint| safepoint[1] as usize / 4).filter(|&set| table[set] > 0).collect();
    sets.sort_unstable();
    sets.dedup();
    sets
}

/// A `guest` function's set has four fields, then its offsets, and then five more fields.
#[cfg(unix)]
fn drop_first_ref(set: &mut [u32]) {
    set.copy_within(5..4 + (set[0] + set[1]) as usize + 5, 4);
    set[0] -= 1;
}
