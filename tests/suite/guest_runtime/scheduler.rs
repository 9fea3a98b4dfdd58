//! The bundled scheduler, from host threads, through the JIT and on the command line.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use springtail::guest::{self, Config, Outcome, Process, Refusal, Scheduler};
use springtail::ir::{self, Scalar};
use springtail::{Error, Jit};

use super::{SERVICES, address, compile, process};
use crate::level::default_options;
use crate::program::{feed, springtail};

fn config(threads: usize) -> Config {
    let mut config = Config::default();
    (config.threads, config.quantum) = (threads, Some(Duration::from_millis(1)));
    config
}

fn invoke(jit: &mut Jit, name: &str, args: &[Scalar]) -> Result<Vec<Scalar>, Error> {
    // SAFETY: the tests call only their own functions.
    unsafe { jit.invoke(jit.module().lookup_function(name).unwrap(), args) }
}

#[test]
fn host_threads_spawn_wake_kill_interrupt_and_join() {
    let source = "
        fn guest @wait(%word: word, %value: ref) -> word, ref {
            call @springtail_park()
            ret %word, %value
        }
        ; Having shrunk at the yield, it keeps its large stack when it parks.
        fn guest @doze(%word: word, %value: ref) -> word, ref {
            _ = call @sum(1000)
            call @springtail_yield()
            _ = call @sum(1000)
            call @springtail_park()
            ret 0, 0
        }";
    let jit = compile(source, &[]);
    for threads in [1, 3] {
        let mut config = config(threads);
        // SAFETY: the value is null.
        config.interrupt_hook = Some(Arc::new(|current| unsafe { current.throw(77, 0) }));
        let scheduler = Scheduler::new(config);
        let remote = scheduler.remote();
        let start = |name| process(&jit, name, 4, 5);
        let (main, waiter, dozer, spinners) =
            (start("wait"), start("wait"), start("doze"), [start("spin"), start("spin")]);
        let host = thread::spawn(move || {
            let [waiter, dozer] = [waiter, dozer].map(|process| remote.spawn(process).unwrap());
            let [killed, interrupted] = spinners.map(|process| remote.spawn(process).unwrap());
            remote.wake(waiter).unwrap();
            assert_eq!(remote.join(waiter).unwrap().outcome, Outcome::Returned { word: 4, value: 5 });
            remote.release(waiter).unwrap();
            assert_eq!(remote.wake(waiter), Err(Refusal::BadProcess));

            remote.kill(killed).unwrap();
            assert_eq!(remote.join(killed).unwrap().outcome, Outcome::Killed);
            let is_small = |process: &Process| process.slices() >= 2 && process.stack_size() == 384;
            let is_parked = |process: &Process| process.backtrace(9).to_string().contains(":11:");
            while remote.inspect(dozer, |process| is_parked(process) && is_small(process)) != Ok(Some(true)) {
                thread::sleep(Duration::from_millis(5));
            }

            remote.interrupt();
            let ending = remote.join(interrupted).unwrap();
            assert!(ending.to_string().starts_with("uncaught exception: code 77\n  in @spin"), "{ending}");
        });
        // Once the handle is gone, nothing can wake the first process.
        assert!(matches!(scheduler.run(main), Err(guest::Error::Deadlock)));
        host.join().unwrap();
    }
}

/// Each node spawns two more, yields, and adds up what they give. Then two processes wake each other in turn.
const TREE: &str = "
    fn guest @tree(%depth: word, %value: ref) -> word, ref {
        %is_leaf = eq %depth, 0
        br %is_leaf, leaf, node
    leaf:
        call @springtail_yield()
        %sum = call @sum(30)
        ret %sum, 0
    node:
        %less = sub %depth, 1
        %left = call @springtail_spawn(@tree, %less, 0)
        %right = call @springtail_spawn(@tree, %less, 0)
        %one = call @take(%left)
        %other = call @take(%right)
        %both = add %one, %other
        ret %both, 0
    }
    fn guest @take(%child: word) -> word {
        _ = call @springtail_join(%child)
        %result = call @springtail_result(%child)
        call @springtail_release(%child)
        ret %result
    }
    fn guest @rally(%turns: word) -> i32 {
        %self = call @springtail_self()
        %other = call @springtail_spawn(@echo, %self, 0)
        jump test(%turns)
    test(%left: word):
        %more = ne %left, 0
        br %more, turn, done
    turn:
        call @springtail_wake(%other)
        call @springtail_park()
        %next = sub %left, 1
        jump test(%next)
    done:
        call @springtail_kill(%other)
        %status = call @springtail_join(%other)
        ret %status
    }
    fn guest @echo(%other: word, %value: ref) -> word, ref {
        jump again
    again:
        _ = call @springtail_park_for(100_000_000_000)
        call @springtail_wake(%other)
        jump again
    }";

