//! What must happen when an object dies: weak references clear, finalisers fall due, owned processes go.

use std::collections::HashSet;

use super::copy::Copier;
use super::object::Object;

/// The entry of a new process, which gets the word and the dead object itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct GuestFinaliser {
    pub entry: usize,
    pub word: usize,
}

/// A C function, which gets only the word, once no guest finaliser can reach the object either.
#[derive(Clone, Copy, Debug)]
pub(super) struct HostFinaliser {
    pub function: unsafe extern "C" fn(usize),
    pub word: usize,
}

/// Records about objects, each with its `ref`. A minor collection looks only at those made since the last
/// collection, since the others are about old objects.
#[derive(Debug)]
pub(super) struct Watch<T> {
    records: Vec<(usize, T)>,
    old: usize,
}

impl<T> Default for Watch<T> {
    fn default() -> Self {
        Watch { records: Vec::new(), old: 0 }
    }
}

impl<T> Watch<T> {
    pub fn push(&mut self, reference: usize, record: T) {
        self.records.push((reference, record));
    }

    /// All of them, or those that a minor collection looks at.
    pub fn records(&mut self, all: bool) -> &mut [(usize, T)] {
        &mut self.records[if all { 0 } else { self.old }..]
    }

    /// Follows the objects that were kept, and takes out the records of the others, oldest first.
    fn sweep<const FULL: bool>(&mut self, copier: &Copier<'_, FULL>) -> Vec<(usize, T)> {
        let is_dead = |(reference, _): &mut (usize, T)| {
            copier.survivor(*reference).map(|moved| *reference = moved).is_none()
        };
        let dead = self.records.extract_if(if FULL { 0 } else { self.old }.., is_dead).collect();
        self.old = self.records.len();
        dead
    }
}

#[derive(Debug, Default)]
pub(super) struct Mortals {
    /// The weak references. Each is younger than its target, so an old one has an old target.
    pub weak: Watch<()>,
    pub guest_finalisers: Watch<GuestFinaliser>,
    pub host_finalisers: Watch<HostFinaliser>,
    /// The owners, with the names of their processes.
    pub owners: Watch<usize>,
    pub owned: HashSet<usize>,
    /// Finalisers that have yet to start, with their objects, which are roots.
    pub due: Vec<(usize, GuestFinaliser)>,
    pub host_due: Vec<HostFinaliser>,
}

impl Mortals {
    /// Clears the weak references to all that has not been kept. That comes before a finaliser brings
    /// anything back, and includes weak references that only a finaliser will bring back.
    pub fn clear_weak<const FULL: bool>(&mut self, copier: &Copier<'_, FULL>) {
        for &mut (weak, ()) in self.weak.records(FULL) {
            let field = Object::of(copier.survivor(weak).unwrap_or(weak)).field(0);
            // SAFETY: this is the weak reference's copy, or itself, which is whole until the collection ends.
            unsafe { *field = copier.survivor(*field).unwrap_or(0) };
        }
    }

    /// Makes due the guest finalisers of all that has not been kept, and keeps their objects.
    pub fn find_due<const FULL: bool>(&mut self, copier: &mut Copier<'_, FULL>) {
        for (mut reference, finaliser) in self.guest_finalisers.sweep(copier) {
            copier.keep(&mut reference);
            self.due.push((reference, finaliser));
        }
    }

    /// Forgets all that is dead for good, and gives the processes that it owned.
    pub fn bury<const FULL: bool>(&mut self, copier: &Copier<'_, FULL>) -> Vec<usize> {
        self.weak.sweep(copier);
        self.host_due.extend(self.host_finalisers.sweep(copier).into_iter().map(|(_, finaliser)| finaliser));
        let orphans: Vec<_> = self.owners.sweep(copier).into_iter().map(|(_, name)| name).collect();
        for name in &orphans {
            self.owned.remove(name);
        }
        orphans
    }
}
