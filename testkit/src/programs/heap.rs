//! A collector that moves every object at every collection, and poisons what it leaves.
//!
//! ```text
//! object:  | header, field 0, field 1 (a word each) | REGION plain bytes | id |
//!          0                                        24                   88   96
//! ```
//!
//! The header is unused. It is there so that an object of the bundled heap can have the same offsets.
//!
//! A `ref` to an object is its address plus [`TAG`]. Any other `ref` is null or has 01 as its low bits.
//! Objects lie in a ring, and each collection copies the live ones to just after the last. So an old
//! address stays invalid for a long time, and a root that the collector missed once is refused later.

use springtail_ir::{Error, WordSize};

use crate::random::Random;

/// The bytes that a program may reach from any pointer, and in any object.
pub(super) const REGION: usize = 64;
pub(super) const TAG: u64 = 2;
pub(super) const FIELDS: usize = 2;
pub(super) const BYTES_OFFSET: usize = 24;
pub(super) const ID_OFFSET: usize = BYTES_OFFSET + REGION;
pub(super) const OBJECT_SIZE: usize = ID_OFFSET + 8;
const POISON: u8 = 0xdb;

#[derive(Debug)]
pub(super) struct Heap {
    /// The places that have been used. It never outgrows its capacity, so it never moves.
    pub bytes: Vec<u8>,
    places: usize,
    /// The address of the first byte.
    pub base: u64,
    word: WordSize,
    /// The objects are those numbered from `first` up to `end`. A number wraps round to give a place.
    first: usize,
    end: usize,
    /// During a collection, the new `ref` of each old object that has been copied.
    forwarded: Vec<Option<u64>>,
    allocated: u64,
    pub moved: u64,
}

impl Heap {
    /// A heap at address 0, with room for `capacity` objects.
    pub fn new(capacity: usize, word: WordSize) -> Heap {
        let (bytes, places) = (Vec::with_capacity(2 * capacity * OBJECT_SIZE), 2 * capacity);
        Heap { bytes, places, base: 0, word, first: 0, end: 0, forwarded: Vec::new(), allocated: 0, moved: 0 }
    }

    /// The bytes of all its places.
    pub fn size(&self) -> usize {
        self.places * OBJECT_SIZE
    }

    fn start_of(&self, number: usize) -> usize {
        number % self.places * OBJECT_SIZE
    }

    fn read(&self, start: usize, size: usize) -> u64 {
        let mut bytes = [0; 8];
        bytes[..size].copy_from_slice(&self.bytes[start..start + size]);
        u64::from_le_bytes(bytes)
    }

    fn write(&mut self, start: usize, size: usize, bits: u64) {
        self.bytes[start..start + size].copy_from_slice(&bits.to_le_bytes()[..size]);
    }

    /// Takes the next place, and gives its start and its `ref`.
    fn take(&mut self) -> (usize, u64) {
        let start = self.start_of(self.end);
        self.end += 1;
        self.bytes.resize(self.bytes.len().max(start + OBJECT_SIZE), 0);
        (start, self.base + start as u64 + TAG)
    }

    /// A new object, or `None` if there is no room.
    pub fn allocate(&mut self, fields: [u64; FIELDS]) -> Option<u64> {
        if self.end - self.first == self.places / 2 {
            return None;
        }
        let ((start, reference), word) = (self.take(), self.word.bytes() as usize);
        self.allocated += 1;
        let mut random = Random(self.allocated);
        for offset in (BYTES_OFFSET..OBJECT_SIZE).step_by(8) {
            self.write(start + offset, 8, random.bits());
        }
        fields
            .into_iter()
            .enumerate()
            .for_each(|(index, field)| self.write(start + (1 + index) * word, word, field));
        Some(reference)
    }

    /// Which of the first `count` objects `reference` points to, or `None` if it is an immediate.
    fn find(&self, reference: u64, count: usize) -> Result<Option<usize>, Error> {
        if reference == 0 || reference & 3 == 1 {
            return Ok(None);
        }
        let offset = (reference & u64::MAX >> (64 - 8 * self.word.bytes())).wrapping_sub(self.base + TAG);
        if offset < self.bytes.len() as u64 && offset.is_multiple_of(OBJECT_SIZE as u64) {
            let index =
                (offset as usize / OBJECT_SIZE + self.places - self.first % self.places) % self.places;
            if index < count {
                return Ok(Some(index));
            }
        }
        Err(Error::new(format!("the ref {reference:#x} is stale or forged, or was reported twice")))
    }

    /// A number for a `ref` that stays the same when its object moves.
    pub fn identify(&self, reference: u64) -> Result<u64, Error> {
        let index = self.find(reference, self.end - self.first)?;
        Ok(index.map_or(reference, |index| self.read(self.start_of(self.first + index) + ID_OFFSET, 8)))
    }

    pub fn start_collection(&mut self) {
        self.forwarded = vec![None; self.end - self.first];
    }

    /// The new value of a root or a field.
    pub fn forward(&mut self, reference: u64) -> Result<u64, Error> {
        let Some(index) = self.find(reference, self.forwarded.len())? else { return Ok(reference) };
        if let Some(moved) = self.forwarded[index] {
            return Ok(moved);
        }
        let (from, (to, moved)) = (self.start_of(self.first + index), self.take());
        self.bytes.copy_within(from..from + OBJECT_SIZE, to);
        self.forwarded[index] = Some(moved);
        self.moved += 1;
        Ok(moved)
    }

    /// Copies all that the roots reach, and poisons the old objects.
    pub fn finish_collection(&mut self) -> Result<(), Error> {
        let (first_copy, word) = (self.first + self.forwarded.len(), self.word.bytes() as usize);
        let mut scanned = first_copy;
        while scanned < self.end {
            for field in 1..=FIELDS {
                let start = self.start_of(scanned) + field * word;
                let moved = self.forward(self.read(start, word))?;
                self.write(start, word, moved);
            }
            scanned += 1;
        }
        for old in self.first..first_copy {
            let start = self.start_of(old);
            self.bytes[start..start + OBJECT_SIZE].copy_from_slice(&[POISON; OBJECT_SIZE]);
        }
        self.first = first_copy;
        Ok(())
    }
}
