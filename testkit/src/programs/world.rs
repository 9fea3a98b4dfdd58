//! What the imports do, for interpreted and compiled programs alike, and what a run leaves behind.

use std::fmt;

use springtail_ir::{Error, Module, Scalar, Symbol, SymbolKind, TrapCode, Type, WordSize};

use super::Import;
use super::heap::{FIELDS, Heap, ID_OFFSET, TAG};
use crate::random::{Random, mix};

/// The state behind the imports: a heap, and a log of the calls.
#[derive(Debug)]
pub struct World {
    pub(super) heap: Heap,
    calls: u64,
    log: u64,
    /// How many more times the interrupt hook is to run before it throws.
    polls_to_throw: Option<u64>,
}

/// How an import reaches the program that called it.
pub trait Roots {
    /// The world in which the program runs.
    fn world(&mut self) -> &mut World;

    /// Replaces each root of the program's frames with what [`World::forward`] gives for it.
    fn forward_all(&mut self, exit_frame: u64) -> Result<(), Error>;

    /// Whether its objects are in the bundled heap, which the world leaves alone.
    fn has_bundled_heap(&self) -> bool;

    /// Reads the program's memory.
    fn read(&mut self, address: u64, length: usize) -> Result<Vec<u8>, Error>;
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// `@main` returned this.
    Returned(i32),
    /// It trapped.
    Trapped(TrapCode),
    /// It called an import that does not return.
    Stopped,
    /// Nothing caught an exception with this code.
    Threw(i64),
    /// It halted with this status.
    Halted(i64),
}

/// All that can be seen of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// How it ended.
    pub end: End,
    calls: u64,
    log: u64,
    data: Vec<(&'static str, Vec<u8>)>,
}

impl World {
    /// The cause of the error that says that a program keeps too many objects.
    pub const HEAP_IS_FULL: &str = "the heap is full";

    pub(super) fn new(heap: Heap) -> World {
        World { heap, calls: 0, log: 0, polls_to_throw: None }
    }

    /// A world whose heap is at its real address. It has more room than a [`Sandbox`](super::Sandbox)'s.
    pub fn native() -> World {
        let mut heap = Heap::new(8192, WordSize::HOST);
        heap.base = heap.bytes.as_mut_ptr().expose_provenance() as u64;
        World::new(heap)
    }

    /// During a collection, the new value of a root. It fails if that is no valid `ref`.
    pub fn forward(&mut self, root: u64) -> Result<u64, Error> {
        self.heap.forward(root)
    }

    /// How many times an object has moved.
    pub fn moves(&self) -> u64 {
        self.heap.moved
    }

    /// The reductions in a slice of `module`. Unless its polls are counted, it is never preempted.
    pub fn slice(module: &Module) -> u32 {
        if module.has_counted_polls() { 11 } else { i32::MAX as u32 }
    }

    /// Whether `module` needs [`World::poll`] at every poll. With any other, that is a matter of choice.
    pub fn needs_polls(module: &Module) -> bool {
        module.lookup("throw_after").is_some()
    }

    /// The interrupt hook. It may collect, which changes no outcome. Gives the code to throw, if it is time.
    pub fn poll(program: &mut impl Roots, collects: bool) -> Result<Option<i64>, Error> {
        if collects {
            World::collect(program, 0, &mut [])?;
        }
        let world = program.world();
        world.polls_to_throw = world.polls_to_throw.map(|polls| polls - 1);
        Ok(world.polls_to_throw.take_if(|polls| *polls == 0).map(|_| world.calls as i64))
    }

    fn collect(program: &mut impl Roots, exit_frame: u64, args: &mut [Scalar]) -> Result<(), Error> {
        if program.has_bundled_heap() {
            return Ok(());
        }
        program.world().heap.start_collection();
        program.forward_all(exit_frame)?;
        for arg in args.iter_mut().filter(|arg| arg.ty() == Type::Ref) {
            *arg = Scalar::new(Type::Ref, program.world().forward(arg.bits())?);
        }
        program.world().heap.finish_collection()
    }

    /// Runs an import, and gives the bits of its result. It collects, unless it is `nogc`, and logs its
    /// arguments. A `ref` result is a new object that holds the `ref` arguments; any other comes from the log.
    pub fn call(program: &mut impl Roots, import: &Import, args: &[Scalar]) -> Result<u64, Error> {
        let (signature, mut args) = (import.signature(), args.to_vec());
        if !signature.nogc {
            World::collect(program, args.remove(0).bits(), &mut args)?;
        }
        match import.name {
            "digest" => {
                let bytes = program.read(args[0].bits(), args[1].bits() as usize)?;
                args = vec![Scalar::new(Type::I64, bytes.into_iter().map(u64::from).fold(0, mix))];
            }
            "note_masked" => args = vec![Scalar::new(Type::I64, args[0].bits() & args[1].bits())],
            "throw_after" => program.world().polls_to_throw = Some(args[0].bits()),
            _ => {}
        }

        if program.has_bundled_heap() {
            for arg in args.iter_mut().filter(|arg| arg.ty() == Type::Ref && arg.bits() & TAG != 0) {
                let id = program.read(arg.bits() - TAG + ID_OFFSET as u64, 4)?;
                *arg = Scalar::new(Type::I64, id.into_iter().map(u64::from).fold(0, mix));
            }
        }

        let world = program.world();
        world.calls += 1;
        world.log = mix(world.log, import.name.len() as u64);
        for arg in &args {
            let bits = match arg.ty() {
                Type::Ref => world.heap.identify(arg.bits())?,
                Type::F32 if f32::from_bits(arg.bits() as u32).is_nan() => 1,
                Type::F64 if f64::from_bits(arg.bits()).is_nan() => 1,
                _ => arg.bits(),
            };
            world.log = mix(world.log, bits);
        }
        match signature.results[..] {
            [Type::Ref] => {
                let mut refs = args.iter().filter(|arg| arg.ty() == Type::Ref).map(|arg| arg.bits());
                let fields = [(); FIELDS].map(|()| refs.next().unwrap_or(0));
                world.heap.allocate(fields).ok_or_else(|| Error::new(Self::HEAP_IS_FULL))
            }
            [ty] => Ok(Random(world.log).number(ty)),
            _ => Ok(0),
        }
    }
}

impl Outcome {
    /// The outcome of a run of `module` that has just ended.
    pub fn new(
        end: End,
        module: &Module,
        program: &mut impl Roots,
        address_of: impl Fn(Symbol) -> u64,
    ) -> Result<Outcome, Error> {
        let mut data = Vec::new();
        for name in ["sum", "memory"] {
            if let Some(SymbolKind::Data(id)) =
                module.lookup(name).map(|symbol| module.declaration(symbol).kind)
            {
                let size = module.data(id).map_or(0, |contents| contents.size(WordSize::HOST));
                data.push((name, program.read(address_of(id.into()), size as usize)?));
            }
        }
        let World { calls, log, .. } = *program.world();
        Ok(Outcome { end, calls, log, data })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}; {} calls to imports, logged as {:x}", self.end, self.calls, self.log)?;
        for (name, bytes) in &self.data {
            write!(f, "; @{name} is")?;
            for (index, byte) in bytes.iter().enumerate() {
                write!(f, "{}{byte:02x}", if index % 8 == 0 { " " } else { "" })?;
            }
        }
        Ok(())
    }
}
