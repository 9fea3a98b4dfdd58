//! Encodes forms, moves, frames and switches.

mod atomic;
mod float;
mod frame;
mod guest;
mod integer;
mod moves;
mod switch;
mod test;
mod thread;

use dynasm::dynasm;
use springtail_codegen::{
    CallSite, CaseTest, Code, Emit, GuestStep, Label, Machine, Operands, Patch, Place, Reg, RelocationKind,
    Rep, Select, Source,
};
use springtail_ir::{CallConv, WordSize};

use crate::X86;
use crate::encode::{Displacement, Encode, Mem, Rm, Span};
use crate::form::{Address, Base, Form, Input};
use crate::machine::{RBP, RSP};
use crate::opcodes::{self, Cc, Size};

/// How many of the latest constants a new one is compared with.
const RECENT_CONSTANTS: usize = 32;

/// The no-op that is as long as a `jmp` with a 32-bit distance.
const GUARD: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x00];

/// What goes after a function's instructions.
#[derive(Debug, Default)]
pub struct Pool {
    constants: Vec<(u64, Label)>,
    /// Each table's label, the label that its entries count from, and how many entries it has.
    tables: Vec<(Label, Label, usize)>,
    entries: Vec<Label>,
}

/// The buffer, with the emitter's routines as its methods.
struct Assembler<'a> {
    code: &'a mut Code<Span>,
    pool: &'a mut Pool,
    machine: &'static Machine,
    has_avx: bool,
}

impl X86 {
    #[inline]
    fn on<'a>(&'a mut self, code: &'a mut Code<Span>) -> Assembler<'a> {
        Assembler { code, machine: self.machine(), has_avx: self.features.avx, pool: &mut self.pool }
    }
}

impl Emit for X86 {
    type Span = Span;

    fn prologue(&mut self, code: &mut Code<Span>) {
        self.on(code).prologue();
    }

    fn form(&mut self, code: &mut Code<Span>, form: Form, mut operands: Operands) {
        let (mut assembler, operands) = (self.on(code), &mut operands);
        match form {
            Form::Binary { op, rep, right } => assembler.binary(op, rep, right, operands),
            Form::MultiplyBy { size, left, factor } => {
                let (result, left) = (operands.reg(), assembler.rm(left, operands));
                code.imul_immediate(size, result, left, factor);
            }
            Form::Lea { size, address } => {
                let (result, address) = (operands.reg(), assembler.mem(address, operands));
                code.op(size, opcodes::LEA, result, address);
            }
            Form::Shift { op, size, count, is_bmi } => assembler.shift(op, size, count, is_bmi, operands),
            Form::WideMultiply { op, size } => {
                let [_, _, factor] = std::array::from_fn(|_| operands.place());
                code.unary(size, op, rm_of(factor));
            }
            Form::Divide { size, is_signed, is_remainder, may_be_zero, may_be_minus_one } => {
                let [_, _, divisor] = std::array::from_fn(|_| operands.reg());
                assembler.divide(size, divisor, is_signed, is_remainder, [may_be_zero, may_be_minus_one]);
            }
            Form::InPlace { op, size } => {
                let result = assembler.result_from_input(size, operands);
                code.unary(size, op, result);
            }
            Form::ByteSwap { size } => {
                let result = assembler.result_from_input(size, operands);
                code.short(size, &[0x0f, 0xc8], result);
            }
            Form::Unary { opcode, size, input } => {
                let (result, input) = (operands.reg(), assembler.rm(input, operands));
                code.op(size, opcode, result, input);
            }
            Form::ScanBits { size, is_leading } => {
                assembler.scan_bits(size, is_leading, operands.reg(), operands.reg())
            }
            Form::Load { rep, narrow, input } => {
                let (result, input) = (operands.reg(), assembler.rm(input, operands));
                assembler.load_extended(rep, narrow, result, input);
            }
            Form::Store { rep, size, address, value } => {
                assembler.store_form(rep, size, address, value, operands)
            }
            Form::Update { op, size, address, value } => assembler.update(op, size, address, value, operands),
            Form::Branch(_) => unreachable!("a branch is emitted with its label"),
            Form::Set(test) => assembler.set(test, operands),
            Form::Select { rep, test } => assembler.select(rep, test, operands),
            Form::Sign { rep, is_negation } => {
                assembler.sign(rep, is_negation, operands.reg(), operands.reg())
            }
            Form::FloatUnary { opcode, mode } => {
                assembler.float_unary(opcode, mode, operands.reg(), operands.reg())
            }
            Form::BitsOfFloat { size } => {
                let (result, value) = (operands.reg(), operands.reg());
                code.op(size, opcodes::MOVD_OUT, value, result);
            }
            Form::IntToFloat { to, from, is_signed } => assembler.int_to_float(to, from, is_signed, operands),
            Form::FloatToInt { to, from, is_signed: true } => {
                assembler.float_to_signed(to, from, operands.reg(), operands.reg());
            }
            Form::FloatToInt { to, from, is_signed: false } => {
                assembler.float_to_unsigned(to, from, operands.reg(), operands.reg());
            }
            Form::Exchange { size, address } => assembler.exchange(size, address, operands),
            Form::FetchAdd { size, address, is_subtraction } => {
                assembler.fetch_add(size, address, is_subtraction, operands)
            }
            Form::FetchUpdate { op, size, address } => assembler.fetch_update(op, size, address, operands),
            Form::CompareExchange { size, address } => assembler.compare_exchange(size, address, operands),
            Form::CompareExchangePair { address } => assembler.compare_exchange_pair(address, operands),
            Form::Fence => dynasm!(code ; .arch x64 ; mfence),
            Form::ThreadAddress(symbol) => {
                let access = self.thread_access;
                self.on(code).thread_address(access, symbol, operands)
            }
        }
    }

