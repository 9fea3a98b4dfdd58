//! Checks every object and root of a stopped heap against the rules in `store.rs`.
//!
//! It shares only the header's decoding with the collector. It walks the spaces instead of tracing, and visits
//! every root instead of those that changed, so it sees what a collection wrongly skipped.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use super::collect::Processes;
use super::fixed::Card;
use super::object::{ALIGN, ALL_WORDS, Object, WORD, whole_size};
use super::space::POISON;
use super::store::Store;
use crate::guest::Scope;

/// Where the objects of a space start.
struct Starts {
    range: Range<usize>,
    bits: Vec<u64>,
    objects: Vec<Object>,
}

impl Starts {
    /// The unused end of an allocation buffer is a gap, which holds poison or was never written.
    unsafe fn find(range: Range<usize>, has_gaps: bool) -> Result<Starts, String> {
        let (mut bits, mut objects) = (vec![0; range.len().div_ceil(64 * ALIGN)], Vec::new());
        let mut address = range.start;
        while address < range.end {
            // SAFETY: the address lies in the space.
            let header = unsafe { Object(address).header() };
            if has_gaps && (header.0 == 0 || header.0 == POISON) {
                address += ALIGN;
                continue;
            }
            let size = whole_size(header.small_payload());
            if header.forwarded().is_some() || header.is_large() || size > range.end - address {
                return Err(format!("{:#x} at {address:#x} is no header", header.0));
            }
            let index = (address - range.start) / ALIGN;
            bits[index / 64] |= 1 << (index % 64);
            objects.push(Object(address));
            address += size;
        }
        Ok(Starts { range, bits, objects })
    }

    fn contains(&self, object: Object) -> bool {
        let index = object.0.wrapping_sub(self.range.start) / ALIGN;
        self.range.contains(&object.0) && self.bits[index / 64] >> (index % 64) & 1 != 0
    }
}

struct Verifier<'a> {
    store: &'a Store,
    young: Starts,
    old: Starts,
}

impl Verifier<'_> {
    /// Whether a `ref` points to a young object, or what is wrong with it.
    fn is_young(&self, reference: usize) -> Result<bool, &'static str> {
        let (store, object) = (self.store, Object::of(reference));
        let mut spaces = [&store.nursery, &store.old].into_iter().chain(&store.retired);
        if reference == POISON {
            Err("was read from a dead object")
        } else if reference == 0 || !store.tags().include(reference) || self.old.contains(object) {
            Ok(false)
        } else if self.young.contains(object) {
            Ok(true)
        } else if store.fixed.contains(object) {
            Ok(false)
        } else if spaces.any(|space| space.extent().contains(&object.0)) || store.fixed.covers(object) {
            Err("points into the heap, but to no object")
        } else {
            Ok(false)
        }
    }

    fn root(&self, kind: &str, reference: usize) -> Result<(), String> {
        self.is_young(reference)
            .map(|_| ())
            .map_err(|fault| format!("{kind} holds {reference:#x}, which {fault}"))
    }

    /// `may_be_young` is asked about the address of each word that points to a young object.
    unsafe fn fields(&self, object: Object, may_be_young: impl Fn(usize) -> bool) -> Result<(), String> {
        let mut result = Ok(());
        let check = |word: &mut usize| {
            let address = &raw const *word as usize;
            let fault = match self.is_young(*word) {
                Ok(true) if !may_be_young(address) => "is young, but was stored with no barrier",
                Ok(_) => return,
                Err(fault) => fault,
            };
            let index = (address - object.0) / WORD - 1;
            result =
                Err(format!("word {index} of the object at {:#x} holds {word:#x}, which {fault}", object.0));
        };
        // SAFETY: the caller vouches for the object.
        unsafe { object.for_each_ref(ALL_WORDS, check) };
        result
    }

    unsafe fn objects(&self) -> Result<(), String> {
        let remembered: BTreeSet<_> = self.store.remembered.iter().collect();
        let cards: BTreeSet<_> = self.store.cards.iter().collect();
        // SAFETY: a walk of its space found each object, or it has a block of its own.
        unsafe {
            for &object in &self.young.objects {
                self.fields(object, |_| true)?;
            }
            for &object in &self.old.objects {
                let is_watched = object.header().is_watched();
                if is_watched == remembered.contains(&object) {
                    return Err(format!("the header at {:#x} disagrees with the remembered set", object.0));
                }
                self.fields(object, |_| !is_watched)?;
            }
            for object in self.store.fixed.objects() {
                self.fields(object, |address| cards.contains(&Card::at(object, address)))?;
            }
        }
        Ok(())
    }
}

impl Store {
    /// Says what is wrong, if anything is.
    ///
    /// # Safety
    ///
    /// The heap must have `verify` set, and no other thread may be using it.
    pub unsafe fn verify(&mut self, processes: &mut impl Processes) -> Result<(), String> {
        let mut roots = Vec::new();
        self.roots.visit(true, |&mut root| roots.push(("a global root or handle", root)));
        let mortals = &mut self.mortals;
        roots.extend(mortals.due.iter().map(|&(object, _)| ("a finaliser", object)));
        roots.extend(mortals.guest_finalisers.records(true).iter().map(|record| ("a finaliser", record.0)));
        roots.extend(mortals.host_finalisers.records(true).iter().map(|record| ("a finaliser", record.0)));
        let owners: HashSet<_> = mortals.owners.records(true).iter().map(|record| record.1).collect();
        if owners != mortals.owned {
            return Err("the owners disagree with the owned processes".into());
        }
        let weak: Vec<_> = mortals.weak.records(true).iter().map(|record| record.0).collect();

        // SAFETY: the caller vouches that the spaces are still, and that the nursery's gaps hold no old data.
        let (young, old) =
            unsafe { (Starts::find(self.nursery.used(), true)?, Starts::find(self.old.used(), false)?) };
        let verifier = Verifier { store: self, young, old };
        roots.into_iter().try_for_each(|(kind, root)| verifier.root(kind, root))?;
        for weak in weak {
            verifier.root("the list of weak references", weak)?;
            // SAFETY: it is an object, and has one word.
            verifier.root("a weak reference", unsafe { *Object::of(weak).field(0) })?;
        }
        let mut result = Ok(());
        processes.visit(
            Scope::Inspect,
            |_| true,
            |&mut root| {
                if result.is_ok() {
                    result = verifier.root("a root of a process", root);
                }
            },
        );
        // SAFETY: as above.
        result.and_then(|()| unsafe { verifier.objects() })
    }
}
