//! The running process, as host code sees it.

use std::cell::RefMut;
use std::time::Duration;
use std::{fmt, ptr};

use super::fiber::Point;
use super::marks::Spacing;
use super::process::Record;
use super::thread::State;
use super::{Limits, Name, Outcome, Refusal, Scope, Stop, Trace, Words};

/// What host code wants done when it returns to guest code.
#[derive(Clone, Copy, Debug)]
pub(super) enum Ask {
    Stop(Stop),
    Throw { code: isize, value: usize },
}

impl Ask {
    fn rank(self) -> u8 {
        match self {
            Ask::Stop(Stop::Ended(Outcome::Killed)) => 3,
            Ask::Stop(Stop::Ended(_)) => 2,
            Ask::Throw { .. } => 1,
            Ask::Stop(_) => 0,
        }
    }
}

impl State {
    #[inline]
    pub fn ask(&self, ask: Ask) {
        if self.ask.get().is_none_or(|earlier| ask.rank() > earlier.rank()) {
            self.ask.set(Some(ask));
        }
        self.context.pending.set(1);
    }

    /// The record of the running process, with the place of the native call in progress.
    pub fn synced_record(&self) -> RefMut<'_, Record> {
        let mut record = self.record();
        if let Point::Running = record.fiber.point {
            record.fiber.take_from(&self.context);
        }
        record
    }

    /// Visits the `ref`s of the running process, and gives the number of frames that it visited.
    pub fn visit_refs(&self, scope: Scope, spacing: Spacing, visit: &mut impl FnMut(&mut usize)) -> usize {
        let (mut record, mut callers) = (self.synced_record(), self.callers.borrow_mut());
        let (mut own_ask, mut frames) = (self.ask.get(), record.visit_refs(scope, spacing, visit));
        for caller in callers.iter_mut().rev() {
            frames += caller.fiber.visit_refs(scope, spacing, visit);
        }
        for ask in callers.iter_mut().map(|caller| &mut caller.ask).chain([&mut own_ask]) {
            if let Some(Ask::Throw { value, .. }) = ask {
                visit(value);
            }
        }
        self.ask.set(own_ask);
        frames
    }

    /// Shows `look` the return addresses of the last exception's trace, if it was captured.
    pub fn with_trace<T>(&self, look: impl FnOnce(&[usize], usize) -> T) -> T {
        let record = self.record();
        look(if self.context.has_trace.get() { &record.trace } else { &[] }, record.limits.trace_depth)
    }

    pub fn last_trace(&self) -> Trace {
        // SAFETY: whoever made the process vouched for its code.
        self.with_trace(|addresses, depth| unsafe { Trace::new(addresses.iter().copied(), depth) })
    }
}

/// The process that has called this host code, or whose poll runs this interrupt hook.
///
/// A method that suspends, throws or ends it only *asks*, and returns. The request takes effect when the host code
/// returns to guest code, so the import must not be `nogc`. Of several, a kill comes before a halt, that before a
/// throw, and that before a suspension; among equals the first counts. To suspend a pinned process throws
/// [`Refusal::Pinned`] instead.
///
/// ```
/// use springtail::guest::{self, Current, Outcome};
///
/// extern "C" fn fail(code: isize) {
///     // SAFETY: null is a `ref`.
///     Current::with(|current| unsafe { current.throw(code, 0) });
/// }
///
/// let source = "
///     import fn c @fail(word)
///
///     fn guest @work(%code: word, %value: ref) -> word, ref {
///         call @fail(%code)
///         ret 0, 0
///     }";
/// # let mut jit = springtail::Jit::new(springtail::ir::text::parse(source, "work.sir")?, Default::default())?;
/// # jit.define_symbol("fail", fail as *const u8);
/// # jit.finalize()?;
/// # let work = jit.address(jit.module().lookup("work").unwrap()).unwrap();
///
/// // SAFETY: `work` is that function's address in a JIT that was given `fail`.
/// let ending = unsafe { guest::call(work, 3, 0) };
/// assert_eq!(ending.outcome, Outcome::Threw { code: 3, value: 0 });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[repr(transparent)]
pub struct Current(pub(super) State);

impl Current {
    /// Calls `work`, unless no process is running on this thread.
    #[inline]
    pub fn with<T>(work: impl FnOnce(&Current) -> T) -> Option<T> {
        State::with(|state| {
            let is_running = state.process.borrow().is_some();
            is_running.then(|| work(Current::of(state)))
        })?
    }

    #[inline]
    pub(super) fn of(state: &State) -> &Current {
        // SAFETY: the type is transparent.
        unsafe { &*ptr::from_ref(state).cast() }
    }

    #[inline]
    fn suspend(&self, stop: Stop) {
        if self.is_pinned() { self.refuse(Refusal::Pinned) } else { self.0.ask(Ask::Stop(stop)) }
    }

