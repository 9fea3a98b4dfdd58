//! Who uses each value, and so what may be folded into what.

use springtail_ir::{AccessFlags, Block, ConvertOp, Function, Inst, Op, Type, Value, WordSize};

use super::{Select, Selected, Selector, ValueInfo};
use crate::Rep;
use crate::cfg::Cfg;

/// How many conversions that change nothing are looked through at once. Any beyond that become copies.
const LOOK_THROUGH: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Usage {
    /// The uses by live instructions, saturating.
    pub count: u8,
    /// A node wants it in a register, and the block of the last that did.
    pub is_needed: bool,
    needed_in: Block,
    /// Another node does its work.
    pub is_covered: bool,
    /// Instructions with equal epochs are in one block with no effect between them.
    epoch: u32,
    /// How many loads come after it in the function.
    loads_after: u32,
}

impl Usage {
    const UNUSED: Usage = Usage {
        count: 0,
        is_needed: false,
        needed_in: Block::ENTRY,
        is_covered: false,
        epoch: 0,
        loads_after: 0,
    };
    /// For a value that selection made, which is never folded.
    pub const MADE: Usage = Usage { count: 2, is_needed: true, ..Usage::UNUSED };
}

#[inline]
pub(super) fn describe(inst: &Inst, block: Block, word: WordSize) -> ValueInfo {
    let (ty, is_constant) = (inst.ty.unwrap_or(Type::I32), inst.op.is_constant());
    let is_stackptr = ty == Type::StackPtr;
    let is_root = (ty == Type::Ref || is_stackptr) && !is_constant;
    ValueInfo { rep: Rep::of(ty, word), is_root, is_stackptr, is_constant, is_renaming: false, block }
}

/// Looks through conversions between integer types of one size. It reads the IR itself, not the copy, so
/// that it gives the same answer before and after the copy's operands are rewritten.
#[inline]
fn canonical(function: &Function, values: &[ValueInfo], mut value: Value) -> Value {
    for _ in 0..LOOK_THROUGH {
        if !values[value.index()].is_renaming {
            break;
        }
        value = function.inst(value).args[0];
    }
    value
}

#[inline]
fn count_use(function: &Function, values: &[ValueInfo], usage: &mut [Usage], value: Value) -> Value {
    let value = canonical(function, values, value);
    let count = &mut usage[value.index()].count;
    *count = count.saturating_add(1);
    value
}

