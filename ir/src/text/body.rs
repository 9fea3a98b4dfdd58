//! Writes the body of a function into a draft, verifies it, and places any error in the text.
//!
//! Each literal gets the type of its context here, so the types and numbers of operands are checked on the
//! way, with a span for each. All the other rules are the verifier's. After a fault, writing goes on with
//! [`Value::NONE`] in its place, to find more; such a draft is never finished.

use std::collections::HashMap;

use super::diagnostic::{Checked, Reported, Span, count};
use super::lower::Lowering;
use super::mnemonic::{self, conversion_results, conversion_sources, only};
use super::number::either_sign;
use super::quote;
use super::scope::{Scope, callee_signature, sources};
use super::syntax::{Address, Binding, Body, Name, Operand, OperandKind, Position, Statement, Target};
use crate::{
    Access, Block, Callee, FuncId, HeapOp, Inst, Narrow, Offset, Op, Run, Scale, Slot, SourcePos, Type, Value,
};

/// What the place of an operand says about its type.
#[derive(Clone, Copy)]
enum Context {
    Exactly(Type),
    /// The type of a literal that gives none. Any other operand keeps its own.
    Literal(Type),
    /// A literal must give its type.
    Open,
    /// The type is unknown because of another fault.
    Lost,
}

use Context::{Exactly, Literal, Lost, Open};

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
        // With no fault to explain it, a missing type comes from a cycle.
        if let Some(span) = untyped.filter(|_| self.report.is_clean()) {
            self.report.error(span, "the type of this depends on itself; write it, as in `%x: i32 = ...`");
        }
        outcome?;

        let function = self.draft.finish();
        let function = self.place(span, function)?;
        if let Err(error) = self.verifier.verify_body(self.module, id, &function) {
            let at_inst = error.inst().and_then(|inst| {
                spans
                    .iter()
                    .find(|entry| self.draft.finished_value(entry.0) == Some(inst))
                    .map(|entry| entry.1)
            });
            let at_block =
                error.block().and_then(|block| Some(body.blocks.get(block.index())?.label.as_ref()?.span));
            return Err(self.report.error(at_inst.or(at_block).unwrap_or(span), error.message()));
        }
        let defined = self.module.define_function(id, function);
        self.place(span, defined)
    }
}

