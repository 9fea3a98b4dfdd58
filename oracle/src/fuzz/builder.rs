//! Calls the builder as a fuzzer's bytes say: mostly as it should be called, and now and then with anything at all.

use springtail_ir::{
    AccessFlags, Address, AtomicOp, BinaryOp, Block, CallConv, Condition, ContextWord, ConvertOp, Data,
    DataId, FuncId, FunctionBuilder, Linkage, Module, Narrow, Offset, OverflowOp, Scale, SigId, Signature,
    Slot, SlotData, SourcePos, Symbol, TrapCode, Type, TypeSet, UnaryOp, Value, Variable,
};
use springtail_testkit::random::Random;

use super::input::Input;

const TYPES: [Type; 7] = [Type::I32, Type::I64, Type::Word, Type::F32, Type::F64, Type::Ref, Type::StackPtr];
/// One operand, block or id in so many is chosen with no care.
const WILD: usize = 256;

/// The module that `input` stands for, unless a call refuses it.
pub fn build(input: &mut Input) -> Option<Module> {
    let mut module = Module::new();
    module.set_counted_polls(input.once_in(4));
    module.set_pinned_words(input.below(5) as u8).ok()?;
    if input.once_in(4) {
        module.use_bundled_policy().ok()?;
    }
    let datum = module.declare_data("datum", Linkage::Local).ok()?;
    module.define_data(datum, Data::zeroed(256)).ok()?;
    let local = module.declare_thread_local("local", Linkage::Local).ok()?;
    module.define_data(local, Data::zeroed(8)).ok()?;
    let data = [datum, local, module.declare_guard("guard", Linkage::Local).ok()?];

    let mut functions = Vec::new();
    for index in 0..=input.below(3) {
        let conv = input.pick(&[CallConv::Tail, CallConv::Guest, CallConv::C, CallConv::Stdcall]);
        let most_results = if matches!(conv, CallConv::Tail | CallConv::Guest) { 4 } else { 1 };
        let mut signature = Signature::new(conv, &types(input, conv, 12), &types(input, conv, most_results));
        (signature.nogc, signature.preserve_all) = (input.once_in(16), input.once_in(16));
        (signature.noreturn, signature.blocking) = (input.once_in(32), input.once_in(64));
        functions.push(module.declare_function(&format!("f{index}"), Linkage::Export, signature).ok()?);
    }
    for &id in &functions {
        let signature = module.function_signature(id).clone();
        let b = module.build_function(id).ok()?;
        let (entry, functions) = (b.current_block(), &functions[..]);
        let values = b.block_params(entry).iter().map(|value| (entry, value)).collect();
        let (blocks, variables) = (vec![entry], Vec::new());
        Caller { b, input, signature, functions, data, values, blocks, variables }.body()?;
    }
    Some(module)
}

/// Up to `most` types that suit a convention.
fn types(input: &mut Input, conv: CallConv, most: usize) -> Vec<Type> {
    (0..input.below(most + 1)).map(|_| ty(input, conv)).collect()
}

fn ty(input: &mut Input, conv: CallConv) -> Type {
    let count = if !input.once_in(8) { 5 } else { 6 + usize::from(conv == CallConv::Guest) };
    input.pick(&TYPES[..count])
}

struct Caller<'a, 'i> {
    b: FunctionBuilder<'a>,
    input: &'a mut Input<'i>,
    signature: Signature,
    functions: &'a [FuncId],
    /// A datum, a thread-local one and a guard.
    data: [DataId; 3],
    values: Vec<(Block, Value)>,
    blocks: Vec<Block>,
    variables: Vec<(Variable, Type)>,
}

impl Caller<'_, '_> {
    /// Fills each block in turn.
    fn body(mut self) -> Option<()> {
        let mut next = 0;
        while let Some(&block) = self.blocks.get(next) {
            self.b.switch_to(block);
            for _ in 0..self.input.below(24) {
                match self.input.below(16) {
                    0..=7 => self.compute(),
                    8..=10 => self.use_variable(),
                    11 | 12 => self.use_memory(),
                    13 => self.call(false),
                    14 => self.use_runtime(),
                    _ => self.describe(),
                }
            }
            self.leave();
            next += 1;
        }
        self.b.finish().ok()
    }

