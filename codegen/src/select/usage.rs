//! Who uses each value, and so what may be folded into what.

use springtail_ir::{AccessFlags, Block, ConvertOp, Inst, Op, Type, Value, WordSize};

use super::{Select, Selected, Selector, ValueInfo};
use crate::Rep;
use crate::cfg::Cfg;

#[derive(Clone, Copy, Debug)]
pub(super) struct Usage {
    /// The value itself or, for a conversion between integer types of one size, what that starts from.
    canonical: Value,
    /// The uses, less those by instructions that selection has found dead. It sticks at its greatest.
    pub count: u8,
    /// A node wants it in a register, and the block of the last that did.
    pub is_needed: bool,
    needed_in: Block,
    /// Another node does its work.
    pub is_covered: bool,
    /// Whether it must run even if nothing wants its results.
    pub is_required: bool,
    /// Instructions with equal epochs are in one block with no effect between them.
    epoch: u32,
    /// How many loads the function has up to and with it.
    loads: u32,
}

impl Usage {
    #[inline]
    fn unused(canonical: Value) -> Usage {
        let (is_needed, is_covered, is_required) = (false, false, false);
        Usage {
            canonical,
            count: 0,
            is_needed,
            needed_in: Block::ENTRY,
            is_covered,
            is_required,
            epoch: 0,
            loads: 0,
        }
    }

    /// For a value that selection made, which is never folded.
    pub fn made(value: Value) -> Usage {
        Usage { count: u8::MAX, is_needed: true, ..Usage::unused(value) }
    }
}

#[inline]
pub(super) fn describe(ty: Option<Type>, block: Block, word: WordSize) -> ValueInfo {
    let ty = ty.unwrap_or(Type::I32);
    let is_stackptr = ty == Type::StackPtr;
    let is_root = (ty == Type::Ref) | is_stackptr;
    ValueInfo { rep: Rep::of(ty, word), is_root, is_stackptr, is_constant: false, block }
}

/// The bits of `number` that fit a value of type `ty`.
#[inline]
pub(super) fn cut(number: u64, ty: Option<Type>, word: WordSize) -> Op {
    Op::Const(if ty.is_some_and(|ty| ty.bytes(word) == 4) { u64::from(number as u32) } else { number })
}

#[inline]
fn count_use(usage: &mut [Usage], value: Value) -> Value {
    let value = usage[value.index()].canonical;
    let count = &mut usage[value.index()].count;
    *count = count.saturating_add(1);
    value
}

/// Gives `vector` this length, with room for a few more. What it held before means nothing.
fn stretch<T: Clone>(vector: &mut Vec<T>, len: usize, filler: T) {
    vector.reserve_exact((len + len / 8).saturating_sub(vector.len()));
    vector.resize(len, filler);
}

