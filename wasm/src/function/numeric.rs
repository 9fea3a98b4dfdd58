//! Arithmetic, comparisons and conversions. Nearly each is one IR operation with the same meaning.

use springtail_ir::{BinaryOp, Condition, ConvertOp, TrapCode, Type, UnaryOp, Value};
use wasmparser::Operator;

use super::Translator;
use crate::Mode;

pub enum Numeric {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(Condition),
    Convert(ConvertOp, Type),
    /// A conversion to an integer that traps where the IR's would saturate.
    CheckedConvert(ConvertOp, Type),
    IsZero(Type),
    ExtendLowHalf,
}

#[inline]
pub fn classify(operator: &Operator) -> Option<Numeric> {
    use {Numeric::*, Operator::*};
    Some(match operator {
        I32Clz | I64Clz => Unary(UnaryOp::Clz),
        I32Ctz | I64Ctz => Unary(UnaryOp::Ctz),
        I32Popcnt | I64Popcnt => Unary(UnaryOp::Popcnt),
        I32Extend8S | I64Extend8S => Unary(UnaryOp::Sext8),
        I32Extend16S | I64Extend16S => Unary(UnaryOp::Sext16),
        F32Abs | F64Abs => Unary(UnaryOp::Abs),
        F32Neg | F64Neg => Unary(UnaryOp::Neg),
        F32Sqrt | F64Sqrt => Unary(UnaryOp::Sqrt),
        F32Ceil | F64Ceil => Unary(UnaryOp::Ceil),
        F32Floor | F64Floor => Unary(UnaryOp::Floor),
        F32Trunc | F64Trunc => Unary(UnaryOp::Trunc),
        F32Nearest | F64Nearest => Unary(UnaryOp::Nearest),
        I32Add | I64Add | F32Add | F64Add => Binary(BinaryOp::Add),
        I32Sub | I64Sub | F32Sub | F64Sub => Binary(BinaryOp::Sub),
        I32Mul | I64Mul | F32Mul | F64Mul => Binary(BinaryOp::Mul),
        I32DivS | I64DivS => Binary(BinaryOp::SDiv),
        I32DivU | I64DivU => Binary(BinaryOp::UDiv),
        I32RemS | I64RemS => Binary(BinaryOp::SRem),
        I32RemU | I64RemU => Binary(BinaryOp::URem),
        I32And | I64And => Binary(BinaryOp::And),
        I32Or | I64Or => Binary(BinaryOp::Or),
        I32Xor | I64Xor => Binary(BinaryOp::Xor),
        I32Shl | I64Shl => Binary(BinaryOp::Shl),
        I32ShrS | I64ShrS => Binary(BinaryOp::SShr),
        I32ShrU | I64ShrU => Binary(BinaryOp::UShr),
        I32Rotl | I64Rotl => Binary(BinaryOp::Rotl),
        I32Rotr | I64Rotr => Binary(BinaryOp::Rotr),
        F32Div | F64Div => Binary(BinaryOp::Div),
        F32Min | F64Min => Binary(BinaryOp::Min),
        F32Max | F64Max => Binary(BinaryOp::Max),
        F32Copysign | F64Copysign => Binary(BinaryOp::Copysign),
        I32Eq | I64Eq | F32Eq | F64Eq => Compare(Condition::Eq),
        I32Ne | I64Ne | F32Ne | F64Ne => Compare(Condition::Ne),
        I32LtS | I64LtS => Compare(Condition::SLt),
        I32LeS | I64LeS => Compare(Condition::SLe),
        I32GtS | I64GtS => Compare(Condition::SGt),
        I32GeS | I64GeS => Compare(Condition::SGe),
        I32LtU | I64LtU => Compare(Condition::ULt),
        I32LeU | I64LeU => Compare(Condition::ULe),
        I32GtU | I64GtU => Compare(Condition::UGt),
        I32GeU | I64GeU => Compare(Condition::UGe),
        F32Lt | F64Lt => Compare(Condition::Lt),
        F32Le | F64Le => Compare(Condition::Le),
        F32Gt | F64Gt => Compare(Condition::Gt),
        F32Ge | F64Ge => Compare(Condition::Ge),
        I32WrapI64 => Convert(ConvertOp::Wrap, Type::I32),
        I64ExtendI32S => Convert(ConvertOp::Sext, Type::I64),
        I64ExtendI32U => Convert(ConvertOp::Zext, Type::I64),
        F32DemoteF64 => Convert(ConvertOp::Demote, Type::F32),
        F64PromoteF32 => Convert(ConvertOp::Promote, Type::F64),
        I32ReinterpretF32 => Convert(ConvertOp::Bitcast, Type::I32),
        I64ReinterpretF64 => Convert(ConvertOp::Bitcast, Type::I64),
        F32ReinterpretI32 => Convert(ConvertOp::Bitcast, Type::F32),
        F64ReinterpretI64 => Convert(ConvertOp::Bitcast, Type::F64),
        F32ConvertI32S | F32ConvertI64S => Convert(ConvertOp::SignedToFloat, Type::F32),
        F32ConvertI32U | F32ConvertI64U => Convert(ConvertOp::UnsignedToFloat, Type::F32),
        F64ConvertI32S | F64ConvertI64S => Convert(ConvertOp::SignedToFloat, Type::F64),
        F64ConvertI32U | F64ConvertI64U => Convert(ConvertOp::UnsignedToFloat, Type::F64),
        I32TruncSatF32S | I32TruncSatF64S => Convert(ConvertOp::FloatToSigned, Type::I32),
        I32TruncSatF32U | I32TruncSatF64U => Convert(ConvertOp::FloatToUnsigned, Type::I32),
        I64TruncSatF32S | I64TruncSatF64S => Convert(ConvertOp::FloatToSigned, Type::I64),
        I64TruncSatF32U | I64TruncSatF64U => Convert(ConvertOp::FloatToUnsigned, Type::I64),
        I32TruncF32S | I32TruncF64S => CheckedConvert(ConvertOp::FloatToSigned, Type::I32),
        I32TruncF32U | I32TruncF64U => CheckedConvert(ConvertOp::FloatToUnsigned, Type::I32),
        I64TruncF32S | I64TruncF64S => CheckedConvert(ConvertOp::FloatToSigned, Type::I64),
        I64TruncF32U | I64TruncF64U => CheckedConvert(ConvertOp::FloatToUnsigned, Type::I64),
        I32Eqz | RefIsNull => IsZero(Type::I32),
        I64Eqz => IsZero(Type::I64),
        I64Extend32S => ExtendLowHalf,
        _ => return None,
    })
}

