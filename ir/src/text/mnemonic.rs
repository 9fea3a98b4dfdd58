//! The name of each instruction, and the words that mark declarations. The families come from `ops.rs`.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::{
    Access, AtomicOp, BinaryOp, Callee, Condition, ContextWord, ConvertOp, Edge, HeapOp, Linkage, List,
    Narrow, Offset, Op, OverflowOp, Run, Scale, SigId, Signature, TrapCode, Type, UnaryOp,
};

/// The linkages that have a keyword. A definition with none is local.
pub(super) const LINKAGES: [(Linkage, &str); 3] =
    [(Linkage::Import, "import"), (Linkage::Export, "export"), (Linkage::Hidden, "hidden")];

/// Each scale as the size that stands for it.
pub(super) const SCALES: [(Scale, Offset); 5] = [
    (Scale::One, Offset::bytes(1)),
    (Scale::Two, Offset::bytes(2)),
    (Scale::Four, Offset::bytes(4)),
    (Scale::Eight, Offset::bytes(8)),
    (Scale::Word, Offset::words(1)),
];

/// The marks of a signature, each with its name.
pub(super) fn signature_marks(signature: &mut Signature) -> [(&mut bool, &'static str); 4] {
    [
        (&mut signature.nogc, "nogc"),
        (&mut signature.preserve_all, "preserve_all"),
        (&mut signature.noreturn, "noreturn"),
        (&mut signature.blocking, "blocking"),
    ]
}

/// The name of an instruction.
pub(super) fn of(op: Op) -> String {
    let name = match op {
        Op::Const(_) | Op::Size(_) | Op::SymbolAddress(_) | Op::SlotAddress(_) | Op::ExitFrame => "const",
        Op::Param => "param",
        Op::Result => "result",
        Op::Unary(op) => op.name(),
        Op::Binary(op) => op.name(),
        Op::Overflow(op) => op.name(),
        Op::Compare(op) => op.name(),
        Op::Convert(op) => op.name(),
        Op::TagBits(_) => "tagbits",
        Op::Select => "select",
        Op::ThreadAddress(_) => "thread_address",
        Op::StackAdd => "stack_add",
        Op::Load(_) => "load",
        Op::Store(_) => "store",
        Op::Copy(_) => "copy",
        Op::Fill(_) => "fill",
        Op::AtomicLoad(_) => "atomic_load",
        Op::AtomicStore(_) => "atomic_store",
        Op::AtomicRmw(op, _) => op.name(),
        Op::AtomicCas(_) => "atomic_cas",
        Op::Fence => "fence",
        Op::Heap(op, _) => op.name(),
        Op::ContextLoad(ContextWord::User(_)) => "context_load",
        Op::ContextLoad(ContextWord::Pinned(_)) => "pinned_load",
        Op::ContextStore(ContextWord::User(_)) => "context_store",
        Op::ContextStore(ContextWord::Pinned(_)) => "pinned_store",
        Op::Poll => "poll",
        Op::Call(..) => "call",
        Op::Jump(_) => "jump",
        Op::Branch(_) => "br",
        Op::Switch(..) => "switch",
        Op::Guard(..) => "guard",
        Op::Return(_) => "ret",
        Op::TailCall(..) => "tailcall",
        Op::Trap(_) => "trap",
        Op::Throw { keeps_trace: false } => "throw",
        Op::Throw { keeps_trace: true } => "rethrow",
    };
    match op {
        Op::Load(Access { narrow: Some(narrow), .. }) | Op::Store(Access { narrow: Some(narrow), .. }) => {
            format!("{name}.{}", narrow.name())
        }
        _ => name.into(),
    }
}

/// Every instruction that can be written, by name, with blanks for all that the name does not say.
pub(super) static INSTRUCTIONS: LazyLock<HashMap<String, Op>> = LazyLock::new(|| {
    let (list, offset, callee) = (List::EMPTY, Offset::ZERO, Callee::indirect(SigId::new(0)));
    let mut ops = vec![Op::Const(0), Op::TagBits(0), Op::Select, Op::Copy(list), Op::Fill(list)];
    ops.extend([Op::AtomicLoad(offset), Op::AtomicStore(offset), Op::AtomicCas(offset), Op::Fence]);
    ops.extend([Op::Call(callee, list), Op::TailCall(callee, list), Op::Return(list)]);
    ops.extend([Op::Jump(Edge::new(0)), Op::Branch(Run::EMPTY), Op::Switch(0, Run::EMPTY)]);
    let heap = [HeapOp::Alloc, HeapOp::Store(Scale::One), HeapOp::Load(Scale::One), HeapOp::Copy];
    ops.extend(heap.map(|op| Op::Heap(op, list)));
    ops.push(Op::Trap(TrapCode::Unreachable));
    ops.extend([Op::ThreadAddress(crate::Symbol::new(0)), Op::Guard(crate::Symbol::new(0), Run::EMPTY)]);
    ops.extend([Op::StackAdd, Op::Poll, Op::Throw { keeps_trace: false }, Op::Throw { keeps_trace: true }]);
    for word in [ContextWord::User(0), ContextWord::Pinned(0)] {
        ops.extend([Op::ContextLoad(word), Op::ContextStore(word)]);
    }
    ops.extend(UnaryOp::ALL.iter().copied().map(Op::Unary));
    ops.extend(BinaryOp::ALL.iter().copied().map(Op::Binary));
    ops.extend(OverflowOp::ALL.iter().copied().map(Op::Overflow));
    ops.extend(Condition::ALL.iter().copied().map(Op::Compare));
    ops.extend(ConvertOp::ALL.iter().copied().map(Op::Convert));
    ops.extend(AtomicOp::ALL.iter().map(|&op| Op::AtomicRmw(op, offset)));
    for narrow in Narrow::ALL.iter().copied().map(Some).chain([None]) {
        let access = Access { narrow, ..Access::default() };
        ops.extend([Op::Load(access), Op::Store(access)]);
    }
    ops.into_iter().map(|op| (of(op), op)).collect()
});

/// What to write for an instruction that other IRs have. The name with the nearest spelling may do the opposite.
pub(super) fn stand_in(name: &str) -> Option<&'static str> {
    Some(match name {
        "shr" => "use the signed `sshr` or the unsigned `ushr`",
        "ashr" | "sar" => "use `sshr`",
        "lshr" => "use `ushr`",
        "rem" | "mod" => "use the signed `srem` or the unsigned `urem`",
        "cmp" | "icmp" | "fcmp" => "each comparison is an instruction, such as `eq` or `slt`",
        "return" => "use `ret`",
        "goto" => "use `jump`",
        "unreachable" => "use `trap unreachable`",
        "alloca" => "declare a slot, as in `slot $buffer 16`",
        "phi" => "give the block a parameter, as in `next(%x: i32):`",
        _ => return None,
    })
}

/// The types that `op` converts to, from `from` or else from anything.
pub(super) fn conversion_results(op: ConvertOp, from: Option<Type>) -> impl Iterator<Item = Type> {
    types_where(move |to| or_any(from).any(|from| op.accepts(from, to)))
}

/// The types that `op` converts to `to`.
pub(super) fn conversion_sources(op: ConvertOp, to: Type) -> impl Iterator<Item = Type> {
    types_where(move |from| op.accepts(from, to))
}

fn or_any(ty: Option<Type>) -> impl Iterator<Item = Type> {
    types_where(move |other| ty.is_none_or(|ty| ty == other))
}

fn types_where(accept: impl Fn(Type) -> bool) -> impl Iterator<Item = Type> {
    Type::ALL.iter().copied().filter(move |&ty| accept(ty))
}

/// The type, if there is just one.
pub(super) fn only(mut types: impl Iterator<Item = Type>) -> Option<Type> {
    types.next().filter(|_| types.next().is_none())
}
