//! The layout of a frame table. Every field is 32 bits, little-endian and aligned.
//!
//! ```text
//! | header | root sets, positions and strings, mixed | functions | safepoints | traps | lines |
//! ```
//!
//! A record refers to another by its offset from the start of the table, and to code by its offset from
//! the start of the code. So the header's `code` is the only field that a linker fills in.

/// The first four bytes of a table.
pub const MAGIC: [u8; 4] = *b"SPFT";

/// The version of the format. A reader must refuse any other.
pub const VERSION: u32 = 1;

/// The version of all that compiled code shares with the runtime and with other objects, and that users are not promised:
/// the [`context`](crate::context), what its stubs do, the `tail` and `guest` conventions, handler records, and what the
/// bundled policy knows of the heap. Each table records it. Raise it when code from before a change would go wrong after
/// it, or the reverse. `tests/suite/stored` notices most such changes.
pub const INTERFACE: u32 = 1;

/// The start of the ELF note that points to a run of tables: the sizes of its name and descriptor, its type, and
/// its name. The descriptor follows, and is the signed 32-bit distance from itself to the
/// first table. The others follow it directly, and then a zero word.
pub const NOTE_START: &[u8; 24] = b"\x0b\0\0\0\x04\0\0\0\x01\0\0\0Springtail\0\0";

/// The section of a Windows image that lists its tables, each by its 32-bit offset from the image's base.
/// A zero is padding.
pub const IMAGE_SECTION: &str = ".sprtail";

/// The symbol of an object's `guest` function `main`, which leaves that one to C. Its table still says `main`.
pub const GUEST_MAIN: &str = "main.guest";
/// A flag of `springtail_main` and `springtail_run`: polls are counted, so no timer is wanted.
pub const MAIN_COUNTS_POLLS: i32 = 1;
/// A flag of `springtail_main`: the function returns an exit status.
pub const MAIN_HAS_RESULT: i32 = 2;

/// The size of the header in bytes.
pub const HEADER_SIZE: usize = 56;
/// The size of the part of it that every version has.
pub const PREAMBLE_SIZE: usize = 20;

/// Where the header holds the signed distance from the start of the table to the start of the code.
pub const CODE_FIELD: usize = 12;

pub(crate) const VERSION_FIELD: usize = 4;
pub(crate) const SIZE_FIELD: usize = 8;
pub(crate) const CODE_SIZE_FIELD: usize = 16;
pub(crate) const INTERFACE_FIELD: usize = 52;

/// An array of records of `N` fields, sorted by the first, which is an offset in the code.
#[derive(Clone, Copy)]
pub(crate) struct Array<const N: usize> {
    /// Where the header holds the count of records, and after that their offset.
    pub field: usize,
}

/// Start, size, name, frame size, kind of frame.
pub(crate) const FUNCTIONS: Array<5> = Array { field: 20 };
/// Return address, root set, position.
pub(crate) const SAFEPOINTS: Array<3> = Array { field: 28 };
/// Instruction, reason, position.
pub(crate) const TRAPS: Array<3> = Array { field: 36 };
/// Start, position.
pub(crate) const LINES: Array<2> = Array { field: 44 };

/// Which stack a function's frame is on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FrameKind {
    /// The thread's own: a `c` or `tail` function. Roots count from the frame pointer.
    #[default]
    Native,
    /// A process's. Roots count from the frame's *base*, the address of its return address.
    Guest {
        /// How many context words its module pins.
        pinned: u8,
    },
}

impl FrameKind {
    pub(crate) fn number(self) -> u32 {
        match self {
            FrameKind::Native => 0,
            FrameKind::Guest { pinned } => 1 + u32::from(pinned),
        }
    }

    pub(crate) fn from_number(number: u32) -> Option<FrameKind> {
        match number.checked_sub(1) {
            None => Some(FrameKind::Native),
            Some(pinned) => Some(FrameKind::Guest { pinned: pinned.try_into().ok()? }),
        }
    }
}

/// What a safepoint of a `guest` function has besides the offsets of its roots. A mask has a bit for each
/// register, by its number in the instruction set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct GuestState {
    /// How many of the offsets, at their end, are of `stackptr`s.
    pub stackptr_count: u32,
    /// The registers that hold `ref`s.
    pub ref_registers: u32,
    /// The registers that hold `stackptr`s.
    pub stackptr_registers: u32,
    /// The bytes from the stack pointer, once the call has returned, up to the frame's base.
    pub frame_size: u32,
    /// At an entry, the bytes below the base that the function is about to take, never 0. Elsewhere 0.
    pub needed: u32,
    /// The integer registers that are live, roots included.
    pub live_registers: u32,
    /// The float registers that are live.
    pub live_float_registers: u32,
    /// How much of the context's overflow area is live.
    pub overflow_bytes: u32,
}

/// The fields of a root set before its offsets: the counts of `ref` and `stackptr` slots, and the masks of
/// registers that hold each.
pub(crate) const ROOT_SET_FIELDS: usize = 4;
