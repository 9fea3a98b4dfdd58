//! Shows that the generator makes what it claims to.

use std::collections::BTreeSet;

use springtail_ir::interp::Service;
use springtail_ir::{
    AtomicOp, BinaryOp, Block, CallConv, Condition, ConvertOp, Function, Inst, Module, Narrow, Op,
    OverflowOp, Polls, Type, TypeSet, UnaryOp, Value, WordSize,
};
use springtail_testkit::programs::{End, Plan, Sandbox};

/// Each operation on each of its types, and each other feature, by a name that [`features`] also gives.
fn wanted() -> BTreeSet<String> {
    let mut wanted = BTreeSet::new();
    let mut want = |name: &str, types: TypeSet| wanted.extend(types.iter().map(|ty| format!("{name} {ty}")));
    UnaryOp::ALL.iter().for_each(|op| want(op.name(), op.types()));
    BinaryOp::ALL.iter().for_each(|op| want(op.name(), op.types()));
    OverflowOp::ALL.iter().for_each(|op| want(op.name(), op.types()));
    Condition::ALL.iter().for_each(|op| want(op.name(), op.types()));
    AtomicOp::ALL.iter().for_each(|op| want(op.name(), op.types()));
    ["load", "store", "select", "param"].iter().for_each(|name| want(name, TypeSet::ANY));
    ["atomic_load", "atomic_store", "atomic_cas"].iter().for_each(|name| want(name, TypeSet::INT_OR_REF));
    ["copy", "fill"].iter().for_each(|name| want(name, TypeSet::POINTER));
    want("switch", TypeSet::INT);
    for &from in Type::ALL {
        for op in ConvertOp::ALL {
            let targets = Type::ALL.iter().filter(|&&to| op.accepts(from, to));
            wanted.extend(targets.map(|to| format!("{} {from} {to}", op.name())));
        }
        for narrow in Narrow::ALL.iter().filter(|narrow| narrow.accepts(from)) {
            wanted.extend(["load", "store"].map(|name| format!("{name}.{} {from}", narrow.name())));
        }
    }
    for how in ["direct", "indirect"] {
        let marks = ["c", "tail", "variadic", "nogc", "preserve_all", "noreturn"];
        wanted.extend(marks.map(|mark| format!("{how} call {mark}")));
        wanted.insert(format!("{how} tailcall tail"));
    }
    wanted.extend((0..=20).map(|count| format!("tailcall of {count}")));
    let others =
        "Size SymbolAddress SlotAddress ExitFrame TagBits Fence Jump Branch Guard Trap cold irreducible";
    wanted.extend(others.split(' ').map(String::from));
    wanted.extend(["many results".into(), "root slot".into()]);
    wanted.retain(|feature| !feature.contains("stackptr"));
    wanted
}

/// The same, for what `guest` functions must have.
fn wanted_of_guests() -> BTreeSet<String> {
    let on_stackptrs =
        "load store select param eq ne copy fill".split(' ').map(|name| format!("{name} stackptr"));
    let mut wanted: BTreeSet<_> = on_stackptrs.collect();
    for how in ["direct", "indirect"] {
        let marks =
            ["c", "tail", "guest", "variadic", "nogc", "blocking", "by_value", "preserve_all", "noreturn"];
        wanted.extend(marks.map(|mark| format!("{how} call {mark}")));
        wanted.insert(format!("{how} tailcall guest"));
    }
    wanted.extend((0..=20).map(|count| format!("tailcall of {count}")));
    let others = "StackAdd,Poll,Trap,throw,rethrow,load User,load Pinned,store User,store Pinned,many results,\
        root slot,irreducible,nopoll,traced,covered handler,covered tailcall,handler in a loop,tailcall with a stackptr";
    wanted.extend(others.split(',').map(String::from));
    let unused = [
        "local",
        "set_local",
        "set_stack_limit",
        "set_trace_depth",
        "trace_file",
        "trace_column",
        "print_trace",
    ];
    wanted.extend(
        Service::ALL
            .iter()
            .filter(|service| !service.is_of_heap())
            .map(|service| service.name())
            .filter(|name| !unused.contains(&name.trim_start_matches("springtail_")))
            .map(String::from),
    );
    wanted
}

