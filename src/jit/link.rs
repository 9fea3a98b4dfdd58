//! Linking a batch of new definitions into the running process.
//!
//! A batch takes one piece of each kind of memory, and touches nothing that was there before:
//!
//! ```text
//! code:       | function | veneers | function | veneers | ...
//! constants:  | read-only data | new entries of the global offset table | frame table | unwind data |
//! data:       | writable data |
//! ```
//!
//! The global offset table is only a name for those scattered entries. They hold whole addresses, so the
//! host's symbols may lie at any distance.

use std::alloc::Layout;
use std::{ptr, slice};

use springtail_abi::{CODE_FIELD, FrameTable};
use springtail_codegen::{CompiledFunction, RelocationKind, RelocationTarget};
use springtail_objfile::{Machine, Placed, Text};
use springtail_runtime::{CodeMemory, FrameTables, MemoryError, Request, ThreadDatum, UnwindTables};

use super::bindings::Bindings;
use super::relocate::{BRANCH26_REACH, Patcher, VENEER_SIZE, needs_entry};
use super::tools::{Batch, Tools};
use super::unwind::{HostUnwindData, UnwindData};
use crate::ir::{self, DataImage, FuncId, Module, Symbol, SymbolKind, WordSize};
use crate::{Error, Options};

const WORD: usize = size_of::<usize>();
const DEFAULT_CAPACITY: u64 = if WORD == 8 { 1 << 30 } else { 64 << 20 };

/// The code and data of one JIT, and their tables.
#[derive(Debug)]
pub(super) struct Image {
    // The tables are withdrawn before the memory that holds them is dropped.
    tools: Tools,
    frame_tables: FrameTables,
    unwind_tables: UnwindTables,
    /// Reserved for the first batch, whose size has a say in the capacity.
    memory: Option<CodeMemory>,
    options: Options,
    machine: Machine,
}

/// A datum of the batch.
struct Datum {
    symbol: Symbol,
    image: DataImage,
    writable: bool,
    /// For a thread-local datum, the shape of each copy. The constants have what a copy starts with.
    copies: Option<Layout>,
    /// Where it is in the constants or the data.
    offset: u64,
}

/// Makes room at the end of a piece, and gives its offset.
fn append(piece: &mut Request, size: u64, align: u32) -> u64 {
    let offset = piece.size.next_multiple_of(align.into());
    *piece = Request { size: offset + size, align: piece.align.max(align) };
    offset
}

/// Stores the distance from `origin` to `target` in a 32-bit field. They lie in one range, so it fits.
pub(super) fn set_distance(bytes: &mut [u8], field: usize, origin: usize, target: usize) {
    bytes[field..field + 4].copy_from_slice(&(target.wrapping_sub(origin) as u32).to_le_bytes());
}

fn memory_error(error: MemoryError) -> Error {
    Error::Memory(error.to_string())
}

impl Image {
    pub fn new(machine: Machine, options: Options) -> Result<Image, Error> {
        let (frame_tables, unwind_tables) = Default::default();
        Ok(Image { tools: Tools::new(options)?, frame_tables, unwind_tables, memory: None, options, machine })
    }

