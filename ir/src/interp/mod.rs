//! The reference interpreter: the meaning of the IR, against which compiled code is tested.
//!
//! It runs a [`Function`] as it stands, with no translation. Each frame has one `u64` for each of the
//! function's values, on a stack of the interpreter's own, so recursion is bounded by a limit and not by
//! the native stack, and a tail call reuses its frame's place. This file keeps the frames, `execute.rs`
//! runs the instructions, and `arithmetic.rs` defines the pure ones. For `guest` code, `guest.rs` polls and
//! throws, `process.rs` schedules, and `services.rs` stands in for the runtime. `policy.rs` runs a
//! module's policy, and `heap.rs` stands in for the bundled collector. All else is behind a [`Host`].

mod arithmetic;
mod c_types;
mod execute;
mod guest;
mod heap;
mod host;
mod policy;
mod process;
mod roots;
mod services;
mod stop;

use std::collections::HashMap;
use std::ops::Range;

use crate::polls::PollSites;
pub use crate::service::Service;
use crate::{
    Block, CallConv, ContextWord, DataModel, Edge, Error, FuncId, Function, Module, Scalar, Symbol, Type,
    Value, WordSize,
};
use arithmetic::Width;
pub use host::Host;
use process::{Ask, Process, Scheduler};
pub use stop::Stop;

/// Runs the functions of a module, with either word size.
#[derive(Debug)]
pub struct Interpreter<'m> {
    module: &'m Module,
    word: WordSize,
    model: DataModel,
    /// The frames that wait for a call, oldest first. The running frame is not among them.
    suspended: Vec<Frame<'m>>,
    /// The values of all frames.
    values: Vec<u64>,
    /// The addresses of the stack slots of all frames.
    slots: Vec<u64>,
    /// Arguments or results on their way to another block or frame.
    passing: Vec<u64>,
    /// Spare vectors for the arguments and results of foreign calls.
    spare_scalars: Vec<Vec<Scalar>>,
    live_refs: HashMap<FuncId, roots::LiveRefs>,
    nesting: usize,
    stack_limit: usize,
    steps_left: u64,

    /// For each `guest` function that has loops.
    poll_sites: HashMap<FuncId, PollSites>,
    /// The imports that are services.
    services: Vec<(Symbol, Service)>,
    scheduler: Scheduler<'m>,
    heap: heap::Heap,
    /// What is asked of the running process, and what was when each of its callbacks began.
    ask: Option<Ask>,
    outer_asks: Vec<Option<Ask>>,
    /// The running process's, kept here because every call asks.
    process_stack_limit: u64,
    slice: i64,
    reductions: i64,
    is_interrupted: bool,
    has_run_short: bool,
    /// The user words, and then the pinned ones.
    context: [u64; (ContextWord::USER_WORDS + ContextWord::MAX_PINNED) as usize],
}

/// One activation of a function.
#[derive(Clone, Copy, Debug)]
struct Frame<'m> {
    id: FuncId,
    function: &'m Function,
    /// The instruction that is running.
    at: Value,
    first_value: usize,
    first_slot: usize,
    /// The end of the host's stack memory that this frame and the older ones use.
    memory_end: u64,
    is_guest: bool,
    phase: Phase,
}

/// How far a suspended frame has got with its instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// It is the function's first, and the poll of the entry comes before it.
    Entering,
    Before,
    /// It is a call or an `alloc` that is in progress.
    Calling,
    After,
    /// It has chosen this edge, whose poll comes first.
    Leaving(Edge),
}

impl<'m> Frame<'m> {
    /// A frame that has no place yet.
    fn blank(id: FuncId, function: &'m Function) -> Self {
        let (at, phase) = (Value::NONE, Phase::Calling);
        Frame { id, function, at, first_value: 0, first_slot: 0, memory_end: 0, is_guest: false, phase }
    }
}

impl<'m> Interpreter<'m> {
    /// The bytes that frames may take, unless [`Interpreter::set_stack_limit`] says otherwise.
    pub const DEFAULT_STACK_LIMIT: usize = 512 << 20;

    /// How deeply a host's calls back into the interpreter may nest. Each takes native stack.
    pub const MAX_NESTING: usize = 128;

    /// The reductions in a slice, unless [`Interpreter::set_slice`] says otherwise.
    pub const DEFAULT_SLICE: u32 = 4000;

