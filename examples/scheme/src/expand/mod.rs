//! From data to the core language. This file resolves names and calls; `forms.rs` has the syntax, and `bind.rs`
//! bodies and procedures. Of the prelude, only what a unit reaches is expanded.

mod bind;
mod forms;
mod prelude;

use std::mem;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use springtail::ir::{Condition, Module};

use crate::read::{Datum, Position, Result, Shape};
use crate::tree::{Expr, Form, Helpers, Kind, Op, Operator, Unit, Var, Variable, Variables};
use crate::value::UNSPECIFIED;
use bind::{Init, Step};
use prelude::{Builtin, Builtins};

/// Each operator, and the procedure of the prelude that applies it to operands of any kind.
const OPERATORS: [(&str, Operator, &str); 9] = [
    ("+", Operator::Add, "%add"),
    ("-", Operator::Subtract, "%subtract"),
    ("*", Operator::Multiply, "%multiply"),
    ("/", Operator::Divide, "%divide"),
    ("=", Operator::Compare(Condition::Eq, Condition::Eq), "%equal?"),
    ("<", Operator::Compare(Condition::SLt, Condition::Lt), "%less?"),
    (">", Operator::Compare(Condition::SGt, Condition::Gt), "%greater?"),
    ("<=", Operator::Compare(Condition::SLe, Condition::Le), "%at-most?"),
    (">=", Operator::Compare(Condition::SGe, Condition::Ge), "%at-least?"),
];

/// The most items in the forms around an expression, which bounds the depth of the tree.
const MOST_DEPTH: usize = 10_000;

/// What names mean where the expander is.
#[derive(Default)]
struct Scope {
    locals: Vec<(Rc<str>, Var)>,
    is_prelude: bool,
}

#[derive(Default)]
pub struct Expander {
    pub vars: Variables,
    /// Later units may call or redefine whatever this one defines.
    is_interactive: bool,
    builtins: Builtins,
    globals: FxHashMap<Rc<str>, Var>,
    /// The names that have a `set!` anywhere.
    assigned: FxHashSet<Rc<str>>,
    /// In the REPL, the procedure that a global was last defined as.
    assumed: FxHashMap<Var, Var>,
    /// The last global of a file that has been mentioned, in the order of their definitions.
    horizon: Var,
    /// Procedures of the prelude that are still to be expanded.
    reached: Vec<(Var, Init)>,
    bodies: Vec<(Var, Expr)>,
    scope: Scope,
    at: Option<Position>,
    depth: usize,
}

impl Expander {
    pub fn new(primitives: &Module, is_interactive: bool) -> Expander {
        Expander { builtins: prelude::builtins(primitives), is_interactive, ..Expander::default() }
    }

    pub fn unit(&mut self, forms: &[Datum]) -> Result<Unit> {
        (self.scope, self.at, self.depth) = Default::default();
        self.bodies.clear();
        let (top, before) = (self.fresh("top"), (self.globals.clone(), self.assumed.clone()));
        self.vars.procedure_mut(top).form = Form::Closure;
        let body = self.top_level(forms).inspect_err(|_| (self.globals, self.assumed) = before)?;
        self.bodies.push((top, body));

        let [load, run, check_call, check_count] =
            ["%load", "%run", "%check-call", "%check-count"].map(|name| self.helper(name));
        self.scope.is_prelude = true;
        while let Some((var, init)) = self.reached.pop() {
            let body = self.procedure(var, &init).expect("the prelude is good");
            self.bodies.push((var, body));
        }
        Ok(Unit {
            top,
            bodies: mem::take(&mut self.bodies),
            helpers: Helpers { load, run, check_call, check_count },
        })
    }

    fn node(&self, op: Op, args: impl Into<Vec<Expr>>) -> Expr {
        Expr { op, args: args.into(), at: self.at, kind: Default::default() }
    }

    fn literal(&self, shape: Shape) -> Expr {
        self.node(Op::Literal(shape), [])
    }

    fn unspecified(&self) -> Expr {
        self.node(Op::Immediate(UNSPECIFIED), [])
    }

    fn fresh(&mut self, name: impl Into<Rc<str>>) -> Var {
        self.vars.0.push(Variable { name: name.into(), is_ready: true, ..Variable::default() });
        Var(self.vars.0.len() - 1)
    }

