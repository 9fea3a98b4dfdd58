//! The unwind data of a batch, in the form that this process's unwinder reads.

use springtail_objfile::Text;
use springtail_runtime::{CodeMemory, MemoryError, UnwindTables};

use crate::ir::Error;

/// The data, before they have an address.
pub(super) type HostUnwindData = cfg_select! {
    all(windows, target_arch = "x86_64") => springtail_objfile::FunctionTable,
    target_env = "msvc" => (),
    _ => springtail_objfile::EhFrame,
};

pub(super) trait UnwindData: Sized {
    fn new(text: &Text<'_>) -> Result<Self, Error>;

    fn size(&self) -> usize;

    /// Writes the data at `at`, and tells the unwinder of them. A failure tells it nothing.
    ///
    /// # Safety
    ///
    /// `text` must be what the data were made from. It must lie at `code_at`, and `at` must be aligned to a
    /// word and have unused room. All of that is in `memory`, and must stay until `tables` withdraws it.
    unsafe fn register(
        self,
        text: &Text<'_>,
        memory: &mut CodeMemory,
        code_at: usize,
        at: usize,
        tables: &mut UnwindTables,
    ) -> Result<(), MemoryError>;
}

#[cfg(any(unix, all(target_arch = "x86", target_env = "gnu")))]
impl UnwindData for springtail_objfile::EhFrame {
    fn new(text: &Text<'_>) -> Result<Self, Error> {
        let mut eh_frame = text.eh_frame()?;
        eh_frame.bytes.extend([0; 4]);
        Ok(eh_frame)
    }

    fn size(&self) -> usize {
        self.bytes.len()
    }

    unsafe fn register(
        mut self,
        text: &Text<'_>,
        memory: &mut CodeMemory,
        code_at: usize,
        at: usize,
        tables: &mut UnwindTables,
    ) -> Result<(), MemoryError> {
        for (&field, function) in self.address_fields.iter().zip(text.functions()) {
            super::link::set_distance(&mut self.bytes, field, at + field, code_at + function.offset as usize);
        }
        // SAFETY: the caller vouches for the places.
        unsafe {
            memory.write(at, &self.bytes);
            tables.register(code_at, at as *const u8);
        }
        Ok(())
    }
}

#[cfg(all(windows, target_arch = "x86_64"))]
impl UnwindData for springtail_objfile::FunctionTable {
    fn new(text: &Text<'_>) -> Result<Self, Error> {
        text.function_table()
    }

    fn size(&self) -> usize {
        self.size()
    }

    unsafe fn register(
        self,
        _: &Text<'_>,
        memory: &mut CodeMemory,
        code_at: usize,
        at: usize,
        tables: &mut UnwindTables,
    ) -> Result<(), MemoryError> {
        let [code_offset, offset] = [code_at, at].map(|address| (address - memory.base()) as u32);
        // SAFETY: the caller vouches for the places.
        unsafe {
            memory.write(at, &self.linked(code_offset, offset));
            tables.register(memory, code_at, at as *const u8, self.entries() as usize)
        }
    }
}

/// Microsoft's exceptions on x86-32 need no data.
#[cfg(all(target_arch = "x86", target_env = "msvc"))]
impl UnwindData for () {
    fn new(_: &Text<'_>) -> Result<Self, Error> {
        Ok(())
    }

    fn size(&self) -> usize {
        0
    }

    unsafe fn register(
        self,
        _: &Text<'_>,
        _: &mut CodeMemory,
        _: usize,
        _: usize,
        _: &mut UnwindTables,
    ) -> Result<(), MemoryError> {
        Ok(())
    }
}
