//! Turns stack slots into values.
//!
//! Needs a verified function. A slot goes if its address is only ever the base of whole accesses at known
//! offsets, and any two of them are either the same *cell* or apart. Each cell becomes a variable of the
//! draft, which does the rest. A slot with declared roots stays, since those keep objects alive. So do all the
//! slots of a function with handlers, as they are how a handler sees what a covered block has changed.

use springtail_ir::rewrite::{self, Rewriter};
use springtail_ir::sort::sort;
use springtail_ir::{AccessFlags, Error, Function, Inst, Op, Slot, Type, Value, WordSize};

use crate::refill;

/// A cell that a block loads before it stores it may cost a step for every edge. There may be this many steps for
/// each value, and for some more, which keeps the time linear. Any further such cells stay in memory.
const STEPS_PER_VALUE: usize = 64;
const SPARE_VALUES: usize = 1000;

type Cell = (Slot, i64, Type);

/// The pass, with its memory from one function to the next.
#[derive(Debug, Default)]
pub struct Promoter {
    scratch: rewrite::Scratch,
    stays: Vec<bool>,
    /// Sorted.
    cells: Vec<Cell>,
}

fn slot_of(function: &Function, value: Value) -> Option<Slot> {
    let Op::SlotAddress(slot) = function.insts().get(value.index())?.op else { return None };
    Some(slot)
}

/// The cell that `inst` loads or stores, if it is one.
fn cell_of(function: &Function, inst: &Inst, word: WordSize) -> Option<Cell> {
    let (Op::Load(access) | Op::Store(access)) = inst.op else { return None };
    let (slot, offset) = (slot_of(function, inst.args[0])?, access.offset.resolve(word));
    let ty = inst.ty.or_else(|| function.ty(inst.args[2]))?;
    let is_inside =
        offset >= 0 && offset + i64::from(ty.bytes(word)) <= function.slot(slot).size.resolve(word);
    let is_plain = access.narrow.is_none() && !access.flags.contains(AccessFlags::TRAPPING);
    (is_inside && is_plain && inst.args[1] == Value::NONE).then_some((slot, offset, ty))
}

impl Promoter {
    /// The function without the slots that can go, or `None` if none can.
    pub fn run(&mut self, old: &Function, word: WordSize) -> Result<Option<Function>, Error> {
        if old.slots().is_empty() || old.has_handlers() || !self.find_cells(old, word) {
            return Ok(None);
        }
        let mut new = Rewriter::new(old, |_| None, &mut self.scratch);
        let variables: Vec<_> = self.cells.iter().map(|cell| new.draft().variable(cell.2)).collect();
        while let Some(value) = new.next_inst() {
            let inst = old.inst(value);
            let cell = cell_of(old, inst, word).and_then(|cell| self.cells.binary_search(&cell).ok());
            match cell.map(|cell| variables[cell]) {
                Some(variable) if inst.ty.is_some() => {
                    let loaded = new.draft().get(variable);
                    new.define(value, [loaded, Value::NONE]);
                }
                Some(variable) => {
                    let stored = new.operand(inst.args[2]);
                    new.draft().set(variable, stored);
                }
                None => new.copy(),
            }
        }
        new.finish().map(Some)
    }

    /// The instruction that `inst`, of the function that [`run`](Promoter::run) last gave, comes from.
    pub fn origin(&self, inst: Value) -> Value {
        self.scratch.origin(inst)
    }

    /// Says whether there is any.
    fn find_cells(&mut self, function: &Function, word: WordSize) -> bool {
        refill(&mut self.stays, function.slots().len(), false);
        self.cells.clear();
        let mut keep = |values: &[Value]| {
            values
                .iter()
                .filter_map(|&value| slot_of(function, value))
                .for_each(|slot| self.stays[slot.index()] = true)
        };
        for inst in function.insts() {
            let cell = cell_of(function, inst, word);
            keep(&inst.args[usize::from(cell.is_some())..]);
            keep(function.list(inst.op.list()));
            self.cells.extend(cell);
        }
        function.edges().iter().for_each(|edge| keep(function.list(edge.args)));
        sort(&mut self.cells);
        self.cells.dedup();
        for &[(slot, offset, ty), (next_slot, next_offset, _)] in self.cells.array_windows() {
            self.stays[slot.index()] |= slot == next_slot && offset + i64::from(ty.bytes(word)) > next_offset;
        }
        self.cells.retain(|&(slot, ..)| !self.stays[slot.index()] && !function.slot(slot).has_roots());
        let most = STEPS_PER_VALUE * (function.insts().len() + SPARE_VALUES) / function.edges().len().max(1);
        if self.cells.len() > most {
            self.limit_carried_cells(function, word, most);
        }
        !self.cells.is_empty()
    }

    /// Keeps the first `most` of the cells that carry a value into a block, and all the others.
    fn limit_carried_cells(&mut self, function: &Function, word: WordSize, most: usize) {
        let (mut stored_in, mut is_carried) = (vec![None; self.cells.len()], vec![false; self.cells.len()]);
        for block in function.blocks().iter() {
            for inst in &function.insts()[function.body(block).range()] {
                match cell_of(function, inst, word).and_then(|cell| self.cells.binary_search(&cell).ok()) {
                    Some(cell) if inst.ty.is_some() => is_carried[cell] |= stored_in[cell] != Some(block),
                    Some(cell) => stored_in[cell] = Some(block),
                    None => {}
                }
            }
        }
        let (mut is_carried, mut room) = (is_carried.into_iter(), 0..most);
        self.cells.retain(|_| is_carried.next() == Some(false) || room.next().is_some());
    }
}
