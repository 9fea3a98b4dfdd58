//! A module's policy: the functions that give `alloc` and the barriered accesses their meaning.

use crate::{
    Address, Error, FuncId, FunctionBuilder, Inst, Module, Offset, Op, Scale, Type, Value, WordSize,
};

/// An operation that the module's [`Policy`] expands. Square brackets give its list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HeapOp {
    /// `[layout, payload, fields...]`: a new object of `payload` bytes, which starts with the fields, packed,
    /// and goes on with zeros. It is a safepoint.
    Alloc,
    /// `[object, index, offset, value]`: writes a `ref` to object + index × scale + offset, with the barrier.
    /// The offset is a constant.
    Store(Scale),
    /// `[object, index, offset]`: reads one likewise.
    Load(Scale),
    /// `[to, to_offset, from, from_offset, length]`: copies bytes that hold `ref`s, and may overlap.
    Copy,
}

impl HeapOp {
    /// The name in the text form.
    pub fn name(self) -> &'static str {
        match self {
            HeapOp::Alloc => "alloc",
            HeapOp::Store(_) => "store_ref",
            HeapOp::Load(_) => "load_ref",
            HeapOp::Copy => "copy_refs",
        }
    }

    /// The types in its list, up to the fields of an `alloc`.
    pub fn operands(self) -> &'static [Type] {
        match self {
            HeapOp::Alloc => &[Type::Word; 2],
            HeapOp::Store(_) => &Role::Store.params()[1..],
            HeapOp::Load(_) => &Role::Load.params()[1..],
            HeapOp::Copy => &Role::Copy.params()[1..],
        }
    }

    /// The type of its result.
    pub fn result(self) -> Option<Type> {
        matches!(self, HeapOp::Alloc | HeapOp::Load(_)).then_some(Type::Ref)
    }
}

/// The job of one function of a [`Policy`]. Each takes the context first, which is 0 in `guest` code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// `(bytes) -> address`: room for one or more objects. It may collect.
    Reserve,
    /// `(address, layout, payload) -> object`: writes the header, and tags the pointer.
    Make,
    /// `(layout, payload) -> object, offset`: a zeroed object whose size is unknown or over
    /// [`Policy::fresh`], and the offset from it to its payload. It may collect. Without it, `Reserve` serves
    /// every size.
    Allocate,
    /// `(object, index, offset, value)`: a store with its barrier. The index is in bytes.
    Store,
    /// `(object, index, offset) -> value`: a load with its barrier.
    Load,
    /// `(to, to_offset, from, from_offset, length)`: a copy with its barrier.
    Copy,
}

impl Role {
    /// Every role.
    pub const ALL: &[Role] =
        &[Role::Reserve, Role::Make, Role::Allocate, Role::Store, Role::Load, Role::Copy];

    /// The name in the text form.
    pub fn name(self) -> &'static str {
        ["reserve", "make", "allocate", "store", "load", "copy"][self as usize]
    }

    /// The types of its function's parameters, the context included.
    pub fn params(self) -> &'static [Type] {
        use Type::{Ref, Word};
        match self {
            Role::Reserve => &[Word, Word],
            Role::Make => &[Word, Word, Word, Word],
            Role::Allocate => &[Word, Word, Word],
            Role::Store => &[Word, Ref, Word, Word, Ref],
            Role::Load => &[Word, Ref, Word, Word],
            Role::Copy => &[Word, Ref, Word, Ref, Word, Word],
        }
    }

    /// The types of its function's results.
    pub fn results(self) -> &'static [Type] {
        match self {
            Role::Reserve => &[Type::Word],
            Role::Make | Role::Load => &[Type::Ref],
            Role::Allocate => &[Type::Ref, Type::Word],
            Role::Store | Role::Copy => &[],
        }
    }

    /// Whether its function may reach a safepoint, or throw.
    #[doc(hidden)]
    pub fn may_collect(self) -> bool {
        matches!(self, Role::Reserve | Role::Allocate)
    }
}

/// How a collector allocates, and what its barriers are. `docs/collectors.md` has the contract.
///
/// ```
/// # mod springtail { pub use springtail_ir as ir; }
/// use springtail::ir::{Offset, Policy, Role, text};
///
/// let source = "
///     import fn c @malloc(word) -> word
///
///     fn tail @reserve(%context: word, %bytes: word) -> word {
///         %room = call @malloc(%bytes)
///         ret %room
///     }
///
///     fn tail @make(%context: word, %address: word, %layout: word, %payload: word) -> ref nogc {
///         store [%address], %layout
///         %object = toref %address
///         ret %object
///     }";
/// let mut module = text::parse(source, "leak.sir")?;
/// let [reserve, make] = ["reserve", "make"].map(|name| module.lookup_function(name).unwrap());
///
/// let mut policy = Policy::default().with(Role::Reserve, reserve).with(Role::Make, make);
/// policy.header = Offset::words(1);
/// module.set_policy(policy)?;
/// assert_eq!(module.policy(), Some(&policy));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// The bytes of an object before its payload.
    pub header: Offset,
    /// What the whole size of an object is rounded up to: a power of two.
    pub align: Offset,
    /// The largest whole size that is sure to be in the nursery, and so to need no barrier while it is new.
    pub fresh: Offset,
    functions: [Option<FuncId>; Role::ALL.len()],
    /// For the bundled collector's policy, the tags of pointers: bit N for tag N.
    pub(crate) bundled_tags: Option<u8>,
}

