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
//! The one exception is [`CodeMemory::open_to_tools`].
//!
//! What is freed stays in its chunk, and is the first choice for the next request of its kind.

mod chunk;
mod gaps;

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io, ptr};

pub use chunk::Chunk;

use crate::os::{self, Reservation};
use gaps::Gaps;

/// Chunks are multiples of the largest page size of any supported system, at which Windows also maps views.
const GRANULE: usize = 64 << 10;

/// What every piece of code, constants and writable data is a multiple of, so that no useless gaps arise.
const GRAINS: [usize; 3] = [16, 8, 8];

/// Traps wherever it is run: `int3`, or `udf`.
const TRAP: u8 = if cfg!(target_arch = "aarch64") { 0 } else { 0xcc };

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

impl Request {
    /// No memory.
    pub const NONE: Request = Request { size: 0, align: 1 };
}

/// The addresses of some code, constants and writable data. Any may be empty.
pub type Pieces = [Range<usize>; 3];

/// What may be done with a chunk, besides reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protection {
    Execute,
    Read,
    Write,
    #[cfg(target_os = "linux")]
    WriteAndExecute,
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
    range: Reservation,
    /// How much of the range is in chunks.
    used: usize,
    chunks: Vec<Arc<Chunk>>,
    rooms: [Room; 3],
    gaps: [Gaps; 3],
    /// Those of code, constants and writable data.
    protections: [Protection; 3],
}

impl CodeMemory {
    /// The largest range in which every 32-bit displacement fits.
    pub const MAX_CAPACITY: usize = (1 << 31) - 2 * GRANULE;

    /// Reserves addresses for `capacity` bytes, or [`CodeMemory::MAX_CAPACITY`]. That uses no memory yet.
    pub fn reserve(capacity: usize) -> Result<CodeMemory, MemoryError> {
        let size = capacity.clamp(1, Self::MAX_CAPACITY).next_multiple_of(GRANULE);
        // libgcc takes a function whose address has 32 low zero bits for one that a linker discarded, and
        // will not unwind through it. A range with such an address is held, so that the next differs.
        let mut unfit = Vec::new();
        let range = loop {
            let range = Reservation::new(size)?;
            let start = range.address() as u64;
            if start.next_multiple_of(1 << 32) >= start + size as u64 {
                break range;
            }
            unfit.push(range);
        };
        let (chunks, rooms, gaps) = Default::default();
        let protections = [Protection::Execute, Protection::Read, Protection::Write];
        Ok(CodeMemory { range, used: 0, chunks, rooms, gaps, protections })
    }

    /// Puts new chunks of code in private memory that is both writable and executable. A debugger cannot
    /// plant a breakpoint in a shared mapping, and perf reads its map only for memory with no file.
    #[cfg(target_os = "linux")]
    pub fn open_to_tools(&mut self) {
        self.protections[0] = Protection::WriteAndExecute;
    }

    /// The lowest address of the range.
    pub fn base(&self) -> usize {
        self.range.address()
    }

    /// The size of the range in bytes.
    pub fn capacity(&self) -> usize {
        self.range.size()
    }

    /// How far above the base anything has been allocated. The next code starts no higher than that.
    pub fn used(&self) -> usize {
        self.used
    }

