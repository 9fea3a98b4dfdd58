//! Functions and modules that are large in one way each, and what lies beyond the limits.

use std::thread;

use super::{parse, print};
use crate::text::dot;
use crate::{Block, CallConv, Function, FunctionBuilder, Linkage, Module, Signature, Type, Value};

fn each(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

fn function(body: String) -> String {
    format!("fn c @f(%x: i32) -> i32 {{\n{body}}}\n")
}

type Written = (&'static str, fn(usize) -> String);

/// Texts of about as many instructions, cases or items as they are given.
const WRITTEN: [Written; 8] = [
    ("chain", |n| {
        let link = |i| format!("b{i}: %v{} = add %v{i}, 1\njump b{}\n", i + 1, i + 1);
        function(format!("%v0 = add %x, 1\njump b0\n{}b{1}: ret %v{1}\n", each(n / 2, link), n / 2))
    }),
    ("nest", |n| {
        let level = |i| format!("h{i}: jump h{0}\nl{0}: br %x, h{i}, l{i}\n", i + 1);
        function(format!("jump h0\n{}h{1}: jump l{1}\nl0: ret %x\n", each(n / 2, level), n / 2))
    }),
    ("tangle", |n| {
        let knot = |i| format!("b{i}: br %x, b{}, b{}\n", i + 1, (i * 31 + 7) % n);
        function(format!("br %x, b0, b{}\n{}b{n}: ret %x\n", n / 2, each(n, knot)))
    }),
    ("switch", |n| {
        let cases = each(n / 2, |i| format!(", {i}: b{i}"));
        function(format!("switch %x, b0{cases}\n{}", each(n / 2, |i| format!("b{i}: ret {i}\n"))))
    }),
    ("live values", |n| {
        let sums = each(n / 2, |i| format!("%s{} = add %s{i}, %v{i}\n", i + 1));
        function(format!(
            "{}%s0 = add %x, 1\n{sums}ret %x\n",
            each(n / 2, |i| format!("%v{i} = mul %x, {i}\n"))
        ))
    }),
    ("calls", |n| function(each(n, |i| format!("%v{i} = call @f({i})\n")) + "ret %x\n")),
    ("functions", |n| each(n / 2, |i| format!("fn c @f{i}() {{\ncall @f{}()\nret\n}}\n", i / 2))),
    ("data", |n| format!("data @d = @d{}\n", each(n / 2, |i| format!(", i32 {i}, @d")))),
];

/// Texts with as many errors.
const FAULTY: [Written; 5] = [
    ("bad tokens", |n| "? ".repeat(n)),
    ("bad items", |n| each(n, |i| format!("import fn c @f{i}(t{i})\n"))),
    ("unknown values", |n| function(each(n, |i| format!("%value{i} = add %x, %vlaue{i}\n")) + "ret %x\n")),
    ("unknown symbols", |n| each(n / 2, |i| format!("fn c @name{i}() {{\ncall @nmae{i}()\nret\n}}\n"))),
    ("bad operands", |n| function(each(n, |i| format!("%v{i} = sqrt %x\n")) + "ret %x\n")),
];

/// Writes a body of about so many instructions. It is given an `i32` and a block that traps, and gives the result.
type Build = fn(&mut FunctionBuilder, usize, Value, Block) -> Value;

/// Goes on in a new block, unless `condition` sends it to `other`.
fn go_on(b: &mut FunctionBuilder, condition: Value, other: Block) -> Block {
    let next = b.block(&[]);
    b.branch(condition, other, &[], next, &[]);
    b.switch_to(next);
    next
}

/// Makes variables that hold `x`, lets `between` write, and adds them up.
fn live_across(
    b: &mut FunctionBuilder,
    count: usize,
    x: Value,
    between: impl Fn(&mut FunctionBuilder),
) -> Value {
    let variables: Vec<_> = (0..count).map(|_| b.variable(Type::I32)).collect();
    variables.iter().for_each(|&variable| b.set(variable, x));
    between(b);
    variables.iter().fold(x, |sum, &variable| {
        let value = b.get(variable);
        b.add(sum, value)
    })
}

/// Bodies with variables.
pub(crate) const BUILT: [(&str, Build); 6] = [
    ("variables across a chain", |b, n, x, trap| {
        live_across(b, n / 2, x, |b| (0..n / 2).for_each(|_| _ = go_on(b, x, trap)))
    }),
    ("variables across a switch", |b, n, x, _| {
        live_across(b, n / 2, x, |b| {
            let (arms, join): (Vec<_>, _) = ((0..n / 2).map(|_| b.block(&[])).collect(), b.block(&[]));
            b.switch(x, (join, &[]), (0..).zip(arms.iter().map(|&arm| (arm, &[][..]))));
            for arm in arms {
                b.switch_to(arm);
                b.jump(join, &[]);
            }
            b.switch_to(join);
        })
    }),
    ("variables across a tangle", |b, n, x, _| {
        live_across(b, n / 2, x, |b| {
            let knots: Vec<_> = (0..=n / 2).map(|_| b.block(&[])).collect();
            b.branch(x, knots[0], &[], knots[n / 4], &[]);
            for i in 0..n / 2 {
                b.switch_to(knots[i]);
                b.branch(x, knots[i + 1], &[], knots[(i * 31 + 7) % (n / 2)], &[]);
            }
            b.switch_to(knots[n / 2]);
        })
    }),
    ("a counter in each loop of a nest", |b, n, x, trap| {
        let open = |_| {
            let counter = b.variable(Type::I32);
            b.set(counter, x);
            (counter, go_on(b, x, trap))
        };
        for (counter, header) in (0..n / 3).map(open).collect::<Vec<_>>().into_iter().rev() {
            let count = b.get(counter);
            let count = b.sub(count, x);
            b.set(counter, count);
            go_on(b, count, header);
        }
        x
    }),
    ("a variable for each choice in a nest", |b, n, x, trap| {
        let headers: Vec<_> = (0..n / 5).map(|_| go_on(b, x, trap)).collect();
        headers.into_iter().rev().fold(x, |last, header| {
            let (chosen, join) = (b.variable(Type::I32), b.block(&[]));
            let arms = [(b.block(&[]), last), (b.block(&[]), x)];
            b.branch(last, arms[0].0, &[], arms[1].0, &[]);
            for (arm, value) in arms {
                b.switch_to(arm);
                b.set(chosen, value);
                b.jump(join, &[]);
            }
            b.switch_to(join);
            let value = b.get(chosen);
            go_on(b, value, header);
            value
        })
    }),
    ("one variable set in every block", |b, n, x, _| {
        let (sum, exit) = (b.variable(Type::I32), b.block(&[]));
        for _ in 0..n / 2 {
            let value = b.get(sum);
            let value = b.add(value, x);
            b.set(sum, value);
            go_on(b, value, exit);
        }
        b.jump(exit, &[]);
        b.switch_to(exit);
        b.get(sum)
    }),
];

fn try_built(build: Build, size: usize) -> Result<Module, crate::Error> {
    let mut module = Module::new();
    unfinished(&mut module, build, size)?.finish().map(|()| module)
}

pub(crate) fn unfinished(
    module: &mut Module,
    build: Build,
    size: usize,
) -> Result<FunctionBuilder<'_>, crate::Error> {
    let id = module.declare_function(
        "f",
        Linkage::Local,
        Signature::new(CallConv::C, &[Type::I32], &[Type::I32]),
    )?;
    let mut b = module.build_function(id)?;
    let (x, trap) = (b.param(0), b.block(&[]));
    let result = build(&mut b, size, x, trap);
    b.ret(&[result]);
    b.switch_to(trap);
    b.trap(crate::TrapCode::Unreachable);
    Ok(b)
}

fn built(build: Build, size: usize) -> Module {
    try_built(build, size).unwrap()
}

/// Takes every shape through each step. `step` is given their names, and runs the step.
fn all_shapes(size: usize, mut step: impl FnMut(&str, &str, &mut dyn FnMut())) {
    for (name, write) in WRITTEN {
        let (source, mut module) = (write(size), Module::new());
        step(name, "parse", &mut || module = parse(&source, "large.sir").unwrap());
        step(name, "verify", &mut || module.verify().unwrap());
        step(name, "print", &mut || assert!(print(&module).len() > size && !dot(&module).is_empty()));
    }
    for (name, write) in FAULTY {
        let source = write(size);
        step(name, "parse", &mut || {
            assert_eq!(parse(&source, "large.sir").unwrap_err().len(), 100, "{name}")
        });
    }
    for (name, build) in BUILT {
        let mut module = Module::new();
        step(name, "build", &mut || module = built(build, size));
        step(name, "verify", &mut || module.verify().unwrap());
    }
}

#[test]
fn no_shape_needs_a_deep_stack() {
    let small = thread::Builder::new().stack_size(128 << 10);
    small.spawn(|| all_shapes(3000, |_, _, step| step())).unwrap().join().unwrap();
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "prints figures, and wants a release build"]
fn figures() {
    let processor_time = || {
        // The count is brought up to date when the thread is scheduled.
        thread::yield_now();
        let counts = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
        counts.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6
    };
    let [small, large] = [100_000, 1_000_000].map(|size| {
        let mut times = Vec::new();
        all_shapes(size, |shape, name, step| {
            let start = processor_time();
            step();
            times.push((format!("{shape}: {name}"), processor_time() - start));
        });
        times
    });
    for ((name, small), (_, large)) in small.into_iter().zip(large) {
        println!("{name:<45}{small:>8.1} ms{large:>8.1} ms{:>6.1} times", large / small);
    }
}

#[test]
#[ignore = "takes a GiB"]
fn the_builder_stops_at_its_limit() {
    let endless: Build = |b, n, x, _| (0..n).fold(x, |sum, _| b.add(sum, x));
    let error = try_built(endless, 3 * Function::MAX_ENTITIES).unwrap_err();
    assert_eq!(
        error.to_string(),
        "in @f, block b0: the function passes the limit of 16777216 instructions and values"
    );
}

#[test]
fn names_and_signatures_have_limits() {
    let refusal = |source: String| parse(&source, "large.sir").err().map(|errors| errors[0].message.clone());
    let named = |bytes| refusal(format!("import data @{}", "n".repeat(bytes)));
    assert_eq!(named(Module::MAX_NAME_BYTES), None);
    assert!(
        named(Module::MAX_NAME_BYTES + 1).unwrap().ends_with("has 1048577 bytes, and the limit is 1048576")
    );

    let with_params =
        |count| Module::new().intern_signature(Signature::new(CallConv::C, &vec![Type::I32; count], &[]));
    assert!(with_params(Signature::MAX_C_ARITY).is_ok());
    assert!(
        with_params(Signature::MAX_C_ARITY + 1).unwrap_err().message().ends_with("at most 65535 parameters")
    );
    let args = ", %x".repeat(Signature::MAX_C_ARITY);
    let call = refusal(format!("import fn c @g(...)\n{}", function(format!("call @g(%x{args})\nret %x\n"))));
    assert_eq!(call.unwrap(), "a call has at most 65535 arguments");
}

#[test]
fn a_module_gives_the_errors_of_all_its_functions() {
    let roots: Build = |b, n, x, _| (0..n).fold(x, |_, _| b.sqrt(x));
    let mut module = built(roots, 2);
    module.declare_data("missing", Linkage::Local).unwrap();
    let errors = module.errors();
    let symbols: Vec<_> = errors.iter().map(|error| error.symbol().unwrap()).collect();
    assert_eq!((symbols, module.verify()), (vec!["f", "f", "missing"], Err(errors[0].clone())));
    assert_ne!(errors[0].inst(), errors[1].inst());
    assert_eq!(built(roots, 1000).errors().len(), 100);
}
