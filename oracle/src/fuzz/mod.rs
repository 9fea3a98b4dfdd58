//! The fuzz targets. Each takes any bytes, and panics if they show a fault in Springtail.

mod builder;
mod determinate;
mod input;
mod mutate;

use std::ops::Range;

use springtail::{OptLevel, Target};
use springtail_ir::{Module, SymbolKind, WordSize, text};
use springtail_testkit::programs::Plan;

use self::input::Input;
use crate::native::is_internal;
use crate::{Family, miscompilation, options, with_deep_stack};

/// The most bytes of data in a module that is compiled. More only costs time.
const MOST_DATA: u64 = 1 << 18;

/// How far an input got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// It was refused with an error, or is too costly to try.
    Refused,
    /// It was compiled at both levels, with every check on.
    Compiled,
    /// It also ran, and did as the interpreter does.
    Compared,
}

/// The bytes are IR text.
pub fn text(bytes: &[u8]) -> Reach {
    str::from_utf8(bytes).map_or(Reach::Refused, |source| read(source, bytes.len()))
}

/// The bytes choose a generated program, and edits to its text.
pub fn verifier(bytes: &[u8]) -> Reach {
    let mut input = Input::new(bytes);
    let (kind, seed, choice) = (input.below(8), input.bits(3), input.below(256));
    let plan = Family::ALL.get(kind).map_or_else(|| Plan::plain_from_seed(seed), |family| family.draw(seed));
    read(&mutate::edit(&text::print(&plan.module()), &mut input), choice)
}

/// The bytes are calls of the builder.
pub fn builder(bytes: &[u8]) -> Reach {
    let mut input = Input::new(bytes);
    let choice = input.below(256);
    builder::build(&mut input)
        .filter(|module| module.verify().is_ok())
        .map_or(Reach::Refused, |module| accepted(&module, choice))
}

/// The bytes choose a generated program, and changes to its plan.
pub fn compiled(bytes: &[u8]) -> Reach {
    let mut input = Input::new(bytes);
    let (family, choice) = (input.pick(&Family::ALL), input.below(8));
    let mut plan = family.draw(input.bits(3));
    while !input.is_empty() {
        plan.change(input.bits(4) as u32);
    }
    let module = plan.module();
    match with_deep_stack(|| miscompilation(&module, &family.pair_of_ways(choice))) {
        Ok(None) => Reach::Compared,
        Ok(Some(failure)) => panic!("{}\n{}", failure.cause, text::print(&module)),
        Err(_) => Reach::Refused,
    }
}

fn read(source: &str, choice: usize) -> Reach {
    match text::parse(source, "fuzz.sir") {
        Ok(module) => accepted(&module, choice),
        Err(diagnostics) => {
            let is_placed = |span: &Range<usize>| source.get(span.clone()).is_some();
            let are_clear = diagnostics.iter().all(|one| !one.message.is_empty() && is_placed(&one.span));
            assert!(are_clear && (1..=100).contains(&diagnostics.len()), "{diagnostics:?}\n{source}");
            Reach::Refused
        }
    }
}

/// Checks all that holds of a verified module. `choice` picks the target and the registers.
fn accepted(module: &Module, choice: usize) -> Reach {
    let sizes = module.symbols().iter().filter_map(|symbol| match module.declaration(symbol).kind {
        SymbolKind::Data(id) => Some(module.data(id)?.size(WordSize::Bits64)),
        SymbolKind::Function(..) => None,
    });
    if sizes.sum::<u64>() > MOST_DATA {
        return Reach::Refused;
    }
    let source = text::print(module);
    let again = text::parse(&source, "again.sir").unwrap_or_else(|errors| panic!("{errors:?}\n{source}"));
    assert_eq!(text::print(&again), source, "the text does not print as it was read");

    let targets = Target::all();
    let target = targets[choice / 4 % targets.len()];
    for (level, few_registers) in [(OptLevel::O0, choice & 1 == 1), (OptLevel::O2, choice & 2 == 2)] {
        if let Err(error) = springtail::write_object(module, &target, options(level, few_registers)) {
            // What `-O0` has accepted is within every limit.
            assert!(
                !is_internal(&error) && level == OptLevel::O0,
                "for {target} at {level:?}: {error}\n{source}"
            );
            return Reach::Refused;
        }
    }

    let Some(program) = determinate::program(module) else { return Reach::Compiled };
    match with_deep_stack(|| miscompilation(&program, &Family::Native.pair_of_ways(choice))) {
        Ok(None) => Reach::Compared,
        Err(_) => Reach::Compiled,
        // A function that does not run may use an import that this process lacks.
        Ok(Some(failure)) if failure.kind() == "Refused" => Reach::Compiled,
        Ok(Some(failure)) => panic!("{}\n{}", failure.cause, text::print(&program)),
    }
}
