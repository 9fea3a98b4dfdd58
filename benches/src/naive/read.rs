//! Reads S-expressions.

use std::iter::Peekable;

use anyhow::{Result, bail};

#[derive(Debug)]
pub enum Form {
    Atom(String),
    List(Vec<Form>),
}

/// The forms of a source text. `'x` is read as `(quote x)`.
pub fn read(source: &str) -> Result<Vec<Form>> {
    let code: Vec<_> = source.lines().filter_map(|line| line.split(';').next()).collect();
    let spaced = code.join(" ").replace('(', " ( ").replace(')', " ) ").replace('\'', " ' ");
    let (mut tokens, mut forms) = (spaced.split_whitespace().peekable(), Vec::new());
    while tokens.peek().is_some() {
        forms.push(form(&mut tokens)?);
    }
    Ok(forms)
}

fn form<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<Form> {
    Ok(match tokens.next() {
        None => bail!("the text ends inside a form"),
        Some(")") => bail!("a `)` closes nothing"),
        Some("'") => Form::List(vec![Form::Atom("quote".into()), form(tokens)?]),
        Some("(") => {
            let mut items = Vec::new();
            while tokens.next_if_eq(&")").is_none() {
                items.push(form(tokens)?);
            }
            Form::List(items)
        }
        Some(atom) => Form::Atom(atom.into()),
    })
}
