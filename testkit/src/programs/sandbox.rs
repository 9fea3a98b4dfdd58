//! A host for the interpreter with simulated memory, for either word size.
//!
//! It uses no compiled code, so it shares no fault with the compiler, and it refuses any access outside
//! the data, the stack and the heap.

use std::ops::Range;

use springtail_ir::interp::{Host, Interpreter, Service, Stop};
use springtail_ir::{Error, FuncId, Module, Scalar, Signature, Symbol, SymbolKind, Type, WordSize};

use super::heap::Heap;
use super::{End, Import, Outcome, Roots, World};

const STACK_SIZE: usize = 1 << 20;
const MOST_OBJECTS: usize = 1024;
/// The bytes of the bundled heap.
const ARENA_SIZE: usize = 4 << 20;
const MOST_STEPS: u64 = 200_000;

/// Simulated memory with a module's data in it, and the imports of generated programs.
#[derive(Debug)]
pub struct Sandbox<'m> {
    module: &'m Module,
    word: WordSize,
    /// The start and contents of the stack, the bundled heap, and then each function and datum. A function holds its name.
    /// The first two grow as they are used.
    regions: Vec<(u64, Vec<u8>)>,
    addresses: Vec<u64>,
    world: World,
    /// How much of the bundled heap is taken. It is more than there is once that has run out.
    arena_used: u64,
    /// What the stack holds at first.
    rubbish: u8,
    has_stopped: bool,
    collects_at_polls: bool,
}

/// The outcome of `@main`, or [`Stop::Exhausted`] if the program is too costly to be a test.
pub fn reference(module: &Module, word: WordSize) -> Result<Outcome, Stop> {
    Sandbox::new(module, word, 0).run_main()
}

