//! The rules of `guest` code: handlers, context words, and where a `stackptr` may go.
//!
//! A stack moves, so every `stackptr` must be where the runtime can rebase it: in a value, or in a declared
//! word of a slot. And none may outlive its frame: it is never returned or thrown, and it is stored only by
//! the function that owns the slot, so a frame holds pointers only into itself and into older frames.

use super::inst::{Checked, Checker, Nth, joined};
use super::{WORD_SIZES, located, refuse};
use crate::service::{Service, check_entry, check_host_call};
use crate::{
    Access, Block, CallConv, ContextWord, Error, FuncId, Function, Groups, Linkage, Module, Op, Signature,
    Type, Value, refill, text,
};

/// What to add to the complaint that an operand has the type `found`.
pub(super) fn advice(found: Type) -> &'static str {
    match found {
        Type::StackPtr => {
            "; a `stackptr` moves with its stack, so use `stack_add`, or load and store through it"
        }
        _ => "",
    }
}

/// Checks the marks of the function, its slots and its blocks.
pub(super) fn check_outline(signature: &Signature, function: &Function) -> Checked {
    if signature.conv == CallConv::Guest {
        return if function.has_handlers() { check_handlers(function) } else { Ok(()) };
    }
    let conv = signature.conv.name();
    let refusal =
        |what: &str| Error::new(format!("only a `guest` function can {what}, and this one is `{conv}`"));
    if function.is_nopoll() {
        return Err(refusal("be `nopoll`"));
    }
    if function.slots().iter().any(|slot| !slot.stackptrs.is_empty()) {
        return Err(refusal("have `stackptrs` in a slot"));
    }
    if function.has_handlers()
        && let Some(handler) = function.blocks().iter().find(|&block| function.is_handler(block))
    {
        return Err(in_block(refusal("have a handler"), function, handler));
    }
    Ok(())
}

fn check_handlers(function: &Function) -> Checked {
    for block in function.blocks().iter() {
        let params = function.params(block).iter().filter_map(|param| function.ty(param));
        let fault = if block == Block::ENTRY && function.handler(block).is_some() {
            "the entry block cannot have a handler; jump from it to a block that has one".into()
        } else if block == Block::ENTRY && function.is_handler(block) {
            "the entry block cannot be a handler".into()
        } else if function.is_handler(block) && !params.clone().eq([Type::Word, Type::Ref]) {
            format!(
                "a handler takes a code and a value, (word, ref), but this one takes ({})",
                joined(params)
            )
        } else {
            continue;
        };
        return Err(in_block(Error::new(fault), function, block));
    }
    Ok(())
}

fn in_block(error: Error, function: &Function, block: Block) -> Error {
    error.in_block(block, text::block_label(function, block))
}

impl Checker<'_> {
    #[inline]
    pub fn is_guest(&self) -> bool {
        self.signature.conv == CallConv::Guest
    }

    fn needs_guest(&self, what: &str) -> Checked {
        let conv = self.signature.conv.name();
        if !self.is_guest() {
            refuse!("only a `guest` function can {what}, and this one is `{conv}`");
        }
        Ok(())
    }

    /// Checks an operation that only `guest` code has. Gives the number of its operands, and its result.
    pub fn guest_operation(&self, op: Op, x: Value, y: Value) -> Checked<(usize, Option<Type>)> {
        match op {
            Op::StackAdd => {
                self.needs_guest("have a `stackptr`")?;
                self.exactly(x, Type::StackPtr, "the base")?;
                self.exactly(y, Type::Word, "the offset").map(|()| (2, Some(Type::StackPtr)))
            }
            Op::ContextLoad(word) => self.context_word(word).map(|()| (0, Some(Type::Word))),
            Op::ContextStore(word) => {
                self.context_word(word)?;
                self.exactly(x, Type::Word, "the value").map(|()| (1, None))
            }
            Op::Throw { .. } => {
                self.needs_guest("throw")?;
                self.exactly(x, Type::Word, "the code")?;
                self.exactly(y, Type::Ref, "the value").map(|()| (2, None))
            }
            _ => self.needs_guest("poll").map(|()| (0, None)),
        }
    }

    fn context_word(&self, word: ContextWord) -> Checked {
        self.needs_guest("use the words of the context")?;
        let pinned = self.module.pinned_words();
        match word {
            ContextWord::User(number) if number >= ContextWord::USER_WORDS => {
                refuse!("there is no user word {number}; they go from 0 to {}", ContextWord::USER_WORDS - 1)
            }
            ContextWord::Pinned(number) if number >= pinned => {
                refuse!(
                    "there is no pinned word {number}, as the module pins {pinned}; raise that with `pinned N`"
                )
            }
            _ => Ok(()),
        }
    }

    pub fn null_stackptr(&self) -> Checked {
        self.needs_guest("have a `stackptr`")?;
        if self.function.inst(self.at).op != Op::Const(0) {
            refuse!("the only number that is a `stackptr` is 0; start from a slot, and use `stack_add`");
        }
        Ok(())
    }

    pub fn stackptr_load(&self, base: Value) -> Checked {
        self.needs_guest("have a `stackptr`")?;
        if self.function.ty(base) != Some(Type::StackPtr) {
            refuse!("a `stackptr` lives only on the stack, so it is loaded only through a `stackptr`");
        }
        Ok(())
    }

    pub fn stackptr_store(&self, base: Value, index: Value, access: Access) -> Checked {
        let (Op::SlotAddress(slot), Value::NONE) = (self.function.inst(base).op, index) else {
            refuse!(
                "a `stackptr` is stored only in this function's own slots, as in `store [$slot + 1w], %p`"
            );
        };
        let declared = &self.function.slot(slot).stackptrs;
        let is_declared = WORD_SIZES.into_iter().all(|word| {
            let (offset, bytes) = (access.offset.resolve(word), i64::from(word.bytes()));
            let number = u32::try_from(offset / bytes).ok().filter(|_| offset % bytes == 0);
            number.is_some_and(|number| declared.binary_search(&number).is_ok())
        });
        if !is_declared {
            refuse!(
                "a `stackptr` is stored only at a word that its slot lists, as in `slot $s 2w stackptrs 1`"
            );
        }
        Ok(())
    }

    /// Checks a direct call whose arguments fit `callee`, if it is of a service. What only a pass has made plain
    /// may never run, so it is no error.
    #[inline]
    pub fn service_call(&self, id: FuncId, callee: &Signature, args: &[Value]) -> Checked {
        if self.module.declaration(id).linkage != Linkage::Import || self.is_resolved {
            return Ok(());
        }
        let Some(service) = Service::named(self.module.name(id)) else {
            return check_host_call(self.module.name(id), callee);
        };
        let name = service.name();
        if callee.conv != CallConv::C {
            refuse!("@{name} has the `c` convention");
        }
        service.check(callee.params.iter().copied(), &callee.results)?;
        if self.is_guest() && callee.nogc && service.needs_safepoint() {
            refuse!("@{name} cannot be `nogc`, since it suspends, throws, halts, calls back or collects");
        }
        if let Service::Spawn | Service::Call = service
            && let Op::SymbolAddress(symbol) = self.function.inst(args[0]).op
            && let Some((entry, _)) = self.module.as_function(symbol)
        {
            check_entry(self.module, entry)?;
        }
        Ok(())
    }

    /// Checks the arguments that `guest` code gives to a `c` or `tail` callee, of which there are enough.
    pub fn native_arguments(&self, callee: &Signature, args: &[Value]) -> Checked {
        for (index, &arg) in args.iter().enumerate() {
            let (role, expected) = (Nth("argument", index), callee.params.get(index).copied());
            if self.operand(arg, role)? == Type::StackPtr && expected.is_none_or(|ty| ty == Type::Word) {
                if !callee.nogc && !is_aggregate(callee, index) {
                    refuse!(
                        "{role} is a `stackptr`, which only a `nogc` callee can take; mark it so, or pass a \
                         copy that is not on the stack"
                    );
                }
            } else if let Some(expected) = expected {
                self.exactly(arg, expected, role)?;
            }
        }
        Ok(())
    }
}

