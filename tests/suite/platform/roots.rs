//! The walker reports exactly the live roots, and the code sees what is stored in them.

use std::cell::RefCell;
use std::fmt::Write;

use springtail::ir::{Scalar, Type};
use springtail::stack::{self, ExitFrame};

use super::{Library, address, call, finalized, finalized_with, levels, parse};

/// What [`collect`] adds to every root but null.
const MOVE: usize = 1000;

#[derive(Debug, PartialEq)]
struct Seen {
    function: String,
    position: Option<String>,
    /// Sorted, as they were before the move.
    roots: Vec<usize>,
}

thread_local! {
    /// The frames of each collection.
    static COLLECTIONS: RefCell<Vec<Vec<Seen>>> = const { RefCell::new(Vec::new()) };
}

unsafe extern "C" fn collect(exit: *const ExitFrame) {
    let mut seen = Vec::new();
    // SAFETY: generated code passes its own exit record.
    for mut frame in unsafe { stack::walk(exit) } {
        let lowest = frame.frame_pointer() as usize - frame.frame_size();
        assert!(frame.roots().all(|root| std::ptr::from_mut(root) as usize >= lowest));
        let mut roots: Vec<usize> = frame.roots().map(|root| *root).collect();
        roots.sort_unstable();
        frame.roots().filter(|root| **root != 0).for_each(|root| *root += MOVE);
        let position = frame.position().map(|position| position.to_string());
        seen.push(Seen { function: frame.function_name().into(), position, roots });
    }
    COLLECTIONS.with_borrow_mut(|collections| collections.push(seen));
}

fn reference(bits: usize) -> Scalar {
    Scalar::new(Type::Ref, bits as u64)
}

/// Runs `@f`, and gives its results and the frames of each collection, which the levels must agree on.
fn observe(source: &str, args: &[Scalar]) -> (Vec<Scalar>, Vec<Vec<Seen>>) {
    let module = parse(&format!("import fn c @collect(word)\n{source}"));
    let [plain, optimised] = levels().map(|options| {
        let mut jit = finalized_with(options, module.clone(), &[("collect", collect as *const u8)]);
        (call(&mut jit, "f", args), COLLECTIONS.take())
    });
    assert_eq!(plain, optimised);
    plain
}

/// The roots of the innermost frame at each collection.
fn innermost_roots(collections: &[Vec<Seen>]) -> Vec<&[usize]> {
    collections.iter().map(|frames| &frames[0].roots[..]).collect()
}

#[test]
fn a_dead_ref_is_not_reported_and_a_word_is_not_changed() {
    let source = "
        fn tail @f(%early: ref, %late: ref, %unused: ref, %number: word) -> word, word, word {
            call @collect(exitframe)
            %first = fromref %early
            call @collect(exitframe)
            %second = fromref %late
            call @collect(exitframe)
            ret %first, %second, %number
        }";
    let (results, seen) = observe(source, &[reference(8), reference(16), reference(24), Scalar::word(8)]);
    assert_eq!(innermost_roots(&seen), [&[8, 16][..], &[1016], &[]]);
    assert_eq!(results, [1008, 2016, 8].map(Scalar::word));
}

#[test]
fn a_ref_is_a_root_only_on_the_paths_that_use_it() {
    let source = "
        fn tail @f(%x: ref, %y: ref, %turns: i32) -> ref {
        entry:
            br %turns, loop(%turns), other
        loop(%left: i32):
            call @collect(exitframe)
            %less = sub %left, 1
            br %less, loop(%less), done
        done:
            ret %x
        other:
            call @collect(exitframe)
            ret %y
        }";
    let (results, seen) = observe(source, &[reference(8), reference(16), 2.into()]);
    assert_eq!((results, innermost_roots(&seen)), (vec![reference(2008)], vec![&[8][..], &[1008]]));
    let (results, seen) = observe(source, &[reference(8), reference(16), 0.into()]);
    assert_eq!((results, innermost_roots(&seen)), (vec![reference(1016)], vec![&[16][..]]));
}

#[test]
fn a_result_is_no_root_of_its_own_call_and_an_argument_belongs_to_the_callee() {
    let source = "
        fn tail @f(%passed: ref, %kept: ref) -> ref, ref {
            %result = call @g(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, %passed)
            ret %result, %kept
        }
        noinline fn tail @g(i32, i32, i32, i32, i32, i32, i32, i32, i32, i32, %x: ref) -> ref {
            call @collect(exitframe)
            ret %x
        }";
    let (results, seen) = observe(source, &[reference(8), reference(16)]);
    assert_eq!(seen[0].iter().map(|frame| &frame.roots[..]).collect::<Vec<_>>(), [[8], [16]]);
    assert_eq!(results, [1008, 1016].map(reference));
}

