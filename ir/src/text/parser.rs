//! Reads tokens: the cursor, the small pieces of the grammar, and the items of a module.
//!
//! After an error the parser goes on from the next line.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::diagnostic::{Checked, Report, Reported, Span};
use super::lexer::{Kind, Token};
use super::mnemonic::LINKAGES;
use super::number::{Magnitude, Number, either_sign};
use super::quote;
use super::syntax::{Binding, BodyMarks, Item, ItemKind, Name, Piece, Settings};
use crate::{CType, CallConv, ContextWord, Data, DataItem, Linkage, Narrow, Offset, Type};

/// The words that can start an item.
pub(super) const ITEM_WORDS: [&str; 15] = [
    "import",
    "export",
    "hidden",
    "weak",
    "open",
    "noinline",
    "nopoll",
    "writable",
    "thread_local",
    "fn",
    "data",
    "type",
    "polls",
    "pinned",
    "policy",
];

pub(super) struct Parser<'s, 'r> {
    source: &'s str,
    tokens: Vec<Token>,
    next: usize,
    pub report: &'r mut Report<'s>,
    /// The C types defined so far, each with its name's place. One whose definition has an error is `None`.
    pub types: HashMap<&'s str, (Option<CType>, Span)>,
}

/// The settings and items of a module, or `None` if an error leaves it unknown which symbols there are.
pub(super) fn items<'s>(
    source: &'s str,
    tokens: Vec<Token>,
    report: &mut Report<'s>,
) -> Option<(Settings<'s>, Vec<Item<'s>>)> {
    let mut parser = Parser { source, tokens, next: 0, report, types: HashMap::new() };
    let (mut settings, mut items, mut is_whole) = (Settings::default(), Vec::new(), true);
    while parser.kind() != Kind::End {
        let read = match parser.text() {
            "polls" | "pinned" | "policy" => parser.setting(&mut settings),
            "type" => parser.type_definition(),
            _ => parser.item().map(|item| items.push(item)),
        };
        if read.and_then(|()| parser.end_of_line()).is_err() {
            is_whole = false;
            parser.skip_item();
        }
    }
    is_whole.then_some((settings, items))
}

