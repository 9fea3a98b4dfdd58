//! Freeing symbols, and the bodies that have been replaced.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::ops::Range;

use super::Jit;
use super::image::{BatchId, Member};
use super::install::Record;
use super::lazy::Lazy;
use crate::Error;
#[cfg(feature = "guest")]
use crate::guest::Stopped;
use crate::ir::{self, FuncId, Symbol};

/// A body that no new call reaches.
struct Old {
    body: Member,
    uses: Vec<Symbol>,
    #[cfg_attr(not(feature = "guest"), expect(dead_code))]
    is_guest: bool,
}

/// The replaced bodies that are not freed, by their function. Each is alone in its batch.
#[derive(Default)]
pub(super) struct Replaced(BTreeMap<Symbol, Vec<Old>>);

impl Replaced {
    pub fn add(&mut self, function: Symbol, body: Member, uses: Vec<Symbol>, is_guest: bool) {
        self.0.entry(function).or_default().push(Old { body, uses, is_guest });
    }
}

impl Jit {
    /// The function whose code holds the byte at `address`: its entry, its body or one that was replaced. For a
    /// return address, ask for the byte before.
    pub fn function_at(&self, address: usize) -> Option<FuncId> {
        self.image.function_at(address)
    }

    /// The instructions of a function's present body, if it has been compiled.
    pub fn code(&self, id: FuncId) -> Option<Range<usize>> {
        let record =
            self.records.get(Symbol::from(id).index()).filter(|record| matches!(record.lazy, Lazy::No))?;
        Some(record.body.as_ref().or(record.home.as_ref())?.code.clone()).filter(|code| !code.is_empty())
    }

    /// How many bodies have been replaced and not freed.
    pub fn replaced(&self) -> usize {
        self.replaced.0.values().map(Vec::len).sum()
    }

    /// Frees each replaced `guest` body that no stack of a stopped world holds, with its tables and unwind data, and
    /// gives their number.
    ///
    /// # Safety
    ///
    /// No process outside that world may be in those bodies.
    #[cfg(feature = "guest")]
    pub unsafe fn reclaim(&mut self, world: &Stopped) -> usize {
        let mut held = Held::default();
        if self.replaced.0.values().any(|bodies| bodies[0].is_guest) {
            world.visit_code(|address| held.add(self, address));
        }
        // SAFETY: each thread of the world is at a safepoint or outside guest code, so none is on its way into a body
        // or in one without a frame. The caller vouches for other worlds.
        unsafe { self.free_old(|old| old.is_guest && !held.batches.contains(&old.body.batch)) }
    }

    /// Frees each replaced body, of any convention, in which none of the `held` addresses lies, and gives their
    /// number. Those come from [`Frame::return_address`](crate::stack::Frame::return_address) and
    /// [`Process::visit_code`](crate::guest::Process::visit_code).
    ///
    /// # Safety
    ///
    /// No thread or process may be in any of the other bodies, or on its way there.
    pub unsafe fn free_replaced(&mut self, held: impl IntoIterator<Item = usize>) -> usize {
        let mut all = Held::default();
        // A call may be the last instruction of its function.
        held.into_iter()
            .flat_map(|address| [address.wrapping_sub(1), address])
            .for_each(|it| all.add(self, it));
        // SAFETY: the caller vouches for them.
        unsafe { self.free_old(|old| !all.batches.contains(&old.body.batch)) }
    }

    unsafe fn free_old(&mut self, is_dead: impl Fn(&Old) -> bool) -> usize {
        let mut dead = Vec::new();
        // A builder that finalises has replaced the stub that it returns to, and no walk sees a native stub.
        let building = self.building.map(Symbol::from);
        self.replaced.0.retain(|&function, bodies| {
            dead.extend(bodies.extract_if(.., |old| Some(function) != building && is_dead(old)));
            !bodies.is_empty()
        });
        let count = dead.len();
        // SAFETY: the caller vouches for them.
        dead.into_iter().for_each(|old| unsafe { self.free_members([old.body], old.uses) });
        count
    }

