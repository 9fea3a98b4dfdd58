//! Many rounds of change. Each test has a small size, and a full one that `docs/live-code.md` tells how to run.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use springtail::guest::{self, Config, Outcome, Process, Scheduler};
use springtail::ir::{CallConv, Data, Linkage, Scalar, Signature, Type};
use springtail::{Jit, OptLevel, SharedJit};

use super::{can_unwind, id, shared};
use crate::platform::jit::{define_successor, empty_jit};
use crate::platform::{address, in_own_process};

/// The bytes that the C library's heap has given out, and the resident ones. Windows has only the addresses to go by.
fn memory() -> [usize; 2] {
    cfg_select! {
        unix => {
            // SAFETY: both only read.
            let (heap, page) = unsafe { (libc::mallinfo2(), libc::sysconf(libc::_SC_PAGESIZE) as usize) };
            let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
            [heap.uordblks + heap.hblkhd, pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * page]
        }
        _ => [0, 0],
    }
}

/// Declares a function and a datum under fresh names, and defines, calls and frees them. The rounds take turns
/// through each convention; sealed, exported, open and lazy. It gives the highest address that it saw.
fn define_call_free(jit: &SharedJit, round: usize) -> usize {
    let (conv, kind) = ([CallConv::C, CallConv::Tail, CallConv::Guest][round % 3], round / 3 % 4);
    let mut locked = jit.lock().unwrap();
    let (module, linkage) = (locked.module_mut(), if kind == 1 { Linkage::Export } else { Linkage::Local });
    let f = module
        .declare_function(&format!("f{round:07}"), linkage, Signature::new(conv, &[], &[Type::I32]))
        .unwrap();
    let datum = module.declare_data(&format!("d{round:07}"), linkage).unwrap();
    module.define_data(datum, Data::zeroed(4 + 8 * (round % 5) as i32)).unwrap();
    let build = move |jit: &mut Jit, f| {
        let mut b = jit.module_mut().build_function(f)?;
        let (at, number) = (b.address(datum), b.i32(round as i32));
        let old = b.load(Type::I32, at);
        b.store(at, number);
        let sum = b.add(old, number);
        b.ret(&[sum]);
        Ok(b.finish()?)
    };
    match kind {
        2 => locked.module_mut().set_open(f).map(|()| build(&mut locked, f).unwrap()).unwrap(),
        3 => locked.define_lazy(f, build).unwrap(),
        _ => build(&mut locked, f).unwrap(),
    }
    locked.finalize().unwrap();
    if kind == 2 {
        locked.recompile(f, OptLevel::O2).unwrap();
    }
    drop(locked);
    // SAFETY: the function touches only its datum, and nothing runs it afterwards.
    unsafe {
        assert_eq!(jit.invoke(f, &[]).unwrap(), [(round as i32).into()]);
        let mut locked = jit.lock().unwrap();
        let highest = locked.code(f).unwrap().end.max(locked.address(datum).unwrap() as usize);
        locked.free(&[f.into(), datum.into()]).unwrap();
        highest
    }
}

fn rounds_hold_memory_flat(count: usize) -> Option<String> {
    in_own_process(|| {
        let (jit, start) = (shared("", OptLevel::O0, &[]), Instant::now());
        jit.lock().unwrap().guest_config_mut().quantum = None;
        let run = |rounds: std::ops::Range<usize>| {
            (rounds.map(|round| define_call_free(&jit, round)).max(), memory())
        };
        let ((first, before), (last, after)) = (run(0..count / 5), run(count / 5..count));
        println!(
            "{count} rounds in {:.1?}: heap and resident bytes {before:?} after a fifth, {after:?} at the end",
            start.elapsed()
        );
        // Eight bytes a round would show.
        assert!(after[0] <= before[0] + 4096 && last <= first);
        // A short run may be under an emulator, whose translations are resident too.
        assert!(count < 100_000 || after[1] <= before[1] + (1 << 20));
        assert_eq!(jit.lock().unwrap().module().symbols().len(), 2);
    })
}

#[test]
fn defining_calling_and_freeing_holds_memory_flat() {
    rounds_hold_memory_flat(900);
}

#[test]
#[ignore = "a long run"]
fn a_million_rounds_hold_memory_flat() {
    rounds_hold_memory_flat(1_000_000).inspect(|output| println!("{output}"));
}

/// Version N of `@f` adds N to its argument three times, and to its high half once. So a call that ran parts of two
/// versions would show.
fn define_version(jit: &mut Jit, version: i32) {
    let f = id(jit, "f");
    let mut b = jit.module_mut().build_function(f).unwrap();
    let (low, high) = (b.i64(version.into()), b.i64(i64::from(version) << 32));
    // The versions differ in size, so that a body seldom lies exactly where another did.
    let zeros = std::iter::repeat_n(b.param(0), version as usize % 7);
    let sum = zeros.chain([low, high, low, low]).fold(b.param(0), |sum, part| b.add(sum, part));
    b.ret(&[sum]);
    b.finish().unwrap();
    jit.finalize().unwrap();
}

#[derive(Default)]
struct Race {
    /// The last version that was finalised, or -1 at the end.
    published: AtomicI32,
    calls: AtomicUsize,
    faults: AtomicUsize,
}

extern "C" fn published(race: &Race) -> i32 {
    race.published.load(Ordering::SeqCst)
}

