//! Holds the encoder against iced-x86: each instruction decodes to the operands that were asked for, and
//! iced's own encoder finds no shorter way to say the same.

use iced_x86::{Decoder, DecoderOptions, Encoder, Instruction, Mnemonic, OpKind, Register};
use quickcheck::{Arbitrary, Gen, QuickCheck};
use springtail_codegen::{Code, Reg, Spans};

use super::{Encode, Mem, Rm, Span};
use crate::opcodes::{self, Alu, Cc, Scalar, Shift, Size};
use springtail_codegen::Rep;

const NUMBERS: &[i32] = &[0, 1, -1, 127, 128, -128, -129, 255, 32767, -32768, i32::MAX, i32::MIN];

/// A mode, and operands that exist in it.
#[derive(Clone, Debug)]
struct Case {
    bitness: u32,
    size: Size,
    reg: Reg,
    third: Reg,
    rm: Rm,
    immediate: i32,
}

impl Arbitrary for Case {
    fn arbitrary(g: &mut Gen) -> Case {
        let bitness = *g.choose(&[32, 64]).unwrap();
        let sizes = [Size::Byte, Size::Word, Size::Dword, Size::Qword];
        let size = *g.choose(&sizes[..if bitness == 64 { 4 } else { 3 }]).unwrap();
        let count = if bitness == 64 { 16 } else { 8 };
        let operands = if bitness == 32 && size == Size::Byte { 4 } else { count };
        let mut reg = |count: u8| Reg::int(u8::arbitrary(g) % count);
        let (first, second, third, base, index) =
            (reg(operands), reg(operands), reg(count), reg(count), reg(count));
        let mem = Mem::at(base, *g.choose(NUMBERS).unwrap());
        let rm = match u8::arbitrary(g) % 3 {
            0 => second.into(),
            1 if index.number() != 4 => mem.indexed(index, u8::arbitrary(g) % 4).into(),
            _ => mem.into(),
        };
        let immediate = match (size, *g.choose(NUMBERS).unwrap()) {
            (Size::Byte, number) => (number as i8).into(),
            (Size::Word, number) => (number as i16).into(),
            (_, number) => number,
        };
        Case { bitness, size, reg: first, third, rm, immediate }
    }
}

fn integer(size: Size, reg: Reg) -> Register {
    let number = u32::from(reg.number());
    match size {
        // iced lists ah, ch, dh and bh before spl.
        Size::Byte => Register::AL + if number < 4 { number } else { number + 4 },
        Size::Word => Register::AX + number,
        Size::Dword => Register::EAX + number,
        Size::Qword => Register::RAX + number,
    }
}

impl Case {
    fn decode(&self, mnemonic: Mnemonic, emit: impl FnOnce(&mut Code<Span>)) -> Instruction {
        let mut code = Code::default();
        emit(&mut code);
        let decoded = Decoder::new(self.bitness, code.bytes(), DecoderOptions::NONE).decode();
        assert_eq!(
            (decoded.mnemonic(), decoded.len()),
            (mnemonic, code.bytes().len()),
            "{:02x?}",
            code.bytes()
        );

        // iced picks the shortest displacement when told that there is a small one, or none.
        let mut shortest = decoded;
        if decoded.memory_base() != Register::None {
            shortest.set_memory_displ_size(u32::from(decoded.memory_displacement32() != 0));
        }
        assert_eq!(Encoder::new(self.bitness).encode(&shortest, 0).unwrap(), decoded.len(), "{decoded}");
        decoded
    }

    /// Checks that operand `position` is `self.rm`, with this size if it is a register.
    fn check_rm(&self, decoded: &Instruction, position: u32, size: Size) {
        let address = |reg| integer(if self.bitness == 64 { Size::Qword } else { Size::Dword }, reg);
        match self.rm {
            Rm::Reg(reg) => assert_eq!(decoded.op_register(position), integer(size, reg)),
            Rm::Mem(mem) => {
                assert_eq!(decoded.op_kind(position), OpKind::Memory);
                assert_eq!(decoded.memory_size().size(), usize::from(size.bits() / 8));
                assert_eq!(Some(decoded.memory_base()), mem.base.map(address));
                let index =
                    mem.index.map_or((Register::None, 1), |(index, shift)| (address(index), 1 << shift));
                assert_eq!((decoded.memory_index(), decoded.memory_index_scale()), index);
                assert_eq!(
                    super::Displacement::Number(decoded.memory_displacement32() as i32),
                    mem.displacement
                );
            }
        }
    }

    fn check_immediate(&self, decoded: &Instruction, position: u32) {
        let unused = 64 - self.size.bits();
        assert_eq!(decoded.immediate(position) << unused, (i64::from(self.immediate) as u64) << unused);
    }
}

fn check(property: fn(Case)) {
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(3000).quickcheck(property);
}

