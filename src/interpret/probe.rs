//! Whether a `trapping` access would fault, found out without a signal.
//!
//! Good pages are remembered until C runs and may unmap them.

use springtail_runtime::keeping_errno;

use super::system::Pages;
use crate::ir::Error;

/// No system has smaller pages.
const PAGE: usize = 4096;
const REMEMBERED: usize = 64;

pub(super) struct Probe {
    pages: Pages,
    /// Good pages by their number, each with whether it is known to be writable.
    good: [Option<(usize, bool)>; REMEMBERED],
}

impl Probe {
    pub fn new() -> Result<Probe, Error> {
        Ok(Probe { pages: Pages::new()?, good: [None; REMEMBERED] })
    }

    pub fn forget(&mut self) {
        self.good = [None; REMEMBERED];
    }

    /// Whether the program may load or store `size` bytes, which are from 1 to a page.
    pub fn allows(&mut self, address: usize, size: usize, is_store: bool) -> bool {
        address
            .checked_add(size - 1)
            .is_some_and(|last| [address, last].into_iter().all(|byte| self.allows_byte(byte, is_store)))
    }

    fn allows_byte(&mut self, address: usize, is_store: bool) -> bool {
        let page = address / PAGE;
        let is_known = |(known, is_writable)| known == page && (is_writable || !is_store);
        if !self.good[page % REMEMBERED].is_some_and(is_known) {
            if !keeping_errno(|| self.pages.allows(address, is_store)) {
                return false;
            }
            self.good[page % REMEMBERED] = Some((page, is_store));
        }
        true
    }
}
