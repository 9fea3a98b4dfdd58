//! The reference interpreter on this process's own memory and C library.
//!
//! The interpreter runs every instruction of the module. Only the border with C is compiled (`bridge.rs`).

mod bridge;
mod escape;
mod host;
mod probe;
mod system;

use springtail_ir::interp::Interpreter;

use crate::InterpretError;
use crate::ir::{FuncId, Module, Scalar, WordSize};
use host::Process;

/// The bytes for the stack slots of all frames. Pages that are never touched cost nothing.
const SLOT_MEMORY: usize = (32 << 20) * size_of::<usize>();

/// Calls a function of `module` in the reference interpreter, and gives its results.
///
/// The module's data start afresh, and its imports are found as a [`Jit`](crate::Jit) finds them. The
/// address of one of its functions is a real one, which C may call back. A trap, a fault of a `trapping`
/// access and runaway recursion all come back as an [`InterpretError`]; inside a callback they unwind through C
/// to do so. `exit_frame` is refused, since no stack walker can read interpreted frames.
///
/// A `guest` function runs as the first process. The interpreter provides the runtime's services to the
/// module's own functions, but not to compiled C.
///
/// ```
/// use springtail::ir::text::parse;
///
/// let module = parse("fn tail @half(%x: i32) -> i32 {\n %y = sdiv %x, 2\n ret %y\n}", "half.sir")?;
/// let half = module.lookup_function("half").unwrap();
/// // SAFETY: the function touches no memory.
/// assert_eq!(unsafe { springtail::interpret(&module, half, &[84.into()]) }, Ok(vec![42.into()]));
/// # Ok::<(), springtail::Error>(())
/// ```
///
/// # Safety
///
/// Running the function with these arguments must be sound, as if it were compiled. C must not use the
/// module's functions or data after this returns. If C calls back on another thread, the process aborts
/// with a message.
pub unsafe fn interpret(
    module: &Module,
    function: FuncId,
    args: &[Scalar],
) -> Result<Vec<Scalar>, InterpretError> {
    let mut interpreter = Interpreter::new(module, WordSize::HOST)?;
    let mut slot_memory = vec![0_u8; SLOT_MEMORY];
    let start = slot_memory.as_mut_ptr().expose_provenance() as u64;
    let mut process = Process::new(module, start..start + SLOT_MEMORY as u64)?;
    interpreter.call(&mut process, function, args)
}
