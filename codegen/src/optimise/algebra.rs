//! Rules that give an instruction a simpler form. A constant operand goes to the right.
//!
//! No rule looks through `toref` or `fromref`, and none changes how a float rounds or what it does with a NaN.

use springtail_ir::{BinaryOp, Condition, ConvertOp, Inst, Op, Type, UnaryOp, Value};

use super::fold;
use super::values::Builder;

pub enum Simpler {
    Value(Value),
    Inst(Inst),
}

impl Builder {
    pub(super) fn simpler(&mut self, inst: Inst) -> Option<Simpler> {
        let (ty, [x, y, z]) = (inst.ty?, inst.args);
        if let Some(bits) = self.folded(&inst) {
            return Some(Simpler::Value(self.constant(ty, bits)));
        }
        let is_backwards = || self.graph.number(x).is_some() && self.graph.number(y).is_none();
        match inst.op {
            Op::Binary(op) if ty.is_float() => self.simpler_float(op, ty, x, y),
            Op::Binary(op) if op.is_commutative() && is_backwards() => self.rewritten(op, y, x),
            Op::Binary(op) => match self.graph.number(y) {
                Some(number) => self.with_number(op, ty, x, number),
                None => self.simpler_binary(op, ty, x, y),
            },
            Op::Compare(condition) if is_backwards() => Some(compare(condition.swapped(), y, x)),
            Op::Compare(condition @ (Condition::Eq | Condition::Ne)) if !self.graph.ty(x).is_float() => {
                self.simpler_equality(condition == Condition::Eq, x, self.graph.number(y)?)
            }
            Op::Unary(op) => self.simpler_unary(op, x),
            Op::Convert(op) => self.simpler_conversion(op, ty, x),
            Op::TagBits(mask) => {
                let word = self.operand_of(x, Op::Convert(ConvertOp::MakeImmediate))?;
                self.rewritten_with(BinaryOp::And, word, mask.into())
            }
            Op::Select => self.simpler_select(ty, x, y, z),
            Op::StackAdd => (self.graph.number(y)? == 0).then_some(Simpler::Value(x)),
            _ => None,
        }
    }

    /// The result, if the operands are constants or a comparison's outcome is known.
    pub(super) fn folded(&self, inst: &Inst) -> Option<u64> {
        let (graph, [x, y, _]) = (&self.graph, inst.args);
        let ty = graph.ty(x.present()?);
        let width = graph.width(ty);
        match inst.op {
            Op::Unary(op) => fold::unary(op, ty, width, graph.number(x)?),
            Op::Binary(op) if ty.is_float() => {
                fold::float_binary(op, width, graph.number(x)?, graph.number(y)?)
            }
            Op::Binary(op) => fold::binary(op, width, graph.number(x)?, graph.number(y)?),
            Op::Convert(op) => fold::convert(op, width, graph.width(inst.ty?), graph.number(x)?),
            Op::Compare(condition) => self.outcome(condition, ty, x, y).map(u64::from),
            _ => None,
        }
    }

    fn outcome(&self, condition: Condition, ty: Type, x: Value, y: Value) -> Option<bool> {
        use Condition::*;
        let (width, a, b) = (self.graph.width(ty), self.bits(x), self.bits(y));
        let test = |x: u64, y: u64| fold::compare(condition, ty, width, x, y);
        if let (Some(x), Some(y)) = (a.number(), b.number()) {
            return Some(test(x, y));
        }
        let by_bits = match condition {
            _ if ty.is_float() => None,
            _ if self.graph.leader(x) == self.graph.leader(y) => Some(test(0, 0)),
            Eq | Ne => a.excludes(b).then_some(condition == Ne),
            // An order holds throughout two ranges if it holds at both extremes.
            _ => {
                let sign = if matches!(condition, SLt | SLe | SGt | SGe) { width.sign_bit() } else { 0 };
                let [(a_least, a_most), (b_least, b_most)] =
                    [a, b].map(|it| (it.ones | it.unknown & sign, it.most() & !(it.unknown & sign)));
                Some(test(a_least, b_most)).filter(|&outcome| outcome == test(a_most, b_least))
            }
        };
        by_bits.or_else(|| self.settled(condition, x, y))
    }

