//! An independent decoder accepts every instruction that is emitted for Lua and SQLite.

use std::fs;

use springtail_testkit::tools::{self, Machine};
use springtail_wasm::translate;

use crate::machine_code::{self, Flow, Operand};

fn decode_workloads(machine: Machine) {
    let Some(folder) = tools::workloads() else { return };
    let target = machine_code::target(machine);
    for name in ["lua.wasm", "sqlite.wasm"] {
        let wasm = fs::read(folder.join(name)).unwrap();
        let module = translate(&wasm, target.into()).unwrap().module;
        let mut count = 0;
        for (id, compiled) in machine_code::compile(&target, &module) {
            let code = machine_code::decode(machine, &module, id, &compiled);
            count += code.0.len();

            // A wrong length can leave the bytes legal, but then the decoder falls out of step with these.
            let targets = code.0.iter().filter_map(|instruction| match instruction.flow {
                Flow::Branch(Operand::Code(offset)) | Flow::Jump(Operand::Code(offset)) => Some(offset),
                _ => None,
            });
            for offset in targets.chain(compiled.traps.iter().map(|trap| trap.offset.into())) {
                let name = module.name(id);
                assert!(
                    code.index_of(offset).is_some(),
                    "no instruction starts at {offset:#x} in @{name}:\n{code}"
                );
            }
            for safepoint in &compiled.safepoints {
                let after =
                    code.0.partition_point(|instruction| instruction.offset < safepoint.offset as usize);
                let follows_call = matches!(code.0[after - 1].flow, Flow::Call(_));
                assert!(follows_call, "{safepoint:?} follows no call in @{}:\n{code}", module.name(id));
            }
            // An arm64 word of zeros is a legal `udf`, so a trap must be one that the compiler meant.
            for instruction in code.0.iter().filter(|instruction| instruction.flow == Flow::Trap) {
                let offset = instruction.offset as u32;
                let is_meant = compiled.traps.binary_search_by_key(&offset, |trap| trap.offset).is_ok();
                assert!(
                    is_meant,
                    "the trap at {offset:#x} of @{} is not in the table:\n{code}",
                    module.name(id)
                );
            }
        }
        assert!(count > 50_000, "{name} has only {count} instructions");
    }
}

#[test]
fn every_x86_64_instruction_decodes() {
    decode_workloads(Machine::X86_64);
}

#[test]
fn every_x86_32_instruction_decodes() {
    decode_workloads(Machine::I686);
}

#[test]
fn every_arm64_instruction_decodes() {
    decode_workloads(Machine::Aarch64);
}
