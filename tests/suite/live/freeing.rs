//! Freeing replaced bodies and whole symbols.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use springtail::guest::{Config, Outcome, Process, Scheduler, Stop, Thread};
use springtail::ir::{Data, Linkage, Scalar, Symbol};
use springtail::stack::{self, ExitFrame};
use springtail::{Error, Jit, OptLevel, SharedJit};

use super::{LEVELS, call, can_unwind, define_constant, id, redefine, shared, try_call};
use crate::platform::address;

/// Whether the JIT, the frame tables and the unwinder know some code. They must agree.
#[track_caller]
fn is_there(jit: &Jit, code: &Range<usize>) -> bool {
    // SAFETY: only its presence is used. The range is the JIT's, so no other test has code there.
    let has_table = unsafe { springtail::locate(code.start) }.is_some();
    assert_eq!([jit.function_at(code.start).is_some(), can_unwind(code)], [has_table; 2]);
    has_table
}

const WAITS: &str = "import fn c @springtail_park()
    open fn guest @f() -> i32 {
        call @springtail_park()
        ret 1
    }
    fn guest @start(word, ref) -> word, ref {
        %result = call @f()
        %wide: word = zext %result
        ret %wide, 0
    }
    fn guest @wait(word, ref) -> word, ref {
        call @springtail_park()
        ret 0, 0
    }";

fn start(jit: &SharedJit, name: &str) -> Process {
    // SAFETY: the function fits, and the JIT outlives the process.
    unsafe { Process::new(address(&jit.lock().unwrap(), name), 0, 0) }.unwrap()
}

#[test]
fn a_suspended_process_resumes_in_a_replaced_body_which_is_reclaimed_only_afterwards() {
    for (level, is_automatic) in LEVELS.into_iter().flat_map(|level| [(level, false), (level, true)]) {
        let jit = shared(WAITS, level, &[]);
        jit.lock().unwrap().finalize().unwrap();
        let f = id(&jit.lock().unwrap(), "f");
        let old = jit.lock().unwrap().code(f).unwrap();
        let scheduler = Scheduler::new(Config::default());
        let (remote, world) = (scheduler.remote(), scheduler.world().clone());
        let collect = || match is_automatic {
            // SAFETY: this world has all the processes.
            true => unsafe {
                jit.reclaim_in(&world);
                drop(world.stop());
            },
            // SAFETY: the same.
            false => unsafe {
                let stopped = world.stop();
                jit.lock().unwrap().reclaim(&stopped);
            },
        };
        let collect_until = |left| {
            let start = Instant::now();
            while (collect(), jit.lock().unwrap().replaced()).1 > left {
                assert!(is_automatic && start.elapsed() < Duration::from_secs(60));
            }
        };
        let processes = [(); 2].map(|()| remote.spawn(start(&jit, "start")).unwrap());
        let is_stuck = thread::scope(|scope| {
            let (main, remote) = (start(&jit, "wait"), remote);
            let running = scope.spawn(|| scheduler.run(main));
            let is_parked =
                |name| remote.inspect(name, |process| process.slices() == 1).unwrap() == Some(true);
            while !processes.into_iter().all(is_parked) {
                thread::sleep(Duration::from_millis(1));
            }
            redefine(&mut jit.lock().unwrap(), "f", 2);
            redefine(&mut jit.lock().unwrap(), "f", 3);
            assert_eq!(call(&jit, "f"), 3);
            for process in processes {
                collect_until(1);
                assert!(is_there(&jit.lock().unwrap(), &old));
                remote.wake(process).unwrap();
                assert_eq!(remote.join(process).unwrap().outcome, Outcome::Returned { word: 1, value: 0 });
            }
            collect_until(0);
            assert!(!is_there(&jit.lock().unwrap(), &old));
            // With no handle left, the scheduler finds that nothing can wake its first process.
            drop(remote);
            running.join().unwrap().is_err()
        });
        assert!(is_stuck);
    }
}

