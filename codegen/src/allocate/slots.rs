//! Gives slots to the values that are ever in memory.
//!
//! A parameter that arrives in its slot shares it with its arguments wherever their lives do not overlap,
//! so that an edge need not copy from memory to memory. That takes their ranges. Each such family
//! then gets a slot that is free from its first position to its last.
//!
//! Node `n` reads at position `2n` and writes at `2n + 1`. A range leaves out its end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use springtail_ir::sort::sort_by_key;
use springtail_ir::{Groups, Value};

use super::{Context, Spills};
use crate::frame::FrameBuilder;
use crate::refill;
use crate::select::{Location, NextUse, Role, Selection, widen};

#[derive(Clone, Copy, Debug)]
struct Family {
    /// The member that stands for the family. The other fields count only there.
    head: u32,
    start: u32,
    end: u32,
    bytes: u32,
    /// From the frame pointer. A parameter on the stack has its slot from the outset.
    offset: Option<i32>,
    /// During the scan, the start of the range that reaches to `end`.
    latest: u32,
    /// How many ranges it has in `Slots::tree`.
    planted: u32,
}

#[derive(Debug, Default)]
pub(super) struct Slots {
    /// The family of each value that has a slot.
    numbers: Vec<Option<u32>>,
    families: Vec<Family>,
    ranges: Vec<(u32, (u32, u32))>,
    ranges_by_family: Groups<(u32, u32)>,
    /// From a head and the start of one of its ranges, to the end.
    tree: BTreeMap<(u32, u32), u32>,
    /// For each rank, the first position at or after its block's end that no edge goes back across.
    horizons: Vec<u32>,
    moving: Vec<(u32, u32)>,
    by_start: Vec<u32>,
    active: BinaryHeap<Reverse<(u32, u32)>>,
    /// The free slots of four and of eight bytes.
    free: [Vec<i32>; 2],
}

impl Slots {
    pub fn assign(
        &mut self,
        context: Context,
        selection: &Selection,
        spills: &[Spills],
        pairs: &[(Value, Value)],
        frame: &mut FrameBuilder,
    ) {
        let lives = context.liveness.lives();
        self.families.clear();
        refill(&mut self.numbers, spills.len(), None);
        for (index, _) in spills.iter().enumerate().filter(|(_, spills)| spills.has_slot) {
            let (head, bytes) = (self.families.len() as u32, selection.values[index].rep.bytes());
            self.numbers[index] = Some(head);
            let (start, end) = lives.map_or((0, 0), |lives| (lives[index].start, lives[index].end));
            self.families.push(Family { head, start, end, bytes, offset: None, latest: start, planted: 0 });
        }
        if self.families.is_empty() {
            return;
        }
        for operand in &selection.operands[selection.operands_of(0)] {
            if let Location::Incoming(offset) = operand.location
                && let Some(family) = self.numbers[operand.value.index()]
            {
                self.families[family as usize].offset = Some(frame.incoming(offset));
            }
        }
        self.ranges.clear();
        if lives.is_none() {
            self.find_ranges(context, selection);
        }
        if !pairs.is_empty() {
            self.ranges.extend(self.families.iter().map(|family| (family.head, (family.latest, family.end))));
            let ranges = self.ranges.iter().map(|&(family, range)| (family as usize, range));
            self.ranges_by_family.fill(self.families.len(), ranges);
            self.tree.clear();
            for (param, arg) in pairs {
                if let (Some(param), Some(arg)) = (self.numbers[param.index()], self.numbers[arg.index()]) {
                    self.unite(param, arg);
                }
            }
        }
        self.place(frame);
    }

    /// Gives the offset of each value's slot from the frame pointer.
    pub fn write_offsets(&self, offsets: &mut Vec<Option<i32>>) {
        offsets.clear();
        offsets.extend(self.numbers.iter().map(|number| self.families[(*number)? as usize].offset));
    }

    /// A value that is live in a block is taken to last until its end, unless a last use says otherwise.
    fn find_ranges(&mut self, context: Context, selection: &Selection) {
        for &block in &context.cfg.order {
            let nodes = selection.nodes_of(block);
            let (start, end) = (2 * nodes.start as u32, 2 * nodes.end as u32);
            context.liveness.live_in(block).iter().for_each(|live| self.cover(live.value, start, end));
            context
                .liveness
                .params(context.function, block)
                .for_each(|param| self.cover(param.value, start, end));
            for (node, position) in selection.nodes[nodes].iter().zip((start + 1..).step_by(2)) {
                for operand in &selection.operands[widen(&node.operands)] {
                    let Some(&Some(family)) = self.numbers.get(operand.value.index()) else { continue };
                    if operand.role == Role::Def {
                        self.cover(operand.value, position, end);
                    } else if operand.next == NextUse::NEVER {
                        self.families[family as usize].end = position;
                    }
                }
            }
        }
        if !context.liveness.residents().is_empty() {
            self.extend_residents(context, selection);
        }
    }

