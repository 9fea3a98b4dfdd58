//! The cursor over the tokens, which `item.rs`, `statement.rs`, `signature.rs` and `term.rs` read the grammar with.

use std::collections::HashMap;

use super::diagnostic::{Checked, Report, Reported, Span};
use super::lexer::{Kind, Token};
use super::spelling::nearest;
use crate::CType;

pub(super) struct Parser<'s, 'r> {
    source: &'s str,
    tokens: Vec<Token>,
    next: usize,
    /// The keywords that the word at `tried_at` turned out not to be. If it is misspelt, it is one of them.
    tried: Vec<&'static str>,
    tried_at: usize,
    pub report: &'r mut Report<'s>,
    /// The C types defined so far, each with its name's place. One whose definition has an error is `None`.
    pub types: HashMap<&'s str, (Option<CType>, Span)>,
}

impl<'s, 'r> Parser<'s, 'r> {
    pub fn new(source: &'s str, tokens: Vec<Token>, report: &'r mut Report<'s>) -> Self {
        Parser { source, tokens, next: 0, tried: Vec::new(), tried_at: 0, report, types: HashMap::new() }
    }

    /// The token that is `distance` after the next, and its text.
    pub fn ahead(&self, distance: usize) -> (Token, &'s str) {
        let token = self.tokens[(self.next + distance).min(self.tokens.len() - 1)];
        (token, &self.source[token.span.start..token.span.end])
    }

    pub fn kind(&self) -> Kind {
        self.ahead(0).0.kind
    }

    pub fn span(&self) -> Span {
        self.ahead(0).0.span
    }

    pub fn text(&self) -> &'s str {
        self.ahead(0).1
    }

    /// From the start of `first` to the end of the last token taken.
    pub fn since(&self, first: Span) -> Span {
        first.to(self.tokens[self.next - 1].span)
    }

    pub fn advance(&mut self) {
        self.next += usize::from(self.kind() != Kind::End);
    }

    /// Whether the next token is this word or mark.
    pub fn at(&mut self, text: &'static str) -> bool {
        let (token, found) = self.ahead(0);
        if token.kind == Kind::Word && found != text {
            if std::mem::replace(&mut self.tried_at, self.next) != self.next {
                self.tried.clear();
            }
            self.tried.push(text);
        }
        found == text
    }

    /// The keywords that could have stood in place of the next token.
    fn tried(&self) -> Vec<&'static str> {
        if self.tried_at == self.next { self.tried.clone() } else { Vec::new() }
    }

    /// Reports that the next word is no `what`: neither one of `known`, nor a keyword that can be here.
    pub fn unknown<'a>(&mut self, what: &str, known: impl Iterator<Item = &'a str>) -> Reported {
        let (span, tried): (_, Vec<&'a str>) = (self.span(), self.tried());
        self.report.unknown(span, what, known.chain(tried))
    }

    /// Takes the next token if it is this word or mark.
    pub fn eat(&mut self, text: &'static str) -> bool {
        let is_there = self.at(text);
        self.next += usize::from(is_there);
        is_there
    }

    pub fn expect(&mut self, text: &'static str) -> Checked<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    /// Reports that the next token is not `what`.
    pub fn expected(&mut self, what: &str) -> Reported {
        let found = match self.kind() {
            Kind::Bad => return Reported,
            Kind::Newline => "the end of the line".into(),
            Kind::End => "the end of the file".into(),
            _ => match nearest(self.text(), self.tried()) {
                Some(hint) => format!("`{}`; did you mean `{hint}`?", self.text()),
                None => format!("`{}`", self.report.text(self.span())),
            },
        };
        let mut span = self.span();
        if matches!(self.kind(), Kind::Newline | Kind::End) && self.next > 0 {
            // Point straight after the last token, not after the comment that may follow it.
            let end = self.since(span).end;
            span = Span { start: end, end };
        }
        self.report.error(span, format!("expected {what}, found {found}"))
    }

    /// Takes one of the words that name a `what`.
    pub fn choice<T>(
        &mut self,
        what: &str,
        choices: impl Iterator<Item = (T, &'static str)> + Clone,
    ) -> Checked<T> {
        match choices.clone().find(|choice| self.eat(choice.1)) {
            Some((chosen, _)) => Ok(chosen),
            None if self.kind() == Kind::Word => Err(self.unknown(what, std::iter::empty())),
            None => {
                let words: Vec<&str> = choices.map(|choice| choice.1).collect();
                Err(self.expected(&format!("a {what} ({})", words.join(", "))))
            }
        }
    }

    pub fn at_end_of_line(&self) -> bool {
        matches!(self.kind(), Kind::Newline | Kind::End)
    }

    pub fn end_of_line(&mut self) -> Checked<()> {
        if !self.at_end_of_line() {
            return Err(self.expected("the end of the line"));
        }
        self.advance();
        Ok(())
    }

    /// Takes the end of a line, if it is next.
    pub fn skip_newline(&mut self) {
        self.next += usize::from(self.kind() == Kind::Newline);
    }

    /// Whether a later item defines a type called `name`.
    pub fn is_type_defined_below(&self, name: &str) -> bool {
        let is_definition = |distance| ["type", name, "="] == [0, 1, 2].map(|at| self.ahead(distance + at).1);
        (0..self.tokens.len() - self.next).any(is_definition)
    }

    /// Gives back the end of the last line, if it has just been taken.
    pub fn back_to_end_of_line(&mut self) {
        self.next -= usize::from(self.tokens[self.next - 1].kind == Kind::Newline);
    }

    /// One or more of something, with commas between.
    pub fn list<T>(&mut self, mut element: impl FnMut(&mut Self) -> Checked<T>) -> Checked<Vec<T>> {
        let mut elements = vec![element(self)?];
        while self.eat(",") {
            elements.push(element(self)?);
        }
        Ok(elements)
    }

    /// Any number of something, with commas between, in parentheses.
    pub fn parenthesised<T>(&mut self, element: impl FnMut(&mut Self) -> Checked<T>) -> Checked<Vec<T>> {
        self.expect("(")?;
        let elements = if self.text() == ")" { Vec::new() } else { self.list(element)? };
        if self.kind() == Kind::Newline && self.ahead(1).1 == ")" {
            self.advance();
        }
        if self.eat(")") { Ok(elements) } else { Err(self.expected("`,` or `)`")) }
    }
}
