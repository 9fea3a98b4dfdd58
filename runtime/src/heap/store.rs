//! A heap's objects and records, and all that is done to them between collections.
//!
//! What `verify.rs` checks holds at every safepoint:
//!
//! - A pointer into the heap points to an object's header.
//! - A small old object is either watched, and then points to nothing young, or in `remembered`.
//! - A word of a large object that points to something young lies in a card of `cards`.

use std::ops::Range;

use super::fixed::{Card, Fixed};
use super::mortal::Mortals;
use super::object::{ALIGN, FRESH, Layout, Object, PointerTags, whole_size};
use super::roots::HostRoots;
use super::space::Space;
use super::{Options, Statistics};

/// The size of a thread's allocation buffer.
const BUFFER: usize = 64 << 10;
/// The least that is used of a nursery, however low the limit.
const LEAST_NURSERY: usize = 4 * FRESH;
/// What an owned process counts for in the timing of collections, though not against the limit.
const PROCESS_WEIGHT: usize = 1024;
/// The room in which the spaces of a verified heap creep forward, so that a stale pointer finds poison.
pub(super) const CREEP: usize = 4 << 20;

#[derive(Debug)]
pub(super) struct Store {
    pub options: Options,
    pub nursery: Space,
    pub old: Space,
    /// The old space before this one, if the heap is verified: poisoned, and kept so that it is not reused.
    pub retired: Option<Space>,
    pub fixed: Fixed,
    pub remembered: Vec<Object>,
    pub cards: Vec<Card>,
    pub roots: HostRoots,
    pub mortals: Mortals,
    /// How large the old generation may grow before the next full collection.
    pub budget: usize,
    /// The weight of the processes that got owners since the last collection.
    pub young_weight: usize,
    /// An allocation has thrown, and no collection since has found the heap within its limit.
    pub has_refused: bool,
    pub statistics: Statistics,
}

impl Store {
    /// `None` if the host refuses the addresses.
    pub fn new(mut options: Options) -> Option<Store> {
        options.nursery = options.nursery.clamp(LEAST_NURSERY, isize::MAX as usize / 8) & !(ALIGN - 1);
        let creep = if options.verify { CREEP } else { 0 };
        Some(Store {
            options,
            nursery: Space::new(options.nursery + creep)?,
            old: Space::new(2 * options.nursery + creep)?,
            retired: None,
            fixed: Fixed::default(),
            remembered: Vec::new(),
            cards: Vec::new(),
            roots: HostRoots::default(),
            mortals: Mortals::default(),
            budget: options.nursery,
            young_weight: 0,
            has_refused: false,
            statistics: Statistics::default(),
        })
    }

    pub fn tags(&self) -> PointerTags {
        PointerTags(self.options.pointer_tags)
    }

    /// How much of the nursery is filled between collections.
    pub fn nursery_size(&self) -> usize {
        self.options.nursery.min((self.options.limit / 4).max(LEAST_NURSERY)) & !(ALIGN - 1)
    }

    /// The bytes that count against the limit.
    pub fn old_bytes(&self) -> usize {
        self.old.used().len() + self.fixed.bytes
    }

    pub fn is_over_limit(&self) -> bool {
        self.old_bytes() > self.options.limit
    }

    pub fn owned_weight(&self) -> usize {
        self.mortals.owned.len() * PROCESS_WEIGHT
    }

    /// Whether the old generation may grow by this much without a full collection.
    pub fn is_within_budget(&self, more: usize) -> bool {
        let bytes = self.old_bytes().saturating_add(more);
        bytes <= self.options.limit && bytes.saturating_add(self.owned_weight()) <= self.budget
    }

    /// Room in the nursery for `bytes` at least, which is `FRESH` at most, and for no more if `exact`.
    ///
    /// A program that has passed its limit gets none until it has been told so. It then gets one more nursery, for its
    /// handlers.
    pub fn take_buffer(&mut self, bytes: usize, exact: bool) -> Option<Range<usize>> {
        let nursery = self.nursery_size();
        let left = nursery.saturating_sub(self.nursery.used().len() + self.young_weight);
        let bytes = bytes.next_multiple_of(ALIGN);
        let size = if exact { bytes } else { (BUFFER.min(nursery / 16) & !(ALIGN - 1)).max(bytes).min(left) };
        let most = self.options.limit.saturating_add(if self.has_refused { nursery } else { 0 });
        if bytes > left || self.old_bytes() > most || !self.nursery.prepare(size) {
            return None;
        }
        self.nursery.top += size;
        self.statistics.allocated_bytes += size as u64;
        Some(self.nursery.top - size..self.nursery.top)
    }

    /// A zeroed object that never moves, whatever the budget. It must be large, or have no `ref`s.
    pub fn allocate_fixed(&mut self, layout: Layout, payload: usize) -> Option<usize> {
        let object = self.fixed.allocate(layout, payload)?;
        self.statistics.allocated_bytes += whole_size(payload) as u64;
        Some(object.0 + layout.tag())
    }

    /// Makes a new object of one raw word the owner of a process, unless that has one.
    ///
    /// # Safety
    ///
    /// The object must be in the nursery, and unknown to other threads.
    pub unsafe fn own(&mut self, reference: usize, process: usize) -> Option<()> {
        self.mortals.owned.insert(process).then_some(())?;
        let object = Object::of(reference);
        // SAFETY: the caller vouches for the object.
        unsafe {
            object.set_header(object.header().owner());
            *object.field(0) = process;
        }
        self.mortals.owners.push(reference, process);
        self.young_weight += PROCESS_WEIGHT;
        Some(())
    }

    /// Makes a new object of one raw word a weak reference.
    ///
    /// # Safety
    ///
    /// As for [`Store::own`], and the target must be a sound `ref`.
    pub unsafe fn weaken(&mut self, reference: usize, target: usize) {
        // SAFETY: the caller vouches for the object.
        unsafe { *Object::of(reference).field(0) = target };
        self.mortals.weak.push(reference, ());
    }

    /// The barrier's slow path, for a store of `bytes` at `offset` from a `ref`.
    ///
    /// Other threads may be reading the header or a card meanwhile. One that sees the old value comes here too,
    /// and waits for the heap's lock. One that sees the new value needs nothing more, since no collection can
    /// start before this thread reaches a safepoint.
    ///
    /// # Safety
    ///
    /// The `ref` must point to an object, and the bytes must lie in it.
    pub unsafe fn remember(&mut self, reference: usize, offset: usize, bytes: usize) {
        let (object, start) = (Object::of(reference), reference.wrapping_add(offset));
        // SAFETY: the caller vouches for the object. A watched one that is large has a card for each byte.
        unsafe {
            let header = object.header();
            if !header.is_watched() || bytes == 0 {
            } else if header.is_large() {
                for card in Card::covering(object, start..start + bytes) {
                    if card.flag().replace(1) == 0 {
                        self.cards.push(card);
                    }
                }
            } else {
                object.set_header(header.unwatched());
                self.remembered.push(object);
            }
        }
    }
}

/// Makes a zeroed object, as the policy would.
///
/// # Safety
///
/// There must be unused room for it at `address`.
pub(super) unsafe fn make(address: usize, layout: Layout, payload: usize) -> usize {
    // SAFETY: the caller vouches for the room.
    unsafe {
        (address as *mut u8).write_bytes(0, whole_size(payload));
        Object(address).set_header(layout.header(payload));
    }
    address + layout.tag()
}
