//! What the generator must know of a unit: which procedures need a closure, what each captures, and the kind of
//! every expression.
//!
//! Kinds flow through variables, and through the parameters and results of known calls. They and the sets of free
//! variables start empty and only grow, so the walk is repeated until nothing changes.

use crate::read::Shape;
use crate::tree::{Expr, Form, Kind, Op, Operator, Unit, Var, Variables};

/// With more parameters and free variables than this, a closure is cheaper than passing them all.
const MOST_LIFTED: usize = 24;

pub fn analyse(vars: &mut Variables, unit: &Unit) {
    let mut walk = Walk { vars, own: unit.top, has_changed: true };
    for (var, body) in &unit.bodies {
        walk.own = *var;
        walk.own_params(*var);
        walk.survey(body);
    }
    // Results flow fastest in one order, and arguments in the other.
    let mut order: Vec<_> = unit.bodies.iter().collect();
    while std::mem::take(&mut walk.has_changed) {
        order.reverse();
        order.iter().for_each(|(var, body)| walk.procedure(*var, body));
    }
}

struct Walk<'a> {
    vars: &'a mut Variables,
    /// The procedure whose body this is.
    own: Var,
    has_changed: bool,
}

impl Walk<'_> {
    fn own_params(&mut self, procedure: Var) {
        for param in self.vars.procedure(procedure).params.clone() {
            self.vars[param].owner = Some(self.own);
        }
    }

    /// Gives each variable its owner, and finds the procedures that are used as values.
    fn survey(&mut self, expr: &Expr) {
        match expr.op {
            Op::Get(var) if let Some(procedure) = &mut self.vars[var].procedure => {
                procedure.form = Form::Closure
            }
            Op::Let(var) => self.vars[var].owner = Some(self.own),
            Op::Catch(code, value) => {
                [code, value].iter().for_each(|&var| self.vars[var].owner = Some(self.own))
            }
            Op::Procedures(ref group) => group.iter().for_each(|&var| self.vars[var].owner = Some(self.own)),
            Op::Loop(var) => self.own_params(var),
            _ => {}
        }
        let skipped = usize::from(self.vars.known_callee(expr).is_some());
        expr.args[skipped..].iter().for_each(|arg| self.survey(arg));
    }

    fn procedure(&mut self, var: Var, body: &Expr) {
        self.own = var;
        let result = self.expr(body);
        let procedure = self.vars.procedure_mut(var);
        let before = (procedure.result, procedure.form);
        procedure.result = procedure.result.join(result);
        if procedure.params.len() + procedure.free.len() > MOST_LIFTED {
            procedure.form = Form::Closure;
        }
        self.has_changed |= before != (procedure.result, procedure.form);
        let unknown = if procedure.form == Form::Closure { 0 } else { procedure.required() };
        procedure.params.clone()[unknown..].iter().for_each(|&param| self.flow(Kind::Any, param));
    }

    fn flow(&mut self, kind: Kind, to: Var) {
        let joined = self.vars[to].kind.join(kind);
        self.has_changed |= std::mem::replace(&mut self.vars[to].kind, joined) != joined;
    }

    /// Makes all that a use of `var` takes available in this procedure.
    fn need(&mut self, var: Var) {
        match &self.vars[var].procedure {
            Some(procedure) if procedure.form != Form::Closure => self.capture_free(var),
            Some(procedure) if procedure.free.is_empty() => {}
            _ => self.capture(var),
        }
    }

    fn capture_free(&mut self, procedure: Var) {
        self.vars.procedure(procedure).free.clone().into_iter().for_each(|var| self.capture(var));
    }

    fn capture(&mut self, var: Var) {
        let is_at_hand =
            var == self.own || self.vars[var].is_global || self.vars[var].owner == Some(self.own);
        if !is_at_hand && !self.vars.procedure(self.own).free.contains(&var) {
            self.vars.procedure_mut(self.own).free.push(var);
            (self.vars[var].is_captured, self.has_changed) = (true, true);
        }
    }

    fn expr(&mut self, expr: &Expr) -> Kind {
        let arg = |index: usize| expr.args[index].kind.get();
        for (index, each) in expr.args.iter().enumerate() {
            let kind = self.expr(each);
            if let (Op::Let(var) | Op::Set(var), 0) = (&expr.op, index) {
                self.flow(kind, *var);
            }
        }
        match expr.op {
            Op::Get(var) | Op::Set(var) => self.need(var),
            Op::Procedures(ref group) => group.iter().for_each(|&var| self.capture_free(var)),
            _ => {}
        }
        let kind = match expr.op {
            Op::Literal(Shape::Integer(_)) => Kind::Fixnum,
            Op::Literal(Shape::Real(_)) => Kind::Flonum,
            Op::Literal(Shape::Boolean(_)) | Op::Is(_) | Op::Holds(_) => Kind::Boolean,
            Op::Get(var) if self.vars[var].procedure.is_none() => self.vars[var].kind,
            Op::Call if let Some(callee) = self.vars.known_callee(expr) => {
                for index in 0..self.vars.procedure(callee).required() {
                    self.flow(arg(index + 1), self.vars.procedure(callee).params[index]);
                }
                // A loop's stays `Never`, since a jump gives nothing.
                self.vars.procedure(callee).result
            }
            Op::Literal(_) | Op::Immediate(_) | Op::Get(_) | Op::Set(_) | Op::Retract(_) | Op::Call => {
                Kind::Any
            }
            Op::Primitive(_, kind) => kind,
            Op::Arithmetic(operator, _) => match (operator, arg(0), arg(1)) {
                (_, Kind::Never, _) | (_, _, Kind::Never) => Kind::Never,
                (Operator::Compare(..), ..) => Kind::Boolean,
                (_, Kind::Flonum, _) | (_, _, Kind::Flonum) => Kind::Flonum,
                (_, Kind::Fixnum, Kind::Fixnum) if operator != Operator::Divide => Kind::Fixnum,
                _ => Kind::Any,
            },
            Op::If
                if let Op::Is(wanted) = expr.args[0].op
                    && let known = expr.args[0].args[0].kind.get()
                    && known != Kind::Any =>
            {
                if known == Kind::Never {
                    known
                } else {
                    arg(if known == wanted { 1 } else { 2 })
                }
            }
            Op::Or | Op::Catch(..) => arg(0).join(arg(1)),
            _ => expr.tails().iter().fold(Kind::Never, |kind, tail| kind.join(tail.kind.get())),
        };
        expr.kind.set(kind);
        kind
    }
}
