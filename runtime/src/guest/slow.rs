//! The slow paths: what the stubs call on the native stack.
//!
//! Each takes the running fiber over from the context, deals with what brought it here, and ends in
//! [`State::go_on`], which hands some fiber back to the context and names the routine that resumes it.

use std::cell::RefMut;
use std::mem;
use std::sync::atomic::Ordering;

use springtail_abi::GuestState;
use springtail_abi::context::{SPOILED, WANTS_RUNTIME};

use super::context::{Context, PREEMPT, RUN_HOOK};
use super::current::Ask;
use super::fiber::{self, Point};
use super::process::Record;
use super::stack::NO_HANDLER;
use super::stubs::{self, ARGUMENTS, RESULTS, Routine, SlowPath, Wait, stub_convention};
use super::thread::State;
use super::{Current, Outcome, Process, Refusal, Stop};

#[repr(C)]
pub(super) struct Paths {
    pub poll: SlowPath,
    pub check: SlowPath,
    pub after_call: SlowPath,
    pub throw: SlowPath,
    pub returned: SlowPath,
    pub stopped: Wait,
}

pub(super) const PATHS: Paths = Paths { poll, check, after_call, throw, returned, stopped };

#[inline]
fn state(context: &Context) -> &State {
    // SAFETY: a stub passes the context of an attached thread.
    unsafe { &*context.state.get().cast() }
}

stub_convention! {
    /// What `enter` calls first.
    pub(super) fn enter(context: &Context) -> Routine {
        state(context).go_on(None)
    }
}

stub_convention! {
    fn poll(context: &Context) -> Routine {
        let state = state(context);
        let safepoint = state.save(true);
        state.reach_safepoint(true);
        let requests = context.take_requests(PREEMPT | RUN_HOOK);
        // A pinned process cannot stop yet, and its slice stays over until it can.
        if requests & PREEMPT != 0 || context.reductions.get() < 0 {
            context.reductions.set(0);
        }
        if let Some(hook) = (requests & RUN_HOOK != 0).then(|| state.hook.borrow().clone()).flatten() {
            hook(Current::of(state));
        }
        state.make_room(&safepoint);
        let is_over = context.reductions.get() <= 0 && !state.is_pinned.get();
        state.obey(state.ask.take().or(is_over.then_some(Ask::Stop(Stop::Preempted))))
    }
}

stub_convention! {
    fn check(context: &Context) -> Routine {
        let state = state(context);
        let safepoint = state.save(false);
        if safepoint.needed == 0 {
            state.reach_safepoint(false);
        }
        state.make_room(&safepoint);
        state.obey(state.ask.take())
    }
}

stub_convention! {
    fn after_call(context: &Context) -> Routine {
        let state = state(context);
        let mut record = state.record();
        record.fiber.take_from(context);
        record.fiber.point = Point::AfterCall {
            integers: RESULTS.map(|number| context.registers[number].get()),
            floats: std::array::from_fn(|number| context.floats[number].get()),
        };
        let safepoint = state.is_stressed.get().then(|| record.fiber.innermost());
        drop(record);
        state.reach_safepoint(false);
        if let Some(safepoint) = &safepoint {
            state.make_room(safepoint);
        }
        state.obey(state.ask.take())
    }
}

stub_convention! {
    fn throw(context: &Context) -> Routine {
        let (state, [code, value]) = (state(context), ARGUMENTS.map(|number| context.registers[number].get()));
        let mut record = state.record();
        record.fiber.take_from(context);
        record.fiber.point = Point::Throw { code: code as isize, value };
        drop(record);
        state.go_on(None)
    }
}

stub_convention! {
    fn returned(context: &Context) -> Routine {
        let [word, value] = RESULTS.map(|number| context.registers[number].get());
        state(context).go_on(Some(Stop::Ended(Outcome::Returned { word, value })))
    }
}

stub_convention! {
    /// A `blocking` call has returned while another thread stops the world.
    fn stopped(context: &Context) {
        state(context).wait_for_world();
    }
}

