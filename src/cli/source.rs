//! An input file, and diagnostics that point into it.

use std::env;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use springtail::ir::text::MAX_SOURCE_BYTES;

use super::failure::{Failure, Status};

/// The most bytes on each side of a fault's start that the renderer is given. It shows fewer still.
const REACH: usize = 2000;

/// The name and the contents of a file, or of standard input for `-`.
pub fn read(path: &Path) -> Result<(String, Vec<u8>), Failure> {
    let (name, contents) = if path == Path::new("-") {
        ("<stdin>".to_owned(), read_within_limit(io::stdin(), 0))
    } else {
        let contents = File::open(path).and_then(|file| read_within_limit(&file, file.metadata()?.len()));
        (path.display().to_string(), contents)
    };
    match contents.map_err(|error| Failure::io("read", &name, error))? {
        Some(bytes) => Ok((name, bytes)),
        None => Err(Failure::input(format!("{name} passes the limit of {MAX_SOURCE_BYTES} bytes"))),
    }
}

/// Gives `None` if there is too much. `size` is 0 where only reading tells.
fn read_within_limit(input: impl Read, size: u64) -> io::Result<Option<Vec<u8>>> {
    let (mut bytes, mut input) = (Vec::new(), input.take(MAX_SOURCE_BYTES as u64));
    if size > input.limit() {
        return Ok(None);
    }
    bytes.try_reserve_exact(size as usize)?;
    input.read_to_end(&mut bytes)?;
    let has_more = input.limit() == 0 && input.into_inner().read(&mut [0])? > 0;
    Ok((!has_more).then_some(bytes))
}

/// What a file is, if its first bytes show that it is not UTF-8. Every format starts with an ASCII character, so
/// even with no byte-order mark a wider encoding has a zero there.
fn other_encoding(bytes: &[u8]) -> Option<&'static str> {
    Some(match bytes {
        [0, b'a', b's', b'm', ..] => "binary WebAssembly, not text",
        [0xff, 0xfe, 0, 0, ..]
        | [0, 0, 0xfe, 0xff, ..]
        | [1..=0x7f, 0, 0, 0, ..]
        | [0, 0, 0, 1..=0x7f, ..] => "UTF-32 text; save it as UTF-8",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=0x7f, 0, ..] | [0, 1..=0x7f, ..] => {
            "UTF-16 text; save it as UTF-8"
        }
        _ => return None,
    })
}

/// A text file.
pub struct Source {
    pub name: String,
    /// Without a byte-order mark, and with LF wherever a line ended in CR alone.
    pub text: String,
    line_starts: OnceLock<Vec<usize>>,
}

impl Source {
    pub fn decode(name: String, mut bytes: Vec<u8>) -> Result<Source, Failure> {
        if let Some(encoding) = other_encoding(&bytes) {
            return Err(Failure::input(format!("{name} is {encoding}")));
        }
        if bytes.starts_with("\u{feff}".as_bytes()) {
            bytes.drain(..3);
        }
        if bytes.contains(&b'\r') {
            for at in 0..bytes.len() {
                if bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n') {
                    bytes[at] = b'\n';
                }
            }
        }
        let line_starts = OnceLock::new();
        match String::from_utf8(bytes) {
            Ok(text) => Ok(Source { name, text, line_starts }),
            Err(error) if error.as_bytes().contains(&0) => {
                Err(Failure::input(format!("{name} is neither text nor binary WebAssembly")))
            }
            Err(error) => {
                let (at, bytes) = (error.utf8_error().valid_up_to(), error.as_bytes());
                let source = Source { name, text: String::from_utf8_lossy(bytes).into_owned(), line_starts };
                let message =
                    format!("the byte {:#04x} here is not UTF-8; save the file as UTF-8", bytes[at]);
                Err(source.failure(&message, at..at))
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
        let text = self.text.trim_end_matches(['\r', '\n']);
        let start = text.floor_char_boundary(span.start);
        let (line, column) = self.line_and_column(start);
        let (line_start, most) = (self.line_starts()[line - 1], text.ceil_char_boundary(start + REACH));
        let end = text.ceil_char_boundary(span.end.clamp(start, most));
        let first = line_start.max(text.floor_char_boundary(start.saturating_sub(REACH)));
        let last = text[end..most].find(['\r', '\n']).map_or(most, |length| end + length);

        let caret = AnnotationKind::Primary.span(start - first..end - first);
        let snippet = Snippet::source(&text[first..last]).path(&self.name).line_start(line).annotation(caret);
        let has_colour =
            io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let renderer = if has_colour { Renderer::styled() } else { Renderer::plain() };
        let rendered = renderer.render(&[Level::ERROR.primary_title(message).element(snippet)]);
        // The renderer counts columns from the start of what it is given.
        let place = |column| format!("{}:{line}:{column}", self.name);
        rendered.replacen(&place(text[first..start].chars().count() + 1), &place(column), 1)
    }

    fn line_starts(&self) -> &[usize] {
        let later = self.text.match_indices('\n').map(|(end, _)| end + 1);
        self.line_starts.get_or_init(|| [0].into_iter().chain(later).collect())
    }

    fn line_and_column(&self, offset: usize) -> (usize, usize) {
        let line = self.line_starts().partition_point(|&start| start <= offset);
        (line, self.text[self.line_starts()[line - 1]..offset].chars().count() + 1)
    }

    /// `file:line:column` for an offset.
    pub fn place(&self, offset: usize) -> String {
        let (line, column) = self.line_and_column(self.text.floor_char_boundary(offset));
        format!("{}:{line}:{column}", self.name)
    }

    /// The offset of a line and a column of characters, both counted from 1, if the text has that line.
    pub fn offset(&self, line: u32, column: u32) -> Option<usize> {
        let start = *self.line_starts().get((line as usize).checked_sub(1)?)?;
        let before =
            self.text[start..].split_inclusive('\n').next()?.chars().take(column.saturating_sub(1) as usize);
        Some(start + before.map(char::len_utf8).sum::<usize>())
    }
}
