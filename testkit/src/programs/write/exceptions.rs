//! Handlers, throws and traces.
//!
//! A handler comes in two shapes. A step may put others inside a `try` of its own, and those nest. And a block
//! of the plan may name another to go on at after an exception; all that name one share a *landing*, which
//! gives any graph, with handlers in loops and loops through handlers.

use springtail_ir::interp::Service;
use springtail_ir::{Address, Block, Narrow, Type, Value};

use super::{Writer, types};
use crate::programs::plan::{Action, Kind, Place};

impl Writer<'_> {
    /// A block that is covered as the current one is.
    pub(super) fn new_block(&mut self, params: &[Type]) -> Block {
        let block = self.b.block(params);
        if let Some(handler) = self.handler {
            self.b.set_handler(block, handler);
        }
        block
    }

    pub(super) fn new_handler(&mut self) -> Block {
        let handler = self.new_block(&[Type::Word, Type::Ref]);
        if self.random.chance(35) {
            self.b.set_traced(handler);
        }
        if self.random.chance(30) {
            self.b.set_cold(handler);
        }
        handler
    }

    /// Starts the current block as a handler, and gives the exception. Every variable that the covered blocks
    /// may have changed must be set again: here that is the checksum.
    pub(super) fn catch(&mut self, checksum: Value) -> (Value, Value) {
        let handler = self.b.current_block();
        let (code, value) = (self.b.block_param(handler, 0), self.b.block_param(handler, 1));
        self.b.set(self.checksum, checksum);
        self.define_number(code);
        self.define(Kind::Reference, value);
        self.apart(|w| (w.random.chance(50) && w.depth_left > 0).then(|| w.read_trace()));
        (code, value)
    }

    fn read_trace(&mut self) {
        let length = self.service(Service::TraceLength, &[])[0];
        self.define_number(length);
        let index = self.b.word(self.random.pick(&[0, 0, 1, 2]));
        let line = self.service(Service::TraceLine, &[index])[0];
        self.define_number(line);
        let (name, is_there) = (self.service(Service::TraceFunction, &[index])[0], self.b.ult(index, length));
        let letters = |w: &mut Self| vec![w.b.load(Type::I32, Address::new(name).narrow(Narrow::U16))];
        let letters = self.either(is_there, &[Type::I32], letters, |w| vec![w.b.i32(0)])[0];
        self.define_number(letters);
    }

    pub(super) fn try_some(&mut self) {
        use Action::*;
        self.attempt(|w| {
            for _ in 0..w.random.between(1, 4) {
                let actions = [
                    Call, Call, Call, Throw, Throw, Try, Try, Divide, Collect, Poll, Yield, Set, Binary,
                    Pressure, Process, Ask, EarlyEnd, Diamond,
                ];
                w.nested(90, &actions);
            }
        });
    }

    /// Writes `body` under a new handler, which rethrows, throws afresh, or goes on where `body` does.
    pub(super) fn attempt(&mut self, body: impl FnOnce(&mut Self)) {
        let count = self.random.below(4);
        let places: Vec<_> =
            (0..count).map(|_| Place { id: self.random.bits(), kind: self.some_kind() }).collect();
        let (handler, join) = (self.new_handler(), self.new_block(&types(&places)));
        let checksum = self.b.get(self.checksum);
        let variables: Vec<_> = self
            .variables
            .clone()
            .into_iter()
            .map(|(_, variable)| (variable, self.b.get(variable)))
            .collect();

        // The handler may use the parameters of the first block that it covers.
        let passed = self.arguments(&places);
        let outer = self.handler.replace(handler);
        let first = self.new_block(&types(&places));
        self.b.jump(first, &passed);
        for (place, value) in places.iter().zip(self.b.block_params(first).iter()) {
            self.define(place.kind, value);
        }
        let known = self.scope.len();
        self.arm(first, join, |w| {
            body(w);
            w.observe_scope(known, 80, 10);
            w.arguments(&places)
        });
        self.handler = outer;

        self.arm(handler, join, |w| {
            variables.into_iter().for_each(|(variable, value)| w.b.set(variable, value));
            let (code, value) = w.catch(checksum);
            w.nested(40, &[Action::Collect, Action::Call, Action::Try, Action::Poll, Action::Yield]);
            w.observe_scope(known, 95, 95);
            w.observe_scope(0, 15, 15);
            if w.random.chance(25) && (w.index > 0 || w.handler.is_some()) {
                let (is_handled, keeps_trace) = (w.condition(), w.random.chance(70));
                w.leave_unless(is_handled, |w| {
                    w.publish_checksum();
                    if keeps_trace { w.b.rethrow(code, value) } else { w.b.throw(code, value) }
                });
            }
            w.arguments(&places)
        });
        self.b.switch_to(join);
        for (place, value) in places.iter().zip(self.b.block_params(join).iter()) {
            self.define(place.kind, value);
        }
    }

    /// Whether to let an exception come from here. One that leaves `@main` ends the test early.
    pub(super) fn may_throw(&mut self) -> bool {
        self.is_guest()
            && (self.handler.is_some() || self.plan.may_end_early || self.index > 0 && self.random.chance(50))
    }

    pub(super) fn throw_sometimes(&mut self) {
        if !self.may_throw() {
            return;
        }
        let goes_on = self.condition();
        self.leave_unless(goes_on, |w| {
            let (code, value) = (w.number(Type::Word), w.operand(Kind::Reference));
            if w.random.chance(70) {
                w.publish_checksum();
            }
            if w.random.chance(80) { w.b.throw(code, value) } else { w.b.rethrow(code, value) }
        });
    }
}
