//! Functions that are compiled at their first call.

use std::backtrace::Backtrace;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Mutex};
use std::{io, thread};

use springtail::guest::{Current, Scope};
use springtail::ir::{CallConv, FuncId, Linkage, Scalar, Signature, Type};
use springtail::{Cause, Jit, OptLevel};

use super::{LEVELS, build_last_lazily, call, define_constant, id, modes, shared, try_call};
use crate::platform::address;

/// Leaves nothing in the registers that a callee may change.
fn spoil(_: &mut Jit) {
    springtail_oracle::native::spoil_registers();
}

/// `@f` stores each of its arguments in the array that is its first, and gives the last few back if it can.
fn store_all(conv: &str, types: &[Type]) -> (String, usize) {
    let kept = if conv == "c" { 1 } else { types.len().min(14) };
    let list = |items: &mut dyn Iterator<Item = String>| items.collect::<Vec<_>>().join(", ");
    let params = list(&mut types.iter().enumerate().map(|(n, ty)| format!("%a{n}: {ty}")));
    let stores: String = (0..types.len()).map(|n| format!("store [%out + {}], %a{n}\n", 8 * n)).collect();
    let last = || types.len() - kept..types.len();
    let (results, values) =
        (list(&mut last().map(|n| types[n].to_string())), list(&mut last().map(|n| format!("%a{n}"))));
    (format!("fn {conv} @f(%out: word, {params}) -> {results} {{\n {stores} ret {values}\n}}"), kept)
}

#[test]
fn every_argument_and_result_passes_through_the_first_call() {
    let kinds = [Type::I32, Type::F64, Type::I64, Type::Word, Type::F32];
    for ((conv, level), count) in
        modes().chain([("stdcall", OptLevel::O0)]).flat_map(|mode| [(mode, 2), (mode, 40)])
    {
        let types: Vec<Type> = kinds.into_iter().cycle().take(count).collect();
        let (source, kept) = store_all(if conv == "stdcall" { "c" } else { conv }, &types);
        let jit = shared(&source.replace("fn c ", &format!("fn {conv} ")), level, &[]);
        build_last_lazily(&mut jit.lock().unwrap(), spoil);
        jit.lock().unwrap().finalize().unwrap();
        let bits = |(ty, n): (&Type, u64)| {
            Scalar::new(*ty, n * 0x0101 + if matches!(ty, Type::I64 | Type::F64) { n << 40 } else { 0 })
        };
        let values: Vec<Scalar> = types.iter().zip(1..).map(bits).collect();
        for _ in 0..2 {
            let mut out = vec![0_u64; count];
            let args = [&[Scalar::word(out.as_mut_ptr() as i64)], &values[..]].concat();
            assert_eq!(try_call(&jit, "f", &args).unwrap(), values[count - kept..], "{conv} {level:?}");
            assert_eq!(out, values.iter().map(|value| value.bits()).collect::<Vec<_>>(), "{conv} {level:?}");
        }
    }
}

#[test]
fn structs_pass_through_the_first_call_from_rust() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[repr(C)]
    struct Large([i64; 4]);
    #[repr(C)]
    struct Point(f64, f64);
    let source = "type large = struct { i64, i64, i64, i64 }
        fn c @f(%out: result large, %point: struct { f64, f64 }, %in: large) {
            copy [%out], [%in], 16
            copy [%out + 16], [%point], 16
            ret
        }";
    let jit = shared(source, OptLevel::O0, &[]);
    build_last_lazily(&mut jit.lock().unwrap(), spoil);
    jit.lock().unwrap().finalize().unwrap();
    let f = address(&jit.lock().unwrap(), "f");
    // SAFETY: that is its type.
    let f = unsafe { std::mem::transmute::<*const u8, extern "C" fn(Point, Large) -> Large>(f) };
    let expected = Large([1, 2, 0.5_f64.to_bits() as i64, 1.5_f64.to_bits() as i64]);
    assert_eq!([(); 2].map(|()| f(Point(0.5, 1.5), Large([1, 2, 3, 4]))), [expected; 2]);
}

