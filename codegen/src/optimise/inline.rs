//! Calls: which are inlined and how, and tail calls of the function itself, which become a loop.
//!
//! A callee's body is copied where its call was, and its returns jump to what follows. Its tail calls become
//! calls, which takes no more stack: they stand where the call of the callee stood.

use std::borrow::Cow;
use std::rc::Rc;

use springtail_ir::{Block, CallConv, Callee, FuncId, Inst, List, Op, Value};

use super::Simplifier;
use super::body::Body;
use super::graph::{Label, Setting};
use super::walk::{Entrance, Scope};
use crate::origins::{Inlined, Origin, Origins};

/// The most values of a callee that is looked at. Promoting its slots may save far more than half.
const MOST_AS_WRITTEN: usize = 64;
const MOST_WITH_SLOTS: usize = 200;
/// The most instructions that an inlined callee has outside its cold blocks: at any call, and at one that a
/// loop or a recursion repeats. Its cold blocks may have as many again.
const MOST_ANYWHERE: usize = 10;
const MOST_IF_REPEATED: usize = 20;
/// So many cases of a switch count as one more instruction.
const CASES_PER_INSTRUCTION: usize = 4;
const MOST_DEPTH: usize = 6;
/// What the stress mode multiplies the sizes by.
const GREED: usize = 24;

/// How often a call is likely to run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Heat {
    Cold,
    Once,
    Repeated,
}

/// A call that is being inlined.
#[derive(Clone, Copy)]
pub struct Site<'s> {
    callee: FuncId,
    outer: Option<&'s Site<'s>>,
    /// What the callee's blocks inherit.
    pub setting: Setting,
    heat: Heat,
    /// Where its returns go, unless they return from the whole function.
    exit: Option<Label>,
    /// The call.
    call: Origin,
    /// The callee's number among the inlined calls. One that must be inlined has none, and no frame in traces.
    number: Option<u32>,
}

