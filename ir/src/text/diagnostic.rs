//! What is wrong with some text, and where.

use std::fmt;
use std::ops::Range;

use super::lexer::BYTE_ORDER_MARK;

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

/// Each diagnostic may cost a pass over a line, so a limit keeps the time linear.
const MAX_DIAGNOSTICS: usize = 100;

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

    /// The source of `span`.
    pub fn text(&self, span: Span) -> &'s str {
        &self.source[span.start..span.end]
    }

    /// The line and column where `span` starts.
    pub fn locate(&self, span: Span) -> (u32, u32) {
        let line = self.line_starts.partition_point(|&start| start <= span.start);
        let column = self.source[self.line_starts[line - 1]..span.start].chars().count() + 1;
        (line as u32, column as u32)
    }

    pub fn error(&mut self, span: Span, message: impl fmt::Display) -> Reported {
        if self.diagnostics.len() < MAX_DIAGNOSTICS {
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
        let can_afford = self.comparisons < MAX_COMPARISONS;
        let hint = if can_afford { nearest(text, known.inspect(|_| self.comparisons += 1)) } else { None };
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

    pub fn finish(mut self) -> Vec<Diagnostic> {
        self.diagnostics.sort_by_key(|diagnostic| diagnostic.span.start);
        if let Some(last) = self.diagnostics.last_mut().filter(|_| self.is_cut_short) {
            last.message.push_str(" (and there are more errors, which are not shown)");
        }
        self.diagnostics
    }
}

/// The candidate that is fewest edits from `text`, if one is near enough to be what was meant.
fn nearest(text: &str, candidates: impl Iterator<Item: AsRef<str>>) -> Option<String> {
    const LONGEST: usize = 64;
    if text.len() > LONGEST {
        return None;
    }
    let fold = |text: &str| text.to_lowercase().chars().collect::<Vec<char>>();
    let wanted = fold(text);
    let limit = (wanted.len() / 3).min(3);
    let near = candidates.filter_map(|candidate| {
        let candidate = Some(candidate.as_ref()).filter(|candidate| candidate.len() <= 2 * LONGEST)?;
        let distance = edit_distance(&wanted, &fold(candidate));
        (distance <= limit).then(|| (distance, candidate.to_string()))
    });
    near.min().map(|(_, candidate)| candidate)
}

/// How many insertions, deletions, replacements and swaps of neighbours turn `a` into `b`.
fn edit_distance(a: &[char], b: &[char]) -> usize {
    let mut row: Vec<usize> = (0..=b.len()).collect();
    let (mut previous, mut before) = (row.clone(), row.clone());
    for i in 1..=a.len() {
        (before, previous, row) = (previous, row, before);
        row[0] = i;
        for j in 1..=b.len() {
            let replace = previous[j - 1] + usize::from(a[i - 1] != b[j - 1]);
            row[j] = replace.min(previous[j] + 1).min(row[j - 1] + 1);
            if i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1] {
                row[j] = row[j].min(before[j - 2] + 1);
            }
        }
    }
    row[b.len()]
}

/// Such as "1 result" or "2 results".
pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
