//! Attaching a thread, and running processes on it.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::{fmt, mem, ptr};

use super::callback::Caller;
use super::context::Context;
use super::current::Ask;
use super::fiber::Stress;
use super::stack::Stack;
use super::system::SignalStack;
use super::{Current, Error, Interrupter, Process, Stop, Words, World, linked, slow, stubs};

/// The reductions in a slice, unless the thread says otherwise.
pub(super) const DEFAULT_SLICE: usize = 4000;

/// Takes a process that has stopped, and gives the one to run next.
type Choose<'a> = dyn FnMut(Process, Stop) -> Option<Process> + 'a;
type Hook = Rc<dyn Fn(&Current)>;

thread_local! {
    /// Rust code never moves to another thread, since a service only asks for a switch.
    static ATTACHED: Cell<*const State> = const { Cell::new(ptr::null()) };
}

/// What an attached thread has besides its context. No `RefCell` stays borrowed while guest code runs.
pub(super) struct State {
    pub context: Arc<Context>,
    pub process: RefCell<Option<Process>>,
    /// What is to happen when the native call in progress returns.
    pub ask: Cell<Option<Ask>>,
    /// Set while [`Thread::run`] runs.
    pub choose: Cell<Option<*mut Choose<'static>>>,
    pub slice: Cell<isize>,
    /// Whether the running process is in a callback.
    pub is_pinned: Cell<bool>,
    pub is_stressed: Cell<bool>,
    /// The fibers that wait for callbacks, outermost first.
    pub callers: RefCell<Vec<Caller>>,
    /// The stack of the last callback.
    pub spare: Cell<Option<Stack>>,
    /// The lowest native stack address at which a callback may start.
    pub native_limit: OnceCell<usize>,
    pub hook: RefCell<Option<Hook>>,
    pub stress: RefCell<Stress>,
    pub world: OnceCell<World>,
    /// Whether that is stressed, and the native call after which its hook ran at the last safepoint, if any.
    pub stresses_collector: Cell<bool>,
    pub stressed_call: Cell<usize>,
}

impl State {
    /// Calls `work` if this thread is attached, and keeps its world from stopping meanwhile.
    #[inline]
    pub fn with<T>(work: impl FnOnce(&State) -> T) -> Option<T> {
        State::peek(|state| {
            let _inside = state.is_outside().then(|| state.inside());
            work(state)
        })
    }

    /// The same, though another thread may be visiting the roots of its process.
    #[inline]
    pub fn peek<T>(work: impl FnOnce(&State) -> T) -> Option<T> {
        // SAFETY: the `Thread` clears the pointer before it frees the state. Only host code further up this
        // thread's stack can drop it, since `work` is the runtime's own or runs with the `Thread` borrowed.
        unsafe { ATTACHED.get().as_ref() }.map(work)
    }
}

/// The calling thread, fit to run guest code until this is dropped.
///
/// ```
/// use std::collections::VecDeque;
///
/// use springtail::guest::{Outcome, Process, Stop, Thread};
///
/// let source = "
///     import fn c @springtail_yield()
///
///     fn guest @polite(%n: word, %value: ref) -> word, ref {
///         call @springtail_yield()
///         ret %n, %value
///     }";
/// # let mut jit = springtail::Jit::new(springtail::ir::text::parse(source, "polite.sir")?, Default::default())?;
/// # jit.finalize()?;
/// # let polite = jit.address(jit.module().lookup("polite").unwrap()).unwrap();
///
/// // SAFETY: `polite` is that function's address in a JIT that outlives the processes.
/// let [first, second] = [1, 2].map(|n| unsafe { Process::new(polite, n, 0) });
///
/// // A round-robin scheduler.
/// let (mut ready, mut results) = (VecDeque::from([second?]), Vec::new());
/// Thread::attach()?.run(first?, |process, stop| {
///     match stop {
///         Stop::Ended(Outcome::Returned { word, .. }) => results.push(word),
///         Stop::Ended(outcome) => eprintln!("{outcome}"),
///         _ => ready.push_back(process),
///     }
///     ready.pop_front()
/// });
/// assert_eq!(results, [1, 2]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Thread {
    state: Rc<State>,
    _signal_stack: SignalStack,
}

