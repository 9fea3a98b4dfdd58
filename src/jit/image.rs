//! The code and data of one JIT, and their tables, a batch at a time.
//!
//! The members of a batch share its tables, so its memory is freed with the last of them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;

use springtail_abi::FrameTable;
use springtail_objfile::Machine;
use springtail_runtime::{CodeMemory, GuardSites, Pieces, RegisteredTable, Request, UnwindTables};

use super::bindings::Bindings;
use super::tools::{self, Announcement};
use crate::ir::{FuncId, Symbol};
use crate::{Error, Options};

const DEFAULT_CAPACITY: u64 = if usize::BITS == 64 { 1 << 30 } else { 64 << 20 };
const WORD: usize = size_of::<usize>();

#[derive(Debug)]
pub(super) struct Image {
    // The tables are withdrawn before the memory that holds them is dropped.
    pub batches: BTreeMap<BatchId, Batch>,
    pub unwind_tables: UnwindTables,
    /// Reserved for the first batch, whose size has a say in the capacity.
    pub memory: Option<CodeMemory>,
    /// Each direct call or tail call of a lazy function: the callee, and the address of the field that names it.
    pub lazy_calls: BTreeSet<(Symbol, usize)>,
    pub options: Options,
    pub machine: Machine,
}

/// The address of a batch's code, or else of its first datum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BatchId(usize);

/// What was linked together.
#[derive(Debug, Default)]
pub(super) struct Batch {
    pub frame_table: Option<RegisteredTable>,
    pub announcement: Announcement,
    pub guard_sites: GuardSites,
    pub pieces: Pieces,
    /// The instructions of each function, in order, with its id until it is freed.
    pub functions: Vec<(Range<usize>, Option<FuncId>)>,
    /// How many of its functions and data are not freed.
    pub members: usize,
    /// What it has added to [`Image::lazy_calls`].
    pub lazy_calls: Vec<(Symbol, usize)>,
}

/// A function's or a datum's share in a batch.
#[derive(Clone, Debug)]
pub(super) struct Member {
    pub batch: BatchId,
    /// Its instructions. A datum has none.
    pub code: Range<usize>,
}

impl Batch {
    fn function_at(&self, address: usize) -> Option<usize> {
        let index = self.functions.partition_point(|(code, _)| code.end <= address);
        self.functions.get(index)?.0.contains(&address).then_some(index)
    }
}

impl Image {
    pub fn new(machine: Machine, options: Options) -> Result<Image, Error> {
        tools::check(options)?;
        let (batches, unwind_tables, lazy_calls) = Default::default();
        Ok(Image { batches, unwind_tables, memory: None, lazy_calls, options, machine })
    }

    /// The batch whose code holds `address`. It neither locks nor allocates.
    pub fn batch_at(&self, address: usize) -> Option<(BatchId, &Batch)> {
        let (&id, batch) = self.batches.range(..=BatchId(address)).next_back()?;
        batch.pieces[0].contains(&address).then_some((id, batch))
    }

