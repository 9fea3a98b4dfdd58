//! The set of demands at one point, and what a read or a write of a place does to it.

use springtail_ir::{CallConv, Value};

use super::Proof;
use crate::check::trie::{Clash, Trie};
use crate::check::{Spot, Subject, name, refute};
use crate::select::{Constant, SlotPlace};
use crate::{Reg, RegSet, Rep};

/// The maps of [`Demands::memory`]: for roots in the frame, other values there, and a call's arguments.
pub const ROOTS: usize = 0;
pub const PLAIN: usize = 1;
pub const ARGUMENTS: usize = 2;

/// The value that each place must hold. One in memory is recorded in its first cell.
#[derive(Clone, Copy)]
pub struct Demands {
    /// Which entries of `registers` count.
    pub wanted: RegSet,
    pub registers: [Value; Reg::COUNT],
    pub memory: [Trie; 3],
}

impl Demands {
    pub const NONE: Demands =
        Demands { wanted: RegSet::EMPTY, registers: [Value::NONE; Reg::COUNT], memory: [Trie::EMPTY; 3] };
}

pub fn lost<T>(spot: Spot, value: Value, why: &str) -> Result<T, String> {
    refute!("{} is later taken from {spot}, but {why}", name(value))
}

fn contested<T>(spot: Spot, [first, second]: [Value; 2]) -> Result<T, String> {
    refute!("both {} and {} are taken from {spot}", name(first), name(second))
}

impl<Form> Proof<'_, Form> {
    pub(super) fn merge(&mut self, other: &Demands) -> Result<(), String> {
        let mut rest = other.wanted;
        while let Some(reg) = rest.first() {
            rest -= reg;
            self.demand(Spot::Reg(reg), other.registers[reg.index()])?;
        }
        for map in 0..3 {
            self.now.memory[map] = self.union(map, other.memory[map], self.now.memory[map])?;
        }
        Ok(())
    }

    pub(super) fn union(&mut self, map: usize, first: Trie, second: Trie) -> Result<Trie, String> {
        let union = self.tries.union(first, second);
        union.or_else(|Clash(cell, values)| contested(self.spot_at(map, cell), values))
    }

    /// Whether a safepoint may change `value`: it is a root, or the address of a slot of a `guest` frame.
    #[inline]
    pub(super) fn may_move(&self, value: Value) -> bool {
        let Subject { context, selection, .. } = self.subject;
        let info = &selection.values[value.index()];
        let is_in_frame = || {
            matches!(context.selected.constant(context.module, value), Constant::Slot(slot)
                if matches!(selection.slots[slot.index()].place, SlotPlace::Local | SlotPlace::HandlerRecord))
        };
        info.is_root || info.is_constant && context.conv == CallConv::Guest && is_in_frame()
    }

    /// The map and the cell for a demand on memory.
    #[inline]
    pub(super) fn cell_for(&self, spot: Spot, value: Value) -> (usize, u32) {
        match spot {
            Spot::Frame(offset) => {
                (if self.may_move(value) { ROOTS } else { PLAIN }, self.subject.cell(offset))
            }
            Spot::Argument(offset) => (ARGUMENTS, offset as u32 / 4),
            Spot::Reg(_) => unreachable!("a register is in no map"),
        }
    }

    pub(super) fn spot_at(&self, map: usize, cell: u32) -> Spot {
        let (offset, bottom) = (4 * cell as i32, self.subject.context.allocation.frame.size as i32);
        if map == ARGUMENTS { Spot::Argument(offset) } else { Spot::Frame(offset - bottom) }
    }

    #[inline]
    pub(super) fn demand(&mut self, spot: Spot, value: Value) -> Result<(), String> {
        let old = match spot {
            Spot::Reg(reg) if self.now.wanted.contains(reg) => self.now.registers[reg.index()],
            Spot::Reg(reg) => {
                self.now.wanted |= reg;
                self.now.registers[reg.index()] = value;
                value
            }
            _ => {
                let (map, cell) = self.cell_for(spot, value);
                self.tries.get(self.now.memory[map], cell).unwrap_or_else(|| {
                    self.tries.set(&mut self.now.memory[map], cell, Some(value));
                    value
                })
            }
        };
        if old == value { Ok(()) } else { contested(spot, [old, value]) }
    }

    /// Takes away the demand on a place that is written whole. A write to a part of any other is a fault.
    #[inline]
    pub(super) fn overwrite(&mut self, spot: Spot, rep: Rep) -> Result<Option<Value>, String> {
        let (maps, cell) = match spot {
            Spot::Reg(reg) if !self.now.wanted.contains(reg) => return Ok(None),
            Spot::Reg(reg) => {
                self.now.wanted -= reg;
                return Ok(Some(self.now.registers[reg.index()]));
            }
            Spot::Frame(offset) => (ROOTS..PLAIN + 1, self.subject.cell(offset)),
            Spot::Argument(offset) => (ARGUMENTS..ARGUMENTS + 1, offset as u32 / 4),
        };
        let mut found = None;
        for map in maps {
            let trie = self.now.memory[map];
            if trie == Trie::EMPTY {
                continue;
            }
            if cell > 0
                && let Some(value) = self.tries.get(trie, cell - 1)
                && self.subject.selection.value(value).rep.bytes() == 8
            {
                return lost(self.spot_at(map, cell - 1), value, "its upper half is overwritten");
            }
            if rep.bytes() == 8
                && let Some(value) = self.tries.get(trie, cell + 1)
            {
                return lost(self.spot_at(map, cell + 1), value, "a wider value overwrites it");
            }
            if let Some(value) = self.tries.get(trie, cell) {
                if let Some(other) = found.replace(value) {
                    return contested(spot, [other, value]);
                }
                self.tries.set(&mut self.now.memory[map], cell, None);
                self.has_handler_demands &= self.handler[map] == Trie::EMPTY;
            }
        }
        Ok(found)
    }

    /// The node at hand writes `value`, or for [`Value::NONE`] something of its own.
    #[inline]
    pub(super) fn define(&mut self, spot: Spot, value: Value) -> Result<(), String> {
        let rep = if let Spot::Reg(_) = spot { Rep::I64 } else { self.subject.selection.value(value).rep };
        match self.overwrite(spot, rep)? {
            Some(wanted) if wanted != value => lost(spot, wanted, "this writes something else there"),
            _ => Ok(()),
        }
    }

    /// Nothing may be demanded of these registers.
    #[inline]
    pub(super) fn lose_registers(&self, registers: RegSet, why: &str) -> Result<(), String> {
        match (self.now.wanted & registers).first() {
            Some(reg) => lost(Spot::Reg(reg), self.now.registers[reg.index()], why),
            None => Ok(()),
        }
    }

    /// The same, for one map of memory.
    pub(super) fn lose(&self, map: usize, why: &str) -> Result<(), String> {
        if self.now.memory[map] == Trie::EMPTY {
            return Ok(());
        }
        let (cell, value) =
            self.tries.first_beyond(self.now.memory[map], Trie::EMPTY).expect("it is not empty");
        lost(self.spot_at(map, cell), value, why)
    }
}
