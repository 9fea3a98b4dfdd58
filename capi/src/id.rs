//! Ids: 64-bit words that say what they are, and whose.
//!
//! ```text
//! | kind: 4 bits | stamp: 28 bits | index: 32 bits |
//! ```
//!
//! Each module and each builder has a stamp of its own, and so has each symbol whose index was freed before.

use std::sync::atomic::{AtomicU32, Ordering};

use springtail_guest::error::{Error, Result, misuse};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Symbol = 1,
    Signature,
    Type,
    File,
    Value,
    Block,
    Edge,
    Variable,
}

const NAMES: [&str; 8] = ["symbol", "signature", "type", "file", "value", "block", "edge", "variable"];
const STAMPS: u32 = 1 << 28;

impl Kind {
    /// Whether `id` says that it is of this kind.
    pub fn has(self, id: u64) -> bool {
        id >> 60 == self as u64
    }
}

#[derive(Clone, Copy)]
pub struct Stamp(u32);

impl Stamp {
    pub fn fresh() -> Stamp {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Stamp(NEXT.fetch_add(1, Ordering::Relaxed) % STAMPS)
    }

    pub fn id(self, kind: Kind, index: usize) -> u64 {
        (kind as u64) << 60 | u64::from(self.0) << 32 | u64::from(index as u32)
    }

    pub fn index(self, kind: Kind, id: u64) -> Result<usize> {
        if self.id(kind, index(id)) == id { Ok(index(id)) } else { Err(wrong(kind, id)) }
    }
}

/// The index in an id that has not been checked.
pub fn index(id: u64) -> usize {
    id as u32 as usize
}

/// The error for an id that names no such thing here.
#[cold]
pub fn wrong(kind: Kind, id: u64) -> Box<Error> {
    let wanted = NAMES[kind as usize - 1];
    misuse(match NAMES.get(((id >> 60) as usize).wrapping_sub(1)) {
        None => format!("{id:#x} is no {wanted}"),
        Some(_) if kind == Kind::Symbol && kind.has(id) => {
            "the symbol is another module's, or has been freed".into()
        }
        Some(_) if kind.has(id) && kind as u8 <= Kind::File as u8 => {
            format!("the {wanted} is another module's")
        }
        Some(_) if kind.has(id) => format!("the {wanted} is another builder's"),
        Some(given) => format!("the {wanted} that was given is the id of some {given}"),
    })
}
