//! Cheney's copying loop: the copies themselves are the queue, so nothing recurses.
//!
//! All of it needs a stopped world, and a heap whose every `ref` is sound.

use std::ops::Range;
use std::ptr;

use super::fixed::Fixed;
use super::object::{ALL_WORDS, Header, Object, PointerTags, WORD, whole_size};
use super::space::SLACK;

/// A range that takes one comparison to test.
#[derive(Clone, Copy, Debug)]
struct Span {
    start: usize,
    length: usize,
}

impl Span {
    #[inline(always)]
    fn contains(self, address: usize) -> bool {
        address.wrapping_sub(self.start) < self.length
    }
}

/// What is being emptied, and where the next copy goes. The loop keeps a copy of this in registers.
#[derive(Clone, Copy, Debug)]
struct Cursor {
    young: Span,
    old: Span,
    tags: PointerTags,
    top: usize,
}

/// The objects that a full collection marks instead of copying.
#[derive(Debug)]
struct Marker<'a> {
    fixed: &'a mut Fixed,
    unscanned: Vec<Object>,
}

impl Marker<'_> {
    #[cold]
    fn mark(&mut self, object: Object) {
        if self.fixed.mark(object) {
            self.unscanned.push(object);
        }
    }
}

impl Cursor {
    #[inline(always)]
    fn is_moving<const FULL: bool>(&self, reference: usize) -> bool {
        FULL && self.old.contains(reference) || self.young.contains(reference)
    }

    /// To do this to a word twice is harmless, since no copy lies in what is being emptied.
    #[inline(always)]
    unsafe fn keep<const FULL: bool>(&mut self, word: &mut usize, marker: &mut Marker<'_>) {
        let reference = *word;
        if !self.tags.include(reference) {
            return;
        }
        let object = Object::of(reference);
        if !self.is_moving::<FULL>(reference) {
            if FULL && reference != 0 {
                marker.mark(object);
            }
            return;
        }
        // SAFETY: a pointer into a space points to an object, which is small. There is room for all of
        // them at the top, and `SLACK` beyond the end of each space.
        let copy = unsafe {
            let header = object.header();
            header.forwarded().unwrap_or_else(|| {
                let (copy, size) = (Object(self.top), whole_size(header.small_payload()));
                if size <= SLACK {
                    // In a verified heap the top may lie just past the object, so the two can overlap.
                    (copy.0 as *mut [u8; SLACK]).write((object.0 as *const [u8; SLACK]).read());
                } else {
                    ptr::copy_nonoverlapping(object.0 as *const u8, copy.0 as *mut u8, size);
                }
                copy.set_header(header.watched());
                object.set_header(Header(copy.0));
                self.top += size;
                copy
            })
        };
        *word = copy.tagged_like(reference);
    }
}

/// One collection's tracing. A minor one empties the nursery; a `FULL` one the old space too.
#[derive(Debug)]
pub(super) struct Copier<'a, const FULL: bool> {
    cursor: Cursor,
    /// The copies from here to the top have not been scanned.
    scan: usize,
    marker: Marker<'a>,
    /// The processes whose owners have been copied.
    pub owned: Vec<usize>,
}

impl<'a, const FULL: bool> Copier<'a, FULL> {
    /// # Safety
    ///
    /// The ranges must hold the objects of a sound heap that nothing else uses, and there must be room for
    /// them all at `top`. Each word that is given to a method must be a sound `ref` of that heap.
    pub unsafe fn new(
        [young, old]: [Range<usize>; 2],
        fixed: &'a mut Fixed,
        tags: PointerTags,
        top: usize,
    ) -> Self {
        let span = |range: Range<usize>| Span { start: range.start, length: range.len() };
        let cursor = Cursor { young: span(young), old: span(old), tags, top };
        Copier { cursor, scan: top, marker: Marker { fixed, unscanned: Vec::new() }, owned: Vec::new() }
    }

    pub fn top(&self) -> usize {
        self.cursor.top
    }

    /// Keeps what a word points to, and updates the word.
    #[inline]
    pub fn keep(&mut self, word: &mut usize) {
        // SAFETY: vouched for in `new`.
        unsafe { self.cursor.keep::<FULL>(word, &mut self.marker) };
    }

    /// Keeps all that the kept objects reach.
    #[inline(never)]
    pub fn drain(&mut self) {
        let (mut cursor, mut scan, marker) = (self.cursor, self.scan, &mut self.marker);
        // SAFETY: the copies and the marked objects are objects of the heap that `new` was given.
        unsafe {
            loop {
                while scan < cursor.top {
                    let object = Object(scan);
                    let header = object.header();
                    let words = 0..header.small_payload() / WORD;
                    scan += whole_size(header.small_payload());
                    let keep = |word| cursor.keep::<FULL>(&mut *object.field(word), marker);
                    if header.is_all_refs() {
                        words.for_each(keep);
                    } else if header.has_refs() {
                        header.for_each_ref(words, keep);
                    } else if header.is_owner() {
                        self.owned.push(*object.field(0));
                    }
                }
                let Some(object) = marker.unscanned.pop() else { break };
                object.for_each_ref(ALL_WORDS, |word| cursor.keep::<FULL>(word, marker));
            }
        }
        (self.cursor, self.scan) = (cursor, scan);
    }

    /// What a `ref` has become, or `None` if its object has not been kept so far.
    pub fn survivor(&self, reference: usize) -> Option<usize> {
        let object = Object::of(reference);
        if !self.cursor.tags.include(reference) {
            Some(reference)
        } else if self.cursor.is_moving::<FULL>(reference) {
            // SAFETY: vouched for in `new`.
            unsafe { object.header() }.forwarded().map(|copy| copy.tagged_like(reference))
        } else {
            (!FULL || !self.marker.fixed.is_unmarked(object)).then_some(reference)
        }
    }
}
