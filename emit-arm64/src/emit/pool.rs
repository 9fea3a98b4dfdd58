//! The data after a function's instructions: its float literals, and then its jump tables.

use springtail_codegen::Label;

use super::{Code, Span};

/// How many of the latest literals are searched for one to share.
const SEARCHED: usize = 32;

#[derive(Debug, Default)]
pub struct Pool {
    literals: Vec<(Label, u64)>,
    /// The label of each table, and how many of `entries` it takes.
    tables: Vec<(Label, usize)>,
    entries: Vec<Label>,
}

impl Pool {
    /// Where these eight bytes will be.
    pub fn literal(&mut self, code: &mut Code, bits: u64) -> Label {
        if let Some(&(label, _)) = self.literals.iter().rev().take(SEARCHED).find(|it| it.1 == bits) {
            return label;
        }
        let label = code.label();
        self.literals.push((label, bits));
        label
    }

    /// Where a table will be that holds the distance from its start to each of `targets`.
    pub fn table(&mut self, code: &mut Code, targets: &[Label]) -> Label {
        let label = code.label();
        self.tables.push((label, targets.len()));
        self.entries.extend(targets);
        label
    }

    /// Appends it all, which leaves the pool empty for the next function.
    pub fn drain(&mut self, code: &mut Code) {
        for (label, bits) in self.literals.drain(..) {
            code.bind(label);
            code.extend(&bits.to_le_bytes());
        }
        let mut entries = self.entries.drain(..);
        for (table, length) in self.tables.drain(..) {
            code.bind(table);
            entries.by_ref().take(length).for_each(|target| code.anchored_span(Span::Entry, target, table));
        }
    }
}
