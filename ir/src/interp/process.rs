//! Processes, and a scheduler that runs them in turn on one thread. It shares nothing with the runtime's.
//!
//! The running process's frames are the interpreter's own, and its slots lie in the host's stack memory. At a
//! switch both move into its record. So a slot always has the same address when its process runs, and a clone
//! is a plain copy, with nothing to rebase.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use super::guest::{Event, Exception, Exit, TraceEntry};
use super::{Frame, Host, Interpreter, Stop};
use crate::{Error, FuncId, TrapCode, Type};

/// What a service has asked for, to take effect when `guest` code runs again. Each outranks those above it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Ask {
    Suspend(Wait),
    Throw(Exception),
    Halt(u64),
    Kill,
}

impl Ask {
    fn rank(self) -> u8 {
        match self {
            Ask::Suspend(_) => 0,
            Ask::Throw(_) => 1,
            Ask::Halt(_) => 2,
            Ask::Kill => 3,
        }
    }
}

/// What a suspended process waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// To reach the front of the queue.
    Turn,
    Wake,
    /// A wake, or else this time. `None` is later than any.
    WakeUntil(Option<Instant>),
    /// The end of the process with this name.
    End(u64),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Ending {
    Returned,
    Threw(Exception),
    Halted(u64),
    Killed,
}

impl Ending {
    /// What `springtail_join` and `springtail_call` give.
    pub fn status(self) -> u64 {
        match self {
            Ending::Returned => 0,
            Ending::Threw(_) => 1,
            Ending::Halted(_) => 2,
            Ending::Killed => 3,
        }
    }

    /// The `word` and the `ref` that are left, given the results if there are any.
    pub fn leavings(self, results: [u64; 2]) -> [u64; 2] {
        match self {
            Ending::Returned => results,
            Ending::Threw(Exception { code, value }) => [code, value],
            Ending::Halted(status) => [status, 0],
            Ending::Killed => [0, 0],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Running,
    Waiting(Wait),
    /// With its status.
    Ended(u64),
}

/// The frames of a process that is not running.
#[derive(Clone, Debug, Default)]
pub(super) struct Stowed<'m> {
    pub frames: Vec<Frame<'m>>,
    pub values: Vec<u64>,
    pub slots: Vec<u64>,
    /// The host's stack memory from its start, a word to each element.
    pub memory: Vec<u64>,
}

#[derive(Clone, Debug)]
pub(super) struct Process<'m> {
    pub state: State,
    entry: FuncId,
    is_started: bool,
    /// A `word` and a `ref`: its arguments until it starts, and what it leaves once it has ended.
    pub pair: [u64; 2],
    /// The `ref` of `springtail_local`.
    pub local: u64,
    pub stowed: Stowed<'m>,
    /// What the call that suspended it is to give, in place of what it returned, or else to throw.
    answer: Option<Result<u64, TrapCode>>,
    joiners: Vec<u64>,
    pub has_wake: bool,
    pub is_released: bool,
    /// How many callbacks pin it.
    pub callbacks: usize,
    pub slices: u64,
    pub stack_limit: u64,
    pub trace_depth: usize,
    pub trace: Option<Vec<TraceEntry>>,
}

