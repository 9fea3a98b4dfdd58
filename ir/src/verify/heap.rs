//! The rules for a policy, and for the operations that it expands.

use super::inst::{Checked, Checker, Nth, joined};
use super::{Verifier, WORD_SIZES, check_offset, located, refuse};
use crate::{
    CallConv, Error, FuncId, Function, HeapOp, List, Module, Op, Policy, Role, Type, Value, WordSize,
};

/// The most that a header, an alignment or a fresh object can be, in bytes.
const MOST_BYTES: i64 = 1 << 24;

fn is_for_guests(module: &Module, policy: &Policy) -> bool {
    policy.function(Role::Reserve).is_some_and(|id| module.function_signature(id).conv == CallConv::Guest)
}

/// Checks that the policy is whole, and that its functions can be inlined wherever its operations are allowed.
pub(crate) fn check_policy(module: &Module, policy: &Policy) -> Checked {
    for word in WORD_SIZES {
        for (name, size) in [("header", policy.header), ("align", policy.align), ("fresh", policy.fresh)] {
            let (size, bytes) = (size.resolve(word), word.bytes());
            if !(0..=MOST_BYTES).contains(&size) {
                refuse!("`{name}` is {size} with {bytes}-byte words, but must be from 0 to {MOST_BYTES}");
            }
            if name == "align" && !(size as u64).is_power_of_two() {
                refuse!("`align` is {size} with {bytes}-byte words, but must be a power of two");
            }
        }
    }
    if let Some(role) = [Role::Reserve, Role::Make].into_iter().find(|&role| policy.function(role).is_none())
    {
        refuse!("a policy needs a function for `{}`", role.name());
    }
    let mut verifier = Verifier::default();
    for (role, id) in policy.functions() {
        let function = verifier.verify(module, id)?.function();
        check_function(module, policy, role, id, function)
            .map_err(|error| error.in_symbol(module.name(id)))?;
    }
    match policy.functions().find(|&(_, id)| is_recursive(module, policy, id)) {
        Some((_, id)) => Err(Error::new("a policy's function is inlined, so it cannot be recursive")
            .in_symbol(module.name(id))),
        None => Ok(()),
    }
}

fn check_function(module: &Module, policy: &Policy, role: Role, id: FuncId, function: &Function) -> Checked {
    let (signature, name) = (module.function_signature(id), role.name());
    if signature.params != role.params()
        || signature.results != role.results()
        || signature.c_types().is_some()
    {
        refuse!(
            "a policy's `{name}` takes ({}) and gives ({})",
            joined(role.params()),
            joined(role.results())
        );
    }
    let is_guest = signature.conv == CallConv::Guest;
    if is_guest != is_for_guests(module, policy) {
        refuse!("a policy's functions are either all `guest`, or all `c` or `tail`");
    }
    if is_guest && !function.is_nopoll() {
        refuse!("a policy's `guest` function must be `nopoll`");
    }
    if !is_guest && !role.may_collect() && !signature.nogc {
        refuse!("a policy's `{name}` is no safepoint, so it must be `nogc`");
    }
    let obstacles = [
        (module.declaration(id).is_weak, "be weak"),
        (module.declaration(id).is_open, "be open"),
        (function.is_noinline(), "be `noinline`"),
        (function.has_handlers(), "have a handler"),
        (function.slots().iter().any(|slot| slot.has_roots()), "have roots in a slot"),
    ];
    if let Some((_, what)) = obstacles.into_iter().find(|obstacle| obstacle.0) {
        refuse!("a policy's function is inlined, so it cannot {what}");
    }
    for (index, inst) in function.insts().iter().enumerate() {
        let is_quiet = match inst.op {
            Op::Call(callee, _) | Op::TailCall(callee, _) => {
                let own = callee.function().and_then(|callee| policy.role_of(callee));
                own.is_some_and(|role| !role.may_collect())
                    || module.callee_signature(callee).is_some_and(|callee| callee.nogc)
            }
            op => !(is_guest && op.can_throw()),
        };
        if !is_quiet && !role.may_collect() {
            let message = format!("a policy's `{name}` cannot throw or reach a safepoint, and this may");
            return Err(located(Error::new(message), module, function, Value::new(index)));
        }
    }
    Ok(())
}

/// Whether `id` may come back to itself by way of the policy's functions. An address counts, since a call
/// through a known one is inlined too.
fn is_recursive(module: &Module, policy: &Policy, id: FuncId) -> bool {
    let (mut reached, mut done) = (vec![id], 0);
    while let Some(function) = reached.get(done).and_then(|&id| module.function(id)) {
        done += 1;
        let mentioned = function.insts().iter().filter_map(|inst| match inst.op {
            Op::Call(callee, _) | Op::TailCall(callee, _) => callee.function(),
            Op::SymbolAddress(symbol) => module.as_function(symbol).map(|entry| entry.0),
            _ => None,
        });
        for callee in mentioned.filter(|&callee| policy.role_of(callee).is_some()) {
            if callee == id {
                return true;
            }
            if !reached.contains(&callee) {
                reached.push(callee);
            }
        }
    }
    false
}