    pub fn frame_table(&self, address: usize) -> Option<FrameTable<'_>> {
        self.frame_tables.find(address)
    }

    /// Links `symbols`, whose functions are compiled. A failure leaves the bindings as they were.
    pub fn link(
        &mut self,
        module: &Module,
        symbols: &[Symbol],
        functions: &[(FuncId, CompiledFunction)],
        bindings: &mut Bindings,
    ) -> Result<(), Error> {
        let result = self.try_link(module, symbols, functions, bindings);
        if result.is_ok() {
            bindings.commit()
        } else {
            bindings.roll_back()
        }
        result
    }

    fn try_link(
        &mut self,
        module: &Module,
        symbols: &[Symbol],
        functions: &[(FuncId, CompiledFunction)],
        bindings: &mut Bindings,
    ) -> Result<(), Error> {
        // Lay everything out, and find all that it refers to.
        let (mut constants, mut variables) = (Request { size: 0, align: 1 }, Request { size: 0, align: 1 });
        let data = lay_out_data(module, symbols, &mut constants, &mut variables);
        let entries = resolve(module, functions, &data, bindings)?;
        let text = self.lay_out_code(module, functions)?.with_debug_info(self.options.debug_info);
        let (mut code, mut frame_table) = (text.bytes(), text.frame_table()?);
        let unwind = <HostUnwindData as UnwindData>::new(&text)?;
        let entries_offset = append(&mut constants, (entries.len() * WORD) as u64, WORD as u32);
        let frame_table_offset = append(&mut constants, frame_table.len() as u64, 4);
        let unwind_size = UnwindData::size(&unwind);
        let unwind_offset = append(&mut constants, unwind_size as u64, WORD as u32);

        // Give everything an address.
        let requests =
            [Request { size: code.len() as u64, align: CompiledFunction::ALIGN }, constants, variables];
        let memory = match &mut self.memory {
            Some(memory) => memory,
            none => none.insert(reserve(self.options.jit_capacity, &requests)?),
        };
        #[cfg(target_os = "linux")]
        if self.options.gdb || self.options.perf_map {
            memory.open_to_tools();
        }
        let [code_at, constants_at, variables_at] =
            memory.allocate(requests).map_err(memory_error)?.map(|piece| piece.start);
        let [entries_at, frame_table_at, unwind_at] =
            [entries_offset, frame_table_offset, unwind_offset].map(|offset| constants_at + offset as usize);
        let datum_at = |datum: &Datum| {
            (if datum.writable { variables_at } else { constants_at }) + datum.offset as usize
        };
        let function_at = |function: &Placed<'_>| code_at + function.offset as usize;
        for function in text.functions() {
            bindings.define(module, function.id.into(), function_at(function));
        }
        for datum in &data {
            let Some(layout) = datum.copies else {
                bindings.define(module, datum.symbol, datum_at(datum));
                continue;
            };
            let image = ptr::slice_from_raw_parts(datum_at(datum) as *const u8, datum.image.bytes.len());
            // SAFETY: the image is written below, before any use, and the memory outlives the bindings.
            let copies = unsafe { ThreadDatum::new(image, layout) };
            bindings.bind_thread_local(datum.symbol, module.name(datum.symbol), copies)?;
        }
        for (index, &target) in entries.iter().enumerate() {
            bindings.change(target).entry = Some(entries_at + index * WORD);
        }

        // Fill the addresses in.
        let got = memory.base() as u64;
        let mut patcher = Patcher { code: &mut code, address: code_at as u64, got, word: WordSize::HOST };
        for function in text.functions() {
            relocate(&mut patcher, function, bindings).ok_or_else(|| {
                ir::Error::new("a reference to a symbol is out of reach").in_symbol(module.name(function.id))
            })?;
        }
        set_distance(&mut frame_table, CODE_FIELD, frame_table_at, code_at);

        // SAFETY: every address below lies in a piece that was just allocated, and that nothing knows yet.
        let mut write = |address, bytes: &[u8]| unsafe { memory.write(address, bytes) };
        let address_of = |target| bindings.get(target).address.unwrap_or_default();
        for (index, &target) in entries.iter().enumerate() {
            write(entries_at + index * WORD, &address_of(target).to_le_bytes());
        }
        for datum in &data {
            write(datum_at(datum), &datum.image.bytes);
            for word in &datum.image.relocations {
                let address =
                    address_of(RelocationTarget::Symbol(word.target)).wrapping_add(word.addend as usize);
                write(datum_at(datum) + word.offset as usize, &address.to_le_bytes());
            }
        }
        if !functions.is_empty() {
            write(code_at, &code);
            write(frame_table_at, &frame_table);
            memory.publish(code_at, code.len()).map_err(memory_error)?;
            // SAFETY: the tables describe this code, which lies above all earlier code in a range of our
            // own, and the memory outlives the registrations.
            unsafe {
                unwind
                    .register(&text, memory, code_at, unwind_at, &mut self.unwind_tables)
                    .map_err(memory_error)?;
                self.frame_tables.register(frame_table_at as *const u8);
            }
            // SAFETY: it has just been written, and never changes.
            let unwind = unsafe { slice::from_raw_parts(unwind_at as *const u8, unwind_size) };
            // After a failure, the tables stay behind for code that nothing leads to.
            self.tools.announce(Batch { text: &text, code_at, unwind, unwind_at })?;
        }
        Ok(())
    }

    /// Once code may end further above the base than a branch reaches, each branch gets room for a veneer.
    fn lay_out_code<'a>(
        &self,
        module: &'a Module,
        functions: &'a [(FuncId, CompiledFunction)],
    ) -> Result<Text<'a>, ir::Error> {
        let sizes =
            functions.iter().map(|(_, code)| code.bytes.len() as u64 + u64::from(CompiledFunction::ALIGN));
        let end = self.memory.as_ref().map_or(0, CodeMemory::used) as u64 + sizes.sum::<u64>();
        Text::new(self.machine, crate::Target::host().system(), module, functions, |code| {
            let branches =
                code.relocations.iter().filter(|relocation| relocation.kind == RelocationKind::Branch26);
            if end < BRANCH26_REACH { 0 } else { branches.count() as u64 * VENEER_SIZE as u64 }
        })
    }
}

