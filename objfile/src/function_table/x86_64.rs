//! `UNWIND_INFO` for x86-64.
//!
//! The format wants the frame pointer at most 240 bytes above a *base*, and the saved registers above that
//! base. Ours points at the saved frame pointer, with the registers below. So the codes tell of an allocation
//! that the prologue has yet to make, in the same instruction that sets the frame pointer:
//!
//! ```text
//!   push rbp                  PUSH_NONVOL rbp
//!   mov rbp, rsp              ALLOC 32, SET_FPREG with offset 32: the base is rbp - 32
//!   push rbx                  SAVE_NONVOL rbx at base + 24
//!   sub rsp, n
//!   movups [rbp - 32], xmm6   SAVE_XMM128 xmm6 at base + 0
//! ```
//!
//! From the second instruction on the unwinder counts from rbp alone, so it never sees the difference.

use springtail_codegen::{UnwindOp, UnwindStep};

use super::{FunctionTable, Word, words};
use crate::Placed;

const VERSION: u8 = 1;
const CHAINED: u8 = 4 << 3;

const PUSH_NONVOL: u8 = 0;
const ALLOC_LARGE: u8 = 1;
const ALLOC_SMALL: u8 = 2;
const SET_FPREG: u8 = 3;
const SAVE_NONVOL: u8 = 4;
const SAVE_XMM128: u8 = 8;

/// The DWARF numbers of rsp and xmm0.
const STACK_POINTER: u16 = 7;
const FIRST_XMM: u16 = 17;

/// The canonical frame address, as a register and an offset.
type Cfa = (u16, i32);
const LEAF: Cfa = (STACK_POINTER, 8);

/// Adds the entries of a function, or gives `None` if the format cannot describe it.
pub(super) fn describe(table: &mut FunctionTable, function: &Placed<'_>) -> Option<()> {
    let code = function.code;
    let (prologue, rest) = code.unwind.split_at(prologue_length(&code.unwind));
    let info = Info::of(prologue)?;
    let mut primary = None;
    for (start, end, cfa) in regions(rest, info.body, &code.bytes[..code.code_size as usize])? {
        let record = match primary {
            None => info.record(),
            Some(_) if cfa == LEAF => continue,
            // Windows takes a jump to another entry for a tail call, unless the two share a chain.
            Some(entry) if cfa == info.body => {
                words(&[VERSION | CHAINED, 0, 0, info.frame], 0).chain(entry).collect()
            }
            Some(_) if cfa.0 == STACK_POINTER && !info.saves => {
                Info::of(&[UnwindStep { offset: 0, op: UnwindOp::Cfa { register: cfa.0, offset: cfa.1 } }])?
                    .record()
            }
            Some(_) => return None,
        };
        let [start, end] = [start, end].map(|offset| Word::Code(function.offset + offset));
        let entry = [start, end, table.add_record(record)];
        table.add_entry(&entry);
        primary.get_or_insert(entry);
    }
    Some(())
}

/// How many of the steps build the frame.
fn prologue_length(steps: &[UnwindStep]) -> usize {
    let mut cfa = LEAF;
    let builds = |step: &&UnwindStep| match step.op {
        UnwindOp::Cfa { register, offset } => {
            let before = std::mem::replace(&mut cfa, (register, offset));
            before.0 == STACK_POINTER && (register != STACK_POINTER || offset > before.1)
        }
        op => matches!(op, UnwindOp::Saved { .. }),
    };
    steps.iter().take_while(|step| step.offset <= u8::MAX.into()).take_while(builds).count()
}

