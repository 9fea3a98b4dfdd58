//! The fixed-size instruction.

use crate::{
    Access, AccessFlags, AtomicOp, BinaryOp, Condition, ConvertOp, Edge, FuncId, HeapOp, List, Offset,
    OverflowOp, Run, SigId, Slot, Symbol, TrapCode, Type, UnaryOp, Value,
};

/// One instruction. Its index in the function is also the [`Value`] that it defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inst {
    /// What it does.
    pub op: Op,
    /// The type of its first result, if it has one.
    pub ty: Option<Type>,
    /// Its fixed operands, as each [`Op`] lists them, with [`Value::NONE`] in the places not used.
    pub args: [Value; 3],
}

const _: () = assert!(size_of::<Inst>() <= 32);

impl Inst {
    /// An instruction with up to three fixed operands.
    #[inline]
    pub fn new<const N: usize>(op: Op, ty: Option<Type>, operands: [Value; N]) -> Inst {
        const { assert!(N <= 3) };
        let mut args = [Value::NONE; 3];
        args[..N].copy_from_slice(&operands);
        Inst { op, ty, args }
    }
}

/// What an instruction does. Square brackets list its fixed operands; `?` marks one that may be absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Op {
    /// A constant with these bits. `i32` and `f32` use the low half and keep the high half zero; a 32-bit
    /// target takes the low half of a `word` or `ref`.
    Const(u64),
    /// A constant `word` that depends on the word size.
    Size(Offset),
    /// A constant `word`: the address of a function or datum.
    SymbolAddress(Symbol),
    /// A constant: the address of a stack slot. It is a `stackptr` in a `guest` function, and else a `word`.
    SlotAddress(Slot),
    /// A constant `word`: the address of this frame's exit record, where a stack walk starts. The record
    /// is two words, the frame pointer and the return address of the safepoint call in progress.
    ExitFrame,

    /// A parameter of the block that it opens.
    Param,
    /// `[owner]`: a result after the first. The extra results follow their owner directly, in order.
    Result,

    /// `[x]`
    Unary(UnaryOp),
    /// `[x, y]`
    Binary(BinaryOp),
    /// `[x, y]`, followed by a [`Op::Result`] for the overflow flag.
    Overflow(OverflowOp),
    /// `[x, y]`
    Compare(Condition),
    /// `[x]`
    Convert(ConvertOp),
    /// `[ref]`: the `ref`'s low bits under this mask, as a `word`. It is pure, so the mask may cover only
    /// bits that the collector keeps when it moves an object.
    TagBits(u8),
    /// `[condition, if_nonzero, if_zero]`, where the condition is an `i32`.
    Select,
    /// `[stackptr, word]`: the `stackptr` that many bytes on.
    StackAdd,
    /// A `word`: the address of the running thread's copy of a thread-local datum. It is no constant, and
    /// holds only as long as the code stays on that thread.
    ThreadAddress(Symbol),

    /// `[base, index?]`: reads from base + index × scale + offset.
    Load(Access),
    /// `[base, index?, value]`: writes to base + index × scale + offset.
    Store(Access),
    /// The list is `[to_base, to_offset, from_base, from_offset, length]`: copies bytes, which may overlap.
    /// The offsets and the length are `word`s.
    Copy(List),
    /// The list is `[base, offset, byte, length]`: fills with the low byte of an `i32`.
    Fill(List),
    /// `[base]`: an atomic read from base + offset.
    AtomicLoad(Offset),
    /// `[base, value]`: an atomic write to base + offset.
    AtomicStore(Offset),
    /// `[base, operand]`: an atomic change of base + offset, which gives the old value.
    AtomicRmw(AtomicOp, Offset),
    /// `[base, expected, new]`: stores `new` at base + offset if it holds `expected`. Gives the old value.
    AtomicCas(Offset),
    /// A sequentially consistent fence.
    Fence,
    /// `[context?]`: an allocation or a barriered access, which the module's policy expands. The operand is
    /// there outside `guest` code.
    Heap(HeapOp, List),

    /// Reads a `word` of the thread's context.
    ContextLoad(ContextWord),
    /// `[value]`: writes a `word` of the thread's context.
    ContextStore(ContextWord),
    /// A safepoint at which the process may be preempted, killed or made to throw.
    Poll,

    /// `[address?]`: a call with the list as its arguments. The operand is there if it is indirect.
    Call(Callee, List),

    /// Goes along the edge.
    Jump(Edge),
    /// `[condition]`: takes the first of two edges if the `i32` is not zero, else the second.
    Branch(Run<Edge>),
    /// `[integer]`: takes the edge of the matching case of a table of the function, or else the first edge.
    Switch(u32, Run<Edge>),
    /// Takes the first of two edges while the guard holds, and the second once it is invalidated.
    Guard(Symbol, Run<Edge>),
    /// Returns the list.
    Return(List),
    /// `[address?]`: leaves the frame and jumps to the callee, with the list as its arguments.
    TailCall(Callee, List),
    /// Stops with an illegal instruction. In `guest` code it throws instead.
    Trap(TrapCode),
    /// `[code, value]`: throws a `word` and a `ref` to the innermost handler.
    Throw {
        /// Whether a trace that is already captured stays, as for `rethrow`.
        keeps_trace: bool,
    },
}

