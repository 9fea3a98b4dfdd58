//! This process's memory and C library, as the interpreter's host.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::CString;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use springtail_ir::interp::{Host, Interpreter, Stop};

use super::bridge::Bridge;
use super::escape;
use super::probe::Probe;
use super::system::LastError;
use crate::ir::{Error, FuncId, Module, Scalar, Signature, Symbol, Type};

/// The most bytes of the bundled heap, which the interpreter never collects.
const HEAP_MEMORY: u64 = 1 << 30;

/// The running process as a [`Host`]. Only [`interpret`](super::interpret) makes one, and its caller vouches for every
/// address and signature that the methods are given.
pub(super) struct Process<'m> {
    bridge: Bridge<'m>,
    probe: Probe,
    last_error: LastError,
    stack: Range<u64>,
    /// The names that traces have given out.
    names: HashMap<String, CString>,
    heap: Vec<Vec<u64>>,
    heap_bytes: u64,
}

/// Runs the function with this symbol index on the arguments in some cells, and leaves its results there.
type Reentry<'a> = &'a mut dyn FnMut(Symbol, *mut u64);

thread_local! {
    /// While an interpreter on this thread waits for C: its bridge's id, and the address of its [`Reentry`].
    static WAITING: Cell<Option<(usize, *mut ())>> = const { Cell::new(None) };
}

/// Where every stub goes.
pub(super) extern "C-unwind" fn called_back(bridge: usize, symbol: usize, cells: *mut u64) {
    let Some((_, reentry)) = WAITING.take().filter(|&(waiting, _)| waiting == bridge) else {
        eprintln!("springtail: C called an interpreted function from another thread or a signal handler");
        std::process::abort();
    };
    // SAFETY: `Process::call` keeps it alive while it is in `WAITING`, and taking it out made this use the
    // only one.
    unsafe { (*reentry.cast::<Reentry>())(Symbol::new(symbol), cells) };
    WAITING.set(Some((bridge, reentry)));
}

fn from_cell(ty: Type, bits: u64) -> Scalar {
    Scalar::new(ty, if matches!(ty, Type::Word | Type::Ref) { bits as isize as u64 } else { bits })
}

/// The first page is never mapped, so the commonest bad address can be an error and not a crash.
fn pointer(address: u64) -> Result<*mut u8, Error> {
    match address {
        ..4096 => Err(Error::new(format!("the address {address:#x} is null, or nearly so"))),
        _ => Ok(ptr::with_exposed_provenance_mut(address as usize)),
    }
}

