//! The shortest sequences for constants and offsets of any size. None of them changes the flags, but for
//! [`compare`], and the only scratch register that they use is [`FAR`].

use dynasmrt::aarch64::encode_floating_point_immediate;
use springtail_codegen::Rep;

use crate::emit::Code;
use crate::encode::{Arithmetic, Extend, Logical, Transfer, unsigned, with};
use crate::registers::{FAR, ZERO};

/// The instructions that put a constant in an integer register, with their Rd fields empty.
#[derive(Clone, Copy, Debug)]
pub struct Constant {
    words: [u32; 4],
    length: usize,
}

impl Constant {
    #[inline]
    pub fn new(bits: u64) -> Constant {
        match u16::try_from(bits) {
            Ok(small) => Constant::starting(word!(movz w0, small.into())),
            Err(_) => Constant::search(bits),
        }
    }

    fn starting(word: u32) -> Constant {
        Constant { words: [word, 0, 0, 0], length: 1 }
    }

    /// One instruction makes something close, and a `movk` mends each quarter that is wrong.
    fn search(bits: u64) -> Constant {
        let rep = if bits >> 32 == 0 { Rep::I32 } else { Rep::I64 };
        let quarter = |bits: u64, shift: u32| (bits >> shift) as u32 & 0xffff;
        let mend = |first: u32, made: u64| {
            let mut constant = Constant::starting(first);
            for shift in [0, 16, 32, 48].into_iter().filter(|&shift| quarter(bits ^ made, shift) != 0) {
                let size = crate::encode::size(rep) ^ crate::encode::size(Rep::I64);
                constant.words[constant.length] = word!(movk x0, quarter(bits, shift), lsl shift) ^ size;
                constant.length += 1;
            }
            constant
        };
        let wide = |word: u32, background: u64| {
            let differing = bits ^ background;
            let shift = differing.trailing_zeros() & 48;
            let field = quarter(differing, shift);
            mend(word | (shift / 16) << 21 | field << 5, background ^ u64::from(field) << shift)
        };
        let pattern = |made: u64| Some(mend(with(Logical::Or.immediate(rep, made)?, [0, ZERO]), made));
        let shorter = |best: Constant, other: Constant| if other.length < best.length { other } else { best };

        let best =
            shorter(wide(word!(rep => movz w0, 0), 0), wide(word!(rep => movn w0, 0), unsigned(rep, -1)));
        let best = pattern(bits).into_iter().fold(best, shorter);
        if best.length <= 2 {
            return best;
        }
        // A pattern with a wrong quarter has there zeros, ones, or what lies 32 bits away.
        let fillings = [0, u64::MAX, bits.rotate_left(32)];
        let masks = [0xffff, 0xffff << 16, 0xffff << 32, 0xffff << 48, 0xffff_ffff, 0xffff_ffff << 32];
        let near = masks.into_iter().flat_map(|mask| fillings.map(|filling| bits & !mask | filling & mask));
        near.filter_map(pattern).fold(best, shorter)
    }

    /// How many instructions it takes.
    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn emit(&self, code: &mut Code, to: u8) {
        self.words[..self.length].iter().for_each(|&word| code.push_u32(with(word, [to])));
    }
}

/// The one instruction that puts these bits in a float register, if there is one.
pub fn float(rep: Rep, bits: u64) -> Option<u32> {
    if bits == 0 {
        return Some(word!(movi v0.s2, 0));
    }
    let single = if rep == Rep::F32 { f32::from_bits(bits as u32) } else { f64::from_bits(bits) as f32 };
    let is_exact = rep == Rep::F32 || f64::from(single).to_bits() == bits;
    (is_exact && encode_floating_point_immediate(single).is_some()).then(|| word!(rep => fmov s0, single))
}

/// Two additions that together add `number`, if it has at most 24 bits.
pub fn two_additions(rep: Rep, number: i64) -> Option<[u32; 2]> {
    let low = number % (1 << 12);
    Some([Arithmetic::Add.immediate(rep, number - low)?, Arithmetic::Add.immediate(rep, low)?])
}

/// `to = from + number`, where register 31 is the stack pointer.
pub fn add(code: &mut Code, rep: Rep, to: u8, from: u8, number: i64) {
    if let Some(word) = Arithmetic::Add.immediate(rep, number) {
        code.push_u32(with(word, [to, from]));
    } else if let Some([high, low]) = two_additions(rep, number) {
        code.push_u32(with(high, [to, from]));
        code.push_u32(with(low, [to, to]));
    } else {
        Constant::new(unsigned(rep, number)).emit(code, FAR);
        let whole = if rep == Rep::I32 { Extend::U32 } else { Extend::Whole };
        code.push_u32(with(Arithmetic::Add.extended(rep, whole, 0), [to, from, FAR]));
    }
}

/// Sets the flags as for `register - number`.
pub fn compare(code: &mut Code, rep: Rep, register: u8, number: i64) {
    let word = Arithmetic::Subs.immediate(rep, number).unwrap_or_else(|| {
        Constant::new(unsigned(rep, number)).emit(code, FAR);
        with(Arithmetic::Subs.plain(rep), [0, 0, FAR])
    });
    code.push_u32(with(word, [ZERO, register]));
}

/// Emits what it takes to reach `base + offset`, and gives the access itself with its Rt field empty.
#[inline]
pub fn reach(code: &mut Code, transfer: Transfer, base: u8, offset: i64) -> u32 {
    match transfer.offset(offset) {
        Some(word) => with(word, [0, base]),
        None => reach_far(code, transfer, base, offset),
    }
}

fn reach_far(code: &mut Code, transfer: Transfer, base: u8, offset: i64) -> u32 {
    let high = Arithmetic::Add.immediate(Rep::I64, offset & !0xfff);
    let split = high.zip(transfer.offset(offset & 0xfff));
    if let Some((add, access)) = split {
        code.push_u32(with(add, [FAR, base]));
        return with(access, [0, FAR]);
    }
    Constant::new(offset as u64).emit(code, FAR);
    with(transfer.indexed(Extend::Whole, 0).expect("an index needs no scale"), [0, base, FAR])
}
