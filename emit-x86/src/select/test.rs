//! Comparisons, and the branches and selects that take them in.

use springtail_codegen::Operand;
use springtail_ir::{BinaryOp, Condition, Inst, Narrow, Op, Value};

use super::Patterns;
use crate::form::{Form, Input, Test};
use crate::opcodes::{Cc, Size};

/// A comparison, or a value that is compared with zero.
#[derive(Clone, Copy)]
struct Question {
    condition: Condition,
    left: Value,
    /// `None` is zero.
    right: Option<Value>,
    /// The answer that counts as true.
    truth: bool,
    /// Whether it is asked only here, so that it may take in a load.
    is_asked_once: bool,
}

fn cc(condition: Condition) -> Cc {
    use Condition::*;
    match condition {
        Eq => Cc::EQUAL,
        Ne => Cc::NOT_EQUAL,
        SLt => Cc::LESS,
        SLe => Cc::LESS_OR_EQUAL,
        SGt => Cc::GREATER,
        SGe => Cc::GREATER_OR_EQUAL,
        ULt | Lt => Cc::BELOW,
        ULe | Le => Cc::BELOW_OR_EQUAL,
        UGt | Gt => Cc::ABOVE,
        UGe | Ge => Cc::ABOVE_OR_EQUAL,
    }
}

fn unsigned(condition: Condition) -> Condition {
    use Condition::*;
    match condition {
        SLt => ULt,
        SLe => ULe,
        SGt => UGt,
        SGe => UGe,
        other => other,
    }
}

impl Patterns<'_, '_> {
    /// The question that `compare` asks, with any constant on the right.
    fn asked_by(&self, compare: Inst, truth: bool, is_asked_once: bool) -> Question {
        let Inst { op: Op::Compare(condition), args: [x, y, _], .. } = compare else {
            unreachable!("only a comparison asks a question")
        };
        let is_constant = self.selector.number(x).is_some();
        let (condition, left, right) =
            if is_constant { (condition.swapped(), y, x) } else { (condition, x, y) };
        let is_zero = self.selector.number(right) == Some(0) && !self.selector.rep(right).is_float();
        Question { condition, left, right: (!is_zero).then_some(right), truth, is_asked_once }
    }

    /// Looks through comparisons of comparisons with zero. Float equality takes two flags, so it is taken in
    /// only where `may_branch`.
    fn deepen(&self, mut question: Question, may_branch: bool) -> Question {
        const DEEPEST: usize = 3;
        for _ in 0..DEEPEST {
            let Question {
                condition: condition @ (Condition::Eq | Condition::Ne), right: None, left, ..
            } = question
            else {
                break;
            };
            let Some(inner @ Inst { op: Op::Compare(asked), args, .. }) = self.selector.repeatable(left)
            else {
                break;
            };
            if !may_branch
                && self.selector.rep(args[0]).is_float()
                && matches!(asked, Condition::Eq | Condition::Ne)
            {
                break;
            }
            let truth = question.truth == (condition == Condition::Ne);
            question = self.asked_by(inner, truth, question.is_asked_once && self.selector.has_one_use(left));
        }
        question
    }

    fn is_nonzero(&self, value: Value, may_branch: bool) -> Question {
        let question =
            Question { condition: Condition::Ne, left: value, right: None, truth: true, is_asked_once: true };
        self.deepen(question, may_branch)
    }

    pub(super) fn branch_test(&mut self, condition: Value) -> Test {
        if let Some(owner) = self.selector.adjacent_overflow(condition) {
            self.selector.cover(owner);
            return Test::Flags(self.overflow(owner));
        }
        self.test(self.is_nonzero(condition, true))
    }

    pub(super) fn set(&mut self, result: Value) {
        let question = self.deepen(self.asked_by(self.selector.inst(result), true, true), false);
        self.selector.add(self.bytewise(Operand::def(result)));
        let test = self.test(question);
        self.selector.finish(Form::Set(test));
    }

    pub(super) fn choose(&mut self, result: Value, condition: Value, if_true: Value, if_false: Value) {
        self.selector.add(Operand::def(result));
        self.selector.add(Operand::tied(if_true));
        self.selector.add(Operand::tied(if_false));
        let test = self.test(self.is_nonzero(condition, false));
        self.selector.finish(Form::Select { rep: self.selector.rep(result), test });
    }

