//! What selection tells the emitter. Square brackets list a form's operands, in order.

use springtail_codegen::{RelocationTarget, Rep};
use springtail_ir::{Narrow, Slot, Symbol};

use crate::opcodes::{Alu, Cc, Extended, Opcode, Scalar, Shift, Size};

#[derive(Clone, Copy, Debug)]
pub enum Base {
    /// `[base]`
    Operand,
    Slot(Slot),
    /// Relative to the instruction pointer.
    Symbol(RelocationTarget),
}

/// `[base?, index?]`
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub base: Base,
    /// The logarithm of the index's scale, if there is an index.
    pub shift: Option<u8>,
    pub offset: i32,
    pub may_fault: bool,
}

/// What an instruction reads through its r/m field, or as an immediate.
#[derive(Clone, Copy, Debug)]
pub enum Input {
    /// `[value]`, in a register or its slot.
    Operand,
    Immediate(i32),
    /// `[address]`
    Memory(Address),
    /// The bits of a float, in the function's pool.
    Pooled(u64),
}

/// A way of setting the flags, and the condition that then holds if the tested value is true.
#[derive(Clone, Copy, Debug)]
pub enum Test {
    /// `[left, right]`: `cmp`. At most one is in memory, and only `right` can be an immediate.
    Compare { size: Size, left: Input, right: Input, cc: Cc },
    /// `[left, right]`: `test`, with a register or an immediate on the right.
    Bits { size: Size, left: Input, right: Input, cc: Cc },
    /// `[left, right]`: `ucomis`. `EQUAL` and `NOT_EQUAL` must mind the parity flag too.
    Float { rep: Rep, right: Input, cc: Cc },
    /// The node before has set them.
    Flags(Cc),
}

/// An instruction of the shape `result = left; result op= right`.
#[derive(Clone, Copy, Debug)]
pub enum TwoAddress {
    /// An addition whose flags do not matter, so that `lea` or `inc` will do.
    Add,
    Alu(Alu),
    Multiply,
    Float(Scalar),
    /// The IR's `min` or `max`, with a register on the right.
    Extreme(Scalar),
    /// With a register on the right.
    Copysign,
}

#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// `[result, left, right]`. Only if the operation is commutative can the result be `right`'s register.
    Binary {
        op: TwoAddress,
        rep: Rep,
        right: Input,
    },
    /// `[result, left]`
    MultiplyBy {
        size: Size,
        left: Input,
        factor: i32,
    },
    /// `[result, address]`
    Lea {
        size: Size,
        address: Address,
    },
    /// `[result, value, count?]`. A count in a register is in cl, unless `is_bmi`.
    Shift {
        op: Shift,
        size: Size,
        count: Option<u8>,
        is_bmi: bool,
    },
    /// `[result, rax, factor]`: a multiplication into rdx and rax.
    WideMultiply {
        op: Extended,
        size: Size,
    },
    /// `[result, rax, divisor]`
    Divide {
        size: Size,
        is_signed: bool,
        is_remainder: bool,
        may_be_zero: bool,
        may_be_minus_one: bool,
    },
    /// `[result, value]`: `not` or `neg`.
    InPlace {
        op: Extended,
        size: Size,
    },
    /// `[result, value]`
    ByteSwap {
        size: Size,
    },
    /// `[result, input]`: one instruction.
    Unary {
        opcode: Opcode,
        size: Size,
        input: Input,
    },
    /// `[result, value]`: counts zeros with `bsr` or `bsf`.
    ScanBits {
        size: Size,
        is_leading: bool,
    },
    /// `[result, input]`: a load, or an extension of a register.
    Load {
        rep: Rep,
        narrow: Option<Narrow>,
        input: Input,
    },
    /// `[address, value]`
    Store {
        rep: Rep,
        size: Size,
        address: Address,
        value: Input,
    },
    /// `[address, value]`: changes memory in place.
    Update {
        op: Alu,
        size: Size,
        address: Address,
        value: Input,
    },

    /// `[test]`
    Branch(Test),
    /// `[result, test]`
    Set(Test),
    /// `[result, if_true, if_false, test]`
    Select {
        rep: Rep,
        test: Test,
    },

    /// `[result, value]`: flips the sign bit, or clears it.
    Sign {
        rep: Rep,
        is_negation: bool,
    },
    /// `[result, value]`: an instruction that keeps the upper lanes of its result, with its immediate.
    FloatUnary {
        opcode: Opcode,
        mode: Option<u8>,
    },
    /// `[result, value]`
    BitsOfFloat {
        size: Size,
    },
    /// `[result, value, temporary?]`. The temporary is for an unsigned value that fills its register.
    IntToFloat {
        to: Rep,
        from: Size,
        is_signed: bool,
    },
    /// `[result, value]`
    FloatToInt {
        to: Size,
        from: Rep,
        is_signed: bool,
    },

    /// `[result, value, address]`: `xchg`.
    Exchange {
        size: Size,
        address: Address,
    },
    /// `[result, value, address]`: `lock xadd`, of the value or its negation.
    FetchAdd {
        size: Size,
        address: Address,
        is_subtraction: bool,
    },
    /// `[rax, value, temporary, address]`: a loop around `lock cmpxchg`.
    FetchUpdate {
        op: Alu,
        size: Size,
        address: Address,
    },
    /// `[rax, rax, new, address]`
    CompareExchange {
        size: Size,
        address: Address,
    },
    /// `[result, expected, new, address]`: `lock cmpxchg8b`, with each 64 bits in an xmm register.
    CompareExchangePair {
        address: Address,
    },
    Fence,

    /// `[result, temporary?]`: finds a thread-local datum. The temporary is for a JIT's tables.
    ThreadAddress(Symbol),
}