#[test]
fn a_process_of_your_own_holds_its_frames_and_its_trace() {
    let (jit, mut thread) = (shared(WAITS, OptLevel::O0, &[]), Thread::attach().unwrap());
    jit.lock().unwrap().finalize().unwrap();
    let (mut process, stop) = thread.resume(start(&jit, "start"));
    assert_eq!(stop, Stop::Parked(None));
    let mut jit = jit.lock().unwrap();
    redefine(&mut jit, "f", 2);
    let mut free = |process: &Process| {
        let mut held = Vec::new();
        process.visit_code(|address| held.push(address));
        assert_eq!(
            Vec::from_iter(held.iter().map(|&it| jit.module().name(jit.function_at(it).unwrap()))),
            ["f", "start"]
        );
        // SAFETY: there is no other process.
        unsafe { jit.free_replaced(held) }
    };
    assert_eq!(free(&process), 0);
    // SAFETY: the value is null.
    unsafe { process.throw(7, 0) };
    let (process, _) = thread.resume(process);
    assert_eq!((free(&process), process.ending().unwrap().trace.frames()[0].function_name()), (0, "f"));
    drop(process);
    // SAFETY: there is no process.
    assert_eq!(unsafe { jit.free_replaced([]) }, 1);
}

/// Replaces `@f` twice, and frees what the native stack does not hold.
unsafe extern "C" fn replace_and_collect(jit: &SharedJit, exit: *const ExitFrame) -> i32 {
    let mut jit = jit.lock().unwrap();
    (2..=3).for_each(|number| redefine(&mut jit, "f", number));
    // SAFETY: the caller passes its own exit record, and no other thread runs the JIT's code.
    unsafe { jit.free_replaced(stack::walk(exit).map(|frame| frame.return_address())) as i32 }
}

#[test]
fn a_native_body_is_freed_only_on_request_and_not_under_a_frame() {
    for (conv, level) in super::modes().filter(|mode| mode.0 != "guest") {
        let source = format!(
            "import fn c @collect(word, word) -> i32
            open fn {conv} @f(%jit: word) -> i32 {{
                %freed = call @collect(%jit, exitframe)
                %result = add %freed, 100
                ret %result
            }}"
        );
        let jit = shared(&source, level, &[("collect", replace_and_collect as *const u8)]);
        jit.lock().unwrap().finalize().unwrap();
        let f = id(&jit.lock().unwrap(), "f");
        let old = jit.lock().unwrap().code(f).unwrap();
        assert_eq!(try_call(&jit, "f", &[Scalar::word(&raw const jit as i64)]).unwrap(), [101.into()]);
        let (scheduler, mut jit) = (Scheduler::new(Config::default()), jit.lock().unwrap());
        // SAFETY: nothing is running.
        unsafe {
            assert_eq!((jit.reclaim(&scheduler.world().stop()), is_there(&jit, &old)), (0, true));
            assert_eq!((jit.free_replaced([]), is_there(&jit, &old)), (1, false));
        }
    }
}

fn free(jit: &mut Jit, names: &[&str]) -> Result<(), String> {
    let symbols: Vec<Symbol> = names.iter().map(|name| jit.module().lookup(name).unwrap()).collect();
    // SAFETY: nothing is running, and the tests keep no addresses.
    unsafe { jit.free(&symbols) }.map_err(|error| error.to_string())
}

