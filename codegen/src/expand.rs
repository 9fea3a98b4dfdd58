//! Turns `alloc` and the barriered accesses into calls of the policy's functions, and plain accesses.
//!
//! Needs a verified function. Guarantees one with no [`Op::Heap`], and with no safepoint on any path that had
//! none there. The optimiser must then inline the calls.
//!
//! The allocations of a block form *runs*, with no safepoint and nothing that can throw inside one. The first of
//! a run reserves room for all. So the raw address of that room is dead by the next safepoint, and by then every
//! byte of it is an object. Until then those objects are *fresh*, and a store to one needs no barrier.

use springtail_ir::rewrite::{self, Rewriter};
use springtail_ir::{
    Access, AccessFlags, BinaryOp, Block, Callee, Error, Function, HeapOp, Inst, Module, Narrow, Op, Policy,
    Role, Run, Scale, Type, Value, WordSize,
};

/// The most words that stores clear, in place of a fill.
const MOST_CLEARED: u64 = 16;

/// The pass, with its memory from one function to the next.
#[derive(Debug, Default)]
pub struct Expander {
    scratch: rewrite::Scratch,
    operands: Vec<Value>,
}

/// The state of one expansion.
struct Expansion<'a> {
    module: &'a Module,
    policy: &'a Policy,
    word: WordSize,
    old: &'a Function,
    new: Rewriter<'a>,
    /// The new context of the operation at hand.
    context: Value,
    /// The address of the room that the run has reserved, how much of it is taken, and how much there is.
    room: (Value, u64, u64),
    /// The latest old instruction that is a safepoint or starts a block.
    fresh_from: Value,
    /// Whether another thread may have been shown a fresh object.
    may_be_shared: bool,
}

impl Expander {
    /// The function without the policy's operations, or `None` if it has none.
    pub fn run(
        &mut self,
        module: &Module,
        old: &Function,
        word: WordSize,
    ) -> Result<Option<Function>, Error> {
        let Some(policy) = module.policy() else { return Ok(None) };
        if !old.insts().iter().any(|inst| matches!(inst.op, Op::Heap(..))) {
            return Ok(None);
        }
        let (new, none) = (Rewriter::new(old, |_| None, &mut self.scratch), Value::NONE);
        let (context, room, fresh_from, may_be_shared) = (none, (none, 0, 0), none, false);
        let mut it = Expansion { module, policy, word, old, new, context, room, fresh_from, may_be_shared };
        while let Some(value) = it.new.next_inst() {
            let Inst { op, args: [context, ..], .. } = *old.inst(value);
            if !it.new.is_in_this_block(it.fresh_from) || it.is_safepoint(op) {
                (it.fresh_from, it.may_be_shared) = (value, false);
            }
            let Op::Heap(op, list) = op else {
                it.may_be_shared |= op.is_effect();
                it.new.copy();
                continue;
            };
            it.context = if context == Value::NONE { it.number(0) } else { it.new.operand(context) };
            self.operands.clear();
            self.operands.extend(old.list(list).iter().map(|&operand| it.new.operand(operand)));
            if let Some(result) = it.expand(value, op, old.list(list), &self.operands).present() {
                it.new.define(value, [result, Value::NONE]);
            }
        }
        it.new.finish().map(Some)
    }

    /// The instruction that `inst`, of the function that [`run`](Expander::run) last gave, comes from.
    pub fn origin(&self, inst: Value) -> Value {
        self.scratch.origin(inst)
    }
}

