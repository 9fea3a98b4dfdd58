//! Reading a frame table. Nothing here allocates or locks, so a signal handler may use it.

use std::fmt;
use std::ops::Range;

use crate::format::*;

/// A place in the front end's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position<'a> {
    /// The file's path.
    pub file: &'a str,
    /// The line, from 1.
    pub line: u32,
    /// The column, from 1, or 0 if it is not known.
    pub column: u32,
}

impl fmt::Display for Position<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.column {
            0 => write!(f, "{}:{}", self.file, self.line),
            column => write!(f, "{}:{}:{column}", self.file, self.line),
        }
    }
}

/// A function as the source has it, and where in it the code is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Source<'a> {
    /// The function's name in the module.
    pub function: &'a str,
    /// The position.
    pub position: Option<Position<'a>>,
}

/// The functions that one frame stands for, innermost first: any that were inlined, and then its own.
#[derive(Clone, Debug)]
pub struct Sources<'a> {
    table: FrameTable<'a>,
    own: &'a str,
    next: Option<u32>,
}

impl<'a> Iterator for Sources<'a> {
    type Item = Source<'a>;

    fn next(&mut self) -> Option<Source<'a>> {
        let link = self.next.take()?;
        let [_, _, _, function, call] = if link == 0 { [0; 5] } else { self.table.fields(link as usize)? };
        // A call's record comes first, so even a corrupt table has an end.
        self.next = (1..link).contains(&call).then_some(call);
        let function = if function == 0 { self.own } else { self.table.string(function)? };
        Some(Source { function, position: self.table.position(link) })
    }
}

/// A function in a frame table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionInfo<'a> {
    /// Its name in the module.
    pub name: &'a str,
    /// The address of its first instruction.
    pub address: usize,
    /// The size of its instructions in bytes.
    pub size: u32,
    /// The bytes from the stack pointer up to the frame pointer in its body, or 0 if it has no frame.
    /// A guest frame's base stands for its frame pointer.
    pub frame_size: u32,
    /// Which stack its frame is on.
    pub kind: FrameKind,
}

/// A safepoint in a frame table.
#[derive(Clone, Copy, Debug)]
pub struct SafepointInfo<'a> {
    table: FrameTable<'a>,
    roots: u32,
    refs: &'a [[u8; 4]],
    position: u32,
}

impl<'a> SafepointInfo<'a> {
    /// Where the live `ref`s are, in bytes from the frame pointer, in rising order.
    pub fn refs(&self) -> impl ExactSizeIterator<Item = i32> + use<'a> {
        offsets(self.refs)
    }

    /// The source position of the call.
    pub fn position(&self) -> Option<Position<'a>> {
        self.table.position(self.position)
    }

    /// All that there is to know of it, which makes sense only if it is in a `guest` function.
    pub fn guest(&self) -> Option<GuestSafepoint<'a>> {
        let [_, stackptr_count, ref_registers, stackptr_registers] =
            self.table.fields(self.roots as usize)?;
        let rest = self.table.words(self.roots as usize)?.get(ROOT_SET_FIELDS + self.refs.len()..)?;
        let (stackptrs, rest) = rest.split_at_checked(stackptr_count as usize)?;
        let [frame_size, needed, live_registers, live_float_registers, overflow_bytes] =
            rest.first_chunk()?.map(u32::from_le_bytes);
        let state = GuestState {
            stackptr_count,
            ref_registers,
            stackptr_registers,
            frame_size,
            needed,
            live_registers,
            live_float_registers,
            overflow_bytes,
        };
        Some(GuestSafepoint { state, refs: self.refs, stackptrs })
    }
}

/// A safepoint of a `guest` function. An offset counts in bytes from the frame's base, but an odd one is
/// one more than an offset in the context's overflow area.
#[derive(Clone, Copy, Debug, Default)]
pub struct GuestSafepoint<'a> {
    /// The frame's size, and the registers.
    pub state: GuestState,
    refs: &'a [[u8; 4]],
    stackptrs: &'a [[u8; 4]],
}

impl<'a> GuestSafepoint<'a> {
    /// Where the `ref`s in memory are.
    #[inline]
    pub fn refs(&self) -> impl ExactSizeIterator<Item = i32> + use<'a> {
        offsets(self.refs)
    }

    /// Where the `stackptr`s in memory are.
    #[inline]
    pub fn stackptrs(&self) -> impl ExactSizeIterator<Item = i32> + use<'a> {
        offsets(self.stackptrs)
    }
}

#[inline]
fn offsets(fields: &[[u8; 4]]) -> impl ExactSizeIterator<Item = i32> {
    fields.iter().map(|&bytes| i32::from_le_bytes(bytes))
}

/// A trap in a frame table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrapInfo<'a> {
    /// The number of the reason.
    pub reason: u32,
    /// The source position of the instruction.
    pub position: Option<Position<'a>>,
}

/// What a frame table of any version says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preamble {
    /// Where the table lies.
    pub address: usize,
    /// The version of its format.
    pub version: u32,
    /// Its whole size in bytes.
    pub size: usize,
    /// The addresses of the code that it describes.
    pub code: Range<usize>,
}

impl Preamble {
    /// Reads the start of a table where it lies in memory, or gives `None` if it is not one.
    pub fn new(bytes: &[u8; PREAMBLE_SIZE]) -> Option<Preamble> {
        let table = FrameTable { bytes };
        let (version, size) = (table.field(VERSION_FIELD)?, table.field(SIZE_FIELD)? as usize);
        let is_table = bytes.starts_with(&MAGIC) && size >= PREAMBLE_SIZE;
        is_table.then(|| Preamble { address: bytes.as_ptr() as usize, version, size, code: table.code() })
    }
}

