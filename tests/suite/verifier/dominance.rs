//! Dominance, against its definition and on graphs that make simpler algorithms quadratic.

use springtail_ir::draft::Draft;
use springtail_ir::{
    Block, CallConv, FuncId, Inst, Linkage, List, Module, Op, Signature, Type, UnaryOp, Value, Verifier,
};
use springtail_testkit::random::Random;

use super::{assert_cause, built, drafted, of, plain, refused};

const UNDEFINED: &str = "is not defined on every path";

fn negation(operand: Value) -> Inst {
    Inst::new(Op::Unary(UnaryOp::Neg), Some(Type::I32), [operand])
}

/// Whether the verifier lets block `user` of a graph use a value of block `definer`.
fn accepts(
    verifier: &mut Verifier,
    module: &Module,
    id: FuncId,
    graph: &[Vec<usize>],
    definer: usize,
    user: usize,
) -> bool {
    let mut draft = Draft::default();
    draft.start(&[Type::I32]);
    let (param, defined) = (Value::new(0), draft.forward(Type::I32));
    graph[1..].iter().for_each(|_| _ = draft.block(&[]));
    for (index, targets) in graph.iter().enumerate() {
        draft.switch_to(Block::new(index));
        if index == definer {
            let value = draft.push(negation(param));
            draft.resolve(defined, value);
        }
        if index == user {
            draft.push(negation(defined));
        }
        let mut targets = targets.iter().map(|&target| (Block::new(target), &[][..]));
        match targets.next() {
            Some(default) => draft.switch(param, default, (0..).zip(targets)),
            None => draft.push(Inst::new(Op::Return(List::EMPTY), None, [])),
        };
    }
    let body = draft.finish().unwrap();
    verifier
        .verify_body(module, id, &body)
        .inspect_err(|error| assert!(error.message().contains(UNDEFINED)))
        .is_ok()
}

fn function() -> (Module, FuncId) {
    let mut module = Module::new();
    let id =
        module.declare_function("f", Linkage::Local, Signature::new(CallConv::C, &[Type::I32], &[])).unwrap();
    (module, id)
}

#[test]
fn a_use_is_accepted_just_when_no_path_avoids_the_definition() {
    let ((module, id), mut verifier, mut random) = (function(), Verifier::default(), Random(1));
    for _ in 0..120 {
        let count = random.between(2, 12);
        let mut targets = |index: usize| {
            let near = (index + 1).min(count - 1);
            let target = |_| if random.chance(50) { near } else { random.between(1, count - 1) };
            [0, 1, 2].map(target)[..random.pick(&[0, 1, 2, 2, 2, 2, 3])].to_vec()
        };
        let graph: Vec<_> = (0..count).map(&mut targets).collect();
        for definer in 0..count {
            let (mut reached, mut pending) = (vec![false; count], vec![0]);
            while let Some(block) = pending.pop() {
                if block != definer && !std::mem::replace(&mut reached[block], true) {
                    pending.extend(&graph[block]);
                }
            }
            for (user, is_reached) in reached.into_iter().enumerate() {
                let verdict = accepts(&mut verifier, &module, id, &graph, definer, user);
                assert_eq!(verdict, !is_reached, "{graph:?}: from {definer} to {user}");
            }
        }
    }
}

#[test]
fn a_long_chain_with_many_side_entries_takes_no_time_and_no_stack() {
    // The end of the chain and the entry both lead to every leaf, and each link leads back to the first.
    let (length, (module, id)) = (30_000, function());
    let leaves = length + 1..2 * length;
    let mut graph: Vec<_> = (0..length).map(|link| vec![1, link + 1]).collect();
    graph[0] = leaves.clone().chain([1]).collect();
    graph.push(leaves.collect());
    graph.resize(2 * length, Vec::new());
    assert!(accepts(&mut Verifier::default(), &module, id, &graph, 2, length));
    assert!(!accepts(&mut Verifier::default(), &module, id, &graph, 2, length + 1));
}

#[test]
fn within_a_block_the_definition_comes_first() {
    for is_itself in [true, false] {
        let result = drafted(|draft, _| {
            let forward = draft.forward(Type::I32);
            let (user, later) = (draft.push(negation(forward)), draft.push(negation(of(Type::I32))));
            draft.resolve(forward, if is_itself { user } else { later });
        });
        assert_cause(result, UNDEFINED);
    }
}

#[test]
fn an_edge_uses_its_arguments_where_it_starts() {
    refused(UNDEFINED, |b| {
        let next = b.block(&[Type::I32]);
        b.jump(next, &[b.block_param(next, 0)]);
        b.switch_to(next);
    });
}

#[test]
fn unreachable_blocks_still_have_types() {
    let result = built(plain(), |b| {
        b.ret(&[]);
        let lost = b.block(&[]);
        b.switch_to(lost);
        b.sqrt(of(Type::I32));
    });
    assert_cause(result, "is i32, but must be one of f32, f64");
}