fn features(module: &Module, function: &Function, inst: &Inst) -> Vec<String> {
    let ty = |value: Value| function.ty(value).unwrap();
    let [x, y, z] = inst.args;
    let suffix =
        |narrow: Option<Narrow>| narrow.map_or(String::new(), |narrow| format!(".{}", narrow.name()));
    vec![match inst.op {
        Op::Unary(op) => format!("{} {}", op.name(), ty(x)),
        Op::Binary(op) => format!("{} {}", op.name(), ty(x)),
        Op::Overflow(op) => format!("{} {}", op.name(), ty(x)),
        Op::Compare(op) => format!("{} {}", op.name(), ty(x)),
        Op::AtomicRmw(op, _) => format!("{} {}", op.name(), ty(y)),
        Op::Convert(op) => format!("{} {} {}", op.name(), ty(x), inst.ty.unwrap()),
        Op::Load(access) => format!("load{} {}", suffix(access.narrow), inst.ty.unwrap()),
        Op::Store(access) => format!("store{} {}", suffix(access.narrow), ty(z)),
        Op::Select => format!("select {}", ty(y)),
        Op::Param => format!("param {}", inst.ty.unwrap()),
        Op::AtomicLoad(_) => format!("atomic_load {}", inst.ty.unwrap()),
        Op::AtomicStore(_) => format!("atomic_store {}", ty(y)),
        Op::AtomicCas(_) => format!("atomic_cas {}", ty(y)),
        Op::Copy(list) => format!("copy {}", ty(function.list(list)[0])),
        Op::Fill(list) => format!("fill {}", ty(function.list(list)[0])),
        Op::Heap(op, _) => op.name().into(),
        Op::Switch(..) => format!("switch {}", ty(x)),
        Op::Throw { keeps_trace } => if keeps_trace { "rethrow" } else { "throw" }.into(),
        Op::ContextLoad(word) => format!("load {}", variant(word)),
        Op::ContextStore(word) => format!("store {}", variant(word)),
        Op::Return(list) if list.len() > 12 => "many results".into(),
        Op::Call(callee, args) | Op::TailCall(callee, args) => {
            let signature = module.callee_signature(callee).unwrap();
            let how = if callee.function().is_some() { "direct" } else { "indirect" };
            let what = if inst.op.is_terminator() { "tailcall" } else { "call" };
            let marks = [
                (true, signature.conv.name()),
                (signature.variadic, "variadic"),
                (signature.nogc, "nogc"),
                (signature.blocking, "blocking"),
                (signature.c_types().is_some(), "by_value"),
                (signature.preserve_all, "preserve_all"),
                (signature.noreturn, "noreturn"),
            ];
            let marks =
                marks.into_iter().filter(|mark| mark.0).map(|mark| format!("{how} {what} {}", mark.1));
            let stackptr =
                signature.params.contains(&Type::StackPtr).then(|| format!("{what} with a stackptr"));
            let name = callee.function().map(|id| module.name(id).into());
            return marks.chain([format!("{what} of {}", args.len())]).chain(stackptr).chain(name).collect();
        }
        other => variant(other),
    }]
}

fn variant(of: impl std::fmt::Debug) -> String {
    format!("{of:?}").split('(').next().unwrap().into()
}

/// Whether the graph cannot be collapsed by merging each block that has one predecessor into it.
fn is_irreducible(function: &Function) -> bool {
    let mut reachable = BTreeSet::from([Block::ENTRY]);
    while let Some(edge) =
        function.edges().iter().find(|edge| reachable.contains(&edge.from) && !reachable.contains(&edge.to))
    {
        reachable.insert(edge.to);
    }
    let edges = function.edges().iter().filter(|edge| reachable.contains(&edge.from));
    let mut edges: BTreeSet<_> = edges.map(|edge| (edge.to, edge.from)).collect();
    loop {
        edges.retain(|(to, from)| to != from);
        let is_only = |to| edges.range((to, Block::ENTRY)..).take_while(|edge| edge.0 == to).count() == 1;
        let Some(&(merged, into)) = edges.iter().find(|edge| is_only(edge.0)) else {
            return !edges.is_empty();
        };
        let rename = |block| if block == merged { into } else { block };
        edges = edges.iter().map(|&(to, from)| (rename(to), rename(from))).collect();
    }
}

