//! Instruction patterns: the dispatch, floats and conversions, and what all the patterns share.

mod condition;
mod integer;
mod memory;

use springtail_codegen::{Machine, Operand, Rep, Select, Selector};
use springtail_ir::{AccessFlags, BinaryOp, ConvertOp, Inst, Op, Type, UnaryOp, Value};

use crate::Arm64;
use crate::encode::{FIELDS, Logical, bit_field, size};
use crate::form::{Form, Template};
use crate::registers::ZERO;

/// As an operand of [`Patterns::instruction`], the zero register.
const ZERO_REGISTER: Value = Value::NONE;

impl Select for Arm64 {
    type Form = Form;

    fn machine(&self) -> &'static Machine {
        self.machine
    }

    fn select(&self, selector: &mut Selector<'_, Self>, inst: Value) {
        Patterns { selector }.select(inst, self);
    }

    fn select_branch(&self, selector: &mut Selector<'_, Self>, condition: Value) -> Form {
        Form::Single(Patterns { selector }.branch(condition))
    }
}

struct Patterns<'s, 'a> {
    selector: &'s mut Selector<'a, Arm64>,
}

impl Patterns<'_, '_> {
    fn select(&mut self, value: Value, target: &Arm64) {
        let Inst { op, args: [x, y, z], .. } = self.selector.inst(value);
        let rep = self.rep(value);
        match op {
            Op::Unary(op) if rep.is_float() => self.float_unary(op, rep, value, x),
            Op::Unary(op) => self.unary(op, rep, value, x),
            Op::Binary(op) if rep.is_float() => self.float_binary(op, rep, value, x, y),
            Op::Binary(op) => self.binary(op, rep, value, x, y),
            Op::Overflow(_) => _ = self.overflow_with_flag(value),
            Op::Compare(condition) => self.compare_to_value(condition, value, x, y),
            Op::Convert(op) => self.convert(op, value, x),
            Op::TagBits(mask) => {
                let mask = self.selector.constant(Type::Word, mask.into());
                self.logical(Logical::And, rep, value, x, mask);
            }
            Op::Select => self.choose(value, x, y, z),
            Op::Load(access) => self.load(access, value, x, y),
            Op::Store(access) if access.flags.contains(AccessFlags::RELEASE) => self.release(access, z, x, y),
            Op::Store(access) => self.store(access, z, x, y),
            Op::AtomicLoad(offset) => self.atomic_load(offset, value, x),
            Op::AtomicStore(offset) => self.atomic_store(offset, y, x),
            Op::AtomicRmw(op, offset) => self.atomic_loop(Form::AtomicRmw(rep, op), offset, value, x, &[y]),
            Op::AtomicCas(offset) => self.atomic_loop(Form::AtomicCas(rep), offset, value, x, &[y, z]),
            Op::ThreadAddress(symbol) => self.thread_address(target.thread_access, value, symbol),
            Op::Fence => self.instruction(word!(dmb ish), Value::NONE, []),
            _ => unreachable!("shared code selects {op:?}"),
        }
    }

    fn float_unary(&mut self, op: UnaryOp, rep: Rep, result: Value, x: Value) {
        let word = match op {
            UnaryOp::Neg => word!(fneg s0, s0),
            UnaryOp::Abs => word!(fabs s0, s0),
            UnaryOp::Sqrt => word!(fsqrt s0, s0),
            UnaryOp::Ceil => word!(frintp s0, s0),
            UnaryOp::Floor => word!(frintm s0, s0),
            UnaryOp::Trunc => word!(frintz s0, s0),
            UnaryOp::Nearest => word!(frintn s0, s0),
            _ => unreachable!("{op:?} takes no float"),
        };
        self.instruction(word | size(rep), result, [x]);
    }

    fn float_binary(&mut self, op: BinaryOp, rep: Rep, result: Value, x: Value, y: Value) {
        let word = match op {
            BinaryOp::Add => word!(fadd s0, s0, s0),
            BinaryOp::Sub => word!(fsub s0, s0, s0),
            BinaryOp::Mul => word!(fmul s0, s0, s0),
            BinaryOp::Div => word!(fdiv s0, s0, s0),
            BinaryOp::Min => word!(fmin s0, s0, s0),
            BinaryOp::Max => word!(fmax s0, s0, s0),
            BinaryOp::Copysign => {
                let operands = [Operand::def(result), Operand::tied(x), Operand::shared(y)];
                return self.selector.node(Form::Copysign(rep), operands);
            }
            _ => unreachable!("{op:?} takes no float"),
        };
        self.instruction(word | size(rep), result, [x, y]);
    }