/// A frame table where it lies in memory. It finds its code relative to its own address.
#[derive(Clone, Copy, Debug)]
pub struct FrameTable<'a> {
    bytes: &'a [u8],
}

impl<'a> FrameTable<'a> {
    /// The table at the start of `bytes`, or `None` if there is no whole table of this version.
    pub fn new(bytes: &'a [u8]) -> Option<FrameTable<'a>> {
        let Preamble { version, size, .. } = Preamble::new(bytes.first_chunk()?)?;
        (version == VERSION && size >= HEADER_SIZE).then_some(FrameTable { bytes: bytes.get(..size)? })
    }

    /// The [`INTERFACE`] that its code was compiled for.
    pub fn interface(&self) -> u32 {
        self.field(INTERFACE_FIELD).unwrap_or_default()
    }

    /// The whole table.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The addresses of the code that the table describes.
    pub fn code(&self) -> Range<usize> {
        let [distance, size] = self.fields(CODE_FIELD).unwrap_or_default();
        let start = self.bytes.as_ptr().addr().wrapping_add_signed(distance as i32 as isize);
        start..start.saturating_add(size as usize)
    }

    /// The function that has an instruction at `address`. For a return address, ask for the byte before.
    pub fn function_at(&self, address: usize) -> Option<FunctionInfo<'a>> {
        let offset = self.offset_of(address)?;
        let [start, size, name, frame_size, kind] = self.last_not_above(FUNCTIONS, offset)?;
        let (name, address) = (self.string(name)?, address - (offset - start) as usize);
        let kind = FrameKind::from_number(kind)?;
        (offset - start < size).then_some(FunctionInfo { name, address, size, frame_size, kind })
    }

    /// Its functions, in the order of their addresses.
    pub fn functions(&self) -> impl Iterator<Item = FunctionInfo<'a>> + use<'a> {
        let (table, records) = (*self, self.records(FUNCTIONS).unwrap_or_default());
        let start = move |record: &[[u8; 4]; 5]| table.code().start + u32::from_le_bytes(record[0]) as usize;
        records.iter().filter_map(move |record| table.function_at(start(record)))
    }

    /// The safepoint whose call returns to `address`.
    pub fn safepoint_at(&self, address: usize) -> Option<SafepointInfo<'a>> {
        let [_, roots, position] = self.exactly(SAFEPOINTS, address)?;
        let count = self.field(roots as usize)?;
        let refs = self.words(roots as usize)?.get(ROOT_SET_FIELDS..)?.get(..count as usize)?;
        Some(SafepointInfo { table: *self, roots, refs, position })
    }

    /// The trap of the instruction that starts at `address`.
    pub fn trap_at(&self, address: usize) -> Option<TrapInfo<'a>> {
        let [_, reason, position] = self.exactly(TRAPS, address)?;
        Some(TrapInfo { reason, position: self.position(position) })
    }

    /// Where the code at `address` comes from. A table with no lines knows more than the function's name only
    /// for the first byte of a trap, and for the last byte of a safepoint's call.
    pub fn sources_at(&self, address: usize) -> Option<Sources<'a>> {
        let function = self.function_at(address)?;
        let trap = self.exactly(TRAPS, address).map(|[.., position]| position);
        let call = || self.exactly(SAFEPOINTS, address.checked_add(1)?).map(|[.., position]| position);
        let line = || {
            let [start, position] = self.last_not_above(LINES, self.offset_of(address)?)?;
            (start >= self.offset_of(function.address)?).then_some(position)
        };
        Some(Sources { table: *self, own: function.name, next: trap.or_else(call).or_else(line).or(Some(0)) })
    }

    fn offset_of(&self, address: usize) -> Option<u32> {
        address.checked_sub(self.code().start)?.try_into().ok()
    }

    fn exactly<const N: usize>(&self, array: Array<N>, address: usize) -> Option<[u32; N]> {
        let offset = self.offset_of(address)?;
        self.last_not_above(array, offset).filter(|record| record[0] == offset)
    }

    fn records<const N: usize>(&self, array: Array<N>) -> Option<&'a [[[u8; 4]; N]]> {
        let [count, start] = self.fields(array.field)?;
        self.words(start as usize)?.as_chunks::<N>().0.get(..count as usize)
    }

    fn last_not_above<const N: usize>(&self, array: Array<N>, offset: u32) -> Option<[u32; N]> {
        let records = self.records(array)?;
        let after = records.partition_point(|record| u32::from_le_bytes(record[0]) <= offset);
        Some(records[..after].last()?.map(u32::from_le_bytes))
    }

    fn position(&self, offset: u32) -> Option<Position<'a>> {
        if offset == 0 {
            return None;
        }
        let [file, line, column] = self.fields(offset as usize)?;
        (file != 0).then_some(Position { file: self.string(file)?, line, column })
    }

    fn string(&self, offset: u32) -> Option<&'a str> {
        let length = self.field(offset as usize)?;
        str::from_utf8(self.bytes.get(offset as usize + 4..)?.get(..length as usize)?).ok()
    }

    fn field(&self, offset: usize) -> Option<u32> {
        self.fields(offset).map(|[field]| field)
    }

    fn fields<const N: usize>(&self, offset: usize) -> Option<[u32; N]> {
        Some(self.words(offset)?.first_chunk()?.map(u32::from_le_bytes))
    }

    fn words(&self, offset: usize) -> Option<&'a [[u8; 4]]> {
        Some(self.bytes.get(offset..)?.as_chunks().0)
    }
}
