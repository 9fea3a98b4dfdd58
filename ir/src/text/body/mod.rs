//! Writes the body of a function into a draft, verifies it, and places any error in the text.
//!
//! Each literal gets the type of its context here, so the types and numbers of operands are checked on the
//! way, with a span for each. All the other rules are the verifier's. After a fault, writing goes on with
//! [`Value::NONE`] in its place, to find more; such a draft is never finished.

mod instruction;
mod operand;

use std::collections::HashMap;

use super::diagnostic::{Checked, Reported, Span, count};
use super::lower::Lowering;
use super::quote;
use super::scope::Scope;
use super::syntax::{Binding, Body, Name, Target};
use crate::{Block, FuncId, Run, Slot, Type, Value};
use operand::Context::{Exactly, Lost};

struct Writer<'a, 'b, 's, 'r, 'm> {
    cx: &'a mut Lowering<'s, 'r, 'm>,
    id: FuncId,
    scope: Scope<'b>,
    blocks: HashMap<&'b str, (Block, Span)>,
    slots: HashMap<&'b str, (Slot, Span)>,
    /// The text of each instruction, and of each use of a constant.
    spans: Vec<(Value, Span)>,
    /// The first instruction to have no type because an operand has none.
    untyped: Option<Span>,
    outcome: Checked<()>,
}

impl Lowering<'_, '_, '_> {
    /// Defines the function `id`, whose name is at `span`.
    pub fn define_function(&mut self, id: FuncId, span: Span, body: &Body) -> Checked<()> {
        let conv = self.module.function_signature(id).conv;
        let (scope, outcome) = Scope::new(self.module, conv, body, self.report);
        let (blocks, slots, spans) = (HashMap::new(), HashMap::new(), Vec::new());
        let mut writer = Writer { cx: self, id, scope, blocks, slots, spans, untyped: None, outcome };
        writer.body(body, span);
        let Writer { spans, untyped, outcome, .. } = writer;
        if self.draft.is_full() {
            let refusal = self.draft.finish().map(drop);
            return self.place(span, refusal);
        }
        // With no fault to explain it, a missing type comes from a cycle.
        if let Some(span) = untyped.filter(|_| self.report.is_clean()) {
            self.report.error(span, "the type of this depends on itself; write it, as in `%x: i32 = ...`");
        }
        outcome?;

        let function = self.draft.finish();
        let function = self.place(span, function)?;
        let errors = self.verifier.errors(self.module, id, &function);
        if errors.is_empty() {
            let defined = self.module.define_function(id, function);
            return self.place(span, defined);
        }
        // Of the uses of one constant, the first stays.
        let spans: HashMap<Value, Span> = spans
            .iter()
            .rev()
            .filter_map(|&(value, span)| Some((self.draft.finished_value(value)?, span)))
            .collect();
        let mut faulty: Vec<Span> = Vec::new();
        for error in errors {
            let at_inst = error.inst().and_then(|inst| spans.get(&inst).copied());
            let at_block =
                error.block().and_then(|block| Some(body.blocks.get(block.index())?.label.as_ref()?.span));
            let at = at_inst.or(at_block).unwrap_or(span);
            // The constants come first, and an instruction with a faulty one gets no second error.
            if !faulty.iter().any(|part| at.start <= part.start && part.end <= at.end) {
                self.report.error(at, error.message());
                faulty.push(at);
            }
        }
        Err(Reported)
    }
}

impl<'b> Writer<'_, 'b, '_, '_, '_> {
    fn error(&mut self, span: Span, message: impl std::fmt::Display) -> Reported {
        // A full draft gives wrong values, and then says why itself.
        if !self.cx.draft.is_full() {
            self.outcome = Err(self.cx.report.error(span, message));
        }
        Reported
    }

    /// The value, or `filler` after a fault.
    fn or<T>(&mut self, checked: Checked<T>, filler: T) -> T {
        checked.unwrap_or_else(|reported| {
            self.outcome = Err(reported);
            filler
        })
    }