#[test]
fn the_declared_words_of_a_slot_start_as_zero_and_are_always_roots() {
    let source = "
        fn tail @f(%x: ref) -> word, ref {
            call @dirty()
            %number, %moved = call @g(%x)
            ret %number, %moved
        }
        noinline fn tail @dirty() {
            slot $junk 512
            fill [$junk], 0xda, 512
            ret
        }
        noinline fn tail @g(%x: ref) -> word, ref {
            slot $record 3w refs 0, 2
            store [$record + 1w], 64:word
            store [$record + 2w], %x
            call @collect(exitframe)
            %number: word = load [$record + 1w]
            %moved: ref = load [$record + 2w]
            call @collect(exitframe)
            ret %number, %moved
        }";
    let (results, seen) = observe(source, &[reference(8)]);
    assert_eq!(innermost_roots(&seen), [&[0, 8][..], &[0, 1008, 1008]]);
    assert_eq!(results, [Scalar::word(64), reference(2008)]);
}

#[test]
fn an_element_is_loaded_again_from_the_moved_object() {
    let source = "
        fn tail @f(%array: ref, %index: word) -> i32, i32 {
            %before: i32 = load [%array + %index*4 + 8]
            call @collect(exitframe)
            %after: i32 = load [%array + %index*4 + 8]
            ret %before, %after
        }";
    let heap: Vec<i32> = (0..1000).collect();
    let (results, _) = observe(source, &[reference(heap.as_ptr() as usize), Scalar::word(5)]);
    assert_eq!(results, [7, 7 + MOVE as i32 / 4].map(Scalar::from));
}

#[test]
fn ten_thousand_refs_live_across_one_call() {
    const COUNT: usize = 10_000;
    let mut source = String::from("fn c @f(%array: word, %moved: word) {\n");
    (0..COUNT).for_each(|i| writeln!(source, "%r{i}: ref = load [%array + {i}w]").unwrap());
    source += "call @collect(exitframe)\n";
    (0..COUNT).for_each(|i| writeln!(source, "store [%moved + {i}w], %r{i}").unwrap());
    source += "ret\n}";
    let before: Vec<usize> = (1..=COUNT).map(|i| 8 * i).collect();
    let mut array = vec![0_usize; COUNT];
    let (_, seen) = observe(&source, &[before.as_ptr() as i64, array.as_mut_ptr() as i64].map(Scalar::word));
    assert!(seen[0][0].roots == before);
    assert!(array.iter().zip(before).all(|(&after, before)| after == before + MOVE));
}

#[test]
fn a_walk_survives_an_entry_that_tail_calls_a_wider_function() {
    let source = r#"
        fn tail @f() {
            tailcall @wide(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12)
        }
        noinline fn tail @wide(i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64, i64) {
            call @"inner λ"() at "a.ml":3:7
            ret
        }
        noinline fn c @"inner λ"() {
            call @collect(exitframe) at "b.ml":9
            ret
        }"#;
    let frame = |function: &str, position: &str| Seen {
        function: function.into(),
        position: Some(position.into()),
        roots: Vec::new(),
    };
    assert_eq!(observe(source, &[]).1, [[frame("inner λ", "b.ml:9"), frame("wide", "a.ml:3:7")]]);
}

/// Walks from a JIT, through the library's `@relay` and back into the JIT.
fn walk_through(library: &Library) {
    let source = "
        import fn c @collect(word)
        import fn c @linked(word, ref) -> ref
        fn c @outer(%x: ref, %y: ref) -> ref {
            call @linked(@inner, %y)
            ret %x
        }
        fn c @inner() {
            call @collect(exitframe)
            ret
        }";
    let imports = [("collect", collect as *const u8), ("linked", library.address("relay"))];
    let mut jit = finalized(parse(source), &imports);
    assert_eq!(call(&mut jit, "outer", &[reference(8), reference(16)]), [reference(1008)]);
    let seen = COLLECTIONS.take();
    let frames: Vec<_> = seen[0].iter().map(|frame| (&frame.function[..], &frame.roots[..])).collect();
    assert_eq!(frames, [("inner", &[][..]), ("relay", &[16]), ("outer", &[8])]);

    // SAFETY: all three addresses are of code that stays loaded.
    let has_table = |code: *const u8| !unsafe { stack::springtail_find_table(code as usize) }.is_null();
    let code = [library.address("relay"), address(&jit, "outer"), collect as *const u8];
    assert_eq!(code.map(has_table), [true, true, false]);
}

#[test]
fn one_walk_passes_through_a_jit_and_a_library() {
    Library::named("relay").inspect(walk_through);
}

#[test]
#[cfg(unix)]
fn a_walk_follows_libraries_that_come_and_go() {
    use springtail_testkit::tools::{Linker, Toolchain, run};
    let Some(toolchain) = Toolchain::host() else { return };
    let relay = super::object(&toolchain, "relay.o", &super::parse_file(&super::fixture("relay.sir")));
    for linker in Linker::ALL {
        let Some(argument) = toolchain.use_linker(linker) else { continue };
        let path = toolchain.path(&format!("{linker:?}.so"));
        run(toolchain.c().arg(argument).arg("-shared").arg(&relay).arg("-o").arg(&path));
        walk_through(&Library::open(&path));
    }
}
