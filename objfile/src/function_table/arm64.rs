//! `.xdata` records for arm64, which have one code for each instruction of a prologue or an epilogue.
//!
//! The prologue here ends once x29 is set: from then on the unwinder counts from x29, wherever the stack
//! pointer is. An exit reloads the saved registers while their copies are above the stack pointer, which is
//! still the body. So its epilogue is only `ldp x29, x30, [sp], n` and the instruction after, and it shares
//! the codes of the prologue's first instruction. `n` includes any arguments that the function pops, which
//! its callers do not need to know, since they count from x29 too.

use springtail_codegen::{UnwindOp, UnwindStep};

use super::{FunctionTable, Word, words};
use crate::Placed;

/// The longest fragment. A record's length has room for 1 MiB, and its count of epilogues for this.
const MAX_FRAGMENT: u32 = 0xffff * EPILOGUE;
/// The size of an epilogue.
const EPILOGUE: u32 = 8;

const SET_FP: u8 = 0xe1;
const ADD_FP: u8 = 0xe2;
const NOP: u8 = 0xe3;
const END: u8 = 0xe4;
/// Starts the codes of a fragment whose prologue is elsewhere.
const END_CHAINED: u8 = 0xe5;
/// `stp x29, x30, [sp, -16]!`
const PUSH_LINK: u8 = 0x81;
/// A header's mark that it names one epilogue itself, in place of a list.
const PACKED_EPILOGUE: u32 = 1 << 21;

/// DWARF numbers.
const FP: u16 = 29;
const SP: u16 = 31;
const X19: u16 = 19;
const D8: u16 = 72;

/// Adds the entries of a function, or gives `None` if the format cannot describe it.
pub(super) fn describe(table: &mut FunctionTable, function: &Placed<'_>) -> Option<()> {
    let code = function.code;
    let last = code.unwind.iter().position(|step| matches!(step.op, UnwindOp::Cfa { register: FP, .. }))?;
    let (prologue, rest) = code.unwind.split_at(last + 1);
    let mut fragments = Fragments {
        table,
        text_offset: function.offset,
        codes: codes(prologue)?,
        start: 0,
        epilogues: Vec::new(),
    };
    // Where the exit at hand becomes a leaf that no epilogue covers.
    let mut leaf = None;
    for step in rest {
        match step.op {
            UnwindOp::Cfa { register: SP, offset: 0 } if leaf.is_none() => {
                fragments.add_epilogue(step.offset - 4);
                leaf = Some(step.offset + 4);
            }
            UnwindOp::Cfa { register: SP, .. } => _ = leaf.get_or_insert(step.offset),
            UnwindOp::Recall => {
                if let Some(leaf) = leaf.take().filter(|&leaf| leaf < step.offset) {
                    fragments.close(leaf);
                    fragments.start = step.offset;
                }
            }
            UnwindOp::Remember | UnwindOp::Restored(_) => {}
            UnwindOp::Cfa { .. } | UnwindOp::Saved { .. } => return None,
        }
    }
    fragments.close(code.code_size);
    Some(())
}

/// The codes of a prologue, last first.
fn codes(steps: &[UnwindStep]) -> Option<Vec<u8>> {
    let (mut codes, mut depth) = (vec![END], 0);
    for (steps, count) in steps.chunk_by(|one, other| one.offset == other.offset).zip(1..) {
        let (before, mut saved, mut sets_fp) = (depth, Vec::new(), false);
        for step in steps {
            match step.op {
                _ if step.offset != 4 * count => return None,
                UnwindOp::Cfa { register: SP, offset } => depth = offset,
                UnwindOp::Cfa { register: FP, offset: 16 } => sets_fp = true,
                UnwindOp::Saved { register, offset } => saved.push((register, offset)),
                _ => return None,
            }
        }
        let code = match saved[..] {
            [(FP, -16), (30, -8)] if count == 1 => vec![PUSH_LINK],
            _ if count == 1 => return None,
            [] if sets_fp && depth == 16 => vec![SET_FP],
            [] if sets_fp => vec![ADD_FP, u8::try_from((depth - 16) / 8).ok()?],
            [(first, at)] => save(first, false, depth + at, depth - before)?.into(),
            [(first, at), second] if second == (first + 1, at + 8) => {
                save(first, true, depth + at, depth - before)?.into()
            }
            _ => return None,
        };
        codes.splice(0..0, code);
    }
    Some(codes)
}

/// The code for storing one register or a pair at `offset` from the stack pointer, which the same
/// instruction lowers by `growth`.
fn save(first: u16, is_pair: bool, offset: i32, growth: i32) -> Option<[u8; 2]> {
    let is_float = first >= D8;
    let register = first.checked_sub(if is_float { D8 } else { X19 })?;
    // The opcode, and the width of the field for the distance.
    let (opcode, width): (u16, u32) = match (is_float, is_pair, growth > 0) {
        (false, true, false) => (0xc800, 6),
        (false, true, true) => (0xcc00, 6),
        (false, false, false) => (0xd000, 6),
        (false, false, true) => (0xd400, 5),
        (true, true, false) => (0xd800, 6),
        (true, true, true) => (0xda00, 6),
        (true, false, false) => (0xdc00, 6),
        (true, false, true) => (0xde00, 5),
    };
    let distance = u16::try_from(if growth > 0 { growth / 8 - 1 } else { offset / 8 }).ok()?;
    let fits = distance >> width == 0 && (growth == 0 || offset == 0);
    fits.then(|| (opcode | register << width | distance).to_be_bytes())
}

/// Cuts a function into the stretches that have an entry each.
struct Fragments<'a> {
    table: &'a mut FunctionTable,
    text_offset: u32,
    codes: Vec<u8>,
    /// Where the open fragment and its epilogues start in the function.
    start: u32,
    epilogues: Vec<u32>,
}

impl Fragments<'_> {
    fn add_epilogue(&mut self, offset: u32) {
        if offset + EPILOGUE - self.start > MAX_FRAGMENT {
            self.close(offset);
        }
        self.epilogues.push(offset);
    }

    /// Covers the code up to `end`. The epilogues so far all lie in the first fragment.
    fn close(&mut self, end: u32) {
        while self.start < end {
            let length = (end - self.start).min(MAX_FRAGMENT);
            let record = self.record(length);
            let record = self.table.add_record(record);
            self.table.add_entry(&[Word::Code(self.text_offset + self.start), record]);
            self.start += length;
            self.epilogues.clear();
        }
    }

    fn record(&self, length: u32) -> Vec<Word> {
        let chained: &[u8] = if self.start == 0 { &[] } else { &[END_CHAINED] };
        let codes = [chained, &self.codes].concat();
        let (count, code_words) = (self.epilogues.len() as u32, codes.len().div_ceil(4) as u32);
        let mut record = match count {
            // With neither a prologue nor an epilogue, the format asks for an empty epilogue.
            0 if self.start > 0 => vec![(length / 4) | PACKED_EPILOGUE | code_words << 27],
            ..32 => vec![(length / 4) | count << 22 | code_words << 27],
            _ => vec![length / 4, count | code_words << 16],
        };
        let index = codes.len() as u32 - 2;
        record.extend(self.epilogues.iter().map(|offset| ((offset - self.start) / 4) | index << 22));
        record.into_iter().map(Word::Bits).chain(words(&codes, NOP)).collect()
    }
}