    fn branch(
        &mut self,
        code: &mut Code<Span>,
        form: Form,
        mut operands: Operands,
        when: bool,
        label: Label,
    ) {
        let Form::Branch(test) = form else { unreachable!("{form:?} is not a branch") };
        self.on(code).branch(test, &mut operands, when, label);
    }

    #[inline]
    fn jump(&mut self, code: &mut Code<Span>, label: Label) {
        code.span(Span::Jump, label);
    }

    fn guard(&mut self, code: &mut Code<Span>, site: Label) {
        code.prefix_patch(GUARD.len() as u8);
        code.bind(site);
        code.extend(&GUARD);
    }

    fn guard_jump(&self, distance: i32) -> Option<Patch> {
        let [a, b, c, d] = (distance - GUARD.len() as i32).to_le_bytes();
        Some(Patch::new([0xe9, a, b, c, d]))
    }

    #[inline]
    fn mov(&mut self, code: &mut Code<Span>, rep: Rep, to: Place, from: Source) {
        self.on(code).mov(rep, to, from);
    }

    fn swap(&mut self, code: &mut Code<Span>, first: Reg, second: Reg) {
        let size = self.on(code).word();
        match (first.number(), second.number()) {
            (0, _) => code.short(size, &[0x90], second),
            (_, 0) => code.short(size, &[0x90], first),
            _ => code.op(size, opcodes::XCHG, first, second),
        }
    }

    fn case(&mut self, code: &mut Code<Span>, rep: Rep, registers: [Reg; 3], test: CaseTest, label: Label) {
        self.on(code).case(Size::of(rep), registers, test, label);
    }

    fn jump_table(
        &mut self,
        code: &mut Code<Span>,
        rep: Rep,
        registers: [Reg; 3],
        lowest: i64,
        table: &[Label],
        outside: Label,
    ) {
        self.on(code).jump_table(Size::of(rep), registers, lowest, table, outside);
    }

    fn record_exit(&mut self, code: &mut Code<Span>, offset: i32, temporary: Reg, label: Label) {
        let mut assembler = self.on(code);
        let size = assembler.word();
        assembler.label_address(temporary, label);
        code.op(size, opcodes::STORE, RBP, Mem::at(RBP, offset));
        code.op(size, opcodes::STORE, temporary, Mem::at(RBP, offset + i32::from(size.bits() / 8)));
    }

    fn call(&mut self, code: &mut Code<Span>, site: &CallSite, returned: Label) {
        self.on(code).call(site, returned);
    }

