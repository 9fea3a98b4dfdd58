//! Object graphs in the bundled heap. Its objects start as those of `heap.rs` do, and many go on further.
//!
//! `@main` starts by making some objects that are global roots. Native code cannot allocate, so it takes its
//! objects from those. The first two are arrays of `ref`s, a small one and one that has cards.

use springtail_ir::interp::Service;
use springtail_ir::{Address, BinaryOp, Data, Offset, Scale, Type, TypeSet, Value};

use super::Writer;
use crate::programs::heap::{FIELDS, ID_OFFSET, OBJECT_SIZE, TAG};
use crate::programs::plan::{Action, Kind};

/// A layout whose first words are the only `ref`s.
const LAYOUT: i64 = (FIELDS as i64) << 16 | (TAG as i64) << 4 | 4;
/// The tag, the bytes and a mask for the indices of each array. Each has room for 16 words past its last index.
const ARRAYS: [(i32, i64, usize); 2] = [(4, 192, 7), (6, 4800, 511)];
const GLOBALS: usize = ARRAYS.len() + 3;

/// A word that holds a `ref`: a base, an index in words, and an offset.
pub(super) type Field = (Value, Option<Value>, Offset);

impl Writer<'_> {
    pub(super) fn has_bundled_heap(&self) -> bool {
        self.plan.guest.is_some_and(|guest| guest.has_bundled_heap)
    }

    fn globals(&mut self) -> Value {
        self.datum("globals", || Data::zeroed(Offset::words(GLOBALS as i32)))
    }

    fn global(&mut self, index: usize) -> Address {
        Address::new(self.globals()).offset(Offset::words(index as i32))
    }

    pub(super) fn make_globals(&mut self) {
        let args = [self.globals(), self.b.word(GLOBALS as i64)];
        self.service(Service::HeapAddRoots, &args);
        // A collection may come between the end of a callback and the load of its `ref`.
        let (results, word) = (self.callback_results(), self.b.size(Offset::words(1)));
        let args = [self.b.add(results, word), self.b.word(1)];
        self.with_seed(0, |w| w.service(Service::HeapAddRoots, &args));
        for index in 0..GLOBALS {
            let object = match ARRAYS.get(index) {
                Some(&(tag, bytes, _)) => {
                    let (layout, bytes) = (self.b.word(i64::from(tag) << 4), self.b.word(bytes));
                    self.b.alloc(None, layout, bytes, &[])
                }
                None => self.allocate(&[]),
            };
            let global = self.global(index);
            self.b.store(global, object);
        }
    }

    pub(super) fn bundled_object(&mut self) -> Value {
        if !self.is_guest() {
            let index = self.random.between(ARRAYS.len(), GLOBALS - 1);
            let global = self.global(index);
            return self.b.load(Type::Ref, global);
        }
        let mut fields = Vec::new();
        for _ in 0..self.random.pick(&[0, 1, FIELDS, FIELDS]) {
            let known = self.choose(|known| matches!(known.kind, Kind::Object | Kind::Reference));
            fields.push(known.map_or_else(|| self.immediate(), |known| known.value));
        }
        for _ in 0..if fields.len() == FIELDS { self.random.pick(&[0, 1, 4, 7]) } else { 0 } {
            let ty = self.some_type(TypeSet::NUMBER);
            let number = self.number(ty);
            fields.push(self.settled(number));
        }
        self.allocate(&fields)
    }

    /// An object with an id of its own. Some are large, some are at the edge of that, and some have a size
    /// that the compiler cannot know.
    fn allocate(&mut self, fields: &[Value]) -> Value {
        let bytes = match self.random.below(12) {
            0 => self.random.pick(&[4088, 4096, 4097, 5000]),
            1 | 2 => self.random.pick(&[1000, 2040, 3000]),
            3 => OBJECT_SIZE + self.random.below(64),
            _ => OBJECT_SIZE,
        };
        let mut payload = self.b.size(Offset { words: -1, bytes: bytes as i32 });
        if self.random.chance(20) {
            let more = self.bounded(255, 0);
            payload = self.b.add(payload, more);
        }
        let layout = self.b.word(LAYOUT | self.random.pick(&[0, 0, 7, 200]) << 24);
        let object = self.b.alloc(None, layout, payload, fields);
        let serial = self.datum("serial", || Data::zeroed(4));
        let (last, step) = (self.b.load(Type::I32, serial), self.b.i32(0x0037_79b1));
        let id = self.b.add(last, step);
        self.b.store(serial, id);
        self.b.store(Address::new(object).offset(ID_OFFSET as i32 - TAG as i32), id);
        object
    }

    /// Stores a `ref` at base + index words + offset, where the base is an object or a slot.
    pub(super) fn store_reference(&mut self, place: Field, value: Value) {
        let address = address(place);
        if self.has_bundled_heap() && self.is_guest() && self.ty(place.0) == Type::Ref {
            return self.b.store_ref(None, address, value);
        }
        self.b.store(address, value);
        self.remember(place);
    }

    pub(super) fn load_reference(&mut self, place: Field) -> Value {
        let may_have_barrier = self.has_bundled_heap() && self.is_guest() && self.ty(place.0) == Type::Ref;
        match may_have_barrier && self.random.chance(60) {
            true => self.b.load_ref(None, address(place)),
            false => self.b.load(Type::Ref, address(place)),
        }
    }

    /// Tells the collector of a store that had no barrier.
    pub(super) fn remember(&mut self, place: Field) {
        if self.has_bundled_heap() && self.ty(place.0) == Type::Ref {
            let offset = self.in_bytes(place);
            self.service(Service::HeapRemember, &[place.0, offset]);
        }
    }

    fn in_bytes(&mut self, (_, index, offset): Field) -> Value {
        let (offset, word) = (self.b.size(offset), self.b.size(Offset::words(1)));
        let Some(index) = index else { return offset };
        let scaled = self.b.binary(BinaryOp::Mul, index, word);
        self.b.add(scaled, offset)
    }

    pub(super) fn copy_references(&mut self, to: (Value, Value), from: (Value, Value), length: Value) {
        if self.has_bundled_heap() && self.is_guest() {
            return self.b.copy_refs(None, to, from, length);
        }
        self.b.copy(to, from, length);
        if self.has_bundled_heap() {
            self.service(Service::HeapRememberRange, &[to.0, to.1, length]);
        }
    }

    /// An element of one of the arrays. Few are used, and they lie in many cards.
    fn element(&mut self) -> Field {
        let which = self.random.below(ARRAYS.len());
        let (global, (tag, _, mask)) = (self.global(which), ARRAYS[which]);
        let (array, index) = (self.b.load(Type::Ref, global), self.bounded(mask & 0x1c1, 0));
        (array, Some(index), Offset { words: self.random.pick(&[1, 1, 8]), bytes: -tag })
    }

    pub(super) fn use_graph(&mut self) {
        let pause = |w: &mut Self| {
            w.nested(50, &[Action::Collect, Action::Collect, Action::Call, Action::Poll, Action::Yield]);
        };
        match self.random.below(10) {
            0..=2 => self.make_run(),
            3 | 4 => {
                let (place, value) = (self.element(), self.operand(Kind::Reference));
                pause(self);
                self.store_reference(place, value);
            }
            5 | 6 => {
                // Only the barrier keeps the new object alive, if its holder is old.
                let place = if self.random.chance(50) { self.element() } else { self.object_field() };
                pause(self);
                let young = self.bundled_object();
                self.store_reference(place, young);
                self.nested(90, &[Action::Collect]);
                let again = self.load_reference(place);
                self.define(Kind::Reference, again);
            }
            7 | 8 => {
                let place = self.element();
                let value = self.load_reference(place);
                self.define(Kind::Reference, value);
            }
            _ => {
                let [to, from] = [(); 2].map(|()| {
                    let place = self.element();
                    (place.0, self.in_bytes(place))
                });
                let words = self.bounded(7, 0);
                let length = self.in_bytes((to.0, Some(words), Offset::ZERO));
                self.copy_references(to, from, length);
            }
        }
    }

    /// Objects that are made one after another and then tied together, perhaps with a safepoint on the way.
    fn make_run(&mut self) {
        let mut objects = Vec::new();
        for _ in 0..self.random.between(1, 4) {
            let object = self.apart(Self::bundled_object);
            self.define(Kind::Object, object);
            objects.push(object);
            self.interfere();
            let (to, from) = (self.random.pick(&objects), self.random.pick(&objects));
            let offset = self.field_offset();
            self.store_reference((to, None, offset), from);
        }
    }

    pub(super) fn collect_bundled(&mut self) {
        let is_full = self.b.i32(self.random.chance(20).into());
        self.service(Service::HeapCollect, &[is_full]);
    }
}

fn address((base, index, offset): Field) -> Address {
    let address = Address::new(base).offset(offset);
    index.map_or(address, |index| address.index(index, Scale::Word))
}
