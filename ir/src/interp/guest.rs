//! What `guest` code does beyond computing: it polls, throws, and acts on what its callees have asked for.
//!
//! `execute.rs` runs instructions until one of these [`Event`]s, and leaves the running frame among the
//! suspended ones. So all here works on that list alone, and it is all that a process must keep.

use std::fmt::Write;

use super::process::{Ask, Ending, Wait};
use super::{Frame, Host, Interpreter, Phase, Stop};
use crate::{Block, FuncId, Function, Op, SourcePos, TrapCode, Value};

/// The least that a compiled `guest` function that calls takes of its stack, besides its slots. The limit of a
/// process is held against no more, so whatever fits when compiled fits here.
const LEAST_FRAME: u64 = 16;

/// Why instructions have stopped running.
#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    /// The oldest frame has returned, and its results are passing.
    Returned,
    Throw {
        exception: Exception,
        keeps_trace: bool,
    },
    /// A throw has found no handler.
    Uncaught(Exception),
    /// There is no room for a frame of this function.
    Overflow(FuncId),
    /// A poll has used up the slice, or found an interrupt.
    Poll,
    /// A native callee has returned with something asked for.
    Asked,
}

/// The bits of an exception's code and value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Exception {
    pub code: u64,
    pub value: u64,
}

/// One frame of a trace.
pub(super) type TraceEntry = (FuncId, Option<SourcePos>);

/// Why a process, or a callback in it, no longer runs.
#[derive(Clone, Copy, Debug)]
pub(super) enum Exit {
    Ended(Ending),
    Suspended(Wait),
}

impl<'m> Interpreter<'m> {
    pub(super) fn trap_exception(&self, code: TrapCode) -> Exception {
        Exception { code: self.word_bits(code.exception_code()), value: 0 }
    }

    /// Counts a poll, and says whether it has more to do.
    #[inline]
    pub(super) fn poll(&mut self) -> bool {
        self.reductions = self.reductions.saturating_sub(1);
        self.reductions <= 0 || self.is_interrupted
    }

    /// Whether the edge `edge` of `frame`'s function has a poll.
    #[inline]
    pub(super) fn polls_on(&self, frame: &Frame, edge: usize) -> bool {
        frame.is_guest && self.poll_sites.get(&frame.id).is_some_and(|sites| sites.is_retreating[edge])
    }

    /// Suspends `frame` in this phase, for the sake of `event`.
    pub(super) fn pause(&mut self, frame: &Frame<'m>, phase: Phase, event: Event) -> Event {
        self.suspended.push(Frame { phase, ..*frame });
        event
    }

    /// Starts a function on the arguments that are passing, as the new `frame`.
    #[inline]
    pub(super) fn start(
        &mut self,
        host: &mut impl Host,
        frame: &mut Frame<'m>,
        id: FuncId,
        function: &'m Function,
    ) -> Result<Option<Event>, Stop> {
        match self.enter(host, id, function) {
            Ok(entered) => *frame = entered,
            Err(Stop::Exhausted(_)) if self.is_guest(id) => {
                self.has_run_short = true;
                return Ok(Some(Event::Overflow(id)));
            }
            Err(stop) => return Err(stop),
        }
        if !frame.is_guest {
            return Ok(None);
        }
        let slot_bytes = frame.memory_end.saturating_sub(host.stack().start);
        if slot_bytes + LEAST_FRAME * self.suspended.len() as u64 > self.process_stack_limit
            && !self.module.is_policy_function(id)
        {
            return Ok(Some(Event::Overflow(id)));
        }
        let has_event = !function.is_nopoll() && self.poll();
        Ok(has_event.then(|| self.pause(frame, Phase::Entering, Event::Poll)))
    }

    /// Runs a `guest` function on the arguments that are passing, above the frames that there are.
    pub(super) fn run_new(&mut self, host: &mut impl Host, id: FuncId) -> Result<Exit, Stop> {
        let (floor, function) = (self.suspended.len(), self.module.function(id).expect("it is defined"));
        let mut frame = Frame::blank(id, function);
        let event = match self.start(host, &mut frame, id, function)? {
            Some(event) => event,
            None => self.execute(host, frame, floor)?,
        };
        self.run_on(host, floor, Some(event))
    }

