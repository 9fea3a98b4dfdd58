//! Selects what only `guest` functions have: polls, throws, the context, and the handler record.
//!
//! A function with handlers has one record. Its entry stores the outer handler there. A block that may be
//! entered under another handler than its own starts by linking the record or unlinking it, and an exit from a
//! covered block unlinks it. Each of those can be repeated, so no edge needs code of its own.

use springtail_abi::context::{Field, PINNED, USER, WANTS_RUNTIME};
use springtail_ir::{Access, BinaryOp, Block, CallConv, ContextWord, Inst, Offset, Op, Slot, Type, Value};

use super::{Location, NodeKind, Operand, Select, Selector, SlotPlace, SlotShape};
use crate::cfg::Cfg;
use crate::{Reg, RegClass, RegSet};

/// The words of a handler record.
const OUTER: usize = 0;
const ADDRESS: usize = 1;

fn load(base: Value, word: usize) -> Inst {
    Inst::new(Op::Load(Access::at(Offset::words(word as i32))), Some(Type::Word), [base])
}

fn store(base: Value, word: usize, value: Value) -> Inst {
    Inst::new(Op::Store(Access::at(Offset::words(word as i32))), None, [base, Value::NONE, value])
}

impl<T: Select> Selector<'_, T> {
    #[inline]
    pub(super) fn is_guest(&self) -> bool {
        self.signature.conv == CallConv::Guest
    }

    /// The registers that hold pinned words in this function.
    pub(super) fn pinned_registers(&self) -> &'static [Reg] {
        let all =
            self.machine.guest.as_ref().filter(|_| self.is_guest()).map_or(&[][..], |guest| guest.pinned);
        &all[..all.len().min(self.module.pinned_words().into())]
    }

    fn special_slot(&mut self, known: Option<Slot>, place: SlotPlace) -> Slot {
        known.unwrap_or_else(|| self.add_slot(SlotShape { size: 0, align: 1, place }))
    }

    fn context_address(&mut self) -> Value {
        let slot = self.special_slot(self.context, SlotPlace::Context);
        self.context = Some(slot);
        self.slot_address(slot)
    }

    fn record_address(&mut self) -> Value {
        let slot = self.special_slot(self.handler_record, SlotPlace::HandlerRecord);
        self.handler_record = Some(slot);
        self.slot_address(slot)
    }

    /// The register of a context word, or else its number in the context.
    #[deny(clippy::wildcard_enum_match_arm)]
    fn home_of(&self, word: ContextWord) -> Result<Reg, usize> {
        match word {
            ContextWord::User(index) => Err(USER + usize::from(index)),
            ContextWord::Pinned(index) => {
                self.pinned_registers().get(usize::from(index)).copied().ok_or(PINNED + usize::from(index))
            }
            _ => unreachable!("every kind of word is listed"),
        }
    }

    /// Turns what targets already have patterns for into plain additions and accesses.
    pub(super) fn simplify_guest_instructions(&mut self) {
        for index in 0..self.function.insts().len() {
            let inst = self.state.insts[index];
            self.state.insts[index] = match inst.op {
                Op::StackAdd => Inst { op: Op::Binary(BinaryOp::Add), ..inst },
                Op::ContextLoad(word) | Op::ContextStore(word) => match (self.home_of(word), inst.ty) {
                    (Ok(_), _) => continue,
                    (Err(word), Some(_)) => load(self.context_address(), word),
                    (Err(word), None) => store(self.context_address(), word, inst.args[0]),
                },
                _ => continue,
            };
        }
    }

    pub(super) fn select_guest(&mut self, value: Value) {
        let Inst { op, args, .. } = self.inst(value);
        let pinned = |word| self.home_of(word).expect("a word in memory has become an access");
        let kind = match op {
            Op::Poll => {
                self.state.selection.poll_count += 1;
                NodeKind::Poll(self.state.selection.poll_count - 1)
            }
            Op::Throw { keeps_trace } => {
                let registers = self.machine.convention(CallConv::Guest).arguments[RegClass::Int as usize];
                for (&arg, &reg) in args[..2].iter().zip(registers) {
                    self.add(Operand::shared(arg).at(Location::Reg(reg)));
                }
                NodeKind::Throw { keeps_trace }
            }
            Op::ContextLoad(_) if !self.is_needed(value) => return,
            Op::ContextLoad(word) => {
                let reg = pinned(word);
                self.add(Operand::def(value));
                NodeKind::FromPinned(reg)
            }
            Op::ContextStore(word) => {
                let reg = pinned(word);
                self.add(Operand::shared(args[0]).at(Location::Reg(reg)));
                NodeKind::Deliver
            }
            _ => return self.select_thread_address(value),
        };
        self.close(kind, RegSet::EMPTY);
    }

    /// The target adds one node, and says whether that calls out. If so it gets a temporary too.
    fn select_thread_address(&mut self, value: Value) {
        let made_calls = std::mem::take(&mut self.state.selection.makes_calls);
        self.target.select(self, value);
        let selection = &mut self.state.selection;
        let calls_out = selection.makes_calls;
        selection.makes_calls |= made_calls;
        if let Some(node) = selection.nodes.last_mut().filter(|_| calls_out)
            && let NodeKind::Form(form) = node.kind
        {
            let allowed = (selection.allocatable & RegClass::Int.registers()) - node.reserved;
            selection
                .operands
                .insert(node.operands.start as usize, Operand::temp(RegClass::Int).within(allowed));
            (node.kind, node.operands.end) = (NodeKind::OnNativeStack(form), node.operands.end + 1);
            self.first_operand += 1;
        }
    }

    pub(super) fn remember_outer_handler(&mut self) {
        let (context, record) = (self.context_address(), self.record_address());
        let outer = self.lower(load(context, Field::Handler as usize));
        self.lower(store(record, OUTER, outer));
    }

    /// Makes the handler of the block at hand the innermost, unless it is so on every way in.
    pub(super) fn enter_handler_state(&mut self, cfg: &Cfg) {
        let (function, handler) = (self.function, self.function.handler(self.block));
        let is_changed = cfg.sources(self.block).iter().any(|&source| function.handler(source) != handler);
        if is_changed || function.is_handler(self.block) {
            self.set_handler(handler);
        }
    }

    /// Comes before a return or a tail call.
    #[inline]
    pub(super) fn leave_handler_state(&mut self) {
        if self.function.handler(self.block).is_some() {
            self.set_handler(None);
        }
    }

    fn set_handler(&mut self, handler: Option<Block>) {
        let (context, record) = (self.context_address(), self.record_address());
        let innermost = match handler {
            None => self.lower(load(record, OUTER)),
            Some(handler) => {
                let address = self.fresh(Type::Word);
                self.add(Operand::def(address));
                self.close(NodeKind::HandlerAddress(handler), RegSet::EMPTY);
                self.lower(store(record, ADDRESS, address));
                let top = self.lower(load(context, Field::StackTop as usize));
                let offset =
                    self.lower(Inst::new(Op::Binary(BinaryOp::Sub), Some(Type::Word), [record, top]));
                if self.function.is_traced(handler) {
                    let flag = self.constant(Type::Word, WANTS_RUNTIME as i64);
                    self.lower(Inst::new(Op::Binary(BinaryOp::Or), Some(Type::Word), [offset, flag]))
                } else {
                    offset
                }
            }
        };
        self.lower(store(context, Field::Handler as usize, innermost));
    }
}
