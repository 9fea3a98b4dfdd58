//! Position-independent ELF objects.
//!
//! Code and tables need no dynamic relocations. A direct reference to an exported symbol goes through its
//! section's symbol, so it binds to this object's definition even in a shared library, and never through
//! a PLT, whose lazy binding would clobber the registers that `tail` passes arguments in.

use object::elf::{self, RelocationType};
use object::{BinaryFormat, RelocationFlags, SectionFlags, SectionKind, SymbolKind, SymbolScope};
use springtail_abi::{CODE_FIELD, NOTE_START};
use springtail_codegen::{RelocationKind, RelocationTarget};
use springtail_ir::{Error, Linkage};

use crate::sections::{Place, Sections};
use crate::{Machine, Placed, Text};

/// The object that holds `text` and the data of its module. Every symbol that is not an import must be
/// defined.
pub fn write_elf(text: &Text<'_>) -> Result<Vec<u8>, Error> {
    let mut sections = Sections::new(BinaryFormat::Elf, text)?;
    for function in text.functions() {
        relocate_code(&mut sections, text, function)?;
    }
    sections.relocate_data(absolute(text.machine))?;
    if !text.functions().is_empty() {
        add_eh_frame(&mut sections, text)?;
        add_frame_table(&mut sections, text)?;
    }
    if text.machine == Machine::Arm64 {
        add_mapping_symbols(&mut sections, text);
    }
    // Without this section, the linker makes the program's stack executable.
    sections.object.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other);
    sections.finish()
}

fn flags(r_type: RelocationType) -> RelocationFlags {
    RelocationFlags::Elf { r_type }
}

/// 32 bits of S + A - P, in data.
fn relative(machine: Machine) -> RelocationFlags {
    flags(match machine {
        Machine::X86_64 => elf::R_X86_64_PC32,
        Machine::X86_32 => elf::R_386_PC32,
        Machine::Arm64 => elf::R_AARCH64_PREL32,
    })
}

/// The ELF type of a relocation in code, and whether it reaches its target directly.
fn code_relocation(machine: Machine, kind: RelocationKind) -> Option<(RelocationType, bool)> {
    use {Machine::*, RelocationKind::*};
    Some(match (machine, kind) {
        (X86_64, Branch32 | Relative32) => (elf::R_X86_64_PC32, true),
        (X86_64, GotRelative32) => (elf::R_X86_64_GOTPCREL, false),
        (X86_32, Branch32 | Relative32) => (elf::R_386_PC32, true),
        (X86_32, GotBase32) => (elf::R_386_GOTPC, false),
        (X86_32, GotOffset32) => (elf::R_386_GOT32, false),
        // `JUMP26` has the same field as `CALL26`, and linkers give either a veneer.
        (Arm64, Branch26) => (elf::R_AARCH64_CALL26, true),
        (Arm64, Page21) => (elf::R_AARCH64_ADR_PREL_PG_HI21, true),
        (Arm64, PageOffset12) => (elf::R_AARCH64_ADD_ABS_LO12_NC, true),
        (Arm64, GotPage21) => (elf::R_AARCH64_ADR_GOT_PAGE, false),
        (Arm64, GotPageOffset12) => (elf::R_AARCH64_LD64_GOT_LO12_NC, false),
        _ => return None,
    })
}

