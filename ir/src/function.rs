//! A finished function body.

use crate::sort::sort;
use crate::{Block, Edge, FileId, Inst, List, Offset, Op, Run, Slot, Type, Value};

/// An immutable function body, in flat arrays.
///
/// The constants come first. Then come the blocks, one after another, each as its parameters, its
/// instructions and its terminator:
///
/// ```text
/// | constants | entry: params, ..., terminator | block 1: params, ..., terminator | ...
/// ```
///
/// Every value, block, edge and slot that a function mentions exists in it, and every operand has a type.
/// The [`Verifier`](crate::Verifier) checks all the rest. A pass changes a function by writing a new one
/// through a [`Draft`](crate::draft::Draft).
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub(crate) insts: Vec<Inst>,
    pub(crate) constant_count: usize,
    pub(crate) blocks: Vec<BlockData>,
    pub(crate) edges: Vec<EdgeData>,
    pub(crate) lists: Vec<Value>,
    pub(crate) tables: Vec<Box<[Case]>>,
    pub(crate) slots: Vec<SlotData>,
    pub(crate) own_position: Option<SourcePos>,
    /// Each entry holds from its instruction up to the next entry's.
    pub(crate) positions: Vec<(Value, Option<SourcePos>)>,
    /// Sorted by value.
    pub(crate) value_names: Vec<(Value, Box<str>)>,
    /// Sorted by block.
    pub(crate) block_names: Vec<(Block, Box<str>)>,
    pub(crate) noinline: bool,
    pub(crate) nopoll: bool,
    pub(crate) has_handlers: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockData {
    pub start: u32,
    pub params_end: u32,
    pub end: u32,
    /// Those of its terminator, and then the one to its handler. Every pass over the graph asks.
    pub edges: Run<Edge>,
    pub cold: bool,
    /// Whether the last of `edges` leads to a handler.
    pub is_covered: bool,
    pub is_handler: bool,
    pub traced: bool,
}

/// Where an edge goes, and what it passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EdgeData {
    /// The block that it leaves.
    pub from: Block,
    /// The block that it enters.
    pub to: Block,
    /// A value for each parameter of `to`. An edge to a handler has none.
    pub args: List,
}

/// One case of a switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case {
    /// Compared with the operand, sign-extended. For `i32` and `word` it lies in the range of `i32`.
    pub value: i64,
    /// Which of the switch's edges it takes, counted from 0.
    pub edge: u32,
}

/// A piece of a function's frame.
///
/// ```
/// # mod springtail { pub use springtail_ir as ir; }
/// use springtail::ir::{Address, Offset, SlotData};
/// # use springtail::ir::{CallConv, Linkage, Module, Signature, Type, text};
/// # let mut module = Module::new();
/// # let id = module.declare_function("f", Linkage::Local, Signature::new(CallConv::Tail, &[Type::Ref], &[]))?;
/// # let mut b = module.build_function(id)?;
/// # let object = b.param(0);
///
/// // Two words, of which the second is a root.
/// let record = b.slot(SlotData::new(Offset::words(2)).refs([1]));
/// let base = b.slot_address(record);
/// b.store(Address::new(base).offset(Offset::words(1)), object);
/// # b.ret(&[]);
/// # b.finish()?;
/// # module.verify()?;
/// # assert!(text::print(&module).contains("refs 1"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlotData {
    /// The size.
    #[doc(hidden)]
    pub size: Offset,
    /// The alignment in bytes: a power of two up to [`SlotData::MAX_ALIGN`]. Slots are always word-aligned.
    #[doc(hidden)]
    pub align: u32,
    /// The words that hold `ref`s, counted from 0 in rising order. They start zeroed and are always roots.
    #[doc(hidden)]
    pub refs: Vec<u32>,
    /// The words that hold `stackptr`s, likewise. They start null and are rebased when the stack moves.
    #[doc(hidden)]
    pub stackptrs: Vec<u32>,
}

impl SlotData {
    /// The greatest alignment of a slot.
    pub const MAX_ALIGN: u32 = 16;

