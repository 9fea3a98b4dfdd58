//! Terminators in CLIF: conditional traps where a branch only guards a trap, and jump tables for switches.

use anyhow::{Result, bail};
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, BlockArg, InstBuilder, types};
use springtail_ir::{Case, Edge, Inst, Op, TrapCode};

use super::convert::{Converter, Destination};

/// Up to this many cases, comparisons beat `br_table`, which clamps its index with a conditional move.
const MOST_COMPARISONS: usize = 2;
/// A jump table may have this many entries for each case.
const ENTRIES_PER_CASE: i128 = 16;

type Target = (clif::Block, Vec<BlockArg>);

impl Converter<'_> {
    pub fn terminator(&mut self, inst: &Inst) -> Result<()> {
        let (operand, edges) = (inst.args[0], inst.op.edges().to_vec());
        match inst.op {
            Op::Jump(edge) => self.jump(edge),
            Op::Branch(_) => self.branch(self.condition(operand), edges[0], edges[1]),
            Op::Switch(table, _) => {
                let operand = self.value(operand);
                let targets: Vec<_> = edges.iter().map(|&edge| self.target(edge)).collect();
                self.switch(operand, self.function.cases(table), &targets);
            }
            Op::Return(list) => {
                let results = self.list(list);
                self.cursor.ins().return_(&results);
            }
            Op::TailCall(callee, list) => {
                let args = self.list(list);
                match self.destination(callee, operand, &args) {
                    Destination::Direct(callee) => self.cursor.ins().return_call(callee, &args),
                    Destination::Indirect(signature, address) => {
                        self.cursor.ins().return_call_indirect(signature, address, &args)
                    }
                };
            }
            Op::Trap(code) => _ = self.cursor.ins().trap(trap_code(code)),
            op => bail!("{op:?} is not converted"),
        }
        Ok(())
    }

    fn target(&mut self, edge: Edge) -> Target {
        let edge = self.function.edge(edge);
        (self.block(edge.to), self.list(edge.args).into_iter().map(BlockArg::Value).collect())
    }

    fn jump(&mut self, edge: Edge) {
        let (block, args) = self.target(edge);
        self.cursor.ins().jump(block, &args);
    }

    fn branch(&mut self, condition: clif::Value, then: Edge, otherwise: Edge) {
        if let Some(code) = self.trap_behind(then) {
            self.cursor.ins().trapnz(condition, code);
            self.carry_on(otherwise);
        } else if let Some(code) = self.trap_behind(otherwise) {
            self.cursor.ins().trapz(condition, code);
            self.carry_on(then);
        } else {
            let (then, otherwise) = (self.target(then), self.target(otherwise));
            self.cursor.ins().brif(condition, then.0, &then.1, otherwise.0, &otherwise.1);
        }
    }

    /// The trap, if that is all there is at the end of `edge`.
    fn trap_behind(&self, edge: Edge) -> Option<clif::TrapCode> {
        match self.function.inst(self.function.body(self.function.edge(edge).to).get(0)?).op {
            Op::Trap(code) => Some(trap_code(code)),
            _ => None,
        }
    }

    /// Follows an edge after a conditional trap. A block that nothing else enters joins the current one,
    /// which a front end for Cranelift would never have ended.
    fn carry_on(&mut self, edge: Edge) {
        let data = self.function.edge(edge);
        let is_as_warm = self.function.is_cold(data.from) == self.function.is_cold(data.to);
        if self.entries[data.to.index()] > 1 || !is_as_warm {
            return self.jump(edge);
        }
        for (param, &arg) in self.function.params(data.to).iter().zip(self.function.list(data.args)) {
            self.values[param.index()] = self.values[arg.index()];
        }
        self.blocks[data.to.index()] = self.cursor.current_block();
    }

    /// A jump table if the cases are dense, else a binary search, whose depth is logarithmic.
    fn switch(&mut self, operand: clif::Value, cases: &[Case], targets: &[Target]) {
        let (Some(first), Some(last)) = (cases.first(), cases.last()) else {
            self.cursor.ins().jump(targets[0].0, &targets[0].1);
            return;
        };
        let most_entries = ENTRIES_PER_CASE * cases.len() as i128;
        if cases.len() <= MOST_COMPARISONS {
            let (target, rest) = (&targets[first.edge as usize], &cases[1..]);
            let is_equal = self.cursor.ins().icmp_imm_s(IntCC::Equal, operand, first.value);
            if rest.is_empty() {
                self.cursor.ins().brif(is_equal, target.0, &target.1, targets[0].0, &targets[0].1);
            } else {
                self.branch_or_go_on(is_equal, target);
                self.switch(operand, rest, targets);
            }
        } else if (0..=8).contains(&first.value) && i128::from(last.value) < most_entries {
            self.jump_table(operand, 0, cases, targets);
        } else if i128::from(last.value) - i128::from(first.value) < most_entries {
            let index = self.cursor.ins().iadd_imm_s(operand, first.value.wrapping_neg());
            self.jump_table(index, first.value, cases, targets);
        } else {
            let (low, high) = cases.split_at(cases.len() / 2);
            let is_high =
                self.cursor.ins().icmp_imm_s(IntCC::SignedGreaterThanOrEqual, operand, high[0].value);
            let upper = self.cursor.func.dfg.make_block();
            self.branch_or_go_on(is_high, &(upper, Vec::new()));
            self.switch(operand, low, targets);
            self.cursor.insert_block(upper);
            self.switch(operand, high, targets);
        }
    }

    /// A table whose entry 0 stands for the value `base`.
    fn jump_table(&mut self, mut index: clif::Value, base: i64, cases: &[Case], targets: &[Target]) {
        let length = (cases[cases.len() - 1].value - base) as usize + 1;
        if self.type_of(index) == types::I64 {
            let is_outside =
                self.cursor.ins().icmp_imm_u(IntCC::UnsignedGreaterThanOrEqual, index, length as i64);
            self.branch_or_go_on(is_outside, &targets[0]);
            index = self.cursor.ins().ireduce(types::I32, index);
        }
        let mut entries = vec![&targets[0]; length];
        cases.iter().for_each(|case| entries[(case.value - base) as usize] = &targets[case.edge as usize]);
        let mut call = |(block, args): &Target| self.cursor.func.dfg.block_call(*block, args);
        let (default, entries) = (call(&targets[0]), entries.into_iter().map(call).collect::<Vec<_>>());
        let table = self.cursor.func.create_jump_table(clif::JumpTableData::new(default, &entries));
        self.cursor.ins().br_table(index, table);
    }

    /// Branches to `target` if the condition holds, and goes on in a new block.
    fn branch_or_go_on(&mut self, condition: clif::Value, target: &Target) {
        let next = self.cursor.func.dfg.make_block();
        self.cursor.ins().brif(condition, target.0, &target.1, next, &[]);
        self.cursor.insert_block(next);
    }
}

fn trap_code(code: TrapCode) -> clif::TrapCode {
    match code {
        TrapCode::DivideByZero => clif::TrapCode::INTEGER_DIVISION_BY_ZERO,
        TrapCode::Overflow => clif::TrapCode::INTEGER_OVERFLOW,
        TrapCode::OutOfBounds => clif::TrapCode::HEAP_OUT_OF_BOUNDS,
        TrapCode::BadConversion => clif::TrapCode::BAD_CONVERSION_TO_INTEGER,
        TrapCode::Unreachable => clif::TrapCode::unwrap_user(1),
        TrapCode::BadCall => clif::TrapCode::unwrap_user(2),
        _ => clif::TrapCode::unwrap_user(3),
    }
}
