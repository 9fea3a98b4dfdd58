//! The text form, which `docs/ir.md` describes.
//!
//! Reading goes from text to tokens (`lexer.rs`), to a flat syntax tree (`item.rs`, `statement.rs`), to a
//! module (`lower.rs`). The tree is there because definitions come in any order: all the names of a function
//! are collected and its types inferred (`scope.rs`) before any instruction is written (`body/`). Only
//! C types (`signature.rs`) nest, and their depth is limited.

mod body;
mod diagnostic;
mod dot;
mod item;
mod lexer;
mod lower;
mod mnemonic;
mod names;
mod number;
mod parser;
mod policy;
mod print;
mod print_inst;
mod quote;
mod scope;
mod signature;
mod spelling;
mod statement;
mod syntax;
mod term;
#[cfg(test)]
pub(crate) mod tests;

pub use diagnostic::{Diagnostic, Diagnostics};
pub use dot::dot;
pub use names::block_label;
pub(crate) use policy::take_in_bundled_policy;
pub use print::print;
pub use print_inst::print_inst;
#[doc(hidden)]
pub use spelling::nearest;

use crate::Module;

/// The most bytes in a text.
pub const MAX_SOURCE_BYTES: usize = 1 << 30;

/// Reads and verifies a module. An instruction with no position of its own gets its place in `file_name`.
pub fn parse(source: &str, file_name: &str) -> Result<Module, Diagnostics> {
    let refuse = |faults| Err(Diagnostics { file_name: file_name.into(), faults });
    if source.len() > MAX_SOURCE_BYTES {
        let message = format!("the text has {} bytes, and the limit is {MAX_SOURCE_BYTES}", source.len());
        return refuse(vec![Diagnostic { message, span: 0..0, line: 1, column: 1 }]);
    }
    let mut report = diagnostic::Report::new(source);
    let tokens = lexer::tokens(source, &mut report);
    let parsed = item::file(source, tokens, &mut report);
    match parsed.map(|text| lower::module(text, file_name, &mut report)) {
        Some(module) if report.is_clean() => Ok(module),
        _ => refuse(report.finish()),
    }
}
