//! Using the JIT: batches, imports, look-ups and failures.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use springtail::ir::{
    CallConv, Data, DataItem, FuncId, Linkage, Module, Offset, Scalar, Signature, TrapCode, Type,
};
use springtail::{Error, Jit, Target};

use super::{address, call, finalized, parse};
use crate::level::default_options;
use springtail_oracle::faults;

type Unary = unsafe extern "C" fn(i32) -> i32;

fn declare(jit: &mut Jit, name: &str, linkage: Linkage) -> FuncId {
    let signature = Signature::new(CallConv::C, &[Type::I32], &[Type::I32]);
    jit.module_mut().declare_function(name, linkage, signature).unwrap()
}

/// Defines `name(x)` as `inner(x) + 1`, or as `x + 1`.
pub fn define_successor(jit: &mut Jit, name: &str, inner: Option<FuncId>) -> FuncId {
    let id = declare(jit, name, Linkage::Local);
    let mut b = jit.module_mut().build_function(id).unwrap();
    let (x, one) = (b.param(0), b.i32(1));
    let x = inner.map_or(x, |inner| b.call(inner, &[x]).get(0).unwrap());
    let sum = b.add(x, one);
    b.ret(&[sum]);
    b.finish().unwrap();
    id
}

#[track_caller]
pub fn apply(jit: &Jit, name: &str, x: i32) -> i32 {
    // SAFETY: the functions of this type in these tests only do arithmetic and call each other.
    unsafe { jit.function::<Unary>(name).unwrap()(x) }
}

pub fn empty_jit() -> Jit {
    Jit::new(Module::new(), default_options()).unwrap()
}

extern "C" fn times_ten(x: i32) -> i32 {
    10 * x
}

#[test]
fn later_batches_use_earlier_code_and_data() {
    let mut jit = finalized(parse("writable data @cell = i32 5, 6"), &[]);
    let first = define_successor(&mut jit, "first", None);
    jit.finalize().unwrap();

    let module = jit.module_mut();
    let items = [(first.into(), 0), (module.lookup("cell").unwrap(), 4)];
    let items = items.map(|(symbol, offset)| DataItem::Address(symbol, Offset::bytes(offset)));
    let table = module.declare_data("table", Linkage::Local).unwrap();
    module.define_data(table, Data::read_only(items).align(4096)).unwrap();
    define_successor(&mut jit, "second", Some(first));
    assert_eq!(jit.address(table), None);
    jit.finalize().unwrap();
    jit.finalize().unwrap();

    assert_eq!(apply(&jit, "second", 40), 42);
    assert_eq!(address(&jit, "table") as usize % 4096, 0);
    // SAFETY: the table holds two addresses, and the second is that of an `i32`.
    let (function, element) = unsafe {
        let [function, element] = *address(&jit, "table").cast::<[*const u8; 2]>();
        (function, *element.cast::<i32>())
    };
    assert_eq!((function, element), (address(&jit, "first"), 6));
}

#[test]
fn imports_come_by_address_first_and_then_from_the_c_and_maths_libraries() {
    let source = r#"
        import fn c @strlen(word) -> word
        import fn c @cbrt(f64) -> f64
        import fn c @abs(i32) -> i32
        import fn c @nobody_needs_this()
        import data @given
        data @text = "four\0"
        fn tail @f() -> word, f64, i32, i64 {
            %length = call @strlen(@text)
            %root = call @cbrt(-8)
            %overridden = call @abs(-3)
            %given: i64 = load [@given]
            ret %length, %root, %overridden, %given
        }"#;
    static GIVEN: i64 = 1 << 40;
    let mut jit =
        finalized(parse(source), &[("abs", times_ten as *const u8), ("given", (&raw const GIVEN).cast())]);
    assert_eq!(call(&mut jit, "f", &[]), [Scalar::word(4), (-2.0).into(), (-30).into(), GIVEN.into()]);
}

#[test]
fn what_is_missing_is_named_and_can_be_supplied() {
    let mut jit = empty_jit();
    define_successor(&mut jit, "old", None);
    jit.finalize().unwrap();

    let import = declare(&mut jit, "no_such_import", Linkage::Import);
    let later = declare(&mut jit, "later", Linkage::Local);
    define_successor(&mut jit, "a", Some(import));
    define_successor(&mut jit, "b", Some(later));
    let error = jit.finalize().unwrap_err();
    assert!(
        matches!(&error, Error::UnresolvedImport { name, user, .. } if name == "no_such_import" && user == "a")
    );
    jit.define_symbol("no_such_import", std::ptr::dangling());
    assert_eq!(jit.finalize().unwrap_err().to_string(), "in @b: @later is declared but not defined");
    assert_eq!(jit.function::<Unary>("a").unwrap_err().to_string(), "@a is not finalised yet");
    assert_eq!(apply(&jit, "old", 1), 2);

    // The failed attempt has not bound the import.
    jit.define_symbol("no_such_import", times_ten as *const u8);
    define_successor(&mut jit, "later", None);
    jit.finalize().unwrap();
    assert_eq!([apply(&jit, "a", 4), apply(&jit, "b", 4)], [41, 6]);

    let typo = declare(&mut jit, "no_such_import_either", Linkage::Import);
    define_successor(&mut jit, "c", Some(typo));
    jit.finalize().unwrap_err();
    jit.discard_pending();
    define_successor(&mut jit, "c", None);
    jit.finalize().unwrap();
    assert_eq!(apply(&jit, "c", 4), 5);
}