    /// A resident is live only in blocks that its definition dominates, which come after it, and that can
    /// reach a use. None can from beyond a point after the last use that no edge goes back across.
    fn extend_residents(&mut self, context: Context, selection: &Selection) {
        let cfg = context.cfg;
        let mut furthest_source = 0;
        self.horizons.clear();
        for (rank, &block) in cfg.order.iter().enumerate() {
            let sources = cfg.sources(block).iter().map(|&source| cfg.block(source).rank as usize);
            furthest_source = sources.fold(furthest_source, usize::max);
            if furthest_source <= rank {
                self.horizons.resize(rank + 1, 2 * selection.nodes_of(block).end as u32);
            }
        }
        for &(value, last_use) in context.liveness.residents() {
            if let Some(number) = self.numbers[value.index()] {
                self.families[number as usize].end = self.horizons[last_use as usize];
            }
        }
    }

    #[inline]
    fn cover(&mut self, value: Value, start: u32, end: u32) {
        let Some(number) = self.numbers[value.index()] else { return };
        let family = &mut self.families[number as usize];
        if family.end == 0 {
            (family.start, family.latest) = (start, start);
        } else if family.end != start {
            self.ranges.push((number, (family.latest, family.end)));
            family.latest = start;
        }
        family.end = end;
    }

    fn head(&mut self, mut member: u32) -> u32 {
        loop {
            let up = self.families[member as usize].head;
            if up == member {
                return member;
            }
            self.families[member as usize].head = self.families[up as usize].head;
            member = up;
        }
    }

    /// Joins two families if no range of one overlaps a range of the other. The smaller one moves.
    fn unite(&mut self, first: u32, second: u32) {
        let mut heads = [self.head(first), self.head(second)];
        if heads[0] == heads[1] {
            return;
        }
        for head in heads {
            if self.families[head as usize].planted == 0 {
                let ranges = self.ranges_by_family.get(head as usize);
                self.tree.extend(ranges.iter().map(|&(start, end)| ((head, start), end)));
                self.families[head as usize].planted = ranges.len() as u32;
            }
        }
        sort_by_key(&mut heads, |&head| self.families[head as usize].planted);
        let [small, large] = heads;
        self.moving.clear();
        for (&(_, start), &end) in self.tree.range((small, 0)..(small + 1, 0)) {
            let before = self.tree.range((large, 0)..(large, end)).next_back();
            if before.is_some_and(|(_, &other_end)| other_end > start) {
                return;
            }
            self.moving.push((start, end));
        }
        for &(start, end) in &self.moving {
            self.tree.remove(&(small, start));
            self.tree.insert((large, start), end);
        }
        let gone = self.families[small as usize];
        self.families[small as usize].head = large;
        let kept = &mut self.families[large as usize];
        (kept.start, kept.end) = (kept.start.min(gone.start), kept.end.max(gone.end));
        (kept.planted, kept.offset) = (kept.planted + gone.planted, kept.offset.or(gone.offset));
    }

    fn place(&mut self, frame: &mut FrameBuilder) {
        let unplaced =
            self.families.iter().zip(0..).filter(|&(f, number)| f.head == number && f.offset.is_none());
        self.by_start.clear();
        self.by_start.extend(unplaced.map(|(_, number)| number));
        sort_by_key(&mut self.by_start, |&number| (self.families[number as usize].start, number));
        self.active.clear();
        self.free.iter_mut().for_each(Vec::clear);
        for &number in &self.by_start {
            let Family { start, end, bytes, .. } = self.families[number as usize];
            while let Some(&Reverse((_, over))) = self.active.peek().filter(|active| active.0.0 <= start) {
                let over = self.families[over as usize];
                self.free[over.bytes as usize / 8].extend(over.offset);
                self.active.pop();
            }
            let reused = self.free[bytes as usize / 8].pop();
            self.families[number as usize].offset = Some(reused.unwrap_or_else(|| frame.spill_slot(bytes)));
            self.active.push(Reverse((end, number)));
        }
        for member in 0..self.families.len() {
            let head = self.head(member as u32);
            self.families[member].offset = self.families[head as usize].offset;
        }
    }
}
