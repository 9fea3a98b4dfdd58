//! Redefining and recompiling open functions.

use std::time::Duration;
use std::{iter, thread};

use springtail::ir::{Linkage, Scalar, text};
use springtail::{Error, OptLevel, SharedJit};

use super::{LEVELS, build_last_lazily, call, define_constant, id, modes, redefine, shared, try_call};
use crate::level::default_options;
use crate::platform::{address, parse};

#[test]
fn every_way_to_an_open_function_finds_its_new_body() {
    for (conv, level) in modes() {
        let source = format!(
            "export open fn {conv} @f() -> i32 {{ ret 1 }}
            data @table = @f
            fn {conv} @all() -> i32 {{
                %direct = call @f()
                %pointer: word = load [@table]
                %indirect = call %pointer() as {conv}() -> i32
                %is_same = eq %pointer, @f
                %sum = add %direct, %indirect
                %result = mul %sum, %is_same
                ret %result
            }}
            fn guest @from_guest() -> i32 {{
                %result = call @f()
                ret %result
            }}"
        );
        let jit = shared(&source, level, &[]);
        jit.lock().unwrap().finalize().unwrap();
        let first = address(&jit.lock().unwrap(), "f");
        for number in 1..4 {
            assert_eq!(["f", "all", "from_guest"].map(|name| call(&jit, name)), [number, 2 * number, number]);
            redefine(&mut jit.lock().unwrap(), "f", number + 1);
        }
        let jit = jit.lock().unwrap();
        assert_eq!((address(&jit, "f"), jit.replaced()), (first, 3));
    }
}

extern "C" fn redefine_f(jit: &SharedJit) {
    redefine(&mut jit.lock().unwrap(), "f", 100);
}

#[test]
fn a_call_in_progress_ends_in_its_old_body_and_its_own_calls_find_the_new() {
    for (conv, level) in modes() {
        let again = if conv == "c" { "%x = call @f(%jit)\n ret %x" } else { "tailcall @f(%jit)" };
        for (end, expected) in [("ret 1", 1), (again, 100)] {
            let source = format!(
                "import fn c @redefine(word)\n open fn {conv} @f(%jit: word) -> i32 {{\n call @redefine(%jit)\n {end}\n}}"
            );
            let jit = shared(&source, level, &[("redefine", redefine_f as *const u8)]);
            jit.lock().unwrap().finalize().unwrap();
            let args = [Scalar::word(&raw const jit as i64)];
            assert_eq!(
                [(); 2].map(|()| try_call(&jit, "f", &args).unwrap()[0]),
                [expected.into(), 100.into()]
            );
            assert_eq!(jit.lock().unwrap().replaced(), 1);
        }
    }
}

#[test]
fn recompiling_changes_the_code_and_not_the_result() {
    for conv in ["c", "tail", "guest"] {
        let source = format!(
            "fn {conv} @two() -> i32 {{ ret 2 }}
            open fn {conv} @f() -> i32 {{
                %two = call @two()
                %product = mul %two, 21
                ret %product
            }}"
        );
        let jit = shared(&source, OptLevel::O0, &[]);
        jit.lock().unwrap().finalize().unwrap();
        let sizes = [OptLevel::O0, OptLevel::O2, OptLevel::O0].map(|level| {
            let f = id(&jit.lock().unwrap(), "f");
            jit.lock().unwrap().recompile(f, level).unwrap();
            assert_eq!(call(&jit, "f"), 42);
            jit.lock().unwrap().code(f).unwrap().len()
        });
        assert!(sizes[1] < sizes[0] && sizes[2] == sizes[0], "{sizes:?}");
        let mut jit = jit.lock().unwrap();
        let two = id(&jit, "two");
        assert_eq!(
            jit.recompile(two, OptLevel::O2).unwrap_err().to_string(),
            "@two is sealed, so it cannot be recompiled"
        );
    }
}

#[test]
fn a_redefinition_that_fails_or_is_discarded_leaves_the_old_body_and_its_ir() {
    let source =
        "open fn c @f() -> i32 { ret 1 }\n open fn c @g() -> i32 { ret 2 }\n import fn c @missing() -> i32";
    let shared = shared(source, OptLevel::O0, &[]);
    let mut jit = shared.lock().unwrap();
    jit.finalize().unwrap();
    let [f, g, missing] = ["f", "g", "missing"].map(|name| id(&jit, name));
    for is_valid in [false, true] {
        define_constant(jit.module_mut(), f, 10).unwrap();
        assert_eq!(
            define_constant(jit.module_mut(), f, 11).unwrap_err().to_string(),
            "in @f: it is already defined"
        );
        let mut b = jit.module_mut().build_function(g).unwrap();
        let results = if is_valid { b.call(missing, &[]).to_vec() } else { vec![b.i64(0)] };
        b.ret(&results);
        b.finish().unwrap();
        assert_eq!(matches!(jit.finalize().unwrap_err(), Error::UnresolvedImport { .. }), is_valid);
        jit.discard_pending();
        assert_eq!(jit.replaced(), 0);
    }
    jit.recompile(f, OptLevel::O2).unwrap();
    drop(jit);
    assert_eq!([call(&shared, "f"), call(&shared, "g")], [1, 2]);
}