    fn tail_call(&mut self, code: &mut Code<Span>, site: &CallSite) {
        self.on(code).tail_call(site);
    }

    fn ret(&mut self, code: &mut Code<Span>, conv: CallConv, result: Option<Rep>) {
        self.on(code).ret(conv, result);
    }

    fn guest(&mut self, code: &mut Code<Span>, step: GuestStep) {
        self.on(code).guest_step(step);
    }

    fn trap(&mut self, code: &mut Code<Span>) {
        dynasm!(code ; .arch x64 ; ud2);
    }

    fn data(&mut self, code: &mut Code<Span>) {
        for (bits, label) in self.pool.constants.drain(..) {
            code.bind(label);
            code.extend(&bits.to_le_bytes());
        }
        let mut entries = self.pool.entries.drain(..);
        for (label, anchor, length) in self.pool.tables.drain(..) {
            code.bind(label);
            entries
                .by_ref()
                .take(length)
                .for_each(|entry| code.anchored_span(Span::FromAnchor, entry, anchor));
        }
    }
}

#[inline]
fn rm_of(place: Place) -> Rm {
    match place {
        Place::Reg(reg) => reg.into(),
        _ => mem_of(place, 0).into(),
    }
}

/// The memory `offset` bytes into a place.
#[inline]
fn mem_of(place: Place, offset: i32) -> Mem {
    match place {
        Place::Frame(start) => Mem::at(RBP, start.wrapping_add(offset)),
        Place::Outgoing(start) => Mem::at(RSP, start.wrapping_add(offset)),
        Place::Reg(_) => unreachable!("a register is not memory"),
    }
}

impl Assembler<'_> {
    #[inline]
    fn is_64(&self) -> bool {
        self.machine.word == WordSize::Bits64
    }

    #[inline]
    fn word(&self) -> Size {
        Size::of_bytes(self.machine.word.bytes())
    }

    fn word_rep(&self) -> Rep {
        if self.is_64() { Rep::I64 } else { Rep::I32 }
    }

    #[inline]
    fn mem(&self, address: Address, operands: &mut Operands) -> Mem {
        let Address { base, shift, offset, may_fault } = address;
        let mem = match base {
            Base::Operand => Mem::at(operands.reg(), offset),
            Base::Slot(slot) => mem_of(self.code.frame.slot(slot), offset),
            Base::Symbol(symbol) => {
                Mem::relative(Displacement::Symbol(RelocationKind::Relative32, symbol, offset))
            }
        };
        Mem { index: shift.map(|shift| (operands.reg(), shift)), may_fault, ..mem }
    }

    #[inline]
    fn rm(&mut self, input: Input, operands: &mut Operands) -> Rm {
        match input {
            Input::Operand => rm_of(operands.place()),
            Input::Memory(address) => self.mem(address, operands).into(),
            Input::Pooled(bits) => self.pooled(bits).into(),
            Input::Immediate(_) => unreachable!("an immediate is no r/m operand"),
        }
    }

    fn pooled(&mut self, bits: u64) -> Mem {
        let known = self.pool.constants.iter().rev().take(RECENT_CONSTANTS).find(|entry| entry.0 == bits);
        let label = known.map(|entry| entry.1).unwrap_or_else(|| {
            let label = self.code.label();
            self.pool.constants.push((bits, label));
            label
        });
        Mem::relative(Displacement::Label(label))
    }

    #[inline]
    fn jump_if(&mut self, cc: Cc, label: Label) {
        self.code.span(Span::JumpIf(cc), label);
    }

    /// Emits code that is jumped over if `cc` holds.
    fn unless(&mut self, cc: Cc, emit: impl FnOnce(&mut Self)) {
        let after = self.code.label();
        self.jump_if(cc, after);
        emit(self);
        self.code.bind(after);
    }

    /// Emits code that runs if `cc` holds, and code that runs if it does not.
    fn either(&mut self, cc: Cc, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        let after = self.code.label();
        self.unless(cc.is(false), |assembler| {
            then(assembler);
            assembler.code.span(Span::Jump, after);
        });
        otherwise(self);
        self.code.bind(after);
    }
}
