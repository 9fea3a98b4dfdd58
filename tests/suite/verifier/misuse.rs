//! Random misuse of the builder gives an error or a function that compiles, and never a panic.

use springtail::ir::{
    AccessFlags, Address, AtomicOp, BinaryOp, Block, CallConv, Condition, ConvertOp, FileId, FuncId,
    FunctionBuilder, Linkage, Module, Narrow, Offset, OverflowOp, Scale, SigId, Signature, Slot, SlotData,
    SourcePos, Symbol, TrapCode, Type, UnaryOp, Value, Variable, text,
};
use springtail::{Options, Target};
use springtail_testkit::random::Random;

/// Most values are `word`s, which most operations take, so that many functions come close to being valid.
struct Vandal<'m> {
    b: FunctionBuilder<'m>,
    random: Random,
    /// How often, in a hundred, a choice is wild.
    wildness: usize,
    values: Vec<Value>,
    functions: [FuncId; 3],
    blocks: usize,
}

impl Vandal<'_> {
    fn is_wild(&mut self) -> bool {
        self.random.chance(self.wildness)
    }

    /// An index below `count`, or a wild one.
    fn index(&mut self, count: usize) -> usize {
        if self.is_wild() {
            self.random.pick(&[0, count, count + 9, u32::MAX as usize, 1 << 31])
        } else {
            self.random.below(count)
        }
    }

    fn ty(&mut self) -> Type {
        if self.is_wild() { self.random.pick(Type::ALL) } else { Type::Word }
    }

    fn value(&mut self) -> Value {
        if self.is_wild() { Value::new(self.index(30)) } else { self.random.pick(&self.values) }
    }

    fn list(&mut self) -> Vec<Value> {
        (0..if self.is_wild() { self.random.below(4) } else { 1 }).map(|_| self.value()).collect()
    }

    fn block(&mut self) -> Block {
        Block::new(self.index(self.blocks - 1).wrapping_add(usize::from(!self.is_wild())))
    }

    fn offset(&mut self) -> Offset {
        let mut part = || if self.is_wild() { self.random.number(Type::I32) as i32 } else { 8 };
        Offset { words: part(), bytes: part() }
    }

    fn address(&mut self) -> Address {
        let mut address = Address::new(self.value()).offset(self.offset());
        if self.random.chance(40) {
            address = address.index(self.value(), self.random.pick(&[Scale::One, Scale::Eight, Scale::Word]));
        }
        if self.random.chance(30) {
            address =
                address.narrow(self.random.pick(Narrow::ALL)).flags(self.random.pick(AccessFlags::NAMED).0);
        }
        address
    }

    fn instruction(&mut self) {
        let (x, y, z, ty, list) = (self.value(), self.value(), self.value(), self.ty(), self.list());
        let (address, offset, index) = (self.address(), self.offset(), self.index(2));
        let (block, is_wild, callee) = (self.block(), self.is_wild(), self.functions[self.index(2).min(2)]);
        let Vandal { b, random, .. } = self;
        let mut value = x;
        match random.below(24) {
            0 => value = b.unary(random.pick(UnaryOp::ALL), x),
            1 => value = b.binary(random.pick(BinaryOp::ALL), x, y),
            2 => value = b.overflow(random.pick(OverflowOp::ALL), x, y).0,
            3 if is_wild => value = b.convert(random.pick(ConvertOp::ALL), ty, x),
            4 => {
                let condition = b.compare(random.pick(Condition::ALL), x, y);
                value = b.select(condition, y, z);
            }
            5 => value = b.load(ty, address),
            6 => b.store(address, x),
            7 => b.copy((x, y), (y, z), x),
            8 if is_wild => b.fill((x, y), z, x),
            9 => value = b.atomic_rmw(random.pick(AtomicOp::ALL), x, offset, y),
            10 => value = b.atomic_cas(x, offset, y, z),
            11 => value = b.call(callee, &list).get(0).unwrap_or(x),
            12 => value = b.call_indirect(SigId::new(index), x, &list).get(0).unwrap_or(x),
            13 => value = b.constant(ty, random.number(ty)),
            14 => value = b.address(Symbol::new(index)),
            15 => value = b.slot_address(Slot::new(index)),
            16 => _ = b.slot(SlotData::new(offset).align(1 << (index % 8)).refs([index as u32])),
            17 | 18 => value = b.get(Variable::new(index)),
            19 | 20 => b.set(Variable::new(index), x),
            21 => b.set_position(Some(SourcePos {
                file: FileId::new(index / 2),
                line: index as u32,
                column: 0,
            })),
            22 if is_wild => b.switch_to(block),
            22 => b.name_value(x, random.pick(&["", "x", "0", "a b"])),
            _ => b.name_block(block, random.pick(&["", "b1", "\""])),
        }
        self.values.push(value);
    }

    fn terminator(&mut self) {
        let (x, first, second) = (self.value(), (self.block(), self.list()), (self.block(), self.list()));
        let (index, is_wild) = (self.index(1), self.is_wild());
        match self.random.below(7) {
            0 => self.b.ret(&first.1),
            1 => self.b.tail_call(self.functions[index.min(2)], &first.1),
            2 => self.b.tail_call_indirect(SigId::new(index), x, &first.1),
            3 => self.b.jump(first.0, &first.1),
            4 => {
                let condition = if is_wild { x } else { self.b.eq(x, x) };
                self.b.branch(condition, first.0, &first.1, second.0, &second.1);
            }
            5 => {
                let case = |index| {
                    (
                        if is_wild { self.random.number(Type::I64) as i64 } else { index },
                        (second.0, &second.1[..]),
                    )
                };
                self.b.switch(x, (first.0, &first.1), (0..6).map(case).collect::<Vec<_>>());
            }
            _ => self.b.trap(TrapCode::User(7)),
        }
    }
}

