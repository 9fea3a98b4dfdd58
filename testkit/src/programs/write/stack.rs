//! `stackptr`s: to plain bytes, and to the records that chain frames together.
//!
//! ```text
//! link:  | a Kind::Stack | null, or a Kind::Link | a ref |
//! ```

use springtail_ir::{Address, Condition, Offset, SlotData, Type, Value};

use super::{Known, Writer};
use crate::programs::plan::{Action, Kind, Place};

const BYTES: Offset = Offset::words(0);
const PARENT: Offset = Offset::words(1);
const REFERENCE: Offset = Offset::words(2);

impl Writer<'_> {
    /// A new record in this frame.
    pub(super) fn new_link(&mut self) -> Value {
        let slot = self.b.slot(SlotData::new(Offset::words(3)).stackptrs([0, 1]).refs([2]));
        let (link, bytes) = (self.b.slot_address(slot), self.operand(Kind::Stack));
        self.b.store(Address::new(link).offset(BYTES), bytes);
        if let Some(parent) = self.choose(|known| known.kind == Kind::Link) {
            self.b.store(Address::new(link).offset(PARENT), parent.value);
        }
        link
    }

    pub(super) fn linked_bytes(&mut self, link: Value) -> Value {
        self.b.load(Type::StackPtr, Address::new(link).offset(BYTES))
    }

    /// The parent of a record, or itself if it has none.
    fn parent(&mut self, link: Value) -> Value {
        let parent = self.b.load(Type::StackPtr, Address::new(link).offset(PARENT));
        self.move_stack();
        let null = self.b.constant(Type::StackPtr, 0);
        let is_null = self.b.eq(parent, null);
        self.b.select(is_null, link, parent)
    }

    fn move_stack(&mut self) {
        self.nested(
            50,
            &[Action::Call, Action::Call, Action::Poll, Action::Poll, Action::Yield, Action::Collect],
        );
    }

    pub(super) fn use_stack(&mut self) {
        match self.random.below(10) {
            0 => {
                let link = self.new_link();
                self.define(Kind::Link, link);
            }
            1 | 2 => {
                let link = self.operand(Kind::Link);
                let parent = self.parent(link);
                self.define(Kind::Link, parent);
            }
            3 | 4 => {
                let link = self.operand(Kind::Link);
                let bytes = self.linked_bytes(link);
                self.define(Kind::Stack, bytes);
            }
            5 => {
                let address = Address::new(self.operand(Kind::Link)).offset(REFERENCE);
                let (old, new) = (self.b.load(Type::Ref, address), self.operand(Kind::Reference));
                self.move_stack();
                self.b.store(address, new);
                self.define(Kind::Reference, old);
            }
            6 => {
                let (x, y) = (self.operand(Kind::Stack), self.operand(Kind::Stack));
                let is_same = self.b.compare(self.random.pick(&[Condition::Eq, Condition::Ne]), x, y);
                self.define_number(is_same);
            }
            _ => {
                // A derived pointer must move too, whether its distance is known or not.
                let (start, distance) = (self.operand(Kind::Stack), self.bounded(31, 0));
                let inside = self.b.stack_add(start, distance);
                self.move_stack();
                let back = self.b.neg(distance);
                let again = self.b.stack_add(inside, back);
                self.define(Kind::Stack, again);
            }
        }
    }

    /// The parameters of the function that are of this kind. Only they and what they lead to outlive its frame.
    fn outer(&self, kind: Kind) -> Vec<Value> {
        let is_outer = |known: &&Known| {
            known.kind == kind && self.function.params.iter().any(|place| place.id == known.id)
        };
        self.scope.iter().filter(is_outer).map(|known| known.value).collect()
    }

    /// Whether this function has what a tail call needs for these parameters.
    pub(super) fn can_pass_on(&self, params: &[Place]) -> bool {
        let has = |kind| !self.outer(kind).is_empty();
        params.iter().all(|place| !place.kind.is_on_stack() || has(Kind::Link) || has(place.kind))
    }

    /// A `stackptr` into an older frame.
    pub(super) fn outer_stackptr(&mut self, kind: Kind) -> Value {
        match self.outer(kind)[..] {
            [] => {
                let link = self.outer_stackptr(Kind::Link);
                self.linked_bytes(link)
            }
            ref values => self.random.pick(values),
        }
    }
}
