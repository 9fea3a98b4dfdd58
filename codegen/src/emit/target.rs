//! What a target's emitter is asked to do.

use super::{Code, Label, Spans};
use crate::select::Location;
use crate::{CallSite, Frame, Operand, Reg, Rep, Select, SymbolRef};
use springtail_ir::CallConv;

/// Somewhere that holds a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// A register.
    Reg(Reg),
    /// Memory, at an offset from the frame-pointer register, which in a `guest` function holds the context.
    Frame(i32),
    /// Memory, at an offset from the stack pointer.
    Outgoing(i32),
}

/// What a move reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The value in a place.
    Place(Place),
    /// A constant. The upper half of a 32-bit one is zero.
    Bits(u64),
    /// The address of a symbol.
    Symbol(SymbolRef),
    /// The address of a place in memory.
    Address(Place),
}

/// The places of a node's operands, in the order in which selection added them.
#[derive(Clone, Debug)]
pub struct Operands<'a> {
    pub(super) operands: std::slice::Iter<'a, Operand>,
    pub(super) homes: &'a [Option<i32>],
    pub(super) frame: &'a Frame,
}

impl Operands<'_> {
    /// The next operand, which may be in its slot.
    #[inline]
    pub fn place(&mut self) -> Place {
        match self.operands.next().expect("a form takes no more operands than it was given").location {
            Location::Reg(reg) => Place::Reg(reg),
            Location::Home(value) => {
                self.frame.locate(Place::Frame(self.homes[value.index()].expect("it has been spilled")))
            }
            location => unreachable!("only a call has an operand in {location:?}"),
        }
    }

    /// The next operand, which is in a register.
    #[inline]
    pub fn reg(&mut self) -> Reg {
        match self.operands.next() {
            Some(&Operand { location: Location::Reg(reg), .. }) => reg,
            _ => unreachable!("a form takes a register that it was not given"),
        }
    }
}

/// One test of a switch. The number is sign-extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaseTest {
    /// The operand equals this.
    Equal(i64),
    /// The operand is less than this, as a signed number.
    Below(i64),
}

/// A step that only `guest` functions have. A number is the offset of a word in the context. No step
/// changes an allocatable register but the ones that it names.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each variant's text names its fields")]
pub enum GuestStep {
    /// Goes to `slow` if the stack pointer is below `limit` plus `excess`, or that sum wraps. It comes before
    /// the prologue, and may change the convention's callee register.
    CheckStack { limit: i32, excess: u32, slow: Label },
    /// Takes one from `counter`, and goes to `slow` unless that leaves it positive.
    CountDown { counter: i32, slow: Label },
    /// Goes to `slow` if `limit` has every bit set.
    IfSpoiled { limit: i32, slow: Label },
    /// Goes to `slow` unless `flag` is zero.
    IfSet { flag: i32, slow: Label },
    /// Calls the address in `stub`, and binds `returned` at the return address. With `is_before_frame` the
    /// prologue has not run, and nothing that follows in the function needs the frame.
    CallStub { stub: i32, is_before_frame: bool, returned: Label },
    /// Puts the address of `label` in a register.
    Address { to: Reg, label: Label },
    /// Keeps the stack pointer in a register, and sets it to `top`.
    LeaveStack { keep: Reg, top: i32 },
    /// Takes the stack pointer back from that register.
    RejoinStack { keep: Reg },
}

/// A target's emitter. It finds the function's [`Frame`] in the [`Code`].
///
/// Any method may overwrite the float scratch register, other registers that are not allocatable, and the
/// flags, except that a move from a [`Place`] must keep the flags.
pub trait Emit: Select + Send {
    /// The target's ways of referring to labels.
    type Span: Spans;

    /// Starts a function and builds its frame, touching every page of it in order.
    fn prologue(&mut self, code: &mut Code<Self::Span>);

    /// Emits a node that [`Select::select`] made.
    fn form(&mut self, code: &mut Code<Self::Span>, form: Self::Form, operands: Operands);

    /// Emits a branch that [`Select::select_branch`] made. It goes to `label` if the truth of its condition
    /// is `when`, and otherwise falls through.
    fn branch(
        &mut self,
        code: &mut Code<Self::Span>,
        form: Self::Form,
        operands: Operands,
        when: bool,
        label: Label,
    );

    /// Jumps to `label`.
    fn jump(&mut self, code: &mut Code<Self::Span>, label: Label);

    /// Emits the no-op of a guard, and binds `site` where the bytes start that a jump would replace.
    fn guard(&mut self, code: &mut Code<Self::Span>, site: Label);

    /// What turns that no-op into a jump by `distance` from its site, if one reaches.
    fn guard_jump(&self, distance: i32) -> Option<crate::Patch>;

    /// Moves a value from any source to any place of its class. Only a move from memory or of a constant,
    /// into memory, may use the float scratch register, which is itself a place for the others.
    fn mov(&mut self, code: &mut Code<Self::Span>, rep: Rep, to: Place, from: Source);

    /// Exchanges two whole integer registers.
    fn swap(&mut self, code: &mut Code<Self::Span>, first: Reg, second: Reg);

    /// Goes to `label` if a switch's operand passes `test`. The registers are the operand, which must stay
    /// as it is, and two temporaries.
    fn case(
        &mut self,
        code: &mut Code<Self::Span>,
        rep: Rep,
        registers: [Reg; 3],
        test: CaseTest,
        label: Label,
    );

    /// Goes to the entry of `table` that is the operand less `lowest`, or else to `outside`. The registers
    /// are as for [`Emit::case`].
    fn jump_table(
        &mut self,
        code: &mut Code<Self::Span>,
        rep: Rep,
        registers: [Reg; 3],
        lowest: i64,
        table: &[Label],
        outside: Label,
    );

    /// Stores the frame pointer, and then the address of `label`, in the two words at `offset` from the
    /// frame pointer.
    fn record_exit(&mut self, code: &mut Code<Self::Span>, offset: i32, temporary: Reg, label: Label);

    /// Calls, binds `returned` at the return address, and leaves the stack pointer as it was before and the
    /// results in their registers. A `guest` function calls native code through [`CallSite::stub`].
    fn call(&mut self, code: &mut Code<Self::Span>, site: &CallSite, returned: Label);

    /// Takes the frame down and jumps to the callee, with its stack arguments where it expects them.
    fn tail_call(&mut self, code: &mut Code<Self::Span>, site: &CallSite);

    /// Takes the frame down and returns. The results are in their registers; `result` is the first.
    fn ret(&mut self, code: &mut Code<Self::Span>, conv: CallConv, result: Option<Rep>);

    /// Emits a step of a `guest` function.
    fn guest(&mut self, code: &mut Code<Self::Span>, step: GuestStep);

    /// Emits an illegal instruction.
    fn trap(&mut self, code: &mut Code<Self::Span>);

    /// Appends the function's constants and jump tables, at a multiple of eight bytes.
    fn data(&mut self, code: &mut Code<Self::Span>);
}
