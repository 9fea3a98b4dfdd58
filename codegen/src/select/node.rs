//! What selection hands to the allocator: for each IR instruction that needs code, a node that says which
//! values it reads and writes, and in what registers it can take them.

use std::ops::Range;

use springtail_abi::context::Field;
use springtail_ir::{Block, CallConv, Edge, Slot, TrapCode, Value, WordSize};

use crate::{Reg, RegClass, RegSet, RelocationTarget, Rep};

/// How a node treats one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Read, perhaps after a result or temporary is written.
    Use,
    /// Read before any result is written, so a result may take its register.
    Shared,
    /// Like `Shared`, and a move is saved if the first result does take its register.
    Tied,
    /// Written. It differs from the registers of the `Use`s, the temporaries and the other results.
    Def,
    /// A register for the node's own use, which differs from those of all its other operands.
    Temp,
}

/// Where the allocator finds a value, or must put one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Reg(Reg),
    /// The value's spill slot or, for a constant, thin air.
    Home(Value),
    /// An offset among this function's stack arguments.
    Incoming(u32),
    /// An offset from the stack pointer or, in a `guest` function, in the context's overflow area.
    Outgoing(u32),
}

/// One operand of a node. The emitter gets the operands back in the order that they were added.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub(crate) value: Value,
    pub(crate) role: Role,
    /// Empty for an argument or parameter on the stack, whose `location` is given.
    pub(crate) allowed: RegSet,
    pub(crate) class: RegClass,
    pub(crate) slot_allowed: bool,
    /// When the value is next wanted after this node. Liveness fills it in.
    pub(crate) next: NextUse,
    /// The allocator fills it in.
    pub(crate) location: Location,
}

impl Operand {
    #[inline]
    fn new(value: Value, role: Role) -> Operand {
        let (allowed, location) = (RegSet::ALL, Location::Home(value));
        Operand {
            value,
            role,
            allowed,
            class: RegClass::Int,
            slot_allowed: false,
            next: NextUse::NEVER,
            location,
        }
    }

    /// A value in a register that stays intact until the node ends.
    #[inline]
    pub fn read(value: Value) -> Operand {
        Operand::new(value, Role::Use)
    }

    /// A value that is read before any result is written, so that a result may take its register.
    #[inline]
    pub fn shared(value: Value) -> Operand {
        Operand::new(value, Role::Shared)
    }

    /// A [`shared`](Operand::shared) value whose register the first result would best take. The emitter
    /// must still cope if it does not.
    #[inline]
    pub fn tied(value: Value) -> Operand {
        Operand::new(value, Role::Tied)
    }

    /// A result.
    #[inline]
    pub fn def(value: Value) -> Operand {
        Operand::new(value, Role::Def)
    }

    /// A register for the node's own use, which differs from those of all its other operands.
    #[inline]
    pub fn temp(class: RegClass) -> Operand {
        Operand { class, ..Operand::new(Value::NONE, Role::Temp) }
    }

    /// Limits the operand to some registers.
    #[inline]
    pub fn within(self, registers: RegSet) -> Operand {
        Operand { allowed: self.allowed & registers, ..self }
    }

    /// Limits the operand to one register. The node's operands that have a choice will avoid it.
    #[inline]
    pub fn fixed(self, reg: Reg) -> Operand {
        self.within(reg.into())
    }

    /// Lets the node read the value from its spill slot. A constant still comes in a register.
    #[inline]
    pub fn or_slot(self) -> Operand {
        Operand { slot_allowed: true, ..self }
    }

    pub(crate) fn at(self, location: Location) -> Operand {
        match location {
            Location::Reg(reg) => Operand { location, ..self.fixed(reg) },
            _ => Operand { location, allowed: RegSet::EMPTY, ..self },
        }
    }

    #[inline]
    pub(crate) fn is_read(&self) -> bool {
        matches!(self.role, Role::Use | Role::Shared | Role::Tied)
    }
}

/// When a value is next wanted. The greater it is, the cheaper the value is to evict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NextUse(u32);

impl NextUse {
    /// The value is dead.
    pub const NEVER: NextUse = NextUse(u32::MAX);
    const BEYOND: u32 = 1 << 31;

    /// At a node of the same block.
    #[inline]
    pub fn at(node: u32) -> NextUse {
        NextUse(node)
    }

    /// In a later block, with this chance of being wanted soon. The bits of positive floats sort as they do.
    #[inline]
    pub fn beyond(chance: f32) -> NextUse {
        NextUse(Self::BEYOND + 1f32.to_bits().saturating_sub(chance.to_bits()))
    }

    /// The chance that the value is wanted soon.
    #[inline]
    pub fn chance(self) -> f32 {
        f32::from_bits(1f32.to_bits().saturating_sub(self.0.saturating_sub(Self::BEYOND)))
    }
}

/// A symbol, and the way to its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SymbolRef {
    /// The symbol.
    pub target: RelocationTarget,
    /// Whether the address must be read from the global offset table.
    pub through_got: bool,
}

/// A value that any code can make again, so that it is never spilled or kept live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constant {
    Bits(u64),
    Symbol(SymbolRef),
    Slot(Slot),
}

/// A call or tail call, whose arguments are in place by the time that the emitter sees it.
#[derive(Clone, Copy, Debug)]
pub struct CallSite {
    /// The callee, or `None` if its address is in the convention's [`callee`](crate::Convention::callee).
    pub target: Option<SymbolRef>,
    /// The callee's convention.
    pub conv: CallConv,
    /// The size of the stack arguments, a multiple of 16.
    pub stack_bytes: u32,
    /// How many of those bytes the callee of a call pops.
    pub popped_bytes: u32,
    /// For a variadic callee, a bit for each float register that holds an argument, by its number.
    pub variadic_floats: Option<u8>,
    /// The first result.
    pub result: Option<Rep>,
    /// Whether a collection may happen during it.
    pub is_safepoint: bool,
    /// Whether other threads may collect during it.
    pub is_blocking: bool,
    /// For a tail call: its stack arguments wait at [`CallSite::STAGING`] above the stack pointer, and the
    /// emitter moves them up. Otherwise they are in place, and end where this function's own do.
    pub is_staged: bool,
    /// Whether a JIT will change the callee, so that one aligned store must be able to do that.
    pub is_patched: bool,
}

