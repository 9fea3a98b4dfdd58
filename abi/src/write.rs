//! Writing a frame table.

use std::collections::HashMap;

use crate::Position;
use crate::format::*;

/// A set of roots in the table being built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RootSet(u32);

/// A position in the table being built. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PositionLink(u32);

/// Builds one frame table. The records of each kind must come in the order of their offsets.
///
/// Equal root sets, positions and file names are stored once. The bytes depend only on the calls made.
#[derive(Debug)]
pub struct TableBuilder<'a> {
    /// The header and the shared records.
    bytes: Vec<u8>,
    functions: Vec<[u32; 5]>,
    safepoints: Vec<[u32; 3]>,
    traps: Vec<[u32; 3]>,
    lines: Vec<[u32; 2]>,
    root_sets: HashMap<(&'a [i32], Option<GuestState>), u32>,
    /// The names of files and of inlined functions.
    names: HashMap<&'a str, u32>,
    positions: HashMap<[u32; 5], u32>,
}

impl Default for TableBuilder<'_> {
    fn default() -> Self {
        TableBuilder {
            bytes: vec![0; HEADER_SIZE],
            functions: Vec::new(),
            safepoints: Vec::new(),
            traps: Vec::new(),
            lines: Vec::new(),
            root_sets: HashMap::new(),
            names: HashMap::new(),
            positions: HashMap::new(),
        }
    }
}

impl<'a> TableBuilder<'a> {
    /// Adds the function that takes `size` bytes from the code offset `start`.
    pub fn function(&mut self, name: &str, start: u32, size: u32, frame_size: u32, kind: FrameKind) {
        let name = push_string(&mut self.bytes, name);
        self.functions.push([start, size, name, frame_size, kind.number()]);
    }

    /// The set of roots at these offsets: the `ref`s in rising order, then any `stackptr`s likewise.
    pub fn root_set(&mut self, offsets: &'a [i32], guest: Option<GuestState>) -> RootSet {
        RootSet(*self.root_sets.entry((offsets, guest)).or_insert_with(|| {
            let GuestState { stackptr_count, ref_registers, stackptr_registers, .. } =
                guest.unwrap_or_default();
            let head: [u32; ROOT_SET_FIELDS] =
                [offsets.len() as u32 - stackptr_count, stackptr_count, ref_registers, stackptr_registers];
            let tail = guest.into_iter().flat_map(|it| {
                [it.frame_size, it.needed, it.live_registers, it.live_float_registers, it.overflow_bytes]
            });
            let offsets = offsets.iter().map(|&offset| offset as u32);
            push_fields(&mut self.bytes, head.into_iter().chain(offsets).chain(tail))
        }))
    }

    /// Adds the safepoint whose call returns to the code offset `offset`.
    pub fn safepoint(&mut self, offset: u32, roots: RootSet, position: PositionLink) {
        self.safepoints.push([offset, roots.0, position.0]);
    }

    /// Adds the trap of the instruction at the code offset `offset`.
    pub fn trap(&mut self, offset: u32, reason: u32, position: PositionLink) {
        self.traps.push([offset, reason, position.0]);
    }

    /// Says where the code comes from, from the code offset `start` up to the next line or function.
    pub fn line(&mut self, start: u32, position: PositionLink) {
        self.lines.push([start, position.0]);
    }

    /// A position in a function's own code.
    pub fn position(&mut self, position: Option<Position<'a>>) -> PositionLink {
        position.map_or(PositionLink(0), |_| self.record(position, 0, 0))
    }

    /// A position in the code of `function`, which was inlined at the position `call`. With no `call`, it has
    /// taken the place of the whole frame.
    pub fn inlined_position(
        &mut self,
        position: Option<Position<'a>>,
        function: &'a str,
        call: Option<PositionLink>,
    ) -> PositionLink {
        let call = call.map_or(0, |call| if call.0 == 0 { self.record(None, 0, 0).0 } else { call.0 });
        let function = self.name(function);
        self.record(position, function, call)
    }

    fn name(&mut self, name: &'a str) -> u32 {
        *self.names.entry(name).or_insert_with(|| push_string(&mut self.bytes, name))
    }

    fn record(&mut self, position: Option<Position<'a>>, function: u32, call: u32) -> PositionLink {
        let [file, line, column] = position.map_or([0; 3], |it| [self.name(it.file), it.line, it.column]);
        let fields = [file, line, column, function, call];
        PositionLink(*self.positions.entry(fields).or_insert_with(|| push_fields(&mut self.bytes, fields)))
    }

    /// The table of `code_size` bytes of code, with zero in its [`CODE_FIELD`]. It is `None` if the table
    /// would take 2 GiB or more.
    pub fn finish(self, code_size: u32) -> Option<Vec<u8>> {
        let mut bytes = self.bytes;
        push_array(&mut bytes, FUNCTIONS, &self.functions);
        push_array(&mut bytes, SAFEPOINTS, &self.safepoints);
        push_array(&mut bytes, TRAPS, &self.traps);
        push_array(&mut bytes, LINES, &self.lines);
        let size = i32::try_from(bytes.len()).ok()?;
        bytes[..MAGIC.len()].copy_from_slice(&MAGIC);
        set_field(&mut bytes, VERSION_FIELD, VERSION);
        set_field(&mut bytes, SIZE_FIELD, size as u32);
        set_field(&mut bytes, CODE_SIZE_FIELD, code_size);
        set_field(&mut bytes, INTERFACE_FIELD, INTERFACE);
        Some(bytes)
    }
}

fn set_field(bytes: &mut [u8], offset: usize, value: u32) {
    bytes[offset..offset + 4].copy_from_slice(&value.to_le_bytes());
}

fn push_fields(bytes: &mut Vec<u8>, fields: impl IntoIterator<Item = u32>) -> u32 {
    let offset = bytes.len() as u32;
    fields.into_iter().for_each(|field| bytes.extend_from_slice(&field.to_le_bytes()));
    offset
}

fn push_string(bytes: &mut Vec<u8>, text: &str) -> u32 {
    let offset = push_fields(bytes, [text.len() as u32]);
    bytes.extend_from_slice(text.as_bytes());
    bytes.resize((bytes.len() + 1).next_multiple_of(4), 0);
    offset
}

fn push_array<const N: usize>(bytes: &mut Vec<u8>, array: Array<N>, records: &[[u32; N]]) {
    debug_assert!(records.is_sorted_by_key(|record| record[0]));
    let offset = push_fields(bytes, records.as_flattened().iter().copied());
    set_field(bytes, array.field, records.len() as u32);
    set_field(bytes, array.field + 4, offset);
}
