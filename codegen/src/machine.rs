//! The facts about a target that shared code needs: its registers and its conventions.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub, SubAssign};

use springtail_ir::{CallConv, Type, WordSize};

use crate::CAbi;

/// How a value is held. `word` and `ref` become the integer of their size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rep {
    /// 32 bits. In a 64-bit register, the upper half is always zero.
    I32,
    /// 64 bits.
    I64,
    /// A single float.
    F32,
    /// A double float.
    F64,
}

impl Rep {
    /// How a value of type `ty` is held.
    #[inline]
    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn of(ty: Type, word: WordSize) -> Rep {
        match ty {
            Type::I32 => Rep::I32,
            Type::I64 => Rep::I64,
            Type::F32 => Rep::F32,
            Type::F64 => Rep::F64,
            Type::Word | Type::Ref | Type::StackPtr => match word {
                WordSize::Bits32 => Rep::I32,
                WordSize::Bits64 => Rep::I64,
            },
            _ => unreachable!("every type is listed"),
        }
    }

    /// A type that is held in this way on every target.
    #[inline]
    pub fn value_type(self) -> Type {
        match self {
            Rep::I32 => Type::I32,
            Rep::I64 => Type::I64,
            Rep::F32 => Type::F32,
            Rep::F64 => Type::F64,
        }
    }

    /// The size in bytes.
    #[inline]
    pub fn bytes(self) -> u32 {
        match self {
            Rep::I32 | Rep::F32 => 4,
            Rep::I64 | Rep::F64 => 8,
        }
    }

    /// The registers that hold it.
    #[inline]
    pub fn class(self) -> RegClass {
        match self {
            Rep::I32 | Rep::I64 => RegClass::Int,
            Rep::F32 | Rep::F64 => RegClass::Float,
        }
    }

    /// Whether it is a float.
    #[inline]
    pub fn is_float(self) -> bool {
        self.class() == RegClass::Float
    }
}

/// A bank of registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegClass {
    /// Integers and references.
    Int,
    /// Floats.
    Float,
}

impl RegClass {
    pub(crate) const ALL: [RegClass; 2] = [RegClass::Int, RegClass::Float];

    /// Every register that the class can have.
    #[inline]
    pub const fn registers(self) -> RegSet {
        RegSet((u32::MAX as u64) << (32 * self as u32))
    }
}

/// A register: a class, and a number below 32 in the target's encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reg(u8);

impl Reg {
    pub(crate) const COUNT: usize = 64;

    /// An integer register.
    pub const fn int(number: u8) -> Reg {
        Reg(number % 32)
    }

    /// A float register.
    pub const fn float(number: u8) -> Reg {
        Reg(32 + number % 32)
    }

    /// The number within its class.
    #[inline]
    pub const fn number(self) -> u8 {
        self.0 % 32
    }

    /// The class.
    #[inline]
    pub fn class(self) -> RegClass {
        if self.0 < 32 { RegClass::Int } else { RegClass::Float }
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        usize::from(self.0) % Reg::COUNT
    }
}

/// A set of registers. It iterates from the lowest number up, which is also the order of preference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegSet(u64);

impl RegSet {
    /// No register.
    pub const EMPTY: RegSet = RegSet(0);
    /// Every register.
    pub const ALL: RegSet = RegSet(u64::MAX);

    /// The set of these registers.
    pub const fn of(registers: &[Reg]) -> RegSet {
        match registers {
            [] => RegSet::EMPTY,
            [first, rest @ ..] => RegSet(1 << first.0).union(RegSet::of(rest)),
        }
    }

    /// The registers from `first` to `last`, both included.
    pub const fn span(first: Reg, last: Reg) -> RegSet {
        RegSet((u64::MAX << first.0) & (u64::MAX >> (63 - last.0)))
    }

    /// `|`, for constants.
    pub const fn union(self, other: RegSet) -> RegSet {
        RegSet(self.0 | other.0)
    }

    /// The set if `condition` holds, or else no register. It takes no branch.
    #[inline]
    pub(crate) fn when(self, condition: bool) -> RegSet {
        RegSet(self.0 & u64::from(condition).wrapping_neg())
    }

    /// Whether `reg` is in the set.
    #[inline]
    pub fn contains(self, reg: Reg) -> bool {
        self.0 >> reg.index() & 1 != 0
    }

    /// Whether the set is empty.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// How many registers the set has.
    #[inline]
    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// The lowest register.
    #[inline]
    pub fn first(self) -> Option<Reg> {
        (self.0 != 0).then(|| Reg(self.0.trailing_zeros() as u8))
    }