    /// Deals with `event`, if there is one, and runs the `guest` frames above `floor` for as long as they can.
    pub(super) fn run_on(
        &mut self,
        host: &mut impl Host,
        floor: usize,
        mut event: Option<Event>,
    ) -> Result<Exit, Stop> {
        loop {
            event = match event {
                None => Some(self.resume(host, floor)?),
                Some(Event::Returned) => return Ok(Exit::Ended(Ending::Returned)),
                Some(Event::Uncaught(exception)) => return Ok(Exit::Ended(Ending::Threw(exception))),
                Some(Event::Throw { exception, keeps_trace }) => {
                    self.throw(floor, exception, keeps_trace, None)
                }
                Some(Event::Overflow(id)) => {
                    self.throw(floor, self.trap_exception(TrapCode::StackOverflow), false, Some(id))
                }
                Some(Event::Poll) => {
                    if std::mem::take(&mut self.is_interrupted) {
                        host.interrupted(self)?;
                    }
                    if self.reductions <= 0 && self.running().callbacks == 0 {
                        self.request(Ask::Suspend(Wait::Turn));
                    }
                    Some(Event::Asked)
                }
                Some(Event::Asked) => match self.ask.take() {
                    None => None,
                    Some(Ask::Suspend(wait)) => return Ok(Exit::Suspended(wait)),
                    Some(Ask::Throw(exception)) => Some(Event::Throw { exception, keeps_trace: false }),
                    Some(Ask::Halt(status)) => return Ok(Exit::Ended(Ending::Halted(status))),
                    Some(Ask::Kill) => return Ok(Exit::Ended(Ending::Killed)),
                },
            };
        }
    }

    /// Goes on with the newest suspended frame.
    fn resume(&mut self, host: &mut impl Host, floor: usize) -> Result<Event, Stop> {
        let mut frame = self.suspended.pop().expect("an event leaves its frame suspended");
        match std::mem::replace(&mut frame.phase, Phase::Calling) {
            Phase::Entering | Phase::Before => {}
            Phase::Leaving(edge) => self.follow(host, &mut frame, edge.index())?,
            Phase::Calling | Phase::After => frame.at = Value::new(frame.at.index() + 1),
        }
        self.execute(host, frame, floor)
    }

    /// Drops frames down to the innermost handler above `floor`, and leaves its frame suspended there. Gives the
    /// event that follows, if any. `entering` is the function that was to get a frame, if that is what failed.
    fn throw(
        &mut self,
        floor: usize,
        exception: Exception,
        keeps_trace: bool,
        entering: Option<FuncId>,
    ) -> Option<Event> {
        let mut frames = self.suspended.iter().enumerate().skip(floor).rev();
        let catcher = frames.find_map(|(index, frame)| Some((index, frame.handler()?)));
        if !keeps_trace {
            self.running().trace = None;
        }
        let wants_trace =
            catcher.is_none_or(|(index, handler)| self.suspended[index].function.is_traced(handler));
        if wants_trace && self.running().trace.is_none() {
            let first = entering.map(|id| (id, self.module.function(id).and_then(Function::entry_position)));
            let depth = self.running().trace_depth;
            let module = self.module;
            let frames = self.suspended[floor..].iter().rev().map(|frame| (frame.id, frame.position()));
            let frames = frames.filter(|entry| !module.is_policy_function(entry.0));
            self.running().trace = Some(first.into_iter().chain(frames).take(depth).collect());
        }

        let Some((index, handler)) = catcher else { return Some(Event::Uncaught(exception)) };
        let mut frame = self.suspended[index];
        self.suspended.truncate(index);
        self.passing.clear();
        self.passing.extend([exception.code, exception.value]);
        self.arrive(&mut frame, handler);
        self.suspended.push(Frame { phase: Phase::Before, ..frame });
        let has_poll =
            self.poll_sites.get(&frame.id).is_some_and(|sites| sites.polls_at_start[handler.index()]);
        (has_poll && self.poll()).then_some(Event::Poll)
    }

    /// The lines that show a trace, each after a newline.
    pub(super) fn trace_lines(&self, trace: &[TraceEntry]) -> String {
        let mut text = String::new();
        for &(id, position) in trace {
            _ = write!(text, "\n  in @{}", self.module.name(id));
            if let Some(SourcePos { file, line, column }) = position {
                _ = write!(text, " at {}:{line}", self.module.files()[file.index()]);
                if column != 0 {
                    _ = write!(text, ":{column}");
                }
            }
        }
        text
    }
}

impl Frame<'_> {
    fn handler(&self) -> Option<Block> {
        let function = self.function;
        function.has_handlers().then(|| function.handler(function.block_of(self.at)?))?
    }

    fn position(&self) -> Option<SourcePos> {
        match self.phase {
            Phase::Entering => self.function.entry_position(),
            _ => self.function.position(self.at),
        }
    }

    /// The first integer result of the call that the frame has just made, if it has made one.
    pub(super) fn integer_result(&self) -> Option<Value> {
        let is_call = self.phase == Phase::After && matches!(self.function.inst(self.at).op, Op::Call(..));
        let mut results = self.function.results(self.at).iter();
        results.find(|&result| is_call && !self.ty(result).is_float())
    }
}
