//! The processes of a scheduler that is written in C.
//!
//! C keeps the queues. The world keeps a table of all its tasks, so that a collector finds their roots with no help
//! from C. Whoever takes both locks takes the table's first.

use std::collections::{HashMap, HashSet};
use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use springtail_runtime::guest::{self, Name, Process, Processes, Refusal, Scope, Stop, Timer};
use springtail_runtime::heap::Heap;

use crate::boundary::{Data, Output, fit, lock, need, switch, unknown};
use crate::config::{Config, new_process};
use crate::error::{ERROR_PROCESS, Error, Result, misuse, returned};
use crate::process::{self, ANSWER, AWAITED, IS_SUSPENDED, NAME, TIMEOUT, USER_WORD, is_running, show_trace};
use crate::walk::{CodeVisitor, PlaceVisitor, RootVisitor};
use crate::world::World;
use crate::{fallible, infallible};

const TASK_STARTED: i32 = 1;
const TASK_DISCARDED: i32 = 2;

pub(crate) type TaskHook = extern "C" fn(*mut Task, i32, Data);

/// A world and its tasks, which its handle, each task and each attached thread share.
pub(crate) struct Home {
    pub world: guest::World,
    pub tasks: Arc<Tasks>,
}

/// What a world knows of its tasks.
pub(crate) struct Tasks {
    pub config: Config,
    pub timer: Option<Timer>,
    hook: Option<(TaskHook, Data)>,
    /// The world owns this, so only C's handles own the world.
    home: Weak<Home>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// It owns each task, until C frees that.
    all: HashMap<Name, Arc<Task>>,
    /// Those whose roots may have changed since a collector saw them.
    changed: HashSet<Name>,
    last_name: usize,
}

pub(crate) struct Task {
    pub home: Arc<Home>,
    this: Weak<Task>,
    state: Mutex<State>,
}

struct State {
    /// `None` while it runs.
    process: Option<Process>,
    name: Name,
    stop: Option<Stop>,
    is_changed: bool,
    is_suspended: bool,
    user_word: i64,
}

impl Home {
    pub fn new(config: Config, hook: Option<TaskHook>, data: Data) -> Result<Arc<Home>> {
        let timer = config.scheduler.quantum.map(Timer::start).transpose().map_err(guest::Error::NoThread)?;
        let (hook, table) = (hook.map(|hook| (hook, data)), Mutex::default());
        Ok(Arc::new_cyclic(|home| {
            let tasks = Arc::new(Tasks { config, timer, hook, home: home.clone(), table });
            let world = guest::World::new(tasks.clone(), tasks.config.scheduler.stress_gc);
            tasks.config.scheduler.heap.map(|options| Heap::new(&world, options));
            Home { world, tasks }
        }))
    }

    /// Names a process. No collection may run from when its `ref`s were read until this returns.
    fn add(self: &Arc<Self>, mut process: Process, stop: Option<Stop>) -> *mut Task {
        let mut table = lock(&self.tasks.table);
        let name = loop {
            table.last_name = table.last_name.checked_add(1).unwrap_or(1);
            if !table.all.contains_key(&Name(table.last_name)) {
                break Name(table.last_name);
            }
        };
        process.set_name(name);
        let process = Some(process);
        let state = State { process, name, stop, is_changed: true, is_suspended: false, user_word: 0 };
        let task =
            Arc::new_cyclic(|this| Task { home: self.clone(), this: this.clone(), state: state.into() });
        table.changed.insert(name);
        table.all.entry(name).or_insert(task).pointer()
    }
}

impl Tasks {
    fn find(&self, name: Name) -> Option<Arc<Task>> {
        lock(&self.table).all.get(&name).cloned()
    }
}

