//! Unwind steps as DWARF call frame information.

use gimli::write::{
    self, Address, CallFrameInstruction, CommonInformationEntry, EndianVec, FrameDescriptionEntry, Writer,
};
use gimli::{DwEhPe, Encoding, Format, LittleEndian, Register};
use springtail_codegen::UnwindOp;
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
        for function in self.functions() {
            let size = function.code.code_size;
            let mut description = FrameDescriptionEntry::new(Address::Constant(0), size);
            for step in function.code.unwind.iter().take_while(|step| step.offset < size) {
                description.add_instruction(step.offset, entry.instruction(step.op));
            }
            table.add_fde(common, description);
        }

        let mut out = write::EhFrame(Output { bytes: EndianVec::new(LittleEndian), fields: Vec::new() });
        table
            .write_eh_frame(&mut out)
            .map_err(|error| Error::new(format!("the unwind steps cannot be encoded: {error}")))?;
        Ok(EhFrame { bytes: out.0.bytes.into_vec(), address_fields: out.0.fields })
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
