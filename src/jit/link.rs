//! Linking a batch of new definitions into the running process.
//!
//! A batch takes one piece of each kind of memory, and touches nothing that was there before:
//!
//! ```text
//! code:       | function | veneers | function | veneers | ...
//! constants:  | read-only data | frame table | unwind data |
//! data:       | writable data |
//! ```
//!
//! The global offset table is only a name for entries that lie among the constants. They hold whole addresses, so the
//! host's symbols may lie at any distance.

use std::alloc::Layout;
use std::{ptr, slice};

use springtail_abi::{CODE_FIELD, FrameKind};
use springtail_codegen::{CompiledFunction, RelocationKind, RelocationTarget};
use springtail_ir::{self as ir, DataImage, FuncId, Module, Symbol, SymbolKind, WordSize};
use springtail_objfile::{Placed, Text};
use springtail_runtime::{CodeMemory, RegisteredTable, Request, ThreadDatum};

use super::bindings::Bindings;
use super::image::{BatchId, Image};
use super::relocate::{BRANCH26_REACH, Patcher, VENEER_SIZE, is_branch, needs_entry};
use super::tools::{self, Code};
use super::unwind::{HostUnwindData, UnwindData};
use crate::Error;

/// A batch before it has addresses.
struct Plan<'a> {
    text: Text<'a>,
    data: Vec<Datum>,
    frame_table: Vec<u8>,
    unwind: HostUnwindData,
    /// Where those two are in the constants.
    table_offsets: [u64; 2],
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

impl Image {
    /// Links `functions` and the data among `symbols`, if there are any. A function that has an address already is
    /// a body for that entry. After a failure the bindings must be [rolled back](Image::roll_back).
    pub fn link(
        &mut self,
        module: &Module,
        symbols: &[Symbol],
        functions: &[(FuncId, CompiledFunction)],
        bindings: &mut Bindings,
    ) -> Result<Option<BatchId>, Error> {
        let (mut constants, mut variables) = (Request::NONE, Request::NONE);
        let data = lay_out_data(module, symbols, &mut constants, &mut variables);
        if data.is_empty() && functions.is_empty() {
            return Ok(None);
        }
        let text = self.lay_out_code(module, functions)?.with_debug_info(self.options.debug_info);
        let (frame_table, unwind) = (text.frame_table()?, <HostUnwindData as UnwindData>::new(&text)?);
        let table_offsets = [(frame_table.len(), 4), (UnwindData::size(&unwind), size_of::<usize>())]
            .map(|(size, align)| append(&mut constants, size as u64, align as u32));
        let code = Request { size: text.size().into(), align: CompiledFunction::ALIGN };
        let id = self.allocate([code, constants, variables])?;
        let result = self.fill(id, Plan { text, data, frame_table, unwind, table_offsets }, bindings);
        result.map(|()| Some(id)).inspect_err(|_| self.roll_back([id], bindings))
    }

