//! What is wrong with some text, and where.

use std::borrow::Cow;
use std::ops::{Deref, Range};
use std::{fmt, slice, vec};

use super::lexer::BYTE_ORDER_MARK;
use super::spelling::nearest;
use crate::verify::MAX_ERRORS;

/// A fault in the text form.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// The cause.
    pub message: String,
    /// The bytes of the source that are at fault. It is empty where something is missing.
    pub span: Range<usize>,
    /// The line where the span starts, from 1.
    pub line: u32,
    /// The column where the span starts, in characters from 1.
    pub column: u32,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.line, self.column, self.message)
    }
}

impl std::error::Error for Diagnostic {}

/// Why a text was refused: a slice of 1 to 100 faults, in the order of the text. It prints as one line for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostics {
    pub(super) file_name: String,
    pub(super) faults: Vec<Diagnostic>,
}

impl Deref for Diagnostics {
    type Target = [Diagnostic];

    fn deref(&self) -> &[Diagnostic] {
        &self.faults
    }
}

impl IntoIterator for Diagnostics {
    type Item = Diagnostic;
    type IntoIter = vec::IntoIter<Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.faults.into_iter()
    }
}

impl<'a> IntoIterator for &'a Diagnostics {
    type Item = &'a Diagnostic;
    type IntoIter = slice::Iter<'a, Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.faults.iter()
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.iter().map(|fault| format!("{}:{fault}", self.file_name)).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Diagnostics {}

/// A range of bytes of the source.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }
}

/// Says that a fault has been reported, so that whatever follows from it need not be.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reported;

pub(super) type Checked<T> = Result<T, Reported>;

/// The most bytes of the source that a message quotes in one piece.
const MAX_QUOTED: usize = 200;

/// Each suggestion costs a pass over all the names, so they stop once this many have been compared.
const MAX_COMPARISONS: usize = 100_000;

/// The diagnostics of one run.
pub(super) struct Report<'s> {
    source: &'s str,
    line_starts: Vec<usize>,
    diagnostics: Vec<Diagnostic>,
    is_cut_short: bool,
    comparisons: usize,
}

impl<'s> Report<'s> {
    pub fn new(source: &'s str) -> Self {
        let bytes = source.as_bytes();
        let first = if source.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len_utf8() } else { 0 };
        let ends_line =
            |&at: &usize| bytes[at] == b'\n' || bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n');
        let line_starts =
            [first].into_iter().chain((0..bytes.len()).filter(ends_line).map(|at| at + 1)).collect();
        Report { source, line_starts, diagnostics: Vec::new(), is_cut_short: false, comparisons: 0 }
    }

    /// The source of `span`, cut short enough for a message.
    pub fn text(&self, span: Span) -> Cow<'s, str> {
        let text = &self.source[span.start..span.end];
        match text.len() {
            ..=MAX_QUOTED => text.into(),
            _ => format!("{}...", &text[..text.floor_char_boundary(MAX_QUOTED)]).into(),
        }
    }

    /// The line and column where `span` starts.
    pub fn locate(&self, span: Span) -> (u32, u32) {
        let line = self.line_starts.partition_point(|&start| start <= span.start);
        let column = self.source[self.line_starts[line - 1]..span.start].chars().count() + 1;
        (line as u32, column as u32)
    }

    pub fn error(&mut self, span: Span, message: impl fmt::Display) -> Reported {
        if self.diagnostics.len() < MAX_ERRORS {
            let (line, column) = self.locate(span);
            let (message, span) = (message.to_string(), span.start..span.end);
            self.diagnostics.push(Diagnostic { message, span, line, column });
        } else {
            self.is_cut_short = true;
        }
        Reported
    }

    /// Reports that `span` names no `what`, and suggests the nearest of the spellings that would.
    pub fn unknown(&mut self, span: Span, what: &str, known: impl Iterator<Item: AsRef<str>>) -> Reported {
        let text = self.text(span);
        let can_afford = self.comparisons < MAX_COMPARISONS && !self.is_cut_short;
        let hint = if can_afford { nearest(&text, known.inspect(|_| self.comparisons += 1)) } else { None };
        match hint {
            Some(hint) => self.error(span, format!("unknown {what} `{text}`; did you mean `{hint}`?")),
            None => self.error(span, format!("unknown {what} `{text}`")),
        }
    }

    /// Reports that `span` defines what `first` did already.
    pub fn duplicate(&mut self, span: Span, first: Span) -> Reported {
        let line = self.line_starts.partition_point(|&start| start <= first.start);
        self.error(span, format!("`{}` is already defined on line {line}", self.text(span)))
    }

    /// Reports the literal at `span` if reading it failed with the end of a sentence about it.
    pub fn literal<T>(&mut self, span: Span, value: Result<T, String>) -> Checked<T> {
        value.map_err(|fault| self.error(span, format!("`{}` {fault}", self.text(span))))
    }

    pub fn is_clean(&self) -> bool {
        self.diagnostics.is_empty()
    }

    /// Whether there are more errors than are kept, so that looking for others is of no use.
    pub fn is_cut_short(&self) -> bool {
        self.is_cut_short
    }

    pub fn finish(mut self) -> Vec<Diagnostic> {
        self.diagnostics.sort_by_key(|diagnostic| diagnostic.span.start);
        if let Some(last) = self.diagnostics.last_mut().filter(|_| self.is_cut_short) {
            last.message.push_str(" (and there are more errors, which are not shown)");
        }
        self.diagnostics
    }
}

/// Such as "1 result" or "2 results".
pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