/// Whether a retreating edge leads to a handler, which then gets a poll at its start.
fn has_polled_handler(function: &Function) -> bool {
    Polls::default().run(function).unwrap().is_some_and(|polled| {
        let mut handlers = polled.blocks().iter().filter(|&block| polled.is_handler(block));
        let starts_with_poll =
            |body: &Function, block| body.inst(body.body(block).get(0).unwrap()).op == Op::Poll;
        let had_one = function
            .blocks()
            .iter()
            .any(|block| function.is_handler(block) && starts_with_poll(function, block));
        !had_one && handlers.any(|block| starts_with_poll(&polled, block))
    })
}

#[test]
fn every_operation_is_generated_on_every_type() {
    assert_generated(wanted(), Plan::from_seed, |_| true);
}

#[test]
fn guest_functions_have_all_that_they_can() {
    assert_generated(wanted_of_guests(), Plan::guest_from_seed, |conv| conv == CallConv::Guest);
}

#[test]
fn programs_with_the_bundled_heap_use_it_in_every_way() {
    let wanted = "alloc,store_ref,load_ref,copy_refs,springtail_heap_collect,springtail_spawn,springtail_yield,\
        springtail_call,direct tailcall guest,handler in a loop,irreducible";
    assert_generated(wanted.split(',').map(String::from).collect(), Plan::heap_from_seed, |conv| {
        conv == CallConv::Guest
    });
}

fn assert_generated(mut missing: BTreeSet<String>, draw: fn(u64) -> Plan, counts: fn(CallConv) -> bool) {
    for seed in 0..400 {
        let module = draw(seed).module();
        for (_, function) in module.functions().filter(|&(id, _)| counts(module.function_signature(id).conv))
        {
            let covered =
                || function.blocks().iter().filter_map(|block| Some((block, function.handler(block)?)));
            let last = |block| function.inst(function.body(block).iter().next_back().unwrap()).op;
            let found = function.insts().iter().flat_map(|inst| features(&module, function, inst));
            found.for_each(|feature| _ = missing.remove(&feature));
            missing.retain(|feature| match feature.as_str() {
                "cold" => !function.blocks().iter().any(|block| function.is_cold(block)),
                "root slot" => function.slots().iter().all(|slot| slot.refs.is_empty()),
                "irreducible" => !is_irreducible(function),
                "nopoll" => !function.is_nopoll(),
                "traced" => !covered().any(|(_, handler)| function.is_traced(handler)),
                "covered handler" => !covered().any(|(block, _)| function.is_handler(block)),
                "covered tailcall" => !covered().any(|(block, _)| matches!(last(block), Op::TailCall(..))),
                "handler in a loop" => !has_polled_handler(function),
                _ => true,
            });
        }
        if missing.is_empty() {
            return;
        }
    }
    panic!("never generated: {missing:?}");
}

#[test]
fn most_programs_run_to_their_end_and_many_move_objects() {
    let (mut returned, mut moved) = (0, 0);
    for seed in 0..40 {
        let module = Plan::from_seed(seed).module();
        let mut sandbox = Sandbox::new(&module, WordSize::HOST, 0);
        returned +=
            usize::from(sandbox.run_main().is_ok_and(|outcome| matches!(outcome.end, End::Returned(_))));
        moved += usize::from(sandbox.world().moves() > 0);
    }
    assert!(returned >= 34 && moved >= 12, "{returned} returned, and {moved} moved objects");
}

#[test]
fn most_guest_programs_run_to_their_end_and_many_move_objects() {
    let (mut returned, mut moved) = (0, 0);
    for seed in 0..40 {
        let module = Plan::guest_from_seed(seed).module();
        let mut sandbox = Sandbox::new(&module, WordSize::HOST, 0);
        returned +=
            usize::from(sandbox.run_main().is_ok_and(|outcome| matches!(outcome.end, End::Returned(_))));
        moved += usize::from(sandbox.world().moves() > 0);
    }
    assert!(returned >= 28 && moved >= 12, "{returned} returned, and {moved} moved objects");
}
