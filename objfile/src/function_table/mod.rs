//! Unwind steps as the function table of 64-bit Windows: `.pdata` and `.xdata`.
//!
//! An entry covers a stretch of code and names its unwind information. Code that no entry covers unwinds as
//! a leaf. That describes a function with no frame, and also the end of a tail call, where the frame is gone
//! and the stack pointer moves in ways that the format has no words for. So one function may have several
//! entries, with gaps between.

mod arm64;
mod x86_64;

use std::collections::HashMap;

use springtail_ir::Error;

use crate::{Machine, Text};

/// Four bytes of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Word {
    Bits(u32),
    /// The image-relative address of this offset in the text.
    Code(u32),
    /// The image-relative address of this offset in the unwind information.
    Info(u32),
}

/// The `RUNTIME_FUNCTION` entries of a text, in order of address, and their unwind information.
#[derive(Debug, Default)]
pub struct FunctionTable {
    pub(crate) entries: Vec<Word>,
    pub(crate) info: Vec<Word>,
    count: u32,
    /// Where each record of the information is, so that equal ones are shared.
    records: HashMap<Vec<Word>, Word>,
}

impl FunctionTable {
    /// How many entries there are.
    pub fn entries(&self) -> u32 {
        self.count
    }

    /// The size of [`FunctionTable::linked`] in bytes.
    pub fn size(&self) -> usize {
        4 * (self.entries.len() + self.info.len())
    }

    /// The entries and then the information, to be placed at `table_rva`, a multiple of 4. That and the
    /// text's address count from the base that the table is registered with.
    pub fn linked(&self, code_rva: u32, table_rva: u32) -> Vec<u8> {
        let info_rva = table_rva + 4 * self.entries.len() as u32;
        let words = self.entries.iter().chain(&self.info).map(|&word| match word {
            Word::Bits(bits) => bits,
            Word::Code(offset) => code_rva + offset,
            Word::Info(offset) => info_rva + offset,
        });
        words.flat_map(u32::to_le_bytes).collect()
    }

    fn add_entry(&mut self, entry: &[Word]) {
        self.entries.extend(entry);
        self.count += 1;
    }

    fn add_record(&mut self, record: Vec<Word>) -> Word {
        *self.records.entry(record).or_insert_with_key(|record| {
            let place = Word::Info(4 * self.info.len() as u32);
            self.info.extend(record);
            place
        })
    }
}

/// `bytes` as words, the last filled up with `padding`.
fn words(bytes: &[u8], padding: u8) -> impl Iterator<Item = Word> {
    bytes.chunks(4).map(move |chunk| {
        Word::Bits(u32::from_le_bytes(std::array::from_fn(|index| *chunk.get(index).unwrap_or(&padding))))
    })
}

impl Text<'_> {
    /// The unwind data of every function for 64-bit Windows. It is empty for x86-32, which has none.
    pub fn function_table(&self) -> Result<FunctionTable, Error> {
        let mut table = FunctionTable::default();
        for function in self.functions().iter().filter(|function| !function.code.unwind.is_empty()) {
            let described = match self.machine {
                Machine::X86_64 => x86_64::describe(&mut table, function),
                Machine::Arm64 => arm64::describe(&mut table, function),
                Machine::X86_32 => break,
            };
            described.ok_or_else(|| {
                Error::new("Windows' unwind data cannot describe its frame")
                    .in_symbol(self.module.name(function.id))
            })?;
        }
        Ok(table)
    }
}
