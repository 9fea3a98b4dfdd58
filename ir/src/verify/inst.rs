//! The rules for each instruction.
//!
//! Every operand is read through [`Checker::operand`], which checks that it is there and that its
//! definition comes first. So one pass over the instructions checks both types and dominance.

use std::fmt::Display;

use super::dominance::Dominance;
use super::guest::advice;
use super::{check_offset, refuse};
use crate::{
    Access, AccessFlags, Block, CallConv, Callee, Edge, Error, Function, Inst, List, Module, Op, Run, Scale,
    Signature, Type, TypeSet, Value,
};

pub(super) type Checked<T = ()> = Result<T, Error>;

/// A function, and the place in it that is being checked.
pub(super) struct Checker<'a> {
    pub module: &'a Module,
    pub function: &'a Function,
    pub signature: &'a Signature,
    pub dominance: &'a Dominance,
    /// Whether a pass may have turned sizes into numbers.
    pub is_resolved: bool,
    pub block: Block,
    /// The first value of `block`.
    pub block_start: Value,
    /// The instruction at hand.
    pub at: Value,
}

impl<'a> Checker<'a> {
    /// Checks the instruction at hand, and gives the number of extra results that follow it.
    #[inline]
    pub fn check(&self) -> Checked<usize> {
        let Inst { op, ty, args: [x, y, z] } = *self.function.inst(self.at);
        // Each arm gives the number of fixed operands that it may have, and its result's type.
        let (places, result) = match op {
            Op::Const(_) if ty == Some(Type::StackPtr) => (0, self.null_stackptr().map(|()| ty)?),
            Op::Const(_) => (0, ty),
            Op::Size(size) => (0, check_offset(size).map(|()| Some(Type::Word))?),
            Op::SymbolAddress(symbol) => (0, self.symbol(symbol, false).map(|()| Some(Type::Word))?),
            Op::ThreadAddress(symbol) => (0, self.symbol(symbol, true).map(|()| Some(Type::Word))?),
            Op::SlotAddress(_) => (0, Some(self.signature.conv.slot_address_type())),
            Op::ExitFrame if self.is_guest() => {
                refuse!("a `guest` function has no `exitframe`; the runtime finds its frames without one")
            }
            Op::ExitFrame => (0, Some(Type::Word)),
            Op::Param | Op::Result => refuse!("the instruction before has no such result"),

            Op::Unary(op) => (1, Some(self.among(x, op.types(), "the operand")?)),
            Op::Binary(op) => (2, Some(self.signless_pair(x, y, op.types(), op.name())?)),
            Op::Overflow(op) => return self.shape(2, &[self.pair(x, y, op.types())?, Type::I32]),
            Op::Compare(condition) => {
                (2, self.signless_pair(x, y, condition.types(), condition.name()).map(|_| Some(Type::I32))?)
            }
            Op::Convert(op) => {
                let (from, to) = (self.operand(x, "the operand")?, self.result(TypeSet::ANY)?);
                if !op.accepts(from, to) {
                    refuse!("`{}` does not convert {from} to {to}{}", op.name(), advice(from));
                }
                (1, ty)
            }
            Op::TagBits(_) => (1, self.exactly(x, Type::Ref, "the operand").map(|()| Some(Type::Word))?),
            Op::Select => {
                self.exactly(x, Type::I32, "the condition")?;
                (3, Some(self.pair(y, z, TypeSet::ANY)?))
            }

            Op::Load(access) => {
                self.access(x, y, access, self.result(TypeSet::ANY)?)?;
                if ty == Some(Type::StackPtr) {
                    self.stackptr_load(x)?;
                }
                if access.flags.contains(AccessFlags::TRAPPING | AccessFlags::SPECULATABLE) {
                    refuse!("a load cannot be both `trapping` and `speculatable`");
                }
                if access.flags.contains(AccessFlags::RELEASE) {
                    refuse!("only a store can be a `release`");
                }
                (2, ty)
            }
            Op::Store(access) => {
                let stored = self.operand(z, "the value")?;
                self.access(x, y, access, stored)?;
                if stored == Type::StackPtr {
                    self.stackptr_store(x, y, access)?;
                }
                if !AccessFlags::TRAPPING.contains(access.flags) {
                    self.release(z, access)?;
                }
                (3, None)
            }
            Op::Copy(list) => (0, self.copy(list).map(|()| None)?),
            Op::Fill(list) => (0, self.fill(list).map(|()| None)?),
            Op::AtomicLoad(offset) => {
                self.base(x).and(check_offset(offset))?;
                (1, Some(self.result(TypeSet::INT_OR_REF)?))
            }
            Op::AtomicStore(offset) => {
                self.base(x).and(check_offset(offset))?;
                (2, self.among(y, TypeSet::INT_OR_REF, "the value").map(|_| None)?)
            }
            Op::AtomicRmw(op, offset) => {
                self.base(x).and(check_offset(offset))?;
                (2, Some(self.among(y, op.types(), "the operand")?))
            }
            Op::AtomicCas(offset) => {
                self.base(x).and(check_offset(offset))?;
                (3, Some(self.pair(y, z, TypeSet::INT_OR_REF)?))
            }
            Op::Fence | Op::Trap(_) => (0, None),
            Op::Heap(op, list) => (1, self.heap_operation(op, x, list).map(|()| op.result())?),
            Op::StackAdd | Op::Poll | Op::ContextLoad(_) | Op::ContextStore(_) | Op::Throw { .. } => {
                self.guest_operation(op, x, y)?
            }

            Op::Call(callee, args) => return self.shape(1, &self.call(callee, x, args)?.results),
            Op::TailCall(callee, args) => (1, self.tail_call(callee, x, args).map(|()| None)?),
            Op::Return(list) => (0, self.ret(list).map(|()| None)?),
            Op::Jump(_) => (0, self.edges(op.edges()).map(|()| None)?),
            Op::Branch(edges) => {
                self.exactly(x, Type::I32, "the condition")?;
                (1, self.edges(edges).map(|()| None)?)
            }
            Op::Guard(guard, edges) => {
                if let Err(error) = self.module.check_guard(guard) {
                    refuse!("{}", error.message());
                }
                (0, self.edges(edges).map(|()| None)?)
            }
            Op::Switch(table, edges) => {
                self.cases(table, self.among(x, TypeSet::INT, "the operand")?)?;
                (1, self.edges(edges).map(|()| None)?)
            }
        };
        self.shape(places, result.as_slice())
    }

