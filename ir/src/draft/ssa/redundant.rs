//! Removes the tentative parameters that receive only one value, and those that this makes redundant in turn.

use super::{Def, Merge, Scratch};
use crate::Value;
use crate::draft::{Draft, Place};

impl Scratch {
    /// Follows replacements, and shortens the way for next time.
    #[inline]
    pub(super) fn find(&mut self, start: Def) -> Def {
        let mut def = start;
        while let Def::Merge(index) = def
            && let Some(replacement) = self.merges[index as usize].replacement
        {
            def = replacement;
        }
        let mut step = start;
        while let Def::Merge(index) = step
            && step != def
        {
            step = self.merges[index as usize].replacement.replace(def).unwrap_or(def);
        }
        def
    }

    pub(super) fn remove_redundant_merges(&mut self, draft: &Draft) {
        self.links.clear();
        // The last merge found is the earliest in the graph, and comes off the list first.
        self.worklist.extend(0..self.merges.len() as u32);
        while let Some(index) = self.worklist.pop() {
            if self.merges[index as usize].replacement.is_none()
                && let Some(only) = self.only_input(draft, index)
            {
                self.replace(index, only);
            }
        }
    }

    /// The one input of a merge other than itself, if it has no second. Otherwise the merge stays for as
    /// long as those two differ, so it watches them. What is once equal stays so, and is not read again.
    fn only_input(&mut self, draft: &Draft, index: u32) -> Option<Def> {
        let Merge { block, first_input, agreed, only, mut is_disputed, .. } = self.merges[index as usize];
        let itself = Def::Merge(index);
        let mut only = only.map(|def| self.find(def)).filter(|&def| def != itself);
        for agreed in agreed..self.predecessors.get(block.index()).len() {
            let def = match self.find(self.inputs[first_input + agreed]) {
                Def::Value(value) => Def::Value(draft.known_alias(value)),
                merge => merge,
            };
            let is_watched = std::mem::take(&mut is_disputed);
            if def == itself || Some(def) == only {
                continue;
            }
            if !is_watched && let Def::Merge(watched) = def {
                self.links.push((index, None));
                self.add_user(watched, self.links.len() as u32 - 1);
            }
            if only.is_some() {
                let merge = &mut self.merges[index as usize];
                (merge.agreed, merge.only, merge.is_disputed) = (agreed, only, true);
                return None;
            }
            only = Some(def);
        }
        only
    }

    fn add_user(&mut self, watched: u32, link: u32) {
        let users = &mut self.merges[watched as usize].users;
        self.links[link as usize].1 = users.first.replace(link);
        users.count += 1;
    }

    /// Replaces a merge, and wakes the merges that this may make redundant. If it gives way to another
    /// merge, those are that one and the merges that watch both. So only the shorter list need be woken as
    /// it joins the longer, without which deeply nested loops would take quadratic time.
    fn replace(&mut self, index: u32, def: Def) {
        let merge = &mut self.merges[index as usize];
        merge.replacement = Some(def);
        let mut woken = merge.users;
        if let Def::Merge(heir) = def {
            self.worklist.push(heir);
            let kept = &mut self.merges[heir as usize].users;
            if kept.count < woken.count {
                std::mem::swap(kept, &mut woken);
            }
        }
        while let Some(link) = woken.first {
            let (user, next) = self.links[link as usize];
            woken.first = next;
            self.worklist.push(user);
            if let Def::Merge(heir) = def {
                self.add_user(heir, link);
            }
        }
    }
}

impl Draft {
    /// What `value` stands for, if it is an alias that is resolved already. One step is enough to see
    /// through a copy of an earlier variable.
    #[inline]
    fn known_alias(&self, value: Value) -> Value {
        match self.places[value.index()] {
            Place::Alias => self.insts[value.index()].args[0].present().unwrap_or(value),
            _ => value,
        }
    }
}
