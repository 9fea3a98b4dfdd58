//! `ref`s: objects and their fields, immediates, casts, and slots that hold roots. `heap.rs` has the layout.

use springtail_ir::{Address, AtomicOp, Condition, ConvertOp, Offset, SlotData, Type, Value};

use super::Writer;
use super::objects::Field;
use crate::programs::heap::{BYTES_OFFSET, FIELDS, ID_OFFSET, TAG};
use crate::programs::plan::{Action, Kind};

const UNTAG: i32 = -(TAG as i32);
const FIRST_FIELD: Offset = Offset { words: 1, bytes: UNTAG };

impl Writer<'_> {
    pub(super) fn root_slot(&mut self) {
        let words = self.random.between(1, 6) as u32;
        let refs: Vec<_> = (0..words).filter(|&word| self.random.chance(60) || word == words / 2).collect();
        let slot = self.b.slot(SlotData::new(Offset::words(words as i32)).refs(refs.clone()));
        self.root_slots.push((slot, refs));
    }

    pub(super) fn immediate(&mut self) -> Value {
        match self.random.below(3) {
            0 => self.b.constant(Type::Ref, 0),
            1 => self.b.constant(Type::Ref, self.random.number(Type::Ref) << 2 | 1),
            _ => {
                let (number, two, one) = (self.number(Type::Word), self.b.word(2), self.b.word(1));
                let shifted = self.b.shl(number, two);
                let tagged = self.b.or(shifted, one);
                self.b.convert(ConvertOp::MakeImmediate, Type::Ref, tagged)
            }
        }
    }

    fn is_object(&mut self, reference: Value) -> Value {
        let (tag, zero) = (self.b.tag_bits(reference, TAG as u8), self.b.word(0));
        self.b.ne(tag, zero)
    }

    pub(super) fn object_id(&mut self, object: Value) -> Value {
        self.b.load(Type::I32, Address::new(object).offset(ID_OFFSET as i32 + UNTAG))
    }

    /// An `i32` that tells one `ref` from another, wherever its object is.
    pub(super) fn reference_id(&mut self, reference: Value) -> Value {
        let is_object = self.is_object(reference);
        let immediate_id = |w: &mut Self| {
            let bits = w.b.convert(ConvertOp::ImmediateBits, Type::Word, reference);
            vec![w.b.convert(ConvertOp::Wrap, Type::I32, bits)]
        };
        self.either(is_object, &[Type::I32], |w| vec![w.object_id(reference)], immediate_id)[0]
    }

    pub(super) fn reference_condition(&mut self) -> Value {
        let (x, condition) =
            (self.operand(Kind::Reference), self.random.pick(&[Condition::Eq, Condition::Ne]));
        if self.random.chance(50) {
            let y = self.operand(Kind::Reference);
            return self.b.compare(condition, x, y);
        }
        let tag = self.b.tag_bits(x, self.random.pick(&[1, 2, 3, 7]));
        let expected = self.b.word(self.random.below(3) as i64);
        self.b.compare(condition, tag, expected)
    }

    pub(super) fn field_offset(&mut self) -> Offset {
        Offset { words: self.random.between(1, FIELDS) as i32, bytes: UNTAG }
    }

    /// A word that holds a `ref`, in an object or a slot, with no index.
    fn field(&mut self) -> Field {
        self.apart(|w| {
            if w.root_slots.is_empty() || w.random.chance(50) {
                return (w.operand(Kind::Object), None, w.field_offset());
            }
            let (slot, refs) = &w.root_slots[w.random.below(w.root_slots.len())];
            (w.b.slot_address(*slot), None, Offset::words(w.random.pick(refs) as i32))
        })
    }

    pub(super) fn object_field(&mut self) -> Field {
        let (object, number, one) = (self.operand(Kind::Object), self.number(Type::Word), self.b.word(1));
        (object, Some(self.b.and(number, one)), FIRST_FIELD)
    }

    fn any_field(&mut self) -> Field {
        if self.random.chance(75) { self.field() } else { self.object_field() }
    }

    pub(super) fn use_reference(&mut self) {
        let collect = |w: &mut Self| w.nested(50, &[Action::Collect, Action::Collect, Action::Call]);
        match self.random.below(16) {
            0 | 1 => {
                let object = self.new_object();
                self.define(Kind::Object, object);
            }
            2..=4 => {
                let (field, reference) = (self.any_field(), self.operand(Kind::Reference));
                collect(self);
                self.store_reference(field, reference);
            }
            5..=8 => {
                // The second load must not reuse the first one's address or result across a collection.
                let field = self.any_field();
                for _ in 0..self.random.between(1, 2) {
                    let reference = self.load_reference(field);
                    self.define(Kind::Reference, reference);
                    collect(self);
                }
            }
            9 => {
                let (reference, other) = (self.operand(Kind::Reference), self.operand(Kind::Object));
                let is_object = self.is_object(reference);
                collect(self);
                let object = self.b.select(is_object, reference, other);
                self.define(Kind::Object, object);
            }
            10 | 11 => {
                // Each cast is good only until the next safepoint, so neither may move or be merged.
                let object = self.operand(Kind::Object);
                for _ in 0..2 {
                    let address = self.b.convert(ConvertOp::FromRef, Type::Word, object);
                    let number =
                        self.b.load(Type::I32, Address::new(address).offset(BYTES_OFFSET as i32 + UNTAG));
                    let again = self.b.convert(ConvertOp::ToRef, Type::Ref, address);
                    self.define_number(number);
                    self.define(Kind::Object, again);
                    collect(self);
                }
            }
            12 => {
                let reference = self.operand(Kind::Reference);
                let tag = self.b.tag_bits(reference, self.random.below(8) as u8);
                self.define_number(tag);
            }
            13 => {
                let (to, from) = (self.operand(Kind::Object), self.operand(Kind::Object));
                let (start, length) = (self.b.size(FIRST_FIELD), self.b.size(Offset::words(FIELDS as i32)));
                self.copy_references((to, start), (from, start), length);
            }
            _ => self.atomic_on_reference(),
        }
    }

    fn atomic_on_reference(&mut self) {
        let (field @ (base, _, offset), new) = (self.field(), self.operand(Kind::Reference));
        let old = match self.random.below(4) {
            0 => {
                self.b.atomic_store(base, offset, new);
                return self.remember(field);
            }
            1 => self.b.atomic_load(Type::Ref, base, offset),
            2 => self.b.atomic_rmw(AtomicOp::Swap, base, offset, new),
            _ => {
                let present = self.b.load(Type::Ref, Address::new(base).offset(offset));
                let expected = if self.random.chance(60) { present } else { self.operand(Kind::Reference) };
                self.b.atomic_cas(base, offset, expected, new)
            }
        };
        self.remember(field);
        self.define(Kind::Reference, old);
    }
}