#[test]
fn arithmetic_has_its_operands_in_every_size() {
    check(|case| {
        let Case { size, reg, rm, immediate, .. } = case;
        use {Alu::*, Mnemonic as M};
        let ops = [Add, Or, Adc, Sbb, And, Sub, Xor, Cmp];
        for (op, mnemonic) in
            ops.into_iter().zip([M::Add, M::Or, M::Adc, M::Sbb, M::And, M::Sub, M::Xor, M::Cmp])
        {
            for (opcode, position) in [(op.onto_rm(), 0), (op.onto_reg(), 1)] {
                let decoded = case.decode(mnemonic, |code| code.op(size, opcode, reg, rm));
                case.check_rm(&decoded, position, size);
                assert_eq!(decoded.op_register(1 - position), integer(size, reg));
            }
            let decoded = case.decode(mnemonic, |code| code.alu_immediate(size, op, rm, immediate));
            case.check_rm(&decoded, 0, size);
            case.check_immediate(&decoded, 1);
            let is_one_byte = !matches!(
                decoded.op1_kind(),
                OpKind::Immediate16 | OpKind::Immediate32 | OpKind::Immediate32to64
            );
            assert_eq!(is_one_byte, i8::try_from(immediate).is_ok());
        }
        for (opcode, mnemonic) in [(opcodes::STORE_IMMEDIATE, M::Mov), (opcodes::TEST_IMMEDIATE, M::Test)] {
            let decoded = case.decode(mnemonic, |code| code.unary_immediate(size, opcode, rm, immediate));
            case.check_rm(&decoded, 0, size);
            case.check_immediate(&decoded, 1);
        }
        for (opcode, mnemonic) in
            [(opcodes::INC, M::Inc), (opcodes::NEG, M::Neg), (Shift::Sar.by_cl(), M::Sar)]
        {
            case.check_rm(&case.decode(mnemonic, |code| code.unary(size, opcode, rm)), 0, size);
        }
    });
}

#[test]
fn prefixes_and_escapes_come_in_the_right_order() {
    check(|case| {
        let Case { bitness, size, reg, third, rm, immediate } = case;
        if size == Size::Byte {
            let wide = if bitness == 64 { Size::Qword } else { Size::Dword };
            let decoded = case.decode(Mnemonic::Movsx, |code| code.op(wide, opcodes::MOVSX_BYTE, third, rm));
            assert_eq!(decoded.op0_register(), integer(wide, third));
            case.check_rm(&decoded, 1, Size::Byte);
            let decoded = case.decode(Mnemonic::Setl, |code| code.unary(Size::Dword, Cc::LESS.set(), rm));
            case.check_rm(&decoded, 0, Size::Byte);
        } else if size != Size::Word {
            case.check_rm(
                &case.decode(Mnemonic::Popcnt, |code| code.op(size, opcodes::POPCNT, reg, rm)),
                1,
                size,
            );
            let decoded = case.decode(Mnemonic::Imul, |code| code.imul_immediate(size, reg, rm, immediate));
            case.check_rm(&decoded, 1, size);
            case.check_immediate(&decoded, 2);
            let (opcode, xmm) = (Scalar::FromInt.of(Rep::F64), Reg::float(reg.number()));
            let decoded = case.decode(Mnemonic::Cvtsi2sd, |code| code.op(size, opcode, xmm, rm));
            assert_eq!(decoded.op0_register(), Register::XMM0 + u32::from(reg.number()));
            case.check_rm(&decoded, 1, size);
            for (op, mnemonic) in
                [(Shift::Shl, Mnemonic::Shlx), (Shift::Shr, Mnemonic::Shrx), (Shift::Sar, Mnemonic::Sarx)]
            {
                let decoded =
                    case.decode(mnemonic, |code| code.vex(size, op.by_register().unwrap(), reg, rm, third));
                assert_eq!(
                    [decoded.op0_register(), decoded.op2_register()],
                    [reg, third].map(|reg| integer(size, reg))
                );
                case.check_rm(&decoded, 1, size);
            }
        }
    });
}

/// Only these have the short form of the prefix, which has no room for a high base or index.
#[test]
fn float_arithmetic_keeps_its_three_operands_under_vex() {
    check(|case| {
        let [reg, third] = [case.reg, case.third].map(|reg| Reg::float(reg.number()));
        let xmm = |reg: Reg| Register::XMM0 + u32::from(reg.number());
        for (rep, mnemonic) in [(Rep::F32, Mnemonic::Vsubss), (Rep::F64, Mnemonic::Vsubsd)] {
            let opcode = Scalar::Sub.of(rep);
            let decoded = case.decode(mnemonic, |code| code.vex(Size::Dword, opcode, reg, case.rm, third));
            assert_eq!([decoded.op0_register(), decoded.op1_register()], [reg, third].map(xmm));
            match case.rm {
                Rm::Reg(reg) => assert_eq!(decoded.op2_register(), xmm(reg)),
                Rm::Mem(_) => case.check_rm(&decoded, 2, Size::of(rep)),
            }
        }
    });
}

#[test]
fn a_constant_takes_the_shortest_move() {
    let case = Case {
        bitness: 64,
        size: Size::Qword,
        reg: Reg::int(1),
        third: Reg::int(0),
        rm: Reg::int(0).into(),
        immediate: 0,
    };
    assert_eq!(case.decode(Mnemonic::Xor, |code| code.load_immediate(case.reg, 0)).len(), 2);
    for (number, length) in
        [(1, 5), (0xffff_ffff, 5), (1 << 32, 10), (-1, 7), (-(1i64 << 31), 7), (-(1 << 31) - 1, 10)]
    {
        let decoded = case.decode(Mnemonic::Mov, |code| code.load_immediate(case.reg, number as u64));
        assert_eq!((decoded.immediate(1), decoded.len()), (number as u64, length));
    }
}

#[test]
fn a_jump_is_short_exactly_when_it_can_be() {
    const START: u64 = 0x10000;
    for distance in -200..200i64 {
        for span in [Span::Jump, Span::JumpIf(Cc::LESS)] {
            let mut bytes = Vec::new();
            span.write(span.size(distance), distance, &mut bytes);
            let decoded = Decoder::with_ip(64, &bytes, START, DecoderOptions::NONE).decode();
            assert_eq!(decoded.near_branch_target(), START.wrapping_add_signed(distance));
            assert_eq!(bytes.len() == 2, (-126..=129).contains(&distance));
        }
    }
}
