//! The `policy` line: reading it, giving it to the module, and printing it.

use super::diagnostic::{Checked, Report, Span};
use super::lower::{self, Lowering};
use super::parser::Parser;
use super::print_inst::{commas, symbol};
use super::syntax::Name;
use super::{item, lexer, number};
use crate::{Error, Module, Op, Policy, Role, Symbol};

/// What follows `policy`.
pub(super) enum PolicyLine<'s> {
    /// With the tags of pointers.
    Bundled(u8),
    /// The sizes, and the functions that are still to be looked up.
    Own(Policy, Vec<(Role, Name<'s>)>),
}

const SIZES: [&str; 3] = ["header", "align", "fresh"];

impl<'s> Parser<'s, '_> {
    pub fn policy(&mut self) -> Checked<PolicyLine<'s>> {
        if self.eat("bundled") {
            if !self.eat(",") {
                return Ok(PolicyLine::Bundled(Policy::DEFAULT_TAGS));
            }
            self.expect("tags")?;
            return Ok(PolicyLine::Bundled(self.integer(0..=u8::MAX.into(), "a mask of tags")? as u8));
        }
        let (mut policy, mut functions) = (Policy::default(), Vec::new());
        let mut seen = [None; SIZES.len() + Role::ALL.len()];
        self.list(|parser| {
            let span = parser.span();
            let words = SIZES.into_iter().chain(Role::ALL.iter().map(|role| role.name()));
            let part = parser.choice("part of a policy", words.enumerate())?;
            if let Some(first) = seen[part].replace(span) {
                return Err(parser.report.duplicate(span, first));
            }
            match [&mut policy.header, &mut policy.align, &mut policy.fresh].get_mut(part) {
                Some(size) => **size = parser.size()?,
                None => {
                    let name = parser.name(lexer::Kind::Symbol, "a function such as `@reserve`")?;
                    functions.push((Role::ALL[part - SIZES.len()], name));
                }
            }
            Ok(())
        })?;
        Ok(PolicyLine::Own(policy, functions))
    }
}

impl Lowering<'_, '_, '_> {
    /// Needs the functions to be defined.
    pub fn set_policy(&mut self, mut policy: Policy, functions: &[(Role, Name)], span: Span) -> Checked<()> {
        for (role, name) in functions {
            let symbol = self.symbol(name)?;
            let Some((id, _)) = self.module.as_function(symbol) else {
                return Err(self.report.error(name.span, "this is data, not a function"));
            };
            policy = policy.with(*role, id);
        }
        self.module.set_policy(policy).map_err(|error| {
            let at_fault = functions.iter().find(|entry| Some(&*entry.1.text) == error.symbol());
            self.report.error(at_fault.map_or(span, |entry| entry.1.span), error)
        })
    }
}

/// Its functions have no source positions, as its text is in no file of the user's.
pub(crate) fn take_in_bundled_policy(module: &mut Module, tags: u8) -> Result<(), Error> {
    match module.policy() {
        Some(policy) if policy.bundled_tags == Some(tags) => return Ok(()),
        Some(_) => return Err(Error::new("the module has a policy already")),
        None => {}
    }
    let source = Policy::BUNDLED.replace(&format!("{:#x}", Policy::DEFAULT_TAGS), &format!("{tags:#x}"));
    let mut report = Report::new(&source);
    let tokens = lexer::tokens(&source, &mut report);
    let mut text = item::file(&source, tokens, &mut report).expect("its syntax is good");
    if let Some((PolicyLine::Own(policy, _), _)) = &mut text.settings.policy {
        policy.bundled_tags = Some(tags);
    }
    if let Some(item) = text.items.iter().find(|item| !lower::may_declare(module, item)) {
        let message = "the bundled policy declares this too, and in another way";
        return Err(Error::new(message).in_symbol(&item.name.text));
    }
    lower::items(module, None, text, &mut report);
    assert!(report.is_clean(), "the bundled policy is valid");
    Ok(())
}

/// The line for the module's policy, and the symbols that it stands for.
pub(super) fn print(module: &Module) -> (String, Vec<Symbol>) {
    let Some(policy) = module.policy() else { return Default::default() };
    if let Some(tags) = policy.bundled_tags {
        let bodies = policy.functions().filter_map(|(_, id)| module.function(id));
        let callees = bodies.flat_map(|body| body.insts()).filter_map(|inst| match inst.op {
            Op::Call(callee, _) => callee.function(),
            _ => None,
        });
        let own = policy.functions().map(|entry| entry.1).chain(callees);
        let tags = if tags == Policy::DEFAULT_TAGS { String::new() } else { format!(", tags {tags:#x}") };
        return (format!("policy bundled{tags}\n"), own.map(Symbol::from).collect());
    }
    let sizes = SIZES.into_iter().zip([policy.header, policy.align, policy.fresh].map(number::size));
    let functions = policy.functions().map(|(role, id)| (role.name(), symbol(module, id.into())));
    let parts = sizes.chain(functions).map(|(word, text)| format!("{word} {text}"));
    (format!("policy {}\n", commas(parts)), Vec::new())
}
