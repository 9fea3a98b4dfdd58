//! Liveness, and the forecasts that steer the allocator.
//!
//! Needs a selection. Guarantees that a value which may still be read counts as live, and marks each operand
//! with its value's next use, or as its last.
//!
//! Within a block the next use is a position. Beyond it, the distance to the nearest use would mislead: in
//! an interpreter's loop, some case of the switch is about to use every value. So a value's [`Outlook`] is
//! instead the chance that it is used soon.
//!
//! There are two ways to find this out. `exact.rs` follows the edges. `coarse.rs` takes a fraction of the time
//! and keeps some dead values alive, so it serves only `-O0`, and only where nothing depends on the difference.
//!
//! Values that are carried far and seldom used would be in memory anyway. Such a *resident* is live into no
//! block: it is stored where it is defined, and each block that uses it loads it afresh. A `ref` is never one,
//! since roots must be exact.

mod coarse;
mod exact;
mod residency;
mod sets;

use std::ops::Range;

use springtail_ir::{Block, Function, Value};

use crate::cfg::Cfg;
use crate::select::{NextUse, Selection, widen};
use crate::{Reg, refill};

/// The most that a function's live roots may come to, summed over its blocks or over its safepoints. Nothing
/// else costs more than in proportion to the function's size.
pub const MAX_LIVE_ROOTS: usize = 1 << 25;

/// The error for passing that at these `places`.
pub fn too_many_roots(places: &str) -> String {
    format!("the live roots, summed over the {places}, pass the limit of {MAX_LIVE_ROOTS}")
}

/// What lies ahead of a value at the start of a block.
#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    pub next: NextUse,
    /// The chance that it is used soon.
    pub soon: f32,
    /// The chance that it is used soon, with no call before the use.
    pub before_call: f32,
}

impl Outlook {
    const DEAD: Outlook = Outlook { next: NextUse::NEVER, soon: 0.0, before_call: 0.0 };
}

#[derive(Clone, Copy, Debug)]
pub struct LiveIn {
    pub value: Value,
    pub outlook: Outlook,
    /// At a loop's header: whether the loop uses the value.
    pub is_used_in_loop: bool,
}

/// What is known of a value over the whole function.
#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    /// How many calls it lives across, for each call of the function.
    pub calls_crossed: f32,
    /// A value whose register it would best share: a parameter that it goes to, or a result tied to it.
    pub like: Value,
    /// A register that some node wants it in.
    pub wish: Option<Reg>,
    /// Whether it is in no live set, and lives in its slot instead.
    pub is_resident: bool,
}

impl Forecast {
    const NONE: Forecast = Forecast { calls_crossed: 0.0, like: Value::NONE, wish: None, is_resident: false };
}

/// The load on a loop, with the loops inside it.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoopLoad {
    /// How many calls it makes, for each call of the function.
    pub calls: f32,
    /// The most values of each class that are live at once, outside cold blocks.
    pub pressure: [u32; 2],
}

/// What the allocator is told.
#[derive(Debug, Default)]
struct Findings {
    live_ins: Vec<LiveIn>,
    /// Each block's part of `live_ins`.
    live_ranges: Vec<Range<u32>>,
    forecasts: Vec<Forecast>,
    /// The outlook of each block parameter and, if liveness is coarse, of each value that leaves its block.
    outlooks: Vec<Outlook>,
    loops: Vec<LoopLoad>,
    residents: Vec<(Value, u32)>,
}

#[derive(Debug, Default)]
pub struct Liveness {
    found: Findings,
    is_coarse: bool,
    coarse: coarse::Coarse,
    exact: exact::Exact,
}

impl Liveness {
    /// Fails if too many roots are live in too many blocks.
    pub fn compute(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        selection: &mut Selection,
        is_stressed: bool,
    ) -> Result<(), String> {
        let (found, values) = (&mut self.found, selection.values.len());
        refill(&mut found.forecasts, values, Forecast::NONE);
        // Each parameter's outlook is written before anything reads it, but for the entry block's.
        found.outlooks.resize(found.outlooks.len().max(values), Outlook::DEAD);
        found.outlooks[function.params(Block::ENTRY).range()].fill(Outlook::DEAD);
        refill(&mut found.loops, function.blocks().len(), LoopLoad::default());
        refill(&mut found.live_ranges, function.blocks().len(), 0..0);
        found.live_ins.clear();
        found.residents.clear();
        self.is_coarse = !selection.needs_exact_liveness;
        if self.is_coarse {
            self.coarse.compute(function, cfg, selection, found);
            Ok(())
        } else {
            self.exact.compute(function, cfg, selection, found, is_stressed)
        }
    }

    /// The values live on entering `block`, apart from its parameters, in rising order. Coarse liveness lists
    /// them only for a loop's header, and only those that the loop uses.
    #[inline]
    pub fn live_in(&self, block: Block) -> &[LiveIn] {
        &self.found.live_ins[widen(&self.found.live_ranges[block.index()])]
    }

    /// What is live on entering `block`, to ask value by value.
    #[inline]
    pub fn entrance(&self, selection: &Selection, block: Block) -> Entrance<'_> {
        if self.is_coarse {
            let position = 2 * selection.nodes_of(block).start as u32;
            Entrance::Coarse { lives: self.coarse.lives(), outlooks: &self.found.outlooks, position }
        } else {
            Entrance::Exact(self.live_in(block))
        }
    }

    /// If liveness is coarse, the life of each value.
    pub fn lives(&self) -> Option<&[coarse::Life]> {
        self.is_coarse.then(|| self.coarse.lives())
    }

    /// The parameters of `block` that are used. The entry block's are defined by its first node instead.
    #[inline]
    pub fn params(&self, function: &Function, block: Block) -> impl Iterator<Item = LiveIn> {
        let params = function.params(block).iter();
        params
            .map(|value| LiveIn { value, outlook: self.param(value), is_used_in_loop: true })
            .filter(|param| param.outlook.next != NextUse::NEVER)
    }

    /// The outlook of a block's parameter.
    #[inline]
    pub fn param(&self, param: Value) -> Outlook {
        self.found.outlooks[param.index()]
    }

    #[inline]
    pub fn forecast(&self, value: Value) -> &Forecast {
        &self.found.forecasts[value.index()]
    }

    /// The values that must be stored at their definitions, each with the greatest rank of a block that uses it.
    pub fn residents(&self) -> &[(Value, u32)] {
        &self.found.residents
    }

    #[inline]
    pub fn load(&self, header: Block) -> LoopLoad {
        self.found.loops[header.index()]
    }
}

/// The start of a block.
#[derive(Clone, Copy)]
pub enum Entrance<'a> {
    Exact(&'a [LiveIn]),
    Coarse { lives: &'a [coarse::Life], outlooks: &'a [Outlook], position: u32 },
}

impl<'a> Entrance<'a> {
    /// The outlook of `value`, if it is live and no parameter of the block.
    #[inline]
    pub fn outlook(self, value: Value) -> Option<&'a Outlook> {
        match self {
            Entrance::Exact(live_in) => {
                live_in.binary_search_by_key(&value, |live| live.value).ok().map(|at| &live_in[at].outlook)
            }
            Entrance::Coarse { lives, outlooks, position } => {
                lives[value.index()].spans(position).then(|| &outlooks[value.index()])
            }
        }
    }
}