    fn define(&mut self, value: Value) {
        self.values.push((self.b.current_block(), value));
    }

    fn ty(&mut self) -> Type {
        ty(self.input, self.signature.conv)
    }

    fn type_in(&mut self, set: TypeSet) -> Type {
        self.input.pick(&set.iter().collect::<Vec<_>>())
    }

    /// An index that may belong to nothing.
    fn wild(&mut self) -> Option<usize> {
        self.input.once_in(WILD).then(|| self.input.below(256) as i8 as usize)
    }

    fn number(&mut self) -> i32 {
        Random(self.input.bits(1)).number(Type::I32) as i32
    }

    fn offset(&mut self) -> Offset {
        match self.input.once_in(8) {
            true => Offset { words: self.number(), bytes: self.number() },
            false => Offset::bytes(8 * self.input.below(8) as i32),
        }
    }

    fn value(&mut self, ty: Type) -> Value {
        if let Some(index) = self.wild() {
            return Value::new(index);
        }
        let (here, is_bold) = ([self.blocks[0], self.b.current_block()], self.input.once_in(32));
        let fits = |&&(block, value): &&(Block, Value)| {
            (is_bold || here.contains(&block)) && self.b.ty(value) == Some(ty)
        };
        match self.values.iter().rev().filter(fits).nth(self.input.below(5)) {
            Some(&(_, value)) => value,
            None if ty == Type::StackPtr => self.slot_address(),
            None if ty == Type::Ref => self.b.constant(ty, 0),
            None => self.b.constant(ty, Random(self.input.bits(1)).number(ty)),
        }
    }

    fn pair(&mut self, set: TypeSet) -> (Value, Value) {
        let ty = self.type_in(set);
        (self.value(ty), self.value(ty))
    }

    fn arguments(&mut self, types: &[Type]) -> Vec<Value> {
        let mut values: Vec<_> = types.iter().map(|&ty| self.value(ty)).collect();
        if let Some(count) = self.wild() {
            values.resize(count % 8, self.value(Type::I32));
        }
        values
    }

    fn compute(&mut self) {
        let value = match self.input.below(8) {
            0 => {
                let op = self.input.pick(UnaryOp::ALL);
                let (x, _) = self.pair(op.types());
                self.b.unary(op, x)
            }
            1 => {
                let op = self.input.pick(OverflowOp::ALL);
                let (x, y) = self.pair(op.types());
                let (result, flag) = self.b.overflow(op, x, y);
                self.define(flag);
                result
            }
            2 => {
                let condition = self.input.pick(Condition::ALL);
                let (x, y) = self.pair(condition.types());
                self.b.compare(condition, x, y)
            }
            3 => {
                let (from, to) = (self.ty(), self.ty());
                let ops = ConvertOp::ALL.iter().cycle().skip(self.input.below(16)).take(ConvertOp::ALL.len());
                let Some(&op) = ops.into_iter().find(|op| op.accepts(from, to)) else { return };
                let x = self.value(from);
                self.b.convert(op, to, x)
            }
            4 => {
                let (condition, ty) = (self.value(Type::I32), self.ty());
                let (x, y) = (self.value(ty), self.value(ty));
                self.b.select(condition, x, y)
            }
            _ => {
                let op = self.input.pick(BinaryOp::ALL);
                let (x, y) = self.pair(op.types());
                self.b.binary(op, x, y)
            }
        };
        self.define(value);
    }

    fn use_variable(&mut self) {
        let index = self.input.below(6);
        let Some(&(variable, ty)) = self.variables.get(index) else {
            let ty = self.ty();
            return self.variables.push((self.b.variable(ty), ty));
        };
        let variable = self.wild().map_or(variable, Variable::new);
        if self.input.once_in(2) {
            let value = self.b.get(variable);
            self.define(value);
        } else {
            let value = self.value(ty);
            self.b.set(variable, value);
        }
    }

    fn slot_address(&mut self) -> Value {
        let data = match self.input.below(16) {
            13 => SlotData::new(Offset::words(4)).refs([self.input.below(5) as u32]),
            14 => SlotData::new(Offset::words(4)).stackptrs([self.input.below(5) as u32]),
            15 => SlotData::new(self.offset()).align(self.input.below(33) as u32),
            _ => SlotData::new(64),
        };
        let slot = self.wild().map_or(self.b.slot(data), Slot::new);
        self.b.slot_address(slot)
    }

