//! Small edits to printed IR. Most leave it readable, so that the verifier decides.

use springtail_ir::{BinaryOp, Condition, ConvertOp, Type, UnaryOp};
use springtail_testkit::random::Random;

use super::input::Input;

const MOST_EDITS: usize = 8;
/// How many tokens away a replacement may come from. A near one is more often in scope.
const NEAR: usize = 120;

/// Words that stand in for each other, apart from the operations.
const FAMILIES: &[&[&str]] = &[
    &["i32", "i64", "word", "f32", "f64", "ref", "stackptr"],
    &["c", "tail", "guest", "stdcall"],
    &["nogc", "preserve_all", "noreturn", "blocking", "noinline", "nopoll"],
    &["readonly", "speculatable", "trapping", "release"],
    &["call", "tailcall"],
];

/// `source` after the edits that `input` stands for.
pub fn edit(source: &str, input: &mut Input) -> String {
    let mut source = source.to_owned();
    for _ in 0..MOST_EDITS {
        source = if input.once_in(4) { edit_line(&source, input) } else { edit_token(&source, input) };
        if input.is_empty() {
            break;
        }
    }
    source
}

/// Deletes, copies or moves a line.
fn edit_line(source: &str, input: &mut Input) -> String {
    let mut lines: Vec<_> = source.split('\n').collect();
    let from = input.below(lines.len());
    let to = (from + input.below(17)).saturating_sub(8).min(lines.len() - 1);
    match input.below(3) {
        0 => lines[from] = "",
        1 => lines.insert(to, lines[from]),
        _ => {
            let line = lines.remove(from);
            lines.insert(to, line);
        }
    }
    lines.join("\n")
}

/// Replaces a name, number or word with another of its sort.
fn edit_token(source: &str, input: &mut Input) -> String {
    let is_part = |c: char| c.is_alphanumeric() || "%@_-".contains(c);
    let tokens: Vec<_> = source.split(|c| !is_part(c)).filter(|token| !token.is_empty()).collect();
    if tokens.is_empty() {
        return source.into();
    }
    let at = input.below(tokens.len());
    let token = tokens[at];
    let operations = [
        UnaryOp::ALL.iter().map(|op| op.name()).collect::<Vec<_>>(),
        BinaryOp::ALL.iter().map(|op| op.name()).chain(Condition::ALL.iter().map(|op| op.name())).collect(),
        ConvertOp::ALL.iter().map(|op| op.name()).collect(),
    ];
    let mut families = FAMILIES.iter().copied().chain(operations.iter().map(Vec::as_slice));
    let replacement = if let Some(family) = families.find(|family| family.contains(&token)) {
        input.pick(family).to_owned()
    } else if token.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
        (Random(input.bits(2)).number(Type::I32) as i32).to_string()
    } else {
        let near = &tokens[at.saturating_sub(NEAR)..tokens.len().min(at + NEAR / 4)];
        let alike = near.iter().copied().filter(|other| other.chars().next() == token.chars().next());
        input.pick(&alike.collect::<Vec<_>>()).to_owned()
    };
    let start = token.as_ptr().addr() - source.as_ptr().addr();
    [&source[..start], &replacement, &source[start + token.len()..]].concat()
}