#[test]
fn a_symbol_is_freed_only_with_all_that_uses_it() {
    let source = "fn c @leaf() -> i32 { ret 1 }
        fn c @even() -> i32 {\n %x = call @odd()\n ret %x\n}
        fn c @odd() -> i32 {\n %x = call @even()\n ret %x\n}
        data @table = @even
        open fn c @f() -> i32 {\n %x = call @leaf()\n ret %x\n}
        fn c @stays() -> i32 { ret 8 }";
    for level in LEVELS {
        let shared = shared(source, level, &[]);
        let mut jit = shared.lock().unwrap();
        assert!(free(&mut jit, &["stays"]).unwrap_err().contains("finalised or discarded"));
        jit.finalize().unwrap();
        let in_use = |name, user| Err(format!("@{name} cannot be freed while @{user} uses it"));
        assert_eq!(free(&mut jit, &["odd", "table"]), in_use("odd", "even"));
        assert_eq!(free(&mut jit, &["odd", "even"]), in_use("even", "table"));
        redefine(&mut jit, "f", 2);
        assert_eq!(free(&mut jit, &["leaf"]), in_use("leaf", "f"));

        let (even, table) = (id(&jit, "even"), jit.module().lookup("table").unwrap());
        let code = jit.code(even).unwrap();
        assert_eq!(free(&mut jit, &["table", "even", "odd", "f", "leaf", "odd"]), Ok(()));
        assert_eq!(
            (jit.module().lookup("even"), jit.address(even), jit.function_at(code.start)),
            (None, None, None)
        );
        // SAFETY: it is refused.
        assert!(matches!(unsafe { jit.free(&[table]) }, Err(Error::Lookup(_))));
        assert_eq!((jit.replaced(), springtail::ir::text::print(jit.module()).matches('@').count()), (0, 1));
        drop(jit);
        assert_eq!(call(&shared, "stays"), 8);
        let mut jit = shared.lock().unwrap();
        assert!(can_unwind(&code));
        assert_eq!((free(&mut jit, &["stays"]), is_there(&jit, &code)), (Ok(()), false));
    }
}

#[test]
fn what_waits_to_be_finalised_or_compiled_uses_symbols_too() {
    let shared = shared(
        "fn c @leaf() -> i32 { ret 1 }\n fn c @f() -> i32 {\n %x = call @leaf()\n ret %x\n}",
        OptLevel::O0,
        &[],
    );
    let mut jit = shared.lock().unwrap();
    jit.finalize_lazily().unwrap();
    assert_eq!(free(&mut jit, &["leaf"]).unwrap_err(), "@leaf cannot be freed while @f uses it");
    let (f, module) = (id(&jit, "f"), jit.module_mut());
    let pointer = module.declare_data("pointer", Linkage::Local).unwrap();
    module
        .define_data(pointer, Data::read_only([springtail::ir::DataItem::Address(f.into(), 0.into())]))
        .unwrap();
    assert_eq!(free(&mut jit, &["f"]).unwrap_err(), "@f cannot be freed while @pointer uses it");
    jit.discard_pending();
    assert_eq!(free(&mut jit, &["f", "pointer"]), Ok(()));
    drop(jit);
    assert_eq!(call(&shared, "leaf"), 1);
}

/// The freed caller's call of `@lazy` must not be patched, since other code has its place.
#[test]
fn reused_memory_is_zeroed_and_is_not_patched_for_its_last_owner() {
    let jit = shared("fn c @lazy() -> i32 { ret 1 }", OptLevel::O0, &[]);
    let mut locked = jit.lock().unwrap();
    locked.finalize_lazily().unwrap();
    let (lazy, mut places) = (id(&locked, "lazy"), Vec::new());
    for is_first in [true, false] {
        let module = locked.module_mut();
        let f =
            module.declare_function("f", Linkage::Local, module.function_signature(lazy).clone()).unwrap();
        let mut b = module.build_function(f).unwrap();
        let result = if is_first { b.call(lazy, &[]).to_vec() } else { vec![b.i32(0x1234_5678)] };
        b.ret(&result);
        b.finish().unwrap();
        let datum = module.declare_data("datum", Linkage::Local).unwrap();
        module.define_data(datum, Data::zeroed(64)).unwrap();
        locked.finalize().unwrap();
        places.push(["f", "datum"].map(|name| address(&locked, name)));
        // SAFETY: the datum has this size, and is writable.
        assert_eq!(unsafe { places[0][1].cast_mut().cast::<[u8; 64]>().replace([1; 64]) }, [0; 64]);
        if is_first {
            free(&mut locked, &["f", "datum"]).unwrap();
        }
    }
    let snapshot = || {
        // SAFETY: the first function's bytes are in the JIT's readable memory.
        unsafe { places[0][0].cast::<[u8; 16]>().read_volatile() }
    };
    let before = snapshot();
    drop(locked);
    assert_eq!(
        (call(&jit, "lazy"), snapshot(), places[0], call(&jit, "f")),
        (1, before, places[1], 0x1234_5678)
    );
}