#[test]
fn bad_ir_is_discarded_and_can_be_defined_again() {
    let mut jit = empty_jit();
    let old = define_successor(&mut jit, "old", None);
    jit.finalize().unwrap();

    let bad = declare(&mut jit, "bad", Linkage::Local);
    let mut b = jit.module_mut().build_function(bad).unwrap();
    let wrong = b.f64(1.0);
    b.ret(&[wrong]);
    b.finish().unwrap();
    assert!(matches!(jit.finalize(), Err(Error::Ir(error)) if error.symbol() == Some("bad")));
    assert_eq!(jit.function::<Unary>("bad").unwrap_err().to_string(), "@bad is declared but not defined");

    define_successor(&mut jit, "bad", Some(old));
    jit.finalize().unwrap();
    assert_eq!(apply(&jit, "bad", 1), 3);
}

#[test]
fn taking_finalised_definitions_away_is_an_error() {
    let mut jit = empty_jit();
    define_successor(&mut jit, "f", None);
    jit.finalize().unwrap();
    *jit.module_mut() = Module::new();
    assert!(jit.finalize().unwrap_err().to_string().contains("taken out"));
}

#[test]
fn look_ups_are_checked_against_the_signature() {
    let source = "
        fn c @mixed(i32, i64, f32, f64, %address: word, ref) -> word {
            ret %address
        }
        fn tail @own(%x: i32) -> i32 {
            ret %x
        }";
    let mut jit = finalized(parse(source), &[]);
    let mixed = jit.function::<unsafe extern "C" fn(u32, i64, f32, f64, usize, *const u8) -> isize>("mixed");
    // SAFETY: the function only returns an argument.
    assert_eq!(unsafe { mixed.unwrap()(1, 2, 3.0, 4.0, 5, std::ptr::null()) }, 5);

    assert!(jit.function::<unsafe extern "C" fn(u32, i64, f32, f64, usize, usize)>("mixed").is_err());
    assert!(jit.function::<unsafe extern "C" fn(u32, i64, f32, f64, u64, usize) -> usize>("mixed").is_err());
    assert!(jit.function::<unsafe extern "C" fn(u32, i64, f32, f64, usize) -> usize>("mixed").is_err());
    let message = |name| jit.function::<Unary>(name).unwrap_err().to_string();
    assert!(message("own").starts_with("@own is `fn tail(i32) -> i32`, which does not match `unsafe extern"));
    assert_eq!(message("absent"), "there is no function @absent");

    let own = jit.module().lookup_function("own").unwrap();
    // SAFETY: nothing runs.
    let error = unsafe { jit.invoke(own, &[1_i64.into()]) }.unwrap_err();
    assert_eq!(error.to_string(), "@own is `fn tail(i32) -> i32`, but the arguments are (i64)");
    // SAFETY: the same.
    assert!(unsafe { empty_jit().invoke(own, &[1.into()]) }.is_err());
}

#[test]
fn invoke_passes_and_returns_many_values_of_every_type() {
    let types = || Type::NATIVE.iter().copied().cycle().take(40);
    let args: Vec<Scalar> =
        types().zip(1..).map(|(ty, i)| Scalar::new(ty, (-1000_i64 * i) as u64 ^ 1 << 30)).collect();
    let mut module = Module::new();
    let (params, mut results) = (types().collect::<Vec<_>>(), types().collect::<Vec<_>>());
    results.reverse();
    let signature = Signature::new(CallConv::Tail, &params, &results);
    let id = module.declare_function("reverse", Linkage::Local, signature).unwrap();
    let mut b = module.build_function(id).unwrap();
    b.ret(&(0..40).rev().map(|position| b.param(position)).collect::<Vec<_>>());
    b.finish().unwrap();
    assert!(call(&mut finalized(module, &[]), "reverse", &args).iter().eq(args.iter().rev()));
}

