//! What compiling a function gives. The JIT and the object writer consume the same product.

use std::ops::Range;
use std::time::Duration;

use springtail_abi::{FrameKind, GuestState};
use springtail_ir::{Error, FuncId, Function, SourcePos, Symbol, TrapCode, Value, Verified};

/// A compiler for one target. It keeps its scratch memory from one function to the next.
pub trait Compile: Send {
    /// Compiles a function into `out`, whose old contents go and whose memory is reused. It fails only
    /// when the function passes a limit, such as the size of a frame.
    fn compile(&mut self, function: Verified<'_>, out: &mut CompiledFunction) -> Result<(), Error>;

    /// The function as it stands after one of the [`PASSES`](crate::PASSES).
    fn after_pass(&mut self, function: Verified<'_>, pass: &str) -> Result<Function, Error>;

    /// The time spent so far, if [`Options::timings`] is set.
    fn timings(&self) -> &Timings;
}

/// How hard the compiler tries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OptLevel {
    /// Compile as fast as possible.
    #[default]
    O0,
    /// Make the fastest code.
    O2,
}

/// The choices that do not depend on the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// How hard to try.
    pub level: OptLevel,
    /// Measure each phase.
    pub timings: bool,
    /// Fill in [`CompiledFunction::marks`] even for a function with no source positions.
    pub annotate: bool,
    /// A stress mode: allocate from as few registers as the target's instructions allow.
    pub few_registers: bool,
    /// A stress mode: inline far larger callees than is worth it.
    pub greedy_inlining: bool,
    /// Verify the function again after each pass.
    pub verify_passes: bool,
    /// Prove that the registers, slots and roots of each function are right.
    pub check_allocation: bool,
    /// Make each `guard` that is sure to be the module's own a [`GuardSite`], rather than a test of its flag.
    pub patch_guards: bool,
    /// How to find thread-local data. It must suit the target's system.
    pub thread_access: crate::ThreadAccess,
}

/// A phase of the pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Polls, and the optimiser.
    Optimise,
    /// Rewriting what the target cannot do directly.
    Legalise,
    /// Block order, loops and frequencies.
    Analyse,
    /// Instruction selection.
    Select,
    /// Liveness and next uses.
    Liveness,
    /// Register and slot allocation.
    Allocate,
    /// Encoding.
    Emit,
    /// [`Options::check_allocation`].
    Check,
}

/// The time spent in each phase.
#[derive(Clone, Debug, Default)]
pub struct Timings([Duration; 8]);

impl Timings {
    const NAMES: [&str; 8] =
        ["optimise", "legalise", "analyse", "select", "liveness", "allocate", "emit", "check"];

    /// Adds to the time of a phase.
    pub fn add(&mut self, phase: Phase, time: Duration) {
        self.0[phase as usize] += time;
    }

    /// Each phase's name and time, in the pipeline's order. The check is there only if it has run.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        Self::NAMES.into_iter().zip(self.0).filter(|&(name, time)| name != "check" || !time.is_zero())
    }
}

/// Position-independent machine code with all that describes it. Every list is sorted by offset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CompiledFunction {
    /// The instructions, then any jump tables and constants. Place it at a multiple of
    /// [`CompiledFunction::ALIGN`].
    pub bytes: Vec<u8>,
    /// How many of the bytes are instructions.
    pub code_size: u32,
    /// The references to symbols. Their fields hold zero.
    pub relocations: Vec<Relocation>,
    /// How to unwind from each instruction.
    pub unwind: Vec<UnwindStep>,
    /// The bytes from the stack pointer up to the frame pointer in the function's body, or 0 with no frame.
    pub frame_size: u32,
    /// Which stack the frame is on. A guest frame's base stands for its frame pointer, here and in `roots`.
    pub frame_kind: FrameKind,
    /// The calls at which a collection may happen.
    pub safepoints: Vec<Safepoint>,
    /// The roots of all the safepoints, as offsets in bytes from the frame pointer.
    pub roots: Vec<i32>,
    /// The instructions that trap or may fault.
    pub traps: Vec<TrapSite>,
    /// The no-ops that stand for guards.
    pub guards: Vec<GuardSite>,
    /// Which IR instruction each stretch of code comes from.
    pub marks: Vec<SourceMark>,
    /// The calls that were inlined. A field called `inlined` counts these from 1, and is 0 in the function's
    /// own code. A call comes before those that are inlined into its callee.
    pub inlined: Vec<InlinedCall>,
    /// Whether this is no body, but the entry that a JIT puts before one.
    pub is_entry: bool,
}

impl CompiledFunction {
    /// The alignment that a function needs.
    pub const ALIGN: u32 = 16;

    /// The roots in memory at one of this function's safepoints: the `ref`s, then any `stackptr`s, each in
    /// rising order.
    pub fn roots_of(&self, safepoint: &Safepoint) -> &[i32] {
        &self.roots[safepoint.roots.start as usize..safepoint.roots.end as usize]
    }
}

/// A field of the code that refers to a symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation {
    /// Where the field is: P in the formulas of [`RelocationKind`].
    pub offset: u32,
    /// How to fill it.
    pub kind: RelocationKind,
    /// The symbol, whose address is S.
    pub target: RelocationTarget,
    /// A, as in an ELF `rela` entry.
    pub addend: i32,
}

