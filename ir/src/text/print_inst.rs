//! Prints instructions, with just the types that the parser cannot infer.
//!
//! The verifier quotes instructions in its errors, so this trusts only what every [`Function`] guarantees.
//! Whatever is missing shows as `?`.

use super::mnemonic::{self, SCALES, conversion_results, conversion_sources, only};
use super::names::Renames;
use super::{number, quote};
use crate::{
    Access, AccessFlags, Block, CType, Callee, ContextWord, Edge, Function, HeapOp, Inst, Module, Offset, Op,
    Scale, Signature, Symbol, TrapCode, Type, Value,
};

/// The instruction `value` on one line, without its position. The function need not be verified.
///
/// An extra result shows the instruction that gives it, and a parameter shows as `%name: type`. Unlike
/// [`print`](super::print), this does not tell apart the values that share a name, so it takes no pass
/// over the function.
pub fn print_inst(module: &Module, function: &Function, value: Value) -> String {
    Printer { module, function, renames: Renames::default(), results: None }.inst(value)
}

pub(super) fn symbol(module: &Module, symbol: Symbol) -> String {
    if module.contains(symbol) { quote::name('@', module.name(symbol)) } else { "@?".into() }
}

pub(super) fn commas(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().collect::<Vec<_>>().join(", ")
}

/// A signature from its `(` on. Its parameters have any `names` that are given.
pub(super) fn signature(signature: &Signature, names: &[String]) -> String {
    let types = signature.to_c_types();
    let destination = types.aggregate_result().map(|ty| format!("result {ty}"));
    let fixed = types.fixed + usize::from(destination.is_some());
    let mut params: Vec<String> =
        destination.into_iter().chain(types.params.iter().map(CType::to_string)).collect();
    params.iter_mut().zip(names).for_each(|(param, name)| *param = format!("{name}: {param}"));
    if signature.variadic {
        params.insert(fixed, "...".into());
    }
    let mut text = format!("({})", commas(params));
    match (&signature.results[..], &types.result) {
        ([], _) => {}
        ([_], Some(result)) => text += &format!(" -> {result}"),
        (results, _) => text += &format!(" -> {}", commas(results.iter().map(Type::to_string))),
    }
    for (_, name) in mnemonic::signature_marks(&mut signature.clone()).iter().filter(|mark| *mark.0) {
        text += &format!(" {name}");
    }
    text
}

pub(super) struct Printer<'a> {
    pub module: &'a Module,
    pub function: &'a Function,
    pub renames: Renames,
    /// The types that the function returns, if they are known.
    pub results: Option<&'a [Type]>,
}

