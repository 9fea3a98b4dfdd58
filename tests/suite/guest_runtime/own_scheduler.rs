//! Processes that the test itself schedules.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use springtail::guest::{self, Current, Error, Name, Outcome, Process, Refusal, Stop, Thread, Timer, Trace};
use springtail::ir::TrapCode;

use super::{address, compile, process, returned, step};

fn functions(trace: &Trace) -> Vec<&str> {
    trace.frames().iter().map(|frame| frame.function_name()).collect()
}

/// Yields 40 frames down, and then adds user word 0 to a variable of the outermost frame, through a `stackptr`.
const DEEP_YIELD: &str = "
    fn guest @start(%first: word, %value: ref) -> word, ref {
        slot $variable 1w
        store [$variable], %first
        call @descend(40, $variable)
        %last: word = load [$variable]
        ret %last, %value
    }
    noinline fn guest @descend(%depth: word, %variable: stackptr) {
        %is_bottom = eq %depth, 0
        br %is_bottom, bottom, more
    more:
        %less = sub %depth, 1
        call @descend(%less, %variable)
        ret
    bottom:
        call @springtail_yield()
        %old: word = load [%variable]
        %word = context_load 0
        %new = add %old, %word
        store [%variable], %new
        ret
    }";

#[test]
fn a_clone_resumes_three_times_from_one_point() {
    let (jit, mut thread) = (compile(DEEP_YIELD, &[]), Thread::attach().unwrap());
    for is_stressed in [false, true] {
        thread.set_stress_stack(is_stressed);
        let original = step(&mut thread, process(&jit, "start", 100, 7), Stop::Yielded);
        for word in 1..=3 {
            thread.words().user[0].set(word);
            step(&mut thread, original.try_clone().unwrap(), returned(100 + word, 7));
        }
        let ended = step(&mut thread, original, returned(103, 7));
        assert_eq!((ended.slices(), ended.stack_size()), (2, 0));
        step(&mut thread, ended.try_clone().unwrap(), returned(103, 7));
    }
}

#[test]
fn a_process_goes_on_on_another_thread() {
    let jit = compile(DEEP_YIELD, &[]);
    let resume_elsewhere = |process: Process, word, stop| {
        let resume = move || {
            let mut thread = Thread::attach().unwrap();
            assert!(matches!(Thread::attach(), Err(Error::AlreadyAttached)));
            thread.words().user[0].set(word);
            step(&mut thread, process, stop)
        };
        thread::spawn(resume).join().unwrap()
    };
    let suspended = resume_elsewhere(process(&jit, "start", 100, 0), 1, Stop::Yielded);
    let trace = suspended.backtrace(usize::MAX);
    assert_eq!(functions(&trace), [vec!["descend"; 41], vec!["start"]].concat());
    assert_eq!(trace.frames()[41].to_string(), "in @start at test.sir:5:9");
    resume_elsewhere(suspended, 20, returned(120, 0));
}

#[test]
fn services_stop_a_process_under_any_scheduler() {
    let source = "
        fn guest @start(%other: word, %value: ref) -> word, ref {
            call @springtail_park()
            %woken = call @springtail_park_for(5)
            %status = call @springtail_join(%other)
            %self = call @springtail_self()
            %digits = add %woken, %status
            %wide: word = zext %digits
            %total = add %wide, %self
            jump spawning
        spawning catch refused:
            _ = call @springtail_spawn(@start, 0, 0)
            ret 0, 0
        refused(%code: word, %thrown: ref):
            context_store 1, %code
            call @springtail_charge(4000)
            _ = call @sum(1)
            call @springtail_halt(%total)
            ret 0, 0
        }";
    let (jit, mut thread) = (compile(source, &[]), Thread::attach().unwrap());
    let mut process = process(&jit, "start", 9, 0);
    process.set_name(Name(300));
    process = step(&mut thread, process, Stop::Parked(None));
    process = step(&mut thread, process, Stop::Parked(Some(Duration::from_nanos(5))));
    // SAFETY: both calls return an `i32`.
    unsafe {
        process.set_result(0);
        process = step(&mut thread, process, Stop::Joining(Name(9)));
        process.set_result(2);
    }
    process = step(&mut thread, process, Stop::Preempted);
    assert_eq!(thread.words().user[1].get() as isize, Refusal::BadProcess.code());
    step(&mut thread, process, Stop::Ended(Outcome::Halted { status: 302 }));
}

#[test]
fn a_timer_preempts_and_a_hook_throws_and_pinned_words_are_the_threads() {
    let source = "
        pinned 1
        fn guest @start(%word: word, %value: ref) -> word, ref {
            jump counting
        counting catch stopped:
            %count = pinned_load 0
            %next = or %count, %word
            pinned_store 0, %next
            jump counting
        stopped(%code: word, %thrown: ref):
            %last = pinned_load 0
            %total = add %code, %last
            ret %total, %thrown
        }";
    let (jit, mut thread) = (compile(source, &[]), Thread::attach().unwrap());
    let timer = Timer::start(Duration::from_millis(1)).unwrap();
    timer.watch(thread.interrupter());
    let mut process = process(&jit, "start", 1, 0);
    thread.words().pinned[0].set(0x10);
    while thread.words().pinned[0].get() == 0x10 {
        process = step(&mut thread, process, Stop::Preempted);
    }
    assert_eq!(thread.words().pinned[0].get(), 0x11);
    drop(timer);

    thread.set_interrupt_hook(|current| {
        assert_eq!(functions(&current.backtrace(9)), ["start"]);
        current.words().pinned[0].set(0x20);
        // SAFETY: nothing looks at the value.
        unsafe { current.throw(0x300, 5) };
    });
    thread.interrupter().interrupt();
    step(&mut thread, process, returned(0x320, 5));
}

