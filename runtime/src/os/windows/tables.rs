//! Finding the frame tables of linked objects.
//!
//! The system tells which module holds an address. Each object in it has added the offset of its table to
//! one section, which the module's headers lead to.

use std::{ptr, slice};

use springtail_abi::{IMAGE_SECTION, Preamble};
use windows_sys::Win32::System::Diagnostics::Debug::{IMAGE_FILE_HEADER, IMAGE_SECTION_HEADER};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT, GetModuleHandleExW,
};

use super::symbols::{holding, loaded_modules};
use crate::tables::preamble_at;

/// Where a module has the offset of its PE signature, which the file header follows.
const SIGNATURE_FIELD: usize = 0x3c;
const SIGNATURE_SIZE: usize = 4;

/// Finds tables during one walk.
#[derive(Debug, Default)]
pub struct LinkedTables {
    /// The base and the table offsets of the last module that had any.
    last: (usize, &'static [u32]),
}

impl LinkedTables {
    /// Visits the tables of the program and its libraries.
    #[cfg(feature = "guest")]
    pub fn visit_all(mut visit: impl FnMut(Preamble)) {
        for base in loaded_modules() {
            // SAFETY: the module is held, and each offset but a linker's padding is that of a table in it.
            holding(base, || unsafe {
                let offsets = table_offsets(base.cast())?.iter().filter(|&&offset| offset != 0);
                offsets.filter_map(|&offset| preamble_at(base as usize + offset as usize)).for_each(&mut visit);
                Some(())
            });
        }
    }

    /// The table that covers `address`.
    ///
    /// # Safety
    ///
    /// The code at `address` must stay loaded while `self` is used.
    pub unsafe fn find(&mut self, address: usize) -> Option<Preamble> {
        let search = |(base, offsets): (usize, &[u32])| {
            // A zero is a linker's padding.
            let mut tables =
                offsets.iter().filter(|&&offset| offset != 0).map(|&offset| base + offset as usize);
            // SAFETY: the tables are in the same module as some code that the caller has vouched for.
            tables
                .find_map(|table| unsafe { preamble_at(table) }.filter(|table| table.code.contains(&address)))
        };
        search(self.last).or_else(|| {
            let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
            let mut base = ptr::null_mut();
            // SAFETY: with that flag the name is only compared with addresses. The caller vouches for the module.
            unsafe {
                if GetModuleHandleExW(flags, address as *const u16, &mut base) == 0
                    || base as usize == self.last.0
                {
                    return None;
                }
                self.last = (base as usize, table_offsets(base.cast())?);
            }
            search(self.last)
        })
    }
}

/// The contents of Springtail's section.
///
/// # Safety
///
/// A module must be loaded at `base` for as long as the result is used.
unsafe fn table_offsets(base: *const u8) -> Option<&'static [u32]> {
    // SAFETY: the loader has checked and mapped the headers, and the sections that they describe.
    unsafe {
        let signature = base.add(SIGNATURE_FIELD).cast::<u32>().read_unaligned() as usize;
        let file = base.add(signature + SIGNATURE_SIZE).cast::<IMAGE_FILE_HEADER>();
        let IMAGE_FILE_HEADER { NumberOfSections: count, SizeOfOptionalHeader: gap, .. } =
            file.read_unaligned();
        let sections = file.add(1).byte_add(gap.into()).cast::<IMAGE_SECTION_HEADER>();
        let mut sections = (0..count.into()).map(|index| sections.add(index).read_unaligned());
        let section = sections.find(|section| section.Name[..] == *IMAGE_SECTION.as_bytes())?;
        let start = base.add(section.VirtualAddress as usize).cast();
        Some(slice::from_raw_parts(start, section.Misc.VirtualSize as usize / size_of::<u32>()))
    }
}
