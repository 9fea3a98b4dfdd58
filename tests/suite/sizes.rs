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

/// Loops this deep have live sets too large to keep, and would overflow the stack of a pass that recursed.
#[test]
fn depth_takes_no_stack() {
    for shape in SHAPES.iter().filter(|shape| ["chain", "nest", "tangle"].contains(&shape.name)) {
        let run = || {
            let module = parse(&shape.text(12_000, true), shape.name);
            let (f, args) = (module.lookup_function("f").unwrap(), [Scalar::from(3_i64)]);
            // SAFETY: the module touches only its own data.
            [OptLevel::O0, OptLevel::O2]
                .map(|level| unsafe { compile(module.clone(), level, false).invoke(f, &args) })
        };
        let small = thread::Builder::new().stack_size(96 << 10);
        let [quick, optimised] =
            thread::scope(|scope| small.spawn_scoped(scope, run).unwrap().join().unwrap());
        assert_eq!(quick.unwrap(), optimised.unwrap(), "{}", shape.name);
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
