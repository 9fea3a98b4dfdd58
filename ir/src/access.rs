//! How loads and stores reach memory.

use crate::{Offset, Type, Value, WordSize};

/// Where a load or store goes: base + index × scale + offset, and the marks on the access.
///
/// A lone `word`, `ref` or `stackptr` converts to one.
///
/// ```
/// # mod springtail { pub use springtail_ir as ir; }
/// use springtail::ir::{AccessFlags, Address, Narrow, Offset, Scale, Type};
/// # use springtail::ir::{CallConv, Linkage, Module, Signature, text};
/// # let mut module = Module::new();
/// # let signature = Signature::new(CallConv::Tail, &[Type::Ref, Type::Word], &[Type::I32]);
/// # let id = module.declare_function("character", Linkage::Local, signature)?;
/// # let mut b = module.build_function(id)?;
/// # let (string, index) = (b.param(0), b.param(1));
///
/// // One of the 16-bit characters that follow a header word.
/// let place = Address::new(string).index(index, Scale::Two).offset(Offset::words(1));
/// let character = b.load(Type::I32, place.narrow(Narrow::U16).flags(AccessFlags::READONLY));
/// # b.ret(&[character]);
/// # b.finish()?;
/// # module.verify()?;
/// # assert!(text::print(&module).contains("*2 + 1w] readonly"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub(crate) base: Value,
    pub(crate) index: Value,
    pub(crate) access: Access,
}

impl Address {
    /// The address in a `word`, `ref` or `stackptr`.
    pub fn new(base: Value) -> Address {
        Address { base, index: Value::NONE, access: Access::default() }
    }

    /// Sets the index, a `word`, and its scale.
    pub fn index(self, index: Value, scale: Scale) -> Address {
        Address { index, access: Access { scale, ..self.access }, ..self }
    }

    /// Sets the offset.
    pub fn offset(self, offset: impl Into<Offset>) -> Address {
        Address { access: Access { offset: offset.into(), ..self.access }, ..self }
    }

    /// Makes the access one to a narrow integer.
    pub fn narrow(self, narrow: Narrow) -> Address {
        Address { access: Access { narrow: Some(narrow), ..self.access }, ..self }
    }

    /// Adds marks.
    pub fn flags(self, flags: AccessFlags) -> Address {
        Address { access: Access { flags: self.access.flags | flags, ..self.access }, ..self }
    }

    /// Sets the alias class.
    pub fn alias(self, alias: u8) -> Address {
        Address { access: Access { alias, ..self.access }, ..self }
    }
}

impl From<Value> for Address {
    fn from(base: Value) -> Address {
        Address::new(base)
    }
}

/// How a load or store reaches memory. It need not be aligned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Access {
    /// Added to the address.
    pub offset: Offset,
    /// What the index is multiplied by.
    pub scale: Scale,
    /// The size in memory of an integer that is narrower there than its type.
    pub narrow: Option<Narrow>,
    /// What the optimiser may assume.
    pub flags: AccessFlags,
    /// Accesses of two different classes never overlap. Class 0 may overlap any.
    pub alias: u8,
}

impl Access {
    /// An access of a whole value at an offset, with no marks.
    #[inline]
    pub fn at(offset: impl Into<Offset>) -> Access {
        Access { offset: offset.into(), ..Access::default() }
    }
}

/// What an address's index is multiplied by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scale {
    /// 1.
    #[default]
    One,
    /// 2.
    Two,
    /// 4.
    Four,
    /// 8.
    Eight,
    /// The word size.
    Word,
}

impl Scale {
    /// The factor's logarithm to base two.
    #[inline]
    #[doc(hidden)]
    pub fn shift(self, word: WordSize) -> u8 {
        match self {
            Scale::One => 0,
            Scale::Two => 1,
            Scale::Four => 2,
            Scale::Eight => 3,
            Scale::Word => word.bytes().trailing_zeros() as u8,
        }
    }
}

/// A narrow integer in memory. A load extends it as its sign says; a store keeps the low bits either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Narrow {
    /// 8 bits, signed.
    I8,
    /// 8 bits, unsigned.
    U8,
    /// 16 bits, signed.
    I16,
    /// 16 bits, unsigned.
    U16,
    /// 32 bits, signed, for `i64` and `word`.
    I32,
    /// 32 bits, unsigned, for `i64` and `word`.
    U32,
}

impl Narrow {
    /// Every narrow integer.
    pub const ALL: &[Narrow] = &[Narrow::I8, Narrow::U8, Narrow::I16, Narrow::U16, Narrow::I32, Narrow::U32];

    /// The name in the text form.
    pub fn name(self) -> &'static str {
        ["i8", "u8", "i16", "u16", "i32", "u32"][self as usize]
    }

    /// The size in bytes.
    #[inline]
    pub fn bytes(self) -> u32 {
        1 << (self as u32 / 2)
    }

    /// The unsigned one of this size, if there is one.
    #[inline]
    #[doc(hidden)]
    pub fn unsigned(bytes: u32) -> Option<Narrow> {
        [Narrow::U8, Narrow::U16, Narrow::U32].into_iter().find(|narrow| narrow.bytes() == bytes)
    }

    /// Whether a load extends the sign.
    #[inline]
    pub fn is_signed(self) -> bool {
        matches!(self, Narrow::I8 | Narrow::I16 | Narrow::I32)
    }

    /// Whether a value of type `ty` can be loaded from this, or stored to it.
    #[doc(hidden)]
    pub fn accepts(self, ty: Type) -> bool {
        ty.is_int() && (self.bytes() < 4 || ty != Type::I32)
    }
}

/// The marks on an access. Combine them with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AccessFlags(u8);

impl AccessFlags {
    /// No mark: the address is good whenever the access runs, and it is never speculated.
    pub const NONE: AccessFlags = AccessFlags(0);
    /// The access may fault. It is never dropped, reordered with an effect or moved after a later load,
    /// and it has an entry in the trap table.
    pub const TRAPPING: AccessFlags = AccessFlags(1);
    /// The memory does not change while the function runs. For loads only.
    pub const READONLY: AccessFlags = AccessFlags(2);
    /// The load is harmless even on paths that would not have run it. For loads that are not `trapping`.
    pub const SPECULATABLE: AccessFlags = AccessFlags(4);
    /// A thread that sees this store can also see all that came before it. For aligned stores of integers and
    /// `ref`s that are not `trapping`.
    pub const RELEASE: AccessFlags = AccessFlags(8);

    /// Each mark with its name in the text form.
    #[doc(hidden)]
    pub const NAMED: &[(AccessFlags, &str)] = &[
        (Self::TRAPPING, "trapping"),
        (Self::READONLY, "readonly"),
        (Self::SPECULATABLE, "speculatable"),
        (Self::RELEASE, "release"),
    ];

    /// Whether every mark of `other` is set.
    #[inline]
    pub fn contains(self, other: AccessFlags) -> bool {
        self.0 & other.0 == other.0
    }
}

impl std::ops::BitOr for AccessFlags {
    type Output = AccessFlags;

    fn bitor(self, other: AccessFlags) -> AccessFlags {
        AccessFlags(self.0 | other.0)
    }
}
