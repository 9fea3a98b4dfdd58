//! Adds values to the graph: the simplest form of each, and each only once.

use rustc_hash::FxHashMap;
use springtail_ir::{BinaryOp, Block, Condition, ConvertOp, Inst, Op, Type, UnaryOp, Value, WordSize};

use super::algebra::Simpler;
use super::bits::Bits;
use super::graph::Graph;
use super::memory::Memory;
use super::numbers::Numbers;
use crate::origins::Origin;

/// How many rules may rewrite one instruction in turn.
const MOST_REWRITES: usize = 4;

/// A comparison of two leaders, in a form that its opposite and its mirror image share.
type Question = (Condition, Value, Value);

/// The graph, and the place in it where instructions go.
#[derive(Debug)]
pub struct Builder {
    pub graph: Graph,
    pub block: Block,
    pub origin: Origin,
    pub memory: Memory,
    /// The latest value that each instruction has given, by the leaders of its operands.
    numbers: Numbers,
    constants: FxHashMap<Inst, Value>,
    /// The latest blocks that only a no, and only a yes, leads to.
    answers: FxHashMap<Question, [Option<Block>; 2]>,
}

impl Default for Builder {
    fn default() -> Builder {
        let (graph, memory, numbers, constants, answers) = Default::default();
        Builder { graph, block: Block::ENTRY, origin: Origin::NONE, memory, numbers, constants, answers }
    }
}

impl Builder {
    /// A builder with this graph and no other memory.
    pub fn keeping(graph: Graph) -> Builder {
        Builder { graph, ..Builder::default() }
    }

    /// `size` is about how many values are to come. Clearing a table takes as long as it is large.
    pub fn reset(&mut self, word: WordSize, size: usize) {
        self.graph.reset(word);
        self.graph.nodes.reserve_exact(size + size / 8);
        self.memory.reset();
        self.numbers.reset(size);
        self.constants.clear();
        self.constants.shrink_to(2 * size.max(128));
        self.answers.clear();
        self.answers.shrink_to(2 * size.max(128));
        self.block = Block::ENTRY;
    }

    /// Appends an instruction as it is.
    #[inline]
    pub fn push(&mut self, inst: Inst) -> Value {
        self.graph.add(inst, self.block, self.origin)
    }

    /// Any constant but a `Size`.
    pub fn constant_of(&mut self, op: Op, ty: Type) -> Value {
        let (inst, graph) = (Inst::new(op, Some(ty), []), &mut self.graph);
        *self.constants.entry(inst).or_insert_with(|| {
            let value = graph.add(inst, Block::ENTRY, Origin::NONE);
            if let Op::Const(bits) = op {
                graph.nodes[value.index()].bits = Bits::exactly(bits);
            }
            value
        })
    }

