//! A fast native code generator with guaranteed tail calls and precise roots, for language implementers.
//!
//! Build a [`Module`](ir::Module) with the [`ir`] crate, then run it in a [`Jit`] or write it to an object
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
//! # Cargo features
//!
//! With none, this is a JIT for the host. All are on by default.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `all-targets` | every architecture |
//! | `object` | object files |
//! | `gdb` | telling gdb about a JIT's code |
//! | `disasm` | the disassemblers |
//! | `wasm` | the WebAssembly translator |
//! | `cli` | the `springtail` program, and the four before |

mod compile;
#[cfg(feature = "disasm")]
mod disasm;
mod error;
#[cfg(feature = "object")]
mod guest_main;
mod interpret;
mod jit;
mod locate;
#[cfg(feature = "object")]
mod object;
mod options;
mod target;

pub use compile::Timings;
#[cfg(feature = "disasm")]
pub use disasm::disassemble;
pub use error::{Cause, Error};
pub use interpret::interpret;
pub use jit::{CFunction, CResult, CValue, Jit, JitGuard, SharedJit, Trap};
pub use locate::{Location, locate};
#[cfg(feature = "object")]
pub use object::{write_object, write_object_timed};
pub use options::{Options, ThreadModel};
pub use springtail_codegen::{OptLevel, System};
pub use springtail_ir as ir;
pub use springtail_runtime::{guest, heap};
#[cfg(feature = "wasm")]
pub use springtail_wasm as wasm;
pub use target::{Arch, Target};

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
    pub use springtail_runtime::{
        ExitFrame, Frame, Frames, Position, Source, Sources, springtail_find_table, walk,
    };
}

#[cfg(doctest)]
#[doc = include_str!("../docs/tutorial.md")]
struct Tutorial;
