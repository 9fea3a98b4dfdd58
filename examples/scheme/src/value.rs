//! What the bits of a `ref` mean. `prelude/primitives.sir` agrees with this, and has the other objects.
//!
//! | Low bits | Value | After the header |
//! | --- | --- | --- |
//! | `00` | A fixnum | |
//! | `001` | A pair | The car and the cdr |
//! | `010` | A flonum | An `f64` |
//! | `011` | A procedure, whose header's type is its arity | Its code, and its free variables |
//! | `101` | A vector | Its length, and its elements |
//! | `110` | Any other object, by its header's type | For a string, its length and 32 bits a character |
//! | `111` | A character, or another constant | |

use springtail::ir::Offset;

pub const FIXNUM_SHIFT: u32 = 2;

pub const FALSE: i64 = 0x0f;
pub const TRUE: i64 = 0x17;
pub const EMPTY_LIST: i64 = 0x1f;
pub const UNSPECIFIED: i64 = 0x27;
pub const UNBOUND: i64 = 0x2f;

pub fn fixnum(integer: i64) -> i64 {
    integer << FIXNUM_SHIFT
}

pub fn character(c: char) -> i64 {
    (c as i64) << 8 | 7
}

/// A layout of the bundled heap's: a type, which words are raw, and a tag.
#[derive(Clone, Copy)]
pub struct Layout(pub i64);

pub const PAIR: Layout = Layout(0x10);
pub const FLONUM: Layout = Layout(0x00ff_0020);
pub const VECTOR: Layout = Layout(0x50);
pub const CELL: Layout = Layout(0x60);
pub const STRING: Layout = Layout(0x01ff_0060);
pub const SYMBOL: Layout = Layout(0x0200_0060);

/// A procedure with a rest parameter, or with this many parameters or more, has this arity. It takes all its
/// arguments as one list.
pub const BY_LIST: usize = 7;

pub fn closure(arity: usize) -> Layout {
    Layout((arity as i64) << 24 | 0x01_0030)
}

impl Layout {
    pub fn tag(self) -> i32 {
        self.0 as i32 >> 4 & 7
    }

    /// Where the header's type is, from a `ref`.
    pub fn type_offset(self) -> Offset {
        Offset::bytes(3 - self.tag())
    }

    /// Where a word of the payload is, from a `ref`.
    pub fn field(self, index: usize) -> Offset {
        Offset { words: 1 + index as i32, bytes: -self.tag() }
    }
}
