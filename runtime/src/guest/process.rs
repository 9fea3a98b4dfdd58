//! A process that is not running.

use std::fmt;
use std::ops::Range;
use std::ptr::NonNull;

use super::fiber::{Fiber, Point};
use super::marks::Spacing;
use super::pool::Pool;
use super::stack::Stack;
use super::{Ending, Outcome, Refusal, Scope, Trace};

/// The word by which guest code knows a process. Its scheduler chooses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Name(pub usize);

/// What a process hands down to those that it spawns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The most bytes that its stacks may grow to, those of its callbacks included. The default is 1 GiB.
    pub stack_bytes: usize,
    /// The most frames in the trace of an exception. The default is 8.
    pub trace_depth: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { stack_bytes: 1 << 30, trace_depth: 8 }
    }
}

#[derive(Debug)]
pub(super) struct Record {
    pub fiber: Fiber,
    pub name: Name,
    /// The `ref` of `springtail_local`.
    pub local: usize,
    pub slices: usize,
    pub limits: Limits,
    /// The return addresses of the last trace captured.
    pub trace: Box<[usize]>,
    /// While the process runs, the context has this.
    pub has_trace: bool,
    /// How often its stack has shrunk unasked, and how often it has since stopped with a stack too large.
    shrinks: u8,
    oversized_stops: u32,
}

impl Record {
    /// Visits the `ref`s of its innermost fiber and its local value, and gives the number of frames that it visited.
    pub fn visit_refs(
        &mut self,
        scope: Scope,
        spacing: Spacing,
        visit: &mut impl FnMut(&mut usize),
    ) -> usize {
        if let Point::Ended(_) = self.fiber.point {
            self.local = 0;
        } else if self.local != 0 {
            visit(&mut self.local);
        }
        self.fiber.visit_refs(scope, spacing, visit)
    }
}

/// A guest function with a stack of its own: not yet started, suspended, or ended. Dropping it frees the stack and
/// runs no handler.
///
/// ```
/// use springtail::guest::{Outcome, Process, Stop, Thread};
///
/// let source = "
///     import fn c @springtail_yield()
///
///     fn guest @pause(%n: word, %value: ref) -> word, ref {
///         call @springtail_yield()
///         ret %n, %value
///     }";
/// # let mut jit = springtail::Jit::new(springtail::ir::text::parse(source, "pause.sir")?, Default::default())?;
/// # jit.finalize()?;
/// # let pause = jit.address(jit.module().lookup("pause").unwrap()).unwrap();
///
/// let mut thread = Thread::attach()?;
/// // SAFETY: `pause` is that function's address in a JIT that outlives the processes.
/// let (paused, stop) = thread.resume(unsafe { Process::new(pause, 7, 0) }?);
/// assert_eq!(stop, Stop::Yielded);
/// assert_eq!(paused.backtrace(1).frames()[0].function_name(), "pause");
///
/// // It is a continuation, which clones can resume many times.
/// for _ in 0..2 {
///     let (_, stop) = thread.resume(paused.try_clone()?);
///     assert_eq!(stop, Stop::Ended(Outcome::Returned { word: 7, value: 0 }));
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Process(NonNull<Record>);

// SAFETY: it owns its record and stack, and guest code keeps nothing of a thread across a safepoint.
unsafe impl Send for Process {}

impl Process {
    /// A process that will call `entry(word, value)`.
    ///
    /// # Safety
    ///
    /// `entry` must be a `fn guest(word, ref) -> word, ref` that is sound to run with these arguments, on any thread
    /// that the process or a clone of it is resumed on. All the code that it runs must stay loaded for as long as
    /// they are used for anything but being dropped, and must pin the same number of words. The code must be sound
    /// with whatever the host puts in a thread's [`Words`](super::Words), so leave the bundled heap's alone.
    #[inline]
    pub unsafe fn new(entry: *const u8, word: usize, value: usize) -> Result<Process, Refusal> {
        let stack = Stack::first().ok_or(Refusal::OutOfMemory)?;
        Process::of(Fiber::new(stack, Point::Start { entry: entry as usize, word, value }))
    }

    #[inline]
    pub(super) fn of(fiber: Fiber) -> Result<Process, Refusal> {
        let block = NonNull::with_exposed_provenance(Pool::Records.allocate().ok_or(Refusal::OutOfMemory)?);
        let record = Record {
            fiber,
            name: Name::default(),
            local: 0,
            slices: 0,
            limits: Limits::default(),
            trace: Box::default(),
            has_trace: false,
            shrinks: 0,
            oversized_stops: 0,
        };
        // SAFETY: the block is new, and has the size and alignment of a record.
        unsafe { block.write(record) };
        Ok(Process(block))
    }

    #[inline]
    pub(super) fn record(&self) -> &Record {
        // SAFETY: it owns the record.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(super) fn record_mut(&mut self) -> &mut Record {
        // SAFETY: it owns the record.
        unsafe { self.0.as_mut() }
    }

