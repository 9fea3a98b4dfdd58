//! Growing, shrinking and freeing stacks, and the native stack beside them.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{slice, thread};

use springtail::guest::{self, Outcome, Process, Refusal, Stop, Thread};

use super::{address, compile, process, returned, step};

const FIRST_SIZE: usize = 384;

/// Recurses `%depth` deep, yields, and does it again for ever.
const BREATHE: &str = "
    fn guest @breathe(%depth: word, %value: ref) -> word, ref {
        jump again
    again:
        _ = call @sum(%depth)
        call @springtail_yield()
        jump again
    }";

#[test]
fn a_stack_shrinks_at_once_and_then_ever_less_often() {
    let (jit, mut thread) = (compile(BREATHE, &[]), Thread::attach().unwrap());
    let mut process = process(&jit, "breathe", 1000, 0);
    let mut shrunk_at = Vec::new();
    for stop in 1..=100 {
        process = step(&mut thread, process, Stop::Yielded);
        shrunk_at.extend((process.stack_size() == FIRST_SIZE).then_some(stop));
    }
    assert_eq!(shrunk_at, [1, 3, 7, 15, 31, 63]);
    assert!(process.stack_size() >= 16 * 1000);
    process.shrink();
    assert_eq!(process.stack_size(), FIRST_SIZE);
    step(&mut thread, process, Stop::Yielded);
}

#[test]
fn a_stack_grows_to_its_limit_and_no_further() {
    let source = "
        fn guest @start(%limit: word, %value: ref) -> word, ref {
            call @springtail_set_stack_limit(%limit)
            jump trying
        trying catch caught:
            _ = call @sum(-1)
            ret 0, 0
        caught(%code: word, %thrown: ref):
            call @measure()
            ret %code, 0
        }
        import fn c @measure()";
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn measure() {
        SIZE.store(guest::Current::with(|current| current.stack_size()).unwrap(), Ordering::Relaxed);
    }
    let (jit, mut thread) =
        (compile(source, &[("measure", measure as *const u8)]), Thread::attach().unwrap());
    // The last two lie in a mapping, and the very last has grown where it lies.
    for limit in [0, 512, 5000, 100_000, 1_200_000, 7_000_001] {
        step(
            &mut thread,
            process(&jit, "start", limit, 0),
            returned(Refusal::StackOverflow.code() as usize, 0),
        );
        assert_eq!(SIZE.load(Ordering::Relaxed), (limit & !15).max(FIRST_SIZE));
    }
}

