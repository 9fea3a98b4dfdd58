//! WebAssembly's text format: assembles it, and finds the text behind a byte of the binary.
//!
//! The translator knows only offsets in the binary. The assembler keeps each instruction's place in the
//! text, so the way back is to count: the nth operator of the kth body is the nth instruction of the kth
//! function. That is done only for a diagnostic.

use std::collections::HashSet;

use springtail_ir::text::nearest;
use wasmparser::{Parser, Payload, ValidPayload, Validator};
use wast::Wat;
use wast::core::{Func, FuncKind, Module, ModuleField, ModuleKind};
use wast::lexer::{Lexer, TokenKind};
use wast::parser::{self, ParseBuffer};

use super::failure::Failure;
use super::source::Source;

/// The most faulty functions that one run reports. To place each, the text is assembled again.
const MOST_REPORTED: usize = 20;

/// It takes the marks that right-to-left scripts need, as the specification does.
fn lexer(source: &Source) -> Lexer<'_> {
    let mut lexer = Lexer::new(&source.text);
    lexer.allow_confusing_unicode(true);
    lexer
}

pub fn tokens(source: &Source) -> Result<ParseBuffer<'_>, Failure> {
    ParseBuffer::new_with_lexer(lexer(source)).map_err(|error| failure(source, &error))
}

pub fn failure(source: &Source, error: &wast::Error) -> Failure {
    let (at, message) = (error.span().offset(), error.message());
    match suggestion(source, at).filter(|_| message.starts_with("unknown ")) {
        Some(hint) => source.failure(&format!("{message}; did you mean `{hint}`?"), at..at),
        None => source.failure(&message, at..at),
    }
}

/// For the name or keyword at an offset, another of the text's that is spelt nearly like it.
fn suggestion(source: &Source, at: usize) -> Option<String> {
    let lexer = lexer(source);
    let wrong = lexer
        .iter(at)
        .next()?
        .ok()
        .filter(|token| matches!(token.kind, TokenKind::Id | TokenKind::Keyword))?;
    let others = lexer.iter(0).map_while(Result::ok).filter(|token| token.kind == wrong.kind);
    let (wrong, mut others) =
        (wrong.src(&source.text), others.map(|token| token.src(&source.text)).collect::<HashSet<_>>());
    others.remove(wrong);
    nearest(wrong, others)
}

/// The first error, and its offset, in each function that starts after the error at `offset`.
pub fn later_errors(binary: &[u8], offset: u64) -> Vec<(String, u64)> {
    let mut validator = Validator::new();
    let payloads =
        Parser::new(0).parse_all(binary).map_while(|payload| validator.payload(&payload.ok()?).ok());
    let errors = payloads.filter_map(|payload| match payload {
        ValidPayload::Func(function, body) if body.range().start > offset => {
            function.into_validator(Default::default()).validate(&body).err()
        }
        _ => None,
    });
    errors.take(MOST_REPORTED - 1).map(|error| (error.message().into(), error.offset())).collect()
}

pub fn assemble(source: &Source) -> Result<Vec<u8>, Failure> {
    let binary = parser::parse::<Wat>(&tokens(source)?).and_then(|mut wat| wat.encode());
    binary.map_err(|error| failure(source, &error))
}

/// Where in the text the instruction or declaration at `offset` of its binary is.
pub fn locate(source: &Source, offset: u64) -> Option<usize> {
    let mut buffer = tokens(source).ok()?;
    buffer.track_instr_spans(true);
    let mut wat = parser::parse::<Wat>(&buffer).ok()?;
    // This also gives each inline import, export and segment a field of its own.
    let binary = wat.encode().ok()?;
    let Wat::Module(Module { kind: ModuleKind::Text(fields), .. }) = &wat else { return None };
    let mut functions = fields.iter().filter_map(|field| match field {
        ModuleField::Func(Func { span, kind: FuncKind::Inline { expression, .. }, .. }) => {
            Some((span, expression))
        }
        _ => None,
    });
    macro_rules! declaration {
        ($section:expr, $field:path) => {{
            let items = $section.into_iter_with_offsets().map_while(Result::ok);
            let index = items.take_while(|item| item.0 <= offset).count().checked_sub(1)?;
            let mut spans = fields
                .iter()
                .filter_map(|field| if let $field(item) = field { Some(item.span) } else { None });
            spans.nth(index)
        }};
    }
    for payload in Parser::new(0).parse_all(&binary).map_while(Result::ok) {
        let span = match payload {
            Payload::CodeSectionEntry(body) => {
                let (&function, expression) = functions.next()?;
                if !body.range().contains(&offset) {
                    continue;
                }
                let operators =
                    body.get_operators_reader().ok()?.into_iter_with_offsets().map_while(Result::ok);
                let index = operators.take_while(|operator| operator.1 <= offset).count().checked_sub(1);
                // The locals and the final `end` have no instruction.
                Some(
                    index
                        .and_then(|index| expression.instr_spans.as_ref()?.get(index).copied())
                        .unwrap_or(function),
                )
            }
            _ if !payload.as_section().is_some_and(|(_, range)| range.contains(&offset)) => continue,
            Payload::ImportSection(section) => declaration!(section, ModuleField::Import),
            Payload::FunctionSection(section) => declaration!(section, ModuleField::Func),
            Payload::TableSection(section) => declaration!(section, ModuleField::Table),
            Payload::MemorySection(section) => declaration!(section, ModuleField::Memory),
            Payload::GlobalSection(section) => declaration!(section, ModuleField::Global),
            Payload::ExportSection(section) => declaration!(section, ModuleField::Export),
            Payload::ElementSection(section) => declaration!(section, ModuleField::Elem),
            Payload::DataSection(section) => declaration!(section, ModuleField::Data),
            _ => continue,
        };
        return span.map(|span| span.offset());
    }
    None
}
