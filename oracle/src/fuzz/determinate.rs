//! Makes a program with one right answer out of any verified module.
//!
//! Verified code may still use a wild address, or look at the bits of a computed NaN. So only the functions that
//! plainly cannot are run: those that compute with numbers, call each other, and use fixed places in plain data.

use std::collections::HashSet;

use springtail_ir::{
    Access, AccessFlags, Address, BinaryOp, CallConv, Condition, ConvertOp, Data, DataItem, FuncId, Function,
    FunctionBuilder, Inst, Linkage, Module, Op, Signature, Symbol, SymbolKind, Type, TypeSet, UnaryOp, Value,
    WordSize,
};
use springtail_testkit::random::Random;

/// The names that mean something in a generated program.
const RESERVED: [&str; 5] = ["main", "sum", "memory", "throw_after", "arguments"];
const MOST_CALLED: usize = 12;
const ARGUMENTS_OF_EACH_TYPE: usize = 8;

/// The module with a `@main` that calls its determinate functions, if it has any, and gives a digest of the results.
pub fn program(module: &Module) -> Option<Module> {
    let functions = determinate_functions(module);
    if functions.is_empty() {
        return None;
    }
    let mut program = module.clone();
    for name in RESERVED {
        if let Some(symbol) = program.lookup(name) {
            program.rename(symbol, &format!("old {name}")).ok()?;
        }
    }
    let types: Vec<_> = TypeSet::NUMBER.iter().collect();
    let mut random = Random(module.functions().map(|(_, body)| body.insts().len() as u64).sum());
    let numbers = types.iter().flat_map(|&ty| [ty; ARGUMENTS_OF_EACH_TYPE]).map(|ty| random.number(ty));
    let table = program.declare_data("arguments", Linkage::Local).expect("the name is free");
    let bytes = DataItem::Bytes(numbers.flat_map(u64::to_le_bytes).collect());
    program.define_data(table, Data::writable([bytes])).expect("it is new");

    let signature = Signature::new(CallConv::C, &[], &[Type::I32]);
    let main = program.declare_function("main", Linkage::Export, signature).expect("the name is free");
    let mut b = program.build_function(main).expect("it is new");
    let (table, mut digest) = (b.address(table), b.i32(0));
    for &callee in functions.iter().take(MOST_CALLED) {
        let argument = |&ty| {
            let row = types.iter().position(|&other| other == ty).expect("it is a number");
            let index = row * ARGUMENTS_OF_EACH_TYPE + random.below(ARGUMENTS_OF_EACH_TYPE);
            b.load(ty, Address::new(table).offset(8 * index as i32))
        };
        let args: Vec<_> = module.function_signature(callee).params.iter().map(argument).collect();
        digest = b.call(callee, &args).iter().fold(digest, |digest, result| fold(&mut b, digest, result));
    }
    b.ret(&[digest]);
    b.finish().expect("the calls fit their signatures");
    Some(program)
}

/// Mixes a number into an `i32`. All NaNs count as one.
fn fold(b: &mut FunctionBuilder, digest: Value, number: Value) -> Value {
    let wide = match b.ty(number) {
        Some(Type::F32 | Type::F64) => {
            let is_single = b.ty(number) == Some(Type::F32);
            let double = if is_single { b.convert(ConvertOp::Promote, Type::F64, number) } else { number };
            let (is_number, other) = (b.eq(double, double), b.f64(0.123));
            let settled = b.select(is_number, double, other);
            b.convert(ConvertOp::Bitcast, Type::I64, settled)
        }
        Some(Type::I64) => number,
        _ => b.convert(ConvertOp::Zext, Type::I64, number),
    };
    let (count, factor) = (b.i64(32), b.i32(0x0100_0193));
    [wide, b.ushr(wide, count)].into_iter().fold(digest, |digest, half| {
        let (scaled, half) = (b.mul(digest, factor), b.convert(ConvertOp::Wrap, Type::I32, half));
        b.add(scaled, half)
    })
}

fn determinate_functions(module: &Module) -> Vec<FuncId> {
    let assumed_constant = module.functions().flat_map(|(_, body)| {
        body.insts().iter().filter_map(|inst| match inst.op {
            Op::Guard(flag, _) => Some(flag),
            Op::Load(access) if access.flags.contains(AccessFlags::READONLY) => symbol_in(body, inst.args[0]),
            _ => None,
        })
    });
    let judge = Judge { module, assumed_constant: assumed_constant.collect() };
    let mut functions: Vec<_> = module.functions().filter(|&(id, body)| judge.accepts(id, body)).collect();
    loop {
        let ids: Vec<_> = functions.iter().map(|&(id, _)| id).collect();
        let leaves = |inst: &Inst| match inst.op {
            Op::Call(callee, _) | Op::TailCall(callee, _) => {
                !callee.function().is_some_and(|id| ids.contains(&id))
            }
            _ => false,
        };
        functions.retain(|(_, body)| !body.insts().iter().any(leaves));
        if functions.len() == ids.len() {
            return ids;
        }
    }
}

