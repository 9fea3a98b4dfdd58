//! WebAssembly to Springtail IR: how real programs and outside test suites get in.
//!
//! **This crate is internal, and may change in any release.** Depend on `springtail`.
//!
//! [`translate`] validates a binary module and gives a self-contained IR module. Instantiation, the growth of
//! memory, WASI and a C `main` are all written in IR over the C library, so the result needs no runtime but,
//! in [`Mode::Guest`], that of guest code. `docs/webassembly.md` lists what is accepted.
//!
//! `sections` reads the module, `instance` gives its parts their symbols, and `function` translates each
//! body, at once or through `bodies`. All that runs on the native stack in both modes is in `native`, and `guest` has that mode's entries.

#![forbid(unsafe_code)]

mod bodies;
mod error;
mod function;
mod guest;
mod instance;
mod memory;
mod native;
mod sections;

use std::collections::BTreeMap;

use springtail_ir::{FuncId, Module, WordSize};
use wasmparser::{Validator, WasmFeatures};

pub use bodies::Bodies;
pub use error::{Error, ErrorKind};
use instance::Instance;
pub use native::System;
use sections::{Sections, Source};

const FEATURES: WasmFeatures =
    WasmFeatures::WASM2.difference(WasmFeatures::SIMD).union(WasmFeatures::TAIL_CALL);

/// What kind of code a module becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// `tail` functions on the native stack. A trap ends the program.
    Native,
    /// `guest` functions with explicit bounds checks. A trap is a throw, and so is an exhausted stack.
    Guest {
        /// The bytes that the stack may grow to. Every entry sets this limit for the process that calls it.
        stack_limit: u32,
    },
}

impl Mode {
    /// Guest code with a stack of up to 8 MiB, like a C program's on Linux.
    pub const GUEST: Mode = Mode::Guest { stack_limit: 8 << 20 };
}

/// How to translate. Make one from a `Target`, with `from`: the result is right for no other target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options<'a> {
    /// The word size of the target. The result is right for no other.
    #[doc(hidden)]
    pub word_size: WordSize,
    /// The system of the target. The result is right for no other.
    #[doc(hidden)]
    pub system: System,
    /// What kind of code to make.
    pub mode: Mode,
    /// Check every access to memory with a branch, which suits an interpreter. Guest code always does, and so
    /// does a 32-bit target, which has no room for guard pages.
    pub explicit_bounds: bool,
    /// Gives each instruction a source position in this file: line 1, with its byte offset as the column.
    pub file_name: Option<&'a str>,
}

impl Options<'_> {
    /// The fastest code for a target, which is native, with no source positions.
    #[doc(hidden)]
    pub fn new(word_size: WordSize, system: System) -> Self {
        Options { word_size, system, mode: Mode::Native, explicit_bounds: false, file_name: None }
    }
}

/// A WebAssembly module as IR. Its data are the state of one instance.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Translation {
    /// The IR. It imports only from the C library, the system and the guest runtime, and exports only `main`.
    pub module: Module,
    /// The ways into it.
    pub entries: Entries,
}

/// The functions that a host may call. In [`Mode::Guest`] all but `release` are `guest` functions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entries {
    /// `c main(argc: i32, argv: word) -> i32`: calls [`run`](Entries::run). In native mode it first
    /// installs a handler that ends the process with a message and status 70 at a trap.
    pub main: FuncId,
    /// `c (argc: i32, argv: word) -> i32`: instantiates the module and calls its export `_start`, or else
    /// `main`, if there is one. Traps are left to the host.
    pub run: FuncId,
    /// Whether [`run`](Entries::run) has such an export, or a start function, to call.
    pub is_program: bool,
    /// `c (argc: i32, argv: word)`: maps and fills the memory, and calls the start function. Call it once,
    /// before any export. The arguments are the program's, and must outlive the instance.
    pub instantiate: FuncId,
    /// `c ()`: unmaps the memory. Call it at most once, after [`instantiate`](Entries::instantiate) has
    /// returned or thrown.
    pub release: FuncId,
    /// The exported functions by name, in the `tail` convention. A reference is an `i32`, and null is 0.
    pub exports: BTreeMap<String, FuncId>,
}

/// Validates a binary WebAssembly module and translates it.
pub fn translate(bytes: &[u8], options: Options<'_>) -> Result<Translation, Error> {
    let translated =
        bodies::validate_sections(bytes).and_then(|bodies| translate_with(bytes, options, &bodies));
    // A module that is not valid says so, even if something before the fault is not supported.
    translated.map(|(translation, _)| translation).or_else(|error| {
        Validator::new_with_features(FEATURES).validate_all(bytes)?;
        Err(error)
    })
}

/// Like [`translate`], but the module's own functions are only declared, and their bodies not even validated. Give
/// each to a JIT as a lazy function, with [`Bodies::define`] as its builder.
pub fn translate_lazily(bytes: Vec<u8>, options: Options<'_>) -> Result<(Translation, Bodies), Error> {
    let validations = bodies::validate_sections(&bytes)?;
    let (translation, instance) = translate_with(&bytes, options, &[])?;
    Ok((translation, Bodies::new(bytes, instance, validations)))
}

/// Translates all but the module's own functions, and of those the `bodies`.
fn translate_with(
    bytes: &[u8],
    options: Options<'_>,
    bodies: &[bodies::Validation],
) -> Result<(Translation, Instance), Error> {
    let mut module = Module::new();
    let instance = Instance::declare(&mut module, Sections::read(bytes)?, options)?;
    for (index, function) in instance.sections.functions.iter().enumerate() {
        if let Source::Import { module: from, name } = &function.source {
            let id = match options.mode {
                Mode::Native => instance.functions[index],
                Mode::Guest { .. } => guest::forward_import(&mut module, &instance, index)?,
            };
            native::define_import(&mut module, &instance, index, (from, name), id)?;
        }
    }
    bodies.iter().try_for_each(|body| bodies::define(&mut module, &instance, bytes, body))?;
    if let Some(memory) = instance.memory {
        native::define_grow(&mut module, instance.system, memory)?;
    }
    let entries = match options.mode {
        Mode::Native => native::define_entries(&mut module, &instance)?,
        Mode::Guest { stack_limit } => guest::define_entries(&mut module, &instance, stack_limit)?,
    };
    Ok((Translation { module, entries }, instance))
}
