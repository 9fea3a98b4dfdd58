//! What can be checked of each node and each move by itself.

use std::ops::Range;

use springtail_ir::{Block, Slot};

use super::{Fault, Spot, Subject, name, refute};
use crate::allocate::{Action, Origin};
use crate::select::{Location, NodeKind, Role, SlotPlace};
use crate::{Reg, RegClass, RegSet, Rep};

struct Shape<'a, Form> {
    subject: &'a Subject<'a, Form>,
    /// The parts of the frame that hold something other than values, in rising order.
    reserved: Vec<Range<i64>>,
    /// The preserved registers that the prologue does not save.
    unsaved: RegSet,
}

impl<Form> Subject<'_, Form> {
    pub(super) fn check_shape(&self) -> Result<(), Fault> {
        let frame = &self.context.allocation.frame;
        let saved = if frame.exists { frame.saved } else { RegSet::EMPTY };
        let unsaved = self.machine.convention(self.context.conv).preserved - saved;
        let shape = Shape { subject: self, reserved: self.reserved(), unsaved };
        self.context.cfg.order.iter().try_for_each(|&block| shape.block(block))
    }

    fn reserved(&self) -> Vec<Range<i64>> {
        let frame = &self.context.allocation.frame;
        let (bottom, first_incoming) = (-i64::from(frame.size), i64::from(self.first_incoming()));
        let outgoing = if frame.is_guest { 0 } else { self.selection.outgoing_bytes };
        let mut reserved = vec![
            i64::MIN..bottom + i64::from(outgoing),
            -i64::from(frame.saved_bytes)..first_incoming,
            first_incoming + i64::from(self.selection.incoming_bytes)..i64::MAX,
        ];
        for (index, slot) in self.selection.slots.iter().enumerate() {
            let size = match slot.place {
                SlotPlace::Local | SlotPlace::Incoming(_) if slot.size > 0 => slot.size as i64,
                SlotPlace::HandlerRecord => 2 * i64::from(self.machine.word.bytes()),
                _ => continue,
            };
            let start = i64::from(frame.slot_offset(Slot::new(index)));
            reserved.push(start..start + size);
        }
        reserved.sort_unstable_by_key(|part| part.start);
        reserved
    }
}

impl<Form> Shape<'_, Form> {
    fn block(&self, block: Block) -> Result<(), Fault> {
        let Subject { context, selection, .. } = self.subject;
        let Range { start: mut next, end } = selection.nodes_of(block);
        for action in context.allocation.of_block(block) {
            match *action {
                _ if next == end => return Err((end - 1, "something follows the block's end".into())),
                Action::Node(node) if node as usize == next => {
                    self.node(next).map_err(|cause| (next, cause))?;
                    next += 1;
                }
                _ => self.movement(action).map_err(|cause| (next, cause))?,
            }
        }
        if next != end {
            return Err((next, "it is not emitted".into()));
        }
        let exits = context.function.exits(block).range();
        for edge in context.function.successors(block).iter() {
            for action in context.allocation.of_edge(edge) {
                if !exits.contains(&edge.index()) {
                    return Err((
                        end - 1,
                        "the edge to a handler has moves, which a throw does not make".into(),
                    ));
                }
                self.movement(action).map_err(|cause| (end - 1, cause))?;
            }
        }
        Ok(())
    }

    fn movement(&self, action: &Action) -> Result<(), String> {
        match *action {
            Action::Move { rep, from, to } => {
                if let Origin::Place(from) = from {
                    self.fits(self.subject.spot(from), rep)?;
                }
                let to = self.subject.spot(to);
                self.fits(to, rep)?;
                if let Spot::Reg(reg) = to { self.writes(reg.into()) } else { Ok(()) }
            }
            Action::Swap(first, second) => {
                let both = RegSet::of(&[first, second]);
                if !(both - (self.subject.selection.allocatable & RegClass::Int.registers())).is_empty() {
                    refute!("{} and {} cannot be swapped", Spot::Reg(first), Spot::Reg(second));
                }
                self.writes(both)
            }
            Action::Node(_) => refute!("another node is emitted in its place"),
        }
    }

    fn fits(&self, spot: Spot, rep: Rep) -> Result<(), String> {
        let bytes = i64::from(rep.bytes());
        let fits = match spot {
            Spot::Reg(reg) => reg.class() == rep.class(),
            Spot::Frame(offset) => {
                let after = self.reserved.partition_point(|part| part.start < i64::from(offset) + bytes);
                offset % 4 == 0 && self.reserved[after - 1].end <= offset.into()
            }
            Spot::Argument(offset) => {
                let room = i64::from(self.subject.argument_bytes()) - bytes;
                offset % 4 == 0 && 0 <= offset && i64::from(offset) <= room
            }
        };
        if !fits {
            refute!("{spot} is no place for a value of type {}", rep.value_type());
        }
        Ok(())
    }

    fn writes(&self, registers: RegSet) -> Result<(), String> {
        match (registers & self.unsaved).first() {
            Some(reg) => refute!("{} is the caller's, and is written but not saved", Spot::Reg(reg)),
            None => Ok(()),
        }
    }

    fn node(&self, index: usize) -> Result<(), String> {
        let (subject, selection) = (self.subject, self.subject.selection);
        let node = &selection.nodes[index];
        let [mut inputs, mut intact, mut outputs, mut temporaries] = [RegSet::EMPTY; 4];
        for operand in subject.operands(index) {
            let is_allowed = match operand.location {
                Location::Reg(reg) => {
                    if operand.is_read() {
                        inputs |= reg;
                    } else if outputs.contains(reg) {
                        refute!("it writes {} twice", Spot::Reg(reg));
                    } else {
                        outputs |= reg;
                    }
                    match operand.role {
                        Role::Use => intact |= reg,
                        Role::Temp => temporaries |= reg,
                        _ => {}
                    }
                    operand.allowed.contains(reg)
                        || operand.allowed.is_empty() && self.is_given(node.kind, reg)
                }
                Location::Home(value) => operand.slot_allowed && operand.is_read() && value == operand.value,
                Location::Incoming(_) | Location::Outgoing(_) => operand.allowed.is_empty(),
            };
            if !is_allowed {
                let what =
                    if operand.role == Role::Temp { "a temporary".into() } else { name(operand.value) };
                refute!("{what} is in {}, which it does not allow", subject.spot_of(operand)?);
            }
            if !matches!(operand.location, Location::Reg(_)) {
                self.fits(subject.spot_of(operand)?, selection.value(operand.value).rep)?;
            }
        }
        if let Some(reg) = ((outputs & intact) | (temporaries & inputs)).first() {
            refute!("it may write {} before it has read it", Spot::Reg(reg));
        }
        self.writes(outputs | subject.destroyed(node))
    }

    /// Whether a convention or a pinned word may have put an operand in a register that holds no other values.
    fn is_given(&self, kind: NodeKind, reg: Reg) -> bool {
        !self.subject.selection.allocatable.contains(reg)
            && matches!(kind, NodeKind::Call(_) | NodeKind::TailCall(_) | NodeKind::Deliver)
    }
}
