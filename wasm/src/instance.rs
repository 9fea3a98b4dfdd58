//! The symbols of a module's one instance.
//!
//! Function 7, named `f`, is `f.7`. Every other symbol starts with `wasm.`, and its last part is no number.
//! So no name that a module chooses can clash with one of ours, or with one of the C library's.

use std::collections::HashMap;

use springtail_ir::{CallConv, Data, DataId, DataItem, FileId, FuncId, Linkage, Module, Offset, Signature};
use wasmparser::{FuncType, ValType};

use crate::memory::Memory;
use crate::native::{Services, Traps};
use crate::sections::{Sections, Table, value_types};
use crate::{Error, Mode, Options};

/// The alias class of the bytes of the memory.
pub const MEMORY_CLASS: u8 = 1;
/// The alias class of globals.
pub const GLOBAL_CLASS: u8 = 2;
/// The alias class of the memory's size.
pub const SIZE_CLASS: u8 = 3;

pub struct Instance {
    pub sections: Sections,
    pub functions: Vec<FuncId>,
    /// A number above 0 for each type index, the same for equal types.
    pub type_numbers: Vec<i32>,
    /// For each table of size n, n code addresses and then n type numbers as `i32`. Null has the number 0.
    pub tables: Vec<DataId>,
    /// The datum of each global that is mutable.
    pub globals: Vec<Option<DataId>>,
    pub memory: Option<Memory>,
    pub traps: Traps,
    pub system: &'static dyn Services,
    pub file: Option<FileId>,
    pub mode: Mode,
}

/// Declares and defines the local datum `wasm.{name}`, or finds it if that was done before.
pub fn define_data(module: &mut Module, name: &str, data: Data) -> Result<DataId, Error> {
    let id = module.declare_data(&format!("wasm.{name}"), Linkage::Local)?;
    if !module.is_defined(id) {
        module.define_data(id, data)?;
    }
    Ok(id)
}

impl Instance {
    /// Declares the functions, and defines the data.
    pub fn declare(module: &mut Module, sections: Sections, options: Options) -> Result<Self, Error> {
        let mut numbers = HashMap::new();
        let type_numbers =
            (1..).zip(&sections.types).map(|(new, ty)| *numbers.entry(ty).or_insert(new)).collect();
        let mut instance = Instance {
            functions: Vec::new(),
            type_numbers,
            tables: Vec::new(),
            globals: Vec::new(),
            memory: sections.memory.map(|limits| Memory::declare(module, limits, options)).transpose()?,
            traps: Traps::declare(module, options.mode)?,
            system: options.system.services(),
            file: options.file_name.map(|name| module.file(name)),
            mode: options.mode,
            sections,
        };
        let sections = &instance.sections;
        for (index, function) in sections.functions.iter().enumerate() {
            let name = function.name.as_deref().unwrap_or("func").replace(char::is_control, "?");
            let signature = instance.signature(sections.function_type(index));
            let id = module.declare_function(&format!("{name}.{index}"), Linkage::Local, signature);
            instance.functions.push(id.map_err(|error| Error::limit(error, function.offset))?);
        }
        for (index, global) in sections.globals.iter().enumerate() {
            let data = || Data::writable([DataItem::Bytes(global.bits.to_le_bytes().into())]);
            let id = global.mutable.then(|| define_data(module, &format!("global{index}"), data()));
            instance.globals.push(id.transpose()?);
        }
        for (index, table) in sections.tables.iter().enumerate() {
            let id = define_data(module, &format!("table{index}"), instance.table_data(table))?;
            instance.tables.push(id);
        }
        Ok(instance)
    }

    pub fn signature(&self, ty: &FuncType) -> Signature {
        let (params, results) = (value_types(ty.params()), value_types(ty.results()));
        match self.mode {
            // There is no collector, so no call is a safepoint.
            Mode::Native => Signature::new(CallConv::Tail, &params, &results).nogc(),
            Mode::Guest { .. } => Signature::new(CallConv::Guest, &params, &results),
        }
    }

    /// The export where a program starts.
    pub fn entry(&self) -> Option<FuncId> {
        ["_start", "main"].into_iter().find_map(|name| {
            let &(_, index) = self.sections.exports.iter().find(|export| export.0 == name)?;
            let ty = self.sections.function_type(index);
            (ty.params().is_empty() && matches!(ty.results(), [] | [ValType::I32]))
                .then(|| self.functions[index])
        })
    }

    pub fn is_program(&self) -> bool {
        self.entry().is_some() || self.sections.start.is_some()
    }

    /// Whether each segment lies inside its memory or table. If not, instantiation traps.
    pub fn segments_fit(&self) -> bool {
        let size = self.memory.map_or(0, |memory| memory.minimum);
        !self.sections.elements_overflow
            && self.sections.data.iter().all(|data| u64::from(data.address) + data.bytes.len() as u64 <= size)
    }

    fn table_data(&self, table: &Table) -> Data {
        let (mut addresses, mut numbers) = (Vec::new(), Vec::new());
        let mut next = 0;
        let entries = table.entries.iter().map(|(&place, &function)| (place, Some(function)));
        for (place, function) in entries.chain([(table.size, None)]) {
            let nulls = (place - next) as i32;
            if nulls > 0 {
                addresses.push(DataItem::Zero(Offset::words(nulls)));
                numbers.push(DataItem::Zero(Offset::bytes(4 * nulls)));
            }
            if let Some(function) = function {
                let number = self.type_numbers[self.sections.functions[function].type_index];
                addresses.push(DataItem::Address(self.functions[function].into(), Offset::ZERO));
                numbers.push(DataItem::Bytes(number.to_le_bytes().into()));
            }
            next = place + 1;
        }
        Data::read_only(addresses.into_iter().chain(numbers))
    }
}
