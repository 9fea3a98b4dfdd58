//! Each thing that the verifier refuses, with the cause that it gives.

mod dominance;
mod handlers;
mod misuse;

use springtail_ir::CallConv::{C, Tail};
use springtail_ir::Type::{F32, F64, I32, I64, Ref, Word};
use springtail_ir::draft::Draft;
use springtail_ir::{
    Access, AccessFlags, Address, AtomicOp, BinaryOp, Block, Callee, Condition, ConvertOp, Data, Error,
    FileId, FuncId, Function, FunctionBuilder, Inst, Linkage, List, Module, Narrow, Offset, Op, OverflowOp,
    Scale, SigId, Signature, SlotData, SourcePos, Symbol, TrapCode, Type, UnaryOp, Value, Verifier,
};

fn plain() -> Signature {
    Signature::new(Tail, Type::NATIVE, &[])
}

/// The parameter of this type, in a function that has [`plain`]'s.
fn of(ty: Type) -> Value {
    Value::new(ty as usize)
}

/// Verifies a function whose last block traps, unless `write` ends it.
fn built(signature: Signature, write: impl FnOnce(&mut FunctionBuilder)) -> Result<(), Error> {
    let mut module = Module::new();
    let id = module.declare_function("f", Linkage::Local, signature).unwrap();
    let mut b = module.build_function(id).unwrap();
    write(&mut b);
    if !b.is_terminated() {
        b.trap(TrapCode::Unreachable);
    }
    b.finish().unwrap();
    module.verify()
}

/// The same, for what the builder cannot write. The module's only symbol is the function.
fn drafted(write: impl FnOnce(&mut Draft, FuncId)) -> Result<(), Error> {
    let (mut module, mut draft) = (Module::new(), Draft::default());
    let id = module.declare_function("f", Linkage::Local, plain()).unwrap();
    draft.start(Type::NATIVE);
    write(&mut draft, id);
    if !draft.is_terminated() {
        draft.push(Inst::new(Op::Trap(TrapCode::Unreachable), None, []));
    }
    module.define_function(id, draft.finish().unwrap()).unwrap();
    module.verify()
}

#[track_caller]
fn assert_cause(result: Result<(), Error>, cause: &str) {
    let error = result.expect_err(cause);
    assert!(error.message().contains(cause) && error.symbol() == Some("f"), "{error}");
}

#[track_caller]
fn refused<T>(cause: &str, write: impl FnOnce(&mut FunctionBuilder) -> T) {
    assert_cause(built(plain(), |b| _ = write(b)), cause);
}

fn import(b: &mut FunctionBuilder, signature: Signature) -> FuncId {
    b.module().declare_function("g", Linkage::Import, signature).unwrap()
}

/// Whether an operation is right with these operand types and this result, stated apart from the verifier.
fn is_right(op: Op, operands: [Option<Type>; 3], result: Option<Type>) -> bool {
    let is_atomic = |ty: Type| !ty.is_float();
    let narrows = |access: Access, ty: Type| access.narrow.is_none_or(|narrow| narrow.accepts(ty));
    match (op, operands, result) {
        (Op::Unary(op), [Some(x), None, None], Some(ty)) => x == ty && op.types().contains(x),
        (Op::Binary(op), [Some(x), Some(y), None], Some(ty)) => x == y && x == ty && op.types().contains(x),
        (Op::Compare(op), [Some(x), Some(y), None], Some(I32)) => x == y && op.types().contains(x),
        (Op::Convert(op), [Some(x), None, None], Some(ty)) => op.accepts(x, ty),
        (Op::TagBits(_), [Some(Ref), None, None], Some(Word)) => true,
        (Op::Select, [Some(I32), Some(x), Some(y)], Some(ty)) => x == y && x == ty,
        (Op::Load(access), [Some(Word | Ref), None | Some(Word), None], Some(ty)) => narrows(access, ty),
        (Op::Store(access), [Some(Word | Ref), None | Some(Word), Some(ty)], None) => narrows(access, ty),
        (Op::AtomicLoad(_), [Some(Word | Ref), None, None], Some(ty)) => is_atomic(ty),
        (Op::AtomicStore(_), [Some(Word | Ref), Some(ty), None], None) => is_atomic(ty),
        (Op::AtomicRmw(op, _), [Some(Word | Ref), Some(x), None], Some(ty)) => {
            x == ty && op.types().contains(x)
        }
        (Op::AtomicCas(_), [Some(Word | Ref), Some(x), Some(y)], Some(ty)) => {
            x == y && x == ty && is_atomic(x)
        }
        (Op::Fence | Op::Trap(_) | Op::Return(_), [None, None, None], None) => true,
        _ => false,
    }
}

