//! The definitions of a module, and which of them a JIT has yet to take.
//!
//! A definition is *pending* until a JIT *settles* it. Only then can an open function be defined again, and its
//! earlier body is kept until the new one settles too.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::sort::sort;
use crate::{Data, DataItem, FuncId, Function, Module, Symbol};

#[derive(Clone, Debug)]
pub(crate) enum Definition {
    Function(Box<Function>),
    Data(Box<Data>),
}

#[derive(Clone, Debug, Default)]
struct Slot {
    definition: Option<Definition>,
    /// Its index in `order`.
    place: u32,
    is_pending: bool,
}

/// The number by which a JIT knows its module, or 0. A copy has none, since it can go on to differ.
#[derive(Debug, Default)]
struct Claim(u64);

impl Clone for Claim {
    fn clone(&self) -> Claim {
        Claim::default()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Definitions {
    claim: Claim,
    slots: Vec<Slot>,
    order: Vec<Symbol>,
    pending: Vec<Symbol>,
    earlier: HashMap<Symbol, Definition>,
}

impl Definitions {
    #[inline]
    pub fn get(&self, symbol: Symbol) -> Option<&Definition> {
        self.slots.get(symbol.index())?.definition.as_ref()
    }

    pub fn define(&mut self, symbol: Symbol, definition: Definition) {
        self.slots.resize_with(self.slots.len().max(symbol.index() + 1), Slot::default);
        let slot = &mut self.slots[symbol.index()];
        if let Some(earlier) = slot.definition.replace(definition) {
            self.earlier.insert(symbol, earlier);
        } else {
            slot.place = self.order.len() as u32;
            self.order.push(symbol);
        }
        slot.is_pending = true;
        self.pending.push(symbol);
    }

    /// Undoes the definition of a symbol that has been taken out of `pending`.
    fn take_back(&mut self, symbol: Symbol) {
        let Some(earlier) = self.earlier.remove(&symbol) else { return self.remove(symbol) };
        let slot = &mut self.slots[symbol.index()];
        (slot.definition, slot.is_pending) = (Some(earlier), false);
    }

    /// The last in order takes its place.
    pub fn remove(&mut self, symbol: Symbol) {
        if self.get(symbol).is_some() {
            let place = std::mem::take(&mut self.slots[symbol.index()]).place;
            self.order.swap_remove(place as usize);
            if let Some(moved) = self.order.get(place as usize) {
                self.slots[moved.index()].place = place;
            }
        }
    }
}

impl Module {
    /// The symbols that are defined, in the order of definition until one is freed.
    #[doc(hidden)]
    pub fn defined(&self) -> &[Symbol] {
        &self.definitions.order
    }

    /// Whether `symbol` has a body or contents.
    pub fn is_defined(&self, symbol: impl Into<Symbol>) -> bool {
        self.definitions.get(symbol.into()).is_some()
    }

    /// The body of a function, if it is defined.
    #[doc(hidden)]
    pub fn function(&self, id: FuncId) -> Option<&Function> {
        match self.definitions.get(id.into())? {
            Definition::Function(body) => Some(body),
            Definition::Data(_) => None,
        }
    }

    /// The contents of a datum, if it is defined.
    #[doc(hidden)]
    pub fn data(&self, id: crate::DataId) -> Option<&Data> {
        match self.definitions.get(id.into())? {
            Definition::Data(data) => Some(data),
            Definition::Function(_) => None,
        }
    }

    /// The defined functions, in the order of [`Module::defined`].
    #[doc(hidden)]
    pub fn functions(&self) -> impl Iterator<Item = (FuncId, &Function)> {
        self.defined().iter().filter_map(|&symbol| Some((FuncId(symbol), self.function(FuncId(symbol))?)))
    }

    /// The other symbols that the definition of `symbol` names, in order and each once.
    #[doc(hidden)]
    pub fn uses(&self, symbol: Symbol) -> Vec<Symbol> {
        let in_data =
            |item: &DataItem| if let DataItem::Address(symbol, _) = *item { Some(symbol) } else { None };
        let mut uses: Vec<Symbol> = match self.definitions.get(symbol) {
            Some(Definition::Function(body)) => {
                body.insts().iter().filter_map(|inst| inst.op.symbol()).collect()
            }
            Some(Definition::Data(data)) => data.items.iter().filter_map(in_data).collect(),
            None => Vec::new(),
        };
        uses.retain(|&used| used != symbol && self.contains(used));
        sort(&mut uses);
        uses.dedup();
        uses
    }

    /// Takes back every definition after the first `count` of [`Module::defined`], but for the policy's
    /// functions. The symbols stay declared, and can be defined again.
    #[doc(hidden)]
    pub fn truncate_definitions(&mut self, count: usize) {
        for place in (count..self.defined().len()).rev() {
            let symbol = self.defined()[place];
            if !self.is_policy_function(symbol) {
                self.definitions.remove(symbol);
                self.definitions.earlier.remove(&symbol);
            }
        }
        let Definitions { slots, pending, .. } = &mut self.definitions;
        pending.retain(|symbol| slots[symbol.index()].is_pending);
    }
}

/// What a JIT needs of its module.
#[doc(hidden)]
impl Module {
    /// Gives the module a number that no other has had, by which a JIT can tell if it has been replaced.
    pub fn claim(&mut self) -> u64 {
        static LAST: AtomicU64 = AtomicU64::new(0);
        self.definitions.claim = Claim(LAST.fetch_add(1, Ordering::Relaxed) + 1);
        self.definitions.claim.0
    }

    pub fn has_claim(&self, claim: u64) -> bool {
        self.definitions.claim.0 == claim
    }

    /// The definitions that are not settled, oldest first.
    pub fn pending(&self) -> &[Symbol] {
        &self.definitions.pending
    }

    pub fn is_pending(&self, symbol: Symbol) -> bool {
        self.definitions.slots.get(symbol.index()).is_some_and(|slot| slot.is_pending)
    }

    /// How many symbols have a settled definition.
    pub fn settled(&self) -> usize {
        let Definitions { order, pending, earlier, .. } = &self.definitions;
        order.len() + earlier.len() - pending.len()
    }

    /// Settles all but the first `kept` pending definitions.
    pub fn settle(&mut self, kept: usize) {
        let Definitions { slots, pending, earlier, .. } = &mut self.definitions;
        for symbol in pending.drain(kept.min(pending.len())..) {
            slots[symbol.index()].is_pending = false;
            earlier.remove(&symbol);
        }
    }

    /// Takes those back instead, but for the policy's functions.
    pub fn discard(&mut self, kept: usize) {
        let discarded = self.definitions.pending.split_off(kept.min(self.pending().len()));
        for symbol in discarded.into_iter().rev() {
            if self.is_policy_function(symbol) {
                self.definitions.pending.push(symbol);
            } else {
                self.definitions.take_back(symbol);
            }
        }
    }

    /// Takes back one function's pending definition, if it has one.
    pub fn take_pending(&mut self, id: FuncId) -> Option<Function> {
        let body = self.function(id).filter(|_| self.is_pending(id.into()))?.clone();
        self.definitions.pending.retain(|&symbol| symbol != id.into());
        self.definitions.take_back(id.into());
        Some(body)
    }

    /// Makes every definition pending, for a new JIT.
    pub fn unsettle(&mut self) {
        let Definitions { claim, slots, order, pending, earlier } = &mut self.definitions;
        *claim = Claim::default();
        order.iter().for_each(|symbol| slots[symbol.index()].is_pending = true);
        pending.clone_from(order);
        earlier.clear();
        self.symbols().iter().for_each(|symbol| self.set_lazy(symbol, false));
    }
}
