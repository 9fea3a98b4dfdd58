//! WebAssembly's text format: assembles it, and finds the text behind a byte of the binary.
//!
//! The translator knows only offsets in the binary. The assembler keeps each instruction's place in the
//! text, so the way back is to count: the nth operator of the kth body is the nth instruction of the kth
//! function. That is done only for a diagnostic.

use wasmparser::{Parser, Payload};
use wast::Wat;
use wast::core::{Func, FuncKind, Module, ModuleField, ModuleKind};
use wast::parser::{self, ParseBuffer};

use super::failure::Failure;
use super::source::Source;

pub fn failure(source: &Source, error: &wast::Error) -> Failure {
    let at = error.span().offset();
    source.failure(&error.message(), at..at)
}

pub fn assemble(source: &Source) -> Result<Vec<u8>, Failure> {
    let binary = ParseBuffer::new(&source.text).and_then(|buffer| parser::parse::<Wat>(&buffer)?.encode());
    binary.map_err(|error| failure(source, &error))
}

/// Where in the text the instruction or declaration at `offset` of its binary is.
pub fn locate(source: &Source, offset: u64) -> Option<usize> {
    let mut buffer = ParseBuffer::new(&source.text).ok()?;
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
