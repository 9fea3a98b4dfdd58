//! Turning definitions into code that runs: the step that finalising, lazy calls and recompiling share.
//!
//! All that is linked for life goes in one batch: data, sealed bodies and entries. Each body of an open function
//! goes in a batch of its own, so that it can be freed alone. Only when all are linked does any entry change.
//! A new entry leads nowhere until it is aimed, so those come before the old ones, which let other threads in.

use std::{mem, slice};

use springtail_codegen::CompiledFunction;

use super::image::{BatchId, Member};
use super::lazy::Lazy;
use super::{Jit, entry, guest};
use crate::ir::{CallConv, Declaration, FuncId, Symbol};
use crate::{Error, OptLevel};

/// What a JIT holds for a symbol.
#[derive(Default)]
pub(super) struct Record {
    /// What lies at its address: a datum, a sealed function, or an entry.
    pub home: Option<Member>,
    /// What the entry jumps to.
    pub body: Option<Member>,
    pub lazy: Lazy,
    /// What its definition names.
    pub uses: Vec<Symbol>,
    /// How many definitions and replaced bodies name it.
    pub users: u32,
    /// Whether a builder for it waits to be finalised.
    pub is_queued: bool,
}

impl Record {
    /// Whether a new definition can be finalised for it.
    pub fn accepts(&self, declaration: &Declaration) -> bool {
        !self.is_queued && (declaration.is_open || self.home.is_none() || !matches!(self.lazy, Lazy::No))
    }
}

type Functions = Vec<(FuncId, CompiledFunction)>;

/// The batches of one step, before anything leads to them.
#[derive(Default)]
struct Linked {
    lasting: Option<BatchId>,
    bodies: Vec<BatchId>,
}

impl Jit {
    /// Replaces the body of a finalised open function with its IR compiled at `level`. Calls that start after this
    /// returns run the new body, and those in progress finish in the old.
    pub fn recompile(&mut self, id: FuncId, level: OptLevel) -> Result<(), Error> {
        self.function_address(id)?;
        self.check_module()?;
        let cause = if !self.module.declaration(id).is_open {
            "is sealed"
        } else if self.module.is_pending(id.into()) {
            "has a new definition that is not finalised"
        } else if matches!(self.record(id.into()).lazy, Lazy::Builder(_) | Lazy::Building) {
            "has not been built yet"
        } else {
            return self.install(&[id.into()], &mut Vec::new(), level);
        };
        Err(Error::Lookup(format!("@{} {cause}, so it cannot be recompiled", self.module.name(id))))
    }

    pub(super) fn record(&mut self, symbol: Symbol) -> &mut Record {
        self.records.resize_with(self.records.len().max(symbol.index() + 1), Record::default);
        &mut self.records[symbol.index()]
    }

    /// Compiles and links `eager`, and takes `lazy` to be compiled later. A failure changes nothing.
    pub(super) fn install(
        &mut self,
        eager: &[Symbol],
        lazy: &mut Vec<(FuncId, Lazy)>,
        level: OptLevel,
    ) -> Result<(), Error> {
        let all: Vec<Symbol> = eager.iter().copied().chain(lazy.iter().map(|it| it.0.into())).collect();
        all.iter().try_for_each(|&symbol| guest::check_definition(&self.module, symbol))?;
        for (index, &symbol) in all.iter().enumerate() {
            self.module.set_lazy(symbol, index >= eager.len() && self.module.declaration(symbol).is_sealed());
        }
        let mut linked = Linked::default();
        if let Err(error) = self.link(eager, lazy, level, &mut linked) {
            self.image.roll_back(linked.lasting.into_iter().chain(linked.bodies), &mut self.bindings);
            for symbol in all {
                let is_lazy = !matches!(self.record(symbol).lazy, Lazy::No);
                self.module.set_lazy(symbol, is_lazy && self.module.declaration(symbol).is_sealed());
            }
            return Err(error);
        }
        self.bindings.commit();
        self.take_over(eager, mem::take(lazy), linked);
        Ok(())
    }

