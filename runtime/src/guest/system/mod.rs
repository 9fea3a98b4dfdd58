//! What guest stacks need of the operating system.

use std::num::NonZeroUsize;

#[cfg_attr(not(windows), path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod calls;

pub(super) use calls::{HeldSignals, SignalStack, is_in_this_module, native_stack};

/// A multiple of the page size of every supported system.
pub(super) const PAGE: usize = 64 << 10;
/// The usual size of a huge page.
pub(super) const HUGE_PAGE: usize = 2 << 20;

/// A range of addresses, which goes back to the system when this is dropped.
#[derive(Debug)]
pub(crate) struct Pages {
    start: NonZeroUsize,
    size: usize,
}

impl Pages {
    /// At least `size` addresses, none of them usable yet. If they can be, they are backed by huge pages, which
    /// take a fraction of the time to fault in.
    pub fn reserve(size: usize) -> Option<Pages> {
        let size = size.checked_next_multiple_of(if size < HUGE_PAGE { PAGE } else { HUGE_PAGE })?;
        Some(Pages { start: calls::reserve(size, size >= HUGE_PAGE)?, size })
    }

    /// At least `size` bytes of zeros.
    pub fn new(size: usize) -> Option<Pages> {
        Pages::reserve(size).filter(|pages| pages.commit_last(pages.size))
    }

    /// Makes the last `size` bytes usable, or all if there are fewer. False if the system refuses.
    pub fn commit_last(&self, size: usize) -> bool {
        let size = size.checked_next_multiple_of(HUGE_PAGE).map_or(self.size, |size| size.min(self.size));
        // SAFETY: the pages are ours.
        unsafe { calls::commit(self.end() - size, size) }
    }

    /// Makes the addresses from `start` to `end` usable, and gives how far that reached, which may be further.
    pub fn commit(&self, start: usize, end: usize) -> Option<usize> {
        assert!(self.start() <= start && start <= end && end <= self.end());
        let end = end.checked_next_multiple_of(HUGE_PAGE).map_or(self.end(), |end| end.min(self.end()));
        // SAFETY: the pages are ours.
        unsafe { calls::commit(start, end - start) }.then_some(end)
    }

    pub fn start(&self) -> usize {
        self.start.get()
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn end(&self) -> usize {
        self.start() + self.size
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the pages are ours, and whoever pointed into them owned this.
        unsafe { calls::release(self.start(), self.size) }
    }
}
