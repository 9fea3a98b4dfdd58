//! Reads the small pieces of the grammar: names, numbers, sizes and types.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use super::diagnostic::{Checked, Span};
use super::lexer::Kind;
use super::number::{Magnitude, Number};
use super::parser::Parser;
use super::quote;
use super::syntax::{Binding, Name};
use crate::{CallConv, Offset, Type};

impl<'s> Parser<'s, '_> {
    /// Takes a token that ends in a quoted string, and gives the string's bytes.
    pub fn quoted(&mut self) -> Checked<Vec<u8>> {
        let (span, text) = (self.span(), self.text());
        self.advance();
        let start = if text.starts_with('"') { 1 } else { 2 };
        quote::unescape(&text[start..text.len() - 1]).map_err(|bad| {
            let span = Span { start: span.start + start + bad.start, end: span.start + start + bad.end };
            self.report.error(span, r#"bad escape; there are \n, \r, \t, \0, \\, \", \xFF and \u{FFFF}"#)
        })
    }

    /// Takes a token of this kind as a name. `what` describes it.
    pub fn name(&mut self, kind: Kind, what: &str) -> Checked<Name<'s>> {
        let (span, text) = (self.span(), self.text());
        if self.kind() != kind {
            return Err(self.expected(what));
        }
        if text.ends_with('"') {
            let text = String::from_utf8(self.quoted()?)
                .map_err(|_| self.report.error(span, "a name must be UTF-8"))?;
            return Ok(Name { text: Cow::Owned(text), span });
        }
        self.advance();
        Ok(Name { text: Cow::Borrowed(if kind == Kind::Word { text } else { &text[1..] }), span })
    }

    pub fn at_number(&self) -> bool {
        self.kind() == Kind::Number || matches!(self.text(), "-" | "inf" | "nan")
    }

    /// Whether the next number counts words.
    pub fn at_words(&self) -> bool {
        let (token, text) = self.ahead(usize::from(self.text() == "-"));
        token.kind == Kind::Number && text.ends_with('w')
    }

    /// Takes a number token, which may end in `suffix`.
    fn magnitude(&mut self, suffix: &str) -> Checked<Magnitude<'s>> {
        let (span, text) = (self.span(), self.text());
        if self.kind() != Kind::Number {
            return Err(self.expected("a number"));
        }
        self.advance();
        Magnitude::of(text.strip_suffix(suffix).unwrap_or(text))
            .ok_or_else(|| self.report.error(span, format!("`{}` is not a number", self.report.text(span))))
    }

    pub fn number(&mut self) -> Checked<(Number<'s>, Span)> {
        let start = self.span();
        let is_negative = self.eat("-");
        let magnitude = if self.eat("inf") {
            Magnitude::Infinity
        } else if !self.eat("nan") {
            self.magnitude("")?
        } else if self.eat("(") {
            let (span, magnitude) = (self.span(), self.magnitude("")?);
            let payload = Number { is_negative: false, magnitude }.integer(0..=u64::MAX.into(), "a payload");
            let payload = self.report.literal(span, payload)?;
            self.expect(")")?;
            Magnitude::Nan(Some(payload as u64))
        } else {
            Magnitude::Nan(None)
        };
        Ok((Number { is_negative, magnitude }, self.since(start)))
    }

    /// Takes an integer in `range`, which is that of a `what`.
    pub fn integer(&mut self, range: RangeInclusive<i128>, what: &str) -> Checked<i128> {
        let (number, span) = self.number()?;
        self.report.literal(span, number.integer(range, what))
    }

    /// Takes a number of bytes or words with its sign, and adds it to `sum`.
    pub fn term(&mut self, sum: Offset) -> Checked<Offset> {
        let (start, is_words) = (self.span(), self.at_words());
        let number = Number { is_negative: self.eat("-"), magnitude: self.magnitude("w")? };
        let span = self.since(start);
        let amount = number.integer(i32::MIN.into()..=i32::MAX.into(), "a size or offset");
        let amount = self.report.literal(span, amount)? as i32;
        let sum = match is_words {
            true => sum.words.checked_add(amount).map(|words| Offset { words, ..sum }),
            false => sum.bytes.checked_add(amount).map(|bytes| Offset { bytes, ..sum }),
        };
        sum.ok_or_else(|| self.report.error(span, "the sum does not fit a size or offset, which has 32 bits"))
    }

    /// Takes any terms that start with `+` or `-`, and adds them to `sum`.
    pub fn more_terms(&mut self, mut sum: Offset) -> Checked<Offset> {
        while self.eat("+") || self.text() == "-" {
            sum = self.term(sum)?;
        }
        Ok(sum)
    }

    pub fn size(&mut self) -> Checked<Offset> {
        let first = self.term(Offset::ZERO)?;
        self.more_terms(first)
    }

    /// Takes the number after `align`.
    pub fn alignment(&mut self, most: u32) -> Checked<u32> {
        let start = self.span();
        let align = self.integer(1..=most.into(), "an alignment")? as u32;
        if !align.is_power_of_two() {
            return Err(self.report.error(self.since(start), "an alignment must be a power of two"));
        }
        Ok(align)
    }

    pub fn ty(&mut self) -> Checked<Type> {
        self.choice("type", Type::ALL.iter().map(|&ty| (ty, ty.name())))
    }

    /// `%name: type`, or a type alone.
    pub fn param(&mut self) -> Checked<Binding<'s>> {
        let (start, name) = (self.span(), self.param_name()?);
        Ok(Binding { name, ty: Some(self.ty()?), span: self.since(start) })
    }

    /// Takes `%name:`, if it is next.
    pub fn param_name(&mut self) -> Checked<Option<Name<'s>>> {
        if self.kind() != Kind::Value {
            return Ok(None);
        }
        let name = self.name(Kind::Value, "a parameter")?;
        self.expect(":").map(|()| Some(name))
    }

    pub fn convention(&mut self) -> Checked<CallConv> {
        self.choice("calling convention", CallConv::ALL.iter().map(|&conv| (conv, conv.name())))
    }
}