/// One of the words that each thread keeps for `guest` code. They start as zero, and are not roots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ContextWord {
    /// One of [`ContextWord::USER_WORDS`] in memory.
    User(u8),
    /// One of [`Module::pinned_words`](crate::Module::pinned_words), in a register where the target has room.
    Pinned(u8),
}

impl ContextWord {
    /// How many user words there are.
    pub const USER_WORDS: u8 = 16;
    /// The most words that a module can pin.
    pub const MAX_PINNED: u8 = 4;
}

impl Op {
    /// The symbol that it names.
    pub(crate) fn symbol(self) -> Option<Symbol> {
        match self {
            Op::SymbolAddress(symbol) | Op::ThreadAddress(symbol) | Op::Guard(symbol, _) => Some(symbol),
            Op::Call(callee, _) | Op::TailCall(callee, _) => callee.function().map(Symbol::from),
            _ => None,
        }
    }

    /// Whether this is a constant. Constants belong to no block, and every block can use them.
    #[inline]
    pub fn is_constant(&self) -> bool {
        matches!(self, Op::Const(_) | Op::Size(_) | Op::SymbolAddress(_) | Op::SlotAddress(_) | Op::ExitFrame)
    }

    /// Whether this ends a block.
    #[inline]
    pub fn is_terminator(&self) -> bool {
        matches!(
            self,
            Op::Jump(_)
                | Op::Branch(_)
                | Op::Switch(..)
                | Op::Guard(..)
                | Op::Return(_)
                | Op::TailCall(..)
                | Op::Trap(_)
                | Op::Throw { .. }
        )
    }

    /// Whether this writes memory, orders memory, calls, transfers control or may raise a trap of its own.
    /// Effects keep their order, and no load moves across one.
    #[inline]
    pub fn is_effect(&self) -> bool {
        match self {
            Op::Binary(op) => op.can_trap(),
            Op::Store(_) | Op::Copy(_) | Op::Fill(_) | Op::Call(..) | Op::Fence | Op::Heap(..) => true,
            Op::AtomicLoad(_) | Op::AtomicStore(_) | Op::AtomicRmw(..) | Op::AtomicCas(_) => true,
            Op::Poll | Op::ContextLoad(_) | Op::ContextStore(_) => true,
            _ => self.is_terminator(),
        }
    }

    /// Whether this, in `guest` code, may send an exception to the handler of its block.
    #[inline]
    pub fn can_throw(&self) -> bool {
        match self {
            Op::Binary(op) => op.can_trap(),
            Op::Heap(op, _) => *op == HeapOp::Alloc,
            _ => matches!(self, Op::Call(..) | Op::Poll | Op::Trap(_) | Op::Throw { .. }),
        }
    }

    /// Whether this must run even if nothing uses its results.
    #[inline]
    pub fn is_required(&self) -> bool {
        match self {
            Op::Load(access) => access.flags.contains(AccessFlags::TRAPPING),
            _ => self.is_effect(),
        }
    }

    /// The operands beyond the fixed ones, other than the arguments on edges.
    #[inline]
    pub fn list(&self) -> List {
        match *self {
            Op::Copy(list) | Op::Fill(list) | Op::Return(list) => list,
            Op::Call(_, list) | Op::TailCall(_, list) | Op::Heap(_, list) => list,
            _ => List::EMPTY,
        }
    }

    /// The place of [`Op::list`], for the operations that have one.
    #[inline]
    pub fn list_mut(&mut self) -> Option<&mut List> {
        match self {
            Op::Copy(list) | Op::Fill(list) | Op::Return(list) => Some(list),
            Op::Call(_, list) | Op::TailCall(_, list) | Op::Heap(_, list) => Some(list),
            _ => None,
        }
    }

    /// The edges that leave this instruction. The edge to its block's handler is not among them.
    #[inline]
    pub fn edges(&self) -> Run<Edge> {
        match *self {
            Op::Jump(edge) => Run::new(edge.index()..edge.index() + 1),
            Op::Branch(edges) | Op::Switch(_, edges) | Op::Guard(_, edges) => edges,
            _ => Run::EMPTY,
        }
    }
}

/// What a call goes to: a function of the module, or the `word` in the call's fixed operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Callee(u32);

impl Callee {
    const INDIRECT: u32 = 1 << 31;

    /// A function of the module.
    #[inline]
    pub fn direct(function: FuncId) -> Callee {
        Callee(function.0.index() as u32)
    }

    /// An address, where there is a function with this signature.
    #[inline]
    pub fn indirect(signature: SigId) -> Callee {
        Callee(signature.index() as u32 | Self::INDIRECT)
    }

    /// The function, if the call is direct.
    #[inline]
    pub fn function(self) -> Option<FuncId> {
        (self.0 & Self::INDIRECT == 0).then(|| FuncId(Symbol::new(self.0 as usize)))
    }

    /// The signature, if the call is indirect.
    #[inline]
    pub fn signature(self) -> Option<SigId> {
        (self.0 & Self::INDIRECT != 0).then(|| SigId::new((self.0 & !Self::INDIRECT) as usize))
    }
}
