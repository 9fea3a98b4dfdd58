//! How many instructions an allocation, a barrier and a poll take, with many values live across them.

use std::fs;

use springtail::{OptLevel, Options};
use springtail_codegen::CompiledFunction;
use springtail_ir::{Module, Op, Verifier};
use springtail_testkit::tools::Machine;

use crate::ir_files::parse;
use crate::machine_code::{self, Address, Flow, Instruction, Operand};
use crate::program::project;

/// A barrier for the Cheney example's policy, as if user word 2 were the start of a nursery.
const GUEST_BARRIER: &str = "
import fn c @remember(ref) nogc preserve_all
nopoll fn guest @store(%context: word, %object: ref, %index: word, %offset: word, %value: ref) {
entry:
    %place = add %index, %offset
    store [%object + %place], %value
    %nursery = context_load 2
    %address = fromref %object
    %is_old = ult %address, %nursery
    br %is_old, remember, done
done:
    ret
cold remember:
    call @remember(%object)
    jump done
}";

/// A barrier for the shadow stack example's policy, which tests a bit of the header.
const NATIVE_BARRIER: &str = "
import fn c @remember(word, ref) nogc preserve_all
fn c @store(%thread: word, %object: ref, %index: word, %offset: word, %value: ref) nogc {
entry:
    %place = add %index, %offset
    store [%object + %place], %value
    %flags: i32 = load.u8 [%object + 3]
    %is_old = and %flags, 0x40
    br %is_old, remember, done
done:
    ret
cold remember:
    call @remember(%thread, %object)
    jump done
}";

/// Each policy, with the convention that it is for.
fn policies() -> [(String, &'static str); 3] {
    let example = |path, barrier| {
        fs::read_to_string(project(path)).unwrap().replace("make @make", "make @make, store @store") + barrier
    };
    [
        ("policy bundled".into(), "guest"),
        (example("examples/cheney/main.sir", GUEST_BARRIER), "guest"),
        (example("examples/shadow_stack/work.sir", NATIVE_BARRIER), "c"),
    ]
}

/// A function in which two `ref`s, three words and a float are live across `line`.
fn around(policy: &str, conv: &str, line: &str) -> Module {
    let with = if conv == "c" { "with %x" } else { "" };
    let source = format!(
        "{policy}
        fn {conv} @f(%a: ref, %b: ref, %x: word, %y: word, %z: word, %w: f64) -> ref {{
            {line} {with}
            store [%z], %x
            store [%z + 2w], %y
            store [%z + 4w], %w
            store [%z + 6w], %a
            store [%z + 8w], %b
            ret {}
        }}",
        if line.starts_with("%new") { "%new" } else { "%a" }
    );
    parse(&source, "fast.sir")
}

/// Gives `check` the instructions of the first operation of `@f` that run when nothing rare happens. The whole of
/// that path must be straight, and keep every value in a register.
fn on_fast_path(module: &Module, check: impl Fn(Machine, &[&Instruction]) -> bool) {
    let id = module.lookup_function("f").unwrap();
    let function = Verifier::default().verify(module, id).unwrap();
    let body = function.function().body(springtail::ir::Block::ENTRY);
    let (first, last) = (body.get(0).unwrap(), body.iter().next_back().unwrap());
    assert!(matches!(function.function().inst(first).op, Op::Heap(..) | Op::Poll));
    for machine in [Machine::X86_64, Machine::Aarch64] {
        for level in [OptLevel::O0, OptLevel::O2] {
            let (mut options, mut compiled) = (Options::default(), CompiledFunction::default());
            options.level = level;
            machine_code::target(machine).compiler(options).compile(function, &mut compiled).unwrap();
            let code = machine_code::decode(machine, module, id, &compiled);
            let owner = |instruction: &Instruction| {
                compiled
                    .marks
                    .iter()
                    .rfind(|mark| mark.offset as usize <= instruction.offset)
                    .map(|mark| mark.inst)
            };
            let path =
                code.0.iter().skip_while(|it| owner(it).is_none()).take_while(|it| owner(it) != Some(last));
            // The stack pointer, and the frame pointer of native code.
            let frame = [[4, 5], [31, 29]][usize::from(machine == Machine::Aarch64)];
            let frame = &frame[..if module.function_signature(id).conv.is_c() { 2 } else { 1 }];
            let is_in_frame = |operand: &Operand| matches!(operand, Operand::Memory(Address::Based(base, _), _) if frame.contains(base));
            let is_plain = |it: &Instruction| {
                matches!(it.flow, Flow::Next | Flow::Branch(_))
                    && !it.moves.iter().any(|(to, from)| is_in_frame(to) || is_in_frame(from))
            };
            let own: Vec<_> = path.clone().filter(|it| owner(it) == Some(first)).collect();
            let branches = own.iter().filter(|it| it.flow != Flow::Next).count();
            assert!(
                path.clone().all(is_plain) && branches == 1 && check(machine, &own),
                "{machine:?} at {level:?}:\n{code}"
            );
        }
    }
}

#[test]
fn a_record_of_two_fields_takes_eight_instructions() {
    for (policy, conv) in policies() {
        on_fast_path(&around(&policy, conv, "%new = alloc 0, 2w, %a, %b"), |_, own| own.len() <= 8);
    }
}

#[test]
fn a_barrier_checks_in_three() {
    let is_store = |it: &&Instruction| it.moves.iter().any(|(to, _)| matches!(to, Operand::Memory(..)));
    for (policy, conv) in policies() {
        for place in ["%a + 2w", "%a + 1w - 2", "%a + %y*1w + 1w"] {
            on_fast_path(&around(&policy, conv, &format!("store_ref [{place}], %b")), |_, own| {
                own.iter().position(is_store).is_some_and(|store| own[store + 1..].len() <= 3)
            });
        }
    }
}

#[test]
fn a_poll_takes_three_or_two() {
    on_fast_path(&around("", "guest", "poll"), |machine, own| {
        own.len() <= 2 + usize::from(machine == Machine::Aarch64)
    });
}