impl Translator<'_> {
    pub(super) fn numeric(&mut self, numeric: Numeric) {
        let top = self.pop();
        let result = match numeric {
            Numeric::Unary(op) => self.b.unary(op, top),
            Numeric::Binary(op) => {
                let below = self.pop();
                self.b.binary(op, below, top)
            }
            Numeric::Compare(condition) => {
                let below = self.pop();
                self.b.compare(condition, below, top)
            }
            Numeric::Convert(op, to) => self.b.convert(op, to, top),
            Numeric::CheckedConvert(op, to) => {
                self.require_convertible(top, to, op == ConvertOp::FloatToSigned);
                self.b.convert(op, to, top)
            }
            Numeric::IsZero(ty) => {
                let zero = self.b.constant(ty, 0);
                self.b.eq(top, zero)
            }
            Numeric::ExtendLowHalf => {
                let low = self.b.convert(ConvertOp::Wrap, Type::I32, top);
                self.b.convert(ConvertOp::Sext, Type::I64, low)
            }
        };
        self.stack.push(result);
    }

    /// Traps unless the float `x`, rounded towards zero, fits the integer type `to`. NaN fails any test.
    fn require_convertible(&mut self, x: Value, to: Type, is_signed: bool) {
        let is_double = self.b.ty(x) == Some(Type::F64);
        let span = if to == Type::I32 { 1u128 << 32 } else { 1 << 64 } as f64;
        let upper = if is_signed { span / 2.0 } else { span };
        let lower = match is_signed {
            false => (Condition::Gt, -1.0),
            true if is_double && to == Type::I32 => (Condition::Gt, -upper - 1.0),
            // No float lies between the least integer and the one below it.
            true => (Condition::Ge, -upper),
        };
        // Guest code tells the two reasons apart, as the specification does.
        let mut code = TrapCode::BadConversion;
        if self.instance.mode != Mode::Native {
            let is_number = self.b.eq(x, x);
            self.require(is_number, code);
            code = TrapCode::Overflow;
        }
        for (condition, bound) in [lower, (Condition::Lt, upper)] {
            let bound = if is_double { self.b.f64(bound) } else { self.b.f32(bound as f32) };
            let holds = self.b.compare(condition, x, bound);
            self.require(holds, code);
        }
    }
}
