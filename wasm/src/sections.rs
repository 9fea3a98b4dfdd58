//! Reads the sections of a valid module into plain tables, and refuses the declarations that are not
//! supported. Nothing but functions can be imported, so every constant expression is known here, and no
//! instruction changes a table, so its contents are too.

use std::collections::BTreeMap;
use std::ops::Range;

use springtail_ir::Type;
use wasmparser::{
    BinaryReader, ConstExpr, DataKind, Element, ElementItems, ElementKind, ExternalKind, FuncType,
    FunctionBody, Import, KnownCustom, Name, NameSectionReader, Operator, Parser, Payload, TypeRef, ValType,
};

use crate::{Error, FEATURES};

const MAX_TABLE_SIZE: u64 = 10_000_000;

#[derive(Default)]
pub struct Sections {
    pub types: Vec<FuncType>,
    /// The imports, then the module's own.
    pub functions: Vec<Function>,
    pub tables: Vec<Table>,
    pub memory: Option<Limits>,
    pub globals: Vec<Global>,
    /// The exported functions' names and indices.
    pub exports: Vec<(String, usize)>,
    pub start: Option<usize>,
    /// The active data segments.
    pub data: Vec<Segment>,
    /// An element segment does not fit its table, so instantiation traps.
    pub elements_overflow: bool,
}

pub struct Function {
    pub type_index: usize,
    pub name: Option<String>,
    pub offset: u64,
    pub source: Source,
}

pub enum Source {
    Import {
        module: String,
        name: String,
    },
    /// Where it is in the binary module.
    Body(Range<u64>),
}

pub struct Table {
    pub size: u32,
    /// The function at each place that is not null.
    pub entries: BTreeMap<u32, usize>,
}

/// The bounds on the size of the memory, in pages.
#[derive(Clone, Copy)]
pub struct Limits {
    pub minimum: u64,
    pub maximum: u64,
    pub offset: u64,
}

pub struct Global {
    pub ty: Type,
    pub mutable: bool,
    pub bits: u64,
}

pub struct Segment {
    pub address: u32,
    pub bytes: Vec<u8>,
}

/// The IR type of a value. A reference is only ever passed around and compared with null.
pub fn value_type(ty: ValType) -> Type {
    match ty {
        ValType::I32 | ValType::Ref(_) => Type::I32,
        ValType::I64 => Type::I64,
        ValType::F32 => Type::F32,
        ValType::F64 => Type::F64,
        ValType::V128 => unreachable!("the validator refuses SIMD"),
    }
}

pub fn value_types(types: &[ValType]) -> Vec<Type> {
    types.iter().copied().map(value_type).collect()
}

/// The type and bits that an operator pushes, if it is a constant. A function reference is its index plus 1.
#[inline]
pub fn constant(operator: &Operator) -> Option<(Type, u64)> {
    Some(match *operator {
        Operator::I32Const { value } => (Type::I32, (value as u32).into()),
        Operator::I64Const { value } => (Type::I64, value as u64),
        Operator::F32Const { value } => (Type::F32, value.bits().into()),
        Operator::F64Const { value } => (Type::F64, value.bits()),
        Operator::RefNull { .. } => (Type::I32, 0),
        Operator::RefFunc { function_index } => (Type::I32, u64::from(function_index) + 1),
        _ => return None,
    })
}

fn evaluate(expression: &ConstExpr) -> Result<u64, Error> {
    let (operator, offset) = expression.get_operators_reader().read_with_offset()?;
    match constant(&operator) {
        Some((_, bits)) => Ok(bits),
        None => Err(Error::unsupported("an initialiser that is not a constant is not supported", offset)),
    }
}

