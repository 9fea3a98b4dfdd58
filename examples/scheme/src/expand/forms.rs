//! The special forms.

use std::rc::Rc;

use super::Expander;
use super::bind::{Definition, Init, Item, Step, distinct};
use crate::read::{Datum, Position, Result, Shape};
use crate::tree::{Expr, Kind, Op, Var};

/// What follows a keyword. It is empty for the syntax of R7RS that this Scheme lacks.
pub fn usage(keyword: &str) -> Option<&'static str> {
    Some(match keyword {
        "quote" => "DATUM",
        "if" => "TEST THEN [ELSE]",
        "define" => "NAME VALUE) or (define (NAME PARAMETER...) BODY...",
        "set!" => "NAME VALUE",
        "lambda" => "PARAMETERS BODY...",
        "begin" | "and" | "or" => "EXPRESSION...",
        "let" => "[NAME] ((NAME VALUE)...) BODY...",
        "let*" | "letrec" | "letrec*" => "((NAME VALUE)...) BODY...",
        "when" | "unless" => "TEST EXPRESSION...",
        "cond" => "(TEST EXPRESSION...)... [(else EXPRESSION...)]",
        "case" => "KEY ((DATUM...) EXPRESSION...)... [(else EXPRESSION...)]",
        "do" => "((NAME VALUE [STEP])...) (TEST EXPRESSION...) COMMAND...",
        "guard" => "(NAME (TEST EXPRESSION...)... [(else EXPRESSION...)]) BODY...",
        "import" => "LIBRARY...",
        "define-syntax" | "let-syntax" | "letrec-syntax" | "syntax-rules" | "define-record-type"
        | "define-values" | "let-values" | "let*-values" | "case-lambda" | "parameterize" | "delay"
        | "delay-force" | "quasiquote" | "define-library" | "cond-expand" | "include" => "",
        _ => return None,
    })
}

pub fn misuse<T>(at: Position, keyword: &str) -> Result<T> {
    at.fail(match usage(keyword).unwrap_or_default() {
        "" => format!("this Scheme has no `{keyword}`"),
        usage => format!("bad `{keyword}`: expected ({keyword} {usage})"),
    })
}

pub fn name(datum: &Datum) -> Result<&Rc<str>> {
    datum.symbol().map_or_else(|| datum.at.fail("expected a name"), Ok)
}

/// From what follows `lambda`.
pub fn lambda(at: Position, parts: &[Datum]) -> Result<Init> {
    match parts {
        [] | [_] => misuse(at, "lambda"),
        [Datum { shape: Shape::List(params, rest), .. }, body @ ..] => {
            Init::lambda(params, rest.as_deref(), body)
        }
        [rest, body @ ..] => Init::lambda(&[], Some(rest), body),
    }
}

/// The parts of each binding: a name and a value, and for `do` perhaps a step.
fn bindings<'d>(keyword: &str, list: &'d Datum) -> Result<Vec<&'d [Datum]>> {
    let parts = |binding: &'d Datum| match binding.list() {
        Some(parts) if parts.len() == 2 || parts.len() == 3 && keyword == "do" => Ok(parts),
        _ => misuse(binding.at, keyword),
    };
    list.list().map_or_else(|| misuse(list.at, keyword), |list| list.iter().map(parts).collect())
}

