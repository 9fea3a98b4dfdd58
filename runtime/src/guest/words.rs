//! A thread's context words, as the host sees them.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::context::Context;

/// The context words of a thread, which guest code reaches with `context_load` and `pinned_load`. They start as 0,
/// and are not roots.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Words<'a> {
    /// The 16 user words. The bundled heap owns the last two.
    pub user: &'a [WordCell],
    /// The four pinned words. Those that the program does not pin are overwritten at will.
    pub pinned: &'a [WordCell],
}

/// One of a thread's [`Words`]. An idle thread and one that has stopped the world may both reach it.
#[derive(Debug)]
#[repr(transparent)]
pub struct WordCell(AtomicUsize);

impl WordCell {
    /// Its value.
    #[inline]
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Changes its value.
    #[inline]
    pub fn set(&self, value: usize) {
        self.0.store(value, Ordering::Relaxed);
    }
}

impl Context {
    pub(super) fn words(&self) -> Words<'_> {
        // SAFETY: the two types have one layout. The runtime uses the plain cells only while it keeps the world from
        // stopping, and only on their own thread.
        let shared = |cells: &[Cell<usize>]| unsafe { &*(ptr::from_ref(cells) as *const [WordCell]) };
        Words { user: shared(&self.user), pinned: shared(&self.pinned) }
    }
}
