//! The bundled scheduler.
//!
//! Each thread runs the processes of its own queue in turn, and steals when that is empty. So on one thread the
//! order is first in, first out.
//!
//! | File | Job |
//! | --- | --- |
//! | `table.rs` | Names, and the state of each process |
//! | `life.rs` | Every change of that state |
//! | `worker.rs` | A thread's queue, timeouts, stealing and sleep |
//! | `remote.rs` | The way in for host code |
//! | `roots.rs` | The way in for a collector |

mod life;
mod remote;
mod roots;
mod table;
mod worker;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use crossbeam_deque::{Injector, Stealer};
pub use remote::Remote;
use table::{Phase, Table};
pub(super) use worker::Worker;

use super::system::HeldSignals;
use super::thread::DEFAULT_SLICE;
use super::{Current, Ending, Error, Interrupter, Name, Process, Thread, Timer, World, lock};
use crate::heap::{self, Heap};

const NATIVE_STACK_SIZE: usize = 8 << 20;

/// A function that all the threads of a scheduler call.
type Callback<T> = Option<Arc<dyn Fn(&T) + Send + Sync>>;

/// How a [`Scheduler`] runs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// How many threads run processes, or 0 for one a processor. The default is 1, which is the calling thread.
    pub threads: usize,
    /// A slice that has lasted between one and two of these is preempted. The default is 10 ms. Give `None` where
    /// polls are counted, to get the same order on every run.
    pub quantum: Option<Duration>,
    /// The reductions in a slice. The default is 4,000.
    pub slice: usize,
    /// Moves each stack at every check: see [`Thread::set_stress_stack`].
    pub stress_stack: bool,
    /// Collects at every safepoint: see [`World::set_stress_hook`].
    pub stress_gc: bool,
    /// The settings of the bundled heap. With `None`, the default, the world is free for any collector.
    pub heap: Option<heap::Options>,
    /// Called on each thread before it runs a process, to set its context words.
    pub on_attach: Callback<Thread>,
    /// What [`Remote::interrupt`] runs.
    pub interrupt_hook: Callback<Current>,
    /// Makes [`Scheduler::run`] return without waiting for the other threads, one of which may be in a native call,
    /// and without freeing the processes that are left. This is for a program that exits next, and keeps its code.
    pub exits_after: bool,
}

impl Config {
    /// The most threads that a scheduler starts.
    pub const MAX_THREADS: usize = 1024;
}

impl Default for Config {
    fn default() -> Config {
        Config {
            threads: 1,
            quantum: Some(Duration::from_millis(10)),
            slice: DEFAULT_SLICE,
            stress_stack: false,
            stress_gc: false,
            heap: None,
            on_attach: None,
            interrupt_hook: None,
            exits_after: false,
        }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Config");
        fields.field("threads", &self.threads).field("quantum", &self.quantum).field("slice", &self.slice);
        fields
            .field("stress_stack", &self.stress_stack)
            .field("stress_gc", &self.stress_gc)
            .field("heap", &self.heap)
            .finish_non_exhaustive()
    }
}

/// Why a waiting process has a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    Timeout,
    Shrink,
}

/// What changes seldom, and what threads sleep on.
#[derive(Default)]
struct Control {
    /// By their time, in nanoseconds from the start.
    alarms: BTreeSet<(u64, Name, Alarm)>,
    timeouts: usize,
    remotes: usize,
    interrupters: Vec<Interrupter>,
    timer: Option<Timer>,
    result: Option<Result<Ending, Error>>,
}

/// All that a scheduler's threads share.
pub(super) struct Shared {
    config: Config,
    table: Table,
    world: World,
    /// The queue of what host threads make ready.
    injector: Injector<Name>,
    stealers: Vec<Stealer<Name>>,
    /// The process whose end is the scheduler's.
    main: OnceLock<Name>,
    start: Instant,
    /// The time of the first alarm, or `u64::MAX`.
    next_alarm: AtomicU64,
    has_timer: AtomicBool,
    is_done: AtomicBool,
    /// How many times [`Remote::interrupt`] has been called.
    interrupts: AtomicUsize,
    /// How many workers wait for `work`. It changes only under the lock.
    sleepers: AtomicUsize,
    control: Mutex<Control>,
    work: Condvar,
    /// Host threads wait for this, for the end of a process or of the scheduler.
    ended: Condvar,
}

/// Runs a first process, and all that it spawns, until the first one ends.
///
/// ```
/// use springtail::guest::{Config, Outcome, Process, Scheduler};
/// use springtail::{Jit, Options, ir};
///
/// let source = "
///     fn guest @twice(%n: word, %value: ref) -> word, ref {
///         %sum = add %n, %n
///         ret %sum, %value
///     }";
/// let mut jit = Jit::new(ir::text::parse(source, "twice.sir")?, Options::default())?;
/// jit.finalize()?;
/// let twice = jit.address(jit.module().lookup("twice").unwrap()).unwrap();
///
/// let mut config = Config::default();
/// config.threads = 2;
/// // SAFETY: the function has the signature of an entry, and the JIT outlives the scheduler.
/// let main = unsafe { Process::new(twice, 21, 0) }?;
/// let ending = Scheduler::new(config).run(main)?;
/// assert_eq!(ending.outcome, Outcome::Returned { word: 42, value: 0 });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Scheduler {
    shared: Arc<Shared>,
    queues: Vec<crossbeam_deque::Worker<Name>>,
}

