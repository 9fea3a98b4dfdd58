//! Items grouped by a dense key.

use std::ops::Range;

/// Items grouped by a dense key, in two flat arrays that can be refilled without allocating.
#[derive(Clone, Debug)]
pub struct Groups<T> {
    starts: Vec<u32>,
    items: Vec<T>,
}

impl<T> Default for Groups<T> {
    fn default() -> Self {
        Groups { starts: Vec::new(), items: Vec::new() }
    }
}

impl<T: Copy> Groups<T> {
    /// Replaces the contents with `pairs` of a key below `keys` and an item. Each group keeps its order.
    pub fn fill(&mut self, keys: usize, pairs: impl Iterator<Item = (usize, T)> + Clone) {
        self.starts.clear();
        self.starts.resize(keys + 2, 0);
        let Some((_, filler)) = pairs.clone().next() else { return };
        // Counts sit two places up, so that each cursor below ends at the start of the next group.
        pairs.clone().for_each(|(key, _)| self.starts[key + 2] += 1);
        let mut total = 0;
        for start in &mut self.starts {
            total += *start;
            *start = total;
        }
        // Stale items need no clearing: those in use are all written below.
        self.items.resize(self.items.len().max(total as usize), filler);
        pairs.for_each(|(key, item)| {
            let cursor = &mut self.starts[key + 1];
            self.items[*cursor as usize] = item;
            *cursor += 1;
        });
    }

    /// Where the group of `key` lies among [`Groups::items`].
    #[inline]
    pub fn range(&self, key: usize) -> Range<usize> {
        self.starts[key] as usize..self.starts[key + 1] as usize
    }

    /// The group of `key`.
    #[inline]
    pub fn get(&self, key: usize) -> &[T] {
        &self.items[self.range(key)]
    }

    /// The group of `key`, to change.
    #[inline]
    pub fn get_mut(&mut self, key: usize) -> &mut [T] {
        let range = self.range(key);
        &mut self.items[range]
    }

    /// Every item, in the order of the keys.
    #[inline]
    pub fn items(&self) -> &[T] {
        &self.items[..self.starts.last().map_or(0, |&total| total as usize)]
    }
}
