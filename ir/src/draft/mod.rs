//! The one way to write a [`Function`]: below the builder, the parser and the passes.
//!
//! A [`Draft`] takes instructions for any block in any order, with variables and forward references among
//! the operands. Finishing turns the variables into block parameters (`ssa/`) and packs each block's
//! instructions together (`pack.rs`). Front ends use [`FunctionBuilder`](crate::FunctionBuilder) instead.

mod handlers;
mod limits;
mod pack;
mod ssa;
mod variables;

use crate::sort::sort_by_key;
use crate::{
    Block, Case, Edge, EdgeData, Error, Function, Inst, List, Op, Run, Slot, SlotData, SourcePos, Type, Value,
};
use limits::Limits;
use variables::{DraftVariable, Mention};

/// A branch target with its arguments.
pub type Target<'a> = (Block, &'a [Value]);

/// Where an instruction goes in the finished function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Constant,
    Params(Block),
    Body(Block),
    /// Nowhere: it stands for the value in its first operand, once that is known.
    Alias,
}

#[derive(Clone, Debug)]
struct DraftBlock {
    params: Run<Value>,
    cold: bool,
    started: bool,
    terminated: bool,
    /// The last edge made to this block, by which a switch shares edges.
    last_edge: Option<Edge>,
    handler: Option<Block>,
    traced: bool,
}

const RECENT_CONSTANTS: usize = 256;

/// A function that is being written. It never panics: [`Draft::finish`] reports the first misuse.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    insts: Vec<Inst>,
    places: Vec<Place>,
    blocks: Vec<DraftBlock>,
    /// The blocks in the order that they were first switched to.
    order: Vec<Block>,
    current: Option<Block>,
    edges: Vec<EdgeData>,
    lists: Vec<Value>,
    tables: Vec<Box<[Case]>>,
    slots: Vec<SlotData>,
    variables: Vec<DraftVariable>,
    mentions: Vec<Mention>,
    own_position: Option<SourcePos>,
    positions: Vec<(Value, Option<SourcePos>)>,
    value_names: Vec<(Value, Box<str>)>,
    block_names: Vec<(Block, Box<str>)>,
    noinline: bool,
    nopoll: bool,
    has_handlers: bool,
    /// The edges that lead to handlers, in rising order. Each follows those of its block's terminator.
    handler_edges: Vec<Edge>,
    /// A direct-mapped cache, so that most equal constants are one value without any searching.
    recent_constants: Vec<Value>,
    error: Option<Error>,
    limits: Limits,
    is_full: bool,
    ssa: ssa::Scratch,
    pack: pack::Scratch,
}

impl Draft {
    /// Forgets any earlier function, keeping its memory, and starts one with these parameters in its
    /// entry block.
    pub fn start(&mut self, params: &[Type]) {
        self.insts.clear();
        self.places.clear();
        self.blocks.clear();
        self.order.clear();
        self.edges.clear();
        self.lists.clear();
        self.tables.clear();
        self.slots.clear();
        self.variables.clear();
        self.mentions.clear();
        self.own_position = None;
        self.positions.clear();
        self.value_names.clear();
        self.block_names.clear();
        self.recent_constants.clear();
        self.handler_edges.clear();
        (self.noinline, self.nopoll, self.has_handlers) = (false, false, false);
        (self.error, self.is_full) = (None, false);
        let entry = self.block(params);
        self.switch_to(entry);
    }

    /// Records a misuse for [`Draft::finish`] to report, unless there was an earlier one.
    #[cold]
    pub fn fail(&mut self, message: &str) {
        if self.error.is_none() {
            let mut error = Error::new(message);
            if let Some(block) = self.current {
                error = error.in_block(block, self.label(block));
            }
            self.error = Some(error);
        }
    }

    /// The symbols that it names so far.
    pub(crate) fn symbols(&self) -> impl Iterator<Item = crate::Symbol> {
        self.insts.iter().filter_map(|inst| inst.op.symbol())
    }

    fn label(&self, block: Block) -> String {
        match self.block_names.iter().rfind(|entry| entry.0 == block) {
            Some((_, name)) => name.to_string(),
            None => format!("b{}", block.index()),
        }
    }

    /// Makes a block with these parameters.
    pub fn block(&mut self, params: &[Type]) -> Block {
        let block = Block::new(self.blocks.len());
        if !self.has_room(block.index(), "blocks") {
            return Block::ENTRY;
        }
        let first = self.insts.len();
        for &ty in params {
            self.add(Inst::new(Op::Param, Some(ty), []), Place::Params(block));
        }
        let params = Run::new(first..self.insts.len());
        self.blocks.push(DraftBlock {
            params,
            cold: false,
            started: false,
            terminated: false,
            last_edge: None,
            handler: None,
            traced: false,
        });
        block
    }

    fn block_mut(&mut self, block: Block) -> Option<&mut DraftBlock> {
        if block.index() >= self.blocks.len() {
            self.fail("a block belongs to another function");
        }
        self.blocks.get_mut(block.index())
    }