fn relocate_code(sections: &mut Sections<'_>, text: &Text<'_>, function: &Placed<'_>) -> Result<(), Error> {
    for relocation in &function.code.relocations {
        let (mut r_type, is_direct) = code_relocation(text.machine, relocation.kind).ok_or_else(|| {
            Error::new(format!("ELF for {:?} has no relocation {:?}", text.machine, relocation.kind))
                .in_symbol(text.module.name(function.id))
        })?;
        // The top bit tells `bl` from `b`.
        if r_type == elf::R_AARCH64_CALL26 && function.code.bytes[relocation.offset as usize + 3] < 0x80 {
            r_type = elf::R_AARCH64_JUMP26;
        }
        let (symbol, is_exported) = match relocation.target {
            RelocationTarget::Symbol(symbol) => {
                (sections.symbol(symbol), text.module.declaration(symbol).linkage == Linkage::Export)
            }
            RelocationTarget::Library(call) => (sections.external(call.name()), false),
            RelocationTarget::Got => (sections.external("_GLOBAL_OFFSET_TABLE_"), false),
            RelocationTarget::TlsIndex => unreachable!("only Windows code has it"),
        };
        let field = sections.text.plus((function.offset + relocation.offset).into());
        let addend = relocation.addend.into();
        match sections.place_of(symbol).filter(|_| is_direct && is_exported) {
            Some(target) => sections.relocate_locally(field, flags(r_type), target, addend)?,
            None => sections.relocate(field, flags(r_type), symbol, addend)?,
        }
    }
    Ok(())
}

/// A word of S + A.
fn absolute(machine: Machine) -> RelocationFlags {
    flags(match machine {
        Machine::X86_64 => elf::R_X86_64_64,
        Machine::X86_32 => elf::R_386_32,
        Machine::Arm64 => elf::R_AARCH64_ABS64,
    })
}

/// Adds a section that is loaded and read-only.
fn add_section(
    sections: &mut Sections<'_>,
    name: &str,
    sh_type: elf::SectionType,
    bytes: Vec<u8>,
    align: u32,
) -> Place {
    let section = sections.object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData);
    sections.object.section_mut(section).flags = SectionFlags::Elf { sh_type, sh_flags: elf::SHF_ALLOC };
    sections.object.set_section_data(section, bytes, align.into());
    Place { section, offset: 0 }
}

fn add_eh_frame(sections: &mut Sections<'_>, text: &Text<'_>) -> Result<(), Error> {
    let eh_frame = text.eh_frame()?;
    let align = text.machine.word_size().bytes();
    let start = add_section(sections, ".eh_frame", elf::SHT_PROGBITS, eh_frame.bytes, align);
    for (field, function) in eh_frame.address_fields.into_iter().zip(text.functions()) {
        let (field, offset) = (start.plus(field as u64), function.offset.into());
        sections.relocate_locally(field, relative(text.machine), sections.text, offset)?;
    }
    Ok(())
}

/// Adds the frame table, and the note by which it is found. Linkers gather loaded notes into a segment of
/// their own, and keep them, with what they refer to, under `--gc-sections`.
fn add_frame_table(sections: &mut Sections<'_>, text: &Text<'_>) -> Result<(), Error> {
    let relative = relative(text.machine);
    let table = add_section(sections, ".springtail_frames", elf::SHT_PROGBITS, text.frame_table()?, 4);
    sections.relocate_locally(table.plus(CODE_FIELD as u64), relative, sections.text, CODE_FIELD as i64)?;

    let note = [&NOTE_START[..], &[0; 4]].concat();
    let note = add_section(sections, ".note.springtail", elf::SHT_NOTE, note, 4);
    sections.relocate_locally(note.plus(NOTE_START.len() as u64), relative, table, 0)
}

/// Marks where instructions (`$x`) and data (`$d`) start. Disassemblers read these, and so do linkers that
/// patch instruction sequences to avoid processor errata.
fn add_mapping_symbols(sections: &mut Sections<'_>, text: &Text<'_>) {
    let mut mark = |name, offset: u32| {
        let place = sections.text.plus(offset.into());
        sections.add_symbol(name, SymbolKind::Label, SymbolScope::Compilation, Some(place), 0);
    };
    let mut in_code = false;
    for &Placed { offset, code, .. } in text.functions() {
        if !in_code {
            mark("$x", offset);
        }
        in_code = code.bytes.len() == code.code_size as usize;
        if !in_code {
            mark("$d", offset + code.code_size);
        }
    }
}
