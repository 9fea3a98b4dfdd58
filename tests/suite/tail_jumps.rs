//! A `tailcall` is one jump, with no call and the frame gone. Decoding needs no execution, so every host
//! checks every target.

use std::collections::BTreeMap;

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use springtail::Options;
use springtail::write_object;
use springtail_ir::{
    Address, CallConv, Data, DataItem, FuncId, Linkage, Module, Offset, Op, Signature, Type, Value, text,
};
use springtail_testkit::tools::{Machine, Platform, System, Toolchain, run};

use crate::machine_code::symbolic::{self, Exit, Word};
use crate::machine_code::{self, Code, Flow, Operand, Relocations};

/// From none, past the end of each target's argument registers, to many on the stack.
const ARITIES: [usize; 5] = [0, 2, 7, 13, 24];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Callee {
    Direct,
    Indirect,
    Imported,
}

fn signature(conv: CallConv, arity: usize) -> Signature {
    let types = [Type::Word, Type::I32, Type::F64, Type::I64, Type::Ref, Type::Word, Type::F32];
    Signature::new(conv, &types.into_iter().cycle().take(arity).collect::<Vec<_>>(), &[Type::I32])
}

/// Defines a function that only returns.
fn define_returning(module: &mut Module, name: &str, signature: Signature) -> FuncId {
    let id = module.declare_function(name, Linkage::Local, signature).unwrap();
    let mut b = module.build_function(id).unwrap();
    b.set_noinline();
    let zero = b.i32(0);
    b.ret(&[zero]);
    b.finish().unwrap();
    id
}

/// A module whose `@caller` has two tail calls to `@callee`, and whose `@twin` has the caller's signature.
/// With `is_framed`, the caller first makes a call across which enough is live to fill the saved registers.
fn two_tail_calls(conv: CallConv, from: usize, to: usize, callee: Callee, is_framed: bool) -> Module {
    let signature = |arity| signature(conv, arity);
    let mut module = Module::new();
    define_returning(&mut module, "twin", signature(from));
    let mut id = define_returning(&mut module, "callee", signature(to));
    if callee == Callee::Imported {
        id = module.declare_function("import", Linkage::Import, signature(to)).unwrap();
    }
    let [pointer, numbers] =
        ["pointer", "numbers"].map(|name| module.declare_data(name, Linkage::Local).unwrap());
    module.define_data(pointer, Data::writable([DataItem::Address(id.into(), Offset::ZERO)])).unwrap();
    module.define_data(numbers, Data::zeroed(256)).unwrap();
    let helper = Signature::new(CallConv::C, &[], &[]);
    let helper = module.declare_function("helper", Linkage::Import, helper).unwrap();
    let indirect = module.intern_signature(signature(to)).unwrap();

    let caller = module.declare_function("caller", Linkage::Export, signature(from)).unwrap();
    let mut b = module.build_function(caller).unwrap();
    let (pointer, numbers) = (b.address(pointer), b.address(numbers));
    let address = b.load(Type::Word, pointer);
    if is_framed {
        let place = |position: i32| Address::new(numbers).offset(position * 8);
        let live: Vec<_> =
            (0..24).map(|it| b.load([Type::Word, Type::F64][it as usize % 2], place(it))).collect();
        b.call(helper, &[]);
        (1..).zip(live).for_each(|(position, value)| b.store(place(position), value));
    }
    let (condition, arms) = (b.load(Type::I32, numbers), [b.block(&[]), b.block(&[])]);
    b.branch(condition, arms[0], &[], arms[1], &[]);
    for arm in arms {
        b.switch_to(arm);
        // Each argument is the last parameter of its type that is still unused.
        let mut unused: Vec<Value> = (0..from).map(|position| b.param(position)).collect();
        let pick = |&ty: &Type| match unused.iter().rposition(|&param| b.ty(param) == Some(ty)) {
            Some(position) => unused.remove(position),
            None => b.constant(ty, 0),
        };
        let args: Vec<Value> = signature(to).params.iter().map(pick).collect();
        match callee {
            Callee::Indirect => b.tail_call_indirect(indirect, address, &args),
            _ => b.tail_call(id, &args),
        }
    }
    b.finish().unwrap();
    module
}

