//! Checks that each safepoint lists exactly the live roots, and says which value each listed place must hold.
//!
//! A root is live from its definition to each node or edge that takes it. The edge to a handler leaves at the
//! end of its block, so what the handler uses is live all through that.

use std::collections::BTreeSet;

use springtail_abi::GuestState;
use springtail_ir::{Block, Groups, Slot, Value};

use super::trie::{Trie, Tries};
use super::{Fault, Spot, Subject, name, refute};
use crate::emit::Site;
use crate::select::{Location, NodeKind, Role};
use crate::{Reg, Safepoint};

/// What the frame table says of one safepoint.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// The root in each listed slot, and in each listed register.
    pub slots: Trie,
    pub registers: Vec<(Reg, Value)>,
    /// The same for the overflow area, in which it keeps every value that has just arrived.
    pub arguments: Trie,
    /// Which registers it keeps. On a native stack, all that the callee does.
    pub guest: Option<GuestState>,
}

/// The claims of the safepoints during each node, and just after it.
pub struct Claims {
    places: Vec<[u32; 2]>,
    claims: Vec<Claim>,
}

impl Claims {
    #[inline]
    pub fn get(&self, node: usize, is_after: bool) -> Option<&Claim> {
        self.claims.get(self.places[node][usize::from(is_after)] as usize)
    }
}

/// A listed word: whether it is a `stackptr`, and its offset, which is odd in the overflow area.
type Word = (bool, i32);

/// The backward scan of the blocks.
struct Scan<'a, Form> {
    subject: &'a Subject<'a, Form>,
    tries: &'a mut Tries,
    declared: Vec<Word>,
    live: BTreeSet<Value>,
    /// The latest safepoint with roots in slots only, and those, unless `live` has changed since.
    latest: Option<(&'a Safepoint, Trie)>,
}