/// Cuts `code` wherever the steps after the prologue change the CFA, but not before a return: the unwinder
/// knows that epilogue by its shape. Restoring a register needs no cut, since its copy is still there.
fn regions(steps: &[UnwindStep], body: Cfa, code: &[u8]) -> Option<Vec<(u32, u32, Cfa)>> {
    let size = code.len() as u32;
    let (mut regions, mut remembered, mut cfa) = (vec![(0, size, body)], Vec::new(), body);
    for step in steps.iter().take_while(|step| step.offset < size) {
        match step.op {
            UnwindOp::Cfa { register, offset } => cfa = (register, offset),
            UnwindOp::Remember => remembered.push(cfa),
            UnwindOp::Recall => cfa = remembered.pop()?,
            UnwindOp::Restored(_) => {}
            UnwindOp::Saved { .. } => return None,
        }
        let is_return = cfa == LEAF && matches!(code[step.offset as usize], 0xc2 | 0xc3);
        let last = regions.last_mut()?;
        if cfa != last.2 && !is_return {
            last.1 = step.offset;
            regions.push((step.offset, size, cfa));
        }
    }
    regions.retain(|(start, end, _)| start < end);
    Some(regions)
}

/// A prologue in the format's terms.
struct Info {
    size: u8,
    /// The frame register, and above it its offset in units of 16 bytes.
    frame: u8,
    /// The codes, last first, in two-byte slots.
    codes: Vec<u8>,
    saves: bool,
    /// The CFA that it ends with.
    body: Cfa,
}

impl Info {
    fn of(steps: &[UnwindStep]) -> Option<Info> {
        let mut info = Info { size: 0, frame: 0, codes: Vec::new(), saves: false, body: LEAF };
        // How far below the CFA the lowest saved register and the base are.
        let (mut lowest, mut base) = (0, 0);
        for step in steps {
            match step.op {
                UnwindOp::Saved { offset, .. } => (lowest, info.saves) = (lowest.max(-offset), true),
                UnwindOp::Cfa { offset, .. } => base = offset,
                _ => {}
            }
        }
        let mut steps = steps.iter().peekable();
        while let Some(step) = steps.next() {
            info.size = step.offset as u8;
            match step.op {
                UnwindOp::Cfa { register, offset } => {
                    let growth = u32::try_from(offset - info.body.1).ok()?;
                    info.body = (register, offset);
                    let is_push = |next: &&UnwindStep| {
                        let is_on_top =
                            matches!(next.op, UnwindOp::Saved { offset: at, .. } if at == -offset);
                        next.offset == step.offset && growth == 8 && is_on_top
                    };
                    if register != STACK_POINTER {
                        let above_base = ((lowest - offset).max(0) as u32).next_multiple_of(16);
                        info.frame = number(register)? | u8::try_from(above_base).ok()?;
                        base = offset + above_base as i32;
                        info.allocate(growth + above_base);
                        info.add(SET_FPREG, 0, &[]);
                    } else if let Some(&UnwindStep { op: UnwindOp::Saved { register, .. }, .. }) =
                        steps.next_if(is_push)
                    {
                        info.add(PUSH_NONVOL, number(register)?, &[]);
                    } else {
                        info.allocate(growth);
                    }
                }
                UnwindOp::Saved { register, offset } => {
                    let (op, number, unit) = match register.checked_sub(FIRST_XMM) {
                        Some(xmm) => (SAVE_XMM128, xmm as u8, 16),
                        None => (SAVE_NONVOL, number(register)?, 8),
                    };
                    let slots =
                        u16::try_from((base + offset) / unit).ok().filter(|_| (base + offset) % unit == 0)?;
                    info.add(op, number, &slots.to_le_bytes());
                }
                _ => return None,
            }
        }
        Some(info)
    }

    fn add(&mut self, op: u8, operand: u8, more: &[u8]) {
        self.codes.splice(0..0, [self.size, op | operand << 4].iter().chain(more).copied());
    }

    fn allocate(&mut self, bytes: u32) {
        match u16::try_from(bytes / 8) {
            Ok(0) => {}
            Ok(slots @ ..=16) => self.add(ALLOC_SMALL, slots as u8 - 1, &[]),
            Ok(slots) => self.add(ALLOC_LARGE, 0, &slots.to_le_bytes()),
            Err(_) => self.add(ALLOC_LARGE, 1, &bytes.to_le_bytes()),
        }
    }

