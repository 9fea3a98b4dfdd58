//! Comparisons and overflow checks, and the branches and selects that read them.

use springtail_codegen::Rep;
use springtail_ir::{BinaryOp, Condition, Inst, Op, OverflowOp, Type, Value};

use super::{Patterns, ZERO_REGISTER};
use crate::encode::{Arithmetic, Flags, Logical, opposite, unsigned, width};
use crate::form::{Form, Template};

/// The simplest question whose answer is a condition.
#[derive(Clone, Copy)]
enum Question {
    /// Is it not zero?
    NonZero(Value),
    /// Do they have a bit in common?
    Overlap(Value, Value),
    Compare(Condition, Value, Value),
    /// Did this instruction overflow?
    Overflowed(Value),
}

impl Patterns<'_, '_> {
    /// Adds the nodes and the operand for a branch that is taken if `condition` is not zero.
    pub(super) fn branch(&mut self, condition: Value) -> Template {
        let (question, answer) = self.simplify(Question::NonZero(condition));
        let bit_test = |bit: u32| if bit < 32 { word!(tbnz w0, bit, 0) } else { word!(tbnz x0, bit, 0) };
        let sign_test = |x: Value| bit_test(width(self.rep(x)) - 1);
        let on_register = match question {
            Question::NonZero(x) => Some((word!(self.rep(x) => cbnz w0, 0), x)),
            Question::Overlap(x, y) => self
                .number(y)
                .map(|mask| unsigned(self.rep(x), mask))
                .filter(|mask| mask.is_power_of_two())
                .map(|mask| (bit_test(mask.ilog2()), x)),
            Question::Compare(condition, x, y) => match (condition, self.number(y)) {
                (Condition::SLt, Some(0)) | (Condition::SLe, Some(-1)) => Some((sign_test(x), x)),
                (Condition::SGe, Some(0)) | (Condition::SGt, Some(-1)) => Some((opposite(sign_test(x)), x)),
                _ => None,
            },
            Question::Overflowed(_) => None,
        };
        let Some((word, x)) = on_register else {
            return Template { word: self.ask(question).is(answer).branch(), holes: 0 };
        };
        let mut template = Template { word: if answer { word } else { opposite(word) }, holes: 0 };
        self.fill(&mut template, 0, x);
        template
    }

    pub(super) fn compare_to_value(&mut self, condition: Condition, result: Value, x: Value, y: Value) {
        let (question, answer) = self.simplify(Question::Compare(condition, x, y));
        let flags = self.ask(question).is(answer);
        self.set(result, flags);
    }

    pub(super) fn choose(&mut self, result: Value, condition: Value, mut yes: Value, mut no: Value) {
        // Comparing again costs no more than testing the outcome would.
        let (question, answer) = self.simplify(match self.selector.repeatable(condition) {
            Some(Inst { op: Op::Compare(condition), args: [x, y, _], .. }) => {
                Question::Compare(condition, x, y)
            }
            _ => Question::NonZero(condition),
        });
        let (rep, mut flags) = (self.rep(result), self.ask(question).is(answer));
        if rep.is_float() {
            return self.instruction(flags.choose(word!(rep => fcsel s0, s0, s0, eq)), result, [yes, no]);
        }
        if matches!(self.number(yes), Some(1 | -1)) {
            (yes, no, flags) = (no, yes, flags.is(false));
        }
        let (word, no) = match self.number(no) {
            Some(1) => (word!(rep => csinc w0, w0, w0, eq), ZERO_REGISTER),
            Some(-1) => (word!(rep => csinv w0, w0, w0, eq), ZERO_REGISTER),
            _ => (word!(rep => csel w0, w0, w0, eq), self.or_zero(no)),
        };
        self.instruction(flags.choose(word), result, [self.or_zero(yes), no]);
    }

    /// An overflow operation, whose flag also goes in a register if anything wants it there. Even a flag with
    /// one use may be wanted, by a select that repeats that use.
    pub(super) fn overflow_with_flag(&mut self, owner: Value) -> Flags {
        let (flags, flag) = (self.overflow(owner), Value::new(owner.index() + 1));
        if self.selector.is_needed(flag) {
            self.set(flag, flags);
        }
        flags
    }

    /// Makes `result` 1 if `flags` hold, and else 0.
    fn set(&mut self, result: Value, flags: Flags) {
        self.instruction(flags.is(false).choose(word!(csinc w0, wzr, wzr, eq)), result, []);
    }

