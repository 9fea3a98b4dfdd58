//! Emission: branches, switches and calls, and the way to all the rest.

mod forms;
mod frame;
mod guest;
mod moves;
mod pairs;
mod pool;
mod spans;
mod thread;

use std::sync::atomic::Ordering;

use springtail_codegen::{
    CallSite, CaseTest, Emit, GuestStep, Label, Operands, Patch, Place, Reg, RelocationKind, Rep, Source,
};
use springtail_ir::CallConv;

pub use pool::Pool;
pub use spans::Span;

use crate::encode::{Flags, opposite};
use crate::form::Form;
use crate::registers::{CALLEE, FP, SCRATCH};
use crate::{Arm64, immediate};

pub type Code = springtail_codegen::Code<Span>;

/// The lowest offset at which a pair can be stored.
const LOWEST_PAIR: i32 = -512;

impl Emit for Arm64 {
    type Span = Span;

    fn prologue(&mut self, code: &mut Code) {
        frame::build(code);
    }

    #[inline]
    fn form(&mut self, code: &mut Code, form: Form, operands: Operands) {
        forms::emit(code, form, operands, &self.thread_access);
    }

    #[inline]
    fn branch(&mut self, code: &mut Code, form: Form, mut operands: Operands, when: bool, label: Label) {
        let Form::Single(template) = form else { unreachable!("a branch is one instruction") };
        let word = template.fill(&mut operands);
        code.span(Span::Branch(if when { word } else { opposite(word) }), label);
    }

    #[inline]
    fn jump(&mut self, code: &mut Code, label: Label) {
        code.span(Span::Jump, label);
    }

    fn guard(&mut self, code: &mut Code, site: Label) {
        code.bind(site);
        asm!(code; nop);
    }

    fn guard_jump(&self, distance: i32) -> Option<Patch> {
        spans::jump(distance).map(|jump| Patch::new(jump.to_le_bytes()))
    }

    #[inline]
    fn mov(&mut self, code: &mut Code, rep: Rep, to: Place, from: Source) {
        moves::mov(code, &mut self.pool, rep, to, from);
    }

    fn swap(&mut self, code: &mut Code, first: Reg, second: Reg) {
        moves::swap(code, first, second);
    }

    fn case(&mut self, code: &mut Code, rep: Rep, registers: [Reg; 3], test: CaseTest, label: Label) {
        let subject = registers[0].number();
        let (number, flags) = match test {
            CaseTest::Equal(0) => return code.span(Span::Branch(word!(rep => cbz W(subject), 0)), label),
            CaseTest::Equal(number) => (number, Flags::EQ),
            CaseTest::Below(number) => (number, Flags::LT),
        };
        immediate::compare(code, rep, subject, number);
        code.span(Span::Branch(flags.branch()), label);
    }

    fn jump_table(
        &mut self,
        code: &mut Code,
        rep: Rep,
        registers: [Reg; 3],
        lowest: i64,
        table: &[Label],
        outside: Label,
    ) {
        let [mut index, entry, start] = registers.map(Reg::number);
        if lowest != 0 {
            immediate::add(code, rep, entry, index, lowest.wrapping_neg());
            index = entry;
        }
        immediate::compare(code, rep, index, table.len() as i64);
        code.span(Span::Branch(Flags::HS.branch()), outside);
        let table = self.pool.table(code, table);
        code.span(Span::Address(start), table);
        asm!(code
            ; ldrsw X(entry), [XSP(start), X(index), lsl 2]
            ; add X(start), X(start), X(entry)
            ; br X(start)
        );
    }

    fn record_exit(&mut self, code: &mut Code, offset: i32, temporary: Reg, label: Label) {
        code.span(Span::Address(temporary.number()), label);
        if offset >= LOWEST_PAIR {
            return asm!(code; stp x29, X(temporary.number()), [x29, offset]);
        }
        for (reg, offset) in [(Reg::int(FP), offset), (temporary, offset + 8)] {
            self.mov(code, Rep::I64, Place::Frame(offset), Source::Place(Place::Reg(reg)));
        }
    }

    fn call(&mut self, code: &mut Code, site: &CallSite, returned: Label) {
        if let Some(stub) = site.stub(self.machine.word).filter(|_| code.frame.is_guest) {
            guest::call_through(code, stub, site);
            return code.bind(returned);
        }
        match self.aim(code, site) {
            Some(address) => asm!(code; blr X(address)),
            None => asm!(code; bl 0),
        }
        code.bind(returned);
        frame::move_stack(code, -(site.popped_bytes as i32));
    }

    fn tail_call(&mut self, code: &mut Code, site: &CallSite) {
        frame::leave(code, Some(site), |code| match self.aim(code, site) {
            Some(address) => asm!(code; br X(address)),
            None => asm!(code; b 0),
        });
    }

    fn ret(&mut self, code: &mut Code, _: CallConv, _: Option<Rep>) {
        frame::leave(code, None, |code| asm!(code; ret));
    }

    fn guest(&mut self, code: &mut Code, step: GuestStep) {
        guest::step(code, step);
    }

    fn trap(&mut self, code: &mut Code) {
        asm!(code; udf 0);
    }

    fn data(&mut self, code: &mut Code) {
        self.pool.drain(code);
    }
}

impl Arm64 {
    /// Gives the register that holds the callee's address, or else relocates the next instruction.
    fn aim(&self, code: &mut Code, site: &CallSite) -> Option<u8> {
        let Some(symbol) = site.target else { return Some(CALLEE) };
        if symbol.through_got || self.has_long_calls.load(Ordering::Relaxed) {
            moves::symbol_address(code, SCRATCH, symbol);
            return Some(SCRATCH);
        }
        code.relocate(RelocationKind::Branch26, symbol.target, 0);
        None
    }
}
