//! Structured control flow as blocks and edges.
//!
//! A label gets its IR block when something first goes to it, so a `block` that is only fallen out of
//! costs nothing. Code is reachable exactly when the builder's current block has no terminator.

use springtail_ir::{Block, Type, Value};
use wasmparser::{BlockType, BrTable, Operator};

use super::Translator;
use crate::Error;
use crate::sections::{value_type, value_types};

/// An open construct.
pub struct Frame {
    kind: Kind,
    ty: BlockType,
    /// The height of the operand stack below the construct's parameters.
    height: usize,
    /// Where a branch to it goes: the start of a loop, or the end of anything else.
    label: Option<Block>,
}

enum Kind {
    /// A `block`, the function's body, or an `else` arm.
    Block,
    Loop,
    /// The first arm of an `if`. Its branch is written once it is known whether an `else` follows.
    Then(Fork),
}

struct Fork {
    /// The block that the branch ends.
    head: Block,
    condition: Value,
    then: Block,
    params: Vec<Value>,
}

impl Frame {
    pub fn function(type_index: usize) -> Frame {
        Frame { kind: Kind::Block, ty: BlockType::FuncType(type_index as u32), height: 0, label: None }
    }
}

impl Translator<'_> {
    fn params(&self, ty: BlockType) -> Vec<Type> {
        match ty {
            BlockType::FuncType(index) => value_types(self.instance.sections.types[index as usize].params()),
            _ => Vec::new(),
        }
    }

    fn results(&self, ty: BlockType) -> Vec<Type> {
        match ty {
            BlockType::Empty => Vec::new(),
            BlockType::Type(ty) => vec![value_type(ty)],
            BlockType::FuncType(index) => value_types(self.instance.sections.types[index as usize].results()),
        }
    }

    /// Follows the nesting of unreachable code, up to the `else` or `end` that closes it.
    pub(super) fn skip(&mut self, operator: &Operator) {
        match operator {
            Operator::Block { .. } | Operator::Loop { .. } | Operator::If { .. } => self.skipped_depth += 1,
            Operator::Else if self.skipped_depth == 0 => self.open_else(),
            Operator::End if self.skipped_depth == 0 => self.close(),
            Operator::End => self.skipped_depth -= 1,
            _ => {}
        }
    }

    pub(super) fn open_block(&mut self, ty: BlockType) {
        let height = self.stack.len() - self.params(ty).len();
        self.frames.push(Frame { kind: Kind::Block, ty, height, label: None });
    }

    pub(super) fn open_loop(&mut self, ty: BlockType) {
        let params = self.params(ty);
        let (header, height) = (self.b.block(&params), self.stack.len() - params.len());
        self.b.jump(header, &self.stack[height..]);
        self.enter(header, height);
        self.frames.push(Frame { kind: Kind::Loop, ty, height, label: Some(header) });
    }

    pub(super) fn open_if(&mut self, ty: BlockType) {
        let condition = self.pop();
        let height = self.stack.len() - self.params(ty).len();
        let (head, then) = (self.b.current_block(), self.b.block(&[]));
        self.b.switch_to(then);
        let fork = Fork { head, condition, then, params: self.stack[height..].to_vec() };
        self.frames.push(Frame { kind: Kind::Then(fork), ty, height, label: None });
    }

    pub(super) fn open_else(&mut self) {
        if !self.b.is_terminated() {
            self.jump(0);
        }
        let frame = self.frames.last_mut().expect("a valid `else` is in an `if`");
        let Kind::Then(fork) = std::mem::replace(&mut frame.kind, Kind::Block) else {
            unreachable!("a valid `else` is in an `if`")
        };
        let (otherwise, height) = (self.b.block(&[]), frame.height);
        self.b.switch_to(fork.head);
        self.b.branch(fork.condition, fork.then, &[], otherwise, &[]);
        self.enter(otherwise, height);
        self.stack.extend(fork.params);
    }

    pub(super) fn close(&mut self) {
        let is_joined = self.frames.last().is_some_and(|frame| match frame.kind {
            Kind::Block => frame.label.is_some(),
            Kind::Loop => false,
            Kind::Then(_) => true,
        });
        let join = is_joined.then(|| self.target(0));
        let frame = self.frames.pop().expect("a valid `end` closes something");
        if let Some((end, count)) = join {
            if !self.b.is_terminated() {
                self.b.jump(end, &self.stack[self.stack.len() - count..]);
            }
            if let Kind::Then(fork) = frame.kind {
                self.b.switch_to(fork.head);
                self.b.branch(fork.condition, fork.then, &[], end, &fork.params);
            }
            self.enter(end, frame.height);
        }
        if self.frames.is_empty() && !self.b.is_terminated() {
            self.b.ret(&self.stack);
        }
    }

    /// Goes on in `block`, with its parameters on the stack above `height`.
    fn enter(&mut self, block: Block, height: usize) {
        self.b.switch_to(block);
        self.replace_from(height, self.b.block_params(block));
    }

    /// The block of a label, and how many operands a branch to it takes along.
    fn target(&mut self, depth: u32) -> (Block, usize) {
        let index = self.frames.len() - 1 - depth as usize;
        let block = match self.frames[index].label {
            Some(block) => block,
            None => self.b.block(&self.results(self.frames[index].ty)),
        };
        self.frames[index].label = Some(block);
        (block, self.b.block_params(block).len())
    }

    pub(super) fn jump(&mut self, depth: u32) {
        if depth as usize == self.frames.len() - 1 {
            let count = self.results(self.frames[0].ty).len();
            self.b.ret(&self.stack[self.stack.len() - count..]);
        } else {
            let (block, count) = self.target(depth);
            self.b.jump(block, &self.stack[self.stack.len() - count..]);
        }
    }

    pub(super) fn branch(&mut self, depth: u32) {
        let condition = self.pop();
        let ((block, count), next) = (self.target(depth), self.b.block(&[]));
        self.b.branch(condition, block, &self.stack[self.stack.len() - count..], next, &[]);
        self.b.switch_to(next);
    }

    pub(super) fn switch(&mut self, table: &BrTable) -> Result<(), Error> {
        let index = self.pop();
        let (default, count) = self.target(table.default());
        let blocks: Vec<Block> =
            table.targets().map(|depth| Ok(self.target(depth?).0)).collect::<Result<_, Error>>()?;
        let args = &self.stack[self.stack.len() - count..];
        self.b.switch(index, (default, args), (0..).zip(blocks).map(|(case, block)| (case, (block, args))));
        Ok(())
    }
}
