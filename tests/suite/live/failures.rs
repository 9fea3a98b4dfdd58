//! Lazy functions that cannot be compiled, in the library and on the command line.

use springtail::guest::Outcome;
use springtail::ir::{CallConv, FuncId, Linkage, Module, Signature, TrapCode, Type};
use springtail::{Cause, Error, Jit, OptLevel, SharedJit};

use super::{call, define_constant, id, shared, try_call};
use crate::level::default_options;
use crate::program::{Ending, feed, springtail};

/// Calls a `guest` function that must fail, and gives the diagnostic.
#[track_caller]
fn failure(jit: &SharedJit, name: &str) -> String {
    let Err(Error::Ended(ending)) = try_call(jit, name, &[]) else { panic!("it did not throw") };
    assert_eq!(
        ending.outcome,
        Outcome::Threw { code: TrapCode::CompileFailed.exception_code() as isize, value: 0 }
    );
    let [failure] = &jit.take_failures()[..] else { panic!("there is not one failure") };
    failure.to_string()
}

#[test]
fn each_failure_of_a_builder_throws_and_the_next_call_tries_again() {
    let jit = shared("", OptLevel::O0, &[]);
    let mut locked = jit.lock().unwrap();
    let signature = Signature::new(CallConv::Guest, &[], &[Type::I32]);
    let [f, helper] = ["f", "helper"]
        .map(|name| locked.module_mut().declare_function(name, Linkage::Local, signature.clone()).unwrap());
    let mut attempts = 0..;
    let builder = move |jit: &mut Jit, id: FuncId| -> Result<(), Cause> {
        define_constant(jit.module_mut(), helper, 9)?;
        let attempt = attempts.next().unwrap();
        let mut b = jit.module_mut().build_function(id)?;
        let results = match attempt {
            0 => return Err("no source".into()),
            1 => std::panic::resume_unwind(Box::new("oh dear")),
            2 => return Ok(()),
            3 => vec![b.i64(0)],
            _ => b.call(helper, &[]).to_vec(),
        };
        b.ret(&results);
        Ok(b.finish()?)
    };
    locked.define_lazy(f, builder).unwrap();
    locked.finalize().unwrap();
    drop(locked);
    for cause in ["no source", "a panic: oh dear", "its builder did not define it", "in @f, block"] {
        let failure = failure(&jit, "f");
        assert!(failure.starts_with(&format!("@f could not be compiled: {cause}")), "{failure}");
        assert!(!jit.lock().unwrap().module().is_defined(helper));
    }
    assert_eq!((call(&jit, "f"), jit.take_failures().len()), (9, 0));
}

#[test]
fn a_builder_that_panics_when_it_is_dropped_still_defines_its_function() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new("oh dear"));
        }
    }
    let jit = shared("", OptLevel::O0, &[]);
    let mut locked = jit.lock().unwrap();
    // The last is dropped with the JIT.
    for (name, conv) in [("f", CallConv::Guest), ("g", CallConv::C), ("unused", CallConv::C)] {
        let signature = Signature::new(conv, &[], &[Type::I32]);
        let (id, bomb) =
            (locked.module_mut().declare_function(name, Linkage::Local, signature).unwrap(), Bomb);
        let builder = move |jit: &mut Jit, id: FuncId| -> Result<(), Cause> {
            let _captured = &bomb;
            Ok(define_constant(jit.module_mut(), id, 9)?)
        };
        locked.define_lazy(id, builder).unwrap();
    }
    locked.finalize().unwrap();
    drop(locked);
    assert_eq!((call(&jit, "f"), call(&jit, "g"), jit.take_failures().len()), (9, 9, 0));
}

#[test]
fn a_missing_import_is_caught_as_an_exception_and_can_be_supplied() {
    extern "C" fn late() -> i32 {
        4
    }
    let source = "import fn c @late() -> i32
        fn guest @f() -> i32 {
            %x = call @late()
            ret %x
        }
        fn guest @main() -> i32 {
            jump body
        body catch failed:
            %x = call @f()
            ret %x
        failed(%code: word, %value: ref):
            %low: i32 = wrap %code
            ret %low
        }";
    for level in super::LEVELS {
        let jit = shared(&source.replace("fn guest @f", "noinline fn guest @f"), level, &[]);
        jit.lock().unwrap().finalize_lazily().unwrap();
        assert_eq!([call(&jit, "main"), call(&jit, "main")], [-11, -11]);
        let [Error::Lazy { function, cause, .. }] = &jit.take_failures()[..] else {
            panic!("not one failure")
        };
        assert!(function == "f" && matches!(cause.downcast_ref(), Some(Error::UnresolvedImport { .. })));
        jit.lock().unwrap().define_symbol("late", late as *const u8);
        assert_eq!(call(&jit, "main"), 4);
    }
}

