//! Memory that is mapped twice, through one section.
//!
//! A view cannot be placed inside reserved addresses, so the reserved range is itself a view: of a section
//! whose pages are reserved too (`SEC_RESERVE`). That view may give any protection, and a page has none
//! until it is committed with the one that it keeps.

use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::ptr;

use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Diagnostics::Debug::FlushInstructionCache;
use windows_sys::Win32::System::Memory::{
    CreateFileMappingW, FILE_MAP, FILE_MAP_EXECUTE, FILE_MAP_WRITE, MEM_COMMIT, MEMORY_MAPPED_VIEW_ADDRESS,
    MapViewOfFile, PAGE_EXECUTE_READ, PAGE_EXECUTE_READWRITE, PAGE_PROTECTION_FLAGS, PAGE_READONLY,
    PAGE_READWRITE, SEC_RESERVE, UnmapViewOfFile, VirtualAlloc,
};
use windows_sys::Win32::System::Threading::{FlushProcessWriteBuffers, GetCurrentProcess};

use crate::memory::{MemoryError, Protection};

/// A view that goes when this is dropped.
#[derive(Debug)]
pub struct Mapping {
    address: usize,
}

impl Mapping {
    /// A section is under 2 GiB, so the offset fits 32 bits.
    fn new(section: &OwnedHandle, access: FILE_MAP, offset: usize, size: usize) -> Option<Mapping> {
        // SAFETY: the handle is open, and the system picks an address that is not in use.
        let view = unsafe { MapViewOfFile(section.as_raw_handle(), access, 0, offset as u32, size) }.Value;
        (!view.is_null()).then(|| Mapping { address: view as usize })
    }

    pub fn address(&self) -> usize {
        self.address
    }

    /// No other process has the pages.
    pub unsafe fn unshare(&self, _address: usize, _protection: Protection) -> Result<(), MemoryError> {
        Ok(())
    }

    /// Whether the pages could be committed.
    ///
    /// # Safety
    ///
    /// They must lie in the view, and be unused.
    unsafe fn commit(&self, offset: usize, size: usize, protection: PAGE_PROTECTION_FLAGS) -> bool {
        // SAFETY: the caller vouches for the pages.
        !unsafe { VirtualAlloc((self.address + offset) as *const _, size, MEM_COMMIT, protection) }.is_null()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this owns the view.
        unsafe { UnmapViewOfFile(MEMORY_MAPPED_VIEW_ADDRESS { Value: self.address as *mut _ }) };
    }
}

/// A range of addresses that uses no memory until parts are committed.
#[derive(Debug)]
pub struct Reservation {
    section: OwnedHandle,
    range: Mapping,
    size: usize,
}

impl Reservation {
    pub fn new(size: usize) -> Result<Reservation, MemoryError> {
        let refused = || MemoryError::last("reserve addresses for code");
        let flags = PAGE_EXECUTE_READWRITE | SEC_RESERVE;
        // SAFETY: with no file, attributes or name, it reads no memory.
        let section = unsafe {
            CreateFileMappingW(INVALID_HANDLE_VALUE, ptr::null(), flags, 0, size as u32, ptr::null())
        };
        if section.is_null() {
            return Err(refused());
        }
        // SAFETY: the handle is open, and nothing else owns it.
        let section = unsafe { OwnedHandle::from_raw_handle(section) };
        let range = Mapping::new(&section, FILE_MAP_WRITE | FILE_MAP_EXECUTE, 0, size).ok_or_else(refused)?;
        Ok(Reservation { section, range, size })
    }

    pub fn address(&self) -> usize {
        self.range.address
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Puts zeros in a part. Unless they are writable there, it gives a view in which they are.
    ///
    /// # Safety
    ///
    /// The part must lie in the range, and be unused.
    pub unsafe fn commit(
        &self,
        offset: usize,
        size: usize,
        protection: Protection,
    ) -> Result<Option<Mapping>, MemoryError> {
        let (flags, action) = match protection {
            Protection::Execute => (PAGE_EXECUTE_READ, "map executable memory"),
            Protection::Read => (PAGE_READONLY, "give memory for data"),
            Protection::Write => (PAGE_READWRITE, "give memory for data"),
        };
        // This comes first. A page that another view committed would be writable and executable here.
        // SAFETY: the caller vouches for the pages.
        if !unsafe { self.range.commit(offset, size, flags) } {
            return Err(MemoryError::last(action));
        }
        if protection == Protection::Write {
            return Ok(None);
        }
        match Mapping::new(&self.section, FILE_MAP_WRITE, offset, size) {
            // SAFETY: the view is new.
            Some(view) if unsafe { view.commit(0, size, PAGE_READWRITE) } => Ok(Some(view)),
            _ => Err(MemoryError::last("map memory for code")),
        }
    }
}

/// An x86 processor needs nothing, but Windows on Arm runs x86 code by translating it, and must be told.
///
/// # Safety
///
/// The bytes must be readable.
pub unsafe fn flush(address: usize, size: usize) -> Result<(), MemoryError> {
    // SAFETY: the caller vouches for the bytes.
    match unsafe { FlushInstructionCache(GetCurrentProcess(), address as *const _, size) } {
        0 => Err(MemoryError::last("flush the instruction cache")),
        _ => Ok(()),
    }
}

/// Makes every core that runs a thread of this process drop the instructions that it has fetched.
pub fn synchronise_cores() -> Result<(), MemoryError> {
    // SAFETY: it only interrupts those cores, and the return from an interrupt serialises.
    unsafe { FlushProcessWriteBuffers() };
    Ok(())
}

/// [`flush`] has told any emulator.
pub unsafe fn forget_translations(_address: usize, _size: usize) {}

/// Windows has no `fork`.
pub fn forks() -> usize {
    0
}