    /// A slot of plain bytes, aligned to eight.
    pub fn new(size: impl Into<Offset>) -> SlotData {
        SlotData { size: size.into(), align: 8, refs: Vec::new(), stackptrs: Vec::new() }
    }

    /// Sets the alignment in bytes: a power of two up to [`SlotData::MAX_ALIGN`]. Slots are always word-aligned.
    pub fn align(self, align: u32) -> SlotData {
        SlotData { align, ..self }
    }

    /// Declares the words that hold `ref`s, counted from 0. They start zeroed and are always roots.
    pub fn refs(self, words: impl IntoIterator<Item = u32>) -> SlotData {
        SlotData { refs: rising(words), ..self }
    }

    /// Whether it declares any word as a `ref` or a `stackptr`.
    #[doc(hidden)]
    pub fn has_roots(&self) -> bool {
        !self.refs.is_empty() || !self.stackptrs.is_empty()
    }

    /// Declares the words that hold `stackptr`s, in a `guest` function. They start null, and follow the stack.
    pub fn stackptrs(self, words: impl IntoIterator<Item = u32>) -> SlotData {
        SlotData { stackptrs: rising(words), ..self }
    }
}

fn rising(words: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut words: Vec<u32> = words.into_iter().collect();
    sort(&mut words);
    words.dedup();
    words
}

/// A place in the front end's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourcePos {
    /// The file, from [`Module::file`](crate::Module::file).
    pub file: FileId,
    /// The line, from 1.
    pub line: u32,
    /// The column, from 1, or 0 if it is not known.
    pub column: u32,
}

impl Function {
    /// Every instruction, indexed by value.
    #[inline]
    pub fn insts(&self) -> &[Inst] {
        &self.insts
    }

    /// The instruction that defines `value`.
    #[inline]
    pub fn inst(&self, value: Value) -> &Inst {
        &self.insts[value.index()]
    }

    /// The constants.
    #[inline]
    pub fn constants(&self) -> Run<Value> {
        Run::new(0..self.constant_count)
    }

    /// Whether `value` is a constant.
    #[inline]
    pub fn is_constant(&self, value: Value) -> bool {
        value.index() < self.constant_count
    }

    /// The blocks, in the order that they were written.
    #[inline]
    pub fn blocks(&self) -> Run<Block> {
        Run::new(0..self.blocks.len())
    }

    /// The parameters of `block`.
    #[inline]
    pub fn params(&self, block: Block) -> Run<Value> {
        let data = &self.blocks[block.index()];
        Run::new(data.start as usize..data.params_end as usize)
    }

    /// The instructions of `block` after its parameters, the terminator included.
    #[inline]
    pub fn body(&self, block: Block) -> Run<Value> {
        let data = &self.blocks[block.index()];
        Run::new(data.params_end as usize..data.end as usize)
    }

    /// The edges that leave `block`: those of its terminator, and last the one to its handler, if it has one.
    #[inline]
    pub fn successors(&self, block: Block) -> Run<Edge> {
        self.blocks[block.index()].edges
    }

    /// The edges of the terminator of `block`.
    #[inline]
    pub fn exits(&self, block: Block) -> Run<Edge> {
        let data = &self.blocks[block.index()];
        Run::new(data.edges.range().start..data.edges.range().end - usize::from(data.is_covered))
    }

    /// Whether the front end marked `block` as rarely run.
    #[inline]
    pub fn is_cold(&self, block: Block) -> bool {
        self.blocks[block.index()].cold
    }

    /// Where all that throws in `block` goes, but for a tail call. The edge there leaves from the head of
    /// the block: the handler can use its parameters, but nothing from its body.
    #[inline]
    pub fn handler(&self, block: Block) -> Option<Block> {
        let data = &self.blocks[block.index()];
        data.is_covered.then(|| self.edges[data.edges.range().end - 1].to)
    }

    /// Whether `block` is a handler, which only exceptions enter.
    #[inline]
    pub fn is_handler(&self, block: Block) -> bool {
        self.blocks[block.index()].is_handler
    }

    /// Whether `block` is a handler that wants a trace.
    #[inline]
    pub fn is_traced(&self, block: Block) -> bool {
        self.blocks[block.index()].traced
    }

