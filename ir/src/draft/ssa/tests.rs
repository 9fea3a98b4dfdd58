//! Variables on random graphs with handlers, held against a walk through what was written.

use std::collections::HashMap;

use crate::draft::Draft;
use crate::text::tests::random;
use crate::text::tests::scale::{BUILT, unfinished};
use crate::{Block, Function, Inst, List, Module, Op, Type, Value};

const VARIABLES: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Step {
    Set(usize, u64),
    Get(usize, Value),
    MayThrow,
}

/// Writes blocks whose edges mostly go forward, so that the dominator tree is deep. Gives the steps of each.
fn write(draft: &mut Draft, below: &mut impl FnMut(usize) -> usize) -> Vec<Vec<Step>> {
    draft.start(&[Type::I32]);
    let variables = [(); VARIABLES].map(|()| draft.variable(Type::I64));
    let (count, has_handlers, mut next_constant) = (2 + below(24), below(2) == 0, 0);
    let is_handler: Vec<bool> = (0..count).map(|index| index > 1 && has_handlers && below(5) == 0).collect();
    (1..count).for_each(|_| _ = draft.block(&[]));
    let write_block = |index: usize| {
        draft.switch_to(Block::new(index));
        let handler = (index + below(4)) % count;
        if index > 0 && is_handler[handler] {
            draft.set_handler(Block::new(index), Block::new(handler));
        }
        let steps = (0..below(3)).map(|_| match (below(5), below(VARIABLES)) {
            (0, _) => {
                draft.push(Inst::new(Op::Poll, None, []));
                Step::MayThrow
            }
            (1 | 2, variable) => {
                next_constant += 1;
                let value = draft.constant(Op::Const(next_constant), Type::I64);
                draft.set(variables[variable], value);
                Step::Set(variable, next_constant)
            }
            (_, variable) => Step::Get(variable, draft.get(variables[variable])),
        });
        let steps = steps.collect();
        let targets =
            (0..1 + below(3)).map(|_| if below(6) == 0 { below(count) } else { index + 1 + below(3) });
        let targets: Vec<_> = targets.filter(|&to| to > 0 && is_handler.get(to) == Some(&false)).collect();
        let mut targets = targets.into_iter().map(|to| (Block::new(to), &[][..]));
        match targets.next() {
            Some(default) => draft.switch(Value::new(0), default, (0..).zip(targets)),
            None => draft.push(Inst::new(Op::Return(List::EMPTY), None, [])),
        };
        steps
    };
    (0..count).map(write_block).collect()
}

/// Takes a random path, and checks each read on it.
fn follow(draft: &Draft, function: &Function, steps: &[Vec<Step>], below: &mut impl FnMut(usize) -> usize) {
    let (mut block, mut held, mut params) = (Block::ENTRY, [0; VARIABLES], HashMap::new());
    for _ in 0..40 {
        let bits =
            |value: Value| if let Op::Const(bits) = function.inst(value).op { bits } else { params[&value] };
        let exits = function.exits(block);
        let mut edge = exits.get(below(exits.len().max(1)));
        for &step in &steps[block.index()] {
            match step {
                Step::Set(variable, constant) => held[variable] = constant,
                Step::Get(variable, read) => {
                    assert_eq!(bits(draft.finished_value(read).unwrap()), held[variable])
                }
                Step::MayThrow if function.handler(block).is_some() && below(2) == 0 => {
                    edge = function.successors(block).iter().next_back();
                    break;
                }
                Step::MayThrow => {}
            }
        }
        let Some(edge) = edge.map(|edge| function.edge(edge)) else { return };
        let args: Vec<u64> = function.list(edge.args).iter().map(|&arg| bits(arg)).collect();
        params.extend(function.params(edge.to).iter().zip(args));
        block = edge.to;
    }
}

#[test]
fn every_read_gives_the_last_value_set_with_leaps_and_without() {
    let (mut draft, mut accepted) = (Draft::default(), 0);
    for seed in 1..=3000u64 {
        let outcomes = [None, Some(seed as usize % 3 * 3)].map(|forced_after| {
            let mut next = random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            let mut below = |limit: usize| (next() >> 33) as usize % limit;
            draft.ssa.leaps.forced_after = forced_after;
            let steps = write(&mut draft, &mut below);
            let function = draft.finish().ok()?;
            (0..6).for_each(|_| follow(&draft, &function, &steps, &mut below));
            Some(function.insts().iter().filter(|inst| inst.op == Op::Param).count())
        });
        if let [Some(walking), leaping] = outcomes {
            assert!(leaping.is_some_and(|params| params <= walking), "seed {seed}: {outcomes:?}");
            accepted += 1;
        }
    }
    assert!((2000..3000).contains(&accepted), "{accepted} were accepted");
}

#[test]
fn walks_grow_no_faster_than_the_function() {
    for (name, build) in BUILT {
        let [small, large] = [1000, 4000].map(|size| {
            let mut module = Module::new();
            let mut b = unfinished(&mut module, build, size).unwrap();
            b.draft.finish().unwrap();
            b.draft.ssa.leaps.steps
        });
        assert!(large <= 5 * small, "{name}: {small} steps, and then {large}");
    }
}
