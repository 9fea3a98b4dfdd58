//! Maps from the cells of memory to values, which share all that they have in common.
//!
//! A large function has thousands of blocks that each carry thousands of spilled values and touch a few. With
//! a tree for each map, a copy is free and a merge costs only as much as the two differ. No tree has more than
//! eight levels, which bounds the recursion here.

use springtail_ir::Value;

const BITS: u32 = 4;
const WIDTH: usize = 1 << BITS;

/// One map: the index of its root node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Trie(u32);

impl Trie {
    pub const EMPTY: Trie = Trie(0);
}

/// A cell for which two maps have different values.
pub struct Clash(pub u32, pub [Value; 2]);

/// The nodes of all the maps. An entry is 0 for nothing, and else a node or, in a leaf, one more than a value.
pub struct Tries {
    nodes: Vec<[u32; WIDTH]>,
    /// The nodes from here on belong to one map each, and can change in place.
    shared: u32,
    /// How far a cell is shifted to index a root.
    top: u32,
}

impl Tries {
    pub fn new(cells: u64) -> Tries {
        Tries { nodes: vec![[0; WIDTH]], shared: 1, top: cells.ilog2() / BITS * BITS }
    }

    /// Must come between a change to a map and the copying of it.
    pub fn share(&mut self) {
        self.shared = self.nodes.len() as u32;
    }

    #[inline]
    pub fn get(&self, trie: Trie, cell: u32) -> Option<Value> {
        let (mut entry, mut shift) = (trie.0, self.top + BITS);
        while entry != 0 && shift != 0 {
            shift -= BITS;
            entry = self.nodes[entry as usize][(cell >> shift) as usize % WIDTH];
        }
        if entry == 0 { None } else { Some(Value::new(entry as usize - 1)) }
    }

    pub fn set(&mut self, trie: &mut Trie, cell: u32, value: Option<Value>) {
        trie.0 = self.put(trie.0, self.top, cell, value.map_or(0, |value| value.index() as u32 + 1));
    }

    fn put(&mut self, node: u32, shift: u32, cell: u32, mut entry: u32) -> u32 {
        let (mut entries, position) = (self.nodes[node as usize], (cell >> shift) as usize % WIDTH);
        if shift != 0 {
            entry = self.put(entries[position], shift - BITS, cell, entry);
        }
        entries[position] = entry;
        if entry == 0 && entries == [0; WIDTH] {
            0
        } else if node < self.shared {
            self.add(entries)
        } else {
            self.nodes[node as usize] = entries;
            node
        }
    }

    fn add(&mut self, entries: [u32; WIDTH]) -> u32 {
        self.nodes.push(entries);
        self.nodes.len() as u32 - 1
    }

    /// All that either has. It is `first` itself if `second` adds nothing.
    #[inline]
    pub fn union(&mut self, first: Trie, second: Trie) -> Result<Trie, Clash> {
        let union = self.join(first.0, second.0, self.top + BITS, 0);
        self.share();
        union.map(Trie)
    }

    /// Joins two entries that stand for the cells from `cell` on, as many as `1 << span`.
    fn join(&mut self, first: u32, second: u32, span: u32, cell: u32) -> Result<u32, Clash> {
        if first == second || first == 0 || second == 0 {
            return Ok(first.max(second));
        }
        if span == 0 {
            return Err(Clash(cell, [first, second].map(|entry| Value::new(entry as usize - 1))));
        }
        let (own, other, span) = (self.nodes[first as usize], self.nodes[second as usize], span - BITS);
        let (mut entries, mut position) = (own, 0);
        while position < WIDTH {
            if other[position] != 0 && other[position] != own[position] {
                let cell = cell | (position as u32) << span;
                entries[position] = self.join(own[position], other[position], span, cell)?;
            }
            position += 1;
        }
        Ok(match entries {
            _ if entries == own => first,
            _ if entries == other => second,
            _ => self.add(entries),
        })
    }

    /// The first cell that `trie` has and `other` lacks, with its value. It is slow, and for reports.
    pub fn first_beyond(&self, trie: Trie, other: Trie) -> Option<(u32, Value)> {
        let mut pending = vec![(trie.0, self.top + BITS, 0)];
        while let Some((entry, span, cell)) = pending.pop() {
            if span != 0 {
                let entries = self.nodes[entry as usize].into_iter().enumerate().rev().filter(|it| it.1 != 0);
                let span = span - BITS;
                pending
                    .extend(entries.map(|(position, entry)| (entry, span, cell | (position as u32) << span)));
            } else if self.get(other, cell).is_none() {
                return Some((cell, Value::new(entry as usize - 1)));
            }
        }
        None
    }
}
