//! The choices that do not depend on the target.

use crate::OptLevel;

/// The choices that do not depend on the target. Start from the default and set fields.
///
/// ```
/// let mut options = springtail::Options::default();
/// options.level = springtail::OptLevel::O2;
/// options.threads = 4;
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// How hard to try.
    pub level: OptLevel,
    /// How many threads compile functions: 1 by default, and 0 for one on each processor. The code is the
    /// same for any number.
    pub threads: usize,
    /// Measure each phase, for [`Timings`](crate::Timings).
    pub timings: bool,
    /// Record which instruction each stretch of code comes from, as a disassembler needs.
    pub annotate: bool,
    /// A stress mode: allocate from as few registers as the target's instructions allow.
    pub few_registers: bool,
    /// The bytes of address space that a [`Jit`](crate::Jit) reserves for all its code and data, up to
    /// 2 GiB. By default that is 1 GiB on a 64-bit host and 64 MiB on a 32-bit one, or twice what is first
    /// finalised if that is more.
    pub jit_capacity: Option<usize>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            level: OptLevel::default(),
            threads: 1,
            timings: false,
            annotate: false,
            few_registers: false,
            jit_capacity: None,
        }
    }
}

impl Options {
    /// What the compiler of one function needs to know.
    pub(crate) fn for_compiler(self) -> springtail_codegen::Options {
        let mut options = springtail_codegen::Options::default();
        options.level = self.level;
        options.timings = self.timings;
        options.annotate = self.annotate;
        options.few_registers = self.few_registers;
        options
    }
}
