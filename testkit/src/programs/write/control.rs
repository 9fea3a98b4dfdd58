//! A function's blocks and the edges between them.

use springtail_ir::{
    Block, ConvertOp, Data, DataId, DataItem, Linkage, SlotData, SourcePos, Type, TypeSet, Value,
};

use super::{Known, Writer, types};
use crate::programs::plan::{Action, BlockPlan, Exit, Kind, Place};
use crate::random::{Random, mix};

/// For each block, the set of those that dominate it, as bits. An unreachable block has only the entry and
/// itself. After the blocks come their landings, which a block's own values do not reach.
fn dominators(blocks: &[BlockPlan]) -> Vec<u64> {
    let mut sets = vec![u64::MAX; 2 * blocks.len()];
    sets[0] = 1;
    for _ in 0..sets.len() {
        for (from, block) in blocks.iter().enumerate() {
            block.targets.iter().for_each(|&to| sets[to] &= sets[from] | 1 << to);
            if let Some(to) = block.catch.filter(|_| sets[from] != u64::MAX) {
                let landing = blocks.len() + to;
                sets[landing] &= sets[from] & !(1 << from) | 1 << landing;
                sets[to] &= sets[landing] | 1 << to;
            }
        }
    }
    sets.iter().enumerate().map(|(index, &set)| if set == u64::MAX { 1 | 1 << index } else { set }).collect()
}

