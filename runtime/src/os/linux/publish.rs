//! Making new and changed instructions visible to every core.

use crate::MemoryError;

/// Brings the instruction caches of all cores up to date with some bytes.
///
/// Instruction fetch on x86 is coherent with stores by physical address, through whichever view. On arm64
/// `__clear_cache` cleans the data cache and invalidates the instruction cache, line by line, with the barriers
/// between. Give it the executable addresses: the data cache behaves as if indexed physically, so either view would
/// do, but the instruction cache may be indexed virtually. It ends with an `isb` on this core only.
///
/// # Safety
///
/// The bytes must be readable.
#[cfg_attr(not(target_arch = "aarch64"), expect(unused_variables))]
pub unsafe fn flush(address: usize, size: usize) -> Result<(), MemoryError> {
    #[cfg(target_arch = "aarch64")]
    {
        unsafe extern "C" {
            fn __clear_cache(start: *mut libc::c_char, end: *mut libc::c_char);
        }
        // SAFETY: maintenance by address needs only the right to read, which the caller vouches for.
        unsafe { __clear_cache(address as *mut _, (address + size) as *mut _) };
    }
    Ok(())
}

/// Makes every core that runs a thread of this process drop the instructions that it has fetched.
pub fn synchronise_cores() -> Result<(), MemoryError> {
    // SAFETY: the call touches no memory.
    let barrier = |command: libc::c_int| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } == 0;
    let synchronise = || barrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE);
    // The first use fails, because a process must register for it.
    let is_done =
        synchronise() || (barrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE) && synchronise());
    // An x86 core also drops them when their line is written, so there a system without the call will do.
    match is_done || !cfg!(target_arch = "aarch64") {
        true => Ok(()),
        false => Err(MemoryError::last("synchronise the cores with `membarrier`")),
    }
}

/// Makes an emulator translate some instructions again, if a [`flush`] is not enough. Older versions of qemu ignore
/// cache maintenance and do not see a write through another view, but they do see a page become writable.
///
/// # Safety
///
/// The bytes must be in a shared mapping that is readable and executable.
#[cfg(target_arch = "aarch64")]
pub unsafe fn forget_translations(address: usize, size: usize) {
    use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
    static IS_NEEDED: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| runs_stale_code() == Some(true));
    if *IS_NEEDED {
        // SAFETY: the pages stay executable throughout, and end as they were.
        unsafe {
            let start = address & !(libc::sysconf(libc::_SC_PAGESIZE) as usize - 1);
            for more in [PROT_WRITE, 0] {
                libc::mprotect(start as *mut _, address + size - start, PROT_READ | PROT_EXEC | more);
            }
        }
    }
}

#[cfg(not(target_arch = "aarch64"))]
pub unsafe fn forget_translations(_address: usize, _size: usize) {}

/// Runs a function, changes it as the architecture prescribes, and runs it again.
#[cfg(target_arch = "aarch64")]
fn runs_stale_code() -> Option<bool> {
    let range = super::Reservation::new(64 << 10).ok()?;
    // SAFETY: the range is new. The code is `mov w0, #number; ret`, and only this thread runs it.
    unsafe {
        let view = range.commit(0, range.size(), crate::memory::Protection::Execute).ok()??;
        let results = [1, 2].map(|number: u32| {
            (view.address() as *mut [u32; 2]).write_volatile([0x5280_0000 | number << 5, 0xd65f_03c0]);
            flush(range.address(), 8).ok()?;
            Some(std::mem::transmute::<*const u8, extern "C" fn() -> u32>(range.address() as *const u8)())
        });
        Some(results[1]? != 2)
    }
}
