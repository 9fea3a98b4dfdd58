//! The builder's methods for what only `guest` functions have.

use crate::{Block, ContextWord, FunctionBuilder, Inst, Op, Type, Value};

impl FunctionBuilder<'_> {
    /// Leaves out the polls at the function's entry and in its loops. It still grows its stack.
    pub fn set_nopoll(&mut self) {
        self.draft.set_nopoll();
    }

    /// Makes a block that can be a handler. Its parameters are the exception's code and value.
    pub fn handler_block(&mut self) -> Block {
        self.block(&[Type::Word, Type::Ref])
    }

    /// Sends all that throws in `block`, but for a tail call, to `handler`. It must come before the block's
    /// terminator, and the entry block can have none.
    ///
    /// The handler sees values and variables as they are when `block` starts. A variable that it reads must
    /// hold one value wherever something can throw to it: keep any other in a stack slot.
    pub fn set_handler(&mut self, block: Block, handler: Block) {
        self.draft.set_handler(block, handler);
    }

    /// Has a trace captured for each exception that goes to `handler`.
    pub fn set_traced(&mut self, handler: Block) {
        self.draft.set_traced(handler);
    }

    /// A `stackptr` plus a `word` number of bytes.
    pub fn stack_add(&mut self, base: Value, bytes: Value) -> Value {
        self.draft.push(Inst::new(Op::StackAdd, Some(Type::StackPtr), [base, bytes]))
    }

    /// A point where the process may be interrupted, beyond those at the entry and in loops.
    pub fn poll(&mut self) {
        self.draft.push(Inst::new(Op::Poll, None, []));
    }

    /// Reads a word of the thread's context.
    pub fn context_load(&mut self, word: ContextWord) -> Value {
        self.draft.push(Inst::new(Op::ContextLoad(word), Some(Type::Word), []))
    }

    /// Writes a word of the thread's context.
    pub fn context_store(&mut self, word: ContextWord, value: Value) {
        self.draft.push(Inst::new(Op::ContextStore(word), None, [value]));
    }

    /// Ends the block by throwing a `word` code and a `ref` value.
    pub fn throw(&mut self, code: Value, value: Value) {
        self.draft.push(Inst::new(Op::Throw { keeps_trace: false }, None, [code, value]));
    }

    /// The same, but keeps a trace that is already captured for the exception.
    pub fn rethrow(&mut self, code: Value, value: Value) {
        self.draft.push(Inst::new(Op::Throw { keeps_trace: true }, None, [code, value]));
    }
}