    fn body(&mut self, body: &'b Body, name_span: Span) {
        let types = |params: &[Binding]| params.iter().filter_map(|param| param.ty).collect::<Vec<Type>>();
        self.cx.draft.start(&types(&body.blocks[0].params));
        if body.marks.noinline {
            self.cx.draft.set_noinline();
        }
        if body.marks.nopoll {
            self.cx.draft.set_nopoll();
        }
        // A function whose code names another source is not placed in this text.
        let first = body.blocks[0].statements.first();
        if body.position.is_some() || first.is_some_and(|first| first.position.is_none()) {
            let position = self.position(body.position.as_ref(), name_span);
            self.cx.draft.set_own_position(position);
        }
        for (name, data) in &body.slots {
            let slot = self.cx.draft.slot(data.clone());
            if let Some((_, first)) = self.slots.insert(&name.text, (slot, name.span)) {
                self.outcome = Err(self.cx.report.duplicate(name.span, first));
            }
        }
        for (index, text) in body.blocks.iter().enumerate() {
            let block = if index == 0 { Block::ENTRY } else { self.cx.draft.block(&types(&text.params)) };
            if text.is_cold {
                self.cx.draft.set_cold(block);
            }
            if text.is_traced {
                self.cx.draft.set_traced(block);
            }
            if let Some(label) = &text.label {
                self.cx.draft.name_block(block, &label.text);
                let (first_block, first) = *self.blocks.entry(&label.text).or_insert((block, label.span));
                if first_block != block {
                    self.outcome = Err(self.cx.report.duplicate(label.span, first));
                }
            }
            self.bind(&text.params, self.cx.draft.params(block));
        }
        for (index, text) in body.blocks.iter().enumerate() {
            self.cx.draft.switch_to(Block::new(index));
            if let Some(handler) = text.handler.as_ref().and_then(|label| self.named_block(label)) {
                self.cx.draft.set_handler(Block::new(index), handler);
            }
            let end = text.statements.iter().position(|statement| statement.op.is_terminator());
            if let Some(extra) = end.and_then(|end| text.statements.get(end + 1)) {
                self.error(extra.span, "the block has ended already; a label must start the next one");
            } else if end.is_none() {
                let last = text.statements.last().map(|statement| statement.span);
                let span = last.or(text.label.as_ref().map(|label| label.span)).unwrap_or(name_span);
                self.error(
                    span,
                    "a block must end in `jump`, `br`, `switch`, `ret`, `tailcall`, `throw` or `trap`",
                );
            }
            for statement in &text.statements {
                if self.cx.draft.is_full() || self.cx.report.is_cut_short() {
                    self.outcome = Err(Reported);
                    return;
                }
                let written = self.statement(statement);
                self.or(written, ());
            }
        }
    }

    fn bind(&mut self, bindings: &[Binding], values: Run<Value>) {
        for (binding, value) in bindings.iter().zip(values.iter()) {
            let Some(name) = &binding.name else { continue };
            self.cx.draft.name_value(value, &name.text);
            let local = self.scope.local(name, self.cx.report);
            if let Some(forward) = local.ok().and_then(|local| local.value.replace(value)) {
                self.cx.draft.resolve(forward, value);
            }
        }
    }

    fn named_block(&mut self, label: &Name) -> Option<Block> {
        let block = self.blocks.get(&*label.text).map(|entry| entry.0);
        if block.is_none() {
            let known = self.blocks.keys().map(|name| quote::label(name));
            self.outcome = Err(self.cx.report.unknown(label.span, "label", known));
        }
        block
    }

    fn target(&mut self, target: &Target) -> (Block, Vec<Value>) {
        let Some(block) = self.named_block(&target.label) else {
            return (Block::ENTRY, self.operands(&target.args, Lost));
        };
        let params = self.cx.draft.params(block);
        if params.len() != target.args.len() {
            let (label, takes) = (self.cx.report.text(target.label.span), count(params.len(), "argument"));
            let message = match block {
                Block::ENTRY => "no edge may lead to the entry block".into(),
                _ => format!("`{label}` takes {takes}, not {}", target.args.len()),
            };
            self.error(target.span, message);
            return (block, self.operands(&target.args, Lost));
        }
        let args = target.args.iter().zip(params.iter());
        (
            block,
            args.map(|(arg, param)| self.operand(arg, self.cx.draft.ty(param).map_or(Lost, Exactly)))
                .collect(),
        )
    }

    fn named_value(&mut self, name: &Name) -> Checked<Value> {
        let local = self.scope.local(name, self.cx.report)?;
        let ty = local.ty.ok_or(Reported)?;
        Ok(*local.value.get_or_insert_with(|| self.cx.draft.forward(ty)))
    }

    fn named_slot(&mut self, name: &Name) -> Checked<Slot> {
        let known = self.slots.keys().map(|name| quote::name('$', name));
        let slot = self.slots.get(&*name.text).map(|entry| entry.0);
        slot.ok_or_else(|| self.cx.report.unknown(name.span, "slot", known))
    }
}
