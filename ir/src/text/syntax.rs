//! The syntax tree: what the text says, before any name is looked up.

use std::borrow::Cow;

use super::diagnostic::Span;
use super::lexer::{Kind, Token};
use super::number::Number;
use super::policy::PolicyLine;
use super::quote;
use crate::{Data, DataItem, Linkage, Offset, Op, Scale, Signature, SlotData, Type};

/// A name without its sigil or quotes. The span has both.
#[derive(Clone, Debug)]
pub(super) struct Name<'s> {
    pub text: Cow<'s, str>,
    pub span: Span,
}

impl<'s> Name<'s> {
    /// The name in a token, if that is a well-formed symbol.
    pub fn of_symbol((Token { kind, span }, text): (Token, &'s str)) -> Option<Name<'s>> {
        let text = text.get(1..).filter(|_| kind == Kind::Symbol)?;
        let text = match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(quoted) => String::from_utf8(quote::unescape(quoted).ok()?).ok()?.into(),
            None => text.into(),
        };
        Some(Name { text, span })
    }
}

/// A whole text.
#[derive(Default)]
pub(super) struct File<'s> {
    pub settings: Settings<'s>,
    pub items: Vec<Item<'s>>,
    /// The symbols in the items that could not be read. To use one of them is no further error.
    pub unread: Vec<Name<'s>>,
}

/// A function or datum.
pub(super) struct Item<'s> {
    pub name: Name<'s>,
    pub linkage: Linkage,
    pub is_weak: bool,
    pub is_open: bool,
    pub is_thread_local: bool,
    pub kind: ItemKind<'s>,
}

pub(super) enum ItemKind<'s> {
    /// An import has no body, and nor has a function whose body had a syntax error.
    Function(Signature, Option<Body<'s>>),
    /// The datum's marks, and the pieces that become its items.
    Data(Data, Vec<Piece<'s>>),
}

pub(super) enum Piece<'s> {
    Plain(DataItem),
    Address(Name<'s>, Offset),
}

/// What holds for a whole module. Each has the place where it is said.
#[derive(Default)]
pub(super) struct Settings<'s> {
    pub policy: Option<(PolicyLine<'s>, Span)>,
    pub counted_polls: Option<Span>,
    pub pinned_words: Option<(u8, Span)>,
}

/// The words before `fn`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct BodyMarks {
    pub noinline: bool,
    pub nopoll: bool,
}

pub(super) struct Body<'s> {
    pub marks: BodyMarks,
    pub position: Option<Position<'s>>,
    pub slots: Vec<(Name<'s>, SlotData)>,
    /// The first is the entry block, and has the function's parameters.
    pub blocks: Vec<Block<'s>>,
}

#[derive(Default)]
pub(super) struct Block<'s> {
    /// Only the entry block may have none.
    pub label: Option<Name<'s>>,
    pub is_cold: bool,
    pub is_traced: bool,
    pub handler: Option<Name<'s>>,
    pub params: Vec<Binding<'s>>,
    pub statements: Vec<Statement<'s>>,
}

/// A parameter, which always has a type, or a result.
pub(super) struct Binding<'s> {
    pub name: Option<Name<'s>>,
    pub ty: Option<Type>,
    pub span: Span,
}

/// An instruction. The parser sees to it that each list has the length that the operation needs.
pub(super) struct Statement<'s> {
    pub span: Span,
    pub results: Vec<Binding<'s>>,
    /// Its lists, edges, offsets and callee are blank.
    pub op: Op,
    pub addresses: Vec<Address<'s>>,
    /// All but those in addresses and targets. A callee is the first.
    pub operands: Vec<Operand<'s>>,
    pub targets: Vec<Target<'s>>,
    /// The value for each target of a switch after the default.
    pub cases: Vec<(Number<'s>, Span)>,
    /// The signature of an indirect call.
    pub signature: Option<Box<(Signature, Span)>>,
    /// What follows `with`.
    pub context: Option<Box<Operand<'s>>>,
    pub position: Option<Position<'s>>,
}

/// An explicit file, line and column.
pub(super) type Position<'s> = (Name<'s>, u32, u32);

pub(super) struct Operand<'s> {
    pub kind: OperandKind<'s>,
    pub span: Span,
}

pub(super) enum OperandKind<'s> {
    Value(Name<'s>),
    Symbol(Name<'s>),
    Slot(Name<'s>),
    ExitFrame,
    Size(Offset),
    Number(Number<'s>, Option<Type>),
}

pub(super) struct Address<'s> {
    pub base: Operand<'s>,
    pub index: Option<(Operand<'s>, Scale)>,
    pub offset: Offset,
    pub span: Span,
}

pub(super) struct Target<'s> {
    pub label: Name<'s>,
    pub args: Vec<Operand<'s>>,
    pub span: Span,
}
