//! Emission: walks the allocated function in its final order, and has the target encode each step.
//!
//! Needs an allocation. Guarantees a finished [`CompiledFunction`].

mod code;
mod guard;
mod guest;
mod layout;
mod safepoints;
mod switch;
mod target;

use springtail_abi::FrameKind;
use springtail_ir::{Block, CallConv, Edge, Function, Module, Value};

pub use code::{Code, Label, Spans};
pub(crate) use safepoints::Site;
pub use target::{CaseTest, Emit, GuestStep, Operands, Place, Source};

use crate::allocate::{Action, Allocation, Origin};
use crate::cfg::Cfg;
use crate::origins;
use crate::select::{Constant, NodeKind, Selected};
use crate::{CompiledFunction, Relocation, SourceMark, TrapSite, UnwindStep};
use layout::{Layout, Piece};
use safepoints::Safepoints;

/// The greatest size of a function's code.
const MAX_CODE_BYTES: u64 = 1 << 30;

/// What the phases before emission know of a function.
pub(crate) struct Context<'a, Form> {
    pub module: &'a Module,
    pub function: &'a Function,
    pub conv: CallConv,
    pub cfg: &'a Cfg,
    pub selected: &'a Selected<Form>,
    pub allocation: &'a Allocation,
    pub source: origins::Source<'a>,
    pub has_positions: bool,
    pub annotate: bool,
}

/// Emission's memory from one function to the next.
#[derive(Debug)]
pub(crate) struct Emitter<S> {
    code: Code<S>,
    layout: Layout,
    switch: switch::Scratch,
    safepoints: Safepoints,
    detours: Vec<guest::Detour>,
    guards: Vec<guard::Site>,
    marks: Vec<(u32, Value)>,
}

impl<S> Default for Emitter<S> {
    fn default() -> Self {
        Emitter {
            code: Code::default(),
            layout: Layout::default(),
            switch: switch::Scratch::default(),
            safepoints: Safepoints::default(),
            detours: Vec::new(),
            guards: Vec::new(),
            marks: Vec::new(),
        }
    }
}

struct Pass<'a, T: Emit> {
    target: &'a mut T,
    state: &'a mut Emitter<T::Span>,
    context: &'a Context<'a, T::Form>,
    /// The label of the piece after the one at hand.
    next: Option<Label>,
    /// The label that an exit record has named for the coming call's return address.
    returned: Option<Label>,
}

impl<S: Spans> Emitter<S> {
    /// Fails if the code is too large.
    pub fn run<T: Emit<Span = S>>(
        &mut self,
        target: &mut T,
        context: &Context<T::Form>,
        out: &mut CompiledFunction,
    ) -> Result<(), String> {
        self.layout.compute(context.function, context.cfg, context.allocation);
        self.code.reset(Layout::label_count(context.function));
        self.code.frame.clone_from(&context.allocation.frame);
        self.code.has_positions = context.has_positions;
        self.safepoints.sites.clear();
        self.guards.clear();
        self.marks.clear();

        let mut pass = Pass { target, state: self, context, next: None, returned: None };
        if context.conv == CallConv::Guest {
            pass.check_stack();
        }
        pass.target.prologue(&mut pass.state.code);
        for index in 0..pass.state.layout.pieces.len() {
            pass.emit_piece(index);
        }
        for index in 0..pass.state.code.trap_stubs.len() {
            let (label, reason, inst) = pass.state.code.trap_stubs[index];
            pass.state.code.bind(label);
            (pass.state.code.inst, pass.state.code.access) = (inst, inst);
            pass.mark(inst);
            pass.trap(reason);
        }
        pass.emit_detours();
        let end = self.code.label();
        self.code.bind(end);
        self.code.start_data();
        target.data(&mut self.code);

        let unrelaxed = self.code.bytes().len() as u64;
        let size = if unrelaxed > MAX_CODE_BYTES { unrelaxed } else { self.code.relax() };
        if size > MAX_CODE_BYTES {
            return Err(format!("the code takes {size} bytes, and the limit is {MAX_CODE_BYTES}"));
        }
        self.code.write(&mut out.bytes);
        out.code_size = self.code.address(end);
        out.frame_size = self.code.frame.size;
        self.write_tables(context, out);
        self.write_guards(target, out)?;
        out.frame_kind = match context.conv {
            CallConv::Guest => FrameKind::Guest { pinned: context.module.pinned_words() },
            _ => FrameKind::Native,
        };
        self.safepoints.write(&self.code, target.machine(), context, out)
    }

