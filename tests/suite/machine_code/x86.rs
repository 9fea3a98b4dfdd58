//! x86-64 and x86-32, through iced-x86.

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};

use super::{Address, Decoded, FIRST_VECTOR, Flow, Instruction, Operand, Register, Relocations, SCRATCH};

const STACK: Register = 4;
const FRAME: Register = 5;

pub fn decode(bits: u32, bytes: &[u8], relocations: &Relocations) -> Result<Vec<Instruction>, String> {
    let mut factory = InstructionInfoFactory::new();
    let translate = |decoded: iced_x86::Instruction| {
        let offset = decoded.ip() as usize;
        if decoded.is_invalid() || decoded.is_privileged() {
            return Err(format!("{:02x?} at {offset:#x} is illegal", &bytes[offset..offset + decoded.len()]));
        }
        let relocated = relocations.range(offset..offset + decoded.len()).next().map(|entry| entry.1);
        let view = View { decoded: &decoded, word: i64::from(bits / 8), relocated };
        Ok(Instruction {
            offset,
            moves: view.moves().unwrap_or_else(|| view.clobbers(&mut factory)),
            flow: view.flow(),
            is_addition: matches!(decoded.mnemonic(), Mnemonic::Add | Mnemonic::Lea),
            decoded: Decoded::X86(decoded),
        })
    };
    Decoder::new(bits, bytes, DecoderOptions::NONE).into_iter().map(translate).collect()
}

struct View<'a> {
    decoded: &'a iced_x86::Instruction,
    word: i64,
    relocated: Option<&'a Address>,
}

impl View<'_> {
    /// Whether this is the call to the next instruction by which x86-32 finds where it is.
    fn reads_program_counter(&self) -> bool {
        let decoded = self.decoded;
        decoded.is_call_near()
            && self.relocated.is_none()
            && decoded.near_branch_target() == decoded.next_ip()
    }

    fn flow(&self) -> Flow {
        match self.decoded.flow_control() {
            _ if self.reads_program_counter() => Flow::Next,
            FlowControl::Next => Flow::Next,
            FlowControl::ConditionalBranch => Flow::Branch(self.operand(0)),
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => Flow::Jump(self.operand(0)),
            FlowControl::Call | FlowControl::IndirectCall => Flow::Call(self.operand(0)),
            FlowControl::Return => {
                Flow::Return(i64::from(self.decoded.stack_pointer_increment()) - self.word)
            }
            _ => Flow::Trap,
        }
    }

    /// The moves of the instructions that carry whole words.
    fn moves(&self) -> Option<Vec<(Operand, Operand)>> {
        let (word, scratch) = (self.word, Operand::Register(SCRATCH));
        let top = |offset| Operand::Memory(Address::Based(STACK, offset), word);
        let set = |to, from, offset| (Operand::Register(to), Operand::Address(Address::Based(from, offset)));
        let push = |source| vec![(top(-word), source), set(STACK, STACK, -word)];
        let pop = |to| vec![(scratch.clone(), top(0)), set(STACK, STACK, word), (to, scratch.clone())];
        if self.decoded.mnemonic() == Mnemonic::Leave {
            return Some([vec![set(STACK, FRAME, 0)], pop(Operand::Register(FRAME))].concat());
        }
        let (first, second) = (self.operand(0), self.operand(1));
        Some(match (self.decoded.mnemonic(), &first) {
            _ if self.reads_program_counter() => push(Operand::Unknown),
            (Mnemonic::Call | Mnemonic::Ret, _) => Vec::new(),
            (Mnemonic::Push, _) => push(first),
            (_, Operand::Unknown) => return None,
            (Mnemonic::Pop, _) => pop(first),
            (Mnemonic::Mov, Operand::Register(_))
                if second == Operand::Unknown && self.relocated.is_some() =>
            {
                vec![(first, Operand::Address(self.address()))]
            }
            (Mnemonic::Mov, _) => vec![(first, second)],
            (Mnemonic::Movss, _) if word == 4 => vec![(first, second)],
            (Mnemonic::Movsd, _) if word == 8 => vec![(first, second)],
            (Mnemonic::Movups, _) => {
                let lowest = |operand: &Operand| match operand {
                    Operand::Memory(address, _) => Operand::Memory(address.clone(), word),
                    register => register.clone(),
                };
                vec![(first.clone(), Operand::Unknown), (lowest(&first), lowest(&second))]
            }
            (Mnemonic::Lea, _) => vec![(first, Operand::Address(self.address()))],
            (Mnemonic::Xchg, _) => {
                vec![(scratch.clone(), first.clone()), (first, second.clone()), (second, scratch.clone())]
            }
            (Mnemonic::Add, Operand::Register(_)) if self.relocated.is_some() => {
                vec![(first, Operand::Address(self.address()))]
            }
            (Mnemonic::Add, &Operand::Register(to)) => vec![set(to, to, self.immediate()?)],
            (Mnemonic::Sub, &Operand::Register(to)) => vec![set(to, to, -self.immediate()?)],
            _ => return None,
        })
    }

    /// Everything that the decoder says is written.
    fn clobbers(&self, factory: &mut InstructionInfoFactory) -> Vec<(Operand, Operand)> {
        let info = factory.info(self.decoded);
        let writes = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
        let memory = info.used_memory().iter().filter(|used| writes(used.access()));
        let memory = memory.map(|used| Operand::Memory(self.address(), used.memory_size().size() as i64));
        let registers = info.used_registers().iter().filter(|used| writes(used.access()));
        let registers = registers.filter_map(|used| number(used.register())).map(Operand::Register);
        memory.chain(registers).map(|place| (place, Operand::Unknown)).collect()
    }

    fn immediate(&self) -> Option<i64> {
        Some(i64::from(self.decoded.try_immediate(1).ok()? as i32))
    }

    fn operand(&self, position: u32) -> Operand {
        match self.decoded.op_kind(position) {
            OpKind::Register => {
                self.register(self.decoded.op_register(position)).map_or(Operand::Unknown, Operand::Register)
            }
            OpKind::Memory => Operand::Memory(self.address(), self.decoded.memory_size().size() as i64),
            OpKind::NearBranch32 | OpKind::NearBranch64 => match self.relocated {
                Some(address) => Operand::Address(address.clone()),
                None => Operand::Code(i64::from(self.decoded.near_branch_target() as i32)),
            },
            _ => Operand::Unknown,
        }
    }

    /// A general register of the word's size, or a vector register, which stands for its lowest word.
    fn register(&self, register: iced_x86::Register) -> Option<Register> {
        number(register).filter(|_| register.size() as i64 >= self.word)
    }

    fn address(&self) -> Address {
        let is_indexed = self.decoded.memory_index() != iced_x86::Register::None;
        match (self.relocated, self.register(self.decoded.memory_base())) {
            (Some(address), _) => address.clone(),
            (None, Some(base)) if !is_indexed => {
                Address::Based(base, i64::from(self.decoded.memory_displacement32() as i32))
            }
            _ => Address::Unknown,
        }
    }
}

/// The register that this is, or is a part of.
fn number(register: iced_x86::Register) -> Option<Register> {
    let number = register.full_register().number() as u8;
    if register.is_vector_register() {
        Some(FIRST_VECTOR + number)
    } else {
        register.is_gpr().then_some(number)
    }
}
