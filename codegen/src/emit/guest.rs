//! Emits what `guest` functions add: the stack check, polls, and calls of the runtime's stubs.
//!
//! Each test is a compare and a branch that is not taken. Its *detour*, after the function's last block,
//! calls a stub and jumps back.

use springtail_abi::context::{Field, SMALL_FRAME, UNCHECKED_FRAME};
use springtail_ir::{Block, CallConv, TrapCode, Value};

use super::safepoints::Site;
use super::{Emit, GuestStep, Label, Operands, Pass, Place, Source};
use crate::select::NodeKind;
use crate::{RegClass, Rep};

/// The way out of line to a stub, and back.
#[derive(Clone, Copy, Debug)]
pub(super) struct Detour {
    start: Label,
    back: Label,
    stub: Field,
    site: Site,
    inst: Value,
}

impl<T: Emit> Pass<'_, T> {
    fn field(&self, field: Field) -> i32 {
        field as i32 * self.target.machine().word.bytes() as i32
    }

    fn step(&mut self, step: GuestStep) {
        self.target.guest(&mut self.state.code, step);
    }

    /// Emits tests that go to the label given, from where `stub` is called.
    fn detour(&mut self, stub: Field, site: Site, tests: impl FnOnce(&mut Self, Label)) {
        let (start, back) = (self.state.code.label(), self.state.code.label());
        tests(self, start);
        self.state.code.bind(back);
        self.state.detours.push(Detour { start, back, stub, site, inst: self.state.code.inst });
    }

    fn count_reduction(&mut self, slow: Label) {
        if self.context.module.has_counted_polls() {
            self.step(GuestStep::CountDown { counter: self.field(Field::Reductions), slow });
        }
    }

    /// Checks for room, which is the entry's poll too.
    pub(super) fn check_stack(&mut self) {
        let (function, selection) = (self.context.function, &self.context.selected.selection);
        let needed = self.state.code.frame.size + self.target.machine().word.bytes();
        let polls = !function.is_nopoll();
        // A function that can neither recur nor loop ends soon, and its poll is needed only if it counts.
        let may_go_on = || {
            selection.nodes.iter().any(|node| matches!(node.kind, NodeKind::TailCall(_) | NodeKind::Poll(_)))
        };
        let fits_reserve = !selection.makes_calls && needed <= UNCHECKED_FRAME as u32;
        if fits_reserve && !(polls && (self.context.module.has_counted_polls() || may_go_on())) {
            return;
        }
        let node = selection.nodes_of(Block::ENTRY).start;
        self.state.code.inst = selection.nodes[node].inst;
        let (stub, limit) =
            if polls { (Field::Poll, Field::PollLimit) } else { (Field::Check, Field::StackLimit) };
        self.detour(stub, Site::Entry { node }, |pass, slow| {
            if polls {
                pass.count_reduction(slow);
            }
            let excess = needed.saturating_sub(SMALL_FRAME as u32);
            pass.step(GuestStep::CheckStack { limit: pass.field(limit), excess, slow });
        });
    }

    /// The stack pointer may rightly lie a little below the limit here, so this asks only if that is spoiled.
    pub(super) fn poll(&mut self, index: usize) {
        self.detour(Field::Poll, Site::Poll(index), |pass, slow| {
            pass.count_reduction(slow);
            pass.step(GuestStep::IfSpoiled { limit: pass.field(Field::PollLimit), slow });
        });
    }

    /// A native callee may have asked to throw, halt or switch process.
    pub(super) fn after_native_call(&mut self, call: usize, node: usize) {
        let is_tail = self.context.selected.selection.calls[call].conv == CallConv::Tail;
        let stub = if is_tail { Field::Check } else { Field::AfterCall };
        self.detour(stub, Site::AfterCall { call, node }, |pass, slow| {
            pass.step(GuestStep::IfSet { flag: pass.field(Field::Pending), slow });
        });
    }

    fn call_stub(&mut self, stub: Field, site: Site, inst: Value) {
        let (returned, is_before_frame) = (self.state.code.label(), matches!(site, Site::Entry { .. }));
        self.step(GuestStep::CallStub { stub: self.field(stub), is_before_frame, returned });
        self.state.safepoints.sites.push((returned, site, inst));
    }

    /// The exception is in its registers. The trap keeps the return address inside the function.
    pub(super) fn throw(&mut self, keeps_trace: bool) {
        self.call_stub(
            if keeps_trace { Field::Rethrow } else { Field::Throw },
            Site::Throw,
            self.state.code.inst,
        );
        self.target.trap(&mut self.state.code);
    }

    pub(super) fn throw_trap(&mut self, reason: TrapCode) {
        let machine = self.target.machine();
        let registers = machine.convention(CallConv::Guest).arguments[RegClass::Int as usize];
        let (rep, ones) = match machine.word.bytes() {
            4 => (Rep::I32, u32::MAX.into()),
            _ => (Rep::I64, u64::MAX),
        };
        for (&reg, bits) in registers.iter().zip([ones - u64::from(reason.number()), 0]) {
            self.target.mov(&mut self.state.code, rep, Place::Reg(reg), Source::Bits(bits));
        }
        self.throw(false);
    }

    /// The form uses no part of the frame, and what it pushes does not change how to unwind.
    pub(super) fn on_native_stack(&mut self, form: T::Form, mut operands: Operands) {
        let keep = operands.reg();
        self.step(GuestStep::LeaveStack { keep, top: self.field(Field::NativeStack) });
        self.state.code.frame.is_guest = false;
        self.target.form(&mut self.state.code, form, operands);
        self.state.code.frame.is_guest = true;
        self.step(GuestStep::RejoinStack { keep });
    }

    /// The entry's detour comes last of all, since it unwinds as if there were no frame.
    pub(super) fn emit_detours(&mut self) {
        while let Some(Detour { start, back, stub, site, inst }) = self.state.detours.pop() {
            self.state.code.bind(start);
            self.mark(inst);
            self.call_stub(stub, site, inst);
            self.target.jump(&mut self.state.code, back);
        }
    }
}
