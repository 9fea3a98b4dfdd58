//! Value types, sizes and signatures.

use std::fmt;
use std::sync::Arc;

use crate::CTypes;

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

/// A calling convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CallConv {
    /// The platform's C convention: at most one result, and no tail calls.
    C,
    /// The convention of the Win32 API, in which the callee pops its arguments. On any target but 32-bit
    /// Windows it is `c`.
    Stdcall,
    /// Guaranteed tail calls and many results, on the native stack.
    Tail,
    /// Guaranteed tail calls, many results, handlers and polls, on the movable stack of a process.
    Guest,
}

impl CallConv {
    /// Every convention.
    pub const ALL: &[CallConv] = &[CallConv::C, CallConv::Stdcall, CallConv::Tail, CallConv::Guest];

    /// The name in the text form.
    pub fn name(self) -> &'static str {
        match self {
            CallConv::C => "c",
            CallConv::Stdcall => "stdcall",
            CallConv::Tail => "tail",
            CallConv::Guest => "guest",
        }
    }

    /// Whether this is `c` or `stdcall`.
    #[inline]
    pub fn is_c(self) -> bool {
        matches!(self, CallConv::C | CallConv::Stdcall)
    }

    /// The type of a stack slot's address in a function of this convention.
    #[inline]
    #[doc(hidden)]
    pub fn slot_address_type(self) -> Type {
        if self == CallConv::Guest { Type::StackPtr } else { Type::Word }
    }
}

/// All that a caller must know of a callee.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Signature {
    /// The calling convention.
    pub conv: CallConv,
    /// The types of the fixed parameters.
    pub params: Vec<Type>,
    /// The types of the results.
    pub results: Vec<Type>,
    /// A call may pass more arguments, as to C's `printf`. Such a function can be called but not defined.
    pub variadic: bool,
    /// The callee never collects, so a call to it is no safepoint.
    pub nogc: bool,
    /// A call is rare: its block is cold, and saves and restores whatever the paths around it keep in
    /// registers.
    pub preserve_all: bool,
    /// The callee never returns.
    pub noreturn: bool,
    /// The `c` callee may wait for long, so other threads may collect while `guest` code calls it. It means
    /// nothing to any other caller.
    pub blocking: bool,
    pub(crate) c_types: Option<Arc<CTypes>>,
}

impl Signature {
    /// The most parameters, and the most results, of a `tail` or `guest` signature.
    pub const MAX_TAIL_ARITY: usize = 255;
    /// The most parameters of a `c` or `stdcall` signature, and the most arguments of a variadic call.
    pub const MAX_C_ARITY: usize = 65_535;

    /// A signature with no marks. [`Signature::from_c`] makes one with structs, unions or narrow integers.
    pub fn new(conv: CallConv, params: &[Type], results: &[Type]) -> Signature {
        Signature {
            conv,
            params: params.to_vec(),
            results: results.to_vec(),
            variadic: false,
            nogc: false,
            preserve_all: false,
            noreturn: false,
            blocking: false,
            c_types: None,
        }
    }

    /// Sets [`variadic`](Signature::variadic).
    pub fn variadic(self) -> Signature {
        Signature { variadic: true, ..self }
    }

    /// Sets [`nogc`](Signature::nogc).
    pub fn nogc(self) -> Signature {
        Signature { nogc: true, ..self }
    }

    /// Sets [`preserve_all`](Signature::preserve_all).
    pub fn preserve_all(self) -> Signature {
        Signature { preserve_all: true, ..self }
    }

    /// Sets [`noreturn`](Signature::noreturn).
    pub fn noreturn(self) -> Signature {
        Signature { noreturn: true, ..self }
    }

    /// Sets [`blocking`](Signature::blocking).
    pub fn blocking(self) -> Signature {
        Signature { blocking: true, ..self }
    }

    /// Says what the convention forbids about this signature, if anything.
    pub(crate) fn fault(&self) -> Option<String> {
        let most = Self::MAX_TAIL_ARITY;
        let mentions = |ty| self.params.contains(&ty) || self.results.contains(&ty);
        match self.conv {
            CallConv::C | CallConv::Stdcall if self.results.len() > 1 => Some(format!(
                "a `{}` signature has at most one result; `tail` allows several",
                self.conv.name()
            )),
            CallConv::C | CallConv::Stdcall if self.params.len() > Self::MAX_C_ARITY => Some(format!(
                "a `{}` signature has at most {} parameters",
                self.conv.name(),
                Self::MAX_C_ARITY
            )),
            CallConv::Stdcall | CallConv::Tail | CallConv::Guest if self.variadic => {
                Some("only a `c` signature can be variadic".into())
            }
            CallConv::Tail | CallConv::Guest if self.params.len() > most || self.results.len() > most => {
                let conv = self.conv.name();
                Some(format!("a `{conv}` signature has at most {most} parameters and {most} results"))
            }
            CallConv::C | CallConv::Stdcall | CallConv::Tail if mentions(Type::StackPtr) => Some(
                "only a `guest` signature can have a `stackptr`; a `nogc` callee takes one for a `word`"
                    .into(),
            ),
            CallConv::Guest if self.results.contains(&Type::StackPtr) => {
                Some("a `stackptr` cannot be returned; return an offset from one that the caller has".into())
            }
            CallConv::Guest if self.nogc => {
                Some("a `guest` function cannot be `nogc`, since any call may move its stack".into())
            }
            CallConv::Tail | CallConv::Guest if self.blocking => {
                Some("only a `c` signature can be `blocking`".into())
            }
            _ if self.blocking && self.nogc => {
                Some("a `blocking` call lets other threads collect, so it cannot be `nogc` too".into())
            }
            _ if self.blocking && mentions(Type::Ref) => Some(
                "objects may move during a `blocking` call, so it takes and gives no `ref`; pass a copy"
                    .into(),
            ),
            _ => self.c_types()?.fault(self).map(String::from),
        }
    }
}
