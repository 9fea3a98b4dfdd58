//! Imports and exports. Code cannot tell whether an import will come from a DLL, so it reads each one's
//! address from a pointer, which stands in for ELF's global offset table.
//!
//! | Import | The pointer | From a DLL | From another object |
//! | --- | --- | --- | --- |
//! | A function | Ours | Holds the import library's thunk | Holds the function |
//! | A datum, for MinGW | Ours | Filled in by the C runtime at start-up | Holds the datum |
//! | A datum, for MSVC | `__imp_NAME` | In the import address table | Defined beside the datum, or by the linker |

use std::collections::HashMap;

use object::write::{StandardSection, SymbolId};
use object::{SectionKind, SymbolKind, SymbolScope};
use springtail_codegen::System;
use springtail_ir::{self as ir, Error, Linkage};

use super::Types;
use crate::sections::{Place, Sections};
use crate::{Machine, Text};

/// The pointer to each symbol that code has asked for.
#[derive(Default)]
pub(super) struct Pointers {
    own: HashMap<SymbolId, SymbolId>,
    imported: HashMap<ir::Symbol, SymbolId>,
}

impl Pointers {
    pub fn for_declared(
        &mut self,
        sections: &mut Sections<'_>,
        text: &Text<'_>,
        symbol: ir::Symbol,
    ) -> Result<SymbolId, Error> {
        let declaration = text.module.declaration(symbol);
        if text.system == System::WindowsMsvc
            && declaration.linkage == Linkage::Import
            && is_data(declaration)
            && !declaration.is_weak
        {
            let name = import_name(text.machine, &declaration.name);
            let add = || sections.add_symbol(&name, SymbolKind::Data, SymbolScope::Dynamic, None, 0);
            return Ok(*self.imported.entry(symbol).or_insert_with(add));
        }
        let symbol = sections.symbol(symbol);
        self.for_symbol(sections, text, symbol)
    }

    pub fn for_symbol(
        &mut self,
        sections: &mut Sections<'_>,
        text: &Text<'_>,
        symbol: SymbolId,
    ) -> Result<SymbolId, Error> {
        if let Some(&pointer) = self.own.get(&symbol) {
            return Ok(pointer);
        }
        let name = format!(".refptr.{}", String::from_utf8_lossy(&sections.object.symbol(symbol).name));
        let pointer = add_pointer(sections, text.machine, &name, SymbolScope::Compilation, symbol)?;
        self.own.insert(symbol, pointer);
        Ok(pointer)
    }
}

fn is_data(declaration: &ir::Declaration) -> bool {
    matches!(declaration.kind, ir::SymbolKind::Data(_))
}

/// `__imp_` and the decorated name, less the underscore that the `object` crate puts before it on x86-32.
fn import_name(machine: Machine, name: &str) -> String {
    if machine == Machine::X86_32 { format!("_imp__{name}") } else { format!("__imp_{name}") }
}

fn add_pointer(
    sections: &mut Sections<'_>,
    machine: Machine,
    name: &str,
    scope: SymbolScope,
    target: SymbolId,
) -> Result<SymbolId, Error> {
    let size = machine.word_size().bytes();
    let section = sections.object.section_id(StandardSection::ReadOnlyData);
    let offset = sections.object.append_section_data(section, &[0; 8][..size as usize], size.into());
    let place = Place { section, offset };
    sections.relocate(place, Types::of(machine).absolute, target, 0)?;
    Ok(sections.add_symbol(name, SymbolKind::Data, scope, Some(place), size.into()))
}

/// Whether linkers take a character of an exported name as it is. On x86-32 an `@` makes them take the name for
/// a decorated one.
fn can_export(machine: Machine, character: char) -> bool {
    !(character.is_ascii_control()
        || matches!(character, '"' | ',' | '=' | '\\')
        || character == '@' && machine == Machine::X86_32)
}

/// Tells the linker what a DLL exports. For MSVC it also defines `__imp_NAME` for each datum that other
/// objects see: a linker would make that up, but with a warning.
pub(super) fn add_exports(sections: &mut Sections<'_>, text: &Text<'_>) -> Result<(), Error> {
    let is_msvc = text.system == System::WindowsMsvc;
    let mut directives = Vec::new();
    for &symbol in text.module.defined() {
        let (declaration, id) = (text.module.declaration(symbol), sections.symbol(symbol));
        // Code can reach only its own image's thread-local data.
        if declaration.is_thread_local {
            continue;
        }
        if is_msvc && is_data(declaration) && matches!(declaration.linkage, Linkage::Export | Linkage::Hidden)
        {
            let name = import_name(text.machine, &declaration.name);
            let pointer = add_pointer(sections, text.machine, &name, SymbolScope::Linkage, id)?;
            sections.object.symbol_mut(pointer).weak = declaration.is_weak;
        }
        if declaration.linkage != Linkage::Export {
            continue;
        }
        if let Some(character) = declaration.name.chars().find(|&it| !can_export(text.machine, it)) {
            let error = Error::new(format!("a name that is exported from COFF cannot contain {character:?}"));
            return Err(error.in_symbol(&declaration.name));
        }
        if declaration.is_weak && !is_msvc {
            let error = Error::new("MinGW's ld cannot export a weak symbol; make it `hidden`");
            return Err(error.in_symbol(&declaration.name));
        }
        // MinGW's linkers add the underscore themselves.
        let underscore = usize::from(text.machine == Machine::X86_32 && !is_msvc);
        let name = &sections.object.symbol(id).name[underscore..];
        let (option, data) = if is_msvc { (" /EXPORT:\"", "\",DATA") } else { (" -export:\"", "\",data") };
        let end = if is_data(declaration) { data } else { "\"" };
        directives.extend([option.as_bytes(), name, end.as_bytes()].concat());
    }
    if !directives.is_empty() {
        let section = sections.object.add_section(Vec::new(), b".drectve".into(), SectionKind::Linker);
        sections.object.set_section_data(section, directives, 1);
    }
    Ok(())
}