#[test]
fn a_builder_frees_neither_its_function_nor_the_stub_that_it_returns_to() {
    for (conv, level) in super::modes() {
        let jit = shared(&format!("open fn {conv} @f() -> i32 {{ ret 1 }}"), level, &[]);
        let mut locked = jit.lock().unwrap();
        locked.finalize().unwrap();
        let f = id(&locked, "f");
        let builder = |jit: &mut Jit, _| {
            redefine(jit, "f", 2);
            assert!(free(jit, &["f"]).unwrap_err().contains("its builder cannot free it"));
            // SAFETY: no body of the test's is running.
            assert_eq!(unsafe { jit.free_replaced([]) }, 0);
            Ok(())
        };
        locked.define_lazy(f, builder).unwrap();
        locked.finalize().unwrap();
        drop(locked);
        assert_eq!(call(&jit, "f"), 2);
        // SAFETY: nothing is running.
        assert_eq!(unsafe { jit.lock().unwrap().free_replaced([]) }, 2);
    }
}

#[test]
fn a_suspended_body_does_not_come_to_name_what_takes_a_freed_id() {
    let source = "fn c @callee() -> i32 { ret 1 }\n fn c @other() -> i32 { ret 2 }";
    for freed in ["callee", "f", "other"] {
        let shared = shared(source, OptLevel::O0, &[]);
        let mut jit = shared.lock().unwrap();
        jit.finalize().unwrap();
        let callee = id(&jit, "callee");
        let signature = jit.module().function_signature(callee).clone();
        let declare = |jit: &mut Jit, name| {
            jit.module_mut().declare_function(name, Linkage::Local, signature.clone()).unwrap()
        };
        let f = declare(&mut jit, "f");
        let mut b = jit.module_mut().build_function(f).unwrap();
        b.call(callee, &[]);
        let body = b.suspend();
        free(&mut jit, &[freed]).unwrap();
        let heir = declare(&mut jit, "heir");
        let mut b = body.resume(jit.module_mut());
        let result = b.call(heir, &[]).to_vec();
        b.ret(&result);
        let finished = b.suspend().resume(jit.module_mut()).finish();
        if freed != "other" {
            assert!(finished.unwrap_err().message().contains("freed while its body was suspended"));
            continue;
        }
        define_constant(jit.module_mut(), heir, 3).unwrap();
        jit.finalize().unwrap();
        drop(jit);
        assert_eq!(call(&shared, "f"), 3);
    }
}

#[test]
fn a_module_that_has_lost_a_symbol_can_be_interpreted() {
    let source = "fn c @gone() { ret }\n data @freed.0 = i32 7
        fn c @f() -> i32 {\n %x: i32 = load [@freed.0]\n ret %x\n}";
    let shared = shared(source, OptLevel::O0, &[]);
    let mut jit = shared.lock().unwrap();
    jit.finalize().unwrap();
    free(&mut jit, &["gone"]).unwrap();
    // SAFETY: it reads only its own datum.
    assert_eq!(unsafe { springtail::interpret(jit.module(), id(&jit, "f"), &[]) }, Ok(vec![7.into()]));
}

#[test]
fn a_builder_cannot_free_what_a_waiting_redefinition_of_its_function_names() {
    let source = "fn guest @callee() -> i32 { ret 2 }\n open fn guest @f() -> i32 { ret 1 }";
    let jit = shared(source, OptLevel::O0, &[]);
    let mut locked = jit.lock().unwrap();
    let f = super::build_last_lazily(&mut locked, |jit| {
        assert!(free(jit, &["callee"]).unwrap_err().contains("@f"))
    });
    locked.finalize().unwrap();
    let callee = id(&locked, "callee");
    let mut b = locked.module_mut().build_function(f).unwrap();
    b.tail_call(callee, &[]);
    b.finish().unwrap();
    drop(locked);
    assert_eq!(call(&jit, "f"), 1);
    jit.lock().unwrap().discard_pending();
    free(&mut jit.lock().unwrap(), &["callee"]).unwrap();
}
