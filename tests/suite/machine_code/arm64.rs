//! arm64, through yaxpeax-arm.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, InstDecoder, Opcode, SIMDSizeCode, SizeCode};

use super::{Address, Decoded, FIRST_VECTOR, Flow, Instruction, Operand, Relocations, SCRATCH};

pub fn decode(bytes: &[u8], relocations: &Relocations) -> Result<Vec<Instruction>, String> {
    let translate = |(index, bytes): (usize, &[u8])| {
        let offset = index * 4;
        let decoded = InstDecoder::default().decode(&mut U8Reader::new(bytes));
        let decoded = decoded.ok().filter(|decoded| decoded.opcode != Opcode::Invalid);
        let decoded = decoded.ok_or_else(|| format!("{bytes:02x?} at {offset:#x} is illegal"))?;
        let view = View { decoded: &decoded, offset, relocated: relocations.get(&offset) };
        let flow = view.flow();
        let moves = if flow == Flow::Next { view.moves() } else { Vec::new() };
        let is_addition = decoded.opcode == Opcode::ADD;
        Ok(Instruction { offset, moves, flow, is_addition, decoded: Decoded::Arm64(decoded) })
    };
    bytes.chunks(4).enumerate().map(translate).collect()
}

struct View<'a> {
    decoded: &'a a64::Instruction,
    offset: usize,
    relocated: Option<&'a Address>,
}

impl View<'_> {
    fn flow(&self) -> Flow {
        let relative = self.decoded.operands.iter().find_map(|operand| match *operand {
            a64::Operand::PCOffset(distance) => Some(Operand::Code(self.offset as i64 + distance)),
            _ => None,
        });
        let target = self.relocated.cloned().map(Operand::Address).or(relative);
        let target = target.unwrap_or_else(|| whole(self.decoded.operands[0]));
        match self.decoded.opcode {
            Opcode::B | Opcode::BR => Flow::Jump(target),
            Opcode::BL | Opcode::BLR => Flow::Call(target),
            Opcode::Bcc(_) | Opcode::CBZ | Opcode::CBNZ | Opcode::TBZ | Opcode::TBNZ => Flow::Branch(target),
            Opcode::RET => Flow::Return(0),
            Opcode::UDF | Opcode::BRK => Flow::Trap,
            _ => Flow::Next,
        }
    }

    fn moves(&self) -> Vec<(Operand, Operand)> {
        use Opcode::*;
        let [first, second, third, _] = self.decoded.operands;
        let is_zero = matches!(second, a64::Operand::Register(_, 31));
        let source = match (self.decoded.opcode, whole(second), third) {
            (LDR | LDUR, ..) => return self.transfer(true, &[first], second, size(first)),
            (STR | STUR | STLR, ..) => return self.transfer(false, &[first], second, size(first)),
            (STRW, ..) => return self.transfer(false, &[first], second, 4),
            (STRH | STURH, ..) => return self.transfer(false, &[first], second, 2),
            (STRB | STURB, ..) => return self.transfer(false, &[first], second, 1),
            (LDP, ..) => return self.transfer(true, &[first, second], third, size(first)),
            (STP, ..) => return self.transfer(false, &[first, second], third, size(first)),
            (CCMP | CCMN | FCMP | FCMPE, ..) => return Vec::new(),
            (ADD, ..) if self.relocated.is_some() => Operand::Address(self.relocated.unwrap().clone()),
            (opcode @ (ADD | SUB), Operand::Register(base), _) => {
                let sign = if opcode == ADD { 1 } else { -1 };
                immediate(third)
                    .map_or(Operand::Unknown, |it| Operand::Address(Address::Based(base, sign * it)))
            }
            (ORR, _, a64::Operand::RegShift(_, 0, size, number)) if is_zero => {
                whole(a64::Operand::Register(size, number))
            }
            (FMOV, source, _) => source,
            _ => Operand::Unknown,
        };
        vec![(written(first), source)]
    }

    /// A load or store of one or two registers, with any write-back.
    fn transfer(
        &self,
        is_load: bool,
        registers: &[a64::Operand],
        place: a64::Operand,
        size: i64,
    ) -> Vec<(Operand, Operand)> {
        let based = |base: u16, offset: i32| Address::Based(base as u8, offset.into());
        let (address, write_back) = match (self.relocated, place) {
            (Some(address), _) => (address.clone(), None),
            (_, a64::Operand::RegPreIndex(base, offset, writes)) => {
                (based(base, offset), writes.then_some((base, offset)))
            }
            (_, a64::Operand::RegPostIndex(base, offset)) => (based(base, 0), Some((base, offset))),
            _ => (Address::Unknown, None),
        };
        let mut moves = vec![(Operand::Register(SCRATCH), Operand::Address(address))];
        for (position, &register) in (0..).zip(registers) {
            let memory = Operand::Memory(Address::Based(SCRATCH, position * size), size);
            moves.push(if is_load { (written(register), memory) } else { (memory, whole(register)) });
        }
        let update = |(base, offset)| (Operand::Register(base as u8), Operand::Address(based(base, offset)));
        moves.extend(write_back.map(update));
        moves
    }
}

fn immediate(operand: a64::Operand) -> Option<i64> {
    match operand {
        a64::Operand::Immediate(value) => Some(value.into()),
        a64::Operand::ImmShift(value, shift) => Some(i64::from(value) << shift),
        _ => None,
    }
}

fn size(register: a64::Operand) -> i64 {
    match register {
        a64::Operand::Register(SizeCode::X, _) | a64::Operand::RegisterOrSP(SizeCode::X, _) => 8,
        a64::Operand::SIMDRegister(SIMDSizeCode::D, _) => 8,
        a64::Operand::SIMDRegister(SIMDSizeCode::Q, _) => 16,
        _ => 4,
    }
}

/// The register that a write to `operand` changes, whatever its size.
fn written(operand: a64::Operand) -> Operand {
    use a64::Operand::*;
    match operand {
        Register(_, 31) => Operand::Unknown,
        Register(_, number) | RegisterOrSP(_, number) => Operand::Register(number as u8),
        SIMDRegister(_, number)
        | SIMDRegisterElements(_, number, _)
        | SIMDRegisterElementsLane(_, number, ..) => Operand::Register(FIRST_VECTOR + number as u8),
        _ => Operand::Unknown,
    }
}

/// The register, if `operand` names its low 64 bits exactly.
fn whole(operand: a64::Operand) -> Operand {
    if size(operand) == 8 { written(operand) } else { Operand::Unknown }
}
