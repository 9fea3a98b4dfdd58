//! Writes a plan out as a module, through the public builder.
//!
//! Every choice comes from the seed of the step, block or function at hand, and an operand is chosen by
//! hashing that seed with each candidate's id. So removing one step rarely changes what the others do.
//!
//! Programs end because each edge that goes backwards in a function's list of blocks uses up the
//! activation's fuel, and each call that goes backwards in the list of functions uses up `@fuel`.

mod aggregates;
mod arithmetic;
mod calls;
mod control;
mod exceptions;
mod memory;
mod objects;
mod operands;
mod processes;
mod references;
mod stack;

use std::collections::HashSet;

use springtail_ir::{
    Block, CallConv, Data, FuncId, FunctionBuilder, Linkage, Module, Signature, Slot, SourcePos, Type, Value,
    Variable,
};

use super::plan::{Action, ENTRY_PLACES, FunctionPlan, Kind, Place, Plan, Step};
use crate::random::Random;

/// A value that steps may use.
#[derive(Clone, Copy, Debug)]
struct Known {
    value: Value,
    id: u64,
    kind: Kind,
    is_param: bool,
}

/// A function of the module, as its callers see it.
#[derive(Clone, Copy, Debug)]
struct Callee {
    id: FuncId,
    /// At most how many steps a call takes, recursion apart.
    cost: usize,
}

struct Writer<'a> {
    b: FunctionBuilder<'a>,
    plan: &'a Plan,
    /// The function's place in the plan.
    index: usize,
    function: &'a FunctionPlan,
    callees: &'a [Callee],
    random: Random,
    /// The values whose definitions dominate the current block.
    scope: Vec<Known>,
    used: HashSet<Value>,
    /// The floats whose every bit is the same on all targets, even if they are NaNs.
    exact: HashSet<Value>,
    variables: Vec<(Place, Variable)>,
    /// Slots of `ref`s, each with the words that hold them.
    root_slots: Vec<(Slot, Vec<u32>)>,
    checksum: Variable,
    fuel: Variable,
    /// Where the fuel is instead, if the function has landings, which could not read it from a variable.
    fuel_slot: Option<Slot>,
    /// The handler of the current block.
    handler: Option<Block>,
    /// At most how often one activation runs a block.
    rounds: usize,
    cost: usize,
    /// How many more levels of steps may be put inside the current one.
    depth_left: usize,
}

impl Plan {
    /// The program. It is the same for both word sizes.
    pub fn module(&self) -> Module {
        let mut module = Module::new();
        if let Some(guest) = self.guest {
            module.set_counted_polls(guest.counts_polls);
            module.set_pinned_words(guest.pinned_words).expect("they are few enough");
            if guest.has_bundled_heap {
                module.use_bundled_policy().expect("the module is empty");
            }
        }
        let mut callees = Vec::new();
        for (index, function) in self.functions.iter().enumerate() {
            let (name, linkage) = match index {
                // An object would take an exported guest `main` for a program's, which has another signature.
                0 if self.guest.is_some() => ("main".into(), Linkage::Local),
                0 => ("main".into(), Linkage::Export),
                _ => {
                    let linkages = [Linkage::Local, Linkage::Local, Linkage::Hidden, Linkage::Export];
                    (format!("f{index}"), Random(function.seed).pick(&linkages))
                }
            };
            let id = module.declare_function(&name, linkage, self.signature(index)).expect("it is new");
            callees.push(Callee { id, cost: 0 });
        }
        for (index, function) in self.functions.iter().enumerate().rev() {
            let mut b = module.build_function(callees[index].id).expect("it is not yet defined");
            let (checksum, fuel) = (b.variable(Type::I32), b.variable(Type::I32));
            let mut writer = Writer {
                b,
                plan: self,
                index,
                function,
                callees: &callees,
                random: Random(function.seed),
                scope: Vec::new(),
                used: HashSet::new(),
                exact: HashSet::new(),
                variables: Vec::new(),
                root_slots: Vec::new(),
                checksum,
                fuel,
                fuel_slot: None,
                handler: None,
                rounds: 1,
                cost: 1,
                depth_left: 0,
            };
            writer.body();
            let Writer { b, cost, .. } = writer;
            b.finish().unwrap_or_else(|error| panic!("plan {} misuses the builder: {error}", self.seed));
            callees[index].cost = cost;
        }
        module
    }

    fn results(&self, index: usize) -> &[Place] {
        let function = &self.functions[index];
        let list = &self.result_lists[function.result_list];
        match function.conv {
            _ if function.is_entry => ENTRY_PLACES,
            _ if index == 0 => &[Place { id: 0, kind: Kind::Number(Type::I32) }],
            conv if conv.is_c() => &list[..list.len().min(1)],
            _ => list,
        }
    }

