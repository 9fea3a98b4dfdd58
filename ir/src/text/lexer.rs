//! Splits text into tokens. A token is only a kind and a span; the parser reads numbers and quotes.

use super::diagnostic::{Report, Span};

pub(super) const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A keyword, an operation, a type or a label. No word is reserved.
    Word,
    /// `%name`
    Value,
    /// `@name`
    Symbol,
    /// `$name`
    Slot,
    /// Without its sign.
    Number,
    String,
    /// Punctuation, `->`, `...` or `_`.
    Mark,
    /// The end of one or more lines, unless the line goes on after a `,`, `(` or `=`.
    Newline,
    /// Something that has been reported already.
    Bad,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    pub span: Span,
}

/// Whether `byte` can be in a name that has no quotes.
pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'.'
}

/// The tokens of `source`, of which the last is [`Kind::End`].
pub(super) fn tokens(source: &str, report: &mut Report) -> Vec<Token> {
    if let Some(start) = source.find('\0') {
        let span = Span { start, end: start + 1 };
        report.error(span, "the text has a NUL byte; if it is UTF-16, save it as UTF-8");
        return vec![Token { kind: Kind::End, span }];
    }
    let (mut tokens, mut start, mut line_can_end) = (Vec::new(), 0, false);
    while let Some(first) = source[start..].chars().next() {
        let rest = &source.as_bytes()[start..];
        let length = match first {
            ' ' | '\t' => 1,
            ';' => length_while(rest, |byte| byte != b'\n' && byte != b'\r'),
            '\n' | '\r' => {
                if std::mem::take(&mut line_can_end) {
                    tokens.push(Token { kind: Kind::Newline, span: Span { start, end: start } });
                }
                1
            }
            _ if is_blank(first) => first.len_utf8(),
            _ => {
                let (kind, length) = token(first, &source[start..]);
                let span = Span { start, end: start + length };
                let kind = kind.unwrap_or_else(|message| {
                    report.error(span, message);
                    Kind::Bad
                });
                tokens.push(Token { kind, span });
                line_can_end = !matches!(first, ',' | '(' | '=');
                length
            }
        };
        start += length;
    }
    tokens.push(Token { kind: Kind::End, span: Span { start, end: start } });
    tokens
}

/// Whether `character` only parts tokens. A byte-order mark is in the middle of files that were joined. The line
/// breaks that only Unicode has are refused, since editors disagree on whether they end a line.
fn is_blank(character: char) -> bool {
    character == BYTE_ORDER_MARK
        || character.is_whitespace() && !matches!(character, '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn length_while(bytes: &[u8], accept: impl Fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|&&byte| accept(byte)).count()
}

/// The kind and length of the token at the start of `text`, whose first character is `first`.
fn token(first: char, text: &str) -> (Result<Kind, String>, usize) {
    let rest = text.as_bytes();
    let named = |kind| match name_length(&text[1..]) {
        _ if rest.get(1) == Some(&b'"') => {
            let (kind, length) = quoted(kind, &rest[1..]);
            (kind, length + 1)
        }
        0 => (Err(format!("a name must follow `{first}`")), 1),
        length => (plain(kind, &rest[..=length]), length + 1),
    };
    match first {
        '%' => named(Kind::Value),
        '@' => named(Kind::Symbol),
        '$' => named(Kind::Slot),
        '"' => quoted(Kind::String, rest),
        '0'..='9' => (Ok(Kind::Number), number_length(rest)),
        '_' if name_length(text) == 1 => (Ok(Kind::Mark), 1),
        _ if first == '_' || first.is_alphabetic() => {
            let length = name_length(text);
            (plain(Kind::Word, &rest[..length]), length)
        }
        '-' if rest.starts_with(b"->") => (Ok(Kind::Mark), 2),
        '.' if rest.starts_with(b"...") => (Ok(Kind::Mark), 3),
        '(' | ')' | '[' | ']' | '{' | '}' | ',' | ':' | '=' | '+' | '-' | '*' => (Ok(Kind::Mark), 1),
        '#' | '/' => {
            let length = length_while(rest, |byte| byte != b'\n' && byte != b'\r');
            (Err(format!("unexpected `{first}`; a comment starts with `;`")), length)
        }
        '\u{201c}'..='\u{201e}' => {
            let length = length_while(rest, |byte| byte != b'\n' && byte != b'\r');
            (Err(format!("unexpected `{first}`; a string has straight quotes, `\"`")), length)
        }
        _ if first.is_ascii_graphic() => (Err(format!("unexpected `{first}`")), 1),
        _ => (Err(format!("unexpected character U+{:04X}", u32::from(first))), first.len_utf8()),
    }
}

/// The length of a name, with any characters beyond ASCII, which [`plain`] then refuses all at once.
fn name_length(text: &str) -> usize {
    let ends = |next: char| if next.is_ascii() { !is_name_byte(next as u8) } else { is_blank(next) };
    text.find(ends).unwrap_or(text.len())
}

fn plain(kind: Kind, name: &[u8]) -> Result<Kind, String> {
    match String::from_utf8_lossy(name).chars().find(|character| !character.is_ascii()) {
        Some(odd) => {
            Err(format!("a name needs quotes to hold U+{:04X}, as in `%\"any text\"`", u32::from(odd)))
        }
        None => Ok(kind),
    }
}

fn quoted(kind: Kind, rest: &[u8]) -> (Result<Kind, String>, usize) {
    let (mut length, mut is_escaped) = (1, false);
    while let Some(&byte) = rest.get(length).filter(|&&byte| byte != b'\n' && byte != b'\r') {
        length += 1;
        if byte == b'"' && !is_escaped {
            return (Ok(kind), length);
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    (Err("the closing `\"` is missing from this line".into()), length)
}

fn number_length(rest: &[u8]) -> usize {
    let length = length_while(rest, is_name_byte);
    let has_signed_exponent =
        !rest.starts_with(b"0x") && matches!(rest[length - 1..], [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..]);
    if has_signed_exponent { length + 1 + length_while(&rest[length + 1..], is_name_byte) } else { length }
}
