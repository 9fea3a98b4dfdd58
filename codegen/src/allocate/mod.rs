//! Register allocation.
//!
//! Needs a selection and its liveness. Guarantees a place for every operand, the moves that bring it there,
//! and a frame. At a call that is a safepoint, every live root is in its slot and in no register.
//!
//! One forward walk over the blocks keeps track of what each register holds (`registers.rs`). A value is
//! in at most one register, and it is *dirty* until its slot is known to hold it too. A node loads what it
//! lacks and evicts what is wanted least (`node.rs`). A block with several predecessors chooses what its
//! registers hold, and each edge is made to fit afterwards (`merge.rs`, `edges.rs`).
//!
//! Evicting a dirty value only proposes a store. After the walk, each value gets either all its proposed
//! stores or a single one at its definition, whichever runs less. That sinks spills into cold paths and
//! lifts them out of loops. Then values get slots (`slots.rs`), and the steps become plain moves
//! (`resolve.rs`).

mod choice;
mod edges;
mod guest;
mod merge;
mod node;
mod parallel;
mod registers;
mod resolve;
mod slots;

use std::ops::Range;

use springtail_ir::{Block, CallConv, Function, Value};

pub use guest::keep_register;
pub use resolve::{Action, Allocation, Origin, Root};

use crate::cfg::Cfg;
use crate::liveness::{Liveness, MAX_LIVE_ROOTS, too_many_roots};
use crate::select::{Location, NextUse, Selection, widen};
use crate::{Machine, Reg, RegClass, RegSet, refill};
use registers::{Held, Registers, Roots};

/// What the walk decides.
#[derive(Clone, Debug)]
enum Step {
    Move(Move),
    /// A proposed store of a value to its slot.
    Spill(Value, Reg),
    /// Some of `Allocator::moves`, which happen all at once.
    Parallel(Range<u32>),
    Node(u32),
}

#[derive(Clone, Copy, Debug)]
struct Move {
    /// The value that is read.
    value: Value,
    from: Location,
    to: Location,
    /// Whether the value's slot holds it too.
    is_clean: bool,
}

impl Move {
    #[inline]
    fn from_home(value: Value, to: Location) -> Move {
        Move { value, from: Location::Home(value), to, is_clean: true }
    }
}

/// A value's definition in a register, just before a step.
#[derive(Clone, Copy, Debug)]
struct Birth {
    step: u32,
    value: Value,
    reg: Reg,
}

/// The stores proposed for one value.
#[derive(Clone, Copy, Debug, Default)]
struct Spills {
    has_slot: bool,
    /// Whether one store at its definition stands in for them all.
    is_stored_at_birth: bool,
    count: u32,
    frequency: f32,
}

impl Spills {
    const AT_BIRTH: Spills =
        Spills { has_slot: true, count: 1, frequency: f32::INFINITY, is_stored_at_birth: true };
}

/// The allocator's results, and its memory from one function to the next.
#[derive(Debug, Default)]
pub struct Allocator {
    registers: Registers,
    roots: Roots,
    steps: Vec<Step>,
    moves: Vec<Move>,
    births: Vec<Birth>,
    block_steps: Vec<Range<u32>>,
    edge_steps: Vec<Range<u32>>,
    /// What the registers hold at the start of each merge and at the end of each block, as parts of `held`.
    boundaries: Vec<[Range<u32>; 2]>,
    held: Vec<Held>,
    merges: Vec<Block>,
    spills: Vec<Spills>,
    /// The register that each value last had, or is expected to get.
    favourites: Vec<Option<Reg>>,
    /// For each loop's header, the registers that its parameters are in.
    loop_registers: Vec<RegSet>,
    /// The live `ref`s at each call, as parts of `root_values`.
    call_roots: Vec<Range<u32>>,
    root_values: Vec<Value>,
    /// Where the latest set starts in `root_values`.
    last_roots: u32,
    polls: Vec<guest::Poll>,
    /// The live roots at each poll.
    poll_values: Vec<Value>,
    /// The parameters that arrive in their slots, each with an argument, which would best share the slot.
    slot_pairs: Vec<(Value, Value)>,
    /// Every register that has held anything.
    touched: RegSet,
    merge: merge::Scratch,
    slots: slots::Slots,
    parallel: parallel::Scratch,
    pub allocation: Allocation,
}

/// What the phases before allocation know of a function.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub machine: &'a Machine,
    pub function: &'a Function,
    pub conv: CallConv,
    pub cfg: &'a Cfg,
    pub liveness: &'a Liveness,
    pub few_registers: bool,
}

/// The forward walk.
struct Walk<'a> {
    state: &'a mut Allocator,
    selection: &'a mut Selection,
    function: &'a Function,
    cfg: &'a Cfg,
    liveness: &'a Liveness,
    /// The registers to choose from, unless a node demands others.
    pool: RegSet,
    /// The registers that this function must save before it uses them, and that its callees keep.
    preserved: RegSet,
    /// The integer argument registers of its convention.
    arguments: &'static [Reg],
    block: Block,
    /// How often the block or edge at hand runs.
    frequency: f32,
    /// The registers that the innermost loop's parameters will want back.
    spoken_for: RegSet,
}

