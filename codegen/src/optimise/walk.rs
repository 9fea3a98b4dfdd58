//! Copies a function into the graph, block by block, simplifying each instruction as it goes.
//!
//! A block's turn comes after all its forward edges are made. So by then it is known whether it can be reached,
//! which of its parameters get just one value, and what dominates it. Only a loop's header must expect more.
//!
//! In an irreducible function a retreating edge can enter from elsewhere than below its header. There every
//! block is copied, reached or not, and only the entry is taken to dominate a header.

use springtail_ir::{AccessFlags, Block, CallConv, Condition, Edge, Inst, List, Op, Run, Slot, Type, Value};

use super::Simplifier;
use super::bits::Bits;
use super::body::{Body, is_pure};
use super::fold;
use super::graph::{Label, Setting};
use super::inline::Site;

/// How many blocks in a row one edge may skip.
const MOST_SKIPS: usize = 4;

/// One copy of a body: the function's own, or that of a callee.
#[derive(Clone, Copy)]
pub struct Scope<'s> {
    pub body: &'s Body<'s>,
    /// The call that it stands for.
    pub site: Option<Site<'s>>,
    /// Where its part of `Simplifier::values` starts.
    pub first_value: usize,
    pub first_label: Label,
}

impl Scope<'_> {
    fn label(&self, block: Block) -> Label {
        Label(self.first_label.0 + block.index() as u32)
    }
}

/// How a block can be entered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entrance {
    /// Only by the edges made so far.
    Forward,
    /// By later edges too.
    Header,
    /// By exceptions. It says whether they bring a trace.
    Handler(bool),
}

