//! What a platform's C convention says beyond its registers.

use springtail_ir::{CType, DataModel};

use crate::{Reg, Rep};

/// The rules of `c` and `stdcall` calls that a [`Convention`](crate::Convention) does not give.
#[derive(Debug)]
pub struct CAbi {
    /// How types are laid out.
    pub model: DataModel,
    /// Says how a struct or union travels.
    pub classify: fn(&CType, Purpose) -> Passing,
    /// What an aggregate does if there are too few registers left for it.
    pub shortage: Shortage,
    /// How a callee learns where to put a result that does not travel in registers.
    pub result_address: ResultAddress,
    /// Whether all floats go to a variadic callee as integers with the same bits.
    pub variadic_floats_are_integers: bool,
    /// Whether C keeps the stack aligned to 16 at its calls, as generated code does.
    pub aligns_stack: bool,
    /// Whether a `stdcall` function pops its arguments. If not, it is a `c` function.
    pub has_stdcall: bool,
}

/// What an aggregate is in a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// An argument of a callee that is not variadic.
    Argument,
    /// Any argument of a variadic callee.
    VariadicArgument,
    /// The result.
    Result,
}

/// How an aggregate travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// In registers.
    Pieces(Pieces),
    /// As a copy among the stack arguments. A result goes through the [`ResultAddress`].
    Memory,
    /// As the address of a copy that the caller makes, aligned to 16. A result is as for `Memory`.
    Reference,
}

/// The register-sized parts of an aggregate, which lie end to end. The last, if it is an integer, may reach
/// past the aggregate's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pieces([Option<Rep>; Pieces::MOST]);

impl Pieces {
    /// The most pieces of one aggregate.
    pub const MOST: usize = 4;

    /// Each piece with its offset.
    pub(crate) fn iter(self) -> impl Iterator<Item = (u32, Rep)> + Clone {
        let place = |end: &mut u32, rep: Rep| Some((std::mem::replace(end, *end + rep.bytes()), rep));
        self.0.into_iter().flatten().scan(0, place)
    }
}

impl Passing {
    /// In these registers, of which there are at most [`Pieces::MOST`].
    pub fn pieces(reps: impl IntoIterator<Item = Rep>) -> Passing {
        let mut reps = reps.into_iter().fuse();
        let pieces = Pieces(std::array::from_fn(|_| reps.next()));
        assert!(reps.next().is_none(), "an aggregate has too many pieces");
        Passing::Pieces(pieces)
    }
}

/// What an aggregate does if there are too few registers left for its [`Pieces`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// All of it goes on the stack, and later arguments may take the registers.
    LeaveRegisters,
    /// All of it goes on the stack, and later arguments take no register of its class.
    CloseRegisters,
    /// The same, but in a variadic call it takes the registers that are left, and the rest goes on the stack.
    CloseOrSplit,
}

/// How a callee learns where to put a result that does not travel in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultAddress {
    /// From a register that holds no argument.
    In(Reg),
    /// From a hidden first argument, which it also returns.
    First,
    /// The same, and it pops that argument.
    FirstAndPopped,
}
