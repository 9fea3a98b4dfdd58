//! The ways to make a plan smaller.

use springtail_ir::CallConv;

use super::plan::{BlockPlan, Exit, FunctionPlan, Plan};

/// Enough bits of an id to tell one value from the others.
const MOST_FOCUS: usize = 14;

/// Offers each possible change in turn, and makes only the one that is wanted.
struct Changes {
    to_skip: Option<usize>,
}

impl Changes {
    /// Whether the caller should make its change, which is possible if `is_possible`.
    fn offer(&mut self, is_possible: bool) -> bool {
        let Some(to_skip) = self.to_skip.filter(|_| is_possible) else { return false };
        self.to_skip = to_skip.checked_sub(1);
        to_skip == 0
    }

    fn clear(&mut self, flag: &mut bool) {
        *flag &= !self.offer(*flag);
    }

    /// Offers to remove all the items, then each half, and so on down to each one.
    fn thin<T>(&mut self, items: &mut Vec<T>) {
        let mut size = items.len();
        while size > 0 {
            if let Some(start) = (0..items.len()).step_by(size).find(|_| self.offer(true)) {
                items.drain(start..items.len().min(start + size));
                return;
            }
            size /= 2;
        }
    }
}

impl Plan {
    /// Shrinks a plan for which `fails` holds until no single change keeps it so. Unlike quickcheck's own
    /// loop, it goes on from the last change that worked, which saves most of the runs.
    pub fn minimise(mut self, mut fails: impl FnMut(&Plan) -> bool) -> Plan {
        loop {
            let (before, mut index) = (self.clone(), 0);
            while let Some(simpler) = self.simpler(index) {
                if fails(&simpler) { self = simpler } else { index += 1 }
            }
            if self == before {
                return self;
            }
        }
    }

    /// The plan after the change with this index, if there are so many. The greatest changes come first.
    pub(super) fn simpler(&self, index: usize) -> Option<Plan> {
        let (mut plan, mut changes) = (self.clone(), Changes { to_skip: Some(index) });
        if let Some(function) = (1..plan.functions.len()).find(|_| changes.offer(true)) {
            plan.functions.remove(function);
        }
        for function in &mut plan.functions {
            function.simplify_graph(&mut changes);
            function.blocks.iter_mut().for_each(|block| changes.thin(&mut block.steps));
        }
        for function in &mut plan.functions {
            function.simplify_details(&mut changes);
            if !plan.guest.is_some_and(|guest| guest.has_bundled_heap) {
                changes.clear(&mut function.nogc);
            }
        }
        plan.result_lists.iter_mut().for_each(|list| changes.thin(list));
        changes.clear(&mut plan.may_end_early);
        if let Some(guest) = &mut plan.guest {
            changes.clear(&mut guest.counts_polls);
            guest.pinned_words -= u8::from(changes.offer(guest.pinned_words > 0));
        }
        let can_narrow = plan.focus.len() < MOST_FOCUS;
        plan.focus.extend([false, true].into_iter().find(|_| changes.offer(can_narrow)));
        changes.to_skip.is_none().then_some(plan)
    }
}

impl FunctionPlan {
    fn simplify_graph(&mut self, changes: &mut Changes) {
        for block in &mut self.blocks {
            if changes.offer(block.exit != Exit::Return) {
                (block.exit, block.targets) = (Exit::Return, Vec::new());
            }
            block.catch.take_if(|_| changes.offer(true));
            let count = block.targets.len();
            if let Some(target) = (0..count).find(|_| changes.offer(count > 1)) {
                block.targets.remove(target);
            }
            if changes.offer(block.exit == Exit::Switch && count <= 2) {
                block.exit = Exit::Branch;
            }
        }
        if let Some(index) = (1..self.blocks.len()).rev().find(|_| changes.offer(true)) {
            self.remove_block(index);
        }
        if let Some(index) = (1..self.blocks.len()).find(|_| changes.offer(true)) {
            let BlockPlan { steps, exit, targets, .. } = self.blocks[index].clone();
            let before = &mut self.blocks[index - 1];
            before.steps.extend(steps);
            (before.exit, before.targets) = (exit, targets);
            self.remove_block(index);
        }
    }

    /// The edges into the block go to the next one instead.
    fn remove_block(&mut self, index: usize) {
        self.blocks.remove(index);
        let count = self.blocks.len();
        for block in &mut self.blocks {
            block.targets.iter_mut().for_each(|target| *target -= usize::from(*target > index));
            block.targets.retain(|&target| target < count);
            block.catch =
                block.catch.map(|catch| catch - usize::from(catch > index)).filter(|&catch| catch < count);
            if block.targets.is_empty() && block.exit != Exit::TailCall {
                block.exit = Exit::Return;
            }
        }
    }

    fn simplify_details(&mut self, changes: &mut Changes) {
        changes.clear(&mut self.has_checksum);
        changes.clear(&mut self.has_positions);
        changes.thin(&mut self.slots);
        changes.thin(&mut self.variables);
        if !self.is_entry {
            changes.thin(&mut self.params);
        }
        for block in &mut self.blocks {
            changes.thin(&mut block.params);
            changes.clear(&mut block.cold);
            block.steps.iter_mut().for_each(|step| changes.clear(&mut step.is_mixed));
        }
        changes.clear(&mut self.preserve_all);
        changes.clear(&mut self.nopoll);
        if changes.offer(self.conv == CallConv::Tail) {
            self.conv = CallConv::C;
        }
    }
}
