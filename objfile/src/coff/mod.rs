//! COFF objects, for MinGW's and Microsoft's toolchains.

mod linkage;

use object::pe::{self, RelocationType};
use object::write::{Symbol, SymbolSection};
use object::{BinaryFormat, RelocationFlags, SectionKind, SymbolFlags, SymbolKind, SymbolScope};
use springtail_abi::{CODE_FIELD, IMAGE_SECTION};
use springtail_codegen::{RelocationKind, RelocationTarget, System, ThreadField};
use springtail_ir::Error;

use crate::function_table::Word;
use crate::sections::{Place, Sections};
use crate::{Machine, Placed, Text};
use linkage::Pointers;

/// The object that holds `text` and the data of its module. Every symbol that is not an import must be
/// defined.
pub fn write_coff(text: &Text<'_>) -> Result<Vec<u8>, Error> {
    let mut sections = Sections::new(BinaryFormat::Coff, text, false)?;
    check_thread_locals(text)?;
    let Types { absolute, in_section, .. } = Types::of(text.machine);
    let mut pointers = Pointers::default();
    for function in text.functions() {
        relocate_code(&mut sections, &mut pointers, text, function)?;
    }
    sections.relocate_data(absolute)?;
    sections.add_debug_info(text, absolute, in_section)?;
    linkage::add_exports(&mut sections, text)?;
    if !text.functions().is_empty() {
        match (text.machine, text.system) {
            (Machine::X86_32, System::WindowsGnu) => add_eh_frame(&mut sections, text)?,
            _ => add_function_table(&mut sections, text)?,
        }
        add_frame_table(&mut sections, text)?;
    }
    if text.machine == Machine::X86_32 {
        mark_safe_seh(&mut sections);
    }
    sections.finish()
}

/// Neither MinGW's ld nor every loader aligns a thread's block further than the heap does.
fn check_thread_locals(text: &Text<'_>) -> Result<(), Error> {
    let most = 2 * text.machine.word_size().bytes();
    for declaration in text.module.defined().iter().map(|&symbol| text.module.declaration(symbol)) {
        if let (true, springtail_ir::SymbolKind::Data(id)) = (declaration.is_thread_local, declaration.kind)
            && text.module.data(id).is_some_and(|data| data.align > most)
        {
            let error = Error::new(format!("this target aligns thread-local data to at most {most} bytes"));
            return Err(error.in_symbol(&declaration.name));
        }
    }
    Ok(())
}

fn flags(typ: RelocationType) -> RelocationFlags {
    RelocationFlags::Coff { typ }
}

/// A machine's relocations for data. Their addends are ELF's, which the `object` crate adjusts.
struct Types {
    /// A word of S + A.
    absolute: RelocationFlags,
    /// 32 bits of S + A - P.
    relative: RelocationFlags,
    /// 32 bits of S + A, less the image's base.
    in_image: RelocationFlags,
    /// 32 bits of S + A, less the start of its section of the image.
    in_section: RelocationFlags,
}

impl Types {
    fn of(machine: Machine) -> Types {
        let [absolute, relative, in_image, in_section] = match machine {
            Machine::X86_64 => [
                pe::IMAGE_REL_AMD64_ADDR64,
                pe::IMAGE_REL_AMD64_REL32,
                pe::IMAGE_REL_AMD64_ADDR32NB,
                pe::IMAGE_REL_AMD64_SECREL,
            ],
            Machine::X86_32 => [
                pe::IMAGE_REL_I386_DIR32,
                pe::IMAGE_REL_I386_REL32,
                pe::IMAGE_REL_I386_DIR32NB,
                pe::IMAGE_REL_I386_SECREL,
            ],
            Machine::Arm64 => [
                pe::IMAGE_REL_ARM64_ADDR64,
                pe::IMAGE_REL_ARM64_REL32,
                pe::IMAGE_REL_ARM64_ADDR32NB,
                pe::IMAGE_REL_ARM64_SECREL,
            ],
        }
        .map(flags);
        Types { absolute, relative, in_image, in_section }
    }
}

/// The COFF type of a relocation in code, and whether it reaches its target directly.
fn code_relocation(machine: Machine, kind: RelocationKind) -> Option<(RelocationType, bool)> {
    use {Machine::*, RelocationKind::*, ThreadField::*};
    Some(match (machine, kind) {
        (X86_64, Branch32 | Relative32) => (pe::IMAGE_REL_AMD64_REL32, true),
        (X86_64, GotRelative32) => (pe::IMAGE_REL_AMD64_REL32, false),
        (X86_32, Branch32 | Relative32) => (pe::IMAGE_REL_I386_REL32, true),
        (X86_32, Absolute32) => (pe::IMAGE_REL_I386_DIR32, true),
        (X86_32, GotAbsolute32) => (pe::IMAGE_REL_I386_DIR32, false),
        (Arm64, Branch26) => (pe::IMAGE_REL_ARM64_BRANCH26, true),
        (Arm64, Page21) => (pe::IMAGE_REL_ARM64_PAGEBASE_REL21, true),
        (Arm64, PageOffset12) => (pe::IMAGE_REL_ARM64_PAGEOFFSET_12A, true),
        (Arm64, GotPage21) => (pe::IMAGE_REL_ARM64_PAGEBASE_REL21, false),
        (Arm64, GotPageOffset12) => (pe::IMAGE_REL_ARM64_PAGEOFFSET_12L, false),
        (X86_64, Thread(Block32)) => (pe::IMAGE_REL_AMD64_SECREL, true),
        (X86_32, Thread(Block32)) => (pe::IMAGE_REL_I386_SECREL, true),
        (Arm64, Thread(BlockHigh12)) => (pe::IMAGE_REL_ARM64_SECREL_HIGH12A, true),
        (Arm64, Thread(BlockLow12)) => (pe::IMAGE_REL_ARM64_SECREL_LOW12A, true),
        _ => return None,
    })
}

