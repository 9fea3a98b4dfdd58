//! Writes instructions.

use std::collections::HashMap;

use super::Writer;
use super::operand::Context::{Exactly, Literal, Lost, Open};
use crate::text::diagnostic::{Checked, Reported, Span};
use crate::text::mnemonic::{self, conversion_results, conversion_sources, only};
use crate::text::number::either_sign;
use crate::text::scope::{callee_signature, sources};
use crate::text::syntax::{OperandKind, Position, Statement};
use crate::{Access, Callee, HeapOp, Inst, Op, Run, SourcePos, Type, UnaryOp, Value};

impl Writer<'_, '_, '_, '_, '_> {
    /// The position that is written, or else the place of `span` in the text.
    pub(super) fn position(&mut self, written: Option<&Position>, span: Span) -> Option<SourcePos> {
        let (file, (line, column)) = match written {
            Some((file, line, column)) => (self.cx.module.file(&file.text), (*line, *column)),
            None => (self.cx.file?, self.cx.report.locate(span)),
        };
        Some(SourcePos { file, line, column })
    }

    pub(super) fn statement(&mut self, statement: &Statement) -> Checked<()> {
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
                if op == Op::Unary(UnaryOp::Trunc) && ty.is_int() {
                    let message =
                        "`trunc` rounds a float; `wrap` narrows an integer, and `ftos` converts a float";
                    return Err(self.error(statement.span, message));
                }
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
