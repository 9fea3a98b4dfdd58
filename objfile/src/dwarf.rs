//! Debug information: one DWARF 4 unit, with an entry and a line sequence for each function.
//!
//! Every address counts from its own function, so a linker may drop or reorder functions. No folder is
//! recorded, so the bytes are the same wherever they are made.

use std::collections::HashMap;

use gimli::write::{
    self, Address, AttributeValue, DwarfUnit, EndianVec, FileId, LineProgram, LineString, Range, RangeList,
    RelocateWriter, Relocation, RelocationTarget,
};
use gimli::{Encoding, Format, LineEncoding, LittleEndian};
use springtail_ir::{self as ir, Error, Linkage, SourcePos};

use crate::{Placed, Text};

/// A section of debug information, with zeros in the fields that its relocations name.
#[derive(Debug)]
pub(crate) struct DebugSection {
    pub name: &'static str,
    pub bytes: Vec<u8>,
    pub relocations: Vec<DebugRelocation>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DebugRelocation {
    pub offset: usize,
    pub target: DebugTarget,
    pub addend: i64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum DebugTarget {
    /// A word for the address of the text's function with this index.
    Function(usize),
    /// 32 bits for the offset that this object's part of the named section has in the whole.
    Section(&'static str),
}

/// The line program, and its number for each of the module's files that it has met.
struct Lines<'a> {
    program: LineProgram,
    paths: &'a [String],
    files: HashMap<ir::FileId, FileId>,
}

/// DWARF ends a name with a NUL, and a list of names with an empty one.
fn file_name(path: &str) -> Vec<u8> {
    if path.is_empty() { "<unnamed>".into() } else { path.replace('\0', "\\0").into() }
}

impl Lines<'_> {
    fn file(&mut self, file: ir::FileId) -> FileId {
        *self.files.entry(file).or_insert_with(|| {
            let name = LineString::String(file_name(&self.paths[file.index()]));
            self.program.add_file(name, self.program.default_directory(), None)
        })
    }

    /// Adds the rows of a function that has a position.
    fn add(&mut self, text: &Text<'_>, function: &Placed<'_>, start: Address, home: SourcePos) {
        let body = function.code.marks.first().map(|mark| mark.offset);
        let mut file = self.file(home.file);
        self.program.begin_sequence(Some(start));
        for (offset, position) in text.lines(function) {
            file = position.map_or(file, |position| self.file(position.file));
            let row = self.program.row();
            // Line 0 says that the code comes from no line.
            (row.line, row.column) = position.map_or((0, 0), |it| (it.line.into(), it.column.into()));
            (row.file, row.address_offset, row.prologue_end) = (file, offset.into(), Some(offset) == body);
            self.program.generate_row();
        }
        self.program.end_sequence(function.code.code_size.into());
    }
}

impl Text<'_> {
    /// The sections that describe the functions, or none if there are no functions.
    pub(crate) fn dwarf(&self) -> Result<Vec<DebugSection>, Error> {
        if self.functions().is_empty() {
            return Ok(Vec::new());
        }
        let address_size = self.machine.word_size().bytes() as u8;
        let encoding = Encoding { address_size, format: Format::Dwarf32, version: 4 };
        let paths = self.module.files();
        let first = self.functions().iter().find_map(|function| self.position_of(function));
        let name = file_name(first.map_or("", |position| &paths[position.file.index()]));
        let (folder, file) = (LineString::String(".".into()), LineString::String(name.clone()));
        let program = LineProgram::new(encoding, LineEncoding::default(), folder, None, file, None);
        let mut lines = Lines { program, paths, files: HashMap::new() };

        let mut dwarf = DwarfUnit::new(encoding);
        let (root, mut ranges) = (dwarf.unit.root(), Vec::new());
        for (index, function) in self.functions().iter().enumerate() {
            let start = Address::Symbol { symbol: index, addend: 0 };
            let (declaration, size) = (self.module.declaration(function.id), function.code.code_size.into());
            ranges.push(Range::StartLength { begin: start, length: size });
            let entry = dwarf.unit.add(root, gimli::DW_TAG_subprogram);
            let entry = dwarf.unit.get_mut(entry);
            entry.set(gimli::DW_AT_name, AttributeValue::String(declaration.name.clone().into()));
            entry.set(gimli::DW_AT_low_pc, AttributeValue::Address(start));
            entry.set(gimli::DW_AT_high_pc, AttributeValue::Udata(size));
            if declaration.linkage != Linkage::Local {
                entry.set(gimli::DW_AT_external, AttributeValue::FlagPresent);
            }
            if let Some(position) = self.position_of(function) {
                entry.set(gimli::DW_AT_decl_file, AttributeValue::FileIndex(Some(lines.file(position.file))));
                entry.set(gimli::DW_AT_decl_line, AttributeValue::Udata(position.line.into()));
                lines.add(self, function, start, position);
            }
        }

        dwarf.unit.line_program = lines.program;
        let ranges = dwarf.unit.ranges.add(RangeList(ranges));
        let unit = dwarf.unit.get_mut(root);
        let producer = concat!("Springtail ", env!("CARGO_PKG_VERSION"));
        unit.set(gimli::DW_AT_producer, AttributeValue::String(producer.into()));
        // Debuggers then take names as they are, and skip prologues.
        unit.set(gimli::DW_AT_language, AttributeValue::Language(gimli::DW_LANG_C));
        unit.set(gimli::DW_AT_name, AttributeValue::String(name));
        unit.set(gimli::DW_AT_low_pc, AttributeValue::Address(Address::Constant(0)));
        unit.set(gimli::DW_AT_ranges, AttributeValue::RangeListRef(ranges));
        encode(dwarf).map_err(|error| Error::new(format!("the debug information cannot be encoded: {error}")))
    }
}

fn encode(mut dwarf: DwarfUnit) -> write::Result<Vec<DebugSection>> {
    let blank = Output { bytes: EndianVec::new(LittleEndian), relocations: Vec::new() };
    let (mut outputs, mut sections) = (write::Sections::new(blank), Vec::new());
    dwarf.write(&mut outputs)?;
    outputs.for_each_mut(|id, output| {
        let (bytes, relocations) = (output.bytes.take(), std::mem::take(&mut output.relocations));
        sections.extend((!bytes.is_empty()).then(|| DebugSection { name: id.name(), bytes, relocations }));
        write::Result::Ok(())
    })?;
    Ok(sections)
}

#[derive(Clone)]
struct Output {
    bytes: EndianVec<LittleEndian>,
    relocations: Vec<DebugRelocation>,
}

impl RelocateWriter for Output {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, Relocation { offset, target, addend, .. }: Relocation) {
        let target = match target {
            RelocationTarget::Symbol(index) => DebugTarget::Function(index),
            RelocationTarget::Section(id) => DebugTarget::Section(id.name()),
        };
        self.relocations.push(DebugRelocation { offset, target, addend });
    }
}
