//! The reference interpreter: the meaning of the IR, against which compiled code is tested.
//!
//! It runs a [`Function`] as it stands, with no translation. Each frame has one `u64` for each of the
//! function's values, on a stack of the interpreter's own, so recursion is bounded by a limit and not by
//! the native stack, and a tail call reuses its frame's place. This file keeps the frames, `execute.rs`
//! runs the instructions, and `arithmetic.rs` defines the pure ones. All else is behind a [`Host`].

mod arithmetic;
mod c_types;
mod execute;
mod host;
mod roots;

use std::collections::HashMap;
use std::ops::Range;

use crate::verify::located;
use crate::{Block, DataModel, Error, FuncId, Function, Module, Scalar, SlotData, Type, Value, WordSize};
use arithmetic::Width;
pub use host::{Host, Stop};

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
}

impl<'m> Interpreter<'m> {
    /// The bytes that frames may take, unless [`Interpreter::set_stack_limit`] says otherwise.
    pub const DEFAULT_STACK_LIMIT: usize = 512 << 20;

    /// How deeply a host's calls back into the interpreter may nest. Each takes native stack.
    pub const MAX_NESTING: usize = 128;

    /// An interpreter for `module`, which it verifies first. With the word size of this process, structs and
    /// unions have its layout too, and otherwise the [natural](DataModel::natural) one.
    pub fn new(module: &'m Module, word: WordSize) -> Result<Interpreter<'m>, Error> {
        module.verify()?;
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

    /// Calls a defined function. After an error, the interpreter can be used again.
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
        if self.nesting == Self::MAX_NESTING {
            let message = format!("callbacks nest over {} deep", Self::MAX_NESTING);
            return Err(Stop::Exhausted(Error::new(message).in_symbol(name)));
        }

        self.pass_scalars(args);
        let mut frame = self.enter(host, id, function)?;
        let depth = self.suspended.len();
        self.nesting += 1;
        let outcome = self.execute(host, &mut frame, depth);
        self.nesting -= 1;
        self.suspended.truncate(depth);
        if let Err(mut stop) = outcome {
            let error = stop.error_mut();
            if error.symbol().is_none() {
                let placed = located(error.clone(), self.module, frame.function, frame.at);
                *error = placed.in_symbol(self.module.name(frame.id));
            }
            return Err(stop);
        }
        Ok(signature.results.iter().zip(&self.passing).map(|(&ty, &bits)| self.scalar(ty, bits)).collect())
    }

    /// Shows a collector each root of the frames that wait for a call, newest first, and stores what it
    /// gives back. The roots are the `ref`s that are used later, and the `ref` words of the stack slots.
    pub fn visit_roots<H: Host>(
        &mut self,
        host: &mut H,
        mut visit: impl FnMut(&mut H, u64) -> Result<u64, Error>,
    ) -> Result<(), Error> {
        let (width, size) = (Width::of(Type::Ref, self.word), self.word.bytes());
        for frame in self.suspended.iter().rev() {
            let live = self.live_refs.entry(frame.id).or_insert_with(|| roots::live_refs(frame.function));
            for value in &live[&frame.at] {
                let root = &mut self.values[frame.first_value + value.index()];
                *root = width.wrap(visit(host, *root)?);
            }
            for (slot, &start) in frame.function.slots().iter().zip(&self.slots[frame.first_slot..]) {
                for address in ref_words(slot, start, self.word) {
                    let old = host.load(address, size)?;
                    let new = visit(host, old)?;
                    host.store(address, size, new)?;
                }
            }
        }
        Ok(())
    }

    /// Makes a frame above the suspended ones, with the arguments that are passing.
    #[inline]
    fn enter(&mut self, host: &mut impl Host, id: FuncId, function: &'m Function) -> Result<Frame<'m>, Stop> {
        let (first_value, first_slot, memory_end) = self.suspended.last().map_or((0, 0, 0), |caller| {
            let (values, slots) = (caller.function.insts().len(), caller.function.slots().len());
            (caller.first_value + values, caller.first_slot + slots, caller.memory_end)
        });
        let mut frame = Frame { id, function, at: Value::NONE, first_value, first_slot, memory_end };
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

    fn make_slots(&mut self, host: &mut impl Host, frame: &mut Frame) -> Result<(), Stop> {
        self.slots.truncate(frame.first_slot);
        for slot in frame.function.slots() {
            let (size, align) = (slot.size.resolve(self.word) as u64, slot.align.max(self.word.bytes()));
            let start = self.reserve(host, frame, size, align)?;
            self.slots.push(start);
            ref_words(slot, start, self.word)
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

    fn scalar(&self, ty: Type, bits: u64) -> Scalar {
        Scalar::new(ty, Width::of(ty, self.word).signed(bits) as u64)
    }
}

/// The addresses of the words that hold `ref`s in a slot that lies at `start`.
fn ref_words(slot: &SlotData, start: u64, word: WordSize) -> impl Iterator<Item = u64> {
    slot.refs.iter().map(move |&index| start + u64::from(index) * u64::from(word.bytes()))
}