impl Allocator {
    /// Fails if the frame is too large, or has too many roots.
    pub fn run(&mut self, context: Context, selection: &mut Selection) -> Result<(), String> {
        let Context { machine, function, cfg, liveness, .. } = context;
        let (values, blocks) = (selection.values.len(), function.blocks().len());
        self.registers.reset(values);
        self.roots.reset(if selection.has_roots { values } else { 0 });
        self.steps.clear();
        self.steps.reserve_exact(selection.nodes.len() * 7 / 4);
        self.moves.clear();
        self.births.clear();
        self.held.clear();
        self.root_values.clear();
        self.slot_pairs.clear();
        self.touched = RegSet::EMPTY;
        self.merge.reset(values);
        refill(&mut self.block_steps, blocks, 0..0);
        refill(&mut self.edge_steps, function.edges().len(), 0..0);
        refill(&mut self.boundaries, blocks, [0..0, 0..0]);
        refill(&mut self.loop_registers, blocks, RegSet::EMPTY);
        refill(&mut self.spills, values, Spills::default());
        for (resident, _) in liveness.residents() {
            self.spills[resident.index()] = Spills::AT_BIRTH;
        }
        if function.has_handlers() {
            self.store_what_handlers_use(context);
        }
        self.poll_values.clear();
        refill(&mut self.polls, selection.poll_count as usize, guest::Poll::default());
        refill(&mut self.favourites, values, None);
        refill(&mut self.call_roots, selection.calls.len(), 0..0);

        let preserved = machine.convention(context.conv).preserved;
        let pool =
            if context.few_registers { few(selection.allocatable, preserved) } else { selection.allocatable };
        let mut walk = Walk {
            state: self,
            selection,
            function,
            cfg,
            liveness,
            pool,
            preserved,
            arguments: machine.convention(context.conv).arguments[RegClass::Int as usize],
            block: Block::ENTRY,
            frequency: 1.0,
            spoken_for: RegSet::EMPTY,
        };
        cfg.order.iter().for_each(|&block| walk.allocate_block(block));
        while let Some(block) = walk.state.merges.pop() {
            walk.join_edges(block);
        }
        // The walk stops listing roots once it is past the limit.
        if self.root_values.len() + self.poll_values.len() > MAX_LIVE_ROOTS {
            return Err(too_many_roots("safepoints"));
        }
        self.resolve(context, selection)
    }
}

/// Two scratch registers and one preserved register of each class.
fn few(allocatable: RegSet, preserved: RegSet) -> RegSet {
    let of_class = |class: RegClass| {
        let all = allocatable & class.registers();
        (all - preserved).iter().take(2).chain((all & preserved).first())
    };
    RegClass::ALL.into_iter().flat_map(of_class).fold(RegSet::EMPTY, |set, reg| set | reg)
}

impl Walk<'_> {
    fn allocate_block(&mut self, block: Block) {
        let previous = std::mem::replace(&mut self.block, block);
        self.frequency = self.cfg.block(block).frequency;
        let is_merge = self.is_merge(block);
        self.enter_block(previous, is_merge);
        let start = if is_merge { self.record_registers() } else { 0..0 };
        self.spoken_for = self
            .cfg
            .innermost_loop(block)
            .map_or(RegSet::EMPTY, |header| self.state.loop_registers[header.index()]);

        let first_step = self.state.steps.len() as u32;
        for node in self.selection.nodes_of(block) {
            self.allocate_node(node);
        }
        self.state.block_steps[block.index()] = first_step..self.state.steps.len() as u32;
        self.state.boundaries[block.index()] = [start, self.record_registers()];
    }

    /// Whether `block` chooses its own registers, rather than carry on from its one predecessor.
    #[inline]
    fn is_merge(&self, block: Block) -> bool {
        match *self.cfg.predecessors(block) {
            [] => false,
            _ if self.function.is_handler(block) => false,
            [edge] => !self.selection.bindings(edge).is_empty(),
            _ => true,
        }
    }

    /// Sets the registers to a recorded state.
    fn recall(&mut self, boundary: Range<u32>) {
        self.state.registers.release_all();
        for &held in &self.state.held[widen(&boundary)] {
            self.state.registers.assign(held, NextUse::NEVER);
        }
    }

    fn record_registers(&mut self) -> Range<u32> {
        let start = self.state.held.len() as u32;
        for held in self.state.registers.held() {
            self.state.held.push(held);
        }
        start..self.state.held.len() as u32
    }

    /// Proposes to store `value` from `reg` here.
    fn propose_spill(&mut self, value: Value, reg: Reg) {
        let spills = &mut self.state.spills[value.index()];
        (spills.has_slot, spills.count) = (true, spills.count + 1);
        spills.frequency += self.frequency;
        self.state.steps.push(Step::Spill(value, reg));
    }

    /// Ends a group of simultaneous moves that started at `first`.
    fn finish_parallel(&mut self, first: usize) {
        if first < self.state.moves.len() {
            self.state.steps.push(Step::Parallel(first as u32..self.state.moves.len() as u32));
        }
    }
}