#[test]
fn operands_and_results_in_every_combination() {
    let narrow = |narrow| Access { narrow: Some(narrow), ..Access::default() };
    let ops = [
        Op::Unary(UnaryOp::Clz),
        Op::Binary(BinaryOp::Min),
        Op::Compare(Condition::ULt),
        Op::Convert(ConvertOp::Sext),
        Op::TagBits(3),
        Op::Select,
        Op::Load(Access::default()),
        Op::Load(narrow(Narrow::U32)),
        Op::Store(Access::default()),
        Op::Store(narrow(Narrow::I8)),
        Op::AtomicLoad(Offset::ZERO),
        Op::AtomicStore(Offset::ZERO),
        Op::AtomicRmw(AtomicOp::Add, Offset::ZERO),
        Op::AtomicCas(Offset::ZERO),
        Op::Fence,
        Op::Trap(TrapCode::Overflow),
        Op::Return(List::EMPTY),
    ];
    let (mut module, mut draft, mut verifier) = (Module::new(), Draft::default(), Verifier::default());
    let id = module.declare_function("f", Linkage::Local, plain()).unwrap();
    let choices = [None, Some(I32), Some(I64), Some(F64), Some(Word), Some(Ref)];
    for op in ops {
        let mut accepted = 0;
        for index in 0..choices.len().pow(4) {
            let [x, y, z, ty] =
                [0, 1, 2, 3].map(|digit| choices[index / choices.len().pow(digit) % choices.len()]);
            draft.start(Type::NATIVE);
            draft.push(Inst::new(op, ty, [x, y, z].map(|ty| ty.map_or(Value::NONE, of))));
            if !op.is_terminator() {
                draft.push(Inst::new(Op::Return(List::EMPTY), None, []));
            }
            let body = draft.finish().unwrap();
            let verdict = verifier.verify_body(&module, id, &body).map(drop);
            assert_eq!(
                verdict.is_ok(),
                is_right(op, [x, y, z], ty),
                "{op:?} {x:?} {y:?} {z:?} {ty:?}: {verdict:?}"
            );
            accepted += usize::from(verdict.is_ok());
        }
        assert!(accepted > 0, "{op:?}");
    }
}

#[test]
fn an_error_has_its_place() {
    let mut position = None;
    let error = built(plain(), |b| {
        let next = b.block(&[]);
        b.name_block(next, "next");
        b.jump(next, &[]);
        b.switch_to(next);
        position = Some(SourcePos { file: b.module().file("a.ml"), line: 3, column: 9 });
        b.set_position(position);
        let sum = b.add(of(I32), of(F64));
        [(of(I32), "x"), (of(F64), "y"), (sum, "sum")]
            .into_iter()
            .for_each(|(value, name)| b.name_value(value, name));
    });
    let error = error.unwrap_err();
    let expected =
        "in @f, block next, at `%sum = add %x, %y`: the operands are i32 and f64, but must have one type";
    assert_eq!(
        (error.to_string().as_str(), error.position(), error.block()),
        (expected, position, Some(Block::new(1)))
    );
}

