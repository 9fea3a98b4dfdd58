//! Memory that is mapped twice, through a nameless file for each chunk.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, ptr};

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, c_int};
use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};

use crate::memory::{MemoryError, Protection};

/// A mapping that goes when this is dropped.
#[derive(Debug)]
pub struct Mapping {
    address: usize,
    size: usize,
}

impl Mapping {
    fn new(size: usize, protection: c_int, flags: c_int, file: RawFd) -> Option<Mapping> {
        // SAFETY: the system picks an address that is not in use.
        let address = unsafe { libc::mmap(ptr::null_mut(), size, protection, flags, file, 0) };
        (address != libc::MAP_FAILED).then(|| Mapping { address: address as usize, size })
    }

    pub fn address(&self) -> usize {
        self.address
    }

    /// Moves this view, and the same pages at `address`, to a copy that no other process has. A thread that runs or
    /// reads them meanwhile sees the same bytes in either.
    ///
    /// # Safety
    ///
    /// This must be the view that committing `address` gave, and nothing may write to it meanwhile.
    pub unsafe fn unshare(&self, address: usize, protection: Protection) -> Result<(), MemoryError> {
        let file = memory_file(self.size)?;
        let copy = Mapping::of_file(&file, self.size)?;
        // SAFETY: the copy is new, and the caller vouches for the pages that are replaced.
        unsafe {
            ptr::copy_nonoverlapping(address as *const u8, copy.address as *mut u8, self.size);
            map_over(address, self.size, protection, &file)?;
            map_over(self.address, self.size, Protection::Write, &file)
        }
    }

    fn of_file(file: &OwnedFd, size: usize) -> Result<Mapping, MemoryError> {
        Mapping::new(size, PROT_READ | PROT_WRITE, MAP_SHARED, file.as_raw_fd())
            .ok_or_else(|| MemoryError::last("map memory for code"))
    }
}

/// # Safety
///
/// The pages at `address` must be ours to replace.
unsafe fn map_over(address: usize, size: usize, protection: Protection, file: &OwnedFd) -> Result<(), MemoryError> {
    let (protection, flags) = (bits(protection), MAP_SHARED | MAP_FIXED);
    // SAFETY: the caller vouches for the pages.
    match unsafe { libc::mmap(address as *mut _, size, protection, flags, file.as_raw_fd(), 0) } {
        libc::MAP_FAILED => Err(MemoryError::last("map executable memory")),
        _ => Ok(()),
    }
}

fn bits(protection: Protection) -> c_int {
    match protection {
        Protection::Execute => PROT_READ | PROT_EXEC,
        Protection::Read => PROT_READ,
        Protection::Write => PROT_READ | PROT_WRITE,
        Protection::WriteAndExecute => PROT_READ | PROT_WRITE | PROT_EXEC,
    }
}

/// A count that each `fork` after the first call raises, in both processes.
pub fn forks() -> usize {
    static FORKS: AtomicUsize = AtomicUsize::new(0);
    static WATCH: Once = Once::new();
    unsafe extern "C" fn count() {
        FORKS.fetch_add(1, Ordering::SeqCst);
    }
    // SAFETY: the handler only counts.
    WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, Some(count), Some(count)) });
    FORKS.load(Ordering::SeqCst)
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this owns the mapping.
        unsafe { libc::munmap(self.address as *mut _, self.size) };
    }
}

/// A range of addresses that uses no memory until parts are committed.
#[derive(Debug)]
pub struct Reservation(Mapping);

impl Reservation {
    pub fn new(size: usize) -> Result<Reservation, MemoryError> {
        let range = Mapping::new(size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
        range.map(Reservation).ok_or_else(|| MemoryError::last("reserve addresses for code"))
    }

    pub fn address(&self) -> usize {
        self.0.address
    }

    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Puts zeros in a part. Unless they are writable there, it gives a view in which they are.
    ///
    /// # Safety
    ///
    /// The part must lie in the range, and be unused.
    pub unsafe fn commit(
        &self,
        offset: usize,
        size: usize,
        protection: Protection,
    ) -> Result<Option<Mapping>, MemoryError> {
        let address = self.address() + offset;
        // SAFETY: the caller vouches for the pages.
        let in_place = |action| match unsafe { libc::mprotect(address as *mut _, size, bits(protection)) } {
            0 => Ok(None),
            _ => Err(MemoryError::last(action)),
        };
        match protection {
            Protection::Write => in_place("give memory for data"),
            Protection::WriteAndExecute => in_place("give memory that is writable and executable"),
            Protection::Execute | Protection::Read => {
                let file = memory_file(size)?;
                let view = Mapping::of_file(&file, size)?;
                // SAFETY: the caller vouches for the pages.
                unsafe { map_over(address, size, protection, &file) }.map(|()| Some(view))
            }
        }
    }
}

/// A nameless file of `size` zeros in memory.
fn memory_file(size: usize) -> Result<OwnedFd, MemoryError> {
    const ACTION: &str = "create a memory file for code";
    // Passing the limit on the size of files would not fail, but raise a fatal signal.
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is valid to write.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if limit.rlim_cur < size as libc::rlim_t {
        return Err(MemoryError::Refused { action: ACTION, cause: io::ErrorKind::FileTooLarge.into() });
    }
    // SAFETY: the name is a C string.
    let file = unsafe { libc::memfd_create(c"springtail".as_ptr(), libc::MFD_CLOEXEC) };
    if file < 0 {
        return Err(MemoryError::last(ACTION));
    }
    // SAFETY: the descriptor is open, and nothing else owns it.
    let file = std::fs::File::from(unsafe { OwnedFd::from_raw_fd(file) });
    file.set_len(size as u64).map_err(|cause| MemoryError::Refused { action: ACTION, cause })?;
    Ok(file.into())
}
