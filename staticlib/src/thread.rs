//! Running tasks on the calling thread, and interrupting a thread.
//!
//! C has no handle on an attached thread, so it cannot use one from another.

use std::cell::RefCell;
use std::sync::Arc;

use springtail_runtime::guest::{Current, Interrupter, Process, Stop, Thread};

use crate::boundary::{Data, need};
use crate::error::{Result, misuse};
use crate::task::{Home, Task};
use crate::world::{World, check_not_busy};
use crate::{fallible, infallible};

const YIELDED: i32 = 1;
const PREEMPTED: i32 = 2;
const PARKED: i32 = 3;
const JOINING: i32 = 4;
const ENDED: i32 = 5;

type Choose = extern "C" fn(*mut Task, i32, Data) -> *mut Task;

struct Attached {
    thread: Thread,
    home: Arc<Home>,
}

thread_local! {
    static ATTACHED: RefCell<Option<Attached>> = const { RefCell::new(None) };
}

/// Refuses a call from under guest code or a scheduler's callback.
fn at_rest<T>(work: impl FnOnce(&mut Option<Attached>) -> Result<T>) -> Result<T> {
    check_not_busy()?;
    ATTACHED.with(|attached| {
        let attached = attached.try_borrow_mut().ok().filter(|_| Current::with(|_| ()).is_none());
        work(&mut *attached.ok_or_else(|| misuse("this thread is in the middle of running a process"))?)
    })
}

fn attached<T>(work: impl FnOnce(&mut Attached) -> Result<T>) -> Result<T> {
    at_rest(|attached| work(attached.as_mut().ok_or_else(|| misuse("this thread is not attached"))?))
}

fn take(task: *mut Task, home: &Arc<Home>) -> Result<(Arc<Task>, Process)> {
    // SAFETY: C has passed a task, or null.
    let task = need(unsafe { task.as_ref() }, "task")?;
    if Arc::ptr_eq(&task.home, home) { task.take() } else { Err(misuse("the task is of another world")) }
}

/// Runs tasks for as long as `choose` gives one, and says why the last stopped.
fn run(first: *mut Task, mut choose: impl FnMut(*mut Task, i32) -> *mut Task) -> Result<i32> {
    attached(|Attached { thread, home }| {
        let ((mut task, process), mut result) = (take(first, home)?, Ok(0));
        thread.run(process, |process, stop| {
            task.put_back(process, stop);
            let number = match stop {
                Stop::Yielded => YIELDED,
                Stop::Parked(_) => PARKED,
                Stop::Joining(_) => JOINING,
                Stop::Ended(_) => ENDED,
                _ => PREEMPTED,
            };
            result = Ok(number);
            let next = Some(choose(task.pointer(), number)).filter(|next| !next.is_null())?;
            let process;
            (task, process) = take(next, home).map_err(|error| result = Err(error)).ok()?;
            Some(process)
        });
        result
    })
}

fallible! {
    fn springtail_attach(world: Option<&World>) {
        let home = need(world, "world")?.home()?.clone();
        at_rest(|attached| {
            let (thread, config) = (Thread::attach()?, &home.tasks.config.scheduler);
            thread.join(&home.world);
            thread.set_slice(config.slice);
            thread.set_stress_stack(config.stress_stack);
            if let Some(hook) = config.interrupt_hook.clone() {
                thread.set_interrupt_hook(move |current| hook(current));
            }
            home.tasks.timer.iter().for_each(|timer| timer.watch(thread.interrupter()));
            config.on_attach.iter().for_each(|on_attach| on_attach(&thread));
            *attached = Some(Attached { thread, home });
            Ok(())
        })
    }

    fn springtail_detach() {
        attached(|_| Ok(()))?;
        drop(ATTACHED.take());
        Ok(())
    }

    fn springtail_resume(task: *mut Task) -> i32 {
        run(task, |_, _| std::ptr::null_mut())
    }

    fn springtail_resume_each(first: *mut Task, choose: Option<Choose>, data: Data) {
        let choose = need(choose, "callback")?;
        run(first, |task, stop| choose(task, stop, data)).map(drop)
    }

    fn springtail_set_slice(reductions: usize) {
        attached(|attached| {
            attached.thread.set_slice(reductions);
            Ok(())
        })
    }

    fn springtail_reductions_left() -> isize {
        attached(|attached| Ok(attached.thread.reductions()))
    }
}

infallible! {
    fn springtail_interrupt(interrupter: Option<&Interrupter>) {
        interrupter.inspect(|interrupter| interrupter.interrupt());
    }

    fn springtail_preempt(interrupter: Option<&Interrupter>) {
        interrupter.inspect(|interrupter| interrupter.preempt());
    }

    fn springtail_interrupter_free(interrupter: Option<Box<Interrupter>>) {
        drop(interrupter);
    }
}
