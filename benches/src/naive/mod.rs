//! A front end for a small Lisp, as simple as a first attempt would be, to give the optimiser naive IR.
//!
//! Every variable lives in a stack slot. Every literal, test and primitive is a call into
//! `naive/runtime.sir`. Nothing is folded, and no type is inferred. The forms are `define`, `quote`, `if`, `cond`,
//! `and`, `or`, `let` (which binds in turn), `set!`, `while`, `(for (name from below) ...)` and `region`.

mod read;

use anyhow::{Context, Result, bail};

use self::read::Form::{self, Atom, List};

const FALSE: &str = "6:word";
const TRUE: &str = "14:word";
const EMPTY_LIST: &str = "22:word";

/// The IR text of a program's functions. The runtime calls the one named `start`.
pub fn compile(source: &str) -> Result<String> {
    let (forms, mut symbols, mut text) = (read::read(source)?, Vec::new(), String::new());
    for form in &forms {
        let List(items) = form else { bail!("{form:?} is not a definition") };
        let (head, body) = match &items[..] {
            [Atom(word), List(head), body @ ..] if word == "define" && !head.is_empty() => (head, body),
            _ => bail!("{form:?} is not a definition"),
        };
        let names = head.iter().map(name).collect::<Result<Vec<_>>>()?;
        let function =
            Function { symbols: &mut symbols, scope: Vec::new(), lines: Vec::new(), count: 0, slots: 0 };
        text += &function.define(names[0], &names[1..], body).with_context(|| format!("in {}", names[0]))?;
    }
    Ok(text)
}

fn name(form: &Form) -> Result<&str> {
    match form {
        Atom(name) => Ok(name),
        List(_) => bail!("{form:?} is not a name"),
    }
}

/// Whether an expression's value is the function's result.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Tail,
    Inner,
}

