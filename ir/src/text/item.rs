//! Reads the items of a module: settings, functions and data.
//!
//! After an error the parser goes on from the next item, or in a function's body from the next line.

use super::diagnostic::{Checked, Report};
use super::lexer::{Kind, Token};
use super::mnemonic::LINKAGES;
use super::number::either_sign;
use super::parser::Parser;
use super::syntax::{BodyMarks, File, Item, ItemKind, Name, Piece, Settings};
use crate::{ContextWord, Data, DataItem, Linkage, Narrow, Offset, Type};

/// The words that can start an item.
const ITEM_WORDS: [&str; 15] = [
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

/// What a file says, or `None` if a faulty line may be a setting, on which any other line can depend.
pub(super) fn file<'s>(source: &'s str, tokens: Vec<Token>, report: &mut Report<'s>) -> Option<File<'s>> {
    let mut parser = Parser::new(source, tokens, report);
    let (mut file, mut has_settings) = (File::default(), true);
    while parser.kind() != Kind::End {
        let (is_definition, name) = parser.outline();
        let read = match parser.text() {
            "polls" | "pinned" | "policy" => parser.setting(&mut file.settings),
            "type" => parser.type_definition(),
            _ => parser.item().map(|item| file.items.push(item)),
        };
        if read.and_then(|()| parser.end_of_line()).is_err() {
            has_settings &= is_definition;
            file.unread.extend(name);
            parser.skip_item(&mut file.unread);
        }
    }
    has_settings.then_some(file)
}

/// Finding items among errors.
impl<'s> Parser<'s, '_> {
    /// Whether the line ahead seems to define something, and the first symbol on it.
    fn outline(&self) -> (bool, Option<Name<'s>>) {
        let words = (0..).take_while(|&distance| self.ahead(distance).0.kind == Kind::Word).count();
        let is_definition =
            (0..words).any(|distance| matches!(self.ahead(distance).1, "fn" | "data" | "type"));
        (is_definition, Name::of_symbol(self.ahead(words)))
    }

    /// Goes to the next line that starts an item, and notes the symbols on the way.
    fn skip_item(&mut self, symbols: &mut Vec<Name<'s>>) {
        while self.kind() != Kind::End {
            let was_newline = self.kind() == Kind::Newline;
            symbols.extend(Name::of_symbol(self.ahead(0)));
            self.advance();
            if was_newline && (self.at_item() || matches!(self.outline(), (true, Some(_)))) {
                return;
            }
        }
    }

    pub fn at_item(&self) -> bool {
        ITEM_WORDS.contains(&self.text()) && !matches!(self.ahead(1).1, ":" | "(" | "catch")
    }
}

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
            Err(self.unknown("keyword", ITEM_WORDS.into_iter()))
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
