//! Debug information: one DWARF 4 unit, with an entry and a line sequence for each function, and an
//! entry for each call that was inlined.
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
        for (offset, position, _) in text.lines(function) {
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
    /// The sections that describe the functions, or none if there are no functions. A JIT's entries are left out,
    /// so that a breakpoint stops only in a body.
    pub(crate) fn dwarf(&self) -> Result<Vec<DebugSection>, Error> {
        if self.functions().iter().all(|function| function.code.is_entry) {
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
        let (root, mut ranges, mut callees) = (dwarf.unit.root(), Vec::new(), HashMap::new());
        for (index, function) in self.functions().iter().enumerate().filter(|it| !it.1.code.is_entry) {
            let start = Address::Symbol { symbol: index, addend: 0 };
            let (declaration, size) = (self.module.declaration(function.id), function.code.code_size.into());
            ranges.push(Range::StartLength { begin: start, length: size });
            let id = dwarf.unit.add(root, gimli::DW_TAG_subprogram);
            let entry = dwarf.unit.get_mut(id);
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
            self.add_inlined_calls(&mut dwarf.unit, &mut lines, &mut callees, index, id);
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

    /// Puts an entry under `parent` for each call inlined into the function with this index, if it has code.
    /// `callees` has the entry that names each callee.
    fn add_inlined_calls(
        &self,
        unit: &mut write::Unit,
        lines: &mut Lines<'_>,
        callees: &mut HashMap<ir::FuncId, write::UnitEntryId>,
        index: usize,
        parent: write::UnitEntryId,
    ) {
        let code = self.functions()[index].code;
        let mut spans: Vec<Vec<(u32, u32)>> = vec![Vec::new(); code.inlined.len()];
        let ends = code.marks.iter().skip(1).map(|mark| mark.offset).chain([code.code_size]);
        for (mark, end) in code.marks.iter().zip(ends).filter(|(mark, end)| mark.offset < *end) {
            let mut inlined = mark.inlined as usize;
            while let Some(call) = inlined.checked_sub(1) {
                match spans[call].last_mut() {
                    Some(last) if last.1 == mark.offset => last.1 = end,
                    _ => spans[call].push((mark.offset, end)),
                }
                inlined = code.inlined[call].inlined as usize;
            }
        }
        let mut entries = vec![parent; code.inlined.len() + 1];
        for ((call, spans), number) in code.inlined.iter().zip(spans).zip(1..).filter(|it| !it.0.1.is_empty())
        {
            let callee = *callees.entry(call.callee).or_insert_with(|| {
                let id = unit.add(unit.root(), gimli::DW_TAG_subprogram);
                unit.get_mut(id)
                    .set(gimli::DW_AT_name, AttributeValue::String(self.module.name(call.callee).into()));
                unit.get_mut(id).set(gimli::DW_AT_inline, AttributeValue::Inline(gimli::DW_INL_inlined));
                id
            });
            let range = |(start, end): (u32, u32)| Range::StartLength {
                begin: Address::Symbol { symbol: index, addend: start.into() },
                length: (end - start).into(),
            };
            let ranges = unit.ranges.add(RangeList(spans.into_iter().map(range).collect()));
            entries[number] = unit.add(entries[call.inlined as usize], gimli::DW_TAG_inlined_subroutine);
            let entry = unit.get_mut(entries[number]);
            entry.set(gimli::DW_AT_abstract_origin, AttributeValue::UnitRef(callee));
            entry.set(gimli::DW_AT_ranges, AttributeValue::RangeListRef(ranges));
            if let Some(position) = call.position {
                entry.set(gimli::DW_AT_call_file, AttributeValue::FileIndex(Some(lines.file(position.file))));
                entry.set(gimli::DW_AT_call_line, AttributeValue::Udata(position.line.into()));
            }
        }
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