    /// Allocates code, zeroed constants and zeroed writable data, or none of them. Until something is freed, each
    /// lies above all that was allocated before with the same protection.
    pub fn allocate(&mut self, requests: [Request; 3]) -> Result<Pieces, MemoryError> {
        let size = |kind: usize| requests[kind].size.next_multiple_of(GRAINS[kind] as u64);
        let align = |kind: usize| requests[kind].align as usize;
        let reused = [0, 1, 2].map(|kind| {
            let size = usize::try_from(size(kind)).ok().filter(|&size| size > 0)?;
            self.gaps[kind].find(size, align(kind), GRAINS[kind])
        });
        let least = [0, 1, 2].map(|kind| {
            let Room { next, end, .. } = self.rooms[kind];
            let fits = size(kind) <= end.saturating_sub(next.next_multiple_of(align(kind))) as u64;
            if fits || reused[kind].is_some() { 0 } else { size(kind).next_multiple_of(GRANULE as u64) }
        });
        let mut spare = ((self.range.size() - self.used) as u64)
            .checked_sub(least.iter().sum())
            .ok_or(MemoryError::Full { capacity: self.range.size() })? as usize;
        for (kind, least) in least.into_iter().enumerate().filter(|&(_, least)| least > 0) {
            // Chunks double, so that there are few mappings, up to a size whose unused end matters little.
            let doubled = (2 * self.rooms[kind].chunk_size).min(self.range.size() / 64 / GRANULE * GRANULE);
            let extra = doubled.saturating_sub(least as usize).min(spare);
            spare -= extra;
            self.rooms[kind] = self.add_chunk(least as usize + extra, self.protections[kind])?;
        }
        let pieces = [0, 1, 2].map(|kind| {
            let start = reused[kind].unwrap_or(self.rooms[kind].next.next_multiple_of(align(kind)));
            start..start + size(kind) as usize
        });
        let wanted = pieces.iter().enumerate().filter(|(_, piece)| !piece.is_empty());
        wanted.clone().try_for_each(|(_, piece)| self.chunk(piece.start).own())?;
        for (kind, piece) in wanted {
            if reused[kind].is_some() {
                self.gaps[kind].take(piece.clone());
                // SAFETY: the piece was free.
                unsafe { self.fill(piece, 0) };
            } else {
                self.rooms[kind].next = piece.end;
            }
        }
        Ok(pieces)
    }

    /// Takes back what [`allocate`](CodeMemory::allocate) gave.
    ///
    /// # Safety
    ///
    /// The pieces must be allocated, and nothing may use them from now on.
    pub unsafe fn free(&mut self, pieces: Pieces) {
        for (kind, piece) in pieces.into_iter().enumerate().filter(|(_, piece)| !piece.is_empty()) {
            let chunk = self.chunk(piece.start);
            // A stale call then traps, until the room is used again.
            if kind == 0 && chunk.own().is_ok() {
                // SAFETY: the caller vouches for the piece.
                unsafe { self.fill(&piece, TRAP) };
                chunk.has_rewritten(piece.start, piece.len());
            }
            let whole = chunk.range.clone();
            self.gaps[kind].add(piece, whole);
        }
    }

    /// The piece must be unused.
    unsafe fn fill(&self, piece: &Range<usize>, byte: u8) {
        // SAFETY: the bytes lie in a writable mapping of ours, and the caller vouches that they are unused.
        unsafe { self.chunk(piece.start).writable(piece.start, piece.len()).write_bytes(byte, piece.len()) };
    }

    /// The chunk that holds `address`.
    ///
    /// # Panics
    ///
    /// If that lies below them all.
    pub fn chunk(&self, address: usize) -> &Arc<Chunk> {
        &self.chunks[self.chunks.partition_point(|chunk| chunk.range.start <= address) - 1]
    }

    fn add_chunk(&mut self, size: usize, protection: Protection) -> Result<Room, MemoryError> {
        let address = self.range.address() + self.used;
        // SAFETY: nothing above `used` has been committed.
        let view = unsafe { self.range.commit(self.used, size, protection) }?;
        self.used += size;
        self.chunks.push(Arc::new(Chunk::new(address..address + size, protection, view)));
        Ok(Room { next: address, end: address + size, chunk_size: size })
    }

    /// Fills in newly allocated memory of any protection. Code must then be [published](CodeMemory::publish).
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
        let to = self.chunk(address).writable(address, bytes.len());
        // SAFETY: the bytes lie in a writable mapping of ours, and the caller vouches that they are unused.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
    }

    /// Makes `size` bytes of newly written code at `address` fit to run on every thread of the process.
    ///
    /// # Panics
    ///
    /// If the bytes were not allocated here.
    pub fn publish(&self, address: usize, size: usize) -> Result<(), MemoryError> {
        assert!(address >= self.base() && address.saturating_add(size) <= self.base() + self.used);
        // SAFETY: every chunk is readable.
        unsafe { os::flush(address, size) }?;
        // On x86 a core throws away what it has fetched when that is written, and none is about to run this code.
        if cfg!(target_arch = "aarch64") { os::synchronise_cores() } else { Ok(()) }
    }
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
