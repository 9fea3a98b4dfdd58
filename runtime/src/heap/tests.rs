//! The collector alone, with vectors for processes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::Options;
use super::collect::Processes;
use super::mortal::{GuestFinaliser, HostFinaliser};
use super::object::{Layout, Object, WORD, is_large, whole_size};
use super::space::POISON;
use super::store::{Store, make};
use crate::guest::{Scope, Visited};

const REFS: Layout = Layout(0);
const BYTES: Layout = Layout(0xff_0000);

#[derive(Default)]
struct Process {
    roots: Vec<usize>,
    is_suspended: bool,
}

/// Process 0 holds the tests' own roots.
#[derive(Default)]
struct Mock(BTreeMap<usize, Process>);

impl Processes for Mock {
    fn visit(&mut self, _: Scope, wants: impl Fn(usize) -> bool, visit: impl FnMut(&mut usize)) -> Visited {
        self.0.iter_mut().filter(|(name, _)| wants(**name)).flat_map(|(_, p)| &mut p.roots).for_each(visit);
        Visited::default()
    }

    fn visit_one(&mut self, name: usize, scope: Scope, visit: impl FnMut(&mut usize)) -> Visited {
        self.visit(scope, |other| other == name, visit)
    }

    fn is_suspended(&mut self, name: usize) -> bool {
        self.0[&name].is_suspended
    }

    fn discard(&mut self, name: usize) {
        self.0.remove(&name).unwrap();
    }
}

/// Does what a policy and the services would.
struct Mutator {
    store: Store,
    processes: Mock,
    buffer: Range<usize>,
}

impl Mutator {
    fn new(options: Options) -> Mutator {
        let processes = Mock(BTreeMap::from([(0, Process { roots: vec![0; 16], is_suspended: false })]));
        Mutator { store: Store::new(options).unwrap(), processes, buffer: 0..0 }
    }

    fn verified() -> Mutator {
        Mutator::new(Options { verify: true, nursery: 64 << 10, ..Options::default() })
    }

    fn roots(&mut self) -> &mut Vec<usize> {
        &mut self.processes.0.get_mut(&0).unwrap().roots
    }

    fn verify(&mut self) -> Result<(), String> {
        // SAFETY: there is one thread.
        if self.store.options.verify { unsafe { self.store.verify(&mut self.processes) } } else { Ok(()) }
    }

    fn collect(&mut self, full: bool) {
        self.verify().unwrap();
        self.buffer = 0..0;
        // SAFETY: each test keeps its roots and objects sound.
        unsafe {
            if !full && self.store.can_collect_minor() {
                self.store.collect_minor(&mut self.processes);
            } else {
                assert!(self.store.collect_full(&mut self.processes));
            }
        }
        self.verify().unwrap();
    }

    fn allocate(&mut self, layout: Layout, payload: usize) -> usize {
        if is_large(payload) {
            return self.store.allocate_fixed(layout, payload).unwrap();
        }
        let size = whole_size(payload);
        while self.buffer.len() < size {
            match self.store.take_buffer(size, false) {
                Some(buffer) => self.buffer = buffer,
                None => self.collect(false),
            }
        }
        self.buffer.start += size;
        // SAFETY: the room was the buffer's.
        unsafe { make(self.buffer.start - size, layout, payload) }
    }

    fn root(&mut self, index: usize, layout: Layout, words: usize) -> usize {
        self.roots()[index] = self.allocate(layout, words * WORD);
        self.roots()[index]
    }

    fn set(&mut self, object: usize, word: usize, value: usize) {
        put(object, word, value);
        let offset = (Object::of(object).field(word) as usize).wrapping_sub(object);
        // SAFETY: the word lies in the object.
        unsafe { self.store.remember(object, offset, WORD) };
    }

    fn weak(&mut self, index: usize, target: usize) {
        let weak = self.root(index, BYTES, 1);
        let target = self.roots()[target];
        // SAFETY: the object is new.
        unsafe { self.store.weaken(weak, target) };
    }

    /// A new process whose one root is in root `holds`, and its owner in root `index`.
    fn own(&mut self, index: usize, name: usize, holds: usize) {
        let root = self.roots()[holds];
        self.processes.0.insert(name, Process { roots: vec![root], is_suspended: true });
        let owner = self.root(index, BYTES, 1);
        // SAFETY: the object is new.
        unsafe { self.store.own(owner, name) }.unwrap();
    }
}