impl Simplifier<'_> {
    /// Copies `body`, starting in the block at hand with these arguments.
    pub(super) fn copy_body(&mut self, body: &Body, site: Option<Site>, args: List) {
        let (function, first_slot) = (&*body.function, self.out.graph.slots.len());
        let first_label = self.out.graph.add_labels(function.blocks().len());
        let scope = Scope { body, site, first_value: self.values.len(), first_label };
        if body.uses_frame || site.is_none() {
            self.out.graph.slots.extend_from_slice(function.slots());
        }
        for inst in &function.insts()[function.constants().range()] {
            let ty = inst.ty.expect("a constant has a type");
            self.values.push(match inst.op {
                Op::Const(bits) => self.out.constant(ty, bits),
                Op::Size(size) => self.out.constant(ty, size.resolve(self.out.graph.word) as u64),
                Op::SlotAddress(slot) => {
                    self.out.constant_of(Op::SlotAddress(Slot::new(first_slot + slot.index())), ty)
                }
                op => self.out.constant_of(op, ty),
            });
        }
        self.values.resize(scope.first_value + function.insts().len(), Value::NONE);
        self.define_all(&scope, function.params(Block::ENTRY), args);
        for &block in &body.order {
            if block == Block::ENTRY || self.enter(&scope, block) {
                self.copy_block(&scope, block);
            }
        }
        self.values.truncate(scope.first_value);
    }

    #[inline]
    pub(super) fn value(&self, scope: &Scope, old: Value) -> Value {
        old.present().map_or(Value::NONE, |old| self.values[scope.first_value + old.index()])
    }

    pub(super) fn list(&mut self, scope: &Scope, old: List) -> List {
        let values = &self.values[scope.first_value..];
        self.out.graph.add_list(scope.body.function.list(old).iter().map(|old| values[old.index()]))
    }

    #[inline]
    fn define(&mut self, scope: &Scope, old: Value, new: Value) {
        self.values[scope.first_value + old.index()] = new;
    }

    pub(super) fn define_all(&mut self, scope: &Scope, old: Run<Value>, new: List) {
        self.values[scope.first_value..][old.range()].copy_from_slice(self.out.graph.list(new));
    }

    /// Says whether the block can be reached.
    fn enter(&mut self, scope: &Scope, block: Block) -> bool {
        let (function, facts) = (&*scope.body.function, scope.body.blocks[block.index()]);
        let outer = scope.site.map(|site| site.setting).unwrap_or_default();
        let setting = Setting {
            handler: function.handler(block).map(|handler| scope.label(handler)).or(outer.handler),
            is_cold: outer.is_cold || function.is_cold(block),
        };
        let entrance = match function.is_handler(block) {
            true => Entrance::Handler(function.is_traced(block)),
            false if facts.is_header => Entrance::Header,
            false => Entrance::Forward,
        };
        let params = self.bind(scope, scope.label(block), function.params(block), entrance, setting);
        params.inspect(|&params| self.define_all(scope, function.params(block), params)).is_some()
    }

    /// Goes on at `label`, if it can be reached. Gives the values of its parameters, whose types are those
    /// of `old`.
    pub(super) fn bind(
        &mut self,
        scope: &Scope,
        label: Label,
        old: Run<Value>,
        entrance: Entrance,
        setting: Setting,
    ) -> Option<List> {
        let out = &mut *self.out;
        let mut incoming = out.graph.incoming(label).map(|(edge, link)| (edge, *link));
        let (first, is_alone) = (incoming.next(), incoming.next().is_none());
        drop(incoming);
        if first.is_none() && !scope.body.is_irreducible {
            return None;
        }
        let sources = || out.graph.incoming(label).map(|(_, link)| out.graph.block(link.from));
        out.memory.meet(sources().filter(|_| entrance == Entrance::Forward).map(|source| &source.memory));
        let is_known = entrance == Entrance::Forward || !scope.body.is_irreducible;
        let only = first.filter(|_| is_alone && is_known && !matches!(entrance, Entrance::Handler(_)));
        let last =
            only.map(|(edge, link)| (edge, link, out.graph.node(out.graph.block(link.from).terminator).inst));

        // A block that is only jumped to is joined to its source, whose jump no longer counts.
        if let Some((_, link, Inst { op: Op::Jump(_), .. })) = last
            && entrance == Entrance::Forward
            && out.graph.block(link.from).setting.handler == setting.handler
        {
            let source = &mut out.graph.blocks[link.from.index()];
            source.setting.is_cold |= setting.is_cold && link.from != Block::ENTRY;
            (source.terminator, out.block) = (Value::NONE, link.from);
            return Some(link.args);
        }

        // Nothing in the body of a covered block is sure to have run when it throws.
        let is_handler = matches!(entrance, Entrance::Handler(_));
        let sources = out.graph.incoming(label).map(|(_, link)| link.from);
        let dominator = sources
            .map(|source| if is_handler { out.graph.block(source).dominator } else { source })
            .reduce(|first, second| out.graph.common_dominator(first, second));
        let dominator = dominator.filter(|_| is_known).unwrap_or(Block::ENTRY);
        let types = old.iter().filter_map(|param| scope.body.function.ty(param));
        out.block = out.graph.add_block(label, types, dominator, setting);
        if let Entrance::Handler(is_traced) = entrance {
            out.graph.blocks[out.block.index()].catches = Some(is_traced);
        }
        if let Some((edge, _, Inst { op: Op::Branch(edges), args: [condition, ..], .. })) = last {
            out.assume(condition, edges.get(0) == Some(edge));
        }

        let params = out.graph.block(out.block).params;
        let values = out.graph.add_list(params.iter());
        for (position, param) in params.iter().enumerate().filter(|_| entrance == Entrance::Forward) {
            let args = out.graph.incoming(label).map(|(_, link)| out.graph.list(link.args)[position]);
            let merged = args.map(|arg| (arg, out.bits(arg))).reduce(|(first, bits), (second, more)| {
                (if first == second { first } else { param }, bits.or_else(more))
            });
            if let Some((value, bits)) = merged {
                out.graph.lists[values.range().start + position] = value;
                out.graph.nodes[param.index()].bits = bits;
            }
        }
        Some(values)
    }

    fn copy_block(&mut self, scope: &Scope, block: Block) {
        let function = &*scope.body.function;
        let simplifies = self.is_thorough || scope.site.is_some();
        for old in function.body(block).iter().filter(|&old| function.inst(old).op != Op::Result) {
            let Inst { op, ty, args } = *function.inst(old);
            let inst = Inst { op, ty, args: args.map(|arg| self.value(scope, arg)) };
            self.out.origin = self.origin(scope, old);
            match op {
                Op::Call(..) | Op::TailCall(..) => {
                    if !self.call(scope, block, old, inst) {
                        return;
                    }
                }
                _ if op.is_terminator() => self.leave(scope, inst),
                _ if simplifies && self.simplify(scope, old, inst) => {}
                _ => self.copy(scope, old, inst),
            }
        }
    }

    /// Says whether it has dealt with the instruction.
    #[inline]
    fn simplify(&mut self, scope: &Scope, old: Value, inst: Inst) -> bool {
        let new = match (inst.op, inst.ty) {
            (Op::Binary(_), _) => self.out.pure(inst),
            (op, _) if is_pure(&op) => self.out.pure(inst),
            (Op::ThreadAddress(_), _) if self.signature.conv != CallConv::Guest => self.out.pure(inst),
            (Op::Load(mut access), Some(ty)) => {
                // A callee's promises about a load hold only while the callee runs.
                if scope.site.is_some() && !access.flags.contains(AccessFlags::TRAPPING) {
                    access.flags = AccessFlags::NONE;
                }
                self.out.load(access, ty, inst.args)
            }
            (Op::Store(access), _) => {
                self.out.store(access, inst.args);
                return true;
            }
            (Op::Overflow(op), Some(ty)) => {
                let [x, y, _] = inst.args;
                let (Some(a), Some(b)) = (self.out.graph.number(x), self.out.graph.number(y)) else {
                    return false;
                };
                let flag = fold::overflows(op, self.out.graph.width(ty), a, b);
                let flag = self.out.constant(Type::I32, flag.into());
                self.define(scope, Value::new(old.index() + 1), flag);
                self.out.binary(fold::wrapping(op), x, y)
            }
            _ => return false,
        };
        self.define(scope, old, new);
        true
    }

    /// Copies an instruction whose fixed operands are new values already.
    fn copy(&mut self, scope: &Scope, old: Value, mut inst: Inst) {
        if let Some(list) = inst.op.list_mut() {
            *list = self.list(scope, *list);
        }
        let function = &scope.body.function;
        let results =
            self.append(inst, function.results(old).iter().filter_map(|result| function.ty(result)));
        function.results(old).iter().zip(results.iter()).for_each(|(old, new)| self.define(scope, old, new));
        // A policy's barrier can fold only if it knows the low bits of a scaled index.
        if let (Op::Binary(_), Some(result)) = (inst.op, results.get(0)) {
            self.out.graph.nodes[result.index()].bits = self.out.bits_of(&inst);
        }
        if let (Op::Overflow(_), Some(flag)) = (inst.op, results.get(1)) {
            self.out.graph.nodes[flag.index() - 1].bits = self.out.bits_of(&inst);
            self.out.graph.nodes[flag.index()].bits = Bits::within(1);
        }
    }

    /// Appends an instruction with results of these types, and gives them.
    pub(super) fn append(&mut self, inst: Inst, mut types: impl Iterator<Item = Type>) -> Run<Value> {
        if inst.op.is_effect() && !matches!(inst.op, Op::ContextLoad(_) | Op::ContextStore(_)) {
            self.out.memory.forget();
        }
        let ty = types.next();
        let owner = self.out.push(Inst { ty, ..inst });
        types.for_each(|ty| _ = self.out.push(Inst::new(Op::Result, Some(ty), [owner])));
        Run::new(owner.index() + usize::from(ty.is_none())..self.out.graph.nodes.len())
    }

    pub(super) fn terminate(&mut self, inst: Inst) {
        let (terminator, memory) = (self.out.push(inst), self.out.memory.keep());
        let block = &mut self.out.graph.blocks[self.out.block.index()];
        (block.terminator, block.memory) = (terminator, memory);
    }

    pub(super) fn jump(&mut self, to: Label, args: List) {
        let edge = self.out.graph.link(self.out.block, to, args);
        self.terminate(Inst::new(Op::Jump(edge), None, []));
    }

    fn leave(&mut self, scope: &Scope, mut inst: Inst) {
        if let Some(edge) = self.chosen_edge(scope, &inst) {
            let (to, args) = self.follow(scope, edge);
            return self.jump(to, args);
        }
        let (first, mut is_reversed) = (self.out.graph.links.len(), false);
        if let Op::Branch(_) = inst.op
            && let Inst { op: Op::Compare(test @ (Condition::Eq | Condition::Ne)), args: [x, y, _], .. } =
                self.out.graph.node(inst.args[0]).inst
            && (self.out.graph.ty(x), self.out.graph.number(y)) == (Type::I32, Some(0))
        {
            (inst.args[0], is_reversed) = (x, test == Condition::Eq);
        }
        let edges = inst.op.edges();
        for position in 0..edges.len() {
            let (to, args) =
                self.follow(scope, Edge::new(edges.range().start + (position ^ usize::from(is_reversed))));
            self.out.graph.link(self.out.block, to, args);
        }
        let edges = Run::new(first..self.out.graph.links.len());
        inst.op = match inst.op {
            Op::Branch(_) => Op::Branch(edges),
            Op::Guard(guard, _) => Op::Guard(guard, edges),
            Op::Switch(table, _) => {
                self.out.graph.tables.push(scope.body.function.cases(table).into());
                Op::Switch(self.out.graph.tables.len() as u32 - 1, edges)
            }
            Op::Return(results) => {
                let results = self.list(scope, results);
                return self.give(scope, results);
            }
            op => op,
        };
        self.terminate(inst);
    }

    /// The edge that a terminator with new operands is sure to take.
    fn chosen_edge(&mut self, scope: &Scope, inst: &Inst) -> Option<Edge> {
        match inst.op {
            Op::Jump(edge) => Some(edge),
            Op::Branch(edges) => edges.get(usize::from(!self.out.truth(inst.args[0])?)),
            Op::Switch(table, edges) => {
                let (graph, cases) = (&self.out.graph, scope.body.function.cases(table));
                let number = graph.width(graph.ty(inst.args[0])).signed(graph.number(inst.args[0])?);
                let case = cases.binary_search_by_key(&number, |case| case.value);
                edges.get(case.map_or(0, |case| cases[case].edge as usize))
            }
            _ => None,
        }
    }

    /// Where `edge` leads, past any blocks whose choice is known on this path. Their values are defined here
    /// only for the moment: no other block uses them, and their own turn is still to come.
    fn follow(&mut self, scope: &Scope, mut edge: Edge) -> (Label, List) {
        let (function, mut skips) = (&*scope.body.function, 0);
        loop {
            let (to, args) = (function.edge(edge).to, self.list(scope, function.edge(edge).args));
            let may_skip = scope.body.blocks[to.index()].only_chooses && !scope.body.is_irreducible;
            let next = (may_skip && skips < MOST_SKIPS).then(|| self.skip(scope, to, args)).flatten();
            let affordable =
                |next| Some((next, self.spare_args.checked_sub(function.edge(next).args.len())?));
            let Some((next, spare_args)) = next.and_then(affordable) else { return (scope.label(to), args) };
            (edge, skips, self.spare_args) = (next, skips + 1, spare_args);
        }
    }

    fn skip(&mut self, scope: &Scope, block: Block, args: List) -> Option<Edge> {
        let function = &*scope.body.function;
        self.define_all(scope, function.params(block), args);
        for old in function.body(block).iter() {
            let inst = Inst {
                args: function.inst(old).args.map(|arg| self.value(scope, arg)),
                ..*function.inst(old)
            };
            if inst.op.is_terminator() {
                return self.chosen_edge(scope, &inst);
            }
            let new = self.out.evaluate(inst)?;
            self.define(scope, old, new);
        }
        None
    }
}