/// Blocks and names.
impl<'b> Writer<'_, 'b, '_, '_, '_> {
    fn error(&mut self, span: Span, message: impl std::fmt::Display) -> Reported {
        self.outcome = Err(self.cx.report.error(span, message));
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
            self.error(target.span, format!("`{label}` takes {takes}, not {}", target.args.len()));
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

/// Operands.
impl Writer<'_, '_, '_, '_, '_> {
    fn operand(&mut self, operand: &Operand, context: Context) -> Value {
        let value = self.any_operand(operand, context);
        let value = self.or(value, Value::NONE);
        if let (Exactly(expected), Some(found)) = (context, self.cx.draft.ty(value))
            && expected != found
            // The verifier knows where one stands for the other, and says what to do elsewhere.
            && (expected, found) != (Type::Word, Type::StackPtr)
        {
            let text = self.cx.report.text(operand.span);
            self.error(operand.span, format!("expected {expected}, but `{text}` is {found}"));
        }
        value
    }

    fn operands(&mut self, operands: &[Operand], context: Context) -> Vec<Value> {
        operands.iter().map(|operand| self.operand(operand, context)).collect()
    }

    fn any_operand(&mut self, operand: &Operand, context: Context) -> Checked<Value> {
        let (op, ty) = match &operand.kind {
            OperandKind::Value(name) => return self.named_value(name),
            OperandKind::Symbol(name) => (Op::SymbolAddress(self.cx.symbol(name)?), Type::Word),
            OperandKind::Slot(name) => {
                (Op::SlotAddress(self.named_slot(name)?), self.scope.slot_address_type)
            }
            OperandKind::ExitFrame => (Op::ExitFrame, Type::Word),
            OperandKind::Size(size) => (Op::Size(*size), Type::Word),
            OperandKind::Number(number, written) => {
                let ty = match (*written, context) {
                    (Some(ty), _) | (None, Exactly(ty) | Literal(ty)) => ty,
                    (None, Lost) => return Err(Reported),
                    (None, Open) => {
                        let text = self.cx.report.text(operand.span);
                        let example = if number.bits(Type::I64).is_ok() { Type::I64 } else { Type::F64 };
                        let message = format!(
                            "nothing here gives `{text}` a type; write one, as in `{text}:{example}`"
                        );
                        return Err(self.error(operand.span, message));
                    }
                };
                (Op::Const(self.cx.report.literal(operand.span, number.bits(ty))?), ty)
            }
        };
        Ok(self.constant_at(operand.span, op, ty))
    }

    fn constant_at(&mut self, span: Span, op: Op, ty: Type) -> Value {
        let value = self.cx.draft.constant(op, ty);
        self.spans.push((value, span));
        value
    }

    /// Values for the parameters or results `types`. `subject` starts the sentence that counts them.
    fn typed_list(
        &mut self,
        span: Span,
        subject: &str,
        noun: &str,
        types: &[Type],
        operands: &[Operand],
    ) -> Vec<Value> {
        if types.len() != operands.len() {
            self.error(span, format!("{subject} {}, not {}", count(types.len(), noun), operands.len()));
            return self.operands(operands, Lost);
        }
        operands.iter().zip(types).map(|(operand, &ty)| self.operand(operand, Exactly(ty))).collect()
    }

    /// The base and index of a load or store.
    fn indexed(&mut self, address: &Address, access: &mut Access) -> [Value; 2] {
        let base = self.operand(&address.base, Literal(Type::Word));
        access.offset = address.offset;
        let Some((index, scale)) = &address.index else { return [base, Value::NONE] };
        access.scale = *scale;
        [base, self.operand(index, Exactly(Type::Word))]
    }

    /// The base and offset of a copy or fill.
    fn displaced(&mut self, address: &Address) -> [Value; 2] {
        let [base, index] = self.indexed(address, &mut Access::default());
        let offset = match (&address.index, address.offset) {
            (Some((_, Scale::One)), Offset::ZERO) => return [base, index],
            (Some(_), _) => {
                self.error(
                    address.span,
                    "this address takes an index with no scale, or an offset, but not both",
                );
                return [base, index];
            }
            (None, Offset { words: 0, bytes }) => Op::Const(i64::from(bytes) as u64),
            (None, size) => Op::Size(size),
        };
        [base, self.constant_at(address.span, offset, Type::Word)]
    }

    fn stored(&mut self, operand: &Operand, narrow: Option<Narrow>) -> Value {
        let (Some(narrow), OperandKind::Number(number, None)) = (narrow, &operand.kind) else {
            return self.operand(operand, Open);
        };
        let bits = number.integer(either_sign(8 * narrow.bytes()), &format!("{} bits", 8 * narrow.bytes()));
        let bits = self.cx.report.literal(operand.span, bits);
        let ty = if narrow.accepts(Type::I32) { Type::I32 } else { Type::Word };
        let bits = self.or(bits, 0);
        self.cx.draft.constant(Op::Const(bits as u64), ty)
    }
}

/// Instructions.
impl Writer<'_, '_, '_, '_, '_> {
    /// The position that is written, or else the place of `span` in the text.
    fn position(&mut self, written: Option<&Position>, span: Span) -> Option<SourcePos> {
        let (file, (line, column)) = match written {
            Some((file, line, column)) => (self.cx.module.file(&file.text), (*line, *column)),
            None => (self.cx.file?, self.cx.report.locate(span)),
        };
        Some(SourcePos { file, line, column })
    }