    fn base(&mut self) -> Value {
        match self.input.below(12) {
            7 => self.b.thread_address(self.data[1]),
            8 => self.slot_address(),
            9 => self.value(Type::Ref),
            10 | 11 => self.value(Type::Word),
            _ => {
                let symbol = self.wild().map_or(self.data[0].into(), Symbol::new);
                self.b.address(symbol)
            }
        }
    }

    fn address(&mut self, base: Value) -> Address {
        let mut address = Address::new(base).offset(self.offset());
        if self.input.once_in(6) {
            let scale = self.input.pick(&[Scale::One, Scale::Two, Scale::Four, Scale::Eight, Scale::Word]);
            address = address.index(self.value(Type::Word), scale);
        }
        match self.input.below(16) {
            13 => address.narrow(self.input.pick(Narrow::ALL)),
            14 => address.flags(self.input.pick(AccessFlags::NAMED).0),
            15 => address.alias(self.input.below(4) as u8),
            _ => address,
        }
    }

    fn use_memory(&mut self) {
        let (base, ty, action) = (self.base(), self.ty(), self.input.below(16));
        let (address, value) = (self.address(base), self.value(ty));
        let result = match action {
            0..=4 => self.b.load(ty, address),
            5..=9 => return self.b.store(address, value),
            10 | 11 => {
                let (other, byte) = (self.base(), self.value(Type::I32));
                let [to, from, length] = [(); 3].map(|()| self.value(Type::Word));
                return match action {
                    10 => self.b.copy((base, to), (other, from), length),
                    _ => self.b.fill((base, to), byte, length),
                };
            }
            _ => {
                let (offset, (x, y)) = (self.offset(), self.pair(TypeSet::INT_OR_REF));
                match action {
                    12 => self.b.atomic_load(ty, base, offset),
                    13 => return self.b.atomic_store(base, offset, x),
                    14 => self.b.atomic_rmw(self.input.pick(AtomicOp::ALL), base, offset, x),
                    _ => self.b.atomic_cas(base, offset, x, y),
                }
            }
        };
        self.define(result);
    }

    fn call(&mut self, is_tail: bool) {
        let callee = self.input.pick(self.functions);
        let params = self.b.module().function_signature(callee).params.clone();
        let args = self.arguments(&params);
        let (_, signature) = self.b.module().as_function(callee.into()).expect("it is a function");
        let indirect = self.input.once_in(6).then(|| self.wild().map_or(signature, SigId::new));
        let results = match (indirect.map(|signature| (signature, self.value(Type::Word))), is_tail) {
            (None, false) => self.b.call(callee, &args),
            (Some((signature, address)), false) => self.b.call_indirect(signature, address, &args),
            (None, true) => return self.b.tail_call(callee, &args),
            (Some((signature, address)), true) => {
                return self.b.tail_call_indirect(signature, address, &args);
            }
        };
        results.iter().for_each(|result| self.define(result));
    }

    /// Does what only `guest` code, or code with a policy, may do.
    fn use_runtime(&mut self) {
        let is_guest = self.signature.conv == CallConv::Guest;
        let [has_policy, is_bold] = [self.b.module().policy().is_some(), self.input.once_in(32)];
        let action = self.input.below(10);
        if !(is_bold || if action < 5 { is_guest } else { has_policy }) {
            return;
        }
        let context = (!is_guest).then(|| self.value(Type::Word));
        let [object, other] = [(); 2].map(|()| self.value(Type::Ref));
        let [x, y] = [(); 2].map(|()| self.value(Type::Word));
        let word = self.input.pick(&[ContextWord::User, ContextWord::Pinned])(self.input.below(5) as u8);
        let result = match action {
            0 => return self.b.poll(),
            1 => return self.b.context_store(word, x),
            2 => self.b.context_load(word),
            3 => {
                let base = self.value(Type::StackPtr);
                self.b.stack_add(base, x)
            }
            4 => {
                let (current, handler) = (self.b.current_block(), self.b.handler_block());
                self.add_block(handler);
                if self.input.once_in(4) {
                    self.b.set_traced(handler);
                }
                let covered = if self.input.once_in(2) { self.block() } else { current };
                return self.b.set_handler(covered, handler);
            }
            5 => {
                let (layout, payload) = (self.b.word(1), self.offset());
                let payload =
                    if self.input.once_in(4) { y } else { self.b.size(Offset { words: 2, ..payload }) };
                self.b.alloc(context, layout, payload, &[object, x])
            }
            6 => {
                let address = self.address(object);
                return self.b.store_ref(context, address, other);
            }
            7 => {
                let address = self.address(object);
                self.b.load_ref(context, address)
            }
            8 => return self.b.copy_refs(context, (object, x), (other, y), x),
            _ => self.b.tag_bits(object, self.input.below(9) as u8),
        };
        self.define(result);
    }

