//! Random C signatures, each with both sides of a call written in C (`c.rs`) and in IR (`sir.rs`).
//!
//! Every caller reads its arguments through `given`, and every callee writes them through `seen`. The result
//! goes the other way. `tests/suite/c_abi/fixtures/harness.c` fills the one, pairs the sides up, and compares.

mod c;
mod sir;

use std::fmt;

use springtail_ir::{CType, CTypes, CallConv, Signature, text};

use crate::random::Random;
pub use c::write_c;
pub use sir::write_sir;

/// The most arguments of a call.
const MOST_ARGUMENTS: usize = 20;
/// The greatest size of a random aggregate. The harness has a page for each value.
const MOST_BYTES: u32 = 1000;

/// The places in `given` and `seen`: the result, the values that IR keeps across calls, and the arguments.
const RESULT: usize = 0;
const KEPT: usize = 1;
const ARGUMENTS: usize = 2;

const INTEGERS: &[CType] =
    &[CType::I8, CType::U8, CType::I16, CType::U16, CType::I32, CType::I64, CType::WORD];
const FLOATS: &[CType] = &[CType::F32, CType::F64];

/// A signature, and how its callers and callees are written.
#[derive(Clone, Debug)]
pub struct Case {
    /// What it tests, or its seed.
    pub name: String,
    /// The signature, which lists any variadic arguments.
    pub signature: Signature,
    /// How many `i64`s and `f64`s the IR keeps across its calls, to fill the preserved registers.
    pub kept: [usize; 2],
    /// How many times the IR's caller first makes the call and ignores the result.
    pub discarded: usize,
    /// Whether the IR's caller names its callee.
    pub is_direct: bool,
    /// Whether the IR's callee keeps its parameters across a call.
    pub reads_late: bool,
    /// Whether C treats each narrow integer as an `int`. So it leaves junk above those that it gives, and
    /// sees any in those that it takes.
    pub widens: bool,
}

impl Case {
    /// The case of a signature in the text form, such as `c(i8, f32) -> i32`.
    pub fn named(name: &str, signature: &str) -> Case {
        let (conv, rest) = signature.split_at(signature.find('(').expect("a signature has parameters"));
        let module =
            text::parse(&format!("import fn {conv} @f{rest}"), name).expect("the signature is valid");
        let signature = module.function_signature(module.lookup_function("f").expect("it is there")).clone();
        let name = name.into();
        Case {
            name,
            signature,
            kept: [0; 2],
            discarded: 0,
            is_direct: false,
            reads_late: false,
            widens: false,
        }
    }

    /// The case with this seed.
    pub fn random(seed: u64) -> Case {
        let mut random = Random(seed);
        let mut maker =
            Maker { floats: random.pick(&[10, 40, 40, 90]), aggregates: random.pick(&[10, 40, 80]), random };
        let count = maker.random.below(MOST_ARGUMENTS + 1);
        let mut params: Vec<CType> = (0..count).map(|_| maker.parameter()).collect();
        let result = match maker.random.below(10) {
            0 => None,
            1..=3 => Some(maker.scalar()),
            _ => Some(maker.outermost()),
        };
        let mut random = maker.random;
        let signature = if count > 0 && random.chance(25) {
            let mut extra = params.split_off(random.between(1, count.min(9)));
            extra.iter_mut().filter(|ty| **ty == CType::F32).for_each(|ty| *ty = CType::F64);
            Signature::from_c(CallConv::C, &params, result).variadic_with(&extra)
        } else {
            Signature::from_c(
                if random.chance(25) { CallConv::Stdcall } else { CallConv::C },
                &params,
                result,
            )
        };
        Case {
            name: format!("seed {seed}"),
            signature,
            kept: if random.chance(50) { [random.below(13), random.below(13)] } else { [0; 2] },
            discarded: usize::from(random.chance(10)),
            is_direct: random.chance(50),
            reads_late: random.chance(50),
            widens: random.chance(50),
        }
    }

    fn types(&self) -> CTypes {
        self.signature.to_c_types()
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{}", self.name, self.signature.conv.name(), sir::signature(self, false))
    }
}

/// Makes types. The two chances, in percent, are fixed for a signature, so that some run out of each class of
/// register.
struct Maker {
    random: Random,
    floats: usize,
    aggregates: usize,
}

impl Maker {
    fn scalar(&mut self) -> CType {
        let class = if self.random.chance(self.floats) { FLOATS } else { INTEGERS };
        class[self.random.below(class.len())].clone()
    }

    fn parameter(&mut self) -> CType {
        if self.random.chance(self.aggregates) { self.outermost() } else { self.scalar() }
    }

    /// A struct or union. Most are small, since the rules for those are the hard ones.
    fn outermost(&mut self) -> CType {
        let most = self.random.pick(&[8, 16, 16, 16, 32, 32, 64, MOST_BYTES]);
        loop {
            let only = match self.random.below(10) {
                0 | 1 => Some(FLOATS[self.random.below(2)].clone()),
                2 => Some(INTEGERS[self.random.below(4)].clone()),
                _ => None,
            };
            let ty = self.record(3, most, only.as_ref());
            if ty.size(springtail_ir::DataModel::LARGEST) <= most {
                return ty;
            }
        }
    }

    /// A struct or union that nests at most `depth` deep. If there is an `only`, all its scalars are that.
    fn record(&mut self, depth: u32, most: u32, only: Option<&CType>) -> CType {
        let count = self.random.pick(&[1, 1, 2, 2, 2, 3, 3, 4, 5]);
        let fields: Vec<CType> = (0..count).map(|_| self.field(depth - 1, most, only)).collect();
        let ty = if self.random.chance(20) { CType::union(fields) } else { CType::structure(fields) };
        ty.expect("it is within the limits")
    }

    fn field(&mut self, depth: u32, most: u32, only: Option<&CType>) -> CType {
        match self.random.below(10) {
            0 | 1 if depth > 0 => self.record(depth, most, only),
            2..=4 if depth > 0 => {
                let longest = self.random.pick(&[2, 4, 4, most as usize / 4, most as usize]);
                let length = self.random.between(1, longest) as u32;
                CType::array(self.field(depth - 1, most, only), length).expect("it is within the limits")
            }
            _ => only.cloned().unwrap_or_else(|| self.scalar()),
        }
    }
}
