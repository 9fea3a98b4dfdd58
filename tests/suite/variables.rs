//! The builder's SSA construction, against a direct evaluation of random programs with variables.

use springtail_ir::interp::Interpreter;
use springtail_ir::{Block, CallConv, Linkage, Module, Op, Scalar, Signature, Type, Variable, WordSize};
use springtail_testkit::programs::Sandbox;
use springtail_testkit::random::Random;

/// Variable 0 counts the blocks that have run, and the program returns them all when that reaches this.
const LENGTH: i32 = 40;

#[derive(Clone, Copy, Debug)]
enum Statement {
    Constant(usize, i32),
    Copy(usize, usize),
    Swap(usize, usize),
    /// `x = 3 * y + z`
    Mix(usize, usize, usize),
}

/// A block, which ends by switching on a hash of the count.
#[derive(Debug)]
struct Node {
    statements: Vec<Statement>,
    targets: Vec<usize>,
}

fn choice(count: i32, seed: i32, targets: usize) -> usize {
    (count.wrapping_mul(seed) as u32 >> 16) as usize % targets
}

/// A node with one target ahead of it neither counts nor returns, so that there are plain chains too.
fn is_link(index: usize, node: &Node) -> bool {
    matches!(node.targets[..], [target] if target > index)
}

fn evaluate(nodes: &[Node], variables: usize, seed: i32) -> Vec<Scalar> {
    let (mut values, mut index) = (vec![0_i32; variables], 0);
    loop {
        let node = &nodes[index];
        for &statement in &node.statements {
            match statement {
                Statement::Constant(x, number) => values[x] = number,
                Statement::Copy(x, y) => values[x] = values[y],
                Statement::Swap(x, y) => values.swap(x, y),
                Statement::Mix(x, y, z) => values[x] = values[y].wrapping_mul(3).wrapping_add(values[z]),
            }
        }
        values[0] += i32::from(!is_link(index, node));
        if values[0] == LENGTH {
            return values.into_iter().map(Scalar::from).collect();
        }
        index = node.targets[choice(values[0], seed, node.targets.len())];
    }
}

/// Writes the blocks a statement at a time, in a random order.
fn build(nodes: &[Node], variables: usize, random: &mut Random) -> Module {
    let mut module = Module::new();
    let signature = Signature::new(CallConv::Tail, &[Type::I32], &vec![Type::I32; variables]);
    let id = module.declare_function("f", Linkage::Local, signature).unwrap();
    let mut b = module.build_function(id).unwrap();
    let variables: Vec<_> = (0..variables).map(|_| b.variable(Type::I32)).collect();
    nodes[1..].iter().for_each(|_| _ = b.block(&[]));
    let done = b.block(&[]);

    let mut unwritten: Vec<_> = nodes.iter().map(|node| node.statements.iter()).enumerate().collect();
    while !unwritten.is_empty() {
        let place = random.below(unwritten.len());
        let index = unwritten[place].0;
        b.switch_to(Block::new(index));
        match unwritten[place].1.next() {
            Some(&Statement::Constant(x, number)) => {
                let value = b.i32(number);
                b.set(variables[x], value);
            }
            Some(&Statement::Copy(x, y)) => {
                let value = b.get(variables[y]);
                b.set(variables[x], value);
            }
            Some(&Statement::Swap(x, y)) => {
                let (first, second) = (b.get(variables[x]), b.get(variables[y]));
                b.set(variables[x], second);
                b.set(variables[y], first);
            }
            Some(&Statement::Mix(x, y, z)) => {
                let (y, z, three) = (b.get(variables[y]), b.get(variables[z]), b.i32(3));
                let product = b.mul(y, three);
                let sum = b.add(product, z);
                b.set(variables[x], sum);
            }
            None if is_link(index, &nodes[index]) => b.jump(Block::new(nodes[index].targets[0]), &[]),
            None => {
                let targets = &nodes[index].targets;
                let [one, length, shift, modulus] =
                    [1, LENGTH, 16, targets.len() as i32].map(|number| b.i32(number));
                let (old, next) = (b.get(variables[0]), b.block(&[]));
                let count = b.add(old, one);
                b.set(variables[0], count);
                let is_done = b.eq(count, length);
                b.branch(is_done, done, &[], next, &[]);
                b.switch_to(next);
                let product = b.mul(count, b.param(0));
                let hash = b.ushr(product, shift);
                let choice = b.urem(hash, modulus);
                let cases = (0..).zip(targets.iter().map(|&target| (Block::new(target), &[][..])));
                b.switch(choice, (Block::new(targets[0]), &[]), cases.skip(1));
            }
        }
        if b.is_terminated() {
            _ = unwritten.swap_remove(place);
        }
    }
    b.switch_to(done);
    let results: Vec<_> = variables.iter().map(|&variable| b.get(variable)).collect();
    b.ret(&results);
    b.finish().unwrap();
    module
}

#[test]
fn variables_hold_what_was_last_set_on_any_graph() {
    for seed in 0..400 {
        let mut random = Random(seed);
        let (count, variables, most) = (random.between(2, 10), random.between(2, 6), random.between(1, 4));
        let mut node = || {
            let statements = (0..random.between(0, most)).map(|_| {
                let [x, y, z] = [(); 3].map(|()| random.between(1, variables - 1));
                let constant = Statement::Constant(x, random.below(3) as i32);
                random.pick(&[
                    constant,
                    Statement::Copy(x, y),
                    Statement::Swap(x, y),
                    Statement::Mix(x, y, z),
                    Statement::Mix(x, y, 0),
                ])
            });
            let statements = statements.collect();
            Node {
                statements,
                targets: (0..random.between(1, 3)).map(|_| random.between(1, count - 1)).collect(),
            }
        };
        let nodes: Vec<_> = (0..count).map(|_| node()).collect();
        let module = build(&nodes, variables, &mut random);
        let mut interpreter =
            Interpreter::new(&module, WordSize::HOST).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let (mut host, id) = (Sandbox::new(&module, WordSize::HOST, 0), module.lookup_function("f").unwrap());
        for path in [(); 3].map(|()| random.bits() as i32) {
            let results = interpreter.call(&mut host, id, &[path.into()]);
            assert_eq!(results, Ok(evaluate(&nodes, variables, path)), "seed {seed}: {nodes:?}");
        }
    }
}

#[test]
fn a_variable_that_nested_loops_do_not_change_needs_no_parameter() {
    let mut module = Module::new();
    let id = module
        .declare_function("f", Linkage::Local, Signature::new(CallConv::C, &[Type::I32], &[Type::I32]))
        .unwrap();
    let mut b = module.build_function(id).unwrap();
    let (variable, param): (Variable, _) = (b.variable(Type::I32), b.param(0));
    b.set(variable, param);
    let headers: Vec<_> = (0..10_000).map(|_| b.block(&[])).collect();
    for &header in &headers {
        b.jump(header, &[]);
        b.switch_to(header);
    }
    for &header in headers.iter().rev() {
        let (value, next) = (b.get(variable), b.block(&[]));
        b.branch(value, header, &[], next, &[]);
        b.switch_to(next);
    }
    let value = b.get(variable);
    b.ret(&[value]);
    b.finish().unwrap();
    assert_eq!(module.verify(), Ok(()));
    assert_eq!(module.function(id).unwrap().insts().iter().filter(|inst| inst.op == Op::Param).count(), 1);
}