    /// Adds the operands of a test, all of which are read before any result is written.
    fn test(&mut self, question: Question) -> Test {
        let Question { condition, left, right, truth, is_asked_once } = question;
        let rep = self.selector.rep(left);
        let size = Size::of(rep);
        let Some(right) = right else {
            return self.bit_test(question).unwrap_or_else(|| self.compare_with(question, 0));
        };
        if rep.is_float() {
            // "Above" is false for unordered operands, as the IR's comparisons are. "Below" is not.
            let is_less = matches!(condition, Condition::Lt | Condition::Le);
            let (condition, left, right) =
                if is_less { (condition.swapped(), right, left) } else { (condition, left, right) };
            self.selector.add(Operand::shared(left));
            let right = self.tested(right, is_asked_once);
            return Test::Float { rep, right, cc: cc(condition).is(truth) };
        }
        if let Some(immediate) = self.immediate(right) {
            return self.compare_with(question, immediate);
        }
        let swap = is_asked_once && self.is_in_memory(left);
        let (condition, left, right) =
            if swap { (condition.swapped(), right, left) } else { (condition, left, right) };
        self.selector.add(Operand::shared(left));
        let right = self.tested(right, is_asked_once);
        Test::Compare { size, left: Input::Operand, right, cc: cc(condition).is(truth) }
    }

    fn tested(&mut self, value: Value, may_load: bool) -> Input {
        if may_load || self.selector.number(value).is_some() {
            return self.input(value, Operand::shared(value), Operand::shared);
        }
        self.selector.add(Operand::shared(value).or_slot());
        Input::Operand
    }

    /// The narrow integer that `value` is loaded from, if that load can be taken in and holds `number`.
    fn narrow_holding(&self, value: Value, number: i32) -> Option<Narrow> {
        self.load_kind(value)?.filter(|narrow| match narrow {
            Narrow::I8 => i8::try_from(number).is_ok(),
            Narrow::U8 => u8::try_from(number).is_ok(),
            Narrow::I16 => i16::try_from(number).is_ok(),
            Narrow::U16 => u16::try_from(number).is_ok(),
            Narrow::I32 => true,
            Narrow::U32 => number >= 0,
        })
    }

    fn compare_with(&mut self, question: Question, immediate: i32) -> Test {
        let Question { condition, left, truth, is_asked_once, .. } = question;
        let right = Input::Immediate(immediate);
        // Extending the sign keeps both orders. Extending with zeros makes both the unsigned one.
        if let Some(narrow) = self.narrow_holding(left, immediate).filter(|_| is_asked_once) {
            let condition = if narrow.is_signed() { condition } else { unsigned(condition) };
            let left = self.absorb_load(left, Operand::shared);
            return Test::Compare {
                size: Size::of_bytes(narrow.bytes()),
                left,
                right,
                cc: cc(condition).is(truth),
            };
        }
        let size = Size::of(self.selector.rep(left));
        Test::Compare { size, left: self.tested(left, is_asked_once), right, cc: cc(condition).is(truth) }
    }

    /// Matches the comparison of an `and` with zero.
    fn bit_test(&mut self, question: Question) -> Option<Test> {
        let Question {
            condition: condition @ (Condition::Eq | Condition::Ne),
            left,
            truth,
            is_asked_once,
            ..
        } = question
        else {
            return None;
        };
        let (cc, size) = (cc(condition).is(truth), Size::of(self.selector.rep(left)));
        let Inst { op, args: [x, y, _], .. } = self.selector.foldable(left)?;
        let (x, mask) = match op {
            Op::TagBits(mask) => (x, i32::from(mask)),
            Op::Binary(BinaryOp::And) => match (self.immediate(x), self.immediate(y)) {
                (_, Some(mask)) => (x, mask),
                (Some(mask), None) => (y, mask),
                (None, None) => {
                    let left = self.tested(x, is_asked_once);
                    self.selector.add(Operand::shared(y));
                    return Some(Test::Bits { size, left, right: Input::Operand, cc });
                }
            },
            _ => return None,
        };
        let right = Input::Immediate(mask);
        Some(match self.narrow_holding(x, mask).filter(|_| is_asked_once) {
            Some(narrow) => Test::Bits {
                size: Size::of_bytes(narrow.bytes()),
                left: self.absorb_load(x, Operand::shared),
                right,
                cc,
            },
            None => Test::Bits { size, left: self.tested(x, is_asked_once), right, cc },
        })
    }
}
