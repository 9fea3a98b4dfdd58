//! Calls and tail calls: to the program's own functions and to C, direct and indirect.

use springtail_ir::{
    CallConv, ConvertOp, Data, DataItem, FuncId, Linkage, Offset, SigId, Signature, TrapCode, Type, Value,
};

use super::{Writer, types};
use crate::programs::plan::{FunctionPlan, Kind};
use crate::programs::{IMPORTS, Import};
use crate::random::mix;

/// A function makes no more calls once it may take this many steps.
pub(super) const BUDGET: usize = 5000;
/// How many calls in a whole run may go backwards in the list of functions.
const RECURSIONS: i32 = 10;
const TEXT_SIZE: i32 = 512;

impl Writer<'_> {
    /// One of the functions that this one may call and for which `fits` holds, most often a later one.
    fn choose_callee(&mut self, fits: impl Fn(usize) -> bool) -> Option<usize> {
        let (seed, may_recur, functions) = (self.random.bits(), self.random.chance(25), &self.plan.functions);
        let candidates = (1..functions.len())
            .filter(|&index| fits(index) && (functions[index].nogc || !self.function.nogc))
            .filter(|&index| functions[index].conv != CallConv::Guest || self.is_guest());
        candidates.min_by_key(|&index| (index <= self.index && !may_recur, mix(seed, functions[index].seed)))
    }

    pub(super) fn call_any(&mut self) {
        let (callees, cost, rounds) = (self.callees, self.cost, self.rounds);
        if let Some(index) = self.choose_callee(|index| cost + callees[index].cost * rounds < BUDGET) {
            self.call_from_here(|w| w.call(index));
        }
    }

    /// An exception that leaves `@main` would end the test early, so there a call gets a handler.
    fn call_from_here(&mut self, call: impl FnOnce(&mut Self)) {
        let is_exposed =
            self.is_guest() && self.index == 0 && self.handler.is_none() && !self.plan.may_end_early;
        if is_exposed && self.random.chance(90) { self.attempt(call) } else { call(self) }
    }

    pub(super) fn call_to(&mut self, seed: u64) {
        // Shrinking may have removed the callee.
        let Some(index) = self.plan.functions.iter().position(|function| function.seed == seed) else {
            return;
        };
        let call =
            |w: &mut Self| if w.plan.functions[index].is_entry { w.start(index) } else { w.call(index) };
        self.call_from_here(call);
    }

    fn call(&mut self, index: usize) {
        let (params, results) = (&self.plan.functions[index].params, self.plan.results(index));
        self.cost += self.callees[index].cost * self.rounds;
        let call = |w: &mut Self| {
            let mut args = w.arguments(params);
            if w.is_guest() && w.plan.functions[index].nogc {
                for (arg, _) in args.iter_mut().zip(params).filter(|(_, place)| place.kind == Kind::Pointer) {
                    *arg = w.any_pointer();
                }
            }
            w.call_somehow(w.callees[index].id, &args)
        };
        let values = if index > self.index {
            call(self)
        } else {
            let has_fuel = self.use_global_fuel();
            self.either(has_fuel, &types(results), call, |w| w.arguments(results))
        };
        let seed = self.random.bits();
        for (place, value) in results.iter().zip(values) {
            self.with_seed(mix(seed, place.id), |w| w.define(place.kind, value));
        }
    }

    fn use_global_fuel(&mut self) -> Value {
        let address =
            self.datum("fuel", || Data::writable([DataItem::Bytes(RECURSIONS.to_le_bytes().into())]));
        let (fuel, one, zero) = (self.b.load(Type::I32, address), self.b.i32(1), self.b.i32(0));
        let rest = self.b.sub(fuel, one);
        self.b.store(address, rest);
        self.b.sgt(fuel, zero)
    }

    pub(super) fn call_somehow(&mut self, callee: FuncId, args: &[Value]) -> Vec<Value> {
        match self.indirection(callee) {
            Some((signature, address)) => self.b.call_indirect(signature, address, args).to_vec(),
            None => self.b.call(callee, args).to_vec(),
        }
    }

    /// Sometimes, the signature and address for an indirect call to `callee`.
    fn indirection(&mut self, callee: FuncId) -> Option<(SigId, Value)> {
        self.apart(|w| {
            let address = match w.random.below(12) {
                _ if w.plan.is_plain => return None,
                0 => w.b.address(callee),
                1 | 2 => {
                    let name = format!("to_{}", w.b.module().name(callee));
                    let cell =
                        w.datum(&name, || Data::read_only([DataItem::Address(callee.into(), Offset::ZERO)]));
                    w.b.load(Type::Word, cell)
                }
                3 => {
                    let (address, zero) = (w.b.address(callee), w.hidden_zero());
                    let zero = w.b.convert(ConvertOp::Zext, Type::Word, zero);
                    w.b.add(address, zero)
                }
                _ => return None,
            };
            Some((w.b.module().as_function(callee.into())?.1, address))
        })
    }

    /// An `i32` zero that the compiler cannot know.
    fn hidden_zero(&mut self) -> Value {
        let address = self.datum("zero", || Data::zeroed(4));
        self.b.load(Type::I32, address)
    }

    /// Ends the block with a tail call, or with a return if there is nothing to call.
    pub(super) fn tail_call(&mut self) {
        let (plan, own) = (self.plan, self.function);
        let sort =
            |function: &FunctionPlan| (function.conv, (!function.is_entry).then_some(function.result_list));
        let may_leave = own.conv != CallConv::C && self.index > 0;
        let fits = |other| may_leave && sort(own) == sort(other) && self.can_pass_on(&other.params);
        let fits: Vec<_> = plan.functions.iter().map(fits).collect();
        let Some(index) = self.choose_callee(|index| fits[index]) else { return self.ret() };
        if index <= self.index {
            let has_fuel = self.use_global_fuel();
            self.leave_unless(has_fuel, Self::ret);
        }
        self.cost += self.callees[index].cost;
        self.observe_at_exit();
        let (callee, params) = (self.callees[index].id, &plan.functions[index].params);
        let mut args = self.arguments(params);
        for (arg, place) in args.iter_mut().zip(params) {
            match place.kind {
                Kind::Pointer => *arg = self.global_pointer(),
                Kind::Stack | Kind::Link => *arg = self.outer_stackptr(place.kind),
                _ => {}
            }
        }
        self.publish_checksum();
        match self.indirection(callee) {
            Some((signature, address)) => self.b.tail_call_indirect(signature, address, &args),
            None => self.b.tail_call(callee, &args),
        }
    }

    pub(super) fn import(&mut self, name: &str) -> FuncId {
        let signature = match Import::named(name) {
            Some(import) => import.signature(),
            None => Signature::new(CallConv::C, &[Type::Word; 3], &[Type::I32]).variadic().nogc(),
        };
        self.b.module().declare_function(name, Linkage::Import, signature).expect("it is always declared so")
    }

    pub(super) fn new_object(&mut self) -> Value {
        if self.has_bundled_heap() {
            return self.apart(Self::bundled_object);
        }
        let callee = self.import("new_object");
        self.b.call(callee, &[]).to_vec()[0]
    }

    /// Has C log the bytes at a pointer.
    pub(super) fn digest(&mut self, pointer: Value, length: Value) {
        let callee = self.import("digest");
        self.b.call(callee, &[pointer, length]);
    }

    pub(super) fn call_import(&mut self, wants_collection: bool) {
        let collects = wants_collection && !self.function.nogc;
        let is_plain =
            |import: &&Import| !["digest", "stop", "note_masked", "throw_after"].contains(&import.name);
        let fits = |import: &&Import| self.is_guest() || !import.signature().blocking;
        let may_run =
            |import: &&Import| !self.has_bundled_heap() || import.signature().results != [Type::Ref];
        let candidates: Vec<_> = IMPORTS.iter().filter(is_plain).filter(fits).filter(may_run).collect();
        let import = self.one_of(&candidates, |import| import.signature().nogc != collects);
        self.call_named(import.name);
    }

    fn call_named(&mut self, name: &str) {
        let callee = self.import(name);
        let signature = self.b.module().function_signature(callee).clone();
        let mut args = Vec::new();
        if !signature.nogc {
            args.push(if self.is_guest() { self.b.word(0) } else { self.b.exit_frame() });
        }
        for &ty in &signature.params[args.len()..] {
            args.push(self.operand(if ty == Type::Ref { Kind::Reference } else { Kind::Number(ty) }));
        }
        for value in self.call_somehow(callee, &args) {
            let ty = self.ty(value);
            self.define(if ty == Type::Ref { Kind::Object } else { Kind::Number(ty) }, value);
        }
    }

    /// Prints some numbers with the C library's `snprintf`, and logs the text.
    pub(super) fn call_variadic(&mut self) {
        let (mut format, mut name, mut args) = (String::new(), String::from("format"), Vec::new());
        let (most, floats) = (self.random.pick(&[2, 6, 18]), self.random.pick(&[0, 40, 85]));
        for _ in 0..self.random.between(0, most) {
            let integer = self.random.pick(&[(Type::I32, "%x,"), (Type::I64, "%llx,"), (Type::Word, "%zx,")]);
            let (ty, directive) = if self.random.chance(floats) { (Type::F64, "%.17e,") } else { integer };
            format += directive;
            name = format!("{name}_{ty}");
            let number = self.number(ty);
            args.push(self.settled(number));
        }
        format.push('\0');
        let format = self.datum(&name, || Data::read_only([DataItem::Bytes(format.into())]).align(1));
        let text = self.datum("text", || Data::zeroed(TEXT_SIZE));
        args.splice(0..0, [text, self.b.word(TEXT_SIZE.into()), format]);
        let callee = self.import("snprintf");
        let length = self.call_somehow(callee, &args)[0];
        let length = self.b.convert(ConvertOp::Zext, Type::Word, length);
        self.digest(text, length);
    }

    /// A way out by a trap or by a call that does not return. In most programs it is never taken.
    pub(super) fn early_end(&mut self) {
        let is_real = self.random.chance(40) && (self.plan.may_end_early || self.may_throw());
        let goes_on = self.apart(|w| {
            if is_real {
                return w.condition();
            }
            let (hidden, zero) = (w.hidden_zero(), w.b.i32(0));
            w.b.eq(hidden, zero)
        });
        self.leave_unless(goes_on, |w| {
            if w.random.chance(50) {
                w.publish_checksum();
            }
            if w.random.chance(40) && (w.plan.may_end_early || !is_real) {
                w.call_named("stop");
            }
            let (built_in, user) =
                (w.random.pick(TrapCode::BUILT_IN).0, TrapCode::User(w.random.bits() as u16));
            w.b.trap(w.random.pick(&[built_in, user]));
        });
    }
}