    /// An interpreter for `module`, which it verifies first. With the word size of this process, structs and
    /// unions have its layout too, and otherwise the [natural](DataModel::natural) one.
    pub fn new(module: &'m Module, word: WordSize) -> Result<Interpreter<'m>, Error> {
        module.verify()?;
        let guests =
            module.functions().filter(|&(id, _)| module.function_signature(id).conv == CallConv::Guest);
        let poll_sites = guests.filter_map(|(id, function)| {
            let mut sites = PollSites::default();
            sites.find(function).then_some((id, sites))
        });
        let services =
            Service::ALL.iter().filter_map(|&service| Some((module.lookup(service.name())?, service)));
        Ok(Interpreter {
            module,
            word,
            model: if word == WordSize::HOST { DataModel::HOST } else { DataModel::natural(word) },
            suspended: Vec::new(),
            values: Vec::new(),
            slots: Vec::new(),
            passing: Vec::new(),
            spare_scalars: Vec::new(),
            live_refs: HashMap::new(),
            nesting: 0,
            stack_limit: Self::DEFAULT_STACK_LIMIT,
            steps_left: u64::MAX,
            poll_sites: poll_sites.collect(),
            services: services.filter(|&(symbol, _)| !module.is_defined(symbol)).collect(),
            scheduler: Scheduler::default(),
            heap: heap::Heap::default(),
            ask: None,
            outer_asks: Vec::new(),
            process_stack_limit: Process::DEFAULT_STACK_LIMIT,
            slice: Self::DEFAULT_SLICE.into(),
            reductions: 0,
            is_interrupted: false,
            has_run_short: false,
            context: Default::default(),
        })
    }

    /// The module that it runs.
    pub fn module(&self) -> &'m Module {
        self.module
    }

    /// Limits the bytes that frames take, apart from their slots. A frame takes eight for each value.
    pub fn set_stack_limit(&mut self, bytes: usize) {
        self.stack_limit = bytes;
    }

    /// Limits the number of instructions that run from now on.
    pub fn set_step_limit(&mut self, steps: u64) {
        self.steps_left = steps;
    }

    /// Sets the reductions in a slice. Every poll costs one, even if the module's polls are not counted.
    pub fn set_slice(&mut self, reductions: u32) {
        self.slice = reductions.into();
    }

    /// Whether `guest` code has had a `stack_overflow` for want of the interpreter's own memory, below the limit of
    /// its process. Compiled code might have gone on.
    pub fn has_run_short(&self) -> bool {
        self.has_run_short
    }

    /// Has the next poll run [`Host::interrupted`].
    pub fn interrupt(&mut self) {
        self.is_interrupted = true;
    }

    /// Calls a defined function. After an error, the interpreter can be used again.
    ///
    /// A `guest` function runs as the first process, and all other processes end when it does. If the host is
    /// in a call from the interpreter, it runs as a callback instead.
    pub fn call(&mut self, host: &mut impl Host, id: FuncId, args: &[Scalar]) -> Result<Vec<Scalar>, Stop> {
        let Some(function) = self.module.function(id) else {
            return Err(Error::new("the function to interpret is not defined in this module").into());
        };
        let (name, signature) = (self.module.name(id), self.module.function_signature(id));
        if !args.iter().map(|arg| arg.ty()).eq(signature.params.iter().copied()) {
            let given = args.iter().map(|arg| arg.ty().name()).collect::<Vec<_>>().join(", ");
            let wanted = signature.params.iter().map(|ty| ty.name()).collect::<Vec<_>>().join(", ");
            return Err(Error::new(format!("it takes ({wanted}), but is given ({given})"))
                .in_symbol(name)
                .into());
        }
        if self.nesting + self.outer_asks.len() >= Self::MAX_NESTING {
            let message = format!("callbacks nest over {} deep", Self::MAX_NESTING);
            return Err(Stop::Exhausted(Error::new(message).in_symbol(name)));
        }

        self.pass_scalars(args);
        let depth = self.suspended.len();
        self.nesting += 1;
        let outcome = match signature.conv {
            CallConv::Guest if self.nesting == 1 => self.run_first_process(host, id),
            CallConv::Guest => self.run_callback(host, id, Self::first_ending),
            _ => self.enter(host, id, function).and_then(|frame| self.execute(host, frame, depth).map(drop)),
        };
        self.nesting -= 1;
        self.suspended.truncate(depth);
        outcome?;
        Ok(signature.results.iter().zip(&self.passing).map(|(&ty, &bits)| self.scalar(ty, bits)).collect())
    }

