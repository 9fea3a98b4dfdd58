//! Memory that has been freed, to be used again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Free ranges of addresses. Neighbours in one chunk are merged.
#[derive(Debug, Default)]
pub(super) struct Gaps {
    ends: BTreeMap<usize, usize>,
    /// The size and start of each.
    by_size: BTreeSet<(usize, usize)>,
}

impl Gaps {
    /// Adds `gap`, which lies in `chunk`.
    pub fn add(&mut self, mut gap: Range<usize>, chunk: Range<usize>) {
        let below = self.ends.range(chunk.start..gap.start).next_back().map(|(&start, &end)| start..end);
        if let Some(below) = below.filter(|below| below.end == gap.start) {
            gap.start = below.start;
            self.remove(below);
        }
        if let Some(&end) = self.ends.get(&gap.end).filter(|_| gap.end < chunk.end) {
            self.remove(gap.end..end);
            gap.end = end;
        }
        self.insert(gap);
    }

    /// The start of the smallest gap that is sure to have room, rounded up to `align`. Every gap starts at a
    /// multiple of `grain`.
    pub fn find(&self, size: usize, align: usize, grain: usize) -> Option<usize> {
        let &(_, start) = self.by_size.range((size.checked_add(align.saturating_sub(grain))?, 0)..).next()?;
        Some(start.next_multiple_of(align))
    }

    /// Takes a part of one gap.
    pub fn take(&mut self, part: Range<usize>) {
        let (&start, &end) = self.ends.range(..=part.start).next_back().expect("the part was found");
        self.remove(start..end);
        self.insert(start..part.start);
        self.insert(part.end..end);
    }

    fn insert(&mut self, gap: Range<usize>) {
        if !gap.is_empty() {
            self.ends.insert(gap.start, gap.end);
            self.by_size.insert((gap.len(), gap.start));
        }
    }

    fn remove(&mut self, gap: Range<usize>) {
        self.ends.remove(&gap.start);
        self.by_size.remove(&(gap.len(), gap.start));
    }
}

#[cfg(test)]
mod tests {
    use super::Gaps;

    #[test]
    fn neighbours_merge_within_a_chunk_and_the_best_fit_is_taken() {
        let mut gaps = Gaps::default();
        [208..224, 240..256, 224..240, 16..32].into_iter().for_each(|gap| gaps.add(gap, 0..256));
        gaps.add(256..288, 256..512);
        assert_eq!(
            [16, 32, 48, 64].map(|size| gaps.find(size, 16, 16)),
            [Some(16), Some(256), Some(208), None]
        );
        assert_eq!(gaps.find(32, 32, 16), Some(224));
        gaps.take(224..240);
        assert_eq!(Vec::from_iter(gaps.ends), [(16, 32), (208, 224), (240, 256), (256, 288)]);
    }
}