#[test]
fn no_process_and_no_wake_is_lost_among_threads() {
    let mut jit = compile(TREE, &[]);
    for threads in [1, 2, 4] {
        *jit.guest_config_mut() = config(threads);
        let results = invoke(&mut jit, "tree", &[Scalar::word(10), Scalar::new(ir::Type::Ref, 0)]).unwrap();
        assert_eq!(results[0], Scalar::word(465 << 10));
        assert_eq!(invoke(&mut jit, "rally", &[Scalar::word(500)]).unwrap(), [3.into()]);
    }
}

#[test]
fn a_timeout_ends_a_wait_and_a_clone_keeps_it() {
    let source = "
        fn guest @start() -> word, word, word {
            %first = call @springtail_spawn(@nap, 0, 0)
            call @springtail_yield()
            %second = call @springtail_clone(%first)
            %third = call @springtail_clone(%first)
            call @springtail_wake(%second)
            %a = call @take(%first)
            %b = call @take(%second)
            %c = call @take(%third)
            ret %a, %b, %c
        }
        fn guest @nap(%word: word, %value: ref) -> word, ref {
            %woken = call @springtail_park_for(300_000_000)
            %wide: word = zext %woken
            ret %wide, 0
        }";
    let (mut jit, start) = (compile(&format!("polls counted\n{source}{TREE}"), &[]), Instant::now());
    assert_eq!(invoke(&mut jit, "start", &[]).unwrap(), [0, 1, 0].map(Scalar::word));
    assert!(start.elapsed() >= Duration::from_millis(300));
}

#[test]
fn modules_that_pin_different_numbers_of_words_are_not_linked() {
    let library = compile("pinned 2", &[]);
    let user = |pinned| {
        let source = format!("pinned {pinned}\nimport fn guest @sum(word) -> word\ndata @table = @sum");
        let mut jit = Jit::new(ir::text::parse(&source, "user.sir").unwrap(), default_options()).unwrap();
        jit.define_symbol("sum", address(&library, "sum"));
        jit.finalize().map_err(|error| error.to_string())
    };
    assert_eq!(user(2), Ok(()));
    let mut changed = compile("pinned 2", &[]);
    changed.module_mut().set_pinned_words(1).unwrap();
    for error in
        [changed.finalize().unwrap_err(), invoke(&mut changed, "sum", &[Scalar::word(1)]).unwrap_err()]
    {
        assert!(
            error.to_string().contains("linked with `pinned 2`, so the module cannot change to 1"),
            "{error}"
        );
    }
    assert!(user(1).unwrap_err().starts_with("@table was compiled with `pinned 1` and @sum with `pinned 2`"));
}

#[test]
fn the_command_line_says_how_a_guest_function_ended() {
    let run = |body: &str, args: &[&str]| {
        feed(
            springtail(&["run", "-"]).args(args),
            format!("export fn guest @main() -> i32 {{\n{body}\n}}\n{SERVICES}"),
        )
    };
    let halt = "call @springtail_halt(9)\nret 0";
    run(halt, &["--stress", "stack"]).gives(9, "");
    run(halt, &["--invoke", "main"]).fails(70, &["error: halted with status 9"]);
    run(halt, &["--threads", "5000"]).fails(2, &["--threads"]);
    run("throw -99, 0", &[]).fails(70, &["error: uncaught exception: code -99\n  in @main at <stdin>:2:1\n"]);
    run("call @springtail_park()\nret 0", &["--threads", "2"]).fails(70, &["all processes are waiting"]);
    run("call @springtail_wake(12345)\nret 0", &[]).fails(70, &["trap: no such process"]);
    run("_ = call @springtail_spawn(@spin, 0, 0)\ncall @springtail_yield()\nret 3", &["--threads", "2"])
        .gives(3, "");
}
