//! Moves an aggregate's bytes, and never touches one beyond its end.

use springtail_ir::{Access, BinaryOp, Inst, Narrow, Op, Type, Value};

use crate::select::{Select, Selector, SlotPlace, SlotShape};
use crate::{LibraryCall, Rep};

/// The longest copy that is made without a call.
pub(super) const MOST_INLINE_BYTES: u32 = 128;
/// How much of the stack arguments a call to the C library may overwrite: its own three, or a shadow space.
pub(super) const CLOBBERED_BYTES: u32 = 32;

/// Some memory: `size` bytes from `base + offset`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bytes {
    pub base: Value,
    pub offset: u32,
    pub size: u32,
}

impl Bytes {
    /// All but the first `count`.
    pub fn after(self, count: u32) -> Bytes {
        Bytes { offset: self.offset.saturating_add(count), size: self.size.saturating_sub(count), ..self }
    }

    /// An access to the first 1, 2, 4 or 8 of them, through a value that takes `room` bytes.
    fn access(self, size: u32, room: u32) -> Access {
        Access { narrow: Narrow::unsigned(size).filter(|_| size < room), ..Access::at(self.offset as i32) }
    }
}

impl<T: Select> Selector<'_, T> {
    /// The address of the stack arguments of the call at hand. Apart from `Location::Outgoing`, this is the
    /// only way to them.
    pub(super) fn outgoing_area(&mut self) -> Value {
        let slot = self.add_slot(SlotShape { size: 0, align: 16, place: SlotPlace::Outgoing });
        self.slot_address(slot)
    }

    pub(super) fn address_of(&mut self, bytes: Bytes) -> Value {
        let offset = self.constant(Type::Word, bytes.offset.into());
        self.derive(bytes.base, offset)
    }

    pub(super) fn copy_by_call(&mut self, to: Bytes, from: Bytes) {
        let length = self.constant(Type::Word, from.size.into());
        let args = [self.address_of(to), self.address_of(from), length];
        self.call_library(LibraryCall::Memmove, args);
    }

    /// Copies all of `from`, which does not overlap `to`.
    pub(super) fn copy_inline(&mut self, to: Bytes, from: Bytes) {
        let (size, offsets) = self.covering(from.size);
        for offset in offsets {
            let value = self.load_bytes(from.after(offset), size, Type::Word);
            self.store_bytes(to.after(offset), size, value);
        }
    }

    /// Loads the piece at the start of `from`, which may have too few bytes to fill it.
    pub(super) fn load_piece(&mut self, from: Bytes, rep: Rep) -> Value {
        let ty = rep.value_type();
        let (size, overlap) = halves(from, rep);
        let low = self.load_bytes(from, size, ty);
        let Some(offset) = overlap else { return low };
        let high = self.load_bytes(from.after(offset), size, ty);
        let high = self.shifted(BinaryOp::Shl, high, offset);
        self.lower(Inst::new(Op::Binary(BinaryOp::Or), Some(ty), [low, high]))
    }

    /// Stores as much of `piece` as fits at the start of `to`.
    pub(super) fn store_piece(&mut self, to: Bytes, piece: Value) {
        let (size, overlap) = halves(to, self.rep(piece));
        self.store_bytes(to, size, piece);
        if let Some(offset) = overlap {
            let high = self.shifted(BinaryOp::UShr, piece, offset);
            self.store_bytes(to.after(offset), size, high);
        }
    }

    fn shifted(&mut self, op: BinaryOp, value: Value, bytes: u32) -> Value {
        let ty = self.rep(value).value_type();
        let count = self.constant(ty, (8 * bytes).into());
        self.lower(Inst::new(Op::Binary(op), Some(ty), [value, count]))
    }

    fn load_bytes(&mut self, from: Bytes, size: u32, ty: Type) -> Value {
        self.lower(Inst::new(Op::Load(from.access(size, ty.bytes(self.word()))), Some(ty), [from.base]))
    }

    fn store_bytes(&mut self, to: Bytes, size: u32, value: Value) {
        let access = to.access(size, self.rep(value).bytes());
        self.lower(Inst::new(Op::Store(access), None, [to.base, Value::NONE, value]));
    }
}

/// The size of an access to the piece that starts `bytes`. If one access does not cover the piece, a second
/// of that size does, at the offset given.
fn halves(bytes: Bytes, rep: Rep) -> (u32, Option<u32>) {
    let length = bytes.size.min(rep.bytes());
    let size = 1 << length.ilog2();
    (size, (size < length).then(|| length - size))
}
