//! The part of an object that is the same in every format: where code and data go, and their symbols.

use std::borrow::Cow;
use std::collections::HashMap;

use object::write::{Object, Relocation, SectionId, StandardSection, Symbol, SymbolId, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, SymbolFlags, SymbolKind,
    SymbolScope,
};
use springtail_codegen::CompiledFunction;
use springtail_ir::{self as ir, DataRelocation, Error, Linkage, Module};

use crate::dwarf::DebugTarget;
use crate::{Machine, Placed, Text};

/// The most bytes of code and data in one object, so that 32-bit displacements reach them all.
const MAX_SIZE: u64 = i32::MAX as u64;

/// An offset in a section.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub section: SectionId,
    pub offset: u64,
}

impl Place {
    pub fn plus(self, offset: u64) -> Place {
        Place { offset: self.offset + offset, ..self }
    }
}

/// An object with its code and data in place, and no relocations yet.
pub(crate) struct Sections<'a> {
    pub object: Object<'static>,
    /// The start of the code, unless that is split.
    pub text: Place,
    /// Whether each function and datum has a section of its own.
    pub is_split: bool,
    /// The words of data that hold addresses, each with the place of its datum.
    addresses: Vec<(Place, DataRelocation)>,
    module: &'a Module,
    /// The object's symbol for each of the module's. An import gets one when it is first used.
    symbols: Vec<Option<SymbolId>>,
    /// The symbols that generated code uses but the module does not declare.
    undeclared: HashMap<&'static str, SymbolId>,
}