impl Writer<'_> {
    pub(super) fn body(&mut self) {
        let plans = &self.function.blocks;
        let mut blocks = vec![Block::ENTRY];
        blocks.extend(plans[1..].iter().map(|plan| self.b.block(&types(&plan.params))));
        if self.random.chance(30) {
            // Blocks are laid out as they are first switched to, so this makes the order arbitrary.
            let mut order: Vec<_> = plans.iter().map(|plan| plan.seed).zip(&blocks).collect();
            order.sort();
            order.into_iter().for_each(|(_, &block)| self.b.switch_to(block));
        }
        if self.random.chance(50) {
            self.b.set_noinline();
        }

        if self.is_guest() && self.function.has_positions && self.random.chance(50) {
            let (file, line) = (self.b.module().file("source"), 1000 + self.index as u32);
            self.b.set_own_position(SourcePos { file, line, column: 0 });
        }
        if self.function.nopoll {
            self.b.set_nopoll();
        }
        let is_caught_at = |index| plans.iter().any(|plan| plan.catch == Some(index));
        let landings: Vec<_> =
            (0..plans.len()).map(|index| is_caught_at(index).then(|| self.new_handler())).collect();

        let dominators = dominators(plans);
        let mut defined: Vec<Vec<Known>> = vec![Vec::new(); dominators.len()];
        let mut written: Vec<usize> = Vec::new();
        // Each round writes the first block whose dominators are all written.
        while let Some(index) = (0..dominators.len()).find(|&index| {
            dominators[index] & !written.iter().map(|done| 1 << done).sum::<u64>() == 1 << index
        }) {
            let above = written.iter().filter(|&done| dominators[index] >> done & 1 == 1);
            self.scope = above.flat_map(|&done| defined[done].iter().copied()).collect();
            let first = self.scope.len();
            self.handler = plans.get(index).and_then(|plan| landings[plan.catch?]);
            match index.checked_sub(plans.len()) {
                None => self.block(index, &blocks),
                Some(to) => {
                    landings[to].into_iter().for_each(|landing| self.landing(landing, to, blocks[to]))
                }
            }
            defined[index] = self.scope.split_off(first);
            written.push(index);
        }
    }

    /// Writes the handler that goes on at `target`, which is the block with this index.
    fn landing(&mut self, landing: Block, index: usize, target: Block) {
        let (plan, first) = (&self.function.blocks[index], self.scope.len());
        (self.random, self.depth_left) =
            (Random(!plan.seed), usize::from(plan.steps.last().is_some_and(|step| step.is_mixed)));
        self.b.switch_to(landing);
        let checksum = self.b.i32(index as i32);
        self.catch(checksum);
        for (place, variable) in self.variables.clone() {
            let value = self.operand(place.kind);
            self.b.set(variable, value);
        }
        self.observe_scope(first, 95, 95);
        self.observe_scope(0, 20, 20);
        let has_fuel = self.use_fuel();
        self.leave_unless(has_fuel, Self::ret);
        let args = self.arguments(&plan.params);
        self.b.jump(target, &args);
    }

    fn block(&mut self, index: usize, blocks: &[Block]) {
        let (plan, block, first) = (&self.function.blocks[index], blocks[index], self.scope.len());
        self.b.switch_to(block);
        if let Some(handler) = self.handler {
            self.b.set_handler(block, handler);
        }
        if plan.cold {
            self.b.set_cold(block);
        }
        let places = if index == 0 { &self.function.params } else { &plan.params };
        for (&Place { id, kind }, value) in places.iter().zip(self.b.block_params(block).iter()) {
            self.scope.push(Known { value, id, kind, is_param: true });
        }
        if index == 0 {
            self.prologue();
        }
        plan.steps.iter().for_each(|&step| self.step(step));

        self.random = Random(plan.seed);
        self.depth_left = usize::from(plan.steps.last().is_some_and(|step| step.is_mixed));
        match plan.exit {
            Exit::Return => self.ret(),
            Exit::TailCall => self.tail_call(),
            Exit::Branch | Exit::Switch => {
                self.observe_scope(first, 70, 10);
                self.go_on(index, blocks);
            }
        }
    }

    /// Gives the function its fuel, slots and variables.
    fn prologue(&mut self) {
        let function = self.function;
        let goes_back =
            |(index, plan): (usize, &BlockPlan)| plan.targets.iter().any(|&target| target <= index);
        if function.blocks.iter().any(|plan| plan.catch.is_some()) {
            self.fuel_slot = Some(self.b.slot(SlotData::new(4)));
        }
        if function.blocks.iter().enumerate().any(goes_back) || self.fuel_slot.is_some() {
            self.rounds = self.random.between(2, 10);
            let fuel = self.b.i32(self.rounds as i32);
            self.set_fuel(fuel);
        }
        if self.index == 0 && self.has_bundled_heap() {
            self.apart(Self::make_globals);
        }
        for &seed in &function.slots {
            self.with_seed(
                seed,
                |w| if w.random.chance(35) { w.root_slot() } else { _ = w.plain_slot(true) },
            );
        }
        for &place in &function.variables {
            let variable = self.b.variable(place.kind.ty());
            self.with_seed(place.id, |w| {
                // Zero, which an unset variable holds, is no object and no pointer.
                if !matches!(place.kind, Kind::Number(_) | Kind::Reference) || w.random.chance(80) {
                    let value = w.operand(place.kind);
                    w.b.set(variable, value);
                }
            });
            self.variables.push((place, variable));
        }
    }

    /// Observes values from all over the function, which keeps them live until here.
    pub(super) fn observe_at_exit(&mut self) {
        let percent = Random(!self.function.seed).pick(&[0, 10, 30, 100]);
        self.observe_scope(0, 95, percent);
        for (Place { id, kind }, variable) in self.variables.clone() {
            if self.function.has_checksum && id % 100 < 60 + percent {
                let value = self.b.get(variable);
                self.observe(Known { value, id, kind, is_param: false });
            }
        }
    }

    pub(super) fn ret(&mut self) {
        let mut results = self.arguments(self.plan.results(self.index));
        self.observe_at_exit();
        if let Some(sum) = self.publish_checksum()
            && self.index == 0
        {
            results[0] = if self.is_guest() { self.b.convert(ConvertOp::Zext, Type::Word, sum) } else { sum };
        }
        self.b.ret(&results);
    }

    /// Ends a block of the plan that has targets.
    fn go_on(&mut self, index: usize, blocks: &[Block]) {
        let plans = &self.function.blocks;
        let plan = &plans[index];
        let backwards = plan.targets.iter().filter(|&&target| target <= index).count();
        let is_counted =
            self.random.chance(75) && (plan.exit, plan.targets.len(), backwards) == (Exit::Branch, 2, 1);
        self.apart(|w| {
            if backwards > 0 && !is_counted {
                let has_fuel = w.use_fuel();
                w.leave_unless(has_fuel, Self::ret);
            }
        });
        let seed = self.random.bits();
        let mut edges: Vec<(Block, Vec<Value>)> = Vec::new();
        for (position, &target) in plan.targets.iter().enumerate() {
            let seed = mix(seed, plans[target].seed ^ (position % 2) as u64);
            edges.push((blocks[target], self.with_seed(seed, |w| w.arguments(&plans[target].params))));
        }
        match (plan.exit, &edges[..]) {
            (Exit::Switch, _) => self.switch(&edges),
            (_, [(target, args)]) => self.b.jump(*target, args),
            (_, [first, second]) if is_counted => {
                let (back, out) = if plan.targets[0] <= index { (first, second) } else { (second, first) };
                let has_fuel = self.use_fuel();
                if self.random.chance(50) {
                    return self.b.branch(has_fuel, back.0, &back.1, out.0, &out.1);
                }
                let zero = self.b.i32(0);
                let is_done = self.b.eq(has_fuel, zero);
                self.b.branch(is_done, out.0, &out.1, back.0, &back.1);
            }
            (_, [first, second]) if seed.is_multiple_of(10) => {
                let guard = self.guard(seed.is_multiple_of(20));
                self.b.guard(guard, first.0, &first.1, second.0, &second.1);
            }
            _ => {
                let condition = self.condition();
                self.b.branch(condition, edges[0].0, &edges[0].1, edges[1].0, &edges[1].1);
            }
        }
    }

    /// A guard that stays as it starts.
    fn guard(&mut self, holds: bool) -> DataId {
        let name = if holds { "valid_guard" } else { "invalid_guard" };
        self.datum(name, || Data::writable([DataItem::Word((!holds).into())]));
        self.b.module().declare_guard(name, Linkage::Local).expect("it is always declared in this way")
    }

    fn use_fuel(&mut self) -> Value {
        let fuel = match self.fuel_slot.map(|slot| self.b.slot_address(slot)) {
            Some(address) => self.b.load(Type::I32, address),
            None => self.b.get(self.fuel),
        };
        let (one, zero) = (self.b.i32(1), self.b.i32(0));
        let rest = self.b.sub(fuel, one);
        self.set_fuel(rest);
        self.b.sgt(rest, zero)
    }

    fn set_fuel(&mut self, fuel: Value) {
        match self.fuel_slot.map(|slot| self.b.slot_address(slot)) {
            Some(address) => self.b.store(address, fuel),
            None => self.b.set(self.fuel, fuel),
        }
    }

    /// A switch with runs of cases, dense or sparse, at the edges of its type's range. The operand lands on
    /// or near them.
    fn switch(&mut self, edges: &[(Block, Vec<Value>)]) {
        let ty = self.some_type(TypeSet::INT);
        let fit = |number: i64| if ty == Type::I64 { number } else { (number as i32).into() };
        let (mut cases, mut runs) = (std::collections::BTreeMap::new(), Vec::new());
        for _ in 0..self.random.pick(&[1, 1, 1, 2, 3, 6]) {
            let (far, back) = (self.random.number(ty) as i64, self.random.below(4) as i64);
            let first = self.random.pick(&[0, 0, 1, -back, far, far.wrapping_sub(back)]);
            let (length, stride) =
                (self.random.pick(&[0, 1, 2, 4, 7, 14, 30]), self.random.pick(&[1, 1, 1, 2, 1000]));
            for step in 0..length {
                let (target, args) = &edges[self.random.below(edges.len())];
                if self.random.chance(88) {
                    cases.insert(fit(first.wrapping_add(step * stride)), (*target, &args[..]));
                }
            }
            runs.push((first, length, stride));
        }
        let (first, length, stride) = self.random.pick(&runs);
        let mut operand = self.number(ty);
        if self.random.chance(85) {
            // Sometimes the high half differs from a case's, and only it.
            let mask =
                ((length as u64 + 2).next_power_of_two() - 1) as i64 | self.random.pick(&[0, 0, 0, 1 << 32]);
            let start = fit(first.wrapping_sub(stride));
            let [mask, factor, start] = [mask, stride, start].map(|number| self.integer(ty, number));
            operand = self.b.and(operand, mask);
            if stride != 1 {
                operand = self.b.mul(operand, factor);
            }
            operand = self.b.add(operand, start);
        }
        if self.random.chance(30) {
            self.define_number(operand);
        }
        self.b.switch(operand, (edges[0].0, &edges[0].1), cases);
    }

    /// Writes into a block to the side, whose values later steps cannot use.
    fn aside(&mut self, block: Block, write: impl FnOnce(&mut Self)) {
        let known = self.scope.len();
        self.b.switch_to(block);
        self.apart(write);
        self.scope.truncate(known);
    }

    /// Goes on if `condition` holds, and otherwise to a block that `leave` ends.
    pub(super) fn leave_unless(&mut self, condition: Value, leave: impl FnOnce(&mut Self)) {
        let (next, out) = (self.new_block(&[]), self.new_block(&[]));
        if self.random.chance(50) {
            self.b.set_cold(out);
        }
        self.b.branch(condition, next, &[], out, &[]);
        self.aside(out, leave);
        self.b.switch_to(next);
    }

    /// Writes two arms that meet again, and gives the values that they both make.
    pub(super) fn either(
        &mut self,
        condition: Value,
        types: &[Type],
        then: impl FnOnce(&mut Self) -> Vec<Value>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let (first, second, join) = (self.new_block(&[]), self.new_block(&[]), self.new_block(types));
        self.b.branch(condition, first, &[], second, &[]);
        self.arm(first, join, then);
        self.arm(second, join, otherwise);
        self.b.switch_to(join);
        self.b.block_params(join).to_vec()
    }

    pub(super) fn arm(&mut self, block: Block, join: Block, write: impl FnOnce(&mut Self) -> Vec<Value>) {
        self.aside(block, |w| {
            let values = write(w);
            w.b.jump(join, &values);
        });
    }

    pub(super) fn diamond(&mut self) {
        let condition = self.condition();
        self.branch_on(condition);
    }

    /// A fast path and a slow one, as a front end writes for a tag test or an overflow.
    pub(super) fn branch_on(&mut self, condition: Value) {
        let count = self.random.between(1, 3);
        let places: Vec<_> =
            (0..count).map(|_| Place { id: self.random.bits(), kind: self.some_kind() }).collect();
        // These are chosen first, so that nothing need come between the condition and the branch.
        let mut direct: Vec<_> =
            places.iter().filter_map(|place| self.choose(|known| known.kind == place.kind)).collect();
        let itself = Known {
            value: condition,
            id: self.random.bits(),
            kind: Kind::Number(Type::I32),
            is_param: false,
        };
        direct.extend(self.random.chance(20).then_some(itself));
        let places: Vec<_> = direct.iter().map(|known| Place { id: !known.id, kind: known.kind }).collect();
        let direct: Vec<_> = direct.iter().map(|known| known.value).collect();

        let (slow, join) = (self.new_block(&[]), self.new_block(&types(&places)));
        if self.random.chance(50) {
            self.b.set_cold(slow);
        }
        if self.random.chance(50) {
            self.b.branch(condition, slow, &[], join, &direct);
        } else {
            self.b.branch(condition, join, &direct, slow, &[]);
        }
        self.arm(slow, join, |w| {
            use Action::*;
            w.nested(90, &[Collect, Collect, Import, Call, Binary, Divide, Set, Store, Reference]);
            w.observe_any();
            w.arguments(&places)
        });
        self.b.switch_to(join);
        for (place, value) in places.iter().zip(self.b.block_params(join).iter()) {
            self.define(place.kind, value);
        }
    }
}