impl Host for Process<'_> {
    fn symbol_address(&mut self, symbol: Symbol) -> Result<u64, Error> {
        self.bridge.address(symbol)
    }

    fn function_at(&self, address: u64) -> Option<FuncId> {
        self.bridge.function_at(address)
    }

    fn stack(&mut self) -> Range<u64> {
        self.stack.clone()
    }

    fn exit_frame(&mut self) -> Result<u64, Error> {
        Err(Error::new(
            "`exitframe` needs compiled code, because no stack walker can read interpreted frames",
        ))
    }

    fn c_string(&mut self, name: &str) -> Result<u64, Error> {
        // As in a frame table, a NUL in a file's name ends it for C.
        let own = || CString::new(name.split('\0').next().unwrap_or_default()).unwrap_or_default();
        Ok(self.names.entry(name.into()).or_insert_with(own).as_ptr().expose_provenance() as u64)
    }

    fn heap_memory(&mut self, bytes: u64) -> Option<u64> {
        let total = self.heap_bytes.checked_add(bytes).filter(|&total| total <= HEAP_MEMORY)?;
        let (mut memory, words) = (Vec::new(), bytes.div_ceil(8) as usize);
        memory.try_reserve_exact(words).ok()?;
        memory.resize(words, 0);
        self.heap_bytes = total;
        Some(self.heap.push_mut(memory).as_mut_ptr().expose_provenance() as u64)
    }

    fn is_accessible(&mut self, address: u64, size: u32, is_store: bool) -> bool {
        self.probe.allows(address as usize, size as usize, is_store)
    }

    fn load(&mut self, address: u64, size: u32) -> Result<u64, Error> {
        let from = pointer(address)?;
        // SAFETY: the program vouches for the address.
        Ok(unsafe {
            match size {
                1 => from.read().into(),
                2 => from.cast::<u16>().read_unaligned().into(),
                4 => from.cast::<u32>().read_unaligned().into(),
                _ => from.cast::<u64>().read_unaligned(),
            }
        })
    }

    fn store(&mut self, address: u64, size: u32, bits: u64) -> Result<(), Error> {
        let to = pointer(address)?;
        // SAFETY: the program vouches for the address.
        unsafe {
            match size {
                1 => to.write(bits as u8),
                2 => to.cast::<u16>().write_unaligned(bits as u16),
                4 => to.cast::<u32>().write_unaligned(bits as u32),
                _ => to.cast::<u64>().write_unaligned(bits),
            }
        }
        Ok(())
    }

    fn copy(&mut self, to: u64, from: u64, length: u64) -> Result<(), Error> {
        // SAFETY: the program vouches for both ranges.
        unsafe { pointer(to)?.copy_from(pointer(from)?, length as usize) };
        Ok(())
    }

    fn fill(&mut self, to: u64, byte: u8, length: u64) -> Result<(), Error> {
        // SAFETY: the program vouches for the range.
        unsafe { pointer(to)?.write_bytes(byte, length as usize) };
        Ok(())
    }

    fn update(&mut self, address: u64, size: u32, change: impl Fn(u64) -> Option<u64>) -> Result<u64, Error> {
        let place = pointer(address)?;
        // SAFETY: the program vouches for the address, and the interpreter has checked its alignment.
        let (Ok(old) | Err(old)) = unsafe {
            if size == 8 {
                AtomicU64::from_ptr(place.cast()).fetch_update(SeqCst, SeqCst, change)
            } else {
                let change = |old: u32| change(old.into()).map(|new| new as u32);
                AtomicU32::from_ptr(place.cast())
                    .fetch_update(SeqCst, SeqCst, change)
                    .map(u64::from)
                    .map_err(u64::from)
            }
        };
        Ok(old)
    }

    fn call(
        &mut self,
        interpreter: &mut Interpreter<'_>,
        signature: &Signature,
        address: u64,
        args: &[Scalar],
        results: &mut Vec<Scalar>,
    ) -> Result<(), Stop> {
        let (callee, trampoline, bridge) =
            (pointer(address)?, self.bridge.trampoline(signature, args)?, self.bridge.id);
        let mut cells: Vec<u64> = args.iter().map(|arg| arg.bits()).collect();
        cells.resize(args.len().max(signature.results.len()), 0);

        let mut last_error = self.last_error;
        let mut reentry: Reentry = &mut |symbol, cells| {
            self.probe.forget();
            // SAFETY: a stub has a cell for each parameter and each result of its function.
            if let Err(stop) = unsafe { self.reenter(interpreter, symbol, cells) } {
                // SAFETY: C was called from `catch` below, and nothing since has left anything to drop.
                unsafe { escape::throw(stop) }
            }
        };
        let outer = WAITING.replace(Some((bridge, (&raw mut reentry).cast())));
        // SAFETY: the trampoline fits the arguments and the cells, and the program vouches for the callee.
        let call = || unsafe { trampoline(callee, cells.as_mut_ptr()) };
        let outcome = escape::catch(|| last_error.around(call));
        WAITING.set(outer);
        self.last_error = last_error;
        self.probe.forget();
        outcome?;
        results.extend(signature.results.iter().zip(cells).map(|(&ty, bits)| from_cell(ty, bits)));
        Ok(())
    }
}

impl<'m> Process<'m> {
    /// The slots of all frames go in `stack`.
    pub(super) fn new(module: &'m Module, stack: Range<u64>) -> Result<Self, Stop> {
        Ok(Process {
            bridge: Bridge::new(module)?,
            probe: Probe::new()?,
            last_error: LastError::default(),
            stack,
            names: HashMap::new(),
            heap: Vec::new(),
            heap_bytes: 0,
        })
    }

    /// # Safety
    ///
    /// `cells` must hold the function's arguments, and have room for its results.
    unsafe fn reenter(
        &mut self,
        interpreter: &mut Interpreter,
        symbol: Symbol,
        cells: *mut u64,
    ) -> Result<(), Stop> {
        let module = interpreter.module();
        let (id, signature) = module.as_function(symbol).expect("only functions have stubs");
        // SAFETY: the caller vouches for the cells.
        let argument = |(index, &ty)| from_cell(ty, unsafe { cells.add(index).read() });
        let args: Vec<_> = module.signature(signature).params.iter().enumerate().map(argument).collect();
        for (index, result) in interpreter.call(self, id, &args)?.into_iter().enumerate() {
            // SAFETY: the same.
            unsafe { cells.add(index).write(result.bits()) };
        }
        Ok(())
    }
}