impl Processes for Tasks {
    fn for_each(&self, scope: Scope, visit: &mut dyn FnMut(&mut Process)) {
        let mut table = lock(&self.table);
        let tasks: Vec<Arc<Task>> = match scope {
            Scope::Changed => table.changed.iter().filter_map(|name| table.all.get(name)).cloned().collect(),
            Scope::All | Scope::Inspect => table.all.values().cloned().collect(),
        };
        if scope != Scope::Inspect {
            table.changed = HashSet::new();
        }
        drop(table);
        for task in tasks {
            let mut state = lock(&task.state);
            state.is_changed &= scope == Scope::Inspect;
            state.process.iter_mut().for_each(&mut *visit);
        }
    }

    fn with(&self, name: Name, visit: &mut dyn FnMut(&mut Process)) {
        self.find(name).inspect(|task| lock(&task.state).process.iter_mut().for_each(visit));
    }

    fn is_suspended(&self, name: Name) -> bool {
        self.find(name).is_none_or(|task| lock(&task.state).is_suspended)
    }

    fn discard(&self, name: Name) {
        let Some(task) = self.find(name) else { return };
        lock(&task.state).process.iter_mut().for_each(Process::kill);
        self.hook.inspect(|&(hook, data)| hook(task.pointer(), TASK_DISCARDED, data));
    }

    fn start(&self, process: Process) -> std::result::Result<(), Refusal> {
        let (home, (hook, data)) = self.home.upgrade().zip(self.hook).ok_or(Refusal::BadProcess)?;
        hook(home.add(process, None), TASK_STARTED, data);
        Ok(())
    }
}

impl Task {
    pub fn pointer(&self) -> *mut Task {
        self.this.as_ptr().cast_mut()
    }

    fn with<T>(&self, work: impl FnOnce(&mut Process) -> T) -> Result<T> {
        lock(&self.state).process.as_mut().map(work).ok_or_else(is_running)
    }

    /// Takes the process out to run it. The task then lasts, even if C frees it meanwhile.
    pub fn take(&self) -> Result<(Arc<Task>, Process)> {
        let mut state = lock(&self.state);
        state.is_suspended = false;
        self.this.upgrade().zip(state.process.take()).ok_or_else(is_running)
    }

    /// Only a thread that keeps the world from stopping may call this.
    pub fn put_back(&self, process: Process, stop: Stop) {
        let mut state = lock(&self.state);
        (state.process, state.stop) = (Some(process), Some(stop));
        self.note_change(state);
    }

    fn note_change(&self, mut state: MutexGuard<'_, State>) {
        if !std::mem::replace(&mut state.is_changed, true) {
            let name = state.name;
            drop(state);
            lock(&self.home.tasks.table).changed.insert(name);
        }
    }

    /// Lets `work` put `ref`s in the process.
    fn change(&self, work: impl FnOnce(&mut Process)) -> Result<()> {
        self.home.world.hold(|| self.with(work).map(|()| self.note_change(lock(&self.state))))
    }

    fn rename(&self, name: Name) -> Result<()> {
        let (mut table, mut state) = (lock(&self.home.tasks.table), lock(&self.state));
        if name.0 == 0 || name != state.name && table.all.contains_key(&name) {
            return Err(misuse(format!("the name {} is 0, or another task's", name.0)));
        }
        state.process.as_mut().ok_or_else(is_running)?.set_name(name);
        let old = std::mem::replace(&mut state.name, name);
        let task = table.all.remove(&old);
        table.all.extend(task.map(|task| (name, task)));
        if table.changed.remove(&old) {
            table.changed.insert(name);
        }
        Ok(())
    }
}

infallible! {
    fn springtail_task_free(task: *mut Task) {
        // SAFETY: C has passed a task, or null.
        let Some(task) = unsafe { task.as_ref() }.and_then(|task| task.this.upgrade()) else { return };
        let (mut table, name) = (lock(&task.home.tasks.table), lock(&task.state).name);
        table.changed.remove(&name);
        table.all.remove(&name);
    }

    fn springtail_task_find(world: Option<&World>, name: Name) -> *mut Task {
        world.and_then(|world| world.home().ok()?.tasks.find(name)).map(|it| it.pointer()).unwrap_or_default()
    }
}

