//! An input file, and diagnostics that point into it.

use std::io::{self, IsTerminal, Read};
use std::ops::Range;
use std::path::Path;
use std::{env, fs};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::failure::{Failure, Status};

/// The name and the contents of a file, or of standard input for `-`.
pub fn read(path: &Path) -> Result<(String, Vec<u8>), Failure> {
    let (name, contents) = if path == Path::new("-") {
        let mut bytes = Vec::new();
        ("<stdin>".to_owned(), io::stdin().read_to_end(&mut bytes).map(|_| bytes))
    } else {
        (path.display().to_string(), fs::read(path))
    };
    let bytes = contents.map_err(|error| Failure::io("read", &name, error))?;
    Ok((name, bytes))
}

/// A text file.
pub struct Source {
    pub name: String,
    /// Without a byte-order mark.
    pub text: String,
}

impl Source {
    pub fn decode(name: String, mut bytes: Vec<u8>) -> Result<Source, Failure> {
        // With no mark, UTF-16 shows in the zero halves of its first characters.
        if let [0xff, 0xfe, ..]
        | [0xfe, 0xff, ..]
        | [1..=0x7f, 0, 1..=0x7f, 0, ..]
        | [0, 1..=0x7f, 0, 1..=0x7f, ..] = bytes[..]
        {
            return Err(Failure::input(format!("{name} is UTF-16 text; save it as UTF-8")));
        }
        if bytes.starts_with("\u{feff}".as_bytes()) {
            bytes.drain(..3);
        }
        match String::from_utf8(bytes) {
            Ok(text) => Ok(Source { name, text }),
            Err(error) => {
                let at = error.utf8_error().valid_up_to();
                let source = Source { name, text: String::from_utf8_lossy(error.as_bytes()).into_owned() };
                Err(source.failure("this is not UTF-8 text", at..at))
            }
        }
    }

    /// Bad input at these bytes.
    pub fn failure(&self, message: &str, span: Range<usize>) -> Failure {
        Failure { status: Status::BadInput, text: self.diagnostic(message, span) }
    }

    /// The message, `file:line:column`, the line and a caret.
    pub fn diagnostic(&self, message: &str, span: Range<usize>) -> String {
        // The end of the file is shown as the end of its last line.
        let last = self.text.trim_end_matches(['\r', '\n']).len();
        let start = self.text.floor_char_boundary(span.start.min(last));
        let end = self.text.ceil_char_boundary(span.end.clamp(start, last));
        let snippet =
            Snippet::source(&self.text).path(&self.name).annotation(AnnotationKind::Primary.span(start..end));
        let has_colour =
            io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let renderer = if has_colour { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[Level::ERROR.primary_title(message).element(snippet)])
    }

    /// `file:line:column` for an offset.
    pub fn place(&self, offset: usize) -> String {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let (line, start) = (before.matches('\n').count() + 1, before.rfind('\n').map_or(0, |end| end + 1));
        format!("{}:{line}:{}", self.name, before[start..].chars().count() + 1)
    }

    /// The offset of a line and a column of characters, both counted from 1, if the text has that line.
    pub fn offset(&self, line: u32, column: u32) -> Option<usize> {
        let mut lines = self.text.split_inclusive('\n');
        let start: usize = lines.by_ref().take((line as usize).checked_sub(1)?).map(str::len).sum();
        let before = lines.next()?.chars().take(column.saturating_sub(1) as usize);
        Some(start + before.map(char::len_utf8).sum::<usize>())
    }
}
