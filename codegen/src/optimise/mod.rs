//! The optimiser: one walk that copies a function and simplifies it on the way.
//!
//! Needs a verified function with its polls. Guarantees one that does the same, with the same traps and
//! effects in the same order, and no safepoint on any path that had none there. Values and blocks are numbered
//! afresh, and lose their names.
//!
//! Everything that is known of an instruction's operands is at hand when it is copied, so the optimisations
//! feed each other without taking turns: an inlined body folds with its arguments, a folded branch joins two
//! blocks, and a joined block forwards a store to a load.
//!
//! | File | Job |
//! | --- | --- |
//! | `walk.rs` | The walk. It folds branches, joins and skips blocks, and drops parameters. |
//! | `inline.rs` | Inlining, and self tail calls as loops |
//! | `values.rs`, `numbers.rs` | Value numbering, and what branches have settled |
//! | `algebra.rs`, `fold.rs`, `bits.rs`, `divide.rs` | Simpler forms of one instruction |
//! | `memory.rs` | Load forwarding |
//! | `write.rs` | Dead code |
//! | `promote.rs` | A pass of its own, before the walk: stack slots as values |

mod algebra;
mod bits;
mod body;
mod divide;
mod fold;
mod graph;
mod inline;
mod memory;
mod numbers;
mod promote;
mod values;
mod walk;
mod write;

use std::borrow::Cow;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use springtail_ir::{
    Block, Callee, Error, FuncId, Function, Inst, Module, Op, Polls, Signature, Value, Verifier, WordSize,
};

pub use promote::Promoter;

use crate::cfg::Cfg;
use crate::origins::{Inlined, Origins};
use body::Body;
use graph::{Label, Setting};
use values::Builder;
use walk::{Entrance, Scope};

/// Inlining stops once a function has this many values for each that it had, and this many more.
const MOST_GROWTH: (usize, usize) = (8, 600);
/// The same for the arguments that edges take on by skipping blocks.
const MOST_COPIED_ARGS: (usize, usize) = (4, 4000);

/// After a function with more values, the pass gives its memory back for the later phases to use.
const MOST_KEPT: usize = 1500;

/// What one walk is to do.
#[derive(Clone, Copy, Debug)]
pub struct Plan<'a> {
    /// Whether to simplify the function's own instructions, and not only those that are inlined.
    pub is_thorough: bool,
    /// Whether to inline small callees, and to turn self tail calls into a loop.
    pub inlines: bool,
    /// Whether far larger callees count as small, and `noinline` ones too.
    pub is_greedy: bool,
    /// The callees to inline whatever their size.
    pub forced: &'a [FuncId],
}

/// What prepares a callee for inlining.
#[derive(Debug, Default)]
struct Tools {
    verifier: Verifier,
    polls: Polls,
    promoter: Promoter,
    cfg: Cfg,
}

/// The pass, with its memory from one function to the next.
#[derive(Debug, Default)]
pub struct Optimiser {
    tools: Tools,
    out: Builder,
    values: Vec<Value>,
    writer: write::Writer,
}

/// The state of one walk.
struct Simplifier<'a> {
    module: &'a Module,
    id: FuncId,
    signature: &'a Signature,
    is_nopoll: bool,
    /// Whether the function has slots, which a tail call gives up.
    has_slots: bool,
    /// Whether the function calls itself.
    is_recursive: bool,
    is_thorough: bool,
    is_greedy: bool,
    forced: &'a [FuncId],
    /// Nothing small is inlined into a graph of this size.
    most_nodes: usize,
    /// How many more arguments may be copied to edges that skip a block. Many edges may skip to one long list.
    spare_args: usize,
    /// Where a tail call of the function itself goes.
    top: Option<Label>,
    out: &'a mut Builder,
    /// The new value for each old one, for each scope that is open.
    values: &'a mut Vec<Value>,
    tools: &'a mut Tools,
    callees: FxHashMap<FuncId, Option<Rc<Body<'static>>>>,
    inlined: Vec<Inlined>,
}

impl Optimiser {
    /// Simplifies `function`, which is that of `id` after the passes that `origins` tells of, and brings
    /// `origins` up to date.
    pub fn run(
        &mut self,
        module: &Module,
        id: FuncId,
        function: &Function,
        origins: &mut Origins,
        word: WordSize,
        plan: Plan,
    ) -> Result<Function, Error> {
        let size = function.insts().len();
        self.out.reset(word, size);
        let inlined = std::mem::take(&mut origins.inlined);
        let body = Body::new(module, Cow::Borrowed(function), Cow::Borrowed(origins), &mut self.tools.cfg);
        let calls_itself = |inst: &Inst| matches!(inst.op, Op::Call(to, _) | Op::TailCall(to, _) if to == Callee::direct(id));
        let mut simplifier = Simplifier {
            module,
            id,
            signature: module.function_signature(id),
            is_nopoll: function.is_nopoll(),
            has_slots: body.uses_frame || function.slots().iter().any(|slot| slot.has_roots()),
            is_recursive: plan.inlines && function.insts().iter().any(calls_itself),
            is_thorough: plan.is_thorough,
            is_greedy: plan.is_greedy,
            forced: plan.forced,
            most_nodes: if plan.inlines { MOST_GROWTH.0 * size + MOST_GROWTH.1 } else { 0 },
            spare_args: MOST_COPIED_ARGS.0 * size + MOST_COPIED_ARGS.1,
            top: None,
            out: &mut self.out,
            values: &mut self.values,
            tools: &mut self.tools,
            callees: FxHashMap::default(),
            inlined,
        };
        simplifier.copy_function(&body, plan.inlines);
        let inlined = simplifier.inlined;
        drop(body);
        if size > MOST_KEPT {
            self.out = Builder::keeping(std::mem::take(&mut self.out.graph));
        }
        let (new, map) = self.writer.write(&self.out.graph, function)?;
        *origins = Origins::new(map, inlined);
        if size > MOST_KEPT {
            *self = Optimiser::default();
        }
        Ok(new)
    }
}

impl Simplifier<'_> {
    fn copy_function(&mut self, body: &Body, may_loop: bool) {
        let (function, graph) = (&*body.function, &mut self.out.graph);
        let (entry, params) = (graph.add_labels(1), function.params(Block::ENTRY));
        graph.add_block(
            entry,
            params.iter().filter_map(|param| function.ty(param)),
            Block::ENTRY,
            Setting::default(),
        );
        let mut args = graph.add_list(graph.block(Block::ENTRY).params.iter());

        // A new call would start with its slots' roots cleared, and might reach another definition.
        let calls_itself = |block: &Block| {
            let last = function.insts()[function.body(*block).range().end - 1].op;
            matches!(last, Op::TailCall(callee, _) if callee.function() == Some(self.id))
        };
        let is_plain = !function.slots().iter().any(|slot| slot.has_roots());
        if may_loop
            && is_plain
            && self.module.declaration(self.id).is_sealed()
            && body.order.iter().any(calls_itself)
        {
            let top = *self.top.insert(graph.add_labels(1));
            let scope = Scope { body, site: None, first_value: 0, first_label: top };
            self.out.origin = self.origin(&scope, Value::new(function.body(Block::ENTRY).range().start));
            self.jump(top, args);
            args = self
                .bind(&scope, top, params, Entrance::Header, Setting::default())
                .expect("the entry jumps to it");
        }
        self.copy_body(body, None, args);
    }
}
