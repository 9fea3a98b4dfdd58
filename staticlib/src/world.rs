//! Worlds: making one, running the bundled scheduler in it, stopping it, and its heap.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

use springtail_runtime::guest::{self, Limits, Name, Remote, Scheduler, Scope, Stopped};
use springtail_runtime::heap::{Handle, Heap};

use crate::boundary::{Data, Output, boxed, lock, need, unknown};
use crate::config::{Callback, Config, addresses, new_process};
use crate::error::{Result, misuse, returned};
use crate::process::current;
use crate::task::{Home, TaskHook};
use crate::walk::{CodeVisitor, RootVisitor};
use crate::{fallible, infallible};

type Collect = extern "C" fn(&mut Stopped, Data);
type Wants = extern "C" fn(Name, Data) -> bool;
type WordsVisitor = extern "C" fn(*mut usize, *mut usize, Data);

thread_local! {
    /// Whether this thread has stopped a world, holds one or is idle. It can then neither stop one nor run code.
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn check_not_busy() -> Result<()> {
    if IS_BUSY.get() { Err(misuse("this thread has stopped a world, holds one or is idle")) } else { Ok(()) }
}

fn while_busy(work: impl FnOnce()) {
    let was_busy = IS_BUSY.replace(true);
    work();
    IS_BUSY.set(was_busy);
}

/// C's handle on a world.
pub struct World {
    /// The world itself.
    pub world: guest::World,
    runner: Runner,
}

enum Runner {
    /// The bundled scheduler until it is run, and the limits of its first process.
    Bundled(Mutex<Option<Scheduler>>, Limits),
    Own(Arc<Home>),
    /// The handle was made from the running process.
    Unknown,
}

impl World {
    pub(crate) fn home(&self) -> Result<&Arc<Home>> {
        let Runner::Own(home) = &self.runner else {
            return Err(misuse("the handle is not from springtail_world_for_tasks"));
        };
        Ok(home)
    }

    fn with_scheduler<T>(&self, work: impl FnOnce(&mut Option<Scheduler>, Limits) -> Option<T>) -> Result<T> {
        let Runner::Bundled(scheduler, limits) = &self.runner else {
            return Err(misuse("the handle is not from springtail_world_new"));
        };
        work(&mut lock(scheduler), *limits).ok_or_else(|| misuse("the world has been run already"))
    }
}

fn heap(world: Option<&World>) -> Result<Heap> {
    Heap::of(&need(world, "world")?.world).ok_or_else(|| misuse("the world has another collector"))
}

fn scope(number: c_int) -> Result<Scope> {
    let scopes = [Scope::All, Scope::Changed, Scope::Inspect];
    scopes.get(number as usize).copied().ok_or_else(|| unknown("scope", number))
}

infallible! {
    fn springtail_world_free(world: Option<Box<World>>) {
        drop(world);
    }

    fn springtail_idle(work: Option<Callback>, data: Data) {
        work.inspect(|work| guest::World::idle(|| while_busy(|| work(data))));
    }
}

fallible! {
    fn springtail_world_new(config: Option<&Config>) -> Option<Box<World>> {
        let Config { scheduler, limits } = config.cloned().unwrap_or_default();
        let scheduler = Scheduler::new(scheduler);
        boxed(World { world: scheduler.world().clone(), runner: Runner::Bundled(Some(scheduler).into(), limits) })
    }

    fn springtail_world_for_tasks(config: Option<&Config>, hook: Option<TaskHook>, data: Data) -> Option<Box<World>> {
        let home = Home::new(config.cloned().unwrap_or_default(), hook, data)?;
        boxed(World { world: home.world.clone(), runner: Runner::Own(home) })
    }

    fn springtail_current_world() -> Option<Box<World>> {
        let world = current(|current| current.world().cloned().ok_or_else(|| misuse("the process is in no world")))?;
        boxed(World { world, runner: Runner::Unknown })
    }

    fn springtail_world_remote(world: Option<&World>) -> Option<Box<Remote>> {
        boxed(need(world, "world")?.with_scheduler(|scheduler, _| scheduler.as_ref().map(Scheduler::remote))?)
    }

    fn springtail_world_run(
        world: Option<&World>, entry: *const c_void, word: usize, value: usize, results: Output<usize>,
    ) {
        check_not_busy()?;
        let world = need(world, "world")?;
        let main = new_process(entry, word, value, world.with_scheduler(|_, limits| Some(limits))?)?;
        returned(world.with_scheduler(|scheduler, _| scheduler.take())?.run(main)?, &results)
    }

    fn springtail_world_hold(world: Option<&World>, work: Option<Callback>, data: Data) {
        let work = need(work, "callback")?;
        need(world, "world")?.world.hold(|| while_busy(|| work(data)));
        Ok(())
    }

    fn springtail_world_stop(world: Option<&World>, collect: Option<Collect>, data: Data) {
        check_not_busy()?;
        let collect = need(collect, "callback")?;
        let mut stopped = need(world, "world")?.world.stop();
        while_busy(|| collect(&mut stopped, data));
        Ok(())
    }

    fn springtail_world_on_stress(world: Option<&World>, collect: Option<Callback>, data: Data) {
        let collect = need(collect, "callback")?;
        need(world, "world")?.world.set_stress_hook(move |_| collect(data));
        Ok(())
    }

    fn springtail_stopped_visit_roots(
        stopped: Option<&mut Stopped>, which: c_int, wants: Option<Wants>, visit: Option<RootVisitor>, data: Data,
    ) {
        let (stopped, scope, visit) = (need(stopped, "stopped world")?, scope(which)?, need(visit, "visitor")?);
        let wants = |name| wants.is_none_or(|wants| wants(name, data));
        // SAFETY: C vouches for what it leaves in the roots.
        unsafe { stopped.visit_roots_where(scope, wants, |root| visit(root, data)) };
        Ok(())
    }

    fn springtail_stopped_visit_process(
        stopped: Option<&mut Stopped>, which: c_int, process: Name, visit: Option<RootVisitor>, data: Data,
    ) {
        let (stopped, scope, visit) = (need(stopped, "stopped world")?, scope(which)?, need(visit, "visitor")?);
        // SAFETY: the same.
        let visited = unsafe { stopped.visit_roots_of(process, scope, |root| visit(root, data)) };
        if visited.processes == 0 { Err(guest::Refusal::BadProcess.into()) } else { Ok(()) }
    }

    fn springtail_stopped_visit_threads(stopped: Option<&Stopped>, visit: Option<WordsVisitor>, data: Data) {
        let visit = need(visit, "visitor")?;
        need(stopped, "stopped world")?.threads().map(addresses).for_each(|[user, pinned]| visit(user, pinned, data));
        Ok(())
    }

    fn springtail_stopped_visit_code(stopped: Option<&Stopped>, visit: Option<CodeVisitor>, data: Data) {
        let visit = need(visit, "visitor")?;
        need(stopped, "stopped world")?.visit_code(|address| visit(address, data));
        Ok(())
    }

    fn springtail_stopped_is_suspended(stopped: Option<&Stopped>, process: Name) -> bool {
        Ok(need(stopped, "stopped world")?.processes().is_suspended(process))
    }

    fn springtail_stopped_discard(stopped: Option<&Stopped>, process: Name) {
        let processes = need(stopped, "stopped world")?.processes();
        Ok(processes.is_suspended(process).then(|| processes.discard(process)).ok_or(guest::Refusal::BadProcess)?)
    }

    fn springtail_stopped_spawn(stopped: Option<&Stopped>, entry: *const c_void, word: usize, value: usize) {
        let process = new_process(entry, word, value, Limits::default())?;
        Ok(need(stopped, "stopped world")?.processes().start(process)?)
    }

    fn springtail_world_collect(world: Option<&World>, full: bool) {
        check_not_busy()?;
        // SAFETY: the header tells C what a collection leaves stale.
        Ok(unsafe { heap(world)?.collect(full) }?)
    }

    fn springtail_world_statistic(world: Option<&World>, number: i32) -> u64 {
        heap(world)?.statistics().numbered().get(number as usize).copied().ok_or_else(|| unknown("counter", number))
    }

    fn springtail_world_handle(world: Option<&World>, value: usize) -> usize {
        // SAFETY: C vouches for the `ref`.
        Ok(unsafe { heap(world)?.add_handle(value) }?.0)
    }

    fn springtail_world_handle_get(world: Option<&World>, handle: usize) -> usize {
        heap(world)?.get(Handle(handle)).ok_or_else(|| unknown("handle that is in use", handle as u64))
    }

    fn springtail_world_handle_free(world: Option<&World>, handle: usize) {
        heap(world)?.take(Handle(handle)).map(drop).ok_or_else(|| unknown("handle that is in use", handle as u64))
    }
}
