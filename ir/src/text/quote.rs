//! Strings and quoted names, in both directions.

use std::fmt::Write;
use std::ops::Range;

use super::lexer::is_name_byte;

/// The escapes of one letter, each with the character that it stands for.
const ESCAPES: [(char, char); 6] =
    [('n', '\n'), ('r', '\r'), ('t', '\t'), ('0', '\0'), ('\\', '\\'), ('"', '"')];

/// The bytes that the text between two quotes stands for, or where it has a bad escape.
pub(super) fn unescape(text: &str) -> Result<Vec<u8>, Range<usize>> {
    let hex = |digits: &str| {
        u32::from_str_radix(digits, 16).ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend_from_slice(plain.as_bytes());
        let letter = escape.chars().next().unwrap_or_default();
        let start = text.len() - escape.len();
        let bad = start - 1..start + letter.len_utf8();
        let length = if letter == 'x' {
            bytes.push(escape.get(1..3).and_then(hex).ok_or(bad)? as u8);
            3
        } else if let Some((digits, _)) = escape.strip_prefix("u{").and_then(|rest| rest.split_once('}')) {
            let character = hex(digits).and_then(char::from_u32).ok_or(bad)?;
            bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            digits.len() + 3
        } else {
            bytes.push(ESCAPES.iter().find(|escape| escape.0 == letter).ok_or(bad)?.1 as u8);
            1
        };
        rest = &escape[length..];
    }
    bytes.extend_from_slice(rest.as_bytes());
    Ok(bytes)
}

/// `bytes` in quotes. Whatever is not UTF-8, or would not show, is escaped.
pub(super) fn string(bytes: &[u8]) -> String {
    let mut out = String::from('"');
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let code = u32::from(character);
            let is_invisible =
                matches!(code, 0x80..=0xa0 | 0x200b..=0x200f | 0x2028..=0x202e | 0x2060..=0x2069 | 0xfeff);
            _ = match ESCAPES.iter().find(|escape| escape.1 == character) {
                Some((letter, _)) => write!(out, "\\{letter}"),
                None if character.is_ascii_control() => write!(out, "\\x{code:02x}"),
                None if is_invisible => write!(out, "\\u{{{code:x}}}"),
                None => out.write_char(character),
            };
        }
        for byte in chunk.invalid() {
            _ = write!(out, "\\x{byte:02x}");
        }
    }
    out + "\""
}

/// `name` after its sigil, in quotes if it needs them.
pub(super) fn name(sigil: char, name: &str) -> String {
    if !name.is_empty() && name.bytes().all(is_name_byte) {
        format!("{sigil}{name}")
    } else {
        format!("{sigil}{}", string(name.as_bytes()))
    }
}

/// `name` as a label, in quotes if it needs them.
pub(super) fn label(name: &str) -> String {
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
    if starts_well && name != "_" && name.bytes().all(is_name_byte) {
        name.into()
    } else {
        string(name.as_bytes())
    }
}