/// Each kind of frame and of way out of it, with each amount of room left on a first stack.
#[test]
fn no_amount_of_room_lets_code_write_below_its_stack() {
    const PADDINGS: usize = 20;
    const FRAMES: [usize; 5] = [8, 40, 56, 72, 200];
    let actions =
        ["call @nothing()", "call @springtail_charge(9999)\npoll", "_ = call @leaf(1)", "_ = call @leaf(0)"];
    let mut source = String::from(
        "import fn c @nothing()
        noinline fn guest @leaf(%divisor: word) -> word {
            slot $cell 1w
            store [$cell], %divisor trapping
            %again: word = load [$cell]
            %quotient = udiv 1, %again
            ret %quotient
        }",
    );
    let inner: Vec<_> = FRAMES.iter().flat_map(|frame| actions.map(|action| (frame, action))).collect();
    for (index, (frame, action)) in inner.iter().enumerate() {
        source += &format!(
            "\nnoinline fn guest @inner{index}() {{\nslot $frame {frame}\nstore [$frame], 0:word trapping\n{action}\nret\n}}"
        );
    }
    for padding in 0..PADDINGS {
        source += &format!(
            "\nfn guest @outer{padding}(%inner: word, %value: ref) -> word, ref {{
                slot $padding {}
                store [$padding], 0:word trapping
                jump trying
            trying catch caught:
                call %inner() as guest()
                jump done
            caught(%code: word, %thrown: ref):
                jump done
            done:
                call @springtail_park()
                ret 1, 2
            }}",
            8 + 16 * padding
        );
    }
    extern "C" fn nothing() {}
    let (jit, mut thread) =
        (compile(&source, &[("nothing", nothing as *const u8)]), Thread::attach().unwrap());

    let mut least_room = FIRST_SIZE;
    for (padding, index) in
        (0..PADDINGS).flat_map(|padding| (0..inner.len()).map(move |index| (padding, index)))
    {
        // The stack just below is that of a process which never starts, and serves as the canary.
        let entry = address(&jit, &format!("inner{index}")) as usize;
        let mut all: Vec<Process> = Vec::new();
        let (below, above) = loop {
            all.push(process(&jit, &format!("outer{padding}"), entry, 0));
            let (last, new) = (all.len() - 1, all[all.len() - 1].stack());
            let neighbour = |(other, process): (usize, &Process)| match process.stack() {
                stack if stack.end == new.start => Some((other, last)),
                stack => (new.end == stack.start).then_some((last, other)),
            };
            if let Some(pair) = all.iter().enumerate().find_map(neighbour) {
                break pair;
            }
        };
        let start = all[below].stack().start;
        // SAFETY: the two stacks are allocated, and hold nothing yet.
        unsafe { (start as *mut u8).write_bytes(0xa5, 2 * FIRST_SIZE) };
        let mut running = all.swap_remove(above);
        loop {
            let stop;
            (running, stop) = thread.resume(running);
            if stop == Stop::Parked(None) {
                break;
            }
            assert_eq!(stop, Stop::Preempted);
        }
        let has_stayed = running.stack().start == start + FIRST_SIZE;
        // SAFETY: the lower stack is still allocated, and the upper one is if it has stayed.
        let bytes =
            unsafe { slice::from_raw_parts(start as *const u8, FIRST_SIZE << usize::from(has_stayed)) };
        let untouched = bytes.iter().take_while(|&&byte| byte == 0xa5).count();
        assert!(untouched >= FIRST_SIZE, "@outer{padding} and {:?} wrote below the stack", inner[index]);
        if has_stayed {
            least_room = least_room.min(untouched - FIRST_SIZE);
        }
        step(&mut thread, running, returned(1, 2));
    }
    assert!(least_room <= 64, "the sweep left {least_room} bytes, and so showed little");
}

#[test]
fn callbacks_nest_until_the_native_stack_is_short_and_may_have_large_frames() {
    static ENTRY: AtomicUsize = AtomicUsize::new(0);
    /// Gives how deep it got.
    extern "C" fn relay(depth: usize) -> usize {
        // On Windows this is probed against the thread's stack bounds.
        let frame = [depth as u8; 64 << 10];
        black_box(&frame);
        // SAFETY: that is a process's function.
        match unsafe { guest::call(ENTRY.load(Ordering::Relaxed) as *const u8, depth + 1, 0) }.outcome {
            Outcome::Returned { word, .. } => word,
            outcome => {
                assert_eq!(outcome, Outcome::Threw { code: Refusal::StackOverflow.code(), value: 0 });
                depth
            }
        }
    }
    let source = "
        import fn c @relay(word) -> word
        fn guest @nest(%depth: word, %value: ref) -> word, ref {
            _ = call @sum(100)
            %deepest = call @relay(%depth)
            ret %deepest, 0
        }";
    let jit = compile(source, &[("relay", relay as *const u8)]);
    ENTRY.store(address(&jit, "nest") as usize, Ordering::Relaxed);
    // The thread is not attached, and no process runs on it.
    let deepest = thread::Builder::new().stack_size(2 << 20).spawn(|| relay(0)).unwrap().join().unwrap();
    assert!((10..32).contains(&deepest), "{deepest} frames of 64 KiB");
}

/// Code at the same address, with frames of another size each time.
#[test]
fn safepoints_of_a_dropped_jit_are_forgotten() {
    let mut thread = Thread::attach().unwrap();
    for words in 1..8 {
        let source = format!(
            "fn guest @start(%depth: word, %value: ref) -> word, ref {{
                slot $frame {}w
                store [$frame], %depth
                %is_zero = eq %depth, 0
                br %is_zero, zero, more
            zero:
                ret 0, 0
            more:
                %less = sub %depth, 1
                %rest, _ = call @start(%less, 0)
                %own: word = load [$frame]
                %total = add %rest, %own
                ret %total, 0
            }}",
            2 * words
        );
        let jit = compile(&source, &[]);
        step(&mut thread, process(&jit, "start", 100, 0), returned(5050, 0));
    }
}
