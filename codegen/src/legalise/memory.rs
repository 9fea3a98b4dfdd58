//! Loads, stores and atomics of pairs.
//!
//! An atomic access cannot be split, so its bits travel as an `f64`. The target selects `AtomicLoad`,
//! `AtomicStore` and `AtomicCas` of that type, and compares the bits, not the numbers.

use springtail_ir::rewrite::Exit;
use springtail_ir::{
    Access, AtomicOp, BinaryOp, Condition, Inst, Narrow, Offset, Op, SlotData, Type, Value, WordSize,
};

use super::Splitter;
use super::halves::{Half, Pair};

/// The base and the index of an address in the new function.
type Place = [Value; 2];

/// The access to the low half, or to the narrow integer.
fn low_access(access: Access) -> Access {
    Access { narrow: access.narrow.filter(|narrow| narrow.bytes() < 4), ..access }
}

/// The access to the high half. Its offset may wrap, just as the 32-bit address does.
fn high_access(access: Access) -> Access {
    let offset = access.offset.resolve(WordSize::Bits32) + 4;
    Access { offset: Offset::bytes(offset as i32), ..access }
}

impl Splitter<'_> {
    pub(super) fn load(&mut self, access: Access, base: Value, index: Value) -> Pair {
        let place = [base, index].map(|old| self.new.operand(old));
        self.load_pair(access, place)
    }

    pub(super) fn store(&mut self, access: Access, base: Value, index: Value, old: Value) {
        let (place, x) = ([base, index].map(|old| self.new.operand(old)), self.pair(old));
        self.store_pair(access, place, x);
    }

    fn load_pair(&mut self, access: Access, place: Place) -> Pair {
        let mut load =
            |access| Half::Value(self.new.push(Inst::new(Op::Load(access), Some(Type::I32), place)));
        let low = load(low_access(access));
        match access.narrow.map(Narrow::is_signed) {
            Some(true) => Pair::signed(low),
            Some(false) => Pair::unsigned(low),
            None => Pair { low, high: load(high_access(access)) },
        }
    }

    /// The high half goes first, so that a store which runs off the end of memory writes nothing.
    fn store_pair(&mut self, access: Access, [base, index]: Place, x: Pair) {
        let mut store = |access, half| {
            let value = self.value(half);
            self.new.push(Inst::new(Op::Store(access), None, [base, index, value]));
        };
        if access.narrow.is_none() {
            store(high_access(access), x.high);
        }
        store(low_access(access), x.low);
    }

    fn transfer_place(&mut self) -> Place {
        let slot = *self.transfer_slot.get_or_insert_with(|| self.new.slot(SlotData::new(8)));
        [self.new.constant(Op::SlotAddress(slot), Type::Word), Value::NONE]
    }

    /// The `f64` with the bits of `x`.
    pub(super) fn pack(&mut self, x: Pair) -> Value {
        if let Some(bits) = x.bits() {
            return self.new.constant(Op::Const(bits), Type::F64);
        }
        let place = self.transfer_place();
        self.store_pair(Access::default(), place, x);
        self.new.push(Inst::new(Op::Load(Access::default()), Some(Type::F64), place))
    }

    /// The bits of an `f64`.
    pub(super) fn unpack(&mut self, float: Value) -> Pair {
        let place @ [base, index] = self.transfer_place();
        self.new.push(Inst::new(Op::Store(Access::default()), None, [base, index, float]));
        self.load_pair(Access::default(), place)
    }

    pub(super) fn atomic_load(&mut self, offset: Offset, base: Value) -> Pair {
        let base = self.new.operand(base);
        let float = self.new.push(Inst::new(Op::AtomicLoad(offset), Some(Type::F64), [base]));
        self.unpack(float)
    }

    pub(super) fn atomic_store(&mut self, offset: Offset, base: Value, old: Value) {
        let (base, x) = (self.new.operand(base), self.pair(old));
        let float = self.pack(x);
        self.new.push(Inst::new(Op::AtomicStore(offset), None, [base, float]));
    }

    pub(super) fn atomic_cas(&mut self, offset: Offset, base: Value, expected: Value, new: Value) -> Pair {
        let (base, expected, new) = (self.new.operand(base), self.pair(expected), self.pair(new));
        self.compare_and_swap(offset, base, expected, new)
    }

    fn compare_and_swap(&mut self, offset: Offset, base: Value, expected: Pair, new: Pair) -> Pair {
        let (expected, new) = (self.pack(expected), self.pack(new));
        let found = self.new.push(Inst::new(Op::AtomicCas(offset), Some(Type::F64), [base, expected, new]));
        self.unpack(found)
    }

    /// A loop around a compare-and-swap. Its first guess is a plain load: a torn one only costs a turn.
    pub(super) fn atomic_change(&mut self, op: AtomicOp, offset: Offset, base: Value, old: Value) -> Pair {
        let (base, x) = (self.new.operand(base), self.pair(old));
        let ((attempt, guess), (done, [])) = (self.new.block([Type::I32; 2]), self.new.block([]));
        let first_guess = self.load_pair(Access { offset, ..Access::default() }, [base, Value::NONE]);
        let first_guess = self.values(first_guess);
        self.new.jump(Exit::New(attempt, &first_guess));

        self.new.switch_to(attempt);
        let guess = Pair::from(guess);
        let changed = match op {
            AtomicOp::Add => self.wide_binary(BinaryOp::Add, guess, x),
            AtomicOp::Sub => self.wide_binary(BinaryOp::Sub, guess, x),
            AtomicOp::And => self.wide_binary(BinaryOp::And, guess, x),
            AtomicOp::Or => self.wide_binary(BinaryOp::Or, guess, x),
            AtomicOp::Xor => self.wide_binary(BinaryOp::Xor, guess, x),
            AtomicOp::Swap => x,
        };
        let found = self.compare_and_swap(offset, base, guess, changed);
        let (next_guess, has_failed) = (self.values(found), self.wide_compare(Condition::Ne, found, guess));
        self.branch_on(has_failed, Exit::New(attempt, &next_guess), Exit::New(done, &[]));
        self.new.switch_to(done);
        found
    }
}
