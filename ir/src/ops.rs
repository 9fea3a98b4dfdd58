//! The operations, each declared once with its name, its types and its meaning.
//!
//! The parser, the printer, the verifier, the builder and the program generator all read these tables.
//!
//! Each family is two enums. The compiler matches on the plain one, so that a new operation does not build until
//! every pass handles it. Users get its twin, which is `non_exhaustive`, so that a new operation breaks none of them.

use crate::{FunctionBuilder, Type, TypeSet, Value};

/// Declares a family of operations with their names in the text form, and its twin in the module `$public`.
macro_rules! named {
    ($(#[$doc:meta])* $family:ident in $public:ident { $($(#[$op_doc:meta])* $op:ident $name:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $family {
            $($(#[$op_doc])* $op,)*
        }

        impl $family {
            /// Every member of the family.
            pub const ALL: &[$family] = &[$($family::$op),*];

            /// The name in the text form.
            pub fn name(self) -> &'static str {
                match self {
                    $($family::$op => stringify!($name),)*
                }
            }

            /// The member that has this name in the text form.
            pub fn from_name(name: &str) -> Option<$family> {
                match name {
                    $(stringify!($name) => Some($family::$op),)*
                    _ => None,
                }
            }
        }

        pub(crate) mod $public {
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            #[non_exhaustive]
            pub enum $family {
                $($(#[$op_doc])* $op,)*
            }

            impl $family {
                /// Every member of the family. A new one goes at the end.
                pub const ALL: &[$family] = &[$($family::$op),*];

                /// The name in the text form.
                pub fn name(self) -> &'static str {
                    self.plain().name()
                }

                #[inline]
                pub(crate) fn plain(self) -> super::$family {
                    match self {
                        $($family::$op => super::$family::$op,)*
                    }
                }
            }

            #[doc(hidden)]
            impl From<super::$family> for $family {
                #[inline]
                fn from(op: super::$family) -> $family {
                    match op {
                        $(super::$family::$op => $family::$op,)*
                    }
                }
            }
        }
    };
}

/// Declares a family whose operands all have one type, from a set for each operation.
macro_rules! typed {
    (
        $(#[$doc:meta])* $family:ident in $public:ident
        { $($(#[$op_doc:meta])* $op:ident $name:ident $types:ident,)* }
    ) => {
        named! { $(#[$doc])* $family in $public { $($(#[$op_doc])* $op $name,)* } }

        impl $family {
            /// The types that the operands may have.
            #[inline]
            pub fn types(self) -> TypeSet {
                match self {
                    $($family::$op => TypeSet::$types,)*
                }
            }
        }
    };
}

/// Declares a typed family, and gives the builder a method of the same name for each operation.
macro_rules! built {
    (
        $(#[$doc:meta])* $family:ident by $general:ident $operands:tt -> $result:ty
        { $($(#[$op_doc:meta])* $op:ident $name:ident $types:ident,)* }
    ) => {
        typed! { $(#[$doc])* $family in $general { $($(#[$op_doc])* $op $name $types,)* } }

        impl FunctionBuilder<'_> {
            $(built! { @method $(#[$op_doc])* $name $general $general::$family::$op, $operands $result })*
        }
    };
    (@method $(#[$doc:meta])* $name:ident $general:ident $op:path, ($($operand:ident),*) $result:ty) => {
        $(#[$doc])*
        #[inline]
        pub fn $name(&mut self, $($operand: Value),*) -> $result {
            self.$general($op, $($operand),*)
        }
    };
}

built! {
    /// An operation from one value to one of the same type.
    UnaryOp by unary(x) -> Value {
        /// Wrapping negation of an integer, or a float with its sign bit flipped.
        Neg neg NUMBER,
        /// Every bit flipped.
        Not not INT,
        /// The number of leading zero bits; the width for 0.
        Clz clz INT,
        /// The number of trailing zero bits; the width for 0.
        Ctz ctz INT,
        /// The number of one bits.
        Popcnt popcnt INT,
        /// The bytes in reverse order.
        Bswap bswap INT,
        /// The low 8 bits, sign-extended.
        Sext8 sext8 INT,
        /// The low 16 bits, sign-extended.
        Sext16 sext16 INT,
        /// The low 8 bits, zero-extended.
        Zext8 zext8 INT,
        /// The low 16 bits, zero-extended.
        Zext16 zext16 INT,
        /// The float with its sign bit cleared.
        Abs abs FLOAT,
        /// The square root.
        Sqrt sqrt FLOAT,
        /// Rounded up to a whole number.
        Ceil ceil FLOAT,
        /// Rounded down to a whole number.
        Floor floor FLOAT,
        /// Rounded towards zero to a whole number.
        Trunc trunc FLOAT,
        /// Rounded to the nearest whole number, ties to even.
        Nearest nearest FLOAT,
    }
}

built! {
    /// An operation from two values of one type to a third of that type.
    BinaryOp by binary(x, y) -> Value {
        /// The sum; integers wrap.
        Add add NUMBER,
        /// The difference; integers wrap.
        Sub sub NUMBER,
        /// The product; integers wrap.
        Mul mul NUMBER,
        /// The high half of the signed double-width product.
        SMulHigh smulh INT,
        /// The high half of the unsigned double-width product.
        UMulHigh umulh INT,
        /// The signed quotient, rounded towards zero. Traps on a zero divisor and on `MIN / -1`.
        SDiv sdiv INT,
        /// The unsigned quotient. Traps on a zero divisor.
        UDiv udiv INT,
        /// The signed remainder, with the dividend's sign. Traps on a zero divisor; `MIN % -1` is 0.
        SRem srem INT,
        /// The unsigned remainder. Traps on a zero divisor.
        URem urem INT,
        /// Bitwise and.
        And and INT,
        /// Bitwise or.
        Or or INT,
        /// Bitwise exclusive or.
        Xor xor INT,
        /// Shift left, by the count modulo the width.
        Shl shl INT,
        /// Shift right with the sign, by the count modulo the width.
        SShr sshr INT,
        /// Shift right with zeros, by the count modulo the width.
        UShr ushr INT,
        /// Rotate left, by the count modulo the width.
        Rotl rotl INT,
        /// Rotate right, by the count modulo the width.
        Rotr rotr INT,
        /// The quotient of two floats.
        Div div FLOAT,
        /// The lesser float: NaN if either is, and -0 is below +0.
        Min min FLOAT,
        /// The greater float: NaN if either is, and +0 is above -0.
        Max max FLOAT,
        /// The first float with the sign bit of the second.
        Copysign copysign FLOAT,
    }
}

impl BinaryOp {
    /// Whether swapping the operands keeps the result, but for the sign and payload of a NaN.
    #[inline]
    pub fn is_commutative(self) -> bool {
        use BinaryOp::*;
        matches!(self, Add | Mul | SMulHigh | UMulHigh | And | Or | Xor | Min | Max)
    }

    /// Whether some operands make this trap.
    #[inline]
    pub fn can_trap(self) -> bool {
        matches!(self, BinaryOp::SDiv | BinaryOp::UDiv | BinaryOp::SRem | BinaryOp::URem)
    }
}

built! {
    /// Integer arithmetic with two results: the wrapped value, and an `i32` that is 1 if it overflowed.
    OverflowOp by overflow(x, y) -> (Value, Value) {
        /// The sum, and whether it overflowed as a signed number.
        SAdd sadd_overflow INT,
        /// The sum, and whether it carried.
        UAdd uadd_overflow INT,
        /// The difference, and whether it overflowed as a signed number.
        SSub ssub_overflow INT,
        /// The difference, and whether it borrowed.
        USub usub_overflow INT,
        /// The product, and whether it overflowed as a signed number.
        SMul smul_overflow INT,
        /// The product, and whether it overflowed as an unsigned number.
        UMul umul_overflow INT,
    }
}

built! {
    /// A comparison of two values of one type, which gives an `i32` 0 or 1.
    Condition by compare(x, y) -> Value {
        /// Equal; false if either is NaN.
        Eq eq ANY,
        /// Not equal; true if either is NaN.
        Ne ne ANY,
        /// Signed less.
        SLt slt INT,
        /// Signed less or equal.
        SLe sle INT,
        /// Signed greater.
        SGt sgt INT,
        /// Signed greater or equal.
        SGe sge INT,
        /// Unsigned less.
        ULt ult INT,
        /// Unsigned less or equal.
        ULe ule INT,
        /// Unsigned greater.
        UGt ugt INT,
        /// Unsigned greater or equal.
        UGe uge INT,
        /// Float less; false if either is NaN.
        Lt lt FLOAT,
        /// Float less or equal; false if either is NaN.
        Le le FLOAT,
        /// Float greater; false if either is NaN.
        Gt gt FLOAT,
        /// Float greater or equal; false if either is NaN.
        Ge ge FLOAT,
    }
}

impl Condition {
    /// Whether it holds of two operands that are in this order.
    pub fn holds_for(self, order: std::cmp::Ordering) -> bool {
        use Condition::*;
        match self {
            Eq => order.is_eq(),
            Ne => order.is_ne(),
            SLt | ULt | Lt => order.is_lt(),
            SLe | ULe | Le => order.is_le(),
            SGt | UGt | Gt => order.is_gt(),
            SGe | UGe | Ge => order.is_ge(),
        }
    }

    /// The condition that gives the same answer with the operands swapped.
    pub fn swapped(self) -> Condition {
        use Condition::*;
        match self {
            Eq | Ne => self,
            SLt => SGt,
            SLe => SGe,
            SGt => SLt,
            SGe => SLe,
            ULt => UGt,
            ULe => UGe,
            UGt => ULt,
            UGe => ULe,
            Lt => Gt,
            Le => Ge,
            Gt => Lt,
            Ge => Le,
        }
    }
}

named! {
    /// An operation from a value of one type to a value of another.
    ConvertOp in convert {
        /// Sign-extends `i32` to `word` or `i64`, or `word` to `i64`.
        Sext sext,
        /// Zero-extends `i32` to `word` or `i64`, or `word` to `i64`.
        Zext zext,
        /// Keeps the low bits of `i64` as `word` or `i32`, or of `word` as `i32`.
        Wrap wrap,
        /// The float nearest to a signed integer.
        SignedToFloat stof,
        /// The float nearest to an unsigned integer.
        UnsignedToFloat utof,
        /// A float rounded towards zero to a signed integer. It saturates, and NaN gives 0.
        FloatToSigned ftos,
        /// A float rounded towards zero to an unsigned integer. It saturates, and NaN gives 0.
        FloatToUnsigned ftou,
        /// `f32` to `f64`.
        Promote promote,
        /// `f64` to the nearest `f32`.
        Demote demote,
        /// The same bits, between `i32` and `f32` or between `i64` and `f64`.
        Bitcast bitcast,
        /// A `word` as a `ref`. It never moves across a safepoint.
        ToRef toref,
        /// The present bits of a `ref` as a `word`. It never moves across a safepoint.
        FromRef fromref,
        /// A `word` as a `ref` that the collector never changes, such as a small integer. It is pure.
        MakeImmediate makeimm,
        /// The bits of a `ref` that the collector never changes, as a `word`. It is pure.
        ImmediateBits immbits,
    }
}

impl ConvertOp {
    /// Whether this converts `from` to `to`.
    pub fn accepts(self, from: Type, to: Type) -> bool {
        use {ConvertOp::*, Type::*};
        match self {
            Sext | Zext => matches!((from, to), (I32, Word | I64) | (Word, I64)),
            Wrap => Zext.accepts(to, from),
            SignedToFloat | UnsignedToFloat => from.is_int() && to.is_float(),
            FloatToSigned | FloatToUnsigned => from.is_float() && to.is_int(),
            Promote => (from, to) == (F32, F64),
            Demote => (from, to) == (F64, F32),
            Bitcast => matches!((from, to), (I32, F32) | (F32, I32) | (I64, F64) | (F64, I64)),
            ToRef | MakeImmediate => (from, to) == (Word, Ref),
            FromRef | ImmediateBits => (from, to) == (Ref, Word),
        }
    }
}

typed! {
    /// A sequentially consistent read-modify-write, which gives the old value.
    AtomicOp in atomic {
        /// Adds the operand.
        Add atomic_add INT,
        /// Subtracts the operand.
        Sub atomic_sub INT,
        /// Ands with the operand.
        And atomic_and INT,
        /// Ors with the operand.
        Or atomic_or INT,
        /// Exclusive-ors with the operand.
        Xor atomic_xor INT,
        /// Stores the operand.
        Swap atomic_swap INT_OR_REF,
    }
}