fallible! {
    fn springtail_task_new(world: Option<&World>, entry: *const c_void, word: usize, value: usize) -> *mut Task {
        let home = need(world, "world")?.home()?;
        home.world.hold(|| Ok(home.add(new_process(entry, word, value, home.tasks.config.limits)?, None)))
    }

    fn springtail_task_clone(task: Option<&Task>) -> *mut Task {
        let task = need(task, "task")?;
        let stop = lock(&task.state).stop;
        task.home.world.hold(|| Ok(task.home.add(task.with(|process| process.try_clone())??, stop)))
    }

    fn springtail_task_get(task: Option<&Task>, property: i32) -> i64 {
        let state = lock(&need(task, "task")?.state);
        Ok(match (property, state.stop) {
            (NAME, _) => state.name.0 as i64,
            (USER_WORD, _) => state.user_word,
            (IS_SUSPENDED, _) => state.is_suspended.into(),
            (TIMEOUT, Some(Stop::Parked(Some(time)))) => time.as_nanos().try_into().unwrap_or(i64::MAX),
            (TIMEOUT, _) => -1,
            (AWAITED, Some(Stop::Joining(other))) => other.0 as i64,
            (AWAITED, _) => 0,
            _ => process::get(state.process.as_ref().ok_or_else(is_running)?, property)?,
        })
    }

    fn springtail_task_set(task: Option<&Task>, property: i32, value: i64) {
        let task = need(task, "task")?;
        if property == NAME {
            return task.rename(Name(fit(value, "name")?));
        }
        let State { process, stop, is_suspended, user_word, .. } = &mut *lock(&task.state);
        match (property, process) {
            (USER_WORD, _) => *user_word = value,
            (_, None) => return Err(is_running()),
            (IS_SUSPENDED, _) => *is_suspended = switch(value)?,
            (ANSWER, Some(process)) if matches!(stop, Some(Stop::Parked(Some(_)) | Stop::Joining(_))) => {
                let answer = fit(value, "answer")?;
                // SAFETY: it has asked to wait in one of the two ways that give an `i32`.
                unsafe { process.set_result(answer) };
            }
            (ANSWER, _) => return Err(Error::new(ERROR_PROCESS, "the process waits for no answer")),
            (_, Some(process)) => {
                let limits = process::set_limit(process.limits(), property, value)?;
                process.set_limits(limits.ok_or_else(|| unknown("property that can be set", property))?);
            }
        }
        Ok(())
    }

    fn springtail_task_throw(task: Option<&Task>, code: isize, value: usize) {
        // SAFETY: C vouches for the value.
        need(task, "task")?.change(|process| unsafe { process.throw(code, value) })
    }

    fn springtail_task_kill(task: Option<&Task>) {
        need(task, "task")?.change(Process::kill)
    }

    fn springtail_task_shrink(task: Option<&Task>) {
        need(task, "task")?.change(Process::shrink)
    }

    fn springtail_task_result(task: Option<&Task>, results: Output<usize>) {
        let ending = need(task, "task")?.with(|process| process.ending())?;
        returned(ending.ok_or_else(|| Error::new(ERROR_PROCESS, "the process has not ended"))?, &results)
    }

    fn springtail_task_backtrace(task: Option<&Task>, depth: usize, visit: Option<PlaceVisitor>, data: Data) {
        show_trace(&need(task, "task")?.with(|process| process.backtrace(depth))?, visit, data)
    }

    fn springtail_task_visit_code(task: Option<&Task>, visit: Option<CodeVisitor>, data: Data) {
        let visit = need(visit, "visitor")?;
        need(task, "task")?.with(|process| process.visit_code(|address| visit(address, data)))
    }

    fn springtail_task_visit_roots(task: Option<&Task>, visit: Option<RootVisitor>, data: Data) {
        let visit = need(visit, "visitor")?;
        // SAFETY: C vouches for what it leaves in the roots.
        need(task, "task")?.change(|process| unsafe { process.visit_roots(|root| visit(root, data)) })
    }
}