/// The builder collects: it moves each "object" by 1,000. The stack moves too, under the `stackptr`.
#[test]
fn a_guest_stub_keeps_its_arguments_as_roots() {
    let list = |item: &dyn Fn(usize) -> String, joint| (0..20).map(item).collect::<Vec<_>>().join(joint);
    let source = format!(
        "fn guest @main(%object: ref) -> word {{
            slot $sum 1w
            store [$sum], 0:word
            call @f($sum, {})
            %sum: word = load [$sum]
            ret %sum
        }}
        fn guest @f(%sum: stackptr, {}) {{\n {}\n ret\n}}",
        list(&|_| "%object".into(), ", "),
        list(&|n| format!("%r{n}: ref"), ", "),
        list(&|n| format!("%w{n} = fromref %r{n}\n %o{n} = atomic_add [%sum], %w{n}"), "\n"),
    );
    for level in LEVELS {
        let jit = shared(&source, level, &[]);
        let mut locked = jit.lock().unwrap();
        locked.guest_config_mut().stress_stack = true;
        build_last_lazily(&mut locked, |_| {
            let world = Current::with(|current| current.world().cloned()).flatten().unwrap();
            // SAFETY: the program only adds its `ref`s up.
            unsafe { world.stop().visit_roots(Scope::All, |root| *root += 1000) };
        });
        locked.finalize().unwrap();
        drop(locked);
        let sums = [(); 2].map(|()| try_call(&jit, "main", &[Scalar::new(Type::Ref, 8)]).unwrap()[0].bits());
        assert_eq!(sums, [20 * 1008, 20 * 8]);
    }
}

#[test]
fn racing_threads_build_each_function_once() {
    for conv in [CallConv::C, CallConv::Tail, CallConv::Guest] {
        let (jit, builds) = (shared("", OptLevel::O0, &[]), Arc::new(AtomicUsize::new(0)));
        let mut locked = jit.lock().unwrap();
        let signature = Signature::new(conv, &[], &[Type::I32]);
        let mut declare = |name: &str| {
            locked.module_mut().declare_function(name, Linkage::Local, signature.clone()).unwrap()
        };
        let (main, parts) = (declare("main"), Vec::from_iter((0..100).map(|n| declare(&n.to_string()))));
        for (&id, number) in parts.iter().zip(1..) {
            let builds = builds.clone();
            let builder = move |jit: &mut Jit, id| {
                builds.fetch_add(1, Ordering::Relaxed);
                Ok(define_constant(jit.module_mut(), id, number)?)
            };
            locked.define_lazy(id, builder).unwrap();
        }
        let mut b = locked.module_mut().build_function(main).unwrap();
        let sum = parts.iter().fold(b.i32(0), |sum, &part| {
            let part = b.call(part, &[]).get(0).unwrap();
            b.add(sum, part)
        });
        b.ret(&[sum]);
        b.finish().unwrap();
        locked.finalize().unwrap();
        drop(locked);

        let start = Barrier::new(4);
        let race = || (start.wait(), assert_eq!(call(&jit, "main"), 5050));
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(race)));
        assert_eq!(builds.load(Ordering::Relaxed), 100);
    }
}

/// Defines `id` as one more than a new function, which is lazy too.
fn build_chain(jit: &mut Jit, id: FuncId, depth: i32) -> Result<(), Cause> {
    if depth == 0 {
        return Ok(define_constant(jit.module_mut(), id, 0)?);
    }
    let signature = jit.module().function_signature(id).clone();
    let next = jit.module_mut().declare_function(&format!("link{depth}"), Linkage::Local, signature)?;
    jit.define_lazy(next, move |jit, id| build_chain(jit, id, depth - 1))?;
    let mut b = jit.module_mut().build_function(id)?;
    let (inner, one) = (b.call(next, &[]).get(0).unwrap(), b.i32(1));
    let sum = b.add(inner, one);
    b.ret(&[sum]);
    b.finish()?;
    // A builder may finalise by itself, or leave that.
    Ok(if depth % 2 == 0 { jit.finalize() } else { Ok(()) }?)
}

#[test]
fn a_builder_defines_more_and_leaves_alone_what_others_have_not_finalised() {
    for (conv, level) in modes() {
        let source =
            format!("open fn {conv} @f() -> i32 {{ ret -1 }}\n open fn {conv} @other() -> i32 {{ ret 1 }}");
        let jit = shared(&source, level, &[]);
        let mut locked = jit.lock().unwrap();
        locked.finalize().unwrap();
        let (f, other, before) = (id(&locked, "f"), id(&locked, "other"), address(&locked, "f"));
        locked.define_lazy(f, |jit, id| build_chain(jit, id, 5)).unwrap();
        locked.finalize().unwrap();
        define_constant(locked.module_mut(), other, 2).unwrap();
        assert_eq!(locked.code(f), None);
        drop(locked);
        assert_eq!([call(&jit, "f"), call(&jit, "f"), call(&jit, "other")], [5, 5, 1]);
        jit.lock().unwrap().finalize().unwrap();
        assert_eq!((call(&jit, "other"), address(&jit.lock().unwrap(), "f")), (2, before));
    }
}

