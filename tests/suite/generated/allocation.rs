//! Long runs of the allocation checker, which needs no execution, over every target in every mode.

use std::fs;

use springtail::ir::Module;
use springtail::{Arch, System, Target};
use springtail_oracle::Family;
use springtail_testkit::tools;
use springtail_wasm::{Mode, translate};

use super::{check, refusal, seeds};
use crate::ir_files::{MODES, options};

/// Microsoft's targets allocate as MinGW's do, but for arm64, which has no `guest` code.
fn ways(has_guests: bool) -> Vec<(Target, springtail::Options)> {
    let differs = |it: &Target| it.system() != System::WindowsMsvc || it.arch() == Arch::Arm64 && !has_guests;
    let modes = |target| MODES.map(|(level, few_registers)| (target, options(level, few_registers)));
    Target::all().into_iter().filter(differs).flat_map(modes).collect()
}

#[test]
#[ignore = "it takes minutes"]
fn of_generated_programs() {
    for family in Family::ALL {
        check("allocation", family, seeds(1000), &ways(family != Family::Native), refusal);
    }
}

#[test]
#[ignore = "it takes minutes"]
fn of_lua_and_sqlite() {
    let Some(folder) = tools::workloads() else { return };
    for (name, mode) in
        ["lua.wasm", "sqlite.wasm"].into_iter().flat_map(|it| [(it, Mode::Native), (it, Mode::GUEST)])
    {
        let wasm = fs::read(folder.join(name)).unwrap();
        for ways in ways(mode == Mode::GUEST).chunks(MODES.len()) {
            let mut options = springtail_wasm::Options::from(ways[0].0);
            options.mode = mode;
            let module: Module = translate(&wasm, options).unwrap().module;
            assert_eq!(refusal(&module, ways), None, "{name} as {mode:?} code");
        }
    }
}
