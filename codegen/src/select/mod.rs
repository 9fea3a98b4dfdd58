//! Instruction selection: the driver, and what it offers to a target's patterns.
//!
//! Needs the block order. Guarantees a [`Selection`] with no dead code in it.
//!
//! The walk goes backwards, so it meets every use of a value before the definition. When a target folds a
//! compare into a branch, or a load into an add, the folded value is simply never asked for in a register,
//! and the walk passes over it. Calls, returns and block operations are the same on every target, and are
//! selected here (`calls/`, `blocks.rs`, `guest.rs`).

mod blocks;
mod calls;
mod guard;
mod guest;
mod node;
mod usage;

use springtail_ir::{Block, Function, Inst, Linkage, Module, Op, Signature, Slot, Type, Value, WordSize};

pub use node::{CallSite, Operand, SymbolRef};
pub(crate) use node::{
    Constant, Location, NextUse, Node, NodeKind, Role, Selection, SlotPlace, SlotShape, ValueInfo, widen,
};
use usage::Usage;

use crate::cfg::Cfg;
use crate::{Machine, OptLevel, RegClass, RegSet, RelocationTarget, Rep, refill};

/// A target's instruction patterns.
pub trait Select: Sized {
    /// What the emitter needs to know of a node, beyond the places of its operands.
    type Form: Copy + Send;

    /// The target's registers and conventions.
    fn machine(&self) -> &'static Machine;

    /// Adds the nodes for `inst`: arithmetic, a comparison, a conversion, a select, an access or a fence.
    fn select(&self, selector: &mut Selector<'_, Self>, inst: Value);

    /// Adds the operands of a branch that is taken if `condition` is not zero, and gives its form. Any nodes
    /// that it adds first come before the branch.
    fn select_branch(&self, selector: &mut Selector<'_, Self>, condition: Value) -> Self::Form;
}

/// The results of selection, and its memory from one function to the next.
#[derive(Debug)]
pub(crate) struct Selected<Form> {
    pub selection: Selection,
    pub forms: Vec<Form>,
    /// Whether a guard of the module's own is a no-op, rather than a test of its flag.
    pub patches_guards: bool,
    /// The function's instructions, simplified for the target's word size, then those that selection made.
    insts: Vec<Inst>,
    usage: Vec<Usage>,
    calls: calls::Scratch,
}

impl<Form> Default for Selected<Form> {
    fn default() -> Self {
        let (forms, insts, usage) = (Vec::new(), Vec::new(), Vec::new());
        let (selection, calls) = Default::default();
        Selected { selection, forms, patches_guards: false, insts, usage, calls }
    }
}

impl<Form> Selected<Form> {
    /// What the constant `value` is.
    pub fn constant(&self, module: &Module, value: Value) -> Constant {
        match self.insts[value.index()].op {
            Op::Const(bits) => Constant::Bits(bits),
            Op::SlotAddress(slot) => Constant::Slot(slot),
            Op::SymbolAddress(symbol) => {
                let declaration = module.declaration(symbol);
                Constant::Symbol(SymbolRef {
                    target: RelocationTarget::Symbol(symbol),
                    through_got: declaration.is_replaceable() || declaration.linkage == Linkage::Export,
                })
            }
            op => unreachable!("{op:?} is not a constant"),
        }
    }
}

/// Lets a target look at instructions and add nodes.
///
/// A target adds a node's operands with [`add`](Selector::add) and closes it with
/// [`finish`](Selector::finish), or does both with [`node`](Selector::node). It never sees a `Size`, an
/// `ExitFrame` or a conversion that changes no bits.
pub struct Selector<'a, T: Select> {
    target: &'a T,
    machine: &'static Machine,
    module: &'a Module,
    function: &'a Function,
    signature: &'a Signature,
    state: &'a mut Selected<T::Form>,
    /// The block and the IR instruction at hand.
    block: Block,
    root: Value,
    /// The `trapping` load that the open node has taken in.
    covered_access: Option<Value>,
    first_operand: usize,
    /// The registers that operands of the open node are fixed to.
    fixed: RegSet,
    exit_record: Option<Slot>,
    context: Option<Slot>,
    handler_record: Option<Slot>,
    /// For the results that find no register, and the copies that calls pass by reference.
    call_area: Option<Slot>,
    own: calls::Own,
}

impl<'a, T: Select> Selector<'a, T> {
    pub(crate) fn run(
        target: &'a T,
        module: &'a Module,
        function: &'a Function,
        signature: &'a Signature,
        cfg: &Cfg,
        level: OptLevel,
        state: &'a mut Selected<T::Form>,
    ) {
        let mut selector = Selector {
            target,
            machine: target.machine(),
            module,
            function,
            signature,
            state,
            block: Block::ENTRY,
            root: Value::NONE,
            covered_access: None,
            first_operand: 0,
            fixed: RegSet::EMPTY,
            exit_record: None,
            context: None,
            handler_record: None,
            call_area: None,
            own: calls::Own::default(),
        };
        selector.reset();
        selector.copy_instructions();
        if selector.is_guest() {
            selector.simplify_guest_instructions();
        }
        selector.count_uses(cfg);
        let selection = &mut selector.state.selection;
        selection.needs_exact_liveness =
            level != OptLevel::O0 || selection.has_roots || function.has_handlers();
        selector.place_parameters();
        for &block in cfg.order.iter().rev() {
            selector.select_block(cfg, block);
        }
        let selection = &mut state.selection;
        let total = selection.nodes.len() as u32;
        selection.nodes.reverse();
        selection.block_nodes.iter_mut().for_each(|range| *range = total - range.end..total - range.start);
    }

