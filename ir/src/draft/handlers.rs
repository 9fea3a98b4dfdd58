//! Handlers in a draft. The edge to a block's handler is made with its terminator, so that it comes last.

use super::Draft;
use crate::{Block, Function, Run};

impl Draft {
    /// Sends all that throws in `block` to `handler`. It must come before the block's terminator.
    pub fn set_handler(&mut self, block: Block, handler: Block) {
        if self.block_mut(handler).is_none() {
            return;
        }
        match self.block_mut(block) {
            Some(data) if data.terminated => self.fail("a block's handler must be set before its terminator"),
            Some(data) => data.handler = Some(handler),
            None => {}
        }
        self.has_handlers = true;
    }

    /// Makes `block` a handler that wants a trace.
    pub fn set_traced(&mut self, block: Block) {
        if let Some(block) = self.block_mut(block) {
            block.traced = true;
        }
        self.has_handlers = true;
    }

    #[cold]
    pub(super) fn add_handler_edge(&mut self, handler: Block) {
        let edge = self.edge((handler, &[]));
        self.handler_edges.push(edge);
    }

    /// Marks the handlers and the blocks that they cover, in a function that has its blocks and edges.
    pub(super) fn pack_handlers(&self, function: &mut Function) {
        for edge in &self.handler_edges {
            let (from, to) = (function.edge(*edge).from, function.edge(*edge).to);
            let covered = &mut function.blocks[from.index()];
            covered.edges = Run::new(edge.index() - covered.edges.len()..edge.index() + 1);
            covered.is_covered = true;
            function.blocks[to.index()].is_handler = true;
        }
        function.has_handlers = function.blocks.iter().any(|block| block.is_handler);
    }
}
