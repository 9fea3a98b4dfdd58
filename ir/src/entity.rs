//! Dense typed indices, and runs of them.

use std::marker::PhantomData;
use std::ops::Range;

macro_rules! entities {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl $name {
            /// The entity at `index` of its table.
            #[inline]
            #[doc(hidden)]
            pub const fn new(index: usize) -> Self {
                Self(index as u32)
            }

            /// A small number that no other id of its kind has in the same module or function, to index a table by.
            #[inline]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

entities! {
    /// An instruction of a function, and the value that it defines, if any.
    Value;
    /// A basic block of a function.
    Block;
    /// A way out of a block: a target and its arguments.
    Edge;
    /// A stack slot of a function.
    Slot;
    /// A mutable variable, which the builder turns into SSA values.
    Variable;
    /// A function or datum of a module.
    Symbol;
    /// A signature of a module. Equal signatures have equal ids.
    SigId;
    /// A source file that positions refer to.
    FileId;
}

macro_rules! runs {
    ($($(#[$attribute:meta])* $name:ident),*) => {$(
        $(#[$attribute])*
        impl Run<$name> {
            /// The entity at `position` of the run.
            #[inline]
            pub fn get(self, position: usize) -> Option<$name> {
                (position < self.len()).then(|| $name::new(self.start as usize + position))
            }

            /// The entities in order.
            #[inline]
            pub fn iter(self) -> impl DoubleEndedIterator<Item = $name> + ExactSizeIterator + Clone {
                (self.start..self.end).map($name)
            }

            /// The entities as a vector.
            pub fn to_vec(self) -> Vec<$name> {
                self.iter().collect()
            }
        }
    )*};
}

runs!(
    Value,
    Symbol,
    #[doc(hidden)]
    Block,
    #[doc(hidden)]
    Edge,
    #[doc(hidden)]
    Slot
);

impl Value {
    /// Fills an operand place that is not used.
    #[doc(hidden)]
    pub const NONE: Value = Value(u32::MAX);

    /// What the builder gives when it is asked for a value that does not exist. Using it is an error.
    pub(crate) const INVALID: Value = Value(u32::MAX - 1);

    /// `None` for [`Value::NONE`].
    #[inline]
    #[doc(hidden)]
    pub fn present(self) -> Option<Value> {
        (self != Value::NONE).then_some(self)
    }
}

impl Block {
    /// The block where every function starts. Its parameters are the function's.
    pub const ENTRY: Block = Block(0);
}

/// A symbol that is a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FuncId(pub(crate) Symbol);

/// A symbol that is a datum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DataId(pub(crate) Symbol);

impl From<FuncId> for Symbol {
    fn from(id: FuncId) -> Symbol {
        id.0
    }
}

impl From<DataId> for Symbol {
    fn from(id: DataId) -> Symbol {
        id.0
    }
}

/// Entities with consecutive indices, such as the results of a call or the parameters of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Run<T> {
    start: u32,
    end: u32,
    entity: PhantomData<T>,
}

impl<T> Run<T> {
    /// No entities.
    #[doc(hidden)]
    pub const EMPTY: Self = Run { start: 0, end: 0, entity: PhantomData };

    /// The entities whose indices are in `range`.
    #[inline]
    #[doc(hidden)]
    pub fn new(range: Range<usize>) -> Self {
        Run { start: range.start as u32, end: range.end.max(range.start) as u32, entity: PhantomData }
    }

    /// The indices.
    #[inline]
    #[doc(hidden)]
    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// How many entities there are.
    #[inline]
    pub fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }
}

/// A list of operands, held in a function's pool. [`Function::list`](crate::Function::list) reads it.
pub type List = Run<[Value; 0]>;
