//! Memory for generated code and its data.
//!
//! Everything lies in one reserved range of under 2 GiB, so 32-bit displacements always reach. The range
//! is handed out from the bottom in chunks, each with one protection for life:
//!
//! ```text
//! reserved:   | code r-x | constants r-- | data rw- | code r-x |     inaccessible     |
//!                  |            |                        |
//! elsewhere:     rw-          rw-                      rw-         the same pages again
//! ```
//!
//! Code and constants are written through the second view. So no mapping is ever both writable and
//! executable, and adding a function changes no protection under a thread that runs on the same page.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::{fmt, io, ptr};

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, c_int};
use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};

/// Chunks are multiples of the largest page size of any supported system.
const GRANULE: usize = 64 << 10;

/// Why there is no memory for code.
#[derive(Debug)]
#[non_exhaustive]
pub enum MemoryError {
    /// The reserved range has no room.
    Full {
        /// The size of the range in bytes.
        capacity: usize,
    },
    /// The system refused.
    Refused {
        /// What was asked of it.
        action: &'static str,
        /// Its answer.
        cause: io::Error,
    },
}

impl MemoryError {
    /// The failure of the system call just made.
    pub(crate) fn last(action: &'static str) -> MemoryError {
        MemoryError::Refused { action, cause: io::Error::last_os_error() }
    }
}

impl fmt::Display for MemoryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            MemoryError::Full { capacity } => {
                write!(f, "the code and data do not fit in the JIT's capacity of {capacity} bytes")
            }
            MemoryError::Refused { action, cause } => write!(f, "the system refused to {action}: {cause}"),
        }
    }
}

impl std::error::Error for MemoryError {}

/// How much memory of one protection is wanted.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The size in bytes.
    pub size: u64,
    /// The alignment: a power of two up to 4096.
    pub align: u32,
}

/// A mapping that goes when this is dropped.
#[derive(Debug)]
struct Mapping {
    address: usize,
    size: usize,
}

impl Mapping {
    fn new(size: usize, protection: c_int, flags: c_int, file: RawFd) -> Option<Mapping> {
        // SAFETY: the system picks an address that is not in use.
        let address = unsafe { libc::mmap(ptr::null_mut(), size, protection, flags, file, 0) };
        (address != libc::MAP_FAILED).then(|| Mapping { address: address as usize, size })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this owns the mapping.
        unsafe { libc::munmap(self.address as *mut _, self.size) };
    }
}

#[derive(Debug)]
struct Chunk {
    address: usize,
    size: usize,
    /// The writable view, unless the chunk is writable itself.
    view: Option<Mapping>,
}

/// The unused end of the newest chunk of one protection.
#[derive(Clone, Copy, Debug, Default)]
struct Room {
    next: usize,
    end: usize,
    chunk_size: usize,
}

/// A reserved range for code, constants and writable data. Dropping it unmaps them all.
#[derive(Debug)]
pub struct CodeMemory {
    range: Mapping,
    /// How much of the range is in chunks.
    used: usize,
    chunks: Vec<Chunk>,
    rooms: [Room; 3],
    /// The process that the rooms belong to.
    process: u32,
}

impl CodeMemory {
    /// The largest range in which every 32-bit displacement fits.
    pub const MAX_CAPACITY: usize = (1 << 31) - 2 * GRANULE;

    const PROTECTIONS: [c_int; 3] = [PROT_READ | PROT_EXEC, PROT_READ, PROT_READ | PROT_WRITE];

    /// Reserves addresses for `capacity` bytes, or [`CodeMemory::MAX_CAPACITY`]. That uses no memory yet.
    pub fn reserve(capacity: usize) -> Result<CodeMemory, MemoryError> {
        let size = capacity.clamp(1, Self::MAX_CAPACITY).next_multiple_of(GRANULE);
        // libgcc takes a function whose address has 32 low zero bits for one that a linker discarded, and
        // will not unwind through it. A range with such an address is held, so that the next differs.
        let mut unfit = Vec::new();
        let range = loop {
            let range = Mapping::new(size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1)
                .ok_or_else(|| MemoryError::last("reserve addresses for code"))?;
            let start = range.address as u64;
            if start.next_multiple_of(1 << 32) >= start + size as u64 {
                break range;
            }
            unfit.push(range);
        };
        let process = std::process::id();
        Ok(CodeMemory { range, used: 0, chunks: Vec::new(), rooms: Default::default(), process })
    }

    /// The lowest address of the range.
    pub fn base(&self) -> usize {
        self.range.address
    }

    /// How far above the base anything has been allocated. The next code starts no higher than that.
    pub fn used(&self) -> usize {
        self.used
    }