    /// Looks through comparisons with zero. Gives the question, and the answer for which the first holds.
    fn simplify(&mut self, mut question: Question) -> (Question, bool) {
        let mut answer = true;
        loop {
            question = match question {
                Question::Compare(condition, x, y) if self.prefers_swapped(x, y) => {
                    Question::Compare(condition.swapped(), y, x)
                }
                Question::Compare(condition @ (Condition::Eq | Condition::Ne), x, y)
                    if self.number(y) == Some(0) && !self.rep(x).is_float() =>
                {
                    answer ^= condition == Condition::Eq;
                    Question::NonZero(x)
                }
                Question::NonZero(value) => match self.foldable(value) {
                    Some((Op::Compare(condition), x, y)) => Question::Compare(condition, x, y),
                    Some((Op::Binary(BinaryOp::And), x, y)) if self.prefers_swapped(x, y) => {
                        Question::Overlap(y, x)
                    }
                    Some((Op::Binary(BinaryOp::And), x, y)) => Question::Overlap(x, y),
                    Some((Op::TagBits(mask), x, _)) => {
                        Question::Overlap(x, self.selector.constant(Type::Word, mask.into()))
                    }
                    _ => {
                        return (
                            self.selector.adjacent_overflow(value).map_or(question, Question::Overflowed),
                            answer,
                        );
                    }
                },
                _ => return (question, answer),
            };
        }
    }

    /// Adds the nodes that set the flags, and gives the test that passes if the answer is yes.
    fn ask(&mut self, question: Question) -> Flags {
        match question {
            Question::NonZero(x) => {
                self.instruction(word!(self.rep(x) => cmp w0, 0), Value::NONE, [x]);
                Flags::NE
            }
            Question::Overlap(x, y) => {
                self.logical(Logical::Ands, self.rep(x), Value::NONE, x, y);
                Flags::NE
            }
            Question::Compare(condition, x, y) => {
                match self.rep(x) {
                    rep @ (Rep::I32 | Rep::I64) => self.arithmetic(Arithmetic::Subs, rep, Value::NONE, x, y),
                    rep if self.number(y) == Some(0) => {
                        self.instruction(word!(rep => fcmp s0, 0.0), Value::NONE, [x])
                    }
                    rep => self.instruction(word!(rep => fcmp s0, s0), Value::NONE, [x, y]),
                }
                flags_of(condition)
            }
            Question::Overflowed(owner) => {
                self.selector.cover(owner);
                self.overflow_with_flag(owner)
            }
        }
    }

    /// Computes the value of an overflow operation, and gives the test that passes if it overflowed.
    fn overflow(&mut self, owner: Value) -> Flags {
        let Inst { op: Op::Overflow(op), args: [x, y, _], .. } = self.selector.inst(owner) else {
            unreachable!("only an overflow operation has a flag")
        };
        let rep = self.rep(owner);
        let (arithmetic, flags) = match op {
            OverflowOp::SAdd => (Arithmetic::Adds, Flags::VS),
            OverflowOp::UAdd => (Arithmetic::Adds, Flags::HS),
            OverflowOp::SSub => (Arithmetic::Subs, Flags::VS),
            OverflowOp::USub => (Arithmetic::Subs, Flags::LO),
            OverflowOp::SMul | OverflowOp::UMul => {
                self.sequence(
                    Form::CheckedMultiply { rep, is_signed: op == OverflowOp::SMul },
                    owner,
                    [x, y],
                );
                return Flags::NE;
            }
        };
        let (x, y) =
            if arithmetic == Arithmetic::Adds && self.prefers_swapped(x, y) { (y, x) } else { (x, y) };
        self.arithmetic(arithmetic, rep, owner, x, y);
        flags
    }
}

/// Comparing a NaN sets only C and V, which fails each float test here but `NE`.
fn flags_of(condition: Condition) -> Flags {
    match condition {
        Condition::Eq => Flags::EQ,
        Condition::Ne => Flags::NE,
        Condition::SLt => Flags::LT,
        Condition::SLe => Flags::LE,
        Condition::SGt | Condition::Gt => Flags::GT,
        Condition::SGe | Condition::Ge => Flags::GE,
        Condition::ULt => Flags::LO,
        Condition::ULe | Condition::Le => Flags::LS,
        Condition::UGt => Flags::HI,
        Condition::UGe => Flags::HS,
        Condition::Lt => Flags::MI,
    }
}