impl<Form> Subject<'_, Form> {
    pub(super) fn check_roots(&self, tries: &mut Tries) -> Result<Claims, Fault> {
        let (function, selection) = (self.context.function, self.selection);
        let (places, mut claims) = (self.find_sites()?, vec![Claim::default(); self.sites.len()]);
        if self.sites.is_empty() {
            return Ok(Claims { places, claims });
        }
        let is_root = |value: &Value| selection.value(*value).is_root;
        let live_ins = selection.values.iter().any(|value| value.is_root).then(|| self.live_ins());
        let mut scan =
            Scan { subject: self, tries, declared: self.declared(), live: BTreeSet::new(), latest: None };
        for &block in &self.context.cfg.order {
            let Some(first) = selection.nodes_of(block).find(|&node| places[node] != [u32::MAX; 2]) else {
                continue;
            };
            if let Some(live_ins) = &live_ins {
                (scan.live, scan.latest) = (BTreeSet::new(), None);
                for edge in function.successors(block).iter() {
                    scan.live.extend(live_ins.get(function.edge(edge).to.index()));
                    scan.live
                        .extend(selection.bindings(edge).iter().map(|binding| binding.1).filter(is_root));
                }
            }
            for node in (first..=self.terminator(block)).rev() {
                let operands = if live_ins.is_some() { self.operands(node) } else { &[] };
                let results =
                    operands.iter().filter(|it| it.role == Role::Def && scan.live.remove(&it.value));
                let results: Vec<Value> = results.map(|result| result.value).collect();
                scan.latest = scan.latest.filter(|_| results.is_empty());
                for site in places[node] {
                    if let Some(claim) = claims.get_mut(site as usize) {
                        *claim = scan.claim(site as usize, &results).map_err(|cause| (node, cause))?;
                    }
                }
                for input in operands.iter().filter(|it| it.is_read() && is_root(&it.value)) {
                    scan.latest = scan.latest.filter(|_| scan.live.contains(&input.value));
                    scan.live.insert(input.value);
                }
            }
        }
        Ok(Claims { places, claims })
    }

    /// For each node, the safepoints during it and just after it.
    fn find_sites(&self) -> Result<Vec<[u32; 2]>, Fault> {
        let selection = self.selection;
        let mut places = vec![[u32::MAX; 2]; selection.nodes.len()];
        let (mut calls, mut polls) =
            (vec![None; selection.calls.len()], vec![None; selection.poll_count as usize]);
        for (&(_, site, _), index) in self.sites.iter().zip(0..) {
            match site {
                Site::Call(call) => calls[call] = Some(index),
                Site::Poll(poll) => polls[poll] = Some(index),
                Site::Entry { node } | Site::AfterCall { node, .. } => places[node][1] = index,
                // Nothing moves during a throw.
                Site::Throw => {}
            }
        }
        for (index, node) in selection.nodes.iter().enumerate() {
            let site = match node.kind {
                NodeKind::Call(call) if selection.calls[call as usize].is_safepoint => calls[call as usize],
                NodeKind::Poll(poll) => polls[poll as usize],
                _ => continue,
            };
            places[index][0] =
                site.ok_or_else(|| (index, "it is a safepoint, but is not in the table".into()))?;
        }
        Ok(places)
    }

    /// The roots that are live on entering each block, found by walking back from each use.
    fn live_ins(&self) -> Groups<Value> {
        let (function, cfg, selection) = (self.context.function, self.context.cfg, self.selection);
        let mut uses: Vec<(Value, Block)> = Vec::new();
        for &block in &cfg.order {
            let inputs =
                selection.nodes_of(block).flat_map(|node| self.operands(node)).filter(|it| it.is_read());
            let args = function.successors(block).iter().flat_map(|edge| selection.bindings(edge));
            let values = inputs.map(|input| input.value).chain(args.map(|binding| binding.1));
            uses.extend(values.filter(|&value| selection.value(value).is_root).map(|value| (value, block)));
        }
        uses.sort_unstable();
        let (mut found, mut latest) = (Vec::new(), vec![Value::NONE; function.blocks().len()]);
        while let Some((value, block)) = uses.pop() {
            if block != selection.value(value).block && latest[block.index()] != value {
                latest[block.index()] = value;
                found.push((block.index(), value));
                uses.extend(cfg.sources(block).iter().map(|&source| (value, source)));
            }
        }
        let mut live_ins = Groups::default();
        live_ins.fill(latest.len(), found.iter().copied());
        live_ins
    }

    /// The words of the IR's slots that are always roots.
    fn declared(&self) -> Vec<Word> {
        let mut declared = Vec::new();
        for (index, slot) in self.context.function.slots().iter().enumerate() {
            let start = self.context.allocation.frame.slot_offset(Slot::new(index));
            let offset = |word: &u32| start + (word * self.machine.word.bytes()) as i32;
            declared.extend(slot.refs.iter().map(|word| (false, offset(word))));
            declared.extend(slot.stackptrs.iter().map(|word| (true, offset(word))));
        }
        declared
    }
}

