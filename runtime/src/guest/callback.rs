//! Calls from native code into guest code.
//!
//! A callback is a new fiber of the running process. The fiber that made the native call waits in a list, so its
//! stack stays where it is, and no walk ever has to cross a native frame.

use std::{hint, mem, ptr};

use super::current::Ask;
use super::fiber::{Fiber, Point};
use super::stack::Stack;
use super::thread::State;
use super::{Ending, Error, Outcome, Process, Refusal, Stop, Thread, Trace, fatal, slow, stubs, system};

/// The native stack that must be left for a callback to start, unless that is over a quarter of the whole.
const NATIVE_MARGIN: usize = 256 << 10;
const LARGEST_SPARE: usize = 1 << 20;

/// A fiber that waits for a callback.
pub(super) struct Caller {
    pub fiber: Fiber,
    /// What its native call had asked for.
    pub ask: Option<Ask>,
    /// The size of its stack and of those before it.
    bytes: usize,
}

/// Runs `entry(word, value)` to its end, as a part of the running process, which is pinned meanwhile.
///
/// With no running process it makes one, and attaches the thread for the time being if it must. That process has no
/// scheduler. If the native stack or memory runs short, the outcome is an exception with the [`Refusal`]'s code.
/// If attaching finds an object of [another release](Error::OtherRelease), it aborts with that message.
///
/// # Safety
///
/// As for [`Process::new`].
pub unsafe fn call(entry: *const u8, word: usize, value: usize) -> Ending {
    let mut trace = Trace::default();
    // SAFETY: the caller vouches for the function.
    let outcome = unsafe { call_then(entry, word, value, |state| trace = state.last_trace()) };
    Ending { outcome, trace }
}

/// [`call`], which shows the state to `on_throw` if guest code throws.
pub(super) unsafe fn call_then(
    entry: *const u8,
    word: usize,
    value: usize,
    on_throw: impl FnOnce(&State),
) -> Outcome {
    let attached = State::with(|_| ()).is_none().then(Thread::attach);
    if let Some(Err(Error::OtherRelease(message))) = &attached {
        fatal(message);
    }
    let result = State::with(|state| {
        let is_alone = state.process.borrow().is_none();
        if is_alone {
            state.begin_slice(Process::of(Fiber::new(Stack::default(), Point::Ended(Outcome::Killed)))?);
        }
        let result = state.call_back(Point::Start { entry: entry as usize, word, value });
        if let Ok(Outcome::Threw { .. }) = result {
            on_throw(state);
        }
        if is_alone {
            state.ask.set(None);
            state.process.take();
        }
        result
    });
    result
        .unwrap_or(Err(Refusal::OutOfMemory))
        .unwrap_or_else(|refusal| Outcome::Threw { code: refusal.code(), value: 0 })
}

impl State {
    fn call_back(&self, start: Point) -> Result<Outcome, Refusal> {
        let context = &*self.context;
        let mut record = self.synced_record();
        let bytes = self.callers_bytes() + record.fiber.stack.size();
        let most = record.limits.stack_bytes.saturating_sub(bytes);
        let stack = self.spare.take().filter(|spare| spare.size() <= most).or_else(Stack::first);
        let stack = stack.ok_or(Refusal::OutOfMemory)?;
        if stack.size() > most || self.is_native_stack_short() {
            context.has_trace.set(false);
            return Err(Refusal::StackOverflow);
        }
        let fiber = mem::replace(&mut record.fiber, Fiber::new(stack, start));
        drop(record);
        self.callers.borrow_mut().push(Caller { fiber, ask: self.ask.take(), bytes });
        let (host_frame, was_pinned) = (context.native_stack.get(), self.is_pinned.replace(true));

        // SAFETY: the context is this thread's, and the caller of `call` vouched for the code.
        unsafe { enter_for_good(self) };

        context.native_stack.set(host_frame);
        self.is_pinned.set(was_pinned);
        let caller = self.callers.borrow_mut().pop().expect("it was pushed above");
        let mut record = self.record();
        let Point::Ended(outcome) = mem::replace(&mut record.fiber, caller.fiber).point else {
            unreachable!("a callback cannot be suspended")
        };
        self.show(&record.fiber);
        // A kill is not for the native code to overrule.
        let kill = (outcome == Outcome::Killed).then_some(Ask::Stop(Stop::Ended(outcome)));
        caller.ask.into_iter().chain(kill).for_each(|ask| self.ask(ask));
        Ok(outcome)
    }

    fn is_native_stack_short(&self) -> bool {
        let limit = *self.native_limit.get_or_init(|| {
            system::native_stack().map_or(0, |stack| stack.start + NATIVE_MARGIN.min(stack.len() / 4))
        });
        // An address far below the limit is on some other stack, whose size is not known.
        limit.wrapping_sub(ptr::from_ref(hint::black_box(&limit)).addr()) <= NATIVE_MARGIN
    }

    /// The size of the running process's stacks, but for the running one.
    pub fn callers_bytes(&self) -> usize {
        self.callers.borrow().last().map_or(0, |caller| caller.bytes)
    }

    pub fn keep_spare(&self, stack: Stack) {
        if self.is_stressed.get() {
            self.stress.borrow_mut().watched = None;
        } else if stack.size() <= LARGEST_SPARE {
            self.spare.set(Some(stack));
        }
    }
}

/// Enters guest code. A panic of the hook would leave the callers in disorder, so here it aborts.
unsafe extern "C" fn enter_for_good(state: &State) {
    // SAFETY: the caller vouches for the running fiber.
    unsafe { stubs::enter(&state.context, slow::enter) }
}