impl Process<'_> {
    pub const DEFAULT_STACK_LIMIT: u64 = 1 << 30;
    const DEFAULT_TRACE_DEPTH: usize = 8;

    pub fn new(entry: FuncId, pair: [u64; 2]) -> Self {
        Process {
            state: State::Waiting(Wait::Turn),
            entry,
            is_started: false,
            pair,
            local: 0,
            stowed: Stowed::default(),
            answer: None,
            joiners: Vec::new(),
            has_wake: false,
            is_released: false,
            callbacks: 0,
            slices: 0,
            stack_limit: Self::DEFAULT_STACK_LIMIT,
            trace_depth: Self::DEFAULT_TRACE_DEPTH,
            trace: None,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Scheduler<'m> {
    /// By name. No name is used twice.
    pub processes: BTreeMap<u64, Process<'m>>,
    last_name: u64,
    /// The process whose frames are the interpreter's own.
    pub current: Option<u64>,
    /// It may also hold processes that have been killed since.
    queue: VecDeque<u64>,
    deadlines: BTreeSet<(Instant, u64)>,
}

impl<'m> Scheduler<'m> {
    fn process(&mut self, name: u64) -> &mut Process<'m> {
        self.processes.get_mut(&name).expect("a process that has not ended has a record")
    }

    /// Names a process, and has it wait if that is its state.
    pub fn add(&mut self, process: Process<'m>) -> u64 {
        self.last_name += 1;
        let state = process.state;
        self.processes.insert(self.last_name, process);
        if let State::Waiting(wait) = state {
            self.wait(self.last_name, wait);
        }
        self.last_name
    }

    pub fn add_clone(&mut self, name: u64) -> u64 {
        let copy = self.process(name).clone();
        self.add(Process { joiners: Vec::new(), is_released: false, slices: 0, ..copy })
    }

    fn wait(&mut self, name: u64, wait: Wait) {
        let process = self.process(name);
        process.state = State::Waiting(wait);
        // What it is to wait for may have come between the asking and now. It still gives up its turn.
        match wait {
            Wait::Wake | Wait::WakeUntil(_) if std::mem::take(&mut process.has_wake) => {
                self.release(name, None)
            }
            Wait::Turn => self.queue.push_back(name),
            Wait::WakeUntil(Some(deadline)) if deadline <= Instant::now() => self.release(name, Some(Ok(0))),
            Wait::WakeUntil(Some(deadline)) => _ = self.deadlines.insert((deadline, name)),
            Wait::Wake | Wait::WakeUntil(None) => {}
            Wait::End(other) => match self.state(other) {
                Some(State::Ended(status)) => self.release(name, Some(Ok(status))),
                Some(_) => self.process(other).joiners.push(name),
                None => self.release(name, Some(Err(TrapCode::BadProcess))),
            },
        }
    }

    /// Ends a wait, with what the call that began it is to give.
    fn release(&mut self, name: u64, answer: Option<Result<u64, TrapCode>>) {
        self.forget_deadline(name);
        self.process(name).answer = answer;
        self.wait(name, Wait::Turn);
    }

    fn forget_deadline(&mut self, name: u64) {
        if let State::Waiting(Wait::WakeUntil(Some(deadline))) = self.process(name).state {
            self.deadlines.remove(&(deadline, name));
        }
    }

    pub fn wake(&mut self, name: u64) {
        match self.process(name).state {
            State::Waiting(Wait::Wake | Wait::WakeUntil(_)) => self.release(name, None),
            _ => self.process(name).has_wake = true,
        }
    }

    pub fn end(&mut self, name: u64, ending: Ending, results: [u64; 2]) {
        self.forget_deadline(name);
        let process = self.process(name);
        (process.state, process.pair) = (State::Ended(ending.status()), ending.leavings(results));
        (process.stowed, process.local) = (Stowed::default(), 0);
        let is_released = process.is_released;
        for joiner in std::mem::take(&mut process.joiners) {
            if self.state(joiner) == Some(State::Waiting(Wait::End(name))) {
                self.release(joiner, Some(Ok(ending.status())));
            }
        }
        if is_released {
            self.processes.remove(&name);
        }
    }

    pub fn state(&self, name: u64) -> Option<State> {
        self.processes.get(&name).map(|process| process.state)
    }

    /// The next process to run, once there is one. `None` if there never will be.
    fn next(&mut self) -> Option<u64> {
        loop {
            while let Some(&(deadline, name)) = self.deadlines.first()
                && deadline <= Instant::now()
            {
                self.release(name, Some(Ok(0)));
            }
            match self.queue.pop_front() {
                Some(name) if self.state(name) == Some(State::Waiting(Wait::Turn)) => return Some(name),
                Some(_) => {}
                None => {
                    std::thread::sleep(self.deadlines.first()?.0.saturating_duration_since(Instant::now()))
                }
            }
        }
    }
}