extern "C" fn check(race: &Race, least: i32, result: i64) {
    let version = (result >> 32) as i32;
    race.faults.fetch_add(usize::from(result as i32 != 3 * version || version < least), Ordering::Relaxed);
    race.calls.fetch_add(1, Ordering::Relaxed);
}

fn one_redefines_while_three_call(conv: &str, level: OptLevel, count: i32) {
    let source = format!(
        "import fn c @published(word) -> i32
        import fn c @check(word, i32, i64)
        open fn {conv} @f(%zero: i64) -> i64 {{ ret %zero }}
        fn guest @caller(%race: word, ref) -> word, ref {{
            jump again
        again:
            %least = call @published(%race)
            %result = call @f(0)
            call @check(%race, %least, %result)
            %goes_on = sge %least, 0
            br %goes_on, again, done
        done:
            ret 0, 0
        }}"
    );
    let jit = shared(&source, level, &[("published", published as _), ("check", check as _)]);
    jit.lock().unwrap().finalize().unwrap();
    let (race, caller, start) = (Race::default(), address(&jit.lock().unwrap(), "caller"), Instant::now());
    // SAFETY: the race and the JIT outlive the processes.
    let [main, second, third] =
        [(); 3].map(|()| unsafe { Process::new(caller, &raw const race as usize, 0) }.unwrap());
    let mut config = Config::default();
    config.threads = 3;
    let scheduler = Scheduler::new(config);
    let (remote, world) = (scheduler.remote(), scheduler.world().clone());
    let _: [guest::Name; 2] = [second, third].map(|process| remote.spawn(process).unwrap());
    thread::scope(|scope| {
        let callers = scope.spawn(|| scheduler.run(main).unwrap().outcome);
        let redefine = || {
            for version in 1..=count {
                define_version(&mut jit.lock().unwrap(), version);
                race.published.store(version, Ordering::SeqCst);
                if version % (count / 20).min(1000) == 0 {
                    let calls = race.calls.load(Ordering::Relaxed);
                    while race.calls.load(Ordering::Relaxed) == calls {
                        thread::yield_now();
                    }
                    let stopped = world.stop();
                    // SAFETY: the world has all the callers, and none stops in a native `@f`, which has no safepoint.
                    unsafe {
                        let mut jit = jit.lock().unwrap();
                        if conv == "guest" {
                            jit.reclaim(&stopped)
                        } else {
                            jit.free_replaced([])
                        };
                        assert!(jit.replaced() <= 3);
                    }
                }
            }
        };
        let result = panic::catch_unwind(AssertUnwindSafe(redefine));
        race.published.store(-1, Ordering::SeqCst);
        assert!(matches!(callers.join().unwrap(), Outcome::Returned { .. }) && result.is_ok());
    });
    println!(
        "{conv} {level:?}: {count} versions and {} calls in {:.1?}",
        race.calls.into_inner(),
        start.elapsed()
    );
    assert_eq!(race.faults.into_inner(), 0);
}

#[test]
fn callers_see_only_whole_versions_and_none_older_than_the_last_finalised() {
    for (conv, level) in [("c", OptLevel::O2), ("tail", OptLevel::O0), ("guest", OptLevel::O0)] {
        one_redefines_while_three_call(conv, level, 100);
    }
}

#[test]
#[ignore = "a long run"]
fn callers_see_only_whole_versions_of_a_hundred_thousand() {
    super::modes().for_each(|(conv, level)| one_redefines_while_three_call(conv, level, 100_000));
}

extern "C-unwind" fn panicker(_: i32) -> i32 {
    panic::resume_unwind(Box::new(()))
}

/// Each function is a batch. Half are freed, and their places taken in another order.
fn unwinding_follows(count: usize) {
    let (mut jit, start) = (empty_jit(), Instant::now());
    jit.define_symbol("panicker", panicker as *const u8);
    let signature = Signature::new(CallConv::C, &[Type::I32], &[Type::I32]);
    let panicker = jit.module_mut().declare_function("panicker", Linkage::Import, signature).unwrap();
    let scattered = |step: usize| (0..count).step_by(step).map(move |index| index * 7919 % count);
    let add = |jit: &mut Jit, index: usize| {
        define_successor(jit, &index.to_string(), Some(panicker));
        jit.finalize().unwrap();
    };
    let unwind_and_free = |jit: &mut Jit, index: usize| {
        let f = id(jit, &index.to_string());
        let code = jit.code(f).unwrap();
        // SAFETY: the function only calls the import, and nothing calls it afterwards.
        unsafe {
            assert!(panic::catch_unwind(AssertUnwindSafe(|| jit.invoke(f, &[Scalar::from(0)]))).is_err());
            jit.free(&[f.into()]).unwrap();
        }
        assert!(!can_unwind(&code));
    };
    (0..count).for_each(|index| add(&mut jit, index));
    scattered(2).for_each(|index| unwind_and_free(&mut jit, index));
    scattered(2).for_each(|index| add(&mut jit, index));
    scattered(1).for_each(|index| unwind_and_free(&mut jit, index));
    println!("{count} functions in {:.1?}", start.elapsed());
}

#[test]
fn a_panic_passes_through_each_function_while_others_come_and_go() {
    unwinding_follows(400);
}

#[test]
#[ignore = "a long run"]
fn a_panic_passes_through_each_of_forty_thousand_functions() {
    [4_000, 40_000].into_iter().for_each(unwinding_follows);
}
