//! Frame tables in ELF, and the note by which they are found.
//!
//! Linkers gather loaded notes into a segment of their own, and keep them, with what they refer to, under
//! `--gc-sections`. The note points to a run of tables that ends in a zero word. If each function has its own
//! section, so has each piece of the run. They share a name, which keeps them together and in order:
//!
//! ```text
//!   note ------+------------------------------+
//!              v                              v
//!              | (empty) | table | table | ... | 0 |
//!                           ^ |
//!                           | v
//!                         function
//! ```
//!
//! Only its function refers to a table, by a relocation that changes nothing. So both stay or both go.

use object::elf;
use springtail_abi::{CODE_FIELD, NOTE_START};
use springtail_ir::Error;

use super::{Types, add_section};
use crate::Text;
use crate::sections::{Place, Sections};

pub(super) fn add_frame_tables(sections: &mut Sections<'_>, text: &Text<'_>) -> Result<(), Error> {
    let Types { relative, keep, .. } = Types::of(text.machine);
    let add_piece = |sections: &mut Sections<'_>, bytes| {
        add_section(sections, ".springtail_frames", elf::SHT_PROGBITS, bytes, 4)
    };
    let add_table = |sections: &mut Sections<'_>, bytes, code: Place| {
        let table = add_piece(sections, bytes);
        sections.relocate_locally(table.plus(CODE_FIELD as u64), relative, code, CODE_FIELD as i64)?;
        Ok::<_, Error>(table)
    };
    let note =
        add_section(sections, ".note.springtail", elf::SHT_NOTE, [&NOTE_START[..], &[0; 4]].concat(), 4);
    let start = if sections.is_split {
        let start = add_piece(sections, Vec::new());
        for function in text.functions() {
            let code = sections.code_of(function);
            let table = add_table(sections, text.only(function).frame_table()?, code)?;
            sections.relocate_locally(code, keep, table, 0)?;
        }
        let end = add_piece(sections, vec![0; 4]);
        sections.relocate_locally(note, keep, end, 0)?;
        start
    } else {
        let mut run = text.frame_table()?;
        run.extend([0; 4]);
        add_table(sections, run, sections.text)?
    };
    sections.relocate_locally(note.plus(NOTE_START.len() as u64), relative, start, 0)
}
