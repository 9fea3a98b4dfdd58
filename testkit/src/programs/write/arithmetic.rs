//! The pure operations, from the IR's own tables, and the shapes that instruction selectors look for.

use springtail_ir::{BinaryOp, Condition, ConvertOp, Offset, OverflowOp, Type, TypeSet, UnaryOp, Value};

use super::Writer;
use crate::programs::plan::Kind;

impl Writer<'_> {
    /// One of `all` for which `fits` holds.
    pub(super) fn one_of<T: Copy>(&mut self, all: &[T], fits: impl Fn(T) -> bool) -> T {
        self.random.pick(&all.iter().copied().filter(|&item| fits(item)).collect::<Vec<_>>())
    }

    fn any_number(&mut self, types: TypeSet) -> Value {
        let ty = self.some_type(types);
        self.number(ty)
    }

    pub(super) fn unary(&mut self) {
        let x = self.any_number(TypeSet::NUMBER);
        let result = self.operate_on_one(x);
        self.define_number(result);
    }

    pub(super) fn operate_on_one(&mut self, x: Value) -> Value {
        let ty = self.ty(x);
        let op = self.one_of(UnaryOp::ALL, |op| op.types().contains(ty));
        let result = self.b.unary(op, x);
        if matches!(op, UnaryOp::Neg | UnaryOp::Abs) && self.exact.contains(&x) {
            self.exact.insert(result);
        }
        result
    }

    pub(super) fn binary(&mut self) {
        let x = self.any_number(TypeSet::NUMBER);
        let y = self.partner(x);
        let result = self.operate(x, y);
        self.define_number(result);
    }

    /// Any operation on two numbers that cannot trap.
    pub(super) fn operate(&mut self, x: Value, y: Value) -> Value {
        use BinaryOp::*;
        let ty = self.ty(x);
        let ops = if self.random.chance(40) { &[Add, Sub, And, Or, Xor] } else { BinaryOp::ALL };
        let op = self.one_of(ops, |op| op.types().contains(ty) && !op.can_trap());
        let y = if op == Copysign { self.settled(y) } else { y };
        let result = self.b.binary(op, x, y);
        if op == Copysign && self.exact.contains(&x) {
            self.exact.insert(result);
        }
        result
    }

    pub(super) fn divide(&mut self) {
        let x = self.any_number(TypeSet::INT);
        let result = self.apart(|w| {
            let (ty, op) = (w.ty(x), w.one_of(BinaryOp::ALL, BinaryOp::can_trap));
            let bits = w.random.number(ty);
            let low = if ty == Type::I64 { bits as i64 } else { (bits as i32).into() };
            if w.random.chance(40) && low != 0 {
                let (divisor, one) = (w.b.constant(ty, bits), w.integer(ty, 1));
                let x = if low == -1 && op == BinaryOp::SDiv { w.b.or(x, one) } else { x };
                return w.b.binary(op, x, divisor);
            }
            let y = w.partner(x);
            w.divide_safely(op, x, y)
        });
        self.define_number(result);
    }

    fn divide_safely(&mut self, op: BinaryOp, x: Value, y: Value) -> Value {
        if self.random.chance(25) && (self.plan.may_end_early || self.may_throw()) {
            return self.b.binary(op, x, y);
        }
        let ty = self.ty(x);
        let [zero, one, seven] = [0, 1, 7].map(|number| self.integer(ty, number));
        let is_bad = if op == BinaryOp::SDiv {
            let next = self.b.add(y, one);
            self.b.ule(next, one)
        } else {
            self.b.eq(y, zero)
        };
        let divisor = self.b.select(is_bad, seven, y);
        self.b.binary(op, x, divisor)
    }

    pub(super) fn overflow(&mut self) {
        let flag = self.overflow_flag();
        self.define_number(flag);
    }

    fn overflow_flag(&mut self) -> Value {
        let x = self.any_number(TypeSet::INT);
        let y = self.partner(x);
        let (result, flag) = self.b.overflow(self.random.pick(OverflowOp::ALL), x, y);
        self.define_number(result);
        flag
    }

    pub(super) fn compare(&mut self) {
        let result = self.condition();
        self.define_number(result);
    }

    pub(super) fn compare_numbers(&mut self, x: Value, y: Value) -> Value {
        let ty = self.ty(x);
        let condition = self.one_of(Condition::ALL, |condition| condition.types().contains(ty));
        self.b.compare(condition, x, y)
    }

    /// An `i32` to branch or select on. It is usually made for that one use, so that it can be fused.
    pub(super) fn condition(&mut self) -> Value {
        let plain = self.apart(Self::plain_condition);
        let condition = self.apart(|w| match w.random.below(16) {
            0 | 1 => {
                let (truth, op) =
                    (w.b.i32(w.random.below(2) as i32), w.random.pick(&[Condition::Eq, Condition::Ne]));
                w.b.compare(op, plain, truth)
            }
            2 => {
                let one = w.b.i32(1);
                w.b.xor(plain, one)
            }
            3 => {
                let other = w.plain_condition();
                w.b.binary(w.random.pick(&[BinaryOp::And, BinaryOp::Or]), plain, other)
            }
            _ => plain,
        });
        for shared in [plain, condition] {
            self.apart(|w| w.random.chance(12).then(|| w.define_number(shared)));
        }
        self.interfere();
        condition
    }

    /// A number to test, often straight from memory.
    fn tested(&mut self, types: TypeSet) -> Value {
        let ty = self.some_type(types);
        self.apart(|w| if w.random.chance(30) && !w.plan.is_plain { w.loaded(ty) } else { w.number(ty) })
    }

    fn plain_condition(&mut self) -> Value {
        match self.random.below(16) {
            0 | 1 => self.number(Type::I32),
            2..=4 => self.overflow_flag(),
            5 | 6 => {
                // A test of some bits, or of what an operation leaves in the flags.
                let x = self.tested(TypeSet::INT);
                let (ty, bit) = (self.ty(x), 1 << self.random.pick(&[0, 3, 7, 8, 15, 16, 31, 32, 45, 63]));
                let y = if self.random.chance(40) { self.integer(ty, bit) } else { self.partner(x) };
                let result = if self.random.chance(60) { self.b.and(x, y) } else { self.operate(x, y) };
                if self.random.chance(25) {
                    self.define_number(result);
                }
                let zero = self.integer(ty, 0);
                if ty == Type::I32 && self.random.chance(30) {
                    result
                } else {
                    self.compare_numbers(result, zero)
                }
            }
            7 | 9 | 10 if self.scope.iter().any(|known| known.kind.ty() == Type::Ref) => {
                self.reference_condition()
            }
            8 => {
                let x = self.tested(TypeSet::NUMBER);
                let zero = self.integer(self.ty(x), 0);
                self.compare_numbers(x, zero)
            }
            _ => {
                let x = self.tested(TypeSet::NUMBER);
                let y = self.partner(x);
                self.compare_numbers(x, y)
            }
        }
    }

    pub(super) fn convert(&mut self) {
        let x = self.any_number(TypeSet::NUMBER);
        let result = self.convert_number(x);
        self.define_number(result);
    }

    pub(super) fn convert_number(&mut self, x: Value) -> Value {
        let from = self.ty(x);
        let pairs = ConvertOp::ALL.iter().flat_map(|&op| TypeSet::NUMBER.iter().map(move |to| (op, to)));
        let (op, to) = self.one_of(&pairs.collect::<Vec<_>>(), |(op, to)| op.accepts(from, to));
        let x = if op == ConvertOp::Bitcast { self.settled(x) } else { x };
        let result = self.b.convert(op, to, x);
        if op == ConvertOp::Bitcast {
            self.exact.insert(result);
        }
        result
    }

    pub(super) fn select(&mut self) {
        let kind = self.some_kind();
        let (x, y) = (self.operand(kind), self.operand(kind));
        let wants_own = self.random.chance(25) && matches!(kind, Kind::Number(_));
        let condition = self.apart(|w| if wants_own { w.compare_numbers(x, y) } else { w.condition() });
        let result = self.b.select(condition, x, y);
        if self.exact.contains(&x) && self.exact.contains(&y) {
            self.exact.insert(result);
        }
        self.define(kind, result);
        if self.random.chance(25) {
            let again = self.b.select(condition, y, x);
            self.define(kind, again);
        }
    }

    /// An operation on another's result, of the kinds that some target does in one instruction.
    pub(super) fn idiom(&mut self) {
        use BinaryOp::*;
        let x = self.any_number(TypeSet::NUMBER);
        let (ty, y) = (self.ty(x), self.partner(x));
        let inner = self.apart(|w| match w.random.below(9) {
            0 => w.b.mul(x, y),
            1 => w.operate_on_one(x),
            _ if ty.is_float() => w.operate(x, y),
            2 | 3 => {
                let limit = w.random.pick(&[4, 5, 66]);
                let count = w.random.below(limit) as i64;
                let count = w.integer(ty, count);
                w.b.binary(w.random.pick(&[Shl, Shl, UShr, SShr, Rotl, Rotr]), x, count)
            }
            4 if ty != Type::I32 => {
                let narrow = w.number(Type::I32);
                let wide = w.b.convert(w.random.pick(&[ConvertOp::Sext, ConvertOp::Zext]), ty, narrow);
                let count = w.b.constant(ty, w.random.below(6) as u64);
                if w.random.chance(50) { w.b.shl(wide, count) } else { wide }
            }
            4 if ty == Type::I32 => {
                let wide = w.number(Type::I64);
                w.b.convert(ConvertOp::Wrap, ty, wide)
            }
            5 => {
                let number = w.random.pick(&[2, 3, 4, 5, 8, 9, -1, 15, 31, 32, 63, 255, 0xffff, 0xffff_ffff]);
                let number = w.integer(ty, number);
                w.b.binary(w.random.pick(&[Mul, And]), x, number)
            }
            6 if ty == Type::Word => {
                let size =
                    Offset { words: w.random.below(40) as i32 - 8, bytes: w.random.below(9) as i32 - 4 };
                w.b.size(size)
            }
            6 => w.b.not(x),
            _ => w.b.binary(w.random.pick(&[Add, Add, Sub]), x, y),
        });
        if self.random.chance(15) {
            self.define_number(inner);
        }
        self.interfere();
        let other = self.partner(x);
        let mut result = match self.random.below(8) {
            0 => self.convert_number(inner),
            1 => self.compare_numbers(other, inner),
            2..=4 => self.operate(inner, other),
            _ => self.operate(other, inner),
        };
        if self.random.chance(30) {
            let constant = self.constant(self.ty(result));
            result = self.operate(result, constant);
        }
        self.define_number(result);
    }
}