    /// What each safepoint of the latest function is.
    pub fn sites(&self) -> &[(Label, Site, Value)] {
        &self.safepoints.sites
    }

    fn write_tables<Form>(&self, context: &Context<Form>, out: &mut CompiledFunction) {
        let code = &self.code;
        let mut map = code.offset_mapper();
        out.relocations.clear();
        out.relocations.extend(code.relocations.iter().map(|r| Relocation { offset: map(r.offset), ..*r }));
        let mut map = code.offset_mapper();
        out.unwind.clear();
        out.unwind.extend(code.unwind.iter().map(|step| UnwindStep { offset: map(step.offset), ..*step }));
        let mut map = code.offset_mapper();
        out.traps.clear();
        out.traps.extend(code.traps.iter().map(|&(offset, code, inst)| {
            let (position, inlined) =
                if context.has_positions { context.source.position(inst) } else { (None, 0) };
            TrapSite { offset: map(offset), code, position, inlined }
        }));
        let mut map = code.offset_mapper();
        out.marks.clear();
        out.marks.extend(self.marks.iter().map(|&(offset, inst)| {
            let (position, inlined) = context.source.position(inst);
            SourceMark { offset: map(offset), inst: context.source.inst(inst), position, inlined }
        }));
        out.marks.dedup_by_key(|mark| (mark.inst, mark.position, mark.inlined));
        out.inlined.clear();
        out.inlined.extend(context.source.inlined_calls());
    }
}