impl CallSite {
    /// In a `guest` function, the offset in the context of the stub that makes the call, if it needs one.
    pub fn stub(&self, word: WordSize) -> Option<i32> {
        let stub = if self.is_blocking { Field::BlockingCall } else { Field::Call };
        (self.conv != CallConv::Guest).then_some(stub as i32 * word.bytes() as i32)
    }

    /// Where staged arguments start. The bytes below are the emitter's.
    pub const STAGING: u32 = 16;
}

/// What a node does. The numbers index the target's forms, the call sites and the function's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    /// Defines the function's parameters.
    Entry,
    Form(u32),
    /// `[result, source]`
    Copy,
    /// `[temporary]`: fills in the exit record for the call that follows.
    RecordExit(Slot),
    Call(u32),
    Jump,
    Branch(u32),
    /// `[operand, temporary, temporary]`
    Switch(u32),
    /// A no-op that is patched into a jump along the second edge.
    Guard(springtail_ir::Symbol),
    /// A branch on the flag of a guard, which takes the second edge if that is set.
    FlagTest(u32),
    Return,
    TailCall(u32),
    Trap(TrapCode),
    Poll(u32),
    /// `[code, value]`
    Throw {
        keeps_trace: bool,
    },
    /// `[result]`: the address of a handler's code.
    HandlerAddress(Block),
    /// `[result]`: reads the register of a pinned word.
    FromPinned(Reg),
    /// Only moves its operands to their given places.
    Deliver,
    /// `[temporary, ...]`: a form that calls out, and so runs on the thread's own stack.
    OnNativeStack(u32),
}

#[derive(Clone, Debug)]
pub struct Node {
    pub kind: NodeKind,
    /// The IR instruction that it stands for.
    pub inst: Value,
    /// The IR instruction that is to blame if it faults: the same, or a `trapping` load that it took in.
    pub access: Value,
    pub operands: Range<u32>,
    /// The registers that it destroys, apart from those of its results and temporaries.
    pub clobbers: RegSet,
    /// Those, and the registers that its operands are fixed to.
    pub reserved: RegSet,
}

#[derive(Clone, Copy, Debug)]
pub struct ValueInfo {
    pub rep: Rep,
    /// Whether it is a `ref` or a `stackptr` that is no constant, which the runtime may change.
    pub is_root: bool,
    pub is_stackptr: bool,
    pub is_constant: bool,
    /// Where it is defined, unless it is a constant.
    pub block: Block,
}

impl ValueInfo {
    /// The same for a constant.
    #[inline]
    pub fn constant(self) -> ValueInfo {
        ValueInfo { is_constant: true, is_root: false, ..self }
    }
}

/// A stack slot's size and alignment in bytes, and where it lies.
#[derive(Clone, Copy, Debug)]
pub struct SlotShape {
    pub size: u64,
    pub align: u32,
    pub place: SlotPlace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotPlace {
    /// Wherever the frame has room.
    Local,
    /// At this offset among the function's stack arguments.
    Incoming(u32),
    /// Where [`Location::Outgoing`] counts from.
    Outgoing,
    /// A `guest` function's context.
    Context,
    /// The two words at the bottom of a `guest` function's frame.
    HandlerRecord,
}

/// The selected function. Its values and slots are the IR's, followed by any that selection made.
#[derive(Debug, Default)]
pub struct Selection {
    /// In the order of the blocks. Each block's last node is its terminator.
    pub nodes: Vec<Node>,
    pub operands: Vec<Operand>,
    pub values: Vec<ValueInfo>,
    /// Roots and handlers need it, and `-O2` wants it.
    pub needs_exact_liveness: bool,
    /// For exact liveness: each value with each block that reads it, other than its own.
    pub far_uses: Vec<(Value, Block)>,
    pub calls: Vec<CallSite>,
    pub slots: Vec<SlotShape>,
    /// The size of this function's stack arguments, a multiple of 16.
    pub incoming_bytes: u32,
    /// How many of those bytes it pops.
    pub popped_bytes: u32,
    pub outgoing_bytes: u32,
    /// Whether a caller may leave the stack aligned only to a word.
    pub may_be_misaligned: bool,
    pub makes_calls: bool,
    pub poll_count: u32,
    /// The registers that hold values in this function.
    pub allocatable: RegSet,
    pub has_roots: bool,
    pub(super) block_nodes: Vec<Range<u32>>,
    pub(super) edge_bindings: Vec<Range<u32>>,
    pub(super) bindings: Vec<(Value, Value)>,
}

impl Selection {
    #[inline]
    pub fn nodes_of(&self, block: Block) -> Range<usize> {
        widen(&self.block_nodes[block.index()])
    }

    #[inline]
    pub fn operands_of(&self, node: usize) -> Range<usize> {
        widen(&self.nodes[node].operands)
    }

    /// Each parameter that is used, with the argument that `edge` gives it.
    #[inline]
    pub fn bindings(&self, edge: Edge) -> &[(Value, Value)] {
        &self.bindings[widen(&self.edge_bindings[edge.index()])]
    }

    #[inline]
    pub fn value(&self, value: Value) -> ValueInfo {
        self.values[value.index()]
    }
}

#[inline]
pub fn widen(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}