    /// Checks that the instruction has no fixed operand beyond `places`, and has these results.
    #[inline(always)]
    fn shape(&self, places: usize, results: &[Type]) -> Checked<usize> {
        let inst = self.function.inst(self.at);
        if inst.args[places..].iter().any(|&arg| arg != Value::NONE) {
            refuse!("the instruction has an operand too many");
        }
        let extra = results.get(1..).unwrap_or_default();
        let mut following = self.function.insts()[self.at.index() + 1..].iter();
        let is_next = |&ty: &Type| following.next() == Some(&Inst::new(Op::Result, Some(ty), [self.at]));
        if inst.ty != results.first().copied() || !extra.iter().all(is_next) {
            let found = self.function.results(self.at).iter().filter_map(|value| self.function.ty(value));
            refuse!("the results are ({}), but must be ({})", joined(found), joined(results));
        }
        Ok(extra.len())
    }

    /// The type that the instruction claims for its result, where the operands do not settle it.
    #[inline]
    fn result(&self, types: TypeSet) -> Checked<Type> {
        match self.function.ty(self.at) {
            Some(ty) if types.contains(ty) => Ok(ty),
            Some(ty) => refuse!("the result is {ty}, but must be one of {}", joined(types.iter())),
            None => refuse!("the result has no type"),
        }
    }

    /// The type of an operand that is present and defined on every path to here.
    #[inline(always)]
    pub fn operand(&self, value: Value, role: impl Display) -> Checked<Type> {
        let Some(&Inst { ty: Some(ty), .. }) = self.function.insts().get(value.index()) else {
            refuse!("{role} is missing");
        };
        let is_defined = self.function.is_constant(value)
            || (self.block_start..self.at).contains(&value)
            || self.dominance.is_defined_above(value, self.block)
            || !self.dominance.is_reachable(self.block);
        if !is_defined {
            let handlers = ", counting throws, which leave from the start of a block";
            let handlers = if self.function.has_handlers() { handlers } else { "" };
            refuse!("{role} is not defined on every path to this use{handlers}");
        }
        Ok(ty)
    }

    #[inline(always)]
    pub fn exactly(&self, value: Value, expected: Type, role: impl Display + Copy) -> Checked {
        match self.operand(value, role)? {
            ty if ty == expected => Ok(()),
            ty => refuse!("{role} is {ty}, but must be {expected}{}", advice(ty)),
        }
    }

    #[inline(always)]
    fn among(&self, value: Value, types: TypeSet, role: &str) -> Checked<Type> {
        match self.operand(value, role)? {
            ty if types.contains(ty) => Ok(ty),
            ty => refuse!("{role} is {ty}, but must be one of {}{}", joined(types.iter()), advice(ty)),
        }
    }