    /// The processor's conversions to integers saturate, and give 0 for NaN, just as the IR's do.
    fn convert(&mut self, op: ConvertOp, result: Value, x: Value) {
        let sizes = size(self.rep(result)) | size(self.rep(x));
        let word = match op {
            ConvertOp::Wrap => return self.instruction(word!(orr w0, w0, w0), result, [ZERO_REGISTER, x]),
            ConvertOp::Sext => bit_field(Rep::I64, true, 31, 0),
            ConvertOp::SignedToFloat => word!(scvtf s0, w0) | sizes,
            ConvertOp::UnsignedToFloat => word!(ucvtf s0, w0) | sizes,
            ConvertOp::FloatToSigned => word!(fcvtzs w0, s0) | sizes,
            ConvertOp::FloatToUnsigned => word!(fcvtzu w0, s0) | sizes,
            ConvertOp::Promote => word!(fcvt d0, s0),
            ConvertOp::Demote => word!(fcvt s0, d0),
            ConvertOp::Bitcast if self.rep(x).is_float() => word!(fmov w0, s0) | sizes,
            ConvertOp::Bitcast => word!(fmov s0, w0) | sizes,
            _ => unreachable!("{op:?} is a copy"),
        };
        self.instruction(word, result, [x]);
    }

    /// Adds a node for one instruction, with `result` in Rd, if there is one, and `sources` in Rn, Rm and Ra.
    #[inline]
    fn instruction<const N: usize>(&mut self, word: u32, result: Value, sources: [Value; N]) {
        let mut template = Template { word, holes: 0 };
        if result != Value::NONE {
            self.selector.add(Operand::def(result));
            template.holes = 1;
        }
        for (position, source) in (1..).zip(sources) {
            self.fill(&mut template, position, source);
        }
        self.selector.finish(Form::Single(template));
    }

    /// Has one of the [`FIELDS`] read `source`.
    #[inline]
    fn fill(&mut self, template: &mut Template, position: usize, source: Value) {
        if source == ZERO_REGISTER {
            template.word |= u32::from(ZERO) << FIELDS[position];
        } else {
            self.selector.add(self.source(source));
            template.holes |= 1 << position;
        }
    }

    /// Adds a node for a sequence that writes its result only once it has read all its sources.
    fn sequence<const N: usize>(&mut self, form: Form, result: Value, sources: [Value; N]) {
        self.selector.add(Operand::def(result));
        sources.into_iter().for_each(|source| self.selector.add(self.source(source)));
        self.selector.finish(form);
    }

    /// An operand for `value`. Of an `i32` the node must read only the low half, so a wrap costs nothing.
    #[inline]
    fn source(&self, value: Value) -> Operand {
        Operand::shared(match self.selector.inst(value) {
            Inst { op: Op::Convert(ConvertOp::Zext), .. } => self.selector.unextended(value),
            Inst { op: Op::Convert(ConvertOp::Wrap), args, .. } if self.foldable(value).is_some() => args[0],
            _ => value,
        })
    }

    /// `value`, for an integer field where register 31 reads as zero.
    #[inline]
    fn or_zero(&self, value: Value) -> Value {
        if self.number(value) == Some(0) { ZERO_REGISTER } else { value }
    }

    /// An integer for one instruction of a pattern to hand to the next.
    fn fresh(&mut self, rep: Rep) -> Value {
        self.selector.fresh(if rep == Rep::I32 { Type::I32 } else { Type::I64 })
    }

    #[inline]
    fn rep(&self, value: Value) -> Rep {
        self.selector.rep(value)
    }

    #[inline]
    fn number(&self, value: Value) -> Option<i64> {
        self.selector.number(value)
    }

    /// The operation and first two operands of `value`, if the node at hand should do its work.
    #[inline]
    fn foldable(&self, value: Value) -> Option<(Op, Value, Value)> {
        self.selector.foldable(value).map(|Inst { op, args: [x, y, _], .. }| (op, x, y))
    }

    /// The operands of `value`, if it is a foldable `op` with a constant, which comes last.
    #[inline]
    fn with_constant(&self, op: BinaryOp, value: Value) -> Option<(Value, i64)> {
        if !matches!(self.selector.inst(value).op, Op::Binary(found) if found == op) {
            return None;
        }
        let (_, x, y) = self.foldable(value)?;
        let swapped = || Some((y, self.number(x).filter(|_| op.is_commutative())?));
        self.number(y).map(|number| (x, number)).or_else(swapped)
    }
}