    /// Asks to stop with [`Stop::Yielded`].
    #[inline]
    pub fn yield_now(&self) {
        self.suspend(Stop::Yielded);
    }

    /// Asks to stop with [`Stop::Parked`].
    ///
    /// # Safety
    ///
    /// With a timeout, the host function's first result must be an `i32` if it has one, since the scheduler may
    /// replace it.
    pub unsafe fn park(&self, timeout: Option<Duration>) {
        self.suspend(Stop::Parked(timeout));
    }

    /// Asks to stop with [`Stop::Joining`].
    ///
    /// # Safety
    ///
    /// The host function's first result must be an `i32` if it has one, since the scheduler replaces it.
    pub unsafe fn join(&self, other: Name) {
        self.suspend(Stop::Joining(other));
    }

    /// Asks to throw.
    ///
    /// # Safety
    ///
    /// `value` must be a `ref` that the handlers can take.
    pub unsafe fn throw(&self, code: isize, value: usize) {
        self.0.ask(Ask::Throw { code, value });
    }

    /// Asks to throw one of the runtime's own exceptions.
    pub fn refuse(&self, refusal: Refusal) {
        self.0.refuse(refusal);
    }

    /// Asks to end the process, or the callback that it is in, and to run no handler.
    pub fn halt(&self, status: isize) {
        self.0.ask(Ask::Stop(Stop::Ended(Outcome::Halted { status })));
    }

    /// Asks to end the process, and every callback that it is in, and to run no handler.
    pub fn kill(&self) {
        self.0.ask(Ask::Stop(Stop::Ended(Outcome::Killed)));
    }

    /// Whether it is in a callback, and so cannot be suspended.
    #[inline]
    pub fn is_pinned(&self) -> bool {
        self.0.is_pinned.get()
    }

    /// The reductions left in this slice.
    pub fn reductions(&self) -> isize {
        self.0.context.reductions.get()
    }

    /// Takes reductions from this slice. If none are left, the next poll ends it, even if polls are not counted.
    pub fn charge(&self, reductions: usize) {
        let context = &self.0.context;
        context.reductions.set(context.reductions.get().saturating_sub_unsigned(reductions).max(0));
        if context.reductions.get() == 0 && !self.is_pinned() {
            context.spoil();
        }
    }

    /// The context words of its thread.
    pub fn words(&self) -> Words<'_> {
        self.0.context.words()
    }

    /// What its scheduler calls it.
    #[inline]
    pub fn name(&self) -> Name {
        self.0.record().name
    }

    /// Its local value: a `ref` that starts null, and is a root until the process ends.
    #[inline]
    pub fn local(&self) -> usize {
        self.0.record().local
    }

    /// Changes its [local value](Current::local).
    ///
    /// # Safety
    ///
    /// `value` must be a sound `ref`.
    #[inline]
    pub unsafe fn set_local(&self, value: usize) {
        self.0.record().local = value;
    }

    /// How many times it has been resumed.
    pub fn slices(&self) -> usize {
        self.0.record().slices
    }

    /// The size of its stacks in bytes.
    pub fn stack_size(&self) -> usize {
        self.0.callers_bytes() + self.0.record().fiber.stack.size()
    }

    /// Its limits.
    #[inline]
    pub fn limits(&self) -> Limits {
        self.0.record().limits
    }

    /// Changes its limits. A stack that is already larger stays, and cannot grow.
    pub fn set_limits(&self, limits: Limits) {
        self.0.record().limits = limits;
    }

    /// The trace of its last exception, which is empty unless a `traced` handler, or none, caught it.
    pub fn last_trace(&self) -> Trace {
        self.0.last_trace()
    }

    /// Its innermost guest frames, at most `depth` of them, through any callbacks. A stack that is in a `nogc` call
    /// shows none.
    pub fn backtrace(&self, depth: usize) -> Trace {
        let (record, callers) = (self.0.synced_record(), self.0.callers.borrow());
        let fibers = [&record.fiber].into_iter().chain(callers.iter().rev().map(|caller| &caller.fiber));
        let frames = fibers.flat_map(|fiber| fiber.frames());
        // SAFETY: code that a live frame returns to is loaded.
        unsafe { Trace::new(frames.map(|frame| frame.return_address), depth) }
    }

    /// As [`Process::visit_roots`](super::Process::visit_roots), through any callbacks, and with a value that host
    /// code has asked to throw. Arguments of the native calls in progress are not roots.
    ///
    /// # Safety
    ///
    /// The process goes on with what `visit` leaves there, which must be sound. None of its native calls in progress
    /// may be `nogc`.
    ///
    /// # Panics
    ///
    /// If `visit` uses the running process.
    pub unsafe fn visit_roots(&self, mut visit: impl FnMut(&mut usize)) {
        self.0.visit_refs(Scope::Inspect, Spacing::USUAL, &mut visit);
    }
}

impl fmt::Debug for Current {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Current").field("name", &self.name()).finish_non_exhaustive()
    }
}