impl Thread {
    /// Attaches the calling thread. On Linux it gets an alternate signal stack, and every signal handler that the
    /// program has by now is set to use one. The first to attach checks for objects of [another release](Error::OtherRelease).
    pub fn attach() -> Result<Thread, Error> {
        if !ATTACHED.get().is_null() {
            return Err(Error::AlreadyAttached);
        }
        linked::check_once()?;
        let signal_stack = SignalStack::install().ok_or(Error::OutOfMemory)?;
        let state = Rc::new(State {
            context: Arc::new(Context::new()),
            process: RefCell::default(),
            ask: Cell::default(),
            choose: Cell::default(),
            slice: Cell::new(DEFAULT_SLICE as isize),
            is_pinned: Cell::default(),
            is_stressed: Cell::default(),
            callers: RefCell::default(),
            spare: Cell::default(),
            native_limit: OnceCell::new(),
            hook: RefCell::default(),
            stress: RefCell::default(),
            world: OnceCell::new(),
            stresses_collector: Cell::default(),
            stressed_call: Cell::default(),
        });
        state.context.state.set(Rc::as_ptr(&state).cast());
        ATTACHED.set(Rc::as_ptr(&state));
        Ok(Thread { state, _signal_stack: signal_stack })
    }

    pub(super) fn state(&self) -> &State {
        &self.state
    }

    /// Runs a process until it stops. One that has ended stops at once.
    pub fn resume(&mut self, process: Process) -> (Process, Stop) {
        let mut stopped = None;
        self.run(process, |process, stop| {
            stopped = Some((process, stop));
            None
        });
        stopped.expect("`run` returns only when told to")
    }

    /// Runs `first`. Whenever a process stops, `choose` takes it and gives the next to run, or `None` to return.
    ///
    /// This is quicker than a loop around [`resume`](Thread::resume), because it goes straight from one process to
    /// the next.
    pub fn run(&mut self, first: Process, mut choose: impl FnMut(Process, Stop) -> Option<Process>) {
        /// A panic of `choose` or of the hook unwinds straight to here.
        struct Finish<'a>(&'a State);
        impl Drop for Finish<'_> {
            fn drop(&mut self) {
                self.0.choose.set(None);
                self.0.ask.set(None);
                self.0.process.take();
            }
        }
        let state = &*self.state;
        assert!(state.process.borrow().is_none(), "`Thread::run` was called from guest code");
        let _finish = Finish(state);
        // SAFETY: only the lifetime changes, and `Finish` takes the pointer back before it ends.
        state
            .choose
            .set(Some(unsafe { mem::transmute::<*mut Choose<'_>, *mut Choose<'static>>(&mut choose) }));
        state.begin_slice(first);
        // SAFETY: the context is this thread's, and whoever made the process vouched for its code.
        unsafe { stubs::enter(&state.context, slow::enter) };
    }

    /// Sets the reductions that each slice starts with. The default is 4,000.
    pub fn set_slice(&self, reductions: usize) {
        self.state.slice.set(reductions.clamp(1, isize::MAX as usize) as isize);
    }

    /// Moves the running stack at every check, and poisons the old one. This is for tests.
    pub fn set_stress_stack(&self, is_on: bool) {
        self.state.is_stressed.set(is_on);
    }

    /// Sets what [`Interrupter::interrupt`] runs. The hook is like a host function that the poll calls: it may
    /// visit roots, throw, halt or ask for a switch.
    pub fn set_interrupt_hook(&self, hook: impl Fn(&Current) + 'static) {
        self.state.hook.replace(Some(Rc::new(hook)));
    }

    /// A handle by which any thread can interrupt this one.
    pub fn interrupter(&self) -> Interrupter {
        Interrupter(self.state.context.clone())
    }

    /// Its context words.
    pub fn words(&self) -> Words<'_> {
        self.state.context.words()
    }

    /// The reductions that the last slice left.
    pub fn reductions(&self) -> isize {
        self.state.context.reductions.get()
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // Only a callback from outside any process leaves the `Thread` free to be dropped under guest code.
        if self.state.is_pinned.get() {
            super::fatal("a thread was detached while it ran guest code");
        }
        self.state.leave_world();
        ATTACHED.set(ptr::null());
    }
}

impl fmt::Debug for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Thread").finish_non_exhaustive()
    }
}
