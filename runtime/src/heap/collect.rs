//! One collection, in a stopped world.
//!
//! A minor collection copies what is live in the nursery to the top of the old space. A full one copies what is
//! live in both to a new old space, and sweeps the objects that never move. Either leaves nothing young, which
//! is what lets the next minor collection skip all that has not changed.

use std::collections::HashSet;
use std::mem;

use super::copy::Copier;
use super::object::ALL_WORDS;
use super::space::{Space, poison};
use super::store::{CREEP, Store};
use crate::guest::{Scope, Visited};

/// What a frame counts for in the timing of full collections, so that a deep stack makes them rarer.
const FRAME_WEIGHT: usize = 32;

/// What the collector needs of a stopped world.
pub(super) trait Processes {
    /// Visits the roots of each process in `scope` that `wants` accepts by name.
    fn visit(
        &mut self,
        scope: Scope,
        wants: impl Fn(usize) -> bool,
        visit: impl FnMut(&mut usize),
    ) -> Visited;

    /// Visits those of one process.
    fn visit_one(&mut self, name: usize, scope: Scope, visit: impl FnMut(&mut usize)) -> Visited;

    /// Whether a process has ended, or will not run until it is named.
    fn is_suspended(&mut self, name: usize) -> bool;

    /// Kills and releases a process.
    fn discard(&mut self, name: usize);
}

impl Store {
    /// Whether the next collection can be a minor one.
    pub fn can_collect_minor(&mut self) -> bool {
        self.is_within_budget(0) && self.old.prepare(self.nursery.used().len())
    }

    /// # Safety
    ///
    /// The heap and every root must be sound, no other thread may use them, and no allocation buffer may be
    /// used again. [`Store::can_collect_minor`] must have allowed it.
    pub unsafe fn collect_minor(&mut self, processes: &mut impl Processes) {
        // SAFETY: the caller vouches for it all.
        let (top, visited) = unsafe { self.trace::<false>(self.old.top, processes) };
        self.old.top = top;
        self.statistics.processes_rescanned += visited.processes as u64;
        self.statistics.frames_rescanned += visited.frames as u64;
    }

    /// Does nothing, and gives false, if the host has no memory to copy into.
    ///
    /// # Safety
    ///
    /// The heap and every root must be sound, no other thread may use them, and no allocation buffer may be
    /// used again.
    pub unsafe fn collect_full(&mut self, processes: &mut impl Processes) -> bool {
        let (from, verifies) = (self.old.used(), self.options.verify);
        let most = from.len() + self.nursery.used().len();
        let new = if verifies && self.old.room() >= most + self.options.nursery && self.old.prepare(most) {
            None
        } else {
            let Some(space) = self.new_old_space(most) else { return false };
            Some(space)
        };
        let start = new.as_ref().unwrap_or(&self.old).top;
        // SAFETY: the caller vouches for the heap, and there is room.
        let (top, visited) = unsafe { self.trace::<true>(start, processes) };
        self.fixed.sweep(verifies);
        if verifies {
            // SAFETY: nothing points there any more.
            unsafe { poison(from) };
        }
        if let Some(new) = new {
            self.retired = Some(mem::replace(&mut self.old, new)).filter(|_| verifies);
        }
        (self.old.start, self.old.top) = (start, top);

        // The next one comes when the program has added as much as this one had to look at.
        let live = self.old_bytes() + self.owned_weight();
        let work = live.saturating_add((visited.frames + visited.processes).saturating_mul(FRAME_WEIGHT));
        self.budget = live.saturating_add(work.max(self.options.nursery));
        self.statistics.live_bytes = self.old_bytes() as u64;
        true
    }

    /// A space with `most` bytes ready, and if the host allows, the addresses for the growth that may follow.
    fn new_old_space(&self, most: usize) -> Option<Space> {
        let nursery = self.options.nursery;
        let growth = self.budget.max(most).saturating_mul(2).min(self.options.limit).max(most);
        let creep = if self.options.verify { CREEP } else { 0 };
        let sizes = [growth.saturating_add(nursery + creep), most + most / 4 + nursery, most];
        sizes.into_iter().filter_map(Space::new).find_map(|mut space| space.prepare(most).then_some(space))
    }

    /// Copies all that is live to `start`, empties the nursery, and gives the end of the copies.
    unsafe fn trace<const FULL: bool>(
        &mut self,
        start: usize,
        processes: &mut impl Processes,
    ) -> (usize, Visited) {
        let scope = if FULL { Scope::All } else { Scope::Changed };
        let (spaces, tags) = ([self.nursery.used(), self.old.used()], self.tags());
        // SAFETY: the caller vouches for the heap, the roots and the room.
        let mut copier = unsafe { Copier::<FULL>::new(spaces, &mut self.fixed, tags, start) };

        // These come first, while an old object's header is still its own. A full collection only forgets them.
        for object in self.remembered.drain(..).filter(|_| !FULL) {
            self.statistics.objects_rescanned += 1;
            // SAFETY: it is an old object, which a minor collection does not move.
            unsafe {
                object.set_header(object.header().watched());
                object.for_each_ref(ALL_WORDS, |word| copier.keep(word));
            }
        }
        for card in self.cards.drain(..) {
            // SAFETY: it is a card of a large object, which no sweep has freed since the store.
            unsafe {
                *card.flag() = 0;
                if !FULL {
                    self.statistics.cards_rescanned += 1;
                    card.object.for_each_ref(card.words(), |word| copier.keep(word));
                }
            }
        }
        self.roots.visit(FULL, |word| copier.keep(word));
        self.roots.settle();
        self.mortals.due.iter_mut().for_each(|(object, _)| copier.keep(object));

        // A suspended process is reached only through its owner. One that can still run keeps its owner.
        let mut unreached = HashSet::new();
        for (owner, name) in self.mortals.owners.records(FULL) {
            if processes.is_suspended(*name) {
                unreached.insert(*name);
            } else {
                copier.keep(&mut owner.clone());
            }
        }
        let mut visited = processes.visit(scope, |name| !unreached.contains(&name), |word| copier.keep(word));
        let mut finish = |copier: &mut Copier<'_, FULL>| {
            copier.drain();
            while let Some(name) = copier.owned.pop() {
                if unreached.remove(&name) {
                    visited += processes.visit_one(name, scope, |word| copier.keep(word));
                    copier.drain();
                }
            }
        };
        finish(&mut copier);
        self.mortals.clear_weak(&copier);
        self.mortals.find_due(&mut copier);
        finish(&mut copier);
        self.mortals.bury(&copier).into_iter().for_each(|name| processes.discard(name));

        let top = copier.top();
        self.statistics.copied_bytes += (top - start) as u64;
        self.empty_nursery();
        (top, visited)
    }

    fn empty_nursery(&mut self) {
        self.young_weight = 0;
        if self.options.verify {
            // SAFETY: nothing points there any more.
            unsafe { poison(self.nursery.used()) };
            self.nursery.start = self.nursery.top;
        }
        if !self.options.verify || self.nursery.room() < self.options.nursery {
            self.nursery.rewind();
        }
    }
}