impl State {
    /// The record of the running process.
    #[inline]
    pub fn record(&self) -> RefMut<'_, Record> {
        RefMut::map(self.process.borrow_mut(), |process| {
            process.as_mut().expect("a process is running").record_mut()
        })
    }

    fn save(&self, is_poll: bool) -> GuestState {
        let fiber = &mut self.record().fiber;
        fiber.take_from(&self.context);
        let safepoint = fiber.innermost();
        fiber.save_registers(&self.context, &safepoint, !is_poll && safepoint.needed == 0);
        safepoint
    }

    /// Grows the stack if the function at `safepoint` needs that, or else asks to throw.
    fn make_room(&self, safepoint: &GuestState) {
        let Record { fiber, limits, .. } = &mut *self.record();
        let most = limits.stack_bytes.saturating_sub(self.callers_bytes());
        let result = match self.is_stressed.get() {
            true => self.stress.borrow_mut().move_stack(fiber, safepoint, most),
            false => fiber.grow(safepoint, most),
        };
        if let Err(refusal) = result {
            self.refuse(refusal);
        }
    }

    pub fn refuse(&self, refusal: Refusal) {
        self.ask(Ask::Throw { code: refusal.code(), value: 0 });
    }

    #[inline(always)]
    fn obey(&self, ask: Option<Ask>) -> Routine {
        self.go_on(match ask {
            None => None,
            Some(Ask::Stop(stop)) => Some(stop),
            Some(Ask::Throw { code, value }) => {
                self.context.has_trace.set(false);
                self.record().fiber.point = Point::Throw { code, value };
                None
            }
        })
    }

    /// Stops the running fiber if there is a `stop`, and then resumes whichever is to run.
    #[inline(always)]
    fn go_on(&self, mut stop: Option<Stop>) -> Routine {
        loop {
            if stop.is_some_and(|stop| !self.switch(stop)) {
                return stubs::leave;
            }
            match self.load() {
                Ok(routine) => return routine,
                Err(outcome) => stop = Some(Stop::Ended(outcome)),
            }
        }
    }

    /// Gives the running process to the scheduler. False if it gives none back, or if a callback has ended.
    #[inline(always)]
    fn switch(&self, stop: Stop) -> bool {
        if let Stop::Ended(outcome) = stop {
            self.end_fiber(outcome);
            if self.is_pinned.get() {
                return false;
            }
        }
        let mut process = self.process.take().expect("a process is running");
        process.record_mut().has_trace = self.context.has_trace.get();
        if self.is_stressed.get() {
            self.stress.borrow_mut().watched = None;
        } else if process.is_oversized() {
            process.consider_shrinking();
        }
        let choose = self.choose.get().expect("a process that is not pinned is in `Thread::run`");
        // SAFETY: `Thread::run` keeps the closure alive, and only a pinned process can run within it.
        let Some(next) = (unsafe { (*choose)(process, stop) }) else { return false };
        self.begin_slice(next);
        true
    }

    fn end_fiber(&self, outcome: Outcome) {
        self.ask.set(None);
        let stack = self.record().fiber.end(outcome);
        if self.is_pinned.get() {
            self.keep_spare(stack);
        }
    }

    #[inline(always)]
    pub fn begin_slice(&self, mut process: Process) {
        let (context, record) = (&*self.context, process.record_mut());
        record.slices += 1;
        context.has_trace.set(record.has_trace);
        context.reductions.set(self.slice.get());
        context.slices.store(context.slices.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
        // Such a request was meant for an earlier slice.
        context.take_requests(PREEMPT);
        self.process.replace(Some(process));
    }

    /// Makes the context agree with the running fiber, and with what is asked.
    #[inline(always)]
    pub fn show(&self, fiber: &fiber::Fiber) {
        let (context, is_stressed) = (&*self.context, self.is_stressed.get());
        context.guest_sp.set(fiber.sp);
        context.handler.set(fiber.handler);
        context.stack_top.set(fiber.stack.top());
        context.pending.set(usize::from(is_stressed | self.stresses_collector.get()));
        context.set_limits(if is_stressed { SPOILED } else { fiber.stack.limit() });
        if context.reductions.get() <= 0 && !self.is_pinned.get() {
            context.spoil();
        }
    }

    /// Hands the running fiber to the context, unless it has ended or nothing catches what it throws.
    #[inline(always)]
    fn load(&self) -> Result<Routine, Outcome> {
        let (context, record) = (&*self.context, &mut *self.record());
        let set_arguments = |words: [usize; 2]| {
            ARGUMENTS.into_iter().zip(words).for_each(|(number, word)| context.registers[number].set(word));
        };
        let routine: Routine = match record.fiber.point {
            Point::AfterCall { integers, floats } => {
                RESULTS
                    .into_iter()
                    .zip(integers)
                    .for_each(|(number, word)| context.registers[number].set(word));
                context.floats.iter().zip(floats).for_each(|(cell, bits)| cell.set(bits));
                stubs::resume_results
            }
            Point::Check { integers, floats, ref mut words, .. } => {
                fiber::load_registers(context, integers, floats, &mem::take(words));
                stubs::resume_all
            }
            Point::Start { entry, word, value } => {
                context.entry.set(entry);
                set_arguments([word, value]);
                stubs::start
            }
            Point::Throw { code, value } => {
                if !unwind(context, record) {
                    return Err(Outcome::Threw { code, value });
                }
                set_arguments([code as usize, value]);
                stubs::resume_handler
            }
            Point::Ended(outcome) => return Err(outcome),
            Point::Running => unreachable!("a fiber is resumed only once it has stopped"),
        };
        // The point owns nothing by now.
        mem::forget(mem::replace(&mut record.fiber.point, Point::Running));
        record.fiber.stack.link(context.native_stack.get());
        self.show(&record.fiber);
        Ok(routine)
    }
}

/// Captures a trace if the innermost handler wants one, and points the fiber at its record. False if there is none.
#[inline(never)]
fn unwind(context: &Context, record: &mut Record) -> bool {
    let fiber = &mut record.fiber;
    if fiber.handler & WANTS_RUNTIME != 0 && !context.has_trace.replace(true) {
        record.trace =
            fiber.frames().take(record.limits.trace_depth).map(|frame| frame.return_address).collect();
    }
    fiber.sp = fiber.stack.top().wrapping_add(fiber.handler & !WANTS_RUNTIME);
    fiber.handler != NO_HANDLER
}
