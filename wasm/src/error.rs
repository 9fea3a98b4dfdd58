//! Why a module was refused.

/// Why a module was refused, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message} (at byte {offset:#x})")]
#[non_exhaustive]
pub struct Error {
    /// Whose fault it is.
    pub kind: ErrorKind,
    /// The cause alone.
    pub message: String,
    /// Where the cause is in the binary module. It is 0 for the module as a whole.
    pub offset: u64,
}

/// Whose fault a refusal is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The module is malformed, or does not validate.
    Invalid,
    /// The module needs something that the translator lacks, or passes a limit of the IR.
    Unsupported,
}

impl Error {
    pub(crate) fn unsupported(message: impl Into<String>, offset: u64) -> Error {
        Error { kind: ErrorKind::Unsupported, message: message.into(), offset }
    }

    /// A refusal by the IR of what stands at `offset`.
    pub(crate) fn limit(error: springtail_ir::Error, offset: u64) -> Error {
        Error::unsupported(error.message(), offset)
    }
}

#[doc(hidden)]
impl From<wasmparser::Error> for Error {
    fn from(error: wasmparser::Error) -> Error {
        let kind = match error.missing_wasm_feature() {
            Some(_) => ErrorKind::Unsupported,
            None => ErrorKind::Invalid,
        };
        Error { kind, message: error.message().into(), offset: error.offset() }
    }
}

#[doc(hidden)]
impl From<springtail_ir::Error> for Error {
    fn from(error: springtail_ir::Error) -> Error {
        Error::unsupported(error.to_string(), 0)
    }
}
