//! The families of generated programs, and the ways in which each is compiled and run.

use std::{array, fmt};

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
    /// This processor, with or without its optional instructions.
    pub target: Target,
    /// The level and the registers.
    pub options: Options,
    /// What the runtime does meanwhile.
    pub harassment: Harassment,
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let registers = if self.options.few_registers { "few" } else { "all" };
        let processor = if self.target == Target::host() { "the baseline" } else { "this" };
        let inlining = if self.options.greedy_inlining { " and greedy inlining" } else { "" };
        write!(
            f,
            "-{:?} with {registers} registers{inlining} for {processor} processor, {:?}",
            self.options.level, self.harassment
        )
    }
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

    /// A way at each level. Eight choices in a row give each of [`Family::all_ways`] twice.
    pub fn pair_of_ways(self, choice: usize) -> [Way; 2] {
        let ways = &self.all_ways()[choice & 4..];
        [ways[choice & 1], ways[2 + (choice >> 1 & 1)]]
    }

    /// Two ways at `-O0`, and then two at `-O2`.
    pub fn ways(self) -> [Way; 4] {
        array::from_fn(|index| self.all_ways()[index])
    }

    /// The same, and then each again for the other processor.
    ///
    /// The bundled heap has both kinds of stress or neither. Only with neither do objects grow old between
    /// collections, and allocations take their fast path.
    pub fn all_ways(self) -> [Way; 8] {
        array::from_fn(|index| {
            let [few_registers, optimises, is_swapped] = [1, 2, 4].map(|bit| index & bit != 0);
            let mut options = options(if optimises { OptLevel::O2 } else { OptLevel::O0 }, few_registers);
            // Few generated functions are small enough to be inlined otherwise.
            options.greedy_inlining = optimises && few_registers != is_swapped;
            options.jit_capacity = Some(16 << 20);
            let moves_stacks = few_registers != optimises;
            let collects_at_polls = if self == Family::Heap { moves_stacks } else { optimises };
            let target = if few_registers == is_swapped { Target::native() } else { Target::host() };
            Way { target, options, harassment: Harassment { moves_stacks, collects_at_polls } }
        })
    }
}
