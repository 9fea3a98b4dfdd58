//! Heaps and worlds from Rust.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use springtail::Jit;
use springtail::guest::{
    Config, Outcome, Process, Processes, Refusal, Scheduler, Scope, Stop, Thread, World,
};
use springtail::heap::{self, Heap};
use springtail_testkit::tools::Platform;

use crate::level::default_options;

/// `two_heaps.sir`, and `more`.
fn compile(more: &str, imports: &[(&str, *const u8)]) -> Jit {
    let source = super::source("two_heaps", Platform::HOST) + more;
    let module = crate::ir_files::parse(&source, "test.sir");
    let mut jit = Jit::new(module, default_options()).unwrap();
    imports.iter().for_each(|&(name, address)| jit.define_symbol(name, address));
    jit.finalize().unwrap();
    jit
}

fn process(jit: &Jit, name: &str, word: usize) -> Process {
    // SAFETY: the tests start only their own functions, and keep their JITs.
    unsafe { Process::new(jit.address(jit.module().lookup(name).unwrap()).unwrap(), word, 0) }.unwrap()
}

fn verified() -> heap::Options {
    let mut options = heap::Options::default();
    (options.verify, options.nursery) = (true, 64 << 10);
    options
}

/// The word in the box that a process has returned.
fn contents(value: usize) -> usize {
    // SAFETY: the tests' processes return boxes, and their heaps are still there.
    unsafe { *(value as *const usize).add(1) }
}

#[test]
fn two_heaps_collect_independently() {
    let jit = compile("", &[]);
    let run = |main| {
        thread::spawn(move || {
            let scheduler = Scheduler::new(Config::default());
            let heap = Heap::new(scheduler.world(), verified()).unwrap();
            assert!(Heap::new(scheduler.world(), verified()).is_none());
            let ending = scheduler.run(main).unwrap();
            assert_eq!(ending.outcome.status(), 0, "{ending}");
            (heap.statistics().minor.count, heap.statistics().full.count)
        })
    };
    let threads = ["still", "busy"].map(|name| run(process(&jit, name, 0)));
    assert_eq!(threads.map(|thread| thread.join().unwrap()), [(0, 1), (1, 1)]);
}

/// Counts up in a box that it replaces each time, and yields now and then.
const COUNT: &str = "
    export fn guest @count(%last: word, %null: ref) -> word, ref {
    entry:
        %first = call @box(0)
        jump step(%first)
    step(%box: ref):
        %number: word = load [%box + 1w]
        %next = add %number, 1
        %new = call @box(%next)
        %phase = and %next, 1023
        switch %phase, test, 0: yield
    yield:
        call @springtail_yield()
        jump test
    test:
        call @expect_box(%box, %number)
        %more = ult %next, %last
        br %more, step(%new), done
    done:
        ret 0, %new
    }";

#[test]
fn a_host_thread_collects_and_a_handle_outlives_the_scheduler() {
    static CLOSED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn close(word: usize) {
        CLOSED.fetch_add(word, Ordering::Relaxed);
    }
    let main = "
        import fn c @close(word)
        import fn c @springtail_heap_add_c_finalizer(ref, word, word)
        export fn guest @start(%last: word, %null: ref) -> word, ref {
            %word, %box = call @count(%last, 0)
            call @springtail_heap_add_c_finalizer(%box, @close, 7)
            ret 0, %box
        }
        export fn guest @wait(%unused: word, %null: ref) -> word, ref {
            call @springtail_park()
            ret 0, 0
        }";
    let jit = compile(&format!("{COUNT}{main}"), &[("close", close as *const u8)]);
    let mut config = Config::default();
    (config.threads, config.heap) = (2, Some(verified()));
    let scheduler = Scheduler::new(config);
    let (heap, world, remote) =
        (Heap::of(scheduler.world()).unwrap(), scheduler.world().clone(), scheduler.remote());
    let (counter, is_done) = (remote.spawn(process(&jit, "start", 30_000)).unwrap(), AtomicBool::new(false));
    let first = process(&jit, "wait", 0);
    let handle = thread::scope(|scope| {
        scope.spawn(|| scheduler.run(first).unwrap_err());
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                // SAFETY: the test keeps no `ref` outside a hold, and keeps the JIT.
                unsafe { heap.collect(true) }.unwrap();
                thread::yield_now();
            }
        });
        remote.join(counter).unwrap();
        let handle = world.hold(|| {
            let [_, value] = remote.inspect(counter, Process::outcome).unwrap().flatten().unwrap().words();
            // SAFETY: it is a result, and no collection can move it meanwhile.
            unsafe { heap.add_handle(value) }.unwrap()
        });
        is_done.store(true, Ordering::Relaxed);
        // With no handle left that could wake it, the first process is deadlocked.
        drop(remote);
        handle
    });
    // SAFETY: the same.
    unsafe { heap.collect(true) }.unwrap();
    assert_eq!((contents(heap.get(handle).unwrap()), CLOSED.load(Ordering::Relaxed)), (30_000, 0));
    drop((heap, world));
    assert_eq!(CLOSED.load(Ordering::Relaxed), 7);
}

/// Every process that is not running, whether it has ended or not.
#[derive(Default)]
struct Queue(Mutex<VecDeque<Process>>);

impl Processes for Queue {
    fn for_each(&self, _: Scope, visit: &mut dyn FnMut(&mut Process)) {
        self.0.lock().unwrap().iter_mut().for_each(visit);
    }

    fn start(&self, process: Process) -> Result<(), Refusal> {
        self.0.lock().unwrap().push_back(process);
        Ok(())
    }
}

#[test]
fn a_scheduler_of_ones_own_can_use_the_heap() {
    let (jit, queue) = (compile(COUNT, &[]), Arc::new(Queue::default()));
    let world = World::new(queue.clone(), false);
    let heap = Heap::new(&world, verified()).unwrap();
    (0..4).for_each(|number| queue.start(process(&jit, "count", 10_000 + number)).unwrap());
    let ended = AtomicUsize::new(0);
    let work = || {
        let mut thread = Thread::attach().unwrap();
        thread.join(&world);
        while ended.load(Ordering::Relaxed) < 4 {
            let mut waiting = queue.0.lock().unwrap();
            let next = waiting.iter().position(|it| it.outcome().is_none()).and_then(|at| waiting.remove(at));
            drop(waiting);
            match next.map(|process| thread.resume(process)) {
                Some((process, stop)) => {
                    queue.start(process).unwrap();
                    ended.fetch_add(usize::from(matches!(stop, Stop::Ended(_))), Ordering::Relaxed);
                }
                None => World::idle(thread::yield_now),
            }
        }
    };
    thread::scope(|scope| _ = [scope.spawn(work), scope.spawn(work)]);
    let result = |process: &Process| match process.outcome() {
        Some(Outcome::Returned { value, .. }) => contents(value),
        other => panic!("{other:?}"),
    };
    let mut results: Vec<_> = queue.0.lock().unwrap().iter().map(result).collect();
    results.sort();
    assert_eq!(results, [10_000, 10_001, 10_002, 10_003]);
    assert!(heap.statistics().minor.count >= 4);
}