impl Checker<'_> {
    pub fn heap_operation(&self, op: HeapOp, context: Value, list: List) -> Checked {
        let name = op.name();
        let Some(policy) = self.module.policy() else {
            refuse!(
                "`{name}` needs a policy, such as `policy bundled`, and is not for a policy's own functions"
            );
        };
        match (is_for_guests(self.module, policy), self.is_guest(), context.present()) {
            (true, false, _) => refuse!("the module's policy is for `guest` code, and this function is not"),
            (false, true, _) => {
                refuse!("the module's policy is for `c` and `tail` code, and this is `guest`")
            }
            (_, true, Some(_)) => refuse!("in `guest` code `{name}` takes no context; use a context word"),
            (_, true, None) => {}
            (_, false, None) => {
                refuse!("outside `guest` code `{name}` takes a context, as in `with %context`")
            }
            (_, false, Some(context)) => self.exactly(context, Type::Word, "the context")?,
        }
        let (operands, types) = (self.function.list(list), op.operands());
        if operands.len() < types.len() || operands.len() > types.len() && op != HeapOp::Alloc {
            refuse!("`{name}` takes {} operands, not {}", types.len(), operands.len());
        }
        let roles: &[&str] = match op {
            HeapOp::Alloc => &["the layout", "the size"],
            HeapOp::Store(_) | HeapOp::Load(_) => &["the object", "the index", "the offset", "the value"],
            HeapOp::Copy => &[
                "the destination",
                "the destination's offset",
                "the source",
                "the source's offset",
                "the length",
            ],
        };
        for ((&operand, &ty), role) in operands.iter().zip(types).zip(roles) {
            self.exactly(operand, ty, role)?;
        }
        let has = |role| policy.function(role).is_some();
        match op {
            HeapOp::Alloc => {
                self.tag(policy, operands[0]).and_then(|()| self.fields(operands[1], &operands[2..]))
            }
            HeapOp::Copy if !has(Role::Copy) && (has(Role::Store) || has(Role::Load)) => {
                refuse!("the policy has a barrier, so `copy_refs` needs it to have a `copy` too")
            }
            HeapOp::Copy => Ok(()),
            HeapOp::Store(_) | HeapOp::Load(_) => match self.function.inst(operands[2]).op {
                Op::Size(offset) => check_offset(offset),
                Op::Const(_) if self.is_resolved => Ok(()),
                _ => refuse!("the offset must be a size"),
            },
        }
    }

    /// The bundled collector does not follow a `ref` whose tag is no pointer's, so such an object would die in use.
    fn tag(&self, policy: &Policy, layout: Value) -> Checked {
        let Some(tags) = policy.bundled_tags.filter(|_| !self.is_resolved) else { return Ok(()) };
        for word in WORD_SIZES {
            let tag = match self.function.inst(layout).op {
                Op::Size(size) => size.resolve(word) as u64 >> 4 & 7,
                Op::Const(bits) => bits >> 4 & 7,
                _ => continue,
            };
            if tags >> tag & 1 == 0 {
                let more = tags | 1 << tag;
                refuse!(
                    "the layout's tag is {tag}, which is not a pointer's unless the module has `policy bundled, tags {more:#x}`"
                );
            }
        }
        Ok(())
    }

    fn fields(&self, payload: Value, fields: &[Value]) -> Checked {
        if self.signature.nogc {
            refuse!("an `alloc` may collect, so a `nogc` function has none");
        }
        for (index, &field) in fields.iter().enumerate() {
            if self.operand(field, Nth("field", index))? == Type::StackPtr {
                refuse!("field {} is a `stackptr`, which lives only on the stack", index + 1);
            }
        }
        for word in WORD_SIZES.into_iter().filter(|_| !self.is_resolved) {
            let (mut end, bytes) = (0, i64::from(word.bytes()));
            for (index, ty) in fields.iter().filter_map(|&field| self.function.ty(field)).enumerate() {
                if ty == Type::Ref && end % bytes != 0 {
                    refuse!("field {} is a `ref`, but is not aligned with {bytes}-byte words", index + 1);
                }
                end += i64::from(ty.bytes(word));
            }
            let size = match self.function.inst(payload).op {
                Op::Size(size) => size.resolve(word),
                Op::Const(bits) if word == WordSize::Bits32 => i64::from(bits as u32),
                Op::Const(bits) => bits.min(i64::MAX as u64) as i64,
                _ => continue,
            };
            if size < end {
                refuse!("the fields take {end} bytes with {bytes}-byte words, but the size is {size}");
            }
        }
        Ok(())
    }
}