fn relocate_code(
    sections: &mut Sections<'_>,
    pointers: &mut Pointers,
    text: &Text<'_>,
    function: &Placed<'_>,
) -> Result<(), Error> {
    for relocation in &function.code.relocations {
        let unknown = || {
            Error::new(format!("COFF for {:?} has no relocation {:?}", text.machine, relocation.kind))
                .in_symbol(text.module.name(function.id))
        };
        let (typ, is_direct) = code_relocation(text.machine, relocation.kind).ok_or_else(unknown)?;
        let symbol = match relocation.target {
            RelocationTarget::Symbol(symbol) if is_direct => sections.symbol(symbol),
            RelocationTarget::Symbol(symbol) => pointers.for_declared(sections, text, symbol)?,
            RelocationTarget::Library(call) => {
                let symbol = sections.external(call.name());
                pointers.for_symbol(sections, text, symbol)?
            }
            RelocationTarget::TlsIndex => sections.external("_tls_index"),
            RelocationTarget::Got => return Err(unknown()),
        };
        let field = sections.text.plus((function.offset + relocation.offset).into());
        sections.relocate(field, flags(typ), symbol, relocation.addend.into())?;
    }
    Ok(())
}

/// Adds a section that is loaded and read-only.
fn add_section(sections: &mut Sections<'_>, name: &[u8], bytes: Vec<u8>) -> Place {
    let section = sections.object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData);
    sections.object.set_section_data(section, bytes, 4);
    Place { section, offset: 0 }
}

fn add_eh_frame(sections: &mut Sections<'_>, text: &Text<'_>) -> Result<(), Error> {
    let eh_frame = text.eh_frame()?;
    let start = add_section(sections, b".eh_frame", eh_frame.bytes);
    for (field, function) in eh_frame.address_fields.into_iter().zip(text.functions()) {
        let (field, offset) = (start.plus(field as u64), function.offset.into());
        sections.relocate_locally(field, Types::of(text.machine).relative, sections.text, offset)?;
    }
    Ok(())
}

fn add_function_table(sections: &mut Sections<'_>, text: &Text<'_>) -> Result<(), Error> {
    let table = text.function_table()?;
    if table.entries() == 0 {
        return Ok(());
    }
    let [info, entries] = [(b".xdata", &table.info), (b".pdata", &table.entries)].map(|(name, words)| {
        let bits = words.iter().map(|&word| if let Word::Bits(bits) = word { bits } else { 0 });
        add_section(sections, name, bits.flat_map(u32::to_le_bytes).collect())
    });
    for (start, words) in [(info, &table.info), (entries, &table.entries)] {
        for (&word, offset) in words.iter().zip((0..).step_by(4)) {
            let (target, addend) = match word {
                Word::Bits(_) => continue,
                Word::Code(addend) => (sections.text, addend),
                Word::Info(addend) => (info, addend),
            };
            sections.relocate_locally(
                start.plus(offset),
                Types::of(text.machine).in_image,
                target,
                addend.into(),
            )?;
        }
    }
    Ok(())
}

/// Adds the frame table, and its entry in the section by which it is found. A word after the code refers to
/// that entry, or `--gc-sections` would drop it.
fn add_frame_table(sections: &mut Sections<'_>, text: &Text<'_>) -> Result<(), Error> {
    let Types { relative, in_image, .. } = Types::of(text.machine);
    let table = add_section(sections, b".rdata$springtail_frames", text.frame_table()?);
    sections.relocate_locally(table.plus(CODE_FIELD as u64), relative, sections.text, CODE_FIELD as i64)?;
    let entry = add_section(sections, IMAGE_SECTION.as_bytes(), vec![0; 4]);
    sections.relocate_locally(entry, in_image, table, 0)?;
    let anchor = sections.object.append_section_data(sections.text.section, &[0; 4], 4);
    sections.relocate_locally(sections.text.plus(anchor), in_image, entry, 0)
}

/// Says that the object has no exception handler that it fails to declare, as `/safeseh` demands.
fn mark_safe_seh(sections: &mut Sections<'_>) {
    sections.object.add_symbol(Symbol {
        name: b"@feat.00".into(),
        value: 1,
        size: 0,
        // A label's name gets no underscore.
        kind: SymbolKind::Label,
        scope: SymbolScope::Compilation,
        weak: false,
        section: SymbolSection::Absolute,
        flags: SymbolFlags::Coff { typ: pe::SymbolType(0), storage_class: pe::IMAGE_SYM_CLASS_STATIC },
    });
}