    fn record(&self) -> Vec<Word> {
        let header = [VERSION, self.size, (self.codes.len() / 2) as u8, self.frame];
        words(&header, 0).chain(words(&self.codes, 0)).collect()
    }
}

/// An integer register's number in the instruction set, from its DWARF number.
fn number(dwarf: u16) -> Option<u8> {
    [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15].get(usize::from(dwarf)).copied()
}

#[cfg(test)]
mod tests {
    use UnwindOp::{Recall, Remember, Saved};
    use Word::{Bits, Code};
    use springtail_codegen::CompiledFunction;
    use springtail_ir::{CallConv, Linkage, Module, Signature};

    use super::*;

    const RSP: u16 = STACK_POINTER;
    const RBP: u16 = 6;

    fn cfa(register: u16, offset: i32) -> UnwindOp {
        UnwindOp::Cfa { register, offset }
    }

    /// The table of 64 bytes of code that has a `ret` at 60.
    fn table(steps: &[(u32, UnwindOp)]) -> Option<FunctionTable> {
        let mut code = CompiledFunction { bytes: vec![0x90; 64], code_size: 64, ..Default::default() };
        code.bytes[60] = 0xc3;
        code.unwind.extend(steps.iter().map(|&(offset, op)| UnwindStep { offset, op }));
        let mut table = FunctionTable::default();
        let id = Module::new()
            .declare_function("f", Linkage::Local, Signature::new(CallConv::C, &[], &[]))
            .unwrap();
        describe(&mut table, &Placed { id, offset: 0, code: &code })?;
        Some(table)
    }

    /// Wine unwinds well enough without the chain, so only this test misses it.
    #[test]
    fn a_tail_call_leaves_a_gap_and_the_rest_is_chained() {
        let exit = |start| [(start, Remember), (start + 5, cfa(RSP, 8)), (start + 6, Recall)];
        let prologue = [
            (1, cfa(RSP, 16)),
            (1, Saved { register: RBP, offset: -16 }),
            (4, cfa(RBP, 16)),
            (5, Saved { register: 3, offset: -24 }),
        ];
        let table = table(&[&prologue[..], &exit(20), &exit(55)].concat()).unwrap();
        let first = [Code(0), Code(25), Word::Info(0)];
        assert_eq!(table.entries, [first, [Code(26), Code(64), Word::Info(16)]].concat());
        let bits = [0x1505_0501, 0x0001_3405, 0x1204_0304, 0x5001, 0x1500_0021].map(Bits);
        assert_eq!(table.info, [&bits[..], &first].concat());
    }

    #[test]
    fn a_frame_needs_no_frame_pointer() {
        for (size, codes) in [
            (8, &[0x0001_0701, 0x0207][..]),
            (128, &[0x0001_0701, 0xf207]),
            (136, &[0x0002_0701, 0x0011_0107]),
            (0x8_0000, &[0x0003_0701, 0x1107, 8]),
        ] {
            let table =
                table(&[(7, cfa(RSP, 8 + size)), (60, cfa(RSP, 8)), (61, cfa(RSP, 8 + size))]).unwrap();
            assert_eq!(table.entries, [Code(0), Code(64), Word::Info(0)]);
            assert!(table.info.iter().copied().eq(codes.iter().copied().map(Bits)), "{size}: {table:x?}");
        }
    }

    #[test]
    fn what_the_format_cannot_say_is_refused() {
        let far_save = [(4, cfa(RBP, 8)), (9, Saved { register: 3, offset: -8 - 248 })];
        assert!(table(&far_save).is_none());
        assert!(table(&[(4, cfa(RSP, 24)), (9, Remember), (12, cfa(3, 24))]).is_none());
    }
}