fn prove(platform: Platform, conv: CallConv, from: usize, to: usize, callee: Callee, is_framed: bool) -> i64 {
    let module = two_tail_calls(conv, from, to, callee, is_framed);
    let compiled = machine_code::compile(&machine_code::target(platform), &module);
    let [(code, exits), (_, twin), (_, returns)] = ["caller", "twin", "callee"].map(|name| {
        let id = module.lookup_function(name).unwrap();
        let code = machine_code::decode(platform.machine, &module, id, &compiled[&id]);
        let exits = match conv {
            CallConv::Guest => symbolic::guest_exits(platform, &code),
            _ => symbolic::exits(platform, &code),
        };
        let exits = exits
            .unwrap_or_else(|fault| panic!("{platform}, @{name}: {fault}\n{code}{}", text::print(&module)));
        (code, exits)
    });
    let case = format!("{platform}, {conv:?}, {callee:?} from {from} to {to} arguments:\n{code}");

    let calls = code.0.iter().filter(|instruction| matches!(instruction.flow, Flow::Call(_))).count();
    // Guest code calls one stub to poll, one to call C, and one for what C has asked for.
    let expected = if conv == CallConv::Guest { 1 + 2 * usize::from(is_framed) } else { is_framed.into() };
    assert_eq!(calls, expected, "only the helper may be called. {case}");
    assert_eq!(exits.len(), 2, "each tail call has a jump of its own, but the exits are {exits:?}. {case}");
    let destination = match callee {
        Callee::Direct => Word::Symbol("callee".into()),
        Callee::Indirect => Word::Content("pointer".into()),
        Callee::Imported => Word::Symbol("import".into()),
    };
    // After the callee has popped its arguments, the stack must be as if the caller had returned itself.
    let popped = twin[0].popped - returns[0].popped;
    let bytes = &compiled[&module.lookup_function("caller").unwrap()].bytes;
    for exit in exits {
        if platform == Platform::WIN64 && conv == CallConv::Tail && callee != Callee::Direct {
            assert_eq!(bytes[exit.offset] & 0xf8, 0x48, "an indirect tail jump has REX.W. {case}");
        }
        assert_eq!(exit, Exit { to: destination.clone(), popped, ..exit }, "{case}");
    }
    popped
}

fn on_each_system(machine: Machine, test: fn(Platform)) {
    [System::Linux, System::Windows].into_iter().for_each(|system| test(Platform { machine, system }));
}

fn prove_all(platform: Platform) {
    for callee in [Callee::Direct, Callee::Indirect, Callee::Imported] {
        for is_framed in [false, true] {
            let pairs = ARITIES.iter().flat_map(|&from| ARITIES.map(|to| (from, to)));
            let moves: Vec<_> = pairs
                .map(|(from, to)| prove(platform, CallConv::Tail, from, to, callee, is_framed).signum())
                .collect();
            assert!(
                [-1, 0, 1].iter().all(|sign| moves.contains(sign)),
                "the stack arguments grow and shrink"
            );
            if platform.machine == Machine::Aarch64 && platform.is_windows() {
                // It has no guest code.
                continue;
            }
            // Guest arguments that overflow are in the context, so the stack pointer is always as it was on entry.
            for (from, to) in [(0, 0), (2, 24), (7, 13), (13, 7), (24, 0), (24, 24)] {
                assert_eq!(prove(platform, CallConv::Guest, from, to, callee, is_framed), 0);
            }
        }
    }
}

#[test]
fn a_tail_call_is_one_jump_on_x86_64() {
    on_each_system(Machine::X86_64, prove_all);
}

#[test]
fn a_tail_call_is_one_jump_on_x86_32() {
    on_each_system(Machine::I686, prove_all);
}

#[test]
fn a_tail_call_is_one_jump_on_arm64() {
    on_each_system(Machine::Aarch64, prove_all);
}

