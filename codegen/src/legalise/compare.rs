//! Comparisons of pairs, and the branches and switches on them.

use springtail_ir::rewrite::Exit;
use springtail_ir::{BinaryOp, Case, Condition, Inst, Op, Value};

use super::Splitter;
use super::halves::Half::{self, Known};
use super::halves::{Pair, outcome};
use Condition::*;

/// An ordering in three forms: false for equal operands, true for them, and unsigned.
fn forms(condition: Condition) -> [Condition; 3] {
    match condition {
        SLt | SLe => [SLt, SLe, if condition == SLt { ULt } else { ULe }],
        SGt | SGe => [SGt, SGe, if condition == SGt { UGt } else { UGe }],
        ULt | ULe => [ULt, ULe, condition],
        UGt | UGe => [UGt, UGe, condition],
        Eq | Ne | Lt | Le | Gt | Ge => unreachable!("{condition:?} does not order integers"),
    }
}

impl Splitter<'_> {
    /// A comparison, if one comparison of halves can settle it.
    fn compare_at_once(&mut self, condition: Condition, x: Pair, y: Pair) -> Option<Half> {
        if x.fits_signed() && y.fits_signed() {
            return Some(self.compare(condition, x.low, y.low));
        }
        if let Eq | Ne = condition {
            if x.high == y.high {
                return Some(self.compare(condition, x.low, y.low));
            }
            let difference = self.wide_binary(BinaryOp::Xor, x, y);
            let any = self.binary(BinaryOp::Or, difference.low, difference.high);
            return Some(self.compare(condition, any, 0));
        }
        let [strict, loose, unsigned] = forms(condition);
        match (outcome(unsigned, x.low, y.low), x.high, y.high) {
            _ if x.high == y.high => Some(self.compare(unsigned, x.low, y.low)),
            (Some(true), ..) => Some(self.compare(loose, x.high, y.high)),
            (Some(false), ..) | (_, Known(_), Known(_)) => Some(self.compare(strict, x.high, y.high)),
            _ => None,
        }
    }

    pub(super) fn wide_compare(&mut self, condition: Condition, x: Pair, y: Pair) -> Half {
        self.compare_at_once(condition, x, y).unwrap_or_else(|| {
            let [strict, _, unsigned] = forms(condition);
            let (by_low, by_high) =
                (self.compare(unsigned, x.low, y.low), self.compare(strict, x.high, y.high));
            let is_tied = self.compare(Eq, x.high, y.high);
            self.select(is_tied, by_low, by_high)
        })
    }

    pub(super) fn branch_on(&mut self, condition: Half, if_nonzero: Exit, if_zero: Exit) {
        match condition {
            Known(bits) => self.new.jump(if bits != 0 { if_nonzero } else { if_zero }),
            _ => {
                let condition = self.value(condition);
                self.new.branch(condition, if_nonzero, if_zero);
            }
        }
    }

    /// A branch on the order of two pairs tests one half after the other. That is only for a comparison
    /// nearby, since four halves must stay alive where one flag would do.
    pub(super) fn branch(&mut self, flag: Value) {
        let Inst { op: Op::Compare(condition), args: [x, y, _], .. } = *self.old.inst(flag) else {
            return self.new.copy();
        };
        if !self.is_wide(x) || matches!(condition, Eq | Ne) || !self.new.is_in_this_block(flag) {
            return self.new.copy();
        }
        let (x, y, yes, no) = (self.pair(x), self.pair(y), Exit::Old(0), Exit::Old(1));
        if let Some(holds) = self.compare_at_once(condition, x, y) {
            return self.branch_on(holds, yes, no);
        }
        let [strict, loose, unsigned] = forms(condition);
        let ((apart, []), (tied, [])) = (self.new.block([]), self.new.block([]));
        let if_apart = match (outcome(strict, x.high, y.high), outcome(loose, x.high, y.high)) {
            (Some(false), _) => no,
            (_, Some(true)) => yes,
            _ => Exit::New(apart, &[]),
        };
        let differ = self.compare(Ne, x.high, y.high);
        self.branch_on(differ, if_apart, Exit::New(tied, &[]));
        self.new.switch_to(tied);
        let by_low = self.compare(unsigned, x.low, y.low);
        self.branch_on(by_low, yes, no);
        if let Exit::New(..) = if_apart {
            self.new.switch_to(apart);
            let by_high = self.compare(strict, x.high, y.high);
            self.branch_on(by_high, yes, no);
        }
    }

    /// A switch on the high half leads to one on the low half, for each high half that the cases have.
    pub(super) fn switch(&mut self, operand: Value, table: u32) {
        let (x, cases) = (self.pair(operand), self.old.cases(table));
        if x.fits_signed() || x.fits_unsigned() {
            let least = if x.fits_signed() { i32::MIN.into() } else { 0 };
            let possible = cases.iter().filter(|case| (least..least + (1 << 32)).contains(&case.value));
            return self.switch_on_low(x.low, possible);
        }
        let groups = cases.chunk_by(|one, next| one.value >> 32 == next.value >> 32);
        let groups: Vec<_> = groups.map(|group| (group, self.new.block([]).0)).collect();
        let high = self.value(x.high);
        let by_high = groups.iter().map(|&(group, block)| (group[0].value >> 32, Exit::New(block, &[])));
        self.new.switch(high, Exit::Old(0), by_high);
        for (group, block) in groups {
            self.new.switch_to(block);
            self.switch_on_low(x.low, group.iter());
        }
    }

    fn switch_on_low<'c>(&mut self, low: Half, cases: impl Iterator<Item = &'c Case>) {
        let low = self.value(low);
        let cases = cases.map(|case| (i64::from(case.value as i32), Exit::Old(case.edge as usize)));
        self.new.switch(low, Exit::Old(0), cases);
    }
}