    /// Whether any block is a handler.
    #[inline]
    pub fn has_handlers(&self) -> bool {
        self.has_handlers
    }

    /// The block that holds `value`, found by binary search. A constant has none.
    pub fn block_of(&self, value: Value) -> Option<Block> {
        let index = self.blocks.partition_point(|block| block.end as usize <= value.index());
        (!self.is_constant(value) && index < self.blocks.len()).then(|| Block::new(index))
    }

    /// The results of the instruction `value`: itself, if it has a type, and the extra results after it.
    #[inline]
    pub fn results(&self, value: Value) -> Run<Value> {
        let start = value.index();
        let extra = self.insts[start + 1..].iter().take_while(|inst| inst.op == Op::Result).count();
        Run::new(start..start + usize::from(self.insts[start].ty.is_some()) + extra)
    }

    /// The type of `value`, if it is an instruction with a result.
    #[inline]
    pub fn ty(&self, value: Value) -> Option<Type> {
        self.inst(value).ty
    }

    /// Every edge, indexed by [`Edge`].
    #[inline]
    pub fn edges(&self) -> &[EdgeData] {
        &self.edges
    }

    /// Where `edge` goes.
    #[inline]
    pub fn edge(&self, edge: Edge) -> &EdgeData {
        &self.edges[edge.index()]
    }

    /// The values of a list.
    #[inline]
    pub fn list(&self, list: List) -> &[Value] {
        &self.lists[list.range()]
    }

    /// The cases of the switch that names `table`, sorted by value.
    pub fn cases(&self, table: u32) -> &[Case] {
        &self.tables[table as usize]
    }

    /// Every stack slot, indexed by [`Slot`].
    pub fn slots(&self) -> &[SlotData] {
        &self.slots
    }

    /// One stack slot.
    pub fn slot(&self, slot: Slot) -> &SlotData {
        &self.slots[slot.index()]
    }

    /// Whether any instruction has a source position.
    #[inline]
    pub fn has_positions(&self) -> bool {
        !self.positions.is_empty()
    }

    /// Where the source defines the function, if the front end has said.
    pub fn own_position(&self) -> Option<SourcePos> {
        self.own_position
    }

    /// The source position of the entry, where a `guest` function polls and checks its stack: the function's
    /// own, or else that of its first instruction.
    pub fn entry_position(&self) -> Option<SourcePos> {
        self.own_position.or_else(|| self.position(self.body(Block::ENTRY).get(0)?))
    }

    /// The source position of the instruction `value`.
    pub fn position(&self, value: Value) -> Option<SourcePos> {
        // Positions are spread about evenly, and a search of them all would miss the cache at each step.
        let (positions, is_before) = (&self.positions[..], |entry: &(Value, _)| entry.0 <= value);
        let share = value.index().saturating_sub(self.constants().len()) as u64 * positions.len() as u64;
        let count = (self.insts().len() - self.constants().len()).max(1);
        let guess = ((share / count as u64) as usize).min(positions.len());
        let (mut start, mut end, mut step) = (guess, guess, 2);
        while start > 0 && !is_before(&positions[start - 1]) {
            (start, end, step) = (start.saturating_sub(step), start, 4 * step);
        }
        while positions.get(end).is_some_and(is_before) {
            (start, end, step) = (end, positions.len().min(end + step), 4 * step);
        }
        positions[..start + positions[start..end].partition_point(is_before)].last()?.1
    }

    /// The name that the front end gave to `value`. Names are for people, and need not be unique.
    pub fn value_name(&self, value: Value) -> Option<&str> {
        let index = self.value_names.binary_search_by_key(&value, |entry| entry.0).ok()?;
        Some(&self.value_names[index].1)
    }

    /// The name that the front end gave to `block`.
    pub fn block_name(&self, block: Block) -> Option<&str> {
        let index = self.block_names.binary_search_by_key(&block, |entry| entry.0).ok()?;
        Some(&self.block_names[index].1)
    }

    /// Whether the function must never be inlined.
    pub fn is_noinline(&self) -> bool {
        self.noinline
    }

    /// Whether the `guest` function goes without polls at its entry and in its loops.
    pub fn is_nopoll(&self) -> bool {
        self.nopoll
    }
}