    /// The type of two operands that must have the same one.
    #[inline(always)]
    fn pair(&self, x: Value, y: Value, types: TypeSet) -> Checked<Type> {
        match (self.among(x, types, "the first operand")?, self.operand(y, "the second operand")?) {
            (first, second) if first == second => Ok(first),
            (first, second) => refuse!("the operands are {first} and {second}, but must have one type"),
        }
    }

    /// The same, for an operation whose name may be the float form of a signed and an unsigned one.
    #[inline(always)]
    fn signless_pair(&self, x: Value, y: Value, types: TypeSet, name: &str) -> Checked<Type> {
        if types == TypeSet::FLOAT
            && matches!(name, "div" | "lt" | "le" | "gt" | "ge")
            && self.operand(x, "the first operand")?.is_int()
        {
            refuse!("`{name}` is for floats; integers have the signed `s{name}` and the unsigned `u{name}`");
        }
        self.pair(x, y, types)
    }

    /// Checks values against as many types.
    #[inline]
    fn each(&self, values: &[Value], types: impl Iterator<Item = Type>, noun: &str) -> Checked {
        let mut pairs = values.iter().zip(types).enumerate();
        pairs.try_for_each(|(index, (&value, ty))| self.exactly(value, ty, Nth(noun, index)))
    }

    #[inline(always)]
    fn base(&self, base: Value) -> Checked {
        self.among(base, TypeSet::POINTER, "the base").map(drop)
    }

    #[inline(always)]
    fn access(&self, base: Value, index: Value, access: Access, ty: Type) -> Checked {
        self.base(base)?;
        if index != Value::NONE {
            self.exactly(index, Type::Word, "the index")?;
        } else if access.scale != Scale::One {
            refuse!("the address has a scale but no index");
        }
        match access.narrow {
            Some(narrow) if !narrow.accepts(ty) => refuse!("{ty} cannot be narrowed to {}", narrow.name()),
            _ => check_offset(access.offset),
        }
    }

    /// Checks a store that has other marks than `trapping`.
    fn release(&self, value: Value, access: Access) -> Checked {
        if !(AccessFlags::TRAPPING | AccessFlags::RELEASE).contains(access.flags) {
            refuse!("only a load can be `readonly` or `speculatable`");
        }
        if access.flags != AccessFlags::RELEASE {
            refuse!("a store cannot be both `trapping` and a `release`");
        }
        self.among(value, TypeSet::INT_OR_REF, "the value of a `release`").map(drop)
    }

    /// Checks a symbol whose address is taken in the way that suits a thread-local one, or any other.
    fn symbol(&self, symbol: crate::Symbol, as_thread_local: bool) -> Checked {
        if !self.module.contains(symbol) {
            refuse!("the symbol belongs to another module");
        }
        let declaration = self.module.declaration(symbol);
        let name = &declaration.name;
        match (declaration.is_thread_local, as_thread_local) {
            (true, false) => refuse!("@{name} is thread-local, so only `thread_address` gives its address"),
            (false, true) => refuse!("@{name} is not thread-local"),
            _ => Ok(()),
        }
    }

    fn copy(&self, list: List) -> Checked {
        let &[to, to_offset, from, from_offset, length] = self.function.list(list) else {
            refuse!("a copy takes 5 operands, not {}", list.len());
        };
        self.among(to, TypeSet::POINTER, "the destination's base")?;
        self.exactly(to_offset, Type::Word, "the destination's offset")?;
        self.among(from, TypeSet::POINTER, "the source's base")?;
        self.exactly(from_offset, Type::Word, "the source's offset")?;
        self.exactly(length, Type::Word, "the length")
    }

    fn fill(&self, list: List) -> Checked {
        let &[base, offset, byte, length] = self.function.list(list) else {
            refuse!("a fill takes 4 operands, not {}", list.len());
        };
        self.base(base)?;
        self.exactly(offset, Type::Word, "the offset")?;
        self.exactly(byte, Type::I32, "the byte")?;
        self.exactly(length, Type::Word, "the length")
    }

