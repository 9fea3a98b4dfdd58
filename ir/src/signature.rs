//! Calling conventions and signatures.

use std::sync::Arc;

use crate::{CTypes, Type};

/// A calling convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CallConv {
    /// The platform's C convention: at most one result, and no tail calls.
    C,
    /// The convention of the Win32 API, in which the callee pops its arguments. On any target but 32-bit
    /// Windows it is `c`.
    Stdcall,
    /// Guaranteed tail calls and many results, on the native stack.
    Tail,
    /// Guaranteed tail calls, many results, handlers and polls, on the movable stack of a process.
    Guest,
}

impl CallConv {
    /// Every convention.
    pub const ALL: &[CallConv] = &[CallConv::C, CallConv::Stdcall, CallConv::Tail, CallConv::Guest];

    /// The name in the text form.
    pub fn name(self) -> &'static str {
        match self {
            CallConv::C => "c",
            CallConv::Stdcall => "stdcall",
            CallConv::Tail => "tail",
            CallConv::Guest => "guest",
        }
    }

    /// Whether this is `c` or `stdcall`.
    #[inline]
    pub fn is_c(self) -> bool {
        matches!(self, CallConv::C | CallConv::Stdcall)
    }

    /// The type of a stack slot's address in a function of this convention.
    #[inline]
    #[doc(hidden)]
    pub fn slot_address_type(self) -> Type {
        if self == CallConv::Guest { Type::StackPtr } else { Type::Word }
    }
}

/// All that a caller must know of a callee.
///
/// ```
/// # mod springtail { pub use springtail_ir as ir; }
/// use springtail::ir::{CallConv, Linkage, Module, Signature, Type};
///
/// let mut module = Module::new();
/// let printf = Signature::new(CallConv::C, &[Type::Word], &[Type::I32]).variadic().nogc();
/// module.declare_function("printf", Linkage::Import, printf)?;
///
/// // Only `tail` and `guest` functions have several results.
/// let two_results = |conv| Signature::new(conv, &[], &[Type::Word, Type::Ref]);
/// assert!(module.intern_signature(two_results(CallConv::Tail)).is_ok());
/// assert!(module.intern_signature(two_results(CallConv::C)).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Signature {
    /// The calling convention.
    pub conv: CallConv,
    /// The types of the fixed parameters.
    pub params: Vec<Type>,
    /// The types of the results.
    pub results: Vec<Type>,
    /// A call may pass more arguments, as to C's `printf`. Such a function can be called but not defined.
    pub variadic: bool,
    /// The callee never collects, so a call to it is no safepoint.
    pub nogc: bool,
    /// A call is rare: its block is cold, and saves and restores whatever the paths around it keep in
    /// registers.
    pub preserve_all: bool,
    /// The callee never returns.
    pub noreturn: bool,
    /// The `c` callee may wait for long, so other threads may collect while `guest` code calls it. It means
    /// nothing to any other caller.
    pub blocking: bool,
    pub(crate) c_types: Option<Arc<CTypes>>,
}

impl Signature {
    /// The most parameters, and the most results, of a `tail` or `guest` signature.
    pub const MAX_TAIL_ARITY: usize = 255;
    /// The most parameters of a `c` or `stdcall` signature, and the most arguments of a variadic call.
    pub const MAX_C_ARITY: usize = 65_535;

    /// A signature with no marks. [`Signature::from_c`] makes one with structs, unions or narrow integers.
    pub fn new(conv: CallConv, params: &[Type], results: &[Type]) -> Signature {
        Signature {
            conv,
            params: params.to_vec(),
            results: results.to_vec(),
            variadic: false,
            nogc: false,
            preserve_all: false,
            noreturn: false,
            blocking: false,
            c_types: None,
        }
    }

    /// Sets [`variadic`](Signature::variadic).
    pub fn variadic(self) -> Signature {
        Signature { variadic: true, ..self }
    }

    /// Sets [`nogc`](Signature::nogc).
    pub fn nogc(self) -> Signature {
        Signature { nogc: true, ..self }
    }

    /// Sets [`preserve_all`](Signature::preserve_all).
    pub fn preserve_all(self) -> Signature {
        Signature { preserve_all: true, ..self }
    }

    /// Sets [`noreturn`](Signature::noreturn).
    pub fn noreturn(self) -> Signature {
        Signature { noreturn: true, ..self }
    }

    /// Sets [`blocking`](Signature::blocking).
    pub fn blocking(self) -> Signature {
        Signature { blocking: true, ..self }
    }

    /// Says what the convention forbids about this signature, if anything.
    pub(crate) fn fault(&self) -> Option<String> {
        let most = Self::MAX_TAIL_ARITY;
        let mentions = |ty| self.params.contains(&ty) || self.results.contains(&ty);
        match self.conv {
            CallConv::C | CallConv::Stdcall if self.results.len() > 1 => Some(format!(
                "a `{}` signature has at most one result; `tail` allows several",
                self.conv.name()
            )),
            CallConv::C | CallConv::Stdcall if self.params.len() > Self::MAX_C_ARITY => Some(format!(
                "a `{}` signature has at most {} parameters",
                self.conv.name(),
                Self::MAX_C_ARITY
            )),
            CallConv::Stdcall | CallConv::Tail | CallConv::Guest if self.variadic => {
                Some("only a `c` signature can be variadic".into())
            }
            CallConv::Tail | CallConv::Guest if self.params.len() > most || self.results.len() > most => {
                let conv = self.conv.name();
                Some(format!("a `{conv}` signature has at most {most} parameters and {most} results"))
            }
            CallConv::C | CallConv::Stdcall | CallConv::Tail if mentions(Type::StackPtr) => Some(
                "only a `guest` signature can have a `stackptr`; a `nogc` callee takes one for a `word`"
                    .into(),
            ),
            CallConv::Guest if self.results.contains(&Type::StackPtr) => {
                Some("a `stackptr` cannot be returned; return an offset from one that the caller has".into())
            }
            CallConv::Guest if self.nogc => {
                Some("a `guest` function cannot be `nogc`, since any call may move its stack".into())
            }
            CallConv::Tail | CallConv::Guest if self.blocking => {
                Some("only a `c` signature can be `blocking`".into())
            }
            _ if self.blocking && self.nogc => {
                Some("a `blocking` call lets other threads collect, so it cannot be `nogc` too".into())
            }
            _ if self.blocking && mentions(Type::Ref) => Some(
                "objects may move during a `blocking` call, so it takes and gives no `ref`; pass a copy"
                    .into(),
            ),
            _ => self.c_types()?.fault(self).map(String::from),
        }
    }
}