    /// The register, if the set has just one.
    #[inline]
    pub fn only(self) -> Option<Reg> {
        self.first().filter(|_| self.0 & (self.0 - 1) == 0)
    }

    /// The registers, from the lowest up.
    #[inline]
    pub fn iter(mut self) -> impl Iterator<Item = Reg> + Clone {
        std::iter::from_fn(move || self.first().inspect(|_| self.0 &= self.0 - 1))
    }
}

impl From<Reg> for RegSet {
    #[inline]
    fn from(reg: Reg) -> RegSet {
        RegSet(1 << reg.index())
    }
}

impl BitAnd for RegSet {
    type Output = RegSet;

    #[inline]
    fn bitand(self, other: RegSet) -> RegSet {
        RegSet(self.0 & other.0)
    }
}

impl<T: Into<RegSet>> BitOr<T> for RegSet {
    type Output = RegSet;

    #[inline]
    fn bitor(self, other: T) -> RegSet {
        self.union(other.into())
    }
}

impl<T: Into<RegSet>> Sub<T> for RegSet {
    type Output = RegSet;

    #[inline]
    fn sub(self, other: T) -> RegSet {
        RegSet(self.0 & !other.into().0)
    }
}

impl<T: Into<RegSet>> BitOrAssign<T> for RegSet {
    #[inline]
    fn bitor_assign(&mut self, other: T) {
        *self = *self | other;
    }
}

impl<T: Into<RegSet>> SubAssign<T> for RegSet {
    #[inline]
    fn sub_assign(&mut self, other: T) {
        *self = *self - other;
    }
}

/// An operating system, with the C toolchain whose rules the code follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum System {
    /// Linux, with ELF objects.
    Linux,
    /// Windows, with COFF objects for MinGW.
    WindowsGnu,
    /// Windows, with COFF objects for Microsoft's toolchain.
    WindowsMsvc,
}

impl System {
    /// Whether it is Windows, with either toolchain.
    #[inline]
    pub const fn is_windows(self) -> bool {
        matches!(self, System::WindowsGnu | System::WindowsMsvc)
    }
}

/// Where a calling convention puts things. Arguments that find no register go on the stack in order, each
/// in a whole number of words. Results that find none go through a hidden last argument.
#[derive(Debug)]
pub struct Convention {
    /// The argument registers of each [`RegClass`], in order.
    pub arguments: [&'static [Reg]; 2],
    /// Whether an argument in a register uses up one register of every class.
    pub is_positional: bool,
    /// The bytes below the stack arguments that a caller reserves for the callee to use.
    pub shadow_bytes: u32,
    /// The result registers of each [`RegClass`], in order.
    pub results: [&'static [Reg]; 2],
    /// The allocatable registers that a callee keeps.
    pub preserved: RegSet,
    /// Holds the target of an indirect call. It is neither an argument nor preserved, so the emitter may
    /// also use it as scratch in a direct call.
    pub callee: Reg,
}

/// The registers of `guest` code, whose frame-pointer register holds the context.
#[derive(Debug)]
pub struct GuestRegisters {
    /// It preserves nothing. What finds no register goes in the context's overflow area.
    pub convention: Convention,
    /// The registers of the first pinned words. The others stay in the context.
    pub pinned: &'static [Reg],
    /// The size of the frame that a function with none needs to call a stub.
    pub least_frame: u32,
}

/// A target, as data.
#[derive(Debug)]
pub struct Machine {
    /// The system that the code runs on.
    pub system: System,
    /// The size of a pointer.
    pub word: WordSize,
    /// The registers that hold values.
    pub allocatable: RegSet,
    /// A float register that is not allocatable, and that any move or instruction may overwrite.
    pub float_scratch: Reg,
    /// The `c` convention.
    pub c: Convention,
    /// The rest of it.
    pub c_abi: CAbi,
    /// The `tail` convention.
    pub tail: Convention,
    /// What `guest` code needs, if the target runs it.
    pub guest: Option<GuestRegisters>,
    /// The area of saved registers is rounded up to a multiple of this many bytes.
    pub save_align: u32,
    /// How many bytes of a preserved float register a callee keeps.
    pub saved_float_bytes: u32,
    /// Whether a function that calls nothing and keeps nothing in memory can go without a frame.
    pub frameless_leaves: bool,
}

impl Machine {
    /// The facts of one convention.
    #[inline]
    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn convention(&self, conv: CallConv) -> &Convention {
        match conv {
            CallConv::C | CallConv::Stdcall => &self.c,
            CallConv::Tail => &self.tail,
            CallConv::Guest => &self.guest.as_ref().expect("the pipeline has refused it").convention,
            _ => unreachable!("every convention is listed"),
        }
    }
}