    /// The variable of this name, unless it is the prelude's or there is none.
    fn lookup(&self, name: &str) -> Option<Var> {
        let local = self.scope.locals.iter().rev().find(|local| *local.0 == *name).map(|local| local.1);
        local.or_else(|| self.globals.get(name).copied().filter(|_| !self.scope.is_prelude))
    }

    /// The name that a datum is, unless a variable hides what that means to the compiler or the prelude.
    fn keyword<'d>(&self, datum: &'d Datum) -> Option<&'d str> {
        let is_visible = |name: &&str| self.scope.is_prelude || !name.starts_with('%');
        datum.symbol().map(|name| &**name).filter(|name| is_visible(name) && self.lookup(name).is_none())
    }

    fn variable(&mut self, datum: &Datum) -> Result<Var> {
        let name = forms::name(datum)?;
        Ok(match self.keyword(datum) {
            Some(name) if forms::usage(name).is_some() => {
                return datum.at.fail(format!("`{name}` is syntax, not a variable"));
            }
            Some(name) if self.scope.is_prelude || self.builtins.contains_key(name) => self.builtin(name),
            _ => self.lookup(name).unwrap_or_else(|| self.global(name)),
        })
    }

    fn global(&mut self, name: &Rc<str>) -> Var {
        self.globals.get(name).copied().unwrap_or_else(|| {
            let var = self.fresh(name.clone());
            (self.vars[var].is_global, self.vars[var].is_ready) = (true, false);
            self.globals.insert(name.clone(), var);
            var
        })
    }

    /// A variable of the prelude: a procedure, a constant, or one that starts unbound.
    fn builtin(&mut self, name: &str) -> Var {
        let builtin = self.builtins.get(name).unwrap_or_else(|| panic!("the prelude has no `{name}`"));
        if let Some(var) = builtin.var {
            return var;
        }
        let init = builtin
            .general
            .as_ref()
            .or(builtin.inline.as_ref())
            .expect("a primitive is only called")
            .init()
            .clone();
        let var = self.fresh(name);
        self.builtins.get_mut(name).expect("it was found above").var = Some(var);
        self.vars[var].is_global = true;
        match init {
            Init::Value(Datum { shape: Shape::Symbol(_), .. }) => self.vars[var].kind = Kind::Any,
            Init::Value(datum) => self.vars[var].constant = Some(datum.shape),
            Init::Lambda(..) => {
                self.vars.procedure_mut(var).form =
                    if self.is_interactive { Form::Closure } else { Form::Lifted };
                self.reached.push((var, init));
            }
        }
        var
    }

    /// A procedure of the prelude whose calls the analysis does not see.
    fn helper(&mut self, name: &str) -> Var {
        let var = self.builtin(name);
        self.vars.procedure_mut(var).form = Form::Closure;
        var
    }

    fn get(&mut self, var: Var) -> Result<Expr> {
        let (get, variable) = (self.node(Op::Get(var), []), &mut self.vars[var]);
        variable.uses += 1;
        match variable.constant.clone() {
            Some(constant) => Ok(self.literal(constant)),
            None if variable.is_ready => Ok(get),
            None => {
                (variable.is_early, variable.kind) = (true, Kind::Any);
                let name = Shape::Symbol(variable.name.clone());
                self.call_builtin("%bound", vec![get, self.literal(name)])
            }
        }
    }

    fn exprs(&mut self, data: &[Datum]) -> Result<Vec<Expr>> {
        data.iter().map(|datum| self.expr(datum)).collect()
    }

    fn expr(&mut self, datum: &Datum) -> Result<Expr> {
        self.within(datum.at, datum.list().map_or(0, <[_]>::len), |this| match &datum.shape {
            Shape::Symbol(name) => {
                let var = this.variable(datum)?;
                if this.vars[var].procedure.is_some() && this.globals.get(name) == Some(&var) {
                    this.horizon = this.horizon.max(var);
                }
                this.get(var)
            }
            Shape::List(items, None) if !items.is_empty() => this.form(datum.at, items),
            Shape::List(_, None) => datum.at.fail("`()` is no expression; the empty list is `'()`"),
            Shape::List(..) => datum.at.fail("an expression cannot have a dot"),
            shape => Ok(this.literal(shape.clone())),
        })
    }

    /// Expands a form that has this position and so many items.
    fn within<T>(
        &mut self,
        at: Position,
        items: usize,
        expand: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = (self.at, self.depth);
        if !self.scope.is_prelude {
            (self.at, self.depth) = (Some(at), self.depth + items);
        }
        if self.depth > MOST_DEPTH {
            return at.fail(format!("this form and those around it have more than {MOST_DEPTH} parts"));
        }
        let result = expand(self);
        (self.at, self.depth) = outer;
        result
    }

    fn form(&mut self, at: Position, items: &[Datum]) -> Result<Expr> {
        match self.keyword(&items[0]) {
            Some(name) if forms::usage(name).is_some() => self.syntax(at, name, &items[1..]),
            Some(name) if self.scope.is_prelude || self.builtins.contains_key(name) => {
                let args = self.exprs(&items[1..])?;
                self.call_builtin(name, args)
            }
            _ => {
                let mut args = self.exprs(items)?;
                let assumed = items[0].symbol().and_then(|name| self.assumed.get(&self.lookup(name)?));
                let Some(&procedure) = assumed else { return Ok(self.node(Op::Call, args)) };
                let (mut steps, mut direct, mut general) =
                    (Vec::new(), vec![self.get(procedure)?], vec![args.remove(0)]);
                for arg in args {
                    let var = self.fresh("argument");
                    steps.push(Step::Value(var, arg));
                    direct.push(self.get(var)?);
                    general.push(self.get(var)?);
                }
                let [direct, general] = [direct, general].map(|args| self.node(Op::Call, args));
                let choice = self.node(Op::If, [self.node(Op::Holds(procedure), []), direct, general]);
                Ok(self.finish(steps, choice))
            }
        }
    }

    fn set(&self, var: Var, value: Expr) -> Expr {
        let set = self.node(Op::Set(var), [value]);
        match self.assumed.get(&var) {
            Some(&procedure) => self.node(Op::Begin, [self.node(Op::Retract(procedure), []), set]),
            None => set,
        }
    }

    fn call_builtin(&mut self, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
        if let Some(&(_, operator, general)) = OPERATORS.iter().find(|entry| entry.0 == name)
            && (args.len() == 2 || args.len() > 2 && !matches!(operator, Operator::Compare(..)))
        {
            let general = self.helper(general);
            let apply = |left, right| self.node(Op::Arithmetic(operator, general), [left, right]);
            return Ok(args.into_iter().reduce(apply).expect("there are two or more"));
        }
        let op = match (name, args.len(), self.builtins.get(name)) {
            ("%throw", 1, _) => Op::Throw { keeps_trace: false },
            ("fixnum?", 1, _) => Op::Is(Kind::Fixnum),
            ("flonum?", 1, _) => Op::Is(Kind::Flonum),
            ("not", 1, _) => {
                args.extend([false, true].map(|answer| self.literal(Shape::Boolean(answer))));
                Op::If
            }
            (_, _, Some(&Builtin { primitive: Some((id, kind)), .. })) => Op::Primitive(id, kind),
            (_, count, Some(Builtin { inline: Some(source), .. })) if source.init().accepts(count) => {
                return self.inline(&source.init().clone(), args);
            }
            _ => {
                let var = self.builtin(name);
                args.insert(0, self.get(var)?);
                Op::Call
            }
        };
        Ok(self.node(op, args))
    }

    /// The body of a `define-inline`, with its parameters bound to `args`.
    fn inline(&mut self, init: &Init, mut args: Vec<Expr>) -> Result<Expr> {
        let Init::Lambda(params, has_rest, body) = init else { unreachable!("it accepts arguments") };
        if *has_rest {
            let mut list = self.literal(Shape::List([].into(), None));
            for arg in args.split_off(params.len() - 1).into_iter().rev() {
                list = self.call_builtin("%cons", vec![arg, list])?;
            }
            args.push(list);
        }
        let outer = mem::replace(&mut self.scope, Scope { locals: Vec::new(), is_prelude: true });
        let mut steps = Vec::new();
        for (name, arg) in params.iter().zip(args) {
            let var = self.declare(name);
            match arg.op {
                // So a name for an error is loaded only on the way to that.
                Op::Literal(shape) if !matches!(shape, Shape::List(..) | Shape::Vector(_)) => {
                    self.vars[var].constant = Some(shape)
                }
                _ => steps.push(Step::Value(var, arg)),
            }
        }
        let body = self.sequence(body)?;
        self.scope = outer;
        Ok(self.finish(steps, body))
    }
}
