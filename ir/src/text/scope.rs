//! The values of a function: their names, and the inference of their types.
//!
//! A value's type is written, or fixed by its operation, or follows from the type of an operand. That
//! operand may be defined further down, so each instruction that cannot be typed yet waits on its operands,
//! and is tried again when one of them gets its type. It has at most two such operands, so this is linear.

use std::collections::HashMap;

use super::diagnostic::{Checked, Report, Reported, Span, count};
use super::mnemonic::{self, conversion_results, only};
use super::quote;
use super::syntax::{Binding, Body, Name, Operand, OperandKind, Statement};
use crate::{CallConv, Module, Op, Signature, Type, Value};

/// What is known of a named value.
pub(super) struct Local {
    span: Span,
    pub ty: Option<Type>,
    /// Its value in the draft, or a forward reference to it.
    pub value: Option<Value>,
}

/// The named values of one function.
pub(super) struct Scope<'b> {
    locals: HashMap<&'b str, Local>,
    pub slot_address_type: Type,
}

/// The signature of what a call names, if it is known.
pub(super) fn callee_signature<'a>(module: &'a Module, call: &'a Statement) -> Option<&'a Signature> {
    match (&call.signature, &call.operands[0].kind) {
        (Some(written), _) => Some(&written.0),
        (None, OperandKind::Symbol(name)) => {
            Some(module.function_signature(module.lookup_function(&name.text)?))
        }
        _ => None,
    }
}

/// The operands from whose type that of the first result follows.
pub(super) fn sources<'a, 's>(statement: &'a Statement<'s>) -> &'a [Operand<'s>] {
    match statement.op {
        Op::Const(_) | Op::Unary(_) | Op::Binary(_) | Op::Overflow(_) | Op::Convert(_) => &statement.operands,
        Op::AtomicRmw(..) | Op::AtomicCas(_) => &statement.operands,
        Op::Select => &statement.operands[1..],
        _ => &[],
    }
}

/// The type of each result, where the operation fixes it. It is `None` for a call to something unknown.
fn fixed_results(module: &Module, statement: &Statement) -> Option<Vec<Option<Type>>> {
    Some(match statement.op {
        Op::Call(..) => callee_signature(module, statement)?.results.iter().copied().map(Some).collect(),
        Op::Compare(_) => vec![Some(Type::I32)],
        Op::TagBits(_) | Op::ThreadAddress(_) | Op::ContextLoad(_) => vec![Some(Type::Word)],
        Op::Heap(op, _) => op.result().into_iter().map(Some).collect(),
        Op::StackAdd => vec![Some(Type::StackPtr)],
        Op::Poll | Op::ContextStore(_) => Vec::new(),
        Op::Overflow(_) => vec![None, Some(Type::I32)],
        Op::Convert(op) => vec![only(conversion_results(op, None))],
        Op::Store(_) | Op::Copy(_) | Op::Fill(_) | Op::AtomicStore(_) | Op::Fence => Vec::new(),
        op if op.is_terminator() => Vec::new(),
        _ => vec![None],
    })
}

impl<'b> Scope<'b> {
    /// Collects the values of `body` and infers their types. The second result is an error if some fault
    /// was reported. If none was, a value with no type depends on an unknown name.
    pub fn new(
        module: &Module,
        conv: CallConv,
        body: &'b Body,
        report: &mut Report,
    ) -> (Scope<'b>, Checked<()>) {
        let mut scope = Scope { locals: HashMap::new(), slot_address_type: conv.slot_address_type() };
        let mut outcome = Ok(());
        let mut untyped = Vec::new();
        for block in &body.blocks {
            for param in &block.params {
                outcome = outcome.and(scope.define(param, param.ty, report));
            }
            for statement in &block.statements {
                let defined = scope.define_results(module, statement, report);
                let first = statement.results.first().and_then(|result| result.name.as_ref());
                if let Some(name) =
                    first.filter(|name| defined.is_ok() && scope.locals[&*name.text].ty.is_none())
                {
                    untyped.push((&*name.text, statement));
                }
                outcome = outcome.and(defined);
            }
        }
        scope.infer(&untyped);
        (scope, outcome)
    }

