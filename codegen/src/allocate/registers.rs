//! What the registers hold, and which `ref`s are live, at one point of the walk.

use springtail_ir::Value;

use super::Move;
use crate::select::{Location, NextUse};
use crate::{Reg, RegSet, refill};

/// A value in a register.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub reg: Reg,
    pub value: Value,
    /// The value's slot may not hold it.
    pub is_dirty: bool,
}

impl Held {
    #[inline]
    pub(super) fn move_to(self, to: Location) -> Move {
        Move { value: self.value, from: Location::Reg(self.reg), to, is_clean: !self.is_dirty }
    }
}

#[derive(Debug)]
pub struct Registers {
    occupied: RegSet,
    dirty: RegSet,
    values: [Value; Reg::COUNT],
    next: [NextUse; Reg::COUNT],
    by_value: Vec<Option<Reg>>,
}

impl Default for Registers {
    fn default() -> Self {
        Registers {
            occupied: RegSet::EMPTY,
            dirty: RegSet::EMPTY,
            values: [Value::NONE; Reg::COUNT],
            next: [NextUse::NEVER; Reg::COUNT],
            by_value: Vec::new(),
        }
    }
}

impl Registers {
    pub fn reset(&mut self, values: usize) {
        self.release_all();
        self.by_value.resize(self.by_value.len().max(values), None);
    }

    #[inline]
    pub fn occupied(&self) -> RegSet {
        self.occupied
    }

    #[inline]
    pub fn of(&self, value: Value) -> Option<Reg> {
        self.by_value[value.index()]
    }

    /// The register, if any, that holds what another state does, which makes it dirty if it is so there.
    #[inline]
    pub fn share(&mut self, other: Held) -> RegSet {
        let reg = self.of(other.value).map_or(RegSet::EMPTY, RegSet::from);
        self.dirty |= reg.when(other.is_dirty);
        reg
    }

    /// A move of `value` from where it is now.
    #[inline]
    pub(super) fn move_of(&self, value: Value, to: Location) -> Move {
        self.of(value).map_or(Move::from_home(value, to), |reg| self.get(reg).move_to(to))
    }

    /// What the occupied register `reg` holds.
    #[inline]
    pub fn get(&self, reg: Reg) -> Held {
        Held { reg, value: self.values[reg.index()], is_dirty: self.dirty.contains(reg) }
    }

    #[inline]
    pub fn held(&self) -> impl Iterator<Item = Held> {
        self.occupied.iter().map(|reg| self.get(reg))
    }

    #[inline]
    pub fn next(&self, reg: Reg) -> NextUse {
        self.next[reg.index()]
    }

    #[inline]
    pub fn set_next(&mut self, reg: Reg, next: NextUse) {
        self.next[reg.index()] = next;
    }

    /// Puts a value that is in no register into a free one.
    #[inline]
    pub fn assign(&mut self, held: Held, next: NextUse) {
        let Held { reg, value, is_dirty } = held;
        debug_assert!(!self.occupied.contains(reg) && self.of(value).is_none());
        self.occupied |= reg;
        self.dirty |= RegSet::from(reg).when(is_dirty);
        (self.values[reg.index()], self.next[reg.index()]) = (value, next);
        self.by_value[value.index()] = Some(reg);
    }

    /// Frees the occupied register `reg`, and says what it held.
    #[inline]
    pub fn release(&mut self, reg: Reg) -> Held {
        let held = self.get(reg);
        self.occupied -= reg;
        self.dirty -= reg;
        self.by_value[held.value.index()] = None;
        held
    }

    #[inline]
    pub fn release_all(&mut self) {
        self.occupied.iter().for_each(|reg| self.by_value[self.values[reg.index()].index()] = None);
        (self.occupied, self.dirty) = (RegSet::EMPTY, RegSet::EMPTY);
    }
}

/// The live `ref`s.
#[derive(Debug, Default)]
pub struct Roots {
    live: Vec<Value>,
    /// Where each live value is in `live`. Other entries are stale.
    places: Vec<u32>,
    /// Whether the set has changed since [`Roots::take_if_changed`].
    has_changed: bool,
}

impl Roots {
    pub fn reset(&mut self, values: usize) {
        refill(&mut self.places, values, 0);
        self.clear();
    }

    pub fn clear(&mut self) {
        self.live.clear();
        self.has_changed = true;
    }

    pub fn insert(&mut self, value: Value) {
        self.places[value.index()] = self.live.len() as u32;
        self.live.push(value);
        self.has_changed = true;
    }

    pub fn remove(&mut self, value: Value) {
        let place = self.places[value.index()];
        if self.live.get(place as usize) == Some(&value) {
            self.live.swap_remove(place as usize);
            if let Some(moved) = self.live.get(place as usize) {
                self.places[moved.index()] = place;
            }
            self.has_changed = true;
        }
    }

    pub fn live(&self) -> &[Value] {
        &self.live
    }

    pub fn take_if_changed(&mut self) -> Option<&[Value]> {
        std::mem::take(&mut self.has_changed).then_some(&self.live)
    }
}