#[test]
fn the_lock_is_never_waited_for_by_its_own_holder() {
    let jit = shared("fn guest @f(word, ref) -> word, ref { ret 6, 0 }", OptLevel::O0, &[]);
    let mut locked = jit.lock().unwrap();
    locked.finalize_lazily().unwrap();
    let (f, entry) = (id(&locked, "f"), crate::platform::address(&locked, "f"));
    assert!(matches!(jit.lock(), Err(Error::Locked)));
    // SAFETY: the function touches no memory.
    unsafe {
        assert!(locked.invoke(f, &[]).unwrap_err().to_string().contains("`SharedJit::invoke`"));
        assert_eq!(springtail::guest::call(entry, 0, 0).outcome, Outcome::Threw { code: -11, value: 0 });
        assert_eq!(
            jit.take_failures()[0].to_string(),
            "@f could not be compiled: this thread holds the JIT's lock already"
        );
        drop(locked);
        assert_eq!(springtail::guest::call(entry, 0, 0).outcome, Outcome::Returned { word: 6, value: 0 });
    }
}

#[test]
fn what_cannot_be_lazy_is_refused() {
    let mut plain = Jit::new(Module::new(), default_options()).unwrap();
    assert!(plain.finalize_lazily().unwrap_err().to_string().contains("needs a `SharedJit`"));

    let jit =
        shared("import fn c @import()\n fn c @defined() { ret }\n fn c @lazy() { ret }", OptLevel::O0, &[]);
    let mut jit = jit.lock().unwrap();
    super::build_last_lazily(&mut jit, |_| ());
    for _ in 0..2 {
        let refusals = ["import", "defined", "lazy"].map(|name| {
            let id = id(&jit, name);
            jit.define_lazy(id, |_, _| Ok(())).unwrap_err().to_string()
        });
        let expected = [
            "in @import: an import cannot be defined",
            "in @defined: it is already defined",
            "in @lazy: it is already defined",
        ];
        assert_eq!(refusals, expected);
        jit.finalize().unwrap();
    }
}

fn run(flags: &str, input: &str) -> Ending {
    let args: Vec<&str> = ["run", "--lazy", "-"].into_iter().chain(flags.split_whitespace()).collect();
    feed(&mut springtail(&args), input)
}

#[test]
fn run_refuses_a_bad_function_only_when_it_is_called() {
    for conv in ["c", "guest"] {
        let source = format!(
            "import fn c @no_such_function()
            noinline fn {conv} @bad() {{\n call @no_such_function()\n ret\n}}
            fn {conv} @f(%is_bad: i32) -> i32 {{
                br %is_bad, bad, good
            bad:
                call @bad()
                jump good
            good:
                ret 42
            }}"
        );
        run("--invoke f -- 0", &source).gives(0, "42\n");
        run("--invoke f -- 1", &source)
            .fails(70, &["the import @no_such_function", "could not be compiled", "in @bad"]);
    }
}

#[test]
fn run_validates_and_translates_a_body_of_webassembly_only_when_it_is_called() {
    let source = r#"(module
        (table funcref (elem $good $bad))
        (func $good (result i32) (return_call $inner (i32.const 21)))
        (func $inner (param i32) (result i32) (i32.add (local.get 0) (local.get 0)))
        (func $bad (result i32)
            i64.const 1
            i32.eqz)
        (func (export "f") (param i32) (result i32) (call_indirect (result i32) (local.get 0))))"#;
    for mode in ["--wasm=native -O2", "--wasm=guest"] {
        run(&format!("{mode} --invoke f -- 0"), source).gives(0, "42\n");
        run(&format!("{mode} --invoke f -- 1"), source)
            .fails(70, &["type mismatch", "<stdin>:7:13", "in @bad.2"]);
    }
}