    fn statement(&mut self, statement: &Statement) -> Checked<()> {
        let position = self.position(statement.position.as_ref(), statement.span);
        self.cx.draft.set_position(position);
        let (inst, results) = match statement.op {
            Op::Const(_) => return self.constant(statement),
            Op::Call(..) | Op::TailCall(..) => self.call(statement)?,
            Op::Heap(op, _) => self.heap(statement, op),
            Op::Guard(..) => (self.guard(statement)?, Run::EMPTY),
            Op::Jump(_) | Op::Branch(_) | Op::Switch(..) => (self.transfer(statement), Run::EMPTY),
            _ => {
                let (inst, types) = self.computation(statement)?;
                self.cx.draft.push_with_results(inst, &types)
            }
        };
        self.spans.push((inst, statement.span));
        self.bind(&statement.results, results);
        Ok(())
    }

    /// The type of the first result, where the operation does not fix it.
    fn result_type(&mut self, statement: &Statement) -> Checked<Type> {
        if let Some(ty) = self.scope.result_type(statement) {
            return Ok(ty);
        }
        let (name, sources) = (mnemonic::of(statement.op), sources(statement));
        let source = self.scope.common_type(sources);
        if source.is_none() && sources.iter().any(|operand| matches!(operand.kind, OperandKind::Value(_))) {
            self.untyped.get_or_insert(statement.span);
            self.operands(&statement.operands, Lost);
            return Err(Reported);
        }
        let example = match (statement.op, source) {
            (Op::Convert(op), Some(from)) => match conversion_results(op, source).next() {
                Some(to) => to,
                None => {
                    return Err(self.error(statement.span, format!("`{name}` cannot convert from {from}")));
                }
            },
            _ => Type::I32,
        };
        let message =
            format!("nothing here gives the result a type; write one, as in `%x: {example} = {name} ...`");
        Err(self.error(statement.span, message))
    }

    fn constant(&mut self, statement: &Statement) -> Checked<()> {
        let operand = &statement.operands[0];
        if let OperandKind::Value(_) = operand.kind {
            return Err(
                self.error(operand.span, "`const` takes a number, a size, a symbol, a slot or `exitframe`")
            );
        }
        let ty = self.result_type(statement)?;
        let value = self.operand(operand, Exactly(ty)).present().ok_or(Reported)?;
        self.bind(&statement.results, Run::new(value.index()..value.index() + 1));
        Ok(())
    }