    /// Makes a frame above the suspended ones, with the arguments that are passing.
    #[inline]
    fn enter(&mut self, host: &mut impl Host, id: FuncId, function: &'m Function) -> Result<Frame<'m>, Stop> {
        let (first_value, first_slot, memory_end) = self.suspended.last().map_or((0, 0, 0), |caller| {
            let (values, slots) = (caller.function.insts().len(), caller.function.slots().len());
            (caller.first_value + values, caller.first_slot + slots, caller.memory_end)
        });
        let is_guest = self.is_guest(id);
        let mut frame = Frame { first_value, first_slot, memory_end, is_guest, ..Frame::blank(id, function) };
        let value_count = first_value + function.insts().len();
        if value_count * size_of::<u64>() + self.suspended.len() * size_of::<Frame>() > self.stack_limit {
            return Err(self.stack_overflow(id));
        }
        if value_count > self.values.len() {
            self.values.try_reserve(value_count - self.values.len()).map_err(|_| self.stack_overflow(id))?;
            self.values.resize(value_count, 0);
        }
        if !function.slots().is_empty() {
            self.make_slots(host, &mut frame)?;
        }
        if let Some(types) = self.module.function_signature(id).c_types() {
            self.receive_c_arguments(host, &mut frame, types)?;
        }
        self.arrive(&mut frame, Block::ENTRY);
        Ok(frame)
    }

    #[inline]
    fn is_guest(&self, id: FuncId) -> bool {
        self.module.function_signature(id).conv == CallConv::Guest
    }

    fn make_slots(&mut self, host: &mut impl Host, frame: &mut Frame) -> Result<(), Stop> {
        self.slots.truncate(frame.first_slot);
        for slot in frame.function.slots() {
            let (size, align) = (slot.size.resolve(self.word) as u64, slot.align.max(self.word.bytes()));
            let start = self.reserve(host, frame, size, align)?;
            self.slots.push(start);
            word_addresses(slot.refs.iter().chain(&slot.stackptrs), start, self.word)
                .try_for_each(|address| host.store(address, self.word.bytes(), 0))?;
        }
        Ok(())
    }

    /// Adds memory to `frame`, and gives its address.
    fn reserve(&self, host: &mut impl Host, frame: &mut Frame, size: u64, align: u32) -> Result<u64, Stop> {
        let Range { start: bottom, end: top } = host.stack();
        let start = frame.memory_end.max(bottom).next_multiple_of(align.into());
        frame.memory_end = start + size;
        if frame.memory_end > top { Err(self.stack_overflow(frame.id)) } else { Ok(start) }
    }

    #[cold]
    fn stack_overflow(&self, id: FuncId) -> Stop {
        let message = format!("the interpreter's stack is full, {} calls deep", self.suspended.len() + 1);
        Stop::Exhausted(Error::new(message).in_symbol(self.module.name(id)))
    }

    /// Goes to the start of `block`, and gives its parameters the values that are passing.
    #[inline]
    fn arrive(&mut self, frame: &mut Frame, block: Block) {
        let params = frame.function.params(block).range();
        frame.at = Value::new(params.end);
        self.receive(frame, Value::new(params.start));
    }

    /// Gives what is passing to `first` and the values after it.
    #[inline]
    fn receive(&mut self, frame: &Frame, first: Value) {
        for (value, &bits) in self.values[frame.first_value + first.index()..].iter_mut().zip(&self.passing) {
            *value = bits;
        }
    }

    fn pass_scalars(&mut self, scalars: &[Scalar]) {
        self.passing.clear();
        self.passing
            .extend(scalars.iter().map(|scalar| Width::of(scalar.ty(), self.word).wrap(scalar.bits())));
    }

    fn word_bits(&self, number: i64) -> u64 {
        Width::of(Type::Word, self.word).wrap(number as u64)
    }

    fn scalar(&self, ty: Type, bits: u64) -> Scalar {
        Scalar::new(ty, Width::of(ty, self.word).signed(bits) as u64)
    }
}

/// The addresses of some words of a slot that lies at `start`.
fn word_addresses<'a>(
    words: impl IntoIterator<Item = &'a u32>,
    start: u64,
    word: WordSize,
) -> impl Iterator<Item = u64> {
    words.into_iter().map(move |&index| start + u64::from(index) * u64::from(word.bytes()))
}
