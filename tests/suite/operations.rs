//! Holds every operation against the interpreter, on every type, on boundary values and in each operand form.
//!
//! A compiler has separate paths for an operand in a register, in memory and in the instruction, and for a
//! flag that is a value, a branch or a choice. One function for each operation and type takes them all, and
//! writes each result to the next cell of a buffer.

use springtail::OptLevel;
use springtail_ir::{
    Address, AtomicOp, BinaryOp, CallConv, Condition, ConvertOp, FuncId, FunctionBuilder, Linkage, Module,
    Narrow, OverflowOp, Scalar, Scale, Signature, SlotData, Type, TypeSet, UnaryOp, Value, Variable,
    WordSize,
};

use crate::ir_files::{any_nan, compile};

fn width(ty: Type) -> u32 {
    8 * ty.bytes(WordSize::HOST)
}

/// The bits of the values where an operation, or an encoding of its operand, changes its behaviour.
fn boundaries(ty: Type) -> Vec<u64> {
    let floats =
        [0.0, -0.0, 0.5, -1.0, 2.5, -3.5, 1e-40, 5e-324, 1e300, f64::INFINITY, -f64::INFINITY, f64::NAN];
    let limits = [
        2147483647.5,
        -2147483648.0,
        -2147483649.0,
        4294967296.0,
        2f64.powi(63),
        -2f64.powi(63),
        2f64.powi(64),
    ];
    let floats = floats.into_iter().chain(limits);
    let small = [0, 1, -1, 2, 3, 8, 31, 32, 33, 127, 128, -128, -129, 255, 4095, 4096, -4096, 0xffff];
    let narrow = [0x7fff_ffff, -0x8000_0000, 0x1234_5678];
    let wide = [63, 64, 0x8000_0000, 0xffff_ffff, 1 << 32, i64::MAX, i64::MIN, -0x1234_5678_9abc_def1];
    match ty {
        Type::F32 => floats.map(|value| (value as f32).to_bits().into()).chain([0xff80_0001]).collect(),
        Type::F64 => floats.map(f64::to_bits).chain([0xfff0_0000_0000_0001]).collect(),
        _ => {
            let wide = wide.into_iter().filter(|_| width(ty) == 64);
            small.into_iter().chain(narrow).chain(wide).map(|value| value as u64).collect()
        }
    }
}

/// Where an operand comes from. X and Y each go through all the boundary values.
#[derive(Clone, Copy, Debug)]
enum Source {
    X,
    Y,
    /// Y, by a load that has just this use.
    Memory,
    /// The boundary value with this index.
    Constant(usize),
}

/// The pairs of operands to try: once, for each X, and for each X and Y.
fn plan(count: usize, is_unary: bool) -> [Vec<[Source; 2]>; 3] {
    use Source::{Constant, Memory, X, Y};
    let constants = (0..count).map(|index| [Constant(index), Constant(index * 7 % count)]).collect();
    if is_unary {
        return [constants, vec![[X, X], [Memory, X]], Vec::new()];
    }
    let mixed = (0..count).flat_map(|index| [[X, Constant(index)], [Constant(index), X]]);
    [constants, mixed.chain([[X, X]]).collect(), vec![[X, Y], [X, Memory], [Memory, X], [Y, X]]]
}

/// An operation on operands of one type.
struct Subject<'a> {
    name: String,
    ty: Type,
    is_unary: bool,
    /// Whether even the bits of a NaN must match.
    is_exact: bool,
    build: &'a dyn Fn(&mut FunctionBuilder, Value, Value) -> Vec<Value>,
}

/// Writes `body` for each `word` below `count`.
fn repeat(b: &mut FunctionBuilder, count: usize, body: impl FnOnce(&mut FunctionBuilder, Value)) {
    let (top, done) = (b.block(&[Type::Word]), b.block(&[]));
    let (zero, one, end, index) = (b.word(0), b.word(1), b.word(count as i64), b.block_param(top, 0));
    b.jump(top, &[zero]);
    b.switch_to(top);
    body(b, index);
    let next = b.add(index, one);
    let more = b.ne(next, end);
    b.branch(more, top, &[next], done, &[]);
    b.switch_to(done);
}

