//! Who uses each value, and so what may be folded into what.

use springtail_ir::{Block, ConvertOp, Inst, Op, Type, Value, WordSize};

use super::{Select, Selector, ValueInfo};
use crate::Rep;
use crate::cfg::Cfg;

/// How many conversions that change nothing are looked through at once. Any beyond that become copies.
const LOOK_THROUGH: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Usage {
    /// The uses by live instructions, saturating.
    pub count: u8,
    is_live: bool,
    /// A node wants it in a register.
    pub is_needed: bool,
    /// Another node does its work.
    pub is_covered: bool,
    /// Instructions with equal epochs are in one block with no effect between them. For a block parameter
    /// this is its block instead.
    epoch: u32,
}

impl Usage {
    /// For a value that selection made, which is never folded.
    pub const MADE: Usage = Usage { count: 2, is_live: true, is_needed: true, is_covered: false, epoch: 0 };
    const UNUSED: Usage = Usage { count: 0, is_live: false, is_needed: false, is_covered: false, epoch: 0 };
}

#[inline]
pub(super) fn describe(inst: &Inst, word: WordSize) -> ValueInfo {
    let (ty, is_constant) = (inst.ty.unwrap_or(Type::I32), inst.op.is_constant());
    ValueInfo { rep: Rep::of(ty, word), is_root: ty == Type::Ref && !is_constant, is_constant }
}

