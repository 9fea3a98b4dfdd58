//! The comparisons and jump tables of a switch. A table holds 32-bit distances, so it needs no relocation.

use springtail_codegen::{CaseTest, Label, Reg};

use super::Assembler;
use crate::encode::{Displacement, Encode, Mem};
use crate::opcodes::{self, Alu, Cc, Size};

impl Assembler<'_> {
    pub(super) fn case(
        &mut self,
        size: Size,
        [operand, temporary, _]: [Reg; 3],
        test: CaseTest,
        label: Label,
    ) {
        let (number, cc) = match test {
            CaseTest::Equal(number) => (number, Cc::EQUAL),
            CaseTest::Below(number) => (number, Cc::LESS),
        };
        match i32::try_from(number) {
            Ok(0) => self.code.op(size, opcodes::TEST, operand, operand),
            Ok(number) => self.code.alu_immediate(size, Alu::Cmp, operand, number),
            Err(_) => {
                self.code.load_immediate(temporary, number as u64);
                self.code.op(size, Alu::Cmp.onto_reg(), operand, temporary);
            }
        }
        self.jump_if(cc, label);
    }

    pub(super) fn jump_table(
        &mut self,
        size: Size,
        registers: [Reg; 3],
        lowest: i64,
        entries: &[Label],
        outside: Label,
    ) {
        let [operand, first, second] = registers;
        let index = if lowest == 0 { operand } else { first };
        match i32::try_from(lowest.wrapping_neg()) {
            Ok(0) => {}
            Ok(bias) => self.code.op(size, opcodes::LEA, index, Mem::at(operand, bias)),
            Err(_) => {
                self.code.load_immediate(index, lowest.wrapping_neg() as u64);
                self.code.op(size, Alu::Add.onto_reg(), index, operand);
            }
        }
        self.code.alu_immediate(size, Alu::Cmp, index, entries.len() as i32);
        self.jump_if(Cc::ABOVE_OR_EQUAL, outside);

        let (table, entry) = (self.code.label(), Mem::at(second, 0).indexed(index, 2));
        let anchor = if self.is_64() {
            self.code.op(Size::Qword, opcodes::LEA, second, Mem::relative(Displacement::Label(table)));
            self.code.op(Size::Qword, opcodes::MOVSXD, first, entry);
            self.code.op(Size::Qword, Alu::Add.onto_reg(), second, first);
            table
        } else {
            let here = self.find_pc(second);
            let entry = Mem { displacement: Displacement::Between(table, here), ..entry };
            self.code.op(Size::Dword, Alu::Add.onto_reg(), second, entry);
            here
        };
        self.code.unary(Size::Dword, opcodes::JMP, second);
        self.pool.tables.push((table, anchor, entries.len()));
        self.pool.entries.extend_from_slice(entries);
    }
}
