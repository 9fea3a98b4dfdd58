//! Runs a function on symbols instead of numbers, down every path, to see what it leaves behind.
//!
//! It follows whole words through registers and the stack. It assumes that a store to an unknown address
//! misses the frame, and that a call keeps the C convention, or in guest code just the context.

use std::collections::{BTreeMap, HashSet};

use springtail_testkit::tools::{Machine, Platform};

use super::{Address, Code, FIRST_VECTOR, Flow, Operand, Register};

/// What a register or a word of the stack holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Word {
    /// What the register held on entry.
    Entry(Register),
    ReturnAddress,
    /// The stack pointer on entry, plus some bytes.
    Stack(i64),
    /// The address of a symbol.
    Symbol(String),
    /// The address of a symbol's entry in the global offset table.
    Got(String),
    /// The first word of a datum.
    Content(String),
    /// An address at some distance from what a register held on entry.
    Inside(Register),
    /// The word at such an address.
    Field(Register),
    Unknown,
}

/// A place where control leaves the function, with the caller's registers and return address restored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    /// The offset of the instruction.
    pub offset: usize,
    /// Where it goes.
    pub to: Word,
    /// How far up the stack pointer has moved since the entry, a return address aside.
    pub popped: i64,
}

/// The facts of a platform's C convention.
struct Convention {
    word: i64,
    stack: Register,
    /// Where a call leaves its return address, if not on the stack.
    link: Option<Register>,
    preserved: Vec<Register>,
    /// In guest code, where the context is.
    context: Option<Register>,
}

impl Convention {
    /// Guest code keeps only the frame-pointer register, which holds the context.
    fn of_guest(platform: Platform) -> Convention {
        let context = if platform.machine == Machine::Aarch64 { 29 } else { 5 };
        Convention { preserved: vec![context], context: Some(context), ..Convention::of(platform) }
    }