fn symbol_in(body: &Function, value: Value) -> Option<Symbol> {
    match body.inst(value.present()?).op {
        Op::SymbolAddress(symbol) => Some(symbol),
        _ => None,
    }
}

struct Judge<'a> {
    module: &'a Module,
    /// The data that some guard or `readonly` load relies on.
    assumed_constant: HashSet<Symbol>,
}

impl Judge<'_> {
    /// Whether a function is determinate, if all that it calls are.
    fn accepts(&self, id: FuncId, body: &Function) -> bool {
        let signature = self.module.function_signature(id);
        let is_number = |ty: &Type| !matches!(ty, Type::Ref | Type::StackPtr);
        let is_plain = signature.conv != CallConv::Guest
            && !signature.noreturn
            && signature.c_types().is_none()
            && signature.params.iter().chain(&signature.results).all(is_number)
            && !self.module.is_policy_function(id);
        let exact = exact_values(body);
        let is_exact = |value: Value| exact[value.index()];
        let accepts = |inst: &Inst| {
            let is_access = matches!(inst.op, Op::Load(_) | Op::Store(_));
            let on_edges = inst.op.edges().iter().flat_map(|edge| body.list(body.edge(edge).args));
            let mut operands =
                inst.args[usize::from(is_access)..].iter().chain(body.list(inst.op.list())).chain(on_edges);
            let is_known = match inst.op {
                Op::Load(access) => self.is_inside(body, inst, access, inst.ty),
                Op::Store(access) => {
                    self.is_inside(body, inst, access, body.ty(inst.args[2])) && is_exact(inst.args[2])
                }
                Op::Convert(ConvertOp::Bitcast) => is_exact(inst.args[0]),
                Op::Binary(BinaryOp::Copysign) => is_exact(inst.args[1]),
                Op::Guard(flag, _) => self.plain_data(flag).is_some(),
                Op::Const(_) | Op::Size(_) | Op::SymbolAddress(_) | Op::Param | Op::Result | Op::Fence => {
                    true
                }
                Op::Unary(_) | Op::Binary(_) | Op::Overflow(_) | Op::Compare(_) | Op::Convert(_) => true,
                Op::Select | Op::Call(..) | Op::TailCall(..) | Op::Return(_) | Op::Trap(_) => true,
                Op::Jump(_) | Op::Branch(_) | Op::Switch(..) => true,
                _ => false,
            };
            is_known
                && inst.ty.iter().all(is_number)
                && operands.all(|&value| symbol_in(body, value).is_none())
        };
        is_plain && body.insts().iter().all(accepts)
    }

    /// The contents of a datum that holds no address.
    fn plain_data(&self, symbol: Symbol) -> Option<&Data> {
        let declaration = self.module.declaration(symbol);
        let SymbolKind::Data(id) = declaration.kind else { return None };
        let has_address = |data: &Data| data.items.iter().any(|item| matches!(item, DataItem::Address(..)));
        self.module.data(id).filter(|data| !has_address(data) && !declaration.is_thread_local)
    }

    /// Whether a load or store of a `ty` is at a fixed, aligned place in a datum that allows it.
    fn is_inside(&self, body: &Function, inst: &Inst, access: Access, ty: Option<Type>) -> bool {
        let Some((symbol, ty)) = symbol_in(body, inst.args[0]).zip(ty) else { return false };
        let Some(data) = self.plain_data(symbol) else { return false };
        let size = access.narrow.map_or(ty.bytes(WordSize::HOST), |narrow| narrow.bytes());
        let fits = |start: u64| {
            start + u64::from(size) <= data.size(WordSize::HOST) && start.is_multiple_of(size.into())
        };
        let may_store = data.writable && !self.assumed_constant.contains(&symbol);
        inst.args[1] == Value::NONE
            && access.alias == 0
            && u64::try_from(access.offset.resolve(WordSize::HOST)).is_ok_and(fits)
            && (may_store || matches!(inst.op, Op::Load(_)))
    }
}

/// For each value, whether all its bits are certain. Those of a computed NaN are not.
fn exact_values(body: &Function) -> Vec<bool> {
    let mut exact = vec![false; body.insts().len()];
    for (index, &Inst { op, ty, args: [x, y, z] }) in body.insts().iter().enumerate() {
        let is_exact = |value: Value| body.is_constant(value) || exact[value.index()];
        exact[index] = match op {
            _ if !ty.is_some_and(Type::is_float) => true,
            Op::Const(_) | Op::Load(_) | Op::Convert(ConvertOp::Bitcast) => true,
            Op::Unary(UnaryOp::Neg | UnaryOp::Abs) => is_exact(x),
            Op::Binary(BinaryOp::Copysign) => is_exact(x) && is_exact(y),
            Op::Select => {
                let is_number = Inst::new(Op::Compare(Condition::Eq), Some(Type::I32), [y, y]);
                is_exact(z) && (is_exact(y) || *body.inst(x) == is_number)
            }
            _ => false,
        };
    }
    exact
}
