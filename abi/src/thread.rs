//! How a JIT's code finds thread-local data, which no loader knows of.
//!
//! Each thread has a *table* with a word for every datum: the address of its copy, or 0 before its first use.
//! A thread starts with a shared table of zeros. A datum's *handle* is the address of its word in that one,
//! and a thread keeps the distance from that table to its own in a word that the system gives it.
//!
//! ```text
//! address = *(handle + distance)
//! if address == 0 { address = first_use(handle) }
//! ```

/// Where each thread keeps the distance to its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadWord {
    /// At this offset from an ELF thread pointer.
    Elf(i32),
    /// In the thread-local block of a Windows image.
    Windows {
        /// The image's `_tls_index`.
        index: u16,
        /// The offset in the block.
        offset: i32,
    },
}

/// What code needs to know of the tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadTables {
    /// `None` if only a call can find the word. Then every look-up calls `first_use`.
    pub distance: Option<ThreadWord>,
    /// The address of the routine that turns a handle into the address of this thread's copy. On x86 it
    /// replaces the word that was pushed before the call, and on arm64 it replaces x16. It needs a native
    /// stack, and keeps every other register but the flags and arm64's x17.
    pub first_use: u64,
}