impl Simplifier<'_> {
    #[inline]
    pub(super) fn origin(&self, scope: &Scope, old: Value) -> Origin {
        let own = scope.body.origins.of(old);
        scope.site.map_or(own, |site| site.number.map_or(site.call, |inlined| Origin { inlined, ..own }))
    }

    /// Returns from the body of `scope`.
    pub(super) fn give(&mut self, scope: &Scope, results: List) {
        match scope.site.and_then(|site| site.exit) {
            Some(exit) => self.jump(exit, results),
            None => self.terminate(Inst::new(Op::Return(results), None, [])),
        }
    }

    /// Copies a call or tail call whose fixed operand is a new value already. Says whether its block goes on.
    pub(super) fn call(&mut self, scope: &Scope, block: Block, old: Value, mut inst: Inst) -> bool {
        let (Op::Call(callee, args) | Op::TailCall(callee, args)) = inst.op else {
            unreachable!("it is a call")
        };
        let (callee, args) = (self.direct(callee, &mut inst.args[0]), self.list(scope, args));
        let (is_last, exit) = (inst.op.is_terminator(), scope.site.and_then(|site| site.exit));
        let is_tail = is_last && exit.is_none();
        if let Some(site) = scope.site.filter(|_| is_last && !is_tail) {
            self.out.origin = site.call;
        }
        if let Some(top) = self.top.filter(|_| is_tail && callee.function() == Some(self.id)) {
            self.leave_handler(scope);
            if self.signature.conv == CallConv::Guest && !self.is_nopoll {
                self.out.origin = Origin::entry(0);
                self.append(Inst::new(Op::Poll, None, []), std::iter::empty());
            }
            self.jump(top, args);
            return false;
        }

        let (facts, outer) = (scope.body.blocks[block.index()], scope.site.map(|site| site.heat));
        let heat = match outer {
            _ if facts.is_cold => Heat::Cold,
            Some(heat @ (Heat::Cold | Heat::Repeated)) => heat,
            _ if facts.is_in_loop || self.is_recursive => Heat::Repeated,
            _ => Heat::Once,
        };
        if let Some((id, body)) =
            callee.function().and_then(|id| Some((id, self.choose(scope, id, is_tail, heat)?)))
        {
            if is_last {
                self.leave_handler(scope);
                self.inline(scope, id, &body, args, exit, heat);
                return false;
            }
            let (after, setting) =
                (self.out.graph.add_labels(1), self.out.graph.block(self.out.block).setting);
            self.inline(scope, id, &body, args, Some(after), heat);
            let old = scope.body.function.results(old);
            let results = self.bind(scope, after, old, Entrance::Forward, setting);
            return results.inspect(|&results| self.define_all(scope, old, results)).is_some();
        }

        if is_tail {
            self.terminate(Inst { op: Op::TailCall(callee, args), ..inst });
            return false;
        }
        let signature = self.module.callee_signature(callee).expect("the verifier has checked the callee");
        let results =
            self.append(Inst { op: Op::Call(callee, args), ..inst }, signature.results.iter().copied());
        let results = self.out.graph.add_list(results.iter());
        match is_last {
            true => self.give(scope, results),
            false => self.define_all(scope, scope.body.function.results(old), results),
        }
        !is_last
    }

    /// An indirect call of a known function with the same signature is a direct one.
    fn direct(&self, callee: Callee, address: &mut Value) -> Callee {
        let Some(Op::SymbolAddress(symbol)) = address.present().map(|it| self.out.graph.node(it).inst.op)
        else {
            return callee;
        };
        match self.module.as_function(symbol) {
            Some((id, signature)) if Some(signature) == callee.signature() && !self.may_be_another(id) => {
                *address = Value::NONE;
                Callee::direct(id)
            }
            _ => callee,
        }
    }

    /// The address of an exported function may be that of another library's.
    fn may_be_another(&self, id: FuncId) -> bool {
        self.module.declaration(id).linkage == springtail_ir::Linkage::Export
    }

    /// Goes on in a block that the scope's own handlers do not cover, as they do not cover a tail call.
    fn leave_handler(&mut self, scope: &Scope) {
        let setting = self.out.graph.block(self.out.block).setting;
        let handler = scope.site.and_then(|site| site.setting.handler);
        if setting.handler != handler {
            let label = self.out.graph.add_labels(1);
            self.jump(label, List::EMPTY);
            self.bind(
                scope,
                label,
                springtail_ir::Run::EMPTY,
                Entrance::Forward,
                Setting { handler, ..setting },
            );
        }
    }

    fn inline(
        &mut self,
        scope: &Scope,
        callee: FuncId,
        body: &Body,
        args: List,
        exit: Option<Label>,
        heat: Heat,
    ) {
        let call = self.out.origin;
        let number = (!self.forced.contains(&callee)).then(|| {
            self.inlined.push(Inlined { callee, call, is_tail: exit.is_none() });
            self.inlined.len() as u32
        });
        let setting = Setting { is_cold: heat == Heat::Cold, ..self.out.graph.block(self.out.block).setting };
        let site = Site { callee, outer: scope.site.as_ref(), setting, heat, exit, call, number };
        // The callee's entry poll goes, unless it counts or the caller's loops may have relied on it.
        let polls = self.signature.conv == CallConv::Guest && !body.function.is_nopoll();
        if let Some(inlined) = number.filter(|_| polls && (self.is_nopoll || self.module.has_counted_polls()))
        {
            self.out.origin = Origin::entry(inlined);
            self.append(Inst::new(Op::Poll, None, []), std::iter::empty());
        }
        self.copy_body(body, Some(site), args);
    }

    /// The body of `callee`, if it is to be inlined here.
    fn choose(
        &mut self,
        scope: &Scope,
        callee: FuncId,
        is_tail: bool,
        heat: Heat,
    ) -> Option<Rc<Body<'static>>> {
        let sites = std::iter::successors(scope.site.as_ref(), |site| site.outer);
        // Even a policy's function can come back to itself, through an address that it is given.
        if sites.clone().any(|site| site.callee == callee) {
            return None;
        }
        if self.forced.contains(&callee) {
            return self.prepare(callee);
        }
        let has_room = self.out.graph.nodes.len() < self.most_nodes && sites.count() < MOST_DEPTH;
        if !has_room || heat == Heat::Cold || !self.may_inline(callee) {
            return None;
        }
        let body = self.prepare(callee)?;
        let (function, mut sizes) = (&body.function, [0, 0]);
        for &block in &body.order {
            let insts = &function.insts()[function.body(block).range()];
            let last = insts[insts.len() - 1].op;
            // A chain of tail calls is a loop of the program's, and no helper.
            if is_tail && matches!(last, Op::TailCall(..)) {
                return None;
            }
            // The caller's slots would keep their room and their roots for as long as the callee ran.
            let may_last = || body.has_loops || insts.iter().any(|inst| matches!(inst.op, Op::Call(..)));
            if is_tail && self.has_slots && may_last() {
                return None;
            }
            let ending = match last {
                Op::Jump(_) | Op::Return(_) => 0,
                Op::Switch(table, _) => 1 + function.cases(table).len() / CASES_PER_INSTRUCTION,
                _ => 1,
            };
            sizes[usize::from(body.blocks[block.index()].is_cold)] += insts.len() - 1 + ending;
        }
        let most = self.allowance(if heat == Heat::Repeated { MOST_IF_REPEATED } else { MOST_ANYWHERE });
        let is_small = sizes[0] <= most && sizes[1] <= most;
        (is_small && !body.uses_frame && !(body.has_loops && function.is_nopoll())).then_some(body)
    }

    fn allowance(&self, size: usize) -> usize {
        if self.is_greedy { GREED * size } else { size }
    }

    fn may_inline(&self, callee: FuncId) -> bool {
        let (signature, is_guest) = (self.module.function_signature(callee), |conv| conv == CallConv::Guest);
        let Some(function) = self.module.function(callee) else { return false };
        let declaration = self.module.declaration(callee);
        // A lazy function can be called already, but a definition that waits to replace its builder may be discarded.
        let is_final =
            declaration.is_sealed() && !(declaration.is_lazy && self.module.is_pending(callee.into()));
        let most =
            self.allowance(if function.slots().is_empty() { MOST_AS_WRITTEN } else { MOST_WITH_SLOTS });
        function.insts().len() <= most
            && is_final
            && !(function.is_noinline() && !self.is_greedy || function.has_handlers())
            && !(signature.preserve_all || signature.noreturn || signature.c_types().is_some())
            && is_guest(signature.conv) == is_guest(self.signature.conv)
    }

    /// The callee as its own compilation would see it, unless that would fail.
    fn prepare(&mut self, callee: FuncId) -> Option<Rc<Body<'static>>> {
        let (module, word, tools) = (self.module, self.out.graph.word, &mut *self.tools);
        let prepare = || {
            let mut function = Cow::Borrowed(tools.verifier.verify(module, callee).ok()?.function());
            let mut origins = Origins::default();
            if module.function_signature(callee).conv == CallConv::Guest {
                origins.follow(&mut function, tools.polls.run(module.function(callee)?).ok()?, |it| {
                    tools.polls.origin(it)
                });
            }
            let promoted = tools.promoter.run(&function, word).ok()?;
            origins.follow(&mut function, promoted, |it| tools.promoter.origin(it));
            Some(Rc::new(Body::new(
                module,
                Cow::Owned(function.into_owned()),
                Cow::Owned(origins),
                &mut tools.cfg,
            )))
        };
        self.callees.entry(callee).or_insert_with(prepare).clone()
    }
}
