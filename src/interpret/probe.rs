//! Whether a `trapping` access would fault, found out without a signal.
//!
//! The kernel says `EFAULT` instead of faulting, so a byte is sent through a pipe: out of the page to test
//! reading, and back into it to test writing. Good pages are remembered until C runs and may unmap them.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::ptr;

use super::keeping_errno;
use crate::ir::Error;

/// No system has smaller pages.
const PAGE: usize = 4096;
const REMEMBERED: usize = 64;

pub(super) struct Probe {
    reader: PipeReader,
    writer: PipeWriter,
    /// Good pages by their number, each with whether it is known to be writable.
    good: [Option<(usize, bool)>; REMEMBERED],
}

impl Probe {
    pub fn new() -> Result<Probe, Error> {
        let (reader, writer) =
            io::pipe().map_err(|error| Error::new(format!("the interpreter needs a pipe: {error}")))?;
        Ok(Probe { reader, writer, good: [None; REMEMBERED] })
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
            if !keeping_errno(|| self.ask_kernel(address, is_store)) {
                return false;
            }
            self.good[page % REMEMBERED] = Some((page, is_store));
        }
        true
    }

    fn ask_kernel(&self, address: usize, is_store: bool) -> bool {
        let (reader, writer) = (self.reader.as_raw_fd(), self.writer.as_raw_fd());
        let (byte, mut spare) = (ptr::with_exposed_provenance_mut(address), 0_u8);
        // SAFETY: the kernel checks the address. The only write to it puts back the byte that it held, where
        // the program is about to store anyway. Each read follows a write, so none blocks.
        unsafe {
            if libc::write(writer, byte, 1) != 1 {
                return false;
            }
            let is_stored = is_store && libc::read(reader, byte, 1) == 1;
            if !is_stored {
                libc::read(reader, (&raw mut spare).cast(), 1);
            }
            is_stored == is_store
        }
    }
}
