//! A small random generator whose whole state is its seed, and the numbers that break compilers.

use springtail_ir::Type;

/// SplitMix64. It gives the same numbers in every process, whatever its word size.
#[derive(Clone, Debug)]
pub struct Random(pub u64);

/// Mixes two numbers into one that depends on every bit of both.
pub fn mix(first: u64, second: u64) -> u64 {
    Random(first.rotate_left(23) ^ Random(second).bits()).bits()
}

impl Random {
    /// 64 random bits.
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    /// A number from 0 up to, but without, `limit`.
    pub fn below(&mut self, limit: usize) -> usize {
        (self.bits() % limit as u64) as usize
    }

    /// A number from `least` to `most`.
    pub fn between(&mut self, least: usize, most: usize) -> usize {
        least + self.below(most - least + 1)
    }

    /// True `percent` times in a hundred.
    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    /// One of `items`.
    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    /// The bits of a number of type `ty`, most often at a boundary of arithmetic or of some encoding.
    pub fn number(&mut self, ty: Type) -> u64 {
        match ty {
            Type::F32 => {
                let bits = (self.float() as f32).to_bits();
                self.near(bits.into(), 32, 0x7f80_0000)
            }
            Type::F64 => {
                let bits = self.float().to_bits();
                self.near(bits, 64, 0x7ff0 << 48)
            }
            Type::I32 => self.integer(32) & u64::from(u32::MAX),
            Type::I64 | Type::Word | Type::Ref | Type::StackPtr => self.integer(64),
            _ => unreachable!("every type is listed"),
        }
    }

    fn integer(&mut self, width: usize) -> u64 {
        let magnitude = match self.below(12) {
            0 | 1 => self.below(3) as u64,
            2 => self.below(11) as u64,
            3 => self.below(70) as u64,
            4 | 5 => {
                (1u64 << self.pick(&[7, 8, 12, 15, 16, 24, 31, 32, width - 1])).wrapping_add(self.nudge())
            }
            6 => (1u64 << self.below(width)).wrapping_add(self.nudge()),
            7 => {
                // A rotated run of ones in each lane, as in arm64's logical immediates.
                let lane = self.pick(&[2, 4, 8, 16, 32, width, width]);
                let run = (1u64 << self.between(1, lane - 1)) - 1;
                (run * (u64::MAX / (u64::MAX >> (64 - lane)))).rotate_left(self.below(64) as u32)
            }
            8 => (self.bits() & self.pick(&[0xfff, 0xffff])) << self.pick(&[0, 12, 16, 32, 48]),
            9 => self.bits() >> self.below(64),
            _ => self.bits(),
        };
        if self.chance(30) { magnitude.wrapping_neg() } else { magnitude }
    }

    fn nudge(&mut self) -> u64 {
        self.pick(&[u64::MAX, 0, 0, 1])
    }

    fn float(&mut self) -> f64 {
        let magnitude = match self.below(8) {
            0 => self.pick(&[0.0, 0.0, 1.0, f64::INFINITY]),
            1 => self.pick(&[f64::MAX, f64::MIN_POSITIVE, f32::MAX.into(), f32::MIN_POSITIVE.into()]),
            2 => (1u128 << self.pick(&[23, 24, 31, 32, 52, 53, 63, 64])) as f64,
            3 | 4 => self.below(64) as f64 / 2.0,
            5 => self.integer(64) as f64,
            _ => self.below(1 << 30) as f64 / 1000.0,
        };
        if self.chance(35) { -magnitude } else { magnitude }
    }

    /// The float with these bits, or now and then its neighbour or a NaN of any kind.
    fn near(&mut self, bits: u64, width: u32, exponent: u64) -> u64 {
        let bits = match self.below(25) {
            0 => exponent | self.bits() | 1,
            1..=5 => bits.wrapping_add(self.nudge()),
            _ => bits,
        };
        bits & u64::MAX >> (64 - width)
    }
}