    /// Checks what calls and tail calls have in common, and gives the callee's signature.
    fn call(&self, callee: Callee, address: Value, args: List) -> Checked<&'a Signature> {
        let Some(signature) = self.module.callee_signature(callee) else {
            refuse!("the callee or its signature belongs to another module");
        };
        if callee.function().is_none() {
            self.exactly(address, Type::Word, "the callee's address")?;
        } else if address != Value::NONE {
            refuse!("a direct call takes no address");
        }
        let (args, fixed) = (self.function.list(args), signature.params.len());
        if args.len() < fixed || (args.len() > fixed && !signature.variadic) {
            let more = if signature.variadic { ", ..." } else { "" };
            let given = counted(args.len(), "argument");
            refuse!("the callee takes ({}{more}), but is given {given}", joined(&signature.params));
        }
        if self.is_guest() && signature.conv != CallConv::Guest {
            self.native_arguments(signature, args)?;
        } else if !self.is_guest() && signature.conv == CallConv::Guest {
            refuse!(
                "only `guest` code can call `guest` code; go through `springtail_call`, or start a process"
            );
        } else {
            self.each(args, signature.params.iter().copied(), "argument")?;
        }
        for (index, &arg) in args.iter().enumerate().skip(fixed) {
            if index == Signature::MAX_C_ARITY {
                refuse!("a call has at most {index} arguments");
            }
            let role = Nth("argument", index);
            if self.operand(arg, role)? == Type::F32 {
                refuse!("{role} is f32, which C never passes as a variadic argument; `promote` it to f64");
            }
        }
        if self.signature.nogc && !signature.nogc {
            refuse!("a `nogc` function can call only `nogc` functions");
        }
        if let Some(id) = callee.function() {
            self.service_call(id, signature, args)?;
        }
        Ok(signature)
    }

    fn tail_call(&self, callee: Callee, address: Value, args: List) -> Checked {
        let (own, other) = (self.signature, self.call(callee, address, args)?);
        for (who, conv) in [("this function", own.conv), ("the callee", other.conv)] {
            if conv.is_c() && !self.is_guest() {
                refuse!("a tail call needs the `tail` convention, but {who} has `c`");
            }
        }
        if own.conv != other.conv {
            refuse!("`guest` code can tail-call only `guest` code; use `call` and `ret`");
        }
        if own.results != other.results {
            let (own, other) = (joined(&own.results), joined(&other.results));
            refuse!("a tail call needs equal results, but the callee gives ({other}) and this one ({own})");
        }
        if own.noreturn && !other.noreturn {
            refuse!("a `noreturn` function can tail-call only `noreturn` functions");
        }
        let is_in_frame =
            |&value: &Value| matches!(self.function.inst(value).op, Op::SlotAddress(_) | Op::ExitFrame);
        if self.function.list(args).iter().chain(&address.present()).any(is_in_frame) {
            refuse!("an address in this frame is passed to a tail call, which leaves the frame first");
        }
        Ok(())
    }

    fn ret(&self, list: List) -> Checked {
        let results = &self.signature.results;
        if self.signature.noreturn {
            refuse!("a `noreturn` function cannot return");
        }
        if list.len() != results.len() {
            refuse!("the function gives ({}), but returns {}", joined(results), counted(list.len(), "value"));
        }
        self.each(self.function.list(list), results.iter().copied(), "result")
    }

    fn edges(&self, edges: Run<Edge>) -> Checked {
        for edge in &self.function.edges()[edges.range()] {
            if edge.to == Block::ENTRY {
                refuse!("no edge may lead to the entry block");
            }
            if self.function.is_handler(edge.to) {
                let label = crate::text::block_label(self.function, edge.to);
                refuse!(
                    "block {label} is a handler, which only a throw enters; move its code to another block"
                );
            }
            let params = &self.function.insts()[self.function.params(edge.to).range()];
            let types = params.iter().filter_map(|param| param.ty);
            let label = || crate::text::block_label(self.function, edge.to);
            if edge.args.len() != params.len() {
                let given = counted(edge.args.len(), "argument");
                refuse!("block {} takes ({}), but is given {given}", label(), joined(types));
            }
            if let Err(error) = self.each(self.function.list(edge.args), types, "argument") {
                refuse!("on the edge to block {}, {}", label(), error.message());
            }
        }
        Ok(())
    }

    fn cases(&self, table: u32, ty: Type) -> Checked {
        let cases = self.function.cases(table);
        if let Some(pair) = cases.windows(2).find(|pair| pair[0].value == pair[1].value) {
            refuse!("the case {} appears twice", pair[0].value);
        }
        match cases.iter().find(|case| ty != Type::I64 && i32::try_from(case.value).is_err()) {
            Some(case) => refuse!("the case {} does not fit in 32 bits, as one of {ty} must", case.value),
            None => Ok(()),
        }
    }
}

/// An item of a list, by its index. It shows counted from 1.
#[derive(Clone, Copy)]
pub(super) struct Nth<'a>(pub &'a str, pub usize);

impl Display for Nth<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.0, self.1 + 1)
    }
}

pub(super) fn joined(types: impl IntoIterator<Item: Display>) -> String {
    types.into_iter().map(|ty| ty.to_string()).collect::<Vec<_>>().join(", ")
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