    /// The first operand of `value`, if that is made by `op`.
    #[inline]
    fn operand_of(&self, value: Value, op: Op) -> Option<Value> {
        let inst = &self.graph.node(value).inst;
        (inst.op == op).then_some(inst.args[0])
    }

    /// The operands of `value`, if it is `op` with a constant.
    #[inline]
    pub(super) fn split(&self, value: Value, op: BinaryOp) -> Option<(Value, u64)> {
        let inst = &self.graph.node(value).inst;
        (inst.op == Op::Binary(op)).then(|| Some((inst.args[0], self.graph.number(inst.args[1])?)))?
    }

    fn rewritten(&self, op: BinaryOp, x: Value, y: Value) -> Option<Simpler> {
        Some(Simpler::Inst(Inst::new(Op::Binary(op), Some(self.graph.ty(x)), [x, y])))
    }

    fn rewritten_with(&mut self, op: BinaryOp, x: Value, number: u64) -> Option<Simpler> {
        let y = self.constant(self.graph.ty(x), number);
        self.rewritten(op, x, y)
    }

    /// Dividing by a power of two is multiplying by its reciprocal, which is exact.
    fn simpler_float(&mut self, op: BinaryOp, ty: Type, x: Value, y: Value) -> Option<Simpler> {
        let width = self.graph.width(ty);
        let divisor = fold::float(width, self.graph.number(y).filter(|_| op == BinaryOp::Div)?);
        let is_power = divisor.to_bits() << 12 == 0 && (1e-30..1e30).contains(&divisor.abs());
        self.rewritten_with(BinaryOp::Mul, x, fold::float_bits(width, divisor.recip()).filter(|_| is_power)?)
    }

    fn simpler_binary(&mut self, op: BinaryOp, ty: Type, x: Value, y: Value) -> Option<Simpler> {
        match op {
            _ if self.graph.leader(x) != self.graph.leader(y) => None,
            BinaryOp::And | BinaryOp::Or => Some(Simpler::Value(x)),
            BinaryOp::Sub | BinaryOp::Xor => Some(Simpler::Value(self.constant(ty, 0))),
            _ => None,
        }
    }

    fn with_number(&mut self, op: BinaryOp, ty: Type, x: Value, number: u64) -> Option<Simpler> {
        use BinaryOp::*;
        let (width, bits) = (self.graph.width(ty), self.bits(x));
        let count = width.count(number);
        let is_identity = match op {
            Add | Sub | Xor => number == 0,
            Mul => number == 1,
            And => bits.most() & !number == 0,
            Or => number & !bits.ones == 0,
            Shl | SShr | UShr | Rotl | Rotr => count == 0,
            _ => false,
        };
        if is_identity {
            return Some(Simpler::Value(x));
        }
        match (op, self.split(x, op)) {
            (Sub, _) => self.rewritten_with(Add, x, number.wrapping_neg()),
            (Add | Mul | And | Or | Xor, Some((inner, first))) => {
                self.rewritten_with(op, inner, fold::binary(op, width, first, number)?)
            }
            (Shl | SShr | UShr, Some((inner, first))) if width.count(first) + count < width.0 => {
                self.rewritten_with(op, inner, (width.count(first) + count).into())
            }
            (Mul, _) if number.is_power_of_two() => self.rewritten_with(Shl, x, number.ilog2().into()),
            (Shl, _) => {
                let (inner, first) = self.split(x, SShr).or_else(|| self.split(x, UShr))?;
                (width.count(first) == count).then(|| self.rewritten_with(And, inner, u64::MAX << count))?
            }
            // Putting a tag back, or taking it off again.
            (Or, _) => {
                let (inner, _) = self.split(x, And).filter(|&(_, kept)| kept | number == width.mask())?;
                self.rewritten_with(Or, inner, number)
            }
            (SShr | UShr, _) => {
                let (inner, _) = self.split(x, Or).filter(|&(_, tag)| tag >> count == 0)?;
                self.rewritten_with(op, inner, number)
            }
            (Xor, _) if number == 1 => self.opposite(x),
            (SDiv | UDiv | SRem | URem, _) => self.divide(op, x, number).map(Simpler::Value),
            _ => None,
        }
    }