impl Printer<'_> {
    fn get(&self, value: Value) -> Option<&Inst> {
        self.function.insts().get(value.index())
    }

    fn ty(&self, value: Value) -> Option<Type> {
        self.get(value)?.ty
    }

    fn is_number(&self, value: Value) -> bool {
        self.get(value).is_some_and(|inst| matches!(inst.op, Op::Const(_)))
    }

    pub fn label(&self, block: Block) -> String {
        self.renames.block(self.function, block)
    }

    /// `%name: type`
    pub fn typed_name(&self, value: Value) -> String {
        format!("{}: {}", self.renames.value(self.function, value), self.ty(value).map_or("?", Type::name))
    }

    /// An operand in a place that gives a literal the type `context`.
    fn operand(&self, value: Value, context: Option<Type>) -> String {
        let Some(&Inst { op, ty: Some(ty), .. }) = self.get(value) else { return "?".into() };
        match op {
            Op::Const(bits) if context == Some(ty) => number::literal(ty, bits),
            Op::Const(bits) => format!("{}:{ty}", number::literal(ty, bits)),
            Op::Size(size) => number::size_in_words(size),
            Op::SymbolAddress(target) => symbol(self.module, target),
            Op::SlotAddress(slot) => format!("${}", slot.index()),
            Op::ExitFrame => "exitframe".into(),
            _ => self.renames.value(self.function, value),
        }
    }

    /// Operands for the parameters or results `types`, of which there may be fewer.
    fn operands(&self, values: &[Value], types: impl Iterator<Item = Option<Type>>) -> String {
        let types = types.chain(std::iter::repeat(None));
        commas(values.iter().zip(types).map(|(&value, ty)| self.operand(value, ty)))
    }

    fn address(&self, base: Value, index: Value, scale: Scale, offset: Offset) -> String {
        let part = |value: Value| {
            let text = self.operand(value, Some(Type::Word));
            let is_size = self.get(value).is_some_and(|inst| matches!(inst.op, Op::Size(_)));
            if is_size || text.starts_with('-') { format!("({text})") } else { text }
        };
        let mut text = format!("[{}", part(base));
        if index != Value::NONE {
            text += &format!(" + {}", part(index));
            // Without a scale, a number would read as an offset.
            for (_, size) in SCALES.iter().filter(|entry| entry.0 == scale) {
                if scale != Scale::One || self.is_number(index) {
                    text += &format!("*{}", number::size(*size));
                }
            }
        }
        text + &number::added(offset) + "]"
    }

    fn plain_address(&self, base: Value, offset: Offset) -> String {
        self.address(base, Value::NONE, Scale::One, offset)
    }

    /// The address of a copy or fill, whose offset is an operand.
    fn displaced(&self, base: Value, offset: Value) -> String {
        match self.get(offset).map(|inst| (inst.op, inst.ty)) {
            Some((Op::Const(bits), Some(Type::Word))) if i32::try_from(bits as i64).is_ok() => {
                self.plain_address(base, Offset::bytes(bits as i32))
            }
            Some((Op::Size(size), _)) if size.words != 0 => self.plain_address(base, size),
            _ => self.address(base, offset, Scale::One, Offset::ZERO),
        }
    }

    /// The address of a `store_ref` or `load_ref`.
    fn field(&self, [object, index, offset]: [Value; 3], scale: Scale) -> String {
        let op = |value| self.get(value).map(|inst| inst.op);
        let index = if (op(index), scale) == (Some(Op::Const(0)), Scale::One) { Value::NONE } else { index };
        match op(offset) {
            Some(Op::Size(offset)) => self.address(object, index, scale, offset),
            Some(Op::Const(bits)) => self.address(object, index, scale, Offset::bytes(bits as i32)),
            _ => "[?]".into(),
        }
    }

    fn target(&self, edge: Edge) -> String {
        let edge = self.function.edge(edge);
        let types = self.function.params(edge.to).iter().map(|param| self.ty(param));
        match self.function.list(edge.args) {
            [] => self.label(edge.to),
            args => format!("{}({})", self.label(edge.to), self.operands(args, types)),
        }
    }

    fn call(&self, callee: Callee, address: Value, args: &[Value]) -> String {
        let known = self.module.callee_signature(callee);
        let args = self.operands(args, known.iter().flat_map(|known| &known.params).copied().map(Some));
        if let Some(function) = callee.function() {
            return format!("{}({args})", symbol(self.module, function.into()));
        }
        let written =
            known.map_or("?".into(), |known| format!("{}{}", known.conv.name(), signature(known, &[])));
        format!("{}({args}) as {written}", self.operand(address, Some(Type::Word)))
    }

    pub fn inst(&self, mut value: Value) -> String {
        while self.get(value).is_some_and(|inst| inst.op == Op::Result) && value.index() > 0 {
            value = Value::new(value.index() - 1);
        }
        let Some(inst) = self.get(value) else { return "?".into() };
        if inst.op == Op::Param {
            return self.typed_name(value);
        }
        let results = self.function.results(value).iter().map(|result| {
            if result == value && self.needs_type(value, inst) {
                self.typed_name(result)
            } else {
                self.renames.value(self.function, result)
            }
        });
        let (results, arguments) = (commas(results), self.arguments(value, inst));
        let equals = if results.is_empty() { "" } else { " = " };
        let space = if arguments.is_empty() { "" } else { " " };
        format!("{results}{equals}{}{space}{arguments}", mnemonic::of(inst.op))
    }

    /// Whether the type of the first result must be written. It is left to an operand only if that comes
    /// earlier, since unreachable code can have cycles.
    fn needs_type(&self, value: Value, inst: &Inst) -> bool {
        let sources = match inst.op {
            Op::Unary(_) | Op::Binary(_) | Op::Overflow(_) => &inst.args[..2],
            Op::Select | Op::AtomicRmw(..) | Op::AtomicCas(_) => &inst.args[1..],
            Op::Convert(op) => return only(conversion_results(op, None)) != inst.ty,
            Op::Compare(_) | Op::TagBits(_) | Op::ThreadAddress(_) | Op::Call(..) => return false,
            Op::StackAdd | Op::ContextLoad(_) | Op::Heap(..) => return false,
            _ => &[],
        };
        !sources.iter().any(|&source| source < value && !self.is_number(source) && self.ty(source) == inst.ty)
    }

    fn arguments(&self, value: Value, inst: &Inst) -> String {
        let [x, y, z] = inst.args;
        let list = self.function.list(inst.op.list());
        let listed = |position: usize| list.get(position).copied().unwrap_or(Value::NONE);
        let same = |value| self.operand(value, inst.ty);
        let of = |value, ty| self.operand(value, Some(ty));
        let copied = || {
            commas([
                self.displaced(listed(0), listed(1)),
                self.displaced(listed(2), listed(3)),
                of(listed(4), Type::Word),
            ])
        };
        match inst.op {
            Op::Const(_) | Op::Size(_) | Op::SymbolAddress(_) | Op::SlotAddress(_) | Op::ExitFrame => {
                same(value)
            }
            Op::Param | Op::Result | Op::Fence | Op::Poll => String::new(),
            Op::StackAdd => commas([of(x, Type::StackPtr), of(y, Type::Word)]),
            Op::ContextLoad(ContextWord::User(number) | ContextWord::Pinned(number)) => number.to_string(),
            Op::ContextStore(ContextWord::User(number) | ContextWord::Pinned(number)) => {
                format!("{number}, {}", of(x, Type::Word))
            }
            Op::Throw { .. } => commas([of(x, Type::Word), of(y, Type::Ref)]),
            Op::ThreadAddress(target) => symbol(self.module, target),
            Op::Unary(_) => same(x),
            Op::Binary(_) | Op::Overflow(_) => commas([same(x), same(y)]),
            Op::Compare(_) => {
                let context = self.ty(y).filter(|_| !self.is_number(y));
                commas([self.operand(x, context), self.operand(y, self.ty(x))])
            }
            Op::Convert(op) => self.operand(x, inst.ty.and_then(|to| only(conversion_sources(op, to)))),
            Op::TagBits(mask) => format!("{}, {mask}", of(x, Type::Ref)),
            Op::Select => commas([of(x, Type::I32), same(y), same(z)]),
            Op::Load(access) => self.address(x, y, access.scale, access.offset) + &marks(access),
            Op::Store(access) => {
                commas([self.address(x, y, access.scale, access.offset), self.operand(z, None)])
                    + &marks(access)
            }
            Op::Copy(_) => copied(),
            Op::Heap(op, _) => {
                let operands = match op {
                    HeapOp::Alloc => self.operands(list, list.iter().map(|_| Some(Type::Word))),
                    HeapOp::Store(scale) => {
                        commas([self.field([0, 1, 2].map(listed), scale), of(listed(3), Type::Ref)])
                    }
                    HeapOp::Load(scale) => self.field([0, 1, 2].map(listed), scale),
                    HeapOp::Copy => copied(),
                };
                operands
                    + &x.present()
                        .map_or(String::new(), |context| format!(" with {}", of(context, Type::Word)))
            }
            Op::Fill(_) => commas([
                self.displaced(listed(0), listed(1)),
                of(listed(2), Type::I32),
                of(listed(3), Type::Word),
            ]),
            Op::AtomicLoad(offset) => self.plain_address(x, offset),
            Op::AtomicStore(offset) => commas([self.plain_address(x, offset), self.operand(y, None)]),
            Op::AtomicRmw(_, offset) => commas([self.plain_address(x, offset), same(y)]),
            Op::AtomicCas(offset) => commas([self.plain_address(x, offset), same(y), same(z)]),
            Op::Call(callee, _) | Op::TailCall(callee, _) => self.call(callee, x, list),
            Op::Jump(edge) => self.target(edge),
            Op::Branch(edges) => {
                format!("{}, {}", of(x, Type::I32), commas(edges.iter().map(|edge| self.target(edge))))
            }
            Op::Guard(guard, edges) => {
                format!(
                    "{}, {}",
                    symbol(self.module, guard),
                    commas(edges.iter().map(|edge| self.target(edge)))
                )
            }
            Op::Switch(table, edges) => {
                let target =
                    |position: u32| edges.get(position as usize).map_or("?".into(), |edge| self.target(edge));
                let cases = self
                    .function
                    .cases(table)
                    .iter()
                    .map(|case| format!("{}: {}", case.value, target(case.edge)));
                commas([self.operand(x, None), target(0)].into_iter().chain(cases))
            }
            Op::Return(_) => match self.results {
                Some(types) => self.operands(list, types.iter().copied().map(Some)),
                None => self.operands(list, list.iter().map(|&value| self.ty(value))),
            },
            Op::Trap(TrapCode::User(code)) => code.to_string(),
            Op::Trap(code) => TrapCode::BUILT_IN[code.number() as usize].1.into(),
        }
    }
}

fn marks(access: Access) -> String {
    let flags = AccessFlags::NAMED.iter().filter(|entry| access.flags.contains(entry.0));
    let alias = (access.alias != 0).then(|| format!(" alias {}", access.alias));
    flags.map(|entry| format!(" {}", entry.1)).chain(alias).collect()
}
