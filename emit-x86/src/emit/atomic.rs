//! Atomic read-modify-write operations. Each locked instruction is a full barrier.

use springtail_codegen::Operands;

use super::Assembler;
use crate::encode::Encode;
use crate::form::Address;
use crate::machine::{RAX, RBX, RCX, RDX};
use crate::opcodes::{self, Alu, Cc, Size};

const LOCK: u8 = 0xf0;

impl Assembler<'_> {
    pub(super) fn exchange(&mut self, size: Size, address: Address, operands: &mut Operands) {
        let (result, mem) = (self.result_from_input(size, operands), self.mem(address, operands));
        self.code.op(size, opcodes::XCHG, result, mem);
    }

    pub(super) fn fetch_add(
        &mut self,
        size: Size,
        address: Address,
        is_subtraction: bool,
        operands: &mut Operands,
    ) {
        let (result, mem) = (self.result_from_input(size, operands), self.mem(address, operands));
        if is_subtraction {
            self.code.unary(size, opcodes::NEG, result);
        }
        self.code.push(LOCK);
        self.code.op(size, opcodes::XADD, result, mem);
    }

    pub(super) fn fetch_update(&mut self, op: Alu, size: Size, address: Address, operands: &mut Operands) {
        let [_, value, new] = std::array::from_fn(|_| operands.reg());
        let (mem, retry) = (self.mem(address, operands), self.code.label());
        self.code.op(size, opcodes::LOAD, RAX, mem);
        self.code.bind(retry);
        self.code.op(size, opcodes::LOAD, new, RAX);
        self.code.op(size, op.onto_reg(), new, value);
        self.code.push(LOCK);
        self.code.op(size, opcodes::CMPXCHG, new, mem);
        self.jump_if(Cc::NOT_EQUAL, retry);
    }

    pub(super) fn compare_exchange(&mut self, size: Size, address: Address, operands: &mut Operands) {
        let [_, _, new] = std::array::from_fn(|_| operands.reg());
        let mem = self.mem(address, operands);
        self.code.push(LOCK);
        self.code.op(size, opcodes::CMPXCHG, new, mem);
    }

    pub(super) fn compare_exchange_pair(&mut self, address: Address, operands: &mut Operands) {
        let [result, expected, new] = std::array::from_fn(|_| operands.reg());
        for (value, low, high) in [(expected, RAX, RDX), (new, RBX, RCX)] {
            self.sse(opcodes::MOVD_OUT, value, low);
            self.code.op_byte(Size::Dword, opcodes::PEXTRD, value, high, 1);
        }
        let mem = self.mem(address, operands);
        self.code.push(LOCK);
        self.code.unary(Size::Dword, opcodes::CMPXCHG8B, mem);
        self.sse(opcodes::MOVD_IN, result, RAX);
        self.code.op_byte(Size::Dword, opcodes::PINSRD, result, RDX, 1);
    }
}
