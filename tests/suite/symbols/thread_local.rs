//! Thread-local data in the IR and the JIT.

use std::sync::Barrier;
use std::thread;

use springtail::ir::{Data, Linkage, Module};
use springtail::{Error, Jit};

use super::{parse, refusal};
use crate::ir_files::{MODES, compile};
use crate::level::default_options;
use crate::platform::finalized;

/// How many words, and how many doubles, `@carry` has in hand.
const CARRIED: usize = 32;

/// A module whose `@check(n)` gives 1 if the thread's data start afresh, and stay its own while it counts to
/// `n`. Its first look-up comes with more live values than any target has registers.
pub fn source() -> String {
    let each = |line: &dyn Fn(usize) -> String| (0..CARRIED).map(line).collect::<String>();
    let numbers = each(&|i| format!(", word {}, f64 {i}.5", i * 1001 + 1));
    let loads = each(&|i| {
        format!(
            "%w{i}: word = load [%from + {i}w + {0}]\n%f{i}: f64 = load [%from + {1}w + {0}]\n",
            8 * i,
            i + 1
        )
    });
    let stores = each(&|i| {
        format!("store [%to + {i}w + {0}], %w{i}\nstore [%to + {1}w + {0}], %f{i}\n", 8 * i, i + 1)
    });
    format!(
        r#"
        import fn c @memcmp(word, word, word) -> i32
        data @text = "ab"
        data @numbers = ""{numbers}
        export thread_local data @counter align 4 = i32 40
        thread_local data @pointer = @text + 1, zero 300
        thread_local data @big = zero 200000

        fn tail @carry(%from: word, %to: word) -> word {{
            {loads}
            %big = thread_address @big
            %old: word = atomic_swap [%big + 199992], -1
            {stores}
            ret %old
        }}
        fn tail @bump() -> i32 {{
            %counter = thread_address @counter
            %old: i32 = load [%counter]
            %new = add %old, 1
            store [%counter], %new
            ret %new
        }}
        export fn c @check(%n: i32) -> i32 {{
            slot $copy {CARRIED}w + {bytes}
            %old = call @carry(@numbers, $copy)
            %difference = call @memcmp(@numbers, $copy, {CARRIED}w + {bytes})
            %pointer = thread_address @pointer
            %text: word = load [%pointer]
            store [%pointer], 0:word
            %letter: i32 = load.u8 [%text]
            jump count(1)
        count(%i: i32):
            %count = call @bump()
            %next = add %i, 1
            %more = slt %i, %n
            br %more, count(%next), done
        done:
            %start = sub %count, %n
            %a = eq %old, 0
            %b = eq %difference, 0
            %c = eq %letter, 98
            %d = eq %start, 40
            %ab = and %a, %b
            %cd = and %c, %d
            %all = and %ab, %cd
            ret %all
        }}
        "#,
        bytes = 8 * CARRIED
    )
}

type Check = unsafe extern "C" fn(i32) -> i32;

/// The second JIT may take the place of the first in this thread's table.
#[test]
fn each_thread_has_its_own_copy_in_each_jit() {
    for (level, few_registers) in MODES {
        let jit = compile(parse(&source()), level, few_registers);
        let (check, barrier) = (jit.function::<Check>("check").unwrap(), Barrier::new(3));
        // SAFETY: it touches only its own data.
        let check = |n| unsafe { check(n) };
        assert_eq!(check(2), 1);
        thread::scope(|scope| {
            for n in [50_000, 60_000, 70_000] {
                let barrier = &barrier;
                scope.spawn(move || assert_eq!((barrier.wait(), check(n)).1, 1));
            }
        });
        let counter = jit.address(jit.module().lookup("counter").unwrap()).unwrap();
        // SAFETY: it is an `i32`.
        assert_eq!(unsafe { *counter.cast::<i32>() }, 42);
    }
}

#[test]
fn the_interpreter_has_a_copy_too() {
    let module = parse(&source());
    // SAFETY: it touches only its own data.
    let results =
        unsafe { springtail::interpret(&module, module.lookup_function("check").unwrap(), &[3.into()]) };
    assert_eq!(results, Ok(vec![1.into()]));
}

#[test]
fn a_later_batch_adds_aligned_data_and_moves_none() {
    let mut jit = finalized(parse(&source()), &[]);
    let counter = jit.module().lookup("counter").unwrap();
    let before = jit.address(counter);
    let page = jit.module_mut().declare_thread_local("page", Linkage::Local).unwrap();
    jit.module_mut().define_data(page, Data::zeroed(0).align(4096)).unwrap();
    assert_eq!(jit.address(page), None);
    jit.finalize().unwrap();
    assert!(jit.address(page).unwrap().addr().is_multiple_of(4096));
    assert_eq!(jit.address(counter), before);
}

fn importing(name: &str) -> Module {
    parse(&format!(
        "import thread_local data @{name}\nfn c @find() -> word {{\n%p = thread_address @{name}\nret %p\n}}"
    ))
}

#[test]
#[cfg(target_os = "linux")]
fn the_jit_imports_a_variable_of_the_c_library() {
    let jit = finalized(importing("errno"), &[]);
    let find = jit.function::<unsafe extern "C" fn() -> usize>("find").unwrap();
    // SAFETY: it only gives an address, and `errno` is the thread's own.
    let check = move || unsafe {
        *libc::__errno_location() = 77;
        assert_eq!((find(), *libc::__errno_location()), (libc::__errno_location() as usize, 77));
    };
    check();
    thread::spawn(check).join().unwrap();
}

#[test]
fn an_import_that_is_not_thread_local_in_the_host_is_refused() {
    for name in ["no_such_variable", "puts"] {
        let error = Jit::new(importing(name), default_options()).unwrap().finalize().unwrap_err();
        assert!(
            matches!(&error, Error::UnresolvedThreadLocal { name: found, .. } if found == name),
            "{error}"
        );
    }
}

#[test]
fn only_thread_address_gives_the_address() {
    let with = |rest: &str| refusal(&format!("thread_local data @x = zero 8\ndata @y = zero 8\n{rest}"));
    let only = "@x is thread-local, so only `thread_address` gives its address";
    assert_eq!(with("fn c @f() -> word { ret @x }"), only);
    assert_eq!(with("fn c @f() {\nstore [@x], 1:i32\nret\n}"), only);
    assert_eq!(with("data @z = @x"), "data cannot hold the address of @x, which is thread-local");
    assert_eq!(with("fn c @f() {\n%p = thread_address @y\nret\n}"), "@y is not thread-local");
    assert_eq!(
        with("fn c @f(%q: word) {\n%p = thread_address %q\nret\n}"),
        "`thread_address` takes a symbol"
    );
    assert_eq!(with("thread_local fn c @f() { ret }"), "expected `data`, found `fn`");

    let mut module = Module::new();
    module.declare_data("x", Linkage::Import).unwrap();
    assert!(module.declare_thread_local("x", Linkage::Import).is_err());
}
