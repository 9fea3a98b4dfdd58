//! Writes operands. Each literal gets the type of its context, and each value is checked against it.

use super::Writer;
use crate::text::diagnostic::{Checked, Reported, Span, count};
use crate::text::number::either_sign;
use crate::text::syntax::{Address, Operand, OperandKind};
use crate::{Access, Narrow, Offset, Op, Scale, Type, Value};

/// What the place of an operand says about its type.
#[derive(Clone, Copy)]
pub(super) enum Context {
    Exactly(Type),
    /// The type of a literal that gives none. Any other operand keeps its own.
    Literal(Type),
    /// A literal must give its type.
    Open,
    /// The type is unknown because of another fault.
    Lost,
}

use Context::{Exactly, Literal, Lost, Open};

impl Writer<'_, '_, '_, '_, '_> {
    pub(super) fn operand(&mut self, operand: &Operand, context: Context) -> Value {
        let value = self.any_operand(operand, context);
        let value = self.or(value, Value::NONE);
        if let (Exactly(expected), Some(found)) = (context, self.cx.draft.ty(value))
            && expected != found
            // The verifier knows where one stands for the other, and says what to do elsewhere.
            && (expected, found) != (Type::Word, Type::StackPtr)
        {
            let text = self.cx.report.text(operand.span);
            self.error(operand.span, format!("expected {expected}, but `{text}` is {found}"));
        }
        value
    }

    pub(super) fn operands(&mut self, operands: &[Operand], context: Context) -> Vec<Value> {
        operands.iter().map(|operand| self.operand(operand, context)).collect()
    }

    fn any_operand(&mut self, operand: &Operand, context: Context) -> Checked<Value> {
        let (op, ty) = match &operand.kind {
            OperandKind::Value(name) => return self.named_value(name),
            OperandKind::Symbol(name) => (Op::SymbolAddress(self.cx.symbol(name)?), Type::Word),
            OperandKind::Slot(name) => {
                (Op::SlotAddress(self.named_slot(name)?), self.scope.slot_address_type)
            }
            OperandKind::ExitFrame => (Op::ExitFrame, Type::Word),
            OperandKind::Size(size) => (Op::Size(*size), Type::Word),
            OperandKind::Number(number, written) => {
                let ty = match (*written, context) {
                    (Some(ty), _) | (None, Exactly(ty) | Literal(ty)) => ty,
                    (None, Lost) => return Err(Reported),
                    (None, Open) => {
                        let text = self.cx.report.text(operand.span);
                        let example = if number.bits(Type::I64).is_ok() { Type::I64 } else { Type::F64 };
                        let message = format!(
                            "nothing here gives `{text}` a type; write one, as in `{text}:{example}`"
                        );
                        return Err(self.error(operand.span, message));
                    }
                };
                (Op::Const(self.cx.report.literal(operand.span, number.bits(ty))?), ty)
            }
        };
        Ok(self.constant_at(operand.span, op, ty))
    }

    pub(super) fn constant_at(&mut self, span: Span, op: Op, ty: Type) -> Value {
        let value = self.cx.draft.constant(op, ty);
        self.spans.push((value, span));
        value
    }

    /// Values for the parameters or results `types`. `subject` starts the sentence that counts them.
    pub(super) fn typed_list(
        &mut self,
        span: Span,
        subject: &str,
        noun: &str,
        types: &[Type],
        operands: &[Operand],
    ) -> Vec<Value> {
        if types.len() != operands.len() {
            self.error(span, format!("{subject} {}, not {}", count(types.len(), noun), operands.len()));
            return self.operands(operands, Lost);
        }
        operands.iter().zip(types).map(|(operand, &ty)| self.operand(operand, Exactly(ty))).collect()
    }

    /// The base and index of a load or store.
    pub(super) fn indexed(&mut self, address: &Address, access: &mut Access) -> [Value; 2] {
        let base = self.operand(&address.base, Literal(Type::Word));
        access.offset = address.offset;
        let Some((index, scale)) = &address.index else { return [base, Value::NONE] };
        access.scale = *scale;
        [base, self.operand(index, Exactly(Type::Word))]
    }

    /// The base and offset of a copy or fill.
    pub(super) fn displaced(&mut self, address: &Address) -> [Value; 2] {
        let [base, index] = self.indexed(address, &mut Access::default());
        let offset = match (&address.index, address.offset) {
            (Some((_, Scale::One)), Offset::ZERO) => return [base, index],
            (Some(_), _) => {
                self.error(
                    address.span,
                    "this address takes an index with no scale, or an offset, but not both",
                );
                return [base, index];
            }
            (None, Offset { words: 0, bytes }) => Op::Const(i64::from(bytes) as u64),
            (None, size) => Op::Size(size),
        };
        [base, self.constant_at(address.span, offset, Type::Word)]
    }

    pub(super) fn stored(&mut self, operand: &Operand, narrow: Option<Narrow>) -> Value {
        let (Some(narrow), OperandKind::Number(number, None)) = (narrow, &operand.kind) else {
            return self.operand(operand, Open);
        };
        let bits = number.integer(either_sign(8 * narrow.bytes()), &format!("{} bits", 8 * narrow.bytes()));
        let bits = self.cx.report.literal(operand.span, bits);
        let ty = if narrow.accepts(Type::I32) { Type::I32 } else { Type::Word };
        let bits = self.or(bits, 0);
        self.cx.draft.constant(Op::Const(bits as u64), ty)
    }
}