impl<'m> Sandbox<'m> {
    /// Each `layout` puts things at other addresses, and other rubbish on the stack. With any but 0,
    /// objects also move at every poll.
    pub fn new(module: &'m Module, word: WordSize, layout: u8) -> Sandbox<'m> {
        let mut end = 0x10_0000 + u64::from(layout) * 0x80_1230;
        let mut place = |size: u64, align: u32| {
            let start = (end + 4096).next_multiple_of(align.into());
            end = start + size;
            start
        };
        let mut heap = Heap::new(MOST_OBJECTS, word);
        heap.base = place(heap.size() as u64, 8);
        let mut regions = Vec::from([STACK_SIZE, ARENA_SIZE].map(|size| (place(size as u64, 8), Vec::new())));
        let contents = |symbol| match module.declaration(symbol).kind {
            SymbolKind::Data(id) => module.data(id),
            SymbolKind::Function(..) => None,
        };
        let sizes = module
            .symbols()
            .iter()
            .map(|symbol| contents(symbol).map_or((1, 1), |data| (data.size(word), data.align)));
        let addresses: Vec<_> = sizes.map(|(size, align)| place(size, align)).collect();
        for (id, _) in module.functions() {
            regions.push((addresses[Symbol::from(id).index()], format!("{}\0", module.name(id)).into()));
        }
        for symbol in module.symbols().iter() {
            let Some(mut image) = contents(symbol).map(|data| data.image(word)) else { continue };
            image.bytes.resize(image.size as usize, 0);
            for relocation in image.relocations {
                let address = addresses[relocation.target.index()].wrapping_add_signed(relocation.addend);
                let (start, size) = (relocation.offset as usize, word.bytes() as usize);
                image.bytes[start..start + size].copy_from_slice(&address.to_le_bytes()[..size]);
            }
            regions.push((addresses[symbol.index()], image.bytes));
        }
        Sandbox {
            module,
            word,
            regions,
            addresses,
            world: World::new(heap),
            arena_used: 0,
            rubbish: 0xa5 ^ layout,
            has_stopped: false,
            collects_at_polls: layout != 0,
        }
    }

    /// The heap and the log.
    pub fn world(&self) -> &World {
        &self.world
    }

    /// Runs `@main`, as [`reference()`] does.
    pub fn run_main(&mut self) -> Result<Outcome, Stop> {
        let mut interpreter = Interpreter::new(self.module, self.word)?;
        interpreter.set_step_limit(MOST_STEPS);
        interpreter.set_slice(World::slice(self.module));
        if self.collects_at_polls || World::needs_polls(self.module) {
            interpreter.interrupt();
        }
        let main = self.module.lookup_function("main").ok_or_else(|| Error::new("there is no @main"))?;
        let zeros: Vec<_> =
            self.module.function_signature(main).params.iter().map(|&ty| Scalar::new(ty, 0)).collect();
        let end = match interpreter.call(self, main, &zeros) {
            _ if interpreter.has_run_short() => return Err(Stop::Exhausted(Error::new("the stack is full"))),
            _ if self.arena_used > ARENA_SIZE as u64 => {
                return Err(Stop::Exhausted(Error::new(World::HEAP_IS_FULL)));
            }
            Ok(results) => End::Returned(results.first().map_or(0, |result| result.bits() as i32)),
            Err(Stop::Trap(code, _)) => End::Trapped(code),
            Err(Stop::Threw(code, _)) => End::Threw(code),
            Err(Stop::Halted(status, _)) => End::Halted(status),
            Err(_) if self.has_stopped => End::Stopped,
            Err(Stop::Failed(error)) if error.message() == World::HEAP_IS_FULL => {
                return Err(Stop::Exhausted(error));
            }
            Err(stop) => return Err(stop),
        };
        let (module, addresses) = (self.module, self.addresses.clone());
        let mut program = Interpreted { sandbox: self, interpreter: &mut interpreter };
        Ok(Outcome::new(end, module, &mut program, |symbol| addresses[symbol.index()])?)
    }

    fn bytes(&mut self, address: u64, length: u64) -> Result<&mut [u8], Error> {
        let address = address & u64::MAX >> (64 - 8 * self.word.bytes());
        let (start, stack) = &mut self.regions[0];
        let end = address.wrapping_sub(*start).saturating_add(length);
        if (stack.len() as u64..=STACK_SIZE as u64).contains(&end) {
            stack.resize(end as usize, self.rubbish);
        }
        let heap = (self.world.heap.base, &mut self.world.heap.bytes);
        let regions = self.regions.iter_mut().map(|(start, bytes)| (*start, bytes));
        let found = regions.chain([heap]).find_map(|(start, bytes)| {
            let offset = usize::try_from(address.checked_sub(start)?).ok()?;
            bytes.get_mut(offset..)?.get_mut(..usize::try_from(length).ok()?)
        });
        found.ok_or_else(|| Error::new(format!("the {length} bytes at {address:#x} are not the program's")))
    }

    fn symbol_at(&self, address: u64) -> Option<Symbol> {
        self.addresses.binary_search(&address).ok().map(Symbol::new)
    }

    /// `snprintf`, for the one kind of format that programs use: `%x,`, `%llx,`, `%zx,` or `%.17e,` for
    /// each argument, as its type demands.
    fn print(&mut self, args: &[Scalar]) -> Result<u64, Error> {
        let mut text = String::new();
        for arg in &args[3..] {
            let float = f64::from_bits(arg.bits());
            text += &match arg.ty() {
                Type::F64 if float.is_finite() => {
                    let shown = format!("{float:.17e}");
                    let (digits, exponent) = shown.split_once('e').expect("it has an exponent");
                    format!("{digits}e{:+03},", exponent.parse::<i32>().expect("an exponent is a number"))
                }
                Type::F64 if float.is_nan() => {
                    // MinGW's C library shows no sign.
                    format!("{}nan,", if float.is_sign_negative() && cfg!(unix) { "-" } else { "" })
                }
                Type::F64 => format!("{float},"),
                ty => format!("{:x},", arg.bits() & u64::MAX >> (64 - 8 * ty.bytes(self.word))),
            };
        }
        text.push('\0');
        self.bytes(args[0].bits(), text.len() as u64)?.copy_from_slice(text.as_bytes());
        Ok(text.len() as u64 - 1)
    }
}

impl Host for Sandbox<'_> {
    fn symbol_address(&mut self, symbol: Symbol) -> Result<u64, Error> {
        Ok(self.addresses[symbol.index()])
    }

