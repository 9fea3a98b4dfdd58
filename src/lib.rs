//! A fast native code generator with guaranteed tail calls and precise roots, for language implementers.
//!
//! Build a [`Module`](ir::Module) in [`ir`], then run it in a [`Jit`] or write it to an object
//! file with `write_object`. A collector finds its roots with [`stack::walk`].
//!
//! ```
//! use springtail::ir::{CallConv, Linkage, Module, Signature, Type};
//! use springtail::{Jit, Options};
//!
//! let mut module = Module::new();
//! let signature = Signature::new(CallConv::C, &[Type::I32], &[Type::I32]);
//! let square = module.declare_function("square", Linkage::Export, signature)?;
//! let mut b = module.build_function(square)?;
//! let product = b.mul(b.param(0), b.param(0));
//! b.ret(&[product]);
//! b.finish()?;
//!
//! let mut jit = Jit::new(module, Options::default())?;
//! jit.finalize()?;
//! let square = jit.function::<unsafe extern "C" fn(i32) -> i32>("square")?;
//! // SAFETY: the function touches no memory, and the JIT is alive.
//! assert_eq!(unsafe { square(12) }, 144);
//! # Ok::<(), springtail::Error>(())
//! ```
//!
//! What these pages show is stable. Hidden items, and the other `springtail-*` crates, are internal.
//! `docs/embedding.md` has the whole promise.
//!
//! # Cargo features
//!
//! With none, this is a JIT for the host. All are on by default.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `all-targets` | every architecture |
//! | `guest` | running `guest` functions: processes, the scheduler and the bundled heap |
//! | `interpreter` | the reference interpreter |
//! | `self-check` | [`Options::check_allocation`] in a build without debug assertions |
//! | `object` | object files |
//! | `gdb` | telling gdb about a JIT's code |
//! | `disasm` | the disassemblers |
//! | `wasm` | the WebAssembly translator |
//! | `cli` | the `springtail` program, and the seven before |

mod compile;
#[cfg(feature = "disasm")]
mod disasm;
mod error;
#[cfg(feature = "object")]
mod guest_main;
#[cfg(feature = "interpreter")]
mod interpret;
mod jit;
mod locate;
#[cfg(feature = "object")]
mod object;
mod options;
mod target;

pub use compile::Timings;
#[cfg(feature = "disasm")]
pub use disasm::{disassemble, disassemble_for_jit};
pub use error::{Cause, Error};
#[cfg(feature = "interpreter")]
pub use interpret::interpret;
pub use jit::{CFunction, CResult, CValue, Jit, JitGuard, SharedJit, Trap};
pub use locate::{Location, locate};
#[cfg(feature = "object")]
pub use object::{write_object, write_object_timed};
pub use options::{Options, ThreadModel};
pub use springtail_codegen::OptLevel;
#[cfg(feature = "interpreter")]
pub use springtail_ir::interp::Stop as InterpretError;
pub use target::{Arch, System, Target};

/// Building IR: a small SSA form with block parameters. `docs/ir.md` gives the meaning of each operation.
///
/// A [`Module`](ir::Module) holds functions, data and imports. A front end writes each function with a
/// [`FunctionBuilder`](ir::FunctionBuilder), or a whole module as [`text`](ir::text).
pub mod ir {
    pub use springtail_ir::public::{AtomicOp, BinaryOp, Condition, ConvertOp, OverflowOp, UnaryOp};
    pub use springtail_ir::{
        AccessFlags, Address, Block, CType, CallConv, ContextWord, Data, DataId, DataItem, Declaration,
        Error, FileId, FuncId, FunctionBuilder, Layout, Linkage, Module, Narrow, Offset, Policy, Role, Run,
        Scalar, Scale, SigId, Signature, Slot, SlotData, SourcePos, Symbol, SymbolKind, TrapCode, Type,
        Unfinished, Value, Variable, WordSize,
    };

    /// Reading and printing the text form.
    ///
    /// ```
    /// use springtail::ir::text;
    ///
    /// let module = text::parse("fn c @twice(%x: i32) -> i32 {\n %y = add %x, %x\n ret %y\n}", "twice.sir")?;
    /// assert!(text::print(&module).contains("%y = add %x, %x"));
    ///
    /// let errors = text::parse("fn c @f(%count: i32) -> i32 { ret %cuont }", "f.sir").unwrap_err();
    /// assert_eq!((errors[0].line, errors[0].column), (1, 35));
    /// assert_eq!(errors.to_string(), "f.sir:1:35: unknown value `%cuont`; did you mean `%count`?");
    /// # Ok::<(), springtail::Error>(())
    /// ```
    pub mod text {
        pub use springtail_ir::text::{Diagnostic, Diagnostics, MAX_SOURCE_BYTES, dot, parse, print};
    }
}

/// Running `guest` functions as processes. `docs/guest.md` is the manual.
///
/// [`Jit::invoke`] is the short way. The bundled [`Scheduler`](guest::Scheduler) is the next, and one of your own
/// needs only a [`Thread`](guest::Thread) to run each [`Process`](guest::Process). A collector stops a scheduler's
/// [`World`](guest::World), and then visits its roots.
#[cfg(feature = "guest")]
pub mod guest {
    pub use springtail_runtime::guest::{
        Config, Current, Ending, Error, Interrupter, Limits, Name, Outcome, Process, Processes, Refusal,
        Remote, Scheduler, Scope, Stop, Stopped, Thread, Timer, Trace, TraceFrame, Visited, WordCell, Words,
        World, call, services,
    };
}

/// The bundled collector, for `guest` code: generational, moving, and stopping the world. `docs/heap.md` is the
/// manual.
#[cfg(feature = "guest")]
pub mod heap {
    pub use springtail_runtime::heap::{Handle, Heap, Options, Pauses, Statistics, services};
}

/// WebAssembly to IR. `docs/webassembly.md` lists what is accepted.
///
/// ```
/// use springtail::{Target, wasm};
///
/// let empty = b"\0asm\x01\0\0\0";
/// let translation = wasm::translate(empty, wasm::Options::from(Target::host()))?;
/// assert_eq!(translation.module.lookup_function("main"), Some(translation.entries.main));
/// # Ok::<(), wasm::Error>(())
/// ```
#[cfg(feature = "wasm")]
pub mod wasm {
    pub use springtail_wasm::{
        Bodies, Entries, Error, ErrorKind, Mode, Options, Translation, translate, translate_lazily,
    };
}

/// Walking generated frames, for collectors and backtraces.
///
/// Generated code passes its `exit_frame` to the host, which starts a walk there:
///
/// ```
/// use springtail::stack::{self, ExitFrame};
///
/// /// Imported by generated code, and called as a safepoint.
/// unsafe extern "C" fn collect(exit: *const ExitFrame) {
///     // SAFETY: the caller passes its own exit record, and waits for this call.
///     for mut frame in unsafe { stack::walk(exit) } {
///         println!("in {}", frame.function_name());
///         for root in frame.roots() {
///             *root = moved(*root);
///         }
///     }
/// }
/// # fn moved(object: usize) -> usize { object }
/// ```
pub mod stack {
    pub use springtail_runtime::stack::{
        ExitFrame, Frame, Frames, Position, Source, Sources, springtail_find_table, walk,
    };
}

#[cfg(doctest)]
#[doc = include_str!("../docs/tutorial.md")]
struct Tutorial;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