    fn signature(&self, index: usize) -> Signature {
        let function = &self.functions[index];
        let mut signature =
            Signature::new(function.conv, &types(&function.params), &types(self.results(index)));
        (signature.nogc, signature.preserve_all) = (function.nogc, function.preserve_all);
        signature
    }
}

fn types(places: &[Place]) -> Vec<Type> {
    places.iter().map(|place| place.kind.ty()).collect()
}

impl Writer<'_> {
    fn step(&mut self, step: Step) {
        self.random = Random(step.seed);
        self.depth_left = if step.is_mixed { 2 } else { 0 };
        if self.function.has_positions {
            let (file, line) = (self.b.module().file("source"), 1 + step.seed as u32 % 999);
            self.b.set_position(Some(SourcePos { file, line, column: line % 7 }));
        }
        self.act(step.action);
    }

    fn is_guest(&self) -> bool {
        self.function.conv == CallConv::Guest
    }

    fn act(&mut self, action: Action) {
        self.cost += self.rounds;
        let (is_guest, may_ask) = (self.is_guest(), self.plan.guest.is_some() && !self.function.nogc);
        match action {
            _ if self.plan.is_plain && !action.is_plain() => self.binary(),
            Action::Try if is_guest => self.try_some(),
            Action::Throw if is_guest => self.throw_sometimes(),
            Action::Poll if is_guest => self.b.poll(),
            Action::Context if is_guest => self.use_context(),
            Action::Stack if is_guest => self.use_stack(),
            Action::ByValue if is_guest => self.call_by_value(),
            Action::Process if is_guest => self.start_any(),
            Action::Yield | Action::Poll if may_ask => self.give_way(),
            Action::Ask if may_ask => self.ask(),
            Action::Try | Action::Throw | Action::Poll | Action::Context | Action::Stack => self.binary(),
            Action::ByValue | Action::Process | Action::Yield | Action::Ask => self.binary(),
            Action::Graph => self.use_graph(),
            Action::Collect if is_guest && self.has_bundled_heap() && self.random.chance(70) => {
                self.collect_bundled()
            }
            Action::Unary => self.unary(),
            Action::Binary => self.binary(),
            Action::Divide => self.divide(),
            Action::Overflow => self.overflow(),
            Action::Compare => self.compare(),
            Action::Convert => self.convert(),
            Action::Select => self.select(),
            Action::Idiom => self.idiom(),
            Action::Load => self.load(),
            Action::Store => self.store(),
            Action::LoadAndOperate => self.load_and_operate(),
            Action::Update => self.update(),
            Action::CopyOrFill => self.copy_or_fill(),
            Action::Atomic => self.atomic(),
            Action::Pointer => self.use_pointer(),
            Action::Reference => self.use_reference(),
            Action::Call => self.call_any(),
            Action::CallTo(seed) => self.call_to(seed),
            Action::Import => self.call_import(false),
            Action::Collect => self.call_import(true),
            Action::Variadic => self.call_variadic(),
            Action::Diamond => self.diamond(),
            Action::EarlyEnd => self.early_end(),
            Action::Pressure => self.pressure(),
            Action::Observe => self.observe_any(),
            Action::Get => self.get_variable(),
            Action::Set => self.set_variable(),
        }
    }

    /// Sometimes puts a step between two instructions that a compiler would like to fuse: one that writes
    /// memory, calls, changes the flags or ends the block.
    fn interfere(&mut self) {
        use Action::*;
        let actions = [
            Store, Store, Update, Atomic, CopyOrFill, Call, Import, Collect, Binary, Overflow, Select,
            Diamond,
        ];
        self.nested(20, &actions);
        if self.is_guest() {
            self.nested(10, &[Poll, Poll, Poll, Yield, Context, Try, Throw]);
        }
    }

    /// Writes one of `actions` inside the current step, `percent` times in a hundred.
    fn nested(&mut self, percent: usize, actions: &[Action]) {
        self.apart(|w| {
            if w.depth_left > 0 && w.random.chance(percent) {
                let action = w.random.pick(actions);
                w.depth_left -= 1;
                w.act(action);
                w.depth_left += 1;
            }
        });
    }

    /// Runs `write` with random numbers of its own, so that what follows does not depend on how many it takes.
    fn apart<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let seed = self.random.bits();
        self.with_seed(seed, write)
    }

    fn with_seed<T>(&mut self, seed: u64, write: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.random, Random(seed));
        let result = write(self);
        self.random = outer;
        result
    }

    /// The address of a datum, which is defined when it is first needed.
    fn datum(&mut self, name: &str, contents: impl FnOnce() -> Data) -> Value {
        let module = self.b.module();
        let linkage = if name == "memory" { Linkage::Export } else { Linkage::Local };
        let id = module.declare_data(name, linkage).expect("it is always declared in this way");
        if !module.is_defined(id) {
            module.define_data(id, contents()).expect("the contents are valid");
        }
        self.b.address(id)
    }
}