struct Function<'a, 's> {
    /// The quoted names so far, in the whole program.
    symbols: &'s mut Vec<&'a str>,
    /// Each variable and its slot, innermost last.
    scope: Vec<(&'a str, usize)>,
    lines: Vec<String>,
    /// How many values and blocks have been named.
    count: usize,
    slots: usize,
}

impl<'a> Function<'a, '_> {
    fn define(mut self, name: &str, params: &[&'a str], body: &'a [Form]) -> Result<String> {
        params.iter().enumerate().for_each(|(index, param)| self.bind(param, &format!("%p{index}")));
        self.sequence(body, Place::Tail)?;
        let params: Vec<_> = (0..params.len()).map(|index| format!("%p{index}: word")).collect();
        let slots: String = (0..self.slots).map(|slot| format!("    slot ${slot} 1w\n")).collect();
        Ok(format!(
            "\nfn tail @\"{name}\"({}) -> word {{\n{slots}{}\n}}\n",
            params.join(", "),
            self.lines.join("\n")
        ))
    }

    /// Gives the operand that holds the value. In tail place it leaves the function, and that means nothing.
    fn expression(&mut self, form: &'a Form, place: Place) -> Result<String> {
        let (head, rest) = match form {
            Atom(atom) => {
                let value = self.literal(atom).map_or_else(|| self.load(atom), Ok)?;
                return Ok(self.give(value, place));
            }
            List(items) => items.split_first().context("`()` is not an expression")?,
        };
        let value = match (name(head)?, rest) {
            ("if" | "cond" | "and" | "or", _) => return self.choice(name(head)?, rest, place),
            ("let", [List(bindings), body @ ..]) => return self.with_bindings(bindings, body, place),
            ("quote", [datum]) => self.quote(datum),
            ("set!", [Atom(variable), form]) => {
                let value = self.inner(form)?;
                self.store(variable, &value)?;
                value
            }
            ("while", [test, body @ ..]) => {
                self.repeat(|it| it.inner(test), |it| it.sequence(body, Place::Inner))?
            }
            ("for", [List(range), body @ ..]) => self.count_up(range, body)?,
            ("region", [form]) => {
                let mark = self.call("enter_region", &[]);
                let value = self.inner(form)?;
                self.call("leave_region", &[mark, value])
            }
            (callee, args) => {
                let args = args.iter().map(|arg| self.inner(arg)).collect::<Result<Vec<_>>>()?;
                if place == Place::Tail {
                    self.emit(format!("tailcall @\"{callee}\"({})", args.join(", ")));
                    return Ok(FALSE.into());
                }
                self.call(callee, &args)
            }
        };
        Ok(self.give(value, place))
    }

    fn inner(&mut self, form: &'a Form) -> Result<String> {
        self.expression(form, Place::Inner)
    }

    fn sequence(&mut self, forms: &'a [Form], place: Place) -> Result<String> {
        let (last, others) = forms.split_last().context("a body is empty")?;
        others.iter().try_for_each(|form| self.inner(form).map(drop))?;
        self.expression(last, place)
    }

    fn literal(&mut self, atom: &str) -> Option<String> {
        match atom {
            "#t" => Some(TRUE.into()),
            "#f" => Some(FALSE.into()),
            _ if !atom.starts_with(|first: char| first.is_ascii_digit()) => None,
            _ => {
                Some(self.call(if atom.contains('.') { "make_float" } else { "make_fixnum" }, &[atom.into()]))
            }
        }
    }

    fn quote(&mut self, datum: &'a Form) -> String {
        match datum {
            Atom(atom) => self.literal(atom).unwrap_or_else(|| {
                let number = self.symbols.iter().position(|known| known == atom).unwrap_or_else(|| {
                    self.symbols.push(atom);
                    self.symbols.len() - 1
                });
                self.call("make_symbol", &[number.to_string()])
            }),
            List(items) => items.iter().rev().fold(EMPTY_LIST.into(), |rest, item| {
                let first = self.quote(item);
                self.call("cons", &[first, rest])
            }),
        }
    }

    /// A chain of tests, whose arms meet in one block unless they leave the function.
    fn choice(&mut self, kind: &str, forms: &'a [Form], place: Place) -> Result<String> {
        let end = self.fresh("end");
        let leave = |it: &mut Self, value: String| {
            if place == Place::Inner {
                it.emit(format!("jump {end}({value})"));
            }
        };
        let last = match (kind, forms) {
            ("if", [test, then, otherwise]) => {
                let test = self.inner(test)?;
                self.when(&test, true, |it| it.expression(then, place).map(|value| leave(it, value)))?;
                self.expression(otherwise, place)?
            }
            ("cond", clauses) => {
                for clause in clauses {
                    let List(clause) = clause else { bail!("{clause:?} is not a clause") };
                    let (test, body) = clause.split_first().context("a clause is empty")?;
                    let test = self.inner(test)?;
                    self.when(&test, true, |it| it.sequence(body, place).map(|value| leave(it, value)))?;
                }
                self.give(FALSE.into(), place)
            }
            ("and" | "or", [others @ .., last]) => {
                for form in others {
                    let test = self.inner(form)?;
                    self.when(&test, kind == "or", |it| {
                        let value = it.give(test.clone(), place);
                        leave(it, value);
                        Ok(())
                    })?;
                }
                self.expression(last, place)?
            }
            _ => bail!("`{kind}` has the wrong number of parts"),
        };
        leave(self, last);
        if place == Place::Inner {
            self.lines.push(format!("{end}(%{end}: word):"));
        }
        Ok(format!("%{end}"))
    }

    /// Goes to `arm`, which ends its block, if the value's truth is `wanted`, and otherwise goes on.
    fn when(&mut self, value: &str, wanted: bool, arm: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (truth, taken, next) =
            (self.call("is_true", &[value.into()]), self.fresh("arm"), self.fresh("next"));
        let (yes, no) = if wanted { (&taken, &next) } else { (&next, &taken) };
        self.emit(format!("br {truth}, {yes}, {no}"));
        self.lines.push(format!("{taken}:"));
        arm(self)?;
        self.lines.push(format!("{next}:"));
        Ok(())
    }

    fn repeat(
        &mut self,
        test: impl FnOnce(&mut Self) -> Result<String>,
        body: impl FnOnce(&mut Self) -> Result<String>,
    ) -> Result<String> {
        let head = self.fresh("loop");
        self.emit(format!("jump {head}"));
        self.lines.push(format!("{head}:"));
        let test = test(self)?;
        self.when(&test, true, |it| body(it).map(|_| it.emit(format!("jump {head}"))))?;
        Ok(FALSE.into())
    }

    /// `for`, with the generic `<` and `+`, as a macro over `while` would expand it.
    fn count_up(&mut self, range: &'a [Form], body: &'a [Form]) -> Result<String> {
        let [Atom(variable), from, below] = range else { bail!("{range:?} is not a range") };
        let first = self.inner(from)?;
        self.bind(variable, &first);
        let test = |it: &mut Self| {
            let args = [it.load(variable)?, it.inner(below)?];
            Ok(it.call("<", &args))
        };
        let value = self.repeat(test, |it| {
            it.sequence(body, Place::Inner)?;
            let args = [it.load(variable)?, it.call("make_fixnum", &["1".into()])];
            let next = it.call("+", &args);
            it.store(variable, &next).map(|()| next)
        });
        self.scope.pop();
        value
    }

    fn with_bindings(&mut self, bindings: &'a [Form], body: &'a [Form], place: Place) -> Result<String> {
        let outer = self.scope.len();
        for binding in bindings {
            let List(pair) = binding else { bail!("{binding:?} is not a binding") };
            let [Atom(variable), form] = &pair[..] else { bail!("{binding:?} is not a binding") };
            let value = self.inner(form)?;
            self.bind(variable, &value);
        }
        let value = self.sequence(body, place);
        self.scope.truncate(outer);
        value
    }

    fn bind(&mut self, variable: &'a str, value: &str) {
        self.emit(format!("store [${}], {value}", self.slots));
        self.scope.push((variable, self.slots));
        self.slots += 1;
    }

    fn slot(&self, variable: &str) -> Result<usize> {
        let found = self.scope.iter().rfind(|entry| entry.0 == variable);
        Ok(found.with_context(|| format!("`{variable}` is not bound"))?.1)
    }

    fn load(&mut self, variable: &str) -> Result<String> {
        let value = self.fresh("%");
        self.emit(format!("{value}: word = load [${}]", self.slot(variable)?));
        Ok(value)
    }

    fn store(&mut self, variable: &str, value: &str) -> Result<()> {
        self.emit(format!("store [${}], {value}", self.slot(variable)?));
        Ok(())
    }

    fn call(&mut self, callee: &str, args: &[String]) -> String {
        let value = self.fresh("%");
        self.emit(format!("{value} = call @\"{callee}\"({})", args.join(", ")));
        value
    }

    /// Returns the value if it is in tail place.
    fn give(&mut self, value: String, place: Place) -> String {
        if place == Place::Tail {
            self.emit(format!("ret {value}"));
        }
        value
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.count += 1;
        format!("{prefix}{}", self.count)
    }

    fn emit(&mut self, instruction: String) {
        self.lines.push(format!("    {instruction}"));
    }
}