    fn link(
        &mut self,
        eager: &[Symbol],
        lazy: &[(FuncId, Lazy)],
        level: OptLevel,
        linked: &mut Linked,
    ) -> Result<(), Error> {
        let (mut lasting, mut bodies) = (Functions::new(), Functions::new());
        for (id, code) in self.compilers.at(level).compile(&self.module, eager)? {
            if !self.module.declaration(id).is_open {
                lasting.push((id, code));
                continue;
            }
            if self.record(id.into()).home.is_none() {
                let frame_kind = code.frame_kind;
                lasting.push((id, entry::before(CompiledFunction { frame_kind, ..Default::default() })));
            }
            bodies.push((id, code));
        }
        for &(id, _) in lazy {
            if self.record(id.into()).home.is_none() {
                lasting.push((id, self.lazy_stub(id)?));
            } else if self.module.declaration(id).is_open {
                bodies.push((id, self.lazy_stub(id)?));
            }
        }

        let Jit { module, compilers, bindings, image, records, .. } = self;
        compilers.linking(|| {
            let homes =
                lasting.iter().chain(&bodies).filter_map(|&(id, _)| records.get(Symbol::from(id).index()));
            homes
                .filter_map(|it| it.home.as_ref())
                .try_for_each(|home| image.prepare_to_aim(home.code.start))?;
            linked.lasting = image.link(module, eager, &lasting, bindings)?;
            for body in &bodies {
                linked.bodies.extend(image.link(module, &[], slice::from_ref(body), bindings)?);
            }
            Ok(())
        })
    }

    /// Records what has been linked, and makes the entries lead to it.
    fn take_over(&mut self, eager: &[Symbol], lazy: Vec<(FuncId, Lazy)>, linked: Linked) {
        let (mut at_new_entries, mut at_old_entries) = (Vec::new(), Vec::new());
        for batch in linked.lasting.into_iter().chain(linked.bodies) {
            for (code, id) in self.image.batches[&batch].functions.clone() {
                let (id, member) = (id.expect("nothing of it is freed"), Member { batch, code });
                match &mut self.record(id.into()).home {
                    Some(home) if Some(home.batch) == linked.lasting => at_new_entries.push((id, member)),
                    Some(_) => at_old_entries.push((id, member)),
                    none => *none = Some(member),
                }
            }
        }
        // An arm64 core may have fetched a new entry since it was published.
        let may_be_stale = cfg!(target_arch = "aarch64") && !at_new_entries.is_empty();
        at_new_entries.into_iter().for_each(|(id, body)| _ = self.set_body(id, body));
        if may_be_stale {
            synchronise_cores();
        }
        let mut is_replacing = false;
        for (id, body) in at_old_entries {
            is_replacing |= self.set_body(id, body);
        }
        for &symbol in eager.iter().filter(|_| linked.lasting.is_some()) {
            let datum = || Member { batch: linked.lasting.expect("it was tested"), code: 0..0 };
            self.record(symbol).home.get_or_insert_with(datum);
        }
        let states = lazy.into_iter().map(|(id, lazy)| (id.into(), lazy));
        for (symbol, lazy) in eager.iter().map(|&symbol| (symbol, Lazy::No)).chain(states) {
            let uses = self.module.uses(symbol);
            uses.iter().for_each(|&used| self.record(used).users += 1);
            let record = self.record(symbol);
            record.lazy = lazy;
            let unused = mem::replace(&mut record.uses, uses);
            self.forget_uses(unused);
        }
        if is_replacing {
            synchronise_cores();
        }
    }

    /// Makes a function's entry jump to `body`, and says whether that replaces a definition.
    fn set_body(&mut self, id: FuncId, body: Member) -> bool {
        let (symbol, start) = (id.into(), body.code.start);
        let is_open = self.module.declaration(id).is_open;
        let record = self.record(symbol);
        let entry = record.home.as_ref().expect("it has an entry").code.start;
        let old = record.body.replace(body).map(|old| (old, mem::take(&mut record.uses)));
        // SAFETY: the body is this function's, and published. A sealed function gets only one.
        unsafe {
            if let Err(error) = self.image.aim(entry, start) {
                panic!("an entry that was prepared could not be patched: {error}");
            }
            if !is_open {
                self.image.bypass_entry(symbol, start);
            }
        }
        let is_guest = self.module.function_signature(id).conv == CallConv::Guest;
        old.map(|(body, uses)| self.replaced.add(symbol, body, uses, is_guest)).is_some()
    }
}

/// Where the system can refuse this, it has already refused to publish the code.
fn synchronise_cores() {
    let _ = springtail_runtime::synchronise_cores();
}