impl<'a> Sections<'a> {
    pub fn new(format: BinaryFormat, text: &Text<'a>, is_split: bool) -> Result<Sections<'a>, Error> {
        let module = text.module;
        check_size(text)?;
        let architecture = match text.machine {
            Machine::X86_64 => Architecture::X86_64,
            Machine::X86_32 => Architecture::I386,
            Machine::Arm64 => Architecture::Aarch64,
        };
        let mut object = Object::new(format, architecture, Endianness::Little);
        let section = object.section_id(StandardSection::Text);
        let align = CompiledFunction::ALIGN.into();
        object.set_section_data(section, if is_split { Vec::new() } else { text.bytes() }, align);
        let mut sections = Sections {
            object,
            text: Place { section, offset: 0 },
            is_split,
            addresses: Vec::new(),
            module,
            symbols: vec![None; module.symbols().len()],
            undeclared: HashMap::new(),
        };

        for function in text.functions() {
            let mut place = sections.text.plus(function.offset.into());
            if is_split {
                place = Place {
                    section: sections.section_for(StandardSection::Text, function.id.into()),
                    offset: 0,
                };
                sections.object.set_section_data(place.section, function.code.bytes.clone(), align);
            }
            sections.define(function.id.into(), place, function.code.code_size.into());
        }
        for (symbol, data) in defined_data(module) {
            sections.add_data(symbol, data, text.machine.word_size());
        }
        Ok(sections)
    }

    fn add_data(&mut self, symbol: ir::Symbol, data: &ir::Data, word: ir::WordSize) {
        let mut image = data.image(word);
        let has_addresses = !image.relocations.is_empty();
        let is_zero = !has_addresses && image.bytes.iter().all(|&byte| byte == 0);
        let is_thread_local = self.module.declaration(symbol).is_thread_local;
        let kind = match (data.writable, has_addresses) {
            _ if is_thread_local && is_zero && self.object.has_uninitialized_tls() => {
                StandardSection::UninitializedTls
            }
            _ if is_thread_local => StandardSection::Tls,
            (false, false) => StandardSection::ReadOnlyData,
            (false, true) => StandardSection::ReadOnlyDataWithRel,
            (true, _) if is_zero => StandardSection::UninitializedData,
            (true, _) => StandardSection::Data,
        };
        let section = self.section_for(kind, symbol);
        // An empty datum takes a byte, so that no two have one address.
        let (room, align) = (image.size.max(1), data.align.into());
        let offset = if self.object.section(section).is_bss() {
            self.object.append_section_bss(section, room, align)
        } else {
            image.bytes.resize(room as usize, 0);
            self.object.append_section_data(section, &image.bytes, align)
        };
        let place = Place { section, offset };
        self.define(symbol, place, image.size);
        self.addresses.extend(image.relocations.into_iter().map(|relocation| (place, relocation)));
    }

    /// The section for a definition. Linkers know some names with several dots, such as `.data.rel.ro`.
    fn section_for(&mut self, kind: StandardSection, symbol: ir::Symbol) -> SectionId {
        match self.is_split {
            true => self.object.add_subsection(kind, self.module.name(symbol).replace('.', "_").as_bytes()),
            false => self.object.section_id(kind),
        }
    }

    /// Where a function starts.
    pub fn code_of(&self, function: &Placed<'_>) -> Place {
        let symbol = self.symbols[ir::Symbol::from(function.id).index()];
        symbol.and_then(|symbol| self.place_of(symbol)).expect("every function is defined")
    }

    fn define(&mut self, symbol: ir::Symbol, place: Place, size: u64) {
        let scope = match self.module.declaration(symbol).linkage {
            Linkage::Export => SymbolScope::Dynamic,
            Linkage::Hidden => SymbolScope::Linkage,
            _ => SymbolScope::Compilation,
        };
        self.declare(symbol, scope, Some(place), size);
    }

    fn declare(
        &mut self,
        symbol: ir::Symbol,
        scope: SymbolScope,
        place: Option<Place>,
        size: u64,
    ) -> SymbolId {
        let declaration = self.module.declaration(symbol);
        let kind = match declaration.kind {
            ir::SymbolKind::Function(..) => SymbolKind::Text,
            ir::SymbolKind::Data(_) if declaration.is_thread_local => SymbolKind::Tls,
            ir::SymbolKind::Data(_) => SymbolKind::Data,
        };
        let id = self.add_symbol(&self.linker_name(symbol), kind, scope, place, size);
        self.object.symbol_mut(id).weak = declaration.is_weak;
        *self.symbols[symbol.index()].insert(id)
    }

    /// The name of `symbol` in the object. On 32-bit Windows, that of a `stdcall` function ends in the size of
    /// its parameters.
    fn linker_name(&self, symbol: ir::Symbol) -> Cow<'a, str> {
        let is_win32 =
            (self.object.format(), self.object.architecture()) == (BinaryFormat::Coff, Architecture::I386);
        let name = self.module.name(symbol);
        match self.module.as_function(symbol).map(|(_, signature)| self.module.signature(signature)) {
            Some(signature) if is_win32 && signature.conv == ir::CallConv::Stdcall => {
                let model = ir::DataModel::natural(ir::WordSize::Bits32);
                format!("{name}@{}", signature.parameter_bytes(model)).into()
            }
            _ => name.into(),
        }
    }

    pub fn add_symbol(
        &mut self,
        name: &str,
        kind: SymbolKind,
        scope: SymbolScope,
        place: Option<Place>,
        size: u64,
    ) -> SymbolId {
        self.object.add_symbol(Symbol {
            name: name.into(),
            value: place.map_or(0, |place| place.offset),
            size,
            kind,
            scope,
            weak: false,
            section: place.map_or(SymbolSection::Undefined, |place| SymbolSection::Section(place.section)),
            flags: SymbolFlags::None,
        })
    }

    /// The object's symbol for one of the module's.
    pub fn symbol(&mut self, symbol: ir::Symbol) -> SymbolId {
        self.symbols[symbol.index()].unwrap_or_else(|| self.declare(symbol, SymbolScope::Dynamic, None, 0))
    }

    /// The symbol that the linker knows as `name`. A local symbol of that name is another one.
    pub fn external(&mut self, name: &'static str) -> SymbolId {
        let declared = self.module.lookup(name);
        if let Some(symbol) =
            declared.filter(|&symbol| self.module.declaration(symbol).linkage != Linkage::Local)
        {
            return self.symbol(symbol);
        }
        if let Some(&id) = self.undeclared.get(name) {
            return id;
        }
        let id = self.add_symbol(name, SymbolKind::Text, SymbolScope::Dynamic, None, 0);
        self.undeclared.insert(name, id);
        id
    }

