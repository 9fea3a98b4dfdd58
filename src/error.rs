//! Why something could not be compiled, linked or looked up.

#[cfg(feature = "guest")]
use crate::guest;
use crate::ir;

/// Any error, as the builder of a lazy function gives it.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why something could not be compiled, linked or looked up.
///
/// ```
/// use springtail::{Error, Jit, Options, ir};
///
/// let source = "import fn c @nowhere()\n fn c @f() {\n call @nowhere()\n ret\n }";
/// let mut jit = Jit::new(ir::text::parse(source, "f.sir")?, Options::default())?;
/// assert!(matches!(jit.finalize(), Err(Error::UnresolvedImport { name, .. }) if name == "nowhere"));
///
/// // The definition still waits.
/// extern "C" fn nowhere() {}
/// jit.define_symbol("nowhere", nowhere as *const u8);
/// jit.finalize()?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The module is not valid, or passes a limit.
    #[error(transparent)]
    Ir(#[from] ir::Error),

    /// Some text is not a valid module.
    #[error(transparent)]
    Text(#[from] ir::text::Diagnostics),

    /// A target or a processor feature is not supported.
    #[error("{0}")]
    Target(String),

    /// The host has nothing for an import.
    #[error("in @{user}: the import @{name} was not given an address, and is in no loaded library")]
    #[non_exhaustive]
    UnresolvedImport {
        /// The import.
        name: String,
        /// A function or datum that uses it.
        user: String,
    },

    /// The host has nothing for a thread-local import, to which no one address can be given.
    #[error("in @{user}: no loaded library has a thread-local variable for the import @{name}")]
    #[non_exhaustive]
    UnresolvedThreadLocal {
        /// The import.
        name: String,
        /// A function that uses it.
        user: String,
    },

    /// A symbol is used, but has no definition yet.
    #[error("in @{user}: @{name} is declared but not defined")]
    #[non_exhaustive]
    Undefined {
        /// The symbol.
        name: String,
        /// A function or datum that uses it.
        user: String,
    },

    /// A symbol cannot be freed, because something that stays names it.
    #[error("@{name} cannot be freed while @{user} uses it")]
    #[non_exhaustive]
    InUse {
        /// The symbol.
        name: String,
        /// A function or datum whose definition names it, or whose replaced body does.
        user: String,
    },

    /// A lazy function could not be compiled at its call.
    #[error("@{function} could not be compiled: {cause}")]
    #[non_exhaustive]
    Lazy {
        /// The function.
        function: String,
        /// What its builder gave, or else another [`Error`].
        cause: Cause,
    },

    /// This thread asked for the lock of a [`SharedJit`](crate::SharedJit) while it held it.
    #[error("this thread holds the JIT's lock already")]
    Locked,

    /// The JIT is full, or the system refused it memory.
    #[error("{0}")]
    Memory(String),

    /// The JIT could not write its perf map.
    #[error("cannot write {path}: {cause}")]
    #[non_exhaustive]
    PerfMap {
        /// The map.
        path: String,
        /// The system's answer.
        cause: std::io::Error,
    },

    /// Guest code could not be linked or run.
    #[cfg(feature = "guest")]
    #[error(transparent)]
    Guest(#[from] guest::Error),

    /// A `guest` function did not return: it threw, halted or was killed.
    #[cfg(feature = "guest")]
    #[error("{0}")]
    Ended(guest::Ending),

    /// A function that was asked for is missing, is not finalised, or does not suit the request.
    #[error("{0}")]
    Lookup(String),
}

#[doc(hidden)]
impl From<springtail_runtime::MemoryError> for Error {
    fn from(error: springtail_runtime::MemoryError) -> Error {
        Error::Memory(error.to_string())
    }
}
