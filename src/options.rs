//! The choices that do not depend on the target.

use springtail_codegen::ThreadAccess;

use crate::{OptLevel, System};

/// How an ELF object finds thread-local data. In an executable, the linker simplifies either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThreadModel {
    /// Through TLS descriptors, which work anywhere. On x86, no float stays in a register across a look-up.
    #[default]
    Dynamic,
    /// At a fixed offset from the thread pointer, with no call and no frame. It is for executables and the
    /// libraries that they start with: `dlopen` has only some hundreds of bytes for all such data.
    InitialExec,
}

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
    pub(crate) annotate: bool,
    /// A stress mode: allocate from as few registers as the target's instructions allow.
    pub few_registers: bool,
    /// A stress mode for Springtail's own tests: at `-O2`, inline far larger callees than is worth it.
    #[doc(hidden)]
    pub greedy_inlining: bool,
    /// Verify each function again after every pass, to catch a fault of the compiler's. It is on by default
    /// if this crate is built with debug assertions.
    pub verify_passes: bool,
    /// Prove of each function that every operand and every root is where the code looks for it, and fail
    /// rather than give code where one is not. It has the same default. Without debug assertions it needs the
    /// Cargo feature `self-check`.
    pub check_allocation: bool,
    /// The bytes of address space that a [`Jit`](crate::Jit) reserves for all its code and data, up to
    /// 2 GiB. By default that is 1 GiB on a 64-bit host and 64 MiB on a 32-bit one, or twice what is first
    /// finalised if that is more.
    pub jit_capacity: Option<usize>,
    /// Record where every instruction comes from: for [`locate`](crate::locate), and in an object as DWARF.
    /// The code is the same either way.
    pub debug_info: bool,
    /// Have a JIT describe its code to gdb. It needs Linux, and the Cargo feature `gdb`.
    pub gdb: bool,
    /// Have a JIT list its functions in `/tmp/perf-PID.map`, for perf. It needs Linux.
    pub perf_map: bool,
    /// Give each function and datum of an ELF object its own section, so that `--gc-sections` can drop it.
    pub function_sections: bool,
    /// How an ELF object finds thread-local data.
    pub thread_model: ThreadModel,
    /// Whether the code is for this process.
    pub(crate) is_jit: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            level: OptLevel::default(),
            threads: 1,
            timings: false,
            annotate: false,
            few_registers: false,
            greedy_inlining: false,
            verify_passes: cfg!(debug_assertions),
            check_allocation: cfg!(debug_assertions) && springtail_codegen::HAS_CHECKER,
            jit_capacity: None,
            debug_info: false,
            gdb: false,
            perf_map: false,
            function_sections: false,
            thread_model: ThreadModel::default(),
            is_jit: false,
        }
    }
}

impl Options {
    /// What the compiler of one function needs to know.
    pub(crate) fn for_compiler(self, system: System) -> springtail_codegen::Options {
        let mut options = springtail_codegen::Options::default();
        options.level = self.level;
        options.timings = self.timings;
        options.annotate = self.annotate;
        options.few_registers = self.few_registers;
        options.greedy_inlining = self.greedy_inlining;
        options.verify_passes = self.verify_passes;
        options.check_allocation = self.check_allocation;
        options.patch_guards = self.is_jit;
        options.thread_access = match self.thread_model {
            _ if self.is_jit => ThreadAccess::Tables(springtail_runtime::thread_tables()),
            _ if system.is_windows() => ThreadAccess::ImageIndex,
            ThreadModel::Dynamic => ThreadAccess::Descriptor,
            ThreadModel::InitialExec => ThreadAccess::InitialExec,
        };
        options
    }
}
