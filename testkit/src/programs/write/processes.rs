//! The runtime's services, and the words of the context.
//!
//! The name of a process differs between the runtime and the interpreter, so it is never in scope.

use springtail_ir::interp::Service;
use springtail_ir::{Address, ContextWord, Data, FuncId, Linkage, Offset, Type, Value};

use super::Writer;
use super::calls::BUDGET;
use crate::programs::plan::{Action, Kind};

impl Writer<'_> {
    pub(super) fn import_service(&mut self, service: Service) -> FuncId {
        let module = self.b.module();
        let id = module.lookup_function(service.name());
        let mut declare = || module.declare_function(service.name(), Linkage::Import, service.signature());
        id.unwrap_or_else(|| declare().expect("it is new"))
    }

    pub(super) fn service(&mut self, service: Service, args: &[Value]) -> Vec<Value> {
        let callee = self.import_service(service);
        self.call_somehow(callee, args)
    }

    fn has_counted_polls(&self) -> bool {
        self.plan.guest.is_some_and(|guest| guest.counts_polls)
    }

    pub(super) fn use_context(&mut self) {
        let pinned = self.plan.guest.map_or(0, |guest| guest.pinned_words);
        // The bundled heap has the last two user words.
        let last = ContextWord::USER_WORDS - if self.has_bundled_heap() { 3 } else { 1 };
        let word = match pinned > 0 && self.random.chance(70) {
            true => ContextWord::Pinned(self.random.below(pinned.into()) as u8),
            false => ContextWord::User(self.random.pick(&[0, 0, 1, 7, last])),
        };
        // The old value must outlast a store to its register.
        let mut value = self.b.context_load(word);
        self.define_number(value);
        self.interfere();
        if self.random.chance(60) {
            let other = self.number(Type::Word);
            value = if self.random.chance(50) { self.operate(value, other) } else { other };
            self.b.context_store(word, value);
        }
    }

    /// Lets other processes run. In a native function that happens once it has returned its results.
    pub(super) fn give_way(&mut self) {
        match self.random.below(8) {
            0 if self.is_guest() => {
                let no_time = self.b.i64(0);
                let was_woken = self.service(Service::ParkFor, &[no_time])[0];
                self.define_number(was_woken);
            }
            1 => {
                let myself = self.service(Service::Myself, &[]);
                self.service(Service::Wake, &myself);
                self.service(Service::Park, &[]);
            }
            2 if self.has_counted_polls() => {
                let reductions = self.b.word(self.random.below(20) as i64);
                self.service(Service::Charge, &[reductions]);
            }
            _ => _ = self.service(Service::Yield, &[]),
        }
    }

    /// Has the runtime throw or halt, soon or at a later poll.
    pub(super) fn ask(&mut self) {
        if self.index == 0 && !self.may_throw() {
            return;
        }
        // The throw may come anywhere, `@main` included.
        if self.random.chance(if self.handler.is_some() { 50 } else { 10 }) && self.has_counted_polls() {
            let (callee, polls) =
                (self.import("throw_after"), self.b.i32(self.random.pick(&[1, 1, 2, 3, 6])));
            self.b.call(callee, &[polls]);
            return;
        }
        let condition = self.condition();
        let ask = |w: &mut Self| {
            let (code, value) = (w.number(Type::Word), w.operand(Kind::Reference));
            if w.random.chance(30) && (w.function.is_entry && w.index > 0 || w.plan.may_end_early) {
                w.service(Service::Halt, &[code])
            } else {
                w.service(Service::Throw, &[code, value])
            }
        };
        self.either(condition, &[], ask, |_| Vec::new());
    }

    /// Starts a later function as a process or a callback.
    pub(super) fn start_any(&mut self) {
        let fits = |index: usize| {
            self.plan.functions[index].is_entry && self.cost + self.callees[index].cost * self.rounds < BUDGET
        };
        let candidates: Vec<_> =
            (self.index + 1..self.plan.functions.len()).filter(|&index| fits(index)).collect();
        if !candidates.is_empty() {
            let index = self.random.pick(&candidates);
            self.start(index);
        }
    }

    pub(super) fn start(&mut self, index: usize) {
        self.cost += self.callees[index].cost * self.rounds;
        let args =
            [self.b.address(self.callees[index].id), self.number(Type::Word), self.operand(Kind::Reference)];
        if self.random.chance(20) {
            return self.call_back(args);
        }
        let mut process = self.service(Service::Spawn, &args);
        for _ in 0..self.random.below(3) {
            self.nested(80, &[Action::Yield, Action::Yield, Action::Call, Action::Collect, Action::Process]);
        }
        match self.random.below(12) {
            0 => _ = self.service(Service::Kill, &process),
            1 => _ = self.service(Service::Wake, &process),
            2 | 3 if self.may_throw() => process = self.service(Service::Clone, &process),
            4..=7 => return,
            _ => {}
        }
        for service in [Service::Join, Service::Result, Service::Slices] {
            let number = self.service(service, &process)[0];
            self.define_number(number);
        }
        self.nested(30, &[Action::Collect]);
        let value = self.service(Service::ResultValue, &process)[0];
        self.define(Kind::Reference, value);
        self.service(Service::Release, &process);
    }

    /// Where a callback leaves its word and its `ref`.
    pub(super) fn callback_results(&mut self) -> Value {
        self.datum("results", || Data::zeroed(16))
    }

    fn call_back(&mut self, [entry, word, value]: [Value; 3]) {
        let results = self.callback_results();
        let status = self.service(Service::Call, &[entry, word, value, results])[0];
        let word = self.b.load(Type::Word, results);
        let value = self.b.load(Type::Ref, Address::new(results).offset(Offset::words(1)));
        [status, word].into_iter().for_each(|number| self.define_number(number));
        self.define(Kind::Reference, value);
    }
}
