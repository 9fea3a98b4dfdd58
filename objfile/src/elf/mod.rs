//! Position-independent ELF objects.
//!
//! Code and tables need no dynamic relocations. A direct reference to an exported symbol goes through its
//! section's symbol, so it binds to this object's definition even in a shared library, and never through
//! a PLT, whose lazy binding would clobber the registers that `tail` passes arguments in.

mod frame_tables;

use object::elf::{self, RelocationType};
use object::{BinaryFormat, RelocationFlags, SectionFlags, SectionKind, SymbolKind, SymbolScope};
use springtail_codegen::{RelocationKind, RelocationTarget, ThreadField};
use springtail_ir::{Error, Linkage};

use crate::sections::{Place, Sections};
use crate::{Machine, Placed, Text};

/// The object that holds `text` and the data of its module. Every symbol that is not an import must be
/// defined. With `is_split`, each function and datum gets a section of its own, which a linker can drop.
pub fn write_elf(text: &Text<'_>, is_split: bool) -> Result<Vec<u8>, Error> {
    check_names(text)?;
    let mut sections = Sections::new(BinaryFormat::Elf, text, is_split)?;
    let Types { absolute, absolute32, .. } = Types::of(text.machine);
    for function in text.functions() {
        relocate_code(&mut sections, text, function)?;
    }
    sections.relocate_data(absolute)?;
    sections.add_debug_info(text, absolute, absolute32)?;
    if !text.functions().is_empty() {
        add_eh_frame(&mut sections, text)?;
        frame_tables::add_frame_tables(&mut sections, text)?;
    }
    if text.machine == Machine::Arm64 {
        add_mapping_symbols(&mut sections, text);
    }
    // Without this section, the linker makes the program's stack executable.
    sections.object.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other);
    sections.finish()
}

/// Refuses the definitions whose names a linker would take for something else. In an import's, an `@` can mean only
/// what it does to the linker.
fn check_names(text: &Text<'_>) -> Result<(), Error> {
    for declaration in text.module.defined().iter().map(|&symbol| text.module.declaration(symbol)) {
        let name = &declaration.name;
        let fault = if declaration.linkage != Linkage::Local && name.contains('@') {
            "an `export` or `hidden` name in ELF cannot contain '@', which linkers take for the start of a version"
        } else if text.machine == Machine::Arm64 && matches!(name.split('.').next(), Some("$x" | "$d")) {
            "in ELF for arm64 this name is reserved, to mark where instructions or data start"
        } else {
            continue;
        };
        return Err(Error::new(fault).in_symbol(name));
    }
    Ok(())
}

fn flags(r_type: RelocationType) -> RelocationFlags {
    RelocationFlags::Elf { r_type }
}

/// A machine's relocations for data.
struct Types {
    /// A word of S + A.
    absolute: RelocationFlags,
    /// 32 bits of S + A.
    absolute32: RelocationFlags,
    /// 32 bits of S + A - P.
    relative: RelocationFlags,
    /// Nothing, but `--gc-sections` follows it.
    keep: RelocationFlags,
}

impl Types {
    fn of(machine: Machine) -> Types {
        let [absolute, absolute32, relative, keep] = match machine {
            Machine::X86_64 => [elf::R_X86_64_64, elf::R_X86_64_32, elf::R_X86_64_PC32, elf::R_X86_64_NONE],
            Machine::X86_32 => [elf::R_386_32, elf::R_386_32, elf::R_386_PC32, elf::R_386_NONE],
            Machine::Arm64 => {
                [elf::R_AARCH64_ABS64, elf::R_AARCH64_ABS32, elf::R_AARCH64_PREL32, elf::R_AARCH64_NONE]
            }
        }
        .map(flags);
        Types { absolute, absolute32, relative, keep }
    }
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
        (_, Thread(field)) => (thread_relocation(machine, field)?, false),
        _ => return None,
    })
}

fn thread_relocation(machine: Machine, field: ThreadField) -> Option<RelocationType> {
    use {Machine::*, ThreadField::*};
    Some(match (machine, field) {
        (X86_64, Descriptor32) => elf::R_X86_64_GOTPC32_TLSDESC,
        (X86_64, DescriptorCall) => elf::R_X86_64_TLSDESC_CALL,
        (X86_64, Offset32) => elf::R_X86_64_GOTTPOFF,
        (X86_32, Descriptor32) => elf::R_386_TLS_GOTDESC,
        (X86_32, DescriptorCall) => elf::R_386_TLS_DESC_CALL,
        (X86_32, Offset32) => elf::R_386_TLS_GOTIE,
        (Arm64, DescriptorPage21) => elf::R_AARCH64_TLSDESC_ADR_PAGE21,
        (Arm64, DescriptorLoad12) => elf::R_AARCH64_TLSDESC_LD64_LO12,
        (Arm64, DescriptorAdd12) => elf::R_AARCH64_TLSDESC_ADD_LO12,
        (Arm64, DescriptorCall) => elf::R_AARCH64_TLSDESC_CALL,
        (Arm64, OffsetPage21) => elf::R_AARCH64_TLSIE_ADR_GOTTPREL_PAGE21,
        (Arm64, OffsetLoad12) => elf::R_AARCH64_TLSIE_LD64_GOTTPREL_LO12_NC,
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
        let field = sections.code_of(function).plus(relocation.offset.into());
        let addend = relocation.addend.into();
        match sections.place_of(symbol).filter(|_| is_direct && is_exported) {
            Some(target) => sections.relocate_locally(field, flags(r_type), target, addend)?,
            None => sections.relocate(field, flags(r_type), symbol, addend)?,
        }
    }
    Ok(())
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
        let (field, code) = (start.plus(field as u64), sections.code_of(function));
        sections.relocate_locally(field, Types::of(text.machine).relative, code, 0)?;
    }
    Ok(())
}

/// Marks where instructions (`$x`) and data (`$d`) start. Disassemblers read these, and so do linkers that
/// patch instruction sequences to avoid processor errata.
fn add_mapping_symbols(sections: &mut Sections<'_>, text: &Text<'_>) {
    let mut in_code = false;
    for function @ &Placed { code, .. } in text.functions() {
        let (start, is_split) = (sections.code_of(function), sections.is_split);
        let mut mark = |name, offset: u32| {
            let place = start.plus(offset.into());
            sections.add_symbol(name, SymbolKind::Label, SymbolScope::Compilation, Some(place), 0);
        };
        if !in_code || is_split {
            mark("$x", 0);
        }
        in_code = code.bytes.len() == code.code_size as usize;
        if !in_code {
            mark("$d", code.code_size);
        }
    }
}