#[inline(never)]
fn outermost_frame_of_the_test(jit: &springtail::SharedJit) {
    assert_eq!(call(jit, "main"), 3);
}

#[test]
#[cfg_attr(all(windows, target_arch = "x86"), ignore = "any backtrace of Rust's crashes 32-bit Wine")]
fn a_backtrace_from_a_builder_passes_through_the_stub() {
    for conv in ["c", "tail", "guest"] {
        let source = format!(
            "fn {conv} @main() -> i32 {{\n %x = call @f()\n ret %x\n}}\n fn {conv} @f() -> i32 {{ ret 3 }}"
        );
        let (jit, seen) = (shared(&source, OptLevel::O0, &[]), Arc::new(Mutex::new(None)));
        let traces = seen.clone();
        build_last_lazily(&mut jit.lock().unwrap(), move |_| {
            let guest = Current::with(|current| current.backtrace(8).to_string());
            *traces.lock().unwrap() = Some((Backtrace::force_capture(), guest));
        });
        jit.lock().unwrap().finalize().unwrap();
        outermost_frame_of_the_test(&jit);
        let (native, guest) = seen.lock().unwrap().take().unwrap();
        assert!(native.to_string().contains("outermost_frame_of_the_test"), "{conv}: {native}");
        assert_eq!(guest.as_deref(), (conv == "guest").then_some("  in @f\n  in @main at test.sir:2:2\n"));
    }
}

#[test]
fn the_first_call_keeps_the_last_error_and_costs_no_reduction() {
    extern "C" fn fail() {
        std::fs::File::open("no such file").unwrap_err();
    }
    extern "C" fn last_error() -> i32 {
        io::Error::last_os_error().raw_os_error().unwrap()
    }
    extern "C" fn reductions() -> i32 {
        Current::with(|current| current.reductions() as i32).unwrap()
    }
    let source = "polls counted
        import fn c @fail()
        import fn c @last_error() -> i32
        import fn c @reductions() -> i32
        fn guest @main() -> i32, i32 {
            call @fail()
            %error = call @f()
            %left = call @reductions()
            ret %error, %left
        }
        fn guest @f() -> i32 {
            %error = call @last_error()
            ret %error
        }";
    let imports =
        [("fail", fail as *const u8), ("last_error", last_error as _), ("reductions", reductions as _)];
    let jit = shared(source, OptLevel::O0, &imports);
    build_last_lazily(&mut jit.lock().unwrap(), |_| _ = std::fs::create_dir(".").unwrap_err());
    jit.lock().unwrap().finalize().unwrap();
    assert_eq!([(); 2].map(|()| try_call(&jit, "main", &[]).unwrap()), [[2.into(), 3998.into()]; 2]);
}

#[test]
fn lua_runs_with_each_body_translated_at_its_first_call() {
    let Some(folder) = springtail_testkit::tools::workloads() else { return };
    let mut command = crate::program::springtail(&["run", "--lazy"]);
    crate::program::feed(command.arg(folder.join("lua.wasm")).args(["--", "print(6 * 7)"]), "")
        .gives(0, "42\n");
}

#[test]
fn a_definition_that_may_yet_be_discarded_is_not_inlined() {
    let source = "open fn c @f() -> i32 {\n %x = call @g()\n ret %x\n}\n fn c @g() -> i32 { ret 1 }";
    let jit = shared(source, OptLevel::O0, &[]);
    let mut locked = jit.lock().unwrap();
    let (f, g) = (id(&locked, "f"), build_last_lazily(&mut locked, |_| ()));
    locked.finalize().unwrap();
    define_constant(locked.module_mut(), g, 2).unwrap();
    locked.recompile(f, OptLevel::O2).unwrap();
    locked.discard_pending();
    drop(locked);
    assert_eq!([call(&jit, "f"), call(&jit, "g")], [1, 1]);
}
