//! The ELF file by which a debugger learns of code that is already in memory.
//!
//! It holds no code. Its `.text` and `.eh_frame` only say where the real ones are, and its debug information
//! has whole addresses, so there is nothing to relocate.

use object::write::elf::{FileHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};
use springtail_ir::{Error, WordSize};

use crate::dwarf::{DebugSection, DebugTarget};
use crate::{Machine, Placed, Text};

impl Text<'_> {
    /// Describes this code as it lies at `code_at`, with its finished `eh_frame` at `eh_frame_at`.
    pub fn symbol_file(&self, code_at: u64, eh_frame: &[u8], eh_frame_at: u64) -> Result<Vec<u8>, Error> {
        let mut debug = self.dwarf()?;
        debug.iter_mut().for_each(|section| self.resolve(section, code_at));
        let plain = SectionHeader { sh_type: elf::SHT_PROGBITS, sh_addralign: 1, ..SectionHeader::default() };
        let loaded = SectionHeader { sh_flags: elf::SHF_ALLOC, sh_addr: eh_frame_at, ..plain.clone() };
        let code = SectionHeader {
            sh_type: elf::SHT_NOBITS,
            sh_flags: elf::SHF_ALLOC | elf::SHF_EXECINSTR,
            sh_addr: code_at,
            sh_size: self.size().into(),
            ..plain.clone()
        };
        let mut sections = vec![(".text", code, &[][..]), (".eh_frame", loaded, eh_frame)];
        sections.extend(debug.iter().map(|section| (section.name, plain.clone(), &section.bytes[..])));
        self.write_symbol_file(sections)
            .map_err(|error| Error::new(format!("the debugger's file cannot be written: {error}")))
    }

    fn resolve(&self, section: &mut DebugSection, code_at: u64) {
        for relocation in &section.relocations {
            let (base, size) = match relocation.target {
                DebugTarget::Function(index) => {
                    (code_at + u64::from(self.functions()[index].offset), self.machine.word_size().bytes())
                }
                DebugTarget::Section(_) => (0, 4),
            };
            let value = base.wrapping_add_signed(relocation.addend).to_le_bytes();
            section.bytes[relocation.offset..][..size as usize].copy_from_slice(&value[..size as usize]);
        }
    }

    /// The first of the sections is the code's.
    fn write_symbol_file(
        &self,
        mut sections: Vec<(&'static str, SectionHeader, &[u8])>,
    ) -> object::write::Result<Vec<u8>> {
        let name = |it: &Placed<'_>| {
            [self.module.name(it.id), if it.code.is_entry { ".entry" } else { "" }].concat()
        };
        let (mut file, function_names) = (Vec::new(), Vec::from_iter(self.functions().iter().map(name)));
        let mut writer =
            Writer::new(Endianness::Little, self.machine.word_size() == WordSize::Bits64, &mut file);
        writer.reserve_file_header();
        let (mut indices, mut names) = (Vec::new(), Vec::new());
        for (name, header, bytes) in &mut sections {
            indices.push(writer.reserve_section_index());
            names.push(writer.add_section_name(name.as_bytes()));
            header.sh_offset = writer.reserve(bytes.len() as u64, 1);
            header.sh_size += bytes.len() as u64;
        }
        let mut symbols = Vec::new();
        for (function, name) in self.functions().iter().zip(&function_names) {
            writer.reserve_symbol_index(Some(indices[0]));
            symbols.push((writer.add_string(name.as_bytes()), function));
        }
        writer.reserve_symtab_section_index();
        writer.reserve_symtab();
        writer.reserve_strtab_section_index();
        writer.reserve_strtab()?;
        writer.reserve_shstrtab_section_index();
        writer.reserve_shstrtab()?;
        writer.reserve_section_headers();

        let e_machine = match self.machine {
            Machine::X86_64 => elf::EM_X86_64,
            Machine::X86_32 => elf::EM_386,
            Machine::Arm64 => elf::EM_AARCH64,
        };
        writer.write_file_header(&FileHeader { e_type: elf::ET_REL, e_machine, ..FileHeader::default() })?;
        sections.iter().for_each(|(_, _, bytes)| writer.write(bytes));
        writer.write_null_symbol();
        for (name, function) in symbols {
            writer.write_symbol(&Sym {
                section: Some(indices[0].0),
                st_name: writer.string_offset(Some(name)),
                st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
                st_value: function.offset.into(),
                st_size: function.code.code_size.into(),
                st_other: Default::default(),
                st_shndx: elf::SHN_UNDEF,
            });
        }
        writer.write_strtab();
        writer.write_shstrtab();
        writer.write_null_section_header();
        for ((_, header, _), name) in sections.into_iter().zip(names) {
            let sh_name = writer.section_name_offset(Some(name));
            writer.write_section_header(&SectionHeader { sh_name, ..header });
        }
        writer.write_symtab_section_header(1);
        writer.write_strtab_section_header();
        writer.write_shstrtab_section_header();
        Ok(file)
    }
}
