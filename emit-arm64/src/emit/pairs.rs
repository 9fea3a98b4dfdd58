//! Joins two loads, or two stores, of neighbouring places into one `ldp` or `stp`.
//!
//! The two must be consecutive instructions, with no label between them, and neither may fault. So nothing can
//! tell that they happen at once, but for a load that changes the other's base.

use super::Code;

/// The bits that say what an access is, apart from its size, its direction and its kind of register.
const FORM: u32 = 0x3b80_0000;
const SCALED: u32 = 0x3900_0000;
/// An unscaled access has these bits clear too.
const UNSCALED: (u32, u32) = (0x3800_0000, 0x0020_0c00);
const PAIR: u32 = 0x2900_0000;
const IS_FLOAT: u32 = 1 << 26;
const IS_LOAD: u32 = 1 << 22;
/// The size, the direction, the kind of register and the base, which the two must share.
const SHARED: u32 = 0xc000_0000 | IS_FLOAT | IS_LOAD | 31 << 5;

/// Appends a load or store that cannot fault.
#[inline]
pub fn push(code: &mut Code, word: u32) {
    match code.revisable().and_then(|earlier| joined(earlier, word)) {
        Some(pair) => code.revise(pair),
        None => code.push_revisable(word),
    }
}

/// The offset, in units of its own size, of an access of four or eight bytes at a base plus a constant.
#[inline]
fn units(word: u32) -> Option<i32> {
    let scale = Some(word >> 30).filter(|&scale| scale >= 2)?;
    if word & FORM == SCALED {
        return Some((word >> 10 & 0xfff) as i32);
    }
    let bytes = (word << 11) as i32 >> 23;
    (word & (FORM | UNSCALED.1) == UNSCALED.0 && bytes.trailing_zeros() >= scale).then_some(bytes >> scale)
}

#[inline]
fn joined(first: u32, second: u32) -> Option<u32> {
    if (first ^ second) & SHARED != 0 {
        return None;
    }
    let (registers, base) = ([first & 31, second & 31], first >> 5 & 31);
    let changes_base = first & IS_FLOAT == 0 && registers[0] == base;
    if first & IS_LOAD != 0 && (registers[0] == registers[1] || changes_base) {
        return None;
    }
    let (offset, [low, high]) = match (units(first)?, units(second)?) {
        (one, other) if other == one + 1 => (one, registers),
        (one, other) if one == other + 1 => (other, [registers[1], registers[0]]),
        _ => return None,
    };
    // Eight bytes are 2 in the top field for integers, and 1 for floats.
    let size = (first >> 30 & 1) << if first & IS_FLOAT == 0 { 31 } else { 30 };
    let word = PAIR | size | first & (IS_FLOAT | IS_LOAD) | high << 10 | base << 5 | low;
    (-64..64).contains(&offset).then_some(word | (offset as u32 & 0x7f) << 15)
}

#[cfg(test)]
mod tests {
    use super::joined;

    #[test]
    fn neighbours_are_joined() {
        let cases = [
            (word!(ldr x1, [x29, 256]), word!(ldr x2, [x29, 264]), word!(ldp x1, x2, [x29, 256])),
            (word!(ldr x1, [x2, 504]), word!(ldr x2, [x2, 512]), word!(ldp x1, x2, [x2, 504])),
            (word!(str x1, [sp, 8]), word!(str xzr, [sp]), word!(stp xzr, x1, [sp])),
            (word!(stur w1, [x1, -4]), word!(str w1, [x1]), word!(stp w1, w1, [x1, -4])),
            (word!(ldur d3, [x3, -256]), word!(ldur d4, [x3, -248]), word!(ldp d3, d4, [x3, -256])),
            (word!(str s0, [x5, 4]), word!(str s1, [x5, 8]), word!(stp s0, s1, [x5, 4])),
        ];
        for (first, second, pair) in cases {
            assert_eq!(joined(first, second), Some(pair), "{first:#x} {second:#x}");
        }
    }

    #[test]
    fn no_others_are() {
        let cases = [
            (word!(ldr x1, [x1]), word!(ldr x2, [x1, 8])),
            (word!(ldr x1, [x3]), word!(ldr x1, [x3, 8])),
            (word!(ldr x1, [x3]), word!(ldr x2, [x4, 8])),
            (word!(ldr x1, [x3]), word!(ldr x2, [x3, 16])),
            (word!(ldr x1, [x3]), word!(str x2, [x3, 8])),
            (word!(ldr x1, [x3]), word!(ldr d2, [x3, 8])),
            (word!(ldr w1, [x3]), word!(ldr x2, [x3, 8])),
            (word!(ldr x1, [x3, 512]), word!(ldr x2, [x3, 520])),
            (word!(ldur x1, [x3, 7]), word!(ldur x2, [x3, 15])),
            (word!(ldrsw x1, [x3]), word!(ldrsw x2, [x3, 4])),
            (word!(strh w1, [x3]), word!(strh w2, [x3, 2])),
            (word!(str x1, [x3, x4]), word!(str x2, [x3, 8])),
        ];
        for (first, second) in cases {
            assert_eq!(joined(first, second), None, "{first:#x} {second:#x}");
        }
    }
}
