//! Functions that are large in one way. The benchmark's `sizes` row measures what they cost.

use std::thread;

use springtail::ir::Scalar;
use springtail::{Jit, OptLevel, Options};
use springtail_testkit::shapes::SHAPES;

use crate::ir_files::{MODES, compile, parse};

/// The nests pass the depth to which either kind of liveness follows loops.
#[test]
fn every_shape_gives_the_interpreters_result() {
    for (shape, has_root) in SHAPES.iter().flat_map(|shape| [(shape, false), (shape, true)]) {
        let module = parse(&shape.text(200, has_root), shape.name);
        let (f, args) = (module.lookup_function("f").unwrap(), [Scalar::from(3_i64)]);
        // SAFETY: the module touches only its own data.
        let expected = unsafe { springtail::interpret(&module, f, &args) }.unwrap();
        for (level, few_registers) in MODES {
            // SAFETY: as above.
            let results = unsafe { compile(module.clone(), level, few_registers).invoke(f, &args) }.unwrap();
            assert_eq!(results, expected, "{} at {level:?}, few: {few_registers}", shape.name);
        }
    }
}

/// At this size the passes have spent their budgets, live sets are too large to keep, and a pass that recursed would
/// overflow its stack.
#[test]
fn large_functions_take_no_stack_and_make_code_in_proportion() {
    const INSTRUCTIONS: usize = 12_000;
    for (index, shape) in SHAPES.iter().enumerate() {
        let run = || {
            let module = parse(&shape.text(INSTRUCTIONS, index % 2 == 1), shape.name);
            let (f, args) = (module.lookup_function("f").unwrap(), [Scalar::from(3_i64)]);
            [OptLevel::O0, OptLevel::O2].map(|level| {
                let mut options = Options::default();
                (options.level, options.jit_capacity) = (level, Some(100 * INSTRUCTIONS));
                let mut jit = Jit::new(module.clone(), options).unwrap();
                jit.finalize().unwrap_or_else(|error| panic!("{} at {level:?}: {error}", shape.name));
                // SAFETY: the module touches only its own data.
                unsafe { jit.invoke(f, &args) }.unwrap()
            })
        };
        let small = thread::Builder::new().stack_size(96 << 10);
        let [quick, optimised] =
            thread::scope(|scope| small.spawn_scoped(scope, run).unwrap().join().unwrap());
        assert_eq!(quick, optimised, "{}", shape.name);
    }
}

#[test]
fn too_many_live_roots_are_refused() {
    const ROOTS: usize = 8500;
    let each = |line: &dyn Fn(usize) -> String| (0..ROOTS).map(line).collect::<String>();
    let loads = each(&|i| format!("%r{i}: ref = load [%p]\n"));
    let blocks = each(&|i| format!("jump b{i}\nb{i}:\nstore [%p], %r{i}\n"));
    let calls = each(&|i| format!("call @f(%r{i}, %p)\n"));
    for (body, places) in [(blocks, "blocks"), (calls, "safepoints")] {
        let module = parse(&format!("fn tail @f(%r: ref, %p: word) {{\n{loads}{body}ret\n}}"), "roots.sir");
        let message = Jit::new(module, Options::default()).unwrap().finalize().unwrap_err().to_string();
        assert!(["@f", "live roots", places, "limit"].iter().all(|word| message.contains(word)), "{message}");
    }
}