    fn reset(&mut self) {
        let pinned = RegSet::of(self.pinned_registers());
        let selection = &mut self.state.selection;
        // Room for what most functions need spares a large one the waste of doubling.
        let size = self.function.insts().len();
        selection.nodes.clear();
        selection.nodes.reserve_exact(size * 7 / 8);
        selection.operands.clear();
        selection.operands.reserve_exact(size * 7 / 4);
        selection.calls.clear();
        selection.far_uses.clear();
        selection.bindings.clear();
        selection.slots.clear();
        selection.slots.extend(self.function.slots().iter().map(|slot| SlotShape {
            size: slot.size.resolve(self.machine.word) as u64,
            align: slot.align.max(self.machine.word.bytes()),
            place: SlotPlace::Local,
        }));
        refill(&mut selection.block_nodes, self.function.blocks().len(), 0..0);
        refill(&mut selection.edge_bindings, self.function.edges().len(), 0..0);
        selection.outgoing_bytes = 0;
        selection.makes_calls = false;
        selection.poll_count = 0;
        selection.allocatable = self.machine.allocatable - pinned;
        self.state.forms.clear();
        self.state.forms.reserve_exact(size * 3 / 4);
    }

    fn select_block(&mut self, cfg: &Cfg, block: Block) {
        let start = self.state.selection.nodes.len() as u32;
        self.block = block;
        self.function.successors(block).iter().for_each(|edge| self.bind_edge(edge));
        // Whether an extra result of the instruction to come is needed, and whether one is used at all.
        let mut later = (false, false);
        for value in self.function.body(block).iter().rev() {
            let (usage, inst) = (&self.state.usage[value.index()], &self.state.insts[value.index()]);
            let (is_needed, is_used) = (later.0 | usage.is_needed, later.1 | (usage.count > 0));
            if matches!(inst.op, Op::Result) {
                later = (is_needed, is_used);
                continue;
            }
            later = (false, false);
            assert!(
                !(usage.is_covered & is_needed & matches!(inst.op, Op::Load(_))),
                "a covered load is read"
            );
            if !usage.is_covered & !inst.op.is_constant() & (is_needed | usage.is_required) {
                self.root = value;
                self.backwards(|selector| selector.select_root(value));
            } else if !is_used & !usage.is_required && self.canonical(value) == value {
                inst.args.into_iter().filter_map(Value::present).for_each(|arg| self.forget_use(arg));
            }
        }
        if block == Block::ENTRY {
            self.root = Value::new(self.function.body(block).range().start);
            self.backwards(Self::select_entry);
        } else if self.function.has_handlers() {
            self.root = Value::new(self.function.body(block).range().start);
            self.backwards(|selector| selector.enter_handler_state(cfg));
        }
        self.state.selection.block_nodes[block.index()] = start..self.state.selection.nodes.len() as u32;
    }

