//! Emission: walks the allocated function in its final order, and has the target encode each step.
//!
//! Needs an allocation. Guarantees a finished [`CompiledFunction`].

mod code;
mod layout;
mod switch;
mod target;

use springtail_ir::{Block, CallConv, Edge, Function, Module, Slot, SourcePos, Value};

pub use code::{Code, Label, Spans};
pub use target::{CaseTest, Emit, Operands, Place, Source};

use crate::allocate::{Action, Allocation, Origin};
use crate::cfg::Cfg;
use crate::select::{Constant, NodeKind, Selected};
use crate::{CompiledFunction, Relocation, Safepoint, SourceMark, TrapSite, UnwindStep};
use layout::{Layout, Piece};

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
    /// For an instruction of `function`, the one that it came from in what the user gave, and its position.
    pub origin: &'a dyn Fn(Value) -> (Value, Option<SourcePos>),
    pub has_positions: bool,
    pub annotate: bool,
}

/// Emission's memory from one function to the next.
#[derive(Debug)]
pub(crate) struct Emitter<S> {
    code: Code<S>,
    layout: Layout,
    switch: switch::Scratch,
    /// Each safepoint's return address, call site and instruction.
    safepoints: Vec<(Label, usize, Value)>,
    marks: Vec<(u32, Value)>,
    /// The roots in the IR's stack slots, which every safepoint has.
    slot_roots: Vec<i32>,
}

impl<S> Default for Emitter<S> {
    fn default() -> Self {
        Emitter {
            code: Code::default(),
            layout: Layout::default(),
            switch: switch::Scratch::default(),
            safepoints: Vec::new(),
            marks: Vec::new(),
            slot_roots: Vec::new(),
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
        self.safepoints.clear();
        self.marks.clear();

        target.prologue(&mut self.code);
        let mut pass = Pass { target, state: self, context, next: None, returned: None };
        for index in 0..pass.state.layout.pieces.len() {
            pass.emit_piece(index);
        }
        for index in 0..self.code.trap_stubs.len() {
            let (label, reason, inst) = self.code.trap_stubs[index];
            self.code.bind(label);
            self.code.access = inst;
            if context.annotate || context.has_positions {
                self.marks.push((self.code.offset(), inst));
            }
            self.code.trap_site(reason);
            target.trap(&mut self.code);
        }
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
        self.write_safepoints(target.machine().word.bytes(), context, out);
        Ok(())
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
        out.traps.extend(code.traps.iter().map(|&(offset, code, inst)| TrapSite {
            offset: map(offset),
            code,
            position: context.has_positions.then(|| (context.origin)(inst).1).flatten(),
        }));
        let mut map = code.offset_mapper();
        out.marks.clear();
        out.marks.extend(self.marks.iter().map(|&(offset, inst)| {
            let (inst, position) = (context.origin)(inst);
            SourceMark { offset: map(offset), inst, position }
        }));
        out.marks.dedup_by_key(|mark| mark.inst);
    }

    fn write_safepoints<Form>(&mut self, word: u32, context: &Context<Form>, out: &mut CompiledFunction) {
        self.slot_roots.clear();
        for (index, slot) in context.function.slots().iter().enumerate() {
            let start = self.code.frame.slot(Slot::new(index));
            self.slot_roots.extend(slot.refs.iter().map(|&position| start + (position * word) as i32));
        }
        out.safepoints.clear();
        out.roots.clear();
        let (mut previous, mut roots) = (None, 0..0);
        for &(returned, site, inst) in &self.safepoints {
            let live = context.allocation.roots(site);
            if previous.replace(live) != Some(live) {
                let start = out.roots.len();
                out.roots.extend(live.iter().chain(&self.slot_roots));
                out.roots[start..].sort_unstable();
                roots = start as u32..out.roots.len() as u32;
            }
            let (offset, position) = (self.code.address(returned), (context.origin)(inst).1);
            out.safepoints.push(Safepoint { offset, roots: roots.clone(), guest: None, position });
        }
    }
}

impl<T: Emit> Pass<'_, T> {
    fn emit_piece(&mut self, index: usize) {
        let layout = &self.state.layout;
        let piece = layout.pieces[index];
        self.next = layout.pieces.get(index + 1).map(|&next| layout.label(next));
        self.state.code.bind(layout.label(piece));
        match piece {
            Piece::Block(block) => self.emit_actions(block, self.context.allocation.of_block(block)),
            Piece::Stub(edge) => {
                if self.context.annotate || self.context.has_positions {
                    let function = self.context.function;
                    let branch = function.body(function.edge(edge).from).range().end - 1;
                    self.state.marks.push((self.state.code.offset(), Value::new(branch)));
                }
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
                        Constant::Slot(slot) => Source::FrameAddress(code.frame.slot(slot)),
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
        let mut operands =
            Operands { operands: selection.operands[range.clone()].iter(), homes: &allocation.homes };
        let (code, inst) = (&mut self.state.code, selection.nodes[node].inst);
        (code.inst, code.access) = (inst, selection.nodes[node].access);
        match selection.nodes[node].kind {
            NodeKind::Entry => {}
            NodeKind::Form(form) => self.target.form(code, selected.forms[form as usize], operands),
            NodeKind::Copy => {
                let (to, from) = (operands.place(), operands.place());
                if to != from {
                    self.target.mov(code, rep_of(1), to, Source::Place(from));
                }
            }
            NodeKind::RecordExit(slot) => {
                let (offset, returned) = (code.frame.slot(slot), code.label());
                self.returned = Some(returned);
                self.target.record_exit(code, offset, operands.reg(), returned);
            }
            NodeKind::Call(index) => {
                let site = &selection.calls[index as usize];
                let returned = self.returned.take().unwrap_or_else(|| code.label());
                self.target.call(code, site, returned);
                if site.is_safepoint {
                    self.state.safepoints.push((returned, index as usize, inst));
                }
            }
            NodeKind::TailCall(index) => self.target.tail_call(code, &selection.calls[index as usize]),
            NodeKind::Return => {
                self.target.ret(code, self.context.conv, (!range.is_empty()).then(|| rep_of(0)))
            }
            NodeKind::Trap(reason) => {
                code.trap_site(reason);
                self.target.trap(code);
            }
            NodeKind::Jump => self.follow(Edge::new(function.successors(block).range().start)),
            NodeKind::Branch(form) => self.emit_branch(block, selected.forms[form as usize], operands),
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