    /// An instruction that has no callee and no targets, and the types of its results.
    fn computation(&mut self, statement: &Statement) -> Checked<(Inst, Vec<Type>)> {
        let Statement { addresses, operands, .. } = statement;
        let (mut op, mut args, mut types) = (statement.op, Vec::new(), Vec::new());
        match &mut op {
            Op::Load(access) | Op::Store(access) => args.extend(self.indexed(&addresses[0], access)),
            Op::AtomicLoad(offset)
            | Op::AtomicStore(offset)
            | Op::AtomicRmw(_, offset)
            | Op::AtomicCas(offset) => {
                if let Some((index, _)) = &addresses[0].index {
                    self.error(index.span, "the address of an atomic operation has no index");
                }
                *offset = addresses[0].offset;
                args.push(self.operand(&addresses[0].base, Literal(Type::Word)));
            }
            _ => addresses.iter().for_each(|address| args.extend(self.displaced(address))),
        }
        match op {
            Op::Compare(_) => {
                let has_value = operands.iter().any(|operand| matches!(operand.kind, OperandKind::Value(_)));
                let context =
                    self.scope.common_type(operands).map_or(if has_value { Lost } else { Open }, Exactly);
                args.push(self.operand(&operands[0], context));
                args.push(self.operand(&operands[1], if let Open = context { Lost } else { context }));
                types.push(Type::I32);
            }
            Op::Convert(conversion) => {
                let fixed = only(conversion_results(conversion, None));
                let to = fixed.map_or_else(|| self.result_type(statement), Ok)?;
                args.push(
                    self.operand(
                        &operands[0],
                        only(conversion_sources(conversion, to)).map_or(Open, Exactly),
                    ),
                );
                types.push(to);
            }
            Op::TagBits(_) => {
                args.push(self.operand(&operands[0], Exactly(Type::Ref)));
                types.push(Type::Word);
            }
            Op::ThreadAddress(_) => {
                let OperandKind::Symbol(name) = &operands[0].kind else {
                    return Err(self.error(operands[0].span, "`thread_address` takes a symbol"));
                };
                op = Op::ThreadAddress(self.cx.symbol(name)?);
                types.push(Type::Word);
            }
            Op::Store(access) => args.push(self.stored(&operands[0], access.narrow)),
            Op::AtomicStore(_) => args.push(self.operand(&operands[0], Open)),
            Op::Copy(_) => args.push(self.operand(&operands[0], Exactly(Type::Word))),
            Op::Fill(_) => {
                args.push(self.operand(&operands[0], Exactly(Type::I32)));
                args.push(self.operand(&operands[1], Exactly(Type::Word)));
            }
            Op::Return(_) => {
                let results = self.cx.module.function_signature(self.id).results.clone();
                args = self.typed_list(statement.span, "the function returns", "value", &results, operands);
            }
            Op::StackAdd => {
                args.push(self.operand(&operands[0], Exactly(Type::StackPtr)));
                args.push(self.operand(&operands[1], Exactly(Type::Word)));
                types.push(Type::StackPtr);
            }
            Op::ContextLoad(_) => types.push(Type::Word),
            Op::ContextStore(_) => args.push(self.operand(&operands[0], Exactly(Type::Word))),
            Op::Throw { .. } => {
                args.push(self.operand(&operands[0], Exactly(Type::Word)));
                args.push(self.operand(&operands[1], Exactly(Type::Ref)));
            }
            Op::Fence | Op::Poll | Op::Trap(_) => {}
            _ => {
                let ty = self.result_type(statement)?;
                if op == Op::Select {
                    args.push(self.operand(&operands[0], Exactly(Type::I32)));
                }
                args.extend(self.operands(sources(statement), Exactly(ty)));
                types.push(ty);
                types.extend(matches!(op, Op::Overflow(_)).then_some(Type::I32));
            }
        }
        let mut inst = Inst::new(op, None, []);
        match inst.op.list_mut() {
            Some(list) => *list = self.cx.draft.list(&args),
            None => inst.args[..args.len()].copy_from_slice(&args),
        }
        Ok((inst, types))
    }

    fn heap(&mut self, statement: &Statement, mut op: HeapOp) -> (Value, Run<Value>) {
        let mut list = Vec::new();
        for address in &statement.addresses {
            let (HeapOp::Store(scale) | HeapOp::Load(scale)) = &mut op else {
                list.extend(self.displaced(address));
                continue;
            };
            let mut access = Access::default();
            let [object, index] = self.indexed(address, &mut access);
            let index = index.present().unwrap_or_else(|| self.cx.draft.constant(Op::Const(0), Type::Word));
            list.extend([object, index, self.constant_at(address.span, Op::Size(access.offset), Type::Word)]);
            *scale = access.scale;
        }
        for operand in &statement.operands {
            let context = op.operands().get(list.len()).copied().map_or(Literal(Type::Word), Exactly);
            list.push(self.operand(operand, context));
        }
        let context =
            statement.context.as_ref().map_or(Value::NONE, |it| self.operand(it, Exactly(Type::Word)));
        let inst = Inst::new(Op::Heap(op, self.cx.draft.list(&list)), None, [context]);
        self.cx.draft.push_with_results(inst, op.result().as_slice())
    }

