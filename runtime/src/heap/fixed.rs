//! Objects that never move: large ones, and byte arrays for I/O. Each is a block of the host's allocator.
//!
//! ```text
//! | ... card 2, card 1, card 0 | 8 bytes, the last word the payload's size | header | payload |
//! ```
//!
//! They are old from birth. A card is a byte for 512 of the object, counted from its header. It is not zero
//! if the next minor collection is to scan them. An object with no `ref`s has no cards.

use std::alloc;
use std::collections::BTreeMap;
use std::ops::Range;

use super::object::{ALIGN, Layout, Object, WORD, whole_size};
use super::space::poison;

const CARD_BYTES: usize = 512;
const SIZE_BYTES: usize = 8;

/// A part of a large object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Card {
    pub object: Object,
    index: usize,
}

impl Card {
    /// The card of the byte at `address`.
    pub fn at(object: Object, address: usize) -> Card {
        Card { object, index: (address - object.0) / CARD_BYTES }
    }

    /// The cards of some bytes, of which there must be one at least.
    pub fn covering(object: Object, bytes: Range<usize>) -> impl Iterator<Item = Card> {
        let indices = Card::at(object, bytes.start).index..=Card::at(object, bytes.end - 1).index;
        indices.map(move |index| Card { object, index })
    }

    pub fn flag(self) -> *mut u8 {
        (self.object.0 - SIZE_BYTES - 1 - self.index) as *mut u8
    }

    /// Its words, counted from the start of the payload.
    pub fn words(self) -> Range<usize> {
        let words = CARD_BYTES / WORD;
        (self.index * words).saturating_sub(1)..(self.index + 1) * words - 1
    }
}

#[derive(Debug)]
struct Block {
    memory: Range<usize>,
    is_marked: bool,
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: this owns the memory, which was allocated with this layout.
        unsafe {
            let layout = alloc::Layout::from_size_align_unchecked(self.memory.len(), ALIGN);
            alloc::dealloc(self.memory.start as *mut u8, layout);
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Fixed {
    blocks: BTreeMap<Object, Block>,
    /// What the last sweep of a verified heap found dead, kept so that no new object takes its address.
    graves: BTreeMap<Object, Block>,
    pub bytes: usize,
}

impl Fixed {
    /// The size of an object's block, or `None` if no block can be so large.
    pub fn size(layout: Layout, payload: usize) -> Option<usize> {
        (payload < isize::MAX as usize / 2).then(|| Fixed::prefix(layout, payload) + whole_size(payload))
    }

    fn prefix(layout: Layout, payload: usize) -> usize {
        let has_refs = layout.header(payload).has_refs();
        let cards = if has_refs { whole_size(payload).div_ceil(CARD_BYTES) } else { 0 };
        cards.next_multiple_of(ALIGN) + SIZE_BYTES
    }

    /// A zeroed object, which must be large or have no `ref`s.
    pub fn allocate(&mut self, layout: Layout, payload: usize) -> Option<Object> {
        let size = Fixed::size(layout, payload)?;
        // SAFETY: the size is not zero.
        let start =
            unsafe { alloc::alloc_zeroed(alloc::Layout::from_size_align(size, ALIGN).ok()?) } as usize;
        if start == 0 {
            return None;
        }
        let object = Object(start + Fixed::prefix(layout, payload));
        let header = layout.header(payload);
        // SAFETY: both words lie in the new block.
        unsafe {
            object.set_header(if header.has_refs() { header.watched() } else { header });
            *object.large_payload() = payload;
        }
        self.blocks.insert(object, Block { memory: start..start + size, is_marked: false });
        self.bytes += size;
        Some(object)
    }

    /// Whether `object` is one of these, and had no mark before.
    pub fn mark(&mut self, object: Object) -> bool {
        self.blocks.get_mut(&object).is_some_and(|block| !std::mem::replace(&mut block.is_marked, true))
    }

    pub fn is_unmarked(&self, object: Object) -> bool {
        self.blocks.get(&object).is_some_and(|block| !block.is_marked)
    }

    /// Frees the objects that have no mark, and clears the marks.
    pub fn sweep(&mut self, poisons: bool) {
        self.graves.clear();
        for (object, block) in self.blocks.extract_if(.., |_, block| !std::mem::take(&mut block.is_marked)) {
            self.bytes -= block.memory.len();
            if poisons {
                // SAFETY: the object is dead.
                unsafe { poison(block.memory.clone()) };
                self.graves.insert(object, block);
            }
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = Object> {
        self.blocks.keys().copied()
    }

    pub fn contains(&self, object: Object) -> bool {
        self.blocks.contains_key(&object)
    }

    /// Whether an address lies in or just after a live object, or one that has just died.
    pub fn covers(&self, address: Object) -> bool {
        let last = |blocks: &BTreeMap<_, Block>| blocks.range(..=address).next_back().map(|b| b.1.memory.end);
        last(&self.blocks).max(last(&self.graves)).is_some_and(|end| address.0 < end)
    }
}