    /// The parameters that `block` was made with.
    pub fn params(&self, block: Block) -> Run<Value> {
        self.blocks.get(block.index()).map_or(Run::EMPTY, |block| block.params)
    }

    /// Marks `block` as rarely run.
    pub fn set_cold(&mut self, block: Block) {
        if let Some(block) = self.block_mut(block) {
            block.cold = true;
        }
    }

    /// Gives the function the position and the marks of the one that it is to replace.
    pub fn copy_marks(&mut self, old: &Function) {
        (self.own_position, self.noinline, self.nopoll) = (old.own_position, old.noinline, old.nopoll);
    }

    /// Forbids inlining the function.
    pub fn set_noinline(&mut self) {
        self.noinline = true;
    }

    /// Leaves out the polls at the function's entry and in its loops.
    pub fn set_nopoll(&mut self) {
        self.nopoll = true;
    }

    /// Makes instructions go to the end of `block`. Blocks keep the order in which they first come here.
    pub fn switch_to(&mut self, block: Block) {
        let Some(data) = self.block_mut(block) else { return };
        if !std::mem::replace(&mut data.started, true) {
            self.order.push(block);
        }
        self.current = Some(block);
    }

    /// The block that instructions go to.
    pub fn current_block(&self) -> Block {
        self.current.unwrap_or(Block::ENTRY)
    }

    /// Whether the current block has its terminator.
    pub fn is_terminated(&self) -> bool {
        self.blocks.get(self.current_block().index()).is_some_and(|block| block.terminated)
    }

    /// Says where the source defines the function.
    pub fn set_own_position(&mut self, position: Option<SourcePos>) {
        self.own_position = position;
    }

    /// Gives the instructions that follow this source position.
    pub fn set_position(&mut self, position: Option<SourcePos>) {
        if self.positions.last().and_then(|entry| entry.1) != position {
            self.positions.push((Value::new(self.insts.len()), position));
        }
    }

    /// Names a value, for printing.
    pub fn name_value(&mut self, value: Value, name: &str) {
        self.value_names.push((value, name.into()));
    }

    /// Names a block, for printing.
    pub fn name_block(&mut self, block: Block, name: &str) {
        self.block_names.push((block, name.into()));
    }

    /// The type of `value`, if it is one of this function's and has one.
    #[inline]
    pub fn ty(&self, value: Value) -> Option<Type> {
        self.insts.get(value.index())?.ty
    }

    #[inline]
    fn add(&mut self, inst: Inst, place: Place) -> Value {
        if self.has_room(self.insts.len(), "instructions and values") {
            self.insts.push(inst);
            self.places.push(place);
        }
        Value::new(self.insts.len() - 1)
    }

