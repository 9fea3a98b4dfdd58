//! Invalidating guards: setting the flag, and turning each no-op that stands for it into a jump.
//!
//! Other threads may be running the code meanwhile, which is safe for these reasons.
//!
//! - The no-op and the jump are each one instruction of the same length, so no thread is ever in the middle.
//! - The bytes that differ change by one atomic write to an aligned word, so a core fetches all of the old
//!   instruction or all of the new. arm64 promises that only for a few instructions, and `nop` and `b` are
//!   among them.
//! - Every core then drops what it has fetched, so none passes a site once the invalidation has returned.
//!
//! One lock orders invalidations with each other, and with new and freed code. So no site is missed, and a second
//! invalidation cannot return while the first is under way.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Chunk, MemoryError, synchronise_cores};

/// A no-op in a JIT's code that stands for a guard.
#[derive(Debug)]
pub struct GuardSite {
    /// The address of the guard's flag.
    pub guard: usize,
    /// The memory that holds the code.
    pub chunk: Arc<Chunk>,
    /// Where the jump goes in it.
    pub address: usize,
    /// The jump's bytes.
    pub jump: Box<[u8]>,
}

impl GuardSite {
    fn key(&self) -> (usize, usize) {
        (self.guard, self.address)
    }
}

type Sites = BTreeMap<(usize, usize), GuardSite>;

/// The sites of all the JITs that are still no-ops.
fn waiting() -> MutexGuard<'static, Sites> {
    static WAITING: Mutex<Sites> = Mutex::new(BTreeMap::new());
    WAITING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// # Safety
///
/// The sites must be as described.
unsafe fn divert<'a>(sites: impl Iterator<Item = &'a GuardSite>) -> Result<(), MemoryError> {
    // SAFETY: the caller vouches for the sites.
    let patched = sites.map(|site| unsafe { site.chunk.patch(site.address, &site.jump) }).reduce(Result::and);
    patched.map_or(Ok(()), |patched| patched.and(synchronise_cores()))
}

/// The sites of some code, which invalidations patch until this is dropped.
#[derive(Debug, Default)]
pub struct GuardSites(Vec<(usize, usize)>);

impl GuardSites {
    /// Patches the sites whose guards are invalid already, and keeps the others for [`invalidate`].
    ///
    /// # Safety
    ///
    /// Each site must be a no-op as described, in code that outlives the result.
    pub unsafe fn register(mut sites: Vec<GuardSite>) -> Result<GuardSites, MemoryError> {
        if sites.is_empty() {
            return Ok(GuardSites::default());
        }
        let mut waiting = waiting();
        // SAFETY: the caller vouches for the guards and the sites.
        unsafe {
            let due: Vec<_> = sites.extract_if(.., |site| !guard_holds(site.guard as *const u8)).collect();
            divert(due.iter())?;
        }
        let keys = sites.iter().map(GuardSite::key).collect();
        waiting.extend(sites.into_iter().map(|site| (site.key(), site)));
        Ok(GuardSites(keys))
    }
}

impl Drop for GuardSites {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            let mut waiting = waiting();
            self.0.iter().for_each(|key| _ = waiting.remove(key));
        }
    }
}

/// Whether the guard at this address has not been invalidated.
///
/// # Safety
///
/// It must be the address of a guard.
pub unsafe fn guard_holds(guard: *const u8) -> bool {
    // SAFETY: a guard starts with an aligned flag.
    unsafe { AtomicU32::from_ptr(guard as *mut u32) }.load(Ordering::SeqCst) == 0
}

/// Invalidates the guard at this address. If the system refuses to patch the code, this can be tried again.
///
/// # Safety
///
/// It must be the address of a guard.
pub unsafe fn invalidate(guard: *const u8) -> Result<(), MemoryError> {
    let (mut waiting, keys) = (waiting(), (guard as usize, 0)..=(guard as usize, usize::MAX));
    // SAFETY: a guard starts with an aligned flag, and a site waits only while its code is there.
    unsafe {
        AtomicU32::from_ptr(guard as *mut u32).store(1, Ordering::SeqCst);
        divert(waiting.range(keys.clone()).map(|entry| entry.1))?;
    }
    waiting.extract_if(keys, |_, _| true).for_each(drop);
    Ok(())
}

/// Invalidates the guard at this address, for good. Once it returns, every thread that comes to a `guard` of it
/// takes the second target. Any thread may call it at any time, but a signal handler may not. If the system refuses
/// to patch the code, it ends the program.
///
/// # Safety
///
/// It must be the address of a guard.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn springtail_invalidate(guard: *const u8) {
    // SAFETY: the caller vouches for the guard.
    unsafe { invalidate(guard) }.unwrap_or_else(|error| crate::failure::fatal(&error.to_string()))
}