    /// Makes a call that adds no computation.
    fn describe(&mut self) {
        let name = self.input.pick(&["x", "x", "0", "b1", "", "a b", "\"", "\n", "é", "entry"]);
        let (block, value) = (self.block(), self.value(Type::I32));
        match self.input.below(32) {
            0..=5 => self.b.name_value(value, name),
            6..=11 => self.b.name_block(block, name),
            12..=17 => self.b.set_cold(block),
            18..=23 => {
                let (line, column) = (self.number() as u32, self.number() as u32);
                let file = self.b.module().file(name);
                self.b.set_position(Some(SourcePos { file, line, column }));
            }
            24..=26 => self.b.set_noinline(),
            27 => self.b.set_nopoll(),
            28 => self.b.fence(),
            29 => {
                let record = self.b.exit_frame();
                self.define(record);
            }
            30 => self.b.switch_to(block),
            _ => {
                let param = self.b.block_param(block, self.input.below(3));
                self.define(param);
            }
        }
    }

    fn add_block(&mut self, block: Block) {
        self.blocks.push(block);
        self.values.extend(self.b.block_params(block).iter().map(|param| (block, param)));
    }

    /// A block other than the entry, which may be new.
    fn block(&mut self) -> Block {
        if let Some(index) = self.wild() {
            return Block::new(index);
        }
        if let Some(&known) = self.blocks[1..].iter().rev().nth(self.input.below(8)) {
            return known;
        }
        let block = self.b.block(&types(self.input, self.signature.conv, 3));
        self.add_block(block);
        block
    }

    fn edge(&mut self) -> (Block, Vec<Value>) {
        let block = self.block();
        let types: Vec<_> = self.b.block_params(block).iter().filter_map(|param| self.b.ty(param)).collect();
        (block, self.arguments(&types))
    }

    fn leave(&mut self) {
        match self.input.below(20) {
            4..=6 => {
                let (target, args) = self.edge();
                self.b.jump(target, &args);
            }
            action @ 7..=14 => {
                let (condition, first, second) = (self.value(Type::I32), self.edge(), self.edge());
                match action {
                    7 => self.b.guard(self.data[2], first.0, &first.1, second.0, &second.1),
                    _ => self.b.branch(condition, first.0, &first.1, second.0, &second.1),
                }
            }
            15 | 16 => {
                let ((operand, _), default) = (self.pair(TypeSet::INT), self.edge());
                let (first, step) =
                    (i64::from(self.number()), self.input.pick(&[1, 1, 3, 1 << 20, 1 << 40, 0]));
                let edges: Vec<_> = (0..self.input.below(8)).map(|_| self.edge()).collect();
                let cases = (0..).zip(&edges).map(|(at, edge)| (first + at * step, (edge.0, &edge.1[..])));
                self.b.switch(operand, (default.0, &default.1), cases);
            }
            17 => self.call(true),
            18 => self.b.trap(TrapCode::User(self.input.bits(2) as u16)),
            19 if self.signature.conv == CallConv::Guest => {
                let (code, value) = (self.value(Type::Word), self.value(Type::Ref));
                if self.input.once_in(2) { self.b.rethrow(code, value) } else { self.b.throw(code, value) }
            }
            _ => {
                let results = self.arguments(&self.signature.results.clone());
                self.b.ret(&results);
            }
        }
    }
}
