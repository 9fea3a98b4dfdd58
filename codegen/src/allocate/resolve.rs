//! Turns the walk's steps into plain moves between known places, and lays out the frame.

use std::ops::Range;

use springtail_abi::GuestState;
use springtail_ir::{Block, Edge, Value};

use super::{Allocator, Context, Move, Step};
use crate::frame::FrameBuilder;
use crate::select::{Location, Selection, widen};
use crate::{Frame, Place, Reg, Rep, refill};

/// Proposed stores are kept if they run less than this share as often as the definition. A value with
/// many of them must do better still, since each takes room.
const WORTH_SINKING: f32 = 0.7;

/// What a move reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Place(Place),
    Constant(Value),
}

/// One thing for the emitter to do.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    Move {
        rep: Rep,
        from: Origin,
        to: Place,
    },
    /// Exchanges two integer registers.
    Swap(Reg, Reg),
    Node(u32),
}

/// A word of the frame that the runtime may change. The `ref`s sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Root {
    pub is_stackptr: bool,
    pub offset: i32,
}

impl Root {
    pub(super) fn of(value: Value, homes: &[Option<i32>], selection: &Selection) -> Root {
        let offset = homes[value.index()].expect("a root has been spilled");
        Root { is_stackptr: selection.value(value).is_stackptr, offset }
    }
}

/// The allocated function.
#[derive(Debug, Default)]
pub struct Allocation {
    pub frame: Frame,
    /// The offset from the frame pointer of each value's slot, if it has one.
    pub homes: Vec<Option<i32>>,
    pub(crate) actions: Vec<Action>,
    block_actions: Vec<Range<u32>>,
    edge_actions: Vec<Range<u32>>,
    /// The slots of the live roots at each call and each poll, as parts of `root_slots`.
    pub(crate) call_roots: Vec<Range<u32>>,
    pub(crate) polls: Vec<(Range<u32>, GuestState)>,
    pub(crate) root_slots: Vec<Root>,
}

impl Allocation {
    /// The last is the terminator's node.
    #[inline]
    pub fn of_block(&self, block: Block) -> &[Action] {
        &self.actions[widen(&self.block_actions[block.index()])]
    }

    /// The moves to make on taking `edge`.
    #[inline]
    pub fn of_edge(&self, edge: Edge) -> &[Action] {
        &self.actions[widen(&self.edge_actions[edge.index()])]
    }

    /// The slots of the values that are roots during a call.
    pub fn roots(&self, site: usize) -> &[Root] {
        &self.root_slots[widen(&self.call_roots[site])]
    }

    /// The same for a poll, and its live registers.
    pub fn poll(&self, index: usize) -> (&[Root], GuestState) {
        let (roots, state) = &self.polls[index];
        (&self.root_slots[widen(roots)], *state)
    }
}

struct Resolver<'a> {
    state: &'a mut Allocator,
    context: Context<'a>,
    selection: &'a Selection,
    frame: FrameBuilder,
}

impl Allocator {
    pub(super) fn resolve(&mut self, context: Context, selection: &Selection) -> Result<(), String> {
        let Context { machine, function, conv, cfg, .. } = context;
        let mut frame = FrameBuilder::new(machine, conv, self.touched & machine.convention(conv).preserved);
        self.slots.assign(context, selection, &self.spills, &self.slot_pairs, &mut frame);

        // The births that are left need a store, and come off the end in the order of the steps.
        self.births.retain(|birth| {
            let spills = &mut self.spills[birth.value.index()];
            spills.is_stored_at_birth = spills.count > 0 && {
                let frequency = cfg.block(selection.value(birth.value).block).frequency;
                spills.frequency * spills.count as f32 >= WORTH_SINKING * frequency
            };
            spills.is_stored_at_birth
        });
        self.births.reverse();

        let allocation = &mut self.allocation;
        self.slots.write_offsets(&mut allocation.homes);
        allocation.actions.clear();
        allocation.actions.reserve_exact(self.steps.len() + self.births.len() + self.moves.len());
        refill(&mut allocation.block_actions, function.blocks().len(), 0..0);
        refill(&mut allocation.edge_actions, function.edges().len(), 0..0);
        std::mem::swap(&mut allocation.call_roots, &mut self.call_roots);
        allocation.root_slots.clear();
        let roots = self.root_values.iter().map(|&value| Root::of(value, &allocation.homes, selection));
        allocation.root_slots.extend(roots);
        self.resolve_polls(selection);

        let mut resolver = Resolver { state: self, context, selection, frame };
        for &block in &cfg.order {
            resolver.resolve_block(block);
        }
        resolver.frame.finish(machine, selection, &mut self.allocation.frame)?;
        let Allocation { frame, actions, .. } = &mut self.allocation;
        for action in actions.iter_mut().take_while(|_| frame.is_guest) {
            if let Action::Move { from, to, .. } = action {
                *to = frame.locate(*to);
                if let Origin::Place(from) = from {
                    *from = frame.locate(*from);
                }
            }
        }
        Ok(())
    }
}

