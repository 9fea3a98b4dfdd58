//! Generic arithmetic.
//!
//! The operands of a whole formula, such as `(< (+ (* x x) (* y y)) r)`, are evaluated first. If some are of unknown
//! kind, the formula is then written out for when those are all fixnums, for when they are all flonums, and for
//! anything else. So each operand is tested once, and no flonum inside the formula is boxed.

use springtail::ir::{ConvertOp, OverflowOp, TrapCode, Type, Value};

use super::function::{Function, Goal};
use crate::tree::{Expr, Kind, Op, Operator};
use crate::value::FIXNUM_SHIFT;

impl Function<'_, '_> {
    pub fn arithmetic(&mut self, formula: &Expr, goal: Goal) {
        let mut operands = Vec::new();
        self.operands(formula, &mut operands);
        let count = |ty| operands.iter().filter(|&&operand| self.b.ty(operand) == Some(ty)).count();
        let guesses: &[Kind] = match (count(Type::Ref), count(Type::F64), count(Type::Word)) {
            (0, ..) => &[],
            (_, 1.., _) => &[Kind::Flonum],
            (1, _, 1..) => &[Kind::Fixnum],
            _ => &[Kind::Fixnum, Kind::Flonum],
        };
        for &guess in guesses {
            let (wrong, mut guessed) = (self.cold_block(), operands.clone());
            for operand in &mut guessed {
                if self.b.ty(*operand) == Some(Type::Ref) {
                    let is_right = self.is(guess, *operand);
                    self.require(is_right, wrong);
                    *operand = self.convert(*operand, guess.ty());
                }
            }
            let result = self.formula(formula, &mut guessed.into_iter());
            self.deliver(result, goal);
            self.b.switch_to(wrong);
        }
        let result = self.formula(formula, &mut operands.into_iter());
        self.deliver(result, goal);
    }

    fn operands(&mut self, expr: &Expr, operands: &mut Vec<Value>) {
        match (&expr.op, expr.kind.get()) {
            (Op::Arithmetic(..), _) => expr.args.iter().for_each(|arg| self.operands(arg, operands)),
            (_, kind @ (Kind::Fixnum | Kind::Flonum)) => operands.push(self.value(expr, kind.ty())),
            _ => operands.push(self.value(expr, Type::Ref)),
        }
    }

    fn formula(&mut self, expr: &Expr, operands: &mut impl Iterator<Item = Value>) -> Value {
        let Op::Arithmetic(operator, general) = expr.op else {
            return operands.next().expect("it was evaluated");
        };
        let [left, right] = [0, 1].map(|side| self.formula(&expr.args[side], operands));
        self.locate(expr);
        match (operator, [left, right].map(|side| self.b.ty(side).map_or(Kind::Any, Kind::of))) {
            (Operator::Compare(condition, _), [Kind::Fixnum, Kind::Fixnum]) => {
                self.b.compare(condition, left, right)
            }
            (Operator::Add, [Kind::Fixnum, Kind::Fixnum]) => self.checked(OverflowOp::SAdd, left, right),
            (Operator::Subtract, [Kind::Fixnum, Kind::Fixnum]) => self.checked(OverflowOp::SSub, left, right),
            (Operator::Multiply, [Kind::Fixnum, Kind::Fixnum]) => {
                let right = self.untag(right);
                self.checked(OverflowOp::SMul, left, right)
            }
            (_, [Kind::Flonum, Kind::Flonum | Kind::Fixnum] | [Kind::Fixnum, Kind::Flonum]) => {
                let [left, right] = [left, right].map(|side| self.inexact(side));
                match operator {
                    Operator::Add => self.b.add(left, right),
                    Operator::Subtract => self.b.sub(left, right),
                    Operator::Multiply => self.b.mul(left, right),
                    Operator::Divide => self.b.div(left, right),
                    Operator::Compare(_, condition) => self.b.compare(condition, left, right),
                }
            }
            _ => self.call_helper(general, &[left, right]),
        }
    }

    /// The trap throws, and a handler turns its code into an error object.
    fn checked(&mut self, op: OverflowOp, left: Value, right: Value) -> Value {
        let ((result, has_overflowed), overflow, next) =
            (self.b.overflow(op, left, right), self.cold_block(), self.b.block(&[]));
        self.b.branch(has_overflowed, overflow, &[], next, &[]);
        self.b.switch_to(overflow);
        self.b.trap(TrapCode::Overflow);
        self.b.switch_to(next);
        result
    }

    fn untag(&mut self, fixnum: Value) -> Value {
        let shift = self.b.word(FIXNUM_SHIFT.into());
        self.b.sshr(fixnum, shift)
    }

    fn inexact(&mut self, number: Value) -> Value {
        if self.b.ty(number) == Some(Type::F64) {
            return number;
        }
        let integer = self.untag(number);
        self.b.convert(ConvertOp::SignedToFloat, Type::F64, integer)
    }
}