    fn function_at(&self, address: u64) -> Option<FuncId> {
        let symbol = self.symbol_at(address).filter(|&symbol| self.module.is_defined(symbol))?;
        Some(self.module.as_function(symbol)?.0)
    }

    fn stack(&mut self) -> Range<u64> {
        self.regions[0].0..self.regions[0].0 + STACK_SIZE as u64
    }

    fn exit_frame(&mut self) -> Result<u64, Error> {
        Ok(self.stack().end)
    }

    fn is_accessible(&mut self, address: u64, size: u32, _is_store: bool) -> bool {
        self.bytes(address, size.into()).is_ok()
    }

    fn load(&mut self, address: u64, size: u32) -> Result<u64, Error> {
        let mut bytes = [0; 8];
        bytes[..size as usize].copy_from_slice(self.bytes(address, size.into())?);
        Ok(u64::from_le_bytes(bytes))
    }

    fn store(&mut self, address: u64, size: u32, bits: u64) -> Result<(), Error> {
        self.bytes(address, size.into())?.copy_from_slice(&bits.to_le_bytes()[..size as usize]);
        Ok(())
    }

    fn copy(&mut self, to: u64, from: u64, length: u64) -> Result<(), Error> {
        let bytes = self.bytes(from, length)?.to_vec();
        self.bytes(to, length)?.copy_from_slice(&bytes);
        Ok(())
    }

    fn fill(&mut self, to: u64, byte: u8, length: u64) -> Result<(), Error> {
        self.bytes(to, length)?.fill(byte);
        Ok(())
    }

    fn call(
        &mut self,
        interpreter: &mut Interpreter<'_>,
        signature: &Signature,
        address: u64,
        args: &[Scalar],
        results: &mut Vec<Scalar>,
    ) -> Result<(), Stop> {
        let name = self.symbol_at(address).map_or("", |symbol| self.module.name(symbol));
        let bits = match Import::named(name) {
            Some(import) => World::call(&mut Interpreted { sandbox: self, interpreter }, import, args)?,
            None if name == "snprintf" => self.print(args)?,
            None => return Err(Error::new(format!("there is no function at {address:#x}")).into()),
        };
        if signature.noreturn {
            self.has_stopped = true;
            return Err(Error::new(format!("@{name} has stopped the program")).into());
        }
        results.extend(signature.results.iter().map(|&ty| Scalar::new(ty, bits)));
        Ok(())
    }

    fn interrupted(&mut self, interpreter: &mut Interpreter<'_>) -> Result<(), Stop> {
        interpreter.interrupt();
        let collects = self.collects_at_polls;
        if let Some(code) = World::poll(&mut Interpreted { sandbox: self, interpreter }, collects)? {
            interpreter.call_service(
                self,
                Service::Throw,
                &[Scalar::word(code), Scalar::new(Type::Ref, 0)],
            )?;
        }
        Ok(())
    }

    fn heap_memory(&mut self, bytes: u64) -> Option<u64> {
        let start = self.regions[1].0 + self.arena_used;
        self.arena_used += bytes;
        let used = usize::try_from(self.arena_used).ok().filter(|&used| used <= ARENA_SIZE)?;
        self.regions[1].1.resize(used, 0);
        Some(start)
    }

    fn c_string(&mut self, name: &str) -> Result<u64, Error> {
        self.symbol_address(
            self.module.lookup(name).ok_or_else(|| Error::new("only functions have names here"))?,
        )
    }
}

struct Interpreted<'a, 'm, 'i> {
    sandbox: &'a mut Sandbox<'m>,
    interpreter: &'a mut Interpreter<'i>,
}

impl Roots for Interpreted<'_, '_, '_> {
    fn world(&mut self) -> &mut World {
        &mut self.sandbox.world
    }

    fn forward_all(&mut self, _exit_frame: u64) -> Result<(), Error> {
        self.interpreter.visit_roots(self.sandbox, |sandbox, root| sandbox.world.forward(root))
    }

    fn has_bundled_heap(&self) -> bool {
        self.sandbox.module.policy().is_some()
    }

    fn read(&mut self, address: u64, length: usize) -> Result<Vec<u8>, Error> {
        Ok(self.sandbox.bytes(address, length as u64)?.to_vec())
    }
}
