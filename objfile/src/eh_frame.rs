//! Unwind steps as DWARF call frame information.

use std::collections::HashMap;

use gimli::write::{
    self, Address, CallFrameInstruction, CommonInformationEntry, EndianVec, FrameDescriptionEntry, Writer,
};
use gimli::{DwEhPe, Encoding, Format, LittleEndian, Register};
use springtail_codegen::{UnwindOp, UnwindStep};
use springtail_ir::Error;

use crate::{Machine, Text};

/// The contents of an `.eh_frame` section, with no terminator.
#[derive(Debug)]
pub struct EhFrame {
    /// The bytes, with zeros where the functions' addresses go.
    pub bytes: Vec<u8>,
    /// For each function of the text, the field that takes the signed 32-bit distance from itself to the
    /// function.
    pub address_fields: Vec<usize>,
}

/// How a machine's frame looks at the first instruction of a function.
struct Entry {
    instruction_align: u8,
    stack_pointer: u16,
    return_address: u16,
    /// The bytes that a call pushes: the return address, or nothing if that is in a register.
    pushed: i32,
}

impl Entry {
    fn of(machine: Machine) -> Entry {
        match machine {
            Machine::X86_64 => {
                Entry { instruction_align: 1, stack_pointer: 7, return_address: 16, pushed: 8 }
            }
            Machine::X86_32 => Entry { instruction_align: 1, stack_pointer: 4, return_address: 8, pushed: 4 },
            Machine::Arm64 => {
                Entry { instruction_align: 4, stack_pointer: 31, return_address: 30, pushed: 0 }
            }
        }
    }

    fn instruction(&self, op: UnwindOp) -> CallFrameInstruction {
        match op {
            UnwindOp::Cfa { register, offset } => CallFrameInstruction::Cfa(Register(register), offset),
            UnwindOp::Saved { register, offset } => CallFrameInstruction::Offset(Register(register), offset),
            // libgcc reads `DW_CFA_restore` as "not saved", whatever the initial rule was.
            UnwindOp::Restored(register) if register == self.return_address && self.pushed != 0 => {
                CallFrameInstruction::Offset(Register(register), -self.pushed)
            }
            UnwindOp::Restored(register) => CallFrameInstruction::Restore(Register(register)),
            UnwindOp::Remember => CallFrameInstruction::RememberState,
            UnwindOp::Recall => CallFrameInstruction::RestoreState,
        }
    }
}

impl Text<'_> {
    /// The unwind data of every function.
    pub fn eh_frame(&self) -> Result<EhFrame, Error> {
        let entry = Entry::of(self.machine);
        let word = self.machine.word_size().bytes();
        let encoding = Encoding { address_size: word as u8, format: Format::Dwarf32, version: 1 };
        let return_address = Register(entry.return_address);
        let mut common =
            CommonInformationEntry::new(encoding, entry.instruction_align, -(word as i8), return_address);
        common.fde_address_encoding = gimli::DW_EH_PE_pcrel | gimli::DW_EH_PE_sdata4;
        common.add_instruction(CallFrameInstruction::Cfa(Register(entry.stack_pointer), entry.pushed));
        if entry.pushed != 0 {
            common.add_instruction(CallFrameInstruction::Offset(return_address, -entry.pushed));
        }

        let mut table = write::FrameTable::default();
        let common = table.add_cie(common);
        // A JIT's entries come in thousands, and of a few shapes. Each shape is encoded once, and copied.
        let (mut shapes, mut originals) = (HashMap::<u32, Vec<(&[UnwindStep], usize)>>::new(), Vec::new());
        for function in self.functions() {
            let (size, steps, mut original) =
                (function.code.code_size, &function.code.unwind[..], table.fde_count());
            if function.code.is_entry {
                let alike = shapes.entry(size).or_default();
                match alike.iter().find(|shape| shape.0 == steps) {
                    Some(shape) => original = shape.1,
                    None => alike.push((steps, original)),
                }
            }
            originals.push(original);
            if original < table.fde_count() {
                continue;
            }
            let mut description = FrameDescriptionEntry::new(Address::Constant(0), size);
            for step in steps.iter().take_while(|step| step.offset < size) {
                description.add_instruction(step.offset, entry.instruction(step.op));
            }
            table.add_fde(common, description);
        }

        let mut out = write::EhFrame(Output { bytes: EndianVec::new(LittleEndian), fields: Vec::new() });
        table
            .write_eh_frame(&mut out)
            .map_err(|error| Error::new(format!("the unwind steps cannot be encoded: {error}")))?;
        let mut eh_frame = EhFrame { bytes: out.0.bytes.into_vec(), address_fields: Vec::new() };
        let mut taken = 0;
        for original in originals {
            let field = out.0.fields[original];
            let field = if original < taken { eh_frame.copy(field) } else { field };
            eh_frame.address_fields.push(field);
            taken = taken.max(original + 1);
        }
        Ok(eh_frame)
    }
}

impl EhFrame {
    /// Appends a copy of the entry with this address field, and gives the copy's. Before that field are the length of
    /// the rest, and the distance from itself back to the common entry, which is the first.
    fn copy(&mut self, field: usize) -> usize {
        let (start, copy) = (field - 8, self.bytes.len());
        let length = u32::from_le_bytes(*self.bytes[start..].first_chunk().expect("an entry has a length"));
        self.bytes.extend_from_within(start..start + 4 + length as usize);
        self.bytes[copy + 4..copy + 8].copy_from_slice(&(copy as u32 + 4).to_le_bytes());
        copy + 8
    }
}

/// A writer that leaves addresses blank and notes where they go.
struct Output {
    bytes: EndianVec<LittleEndian>,
    fields: Vec<usize>,
}

impl Writer for Output {
    type Endian = LittleEndian;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        self.bytes.len()
    }

    fn write(&mut self, bytes: &[u8]) -> write::Result<()> {
        self.bytes.write(bytes)
    }

    fn write_at(&mut self, offset: usize, bytes: &[u8]) -> write::Result<()> {
        self.bytes.write_at(offset, bytes)
    }

    fn write_eh_pointer(&mut self, _: Address, _: DwEhPe, _: u8) -> write::Result<()> {
        self.fields.push(self.len());
        self.write_u32(0)
    }
}