impl Scheduler {
    /// A scheduler with no process and no thread yet.
    pub fn new(mut config: Config) -> Scheduler {
        if config.threads == 0 {
            config.threads = thread::available_parallelism().map_or(1, usize::from);
        }
        config.threads = config.threads.min(Config::MAX_THREADS);
        let queues: Vec<_> = (0..config.threads).map(|_| crossbeam_deque::Worker::new_fifo()).collect();
        let shared = Arc::new_cyclic(|shared| Shared {
            world: World::new(Arc::new(roots::Roots(shared.clone())), config.stress_gc),
            config,
            table: Table::default(),
            injector: Injector::new(),
            stealers: queues.iter().map(|queue| queue.stealer()).collect(),
            main: OnceLock::new(),
            start: Instant::now(),
            next_alarm: AtomicU64::new(u64::MAX),
            has_timer: AtomicBool::new(false),
            is_done: AtomicBool::new(false),
            interrupts: AtomicUsize::new(0),
            sleepers: AtomicUsize::new(0),
            control: Mutex::default(),
            work: Condvar::new(),
            ended: Condvar::new(),
        });
        shared.config.heap.map(|options| Heap::new(&shared.world, options));
        Scheduler { shared, queues }
    }

    /// Its threads and processes, for a collector.
    pub fn world(&self) -> &World {
        &self.shared.world
    }

    /// A handle for host threads.
    pub fn remote(&self) -> Remote {
        Remote::new(&self.shared)
    }

    /// Runs until `main` ends, and says how it did. The other processes are then dropped where they stand.
    ///
    /// With one thread, that is the calling thread, which must not be attached. With more, the calling thread only
    /// waits.
    pub fn run(mut self, main: Process) -> Result<Ending, Error> {
        let shared = &self.shared;
        let main =
            shared.world.hold(|| shared.table.insert(main, Phase::Ready)).map_err(|_| Error::OutOfMemory)?;
        shared.main.get_or_init(|| main);
        self.queues[0].push(main);

        let mut threads = Vec::new();
        if self.queues.len() > 1 {
            shared.table.share();
        }
        for queue in self.queues.drain(..) {
            let own = shared.clone();
            let work = move || Worker::run(own, queue);
            if shared.config.threads == 1 {
                work();
                break;
            }
            let builder =
                thread::Builder::new().name("springtail worker".into()).stack_size(NATIVE_STACK_SIZE);
            let spawn = |signals: HeldSignals| {
                builder.spawn(move || {
                    signals.release();
                    work();
                })
            };
            match HeldSignals::during(spawn) {
                Ok(thread) => threads.push(thread),
                Err(cause) => {
                    shared.finish(Some(Err(Error::NoThread(cause))));
                    break;
                }
            }
        }

        let waiting = shared.ended.wait_while(lock(&shared.control), |_| !shared.is_done());
        let result = waiting.unwrap_or_else(PoisonError::into_inner).result.take();
        if shared.config.exits_after && result.is_some() {
            std::mem::forget(shared.clone());
        } else if let Some(panic) = threads.into_iter().filter_map(|thread| thread.join().err()).last() {
            std::panic::resume_unwind(panic);
        }
        let mut ending = result.expect("only a panic finishes with no result")?;
        // Another thread may have collected since the end, and moved the value.
        ending.outcome = shared.world.hold(|| shared.outcome(main)).ok().flatten().unwrap_or(ending.outcome);
        Ok(ending)
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.shared.finish(None);
        let _timer = lock(&self.shared.control).timer.take();
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").field("config", &self.shared.config).finish_non_exhaustive()
    }
}

impl Shared {
    #[inline]
    fn is_done(&self) -> bool {
        self.is_done.load(Ordering::Relaxed)
    }

    fn finish(&self, result: Option<Result<Ending, Error>>) {
        self.finish_locked(&mut lock(&self.control), result);
    }

    /// Stops every thread. The first result counts.
    fn finish_locked(&self, control: &mut Control, result: Option<Result<Ending, Error>>) {
        if !self.is_done.swap(true, Ordering::SeqCst) {
            control.result = result;
            control.interrupters.iter().for_each(Interrupter::interrupt);
            self.work.notify_all();
            self.ended.notify_all();
        }
    }

    /// Starts the timer, which a lone process does without.
    #[inline]
    fn start_timer(&self) {
        let Some(quantum) = self.config.quantum.filter(|_| !self.has_timer.load(Ordering::Relaxed)) else {
            return;
        };
        let mut control = lock(&self.control);
        if !self.has_timer.swap(true, Ordering::Relaxed) {
            match Timer::start(quantum) {
                Ok(timer) => {
                    control.interrupters.iter().for_each(|interrupter| timer.watch(interrupter.clone()));
                    control.timer = Some(timer);
                }
                Err(cause) => self.finish_locked(&mut control, Some(Err(Error::NoThread(cause)))),
            }
        }
    }

    /// The time in nanoseconds from the start.
    fn now(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    /// The time that far from now, which is never `u64::MAX`.
    fn after(&self, wait: Duration) -> u64 {
        self.now().saturating_add(wait.as_nanos().try_into().unwrap_or(u64::MAX)).min(u64::MAX - 1)
    }

    fn set_alarm(&self, time: u64, name: Name, alarm: Alarm) {
        let mut control = lock(&self.control);
        control.alarms.insert((time, name, alarm));
        control.timeouts += usize::from(alarm == Alarm::Timeout);
        if self.next_alarm.fetch_min(time, Ordering::Relaxed) > time
            && self.sleepers.load(Ordering::Relaxed) > 0
        {
            self.work.notify_all();
        }
    }

    /// Takes an alarm off, unless it has gone off.
    fn clear_alarm(&self, control: &mut Control, key: (u64, Name, Alarm)) {
        control.timeouts -= usize::from(control.alarms.remove(&key) && key.2 == Alarm::Timeout);
        self.next_alarm.store(control.alarms.first().map_or(u64::MAX, |first| first.0), Ordering::Relaxed);
    }
}
