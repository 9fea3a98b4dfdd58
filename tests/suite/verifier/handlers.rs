//! What a handler sees of the builder's variables.

use springtail::ir::{
    Block, CallConv, Error, FunctionBuilder, Linkage, Module, Scalar, Signature, Variable, WordSize,
};
use springtail_ir::Type::Word;
use springtail_ir::interp::Interpreter;
use springtail_testkit::programs::Sandbox;

/// The result of a function that sets a variable to 1, runs `write` under a handler, and returns the variable
/// from there. `write` has the first covered block to start in, and leaves the last to throw.
fn caught(write: impl FnOnce(&mut FunctionBuilder, Variable, Block)) -> Result<Vec<Scalar>, Error> {
    let mut module = Module::new();
    let id = module.declare_function("f", Linkage::Local, Signature::new(CallConv::Guest, &[], &[Word]))?;
    let mut b = module.build_function(id)?;
    let (variable, handler) = (b.variable(Word), b.handler_block());
    set(&mut b, variable, 1);
    go_on(&mut b, Some(handler));
    write(&mut b, variable, handler);
    if !b.is_terminated() {
        let (code, null) = (b.word(0), b.constant(springtail::ir::Type::Ref, 0));
        b.throw(code, null);
    }
    b.switch_to(handler);
    let value = b.get(variable);
    b.ret(&[value]);
    b.finish()?;
    let mut interpreter = Interpreter::new(&module, WordSize::HOST)?;
    Ok(interpreter.call(&mut Sandbox::new(&module, WordSize::HOST, 0), id, &[]).unwrap())
}

fn set(b: &mut FunctionBuilder, variable: Variable, number: i64) {
    let value = b.word(number);
    b.set(variable, value);
}

fn go_on(b: &mut FunctionBuilder, handler: Option<Block>) {
    let next = b.block(&[]);
    handler.into_iter().for_each(|handler| b.set_handler(next, handler));
    b.jump(next, &[]);
    b.switch_to(next);
}

#[test]
fn a_handler_reads_a_variable_that_has_one_value_wherever_something_throws() {
    assert_eq!(caught(|b, _, handler| go_on(b, Some(handler))), Ok(vec![Scalar::word(1)]));
    let set_after_the_last_throw = |b: &mut FunctionBuilder, variable, _| {
        let (one, zero) = (b.word(1), b.word(0));
        let quotient = b.udiv(one, zero);
        b.set(variable, quotient);
        b.ret(&[quotient]);
    };
    assert_eq!(caught(set_after_the_last_throw), Ok(vec![Scalar::word(1)]));
}

#[test]
fn a_variable_that_changes_under_a_handler_is_refused() {
    let in_one_block = caught(|b, variable, _| set(b, variable, 2));
    let between_blocks = caught(|b, variable, handler| {
        go_on(b, None);
        set(b, variable, 2);
        go_on(b, Some(handler));
    });
    for error in [in_one_block, between_blocks].map(Result::unwrap_err) {
        assert!(error.message().contains("keep it in a stack slot") && error.block().is_some(), "{error}");
    }
}

#[test]
fn a_handler_comes_before_its_block_ends() {
    let error = caught(|b, _, handler| b.set_handler(Block::ENTRY, handler)).unwrap_err();
    assert!(error.message().contains("must be set before its terminator"), "{error}");
    let error = caught(|b, _, _| b.set_handler(b.current_block(), Block::new(99))).unwrap_err();
    assert!(error.message().contains("belongs to another function"), "{error}");
}