impl Default for Policy {
    /// No header, objects aligned to a word, a `fresh` of 256 words, and no functions yet.
    fn default() -> Policy {
        let (header, align, fresh) = (Offset::ZERO, Offset::words(1), Offset::words(256));
        Policy { header, align, fresh, functions: Default::default(), bundled_tags: None }
    }
}

impl Policy {
    /// The text of the bundled collector's policy.
    #[doc(hidden)]
    pub const BUNDLED: &str = include_str!("bundled.sir");

    /// The even tags, which the bundled collector takes for those of pointers unless it is told otherwise.
    pub(crate) const DEFAULT_TAGS: u8 = 0x55;

    /// Gives `role` to a function. [`Role::Reserve`] and [`Role::Make`] must have one.
    pub fn with(mut self, role: Role, function: FuncId) -> Policy {
        self.functions[role as usize] = Some(function);
        self
    }

    /// The function that has `role`.
    #[inline]
    pub fn function(&self, role: Role) -> Option<FuncId> {
        self.functions[role as usize]
    }

    /// Every function, with its role.
    #[doc(hidden)]
    pub fn functions(&self) -> impl Iterator<Item = (Role, FuncId)> + Clone {
        Role::ALL.iter().filter_map(|&role| Some((role, self.function(role)?)))
    }

    /// The role that `function` has.
    #[doc(hidden)]
    pub fn role_of(&self, function: FuncId) -> Option<Role> {
        self.functions().find(|entry| entry.1 == function).map(|entry| entry.0)
    }

    /// The whole size of an object, if it is at most [`fresh`](Policy::fresh).
    #[doc(hidden)]
    pub fn fresh_size(&self, payload: u64, word: WordSize) -> Option<u64> {
        let [header, align, fresh] = [self.header, self.align, self.fresh].map(|it| it.resolve(word) as u64);
        header.checked_add(payload)?.checked_next_multiple_of(align).filter(|&size| size <= fresh)
    }
}

impl Module {
    /// Makes the module allocate from the bundled collector, as `policy bundled` does in the text form.
    pub fn use_bundled_policy(&mut self) -> Result<(), Error> {
        self.use_bundled_policy_with_tags(Policy::DEFAULT_TAGS)
    }

    /// The same, for objects whose tags are not just the even ones: bit N of `tags` allows tag N. The heap must be
    /// told that those are pointers' too.
    pub fn use_bundled_policy_with_tags(&mut self, tags: u8) -> Result<(), Error> {
        crate::text::take_in_bundled_policy(self, tags)
    }

    /// Whether `symbol` is a function of the policy.
    #[doc(hidden)]
    pub fn is_policy_function(&self, symbol: impl Into<crate::Symbol>) -> bool {
        let symbol = symbol.into();
        self.policy().is_some_and(|policy| policy.functions().any(|entry| symbol == entry.1.into()))
    }
}

/// The operations that need a policy. Outside `guest` code each takes a `word` for the policy's functions, its
/// `context`; in `guest` code that is `None`.
impl FunctionBuilder<'_> {
    /// A new object, with a payload of so many bytes: first the fields, with no padding, and then zeros. What
    /// `layout` means is up to the policy.
    pub fn alloc(
        &mut self,
        context: Option<Value>,
        layout: Value,
        payload: Value,
        fields: &[Value],
    ) -> Value {
        self.heap(HeapOp::Alloc, context, &[&[layout, payload], fields].concat())
    }

    /// Writes a `ref` into an object, with the write barrier.
    pub fn store_ref(&mut self, context: Option<Value>, address: impl Into<Address>, value: Value) {
        let (scale, [object, index, offset]) = self.field(address.into());
        self.heap(HeapOp::Store(scale), context, &[object, index, offset, value]);
    }

    /// Reads a `ref` from an object, with the read barrier.
    pub fn load_ref(&mut self, context: Option<Value>, address: impl Into<Address>) -> Value {
        let (scale, place) = self.field(address.into());
        self.heap(HeapOp::Load(scale), context, &place)
    }

    /// Copies `length` bytes of `ref`s, which may overlap, with the barriers. Each place is an object and a
    /// `word` offset.
    pub fn copy_refs(
        &mut self,
        context: Option<Value>,
        to: (Value, Value),
        from: (Value, Value),
        length: Value,
    ) {
        self.heap(HeapOp::Copy, context, &[to.0, to.1, from.0, from.1, length]);
    }

    fn field(&mut self, Address { base, index, access }: Address) -> (Scale, [Value; 3]) {
        if access != (crate::Access { scale: access.scale, ..crate::Access::at(access.offset) }) {
            self.draft.fail("the address of a `store_ref` or `load_ref` is never narrow, and has no marks");
        }
        let index = index.present().unwrap_or_else(|| self.word(0));
        (access.scale, [base, index, self.size(access.offset)])
    }

    fn heap(&mut self, op: HeapOp, context: Option<Value>, operands: &[Value]) -> Value {
        let list = self.draft.list(operands);
        self.draft.push(Inst::new(Op::Heap(op, list), op.result(), [context.unwrap_or(Value::NONE)]))
    }
}