/// The first `size` bytes of a function in an object or a linked program.
fn decode_from_file(machine: Machine, file: &object::File, name: &str, size: u32) -> Code {
    let symbol = file.symbols().find(|symbol| symbol.kind() == SymbolKind::Text && symbol.name() == Ok(name));
    let symbol = symbol.unwrap_or_else(|| panic!("the file has no function {name}"));
    let section = file.section_by_index(symbol.section_index().unwrap()).unwrap();
    let bytes = section.data_range(symbol.address(), size.into()).unwrap().unwrap();
    let offsets = section.relocations().filter_map(|(offset, _)| offset.checked_sub(symbol.address()));
    let relocations: Relocations =
        offsets.map(|offset| (offset as usize, machine_code::Address::Unknown)).collect();
    Code::decode(machine, bytes, &relocations).unwrap()
}

/// The unconditional jumps that go to the start of a function, this one included.
fn count_tail_jumps(code: &Code) -> usize {
    let is_tail_jump = |index: &usize| match &code.0[*index].flow {
        Flow::Jump(Operand::Code(offset)) => *offset == 0 || code.index_of(*offset).is_none(),
        // A switch adds a table's entry to a base just before it jumps.
        Flow::Jump(register @ Operand::Register(_)) => {
            let before = code.0[..*index].last();
            !before.is_some_and(|it| it.is_addition && it.moves.iter().any(|(to, _)| to == register))
        }
        Flow::Jump(_) => true,
        _ => false,
    };
    (0..code.0.len()).filter(is_tail_jump).count()
}

fn count_jumps_of_explicit_frames(platform: Platform) {
    let module =
        text::parse(include_str!("../../examples/explicit_frames.sir"), "explicit_frames.sir").unwrap();
    let target = machine_code::target(platform);
    // The optimiser would make loops of some.
    let compiled = machine_code::compile_with(&target, &module, Options::default());
    let count = |id, is_counted: fn(&Op) -> bool| {
        module.function(id).unwrap().insts().iter().filter(|inst| is_counted(&inst.op)).count()
    };
    let expected: BTreeMap<_, _> =
        compiled.keys().map(|&id| (id, count(id, |op| matches!(op, Op::TailCall(..))))).collect();
    assert!(expected.values().sum::<usize>() >= 10, "the example is made of tail calls");

    let check = |bytes: &[u8], what: &str| {
        let file = object::File::parse(bytes).unwrap();
        for (&id, &tail_calls) in &expected {
            let name = format!("{}{}", if platform == Platform::WIN32 { "_" } else { "" }, module.name(id));
            let code = decode_from_file(platform.machine, &file, &name, compiled[&id].code_size);
            let case = format!("@{} in the {platform} {what}:\n{code}", module.name(id));
            assert_eq!(count_tail_jumps(&code), tail_calls, "the jumps of {case}");
            // A prologue that aligns the stack calls the rest of its own function.
            let leaves = |flow: &Flow| match flow {
                Flow::Call(Operand::Code(offset)) => *offset == 0 || code.index_of(*offset).is_none(),
                flow => matches!(flow, Flow::Call(_)),
            };
            let calls = code.0.iter().filter(|instruction| leaves(&instruction.flow)).count();
            assert!(
                calls <= count(id, |op| matches!(op, Op::Call(..) | Op::Copy(_) | Op::Fill(_))),
                "{case}"
            );
        }
    };
    let object = write_object(&module, &target, Options::default()).unwrap();
    check(&object, "object");

    let Some(toolchain) = Platform::ALL.contains(&platform).then(|| Toolchain::new(platform)).flatten()
    else {
        return;
    };
    let program = toolchain.program("frames");
    run(toolchain.c().arg(toolchain.write("frames.o", object)).arg("-o").arg(&program));
    check(&std::fs::read(program).unwrap(), "program");
}

#[test]
fn explicit_frames_has_a_jump_for_each_tail_call_on_x86_64() {
    on_each_system(Machine::X86_64, count_jumps_of_explicit_frames);
}

#[test]
fn explicit_frames_has_a_jump_for_each_tail_call_on_x86_32() {
    on_each_system(Machine::I686, count_jumps_of_explicit_frames);
}

#[test]
fn explicit_frames_has_a_jump_for_each_tail_call_on_arm64() {
    on_each_system(Machine::Aarch64, count_jumps_of_explicit_frames);
}
