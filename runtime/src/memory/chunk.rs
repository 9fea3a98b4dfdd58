//! A part of the reserved range that has one protection, and how to write to it.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{MemoryError, Protection};
use crate::failure::lock;
use crate::os::{self, Mapping};

/// A part of a [`CodeMemory`](super::CodeMemory). Any thread can patch code through it.
#[derive(Debug)]
pub struct Chunk {
    pub(super) range: Range<usize>,
    protection: Protection,
    /// The writable view, unless the chunk is writable itself.
    view: Option<Mapping>,
    /// How many forks there had been when the pages were last this process's alone.
    forks: Mutex<usize>,
}

impl Chunk {
    pub(super) fn new(range: Range<usize>, protection: Protection, view: Option<Mapping>) -> Chunk {
        Chunk { range, protection, view, forks: Mutex::new(os::forks()) }
    }

    /// Comes before a write. After a `fork` both processes see the same shared pages, so each that wants to
    /// change them takes a copy.
    pub(super) fn own(&self) -> Result<(), MemoryError> {
        let (mut seen, forks) = (lock(&self.forks), os::forks());
        if let Some(view) = self.view.as_ref().filter(|_| *seen != forks) {
            // SAFETY: that is the view of this range, and nothing writes to it without coming here first.
            unsafe { view.unshare(self.range.start, self.protection) }?;
            *seen = forks;
        }
        Ok(())
    }

    /// Where to write `size` bytes that are to be at `address`.
    pub(super) fn writable(&self, address: usize, size: usize) -> *mut u8 {
        assert!(self.range.contains(&address) && size <= self.range.end - address);
        (self.view.as_ref().map_or(self.range.start, Mapping::address) + (address - self.range.start)) as _
    }

    /// Says that instructions which may have run have been changed.
    pub(super) fn has_rewritten(&self, address: usize, size: usize) {
        if self.protection == Protection::Execute {
            // SAFETY: the bytes are executable, and mapped twice.
            unsafe { os::forget_translations(address, size) };
        }
    }

    /// Changes instructions that other threads may be running, with one aligned store. Each core runs either the
    /// old bytes or the new, and only the new after [`synchronise_cores`](crate::synchronise_cores).
    ///
    /// # Safety
    ///
    /// The memory must still be there. Both forms must be sound to run, and have the same instruction
    /// boundaries. On arm64 they must be among the few instructions that may be changed under a running core,
    /// such as `b`, `bl` and `nop`.
    ///
    /// # Panics
    ///
    /// If the bytes do not lie in one aligned word of eight in this chunk.
    pub unsafe fn patch(&self, address: usize, bytes: &[u8]) -> Result<(), MemoryError> {
        let (word, skipped) = (address & !7, address & 7);
        assert!(skipped + bytes.len() <= 8);
        self.own()?;
        // SAFETY: the word is aligned and writable, and whoever else writes to it is patching too.
        let atomic = unsafe { AtomicU64::from_ptr(self.writable(word, 8).cast()) };
        atomic.update(Ordering::SeqCst, Ordering::SeqCst, |old| {
            let mut new = old.to_le_bytes();
            new[skipped..][..bytes.len()].copy_from_slice(bytes);
            u64::from_le_bytes(new)
        });
        self.has_rewritten(word, 8);
        // SAFETY: every chunk is readable.
        unsafe { os::flush(word, 8) }
    }
}