    /// Lets `add_nodes` work forwards, though the list grows backwards.
    #[inline]
    fn backwards(&mut self, add_nodes: impl FnOnce(&mut Self)) {
        let start = self.state.selection.nodes.len();
        add_nodes(self);
        self.state.selection.nodes[start..].reverse();
    }

    fn select_root(&mut self, value: Value) {
        let Inst { op, args, .. } = self.inst(value);
        match op {
            Op::Convert(conversion) if self.is_copy(conversion, value, args[0]) => self.copy(value, args[0]),
            Op::Copy(list) => self.select_copy(self.function.list(list)),
            Op::Fill(list) => self.select_fill(self.function.list(list)),
            Op::Call(callee, list) => self.select_call(callee, args[0], self.function.list(list)),
            Op::TailCall(callee, list) => self.select_tail_call(callee, args[0], self.function.list(list)),
            Op::Return(list) => self.select_return(self.function.list(list)),
            Op::Poll | Op::Throw { .. } | Op::ContextLoad(_) | Op::ContextStore(_) => {
                self.select_guest(value)
            }
            Op::ThreadAddress(_) if self.is_guest() => self.select_guest(value),
            Op::Jump(_) => self.close(NodeKind::Jump, RegSet::EMPTY),
            Op::Trap(code) => self.close(NodeKind::Trap(code), RegSet::EMPTY),
            Op::Branch(_) => {
                let form = self.target.select_branch(self, args[0]);
                let form = self.keep(form);
                self.close(NodeKind::Branch(form), RegSet::EMPTY);
            }
            Op::Guard(guard, _) => self.select_guard(guard),
            Op::Switch(table, _) => {
                self.add(Operand::read(args[0]));
                self.add(Operand::temp(RegClass::Int));
                self.add(Operand::temp(RegClass::Int));
                self.close(NodeKind::Switch(table), RegSet::EMPTY);
            }
            _ => self.target.select(self, value),
        }
    }

    fn bind_edge(&mut self, edge: springtail_ir::Edge) {
        let data = self.function.edge(edge);
        let start = self.state.selection.bindings.len() as u32;
        for (param, &arg) in self.function.params(data.to).iter().zip(self.function.list(data.args)) {
            if self.state.usage[param.index()].count > 0 {
                let arg = self.canonical(arg);
                self.need(arg);
                self.state.selection.bindings.push((param, arg));
            } else {
                self.forget_use(arg);
            }
        }
        self.state.selection.edge_bindings[edge.index()] = start..self.state.selection.bindings.len() as u32;
    }

    /// The target's word size.
    #[inline]
    pub fn word(&self) -> WordSize {
        self.machine.word
    }

    /// The instruction that defines `value`.
    #[inline]
    pub fn inst(&self, value: Value) -> Inst {
        self.state.insts[value.index()]
    }

    /// How `value` is held.
    #[inline]
    pub fn rep(&self, value: Value) -> Rep {
        self.state.selection.value(value).rep
    }

    /// The bits of `value` if it is a number that is known now. Those of 32-bit values are sign-extended.
    #[inline]
    pub fn number(&self, value: Value) -> Option<i64> {
        let Op::Const(bits) = self.state.insts[value.index()].op else { return None };
        Some(if self.rep(value).bytes() == 4 { i64::from(bits as i32) } else { bits as i64 })
    }

    /// The symbol that `value` is the address of, if code can reach it without the global offset table.
    #[inline]
    pub fn near_symbol(&self, value: Value) -> Option<RelocationTarget> {
        let Op::SymbolAddress(_) = self.state.insts[value.index()].op else { return None };
        match self.state.constant(self.module, value) {
            Constant::Symbol(SymbolRef { target, through_got: false }) => Some(target),
            _ => None,
        }
    }

