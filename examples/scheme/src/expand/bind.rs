//! Procedures, bodies and the top level: all that binds a name.

use std::collections::HashSet;
use std::rc::Rc;

use super::{Expander, forms};
use crate::read::{Datum, Position, Result, Shape};
use crate::tree::{Expr, Form, Kind, Op, Var};
use crate::value::UNBOUND;

const MOST_PARAMETERS: usize = 250;

/// What a name is given.
#[derive(Clone)]
pub enum Init {
    Value(Datum),
    /// The parameters, whether the last takes the rest, and the body.
    Lambda(Rc<[Rc<str>]>, bool, Rc<[Datum]>),
}

impl Init {
    pub fn lambda(params: &[Datum], rest: Option<&Datum>, body: &[Datum]) -> Result<Init> {
        if let Some(extra) = params.get(MOST_PARAMETERS) {
            return extra.at.fail(format!("a procedure can have only {MOST_PARAMETERS} parameters"));
        }
        Ok(Init::Lambda(distinct(params.iter().chain(rest))?.into(), rest.is_some(), body.into()))
    }

    pub fn accepts(&self, count: usize) -> bool {
        let Init::Lambda(params, has_rest, _) = self else { return false };
        count == params.len() || *has_rest && count + 1 >= params.len()
    }
}

/// The names that one form binds.
pub fn distinct<'d>(data: impl Iterator<Item = &'d Datum>) -> Result<Vec<Rc<str>>> {
    let mut seen = HashSet::new();
    let check = |datum: &'d Datum| match forms::name(datum)? {
        name if seen.insert(name) => Ok(name.clone()),
        name => datum.at.fail(format!("`{name}` is bound twice")),
    };
    data.map(check).collect()
}

pub struct Definition {
    pub name: Rc<str>,
    pub init: Init,
    pub at: Position,
}

impl Definition {
    /// From what follows `define`.
    pub fn parse(at: Position, parts: &[Datum]) -> Result<Definition> {
        let (name, init) = match parts {
            [Datum { shape: Shape::List(head, rest), .. }, body @ ..]
                if !head.is_empty() && !body.is_empty() =>
            {
                (&head[0], Init::lambda(&head[1..], rest.as_deref(), body)?)
            }
            [name, value] => (name, Init::Value(value.clone())),
            _ => return forms::misuse(at, "define"),
        };
        Ok(Definition { name: forms::name(name)?.clone(), init, at })
    }
}

/// A part of a body.
pub enum Item<'d> {
    Definition(Definition),
    Expression(&'d Datum),
}

impl Item<'_> {
    fn definition(&self) -> Option<&Definition> {
        if let Item::Definition(definition) = self { Some(definition) } else { None }
    }
}

/// What happens before the last expression of a scope.
pub enum Step {
    Effect(Expr),
    Value(Var, Expr),
    /// With their bodies.
    Procedures(Vec<(Var, Expr)>),
}

/// How many of the tail positions in `expr` call `var` with so many arguments.
fn tail_calls(expr: &Expr, var: Var, count: usize) -> usize {
    let own = usize::from(expr.callee() == Some(var) && expr.args.len() == count + 1);
    own + expr.tails().iter().map(|tail| tail_calls(tail, var, count)).sum::<usize>()
}

impl Expander {
    pub(super) fn declare(&mut self, name: &Rc<str>) -> Var {
        let var = self.fresh(name.clone());
        self.scope.locals.push((name.clone(), var));
        var
    }