    fn define(&mut self, binding: &'b Binding, ty: Option<Type>, report: &mut Report) -> Checked<()> {
        let Some(name) = &binding.name else { return Ok(()) };
        if let Some(first) = self.locals.get(&*name.text) {
            return Err(report.duplicate(name.span, first.span));
        }
        self.locals.insert(&name.text, Local { span: name.span, ty, value: None });
        Ok(())
    }

    fn define_results(
        &mut self,
        module: &Module,
        statement: &'b Statement,
        report: &mut Report,
    ) -> Checked<()> {
        let (results, fixed) = (&statement.results, fixed_results(module, statement));
        let may_drop = matches!(statement.op, Op::Call(..) | Op::AtomicRmw(..) | Op::AtomicCas(_));
        let mut outcome = Ok(());
        if let Some(fixed) = &fixed
            && fixed.len() != results.len()
            && !(may_drop && results.is_empty())
        {
            let (name, gives) = (mnemonic::of(statement.op), count(fixed.len(), "result"));
            let message = format!("this `{name}` gives {gives}, but has {}", count(results.len(), "name"));
            outcome = Err(report.error(statement.span, message));
        }
        for (position, result) in results.iter().enumerate() {
            let fixed = fixed.as_ref().and_then(|fixed| *fixed.get(position)?);
            if let (Some(fixed), Some(written)) = (fixed, result.ty)
                && fixed != written
            {
                outcome = Err(report.error(result.span, format!("this result is {fixed}, not {written}")));
            }
            outcome = outcome.and(self.define(result, result.ty.or(fixed), report));
        }
        outcome
    }

    fn infer(&mut self, untyped: &[(&'b str, &'b Statement)]) {
        let mut waiting: HashMap<&str, Vec<usize>> = HashMap::new();
        let mut ready: Vec<(usize, bool)> = (0..untyped.len()).rev().map(|index| (index, true)).collect();
        while let Some((index, is_first_try)) = ready.pop() {
            let (name, statement) = untyped[index];
            let ty = self.inferred(statement);
            if let Some(local) = self.locals.get_mut(name).filter(|local| local.ty.is_none() && ty.is_some())
            {
                local.ty = ty;
                ready.extend(waiting.remove(name).into_iter().flatten().map(|index| (index, false)));
            } else if is_first_try {
                for operand in sources(statement) {
                    if let OperandKind::Value(source) = &operand.kind {
                        waiting.entry(&source.text).or_default().push(index);
                    }
                }
            }
        }
    }

    /// The type of the first result, as far as the operands tell.
    fn inferred(&self, statement: &Statement) -> Option<Type> {
        let source = self.common_type(sources(statement));
        match statement.op {
            Op::Convert(op) => only(conversion_results(op, source)),
            _ => source,
        }
    }

    /// The type of the first result of an instruction whose operation does not fix it.
    pub fn result_type(&self, statement: &Statement) -> Option<Type> {
        statement.results.first().and_then(|result| result.ty).or_else(|| self.inferred(statement))
    }

    /// The type of the first of `operands` to have one.
    pub fn common_type(&self, operands: &[Operand]) -> Option<Type> {
        operands.iter().find_map(|operand| match &operand.kind {
            OperandKind::Value(name) => self.locals.get(&*name.text)?.ty,
            OperandKind::Number(_, ty) => *ty,
            OperandKind::Slot(_) => Some(self.slot_address_type),
            _ => Some(Type::Word),
        })
    }

    pub fn local(&mut self, name: &Name, report: &mut Report) -> Checked<&mut Local> {
        if !self.locals.contains_key(&*name.text) {
            report.unknown(name.span, "value", self.locals.keys().map(|name| quote::name('%', name)));
        }
        self.locals.get_mut(&*name.text).ok_or(Reported)
    }
}