impl<'m> Interpreter<'m> {
    pub(super) fn running(&mut self) -> &mut Process<'m> {
        self.scheduler.process(self.scheduler.current.expect("`guest` code runs in a process"))
    }

    pub(super) fn request(&mut self, ask: Ask) {
        if self.ask.is_none_or(|earlier| ask.rank() > earlier.rank()) {
            self.ask = Some(ask);
        }
    }

    /// Runs the `guest` function `id` on the arguments that are passing, as the first process, and leaves its
    /// results passing. The other processes end with it.
    pub(super) fn run_first_process(&mut self, host: &mut impl Host, id: FuncId) -> Result<(), Stop> {
        let first = self.scheduler.add(Process::new(id, [0; 2]));
        let outcome = self.schedule(host, first);
        self.forget_processes();
        outcome
    }

    pub(super) fn forget_processes(&mut self) {
        self.scheduler = Scheduler { last_name: self.scheduler.last_name, ..Scheduler::default() };
        (self.ask, self.process_stack_limit) = (None, Process::DEFAULT_STACK_LIMIT);
    }

    fn schedule(&mut self, host: &mut impl Host, first: u64) -> Result<(), Stop> {
        while let Some(name) = self.scheduler.next() {
            self.switch_to(host, name)?;
            if let Some(ending) = self.run_slice(host, name, name == first)? {
                if name == first {
                    return self.first_ending(ending);
                }
                let is_pair =
                    self.module.function_signature(self.running().entry).results == [Type::Word, Type::Ref];
                let results = self.passing.first_chunk().filter(|_| is_pair).copied().unwrap_or_default();
                self.suspended.clear();
                self.scheduler.current = None;
                self.scheduler.end(name, ending, results);
            }
            if let None | Some(State::Ended(_)) = self.scheduler.state(first) {
                return self.first_ending(Ending::Killed);
            }
        }
        Err(Stop::Deadlocked(Error::new("all processes are waiting, and nothing can wake them")))
    }

    /// Runs the current process until it waits, or ends as the result says.
    fn run_slice(&mut self, host: &mut impl Host, name: u64, is_first: bool) -> Result<Option<Ending>, Stop> {
        self.reductions = self.slice;
        let process = self.running();
        process.state = State::Running;
        process.slices += 1;
        let exit = if std::mem::replace(&mut process.is_started, true) {
            self.run_after_wait(host)?
        } else {
            let (entry, args) = (process.entry, std::mem::take(&mut process.pair));
            if !is_first {
                self.passing.clear();
                self.passing.extend(args);
            }
            self.run_new(host, entry)?
        };
        match exit {
            Exit::Ended(ending) => return Ok(Some(ending)),
            Exit::Suspended(wait) => self.scheduler.wait(name, wait),
        }
        Ok(None)
    }

    fn run_after_wait(&mut self, host: &mut impl Host) -> Result<Exit, Stop> {
        let answer = match self.running().answer.take().transpose() {
            Ok(answer) => answer,
            Err(code) => {
                let exception = self.trap_exception(code);
                return self.run_on(host, 0, Some(Event::Throw { exception, keeps_trace: false }));
            }
        };
        let frame = self.suspended.last().expect("a process that waits has a frame");
        if let (Some(answer), Some(result)) = (answer, frame.integer_result()) {
            self.values[frame.first_value + result.index()] = answer;
        }
        self.run_on(host, 0, None)
    }

    fn switch_to(&mut self, host: &mut impl Host, name: u64) -> Result<(), Error> {
        if self.scheduler.current == Some(name) {
            return Ok(());
        }
        let size = self.word.bytes();
        let bottom = host.stack().start.next_multiple_of(size.into());
        let addresses = (bottom..).step_by(size as usize);
        if self.scheduler.current.is_some() {
            let end = self.suspended.last().map_or(0, |frame| frame.memory_end);
            let used = addresses.clone().take_while(|&address| address < end);
            let memory = used.map(|address| host.load(address, size)).collect::<Result<_, _>>()?;
            let stowed = self.exchange(Stowed::default());
            self.running().stowed = Stowed { memory, ..stowed };
        }
        self.scheduler.current = Some(name);
        self.process_stack_limit = self.running().stack_limit;
        let stowed = std::mem::take(&mut self.running().stowed);
        addresses.zip(&stowed.memory).try_for_each(|(address, &bits)| host.store(address, size, bits))?;
        self.exchange(stowed);
        Ok(())
    }

    /// Makes `stowed`'s frames the interpreter's own, and gives those that were.
    pub(super) fn exchange(&mut self, mut stowed: Stowed<'m>) -> Stowed<'m> {
        std::mem::swap(&mut self.suspended, &mut stowed.frames);
        std::mem::swap(&mut self.values, &mut stowed.values);
        std::mem::swap(&mut self.slots, &mut stowed.slots);
        stowed
    }

    /// How the end of the first process, or of a call from the host, looks to the host.
    pub(super) fn first_ending(&mut self, ending: Ending) -> Result<(), Stop> {
        match ending {
            Ending::Returned => Ok(()),
            Ending::Threw(Exception { code, .. }) => {
                let code = self.scalar(Type::Word, code).bits() as i64;
                let what = TrapCode::from_exception_code(code)
                    .map_or(format!("code {code}"), |trap| format!("trap: {trap}"));
                let trace = self.running().trace.clone().unwrap_or_default();
                let error = Error::new(format!("uncaught exception: {what}{}", self.trace_lines(&trace)));
                Err(Stop::Threw(code, error.at_position(trace.first().and_then(|entry| entry.1))))
            }
            Ending::Halted(status) => {
                let status = self.scalar(Type::Word, status).bits() as i64;
                Err(Stop::Halted(status, Error::new(format!("halted with status {status}"))))
            }
            Ending::Killed => Err(Stop::Killed(Error::new("the process was killed"))),
        }
    }

    /// Runs the `guest` function `id` on the arguments that are passing, above the frames that there are, with
    /// its process pinned. Outside any process it has one of its own. `finish` sees the process at the end.
    pub(super) fn run_callback<T>(
        &mut self,
        host: &mut impl Host,
        id: FuncId,
        finish: impl FnOnce(&mut Self, Ending) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let is_alone = self.scheduler.current.is_none();
        if is_alone {
            let process =
                Process { state: State::Running, is_started: true, slices: 1, ..Process::new(id, [0; 2]) };
            (self.scheduler.current, self.reductions) = (Some(self.scheduler.add(process)), self.slice);
        }
        let floor = self.suspended.len();
        self.outer_asks.push(self.ask.take());
        self.running().callbacks += 1;
        let exit = match self.outer_asks.len() + self.nesting > Self::MAX_NESTING {
            true => Ok(Exit::Ended(Ending::Threw(self.trap_exception(TrapCode::StackOverflow)))),
            false => self.run_new(host, id),
        };
        self.running().callbacks -= 1;
        self.suspended.truncate(floor);
        self.ask = self.outer_asks.pop().flatten();
        let outcome = exit.and_then(|exit| {
            let Exit::Ended(ending) = exit else { unreachable!("a pinned process is never suspended") };
            if let Ending::Killed = ending {
                self.request(Ask::Kill);
            }
            finish(self, ending)
        });
        if is_alone {
            self.forget_processes();
        }
        outcome
    }
}
