//! Proves that every operand and every listed root holds its value, on every path.
//!
//! The proof runs backwards, and keeps a set of *demands*: that some place must hold some value. A use makes
//! one. A move hands a demand on its destination to its source, an edge hands that for a parameter to the
//! argument, and the value's definition meets it. It is refuted if anything else writes the place, if the place
//! is wanted for two values, or if it is left over at the entry. Moves that nothing depends on prove nothing and
//! do no harm.
//!
//! A safepoint may change every root, so it meets a demand for one only in a place that it lists. It demands in
//! turn that each of those holds the root beforehand.
//!
//! Sets only grow as loops bring more demands round, so the work ends.

mod places;
mod worklist;

use springtail_ir::{Block, CallConv, Edge, Value};

use super::roots::{Claim, Claims};
use super::trie::{Trie, Tries};
use super::{Fault, Spot, Subject, refute};
use crate::allocate::{Action, Origin};
use crate::select::{NodeKind, Role};
use crate::{Place, RegClass, RegSet, Rep};
use places::{ARGUMENTS, Demands, ROOTS, lost};
use worklist::Worklist;

struct Proof<'a, Form> {
    subject: &'a Subject<'a, Form>,
    tries: &'a mut Tries,
    claims: &'a Claims,
    /// Those at the start of each block, and at the point at hand.
    starts: Vec<Demands>,
    now: Demands,
    /// What the handler of the block at hand demands of the frame at each node, and whether `now` has all that.
    handler: [Trie; 3],
    has_handler_demands: bool,
    renamed: Vec<(Spot, Value)>,
}

impl<Form> Subject<'_, Form> {
    pub(super) fn check_demands(&self, tries: &mut Tries, claims: &Claims) -> Result<(), Fault> {
        let (cfg, starts) = (self.context.cfg, vec![Demands::NONE; self.context.function.blocks().len()]);
        let (now, handler, renamed) = (Demands::NONE, [Trie::EMPTY; 3], Vec::new());
        let mut proof =
            Proof { subject: self, tries, claims, starts, now, handler, has_handler_demands: false, renamed };
        let mut worklist = Worklist::new(cfg);
        while let Some(block) = worklist.pop() {
            if proof.block(block)? {
                cfg.sources(block).iter().for_each(|&source| worklist.push(source));
            }
        }
        proof.now = proof.starts[Block::ENTRY.index()];
        let entry = self.selection.nodes_of(Block::ENTRY).start;
        let causes = proof.lose_registers(RegSet::ALL, "nothing has put it there");
        let causes = (0..3).fold(causes, |cause, map| cause.and(proof.lose(map, "nothing has put it there")));
        causes.map_err(|cause| (entry, cause))
    }
}