fn get(object: usize, word: usize) -> usize {
    // SAFETY: the tests read only the words of their objects.
    unsafe { *Object::of(object).field(word) }
}

/// A store with no barrier.
fn put(object: usize, word: usize, value: usize) {
    // SAFETY: the tests write only the words of their objects.
    unsafe { *Object::of(object).field(word) = value };
}

#[test]
fn a_shape_says_which_words_are_refs() {
    let refs = |layout| {
        let mut words = Vec::new();
        Layout(layout).header(10 * WORD).for_each_ref(0..10, |word| words.push(word));
        assert_eq!(Layout(layout).header(0).has_refs(), !words.is_empty());
        words
    };
    assert_eq!(refs(0x7f00_0070), [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
    assert_eq!(refs(0x05_0000), [1, 3, 4, 5, 6, 7, 8, 9]);
    assert_eq!(refs(0xbd_0000), [1, 6]);
    assert_eq!(refs(0x09_0004), [0, 1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!([refs(0xff_0000), refs(4)], [[]; 2]);
    assert_eq!(Layout(0x1234_0034).header(24).0, 0x1234_0185);
}

/// The first word of an object is raw, and holds its number in the model.
struct Model {
    layout: Layout,
    /// What each word holds: another object's number, or these very bits.
    words: Vec<Result<usize, usize>>,
    refs: Vec<usize>,
}

fn agrees(mutator: &mut Mutator, models: &[Model], roots: &[Option<usize>]) {
    let mut seen = HashMap::new();
    let roots = mutator.roots().iter().zip(roots);
    let mut work: Vec<_> = roots.filter_map(|(&root, &number)| Some((root, number?))).collect();
    while let Some((object, number)) = work.pop() {
        if let Some(earlier) = seen.insert(number, object) {
            assert_eq!(earlier, object, "object {number} was copied twice");
            continue;
        }
        let Model { layout, words, .. } = &models[number];
        // SAFETY: it is an object, or the test fails one way or another.
        let (header, payload) = unsafe { (Object::of(object).header(), Object::of(object).payload()) };
        assert_eq!((object & 7, payload), (layout.tag(), words.len() * WORD));
        assert_eq!(header.unwatched(), layout.header(payload));
        for (word, &expected) in words.iter().enumerate() {
            match expected {
                Ok(number) => work.push((get(object, word), number)),
                Err(bits) => assert_eq!(get(object, word), bits),
            }
        }
    }
}

#[test]
fn random_graphs_agree_with_a_model() {
    for (seed, verify) in [(1_u64, true), (2, false), (3, false)] {
        let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) as usize % bound
        };
        let mut mutator = Mutator::new(Options { verify, nursery: 0, ..Options::default() });
        let (mut models, mut roots) = (Vec::<Model>::new(), [None; 16]);
        for _ in 0..20_000 {
            let (here, there) = (below(16), below(16));
            match (below(400), roots[here]) {
                (0, _) => {
                    mutator.collect(below(4) == 0);
                    agrees(&mut mutator, &models, &roots);
                }
                (..40, _) | (_, None) => {
                    let layout =
                        Layout(below(256) << 24 | (below(256) & below(256) | 1) << 16 | below(4) << 5);
                    let length = if below(20) == 0 { 400 + below(1000) } else { 1 + below(12) };
                    let mut model = Model { layout, words: vec![Err(0); length], refs: Vec::new() };
                    layout.header(0).for_each_ref(0..length, |word| model.refs.push(word));
                    put(mutator.root(here, layout, length), 0, models.len());
                    (model.words[0], roots[here]) = (Err(models.len()), Some(models.len()));
                    models.push(model);
                }
                (choice, Some(number)) => {
                    let (object, value) = (mutator.roots()[here], mutator.roots()[there]);
                    let word = below(models[number].words.len());
                    let is_ref = models[number].refs.binary_search(&word).is_ok();
                    match (choice, models[number].words[word], roots[there]) {
                        (..200, Ok(child), _) => {
                            (mutator.roots()[there], roots[there]) = (get(object, word), Some(child));
                        }
                        (..380, _, Some(other)) if is_ref => {
                            mutator.set(object, word, value);
                            models[number].words[word] = Ok(other);
                        }
                        // An address in a raw word, or with an immediate's tag.
                        _ if word != 0 => {
                            put(object, word, value | usize::from(is_ref));
                            models[number].words[word] = Err(value | usize::from(is_ref));
                        }
                        _ => {}
                    }
                }
            }
        }
        agrees(&mut mutator, &models, &roots);
        let statistics = mutator.store.statistics;
        assert!(statistics.objects_rescanned > 100 && statistics.cards_rescanned > 10, "{statistics}");
    }
}

#[test]
fn a_long_list_grows_the_heap_and_its_death_shrinks_it() {
    let mut mutator = Mutator::new(Options { nursery: 64 << 10, ..Options::default() });
    for _ in 0..300_000 {
        let cell = mutator.allocate(REFS, WORD);
        put(cell, 0, std::mem::replace(&mut mutator.roots()[0], cell));
    }
    mutator.collect(true);
    let cells =
        std::iter::successors(Some(mutator.roots()[0]), |&cell| Some(get(cell, 0)).filter(|&c| c != 0));
    assert_eq!((cells.count(), mutator.store.old_bytes()), (300_000, 300_000 * whole_size(WORD)));
    assert!(mutator.store.statistics.copied_bytes < 5 * mutator.store.old_bytes() as u64);
    mutator.roots()[0] = 0;
    mutator.collect(true);
    mutator.collect(true);
    assert!(mutator.store.old_bytes() == 0 && mutator.store.old.extent().len() < 1 << 20);
}

#[test]
fn every_word_of_a_large_object_is_in_one_card() {
    let mut mutator = Mutator::verified();
    let array = mutator.root(0, Layout(0x60), 1100);
    for word in (0..200).chain(1020..1100) {
        let young = mutator.allocate(BYTES, WORD);
        put(young, 0, word);
        mutator.set(array, word, young);
        let before = mutator.store.statistics.cards_rescanned;
        mutator.collect(false);
        assert_eq!((get(get(array, word), 0), mutator.store.statistics.cards_rescanned), (word, before + 1));
    }
}

#[test]
fn the_verifier_finds_each_kind_of_fault() {
    let fault = |spoil: fn(&mut Mutator, usize)| {
        let mut mutator = Mutator::verified();
        let stale = mutator.root(0, REFS, 2);
        mutator.root(1, REFS, 2000);
        mutator.collect(false);
        spoil(&mut mutator, stale);
        mutator.verify().unwrap_err()
    };
    assert!(fault(|m, stale| m.roots()[2] = stale).ends_with("but to no object"));
    assert!(fault(|m, stale| m.roots()[2] = get(stale, 0)).ends_with("read from a dead object"));
    assert!(fault(|m, _| m.roots()[0] += 8).ends_with("but to no object"));
    assert!(fault(|m, _| m.roots()[1] += 8).ends_with("but to no object"));
    assert!(fault(|m, _| put(m.roots()[0], 1, m.allocate(REFS, 0))).ends_with("with no barrier"));
    assert!(fault(|m, _| put(m.roots()[1], 1999, m.allocate(REFS, 0))).ends_with("with no barrier"));
    assert!(fault(|m, _| put(m.roots()[0], 0, POISON)).starts_with("word 0 of"));
    for index in [0, 1] {
        let mut mutator = Mutator::verified();
        mutator.root(0, REFS, [2, 2000][index]);
        mutator.collect(false);
        let dead = std::mem::take(&mut mutator.roots()[0]);
        mutator.collect(true);
        assert_eq!(get(dead, 0), POISON);
        mutator.roots()[0] = dead;
        assert!(mutator.verify().is_err());
    }
}

#[test]
fn handles_and_globals_are_roots() {
    let mut mutator = Mutator::verified();
    let globals = Box::into_raw(Box::new([0_usize; 2]));
    // SAFETY: they are null, and are removed before they are freed.
    unsafe { mutator.store.roots.add_globals(globals.cast(), 2) };
    let handle = mutator.store.roots.add_handle(0);
    for (round, full) in [false, false, true].into_iter().enumerate() {
        let [first, second] = [(); 2].map(|()| mutator.allocate(BYTES, WORD));
        [first, second].into_iter().for_each(|object| put(object, 0, round));
        mutator.store.roots.set(handle, first).unwrap();
        // SAFETY: it is the box from above.
        unsafe { (*globals)[1] = second };
        mutator.collect(full);
        // SAFETY: the same.
        let moved = [mutator.store.roots.get(handle).unwrap(), unsafe { (*globals)[1] }];
        assert!(moved[0] != first && moved[1] != second && moved.map(|object| get(object, 0)) == [round; 2]);
    }
    let roots = &mut mutator.store.roots;
    assert!(roots.remove_globals(globals.cast()) && roots.take(handle).is_some());
    assert_eq!([roots.take(handle), roots.get(0), roots.get(99)], [None; 3]);
    // SAFETY: the same.
    drop(unsafe { Box::from_raw(globals) });
    mutator.collect(true);
    assert_eq!(mutator.store.old_bytes(), 0);
}

#[test]
fn weak_references_clear_before_a_finaliser_brings_their_target_back() {
    extern "C" fn nothing(_: usize) {}
    for (words, full) in [(1, false), (1, true), (2000, true)] {
        let mut mutator = Mutator::verified();
        let dying = mutator.root(0, REFS, words);
        mutator.root(1, REFS, words);
        mutator.weak(2, 0);
        mutator.weak(3, 1);
        // This one is reached only through the object that dies.
        mutator.weak(4, 1);
        let inner = std::mem::take(&mut mutator.roots()[4]);
        mutator.set(dying, 0, inner);
        mutator.store.mortals.guest_finalisers.push(dying, GuestFinaliser { entry: 1, word: 2 });
        mutator.store.mortals.host_finalisers.push(dying, HostFinaliser { function: nothing, word: 3 });
        mutator.roots()[0] = 0;
        mutator.collect(full);
        mutator.collect(full);

        let (back, finaliser) = mutator.store.mortals.due.pop().unwrap();
        assert!(finaliser.word == 2 && mutator.store.mortals.due.is_empty());
        let roots = mutator.roots().clone();
        assert_eq!([get(roots[2], 0), get(roots[3], 0), get(get(back, 0), 0)], [0, roots[1], roots[1]]);
        assert!(mutator.store.mortals.host_due.is_empty());
        mutator.collect(true);
        mutator.collect(true);
        assert_eq!((mutator.store.mortals.due.len(), mutator.store.mortals.host_due.len()), (0, 1));
    }
}

#[test]
fn a_suspended_process_lives_and_dies_with_its_owner() {
    for full in [false, true] {
        let mut mutator = Mutator::verified();
        // A chain: each process holds the owner of the one before.
        for name in 1..=20 {
            mutator.own(0, name, 0);
        }
        // A cycle that nothing else reaches, and one whose process can still run.
        for name in [21, 22] {
            mutator.own(1, name, 2);
            let owner = std::mem::take(&mut mutator.roots()[1]);
            mutator.processes.0.insert(name, Process { roots: vec![owner], is_suspended: name == 21 });
        }
        mutator.collect(full);
        assert!(mutator.processes.0.keys().copied().eq((0..=20).chain([22])));

        mutator.roots()[0] = mutator.processes.0[&11].roots[0];
        mutator.processes.0.get_mut(&22).unwrap().is_suspended = true;
        mutator.collect(true);
        assert!(mutator.processes.0.keys().copied().eq(0..=10));
    }
}

#[test]
fn a_heap_past_its_limit_gives_one_more_nursery() {
    let limit = 1 << 20;
    let mut mutator = Mutator::new(Options { limit, ..Options::default() });
    for (has_refused, least) in [(false, limit), (true, limit + limit / 4)] {
        mutator.store.has_refused = has_refused;
        while let Some(buffer) = mutator.store.take_buffer(4096, true).or_else(|| {
            mutator.collect(false);
            mutator.store.take_buffer(4096, true)
        }) {
            // SAFETY: the room is new.
            let cell = unsafe { make(buffer.start, REFS, 4096 - WORD) };
            put(cell, 0, std::mem::replace(&mut mutator.roots()[0], cell));
        }
        assert!((least + 1..=least + limit / 4).contains(&mutator.store.old_bytes()));
    }
    mutator.roots()[0] = 0;
    mutator.collect(false);
    assert!(mutator.store.take_buffer(4096, true).is_some());
}