    /// Frees functions, data and imports: their code with any replaced bodies, their IR, their tables and their
    /// names. Later declarations get their ids. Symbols that were finalised together give their memory back when the
    /// last of them is freed.
    ///
    /// # Errors
    ///
    /// Nothing is freed if one is [in use](Error::InUse) by a symbol that stays, has a definition that is not
    /// finalised, is the policy's, or is the function whose builder asks.
    ///
    /// # Safety
    ///
    /// No thread or process may be in those functions, or use any of the addresses from now on.
    pub unsafe fn free(&mut self, symbols: &[Symbol]) -> Result<(), Error> {
        self.check_module()?;
        let symbols = BTreeSet::from_iter(symbols.iter().copied());
        self.check_unused(&symbols)?;
        for symbol in symbols {
            let record = self.record(symbol);
            let Record { home, body, uses, .. } =
                mem::replace(record, Record { users: record.users, ..Record::default() });
            let entry = self.bindings.forget(symbol, self.module.name(symbol));
            self.image.take_lazy_calls(symbol);
            // SAFETY: no definition that stays names the symbol, and the caller vouches for its address.
            unsafe {
                entry.into_iter().for_each(|entry| self.image.free_entry(entry));
                self.free_members(home.into_iter().chain(body), uses);
                for old in self.replaced.0.remove(&symbol).unwrap_or_default() {
                    self.free_members([old.body], old.uses);
                }
            }
            self.module.remove(symbol);
        }
        self.finalized = self.module.settled();
        Ok(())
    }

    fn check_unused(&self, symbols: &BTreeSet<Symbol>) -> Result<(), Error> {
        let module = &self.module;
        let in_use =
            |name, user| Error::InUse { name: module.name(name).into(), user: module.name(user).into() };
        let mut own_uses = HashMap::<Symbol, u32>::new();
        for &symbol in symbols {
            if !module.contains(symbol) {
                return Err(Error::Lookup(
                    "the symbol is freed already, or belongs to another module".into(),
                ));
            }
            let record = self.records.get(symbol.index());
            let refuse = |cause| Err(ir::Error::new(cause).in_symbol(module.name(symbol)).into());
            if module.is_policy_function(symbol) {
                return refuse("a policy's function cannot be freed");
            }
            if self.building.map(Symbol::from) == Some(symbol) {
                return refuse("its builder cannot free it, since it is being called");
            }
            if module.is_pending(symbol) || record.is_some_and(|record| record.is_queued) {
                return refuse("its definition must be finalised or discarded before it is freed");
            }
            self.uses(symbol).for_each(|used| *own_uses.entry(used).or_default() += 1);
        }
        for &symbol in symbols {
            let users = self.records.get(symbol.index()).map_or(0, |record| record.users);
            if users > own_uses.get(&symbol).copied().unwrap_or(0) {
                let is_user =
                    |&user: &Symbol| !symbols.contains(&user) && self.uses(user).any(|it| it == symbol);
                return Err(in_use(symbol, module.symbols().iter().find(is_user).expect("it was counted")));
            }
        }
        for &user in module.pending() {
            if let Some(used) = module.uses(user).into_iter().find(|used| symbols.contains(used)) {
                return Err(in_use(used, user));
            }
        }
        match (self.aside_uses.iter().find(|used| symbols.contains(used)), self.building) {
            (Some(&used), Some(user)) => Err(in_use(used, user.into())),
            _ => Ok(()),
        }
    }

    /// What a finalised symbol and its replaced bodies name.
    fn uses(&self, symbol: Symbol) -> impl Iterator<Item = Symbol> {
        let old = self.replaced.0.get(&symbol).into_iter().flatten().map(|old| &old.uses);
        self.records.get(symbol.index()).map(|record| &record.uses).into_iter().chain(old).flatten().copied()
    }

    unsafe fn free_members(&mut self, members: impl IntoIterator<Item = Member>, uses: Vec<Symbol>) {
        // SAFETY: the caller vouches for them.
        members.into_iter().for_each(|member| unsafe { self.image.free(member) });
        self.forget_uses(uses);
    }

    pub(super) fn forget_uses(&mut self, uses: Vec<Symbol>) {
        uses.into_iter().for_each(|used| self.record(used).users -= 1);
    }
}

/// The batches that some addresses lie in.
#[derive(Default)]
struct Held {
    batches: BTreeSet<BatchId>,
    /// Deep recursion makes long runs of addresses in one batch.
    last: Range<usize>,
}

impl Held {
    fn add(&mut self, jit: &Jit, address: usize) {
        if !self.last.contains(&address)
            && let Some((id, batch)) = jit.image.batch_at(address)
        {
            self.batches.insert(id);
            self.last = batch.pieces[0].clone();
        }
    }
}
