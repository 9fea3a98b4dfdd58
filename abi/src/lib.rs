//! What Springtail's generated code and its runtime agree on.
//!
//! A frame table describes a stretch of generated code: its functions, the roots at each safepoint, and
//! its traps. `docs/frame-table.md` specifies the format. [`TableBuilder`] writes it for the JIT and for
//! object files alike, and [`FrameTable`] reads it.

#![forbid(unsafe_code)]

mod format;
mod read;
mod write;

pub use format::{CODE_FIELD, HEADER_SIZE, MAGIC, NOTE_NAME, NOTE_TYPE, VERSION};
pub use read::{FrameTable, FunctionInfo, Position, SafepointInfo, TrapInfo};
pub use write::{RootSet, TableBuilder};