    fn callee(&mut self, statement: &Statement) -> Checked<(Callee, Value)> {
        let operand = &statement.operands[0];
        if let Some((signature, span)) = statement.signature.as_deref() {
            let (address, id) = (
                self.operand(operand, Exactly(Type::Word)),
                self.cx.module.intern_signature(signature.clone()),
            );
            return Ok((Callee::indirect(self.cx.place(*span, id)?), address));
        }
        let OperandKind::Symbol(name) = &operand.kind else {
            let message = "an indirect call needs a signature, as in `call %f(%x) as c(i32) -> i32`";
            return Err(self.error(statement.span, message));
        };
        let symbol = self.cx.symbol(name)?;
        match self.cx.module.as_function(symbol) {
            Some((id, _)) => Ok((Callee::direct(id), Value::NONE)),
            None => Err(self
                .error(name.span, format!("`{}` is data, not a function", self.cx.report.text(name.span)))),
        }
    }

    fn call(&mut self, statement: &Statement) -> Checked<(Value, Run<Value>)> {
        let operands = &statement.operands[1..];
        let (callee, address) =
            self.callee(statement).inspect_err(|_| drop(self.operands(operands, Lost)))?;
        let signature = callee_signature(self.cx.module, statement).ok_or(Reported)?.clone();
        let (fixed, extra) = match operands.split_at_checked(signature.params.len()) {
            Some(parts) if signature.variadic => parts,
            _ => (operands, &[][..]),
        };
        let subject = if signature.variadic { "the callee takes at least" } else { "the callee takes" };
        let mut args = self.typed_list(statement.span, subject, "argument", &signature.params, fixed);
        args.extend(self.operands(extra, Open));
        let list = self.cx.draft.list(&args);
        let (op, results) = match statement.op {
            Op::Call(..) => (Op::Call(callee, list), &signature.results[..]),
            _ => (Op::TailCall(callee, list), &[][..]),
        };
        Ok(self.cx.draft.push_with_results(Inst::new(op, None, [address]), results))
    }

    fn transfer(&mut self, statement: &Statement) -> Value {
        let targets: Vec<_> = statement.targets.iter().map(|target| self.target(target)).collect();
        let target = |position: usize| (targets[position].0, &targets[position].1[..]);
        match statement.op {
            Op::Jump(_) => self.cx.draft.jump(target(0)),
            Op::Branch(_) => {
                let condition = self.operand(&statement.operands[0], Exactly(Type::I32));
                self.cx.draft.branch(condition, target(0), target(1))
            }
            _ => {
                let operand = self.operand(&statement.operands[0], Open);
                let values = self.case_values(statement, self.cx.draft.ty(operand));
                self.cx.draft.switch(
                    operand,
                    target(0),
                    values.into_iter().zip((1..targets.len()).map(target)),
                )
            }
        }
    }

    fn guard(&mut self, statement: &Statement) -> Checked<Value> {
        let [holds, invalid] = [0, 1].map(|position| self.target(&statement.targets[position]));
        let OperandKind::Symbol(name) = &statement.operands[0].kind else {
            return Err(self.error(statement.operands[0].span, "`guard` takes a symbol"));
        };
        let guard = self.cx.symbol(name)?;
        if self.cx.module.check_guard(guard).is_ok() && !self.cx.module.is_defined(guard) {
            self.cx.early_guards.push((guard, name.span));
        }
        Ok(self.cx.draft.guard(guard, (holds.0, &holds.1), (invalid.0, &invalid.1)))
    }

    fn case_values(&mut self, switch: &Statement, ty: Option<Type>) -> Vec<i64> {
        let (range, what) = match ty {
            Some(Type::I32) => (either_sign(32), "i32"),
            Some(Type::Word) => (i32::MIN.into()..=i32::MAX.into(), "a case of a word"),
            _ => (either_sign(64), "i64"),
        };
        let mut seen = HashMap::new();
        let mut values = Vec::new();
        for &(number, span) in &switch.cases {
            let value = self.cx.report.literal(span, number.integer(range.clone(), what));
            let value =
                value.map(|value| if ty == Some(Type::I32) { (value as i32).into() } else { value as i64 });
            if let Some(first) = value.ok().and_then(|value| seen.insert(value, span)) {
                self.error(
                    span,
                    format!("the switch has a case for `{}` already", self.cx.report.text(first)),
                );
            }
            values.push(self.or(value, 0));
        }
        values
    }
}