    /// A constant. The bits of an `i32` or `f32` are cut to their low half.
    pub fn constant(&mut self, mut op: Op, ty: Type) -> Value {
        let key = match &mut op {
            Op::Const(bits) => {
                if matches!(ty, Type::I32 | Type::F32) {
                    *bits &= u64::from(u32::MAX);
                }
                *bits
            }
            Op::Size(size) => size.words as u64,
            Op::SymbolAddress(symbol) => !(symbol.index() as u64),
            Op::SlotAddress(slot) => !(slot.index() as u64) << 8,
            Op::ExitFrame => u64::MAX,
            _ => {
                self.fail("an operation that is not a constant was added as one");
                0
            }
        };
        let inst = Inst::new(op, Some(ty), []);
        let bucket = ((key ^ (ty as u64) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize;
        self.recent_constants.resize(RECENT_CONSTANTS, Value::NONE);
        let recent = self.recent_constants[bucket];
        if self.insts.get(recent.index()) == Some(&inst) {
            return recent;
        }
        let value = self.add(inst, Place::Constant);
        self.recent_constants[bucket] = value;
        value
    }

    /// Appends an instruction to the current block. Lists come from [`Draft::list`]. Constants,
    /// parameters, extra results and the instructions with edges have methods of their own.
    #[inline]
    pub fn push(&mut self, inst: Inst) -> Value {
        if inst.op.is_constant()
            || matches!(inst.op, Op::Param | Op::Result | Op::Jump(_) | Op::Branch(_) | Op::Switch(..))
            || matches!(inst.op, Op::Guard(..))
        {
            self.fail("an instruction that has a method of its own was pushed");
        }
        self.append(inst)
    }

    #[inline]
    fn append(&mut self, inst: Inst) -> Value {
        let block = self.current_block();
        match self.blocks.get_mut(block.index()) {
            Some(data) if !data.terminated => {
                if inst.op.is_terminator() {
                    data.terminated = true;
                    if let Some(handler) = data.handler {
                        self.add_handler_edge(handler);
                    }
                }
            }
            Some(_) => self.fail("an instruction follows the block's terminator"),
            None => self.fail("the draft was not started"),
        }
        self.add(inst, Place::Body(block))
    }

    /// Appends an instruction with any number of results. Gives the instruction and the results.
    pub fn push_with_results(&mut self, inst: Inst, results: &[Type]) -> (Value, Run<Value>) {
        let owner = self.push(Inst { ty: results.first().copied(), ..inst });
        for &ty in results.iter().skip(1) {
            self.append(Inst::new(Op::Result, Some(ty), [owner]));
        }
        (owner, Run::new(owner.index()..owner.index() + results.len()))
    }

    /// Stores a list of operands.
    #[inline]
    pub fn list(&mut self, values: &[Value]) -> List {
        if !self.has_room_for_operands(self.lists.len() + values.len()) {
            return List::EMPTY;
        }
        self.lists.extend_from_slice(values);
        List::new(self.lists.len() - values.len()..self.lists.len())
    }

    fn edge(&mut self, (to, args): Target) -> Edge {
        let edge = Edge::new(self.edges.len());
        if !self.has_room(edge.index(), "edges") {
            return Edge::new(0);
        }
        if let Some(block) = self.block_mut(to) {
            block.last_edge = Some(edge);
        }
        let args = self.list(args);
        self.edges.push(EdgeData { from: self.current_block(), to, args });
        edge
    }

    /// Ends the current block with a jump.
    pub fn jump(&mut self, target: Target) -> Value {
        let edge = self.edge(target);
        self.append(Inst::new(Op::Jump(edge), None, []))
    }

    /// Ends the current block with a branch.
    pub fn branch(&mut self, condition: Value, if_nonzero: Target, if_zero: Target) -> Value {
        let first = self.edge(if_nonzero).index();
        self.edge(if_zero);
        self.append(Inst::new(Op::Branch(Run::new(first..first + 2)), None, [condition]))
    }

    /// Ends the current block with a guard.
    pub fn guard(&mut self, guard: crate::Symbol, holds: Target, invalid: Target) -> Value {
        let first = self.edge(holds).index();
        self.edge(invalid);
        self.append(Inst::new(Op::Guard(guard, Run::new(first..first + 2)), None, []))
    }

    /// Ends the current block with a switch. A case of an `i32` may be given signed or unsigned.
    pub fn switch<'a>(
        &mut self,
        operand: Value,
        default: Target,
        cases: impl IntoIterator<Item = (i64, Target<'a>)>,
    ) -> Value {
        let first = self.edge(default).index();
        let is_i32 = self.ty(operand) == Some(Type::I32);
        let mut table = Vec::new();
        for (value, target) in cases {
            if self.is_full || !self.has_room(table.len(), "cases in one switch") {
                break;
            }
            let shared = self.blocks.get(target.0.index()).and_then(|block| block.last_edge).filter(|edge| {
                edge.index() >= first && self.lists[self.edges[edge.index()].args.range()] == *target.1
            });
            let edge = shared.unwrap_or_else(|| self.edge(target));
            let value = match u32::try_from(value) {
                Ok(unsigned) if is_i32 => i64::from(unsigned as i32),
                _ => value,
            };
            table.push(Case { value, edge: edge.index().saturating_sub(first) as u32 });
        }
        sort_by_key(&mut table, |case| case.value);
        self.tables.push(table.into());
        let op = Op::Switch(self.tables.len() as u32 - 1, Run::new(first..self.edges.len()));
        self.append(Inst::new(op, None, [operand]))
    }

    /// Makes a stack slot.
    pub fn slot(&mut self, data: SlotData) -> Slot {
        if self.has_room(self.slots.len(), "slots") {
            self.slots.push(data);
        }
        Slot::new(self.slots.len() - 1)
    }

    /// A value to use before its definition is written. [`Draft::resolve`] must follow.
    pub fn forward(&mut self, ty: Type) -> Value {
        self.add(Inst::new(Op::Param, Some(ty), []), Place::Alias)
    }

    /// Says which value a [`Draft::forward`] reference stands for.
    pub fn resolve(&mut self, forward: Value, value: Value) {
        let is_open = self.places.get(forward.index()) == Some(&Place::Alias)
            && self.insts[forward.index()].args[0] == Value::NONE;
        if !is_open || self.ty(forward) != self.ty(value) {
            return self.fail("a forward reference was resolved twice, or to a value of another type");
        }
        self.insts[forward.index()].args[0] = value;
    }

    /// Finishes the function. Its values and blocks are numbered afresh: [`Draft::finished_value`] and
    /// [`Draft::finished_block`] give the new numbers. The draft must be started again before more use.
    pub fn finish(&mut self) -> Result<Function, Error> {
        if self.current.is_none() {
            self.fail("the draft was not started");
        }
        self.current = None;
        if self.error.is_none() {
            self.construct_ssa();
        }
        match self.error.take() {
            Some(error) => Err(error),
            None => self.pack(),
        }
    }
}
