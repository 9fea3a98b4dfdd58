//! The function that simplification is writing.
//!
//! It differs from a `Draft` in what can be asked of it meanwhile: each value's instruction and known bits,
//! and which blocks dominate which. An edge goes to a *label*, which becomes a block only once all the
//! forward edges to it are known, and never if there are none.

use std::ops::Range;

use springtail_ir::{Block, Case, Edge, Inst, List, Op, Run, SlotData, Type, Value, WordSize};

use super::bits::{Bits, Width};
use crate::origins::Origin;

/// A place that edges can go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(pub u32);

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub inst: Inst,
    /// A constant counts as the entry's.
    pub block: Block,
    /// The earliest value that is known to equal it.
    pub leader: Value,
    pub bits: Bits,
    pub origin: Origin,
}

/// What a block must agree on with another, to be joined to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Setting {
    pub handler: Option<Label>,
    pub is_cold: bool,
}

#[derive(Clone, Debug)]
pub struct BlockData {
    pub label: Label,
    pub params: Run<Value>,
    pub setting: Setting,
    /// For a handler, whether it wants a trace.
    pub catches: Option<bool>,
    /// [`Value::NONE`] while the block is open.
    pub terminator: Value,
    /// What memory is known to hold at its end.
    pub memory: Range<u32>,
    /// A block that strictly dominates it, and nearly always the closest.
    pub dominator: Block,
    /// A further one, chosen so that any is reached in a logarithmic number of steps (Myers, "An
    /// Applicative Random-Access Stack", 1983).
    shortcut: Block,
    depth: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub from: Block,
    pub to: Label,
    pub args: List,
    /// The previous edge to the same label.
    earlier: Option<Edge>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LabelData {
    latest: Option<Edge>,
    pub block: Option<Block>,
}

#[derive(Debug)]
pub struct Graph {
    pub word: WordSize,
    /// In the order of their making, in which a definition comes before its uses.
    pub nodes: Vec<Node>,
    pub blocks: Vec<BlockData>,
    pub links: Vec<Link>,
    pub labels: Vec<LabelData>,
    pub lists: Vec<Value>,
    pub tables: Vec<Box<[Case]>>,
    pub slots: Vec<SlotData>,
}

impl Default for Graph {
    fn default() -> Graph {
        let (nodes, blocks, links, labels, lists, tables, slots) = Default::default();
        Graph { word: WordSize::HOST, nodes, blocks, links, labels, lists, tables, slots }
    }
}

impl Graph {
    pub fn reset(&mut self, word: WordSize) {
        self.word = word;
        self.nodes.clear();
        self.blocks.clear();
        self.links.clear();
        self.labels.clear();
        self.lists.clear();
        self.tables.clear();
        self.slots.clear();
    }

    #[inline]
    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.index()]
    }

    #[inline]
    pub fn block(&self, block: Block) -> &BlockData {
        &self.blocks[block.index()]
    }

    #[inline]
    pub fn ty(&self, value: Value) -> Type {
        self.node(value).inst.ty.expect("an operand has a type")
    }

    #[inline]
    pub fn width(&self, ty: Type) -> Width {
        Width(8 * ty.bytes(self.word))
    }

    #[inline]
    pub fn number(&self, value: Value) -> Option<u64> {
        let Op::Const(bits) = self.node(value).inst.op else { return None };
        Some(bits)
    }

    /// The leader of an operand that may be absent.
    #[inline]
    pub fn leader(&self, value: Value) -> Value {
        self.nodes.get(value.index()).map_or(Value::NONE, |node| node.leader)
    }

    /// Adds a node of which nothing is known.
    #[inline]
    pub fn add(&mut self, inst: Inst, block: Block, origin: Origin) -> Value {
        let (value, mask) = (Value::new(self.nodes.len()), inst.ty.map_or(0, |ty| self.width(ty).mask()));
        self.nodes.push(Node { inst, block, leader: value, bits: Bits::within(mask), origin });
        value
    }

    #[inline]
    pub fn list(&self, list: List) -> &[Value] {
        &self.lists[list.range()]
    }

    #[inline]
    pub fn add_list(&mut self, values: impl IntoIterator<Item = Value>) -> List {
        let start = self.lists.len();
        self.lists.extend(values);
        List::new(start..self.lists.len())
    }

    /// Makes `count` labels in a row, and gives the first.
    pub fn add_labels(&mut self, count: usize) -> Label {
        self.labels.resize(self.labels.len() + count, LabelData::default());
        Label((self.labels.len() - count) as u32)
    }

    pub fn link(&mut self, from: Block, to: Label, args: List) -> Edge {
        let edge = Edge::new(self.links.len());
        let earlier = self.labels[to.0 as usize].latest.replace(edge);
        self.links.push(Link { from, to, args, earlier });
        edge
    }

    /// The edges to `label` so far.
    #[inline]
    pub fn incoming(&self, label: Label) -> impl Iterator<Item = (Edge, &Link)> + Clone {
        let edges = std::iter::successors(self.labels[label.0 as usize].latest, |edge| {
            self.links[edge.index()].earlier
        });
        edges.map(|edge| (edge, &self.links[edge.index()]))
    }

    /// Makes the block for `label`, with a parameter of each type. The first block is its own dominator.
    pub fn add_block(
        &mut self,
        label: Label,
        types: impl Iterator<Item = Type>,
        dominator: Block,
        setting: Setting,
    ) -> Block {
        let (block, first) = (Block::new(self.blocks.len()), self.nodes.len());
        types.for_each(|ty| _ = self.add(Inst::new(Op::Param, Some(ty), []), block, Origin::NONE));
        let (shortcut, depth) = self.blocks.get(dominator.index()).map_or((block, 0), |parent| {
            let near = self.block(parent.shortcut);
            let is_even = parent.depth - near.depth == near.depth - self.block(near.shortcut).depth;
            (if is_even { near.shortcut } else { dominator }, parent.depth + 1)
        });
        let (params, terminator) = (Run::new(first..self.nodes.len()), Value::NONE);
        self.blocks.push(BlockData {
            label,
            params,
            setting,
            catches: None,
            terminator,
            memory: 0..0,
            dominator,
            shortcut,
            depth,
        });
        self.labels[label.0 as usize].block = Some(block);
        if let Some(handler) = setting.handler {
            self.link(block, handler, List::EMPTY);
        }
        block
    }

    #[inline]
    fn ancestor(&self, mut block: Block, depth: u32) -> Block {
        while self.block(block).depth > depth {
            let &BlockData { dominator, shortcut, .. } = self.block(block);
            block = if self.block(shortcut).depth >= depth { shortcut } else { dominator };
        }
        block
    }

    #[inline]
    pub fn dominates(&self, upper: Block, lower: Block) -> bool {
        self.ancestor(lower, self.block(upper).depth) == upper
    }

    pub fn common_dominator(&self, first: Block, second: Block) -> Block {
        let depth = self.block(first).depth.min(self.block(second).depth);
        let (mut first, mut second) = (self.ancestor(first, depth), self.ancestor(second, depth));
        while first != second {
            let (a, b) = (self.block(first), self.block(second));
            (first, second) =
                if a.shortcut == b.shortcut { (a.dominator, b.dominator) } else { (a.shortcut, b.shortcut) };
        }
        first
    }
}