    fn fill(&mut self, id: BatchId, plan: Plan<'_>, bindings: &mut Bindings) -> Result<(), Error> {
        // Give everything an address, and find all that it refers to.
        let Plan { text, data, mut frame_table, unwind, table_offsets } = plan;
        let [code_at, constants_at, variables_at] = self.batches[&id].pieces.each_ref().map(|it| it.start);
        let [frame_table_at, unwind_at] = table_offsets.map(|offset| constants_at + offset as usize);
        let datum_at = |datum: &Datum| {
            (if datum.writable { variables_at } else { constants_at }) + datum.offset as usize
        };
        let (module, function_at) =
            (text.module(), |function: &Placed<'_>| code_at + function.offset as usize);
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
        let lazy_calls = self.resolve(&text, code_at, &data, bindings)?;

        // Fill the addresses in.
        let (memory, mut code) = (self.memory.as_mut().expect("there is a batch"), text.bytes());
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
        for datum in &data {
            write(datum_at(datum), &datum.image.bytes);
            for word in &datum.image.relocations {
                let address =
                    bindings.address(word.target).unwrap_or_default().wrapping_add(word.addend as usize);
                write(datum_at(datum) + word.offset as usize, &address.to_le_bytes());
            }
        }
        let batch = self.batches.get_mut(&id).expect("it was just made");
        batch.members = data.len() + text.functions().len();
        if text.functions().is_empty() {
            return Ok(());
        }
        write(code_at, &code);
        write(frame_table_at, &frame_table);
        memory.publish(code_at, code.len())?;
        // SAFETY: the code is written, and freeing the batch forgets its sites.
        batch.guard_sites = unsafe { super::guards::register(&text, code_at, memory, bindings) }?;

        let instructions = |it: &Placed<'_>| function_at(it)..function_at(it) + it.code.code_size as usize;
        batch.functions = text.functions().iter().map(|it| (instructions(it), Some(it.id))).collect();
        self.lazy_calls.extend(&lazy_calls);
        batch.lazy_calls = lazy_calls;
        let has_guests = text.functions().iter().any(|it| it.code.frame_kind != FrameKind::Native);
        let unwind_size = UnwindData::size(&unwind);
        // SAFETY: the tables describe this code, in a range of our own, and never change. Freeing the batch withdraws
        // them.
        let unwind = unsafe {
            unwind.register(&text, memory, code_at, unwind_at, &mut self.unwind_tables)?;
            batch.frame_table = RegisteredTable::new(frame_table_at as *const u8, has_guests);
            slice::from_raw_parts(unwind_at as *const u8, unwind_size)
        };
        batch.announcement = tools::announce(self.options, Code { text: &text, code_at, unwind, unwind_at })?;
        Ok(())
    }

    /// Checks that all that the batch uses exists, makes the entries that it needs in the global offset table, and
    /// gives its direct calls of lazy functions.
    fn resolve(
        &mut self,
        text: &Text<'_>,
        code_at: usize,
        data: &[Datum],
        bindings: &mut Bindings,
    ) -> Result<Vec<(Symbol, usize)>, Error> {
        let (module, mut lazy_calls) = (text.module(), Vec::new());
        for function in text.functions() {
            // A definition that is not finalised could still be taken back.
            for call in &function.code.inlined {
                bindings.require(module, RelocationTarget::Symbol(call.callee.into()), function.id.into())?;
            }
            for site in &function.code.guards {
                bindings.require(module, RelocationTarget::Symbol(site.guard), function.id.into())?;
            }
            for relocation in &function.code.relocations {
                bindings.require(module, relocation.target, function.id.into())?;
                let binding = bindings.get(relocation.target);
                if needs_entry(relocation.kind) && binding.entry.is_none() {
                    bindings.change(relocation.target).entry =
                        Some(self.add_entry(binding.address.unwrap_or_default())?);
                }
                // A lazy function's call of itself is its stub's.
                if let RelocationTarget::Symbol(callee) = relocation.target
                    && is_branch(relocation.kind)
                    && module.declaration(callee).is_lazy
                    && callee != function.id.into()
                {
                    lazy_calls.push((callee, code_at + (function.offset + relocation.offset) as usize));
                }
            }
        }
        for datum in data {
            for word in &datum.image.relocations {
                bindings.require(module, RelocationTarget::Symbol(word.target), datum.symbol)?;
            }
        }
        Ok(lazy_calls)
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
        Text::new(self.machine, crate::Target::host().system().for_compiler(), module, functions, |code| {
            let branches =
                code.relocations.iter().filter(|relocation| relocation.kind == RelocationKind::Branch26);
            if end < BRANCH26_REACH { 0 } else { branches.count() as u64 * VENEER_SIZE as u64 }
        })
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

fn relocate(patcher: &mut Patcher<'_>, function: &Placed<'_>, bindings: &Bindings) -> Option<()> {
    let mut veneer = function.offset as usize + function.code.bytes.len();
    for relocation in &function.code.relocations {
        let binding = bindings.get(relocation.target);
        let target = match relocation.target {
            RelocationTarget::Got => patcher.got,
            _ if needs_entry(relocation.kind) => binding.entry? as u64,
            _ if is_branch(relocation.kind) => binding.body.or(binding.address)? as u64,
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
