//! References to labels, at any distance.
//!
//! | Span | Near | Within 128 MiB | Further |
//! | --- | --- | --- | --- |
//! | Jump | `b` | | far address, `br` |
//! | Branch | within 1 MiB, or 32 KiB on a bit | the opposite branch over a `b` | the opposite branch over a far jump |
//! | Address | `adr`, within 1 MiB | | far address |
//! | Literal | `ldr`, within 1 MiB | | far address, `ldr` |
//!
//! A far address is `adr` for the low 16 bits of the distance, and an addition of the rest. `adrp` would not
//! do, since a function does not know where in a page it lies. The long forms overwrite x16 and x17, but
//! not the flags, and nothing at all on the path that falls through.

use springtail_codegen::Spans;

use crate::encode::{opposite, with};
use crate::registers::{FAR, SCRATCH};

/// The bits of a signed distance in bytes that each kind of instruction holds.
const JUMP_BITS: u32 = 28;
const NEAR_BITS: u32 = 21;
const BIT_TEST_BITS: u32 = 16;

const FAR_ADDRESS_SIZE: u8 = 12;

#[derive(Clone, Copy, Debug)]
pub enum Span {
    Jump,
    /// A conditional branch, with no distance in it.
    Branch(u32),
    /// Puts the label's address in a register other than x17.
    Address(u8),
    /// Loads the eight bytes at the label into a float register.
    Literal(u8),
    /// An entry of a jump table.
    Entry,
}

impl Spans for Span {
    #[inline]
    fn size(self, distance: i64) -> u8 {
        match self {
            Span::Jump if fits(distance, JUMP_BITS) => 4,
            Span::Branch(word) if fits(distance, reach(word)) => 4,
            Span::Branch(_) => 4 + Span::Jump.size(distance - 4),
            Span::Address(_) | Span::Literal(_) if fits(distance, NEAR_BITS) => 4,
            Span::Address(_) => FAR_ADDRESS_SIZE,
            Span::Jump | Span::Literal(_) => FAR_ADDRESS_SIZE + 4,
            Span::Entry => 4,
        }
    }

    #[inline]
    fn write(self, size: u8, distance: i64, out: &mut Vec<u8>) {
        let near = distance as i32;
        let last = match (self, size) {
            (Span::Jump, 4) => word!(b near),
            (Span::Branch(word), 4) => aim(word, near),
            (Span::Address(to), 4) => word!(adr X(to), near),
            (Span::Literal(to), 4) => word!(ldr D(to), near),
            (Span::Entry, _) => near as u32,
            (Span::Branch(word), _) => {
                out.extend(aim(opposite(word), size.into()).to_le_bytes());
                return Span::Jump.write(size - 4, distance - 4, out);
            }
            (Span::Address(to), _) => return far_address(to, near, out),
            (Span::Jump, _) => {
                far_address(SCRATCH, near, out);
                word!(br X(SCRATCH))
            }
            (Span::Literal(to), _) => {
                far_address(SCRATCH, near, out);
                word!(ldr D(to), [XSP(SCRATCH)])
            }
        };
        out.extend_from_slice(&last.to_le_bytes());
    }
}

/// The one instruction that jumps by `distance`, if there is one.
pub fn jump(distance: i32) -> Option<u32> {
    fits(distance.into(), JUMP_BITS).then(|| word!(b distance))
}

#[inline]
fn fits(distance: i64, bits: u32) -> bool {
    matches!(distance >> (bits - 1), 0 | -1)
}

/// The bits of distance that a conditional branch holds.
#[inline]
fn reach(branch: u32) -> u32 {
    let tests_bit = branch >> 25 & 0x3f == word!(tbz w0, 0, 0) >> 25;
    if tests_bit { BIT_TEST_BITS } else { NEAR_BITS }
}

#[inline]
fn aim(branch: u32, distance: i32) -> u32 {
    branch | (distance as u32 & ((1 << reach(branch)) - 1)) >> 2 << 5
}

fn far_address(to: u8, distance: i32, out: &mut Vec<u8>) {
    let (high, low) = (distance >> 16, distance & 0xffff);
    let words = [
        word!(adr X(to), low),
        with(if high < 0 { word!(movn x0, !high as u32) } else { word!(movz x0, high as u32) }, [FAR]),
        word!(add X(to), X(to), X(FAR), lsl 16),
    ];
    out.extend(words.into_iter().flat_map(u32::to_le_bytes));
}
