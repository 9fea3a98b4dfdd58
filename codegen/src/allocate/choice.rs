//! Which register a value gets, and which value gives one up. Any answer here makes correct code.

use springtail_ir::Value;

use super::registers::Held;
use super::{Birth, Move, Step, Walk};
use crate::select::Location;
use crate::{Reg, RegSet};

/// How far a chain of values that would share a register is followed.
const LIKE_STEPS: usize = 4;
/// A value wants a preserved register if it crosses this many calls for each run of the block at hand.
const WORTH_KEEPING: f32 = 0.25;
/// Saving one more preserved register in the prologue pays if it spares this many reloads a call.
const WORTH_SAVING: f32 = 0.3;

/// What a value would like.
#[derive(Clone, Copy, Default)]
pub(super) struct Taste {
    pub reg: Option<Reg>,
    /// How many calls it could spend in a preserved register, for each call of the function.
    pub calls_crossed: f32,
}

impl Walk<'_> {
    #[inline]
    pub(super) fn taste(&self, value: Value) -> Taste {
        let info = self.selection.value(value);
        if info.is_constant {
            return Taste::default();
        }
        let (mut favourite, mut wish, mut calls_crossed) = (None, None, 0.0);
        let mut link = value;
        for _ in 0..LIKE_STEPS {
            let forecast = self.liveness.forecast(link);
            calls_crossed += forecast.calls_crossed;
            wish = wish.or(forecast.wish);
            favourite = self.state.favourites[link.index()];
            link = forecast.like;
            if favourite.is_some() || link == Value::NONE {
                break;
            }
        }
        Taste { reg: favourite.or(wish), calls_crossed: if info.is_root { 0.0 } else { calls_crossed } }
    }

    /// The preserved registers that are worth using for a value that crosses this many calls.
    pub(super) fn refuges(&self, calls_crossed: f32) -> RegSet {
        if calls_crossed >= WORTH_SAVING { self.preserved } else { self.preserved & self.state.touched }
    }

    pub(super) fn wants_refuge(&self, taste: Taste) -> bool {
        taste.calls_crossed > WORTH_KEEPING * self.frequency
    }

    /// The best of the `free` registers. `tied` ones save a move.
    #[inline]
    pub(super) fn best_free(&self, free: RegSet, taste: Taste, tied: RegSet) -> Option<Reg> {
        let liked = taste.reg.map_or(RegSet::EMPTY, RegSet::from);
        let pick = |set: RegSet| {
            let unclaimed = set - self.spoken_for;
            let paid_for = unclaimed - (self.preserved - self.state.touched);
            let orders =
                [set & liked, set & tied, unclaimed - self.preserved, paid_for, set - self.preserved];
            orders.into_iter().chain([set & self.state.touched, set]).find_map(RegSet::first)
        };
        if self.wants_refuge(taste)
            && let Some(reg) = pick(free & self.refuges(taste.calls_crossed))
        {
            return Some(reg);
        }
        // A cold block spills rather than make every call of the function save another register.
        let is_cold = self.cfg.block(self.block).is_cold;
        pick(if is_cold { free - (self.preserved - self.state.touched) } else { free })
    }

    /// Empties one of the `allowed` registers and gives it. What it held may go to a free register that is
    /// not `busy`.
    #[inline]
    pub(super) fn take(&mut self, allowed: RegSet, busy: RegSet, taste: Taste, tied: RegSet) -> Reg {
        let choices = if (allowed & self.pool).is_empty() { allowed } else { allowed & self.pool };
        let registers = &self.state.registers;
        let reg = self.best_free(choices - registers.occupied(), taste, tied).or_else(|| {
            let victim = (choices & registers.occupied()).iter().max_by_key(|&reg| registers.next(reg));
            victim.or(choices.first())
        });
        let reg = reg.expect("a node asks for no more registers than its target has");
        if registers.occupied().contains(reg) {
            self.displace(reg, busy);
        }
        self.state.touched |= reg;
        reg
    }

    /// Moves the value in `reg` to a free register that is not `busy`, or else evicts it.
    pub(super) fn displace(&mut self, reg: Reg, busy: RegSet) {
        let registers = &self.state.registers;
        let (held, next) = (registers.get(reg), registers.next(reg));
        let free = (self.pool & reg.class().registers()) - registers.occupied() - busy;
        let is_constant = self.selection.value(held.value).is_constant;
        let Some(to) = self.best_free(free, self.taste(held.value), RegSet::EMPTY).filter(|_| !is_constant)
        else {
            return self.evict(reg);
        };
        let step: Move = registers.move_of(held.value, Location::Reg(to));
        self.state.steps.push(Step::Move(step));
        self.state.registers.release(reg);
        self.state.registers.assign(Held { reg: to, ..held }, next);
        self.state.touched |= to;
    }

    pub(super) fn evict(&mut self, reg: Reg) {
        let held = self.state.registers.release(reg);
        if held.is_dirty {
            self.propose_spill(held.value, reg);
        }
    }

    /// Notes that `value` is defined in `reg` before the next step. The other arguments of its parameter
    /// will try to follow it there.
    #[inline]
    pub(super) fn note_birth(&mut self, value: Value, reg: Reg) {
        self.state.births.push(Birth { step: self.state.steps.len() as u32, value, reg });
        if let Some(like) = self.liveness.forecast(value).like.present() {
            self.state.favourites[like.index()].get_or_insert(reg);
        }
    }
}
