//! What the interpreter needs from the world around it.

use std::ops::Range;

use super::{Interpreter, Stop};
use crate::{Error, FuncId, Scalar, Signature, Symbol};

/// Memory, symbols and foreign code, real or simulated.
///
/// An address is a `u64` with zeros above the interpreter's word size. An error from any method ends the
/// run, and the interpreter adds the place to it.
pub trait Host {
    /// The address of a function or datum. The host lays out the module's data, and gives each function
    /// an address of its own. For a thread-local datum it is that of the running thread's copy.
    fn symbol_address(&mut self, symbol: Symbol) -> Result<u64, Error>;

    /// The defined function of the module that has this address, if any.
    fn function_at(&self, address: u64) -> Option<FuncId>;

    /// The memory for stack slots. It must be the same each time. Processes take turns in it.
    fn stack(&mut self) -> Range<u64>;

    /// The value of `exit_frame`. Interpreted frames have no exit record, so it can only be a token for
    /// the host's own functions, which find the roots by [`Interpreter::visit_roots`].
    fn exit_frame(&mut self) -> Result<u64, Error>;

    /// Whether a `trapping` access of `size` bytes would succeed.
    fn is_accessible(&mut self, address: u64, size: u32, is_store: bool) -> bool;

    /// Reads a little-endian integer of 1, 2, 4 or 8 bytes, which need not be aligned.
    fn load(&mut self, address: u64, size: u32) -> Result<u64, Error>;

    /// Writes the low 1, 2, 4 or 8 bytes of `bits`, which need not be aligned.
    fn store(&mut self, address: u64, size: u32, bits: u64) -> Result<(), Error>;

    /// Copies at least one byte. The two ranges may overlap.
    fn copy(&mut self, to: u64, from: u64, length: u64) -> Result<(), Error>;

    /// Sets at least one byte.
    fn fill(&mut self, to: u64, byte: u8, length: u64) -> Result<(), Error>;

    /// Reads an aligned integer of 4 or 8 bytes, replaces it if `change` gives a new one, and returns the
    /// old one. A host whose memory other threads can reach must do that atomically.
    fn update(&mut self, address: u64, size: u32, change: impl Fn(u64) -> Option<u64>) -> Result<u64, Error> {
        let old = self.load(address, size)?;
        change(old).map_or(Ok(()), |new| self.store(address, size, new))?;
        Ok(old)
    }

    /// Calls an address that is no defined function of the module, and appends its results to `results`.
    /// The host may call back through [`Interpreter::call`]. Unless the signature is `nogc`, it may also
    /// move objects: the `ref`s among `args` are its own to keep up to date.
    fn call(
        &mut self,
        interpreter: &mut Interpreter<'_>,
        signature: &Signature,
        address: u64,
        args: &[Scalar],
        results: &mut Vec<Scalar>,
    ) -> Result<(), Stop>;

    /// The interrupt hook, which runs at the next poll after [`Interpreter::interrupt`]. It may move objects,
    /// and throw through [`Interpreter::call_service`].
    fn interrupted(&mut self, _interpreter: &mut Interpreter<'_>) -> Result<(), Stop> {
        Ok(())
    }

    /// The address of a C string that lasts, for the name of a function or file in a trace.
    fn c_string(&mut self, _name: &str) -> Result<u64, Error> {
        Err(Error::new("this host has no memory for the names in a trace"))
    }

    /// The address of so many zeroed bytes, aligned to eight, which last. They are for the bundled collector's
    /// services, which throw `out_of_memory` if there are none.
    fn heap_memory(&mut self, _bytes: u64) -> Option<u64> {
        None
    }
}