#[test]
fn results_match_their_owner() {
    let with = |op, results: &[Type]| {
        drafted(|draft, _| _ = draft.push_with_results(Inst::new(op, None, [of(I64); 2]), results))
    };
    let (checked, add) = (Op::Overflow(OverflowOp::SAdd), Op::Binary(BinaryOp::Add));
    assert_eq!(with(checked, &[I64, I32]), Ok(()));
    assert_cause(with(checked, &[I64]), "the results are (i64), but must be (i64, i32)");
    assert_cause(with(checked, &[I64, I64]), "the results are (i64, i64), but must be (i64, i32)");
    assert_cause(with(checked, &[I64, I32, I32]), "has no such result");
    assert_cause(with(add, &[I64, I32]), "has no such result");
    refused("is f32, but must be one of i32, i64, word", |b| b.sadd_overflow(of(F32), of(F32)));
    let call = |draft: &mut Draft, id| {
        let args = draft.list(&Type::NATIVE.iter().map(|&ty| of(ty)).collect::<Vec<_>>());
        Inst::new(Op::Call(Callee::direct(id), args), None, [])
    };
    let changed = |change: fn(&mut Inst)| {
        drafted(|draft, id| {
            let mut inst = call(draft, id);
            change(&mut inst);
            draft.push(inst);
        })
    };
    assert_eq!(changed(|_| ()), Ok(()));
    assert_cause(changed(|inst| inst.ty = Some(I32)), "the results are (i32), but must be ()");
    assert_cause(changed(|inst| inst.args[0] = of(Word)), "a direct call takes no address");
    assert_cause(changed(|inst| inst.args[2] = of(Word)), "an operand too many");
}

#[test]
fn constants_and_other_modules() {
    for op in [Op::Size(Offset::ZERO), Op::SymbolAddress(Symbol::new(0)), Op::ExitFrame] {
        assert_cause(
            drafted(|draft, _| _ = draft.constant(op, Ref)),
            "the results are (ref), but must be (word)",
        );
    }
    refused("symbol belongs to another module", |b| b.address(Symbol::new(1)));
    refused("signature belongs to another module", |b| b.tail_call_indirect(SigId::new(1), of(Word), &[]));
    refused("file belongs to another module", |b| {
        b.set_position(Some(SourcePos { file: FileId::new(0), line: 1, column: 1 }))
    });

    let mut other = Module::new();
    let ids = ["a", "b", "c"].map(|name| other.declare_function(name, Linkage::Local, plain()).unwrap());
    refused("belongs to another module", |b| b.tail_call(ids[2], &[]));
    refused("belongs to another module", |b| {
        b.module().declare_data("data", Linkage::Import).unwrap();
        b.tail_call(ids[1], &[]);
    });
    let error = Verifier::default().verify(&Module::new(), ids[0]).unwrap_err();
    assert_eq!(error.message(), "the function belongs to another module");
}

#[test]
fn bodies_fit_their_declarations() {
    let mut draft = Draft::default();
    draft.start(&[I32]);
    draft.push(Inst::new(Op::Trap(TrapCode::Unreachable), None, []));
    let body = draft.finish().unwrap();
    let check = |linkage, body: &Function| {
        let mut module = Module::new();
        let id = module.declare_function("f", linkage, Signature::new(C, &[I64], &[])).unwrap();
        Verifier::default().verify_body(&module, id, body).map(drop)
    };
    assert_cause(check(Linkage::Local, &body), "the entry block takes (i32), but the signature has (i64)");
    assert_cause(check(Linkage::Import, &body), "an import cannot have a body");
    assert_cause(check(Linkage::Local, &Function::default()), "no entry block");

    let mut module = Module::new();
    let id = module.declare_data("f", Linkage::Hidden).unwrap();
    assert_cause(module.verify(), "neither defined nor imported");
    module.define_data(id, Data::zeroed(1)).unwrap();
    assert_eq!(module.verify(), Ok(()));
}