impl<T: Emit> Pass<'_, T> {
    /// Says that the code from here on is that of `inst`.
    fn mark(&mut self, inst: Value) {
        if self.context.annotate || self.context.has_positions {
            self.state.marks.push((self.state.code.offset(), inst));
        }
    }

    fn trap(&mut self, reason: springtail_ir::TrapCode) {
        if self.context.conv == CallConv::Guest {
            return self.throw_trap(reason);
        }
        self.state.code.trap_site(reason);
        self.target.trap(&mut self.state.code);
    }

    fn emit_piece(&mut self, index: usize) {
        let layout = &self.state.layout;
        let piece = layout.pieces[index];
        self.next = layout.pieces.get(index + 1).map(|&next| layout.label(next));
        self.state.code.bind(layout.label(piece));
        match piece {
            Piece::Block(block) => self.emit_actions(block, self.context.allocation.of_block(block)),
            Piece::Stub(edge) => {
                let function = self.context.function;
                self.mark(Value::new(function.body(function.edge(edge).from).range().end - 1));
                self.follow(edge);
            }
        }
    }

    /// Makes the moves of an edge, and goes to its target.
    fn follow(&mut self, edge: Edge) {
        let to = self.context.function.edge(edge).to;
        self.emit_actions(to, self.context.allocation.of_edge(edge));
        self.go_to(self.state.layout.label(Piece::Block(to)));
    }

    fn go_to(&mut self, label: Label) {
        if self.next != Some(label) {
            self.target.jump(&mut self.state.code, label);
        }
    }

    fn emit_actions(&mut self, block: Block, actions: &[Action]) {
        let marks = self.context.annotate || self.context.has_positions;
        // The moves before a node count as part of its instruction.
        let mut start = self.state.code.offset();
        for &action in actions {
            let code = &mut self.state.code;
            match action {
                Action::Move { rep, from: Origin::Place(from), to } => {
                    self.target.mov(code, rep, to, Source::Place(from))
                }
                Action::Move { rep, from: Origin::Constant(value), to } => {
                    let from = match self.context.selected.constant(self.context.module, value) {
                        Constant::Bits(bits) => Source::Bits(bits),
                        Constant::Symbol(symbol) => Source::Symbol(symbol),
                        Constant::Slot(slot) => Source::Address(code.frame.slot(slot)),
                    };
                    self.target.mov(code, rep, to, from);
                }
                Action::Swap(first, second) => self.target.swap(code, first, second),
                Action::Node(node) => {
                    let inst = self.context.selected.selection.nodes[node as usize].inst;
                    self.emit_node(block, node as usize);
                    let end = self.state.code.offset();
                    if marks && end > start {
                        self.state.marks.push((std::mem::replace(&mut start, end), inst));
                    }
                }
            }
        }
    }

    fn emit_node(&mut self, block: Block, node: usize) {
        let Context { function, selected, allocation, .. } = *self.context;
        let selection = &selected.selection;
        let range = selection.operands_of(node);
        let rep_of = |position: usize| selection.value(selection.operands[range.start + position].value).rep;
        let mut operands = Operands {
            operands: selection.operands[range.clone()].iter(),
            homes: &allocation.homes,
            frame: &allocation.frame,
        };
        let (code, inst) = (&mut self.state.code, selection.nodes[node].inst);
        (code.inst, code.access) = (inst, selection.nodes[node].access);
        match selection.nodes[node].kind {
            NodeKind::Entry | NodeKind::Deliver => {}
            NodeKind::Form(form) => self.target.form(code, selected.forms[form as usize], operands),
            NodeKind::Copy => {
                let (to, from) = (operands.place(), operands.place());
                if to != from {
                    self.target.mov(code, rep_of(1), to, Source::Place(from));
                }
            }
            NodeKind::RecordExit(slot) => {
                let (offset, returned) = (code.frame.slot_offset(slot), code.label());
                self.returned = Some(returned);
                self.target.record_exit(code, offset, operands.reg(), returned);
            }
            NodeKind::Call(index) => {
                let site = &selection.calls[index as usize];
                let returned = self.returned.take().unwrap_or_else(|| code.label());
                self.target.call(code, site, returned);
                if site.is_safepoint {
                    self.state.safepoints.sites.push((returned, Site::Call(index as usize), inst));
                    if self.context.conv == CallConv::Guest && site.conv != CallConv::Guest {
                        self.after_native_call(index as usize, node);
                    }
                }
            }
            NodeKind::TailCall(index) => self.target.tail_call(code, &selection.calls[index as usize]),
            NodeKind::Return => {
                self.target.ret(code, self.context.conv, (!range.is_empty()).then(|| rep_of(0)))
            }
            NodeKind::Trap(reason) => self.trap(reason),
            NodeKind::Poll(index) => self.poll(index as usize),
            NodeKind::Throw { keeps_trace } => self.throw(keeps_trace),
            NodeKind::HandlerAddress(handler) => {
                let label = self.state.layout.label(Piece::Block(handler));
                self.target.guest(code, GuestStep::Address { to: operands.reg(), label });
            }
            NodeKind::FromPinned(reg) => {
                self.target.mov(code, rep_of(0), operands.place(), Source::Place(Place::Reg(reg)))
            }
            NodeKind::OnNativeStack(form) => self.on_native_stack(selected.forms[form as usize], operands),
            NodeKind::Jump => self.follow(Edge::new(function.successors(block).range().start)),
            NodeKind::Branch(form) => self.emit_branch(block, selected.forms[form as usize], operands),
            NodeKind::Guard(guard) => self.guard(block, guard),
            NodeKind::FlagTest(form) => self.test_flag(block, selected.forms[form as usize], operands),
            NodeKind::Switch(table) => {
                let subject =
                    switch::Subject { rep: rep_of(0), registers: std::array::from_fn(|_| operands.reg()) };
                let (first, layout) = (function.successors(block).range().start, &self.state.layout);
                let label_of =
                    |edge: u32| destination(self.context, layout, Edge::new(first + edge as usize));
                self.state.switch.emit(self.target, code, subject, function.cases(table), label_of);
            }
        }
    }

    fn emit_branch(&mut self, block: Block, form: T::Form, operands: Operands) {
        let first = self.context.function.successors(block).range().start;
        let [yes, no] =
            [first, first + 1].map(|edge| destination(self.context, &self.state.layout, Edge::new(edge)));
        let is_likely = self.context.cfg.probability(Edge::new(first)) >= 0.5;
        let when = self.next == Some(no) || self.next != Some(yes) && is_likely;
        let (taken, other) = if when { (yes, no) } else { (no, yes) };
        self.target.branch(&mut self.state.code, form, operands, when, taken);
        self.go_to(other);
    }
}

/// Where a branch or switch goes to take `edge`.
#[inline]
fn destination<Form>(context: &Context<Form>, layout: &Layout, edge: Edge) -> Label {
    let has_stub = !context.allocation.of_edge(edge).is_empty();
    layout.label(if has_stub { Piece::Stub(edge) } else { Piece::Block(context.function.edge(edge).to) })
}