impl Subject<'_> {
    /// `fn(values, results)`, and the types of the results of one try.
    fn module(&self, values: &[u64], plan: &[Vec<[Source; 2]>; 3]) -> (Module, FuncId, Vec<Type>) {
        let mut module = Module::new();
        let signature = Signature::new(CallConv::C, &[Type::Word, Type::Word], &[]);
        let id = module.declare_function("sweep", Linkage::Local, signature).unwrap();
        let mut b = module.build_function(id).unwrap();
        let (table, cursor): (Value, Variable) = (b.param(0), b.variable(Type::Word));
        b.set(cursor, b.param(1));
        let cell = |index| Address::new(table).index(index, Scale::Eight);
        let mut types = Vec::new();
        let mut tries = |b: &mut FunctionBuilder, pairs: &[[Source; 2]], x, y, y_index| {
            let (start, mut offset) = (b.get(cursor), 0);
            for pair in pairs {
                let [first, second] = pair.map(|source| match source {
                    Source::X => x,
                    Source::Y => y,
                    Source::Memory => b.load(self.ty, cell(y_index)),
                    Source::Constant(index) => b.constant(self.ty, values[index]),
                });
                let results = (self.build)(b, first, second);
                types = results.iter().map(|&result| b.ty(result).unwrap()).collect();
                for (&result, &ty) in results.iter().zip(&types) {
                    // Extending shows any stray bits above an `i32`.
                    let result =
                        if ty == Type::I32 { b.convert(ConvertOp::Zext, Type::I64, result) } else { result };
                    b.store(Address::new(start).offset(offset), result);
                    offset += 8;
                }
            }
            let length = b.word(offset.into());
            let end = b.add(start, length);
            b.set(cursor, end);
        };
        tries(&mut b, &plan[0], Value::NONE, Value::NONE, Value::NONE);
        repeat(&mut b, values.len(), |b, x_index| {
            let x = b.load(self.ty, cell(x_index));
            tries(b, &plan[1], x, x, x_index);
            repeat(b, values.len(), |b, y_index| {
                let y = b.load(self.ty, cell(y_index));
                tries(b, &plan[2], x, y, y_index);
            });
        });
        b.ret(&[]);
        b.finish().unwrap();
        (module, id, types)
    }

    fn check(&self) {
        let values = boundaries(self.ty);
        let plan = plan(values.len(), self.is_unary);
        let (module, id, types) = self.module(&values, &plan);
        // Each try in the order that it runs: its operands, and the indices of X and Y.
        let mut tries: Vec<_> = plan[0].iter().map(|pair| (pair, 0, 0)).collect();
        for x in 0..values.len() {
            tries.extend(plan[1].iter().map(|pair| (pair, x, x)));
            tries.extend((0..values.len()).flat_map(|y| plan[2].iter().map(move |pair| (pair, x, y))));
        }
        let run = |call: &mut dyn FnMut(&[Scalar])| {
            let mut cells = vec![0x5a5a_5a5a_5a5a_5a5a_u64; tries.len() * types.len()];
            call(&[values.as_ptr(), cells.as_mut_ptr()].map(|pointer| Scalar::word(pointer as isize as i64)));
            cells
        };
        // SAFETY: the function reads the values, and writes one cell for each result of each try.
        let expected = run(&mut |args| drop(unsafe { springtail::interpret(&module, id, args) }.unwrap()));
        for level in [OptLevel::O0, OptLevel::O2] {
            let mut jit = compile(module.clone(), level, false);
            // SAFETY: as above.
            let found = run(&mut |args| drop(unsafe { jit.invoke(id, args) }.unwrap()));
            for cell in (0..found.len()).filter(|&cell| found[cell] != expected[cell]) {
                let ((pair, x, y), ty) = (tries[cell / types.len()], types[cell % types.len()]);
                let [found, expected] = [found[cell], expected[cell]];
                let are_nans =
                    ty.is_float() && any_nan(Scalar::new(ty, found)) == any_nan(Scalar::new(ty, expected));
                let operands = pair.map(|source| match source {
                    Source::X => format!("{}", Scalar::new(self.ty, values[x])),
                    Source::Y => format!("{}", Scalar::new(self.ty, values[y])),
                    Source::Memory => format!("loaded {}", Scalar::new(self.ty, values[y])),
                    Source::Constant(index) => format!("constant {}", Scalar::new(self.ty, values[index])),
                });
                let (name, result) = (&self.name, cell % types.len());
                assert!(
                    are_nans && !self.is_exact,
                    "{name} of {} {operands:?} at {level:?}: result {result} is {found:#x}, not {expected:#x}",
                    self.ty
                );
            }
        }
    }
}

fn unary(name: &str, ty: Type, is_exact: bool, build: impl Fn(&mut FunctionBuilder, Value) -> Value) {
    Subject { name: name.into(), ty, is_unary: true, is_exact, build: &|b, x, _| vec![build(b, x)] }.check();
}

fn binary(
    name: &str,
    ty: Type,
    is_exact: bool,
    build: impl Fn(&mut FunctionBuilder, Value, Value) -> Vec<Value>,
) {
    Subject { name: name.into(), ty, is_unary: false, is_exact, build: &build }.check();
}

/// The value of `then` where `condition` holds, and else `otherwise`, by a branch.
fn branch(
    b: &mut FunctionBuilder,
    condition: Value,
    otherwise: Value,
    then: impl FnOnce(&mut FunctionBuilder) -> Value,
) -> Value {
    let (taken, join) = (b.block(&[]), b.block(&[b.ty(otherwise).unwrap()]));
    b.branch(condition, taken, &[], join, &[otherwise]);
    b.switch_to(taken);
    let value = then(b);
    b.jump(join, &[value]);
    b.switch_to(join);
    b.block_param(join, 0)
}

fn branch_on(b: &mut FunctionBuilder, flag: Value) -> Value {
    let zero = b.i32(0);
    branch(b, flag, zero, |b| b.i32(1))
}