#[test]
fn slots() {
    let slot = |data: SlotData| built(plain(), |b| _ = b.slot(data));
    assert_eq!(slot(SlotData::new(Offset::words(2)).refs([0, 1]).align(16)), Ok(()));
    for align in [0, 3, 32] {
        assert_cause(slot(SlotData::new(8).align(align)), "is not a power of two up to 16");
    }
    assert_cause(
        slot(SlotData::new(Offset { words: 1, bytes: -5 })),
        "the size is -1 bytes with 4-byte words",
    );
    assert_cause(
        slot(SlotData::new(Offset { words: -1, bytes: 5 })),
        "the size is -3 bytes with 8-byte words",
    );
    assert_cause(slot(SlotData::new(Offset::words(1 << 28))), "must be from 0 to 2147483647");
    assert_cause(slot(SlotData::new(15).refs([1])), "word 1 lies outside the 15 bytes");
    assert_cause(
        slot(SlotData::new(Offset { words: 3, bytes: -8 }).refs([1])),
        "word 1 lies outside the 4 bytes",
    );
    let mut repeated = SlotData::new(64);
    repeated.refs = vec![1, 1];
    assert_cause(slot(repeated), "rising order");
}

#[test]
fn accesses() {
    let (at, far) = (Address::new(of(Word)), Offset::words(1 << 28));
    refused("only a load can be", |b| b.store(at.flags(AccessFlags::READONLY), of(I32)));
    refused("only a load can be", |b| b.store(at.flags(AccessFlags::SPECULATABLE), of(I32)));
    refused("cannot be both", |b| b.load(I32, at.flags(AccessFlags::TRAPPING | AccessFlags::SPECULATABLE)));
    refused("i32 cannot be narrowed to u32", |b| b.load(I32, at.narrow(Narrow::U32)));
    refused("a scale but no index", |b| b.load(I32, at.index(Value::NONE, Scale::Two)));
    let too_far = "2147483648 bytes with 8-byte words";
    refused(too_far, |b| b.load(I32, at.offset(far)));
    refused(too_far, |b| b.store(at.offset(far), of(I32)));
    refused(too_far, |b| b.size(far));
    refused(too_far, |b| b.atomic_load(I32, of(Word), far));
    refused(too_far, |b| b.atomic_store(of(Word), far, of(I32)));
    refused(too_far, |b| b.atomic_rmw(AtomicOp::Or, of(Word), far, of(I32)));
    refused(too_far, |b| b.atomic_cas(of(Word), far, of(I32), of(I32)));

    for wrong in 0..5 {
        let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|place| of(if place == wrong { I64 } else { Word }));
        refused("is i64, but must be", |builder| builder.copy((a, b), (c, d), e));
        let byte = of(if (2..4).contains(&wrong) { I64 } else { I32 });
        refused("is i64, but must be", |builder| builder.fill((a, b), byte, e));
    }
    let empty = |op: fn(List) -> Op| drafted(|draft, _| _ = draft.push(Inst::new(op(List::EMPTY), None, [])));
    assert_cause(empty(Op::Copy), "a copy takes 5 operands, not 0");
    assert_cause(empty(Op::Fill), "a fill takes 4 operands, not 0");
}

#[test]
fn edges_and_switches() {
    let to_block = |write: fn(&mut FunctionBuilder, Block)| {
        built(plain(), |b| {
            let next = b.block(&[I32]);
            write(b, next);
            b.switch_to(next);
        })
    };
    assert_cause(to_block(|b, next| b.jump(next, &[])), "block b1 takes (i32), but is given 0 arguments");
    assert_cause(
        to_block(|b, next| b.branch(of(I32), next, &[of(I32)], next, &[of(F32)])),
        "argument 1 is f32, but must be i32",
    );
    assert_cause(
        to_block(|b, next| b.branch(of(I64), next, &[of(I32)], next, &[of(I32)])),
        "the condition is i64",
    );
    assert_cause(to_block(|b, _| b.jump(Block::ENTRY, &[])), "no edge may lead to the entry block");

    let switch = |ty, values: &[i64], arg| {
        built(plain(), |b| {
            let (next, args) = (b.block(&[I32]), [of(arg)]);
            b.switch(of(ty), (next, &[of(I32)]), values.iter().map(|&value| (value, (next, &args[..]))));
            b.switch_to(next);
        })
    };
    assert_eq!(switch(I64, &[i64::MIN, -1, 0xffff_ffff, i64::MAX], I32), Ok(()));
    assert_cause(switch(I32, &[1], Ref), "argument 1 is ref");
    assert_cause(switch(Ref, &[], I32), "the operand is ref");
    assert_cause(switch(I32, &[-1, 7, 0xffff_ffff], I32), "the case -1 appears twice");
    assert_cause(switch(I32, &[1 << 32], I32), "does not fit in 32 bits");
    assert_cause(switch(Word, &[1 << 31], I32), "does not fit in 32 bits");
}