impl Resolver<'_> {
    fn resolve_block(&mut self, block: Block) {
        let actions = self.resolve_steps(self.state.block_steps[block.index()].clone());
        self.state.allocation.block_actions[block.index()] = actions;
        for edge in self.context.function.successors(block).iter() {
            let steps = self.state.edge_steps[edge.index()].clone();
            if !steps.is_empty() {
                self.state.allocation.edge_actions[edge.index()] = self.resolve_steps(steps);
            }
        }
    }

    #[inline]
    fn resolve_steps(&mut self, steps: Range<u32>) -> Range<u32> {
        let first = self.state.allocation.actions.len() as u32;
        for index in widen(&steps) {
            while let Some(birth) = self.state.births.pop_if(|birth| birth.step as usize == index) {
                self.store(birth.value, birth.reg);
            }
            match self.state.steps[index] {
                Step::Move(step) => {
                    let (rep, from, to) = self.resolve_move(step);
                    self.state.allocation.actions.push(Action::Move { rep, from, to });
                }
                Step::Spill(value, reg) if !self.is_stored_at_birth(value) => self.store(value, reg),
                Step::Spill(..) => {}
                Step::Parallel(ref moves) => self.resolve_parallel(moves.clone()),
                Step::Node(node) => self.state.allocation.actions.push(Action::Node(node)),
            }
        }
        first..self.state.allocation.actions.len() as u32
    }

    fn resolve_parallel(&mut self, moves: Range<u32>) {
        for index in widen(&moves) {
            let step = self.state.moves[index];
            let (rep, from, to) = self.resolve_move(step);
            let is_in_slot = step.is_clean || self.is_stored_at_birth(step.value);
            if !(is_in_slot && self.state.allocation.homes[step.value.index()].map(Place::Frame) == Some(to))
            {
                self.state.parallel.add(rep, from, to);
            }
        }
        let float_scratch = self.context.machine.float_scratch;
        self.state.parallel.flush(float_scratch, &mut self.frame, &mut self.state.allocation.actions);
    }

    #[inline]
    fn resolve_move(&self, step: Move) -> (Rep, Origin, Place) {
        let info = self.selection.value(step.value);
        let from = match step.from {
            Location::Home(value) if info.is_constant => Origin::Constant(value),
            location => Origin::Place(self.place(location)),
        };
        (info.rep, from, self.place(step.to))
    }

    #[inline]
    fn place(&self, location: Location) -> Place {
        match location {
            Location::Reg(reg) => Place::Reg(reg),
            Location::Home(value) => {
                Place::Frame(self.state.allocation.homes[value.index()].expect("it has been spilled"))
            }
            Location::Incoming(offset) => Place::Frame(self.frame.incoming(offset)),
            Location::Outgoing(offset) => Place::Outgoing(offset as i32),
        }
    }

    #[inline]
    fn is_stored_at_birth(&self, value: Value) -> bool {
        self.state.spills[value.index()].is_stored_at_birth
    }

    fn store(&mut self, value: Value, reg: Reg) {
        let (rep, to) = (self.selection.value(value).rep, self.place(Location::Home(value)));
        self.state.allocation.actions.push(Action::Move { rep, from: Origin::Place(Place::Reg(reg)), to });
    }
}