/// What is known of the old function.
impl Expansion<'_> {
    /// An `alloc` is left out: whether it is one depends on its run.
    fn is_safepoint(&self, op: Op) -> bool {
        match op {
            Op::Call(callee, _) => !self.module.callee_signature(callee).is_some_and(|callee| callee.nogc),
            _ => op == Op::Poll,
        }
    }

    fn known(&self, old: Value) -> Option<u64> {
        let bits = match self.old.inst(old).op {
            Op::Const(bits) => bits,
            Op::Size(size) => size.resolve(self.word) as u64,
            _ => return None,
        };
        Some(bits & u64::MAX >> (64 - 8 * self.word.bytes()))
    }

    /// The whole size of what `old` allocates, if that is an `alloc` which is sure to be in the nursery.
    fn fresh_size(&self, old: Value) -> Option<u64> {
        let Op::Heap(HeapOp::Alloc, list) = self.old.inst(old).op else { return None };
        self.policy.fresh_size(self.known(self.old.list(list)[1])?, self.word)
    }

    fn is_fresh(&self, object: Value) -> bool {
        object >= self.fresh_from && self.new.is_in_this_block(object) && self.fresh_size(object).is_some()
    }

    /// The bytes of the run that starts with the `alloc` `first`.
    fn run_size(&self, first: Value, block: Block) -> u64 {
        let (most, context) = (self.policy.fresh.resolve(self.word) as u64, self.old.inst(first).args[0]);
        let mut total = 0;
        for value in Run::<Value>::new(first.index()..self.old.body(block).range().end).iter() {
            let inst = self.old.inst(value);
            match (inst.op, self.fresh_size(value)) {
                (_, Some(size)) if total + size <= most && inst.args[0] == context => total += size,
                (Op::Load(access) | Op::Store(access), _) if access.flags.contains(AccessFlags::TRAPPING) => {
                    break;
                }
                (op @ Op::Call(..), _) if !self.is_safepoint(op) => {}
                (op, _) if op.can_throw() => break,
                _ => {}
            }
        }
        total
    }
}

/// The operations. `old` is the old list, and `new` has the new values for it.
impl Expansion<'_> {
    fn expand(&mut self, at: Value, op: HeapOp, old: &[Value], new: &[Value]) -> Value {
        let has = |role| self.policy.function(role).is_some();
        match op {
            HeapOp::Alloc => match self.fresh_size(at) {
                Some(size) => self.alloc_fresh(at, size, old, new),
                None => self.alloc_any(at, new),
            },
            HeapOp::Store(scale) if has(Role::Store) && !self.is_fresh(old[0]) => {
                let index = self.in_bytes(old[1], new[1], scale);
                self.may_be_shared = true;
                self.call(Role::Store, &[new[0], index, new[2], new[3]])[0]
            }
            HeapOp::Load(scale) if has(Role::Load) => {
                let index = self.in_bytes(old[1], new[1], scale);
                self.call(Role::Load, &[new[0], index, new[2]])[0]
            }
            HeapOp::Store(scale) | HeapOp::Load(scale) => {
                let offset = self.known(old[2]).expect("the offset is a constant") as i32;
                let (index, scale) =
                    if self.known(old[1]) == Some(0) { (Value::NONE, Scale::One) } else { (new[1], scale) };
                let mut access = Access { scale, ..Access::at(offset) };
                let Some(&value) = new.get(3) else {
                    return self.new.push(Inst::new(Op::Load(access), Some(Type::Ref), [new[0], index]));
                };
                if has(Role::Store) && self.may_be_shared {
                    access.flags = AccessFlags::RELEASE;
                }
                self.new.push(Inst::new(Op::Store(access), None, [new[0], index, value]));
                Value::NONE
            }
            HeapOp::Copy => {
                if has(Role::Copy) && (has(Role::Load) || self.may_be_shared || !self.is_fresh(old[0])) {
                    self.may_be_shared = true;
                    self.call(Role::Copy, new);
                } else {
                    let list = self.new.draft().list(new);
                    self.new.push(Inst::new(Op::Copy(list), None, []));
                }
                Value::NONE
            }
        }
    }

    fn alloc_fresh(&mut self, at: Value, size: u64, old: &[Value], new: &[Value]) -> Value {
        if self.room.1 == self.room.2 {
            let total = self.run_size(at, self.new.old_block().expect("it is in a block"));
            let bytes = self.number(total);
            self.room = (self.call(Role::Reserve, &[bytes])[0], 0, total);
            (self.fresh_from, self.may_be_shared) = (at, false);
        }
        let (room, start, _) = self.room;
        self.room.1 += size;
        let (first, payload) = (start + self.header(), self.known(old[1]).expect("it is fresh"));
        let end = self.store_fields(room, first, &new[2..]);
        self.clear(room, end, first + payload);
        let address = self.plus(room, start);
        self.call(Role::Make, &[address, new[0], new[1]])[0]
    }

    /// An object whose size is large or unknown.
    fn alloc_any(&mut self, at: Value, new: &[Value]) -> Value {
        (self.fresh_from, self.may_be_shared) = (at, false);
        let (layout, payload, fields) = (new[0], new[1], &new[2..]);
        if self.policy.function(Role::Allocate).is_none() {
            let align = self.policy.align.resolve(self.word) as u64;
            let (padded, mask) = (self.plus(payload, self.header() + align - 1), self.number(!(align - 1)));
            let bytes = self.binary(BinaryOp::And, padded, mask);
            let (address, header) = (self.call(Role::Reserve, &[bytes])[0], self.number(self.header()));
            self.fill(address, header, payload);
            self.store_fields(address, self.header(), fields);
            return self.call(Role::Make, &[address, layout, payload])[0];
        }
        let ([object, start], mut offset) = (self.call(Role::Allocate, &new[..2]), 0);
        for &field in fields {
            let ty = self.new.draft().ty(field).expect("a field has a type");
            if ty == Type::Ref && self.policy.function(Role::Store).is_some() {
                let offset = self.number(offset);
                self.call(Role::Store, &[object, start, offset, field]);
            } else {
                self.new.push(Inst::new(Op::Store(Access::at(offset as i32)), None, [object, start, field]));
            }
            offset += u64::from(ty.bytes(self.word));
        }
        object
    }

    /// Gives the offset after the last.
    fn store_fields(&mut self, base: Value, mut offset: u64, fields: &[Value]) -> u64 {
        for &field in fields {
            self.store(base, offset, None, field);
            offset += u64::from(self.new.draft().ty(field).expect("a field has a type").bytes(self.word));
        }
        offset
    }

    fn clear(&mut self, base: Value, mut offset: u64, end: u64) {
        let word = u64::from(self.word.bytes());
        if end > offset + MOST_CLEARED * word {
            let (offset, length) = (self.number(offset), self.number(end - offset));
            return self.fill(base, offset, length);
        }
        while offset < end {
            let (size, zero) = (1 << (end - offset).min(word).ilog2(), self.number(0));
            self.store(base, offset, Narrow::unsigned(size as u32).filter(|_| size < word), zero);
            offset += size;
        }
    }
}