/// Whether the argument at `index` is the address of an aggregate, which the callee never sees.
fn is_aggregate(callee: &Signature, index: usize) -> bool {
    let mut types = callee
        .c_types()
        .into_iter()
        .flat_map(|types| types.aggregate_result().into_iter().chain(&types.params));
    types.nth(index).is_some_and(|ty| ty.as_aggregate().is_some())
}

/// Finds the `stackptr`s that may point into the function's own frame, to keep them from tail calls.
#[derive(Debug, Default)]
pub(super) struct FramePointers {
    /// For each `stackptr`, those that are made from it.
    derived: Groups<Value>,
    flows: Vec<(usize, Value)>,
    is_in_frame: Vec<bool>,
    worklist: Vec<Value>,
}

impl FramePointers {
    /// Needs a function that is otherwise verified.
    pub fn check(&mut self, module: &Module, function: &Function) -> Checked {
        let is_stackptr = |value: &Value| function.ty(*value) == Some(Type::StackPtr);
        let terminators =
            function.blocks().iter().filter_map(|block| function.body(block).iter().next_back());
        let tail_calls = terminators.filter(|&last| matches!(function.inst(last).op, Op::TailCall(..)));
        let mut passed = tail_calls.flat_map(|call| {
            let args = function.list(function.inst(call).op.list()).iter().enumerate();
            args.filter(|(_, arg)| is_stackptr(arg)).map(move |(index, arg)| (call, index, arg))
        });
        if function.slots().is_empty() || passed.clone().next().is_none() {
            return Ok(());
        }
        self.find(function);
        let Some((call, index, _)) = passed.find(|(.., arg)| self.is_in_frame[arg.index()]) else {
            return Ok(());
        };
        let message = format!(
            "{} may point into this frame, which a tail call leaves first; use `call` and `ret`",
            Nth("argument", index)
        );
        Err(located(Error::new(message), module, function, call))
    }

    fn find(&mut self, function: &Function) {
        let is_stackptr = |value: Value| function.ty(value) == Some(Type::StackPtr);
        self.flows.clear();
        for (index, inst) in function.insts().iter().enumerate() {
            let value = Value::new(index);
            match inst.op {
                _ if !is_stackptr(value) => {}
                Op::SlotAddress(_) => self.worklist.push(value),
                Op::StackAdd | Op::Load(_) => self.flows.push((inst.args[0].index(), value)),
                Op::Select => self.flows.extend(inst.args[1..].iter().map(|arg| (arg.index(), value))),
                _ => {}
            }
        }
        for edge in function.edges() {
            let pairs = function.list(edge.args).iter().zip(function.params(edge.to).iter());
            self.flows
                .extend(pairs.filter(|pair| is_stackptr(pair.1)).map(|(arg, param)| (arg.index(), param)));
        }
        self.derived.fill(function.insts().len(), self.flows.iter().copied());
        refill(&mut self.is_in_frame, function.insts().len(), false);
        while let Some(value) = self.worklist.pop() {
            if !std::mem::replace(&mut self.is_in_frame[value.index()], true) {
                self.worklist.extend(self.derived.get(value.index()));
            }
        }
    }
}