#[test]
fn a_trap_is_found_at_the_address_of_its_signal() {
    static PC: AtomicUsize = AtomicUsize::new(0);

    let source = "fn c @before() {\ntrap bad_call\n}\nfn c @f() {\ntrap 7 at \"a.ml\":2:3\n}";
    super::in_own_process(|| {
        let jit = finalized(parse(source), &[]);
        let function = jit.function::<unsafe extern "C" fn()>("f").unwrap();
        let thread = thread::spawn(move || {
            faults::catch(|fault| {
                PC.store(if fault.is_illegal_instruction { fault.pc } else { 1 }, Ordering::Relaxed);
                faults::abandon_thread()
            });
            // SAFETY: it only traps.
            unsafe { function() }
        });
        while PC.load(Ordering::Relaxed) == 0 && !thread.is_finished() {
            thread::yield_now();
        }
        let trap = jit.trap_at(PC.load(Ordering::Relaxed)).unwrap();
        assert_eq!((trap.code, &*trap.to_string()), (TrapCode::User(7), "user trap 7 in @f at a.ml:2:3"));
        assert_eq!(jit.trap_at(times_ten as *const () as usize), None);
    });
}

#[test]
fn one_thread_runs_old_code_while_another_adds_to_its_page() {
    let mut jit = empty_jit();
    let mut last = define_successor(&mut jit, "0", None);
    jit.finalize().unwrap();
    let (first, is_done) = (jit.function::<Unary>("0").unwrap(), AtomicBool::new(false));
    let jit = thread::scope(|scope| {
        let is_done = &is_done;
        let adder = scope.spawn(move || {
            for i in 1..200 {
                last = define_successor(&mut jit, &i.to_string(), Some(last));
                jit.finalize().unwrap();
            }
            is_done.store(true, Ordering::Relaxed);
            jit
        });
        while !is_done.load(Ordering::Relaxed) && !adder.is_finished() {
            // SAFETY: the JIT lives until the other thread is joined.
            assert_eq!(unsafe { first(1) }, 2);
        }
        adder.join().unwrap()
    });
    assert_eq!(apply(&jit, "199", 0), 200);
}

/// The least time that building, finalising and calling a ten-instruction function takes, of many tries.
fn time_to_result(jit: &mut Jit) -> Duration {
    let mut once = || {
        let (name, start) = (format!("f{}", jit.module().symbols().len()), Instant::now());
        let id = declare(jit, &name, Linkage::Local);
        let mut b = jit.module_mut().build_function(id).unwrap();
        let sum = (0..9).fold(b.param(0), |sum, _| b.add(sum, b.param(0)));
        b.ret(&[sum]);
        b.finish().unwrap();
        jit.finalize().unwrap();
        assert_eq!(apply(jit, &name, 3), 30);
        start.elapsed()
    };
    (0..100).map(|_| once()).min().unwrap()
}

#[test]
fn a_batch_costs_only_what_is_new() {
    let (mut small, mut large) = (empty_jit(), empty_jit());
    for i in 0..20_000 {
        let module = large.module_mut();
        let id = module.declare_data(&format!("d{i}"), Linkage::Local).unwrap();
        module.define_data(id, Data::zeroed(8)).unwrap();
    }
    large.finalize().unwrap();
    let (in_small, in_large) = (time_to_result(&mut small), time_to_result(&mut large));
    println!("{in_small:?} in a small JIT, {in_large:?} in a large one");
    assert!(in_large < 3 * in_small);
    // Emulated or unoptimised, the time says nothing.
    if !cfg!(debug_assertions) && !cfg!(target_arch = "aarch64") {
        assert!(in_large < Duration::from_micros(100));
    }
}

#[test]
fn targets_are_parsed_or_refused() {
    for target in Target::all() {
        assert_eq!(target.to_string().parse::<Target>().unwrap(), target);
        let jit = Jit::for_target(Module::new(), &target, default_options());
        let kind = |target: Target| (target.arch(), target.system().is_windows());
        assert_eq!(jit.is_ok(), kind(target) == kind(Target::host()), "{target}");
    }
    assert_eq!("i686-linux-gnu".parse::<Target>().unwrap().to_string(), "i686-unknown-linux-gnu");
    let refused =
        ["", "x86", "x86_64", "x86_64-apple-darwin", "x86_64-unknown-linux-gnux32", "aarch64_be-linux-gnu"];
    for triple in refused.into_iter().chain(["i386-unknown-linux-gnu", "riscv64gc-unknown-linux-gnu"]) {
        let message = triple.parse::<Target>().unwrap_err().to_string();
        assert!(
            message.contains(&format!("`{triple}` is not supported")) && message.contains("aarch64-unknown")
        );
    }

    let [x86, _, arm, ..] = Target::all()[..] else { panic!("the Linux targets come first") };
    assert_eq!(Target::host().features().count(), 0);
    assert!(x86.with_feature("avx").unwrap().features().eq(["avx"]));
    assert!(x86.with_feature("neon").unwrap_err().to_string().ends_with("it has bmi, lzcnt, avx"));
    assert!(arm.with_feature("avx").is_err());
}