/// Single instructions.
impl Expansion<'_> {
    fn header(&self) -> u64 {
        self.policy.header.resolve(self.word) as u64
    }

    fn number(&mut self, bits: u64) -> Value {
        self.new.constant(Op::Const(bits), Type::Word)
    }

    fn binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Value {
        self.new.push(Inst::new(Op::Binary(op), Some(Type::Word), [x, y]))
    }

    fn plus(&mut self, x: Value, number: u64) -> Value {
        let y = self.number(number);
        if number == 0 { x } else { self.binary(BinaryOp::Add, x, y) }
    }

    fn in_bytes(&mut self, old: Value, index: Value, scale: Scale) -> Value {
        match (self.known(old), scale.shift(self.word)) {
            (Some(number), shift) => self.number(number << shift),
            (None, 0) => index,
            (None, shift) => {
                let shift = self.number(shift.into());
                self.binary(BinaryOp::Shl, index, shift)
            }
        }
    }

    fn store(&mut self, base: Value, offset: u64, narrow: Option<Narrow>, value: Value) {
        let access = Access { narrow, ..Access::at(offset as i32) };
        self.new.push(Inst::new(Op::Store(access), None, [base, Value::NONE, value]));
    }

    fn fill(&mut self, base: Value, offset: Value, length: Value) {
        let zero = self.new.constant(Op::Const(0), Type::I32);
        let list = self.new.draft().list(&[base, offset, zero, length]);
        self.new.push(Inst::new(Op::Fill(list), None, []));
    }

    /// Calls the function that has `role` with the context and `args`. Results that it lacks are `NONE`.
    fn call(&mut self, role: Role, args: &[Value]) -> [Value; 2] {
        let mut all = [self.context; 6];
        all[1..=args.len()].copy_from_slice(args);
        let callee = Callee::direct(self.policy.function(role).expect("the role is filled"));
        let call = Inst::new(Op::Call(callee, self.new.draft().list(&all[..=args.len()])), None, []);
        let results = self.new.push_with_results(call, role.results());
        [0, 1].map(|position| results.get(position).unwrap_or(Value::NONE))
    }
}