    /// Adds an operand to the open node.
    // Passing an operand through memory stalls the processor, as it is written in parts and read whole.
    #[inline(always)]
    pub fn add(&mut self, operand: Operand) {
        let Operand { value, role, allowed, class, slot_allowed, location, .. } = operand;
        let class = if role == Role::Temp { class } else { self.rep(value).class() };
        if operand.is_read() {
            self.need(value);
        }
        let allowed = allowed & class.registers() & self.state.selection.allocatable;
        if let Some(reg) = allowed.only() {
            self.fixed |= reg;
        }
        let next = NextUse::NEVER;
        self.state.selection.operands.push(Operand {
            value,
            role,
            allowed,
            class,
            slot_allowed,
            next,
            location,
        });
    }

    /// Closes the open node.
    #[inline(always)]
    pub fn finish(&mut self, form: T::Form) {
        self.finish_clobbering(form, RegSet::EMPTY);
    }

    /// Closes the open node, which destroys some registers. Its operands that have a choice avoid them. It
    /// may destroy an operand that is fixed to one.
    #[inline(always)]
    pub fn finish_clobbering(&mut self, form: T::Form, clobbers: RegSet) {
        let form = self.keep(form);
        self.close(NodeKind::Form(form), clobbers);
    }

    /// Adds a whole node.
    #[inline(always)]
    pub fn node<const N: usize>(&mut self, form: T::Form, operands: [Operand; N]) {
        for operand in operands {
            self.add(operand);
        }
        self.finish(form);
    }

    /// Says that the node at hand looks up thread-local data. One that calls out needs a frame.
    pub fn note_thread_access(&mut self, access: crate::ThreadAccess) {
        self.state.selection.makes_calls |= access.calls_out();
    }

    /// Adds a node that gives `result` the bits of `source`, and costs nothing if they share a register.
    pub fn copy(&mut self, result: Value, source: Value) {
        self.add(Operand::def(result));
        self.add(Operand::tied(source));
        self.close(NodeKind::Copy, RegSet::EMPTY);
    }

    /// A new value, for one node to define and later nodes of the same instruction to read.
    pub fn fresh(&mut self, ty: Type) -> Value {
        self.make(Inst::new(Op::Param, Some(ty), []))
    }

    /// A new constant, with the bits of `number` that fit its type.
    pub fn constant(&mut self, ty: Type, number: i64) -> Value {
        self.make(Inst::new(usage::cut(number as u64, Some(ty), self.word()), Some(ty), []))
    }

    /// Selects an instruction that the IR does not have, as a step of the one at hand. No node may be open.
    pub fn lower(&mut self, inst: Inst) -> Value {
        let value = self.make(inst);
        self.target.select(self, value);
        value
    }

    /// Selects `inst` as the definition of `value`, whose uses are all selected already.
    fn lower_as(&mut self, value: Value, inst: Inst) {
        self.state.insts[value.index()] = inst;
        self.target.select(self, value);
    }

    fn make(&mut self, inst: Inst) -> Value {
        self.state.insts.push(inst);
        self.state.usage.push(Usage::made(Value::new(self.state.usage.len())));
        let info = usage::describe(inst.ty, self.block, self.machine.word);
        self.state.selection.values.push(if inst.op.is_constant() { info.constant() } else { info });
        Value::new(self.state.insts.len() - 1)
    }

    fn make_slot(&mut self, size: u32) -> Slot {
        self.add_slot(SlotShape { size: size.into(), align: 8, place: SlotPlace::Local })
    }

    fn add_slot(&mut self, shape: SlotShape) -> Slot {
        self.state.selection.slots.push(shape);
        Slot::new(self.state.selection.slots.len() - 1)
    }

    #[inline(always)]
    fn keep(&mut self, form: T::Form) -> u32 {
        self.state.forms.push(form);
        self.state.forms.len() as u32 - 1
    }

    #[inline]
    fn close(&mut self, kind: NodeKind, clobbers: RegSet) {
        let selection = &mut self.state.selection;
        let taken = std::mem::take(&mut self.fixed) | clobbers;
        if !taken.is_empty() {
            for operand in &mut selection.operands[self.first_operand..] {
                if operand.allowed.only().is_none() {
                    operand.allowed -= taken;
                }
            }
        }
        let operands = self.first_operand as u32..selection.operands.len() as u32;
        self.first_operand = selection.operands.len();
        let access = self.covered_access.take().unwrap_or(self.root);
        selection.nodes.push(Node { kind, inst: self.root, access, operands, clobbers, reserved: taken });
    }
}
