//! Each operation that is not a terminator, in CLIF.

use anyhow::{Result, bail, ensure};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self as clif, AtomicRmwOp, InstBuilder, LibCall, MemFlagsData, types};
use springtail_ir::{
    Access, AccessFlags, AtomicOp, BinaryOp, Condition, ConvertOp, Inst, Narrow, Offset, Op, OverflowOp,
    UnaryOp, Value,
};

use super::convert::{self, Converter, Destination, WORD};

impl Converter<'_> {
    pub fn operation(&mut self, value: Value) -> Result<()> {
        let inst = self.function.inst(value);
        let results = match inst.op {
            Op::Result => return Ok(()),
            Op::Overflow(op) => {
                let (x, y) = (self.value(inst.args[0]), self.value(inst.args[1]));
                <[_; 2]>::from(self.overflow(op, x, y)).to_vec()
            }
            Op::Call(callee, list) => {
                let args = self.list(list);
                let call = match self.destination(callee, inst.args[0], &args) {
                    Destination::Direct(callee) => self.cursor.ins().call(callee, &args),
                    Destination::Indirect(signature, address) => {
                        self.cursor.ins().call_indirect(signature, address, &args)
                    }
                };
                self.cursor.func.dfg.inst_results(call).to_vec()
            }
            _ => match inst.ty {
                Some(ty) => vec![self.expression(inst, convert::ty(ty))?],
                None => return self.statement(inst),
            },
        };
        for (ours, theirs) in self.function.results(value).iter().zip(results) {
            self.values[ours.index()] = Some(theirs);
        }
        Ok(())
    }

    /// An operation with one result, of type `ty`.
    fn expression(&mut self, inst: &Inst, ty: clif::Type) -> Result<clif::Value> {
        let [a, b, c] = inst.args;
        ensure!(a.present().is_some(), "{:?} is not converted", inst.op);
        let x = if inst.op == Op::Select { self.condition(a) } else { self.value(a) };
        let [y, z] = [b, c].map(|operand| operand.present().map(|operand| self.value(operand)));
        let atomic = MemFlagsData::trusted();
        Ok(match (inst.op, y, z) {
            (Op::Unary(op), ..) => self.unary(op, x, ty),
            (Op::Binary(op), Some(y), _) => self.binary(op, x, y),
            (Op::Compare(condition), Some(y), _) => self.compare(condition, x, y),
            (Op::Convert(op), ..) => self.convert(op, x, ty)?,
            (Op::Select, Some(y), Some(z)) => self.cursor.ins().select(x, y, z),
            (Op::Load(access), index, _) => {
                let (flags, (address, offset)) = (self.flags(access), self.address(access, x, index));
                let ins = self.cursor.ins();
                match access.narrow {
                    None => ins.load(ty, flags, address, offset),
                    Some(Narrow::I8) => ins.sload8(ty, flags, address, offset),
                    Some(Narrow::U8) => ins.uload8(ty, flags, address, offset),
                    Some(Narrow::I16) => ins.sload16(ty, flags, address, offset),
                    Some(Narrow::U16) => ins.uload16(ty, flags, address, offset),
                    Some(Narrow::I32) => ins.sload32(flags, address, offset),
                    Some(Narrow::U32) => ins.uload32(flags, address, offset),
                }
            }
            (Op::AtomicLoad(offset), ..) => {
                let address = self.displaced(x, offset);
                self.cursor.ins().atomic_load(ty, atomic, address)
            }
            (Op::AtomicRmw(op, offset), Some(y), _) => {
                let address = self.displaced(x, offset);
                self.cursor.ins().atomic_rmw(ty, atomic, atomic_op(op), address, y)
            }
            (Op::AtomicCas(offset), Some(y), Some(z)) => {
                let address = self.displaced(x, offset);
                self.cursor.ins().atomic_cas(atomic, address, y, z)
            }
            (op, ..) => bail!("{op:?} is not converted"),
        })
    }

    /// An operation with no result.
    fn statement(&mut self, inst: &Inst) -> Result<()> {
        let operands = inst.args.map(|operand| operand.present().map(|operand| self.value(operand)));
        match (inst.op, operands, &self.list(inst.op.list())[..]) {
            (Op::Store(access), [Some(base), index, Some(x)], _) => {
                let (flags, (address, offset)) = (self.flags(access), self.address(access, base, index));
                let ins = self.cursor.ins();
                match access.narrow.map(Narrow::bytes) {
                    None => ins.store(flags, x, address, offset),
                    Some(1) => ins.istore8(flags, x, address, offset),
                    Some(2) => ins.istore16(flags, x, address, offset),
                    Some(_) => ins.istore32(flags, x, address, offset),
                };
            }
            (Op::Copy(_), _, &[to, to_offset, from, from_offset, length]) => {
                let (to, from) =
                    (self.cursor.ins().iadd(to, to_offset), self.cursor.ins().iadd(from, from_offset));
                self.call_library(LibCall::Memmove, &[to, from, length]);
            }
            (Op::Fill(_), _, &[to, offset, byte, length]) => {
                let to = self.cursor.ins().iadd(to, offset);
                self.call_library(LibCall::Memset, &[to, byte, length]);
            }
            (Op::AtomicStore(offset), [Some(base), Some(x), _], _) => {
                let address = self.displaced(base, offset);
                self.cursor.ins().atomic_store(MemFlagsData::trusted(), x, address);
            }
            (Op::Fence, ..) => _ = self.cursor.ins().fence(),
            (op, ..) => bail!("{op:?} is not converted"),
        }
        Ok(())
    }

    fn flags(&mut self, access: Access) -> MemFlagsData {
        let mut flags = MemFlagsData::new();
        if !access.flags.contains(AccessFlags::TRAPPING) {
            flags.set_notrap();
        }
        if access.flags.contains(AccessFlags::READONLY) {
            flags.set_readonly();
        }
        if access.flags.contains(AccessFlags::SPECULATABLE) {
            flags.set_can_move();
        }
        let region = clif::AliasRegionData { user_id: access.alias.into(), description: "".into() };
        flags
            .with_alias_region((access.alias != 0).then(|| self.cursor.func.dfg.alias_regions.insert(region)))
    }

    /// An address and an offset, in the shape that Cranelift folds into an addressing mode.
    fn address(
        &mut self,
        access: Access,
        base: clif::Value,
        index: Option<clif::Value>,
    ) -> (clif::Value, i32) {
        let scaled = match (index, access.scale.shift(WORD)) {
            (Some(index), shift @ 1..) => Some(self.cursor.ins().ishl_imm_u(index, i64::from(shift))),
            _ => index,
        };
        let address = scaled.map_or(base, |scaled| self.cursor.ins().iadd(base, scaled));
        match access.offset.resolve(WORD).try_into() {
            Ok(offset) => (address, offset),
            Err(_) => (self.displaced(address, access.offset), 0),
        }
    }

    fn displaced(&mut self, base: clif::Value, offset: Offset) -> clif::Value {
        match offset.resolve(WORD) {
            0 => base,
            offset => self.cursor.ins().iadd_imm_s(base, offset),
        }
    }

    fn unary(&mut self, op: UnaryOp, x: clif::Value, ty: clif::Type) -> clif::Value {
        let x = match op {
            UnaryOp::Sext8 | UnaryOp::Zext8 => self.cursor.ins().ireduce(types::I8, x),
            UnaryOp::Sext16 | UnaryOp::Zext16 => self.cursor.ins().ireduce(types::I16, x),
            _ => x,
        };
        let ins = self.cursor.ins();
        match op {
            UnaryOp::Neg if ty.is_float() => ins.fneg(x),
            UnaryOp::Neg => ins.ineg(x),
            UnaryOp::Not => ins.bnot(x),
            UnaryOp::Clz => ins.clz(x),
            UnaryOp::Ctz => ins.ctz(x),
            UnaryOp::Popcnt => ins.popcnt(x),
            UnaryOp::Bswap => ins.bswap(x),
            UnaryOp::Sext8 | UnaryOp::Sext16 => ins.sextend(ty, x),
            UnaryOp::Zext8 | UnaryOp::Zext16 => ins.uextend(ty, x),
            UnaryOp::Abs => ins.fabs(x),
            UnaryOp::Sqrt => ins.sqrt(x),
            UnaryOp::Ceil => ins.ceil(x),
            UnaryOp::Floor => ins.floor(x),
            UnaryOp::Trunc => ins.trunc(x),
            UnaryOp::Nearest => ins.nearest(x),
        }
    }

    fn binary(&mut self, op: BinaryOp, x: clif::Value, y: clif::Value) -> clif::Value {
        let (is_float, ins) = (self.type_of(x).is_float(), self.cursor.ins());
        match op {
            BinaryOp::Add if is_float => ins.fadd(x, y),
            BinaryOp::Sub if is_float => ins.fsub(x, y),
            BinaryOp::Mul if is_float => ins.fmul(x, y),
            BinaryOp::Add => ins.iadd(x, y),
            BinaryOp::Sub => ins.isub(x, y),
            BinaryOp::Mul => ins.imul(x, y),
            BinaryOp::SMulHigh => ins.smulhi(x, y),
            BinaryOp::UMulHigh => ins.umulhi(x, y),
            BinaryOp::SDiv => ins.sdiv(x, y),
            BinaryOp::UDiv => ins.udiv(x, y),
            BinaryOp::SRem => ins.srem(x, y),
            BinaryOp::URem => ins.urem(x, y),
            BinaryOp::And => ins.band(x, y),
            BinaryOp::Or => ins.bor(x, y),
            BinaryOp::Xor => ins.bxor(x, y),
            BinaryOp::Shl => ins.ishl(x, y),
            BinaryOp::SShr => ins.sshr(x, y),
            BinaryOp::UShr => ins.ushr(x, y),
            BinaryOp::Rotl => ins.rotl(x, y),
            BinaryOp::Rotr => ins.rotr(x, y),
            BinaryOp::Div => ins.fdiv(x, y),
            BinaryOp::Min => ins.fmin(x, y),
            BinaryOp::Max => ins.fmax(x, y),
            BinaryOp::Copysign => ins.fcopysign(x, y),
        }
    }

    fn overflow(&mut self, op: OverflowOp, x: clif::Value, y: clif::Value) -> (clif::Value, clif::Value) {
        let ins = self.cursor.ins();
        match op {
            OverflowOp::SAdd => ins.sadd_overflow(x, y),
            OverflowOp::UAdd => ins.uadd_overflow(x, y),
            OverflowOp::SSub => ins.ssub_overflow(x, y),
            OverflowOp::USub => ins.usub_overflow(x, y),
            OverflowOp::SMul => ins.smul_overflow(x, y),
            OverflowOp::UMul => ins.umul_overflow(x, y),
        }
    }

    fn compare(&mut self, condition: Condition, x: clif::Value, y: clif::Value) -> clif::Value {
        let (is_float, ins) = (self.type_of(x).is_float(), self.cursor.ins());
        match condition {
            Condition::Eq if is_float => ins.fcmp(FloatCC::Equal, x, y),
            Condition::Ne if is_float => ins.fcmp(FloatCC::NotEqual, x, y),
            Condition::Lt => ins.fcmp(FloatCC::LessThan, x, y),
            Condition::Le => ins.fcmp(FloatCC::LessThanOrEqual, x, y),
            Condition::Gt => ins.fcmp(FloatCC::GreaterThan, x, y),
            Condition::Ge => ins.fcmp(FloatCC::GreaterThanOrEqual, x, y),
            Condition::Eq => ins.icmp(IntCC::Equal, x, y),
            Condition::Ne => ins.icmp(IntCC::NotEqual, x, y),
            Condition::SLt => ins.icmp(IntCC::SignedLessThan, x, y),
            Condition::SLe => ins.icmp(IntCC::SignedLessThanOrEqual, x, y),
            Condition::SGt => ins.icmp(IntCC::SignedGreaterThan, x, y),
            Condition::SGe => ins.icmp(IntCC::SignedGreaterThanOrEqual, x, y),
            Condition::ULt => ins.icmp(IntCC::UnsignedLessThan, x, y),
            Condition::ULe => ins.icmp(IntCC::UnsignedLessThanOrEqual, x, y),
            Condition::UGt => ins.icmp(IntCC::UnsignedGreaterThan, x, y),
            Condition::UGe => ins.icmp(IntCC::UnsignedGreaterThanOrEqual, x, y),
        }
    }

    fn convert(&mut self, op: ConvertOp, x: clif::Value, to: clif::Type) -> Result<clif::Value> {
        let (from, ins) = (self.type_of(x), self.cursor.ins());
        Ok(match op {
            ConvertOp::Sext | ConvertOp::Zext | ConvertOp::Wrap if from == to => x,
            ConvertOp::Sext => ins.sextend(to, x),
            ConvertOp::Zext => ins.uextend(to, x),
            ConvertOp::Wrap => ins.ireduce(to, x),
            ConvertOp::SignedToFloat => ins.fcvt_from_sint(to, x),
            ConvertOp::UnsignedToFloat => ins.fcvt_from_uint(to, x),
            ConvertOp::FloatToSigned => ins.fcvt_to_sint_sat(to, x),
            ConvertOp::FloatToUnsigned => ins.fcvt_to_uint_sat(to, x),
            ConvertOp::Promote => ins.fpromote(to, x),
            ConvertOp::Demote => ins.fdemote(to, x),
            ConvertOp::Bitcast => ins.bitcast(to, MemFlagsData::new(), x),
            _ => bail!("`{}` is not converted", op.name()),
        })
    }
}

fn atomic_op(op: AtomicOp) -> AtomicRmwOp {
    match op {
        AtomicOp::Add => AtomicRmwOp::Add,
        AtomicOp::Sub => AtomicRmwOp::Sub,
        AtomicOp::And => AtomicRmwOp::And,
        AtomicOp::Or => AtomicRmwOp::Or,
        AtomicOp::Xor => AtomicRmwOp::Xor,
        AtomicOp::Swap => AtomicRmwOp::Xchg,
    }
}
