//! Runs a generated program whose `@main` is a `guest` function, in a child.

use std::sync::Arc;

use springtail::guest::{Config, Current, Outcome, Process, Remote, Scheduler, Scope, Thread};
use springtail_ir::Module;
use springtail_testkit::programs::{End, World};

use crate::native::{child, spoil_registers};

/// What the runtime does to a program besides running it. None of it may change the outcome.
#[derive(Clone, Copy, Debug)]
pub struct Harassment {
    /// The stack moves at every check.
    pub moves_stacks: bool,
    /// Every object moves at every poll, where roots may be in registers. In the bundled heap, that happens at
    /// every safepoint; otherwise its nursery is as small as can be.
    pub collects_at_polls: bool,
}

pub fn run(module: &Module, main: *const u8, harassment: Harassment) -> End {
    let mut config = Config::default();
    (config.quantum, config.slice, config.stress_stack) =
        (None, World::slice(module) as usize, harassment.moves_stacks);
    if module.policy().is_some() {
        let heap = config.heap.insert(Default::default());
        (heap.nursery, heap.verify, config.stress_gc) = (0, true, harassment.collects_at_polls);
    }
    if harassment.collects_at_polls && !config.stress_gc || World::needs_polls(module) {
        config.interrupt_hook =
            Some(Arc::new(move |current: &Current| at_poll(current, harassment.collects_at_polls)));
        config.on_attach = Some(Arc::new(|thread: &Thread| {
            interrupt();
            thread.interrupter().interrupt();
        }));
    }
    // SAFETY: `@main` is fit to start in, and sound unless it is miscompiled, which is why it runs in a child.
    let main = unsafe { Process::new(main, 0, 0) }.expect("there is memory");
    match Scheduler::new(config).run(main).map(|ending| ending.outcome) {
        Ok(Outcome::Returned { word, .. }) => End::Returned(word as i32),
        Ok(Outcome::Threw { code, .. }) => End::Threw(code as i64),
        Ok(Outcome::Halted { status }) => End::Halted(status as i64),
        other => child().report(&format!("Died: {other:?}")),
    }
}

fn interrupt() {
    Remote::current().expect("this thread is the scheduler's").interrupt();
}

fn at_poll(current: &Current, collects: bool) {
    interrupt();
    match World::poll(child(), collects) {
        // SAFETY: the value is null.
        Ok(code) => code.into_iter().for_each(|code| unsafe { current.throw(code as isize, 0) }),
        Err(error) => child().report(&format!("BadRoot: at a poll, {error}")),
    }
    spoil_registers();
}

/// Visits the roots of every process.
pub fn visit_roots(visit: impl FnMut(&mut usize)) {
    let world = Current::with(|current| current.world().cloned()).flatten().expect("a process is running");
    // SAFETY: the heap gives each root the new address of its own object.
    unsafe { world.stop().visit_roots(Scope::All, visit) };
}