#[test]
fn calls_and_returns() {
    let call = |own: Signature, callee: Signature, args: &[Value]| {
        built(own, |b| {
            let callee = import(b, callee);
            b.call(callee, args);
        })
    };
    let unary = || Signature::new(C, &[I32], &[]);
    assert_eq!(call(plain().nogc(), unary().variadic().nogc(), &[of(I32), of(F64), of(Ref)]), Ok(()));
    assert_cause(call(plain(), unary(), &[of(I32); 2]), "the callee takes (i32), but is given 2 arguments");
    assert_cause(
        call(plain(), unary().variadic(), &[]),
        "the callee takes (i32, ...), but is given 0 arguments",
    );
    assert_cause(call(plain(), unary(), &[of(Word)]), "argument 1 is word, but must be i32");
    assert_cause(
        call(plain(), unary().variadic(), &[of(I32), of(F32)]),
        "argument 2 is f32, which C never passes",
    );
    assert_cause(call(plain().nogc(), unary(), &[of(I32)]), "can call only `nogc` functions");
    refused("the callee's address is ref", |b| b.call_indirect(SigId::new(0), of(Ref), &[]));
    refused("the callee's address is missing", |b| b.call_indirect(SigId::new(0), Value::NONE, &[]));

    refused("the function gives (), but returns 1 value", |b| b.ret(&[of(I32)]));
    assert_cause(
        built(Signature::new(C, Type::NATIVE, &[Word]), |b| b.ret(&[of(Ref)])),
        "result 1 is ref, but must be word",
    );
    assert_cause(built(plain().noreturn(), |b| b.ret(&[])), "cannot return");
}

#[test]
fn tail_calls() {
    let tail_call = |own: Signature, callee: Signature, arg: fn(&mut FunctionBuilder) -> Value| {
        built(own, |b| {
            let (callee, arg) = (import(b, callee), arg(b));
            b.tail_call(callee, &[arg]);
        })
    };
    let unary = |conv, results: &[Type]| Signature::new(conv, &[Word], results);
    let param = |b: &mut FunctionBuilder| b.param(0);
    let tail = || unary(Tail, &[]);
    assert_eq!(tail_call(tail().nogc().noreturn(), tail().nogc().noreturn(), param), Ok(()));
    assert_cause(tail_call(unary(C, &[]), tail(), param), "this function has `c`");
    assert_cause(tail_call(tail(), unary(C, &[]), param), "the callee has `c`");
    assert_cause(tail_call(unary(Tail, &[Word]), unary(Tail, &[Ref]), param), "needs equal results");
    assert_cause(tail_call(tail().nogc(), tail(), param), "can call only `nogc` functions");
    assert_cause(tail_call(tail().noreturn(), tail(), param), "can tail-call only `noreturn` functions");
    assert_cause(tail_call(tail(), tail(), |b| b.exit_frame()), "an address in this frame");
    let slot = |b: &mut FunctionBuilder| {
        let slot = b.slot(SlotData::new(8));
        b.slot_address(slot)
    };
    assert_cause(tail_call(tail(), tail(), slot), "an address in this frame");
}

#[test]
fn a_float_operation_on_integers_names_the_integer_ones() {
    for name in ["lt", "ge", "div"] {
        let source = format!("fn c @f(%x: i32) -> i32 {{\n %y = {name} %x, %x\n ret %y\n}}");
        let message = springtail::ir::text::parse(&source, "f.sir").unwrap_err()[0].message.clone();
        assert!(message.contains(&format!("`s{name}` and the unsigned `u{name}`")), "{message}");
    }
}
