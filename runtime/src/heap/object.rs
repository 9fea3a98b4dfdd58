//! An object's header, and which of its words are `ref`s. `docs/heap.md` specifies this for users.
//!
//! ```text
//!  31    24 23    16 15          4     3        2         1      0
//! |  type  | shape  | payload size | OWNER | COUNTED | WATCHED | 1 |
//! ```
//!
//! A header whose low bit is 0 is the address of the object's copy. A layout is a header with the pointer's
//! tag in place of the size, and no flag but `COUNTED`.

use std::ops::Range;

pub(super) const WORD: usize = size_of::<usize>();
/// The alignment of every object. The bits of a `ref` below it are its tag.
pub(super) const ALIGN: usize = 8;
/// The largest whole size of an object in the nursery.
pub(super) const FRESH: usize = 4096;

/// The object is old, and the barrier must report a store to it.
const WATCHED: usize = 2;
/// The shape counts the leading `ref`s. Otherwise it is a mask of the raw words.
const COUNTED: usize = 4;
/// The object's one word names a process that it owns.
const OWNER: usize = 8;
/// The size field of an object whose payload's size is in the word before its header.
const LARGE: usize = 0xfff;
const SHAPE: usize = 0xff << 16;
const TYPE: usize = 0xff << 24;

/// What `alloc` is given.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout(pub usize);

impl Layout {
    /// The same type and tag, for an object with no `ref`s.
    pub fn raw(self) -> Layout {
        Layout(self.0 & !COUNTED | SHAPE)
    }

    pub fn header(self, payload: usize) -> Header {
        let size = if is_large(payload) { LARGE } else { payload };
        Header(self.0 & (TYPE | SHAPE | COUNTED) | size << 4 | 1)
    }

    pub fn tag(self) -> usize {
        self.0 >> 4 & (ALIGN - 1)
    }
}

/// Whether such an object is too large for the nursery.
pub(super) fn is_large(payload: usize) -> bool {
    payload > FRESH - WORD
}

pub(super) fn whole_size(payload: usize) -> usize {
    (WORD + payload + ALIGN - 1) & !(ALIGN - 1)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header(pub usize);

impl Header {
    /// The address of the object's copy, if it has one.
    pub fn forwarded(self) -> Option<Object> {
        (self.0 & 1 == 0).then_some(Object(self.0))
    }

    /// The payload's size, unless the object is large.
    pub fn small_payload(self) -> usize {
        self.0 >> 4 & LARGE
    }

    pub fn is_large(self) -> bool {
        self.small_payload() == LARGE
    }

    /// Whether every word is a `ref`.
    pub fn is_all_refs(self) -> bool {
        self.0 & (SHAPE | COUNTED) == 0
    }

    pub fn has_refs(self) -> bool {
        self.0 & SHAPE != if self.0 & COUNTED == 0 { SHAPE } else { 0 }
    }

    pub fn is_watched(self) -> bool {
        self.0 & WATCHED != 0
    }

    pub fn watched(self) -> Header {
        Header(self.0 | WATCHED)
    }

    pub fn unwatched(self) -> Header {
        Header(self.0 & !WATCHED)
    }

    pub fn is_owner(self) -> bool {
        self.0 & OWNER != 0
    }

    pub fn owner(self) -> Header {
        Header(self.0 | OWNER)
    }

    /// Calls `visit` with the number of each `ref` among these words of the payload.
    #[inline(always)]
    pub fn for_each_ref(self, words: Range<usize>, mut visit: impl FnMut(usize)) {
        let shape = (self.0 & SHAPE) >> 16;
        let (end, raw) = match self.0 & COUNTED {
            0 => (if shape < 0x80 { words.end } else { words.end.min(7) }, shape),
            _ => (words.end.min(shape), 0),
        };
        for word in words.start..end {
            if raw >> word.min(7) & 1 == 0 {
                visit(word);
            }
        }
    }
}

/// The address of a header. To read or write through it, an object must be there, and no other thread may be
/// writing the same word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Object(pub usize);

impl Object {
    /// What a pointer points to.
    pub fn of(reference: usize) -> Object {
        Object(reference & !(ALIGN - 1))
    }

    /// `reference`, moved to this object with its tag kept.
    pub fn tagged_like(self, reference: usize) -> usize {
        self.0 | reference & (ALIGN - 1)
    }

    pub unsafe fn header(self) -> Header {
        // SAFETY: the caller vouches for the object.
        Header(unsafe { *(self.0 as *const usize) })
    }

    pub unsafe fn set_header(self, header: Header) {
        // SAFETY: the caller vouches for the object.
        unsafe { *(self.0 as *mut usize) = header.0 };
    }

    pub fn field(self, word: usize) -> *mut usize {
        (self.0 + WORD + word * WORD) as *mut usize
    }

    /// Where a large object keeps its payload's size.
    pub fn large_payload(self) -> *mut usize {
        (self.0 - WORD) as *mut usize
    }

    pub unsafe fn payload(self) -> usize {
        // SAFETY: the caller vouches for the object.
        unsafe {
            let header = self.header();
            if header.is_large() { *self.large_payload() } else { header.small_payload() }
        }
    }

    /// Calls `visit` with each `ref` among these words of the payload, which may reach past its end.
    #[inline(always)]
    pub unsafe fn for_each_ref(self, words: Range<usize>, mut visit: impl FnMut(&mut usize)) {
        // SAFETY: the caller vouches for the object, and the words are cut to its size.
        unsafe {
            let words = words.start..words.end.min(self.payload() / WORD);
            self.header().for_each_ref(words, |word| visit(&mut *self.field(word)));
        }
    }
}

/// Every word of a payload.
pub(super) const ALL_WORDS: Range<usize> = 0..usize::MAX;

/// Which tags are those of pointers: bit N for tag N.
#[derive(Clone, Copy, Debug)]
pub(super) struct PointerTags(pub u8);

impl PointerTags {
    #[inline(always)]
    pub fn include(self, reference: usize) -> bool {
        u32::from(self.0) >> (reference & (ALIGN - 1)) & 1 != 0
    }
}
