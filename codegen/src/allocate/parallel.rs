//! Orders moves that must seem to happen all at once.
//!
//! A move can go when no other still reads the place that it writes. When none can, those left form plain
//! cycles, since each place has one writer. A cycle of integer registers turns by swaps. Any other is
//! opened by setting one value aside: in the float scratch register if the cycle is all registers, and
//! otherwise in a spare slot, because a move from memory to memory uses that register itself.

use super::resolve::{Action, Origin};
use crate::frame::FrameBuilder;
use crate::{Place, Reg, Rep};
use springtail_ir::sort::sort_by_key;

#[derive(Clone, Copy, Debug)]
struct Pending {
    rep: Rep,
    from: Origin,
    to: Place,
    /// The move that overwrites `from`.
    overwriter: Option<usize>,
    /// How many moves have yet to read `to`.
    readers: u32,
    is_done: bool,
}

#[derive(Debug, Default)]
pub(super) struct Scratch {
    moves: Vec<Pending>,
    cycle: Vec<Pending>,
}

impl Scratch {
    #[inline]
    pub fn add(&mut self, rep: Rep, from: Origin, to: Place) {
        if from != Origin::Place(to) {
            self.moves.push(Pending { rep, from, to, overwriter: None, readers: 0, is_done: false });
        }
    }

    /// Appends the moves that were added to `actions`, in a safe order.
    pub fn flush(&mut self, float_scratch: Reg, frame: &mut FrameBuilder, actions: &mut Vec<Action>) {
        let moves = &mut self.moves;
        if moves.len() < 2 {
            return actions.extend(moves.pop().map(|Pending { rep, from, to, .. }| Action::Move {
                rep,
                from,
                to,
            }));
        }
        sort_by_key(moves, |pending| pending.to);
        for index in 0..moves.len() {
            if let Origin::Place(from) = moves[index].from
                && let Ok(overwriter) = moves.binary_search_by_key(&from, |pending| pending.to)
            {
                moves[index].overwriter = Some(overwriter);
                moves[overwriter].readers += 1;
            }
        }
        // Constants read nothing, so they can wait until the end.
        let reads = |pending: &Pending| matches!(pending.from, Origin::Place(_));
        for first in 0..moves.len() {
            let mut next = Some(first);
            while let Some(index) =
                next.filter(|&i| moves[i].readers == 0 && !moves[i].is_done && reads(&moves[i]))
            {
                let Pending { rep, from, to, overwriter, .. } = moves[index];
                actions.push(Action::Move { rep, from, to });
                moves[index].is_done = true;
                next = overwriter.inspect(|&overwriter| moves[overwriter].readers -= 1);
            }
        }
        for first in 0..moves.len() {
            self.cycle.clear();
            let mut next = Some(first);
            while let Some(index) = next.filter(|&index| !moves[index].is_done && reads(&moves[index])) {
                moves[index].is_done = true;
                self.cycle.push(moves[index]);
                next = moves[index].overwriter;
            }
            turn(&self.cycle, float_scratch, frame, actions);
        }
        let constants = moves.drain(..).filter(|pending| !pending.is_done);
        actions.extend(constants.map(|Pending { rep, from, to, .. }| Action::Move { rep, from, to }));
    }
}

/// Turns a cycle in which each move reads what the next one writes.
fn turn(cycle: &[Pending], float_scratch: Reg, frame: &mut FrameBuilder, actions: &mut Vec<Action>) {
    let Some((last, rest)) = cycle.split_last() else { return };
    let in_registers = cycle.iter().all(|pending| matches!(pending.to, Place::Reg(_)));
    if in_registers && !last.rep.is_float() {
        for pending in rest {
            if let (Origin::Place(Place::Reg(from)), Place::Reg(to)) = (pending.from, pending.to) {
                actions.push(Action::Swap(from, to));
            }
        }
        return;
    }
    let aside = if in_registers { Place::Reg(float_scratch) } else { Place::Frame(frame.spare_slot()) };
    actions.push(Action::Move { rep: last.rep, from: last.from, to: aside });
    actions.extend(rest.iter().map(|&Pending { rep, from, to, .. }| Action::Move { rep, from, to }));
    actions.push(Action::Move { rep: last.rep, from: Origin::Place(aside), to: last.to });
}
