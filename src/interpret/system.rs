//! What the interpreter asks of the system: whether a byte may be read or written.

#[cfg(unix)]
pub(super) use linux::{LastError, Pages};
#[cfg(windows)]
pub(super) use windows::{LastError, Pages};

#[cfg(unix)]
mod linux {
    use std::io::{self, PipeReader, PipeWriter};
    use std::os::fd::AsRawFd;
    use std::ptr;

    use crate::ir::Error;

    /// The kernel says `EFAULT` instead of faulting, so a byte is sent through a pipe: out of the page to test
    /// reading, and back into it to test writing.
    pub struct Pages {
        reader: PipeReader,
        writer: PipeWriter,
    }

    impl Pages {
        pub fn new() -> Result<Pages, Error> {
            let (reader, writer) =
                io::pipe().map_err(|error| Error::new(format!("the interpreter needs a pipe: {error}")))?;
            Ok(Pages { reader, writer })
        }

        pub fn allows(&self, address: usize, is_store: bool) -> bool {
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

    /// Linux has only `errno`.
    #[derive(Clone, Copy, Default)]
    pub struct LastError {}

    impl LastError {
        pub fn around(&mut self, call: impl FnOnce()) {
            call()
        }
    }
}

#[cfg(windows)]
mod windows {
    use std::ptr;

    use windows_sys::Win32::Foundation::{GetLastError, SetLastError};
    use windows_sys::Win32::System::Memory::{
        MEM_COMMIT, MEMORY_BASIC_INFORMATION, PAGE_EXECUTE_READWRITE, PAGE_EXECUTE_WRITECOPY, PAGE_GUARD,
        PAGE_NOACCESS, PAGE_READWRITE, PAGE_WRITECOPY, VirtualQuery,
    };

    use crate::ir::Error;

    const WRITABLE: u32 = PAGE_READWRITE | PAGE_WRITECOPY | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY;

    pub struct Pages;

    impl Pages {
        pub fn new() -> Result<Pages, Error> {
            Ok(Pages)
        }

        pub fn allows(&self, address: usize, is_store: bool) -> bool {
            let mut page = MEMORY_BASIC_INFORMATION::default();
            // SAFETY: it only describes the address, and leaves the zeros if that is not the process's.
            unsafe { VirtualQuery(ptr::without_provenance(address), &mut page, size_of_val(&page)) };
            let is_readable = page.State == MEM_COMMIT && page.Protect & (PAGE_NOACCESS | PAGE_GUARD) == 0;
            is_readable && (!is_store || page.Protect & WRITABLE != 0)
        }
    }

    /// What `GetLastError` must give the program. Even a look at Rust's thread-local data changes the real one.
    #[derive(Clone, Copy, Default)]
    pub struct LastError(u32);

    impl LastError {
        /// Makes this the real one during the program's call to C.
        pub fn around(&mut self, call: impl FnOnce()) {
            // SAFETY: it is this thread's own.
            unsafe { SetLastError(self.0) };
            call();
            // SAFETY: the same.
            self.0 = unsafe { GetLastError() };
        }
    }
}