impl Sections {
    pub fn read(bytes: &[u8]) -> Result<Sections, Error> {
        let mut sections = Sections::default();
        let mut body_types = Vec::new().into_iter();
        let mut names = None;
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::TypeSection(reader) => {
                    sections.types = reader.into_iter_err_on_gc_types().collect::<Result<_, _>>()?;
                }
                Payload::ImportSection(reader) => {
                    for import in reader.into_imports_with_offsets() {
                        let (offset, import) = import?;
                        sections.add_import(import, offset)?;
                    }
                }
                Payload::FunctionSection(reader) => {
                    body_types = reader.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter();
                }
                Payload::TableSection(reader) => {
                    for table in reader.into_iter_with_offsets() {
                        let (offset, table) = table?;
                        if table.ty.initial > MAX_TABLE_SIZE {
                            let message = format!("a table has at most {MAX_TABLE_SIZE} entries");
                            return Err(Error::unsupported(message, offset));
                        }
                        sections
                            .tables
                            .push(Table { size: table.ty.initial as u32, entries: BTreeMap::new() });
                    }
                }
                Payload::MemorySection(reader) => {
                    for memory in reader.into_iter_with_offsets() {
                        let (offset, ty) = memory?;
                        let maximum = ty.maximum.unwrap_or(1 << 16);
                        sections.memory = Some(Limits { minimum: ty.initial, maximum, offset });
                    }
                }
                Payload::GlobalSection(reader) => {
                    for global in reader {
                        let global = global?;
                        let (ty, bits) = (value_type(global.ty.content_type), evaluate(&global.init_expr)?);
                        sections.globals.push(Global { ty, mutable: global.ty.mutable, bits });
                    }
                }
                Payload::ExportSection(reader) => {
                    for export in reader {
                        let export = export?;
                        if export.kind == ExternalKind::Func {
                            sections.exports.push((export.name.into(), export.index as usize));
                        }
                    }
                }
                Payload::StartSection { func, .. } => sections.start = Some(func as usize),
                Payload::ElementSection(reader) => {
                    for element in reader {
                        sections.add_elements(element?)?;
                    }
                }
                Payload::DataSection(reader) => {
                    for data in reader {
                        let data = data?;
                        if let DataKind::Active { offset_expr, .. } = data.kind {
                            let address = evaluate(&offset_expr)? as u32;
                            sections.data.push(Segment { address, bytes: data.data.into() });
                        }
                    }
                }
                Payload::CodeSectionEntry(body) => {
                    let type_index = body_types.next().expect("a valid body has a type") as usize;
                    let (offset, source) = (body.range().start, Source::Body(body.range()));
                    sections.functions.push(Function { type_index, name: None, offset, source });
                }
                Payload::CustomSection(reader) => {
                    if let KnownCustom::Name(reader) = reader.as_known() {
                        names = Some(reader);
                    }
                }
                _ => {}
            }
        }
        sections.name_functions(names);
        Ok(sections)
    }

    /// The body of the function at `index` in the binary module, unless that is an import.
    pub fn body<'a>(&self, bytes: &'a [u8], index: usize) -> Option<FunctionBody<'a>> {
        let Source::Body(Range { start, end }) = self.functions[index].source else { return None };
        Some(FunctionBody::new(BinaryReader::new_features(
            &bytes[start as usize..end as usize],
            start,
            FEATURES,
        )))
    }

    pub fn function_type(&self, index: usize) -> &FuncType {
        &self.types[self.functions[index].type_index]
    }

    fn add_import(&mut self, import: Import, offset: u64) -> Result<(), Error> {
        let TypeRef::Func(type_index) = import.ty else {
            let Import { module, name, .. } = import;
            let message = format!("the import {module:?} {name:?} is not supported: it is not a function");
            return Err(Error::unsupported(message, offset));
        };
        let (type_index, source) =
            (type_index as usize, Source::Import { module: import.module.into(), name: import.name.into() });
        self.functions.push(Function { type_index, name: Some(import.name.into()), offset, source });
        Ok(())
    }

    fn add_elements(&mut self, element: Element) -> Result<(), Error> {
        let ElementKind::Active { table_index, offset_expr } = element.kind else { return Ok(()) };
        let references: Vec<u64> = match element.items {
            ElementItems::Functions(items) => {
                items.into_iter().map(|index| Ok(u64::from(index?) + 1)).collect::<Result<_, Error>>()?
            }
            ElementItems::Expressions(_, items) => {
                items.into_iter().map(|item| evaluate(&item?)).collect::<Result<_, _>>()?
            }
        };
        let table = &mut self.tables[table_index.unwrap_or(0) as usize];
        let start = evaluate(&offset_expr)?;
        if start + references.len() as u64 > table.size.into() {
            self.elements_overflow = true;
            return Ok(());
        }
        for (place, reference) in (start as u32..).zip(references) {
            match reference.checked_sub(1) {
                Some(function) => table.entries.insert(place, function as usize),
                None => table.entries.remove(&place),
            };
        }
        Ok(())
    }

    /// Takes names from the name section, and else from exports. The specification has a fault in a custom
    /// section ignored.
    fn name_functions(&mut self, section: Option<NameSectionReader>) {
        for subsection in section.into_iter().flatten().map_while(Result::ok) {
            let Name::Function(names) = subsection else { continue };
            for naming in names.map_while(Result::ok) {
                if let Some(function) = self.functions.get_mut(naming.index as usize) {
                    function.name.get_or_insert_with(|| naming.name.into());
                }
            }
        }
        for (name, index) in &self.exports {
            self.functions[*index].name.get_or_insert_with(|| name.clone());
        }
    }
}