    /// Forgets the names that `expand` declares, once it is done.
    pub(super) fn scoped(&mut self, expand: impl FnOnce(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let outer = self.scope.locals.len();
        expand(self).inspect(|_| self.scope.locals.truncate(outer))
    }

    /// Makes `var` a procedure, and gives its body.
    pub(super) fn procedure(&mut self, var: Var, lambda: &Init) -> Result<Expr> {
        let Init::Lambda(params, has_rest, body) = lambda else { unreachable!("it is a procedure") };
        self.vars.procedure_mut(var).has_rest = *has_rest;
        self.scoped(|this| {
            this.vars.procedure_mut(var).params = params.iter().map(|name| this.declare(name)).collect();
            this.body(body)
        })
    }

    pub(super) fn value(&mut self, name: &str, init: &Init) -> Result<Expr> {
        if let Init::Value(datum) = init {
            return self.expr(datum);
        }
        let var = self.fresh(name);
        let (body, get) = (self.procedure(var, init)?, self.get(var)?);
        Ok(self.finish(vec![Step::Procedures(vec![(var, body)])], get))
    }

    /// Sees a `lambda` for what it is.
    pub(super) fn definition(&self, definition: Definition) -> Result<Definition> {
        match &definition.init {
            Init::Value(datum)
                if let Some([head, parts @ ..]) = datum.list()
                    && self.keyword(head) == Some("lambda") =>
            {
                Ok(Definition { init: forms::lambda(datum.at, parts)?, ..definition })
            }
            _ => Ok(definition),
        }
    }

    /// Whether the name always stands for the same procedure.
    pub(super) fn is_fixed(&self, definition: &Definition) -> bool {
        matches!(definition.init, Init::Lambda(..))
            && (self.scope.is_prelude || !self.assigned.contains(&definition.name))
    }

    /// Puts `steps` before `last`.
    pub(super) fn finish(&mut self, steps: Vec<Step>, last: Expr) -> Expr {
        steps.into_iter().rfold(last, |scope, step| match step {
            Step::Effect(effect) => self.node(Op::Begin, [effect, scope]),
            Step::Value(var, value) => self.node(Op::Let(var), [value, scope]),
            Step::Procedures(mut group) => {
                if let [(var, ref body)] = group[..]
                    && let (uses, procedure) = (self.vars[var].uses, self.vars.procedure_mut(var))
                    && let count = procedure.params.len()
                    && !procedure.has_rest
                    && tail_calls(body, var, count) + tail_calls(&scope, var, count) == uses
                {
                    procedure.form = Form::Loop;
                    return self.node(Op::Loop(var), [scope, group.remove(0).1]);
                }
                let vars = group.iter().map(|entry| entry.0).collect();
                self.bodies.extend(group);
                self.node(Op::Procedures(vars), [scope])
            }
        })
    }

    fn items<'d>(&self, forms: &'d [Datum], items: &mut Vec<Item<'d>>) -> Result<()> {
        forms.iter().try_for_each(|form| {
            let (head, parts) = form.list().and_then(<[_]>::split_first).unzip();
            match (head.and_then(|head| self.keyword(head)), parts) {
                (Some("begin"), Some(parts)) => self.items(parts, items)?,
                (Some("define"), Some(parts)) => {
                    items.push(Item::Definition(self.definition(Definition::parse(form.at, parts)?)?));
                }
                _ => items.push(Item::Expression(form)),
            }
            Ok(())
        })
    }

    /// There must be a form.
    pub(super) fn body(&mut self, forms: &[Datum]) -> Result<Expr> {
        let mut items = Vec::new();
        self.items(forms, &mut items)?;
        let Some(Item::Expression(last)) = items.pop() else {
            return forms[forms.len() - 1].at.fail("a body must end with an expression");
        };
        self.within(forms[0].at, items.len(), |this| this.recursive(&items, |this| this.expr(last)))
    }