fn vandalised(seed: u64) -> Option<Module> {
    let unary = |conv| Signature::new(conv, &[Type::Word], &[Type::Word]);
    let (mut module, mut other, mut random) = (Module::new(), Module::new(), Random(seed));
    let own = module.declare_function("f", Linkage::Local, unary(CallConv::Tail)).unwrap();
    let import = module.declare_function("g", Linkage::Import, unary(CallConv::C).variadic()).unwrap();
    let foreign =
        ["a", "b", "c"].map(|name| other.declare_function(name, Linkage::Local, unary(CallConv::C)).unwrap());
    module.file("a.ml");

    let b = module.build_function(own).unwrap();
    let (values, wildness, blocks) = (vec![b.param(0)], random.pick(&[0, 1, 3, 30]), random.between(2, 5));
    let mut vandal = Vandal { b, random, wildness, values, functions: [own, import, foreign[2]], blocks };
    for _ in 0..2 {
        let ty = vandal.ty();
        vandal.b.variable(ty);
        vandal.b.slot(SlotData::new(16));
    }
    (1..blocks).for_each(|_| _ = vandal.b.block(&[Type::Word]));
    for block in (0..blocks).map(Block::new) {
        vandal.b.switch_to(block);
        vandal.values.truncate(vandal.random.pick(&[1, 1, 1, 9]));
        vandal.values.push(vandal.b.block_param(block, 0));
        (0..vandal.random.below(6)).for_each(|_| vandal.instruction());
        if !vandal.is_wild() {
            vandal.terminator();
        }
    }
    vandal.b.finish().ok().map(|()| module)
}

#[test]
fn random_misuse_never_panics() {
    let (mut unfinished, mut refused, mut accepted) = (0, 0, 0);
    for seed in 0..1500 {
        let Some(module) = vandalised(seed) else {
            unfinished += 1;
            continue;
        };
        let source = text::print(&module);
        if module.verify().is_err() {
            refused += 1;
            continue;
        }
        accepted += 1;
        for target in Target::all() {
            let compile = std::panic::AssertUnwindSafe(|| {
                springtail::write_object(&module, &target, Options::default())
            });
            // It may pass a limit, such as the size of a frame.
            assert!(std::panic::catch_unwind(compile).is_ok(), "seed {seed}, for {target}:\n{source}");
        }
    }
    assert!(unfinished.min(refused).min(accepted) > 150, "{unfinished}, {refused}, {accepted}");
}
