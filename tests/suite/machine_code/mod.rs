//! Machine code as independent decoders see it, in one form for every architecture.
//!
//! An instruction becomes the whole words that it moves, and where control goes next. Whatever else it writes
//! becomes a move from [`Operand::Unknown`]. That is enough for [`symbolic`] to follow a frame.

mod arm64;
pub mod symbolic;
mod x86;

use std::collections::BTreeMap;
use std::fmt;

use springtail::Options;
use springtail::Target;
use springtail_codegen::{CompiledFunction, RelocationKind, RelocationTarget};
use springtail_ir::{FuncId, Module, Verifier};
use springtail_testkit::tools::{Machine, Platform};

use crate::level::default_options;

/// A register: the general ones by their encoding, with arm64's stack pointer as 31, then the vector ones.
pub type Register = u8;
const FIRST_VECTOR: Register = 32;
/// Holds a value between two moves of one instruction.
const SCRATCH: Register = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Based(Register, i64),
    Symbol(String),
    /// The symbol's entry in the global offset table.
    Got(String),
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    /// This many bytes at an address.
    Memory(Address, i64),
    /// The address itself.
    Address(Address),
    /// The code at an offset from the start of the function.
    Code(i64),
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Branch(Operand),
    Jump(Operand),
    Call(Operand),
    /// Returns, and then pops this many bytes.
    Return(i64),
    Trap,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub offset: usize,
    /// Each destination and source, in order.
    pub moves: Vec<(Operand, Operand)>,
    pub flow: Flow,
    /// Whether it is an addition, as ends the look-up in a table of relative jumps.
    pub is_addition: bool,
    decoded: Decoded,
}

#[derive(Clone, Debug)]
enum Decoded {
    X86(iced_x86::Instruction),
    Arm64(yaxpeax_arm::armv8::a64::Instruction),
}

/// The instructions of one function.
pub struct Code(pub Vec<Instruction>);

/// What each relocated field refers to, by its offset in the function.
pub type Relocations = BTreeMap<usize, Address>;

impl Code {
    /// Decodes every byte, or says which instruction is illegal or unknown.
    pub fn decode(machine: Machine, bytes: &[u8], relocations: &Relocations) -> Result<Code, String> {
        match machine {
            Machine::X86_64 => x86::decode(64, bytes, relocations),
            Machine::I686 => x86::decode(32, bytes, relocations),
            Machine::Aarch64 => arm64::decode(bytes, relocations),
        }
        .map(Code)
    }

    /// The place of the instruction that starts at `offset`.
    pub fn index_of(&self, offset: i64) -> Option<usize> {
        self.0.binary_search_by_key(&offset, |instruction| instruction.offset as i64).ok()
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|instruction| match &instruction.decoded {
            Decoded::X86(decoded) => writeln!(f, "{:6x}  {decoded}", instruction.offset),
            Decoded::Arm64(decoded) => writeln!(f, "{:6x}  {decoded}", instruction.offset),
        })
    }
}

pub fn target(platform: impl Into<Platform>) -> Target {
    // There is no MinGW for arm64.
    platform.into().triple().replace("aarch64-pc-windows-gnu", "aarch64-pc-windows-msvc").parse().unwrap()
}

/// Compiles each function of a module for any architecture.
pub fn compile(target: &Target, module: &Module) -> BTreeMap<FuncId, CompiledFunction> {
    compile_with(target, module, default_options())
}

pub fn compile_with(
    target: &Target,
    module: &Module,
    options: Options,
) -> BTreeMap<FuncId, CompiledFunction> {
    let (mut verifier, mut compiler) = (Verifier::default(), target.compiler(options));
    let compile = |(id, _)| {
        let mut compiled = CompiledFunction::default();
        compiler.compile(verifier.verify(module, id).unwrap(), &mut compiled).unwrap();
        (id, compiled)
    };
    module.functions().map(compile).collect()
}

/// Decodes the instructions of a compiled function.
pub fn decode(machine: Machine, module: &Module, id: FuncId, compiled: &CompiledFunction) -> Code {
    use RelocationKind::*;
    let relocations = compiled.relocations.iter().map(|relocation| {
        let name = match relocation.target {
            RelocationTarget::Symbol(symbol) => module.name(symbol),
            RelocationTarget::Library(function) => function.name(),
            RelocationTarget::Got | RelocationTarget::TlsIndex => "",
        };
        let address = match relocation.kind {
            Branch32 | Relative32 | Absolute32 | Branch26 | PageOffset12 => Address::Symbol(name.into()),
            GotRelative32 | GotOffset32 | GotAbsolute32 | GotPageOffset12 => Address::Got(name.into()),
            GotBase32 | Page21 | GotPage21 | Thread(_) => Address::Unknown,
        };
        (relocation.offset as usize, address)
    });
    Code::decode(machine, &compiled.bytes[..compiled.code_size as usize], &relocations.collect())
        .unwrap_or_else(|fault| panic!("{machine:?}, @{}: {fault}", module.name(id)))
}
