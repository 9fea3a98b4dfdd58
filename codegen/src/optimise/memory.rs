//! Forwards to a load the value that an earlier load or store had at the same place.
//!
//! Each block keeps a short list of what memory holds, and a merge keeps what all its sources agree on. A
//! store strikes out all that it may overlap. Any other effect empties the list, and so does a loop's header.
//! So nothing is forwarded across a safepoint, but from a `readonly` load, and no type changes on the way.

use std::ops::Range;

use springtail_ir::{Access, AccessFlags, BinaryOp, Inst, Narrow, Offset, Op, Type, Value};

use super::values::Builder;
use crate::select::widen;

/// How much is remembered at once.
const MOST_FACTS: usize = 12;

/// Some bytes at base + (index << shift) + offset, where the base and the index are leaders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Place {
    from: (Value, Value, u8),
    offset: i64,
    ty: Type,
    narrow: Option<Narrow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Fact {
    place: Place,
    alias: u8,
    value: Value,
}

#[derive(Debug, Default)]
pub struct Memory {
    facts: Vec<Fact>,
    /// The lists at the ends of blocks.
    kept: Vec<Fact>,
}

impl Memory {
    pub fn reset(&mut self) {
        self.forget();
        self.kept.clear();
    }

    #[inline]
    pub fn forget(&mut self) {
        self.facts.clear();
    }

    /// Keeps a copy of the list, for the blocks that follow.
    pub fn keep(&mut self) -> Range<u32> {
        self.kept.extend_from_slice(&self.facts);
        (self.kept.len() - self.facts.len()) as u32..self.kept.len() as u32
    }

    /// Starts from what all these lists have.
    pub fn meet<'a>(&mut self, mut sources: impl Iterator<Item = &'a Range<u32>>) {
        self.facts.clear();
        self.facts.extend_from_slice(sources.next().map_or(&[], |first| &self.kept[widen(first)]));
        for source in sources {
            self.facts.retain(|fact| self.kept[widen(source)].contains(fact));
        }
    }

    fn learn(&mut self, fact: Fact) {
        if self.facts.len() == MOST_FACTS {
            self.facts.remove(0);
        }
        self.facts.push(fact);
    }
}

impl Builder {
    fn place(&self, access: Access, [base, index, _]: [Value; 3], ty: Type) -> Place {
        let graph = &self.graph;
        let from = (
            graph.leader(base),
            graph.leader(index),
            index.present().map_or(0, |_| access.scale.shift(graph.word)),
        );
        Place { from, offset: access.offset.resolve(graph.word), ty, narrow: access.narrow }
    }

    /// Moves the constant parts of an address into its offset, where that stays small.
    fn flattened(
        &self,
        mut access: Access,
        [mut base, mut index, value]: [Value; 3],
    ) -> (Access, [Value; 3]) {
        let (graph, word) = (&self.graph, self.graph.word);
        let shift = access.scale.shift(word);
        let mut absorb = |number: Option<u64>, shift: u8| {
            let number = i32::try_from(graph.width(Type::Word).signed(number?)).ok()?;
            let sum = i32::try_from(access.offset.resolve(word) + (i64::from(number) << shift)).ok()?;
            (sum.unsigned_abs() < 1 << 24).then(|| access.offset = Offset::bytes(sum))
        };
        if absorb(index.present().and_then(|index| graph.number(index)), shift).is_some() {
            (index, access.scale) = (Value::NONE, Default::default());
        }
        let Inst { op, args: [inner, addend, _], .. } = graph.node(base).inst;
        if matches!(op, Op::StackAdd | Op::Binary(BinaryOp::Add))
            && matches!(graph.node(inner).inst.op, Op::SlotAddress(_))
            && let Some(number) = graph.number(addend).filter(|&number| number < 1 << 24)
            && let Ok(sum) = i32::try_from(access.offset.resolve(word) + number as i64)
        {
            (base, access.offset) = (inner, Offset::bytes(sum));
        }
        (access, [base, index, value])
    }

    fn may_overlap(&self, first: &Fact, second: &Fact) -> bool {
        let (graph, a, b) = (&self.graph, first.place, second.place);
        if first.alias != second.alias && first.alias != 0 && second.alias != 0 {
            return false;
        }
        if a.from == b.from {
            let size = |it: Place| i64::from(it.narrow.map_or(it.ty.bytes(graph.word), Narrow::bytes));
            let distance = graph.width(Type::Word).signed(b.offset.wrapping_sub(a.offset) as u64);
            return -size(b) < distance && distance < size(a);
        }
        let slots = (graph.node(a.from.0).inst.op, graph.node(b.from.0).inst.op);
        !matches!(slots, (Op::SlotAddress(one), Op::SlotAddress(other)) if one != other)
    }

    pub fn load(&mut self, access: Access, ty: Type, args: [Value; 3]) -> Value {
        let (access, args) = self.flattened(access, args);
        let (inst, place) = (Inst { op: Op::Load(access), ty: Some(ty), args }, self.place(access, args, ty));
        let (bits, may_go) = (self.bits_of(&inst), !access.flags.contains(AccessFlags::TRAPPING));
        let known = self.memory.facts.iter().find(|fact| fact.place == place).map(|fact| fact.value);
        if let Some(value) = known.filter(|_| may_go) {
            return value;
        }
        if may_go && access.flags.contains(AccessFlags::READONLY) {
            return self.number(inst, bits);
        }
        let value = self.push(inst);
        self.graph.nodes[value.index()].bits = bits;
        if may_go {
            self.memory.learn(Fact { place, alias: access.alias, value });
        }
        value
    }

    pub fn store(&mut self, access: Access, args: [Value; 3]) {
        let ((access, args), value) = (self.flattened(access, args), args[2]);
        self.push(Inst { op: Op::Store(access), ty: None, args });
        let new = Fact { place: self.place(access, args, self.graph.ty(value)), alias: access.alias, value };
        let mut facts = std::mem::take(&mut self.memory.facts);
        facts.retain(|fact| !self.may_overlap(fact, &new));
        self.memory.facts = facts;
        if access.narrow.is_none() && !access.flags.contains(AccessFlags::TRAPPING) {
            self.memory.learn(new);
        }
    }
}
