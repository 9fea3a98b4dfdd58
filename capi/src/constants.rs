//! The header's numbers for the IR's enums.
//!
//! A family is numbered from its first member, in the order of the IR's own table. So a new operation needs only its
//! name in the header, and the tests fail until it is there.

use springtail::ir::{
    AccessFlags, Address, AtomicOp, BinaryOp, CallConv, Condition, ConvertOp, Linkage, Narrow, Offset,
    OverflowOp, Scale, TrapCode, Type, UnaryOp,
};
use springtail_guest::boundary::unknown;
use springtail_guest::error::{Result, misuse};

const I32: u64 = 0x1;
const I8: u64 = 0x10;
const C: i32 = 0x20;
const IMPORT: i32 = 0x31;
const LOCAL: i32 = 0x32;
const HIDDEN: i32 = 0x33;
const EXPORT: i32 = 0x34;
const NEG: i32 = 0x100;
const ADD: i32 = 0x200;
const SADD_OVERFLOW: i32 = 0x300;
const EQ: i32 = 0x400;
const SEXT: i32 = 0x500;
const ATOMIC_ADD: i32 = 0x600;

const SCALE_2: u32 = 0x1;
const SCALE_4: u32 = 0x2;
const SCALE_8: u32 = 0x4;
const SCALE_WORD: u32 = 0x8;
const AS_I8: u32 = 0x10;
const TRAPPING: u32 = 0x1000;
/// The alias class is the top byte of an access.
const CLASS_SHIFT: usize = 24;
/// A size's words lie above this bit, so that bytes which overflow 32 bits are seen to.
const WORDS_SHIFT: usize = 35;

const LINKAGES: [(i32, Linkage); 4] = [
    (IMPORT, Linkage::Import),
    (LOCAL, Linkage::Local),
    (HIDDEN, Linkage::Hidden),
    (EXPORT, Linkage::Export),
];

fn member<T: Copy>(all: &[T], first: impl Into<i128>, number: impl Into<i128>) -> Option<T> {
    all.get(usize::try_from(number.into() - first.into()).ok()?).copied()
}

/// Defines a function from a number to a member of each family.
macro_rules! families {
    ($($name:ident: $family:ident from $first:ident: $number:ty, $what:literal;)*) => {$(
        pub fn $name(number: $number) -> Result<$family> {
            member($family::ALL, $first, number).ok_or_else(|| unknown($what, number))
        }
    )*};
}

families! {
    value_type: Type from I32: u64, "type of a value";
    convention: CallConv from C: i32, "calling convention";
    unary: UnaryOp from NEG: i32, "unary operation";
    conversion: ConvertOp from SEXT: i32, "conversion";
    atomic: AtomicOp from ATOMIC_ADD: i32, "atomic operation";
}

pub fn type_number(ty: Type) -> u64 {
    I32 + ty as u64
}

/// An integer of 8 or 16 bits.
pub fn narrow(number: u64) -> Option<Narrow> {
    member(Narrow::ALL, I8, number).filter(|narrow| narrow.bytes() < 4)
}

pub fn linkage(number: i32) -> Result<Linkage> {
    LINKAGES
        .iter()
        .find(|entry| entry.0 == number)
        .map(|entry| entry.1)
        .ok_or_else(|| unknown("linkage", number))
}

pub fn linkage_number(linkage: Linkage) -> i32 {
    LINKAGES.iter().find(|entry| entry.1 == linkage).map_or(0, |entry| entry.0)
}

/// An operation on two values.
pub enum Binary {
    Arithmetic(BinaryOp),
    Overflow(OverflowOp),
    Compare(Condition),
}

pub fn binary(number: i32) -> Result<Binary> {
    (member(BinaryOp::ALL, ADD, number).map(Binary::Arithmetic))
        .or_else(|| member(OverflowOp::ALL, SADD_OVERFLOW, number).map(Binary::Overflow))
        .or_else(|| member(Condition::ALL, EQ, number).map(Binary::Compare))
        .ok_or_else(|| unknown("binary operation", number))
}

/// C knows a trap by the code of its exception.
pub fn trap(code: i32) -> Result<TrapCode> {
    TrapCode::from_exception_code(code.into()).ok_or_else(|| unknown("reason for a trap", code))
}

/// Splits `SPRINGTAIL_WORDS(words) + bytes`.
pub fn size(size: i64) -> Result<Offset> {
    let words = (i128::from(size) + (1 << (WORDS_SHIFT - 1))) >> WORDS_SHIFT;
    let bytes = i128::from(size) - (words << WORDS_SHIFT);
    let bytes =
        bytes.try_into().map_err(|_| misuse(format!("{bytes} bytes do not fit a signed 32-bit number")))?;
    Ok(Offset { words: words as i32, bytes })
}

/// Gives `address` the width and marks that are in `access`, and gives the scale.
pub fn access(mut address: Address, access: u32) -> Result<(Address, Scale)> {
    let scale = match access % AS_I8 {
        0 => Scale::One,
        SCALE_2 => Scale::Two,
        SCALE_4 => Scale::Four,
        SCALE_8 => Scale::Eight,
        SCALE_WORD => Scale::Word,
        _ => return Err(misuse("the access has two scales")),
    };
    match access % TRAPPING / AS_I8 {
        0 => {}
        width => {
            let narrow = member(Narrow::ALL, 0, width.ilog2()).filter(|_| width.is_power_of_two());
            address =
                address.narrow(narrow.ok_or_else(|| misuse("the access has two widths, or an unknown one"))?);
        }
    }
    let marks = access % (1 << CLASS_SHIFT) / TRAPPING;
    if marks >> AccessFlags::NAMED.len() != 0 {
        return Err(misuse("the access has an unknown mark"));
    }
    let set = AccessFlags::NAMED.iter().enumerate().filter(|(bit, _)| marks >> bit & 1 != 0);
    let address = set.fold(address, |address, (_, mark)| address.flags(mark.0));
    Ok((address.alias((access >> CLASS_SHIFT) as u8), scale))
}