    /// A copy that goes on from the same point, with the same name, limits and local value, and no slices. Objects
    /// that the two refer to are shared.
    pub fn try_clone(&self) -> Result<Process, Refusal> {
        let Record { fiber, name, local, limits, trace, has_trace, .. } = self.record();
        let mut copy = Process::of(fiber.try_clone(limits.stack_bytes).ok_or(Refusal::OutOfMemory)?)?;
        let record = copy.record_mut();
        record.local = *local;
        (record.name, record.limits, record.trace, record.has_trace) =
            (*name, *limits, trace.clone(), *has_trace);
        Ok(copy)
    }

    /// What `springtail_self` gives it. It starts as 0.
    #[inline]
    pub fn name(&self) -> Name {
        self.record().name
    }

    /// Changes its [name](Process::name).
    #[inline]
    pub fn set_name(&mut self, name: Name) {
        self.record_mut().name = name;
    }

    /// Its limits.
    pub fn limits(&self) -> Limits {
        self.record().limits
    }

    /// Changes its limits. A stack that is already larger stays, and cannot grow.
    #[inline]
    pub fn set_limits(&mut self, limits: Limits) {
        self.record_mut().limits = limits;
    }

    /// How many times it has been resumed.
    pub fn slices(&self) -> usize {
        self.record().slices
    }

    /// The size of its stack in bytes, which is 0 once it has ended.
    pub fn stack_size(&self) -> usize {
        self.record().fiber.stack.size()
    }

    /// The addresses of its stack, until it is next resumed or shrunk.
    pub fn stack(&self) -> Range<usize> {
        let stack = &self.record().fiber.stack;
        stack.top() - stack.size()..stack.top()
    }

    /// Whether three quarters of its stack are idle.
    #[inline]
    pub fn is_oversized(&self) -> bool {
        self.record().fiber.is_oversized()
    }

    /// Gives back the idle part of its stack now. The runtime does that itself when a process stops with an
    /// [oversized](Process::is_oversized) stack, but ever less often, so that it does not fight one which keeps
    /// growing again.
    pub fn shrink(&mut self) {
        if self.is_oversized() {
            let Record { fiber, limits, .. } = self.record_mut();
            fiber.shrink(limits.stack_bytes);
        }
    }

    /// Shrinks at the first oversized stop, then at the second after that, the fourth, and so on.
    #[cold]
    pub(super) fn consider_shrinking(&mut self) {
        let record = self.record_mut();
        record.oversized_stops += 1;
        if record.oversized_stops >= 1 << record.shrinks {
            (record.oversized_stops, record.shrinks) = (0, (record.shrinks + 1).min(12));
            self.shrink();
        }
    }

    /// Replaces the result of the native call that asked it to wait, as for `springtail_park_for` and
    /// `springtail_join`.
    ///
    /// # Safety
    ///
    /// If the process stopped after a native call, the first result of that must be an `i32`, if it has one.
    #[inline]
    pub unsafe fn set_result(&mut self, result: i32) {
        self.record_mut().fiber.set_result(result as u32 as usize);
    }

    /// Makes it throw where it stands when it is resumed. It does nothing if the process has ended.
    ///
    /// # Safety
    ///
    /// `value` must be a `ref` that its handlers can take.
    pub unsafe fn throw(&mut self, code: isize, value: usize) {
        if self.outcome().is_none() {
            let record = self.record_mut();
            (record.fiber.point, record.has_trace) = (Point::Throw { code, value }, false);
        }
    }

    /// Ends it, unless it has ended, and frees its stack. No handler runs.
    pub fn kill(&mut self) {
        if self.outcome().is_none() {
            self.record_mut().fiber.end(Outcome::Killed);
        }
    }

    /// How it ended, if it has.
    #[inline]
    pub fn outcome(&self) -> Option<Outcome> {
        if let Point::Ended(outcome) = self.record().fiber.point { Some(outcome) } else { None }
    }

    /// How and where it ended, if it has.
    pub fn ending(&self) -> Option<Ending> {
        let outcome = self.outcome()?;
        let trace: &[usize] = if let Outcome::Threw { .. } = outcome { &self.record().trace } else { &[] };
        // SAFETY: whoever made the process vouched for its code.
        let trace = unsafe { Trace::new(trace.iter().copied(), self.record().limits.trace_depth) };
        Some(Ending { outcome, trace })
    }

    /// Its innermost frames, at most `depth` of them.
    pub fn backtrace(&self, depth: usize) -> Trace {
        // SAFETY: whoever made the process vouched for its code.
        unsafe { Trace::new(self.record().fiber.frames().map(|frame| frame.return_address), depth) }
    }

    /// Visits each place where it holds a live `ref`: in frames, registers and overflow arguments, its local value, and
    /// its argument, exception or result. One `ref` may be in several.
    ///
    /// # Safety
    ///
    /// The process goes on with what `visit` leaves there, which must be sound.
    pub unsafe fn visit_roots(&mut self, mut visit: impl FnMut(&mut usize)) {
        self.record_mut().visit_refs(Scope::Inspect, Spacing::USUAL, &mut visit);
    }
}

impl Drop for Process {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it owns the record, which came from that pool.
        unsafe {
            self.0.drop_in_place();
            Pool::Records.free(self.0.as_ptr() as usize);
        }
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Process");
        fields.field("name", &self.name()).field("stack_size", &self.stack_size());
        fields.field("outcome", &self.outcome()).finish_non_exhaustive()
    }
}
