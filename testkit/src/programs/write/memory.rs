//! Accesses to plain bytes, in `@memory`, in stack slots and in objects, by every form of address.

use springtail_ir::{
    AccessFlags, Address, AtomicOp, BinaryOp, ConvertOp, Data, DataItem, Narrow, Offset, OverflowOp, Scale,
    SlotData, Type, TypeSet, Value,
};

use super::Writer;
use crate::programs::heap::{BYTES_OFFSET, REGION, TAG};
use crate::programs::plan::Kind;
use crate::random::Random;

const MEMORY_SIZE: usize = 160;

/// Distances at the edges of what instructions can encode.
const DISTANCES: &[i32] = &[
    8,
    64,
    120,
    128,
    248,
    256,
    504,
    512,
    4088,
    4096,
    16_376,
    32_752,
    32_768,
    1 << 24,
    0x7fff_ff00,
    -8,
    -128,
    -136,
    -256,
    -264,
    -4096,
    -0x7fff_ff00,
];

/// The start of [`REGION`] bytes, as a base and an offset from it.
#[derive(Clone, Copy)]
struct Region {
    base: Value,
    offset: i32,
}

impl Writer<'_> {
    fn memory(&mut self) -> Value {
        let mut random = Random(self.plan.seed);
        let bytes = (0..MEMORY_SIZE / 8).flat_map(move |_| random.number(Type::I64).to_le_bytes());
        self.datum("memory", || Data::writable([DataItem::Bytes(bytes.collect())]))
    }

    /// A pointer that is good in any frame.
    pub(super) fn global_pointer(&mut self) -> Value {
        let memory = self.memory();
        let offset = self.random.pick(&[0, 0, 0, 8, 32, MEMORY_SIZE - REGION]);
        self.plus(memory, offset as i32)
    }

    fn plus(&mut self, base: Value, bytes: i32) -> Value {
        if bytes == 0 {
            return base;
        }
        let bytes = self.b.word(bytes.into());
        if self.ty(base) == Type::StackPtr { self.b.stack_add(base, bytes) } else { self.b.add(base, bytes) }
    }

    /// Makes a slot of plain bytes, sets a region of it, and gives a pointer to that.
    pub(super) fn plain_slot(&mut self, may_be_large: bool) -> Value {
        let extras = [0, 0, 0, 0, 3, 8, 72, 200, 600, 4100, 9000, 70_000];
        let extra = self.random.pick(if may_be_large { &extras } else { &extras[..8] });
        let align = self.random.pick(&[8, 8, 16]);
        let slot = self.b.slot(SlotData::new(REGION as i32 + extra).align(align));
        let start = self.b.slot_address(slot);
        let offset = self.random.pick(&[0, extra / 8 * 8]);
        let pointer = self.plus(start, offset);
        let (zero, length) = (self.b.word(0), self.b.word(REGION as i64));
        if self.random.chance(50) {
            let memory = self.memory();
            self.b.copy((pointer, zero), (memory, zero), length);
        } else {
            for offset in (0..REGION as i32).step_by(8) {
                let bits = self.constant(Type::I64);
                self.b.store(Address::new(pointer).offset(offset), bits);
            }
        }
        self.define(if self.is_guest() { Kind::Stack } else { Kind::Pointer }, pointer);
        if self.random.chance(30) {
            let mask = self.b.word(i64::from(align) - 1);
            if self.is_guest() {
                let callee = self.import("note_masked");
                self.b.call(callee, &[start, mask]);
            } else {
                let misalignment = self.b.and(start, mask);
                self.define_number(misalignment);
            }
        }
        pointer
    }

    /// A `word` or `stackptr` that is the address of a region, and good until the next safepoint at least.
    pub(super) fn any_pointer(&mut self) -> Value {
        let is_near = self.is_guest() && self.scope.iter().any(|known| known.kind == Kind::Stack);
        let kind = if is_near && self.random.chance(65) { Kind::Stack } else { Kind::Pointer };
        self.operand(kind)
    }

    /// Makes a pointer for later steps, or shows C what one points to.
    pub(super) fn use_pointer(&mut self) {
        if self.random.chance(40) {
            let pointer = self.global_pointer();
            return self.define(Kind::Pointer, pointer);
        }
        let (pointer, length) = (self.any_pointer(), self.b.word(REGION as i64));
        self.digest(pointer, length);
    }

    fn region(&mut self) -> Region {
        self.apart(|w| {
            let wants_object = w.random.chance(40);
            match w.choose(|known| wants_object && known.kind == Kind::Object) {
                Some(object) => Region { base: object.value, offset: BYTES_OFFSET as i32 - TAG as i32 },
                None => Region { base: w.any_pointer(), offset: 0 },
            }
        })
    }

    /// A `word` that is `bias` plus a number with no bits outside `mask`.
    pub(super) fn bounded(&mut self, mask: usize, bias: i32) -> Value {
        self.apart(|w| {
            let (mask, bias) = (mask as i64, i64::from(bias));
            if w.random.chance(12) {
                return w.b.word((w.random.bits() as i64 & mask) + bias);
            }
            let ty = w.random.pick(&[Type::Word, Type::I32]);
            let (number, mask) = (w.number(ty), w.integer(ty, mask));
            let mut index = w.b.and(number, mask);
            if ty == Type::I32 && w.random.chance(20) {
                // The second sum wraps, so it must not become part of a wider address.
                let [down, up] = [-100, 100].map(|number| w.b.i32(number));
                index = w.b.add(index, down);
                w.define_number(index);
                index = w.b.add(index, up);
            }
            if bias != 0 {
                let bias = w.integer(ty, bias);
                index = w.b.add(index, bias);
            }
            let extension = if bias < 0 || w.random.chance(40) { ConvertOp::Sext } else { ConvertOp::Zext };
            if ty == Type::I32 { w.b.convert(extension, Type::Word, index) } else { index }
        })
    }

    /// The address of eight bytes of some region.
    fn address(&mut self) -> Address {
        let Region { mut base, mut offset } = self.region();
        let is_word = self.ty(base) == Type::Word;
        let alias = if self.random.chance(30) { 1 + u8::from(self.ty(base) != Type::Ref) } else { 0 };
        let flags = if self.random.chance(15) { AccessFlags::TRAPPING } else { AccessFlags::NONE };
        // Few places are used, so that accesses often overlap. An index adds at most 24, and a word 8.
        offset += self.random.pick(&[0, 0, 0, 0, 8, 8, 16, 24, 4, 4, 1, 2, 3, 7, 12]);
        let words = i32::from(self.random.chance(10));
        let distance = if self.random.chance(25) { self.random.pick(DISTANCES) } else { 0 };
        let scale = self.random.pick(&[Scale::One, Scale::Two, Scale::Four, Scale::Eight, Scale::Word]);
        let factor = if scale == Scale::Word { 8 } else { 1 << scale as i32 };

        let address = self.apart(|w| match w.random.below(5) {
            0 | 1 if scale == Scale::Word => Address::new(base).index(w.bounded(3, 0), scale),
            0 | 1 => {
                offset += distance;
                Address::new(base).index(w.bounded(3, -distance / factor), scale)
            }
            2 if is_word => {
                let index = w.bounded(3, 0);
                let (op, operand) =
                    w.random.pick(&[(BinaryOp::Mul, factor), (BinaryOp::Shl, factor.ilog2() as i32)]);
                let operand = w.b.word(operand.into());
                let scaled = w.b.binary(op, index, operand);
                base = w.plus(base, -distance);
                base = if w.random.chance(50) { w.b.add(base, scaled) } else { w.b.add(scaled, base) };
                base = w.plus(base, std::mem::replace(&mut offset, distance));
                Address::new(base)
            }
            3 if is_word && distance != 0 => {
                let (back, forth) = (w.b.word(distance.into()), std::mem::replace(&mut offset, distance));
                base = w.b.sub(base, back);
                Address::new(w.plus(base, forth))
            }
            2 | 3 if w.ty(base) == Type::StackPtr => {
                let index = w.bounded(24, 0);
                Address::new(w.b.stack_add(base, index))
            }
            _ => Address::new(base),
        });
        self.interfere();
        address.offset(Offset { words, bytes: offset }).flags(flags).alias(alias)
    }

    /// The address as it is, or narrowed to a size that suits `ty`.
    fn sized(&mut self, address: Address, ty: Type) -> Address {
        let narrow = self.random.pick(Narrow::ALL);
        if self.random.chance(45) && narrow.accepts(ty) { address.narrow(narrow) } else { address }
    }

    fn typed_address(&mut self) -> (Type, Address) {
        let (ty, address) = (self.some_type(TypeSet::NUMBER), self.address());
        (ty, self.sized(address, ty))
    }

    fn load_from(&mut self, ty: Type, address: Address) -> Value {
        let value = self.b.load(ty, address);
        self.exact.insert(value);
        value
    }

    fn store_to(&mut self, address: Address, value: Value) {
        let value = self.settled(value);
        self.b.store(address, value);
    }

    pub(super) fn loaded(&mut self, ty: Type) -> Value {
        let address = self.address();
        let address = self.sized(address, ty);
        self.load_from(ty, address)
    }

    pub(super) fn load(&mut self) {
        let ty = self.some_type(TypeSet::NUMBER);
        let value = self.loaded(ty);
        self.define_number(value);
    }

    pub(super) fn store(&mut self) {
        let (ty, address) = self.typed_address();
        let value = self.apart(|w| match w.random.below(8) {
            0 | 1 => w.constant(ty),
            2 if ty == Type::I32 => w.condition(),
            3 => w.loaded(ty),
            _ => w.number(ty),
        });
        self.store_to(address, value);
        if self.random.chance(20) {
            let again = self.load_from(ty, address);
            self.define_number(again);
        }
    }

    /// Loads a value, and then sometimes changes the memory before the value is used.
    fn load_and_disturb(&mut self, ty: Type, address: Address) -> Value {
        let loaded = self.load_from(ty, address);
        match self.random.below(10) {
            0 => {
                let other = self.number(ty);
                self.store_to(address, other);
            }
            1 => self.define_number(loaded),
            _ => self.interfere(),
        }
        loaded
    }

    pub(super) fn load_and_operate(&mut self) {
        let (ty, address) = self.typed_address();
        let other = if self.random.chance(30) { self.constant(ty) } else { self.number(ty) };
        let loaded = self.load_and_disturb(ty, address);
        let (x, y) = self.random.pick(&[(loaded, other), (other, loaded), (other, loaded), (loaded, loaded)]);
        let result = match self.random.below(10) {
            0 => self.operate_on_one(loaded),
            1 => self.convert_number(loaded),
            2 => self.compare_numbers(x, y),
            3 | 4 => {
                let condition = self.compare_numbers(x, y);
                self.interfere();
                return self.branch_on(condition);
            }
            5 if ty.is_int() => {
                let (result, flag) = self.b.overflow(self.random.pick(OverflowOp::ALL), x, y);
                self.define_number(result);
                return self.branch_on(flag);
            }
            _ => self.operate(x, y),
        };
        self.define_number(result);
    }

    /// Loads, operates and stores, usually to the same place and with the same size.
    pub(super) fn update(&mut self) {
        let (ty, address) = self.typed_address();
        let other = if self.random.chance(45) { self.constant(ty) } else { self.number(ty) };
        let loaded = self.load_and_disturb(ty, address);
        let result = match self.random.below(8) {
            0 => self.operate_on_one(loaded),
            1 | 2 => self.operate(other, loaded),
            _ => self.operate(loaded, other),
        };
        self.interfere();
        let target = match self.random.below(10) {
            0 => self.address(),
            1 => self.sized(address, ty),
            _ => address,
        };
        self.store_to(target, result);
        if self.random.chance(15) {
            self.define_number(result);
        }
    }

    pub(super) fn copy_or_fill(&mut self) {
        let is_long = self.random.chance(15);
        let room = if is_long { MEMORY_SIZE } else { REGION };
        let (length, most) = if self.random.chance(30) {
            (self.bounded(31, 0), 31)
        } else {
            let any = self.random.between(0, room - 8);
            let length = self.random.pick(&[any, any, any, 0, 1, 4, 8, 16, 24, 32, room - 8]);
            (self.b.word(length as i64), length)
        };
        let place = |w: &mut Self| {
            let region = if is_long { Region { base: w.memory(), offset: 0 } } else { w.region() };
            let start = w.random.between(0, room - most - 7) as i32 + region.offset;
            (region.base, if w.random.chance(35) { w.bounded(7, start) } else { w.b.word(start.into()) })
        };
        let to = place(self);
        if self.random.chance(60) {
            let from = place(self);
            self.b.copy(to, from, length);
        } else {
            let byte = if self.random.chance(40) { self.constant(Type::I32) } else { self.number(Type::I32) };
            self.b.fill(to, byte, length);
        }
    }

    pub(super) fn atomic(&mut self) {
        let (ty, Region { mut base, mut offset }) = (self.some_type(TypeSet::INT), self.region());
        offset += self.random.pick(&[0, 0, 8, 16, 56]);
        let distance = self.random.pick(DISTANCES);
        if self.random.chance(20) && self.ty(base) == Type::Word {
            (base, offset) = (self.plus(base, -distance), offset + distance);
        }
        let operand = self.number(ty);
        let old = match self.random.below(12) {
            0 => return self.b.fence(),
            1 | 6 if self.random.chance(50) => {
                let address = Address::new(base).offset(offset).flags(AccessFlags::RELEASE);
                let address = if self.random.chance(50) { self.sized(address, ty) } else { address };
                return self.b.store(address, operand);
            }
            1 => return self.b.atomic_store(base, offset, operand),
            2 => self.b.atomic_load(ty, base, offset),
            3..=5 => {
                let will_match = self.random.chance(60);
                let expected = if will_match {
                    self.b.load(ty, Address::new(base).offset(offset))
                } else {
                    self.partner(operand)
                };
                self.b.atomic_cas(base, offset, expected, operand)
            }
            _ => self.b.atomic_rmw(self.random.pick(AtomicOp::ALL), base, offset, operand),
        };
        if self.random.chance(75) {
            self.define_number(old);
        }
    }
}