/// The cursor.
impl<'s> Parser<'s, '_> {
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

    /// Takes the next token if it is this word or mark.
    pub fn eat(&mut self, text: &str) -> bool {
        let is_there = self.text() == text;
        self.next += usize::from(is_there);
        is_there
    }

    pub fn expect(&mut self, text: &str) -> Checked<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    /// Reports that the next token is not `what`.
    pub fn expected(&mut self, what: &str) -> Reported {
        let found = match self.kind() {
            Kind::Bad => return Reported,
            Kind::Newline => "the end of the line".into(),
            Kind::End => "the end of the file".into(),
            _ => format!("`{}`", self.text()),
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
            None if self.kind() == Kind::Word => {
                Err(self.report.unknown(self.span(), what, choices.map(|choice| choice.1)))
            }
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

    /// Goes to the next line that starts an item.
    fn skip_item(&mut self) {
        while self.kind() != Kind::End {
            let was_newline = self.kind() == Kind::Newline;
            self.advance();
            if was_newline && self.at_item() {
                return;
            }
        }
    }

    pub fn at_item(&self) -> bool {
        ITEM_WORDS.contains(&self.text()) && !matches!(self.ahead(1).1, ":" | "(" | "catch")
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

/// Names, numbers and types.
impl<'s> Parser<'s, '_> {
    /// Takes a token that ends in a quoted string, and gives the string's bytes.
    fn quoted(&mut self) -> Checked<Vec<u8>> {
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
            .ok_or_else(|| self.report.error(span, format!("`{text}` is not a number")))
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
    fn more_terms(&mut self, mut sum: Offset) -> Checked<Offset> {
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

/// Items.
impl<'s> Parser<'s, '_> {
    fn setting(&mut self, settings: &mut Settings<'s>) -> Checked<()> {
        let start = self.span();
        let earlier = if self.eat("polls") {
            self.expect("counted")?;
            settings.counted_polls.replace(start)
        } else if self.eat("policy") {
            settings.policy.replace((self.policy()?, start)).map(|earlier| earlier.1)
        } else {
            self.expect("pinned")?;
            let count = self.integer(0..=ContextWord::MAX_PINNED.into(), "a number of pinned words")?;
            settings.pinned_words.replace((count as u8, start)).map(|earlier| earlier.1)
        };
        earlier.map_or(Ok(()), |first| Err(self.report.duplicate(start, first)))
    }

    fn body_marks(&mut self) -> BodyMarks {
        let (noinline, nopoll) = (self.eat("noinline"), self.eat("nopoll"));
        BodyMarks { noinline: noinline || self.eat("noinline"), nopoll }
    }

    fn item(&mut self) -> Checked<Item<'s>> {
        let linkage = LINKAGES.iter().find(|entry| self.eat(entry.1)).map_or(Linkage::Local, |entry| entry.0);
        let is_defined = linkage != Linkage::Import;
        let (is_weak, is_open) = (self.eat("weak"), self.eat("open"));
        let marks = if is_defined { self.body_marks() } else { BodyMarks::default() };
        let is_marked = is_open || marks != BodyMarks::default();
        let is_thread_local = !is_marked && self.eat("thread_local");
        let writable = is_thread_local || is_defined && !is_marked && self.eat("writable");
        if !writable && self.eat("fn") {
            let conv = self.convention()?;
            let name = self.name(Kind::Symbol, "a name such as `@main`")?;
            let (signature, params) = self.signature(conv)?;
            let body = if is_defined { self.body(params, marks)? } else { None };
            Ok(Item {
                name,
                linkage,
                is_weak,
                is_open,
                is_thread_local,
                kind: ItemKind::Function(signature, body),
            })
        } else if !is_marked && self.eat("data") {
            let name = self.name(Kind::Symbol, "a name such as `@table`")?;
            let mut data = Data { writable, ..Data::read_only([]) };
            if is_defined && self.eat("align") {
                data.align = self.alignment(Data::MAX_ALIGN)?;
            }
            let pieces = if is_defined { self.pieces()? } else { Vec::new() };
            Ok(Item { name, linkage, is_weak, is_open, is_thread_local, kind: ItemKind::Data(data, pieces) })
        } else if self.kind() == Kind::Word && !ITEM_WORDS.contains(&self.text()) {
            Err(self.report.unknown(self.span(), "keyword", ITEM_WORDS.iter()))
        } else {
            Err(self.expected(match (is_marked, writable) {
                (true, _) => "`fn`",
                (_, true) => "`data`",
                _ => "`fn` or `data`",
            }))
        }
    }

    fn pieces(&mut self) -> Checked<Vec<Piece<'s>>> {
        self.expect("=")?;
        let types =
            Type::NATIVE.iter().filter(|&&ty| ty != Type::Ref).map(|&ty| (Element::Of(ty), ty.name()));
        let narrows = [Narrow::I8, Narrow::I16].map(|narrow| (Element::Narrow(narrow), narrow.name()));
        let elements = narrows.into_iter().chain(types);
        // A type holds for all the numbers that follow it directly.
        let mut current = None;
        self.list(|parser| {
            let element = match current.take() {
                Some(element) if parser.at_number() => element,
                _ if parser.kind() == Kind::String => {
                    return Ok(Piece::Plain(DataItem::Bytes(parser.quoted()?)));
                }
                _ if parser.kind() == Kind::Symbol => {
                    let symbol = parser.name(Kind::Symbol, "a symbol")?;
                    return Ok(Piece::Address(symbol, parser.more_terms(Offset::ZERO)?));
                }
                _ if parser.eat("zero") => return Ok(Piece::Plain(DataItem::Zero(parser.size()?))),
                _ if parser.kind() == Kind::Word => parser.choice("type of data", elements.clone())?,
                _ => return Err(parser.expected("a string, a symbol, `zero`, or a type and numbers")),
            };
            current = Some(element);
            parser.element(element).map(Piece::Plain)
        })
    }

    fn element(&mut self, element: Element) -> Checked<DataItem> {
        let (bits, bytes) = match element {
            Element::Of(Type::Word) if self.at_words() => return self.size().map(DataItem::Size),
            Element::Of(ty) => {
                let (number, span) = self.number()?;
                let bits = self.report.literal(span, number.bits(ty))?;
                match ty {
                    Type::Word | Type::Ref | Type::StackPtr => return Ok(DataItem::Word(bits as i64)),
                    Type::I32 | Type::F32 => (bits, 4),
                    Type::I64 | Type::F64 => (bits, 8),
                }
            }
            Element::Narrow(narrow) => {
                (self.integer(either_sign(8 * narrow.bytes()), narrow.name())? as u64, narrow.bytes())
            }
        };
        Ok(DataItem::Bytes(bits.to_le_bytes()[..bytes as usize].to_vec()))
    }
}

/// The type of a number in data.
#[derive(Clone, Copy)]
enum Element {
    Of(Type),
    Narrow(Narrow),
}
