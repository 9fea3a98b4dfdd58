//! Making new instructions visible to every core.
//!
//! The code is always at addresses that have never run, and another thread learns of it only through
//! ordinary synchronisation with the thread that published it.

use crate::MemoryError;

/// Instruction fetch on x86 is coherent with stores by physical address, on all cores, so bytes that were
/// fetched ahead are thrown away when they are written, through whichever view.
///
/// # Safety
///
/// The bytes must be readable.
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
pub unsafe fn publish(_address: usize, _size: usize) -> Result<(), MemoryError> {
    Ok(())
}

/// On arm64 it takes two steps.
///
/// 1. `__clear_cache` cleans the data cache and invalidates the instruction cache, line by line, with the
///    barriers between. Both reach all cores. It gets the executable addresses: the data cache behaves as
///    if indexed physically, so either view would do, but the instruction cache may be indexed virtually.
/// 2. That ends with an `isb` on this core only. Another core may have fetched the old bytes into its
///    pipeline, so `membarrier` makes each one that runs a thread of this process synchronise its context.
///
/// # Safety
///
/// The bytes must be readable.
#[cfg(target_arch = "aarch64")]
pub unsafe fn publish(address: usize, size: usize) -> Result<(), MemoryError> {
    unsafe extern "C" {
        fn __clear_cache(start: *mut libc::c_char, end: *mut libc::c_char);
    }
    // SAFETY: maintenance by address needs only the right to read, which the caller vouches for.
    unsafe { __clear_cache(address as *mut _, (address + size) as *mut _) };

    // SAFETY: the call touches no memory.
    let barrier = |command: libc::c_int| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } == 0;
    let synchronise = || barrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE);
    // The first use fails, because a process must register for it.
    if synchronise() || (barrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE) && synchronise())
    {
        return Ok(());
    }
    Err(MemoryError::last("synchronise the cores with `membarrier`"))
}