    fn of(platform: Platform) -> Convention {
        match platform.machine {
            Machine::X86_64 if platform.is_windows() => {
                let preserved =
                    [3, 5, 6, 7, 12, 13, 14, 15].into_iter().chain(FIRST_VECTOR + 6..FIRST_VECTOR + 16);
                Convention { word: 8, stack: 4, link: None, preserved: preserved.collect(), context: None }
            }
            Machine::X86_64 => Convention {
                word: 8,
                stack: 4,
                link: None,
                preserved: vec![3, 5, 12, 13, 14, 15],
                context: None,
            },
            Machine::I686 => {
                Convention { word: 4, stack: 4, link: None, preserved: vec![3, 5, 6, 7], context: None }
            }
            Machine::Aarch64 => {
                let preserved = (18..=29).chain(FIRST_VECTOR + 8..FIRST_VECTOR + 16).collect();
                Convention { word: 8, stack: 31, link: Some(30), preserved, context: None }
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct State {
    /// Those that are missing are unknown, and so with the stack.
    registers: BTreeMap<Register, Word>,
    stack: BTreeMap<i64, Word>,
}

/// Every exit of a function without jump tables, or the first thing wrong with one.
pub fn exits(platform: impl Into<Platform>, code: &Code) -> Result<Vec<Exit>, String> {
    follow_paths(Convention::of(platform.into()), code)
}

/// The same for a `guest` function that may call nothing but the runtime's stubs.
pub fn guest_exits(platform: Platform, code: &Code) -> Result<Vec<Exit>, String> {
    follow_paths(Convention::of_guest(platform), code)
}

fn follow_paths(convention: Convention, code: &Code) -> Result<Vec<Exit>, String> {
    let mut state = State::default();
    state.registers.extend(convention.preserved.iter().map(|&register| (register, Word::Entry(register))));
    state.registers.insert(convention.stack, Word::Stack(0));
    state.write(&convention, &return_address(&convention), Word::ReturnAddress);

    let (mut exits, mut seen, mut paths) = (Vec::new(), HashSet::new(), vec![(0, state)]);
    while let Some((index, mut state)) = paths.pop() {
        let instruction = code.0.get(index).ok_or("control runs off the end")?;
        let at = |fault: String| format!("at {:#x}, {fault}", instruction.offset);
        let mut follow = |offset, state: &State| {
            let index = code.index_of(offset).ok_or_else(|| at("the jump lands on no instruction".into()))?;
            if seen.insert((index, state.clone())) {
                paths.push((index, state.clone()));
            }
            Ok::<_, String>(())
        };
        for (to, from) in &instruction.moves {
            state.write(&convention, to, state.read(&convention, from));
        }
        let (to, extra) = match &instruction.flow {
            Flow::Trap => continue,
            Flow::Jump(Operand::Code(offset)) => {
                follow(*offset, &state)?;
                continue;
            }
            Flow::Jump(target) => (state.read(&convention, target), 0),
            Flow::Return(popped) => (Word::ReturnAddress, *popped),
            flow => {
                match flow {
                    Flow::Branch(Operand::Code(offset)) => follow(*offset, &state)?,
                    Flow::Branch(_) => return Err(at("a conditional jump leaves the function".into())),
                    Flow::Call(target) => state.call(&convention, target).map_err(at)?,
                    _ => {}
                }
                paths.push((index + 1, state));
                continue;
            }
        };
        let exit =
            Exit { offset: instruction.offset, to, popped: state.leave(&convention).map_err(at)? + extra };
        if !exits.contains(&exit) {
            exits.push(exit);
        }
    }
    Ok(exits)
}

fn return_address(convention: &Convention) -> Operand {
    let top = Operand::Memory(Address::Based(convention.stack, 0), convention.word);
    convention.link.map_or(top, Operand::Register)
}

impl State {
    fn register(&self, register: Register) -> Word {
        self.registers.get(&register).cloned().unwrap_or(Word::Unknown)
    }

    fn address(&self, address: &Address) -> Word {
        match address {
            Address::Based(base, 0) => self.register(*base),
            Address::Based(base, offset) => match self.register(*base) {
                Word::Stack(at) => Word::Stack(at + offset),
                Word::Entry(register) => Word::Inside(register),
                _ => Word::Unknown,
            },
            Address::Symbol(name) => Word::Symbol(name.clone()),
            Address::Got(name) => Word::Got(name.clone()),
            Address::Unknown => Word::Unknown,
        }
    }

    fn read(&self, convention: &Convention, operand: &Operand) -> Word {
        match operand {
            Operand::Register(register) => self.register(*register),
            Operand::Address(address) => self.address(address),
            Operand::Memory(address, size) if *size == convention.word => match self.address(address) {
                Word::Stack(at) => self.stack.get(&at).cloned().unwrap_or(Word::Unknown),
                Word::Got(name) => Word::Symbol(name),
                Word::Symbol(name) => Word::Content(name),
                Word::Inside(register) => Word::Field(register),
                _ => Word::Unknown,
            },
            _ => Word::Unknown,
        }
    }

    fn write(&mut self, convention: &Convention, operand: &Operand, word: Word) {
        match *operand {
            Operand::Register(register) if word == Word::Unknown => _ = self.registers.remove(&register),
            Operand::Register(register) => _ = self.registers.insert(register, word),
            Operand::Memory(ref address, size) => {
                let Word::Stack(start) = self.address(address) else { return };
                self.stack.retain(|&at, _| at + convention.word <= start || start + size <= at);
                if size == convention.word && word != Word::Unknown {
                    self.stack.insert(start, word);
                }
            }
            _ => {}
        }
        // A signal handler may overwrite whatever lies below the stack pointer.
        if let (Word::Stack(top), true) =
            (self.register(convention.stack), *operand == Operand::Register(convention.stack))
        {
            self.stack.retain(|&at, _| at >= top);
        }
    }

    fn stack_pointer(&self, convention: &Convention) -> Result<i64, String> {
        match self.register(convention.stack) {
            Word::Stack(top) => Ok(top),
            other => Err(format!("the stack pointer holds {other:?}")),
        }
    }

    fn call(&mut self, convention: &Convention, target: &Operand) -> Result<(), String> {
        let target = self.read(convention, target);
        if convention.context.is_some_and(|context| target != Word::Field(context)) {
            return Err(format!("a call goes to {target:?}, and not through the context"));
        }
        let top = self.stack_pointer(convention)?;
        self.stack.retain(|&at, _| at >= top);
        self.registers
            .retain(|register, _| *register == convention.stack || convention.preserved.contains(register));
        Ok(())
    }

    /// Checks that all is as a callee or the caller expects it, and gives the stack pointer.
    fn leave(&self, convention: &Convention) -> Result<i64, String> {
        let link = self.read(convention, &return_address(convention));
        if link != Word::ReturnAddress {
            return Err(format!("the return address is {link:?}"));
        }
        match convention.preserved.iter().find(|&&register| self.register(register) != Word::Entry(register))
        {
            Some(&register) => Err(format!("register {register} holds {:?}", self.register(register))),
            None => self.stack_pointer(convention),
        }
    }
}

/// The checker itself, on code assembled by hand.
#[test]
fn a_frame_that_is_left_behind_is_noticed() {
    let check =
        |machine, bytes: &[u8]| exits(machine, &Code::decode(machine, bytes, &BTreeMap::new()).unwrap());
    let popped = |machine, bytes: &[u8]| check(machine, bytes).unwrap()[0].popped;
    let fault = |machine, bytes: &[u8]| check(machine, bytes).unwrap_err();
    for machine in [Machine::X86_64, Machine::I686] {
        let (push, spoil, pop, jump) = (&[0x53][..], &[0x31, 0xdb][..], &[0x5b][..], &[0xff, 0xe0][..]);
        assert_eq!(popped(machine, &[push, spoil, pop, jump].concat()), 0);
        assert_eq!(popped(machine, &[0xc2, 32, 0]), 32);
        assert_eq!(fault(machine, &[push, jump].concat()), "at 0x1, the return address is Entry(3)");
        assert_eq!(fault(machine, &[spoil, jump].concat()), "at 0x2, register 3 holds Unknown");
    }
    // stp x29, x30, [sp, #-16]!; blr x0; ldp x29, x30, [sp], #16; mov x19, x0; add sp, sp, #32; br x16
    let [push, call, pop, spoil, drop, jump] =
        [0xa9bf7bfd, 0xd63f0000, 0xa8c17bfd, 0xaa0003f3, 0x910083ff, 0xd61f0200].map(u32::to_le_bytes);
    let machine = Machine::Aarch64;
    assert_eq!(popped(machine, &[push, call, pop, drop, jump].concat()), 32);
    assert_eq!(popped(machine, &[push, jump].concat()), -16);
    assert_eq!(fault(machine, &[call, jump].concat()), "at 0x4, the return address is Unknown");
    assert_eq!(fault(machine, &[spoil, jump].concat()), "at 0x4, register 19 holds Unknown");
}