/// Adds 1 to each root that is not null, once for each place that holds it.
fn bump(root: &mut usize) {
    *root += usize::from(*root != 0);
}

#[test]
fn roots_are_updated_wherever_a_process_stands() {
    // More arguments than any target has registers for, so the entry's poll has some in the overflow area.
    let list = |each: fn(usize) -> String| (0..16).map(each).collect::<Vec<_>>().join(", ");
    let sums: String =
        (0..16).map(|n| format!("%w{n} = fromref %r{n}\n%s{} = add %s{n}, %w{n}\n", n + 1)).collect();
    let source = format!(
        "polls counted
        nopoll fn guest @start(%word: word, %value: ref) -> word, ref {{
            slot $kept 1w refs 0
            store [$kept], %value
            %total = call @wide(%word, {})
            %again: ref = load [$kept]
            throw %total, %again
        }}
        noinline fn guest @wide(%s0: word, {}) -> word {{
            call @springtail_charge(0)
            {sums}
            ret %s16
        }}",
        list(|_| "%value".into()),
        list(|n| format!("%r{n}: ref")),
    );
    let (jit, mut thread) = (compile(&source, &[]), Thread::attach().unwrap());
    thread.set_slice(1);
    let visited = |mut process: Process| {
        // SAFETY: these `ref`s are only numbers.
        unsafe { process.visit_roots(bump) };
        process
    };
    let at_entry = step(&mut thread, visited(process(&jit, "start", 5000, 100)), Stop::Preempted);
    let outcome = |value| Outcome::Threw { code: 5000 + 16 * 102, value };
    let ended = step(&mut thread, visited(at_entry), Stop::Ended(outcome(102)));
    assert_eq!(functions(&ended.ending().unwrap().trace), ["start"]);
    assert_eq!(visited(ended).outcome(), Some(outcome(103)));
}

#[test]
fn the_running_process_is_walked_through_its_callbacks() {
    static INNER: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn relay() -> usize {
        // SAFETY: that is a process's function, and nothing looks at the value.
        let inner = unsafe {
            Current::with(|current| current.throw(1, 30));
            guest::call(INNER.load(Ordering::Relaxed) as *const u8, 0, 20)
        };
        assert_eq!(inner.outcome, Outcome::Threw { code: Refusal::Pinned.code(), value: 21 });
        0
    }
    extern "C" fn collect() {
        let look = |current: &Current| {
            assert!(current.is_pinned());
            assert_eq!(functions(&current.backtrace(9)), ["inner", "outer"]);
            // SAFETY: these `ref`s are only numbers.
            unsafe { current.visit_roots(bump) };
        };
        Current::with(look).unwrap();
    }
    let source = "
        import fn c @relay() -> word
        import fn c @collect()
        fn guest @outer(%word: word, %value: ref) -> word, ref {
            jump calling
        calling catch caught:
            _ = call @relay()
            ret 0, 0
        caught(%code: word, %thrown: ref):
            %bits = fromref %thrown
            ret %bits, %value
        }
        fn guest @inner(%word: word, %value: ref) -> word, ref {
            jump calling
        calling catch caught:
            call @collect()
            call @springtail_yield()
            ret 0, 0
        caught(%code: word, %thrown: ref):
            throw %code, %value
        }";
    let jit = compile(source, &[("relay", relay as *const u8), ("collect", collect as *const u8)]);
    INNER.store(address(&jit, "inner") as usize, Ordering::Relaxed);
    let mut thread = Thread::attach().unwrap();
    for is_stressed in [false, true] {
        thread.set_stress_stack(is_stressed);
        step(&mut thread, process(&jit, "outer", 0, 10), returned(31, 11));
    }
    assert!(Current::with(|_| ()).is_none());
}

#[test]
fn a_panic_of_the_scheduler_leaves_the_thread_fit_to_run() {
    let (jit, mut thread) = (compile(DEEP_YIELD, &[]), Thread::attach().unwrap());
    let run = AssertUnwindSafe(|| {
        thread.run(process(&jit, "start", 0, 0), |_, stop| std::panic::resume_unwind(Box::new(stop)));
    });
    assert_eq!(catch_unwind(run).unwrap_err().downcast_ref(), Some(&Stop::Yielded));
    let suspended = step(&mut thread, process(&jit, "start", 1, 2), Stop::Yielded);
    step(&mut thread, suspended, returned(1, 2));
}

#[test]
fn the_runtime_knows_the_traps_of_the_ir() {
    for trap in
        TrapCode::BUILT_IN.iter().map(|entry| entry.0).chain([TrapCode::User(0), TrapCode::User(65535)])
    {
        let outcome = Outcome::Threw { code: trap.exception_code() as isize, value: 0 };
        assert_eq!(outcome.to_string(), format!("uncaught exception: trap: {trap}"));
    }
    let refusals = [Refusal::StackOverflow, Refusal::OutOfMemory, Refusal::Pinned, Refusal::BadProcess];
    let traps = [TrapCode::StackOverflow, TrapCode::OutOfMemory, TrapCode::Pinned, TrapCode::BadProcess];
    assert_eq!(refusals.map(Refusal::code), traps.map(|trap| trap.exception_code() as isize));
}