#[test]
fn unary_operations_and_conversions() {
    for &op in UnaryOp::ALL {
        let is_exact = matches!(op, UnaryOp::Neg | UnaryOp::Abs);
        op.types().iter().for_each(|ty| unary(op.name(), ty, is_exact, |b, x| b.unary(op, x)));
    }
    for (&op, from) in ConvertOp::ALL.iter().flat_map(|op| TypeSet::ANY.iter().map(move |from| (op, from))) {
        for to in TypeSet::ANY.iter().filter(|&to| op.accepts(from, to)) {
            unary(&format!("{} to {to}", op.name()), from, op == ConvertOp::Bitcast, |b, x| {
                b.convert(op, to, x)
            });
        }
    }
    for mask in [0, 1, 7, 0x80, 0xff] {
        unary(&format!("tagbits {mask}"), Type::Ref, true, |b, x| b.tag_bits(x, mask));
    }
}

#[test]
fn binary_operations() {
    for &op in BinaryOp::ALL.iter().filter(|op| !op.can_trap()) {
        for ty in op.types().iter() {
            binary(op.name(), ty, op == BinaryOp::Copysign, |b, x, y| vec![b.binary(op, x, y)]);
        }
    }
}

/// The operands that trap are left to `tests/ir/traps.sir`.
#[test]
fn divisions() {
    for (&op, ty) in BinaryOp::ALL.iter().flat_map(|op| op.types().iter().map(move |ty| (op, ty))) {
        if !op.can_trap() {
            continue;
        }
        binary(op.name(), ty, true, |b, x, y| {
            let [zero, minus_one, least] =
                [0, u64::MAX, u64::MAX << (width(ty) - 1)].map(|bits| b.constant(ty, bits));
            let mut is_safe = b.ne(y, zero);
            if op == BinaryOp::SDiv {
                let (is_other_dividend, is_other_divisor) = (b.ne(x, least), b.ne(y, minus_one));
                let fits = b.or(is_other_dividend, is_other_divisor);
                is_safe = b.and(is_safe, fits);
            }
            vec![branch(b, is_safe, zero, |b| b.binary(op, x, y))]
        });
    }
}

#[test]
fn overflow_flags() {
    for (&op, ty) in OverflowOp::ALL.iter().flat_map(|op| op.types().iter().map(move |ty| (op, ty))) {
        binary(op.name(), ty, true, |b, x, y| <[Value; 2]>::from(b.overflow(op, x, y)).into());
        binary(&format!("a branch on {}", op.name()), ty, true, |b, x, y| {
            let (result, flag) = b.overflow(op, x, y);
            vec![result, branch_on(b, flag)]
        });
    }
}

#[test]
fn comparisons() {
    let all = Condition::ALL.iter().flat_map(|op| op.types().iter().map(move |ty| (op, ty)));
    // A `stackptr` cannot be made from bits. `tests/ir/stackptrs.sir` compares those.
    for (&op, ty) in all.filter(|&(_, ty)| ty != Type::StackPtr) {
        binary(op.name(), ty, true, |b, x, y| vec![b.compare(op, x, y)]);
        binary(&format!("a branch on {}", op.name()), ty, true, |b, x, y| {
            let flag = b.compare(op, x, y);
            vec![branch_on(b, flag)]
        });
        binary(&format!("a select on {}", op.name()), ty, true, |b, x, y| {
            let flag = b.compare(op, x, y);
            vec![b.select(flag, x, y)]
        });
    }
    for ty in TypeSet::INT.iter() {
        binary("a branch on a test of bits", ty, true, |b, x, y| {
            let (bits, zero) = (b.and(x, y), b.constant(ty, 0));
            let flag = b.ne(bits, zero);
            vec![branch_on(b, flag)]
        });
    }
}

#[test]
fn accesses() {
    let cell = |b: &mut FunctionBuilder, held: Value| {
        let slot = b.slot(SlotData::new(8));
        let address = b.slot_address(slot);
        b.store(address, held);
        address
    };
    for (&narrow, ty) in Narrow::ALL.iter().flat_map(|narrow| TypeSet::INT.iter().map(move |ty| (narrow, ty)))
    {
        if narrow.accepts(ty) {
            unary(&format!("a store and load of {}", narrow.name()), ty, true, |b, x| {
                let zero = b.i64(0);
                let address = Address::new(cell(b, zero)).narrow(narrow);
                b.store(address, x);
                b.load(ty, address)
            });
        }
    }
    for (&op, ty) in AtomicOp::ALL.iter().flat_map(|op| op.types().iter().map(move |ty| (op, ty))) {
        binary(op.name(), ty, true, |b, x, y| {
            let address = cell(b, x);
            vec![b.atomic_rmw(op, address, 0, y), b.atomic_load(ty, address, 0)]
        });
    }
    for ty in TypeSet::INT_OR_REF.iter() {
        binary("atomic_cas", ty, true, |b, x, y| {
            let (address, new) = (cell(b, y), b.constant(ty, 0x55));
            b.atomic_store(address, 0, x);
            vec![b.atomic_cas(address, 0, y, new), b.load(ty, address)]
        });
    }
}