impl Expander {
    pub(super) fn syntax(&mut self, at: Position, keyword: &str, parts: &[Datum]) -> Result<Expr> {
        let (op, args) = match (keyword, parts) {
            ("quote", [datum]) => (Op::Literal(datum.shape.clone()), Vec::new()),
            ("if", [_, _, _]) => (Op::If, self.exprs(parts)?),
            ("if", [test, then]) => (Op::If, vec![self.expr(test)?, self.expr(then)?, self.unspecified()]),
            ("when" | "unless", [test, body @ ..]) if !body.is_empty() => {
                let mut args = vec![self.expr(test)?, self.sequence(body)?, self.unspecified()];
                args[1..].rotate_left(usize::from(keyword == "unless"));
                (Op::If, args)
            }
            ("and" | "or", _) => {
                return self.exprs(parts).map(|operands| self.connective(keyword == "and", operands));
            }
            ("begin", _) => return self.sequence(parts),
            ("set!", [name, value]) => return self.assignment(name, value),
            ("lambda", _) => return self.value("lambda", &lambda(at, parts)?),
            ("let", [Datum { shape: Shape::Symbol(name), .. }, list, body @ ..]) if !body.is_empty() => {
                let bindings = bindings(keyword, list)?;
                let init =
                    Init::Lambda(distinct(bindings.iter().map(|it| &it[0]))?.into(), false, body.into());
                let values = bindings.iter().map(|it| self.expr(&it[1])).collect::<Result<_>>()?;
                let start = |this: &mut Self| this.call(this.lookup(name).expect("it is in scope"), values);
                return self
                    .recursive(&[Item::Definition(Definition { name: name.clone(), init, at })], start);
            }
            ("let" | "let*" | "letrec" | "letrec*", [list, body @ ..]) if !body.is_empty() => {
                let bindings = bindings(keyword, list)?;
                return self.within(at, bindings.len(), |this| {
                    this.scoped(|this| this.let_form(keyword, &bindings, body))
                });
            }
            ("do", [list, end, commands @ ..]) if let Some([test, results @ ..]) = end.list() => {
                return self.scoped(|this| this.do_form(&bindings(keyword, list)?, test, results, commands));
            }
            ("cond", [_, ..]) => return self.clauses(keyword, None, parts, self.unspecified()),
            ("case", [key, clauses @ ..]) if !clauses.is_empty() => {
                let var = self.fresh("key");
                (
                    Op::Let(var),
                    vec![self.expr(key)?, self.clauses(keyword, Some(var), clauses, self.unspecified())?],
                )
            }
            ("guard", [head, body @ ..])
                if let Some([variable, clauses @ ..]) = head.list()
                    && !body.is_empty() =>
            {
                return self.within(at, clauses.len(), |this| this.guard(name(variable)?, clauses, body));
            }
            ("define", _) => return at.fail("a definition belongs in a body or at the top level"),
            ("import", _) => return at.fail("`import` belongs at the start of a program"),
            _ => return misuse(at, keyword),
        };
        Ok(self.node(op, args))
    }

    pub(super) fn sequence(&mut self, forms: &[Datum]) -> Result<Expr> {
        match forms {
            [] => Ok(self.unspecified()),
            [only] => self.expr(only),
            _ => self.exprs(forms).map(|args| self.node(Op::Begin, args)),
        }
    }

    fn call(&mut self, procedure: Var, mut args: Vec<Expr>) -> Result<Expr> {
        args.insert(0, self.get(procedure)?);
        Ok(self.node(Op::Call, args))
    }

    /// `and`, or else `or`.
    fn connective(&self, is_and: bool, operands: Vec<Expr>) -> Expr {
        let join = |rest, first| match is_and {
            true => self.node(Op::If, [first, rest, self.literal(Shape::Boolean(false))]),
            false => self.node(Op::Or, [first, rest]),
        };
        operands.into_iter().rev().reduce(join).unwrap_or_else(|| self.literal(Shape::Boolean(is_and)))
    }

    fn assignment(&mut self, target: &Datum, value: &Datum) -> Result<Expr> {
        if let Some(name) =
            self.keyword(target).filter(|&name| self.builtins.contains_key(name) && !self.scope.is_prelude)
        {
            return target.at.fail(format!("`{name}` is built in: it can be defined anew, but not assigned"));
        }
        let (var, value) = (self.variable(target)?, self.expr(value)?);
        self.vars[var].is_assigned = true;
        // Reading it first checks that it is bound.
        let check = self.get(var)?;
        Ok(self.node(Op::Begin, [check, self.set(var, value)]))
    }

    fn let_form(&mut self, keyword: &str, bindings: &[&[Datum]], body: &[Datum]) -> Result<Expr> {
        let definition = |parts: &&[Datum]| self.definition(Definition::parse(parts[0].at, parts)?);
        bindings.iter().try_for_each(|parts| name(&parts[0]).map(drop))?;
        let definitions = bindings.iter().map(definition).collect::<Result<Vec<_>>>()?;
        if keyword.starts_with("letrec") {
            let items: Vec<_> = definitions.into_iter().map(Item::Definition).collect();
            return self.recursive(&items, |this| this.body(body));
        }
        if keyword == "let" {
            distinct(bindings.iter().map(|parts| &parts[0]))?;
        }
        let (mut steps, mut waiting) = (Vec::new(), Vec::new());
        for definition in &definitions {
            let (Definition { name, init, .. }, var) = (definition, self.fresh(definition.name.clone()));
            steps.push(match self.is_fixed(definition) {
                true => Step::Procedures(vec![(var, self.procedure(var, init)?)]),
                false => Step::Value(var, self.value(name, init)?),
            });
            if keyword == "let" { &mut waiting } else { &mut self.scope.locals }.push((name.clone(), var));
        }
        self.scope.locals.append(&mut waiting);
        self.body(body).map(|body| self.finish(steps, body))
    }