    /// The comparison that is true when `value` is 0, if that is one.
    fn opposite(&self, value: Value) -> Option<Simpler> {
        use Condition::*;
        let Inst { op: Op::Compare(condition), args: [x, y, _], .. } = self.graph.node(value).inst else {
            return None;
        };
        let pairs = [(Eq, Ne), (SLt, SGe), (SLe, SGt), (ULt, UGe), (ULe, UGt)];
        let (one, other) = pairs.into_iter().find(|&(one, other)| one == condition || other == condition)?;
        Some(compare(if one == condition { other } else { one }, x, y))
    }

    /// At `-O0` an operand of inlined code is copied with no known bits, so no rule may count on folding.
    fn simpler_equality(&mut self, is_equal: bool, x: Value, number: u64) -> Option<Simpler> {
        let (Inst { op, args: [inner, yes, no], .. }, bits) = (self.graph.node(x).inst, self.bits(x));
        let fits = |inner: Value| number <= self.graph.width(self.graph.ty(inner)).mask();
        let is_widened = matches!(op, Op::Convert(ConvertOp::Zext | ConvertOp::MakeImmediate)) && fits(inner);
        let mut with = |is_equal: bool, x: Value, number: u64| {
            let number = self.constant(self.graph.ty(x), number);
            Some(compare(if is_equal { Condition::Eq } else { Condition::Ne }, x, number))
        };
        match op {
            _ if bits.ones == 0 && bits.unknown == number && number.is_power_of_two() => {
                with(!is_equal, x, 0)
            }
            _ if is_widened => with(is_equal, inner, number),
            Op::Compare(_) if number > 1 => None,
            Op::Compare(_) if is_equal == (number == 0) => self.opposite(x),
            Op::Compare(_) => Some(Simpler::Value(x)),
            Op::Select => {
                let [yes, no] = [self.graph.number(yes)?, self.graph.number(no)?].map(|arm| arm == number);
                if yes == no {
                    return Some(Simpler::Value(self.constant(Type::I32, (yes == is_equal).into())));
                }
                let zero = self.constant(Type::I32, 0);
                Some(compare(if yes == is_equal { Condition::Ne } else { Condition::Eq }, inner, zero))
            }
            _ => None,
        }
    }

    fn simpler_unary(&mut self, op: UnaryOp, x: Value) -> Option<Simpler> {
        let fits = |most: u64| (self.bits(x).most() <= most).then_some(x);
        let value = match op {
            UnaryOp::Neg | UnaryOp::Not | UnaryOp::Bswap => self.operand_of(x, Op::Unary(op)),
            UnaryOp::Zext8 => fits(0xff),
            UnaryOp::Zext16 => fits(0xffff),
            UnaryOp::Sext8 => fits(0x7f),
            UnaryOp::Sext16 => fits(0x7fff),
            _ => None,
        };
        value.map(Simpler::Value)
    }

    fn simpler_conversion(&mut self, op: ConvertOp, ty: Type, x: Value) -> Option<Simpler> {
        use ConvertOp::*;
        let Inst { op: Op::Convert(first), args: [inner, ..], .. } = self.graph.node(x).inst else {
            return None;
        };
        let is_undone = match (first, op) {
            (Sext | Zext, Wrap) | (Bitcast, Bitcast) => true,
            (MakeImmediate, ImmediateBits) | (ImmediateBits, MakeImmediate) => true,
            (Wrap, Zext) => self.bits(inner).most() <= self.graph.width(self.graph.ty(x)).mask(),
            _ => false,
        };
        (is_undone && self.graph.ty(inner) == ty).then_some(Simpler::Value(inner))
    }

    fn simpler_select(&mut self, ty: Type, condition: Value, yes: Value, no: Value) -> Option<Simpler> {
        if let Some(truth) = self.truth(condition).or((yes == no).then_some(true)) {
            return Some(Simpler::Value(if truth { yes } else { no }));
        }
        let is_flag = ty == Type::I32 && self.bits(condition).most() == 1;
        match (self.graph.number(yes)?, self.graph.number(no)?) {
            (1, 0) if is_flag => Some(Simpler::Value(condition)),
            (0, 1) if is_flag => self.rewritten_with(BinaryOp::Xor, condition, 1),
            _ => None,
        }
    }
}

fn compare(condition: Condition, x: Value, y: Value) -> Simpler {
    Simpler::Inst(Inst::new(Op::Compare(condition), Some(Type::I32), [x, y]))
}