    /// Allocates zeroed code, constants and writable data, in that order, or none of them. Each lies above
    /// all that was allocated before with the same protection.
    pub fn allocate(&mut self, requests: [Request; 3]) -> Result<[usize; 3], MemoryError> {
        // After a `fork` both processes see the same shared pages, so the child leaves their rest alone.
        let process = std::process::id();
        if std::mem::replace(&mut self.process, process) != process {
            self.rooms = Default::default();
        }
        let needs_chunk = |room: Room, request: Request| {
            let start = room.next.next_multiple_of(request.align as usize);
            request.size > room.end.saturating_sub(start) as u64
        };
        let least = [0, 1, 2].map(|kind| match needs_chunk(self.rooms[kind], requests[kind]) {
            true => requests[kind].size.next_multiple_of(GRANULE as u64),
            false => 0,
        });
        let mut spare = ((self.range.size - self.used) as u64)
            .checked_sub(least.iter().sum())
            .ok_or(MemoryError::Full { capacity: self.range.size })? as usize;
        for (kind, least) in least.into_iter().enumerate().filter(|&(_, least)| least > 0) {
            // Chunks double, so that there are few mappings, up to a size whose unused end matters little.
            let doubled = (2 * self.rooms[kind].chunk_size).min(self.range.size / 64 / GRANULE * GRANULE);
            let extra = doubled.saturating_sub(least as usize).min(spare);
            spare -= extra;
            self.rooms[kind] = self.add_chunk(least as usize + extra, Self::PROTECTIONS[kind])?;
        }
        Ok([0, 1, 2].map(|kind| {
            let (room, Request { size, align }) = (&mut self.rooms[kind], requests[kind]);
            let start = room.next.next_multiple_of(align as usize);
            room.next = start + size as usize;
            start
        }))
    }

    fn add_chunk(&mut self, size: usize, protection: c_int) -> Result<Room, MemoryError> {
        let address = self.range.address + self.used;
        let view = if protection & PROT_WRITE != 0 {
            // SAFETY: the pages are an unused part of the reserved range.
            if unsafe { libc::mprotect(address as *mut _, size, protection) } != 0 {
                return Err(MemoryError::last("give memory for data"));
            }
            None
        } else {
            let file = memory_file(size)?;
            let file = file.as_raw_fd();
            let view = Mapping::new(size, PROT_READ | PROT_WRITE, MAP_SHARED, file)
                .ok_or_else(|| MemoryError::last("map memory for code"))?;
            // SAFETY: the pages replaced are an unused part of the reserved range.
            let mapped =
                unsafe { libc::mmap(address as *mut _, size, protection, MAP_SHARED | MAP_FIXED, file, 0) };
            if mapped == libc::MAP_FAILED {
                return Err(MemoryError::last("map executable memory"));
            }
            Some(view)
        };
        self.used += size;
        self.chunks.push(Chunk { address, size, view });
        Ok(Room { next: address, end: address + size, chunk_size: size })
    }

    /// Fills in allocated memory of any protection. Code must then be [published](CodeMemory::publish).
    ///
    /// # Safety
    ///
    /// Nothing may be running, reading or writing those bytes.
    ///
    /// # Panics
    ///
    /// If the bytes would not all lie in one allocation's chunk.
    pub unsafe fn write(&mut self, address: usize, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let chunk = &self.chunks[self.chunks.partition_point(|chunk| chunk.address <= address) - 1];
        let offset = address - chunk.address;
        assert!(offset <= chunk.size && bytes.len() <= chunk.size - offset);
        let to = chunk.view.as_ref().map_or(chunk.address, |view| view.address) + offset;
        // SAFETY: the bytes lie in a writable mapping of ours, and the caller vouches that they are unused.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to as *mut u8, bytes.len()) };
    }

    /// Makes `size` bytes of newly written code at `address` fit to run on every thread of the process.
    ///
    /// # Panics
    ///
    /// If the bytes were not allocated here.
    pub fn publish(&self, address: usize, size: usize) -> Result<(), MemoryError> {
        assert!(address >= self.base() && address.saturating_add(size) <= self.base() + self.used);
        // SAFETY: every chunk is readable.
        unsafe { crate::publish::publish(address, size) }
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

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use super::CodeMemory;

    /// Laid end to end, as the system lays them, five of these would cover two such addresses.
    #[test]
    fn no_range_holds_a_multiple_of_four_gib() {
        let ranges = [(); 5].map(|()| CodeMemory::reserve(CodeMemory::MAX_CAPACITY).unwrap());
        for range in &ranges {
            assert_eq!((range.base() - 1) >> 32, (range.base() + CodeMemory::MAX_CAPACITY - 1) >> 32);
        }
    }
}