impl<Form> Scan<'_, Form> {
    /// Checks a safepoint of the node at hand, whose `results` are the roots that it defines and that are live.
    fn claim(&mut self, index: usize, results: &[Value]) -> Result<Claim, String> {
        let (subject, selection) = (self.subject, self.subject.selection);
        let (site, safepoint) = (subject.sites[index].1, &subject.compiled.safepoints[index]);
        let mut claim = Claim { guest: safepoint.guest, ..Claim::default() };
        let state = safepoint.guest.unwrap_or_default();
        // What is said to be in each register, and the words that must be listed.
        let (mut held, mut wanted) = (Vec::new(), Vec::new());
        match site {
            Site::Poll(poll) => held.extend(subject.allocator.held_at_poll(poll)),
            Site::Entry { node } | Site::AfterCall { node, .. } => {
                for result in subject.operands(node).iter().filter(|operand| operand.role == Role::Def) {
                    let info = selection.value(result.value);
                    match result.location {
                        Location::Reg(reg) => held.push((reg, result.value)),
                        Location::Outgoing(offset) if offset + info.rep.bytes() <= state.overflow_bytes => {
                            self.tries.set(&mut claim.arguments, offset / 4, Some(result.value));
                            wanted.extend(info.is_root.then_some((info.is_stackptr, offset as i32 + 1)));
                        }
                        _ => refute!("the safepoint does not keep {}", subject.spot_of(result)?),
                    }
                }
            }
            Site::Call(_) | Site::Throw => {}
        }
        let arrived = if matches!(site, Site::Call(_)) { &[] } else { results };
        claim.registers = self.listed_registers(state, &held, arrived)?;

        let is_plain = wanted.is_empty() && !matches!(site, Site::Poll(_) | Site::Entry { .. });
        let shape = |it: &Safepoint| (it.roots.clone(), it.guest.map(|state| state.stackptr_count));
        match self.latest {
            Some((latest, slots)) if is_plain && shape(latest) == shape(safepoint) => claim.slots = slots,
            _ => {
                if !matches!(site, Site::Entry { .. }) {
                    wanted.extend(&self.declared);
                }
                claim.slots = self.listed_slots(safepoint, &claim.registers, wanted)?;
                self.latest = is_plain.then_some((safepoint, claim.slots));
            }
        }
        self.tries.share();
        Ok(claim)
    }

    /// The value in each register that is listed as a root.
    fn listed_registers(
        &self,
        state: GuestState,
        held: &[(Reg, Value)],
        arrived: &[Value],
    ) -> Result<Vec<(Reg, Value)>, String> {
        let (mut listed, mut mask) = (Vec::new(), state.ref_registers | state.stackptr_registers);
        while mask != 0 {
            let (reg, bit) = (Reg::int(mask.trailing_zeros() as u8), 1 << mask.trailing_zeros());
            mask -= bit;
            let kinds =
                [state.live_registers, state.ref_registers, state.stackptr_registers].map(|it| it & bit != 0);
            let is_right = |value: &Value| {
                let info = self.subject.selection.value(*value);
                let is_live = self.live.contains(value) || arrived.contains(value);
                // A slot's address is a constant, but a copy of it must move with the stack.
                (is_live || info.is_constant && info.is_stackptr)
                    && kinds == [true, !info.is_stackptr, info.is_stackptr]
            };
            match held.iter().find(|held| held.0 == reg).map(|held| held.1).filter(is_right) {
                Some(value) => listed.push((reg, value)),
                None => {
                    refute!("the safepoint lists {}, which holds no live root of that type", Spot::Reg(reg))
                }
            }
        }
        match arrived.iter().find(|&&value| !listed.iter().any(|listed| listed.1 == value)) {
            Some(&value) => refute!("the safepoint does not list {}, which is a live root", name(value)),
            None => Ok(listed),
        }
    }

    /// The value in each listed slot. Apart from those of live roots, just the `wanted` words must be listed.
    fn listed_slots(
        &mut self,
        safepoint: &Safepoint,
        registers: &[(Reg, Value)],
        mut wanted: Vec<Word>,
    ) -> Result<Trie, String> {
        let (subject, offsets) = (self.subject, self.subject.compiled.roots_of(safepoint));
        let refs = offsets.len().saturating_sub(safepoint.guest.map_or(0, |it| it.stackptr_count as usize));
        let mut listed: Vec<Word> =
            offsets.iter().enumerate().map(|(at, &offset)| (at >= refs, offset)).collect();
        listed.sort_unstable_by_key(|word| word.1);
        if let Some(pair) = listed.windows(2).find(|pair| pair[0].1 == pair[1].1) {
            refute!("the safepoint lists {} twice", Spot::Frame(pair[0].1));
        }
        if let Some(word) =
            listed.iter().find(|word| (word.1 & !1) % subject.machine.word.bytes() as i32 != 0)
        {
            refute!("the safepoint lists {}, which is not aligned", Spot::Frame(word.1));
        }
        listed.sort_unstable();
        let mut slots = Trie::EMPTY;
        for &value in &self.live {
            let word = subject.home(value).map(|home| (subject.selection.value(value).is_stackptr, home));
            match word.filter(|word| listed.binary_search(word).is_ok()) {
                Some(word) => {
                    wanted.push(word);
                    self.tries.set(&mut slots, subject.cell(word.1), Some(value));
                }
                None if registers.iter().any(|held| held.1 == value) => {}
                None => refute!("the safepoint does not list {}, which is a live root", name(value)),
            }
        }
        wanted.sort_unstable();
        if let Some(at) = (0..listed.len().max(wanted.len())).find(|&at| listed.get(at) != wanted.get(at)) {
            match (listed.get(at), wanted.get(at)) {
                (listed, Some(wanted)) if listed.is_none_or(|listed| wanted < listed) => {
                    refute!("the safepoint does not list the root at {}", wanted.1)
                }
                _ => refute!(
                    "the safepoint lists {}, which holds no live root of that type",
                    Spot::Frame(listed[at].1)
                ),
            }
        }
        Ok(slots)
    }
}