    /// `letrec*`. Procedures that are defined one after another are made together. Any other name that is used before
    /// its definition gets a cell, which is checked.
    pub(super) fn recursive(
        &mut self,
        items: &[Item],
        last: impl FnOnce(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        self.scoped(|this| {
            let first = this.scope.locals.len();
            for Definition { name, at, .. } in items.iter().filter_map(Item::definition) {
                if this.scope.locals[first..].iter().any(|local| local.0 == *name) {
                    return at.fail(format!("`{name}` is bound twice"));
                }
                let var = this.declare(name);
                this.vars[var].is_ready = false;
            }
            let vars: Vec<Var> = this.scope.locals[first..].iter().map(|local| local.1).collect();
            let (mut steps, mut next, mut rest) = (Vec::new(), vars.iter().copied(), items);
            while let Some(item) = rest.first() {
                let is_fixed =
                    |&(var, it): &(Var, &Definition)| this.is_fixed(it) && !this.vars[var].is_early;
                let group: Vec<_> =
                    next.clone().zip(rest.iter().map_while(Item::definition)).take_while(is_fixed).collect();
                rest = &rest[group.len().max(1)..];
                steps.push(match item {
                    Item::Expression(datum) => Step::Effect(this.expr(datum)?),
                    Item::Definition(Definition { name, init, at }) if group.is_empty() => {
                        let var = next.next().expect("each definition has one");
                        let value = this.within(*at, 0, |this| this.value(name, init))?;
                        this.vars[var].is_ready = true;
                        match this.vars[var].is_early {
                            true => Step::Effect(this.node(Op::Set(var), [value])),
                            false => Step::Value(var, value),
                        }
                    }
                    Item::Definition(_) => {
                        next.by_ref().take(group.len()).for_each(|var| this.vars[var].is_ready = true);
                        let body = |(var, it): (Var, &Definition)| Ok((var, this.procedure(var, &it.init)?));
                        Step::Procedures(group.into_iter().map(body).collect::<Result<_>>()?)
                    }
                });
            }
            for var in vars {
                if this.vars[var].is_early {
                    (this.vars[var].is_assigned, this.vars[var].is_captured) = (true, true);
                    steps.insert(0, Step::Value(var, this.node(Op::Immediate(UNBOUND), [])));
                }
            }
            last(this).map(|last| this.finish(steps, last))
        })
    }

    fn find_assignments(&mut self, datum: &Datum) {
        let Some(items) = datum.list() else { return };
        if let [head, name, _] = items
            && head.symbol().is_some_and(|head| &**head == "set!")
        {
            self.assigned.extend(name.symbol().cloned());
        }
        items.iter().for_each(|item| self.find_assignments(item));
    }

    /// In a file, a name that is defined once and never assigned is a constant if its value is a procedure, a number
    /// or the like. In the REPL every global may change, and the value of an expression is shown.
    pub(super) fn top_level(&mut self, forms: &[Datum]) -> Result<Expr> {
        forms.iter().for_each(|form| self.find_assignments(form));
        let is_import =
            |form: &&Datum| form.list().and_then(|items| self.keyword(items.first()?)) == Some("import");
        let (mut items, mut seen) = (Vec::new(), HashSet::new());
        self.items(&forms[forms.iter().take_while(is_import).count()..], &mut items)?;
        let definitions = items.iter().filter_map(Item::definition);
        let again = definitions.clone().filter(|it| !seen.insert(&it.name));
        self.assigned.extend(again.map(|it| it.name.clone()));
        for definition in definitions {
            let var = self.global(&definition.name);
            if self.is_interactive {
                self.vars[var].kind = Kind::Any;
            } else if self.is_fixed(definition) {
                (self.vars[var].is_ready, self.vars[var].procedure) = (true, Some(Default::default()));
            }
        }
        let mut effects = vec![self.unspecified()];
        for item in &items {
            effects.push(match item {
                // Alone, it is sure to run. And no code so far assigns the name, which would not retract it.
                Item::Definition(it) if self.is_interactive && items.len() == 1 && self.is_fixed(it) => {
                    self.assume(it)?
                }
                Item::Definition(definition) => {
                    self.within(definition.at, 0, |this| this.define(definition))?
                }
                Item::Expression(datum) => self.expr(datum)?,
            });
        }
        let all = self.node(Op::Begin, effects);
        if self.is_interactive {
            self.call_builtin("%show", vec![all])
        } else {
            Ok(self.node(Op::Begin, [all, self.unspecified()]))
        }
    }

    fn define(&mut self, Definition { name, init, .. }: &Definition) -> Result<Expr> {
        let var = self.global(name);
        if self.vars[var].procedure.is_some() {
            let body = self.procedure(var, init)?;
            self.bodies.push((var, body));
            return Ok(self.unspecified());
        }
        let value = self.value(name, init)?;
        // If a procedure further down has been mentioned, it may run before this does.
        self.vars[var].is_ready |= !self.is_interactive && self.horizon <= var;
        if let Op::Literal(
            shape @ (Shape::Integer(_) | Shape::Real(_) | Shape::Boolean(_) | Shape::Character(_)),
        ) = &value.op
            && !(self.is_interactive || self.assigned.contains(name))
        {
            self.vars[var].constant = Some(shape.clone());
        }
        Ok(self.set(var, value))
    }

    /// Defines a procedure in the REPL, so that calls go straight to it until the name is next given a value.
    fn assume(&mut self, Definition { name, init, .. }: &Definition) -> Result<Expr> {
        let (var, procedure) = (self.global(name), self.fresh(name.clone()));
        let set = self.set(var, self.node(Op::Get(procedure), []));
        self.assumed.insert(var, procedure);
        let body = self.procedure(procedure, init)?;
        self.bodies.push((procedure, body));
        Ok(set)
    }
}