impl<T: Select> Selector<'_, T> {
    /// Takes a copy of the instructions, in which every constant is plain bits, a symbol or a slot.
    pub(super) fn copy_instructions(&mut self) {
        let word = self.word();
        let cut = |bits: u64, ty: Option<Type>| match ty.map(|ty| ty.bytes(word)) {
            Some(4) => u64::from(bits as u32),
            _ => bits,
        };
        self.state.insts.clear();
        self.state.insts.extend_from_slice(self.function.insts());
        self.state.selection.values.clear();
        let mut has_roots = false;
        for index in 0..self.state.insts.len() {
            let Inst { op, ty, args } = self.state.insts[index];
            let constant = match op {
                Op::Const(bits) => Some(Op::Const(cut(bits, ty))),
                Op::Size(size) => Some(Op::Const(cut(size.resolve(word) as u64, ty))),
                Op::ExitFrame => {
                    let record = self.exit_record.unwrap_or_else(|| self.make_slot(2 * word.bytes()));
                    self.exit_record = Some(record);
                    Some(Op::SlotAddress(record))
                }
                Op::Convert(op) if args[0].index() < index => {
                    match (op, self.state.insts[args[0].index()].op) {
                        (ConvertOp::Zext | ConvertOp::Wrap, Op::Const(bits)) => {
                            Some(Op::Const(cut(bits, ty)))
                        }
                        (ConvertOp::Sext | ConvertOp::MakeImmediate, _) => {
                            self.number(args[0]).map(|number| Op::Const(cut(number as u64, ty)))
                        }
                        _ => None,
                    }
                }
                _ => None,
            };
            let inst = &mut self.state.insts[index];
            if let Some(op) = constant {
                *inst = Inst::new(op, ty, []);
            }
            let info = describe(inst, word);
            has_roots |= info.is_root;
            self.state.selection.values.push(info);
        }
        self.state.selection.has_roots = has_roots;
    }

    /// Counts uses, starting from the instructions that must run, so that dead code counts for nothing.
    pub(super) fn count_uses(&mut self, cfg: &Cfg) {
        crate::refill(&mut self.state.usage, self.state.insts.len(), Usage::UNUSED);
        let mut epoch = 1;
        for &block in &cfg.order {
            for param in self.function.params(block).iter() {
                self.state.usage[param.index()].epoch = block.index() as u32;
            }
            for value in self.function.body(block).iter() {
                let (op, usage) = (&self.state.insts[value.index()].op, &mut self.state.usage[value.index()]);
                usage.epoch = epoch;
                if op.is_required() {
                    epoch += u32::from(op.is_effect());
                    usage.is_live = true;
                    self.state.worklist.push(value);
                }
            }
        }
        while let Some(value) = self.state.worklist.pop() {
            let Inst { op, args, .. } = self.inst(value);
            if let Op::Param = op {
                let block = Block::new(self.state.usage[value.index()].epoch as usize);
                let position = value.index() - self.function.params(block).range().start;
                for &edge in cfg.predecessors(block) {
                    self.count_use(self.function.list(self.function.edge(edge).args)[position]);
                }
            } else if let Op::Result = op {
                self.make_live(args[0]);
            } else {
                for (place, arg) in args.into_iter().enumerate() {
                    if arg != Value::NONE {
                        self.state.insts[value.index()].args[place] = self.count_use(arg);
                    }
                }
                for &arg in self.function.list(op.list()) {
                    self.count_use(arg);
                }
            }
        }
    }

    #[inline]
    fn count_use(&mut self, value: Value) -> Value {
        let value = self.canonical(value);
        let count = &mut self.state.usage[value.index()].count;
        *count = count.saturating_add(1);
        self.make_live(value);
        value
    }

    #[inline]
    fn make_live(&mut self, value: Value) {
        if !std::mem::replace(&mut self.state.usage[value.index()].is_live, true)
            && !self.function.is_constant(value)
        {
            self.state.worklist.push(value);
        }
    }

    /// Looks through conversions between integer types of one size. It reads the IR itself, not the copy,
    /// so that it gives the same answer before and after the copy's operands are rewritten.
    #[inline]
    pub(super) fn canonical(&self, mut value: Value) -> Value {
        for _ in 0..LOOK_THROUGH {
            match *self.function.inst(value) {
                Inst {
                    op: Op::Convert(ConvertOp::Sext | ConvertOp::Zext | ConvertOp::Wrap), args, ..
                } if self.rep(value) == self.rep(args[0]) => {
                    value = args[0];
                }
                _ => break,
            }
        }
        value
    }

    /// Whether a conversion leaves a register's bits as they are.
    pub(super) fn is_copy(&self, op: ConvertOp, result: Value, source: Value) -> bool {
        use ConvertOp::*;
        match op {
            Zext | ToRef | FromRef | MakeImmediate | ImmediateBits => true,
            Sext | Wrap => self.rep(result) == self.rep(source),
            _ => false,
        }
    }

    /// Whether any node reads `value`, a result of the instruction at hand.
    #[inline]
    pub fn is_needed(&self, value: Value) -> bool {
        self.state.usage[value.index()].is_needed
    }

    /// Whether `value` has just one use.
    #[inline]
    pub fn has_one_use(&self, value: Value) -> bool {
        self.state.usage[value.index()].count == 1
    }

    /// The instruction of `value`, if the node at hand may compute it again instead of reading it. It is
    /// then pure and in the same block, and keeps no `ref` alive across a call. Only fold what has one use,
    /// or costs next to nothing.
    #[inline]
    pub fn repeatable(&self, value: Value) -> Option<Inst> {
        if !self.function.body(self.block).range().contains(&value.index()) {
            return None;
        }
        let inst = self.inst(value);
        let reads_root = || inst.args.iter().filter_map(|arg| arg.present()).any(|arg| self.is_root(arg));
        let is_pure = match inst.op {
            Op::Binary(op) => !op.can_trap(),
            Op::Unary(_) => true,
            Op::Convert(op) => matches!(op, ConvertOp::Sext | ConvertOp::Zext | ConvertOp::Wrap),
            Op::Compare(_) | Op::TagBits(_) => self.is_in_this_epoch(value) || !reads_root(),
            _ => false,
        };
        is_pure.then_some(inst)
    }

    /// [`repeatable`](Selector::repeatable), for a value that has no other use.
    #[inline]
    pub fn foldable(&self, value: Value) -> Option<Inst> {
        if self.has_one_use(value) { self.repeatable(value) } else { None }
    }

    /// The load that defines `value`, if the node at hand may do it instead. A target that does so must
    /// call [`cover`](Selector::cover), and must have reached the load through single uses only.
    #[inline]
    pub fn foldable_load(&self, value: Value) -> Option<Inst> {
        let inst = &self.state.insts[value.index()];
        // Its one user may have been repeated by a later node, which then reads the load's register.
        let is_foldable = matches!(inst.op, Op::Load(_)) && self.has_one_use(value) && !self.is_needed(value);
        (is_foldable && self.is_in_this_epoch(value)).then_some(*inst)
    }

    /// The overflow operation whose flag is `value`, if it comes right before the instruction at hand and
    /// nothing else uses the flag. A target may then select it there, [`cover`](Selector::cover) it, and
    /// test the processor's flags in a branch that has no operands: only stores can come between the two.
    pub fn adjacent_overflow(&self, value: Value) -> Option<Value> {
        let Inst { op: Op::Result, args: [owner, ..], .. } = self.inst(value) else { return None };
        let is_adjacent = value.index() + 1 == self.root.index() && self.has_one_use(value);
        (is_adjacent && matches!(self.inst(owner).op, Op::Overflow(_))).then_some(owner)
    }

    /// Says that the node at hand does the work of the instruction `value`.
    #[inline]
    pub fn cover(&mut self, value: Value) {
        self.state.usage[value.index()].is_covered = true;
        if self.state.insts[value.index()].op.is_required() {
            self.covered_access = Some(value);
        }
    }

    /// `value`, or the 32-bit value that it extends with zeros, whose register holds the same bits. Such an
    /// operand must not be read from its slot.
    #[inline]
    pub fn unextended(&self, value: Value) -> Value {
        match self.repeatable(value) {
            Some(Inst { op: Op::Convert(ConvertOp::Zext), args, .. }) => args[0],
            _ => value,
        }
    }

    #[inline]
    fn is_root(&self, value: Value) -> bool {
        self.state.selection.value(value).is_root
    }

    #[inline]
    fn is_in_this_epoch(&self, value: Value) -> bool {
        self.state.usage[value.index()].epoch == self.state.usage[self.root.index()].epoch
    }
}
