//! Emits a switch: a binary search that ends in single comparisons and in jump tables.

use std::ops::Range;

use springtail_ir::Case;

use super::{CaseTest, Code, Emit, Label};
use crate::{Reg, Rep};

/// The fewest cases that are worth a table.
const FEWEST_IN_TABLE: usize = 4;
/// The most entries that a table has for each of its cases.
const SPARSEST: i128 = 4;
/// The most groups that are tried one after another.
const MOST_IN_TURN: usize = 3;

#[derive(Debug, Default)]
pub(super) struct Scratch {
    /// The cases that do not go the default way.
    cases: Vec<(i64, Label)>,
    /// Runs of `cases`: a single one, or enough for a table.
    groups: Vec<Range<usize>>,
    table: Vec<Label>,
}

/// What is switched on, and the two temporaries.
#[derive(Clone, Copy, Debug)]
pub(super) struct Subject {
    pub rep: Rep,
    pub registers: [Reg; 3],
}

impl Scratch {
    pub fn emit<T: Emit>(
        &mut self,
        target: &mut T,
        code: &mut Code<T::Span>,
        subject: Subject,
        cases: &[Case],
        label_of: impl Fn(u32) -> Label,
    ) {
        let default = label_of(0);
        self.cases.clear();
        self.cases.extend(
            cases.iter().map(|case| (case.value, label_of(case.edge))).filter(|case| case.1 != default),
        );
        self.group();
        self.search(target, code, subject, 0..self.groups.len(), default);
    }

    /// Grows each group for as long as it stays dense enough. One that ends too short holds few cases, so
    /// starting again at its second costs little.
    fn group(&mut self) {
        self.groups.clear();
        let mut start = 0;
        while let Some(&(lowest, _)) = self.cases.get(start) {
            let is_dense = |(case, count): &(&(i64, Label), i128)| {
                i128::from(case.0) - i128::from(lowest) < SPARSEST * (*count).max(FEWEST_IN_TABLE as i128)
            };
            let length = self.cases[start..].iter().zip(1..).take_while(is_dense).count();
            let end = start + if length >= FEWEST_IN_TABLE { length } else { 1 };
            self.groups.push(start..end);
            start = end;
        }
    }

    /// Recurses only to the logarithm of the number of groups.
    fn search<T: Emit>(
        &mut self,
        target: &mut T,
        code: &mut Code<T::Span>,
        subject: Subject,
        groups: Range<usize>,
        default: Label,
    ) {
        let Subject { rep, registers } = subject;
        if groups.len() > MOST_IN_TURN {
            let (middle, lower) = (groups.start + groups.len() / 2, code.label());
            target.case(
                code,
                rep,
                registers,
                CaseTest::Below(self.cases[self.groups[middle].start].0),
                lower,
            );
            self.search(target, code, subject, middle..groups.end, default);
            code.bind(lower);
            return self.search(target, code, subject, groups.start..middle, default);
        }
        for index in groups.clone() {
            let cases = &self.cases[self.groups[index].clone()];
            let (lowest, label) = cases[0];
            if cases.len() == 1 {
                target.case(code, rep, registers, CaseTest::Equal(lowest), label);
                continue;
            }
            self.table.clear();
            for &(value, label) in cases {
                self.table.resize((value - lowest) as usize, default);
                self.table.push(label);
            }
            if index + 1 == groups.end {
                return target.jump_table(code, rep, registers, lowest, &self.table, default);
            }
            let outside = code.label();
            target.jump_table(code, rep, registers, lowest, &self.table, outside);
            code.bind(outside);
        }
        target.jump(code, default);
    }
}