impl<T: Select> Selector<'_, T> {
    /// Takes a copy of the instructions, in which every constant is plain bits, a symbol or a slot.
    pub(super) fn copy_instructions(&mut self) {
        use ConvertOp::*;
        let word = self.word();
        let cut = |bits: u64, ty: Option<Type>| match ty.map(|ty| ty.bytes(word)) {
            Some(4) => u64::from(bits as u32),
            _ => bits,
        };
        let (source, values) = (self.function.insts(), &mut self.state.selection.values);
        self.state.insts.clear();
        self.state.insts.extend_from_slice(source);
        values.clear();
        values.extend(source.iter().map(|inst| describe(inst, Block::ENTRY, word)));
        self.state.selection.has_roots = values.iter().fold(false, |any, info| any | info.is_root);
        for (index, &Inst { op, ty, args: [arg, ..] }) in source.iter().enumerate() {
            let constant = match op {
                Op::Const(bits) => Op::Const(cut(bits, ty)),
                Op::Size(size) => Op::Const(cut(size.resolve(word) as u64, ty)),
                Op::ExitFrame => {
                    let record = self.exit_record.unwrap_or_else(|| self.make_slot(2 * word.bytes()));
                    Op::SlotAddress(*self.exit_record.insert(record))
                }
                Op::Convert(op @ (Sext | Zext | Wrap | MakeImmediate)) => {
                    // A later instruction is not cut to the word size yet.
                    match (
                        op,
                        self.state.insts[arg.index()].op,
                        self.number(arg).filter(|_| arg.index() < index),
                    ) {
                        (Zext | Wrap, Op::Const(bits), Some(_)) => Op::Const(cut(bits, ty)),
                        (_, _, Some(number)) => Op::Const(cut(number as u64, ty)),
                        _ => {
                            let is_renaming =
                                op != MakeImmediate && self.rep(arg) == self.rep(Value::new(index));
                            self.state.selection.values[index].is_renaming = is_renaming;
                            continue;
                        }
                    }
                }
                _ => continue,
            };
            self.state.insts[index] = Inst::new(constant, ty, []);
            self.state.selection.values[index] = describe(&self.state.insts[index], Block::ENTRY, word);
        }
    }

    /// Counts uses backwards, so that dead code counts for nothing. A loop's header is not reached until
    /// after its retreating edges, so their arguments always count.
    pub(super) fn count_uses(&mut self, cfg: &Cfg) {
        crate::refill(&mut self.state.usage, self.state.insts.len(), Usage::UNUSED);
        let (function, mut epoch, mut loads) = (self.function, 0, 0);
        for &block in cfg.order.iter().rev() {
            for edge in function.successors(block).iter().map(|edge| function.edge(edge)) {
                for (param, &arg) in function.params(edge.to).iter().zip(function.list(edge.args)) {
                    if self.state.usage[param.index()].count > 0 || !cfg.is_forward(block, edge.to) {
                        count_use(function, &self.state.selection.values, &mut self.state.usage, arg);
                    }
                }
            }
            let (body, mut a_later_result_is_used) = (function.body(block).range(), false);
            let Selected { insts, usage, selection, .. } = &mut *self.state;
            let (usage, values) = (&mut usage[..], &selection.values[..]);
            for (index, inst) in body.clone().zip(&mut insts[body]).rev() {
                let (is_effect, is_used) = (inst.op.is_effect(), usage[index].count > 0);
                epoch += u32::from(is_effect);
                (usage[index].epoch, usage[index].loads_after) = (epoch, loads);
                loads += u32::from(matches!(inst.op, Op::Load(_)));
                if let Op::Result = inst.op {
                    a_later_result_is_used |= is_used;
                } else if std::mem::take(&mut a_later_result_is_used) | is_used | is_effect
                    || inst.op.is_required()
                {
                    for arg in inst.args.iter_mut().filter(|arg| **arg != Value::NONE) {
                        *arg = count_use(function, values, usage, *arg);
                    }
                    if is_effect {
                        function
                            .list(inst.op.list())
                            .iter()
                            .for_each(|&arg| _ = count_use(function, values, usage, arg));
                    }
                }
            }
            let values = function.params(block).range().start..function.body(block).range().end;
            self.state.selection.values[values].iter_mut().for_each(|info| info.block = block);
        }
    }

    /// Notes that a node or an edge of the block at hand reads `value`.
    #[inline]
    pub(super) fn need(&mut self, value: Value) {
        let (usage, info) = (&mut self.state.usage[value.index()], self.state.selection.value(value));
        if std::mem::replace(&mut usage.needed_in, self.block) != self.block || !usage.is_needed {
            usage.is_needed = true;
            if info.block != self.block && !info.is_constant {
                self.state.selection.far_uses.push((value, self.block));
            }
        }
    }

    #[inline]
    pub(super) fn canonical(&self, value: Value) -> Value {
        canonical(self.function, &self.state.selection.values, value)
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

    /// Whether the node at hand is all that wants `value`. Its one user in the IR is not enough: a later node
    /// may have repeated that user, and then reads `value` too.
    #[inline]
    pub fn has_one_use(&self, value: Value) -> bool {
        let usage = &self.state.usage[value.index()];
        usage.count == 1 && !usage.is_needed
    }

    /// The instruction of `value`, if the node at hand may compute it again instead of reading it. It is
    /// then pure and in the same block, and keeps no `ref` alive across a call. Only fold what has one use,
    /// or costs next to nothing.
    #[inline]
    pub fn repeatable(&self, value: Value) -> Option<Inst> {
        if self.state.selection.value(value).block != self.block {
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
        let Op::Load(access) = &inst.op else { return None };
        // A load that may fault can be the check for those after it, so it stays ahead of them.
        let loads_after = |value: Value| self.state.usage[value.index()].loads_after;
        let keeps_order =
            !access.flags.contains(AccessFlags::TRAPPING) || loads_after(value) == loads_after(self.root);
        (self.has_one_use(value) && self.is_in_this_epoch(value) && keeps_order).then_some(*inst)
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