    /// Where `symbol` is defined, unless it is imported.
    pub fn place_of(&self, symbol: SymbolId) -> Option<Place> {
        let symbol = self.object.symbol(symbol);
        Some(Place { section: symbol.section.id()?, offset: symbol.value })
    }

    pub fn relocate(
        &mut self,
        field: Place,
        flags: RelocationFlags,
        symbol: SymbolId,
        addend: i64,
    ) -> Result<(), Error> {
        let relocation = Relocation { offset: field.offset, symbol, addend, flags };
        self.object.add_relocation(field.section, relocation).map_err(failure)
    }

    /// Fills in the addresses that data holds, with relocations of the kind `absolute`.
    pub fn relocate_data(&mut self, absolute: RelocationFlags) -> Result<(), Error> {
        let is_narrow = self.object.architecture() == Architecture::I386;
        for (datum, address) in std::mem::take(&mut self.addresses) {
            let symbol = self.symbol(address.target);
            let addend = if is_narrow { (address.addend as i32).into() } else { address.addend };
            self.relocate(datum.plus(address.offset), absolute, symbol, addend)?;
        }
        Ok(())
    }

    /// Adds DWARF, if `text` is to have it. `absolute` fills in an address, and `in_section` 32 bits with an
    /// offset from the start of the linked section.
    pub fn add_debug_info(
        &mut self,
        text: &Text<'_>,
        absolute: RelocationFlags,
        in_section: RelocationFlags,
    ) -> Result<(), Error> {
        let mut added = Vec::new();
        for debug in if text.has_debug_info { text.dwarf()? } else { Vec::new() } {
            let section = self.object.add_section(Vec::new(), debug.name.into(), SectionKind::Debug);
            self.object.set_section_data(section, debug.bytes, 1);
            added.push((debug.name, Place { section, offset: 0 }, debug.relocations));
        }
        for (_, start, relocations) in &added {
            for relocation in relocations {
                let (flags, target) = match relocation.target {
                    DebugTarget::Function(index) => (absolute, self.code_of(&text.functions()[index])),
                    DebugTarget::Section(name) => {
                        (in_section, added.iter().find(|it| it.0 == name).expect("it has contents").1)
                    }
                };
                self.relocate_locally(
                    start.plus(relocation.offset as u64),
                    flags,
                    target,
                    relocation.addend,
                )?;
            }
        }
        Ok(())
    }

    /// Adds a relocation to a place of this object. No other definition can take that over.
    pub fn relocate_locally(
        &mut self,
        field: Place,
        flags: RelocationFlags,
        target: Place,
        addend: i64,
    ) -> Result<(), Error> {
        let section = self.object.section_symbol(target.section);
        self.relocate(field, flags, section, target.offset as i64 + addend)
    }

    pub fn finish(self) -> Result<Vec<u8>, Error> {
        self.object.write().map_err(failure)
    }
}

fn defined_data(module: &Module) -> impl Iterator<Item = (ir::Symbol, &ir::Data)> {
    module.defined().iter().filter_map(|&symbol| match module.declaration(symbol).kind {
        ir::SymbolKind::Data(id) => Some((symbol, module.data(id)?)),
        ir::SymbolKind::Function(..) => None,
    })
}

/// Refuses too large an object before any of it is laid out.
fn check_size(text: &Text<'_>) -> Result<(), Error> {
    let mut total = u64::from(text.size());
    for (symbol, data) in defined_data(text.module) {
        total += data.size(text.machine.word_size()) + u64::from(data.align);
        if total > MAX_SIZE {
            return Err(
                Error::new("the code and data pass the limit of 2 GiB").in_symbol(text.module.name(symbol))
            );
        }
    }
    Ok(())
}

fn failure(error: object::write::Error) -> Error {
    Error::new(format!("the object cannot be written: {error}"))
}
