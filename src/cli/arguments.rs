//! The grammar of the command line. The doc comments here are the text of `--help`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use clap::{Args, Parser, ValueEnum};
use springtail::guest::Config;
use springtail::{OptLevel, Options, Target, ThreadModel};

use super::failure::Failure;

/// A fast native code generator with tail calls and precise roots
#[derive(Parser)]
#[command(name = "springtail", version, after_help = STATUSES)]
pub enum Command {
    /// JIT-compile a file and run `main`, or another function
    Run(Run),
    /// Write an object file
    Build {
        #[command(flatten)]
        input: Input,
        /// The object file, or `-` for standard output
        #[arg(short, long, value_name = "OUT")]
        output: PathBuf,
        /// Add DWARF line tables and function entries, for debuggers and profilers
        #[arg(short = 'g')]
        debug_info: bool,
        /// Give each function and datum its own ELF section, for the linker's --gc-sections
        #[arg(long)]
        function_sections: bool,
        #[command(flatten)]
        machine: Machine,
        #[command(flatten)]
        linking: Linking,
        #[command(flatten)]
        compiling: Compiling,
    },
    /// Show the machine code beside the IR, roots and unwind steps
    Disasm {
        /// Show guards and thread-local data as a JIT compiles them, not as an object does
        #[arg(long)]
        jit: bool,
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        machine: Machine,
        #[command(flatten)]
        linking: Linking,
        #[command(flatten)]
        compiling: Compiling,
    },
    /// Verify a file, and print nothing if it is good
    Check {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        machine: Machine,
    },
    /// Show the IR as text, or its graph
    Print {
        #[command(flatten)]
        input: Input,
        /// Show it as it stands after this pass of the compiler
        #[arg(long, value_name = "PASS", value_parser = PossibleValuesParser::new(springtail_codegen::PASSES))]
        after: Option<String>,
        /// Show the control-flow graph, for Graphviz
        #[arg(long)]
        dot: bool,
        #[command(flatten)]
        machine: Machine,
    },
    /// Run WebAssembly conformance scripts
    Wast {
        /// The scripts, or `-` for standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// How to translate WebAssembly
        #[arg(long, value_name = "MODE", default_value = "guest")]
        wasm: WasmMode,
        #[command(flatten)]
        compiling: Compiling,
    },
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

const STATUSES: &str = "Exit status: 1 for bad input, 2 for bad usage, 70 for a trap, an uncaught exception or an exhausted resource.";

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub input: Input,
    /// Call this function with the ARGs, and print its results
    #[arg(long, value_name = "NAME")]
    pub invoke: Option<String>,
    /// Use the reference interpreter
    #[arg(long, conflicts_with_all = ["level", "jobs", "debug_info", "perf_map"])]
    pub interpret: bool,
    /// Compile each function at its first call, and only then validate and translate its WebAssembly
    #[arg(long, conflicts_with = "interpret")]
    pub lazy: bool,
    /// Run guest processes on N threads, or on one for each processor if N is 0
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "interpret")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(0..=Config::MAX_THREADS as u64))]
    pub threads: usize,
    /// Stress modes, for finding faults
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "interpret")]
    pub stress: Vec<Stress>,
    /// How much may be live in the bundled heap, such as 512M
    #[arg(long, value_name = "SIZE", value_parser = springtail_runtime::heap::parse_size, conflicts_with = "interpret")]
    pub heap_limit: Option<usize>,
    /// Describe the code to gdb
    #[arg(short = 'g')]
    pub debug_info: bool,
    /// List the functions in /tmp/perf-PID.map, for perf
    #[arg(long)]
    pub perf_map: bool,
    #[command(flatten)]
    pub compiling: Compiling,
    /// The arguments of the program, or of the function
    #[arg(last = true, value_name = "ARG")]
    pub args: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Stress {
    /// Move each guest stack at every check, and poison the old one
    Stack,
    /// Collect at every safepoint, moving all that can move, and verify
    Gc,
    /// Check the heap around each collection, and poison what it leaves
    Verify,
}

#[derive(Args)]
pub struct Input {
    /// A .sir, .wat or .wasm file, or `-` for standard input
    pub file: PathBuf,
    /// How to translate WebAssembly
    #[arg(long, value_name = "MODE", default_value = "guest")]
    pub wasm: WasmMode,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum WasmMode {
    /// To `guest` functions with explicit checks; a trap is a throw
    Guest,
    /// To `tail` functions on the native stack; a trap ends the program
    Native,
}

#[derive(Args)]
pub struct Machine {
    /// The target [default: the host]
    #[arg(long, value_name = "TRIPLE")]
    target: Option<Target>,
    /// Optional instructions: `bmi`, `lzcnt` and `avx` on x86, or `native` for all that this processor has
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    features: Vec<String>,
}

impl Machine {
    pub fn target(&self) -> Result<Target, Failure> {
        let mut target = self.target.unwrap_or_else(Target::host);
        for name in &self.features {
            let extended = match name.as_str() {
                "native" if target.arch() != Target::host().arch() => {
                    return Err(Failure::usage(format!(
                        "this processor's features do not apply to {target}"
                    )));
                }
                "native" => Target::native().features().try_fold(target, Target::with_feature),
                name => target.with_feature(name),
            };
            target = extended.map_err(Failure::usage)?;
        }
        Ok(target)
    }
}

#[derive(Args)]
pub struct Linking {
    /// Find ELF thread-local data with no call; not for a library that dlopen loads
    #[arg(long)]
    initial_exec: bool,
}

impl Linking {
    pub fn thread_model(&self) -> ThreadModel {
        if self.initial_exec { ThreadModel::InitialExec } else { ThreadModel::Dynamic }
    }
}

#[derive(Args)]
pub struct Compiling {
    /// 0 compiles fastest, and 2 makes the fastest code [default: 0 to run code, else 2]
    #[arg(short = 'O', overrides_with = "level")]
    level: Option<Level>,
    /// Compile on N threads, or on one for each processor if N is 0
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    jobs: usize,
    /// Print the time of each phase on standard error
    #[arg(long)]
    timings: bool,
    /// Have the compiler check each pass and each register allocation, to rule out a fault of its own
    #[arg(long)]
    self_check: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    #[value(name = "0")]
    O0,
    #[value(name = "2")]
    O2,
}

impl Compiling {
    pub fn options(&self, default_level: OptLevel) -> Options {
        let mut options = Options::default();
        options.level = match self.level {
            None => default_level,
            Some(Level::O0) => OptLevel::O0,
            Some(Level::O2) => OptLevel::O2,
        };
        options.threads = self.jobs;
        options.timings = self.timings;
        options.verify_passes |= self.self_check;
        options.check_allocation |= self.self_check;
        options
    }
}