#[test]
fn a_first_call_ignores_a_redefinition_that_is_not_finalised() {
    for (has_builder, gets_builder) in [(false, false), (false, true), (true, false), (true, true)] {
        let jit = shared("open fn guest @f() -> i32 { ret 1 }", OptLevel::O0, &[]);
        let mut locked = jit.lock().unwrap();
        let f = if has_builder { build_last_lazily(&mut locked, |_| ()) } else { id(&locked, "f") };
        locked.finalize_lazily().unwrap();
        match gets_builder {
            true => locked.define_lazy(f, |jit, id| Ok(define_constant(jit.module_mut(), id, 2)?)).unwrap(),
            false => define_constant(locked.module_mut(), f, 2).unwrap(),
        }
        drop(locked);
        assert_eq!(call(&jit, "f"), 1);
        jit.lock().unwrap().finalize().unwrap();
        assert_eq!(call(&jit, "f"), 2);
    }
}

#[test]
fn what_cannot_be_open_is_refused() {
    for (source, cause) in [
        ("import open fn c @f()", "an import cannot be open"),
        ("export weak open fn c @f() { ret }", "both open and weak"),
        ("open data @d = i32 0", "expected `fn`"),
        (
            "policy reserve @r, make @m
            open fn c @r(word, %bytes: word) -> word { ret %bytes }
            fn c @m(word, word, word, word) -> ref nogc { ret 0 }",
            "cannot be open",
        ),
    ] {
        let errors = text::parse(source, "open.sir").unwrap_err();
        assert!(errors[0].message.contains(cause), "{errors:?}");
    }
    let shared = shared("fn c @f() -> i32 { ret 1 }", OptLevel::O0, &[]);
    let mut jit = shared.lock().unwrap();
    jit.finalize().unwrap();
    let f = id(&jit, "f");
    assert!(jit.module_mut().set_open(f).unwrap_err().to_string().contains("finalised as a sealed function"));
    assert_eq!(
        define_constant(jit.module_mut(), f, 2).unwrap_err().to_string(),
        "in @f: it is already defined"
    );
}

#[test]
fn in_text_objects_and_the_interpreter_an_open_function_has_its_one_body() {
    let source = "export open noinline fn c @f() -> i32 { ret 5 }\n export fn c @main() -> i32 {\n %x = call @f()\n ret %x\n}";
    let printed = text::print(&parse(source));
    assert!(printed.contains("export open noinline fn c @f()"), "{printed}");
    let module = parse(&printed);
    // SAFETY: it touches no memory.
    let results = unsafe { springtail::interpret(&module, module.lookup_function("main").unwrap(), &[]) };
    assert_eq!(results.unwrap(), [5.into()]);
    for (target, level) in springtail::Target::all().into_iter().zip(LEVELS.into_iter().cycle()) {
        let mut options = default_options();
        options.level = level;
        let object = |source: &str| springtail::write_object(&parse(source), &target, options).unwrap();
        assert!(object(source) == object(&source.replace("open", "    ")), "{target}");
    }
}

#[test]
#[cfg(unix)]
fn after_a_fork_neither_process_sees_what_the_other_patches_or_frees() {
    use crate::platform::{in_own_process, memory::in_fork};
    in_own_process(|| {
        let jit =
            shared("open fn c @f() -> i32 { ret 1 }\n fn c @lazy() -> i32 { ret 5 }", OptLevel::O0, &[]);
        jit.lock().unwrap().finalize_lazily().unwrap();
        let change = |number| {
            redefine(&mut jit.lock().unwrap(), "f", number);
            // SAFETY: nothing is running.
            unsafe { jit.lock().unwrap().free_replaced([]) };
            assert_eq!([call(&jit, "f"), call(&jit, "lazy")], [number, 5]);
        };
        assert_eq!((call(&jit, "f"), in_fork(|| change(2))), (1, 0));
        assert_eq!([call(&jit, "f"), call(&jit, "lazy")], [1, 5]);

        let (mut reader, writer) = std::io::pipe().unwrap();
        // SAFETY: the only other thread waits for this test, and holds no lock.
        unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                drop(writer);
                let _ = std::io::Read::read(&mut reader, &mut [0]);
                libc::_exit(call(&jit, "f"));
            }
            change(3);
            drop(writer);
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, 1 << 8);
        }
    });
}

/// The batch is long, so that the caller has time to get in between its functions.
#[test]
fn a_new_body_finds_the_open_functions_that_are_new_with_it() {
    let jit = shared("open fn c @f() -> i32 { ret 1 }", OptLevel::O0, &[]);
    let mut jit = jit.lock().unwrap();
    jit.finalize().unwrap();
    let (f, entry) = (id(&jit, "f"), jit.function::<unsafe extern "C" fn() -> i32>("f").unwrap());
    let module = jit.module_mut();
    let signature = module.function_signature(f).clone();
    let declare =
        |n: usize| module.declare_function(&n.to_string(), Linkage::Local, signature.clone()).unwrap();
    let others = Vec::from_iter((0..500).map(declare));
    let mut b = module.build_function(f).unwrap();
    let result = b.call(others[others.len() - 1], &[]).to_vec();
    b.ret(&result);
    b.finish().unwrap();
    for other in others {
        module.set_open(other).unwrap();
        define_constant(module, other, 2).unwrap();
    }
    let call_soon = move || {
        // On a busy machine a thread that has slept runs sooner than one that spins.
        thread::sleep(Duration::from_micros(10));
        // SAFETY: neither body touches memory, and the JIT outlives the thread.
        unsafe { entry() }
    };
    let caller = thread::spawn(move || iter::repeat_with(call_soon).find(|&result| result != 1));
    jit.finalize().unwrap();
    assert_eq!(caller.join().unwrap(), Some(2));
}