impl<T: Select> Selector<'_, T> {
    /// Takes a copy of the instructions, in which every constant is plain bits, a symbol or a slot.
    pub(super) fn copy_instructions(&mut self) {
        let (word, source) = (self.word(), self.function.insts());
        self.state.insts.clear();
        self.state.insts.reserve_exact(source.len() + source.len() / 8);
        self.state.insts.extend_from_slice(source);
        stretch(&mut self.state.usage, source.len(), Usage::unused(Value::NONE));
        stretch(&mut self.state.selection.values, source.len(), describe(None, Block::ENTRY, word));
        for value in self.function.constants().iter() {
            let mut inst = source[value.index()];
            inst.op = match inst.op {
                Op::Const(bits) => cut(bits, inst.ty, word),
                Op::Size(size) => cut(size.resolve(word) as u64, inst.ty, word),
                Op::ExitFrame => {
                    let record = self.exit_record.unwrap_or_else(|| self.make_slot(2 * word.bytes()));
                    Op::SlotAddress(*self.exit_record.insert(record))
                }
                op => op,
            };
            (self.state.insts[value.index()], self.state.usage[value.index()]) = (inst, Usage::unused(value));
            self.state.selection.values[value.index()] = describe(inst.ty, Block::ENTRY, word).constant();
        }
    }

    /// Describes each value that can be reached and counts its uses, which the block order puts after it.
    /// Fixed operands become canonical, and a conversion of a constant becomes a constant.
    pub(super) fn count_uses(&mut self, cfg: &Cfg) {
        use ConvertOp::*;
        let (function, word) = (self.function, self.word());
        let Selected { insts, usage, selection, .. } = &mut *self.state;
        let insts = &mut insts[..];
        let (usage, values) = (&mut usage[..insts.len()], &mut selection.values[..insts.len()]);
        let (mut epoch, mut loads, mut has_roots) = (0, 0, false);
        for &block in &cfg.order {
            for index in function.params(block).range().start..function.body(block).range().end {
                let mut own = Usage { epoch, loads, ..Usage::unused(Value::new(index)) };
                let mut info = describe(insts[index].ty, block, word);
                let mut args = insts[index].args;
                match insts[index].op {
                    Op::Param | Op::Result => args = [Value::NONE; 3],
                    Op::Convert(op @ (Sext | Zext | Wrap | MakeImmediate)) => {
                        let source = usage[args[0].index()].canonical;
                        let rep = values[source.index()].rep;
                        if let Op::Const(bits) = insts[source.index()].op {
                            let bits = if op == Sext && rep == Rep::I32 { bits as i32 as u64 } else { bits };
                            let ty = insts[index].ty;
                            insts[index] = Inst::new(cut(bits, ty, word), ty, []);
                            (info, args[0]) = (info.constant(), Value::NONE);
                        } else if op != MakeImmediate && info.rep == rep {
                            (own.canonical, args[0]) = (source, Value::NONE);
                        }
                    }
                    // A comparison can read a `ref` itself while its bits are sure to be the same, which
                    // spares a copy.
                    Op::Compare(_) => {
                        for arg in args[..2].iter_mut().filter(|_| has_roots) {
                            let source = &insts[arg.index()];
                            if source.op == Op::Convert(FromRef) && usage[arg.index()].epoch == epoch {
                                *arg = source.args[0];
                            }
                        }
                    }
                    ref op @ Op::Load(_) => {
                        loads += 1;
                        (own.loads, own.is_required) = (loads, op.is_required());
                    }
                    ref op if op.is_effect() => {
                        (epoch, own.is_required) = (epoch + 1, true);
                        function.list(op.list()).iter().for_each(|&arg| _ = count_use(usage, arg));
                    }
                    // An earlier step may have made a constant of an instruction.
                    ref op if op.is_constant() => info = info.constant(),
                    _ => {}
                }
                for (place, arg) in insts[index].args.iter_mut().zip(args) {
                    if arg != Value::NONE {
                        *place = count_use(usage, arg);
                    }
                }
                (usage[index], values[index]) = (own, info);
                has_roots |= info.is_root;
            }
            for edge in function.exits(block).iter() {
                function.list(function.edge(edge).args).iter().for_each(|&arg| _ = count_use(usage, arg));
            }
        }
        selection.has_roots = has_roots;
    }

    /// Takes back a use by dead code. Selection goes backwards, so the definition is still to come.
    #[inline]
    pub(super) fn forget_use(&mut self, value: Value) {
        let value = self.canonical(value);
        let count = &mut self.state.usage[value.index()].count;
        *count -= u8::from(*count != u8::MAX);
    }

    /// Notes that a node or an edge of the block at hand reads `value`.
    #[inline]
    pub(super) fn need(&mut self, value: Value) {
        let (usage, selection) = (&mut self.state.usage[value.index()], &mut self.state.selection);
        let was_needed = std::mem::replace(&mut usage.is_needed, true);
        if selection.needs_exact_liveness {
            let is_news = (std::mem::replace(&mut usage.needed_in, self.block) != self.block) | !was_needed;
            let info = selection.value(value);
            if is_news & (info.block != self.block) & !info.is_constant {
                selection.far_uses.push((value, self.block));
            }
        }
    }

    #[inline]
    pub(super) fn canonical(&self, value: Value) -> Value {
        self.state.usage[value.index()].canonical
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
        let loads = |value: Value| self.state.usage[value.index()].loads;
        let keeps_order = !access.flags.contains(AccessFlags::TRAPPING) || loads(value) == loads(self.root);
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
