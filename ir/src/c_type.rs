//! C's types, as signatures name them, and how C lays them out.

use std::fmt;
use std::sync::Arc;

use crate::{Error, Narrow, Type, WordSize};

/// A type in a C signature. `long`, `size_t` and pointers are whichever of these has their size.
///
/// The IR value of a [struct](CType::structure), [union](CType::union) or [array](CType::array) is its address, a `word`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CType {
    /// The type of an IR value.
    Value(Type),
    /// An integer of 8 or 16 bits. Its IR value is an `i32`.
    Narrow(Narrow),
    /// A struct, union or array. Its IR value is its address, a `word`.
    #[doc(hidden)]
    Aggregate(Aggregate),
}

/// A struct, union or array, which is within the limits and cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Aggregate(Arc<Members>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Members {
    kind: AggregateKind,
    types: Vec<CType>,
    /// How deep the nesting goes, and how many members there are at all depths. These bound every walk.
    depth: u32,
    total: usize,
}

/// How an aggregate's members lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AggregateKind {
    /// One after another, each aligned.
    Struct,
    /// All at the start.
    Union,
    /// Its one member is repeated this many times.
    Array(u32),
}

/// What the layout of C's types depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DataModel {
    /// The size of a pointer.
    pub word: WordSize,
    /// Whether `i64` and `f64` are aligned to eight bytes, rather than to four.
    pub aligns_to_eight: bool,
}

impl DataModel {
    /// That of the running process.
    pub const HOST: DataModel = DataModel { word: WordSize::HOST, aligns_to_eight: align_of::<f64>() == 8 };

    /// The model in which each type is as large as it gets.
    pub const LARGEST: DataModel = DataModel::natural(WordSize::Bits64);

    /// The model in which every scalar is aligned to its size.
    pub const fn natural(word: WordSize) -> DataModel {
        DataModel { word, aligns_to_eight: true }
    }
}

/// Where C puts a type's bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// What `sizeof` gives.
    pub size: u32,
    /// The alignment in a struct or an array.
    pub align: u32,
    /// The offset of each field of a struct or union. It is empty for other types.
    pub offsets: Vec<u32>,
}

impl CType {
    /// `int8_t`.
    pub const I8: CType = CType::Narrow(Narrow::I8);
    /// `uint8_t`, or `bool`.
    pub const U8: CType = CType::Narrow(Narrow::U8);
    /// `int16_t`.
    pub const I16: CType = CType::Narrow(Narrow::I16);
    /// `uint16_t`.
    pub const U16: CType = CType::Narrow(Narrow::U16);
    /// `int32_t` or `uint32_t`.
    pub const I32: CType = CType::Value(Type::I32);
    /// `int64_t` or `uint64_t`.
    pub const I64: CType = CType::Value(Type::I64);
    /// `float`.
    pub const F32: CType = CType::Value(Type::F32);
    /// `double`.
    pub const F64: CType = CType::Value(Type::F64);
    /// A pointer, or an integer of that size.
    pub const WORD: CType = CType::Value(Type::Word);

    /// The greatest size in bytes of an aggregate, on any target.
    pub const MAX_SIZE: u32 = 1 << 28;
    /// How deeply aggregates may nest.
    pub const MAX_DEPTH: u32 = 64;
    /// The most members of an aggregate, with those of its members. An array's element counts once.
    pub const MAX_MEMBERS: usize = 1 << 16;

    /// A struct with these fields.
    pub fn structure(fields: impl IntoIterator<Item = CType>) -> Result<CType, Error> {
        CType::aggregate(AggregateKind::Struct, fields.into_iter().collect())
    }

    /// A union of these fields.
    pub fn union(fields: impl IntoIterator<Item = CType>) -> Result<CType, Error> {
        CType::aggregate(AggregateKind::Union, fields.into_iter().collect())
    }

    /// An array, to be a field.
    pub fn array(element: CType, length: u32) -> Result<CType, Error> {
        CType::aggregate(AggregateKind::Array(length), vec![element])
    }

    fn aggregate(kind: AggregateKind, types: Vec<CType>) -> Result<CType, Error> {
        if types.is_empty() || kind == AggregateKind::Array(0) {
            return Err(Error::new("a struct, union or array cannot be empty"));
        }
        if let Some(ty) = [Type::Ref, Type::StackPtr].into_iter().find(|&ty| types.contains(&ty.into())) {
            return Err(Error::new(format!(
                "a field cannot be a `{ty}`, because nothing would update its copies"
            )));
        }
        if let Some(fault) = types.iter().find_map(CType::fault) {
            return Err(Error::new(fault));
        }
        let inner = || types.iter().filter_map(CType::as_aggregate);
        let depth = 1 + inner().map(|inner| inner.0.depth).max().unwrap_or(0);
        let total = inner().fold(types.len(), |total, inner| total.saturating_add(inner.0.total));
        if depth > Self::MAX_DEPTH {
            return Err(Error::new(format!("types nest at most {} deep", Self::MAX_DEPTH)));
        }
        if total > Self::MAX_MEMBERS {
            return Err(Error::new(format!("a type has at most {} fields in all", Self::MAX_MEMBERS)));
        }
        let ty = CType::Aggregate(Aggregate(Arc::new(Members { kind, types, depth, total })));
        match ty.measure(DataModel::LARGEST, |_, _| ()).0 {
            size if size <= Self::MAX_SIZE.into() => Ok(ty),
            size => {
                Err(Error::new(format!("the type takes {size} bytes, and the limit is {}", Self::MAX_SIZE)))
            }
        }
    }

