//! A stretch of memory that is filled in order: the nursery, or the old objects.

use std::ops::Range;
use std::slice;

use super::object::WORD;
use crate::guest::Pages;

/// What a verified heap leaves in place of dead objects. It is no header, no address that can be mapped on a
/// 64-bit system, and has tag 0.
pub(super) const POISON: usize = 0xdead_beef_fead_bee8_u64 as usize;

/// The copier moves a small object as this many bytes, so that many must be usable from any object's start.
pub(super) const SLACK: usize = 32;

/// The objects lie from `start` to `top`.
#[derive(Debug)]
pub(super) struct Space {
    pages: Pages,
    /// The end of the usable pages.
    committed: usize,
    pub start: usize,
    pub top: usize,
}

impl Space {
    pub fn new(capacity: usize) -> Option<Space> {
        let pages = Pages::reserve(capacity.checked_add(SLACK)?)?;
        let start = pages.start();
        Some(Space { pages, committed: start, start, top: start })
    }

    pub fn used(&self) -> Range<usize> {
        self.start..self.top
    }

    /// All its addresses, used or not.
    pub fn extent(&self) -> Range<usize> {
        self.pages.start()..self.pages.end()
    }

    pub fn room(&self) -> usize {
        self.pages.end() - SLACK - self.top
    }

    /// Whether this many bytes from the top can be used.
    pub fn prepare(&mut self, bytes: usize) -> bool {
        if bytes > self.room() {
            return false;
        }
        let end = self.top + bytes + SLACK;
        end <= self.committed
            || self.pages.commit(self.committed, end).map(|end| self.committed = end).is_some()
    }

    /// Empties it, and starts again at its lowest address.
    pub fn rewind(&mut self) {
        self.start = self.pages.start();
        self.top = self.start;
    }
}

/// # Safety
///
/// The words must be writable, and unused.
pub(super) unsafe fn poison(range: Range<usize>) {
    // SAFETY: the caller vouches for them.
    unsafe { slice::from_raw_parts_mut(range.start as *mut usize, range.len() / WORD) }.fill(POISON);
}
