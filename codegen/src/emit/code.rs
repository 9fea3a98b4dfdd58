//! The buffer that a target assembles into, with its labels and fix-ups.
//!
//! A *span* is a piece of code whose bytes, and perhaps size, depend on the distance to a label. Each
//! starts at its smallest, and grows until all of them reach. Everything else that is recorded at an
//! offset is then moved by the growth before it.

use std::fmt::Debug;

use springtail_ir::{TrapCode, Value};

use crate::{Frame, Relocation, RelocationKind, RelocationTarget, UnwindOp, UnwindStep};

/// After this many rounds of growth, every span that could still fall short grows at once, which keeps
/// chains of jumps that push each other out of range from taking a round each.
const PATIENT_ROUNDS: usize = 8;
/// No span's largest size is more than this many times its smallest.
const MOST_GROWTH: i64 = 8;
/// The alignment of the data that follows the instructions, and of the word that a patch writes.
const DATA_ALIGN: u32 = 8;

/// A place in the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(pub(super) u32);

/// A target's ways of referring to a label: its jumps, its loads of constants and its table entries.
pub trait Spans: Copy + Debug + Send {
    /// The bytes needed to reach `distance`, which counts from the span's start, or from its anchor. It is
    /// never 0, never falls as the distance gets further from 0, and at most eight times the size for 0.
    fn size(self, distance: i64) -> u8;

    /// Appends exactly `size` bytes. The size is one that [`Spans::size`] gives, and is enough.
    fn write(self, size: u8, distance: i64, out: &mut Vec<u8>);

    /// A byte that can stand before any instruction that is patched, as a part of it that changes nothing.
    const PREFIX: u8 = 0;
}

#[derive(Clone, Copy, Debug)]
struct Span<S> {
    offset: u32,
    /// `None` for padding.
    kind: Option<S>,
    /// How many bytes after the padding must lie in one aligned word. It is 0 before the data.
    patched: u8,
    label: Label,
    anchor: Option<Label>,
    reserved: u8,
    size: u8,
    /// How much the spans before it have grown.
    shift: u32,
}

/// Machine code in the making. dynasm's macros write to it through `push` and `extend`.
#[derive(Debug)]
pub struct Code<S> {
    /// The function's frame.
    pub frame: Frame,
    bytes: Vec<u8>,
    /// The offset of each label, and the number of spans before it.
    labels: Vec<(u32, u32)>,
    spans: Vec<Span<S>>,
    /// Where the latest instruction that may be revised ends, or 0.
    revisable_end: u32,
    /// The IR instruction at hand.
    pub(super) inst: Value,
    /// The IR instruction that a trap site here belongs to.
    pub(super) access: Value,
    pub(super) relocations: Vec<Relocation>,
    pub(super) unwind: Vec<UnwindStep>,
    pub(super) traps: Vec<(u32, TrapCode, Value)>,
    /// The traps to put after the function's last block.
    pub(super) trap_stubs: Vec<(Label, TrapCode, Value)>,
    /// Whether each instruction needs trap stubs of its own, to keep its position.
    pub(super) has_positions: bool,
}

impl<S> Default for Code<S> {
    fn default() -> Self {
        Code {
            frame: Frame::default(),
            bytes: Vec::new(),
            labels: Vec::new(),
            spans: Vec::new(),
            revisable_end: 0,
            inst: Value::NONE,
            access: Value::NONE,
            relocations: Vec::new(),
            unwind: Vec::new(),
            traps: Vec::new(),
            trap_stubs: Vec::new(),
            has_positions: false,
        }
    }
}

impl<S: Spans> Code<S> {
    const UNBOUND: (u32, u32) = (u32::MAX, u32::MAX);

    pub(super) fn reset(&mut self, labels: usize) {
        self.bytes.clear();
        self.spans.clear();
        self.revisable_end = 0;
        self.relocations.clear();
        self.unwind.clear();
        self.traps.clear();
        self.trap_stubs.clear();
        crate::refill(&mut self.labels, labels, Self::UNBOUND);
    }