    /// Says what is wrong with a type that no constructor has checked.
    pub(crate) fn fault(&self) -> Option<&'static str> {
        matches!(self, CType::Narrow(Narrow::I32 | Narrow::U32))
            .then_some("a narrow integer of C has 8 or 16 bits; one of 32 is `i32`")
    }

    /// The aggregate, if this is one.
    #[inline]
    #[doc(hidden)]
    pub fn as_aggregate(&self) -> Option<&Aggregate> {
        match self {
            CType::Aggregate(aggregate) => Some(aggregate),
            _ => None,
        }
    }

    /// The narrow integer, if this is one.
    #[inline]
    #[doc(hidden)]
    pub fn as_narrow(&self) -> Option<Narrow> {
        match *self {
            CType::Narrow(narrow) => Some(narrow),
            _ => None,
        }
    }

    /// The type of the IR value that stands for it.
    #[inline]
    pub fn value_type(&self) -> Type {
        match *self {
            CType::Value(ty) => ty,
            CType::Narrow(_) => Type::I32,
            CType::Aggregate(_) => Type::Word,
        }
    }

    /// The size in bytes.
    #[doc(hidden)]
    pub fn size(&self, model: DataModel) -> u32 {
        self.measure(model, |_, _| ()).0 as u32
    }

    /// The size, the alignment, and the offsets of the fields.
    #[doc(hidden)]
    pub fn layout(&self, model: DataModel) -> Layout {
        let mut offsets = Vec::new();
        let (size, align) = self.measure(model, |offset, _| offsets.push(offset));
        if self.as_aggregate().is_some_and(Aggregate::is_array) {
            offsets.clear();
        }
        Layout { size: size as u32, align, offsets }
    }

    /// Shows `visit` each scalar in the type, at any depth, with its offset.
    #[doc(hidden)]
    pub fn for_each_scalar(&self, model: DataModel, mut visit: impl FnMut(u32, &CType)) {
        self.visit_scalars(model, 0, &mut visit);
    }

    fn visit_scalars(&self, model: DataModel, start: u32, visit: &mut dyn FnMut(u32, &CType)) {
        let Some(aggregate) = self.as_aggregate() else { return visit(start, self) };
        if let AggregateKind::Array(length) = aggregate.kind() {
            let element = &aggregate.members()[0];
            let stride = element.size(model);
            (0..length).for_each(|index| element.visit_scalars(model, start + index * stride, visit));
        } else {
            self.measure(model, |offset, field| field.visit_scalars(model, start + offset, visit));
        }
    }

    /// Gives the size and the alignment, and shows `place` each member with its offset.
    fn measure(&self, model: DataModel, mut place: impl FnMut(u32, &CType)) -> (u64, u32) {
        let aggregate = match self {
            CType::Aggregate(aggregate) => aggregate,
            CType::Narrow(narrow) => return (narrow.bytes().into(), narrow.bytes()),
            CType::Value(ty) => {
                let size = ty.bytes(model.word);
                return (size.into(), if model.aligns_to_eight { size } else { 4 });
            }
        };
        let (mut end, mut align) = (0_u64, 1);
        for member in aggregate.members() {
            let (size, member_align) = member.measure(model, ignore);
            let (offset, size) = match aggregate.kind() {
                AggregateKind::Struct => (end.next_multiple_of(member_align.into()), size),
                AggregateKind::Union => (0, size),
                AggregateKind::Array(length) => (0, size * u64::from(length)),
            };
            place(offset as u32, member);
            (end, align) = (end.max(offset + size), align.max(member_align));
        }
        (end.next_multiple_of(align.into()), align)
    }
}

fn ignore(_: u32, _: &CType) {}

impl Aggregate {
    /// How its members lie.
    pub fn kind(&self) -> AggregateKind {
        self.0.kind
    }

    /// The fields of a struct or union, or just the element of an array. There is at least one.
    pub fn members(&self) -> &[CType] {
        &self.0.types
    }

    pub(crate) fn is_array(&self) -> bool {
        matches!(self.kind(), AggregateKind::Array(_))
    }
}

impl From<Type> for CType {
    fn from(ty: Type) -> CType {
        CType::Value(ty)
    }
}

/// As in the text form.
impl fmt::Display for CType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let aggregate = match self {
            CType::Value(ty) => return ty.fmt(f),
            CType::Narrow(narrow) => return f.write_str(narrow.name()),
            CType::Aggregate(aggregate) => aggregate,
        };
        let members = aggregate.members().iter().map(CType::to_string).collect::<Vec<_>>().join(", ");
        match aggregate.kind() {
            AggregateKind::Struct => write!(f, "struct {{ {members} }}"),
            AggregateKind::Union => write!(f, "union {{ {members} }}"),
            AggregateKind::Array(length) => write!(f, "[{length}]{members}"),
        }
    }
}