fn reserve(capacity: Option<usize>, first: &[Request]) -> Result<CodeMemory, Error> {
    if let Some(capacity) = capacity {
        return CodeMemory::reserve(capacity).map_err(memory_error);
    }
    let needed: u64 = first.iter().map(|piece| piece.size).sum();
    let mut capacity = DEFAULT_CAPACITY.max(2 * needed).min(CodeMemory::MAX_CAPACITY as u64);
    // Where address space is limited, less will do.
    loop {
        match CodeMemory::reserve(capacity as usize) {
            Err(_) if capacity / 2 > needed + (1 << 20) => capacity /= 2,
            result => return result.map_err(memory_error),
        }
    }
}

fn lay_out_data(
    module: &Module,
    symbols: &[Symbol],
    constants: &mut Request,
    variables: &mut Request,
) -> Vec<Datum> {
    let lay_out = |&symbol: &Symbol| {
        let SymbolKind::Data(id) = module.declaration(symbol).kind else { return None };
        let data = module.data(id)?;
        let image = data.image(WordSize::HOST);
        // An empty datum takes a byte, so that no two have one address.
        let size = image.size.max(1);
        if module.declaration(symbol).is_thread_local {
            let layout = Layout::from_size_align(size as usize, data.align as usize);
            let offset = append(constants, image.bytes.len() as u64, 1);
            let copies = Some(layout.expect("the module has checked the datum"));
            return Some(Datum { symbol, image, writable: false, copies, offset });
        }
        let offset = append(if data.writable { variables } else { constants }, size, data.align);
        Some(Datum { symbol, image, writable: data.writable, copies: None, offset })
    };
    symbols.iter().filter_map(lay_out).collect()
}

/// Checks that all that the batch uses exists, and lists what needs a new entry in the global offset table.
fn resolve(
    module: &Module,
    functions: &[(FuncId, CompiledFunction)],
    data: &[Datum],
    bindings: &mut Bindings,
) -> Result<Vec<RelocationTarget>, Error> {
    let mut entries = Vec::new();
    for (id, code) in functions {
        for relocation in &code.relocations {
            bindings.require(module, relocation.target, (*id).into())?;
            if needs_entry(relocation.kind) && bindings.get(relocation.target).entry.is_none() {
                // It gets its address once there is memory.
                bindings.change(relocation.target).entry = Some(0);
                entries.push(relocation.target);
            }
        }
    }
    for datum in data {
        for word in &datum.image.relocations {
            bindings.require(module, RelocationTarget::Symbol(word.target), datum.symbol)?;
        }
    }
    Ok(entries)
}

fn relocate(patcher: &mut Patcher<'_>, function: &Placed<'_>, bindings: &Bindings) -> Option<()> {
    let mut veneer = function.offset as usize + function.code.bytes.len();
    for relocation in &function.code.relocations {
        let binding = bindings.get(relocation.target);
        let target = match relocation.target {
            RelocationTarget::Got => patcher.got,
            _ if needs_entry(relocation.kind) => binding.entry? as u64,
            _ => binding.address? as u64,
        };
        let target = target.wrapping_add_signed(relocation.addend.into());
        let offset = (function.offset + relocation.offset) as usize;
        if patcher.patch(offset, relocation.kind, target).is_none() {
            if relocation.kind != RelocationKind::Branch26 {
                return None;
            }
            patcher.patch_through_veneer(offset, veneer, target)?;
            veneer += VENEER_SIZE;
        }
    }
    Some(())
}
