//! Why something could not be compiled, linked or looked up.

use crate::{guest, ir};

/// Why something could not be compiled, linked or looked up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The module is not valid, or passes a limit.
    #[error(transparent)]
    Ir(#[from] ir::Error),

    /// A target or a processor feature is not supported.
    #[error("{0}")]
    Target(String),

    /// The host has nothing for an import.
    #[error("in @{user}: the import @{name} was not given an address, and is in no loaded library")]
    UnresolvedImport {
        /// The import.
        name: String,
        /// A function or datum that uses it.
        user: String,
    },

    /// The host has nothing for a thread-local import, to which no one address can be given.
    #[error("in @{user}: no loaded library has a thread-local variable for the import @{name}")]
    UnresolvedThreadLocal {
        /// The import.
        name: String,
        /// A function that uses it.
        user: String,
    },

    /// A symbol is used, but has no definition yet.
    #[error("in @{user}: @{name} is declared but not defined")]
    Undefined {
        /// The symbol.
        name: String,
        /// A function or datum that uses it.
        user: String,
    },

    /// The JIT is full, or the system refused it memory.
    #[error("{0}")]
    Memory(String),

    /// The JIT could not write its perf map.
    #[error("cannot write {path}: {cause}")]
    PerfMap {
        /// The map.
        path: String,
        /// The system's answer.
        cause: std::io::Error,
    },

    /// Guest code could not be linked or run.
    #[error(transparent)]
    Guest(#[from] guest::Error),

    /// A `guest` function did not return: it threw, halted or was killed.
    #[error("{0}")]
    Ended(guest::Ending),

    /// A function that was asked for is missing, is not finalised, or has another signature.
    #[error("{0}")]
    Lookup(String),
}
