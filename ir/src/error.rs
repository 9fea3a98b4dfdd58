//! What is wrong with some IR, and where.

use std::fmt;

use crate::{Block, SourcePos, Value};

/// A fault in a module, with its place and cause.
///
/// ```
/// # mod springtail { pub use springtail_ir as ir; }
/// use springtail::ir::{CallConv, Linkage, Module, Signature, SourcePos, Type};
///
/// let mut module = Module::new();
/// let file = module.file("mixed.ml");
/// let signature = Signature::new(CallConv::C, &[Type::I32, Type::F64], &[Type::I32]);
/// let mixed = module.declare_function("mixed", Linkage::Local, signature)?;
/// let mut b = module.build_function(mixed)?;
/// b.set_position(Some(SourcePos { file, line: 3, column: 7 }));
/// let sum = b.add(b.param(0), b.param(1));
/// b.ret(&[sum]);
/// b.finish()?;
///
/// let error = module.verify().unwrap_err();
/// assert_eq!(error.symbol(), Some("mixed"));
/// assert_eq!(error.position().map(|position| position.line), Some(3));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Kind {
    #[default]
    Refusal,
    /// A function has outgrown the IR, as a pass may make a valid one do.
    Overflow,
    Internal,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Details {
    kind: Kind,
    message: String,
    symbol: Option<String>,
    block: Option<(Block, String)>,
    inst: Option<(Value, String)>,
    position: Option<SourcePos>,
}

impl Error {
    /// An error with a cause and, so far, no place.
    #[cold]
    #[doc(hidden)]
    pub fn new(message: impl Into<String>) -> Error {
        Error(Box::new(Details { message: message.into(), ..Details::default() }))
    }

    /// A fault that the compiler has found in its own work.
    #[cold]
    #[doc(hidden)]
    pub fn internal(message: impl Into<String>) -> Error {
        Error(Box::new(Details { kind: Kind::Internal, message: message.into(), ..Details::default() }))
    }

    pub(crate) fn mark_as_overflow(&mut self) {
        self.0.kind = Kind::Overflow;
    }

    /// The error for `pass`, if this is what came of its output. Only a function's size can be the program's fault.
    #[doc(hidden)]
    pub fn of_pass(self, pass: &str) -> Error {
        match self.0.kind {
            Kind::Overflow => Error::new(self.message()),
            _ => Error::internal(format!("the pass `{pass}` has made invalid code: {self}")),
        }
    }

    /// Places the error in the function or datum called `name`.
    #[doc(hidden)]
    pub fn in_symbol(mut self, name: &str) -> Error {
        self.0.symbol = Some(name.into());
        self
    }

    /// Places the error in a block, which reads as `label`.
    #[doc(hidden)]
    pub fn in_block(mut self, block: Block, label: impl Into<String>) -> Error {
        self.0.block = Some((block, label.into()));
        self
    }

    /// Places the error at an instruction, which reads as `text`.
    #[doc(hidden)]
    pub fn at_inst(mut self, inst: Value, text: impl Into<String>, position: Option<SourcePos>) -> Error {
        self.0.inst = Some((inst, text.into()));
        self.0.position = position;
        self
    }

    /// Places the error at a source position.
    #[doc(hidden)]
    pub fn at_position(mut self, position: Option<SourcePos>) -> Error {
        self.0.position = position;
        self
    }

    /// The cause alone.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Whether the fault is Springtail's and not the module's: one of the compiler's checks of itself has failed.
    pub fn is_internal(&self) -> bool {
        self.0.kind == Kind::Internal
    }

    /// The name of the function or datum at fault.
    pub fn symbol(&self) -> Option<&str> {
        self.0.symbol.as_deref()
    }

    /// The block at fault, in the finished function.
    #[doc(hidden)]
    pub fn block(&self) -> Option<Block> {
        self.0.block.as_ref().map(|block| block.0)
    }

    /// The instruction at fault, in the finished function.
    #[doc(hidden)]
    pub fn inst(&self) -> Option<Value> {
        self.0.inst.as_ref().map(|inst| inst.0)
    }

    /// The source position of the instruction at fault.
    pub fn position(&self) -> Option<SourcePos> {
        self.0.position
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = [
            self.0.symbol.as_ref().map(|name| format!("in @{name}")),
            self.0.block.as_ref().map(|(_, label)| format!("block {label}")),
            self.0.inst.as_ref().map(|(_, text)| format!("at `{text}`")),
        ];
        let place = places.into_iter().flatten().collect::<Vec<_>>().join(", ");
        if !place.is_empty() {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}
