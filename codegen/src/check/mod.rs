//! The allocation checker: a proof, for one function, that its registers, slots and roots are right.
//!
//! Needs the selected nodes, the allocation as the emitter reads it, and the safepoints as the emitter wrote
//! them. It shares no analysis with the allocator. It does take the allocator's word for which value a listed
//! root is, but only as a claim to prove.
//!
//! | File | Shows that |
//! | --- | --- |
//! | `shape.rs` | Each node is emitted once, its operands are where they may be, moves stay in the frame's spill slots, and preserved registers are saved |
//! | `roots.rs` | Each safepoint lists the roots that are live, and no others |
//! | `demand/` | Each operand and each listed root holds its value on every path |
//!
//! It trusts selection to say what a node reads, writes and destroys, and the emitter to keep to that.

mod demand;
mod roots;
mod shape;
#[cfg(test)]
pub(crate) mod tests;
mod trie;

use std::fmt;

use springtail_ir::{Block, Error, Value, text};

use crate::allocate::Allocator;
use crate::emit::{Context, Label, Site};
use crate::select::{Location, Node, NodeKind, Operand, Selection};
use crate::{CompiledFunction, Machine, Place, Reg, RegClass, RegSet};

/// Somewhere that holds a value, named alike in every convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Spot {
    Reg(Reg),
    /// An offset from the frame pointer, or from a `guest` frame's base.
    Frame(i32),
    /// An offset among the arguments of the coming call.
    Argument(i32),
}

impl fmt::Display for Spot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Spot::Reg(reg) if reg.class() == RegClass::Int => write!(f, "integer register {}", reg.number()),
            Spot::Reg(reg) => write!(f, "float register {}", reg.number()),
            Spot::Frame(offset) => write!(f, "the slot at {offset}"),
            Spot::Argument(offset) => write!(f, "the stack argument at {offset}"),
        }
    }
}

/// Gives up with a cause.
macro_rules! refute {
    ($($cause:tt)*) => { return Err(format!($($cause)*)) };
}
use refute;

/// The index of the node at or just before which something is wrong, and the cause.
type Fault = (usize, String);

/// The function to check.
struct Subject<'a, Form> {
    machine: &'a Machine,
    context: &'a Context<'a, Form>,
    selection: &'a Selection,
    allocator: &'a Allocator,
    sites: &'a [(Label, Site, Value)],
    compiled: &'a CompiledFunction,
}

/// Checks a function that has just been emitted, whose safepoints are at `sites`.
pub(crate) fn check<Form>(
    machine: &Machine,
    context: &Context<Form>,
    allocator: &Allocator,
    sites: &[(Label, Site, Value)],
    compiled: &CompiledFunction,
) -> Result<(), Error> {
    let selection = &context.selected.selection;
    let subject = Subject { machine, context, selection, allocator, sites, compiled };
    let mut tries = trie::Tries::new(subject.cell_count());
    let proof = subject.check_shape().and_then(|()| subject.check_roots(&mut tries));
    proof.and_then(|claims| subject.check_demands(&mut tries, &claims)).map_err(|(node, cause)| {
        let source = context.source;
        let inst = source.inst(selection.nodes[node].inst);
        let (text, position) =
            (text::print_inst(source.module, source.function, inst), source.function.position(inst));
        Error::internal(format!("the compiler's register allocation is wrong: {cause}"))
            .at_inst(inst, text, position)
    })
}

impl<Form> Subject<'_, Form> {
    /// Where the emitter's place is.
    #[inline]
    fn spot(&self, place: Place) -> Spot {
        let frame = &self.context.allocation.frame;
        match (place, frame.is_guest) {
            (Place::Reg(reg), _) => Spot::Reg(reg),
            (Place::Frame(offset), false) => Spot::Frame(offset),
            (Place::Outgoing(offset), false) => Spot::Argument(offset),
            (Place::Outgoing(offset), true) => Spot::Frame(offset - frame.size as i32),
            (Place::Frame(offset), true) => {
                let overflow = springtail_abi::context::OVERFLOW as u32 * self.machine.word.bytes();
                Spot::Argument(offset - overflow as i32)
            }
        }
    }

    /// Where a node finds or leaves an operand.
    #[inline]
    fn spot_of(&self, operand: &Operand) -> Result<Spot, String> {
        Ok(match operand.location {
            Location::Reg(reg) => Spot::Reg(reg),
            Location::Home(value) => match self.home(value) {
                Some(offset) => Spot::Frame(offset),
                None => refute!("an operand has neither a register nor a slot"),
            },
            Location::Incoming(offset) => Spot::Frame(self.first_incoming() + offset as i32),
            Location::Outgoing(offset) => Spot::Argument(offset as i32),
        })
    }

    #[inline]
    fn home(&self, value: Value) -> Option<i32> {
        *self.context.allocation.homes.get(value.index())?
    }

    /// The stack arguments lie above the saved frame pointer and the return address.
    fn first_incoming(&self) -> i32 {
        2 * self.machine.word.bytes() as i32
    }

    /// Memory is tracked in cells of four bytes, counted from the bottom of the frame.
    #[inline]
    fn cell(&self, offset: i32) -> u32 {
        (offset + self.context.allocation.frame.size as i32) as u32 / 4
    }

    /// Enough for the frame with its arguments, or for those of a call, and one more.
    fn cell_count(&self) -> u64 {
        let sizes =
            [self.context.allocation.frame.size, self.selection.incoming_bytes, self.argument_bytes()];
        (sizes.map(u64::from).iter().sum::<u64>() + self.first_incoming() as u64) / 4 + 1
    }

    /// The size of the area for a call's arguments.
    fn argument_bytes(&self) -> u32 {
        match self.context.allocation.frame.is_guest {
            true => springtail_abi::context::OVERFLOW_BYTES as u32,
            false => self.selection.outgoing_bytes,
        }
    }

    #[inline]
    fn operands(&self, node: usize) -> &[Operand] {
        &self.selection.operands[self.selection.operands_of(node)]
    }

    fn terminator(&self, block: Block) -> usize {
        self.selection.nodes_of(block).end - 1
    }

    /// The allocatable registers that a node destroys. For a call, the conventions have a say too.
    #[inline]
    fn destroyed(&self, node: &Node) -> RegSet {
        let NodeKind::Call(call) = node.kind else { return node.clobbers };
        let kept = |conv| self.machine.convention(conv).preserved;
        let kept = kept(self.selection.calls[call as usize].conv) & kept(self.context.conv);
        node.clobbers | (self.selection.allocatable - kept)
    }
}

/// Names a value of the function as it stands after the last pass, or one that selection made.
fn name(value: Value) -> String {
    format!("value {}", value.index())
}