    pub fn frame_table(&self, address: usize) -> Option<FrameTable<'_>> {
        Some(self.batch_at(address)?.1.frame_table.as_ref()?.get())
    }

    pub fn function_at(&self, address: usize) -> Option<FuncId> {
        let (_, batch) = self.batch_at(address)?;
        batch.functions[batch.function_at(address)?].1
    }

    /// The memory, once anything has been allocated.
    pub fn memory(&self) -> &CodeMemory {
        self.memory.as_ref().expect("there is a batch")
    }

    /// Makes a batch with nothing in it yet. Some request must have a size.
    pub fn allocate(&mut self, requests: [Request; 3]) -> Result<BatchId, Error> {
        let memory = match &mut self.memory {
            Some(memory) => memory,
            none => none.insert(reserve(self.options.jit_capacity, &requests)?),
        };
        #[cfg(target_os = "linux")]
        if self.options.gdb || self.options.perf_map {
            memory.open_to_tools();
        }
        let pieces = memory.allocate(requests)?;
        let id = BatchId(pieces.iter().find(|piece| !piece.is_empty()).expect("one has a size").start);
        self.batches.insert(id, Batch { pieces, ..Batch::default() });
        Ok(id)
    }

    /// Makes an entry of the global offset table. It is in no batch, since later ones use it too.
    pub fn add_entry(&mut self, target: usize) -> Result<usize, Error> {
        let (memory, word) = (self.memory.as_mut().expect("there is a batch"), WORD as u32);
        let [_, entry, _] =
            memory.allocate([Request::NONE, Request { size: 8, align: word }, Request::NONE])?;
        // SAFETY: it has just been allocated.
        unsafe { memory.write(entry.start, &target.to_le_bytes()) };
        Ok(entry.start)
    }

    /// # Safety
    ///
    /// No code that uses the entry may run again.
    pub unsafe fn free_entry(&mut self, entry: usize) {
        // SAFETY: the caller vouches for it.
        self.memory.iter_mut().for_each(|memory| unsafe { memory.free([0..0, entry..entry + 8, 0..0]) });
    }

    /// Frees what was linked since the bindings were last committed: `batches`, which nothing leads to yet, and the
    /// new entries.
    pub fn roll_back(&mut self, batches: impl IntoIterator<Item = BatchId>, bindings: &mut Bindings) {
        // SAFETY: only the bindings knew of any of them.
        unsafe {
            bindings.roll_back().into_iter().for_each(|entry| self.free_entry(entry));
            batches.into_iter().for_each(|id| self.free_batch(id));
        }
    }

    /// Makes [`Image::function_at`] forget a function.
    pub fn disown(&mut self, member: &Member) -> &mut Batch {
        let batch = self.batches.get_mut(&member.batch).expect("a batch outlives its members");
        if let Some(index) = batch.function_at(member.code.start) {
            batch.functions[index].1 = None;
        }
        batch
    }

    /// # Safety
    ///
    /// Nothing may run or use the member from now on.
    pub unsafe fn free(&mut self, member: Member) {
        let batch = self.disown(&member);
        batch.members -= 1;
        if batch.members == 0 {
            // SAFETY: that holds for every member.
            unsafe { self.free_batch(member.batch) };
        }
    }

    /// # Safety
    ///
    /// Nothing may run or use any of it from now on.
    pub unsafe fn free_batch(&mut self, id: BatchId) {
        let mut batch = self.batches.remove(&id).expect("a batch is freed once");
        let mut pieces = mem::take(&mut batch.pieces);
        batch.lazy_calls.iter().for_each(|call| _ = self.lazy_calls.remove(call));
        drop(batch);
        // What the unwinder may still read has to stay.
        if !pieces[0].is_empty() && self.unwind_tables.withdraw(pieces[0].start).is_err() {
            return;
        }
        // A perf map cannot say that an address has changed hands.
        if self.options.perf_map {
            pieces[0] = 0..0;
        }
        // SAFETY: the tables are withdrawn, and the caller vouches for the rest.
        unsafe { self.memory.as_mut().expect("there was a batch").free(pieces) };
    }
}

fn reserve(capacity: Option<usize>, first: &[Request]) -> Result<CodeMemory, Error> {
    if let Some(capacity) = capacity {
        return Ok(CodeMemory::reserve(capacity)?);
    }
    let needed: u64 = first.iter().map(|piece| piece.size).sum();
    let mut capacity = DEFAULT_CAPACITY.max(2 * needed).min(CodeMemory::MAX_CAPACITY as u64);
    // Where address space is limited, less will do.
    loop {
        match CodeMemory::reserve(capacity as usize) {
            Err(_) if capacity / 2 > needed + (1 << 20) => capacity /= 2,
            result => return Ok(result?),
        }
    }
}
