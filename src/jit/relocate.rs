//! Filling in the fields of code that refer to symbols.

use springtail_codegen::RelocationKind;

use crate::ir::WordSize;

/// How far a [`RelocationKind::Branch26`] reaches, either way.
pub(super) const BRANCH26_REACH: u64 = 1 << 27;

/// The size of a veneer.
pub(super) const VENEER_SIZE: usize = 12;

/// Whether the kind refers to a symbol's entry in the global offset table, rather than to the symbol.
pub(super) fn needs_entry(kind: RelocationKind) -> bool {
    use RelocationKind::*;
    matches!(kind, GotRelative32 | GotOffset32 | GotAbsolute32 | GotPage21 | GotPageOffset12)
}

/// Whether the kind is that of a direct call or tail call.
pub(super) fn is_branch(kind: RelocationKind) -> bool {
    matches!(kind, RelocationKind::Branch32 | RelocationKind::Branch26)
}

/// A `b` or `bl` with another distance, if that is in reach.
pub(super) fn branch26(instruction: u32, distance: i64) -> Option<u32> {
    Some(instruction >> 26 << 26 | signed_field(distance >> 2, 26)?)
}

/// Code that is being relocated, before it is copied to where it runs.
pub(super) struct Patcher<'a> {
    pub code: &'a mut [u8],
    /// Where the code will run.
    pub address: u64,
    /// The base that offsets into the global offset table count from.
    pub got: u64,
    pub word: WordSize,
}

impl Patcher<'_> {
    /// Makes the field at `offset` refer to `target`, which includes the addend and is the entry's address
    /// if the kind needs one. If that is out of reach it changes nothing, and gives `None`.
    pub fn patch(&mut self, offset: usize, kind: RelocationKind, target: u64) -> Option<()> {
        use RelocationKind::*;
        let place = self.address + offset as u64;
        let from = |origin: u64| target.wrapping_sub(origin) as i64;
        let bits = match kind {
            Branch32 | Relative32 | GotRelative32 | GotBase32 => self.displacement(from(place))?,
            GotOffset32 => self.displacement(from(self.got))?,
            Absolute32 | GotAbsolute32 => target as u32,
            Branch26 => signed_field(from(place) >> 2, 26)?,
            Page21 | GotPage21 => {
                let pages = signed_field(from(place & !0xfff) >> 12, 21)?;
                (pages & 3) << 29 | (pages >> 2) << 5
            }
            PageOffset12 => (target as u32 & 0xfff) << 10,
            GotPageOffset12 => (target as u32 & 0xfff) >> 3 << 10,
            Thread(_) => unreachable!("a JIT's code finds thread-local data in the runtime's tables"),
        };
        let field: &mut [u8; 4] = self.code[offset..].first_chunk_mut()?;
        *field = (u32::from_le_bytes(*field) | bits).to_le_bytes();
        Some(())
    }

    /// Addresses wrap on a 32-bit machine, so there everything is in reach.
    fn displacement(&self, distance: i64) -> Option<u32> {
        (self.word == WordSize::Bits32 || i32::try_from(distance).is_ok()).then_some(distance as u32)
    }

    /// Sends the [`RelocationKind::Branch26`] at `offset` to `target` through a veneer, written at the
    /// offset `veneer`. The veneer changes only x16, which a linker's veneer may change too.
    pub fn patch_through_veneer(&mut self, offset: usize, veneer: usize, target: u64) -> Option<()> {
        // adrp x16, page; add x16, x16, offset; br x16
        let instructions = [0x9000_0010_u32, 0x9100_0210, 0xd61f_0200].map(u32::to_le_bytes);
        self.code[veneer..veneer + VENEER_SIZE].copy_from_slice(instructions.as_flattened());
        self.patch(veneer, RelocationKind::Page21, target)?;
        self.patch(veneer + 4, RelocationKind::PageOffset12, target)?;
        self.patch(offset, RelocationKind::Branch26, self.address + veneer as u64)
    }
}

/// The low `width` bits of `value`, if it fits in that many with its sign.
fn signed_field(value: i64, width: u32) -> Option<u32> {
    matches!(value >> (width - 1), 0 | -1).then_some(value as u32 & ((1 << width) - 1))
}

#[cfg(test)]
mod tests {
    use RelocationKind::*;

    use super::*;

    /// In the middle of a page.
    const PLACE: u64 = 0x7_0000_0800;

    fn patched(field: u32, kind: RelocationKind, distance: i64) -> Option<u32> {
        let mut code = field.to_le_bytes();
        let mut patcher =
            Patcher { code: &mut code, address: PLACE, got: PLACE - 64, word: WordSize::Bits64 };
        patcher.patch(0, kind, PLACE.wrapping_add_signed(distance))?;
        Some(u32::from_le_bytes(code))
    }

    /// The arm64 encodings are those that `llvm-mc` gives.
    #[test]
    fn each_field_reaches_its_limits_and_no_further() {
        let (b, adrp) = (0x1400_0000, 0x9000_0010);
        for (field, kind, distance, expected) in [
            (0, Branch32, -(1 << 31), Some(0x8000_0000)),
            (0, Branch32, 1 << 31, None),
            (0, GotOffset32, 8, Some(72)),
            (b, Branch26, (1 << 27) - 4, Some(0x15ff_ffff)),
            (b, Branch26, 1 << 27, None),
            (b, Branch26, -(1 << 27), Some(0x1600_0000)),
            (b, Branch26, -(1 << 27) - 4, None),
            (adrp, Page21, -0x800, Some(adrp)),
            (adrp, Page21, -0x801, Some(0xf0ff_fff0)),
            (adrp, Page21, (1 << 32) - 0x801, Some(0xf07f_fff0)),
            (adrp, Page21, (1 << 32) - 0x800, None),
            (adrp, GotPage21, -(1 << 32), Some(0x9080_0010)),
            (0x9100_0210, PageOffset12, 0x7f0, Some(0x913f_c210)),
            (0xf940_0000, GotPageOffset12, 0x7f8, Some(0xf947_fc00)),
        ] {
            assert_eq!(patched(field, kind, distance), expected, "{kind:?} at {distance:#x}");
        }
    }
}