impl<Form> Proof<'_, Form> {
    /// Works out the demands at the start of `block`, and says whether they have grown.
    fn block(&mut self, block: Block) -> Result<bool, Fault> {
        let context = self.subject.context;
        let mut at = self.subject.terminator(block);
        self.leave(block).map_err(|cause| (at, cause))?;
        let mut actions = context.allocation.of_block(block);
        while let [earlier @ .., action] = actions {
            if let Action::Node(node) = *action {
                at = node as usize;
            }
            self.action(action).map_err(|cause| (at, cause))?;
            actions = earlier;
        }
        if context.function.is_handler(block) {
            self.catch(block).map_err(|cause| (at, cause))?;
        }
        self.tries.share();
        let old = self.starts[block.index()];
        self.starts[block.index()] = self.now;
        let mut has_grown = old.wanted != self.now.wanted;
        for map in 0..3 {
            has_grown = has_grown
                || self.tries.union(old.memory[map], self.now.memory[map]).ok() != Some(old.memory[map]);
        }
        Ok(has_grown)
    }

    /// Gathers what the edges from `block` demand.
    fn leave(&mut self, block: Block) -> Result<(), String> {
        let function = self.subject.context.function;
        let mut earlier: Option<Demands> = None;
        self.now = Demands::NONE;
        for edge in function.exits(block).range() {
            self.edge(Edge::new(edge))?;
            if let Some(earlier) = &earlier {
                self.merge(earlier)?;
            }
            earlier = Some(self.now);
        }
        let handler = function.handler(block);
        self.handler = handler.map_or([Trie::EMPTY; 3], |handler| self.starts[handler.index()].memory);
        self.has_handler_demands = handler.is_none();
        Ok(())
    }

    fn edge(&mut self, edge: Edge) -> Result<(), String> {
        let (subject, context) = (self.subject, self.subject.context);
        self.now = self.starts[context.function.edge(edge).to.index()];
        // A demand for a parameter in another slot than its own stays as it is, and so reaches the entry.
        for &(param, arg) in subject.selection.bindings(edge) {
            let mut rest = self.now.wanted;
            while let Some(reg) = rest.first() {
                rest -= reg;
                if self.now.registers[reg.index()] == param {
                    self.now.wanted -= reg;
                    self.renamed.push((Spot::Reg(reg), arg));
                }
            }
            if let Some(home) = subject.home(param) {
                let (map, cell) = self.cell_for(Spot::Frame(home), param);
                if self.tries.get(self.now.memory[map], cell) == Some(param) {
                    self.tries.set(&mut self.now.memory[map], cell, None);
                    self.renamed.push((Spot::Frame(home), arg));
                }
            }
        }
        while let Some((spot, arg)) = self.renamed.pop() {
            self.demand(spot, arg)?;
        }
        let mut actions = context.allocation.of_edge(edge);
        while let [earlier @ .., action] = actions {
            self.action(action)?;
            actions = earlier;
        }
        Ok(())
    }

    /// A throw brings the handler's parameters, as a call would, and no other register.
    fn catch(&mut self, handler: Block) -> Result<(), String> {
        let Subject { machine, context, .. } = self.subject;
        let registers = machine.convention(CallConv::Guest).arguments[RegClass::Int as usize];
        for (param, &reg) in context.function.params(handler).iter().zip(registers) {
            self.define(Spot::Reg(reg), param)?;
        }
        self.lose_registers(RegSet::ALL, "a throw keeps no register")?;
        self.lose(ARGUMENTS, "a throw keeps no argument")
    }

    fn action(&mut self, action: &Action) -> Result<(), String> {
        match *action {
            Action::Node(node) => self.node(node as usize),
            Action::Move { rep, from, to } => self.copy(rep, from, self.subject.spot(to)),
            Action::Swap(first, second) => {
                let old = [first, second].map(|reg| self.overwrite(Spot::Reg(reg), Rep::I64));
                for (reg, value) in [second, first].into_iter().zip(old) {
                    value?.map_or(Ok(()), |value| self.demand(Spot::Reg(reg), value))?;
                }
                Ok(())
            }
        }
    }

    fn copy(&mut self, rep: Rep, from: Origin, to: Spot) -> Result<(), String> {
        let Subject { machine, selection, .. } = self.subject;
        let value = self.overwrite(to, rep)?;
        match (from, to) {
            (_, Spot::Reg(reg)) if value.is_none() && !selection.allocatable.contains(reg) => {
                if reg != machine.float_scratch {
                    refute!("a move overwrites {to}, which is not the allocator's");
                }
            }
            (Origin::Place(Place::Reg(_)), _) | (_, Spot::Reg(_)) => {}
            _ => self.lose_registers(machine.float_scratch.into(), "a move through memory destroys that")?,
        }
        let Some(value) = value else { return Ok(()) };
        match from {
            _ if selection.value(value).rep != rep => lost(to, value, "it is moved there as another type"),
            Origin::Place(from) => self.demand(self.subject.spot(from), value),
            Origin::Constant(constant) if constant == value => Ok(()),
            Origin::Constant(_) => lost(to, value, "another constant is put there"),
        }
    }

    fn node(&mut self, index: usize) -> Result<(), String> {
        let (subject, selection) = (self.subject, self.subject.selection);
        let (node, operands) = (&selection.nodes[index], subject.operands(index));
        if !std::mem::replace(&mut self.has_handler_demands, true) {
            self.merge(&Demands { memory: self.handler, ..Demands::NONE })?;
        }
        let may_stop = matches!(node.kind, NodeKind::Entry | NodeKind::Call(_) | NodeKind::Poll(_));
        if may_stop && let Some(claim) = self.claims.get(index, true) {
            self.safepoint(claim)?;
        }
        for operand in operands {
            match operand.role {
                Role::Def => self.define(subject.spot_of(operand)?, operand.value)?,
                Role::Temp => self.define(subject.spot_of(operand)?, Value::NONE)?,
                _ => {}
            }
        }
        self.lose_registers(
            subject.destroyed(node) | (RegSet::ALL - selection.allocatable),
            "this destroys it",
        )?;
        if may_stop {
            self.lose(ARGUMENTS, "this destroys it")?;
            self.claims.get(index, false).map_or(Ok(()), |claim| self.safepoint(claim))?;
        }
        for operand in operands {
            if operand.is_read() {
                self.demand(subject.spot_of(operand)?, operand.value)?;
            }
        }
        Ok(())
    }

    fn safepoint(&mut self, claim: &Claim) -> Result<(), String> {
        const UNLISTED: &str = "the safepoint does not list that as a root";
        let mut rest = self.now.wanted;
        while let Some(reg) = rest.first() {
            rest -= reg;
            let (value, class) = (self.now.registers[reg.index()], reg.class() as usize);
            let kept =
                claim.guest.map_or(!0, |state| [state.live_registers, state.live_float_registers][class]);
            if kept >> reg.number() & 1 == 0 {
                return lost(Spot::Reg(reg), value, "the safepoint does not keep that");
            }
            if self.may_move(value) && !claim.registers.iter().any(|listed| listed.0 == reg) {
                return lost(Spot::Reg(reg), value, UNLISTED);
            }
        }
        for &(reg, value) in &claim.registers {
            self.demand(Spot::Reg(reg), value)?;
        }
        for (map, listed) in [(ROOTS, claim.slots), (ARGUMENTS, claim.arguments)] {
            if self.union(map, listed, self.now.memory[map])? != listed {
                let (cell, value) =
                    self.tries.first_beyond(self.now.memory[map], listed).expect("it has more");
                return lost(self.spot_at(map, cell), value, UNLISTED);
            }
            self.now.memory[map] = listed;
        }
        Ok(())
    }
}