    /// The constant with as many of `bits` as its type has.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.constant_of(Op::Const(bits & self.graph.width(ty).mask()), ty)
    }

    #[inline]
    pub fn bits(&self, value: Value) -> Bits {
        self.graph.node(value).bits
    }

    pub fn binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Value {
        self.pure(Inst::new(Op::Binary(op), Some(self.graph.ty(x)), [x, y]))
    }

    /// The value of an instruction that reads nothing but its operands. One that may trap will do too, since
    /// it gives way only to a twin that has run already.
    pub fn pure(&mut self, mut inst: Inst) -> Value {
        for _ in 0..MOST_REWRITES {
            match self.simpler(inst) {
                Some(Simpler::Value(value)) => return value,
                Some(Simpler::Inst(simpler)) => inst = simpler,
                None => break,
            }
        }
        let bits = self.bits_of(&inst);
        match (bits.number(), inst.ty) {
            (Some(number), Some(ty)) => self.constant(ty, number),
            _ => self.number(inst, bits),
        }
    }

    /// The value of `inst` if that is a constant. It adds no instruction.
    pub fn evaluate(&mut self, inst: Inst) -> Option<Value> {
        let number = self.folded(&inst).or_else(|| self.bits_of(&inst).number())?;
        Some(self.constant(inst.ty?, number))
    }

    /// Appends `inst`, unless an equal one has run on every path to here.
    pub fn number(&mut self, inst: Inst, bits: Bits) -> Value {
        let key = Inst { args: inst.args.map(|arg| self.graph.leader(arg)), ..inst };
        let (is_cheap, next) = (self.is_cheap(&inst), Value::new(self.graph.nodes.len()));
        let twin = self.numbers.get_or_insert(key, next);
        let home = self.graph.nodes.get(twin.index()).map(|node| node.block);
        match home.filter(|&home| self.graph.dominates(home, self.block)) {
            Some(home) if home == self.block || !is_cheap => return *twin,
            Some(_) => {}
            None => *twin = next,
        }
        let leader = *twin;
        self.push(inst);
        let node = &mut self.graph.nodes[next.index()];
        (node.leader, node.bits) = (leader, bits);
        next
    }

    /// Whether it is better done again in each block. There selection can fold it into an address or a
    /// branch, and it takes no register on the way.
    fn is_cheap(&self, inst: &Inst) -> bool {
        use {BinaryOp::*, ConvertOp::*};
        match inst.op {
            Op::Compare(_) | Op::TagBits(_) | Op::StackAdd => true,
            Op::Convert(op) => matches!(op, Sext | Zext | Wrap | MakeImmediate | ImmediateBits),
            Op::Binary(Add | And | Shl | SShr) => self.graph.number(inst.args[1]).is_some(),
            _ => false,
        }
    }

    /// Only an immediate `ref` has known bits, so the collector cannot make them untrue.
    pub fn bits_of(&self, inst: &Inst) -> Bits {
        let ty = inst.ty.expect("it has a result");
        let (width, [x, y, z]) = (self.graph.width(ty), inst.args);
        let bits = match inst.op {
            _ if ty.is_float() => Bits::within(u64::MAX),
            Op::Binary(op) => Bits::of_binary(op, width, self.bits(x), self.bits(y)),
            Op::Overflow(op) => Bits::of_binary(super::fold::wrapping(op), width, self.bits(x), self.bits(y)),
            Op::Compare(_) => Bits::within(1),
            Op::Select => self.bits(y).or_else(self.bits(z)),
            Op::TagBits(mask) => self.bits(x).moved(|bits| bits & u64::from(mask)),
            Op::Unary(UnaryOp::Zext8) => self.bits(x).moved(|bits| bits & 0xff),
            Op::Unary(UnaryOp::Zext16) => self.bits(x).moved(|bits| bits & 0xffff),
            Op::Unary(UnaryOp::Clz | UnaryOp::Ctz | UnaryOp::Popcnt) => Bits::within(0x7f),
            Op::Convert(ConvertOp::Sext) => {
                let from = self.graph.width(self.graph.ty(x));
                self.bits(x).moved(|bits| from.signed(bits) as u64)
            }
            Op::Convert(
                ConvertOp::Zext | ConvertOp::Wrap | ConvertOp::MakeImmediate | ConvertOp::ImmediateBits,
            ) => self.bits(x),
            Op::Load(access) => match access.narrow.filter(|narrow| !narrow.is_signed()) {
                Some(narrow) => Bits::within((1 << (8 * narrow.bytes())) - 1),
                None => Bits::within(u64::MAX),
            },
            _ => Bits::within(u64::MAX),
        };
        bits.moved(|bits| bits & width.mask())
    }

    /// The question that a comparison asks, and the answer that makes it true.
    fn question(&self, condition: Condition, x: Value, y: Value) -> (Question, bool) {
        use Condition::*;
        let (x, y) = (self.graph.leader(x), self.graph.leader(y));
        match condition {
            Eq | Ne => ((Eq, x.min(y), x.max(y)), condition == Eq),
            SLt | ULt | Lt | Le => ((condition, x, y), true),
            SGt | UGt | Gt | Ge => ((condition.swapped(), y, x), true),
            SGe => ((SLt, x, y), false),
            UGe => ((ULt, x, y), false),
            SLe => ((SLt, y, x), false),
            ULe => ((ULt, y, x), false),
        }
    }

    /// The same for a branch on `condition`.
    fn question_of(&mut self, condition: Value) -> (Question, bool) {
        match self.graph.node(condition).inst {
            Inst { op: Op::Compare(condition), args: [x, y, _], .. } => self.question(condition, x, y),
            _ => {
                let zero = self.constant(Type::I32, 0);
                self.question(Condition::Ne, condition, zero)
            }
        }
    }

    fn answer(&self, (question, yes): (Question, bool)) -> Option<bool> {
        let holds = |block: Option<Block>| block.is_some_and(|block| self.graph.dominates(block, self.block));
        self.answers.get(&question)?.iter().position(|&block| holds(block)).map(|answer| (answer == 1) == yes)
    }

    /// The outcome of a comparison, if a branch on every path to here has settled it.
    pub fn settled(&self, condition: Condition, x: Value, y: Value) -> Option<bool> {
        self.answer(self.question(condition, x, y))
    }

    /// Whether `condition` is not zero, if that is known.
    pub fn truth(&mut self, condition: Value) -> Option<bool> {
        let bits = self.bits(condition);
        if bits.ones != 0 || bits.unknown == 0 {
            return Some(bits.ones != 0);
        }
        let question = self.question_of(condition);
        self.answer(question)
    }

    /// Notes that the block at hand is entered only with this truth of `condition`.
    pub fn assume(&mut self, condition: Value, truth: bool) {
        let (question, yes) = self.question_of(condition);
        self.answers.entry(question).or_default()[usize::from(truth == yes)] = Some(self.block);
    }
}