    /// The bytes so far, with zeros for the spans.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub(super) fn offset(&self) -> u32 {
        self.bytes.len() as u32
    }

    /// Appends a byte.
    #[inline]
    pub fn push(&mut self, byte: u8) {
        self.bytes.push(byte);
    }

    /// Appends bytes.
    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Appends the low `count` bytes of `bytes`, which takes no branch on the count.
    #[inline]
    pub fn push_some(&mut self, bytes: u64, count: u32) {
        let end = self.bytes.len() + count as usize;
        self.extend(&bytes.to_le_bytes());
        self.bytes.truncate(end);
    }

    /// Appends a signed byte.
    #[inline]
    pub fn push_i8(&mut self, value: i8) {
        self.push(value as u8);
    }

    /// Appends 16 bits.
    #[inline]
    pub fn push_i16(&mut self, value: i16) {
        self.extend(&value.to_le_bytes());
    }

    /// Appends 32 bits.
    #[inline]
    pub fn push_i32(&mut self, value: i32) {
        self.extend(&value.to_le_bytes());
    }

    /// Appends 32 bits.
    #[inline]
    pub fn push_u32(&mut self, value: u32) {
        self.extend(&value.to_le_bytes());
    }

    /// Appends a 32-bit instruction that the next may be merged into.
    #[inline]
    pub fn push_revisable(&mut self, word: u32) {
        self.push_u32(word);
        self.revisable_end = self.offset();
    }

    /// That instruction, if neither code nor a label has followed it.
    #[inline]
    pub fn revisable(&self) -> Option<u32> {
        let last = self.bytes.last_chunk().filter(|_| self.revisable_end == self.offset())?;
        Some(u32::from_le_bytes(*last))
    }

    /// Replaces it, for good.
    #[inline]
    pub fn revise(&mut self, word: u32) {
        self.bytes.truncate(self.bytes.len() - size_of::<u32>());
        self.push_u32(word);
        self.revisable_end = 0;
    }

    /// Makes a label, to bind once.
    #[inline]
    pub fn label(&mut self) -> Label {
        self.labels.push(Self::UNBOUND);
        Label(self.labels.len() as u32 - 1)
    }

    /// Puts `label` here.
    #[inline]
    pub fn bind(&mut self, label: Label) {
        self.labels[label.0 as usize] = (self.offset(), self.spans.len() as u32);
        self.revisable_end = 0;
    }

    /// Appends a span that refers to `label`.
    #[inline]
    pub fn span(&mut self, kind: S, label: Label) {
        self.add_span(Some(kind), label, None);
    }

    /// Appends a span that holds the distance from `anchor` to `label`.
    pub fn anchored_span(&mut self, kind: S, label: Label, anchor: Label) {
        self.add_span(Some(kind), label, Some(anchor));
    }

    #[inline]
    fn add_span(&mut self, kind: Option<S>, label: Label, anchor: Option<Label>) {
        let (offset, size) = (self.offset(), kind.map_or(0, |kind| kind.size(0)));
        self.spans.push(Span { offset, kind, patched: 0, label, anchor, reserved: size, size, shift: 0 });
        self.bytes.resize(self.bytes.len() + usize::from(size), 0);
    }

    /// Appends as many of [`Spans::PREFIX`] as it takes for the next `patched` bytes to lie in one aligned
    /// word of eight.
    pub fn prefix_patch(&mut self, patched: u8) {
        self.add_span(None, Label(0), None);
        self.spans.last_mut().expect("it was just added").patched = patched;
    }

    /// Records that the field or instruction that comes next refers to a symbol.
    #[inline]
    pub fn relocate(&mut self, kind: RelocationKind, target: RelocationTarget, addend: i32) {
        self.relocations.push(Relocation { offset: self.offset(), kind, target, addend });
    }

    /// Records how the instruction just appended changes unwinding.
    #[inline]
    pub fn unwind(&mut self, op: UnwindOp) {
        self.unwind.push(UnwindStep { offset: self.offset(), op });
    }

    /// Records that the instruction that comes next traps, or may fault.
    #[inline]
    pub fn trap_site(&mut self, code: TrapCode) {
        self.traps.push((self.offset(), code, self.access));
    }

    /// A label, out of line, where the instruction at hand traps.
    pub fn trap_label(&mut self, code: TrapCode) -> Label {
        if !self.has_positions
            && let Some(stub) = self.trap_stubs.iter().find(|stub| stub.1 == code)
        {
            return stub.0;
        }
        let label = self.label();
        self.trap_stubs.push((label, code, self.inst));
        label
    }

    /// Ends the instructions. What follows is aligned data.
    pub(super) fn start_data(&mut self) {
        self.add_span(None, Label(0), None);
    }

    /// Settles the size of every span, and gives the whole size.
    pub(super) fn relax(&mut self) -> u64 {
        for round in 0.. {
            let mut shift = 0u64;
            let has_data =
                self.spans.last().is_some_and(|last| last.kind.is_some() || last.offset < self.offset());
            for span in &mut self.spans {
                if span.kind.is_none() {
                    let room = (span.offset.wrapping_add(shift as u32).wrapping_neg() % DATA_ALIGN) as u8;
                    span.size = if room < span.patched || span.patched == 0 && has_data { room } else { 0 };
                }
                span.shift = shift as u32;
                shift += u64::from(span.size - span.reserved);
            }
            let mut has_grown = false;
            for index in 0..self.spans.len() {
                let Span { kind: Some(kind), size, .. } = self.spans[index] else { continue };
                let margin = if round == PATIENT_ROUNDS { MOST_GROWTH } else { 1 };
                let needed = kind.size(self.distance(&self.spans[index]) * margin);
                if needed > size {
                    (self.spans[index].size, has_grown) = (needed, true);
                }
            }
            if !has_grown {
                return self.bytes.len() as u64 + shift;
            }
        }
        unreachable!("spans cannot grow for ever")
    }

    /// Where `label` ends up.
    #[inline]
    pub(super) fn address(&self, label: Label) -> u32 {
        let (offset, spans_before) = self.labels[label.0 as usize];
        let last = spans_before.checked_sub(1).map(|last| &self.spans[last as usize]);
        offset.wrapping_add(
            last.map_or(0, |span| span.shift.wrapping_add(u32::from(span.size - span.reserved))),
        )
    }

    #[inline]
    fn distance(&self, span: &Span<S>) -> i64 {
        let origin = span.anchor.map_or(span.offset.wrapping_add(span.shift), |anchor| self.address(anchor));
        i64::from(self.address(span.label)) - i64::from(origin)
    }

    /// Maps offsets within the instructions to where they end up. They must come in rising order.
    pub(super) fn offset_mapper(&self) -> impl FnMut(u32) -> u32 {
        let mut rest = &self.spans[..];
        move |offset| {
            // The padding's span comes after every instruction, so one is always left.
            while rest[0].offset < offset {
                rest = &rest[1..];
            }
            offset + rest[0].shift
        }
    }

    /// Writes the finished bytes.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let mut copied = 0;
        out.clear();
        for span in &self.spans {
            out.extend_from_slice(&self.bytes[copied..span.offset as usize]);
            copied = span.offset as usize + usize::from(span.reserved);
            let end = out.len() + usize::from(span.size);
            match span.kind {
                Some(kind) => kind.write(span.size, self.distance(span), out),
                None => out.resize(end, if span.patched == 0 { 0 } else { S::PREFIX }),
            }
            assert_eq!(out.len(), end, "{:?} wrote the wrong number of bytes", span.kind);
        }
        out.extend_from_slice(&self.bytes[copied..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A jump that is just its distance, in one byte or in four.
    #[derive(Clone, Copy, Debug)]
    struct Jump;

    impl Spans for Jump {
        fn size(self, distance: i64) -> u8 {
            if i8::try_from(distance).is_ok() { 1 } else { 4 }
        }

        fn write(self, size: u8, distance: i64, out: &mut Vec<u8>) {
            out.extend(&distance.to_le_bytes()[..size.into()]);
        }
    }

    /// Each jump only just reaches over the next, and the last does not reach. So one more grows in each round.
    #[test]
    fn jumps_that_push_each_other_out_of_range_all_arrive() {
        let mut code = Code::default();
        let labels: Vec<_> = (0..4 * PATIENT_ROUNDS).map(|_| code.label()).collect();
        let mut starts = Vec::new();
        for (index, &label) in labels.iter().enumerate() {
            starts.push(code.label());
            code.bind(starts[index]);
            code.span(Jump, label);
            code.extend(&[0; 26]);
            labels[..index].last().into_iter().for_each(|&earlier| code.bind(earlier));
            code.extend(&[0; 73]);
        }
        code.extend(&[0; 100]);
        code.bind(labels[labels.len() - 1]);
        code.start_data();
        let mut bytes = Vec::new();
        let size = code.relax();
        code.write(&mut bytes);
        assert_eq!((bytes.len() as u64, size as usize), (size, 103 * labels.len() + 100));
        for (start, label) in starts.into_iter().zip(labels) {
            let start = code.address(start);
            let distance = u32::from_le_bytes(*bytes[start as usize..].first_chunk().unwrap());
            assert_eq!(start + distance, code.address(label));
        }
    }
}
