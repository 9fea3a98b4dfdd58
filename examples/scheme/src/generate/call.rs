//! Calls.
//!
//! A known procedure is called directly. For any other, the caller compares the arity in the closure's header with
//! its number of arguments, so that every indirect call has the callee's own signature.

use springtail::ir::{Address, Error, Narrow, Type, Value};

use super::function::{Function, Goal};
use super::guest;
use crate::tree::{Expr, Form, Var};
use crate::value::{self, BY_LIST, PAIR};

impl Function<'_, '_> {
    pub fn call(&mut self, call: &Expr, goal: Goal) {
        let Some(callee) = self.vars.known_callee(call) else { return self.call_unknown(call, goal) };
        let procedure = self.vars.procedure(callee);
        let (required, rest) = call.args[1..].split_at(procedure.required());
        let argument = |(arg, &param): (_, &Var)| self.value(arg, self.vars[param].kind.ty());
        let mut args: Vec<Value> = required.iter().zip(&procedure.params).map(argument).collect();
        if procedure.has_rest {
            let rest = self.values(rest);
            args.push(self.list(&rest));
        }
        self.locate(call);
        match procedure.form {
            Form::Loop => return self.b.jump(self.loops[&callee], &args),
            Form::Lifted => {
                for &var in &procedure.free {
                    let held = self.held(var);
                    args.push(self.convert(held, self.vars[var].ty()));
                }
            }
            Form::Closure => {
                args.insert(0, if procedure.free.is_empty() { self.immediate(0) } else { self.held(callee) })
            }
        }
        let id = self.unit.symbols.code[&callee].direct;
        if let Goal::Return = goal {
            return self.b.tail_call(id, &args);
        }
        let result = self.b.call(id, &args).to_vec();
        self.deliver(result[0], goal);
    }

    fn call_unknown(&mut self, call: &Expr, goal: Goal) {
        let (args, layout) = (self.values(&call.args), value::closure(0));
        let (closure, count) = (args[0], args.len() - 1);
        self.locate(call);
        if count < BY_LIST {
            let by_list = self.cold_block();
            let is_procedure = self.has_tag(closure, 7, layout.tag());
            self.require(is_procedure, by_list);
            let arity =
                self.b.load(Type::I32, Address::new(closure).offset(layout.type_offset()).narrow(Narrow::U8));
            let given = self.b.i32(count as i32);
            let fits = self.b.eq(arity, given);
            self.require(fits, by_list);
            self.call_closure(&args, goal);
            self.b.switch_to(by_list);
        }
        let (list, count) = (self.list(&args[1..]), self.immediate(value::fixnum(count as i64)));
        self.call_helper(self.unit.helpers.check_call, &[closure, count]);
        self.call_closure(&[closure, list], goal);
    }

    /// The closure is the first argument.
    fn call_closure(&mut self, args: &[Value], goal: Goal) {
        let signature = self.b.module().intern_signature(guest(&[Type::Ref; BY_LIST][..args.len()]));
        let (signature, code) =
            (signature.expect("it is short"), self.field(Type::Word, args[0], value::closure(0), 0));
        if let Goal::Return = goal {
            return self.b.tail_call_indirect(signature, code, args);
        }
        let result = self.b.call_indirect(signature, code, args).to_vec();
        self.deliver(result[0], goal);
    }

    pub fn call_helper(&mut self, helper: Var, args: &[Value]) -> Value {
        let mut all = vec![self.immediate(0)];
        all.extend(args.iter().map(|&arg| self.convert(arg, Type::Ref)));
        self.b.call(self.unit.symbols.code[&helper].direct, &all).to_vec()[0]
    }

    fn values(&mut self, exprs: &[Expr]) -> Vec<Value> {
        exprs.iter().map(|expr| self.value(expr, Type::Ref)).collect()
    }

    fn list(&mut self, items: &[Value]) -> Value {
        let empty = self.immediate(value::EMPTY_LIST);
        items.iter().rfold(empty, |rest, &first| self.allocate(PAIR, &[first, rest]))
    }

    /// Writes the entry of a procedure that takes its arguments as a list.
    pub fn unpack_arguments(mut self) -> Result<(), Error> {
        let (procedure, mut args, mut list) =
            (self.vars.procedure(self.own), vec![self.b.param(0)], self.b.param(1));
        let required = self.immediate(value::fixnum(procedure.required() as i64));
        let has_rest = self.b.i32(procedure.has_rest.into());
        self.call_helper(self.unit.helpers.check_count, &[list, required, has_rest]);
        for _ in 0..procedure.required() {
            args.push(self.field(Type::Ref, list, PAIR, 0));
            list = self.field(Type::Ref, list, PAIR, 1);
        }
        args.extend(procedure.has_rest.then_some(list));
        self.b.tail_call(self.unit.symbols.code[&self.own].direct, &args);
        self.b.finish()
    }
}