    fn do_form(
        &mut self,
        bindings: &[&[Datum]],
        test: &Datum,
        results: &[Datum],
        commands: &[Datum],
    ) -> Result<Expr> {
        let (var, names) = (self.fresh("do"), distinct(bindings.iter().map(|parts| &parts[0]))?);
        let values = bindings.iter().map(|parts| self.expr(&parts[1])).collect::<Result<_>>()?;
        self.vars.procedure_mut(var).params = names.iter().map(|name| self.declare(name)).collect();
        let (test, result, mut again) = (self.expr(test)?, self.sequence(results)?, self.exprs(commands)?);
        let steps = bindings
            .iter()
            .map(|parts| self.expr(parts.get(2).unwrap_or(&parts[0])))
            .collect::<Result<_>>()?;
        again.push(self.call(var, steps)?);
        let (body, start) =
            (self.node(Op::If, [test, result, self.node(Op::Begin, again)]), self.call(var, values)?);
        Ok(self.finish(vec![Step::Procedures(vec![(var, body)])], start))
    }

    /// The clauses of a `cond` or `guard`, or of a `case` with its key.
    fn clauses(
        &mut self,
        keyword: &str,
        key: Option<Var>,
        clauses: &[Datum],
        otherwise: Expr,
    ) -> Result<Expr> {
        let Some((clause, later)) = clauses.split_first() else { return Ok(otherwise) };
        let Some([head, body @ ..]) = clause.list() else { return misuse(clause.at, keyword) };
        let is_else = self.keyword(head) == Some("else");
        if is_else && !later.is_empty() || body.is_empty() && (is_else || key.is_some()) {
            return misuse(clause.at, keyword);
        }
        let test = match (key, head.list()) {
            _ if is_else => self.literal(Shape::Boolean(true)),
            (None, _) => self.expr(head)?,
            (Some(key), Some(data)) => self.within(head.at, data.len(), |this| this.is_among(key, data))?,
            (Some(_), None) => return misuse(head.at, keyword),
        };
        let tested = self.fresh("test");
        let (then, has_arrow) = match body {
            [arrow, receiver] if self.keyword(arrow) == Some("=>") => {
                let args = [self.expr(receiver)?, self.get(key.unwrap_or(tested))?];
                (self.node(Op::Call, args), true)
            }
            _ => (self.sequence(body)?, false),
        };
        let rest = self.clauses(keyword, key, later, otherwise)?;
        Ok(match () {
            _ if is_else && (key.is_some() || !has_arrow) => then,
            _ if body.is_empty() => self.node(Op::Or, [test, rest]),
            _ if !has_arrow => self.node(Op::If, [test, then, rest]),
            _ => {
                let is_true = self.get(tested)?;
                self.node(Op::Let(tested), [test, self.node(Op::If, [is_true, then, rest])])
            }
        })
    }

    fn is_among(&mut self, key: Var, data: &[Datum]) -> Result<Expr> {
        let test = |datum: &Datum| {
            let args = vec![self.get(key)?, self.literal(datum.shape.clone())];
            self.call_builtin(if let Shape::Real(_) = datum.shape { "eqv?" } else { "%eq?" }, args)
        };
        let tests = data.iter().map(test).collect::<Result<_>>()?;
        Ok(self.connective(false, tests))
    }

    /// The body is a procedure, so that the handler covers one call, and what the body assigns is in cells.
    fn guard(&mut self, name: &Rc<str>, clauses: &[Datum], body: &[Datum]) -> Result<Expr> {
        let [attempt, code, value] = ["guard", "code", "value"].map(|name| self.fresh(name));
        (self.vars[code].kind, self.vars[value].kind) = (Kind::Fixnum, Kind::Any);
        let body = self.procedure(attempt, &Init::lambda(&[], None, body)?)?;
        let handler = self.scoped(|this| {
            let thrown = vec![this.get(code)?, this.get(value)?];
            let (condition, caught) = (this.call_builtin("%condition", thrown)?, this.fresh("caught"));
            let [copy, unhandled] = [this.get(caught)?, this.get(caught)?];
            let steps = vec![Step::Value(caught, condition), Step::Value(this.declare(name), copy)];
            let again = this.node(Op::Throw { keeps_trace: true }, [unhandled]);
            this.clauses("guard", None, clauses, again).map(|clauses| this.finish(steps, clauses))
        })?;
        let call = self.call(attempt, Vec::new())?;
        let catch = self.node(Op::Catch(code, value), [call, handler]);
        Ok(self.finish(vec![Step::Procedures(vec![(attempt, body)])], catch))
    }
}