/// What a relocation refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RelocationTarget {
    /// A symbol of the module.
    Symbol(Symbol),
    /// A function of the C library, which is reached like any import.
    Library(LibraryCall),
    /// The global offset table itself, for [`RelocationKind::GotBase32`].
    Got,
    /// `_tls_index`, where the Windows loader numbers the image's thread-local block.
    TlsIndex,
}

/// A function of the C library that generated code calls by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LibraryCall {
    /// For `copy`.
    Memmove,
    /// For `fill`.
    Memset,
}

impl LibraryCall {
    /// The function's name in C.
    pub fn name(self) -> &'static str {
        match self {
            LibraryCall::Memmove => "memmove",
            LibraryCall::Memset => "memset",
        }
    }
}

/// How a relocated field is computed. G is the address of the symbol's entry in the global offset table,
/// GOT is that table's base, and page(x) is x without its low 12 bits.
///
/// Code reaches an import only through its entry. It takes the address of an exported symbol from the
/// entry too, as a shared library must, and always uses that of a weak one. The kinds that use S name a symbol that the module defines, and
/// bind to that definition whatever its linkage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RelocationKind {
    /// 32 bits of S + A - P, in a call or jump.
    Branch32,
    /// 32 bits of S + A - P, in an address.
    Relative32,
    /// 32 bits of G + A - P.
    GotRelative32,
    /// 32 bits of GOT + A - P.
    GotBase32,
    /// 32 bits of G + A - GOT.
    GotOffset32,
    /// 32 bits of S + A. Only 32-bit Windows has it, whose loader patches code.
    Absolute32,
    /// 32 bits of G + A, likewise.
    GotAbsolute32,
    /// (S + A - P) / 4 in the low 26 bits of a call or jump. The linker may add a veneer.
    Branch26,
    /// (page(S + A) - page(P)) / 4096 in the 21-bit field of a page-address instruction.
    Page21,
    /// The low 12 bits of S + A in an add instruction.
    PageOffset12,
    /// (page(G) - page(P)) / 4096 in the 21-bit field of a page-address instruction.
    GotPage21,
    /// The low 12 bits of G, divided by 8, in a load instruction.
    GotPageOffset12,
    /// Part of a look-up of thread-local data.
    Thread(crate::ThreadField),
}

/// A change in how to unwind, which holds from `offset` on.
///
/// At offset 0 the state is that of the target's call instruction: the canonical frame address (CFA) is
/// the stack pointer before the call, and no register is saved. Registers have their DWARF numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnwindStep {
    /// The end of the instruction that makes the change.
    pub offset: u32,
    /// The change.
    pub op: UnwindOp,
}

/// A change in how to unwind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnwindOp {
    /// The CFA is now a register plus an offset.
    Cfa {
        /// The register.
        register: u16,
        /// The offset in bytes.
        offset: i32,
    },
    /// The caller's value of a register is now in memory.
    Saved {
        /// The register.
        register: u16,
        /// Where it is, in bytes from the CFA.
        offset: i32,
    },
    /// This register holds the caller's value again.
    Restored(u16),
    /// An epilogue starts: remember the state.
    Remember,
    /// The epilogue is over: go back to the state remembered.
    Recall,
}

/// A call at which a collection may happen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Safepoint {
    /// The call's return address.
    pub offset: u32,
    /// Its part of [`CompiledFunction::roots`]. Safepoints may share one.
    pub roots: Range<u32>,
    /// The rest, in a `guest` function.
    pub guest: Option<GuestState>,
    /// The call's source position.
    pub position: Option<SourcePos>,
    /// The inlined call that it is in.
    pub inlined: u32,
}

/// An instruction that traps or may fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrapSite {
    /// The start of the instruction.
    pub offset: u32,
    /// The reason.
    pub code: TrapCode,
    /// The source position.
    pub position: Option<SourcePos>,
    /// The inlined call that it is in.
    pub inlined: u32,
}

/// A no-op that becomes a jump when its guard is invalidated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuardSite {
    /// Where the bytes that change start. One aligned store can write them all.
    pub offset: u32,
    /// The guard.
    pub guard: Symbol,
    /// Where the jump goes.
    pub target: u32,
    /// The jump.
    pub jump: Patch,
}

/// A few bytes of code, to replace as many others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patch {
    bytes: [u8; 7],
    size: u8,
}

impl Patch {
    /// A patch of at most seven bytes.
    pub fn new<const N: usize>(given: [u8; N]) -> Patch {
        const { assert!(N < 8) };
        Patch { bytes: std::array::from_fn(|index| given.get(index).copied().unwrap_or(0)), size: N as u8 }
    }

    /// The bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.size.into()]
    }
}

/// The start of the code for one IR instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceMark {
    /// Where the code starts.
    pub offset: u32,
    /// The instruction, in the function that was given to the compiler. For inlined code that is the call.
    pub inst: Value,
    /// Its source position.
    pub position: Option<SourcePos>,
    /// The inlined call that it is in.
    pub inlined: u32,
}

/// A call whose callee's code is part of the function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InlinedCall {
    /// The callee.
    pub callee: FuncId,
    /// The call's source position.
    pub position: Option<SourcePos>,
    /// The inlined call that it is in.
    pub inlined: u32,
    /// Whether it is a tail call, so that a trace leaves out all the callers in this frame.
    pub is_tail: bool,
}
