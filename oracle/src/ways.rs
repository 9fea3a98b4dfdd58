//! The families of generated programs, and the ways in which each is compiled and run.

use springtail::{OptLevel, Options, Target};
use springtail_testkit::programs::Plan;

use crate::Harassment;

/// A kind of generated program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// `@main` is a `c` function.
    Native,
    /// `@main` is a process.
    Guest,
    /// The same, with its objects in the bundled heap.
    Heap,
}

/// A way to compile for this process, and to run `guest` code.
#[derive(Clone, Copy, Debug)]
pub struct Way {
    /// What a report calls it.
    pub name: &'static str,
    /// This processor, with or without its optional instructions.
    pub target: Target,
    /// The level and the registers.
    pub options: Options,
    /// What the runtime does meanwhile.
    pub harassment: Harassment,
}

/// Options with which the compiler checks its own work, even in a release build.
pub fn options(level: OptLevel, few_registers: bool) -> Options {
    let mut options = Options::default();
    (options.level, options.few_registers) = (level, few_registers);
    (options.verify_passes, options.check_allocation) = (true, true);
    options
}

impl Family {
    /// Each of them.
    pub const ALL: [Family; 3] = [Family::Native, Family::Guest, Family::Heap];

    /// What commands and files call it.
    pub fn name(self) -> &'static str {
        ["native", "guest", "heap"][self as usize]
    }

    /// The program that a seed stands for.
    pub fn draw(self, seed: u64) -> Plan {
        match self {
            Family::Native => Plan::from_seed(seed),
            Family::Guest => Plan::guest_from_seed(seed),
            Family::Heap => Plan::heap_from_seed(seed),
        }
    }

    /// A way at each level. Four choices in a row give the four pairs.
    pub fn pair_of_ways(self, choice: usize) -> [Way; 2] {
        let ways = self.ways();
        [ways[choice & 1], ways[2 + (choice >> 1 & 1)]]
    }

    /// Two ways at `-O0`, and then two at `-O2`.
    ///
    /// The bundled heap has both kinds of stress or neither. Only with neither do objects grow old between
    /// collections, and allocations take their fast path.
    pub fn ways(self) -> [Way; 4] {
        let way = |name, target, level, few_registers, [moves_stacks, collects_at_polls]: [bool; 2]| {
            let mut options = options(level, few_registers);
            options.jit_capacity = Some(16 << 20);
            let collects_at_polls = if self == Family::Heap { moves_stacks } else { collects_at_polls };
            Way { name, target, options, harassment: Harassment { moves_stacks, collects_at_polls } }
        };
        let (native, baseline) = (Target::native(), Target::host());
        [
            way("-O0", native, OptLevel::O0, false, [false, false]),
            way(
                "-O0 with few registers, for the baseline processor",
                baseline,
                OptLevel::O0,
                true,
                [true, false],
            ),
            way("-O2 for the baseline processor", baseline, OptLevel::O2, false, [true, true]),
            way("-O2 with few registers", native, OptLevel::O2, true, [false, true]),
        ]
    }
}
