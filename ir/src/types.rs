//! Value types and sizes.

use std::fmt;

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Type {
    /// A 32-bit integer. Comparisons give one that is 0 or 1.
    I32,
    /// A 64-bit integer.
    I64,
    /// An IEEE 754 binary32 number.
    F32,
    /// An IEEE 754 binary64 number.
    F64,
    /// A pointer-sized integer or raw address, never traced.
    Word,
    /// A pointer-sized value that the collector sees and may change at a safepoint.
    Ref,
    /// In `guest` code, null or an address inside the process's stack, which is rebased when that moves.
    StackPtr,
}

impl Type {
    /// Every type.
    pub const ALL: &[Type] =
        &[Type::I32, Type::I64, Type::F32, Type::F64, Type::Word, Type::Ref, Type::StackPtr];

    /// The types of `c` and `tail` code: all but `stackptr`.
    #[doc(hidden)]
    pub const NATIVE: &[Type] = Type::ALL.split_at(Type::StackPtr as usize).0;

    /// The name in the text form.
    pub fn name(self) -> &'static str {
        match self {
            Type::I32 => "i32",
            Type::I64 => "i64",
            Type::F32 => "f32",
            Type::F64 => "f64",
            Type::Word => "word",
            Type::Ref => "ref",
            Type::StackPtr => "stackptr",
        }
    }

    /// The size in bytes.
    #[inline]
    pub fn bytes(self, word: WordSize) -> u32 {
        match self {
            Type::I32 | Type::F32 => 4,
            Type::I64 | Type::F64 => 8,
            Type::Word | Type::Ref | Type::StackPtr => word.bytes(),
        }
    }

    /// Whether this is `f32` or `f64`.
    #[inline]
    pub fn is_float(self) -> bool {
        TypeSet::FLOAT.contains(self)
    }

    /// Whether this is `i32`, `i64` or `word`.
    #[inline]
    pub fn is_int(self) -> bool {
        TypeSet::INT.contains(self)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The types that an operation accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeSet(u8);

impl TypeSet {
    /// `i32`, `i64` and `word`.
    pub const INT: TypeSet = TypeSet::of(&[Type::I32, Type::I64, Type::Word]);
    /// `f32` and `f64`.
    pub const FLOAT: TypeSet = TypeSet::of(&[Type::F32, Type::F64]);
    /// The integers and the floats.
    pub const NUMBER: TypeSet = TypeSet(Self::INT.0 | Self::FLOAT.0);
    /// The integers and `ref`.
    pub const INT_OR_REF: TypeSet = TypeSet::of(&[Type::I32, Type::I64, Type::Word, Type::Ref]);
    /// What an address can be based on: `word`, `ref` and `stackptr`.
    pub const POINTER: TypeSet = TypeSet::of(&[Type::Word, Type::Ref, Type::StackPtr]);
    /// Every type.
    pub const ANY: TypeSet = TypeSet::of(Type::ALL);

    const fn of(types: &[Type]) -> TypeSet {
        match types {
            [] => TypeSet(0),
            [first, rest @ ..] => TypeSet(1 << *first as u8 | TypeSet::of(rest).0),
        }
    }

    /// Whether `ty` is in the set.
    #[inline]
    pub fn contains(self, ty: Type) -> bool {
        self.0 & 1 << ty as u8 != 0
    }

    /// The types in the set.
    pub fn iter(self) -> impl Iterator<Item = Type> {
        Type::ALL.iter().copied().filter(move |&ty| self.contains(ty))
    }
}

/// The size of `word`, `ref` and `stackptr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WordSize {
    /// Four bytes.
    Bits32,
    /// Eight bytes.
    Bits64,
}

impl WordSize {
    /// The word size of the running process.
    pub const HOST: WordSize = if size_of::<usize>() == 4 { WordSize::Bits32 } else { WordSize::Bits64 };

    /// The size in bytes.
    #[inline]
    pub const fn bytes(self) -> u32 {
        match self {
            WordSize::Bits32 => 4,
            WordSize::Bits64 => 8,
        }
    }
}

/// An offset or size: some words plus some bytes, so that one module serves both word sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Offset {
    /// The part counted in words.
    pub words: i32,
    /// The part counted in bytes.
    pub bytes: i32,
}

impl Offset {
    /// No distance.
    pub const ZERO: Offset = Offset::bytes(0);

    /// A number of bytes.
    pub const fn bytes(bytes: i32) -> Offset {
        Offset { words: 0, bytes }
    }

    /// A number of words.
    pub const fn words(words: i32) -> Offset {
        Offset { words, bytes: 0 }
    }

    /// The number of bytes on a target.
    #[inline]
    pub fn resolve(self, word: WordSize) -> i64 {
        i64::from(self.words) * i64::from(word.bytes()) + i64::from(self.bytes)
    }
}

impl From<i32> for Offset {
    fn from(bytes: i32) -> Offset {
        Offset::bytes(bytes)
    }
}
