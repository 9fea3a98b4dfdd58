//! Where operands come from, and how results reach the checksum.

use springtail_ir::{AccessFlags, Address, ConvertOp, Data, DataItem, Type, TypeSet, Value};

use super::{Known, Writer};
use crate::programs::plan::{Kind, Place};
use crate::random::{Random, mix};

/// The entries in each table of numbers.
const TABLE_LENGTH: usize = 12;

impl Writer<'_> {
    /// One of `allowed`, and one of the plan's favourites if that can be.
    pub(super) fn some_type(&mut self, allowed: TypeSet) -> Type {
        let allowed: Vec<_> = allowed.iter().filter(|&ty| ty != Type::Ref).collect();
        let favoured: Vec<_> = self.plan.types.iter().copied().filter(|ty| allowed.contains(ty)).collect();
        self.random.pick(if favoured.is_empty() { &allowed } else { &favoured })
    }

    pub(super) fn some_kind(&mut self) -> Kind {
        let number = Kind::Number(self.some_type(TypeSet::NUMBER));
        let others = [Kind::Object, Kind::Reference, Kind::Pointer, Kind::Stack, Kind::Link];
        let other = self.random.pick(&others[..if self.is_guest() { 5 } else { 3 }]);
        if self.random.chance(if self.is_guest() { 35 } else { 20 })
            && self.scope.iter().any(|known| known.kind == other)
        {
            other
        } else {
            number
        }
    }

    /// Lets later steps use `value`.
    pub(super) fn define(&mut self, kind: Kind, value: Value) {
        self.scope.push(Known { value, id: self.random.bits(), kind, is_param: false });
    }

    pub(super) fn define_number(&mut self, value: Value) {
        self.define(Kind::Number(self.ty(value)), value);
    }

    pub(super) fn ty(&self, value: Value) -> Type {
        self.b.ty(value).expect("it is a value")
    }

    /// One of the values in scope for which `fits` holds.
    pub(super) fn choose(&mut self, fits: impl Fn(&Known) -> bool) -> Option<Known> {
        let (seed, wants_latest) = (self.random.bits(), self.random.chance(35));
        let mut candidates = self.scope.iter().filter(|known| fits(known));
        let known = *if wants_latest {
            candidates.next_back()
        } else {
            candidates.min_by_key(|known| mix(seed, known.id))
        }?;
        self.used.insert(known.value);
        Some(known)
    }

    /// A value of this kind: most often one in scope, else a new one.
    pub(super) fn operand(&mut self, kind: Kind) -> Value {
        self.apart(|w| {
            let wants_new = w.random.chance(if kind == Kind::Object || kind.is_on_stack() { 4 } else { 22 });
            let fits =
                |known: &Known| known.kind == kind || (known.kind, kind) == (Kind::Object, Kind::Reference);
            match w.choose(|known| !wants_new && fits(known)) {
                Some(known) => known.value,
                None => match kind {
                    Kind::Number(ty) if w.random.chance(55) => w.constant(ty),
                    _ => w.fresh(kind),
                },
            }
        })
    }

    pub(super) fn number(&mut self, ty: Type) -> Value {
        self.operand(Kind::Number(ty))
    }

    /// A second operand, which is a constant more often than a first one, and sometimes the first again.
    pub(super) fn partner(&mut self, first: Value) -> Value {
        let ty = self.ty(first);
        self.apart(|w| match w.random.below(20) {
            0 => first,
            1..=5 => w.constant(ty),
            _ => w.number(ty),
        })
    }

    pub(super) fn constant(&mut self, ty: Type) -> Value {
        let bits = self.random.number(ty);
        let value = self.b.constant(ty, bits);
        self.exact.insert(value);
        value
    }

    pub(super) fn integer(&mut self, ty: Type, number: i64) -> Value {
        self.b.constant(ty, number as u64)
    }

    /// A new value. A number is one that the compiler cannot know.
    pub(super) fn fresh(&mut self, kind: Kind) -> Value {
        let ty = match kind {
            Kind::Number(ty) => ty,
            Kind::Object => return self.new_object(),
            Kind::Reference => return self.immediate(),
            Kind::Pointer => return self.global_pointer(),
            Kind::Stack => return self.plain_slot(false),
            Kind::Link => return self.new_link(),
        };
        let mut random = Random(mix(self.plan.seed, ty as u64));
        let table = self.datum(&format!("{ty}s"), || {
            let entry = |_| random.number(ty).to_le_bytes();
            Data::writable([DataItem::Bytes((0..TABLE_LENGTH).flat_map(entry).collect())])
        });
        let marks = [
            AccessFlags::READONLY,
            AccessFlags::SPECULATABLE,
            AccessFlags::READONLY | AccessFlags::SPECULATABLE,
        ];
        let flags = if self.random.chance(25) { self.random.pick(&marks) } else { AccessFlags::NONE };
        let value = self
            .b
            .load(ty, Address::new(table).offset(8 * self.random.below(TABLE_LENGTH) as i32).flags(flags));
        self.exact.insert(value);
        value
    }

    /// Values for parameters or results. They are often the parameters in scope in another order, so that
    /// the moves form cycles.
    pub(super) fn arguments(&mut self, places: &[Place]) -> Vec<Value> {
        let (seed, shuffles) = (self.random.bits(), self.random.chance(40));
        let mut taken = Vec::new();
        for place in places {
            let value = self.with_seed(mix(seed, place.id), |w| {
                let fits = |known: &Known| {
                    known.is_param && known.kind == place.kind && !taken.contains(&known.value)
                };
                let param = w.choose(|known| shuffles && fits(known));
                param.map_or_else(|| w.operand(place.kind), |known| known.value)
            });
            taken.push(value);
        }
        taken
    }

    /// The number itself, but with one chosen NaN for any that was computed.
    pub(super) fn settled(&mut self, value: Value) -> Value {
        let ty = self.ty(value);
        if !ty.is_float() || self.exact.contains(&value) {
            return value;
        }
        let nan = self.b.constant(ty, if ty == Type::F32 { 0x7fc0_0000 } else { 0x7ff8 << 48 });
        let is_number = self.b.eq(value, value);
        let settled = self.b.select(is_number, value, nan);
        self.exact.insert(settled);
        settled
    }

    /// Defines many values at once, and uses them all after something else has happened.
    pub(super) fn pressure(&mut self) {
        let first = self.scope.len();
        let most = self.random.pick(&[8, 16, 40]);
        for _ in 0..self.random.between(most / 2, most) {
            let kind = self.some_kind();
            let value = self.apart(|w| w.fresh(kind));
            self.define(kind, value);
        }
        let held = self.scope[first..].to_vec();
        self.interfere();
        if !self.plan.is_plain {
            self.store();
        }
        held.into_iter().rev().for_each(|known| self.observe(known));
    }

    pub(super) fn get_variable(&mut self) {
        let seed = self.random.bits();
        if let Some(&(place, variable)) = self.variables.iter().min_by_key(|entry| mix(seed, entry.0.id)) {
            let value = self.b.get(variable);
            self.define(place.kind, value);
        }
    }

    pub(super) fn set_variable(&mut self) {
        let seed = self.random.bits();
        let Some(&(place, variable)) = self.variables.iter().min_by_key(|entry| mix(seed, entry.0.id)) else {
            return;
        };
        let mut value = self.operand(place.kind);
        if matches!(place.kind, Kind::Number(_)) && self.random.chance(50) {
            let old = self.b.get(variable);
            value = self.operate(old, value);
        }
        self.b.set(variable, value);
    }

    pub(super) fn observe_any(&mut self) {
        if let Some(known) = self.choose(|_| true) {
            self.observe(known);
        }
    }

    /// Observes a share of the values in scope from `first` on: one for those that nothing has used, and
    /// another for the rest.
    pub(super) fn observe_scope(&mut self, first: usize, unused_percent: u64, used_percent: u64) {
        let seed = self.random.bits();
        for index in first..self.scope.len() {
            let known = self.scope[index];
            let percent = if self.used.contains(&known.value) { used_percent } else { unused_percent };
            if mix(seed, known.id) % 100 < percent {
                self.observe(known);
            }
        }
    }

    /// Folds a value into the function's checksum.
    pub(super) fn observe(&mut self, known: Known) {
        let mut focus = self.plan.focus.iter().enumerate();
        if !self.function.has_checksum || focus.any(|(bit, &wanted)| (known.id >> bit & 1 == 1) != wanted) {
            return;
        }
        self.cost += self.rounds;
        self.used.insert(known.value);
        let number = match known.kind {
            Kind::Number(_) => self.settled(known.value),
            Kind::Object => self.object_id(known.value),
            Kind::Reference => self.reference_id(known.value),
            Kind::Pointer | Kind::Stack => self.b.load(Type::I32, known.value),
            Kind::Link => {
                let bytes = self.linked_bytes(known.value);
                self.b.load(Type::I32, bytes)
            }
        };
        let bits = match self.ty(number) {
            Type::F32 => self.b.convert(ConvertOp::Bitcast, Type::I32, number),
            Type::F64 => self.b.convert(ConvertOp::Bitcast, Type::I64, number),
            Type::Word => self.b.convert(ConvertOp::Zext, Type::I64, number),
            // This shows whether rubbish lies above it in its register.
            Type::I32 if (known.id >> 32).is_multiple_of(3) => {
                self.b.convert(ConvertOp::Zext, Type::I64, number)
            }
            _ => number,
        };
        let halves = if self.ty(bits) == Type::I64 {
            let count = self.b.i64(32);
            let high = self.b.ushr(bits, count);
            [bits, high].map(|half| self.b.convert(ConvertOp::Wrap, Type::I32, half)).to_vec()
        } else {
            vec![bits]
        };
        for half in halves {
            let old = self.b.get(self.checksum);
            let new = self.fold(old, half);
            self.b.set(self.checksum, new);
        }
    }

    /// The factor is odd, so a difference in either operand alone always shows.
    fn fold(&mut self, sum: Value, bits: Value) -> Value {
        let factor = self.b.i32(0x0100_0193);
        let scaled = self.b.mul(sum, factor);
        self.b.add(scaled, bits)
    }

    /// Folds the function's checksum into `@sum`, and gives that.
    pub(super) fn publish_checksum(&mut self) -> Option<Value> {
        if !self.function.has_checksum {
            return None;
        }
        let address = self.datum("sum", || Data::zeroed(4));
        let (old, own) = (self.b.load(Type::I32, address), self.b.get(self.checksum));
        let new = self.fold(old, own);
        self.b.store(address, new);
        Some(new)
    }
}
