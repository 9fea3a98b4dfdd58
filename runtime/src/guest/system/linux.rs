//! Pages, signals and the native stack on Linux.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::LazyLock;
use std::{mem, ptr, slice};

use super::{PAGE, Pages};
use crate::os::each_loaded_object;

pub(super) fn reserve(size: usize, wants_huge_pages: bool) -> Option<NonZeroUsize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new mapping disturbs nothing, and the advice changes no contents.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), size, libc::PROT_NONE, flags, -1, 0);
        if start == libc::MAP_FAILED {
            return None;
        }
        if wants_huge_pages {
            libc::madvise(start, size, libc::MADV_HUGEPAGE);
        }
        NonZeroUsize::new(start as usize)
    }
}

pub(super) unsafe fn commit(start: usize, size: usize) -> bool {
    // SAFETY: the caller owns the pages.
    unsafe { libc::mprotect(start as *mut _, size, libc::PROT_READ | libc::PROT_WRITE) == 0 }
}

pub(super) unsafe fn release(start: usize, size: usize) {
    // SAFETY: the caller owns the pages.
    unsafe { libc::munmap(start as *mut _, size) };
}

/// The addresses that this thread's stack may take.
pub(in crate::guest) fn native_stack() -> Option<Range<usize>> {
    let (mut start, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the attributes are read only once they are filled in.
    unsafe {
        let mut attributes = mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
        libc::pthread_attr_destroy(&mut attributes);
    }
    Some(start as usize..start as usize + size)
}

/// Whether code is in the program or library that the runtime is in, and so cannot be unloaded before it.
pub(in crate::guest) fn is_in_this_module(address: usize) -> bool {
    static SEGMENT: LazyLock<Range<usize>> = LazyLock::new(|| {
        let (own, mut found) = (is_in_this_module as *const () as usize, None);
        each_loaded_object(|object| {
            // SAFETY: the loader describes an object that stays loaded during the callback.
            let segments = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
            let loaded = segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD);
            let mut ranges = loaded.map(|segment| {
                let start = object.dlpi_addr.wrapping_add(segment.p_vaddr) as usize;
                start..start + segment.p_memsz as usize
            });
            found = ranges.find(|range| range.contains(&own));
            found.is_none()
        });
        found.unwrap_or_default()
    });
    SEGMENT.contains(&address)
}

/// Keeps this thread's signal handlers off guest stacks, until it is dropped.
///
/// Handlers that were written for the thread's own stack are sent to the signal stack for good. So a small one, such
/// as Rust gives each of its threads, is replaced for as long as the thread lasts.
pub(in crate::guest) struct SignalStack {
    /// Ours, unless the thread had one that was large enough, or keeps ours.
    pages: Option<Pages>,
}

thread_local! {
    static KEPT: Cell<Option<SignalStack>> = const { Cell::new(None) };
}

impl SignalStack {
    const SIZE: usize = 256 << 10;

    pub fn install() -> Option<SignalStack> {
        move_handlers_to_signal_stacks();
        // SAFETY: zeros are a valid `stack_t`, and the pages stay until they are no longer the signal stack.
        unsafe {
            let mut old: libc::stack_t = mem::zeroed();
            libc::sigaltstack(ptr::null(), &mut old);
            let had_one = old.ss_flags & libc::SS_DISABLE == 0;
            if had_one && old.ss_size >= Self::SIZE {
                return Some(SignalStack { pages: None });
            }
            // The lowest page stays inaccessible, to stop a handler that overflows.
            let pages = Pages::reserve(PAGE + Self::SIZE)?;
            let start = pages.start() + PAGE;
            let new = libc::stack_t { ss_sp: start as *mut _, ss_flags: 0, ss_size: Self::SIZE };
            let is_installed = commit(start, Self::SIZE) && libc::sigaltstack(&new, ptr::null_mut()) == 0;
            let mut own = Some(is_installed.then(|| SignalStack { pages: Some(pages) })?);
            if had_one {
                let _ = KEPT.try_with(|kept| kept.set(own.replace(SignalStack { pages: None })));
            }
            own
        }
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        let Some(pages) = &self.pages else { return };
        // SAFETY: zeros are a valid `stack_t`. A stack that was set after ours is left in place.
        unsafe {
            let mut current: libc::stack_t = mem::zeroed();
            libc::sigaltstack(ptr::null(), &mut current);
            if current.ss_sp as usize == pages.start() + PAGE {
                libc::sigaltstack(&libc::stack_t { ss_flags: libc::SS_DISABLE, ..current }, ptr::null_mut());
            }
        }
    }
}

/// Keeps signals from a new thread of the runtime, whose signal stack is still the small one that Rust gave it. This
/// is the mask that the thread would have inherited.
pub(in crate::guest) struct HeldSignals(libc::sigset_t);

impl HeldSignals {
    /// Calls `spawn` with every signal blocked, so that its thread starts in that state.
    pub fn during<T>(spawn: impl FnOnce(HeldSignals) -> T) -> T {
        // SAFETY: zeros are a valid set, and the mask is put back.
        unsafe {
            let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let result = spawn(HeldSignals(before));
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
            result
        }
    }

    /// Lets the new thread take signals, unless the system refuses it a stack for them.
    pub fn release(self) {
        if SignalStack::install().is_some() {
            // SAFETY: the set came from the same call.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
        }
    }
}

fn move_handlers_to_signal_stacks() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: zeros are a valid `sigaction`, and the handler is put back with one more flag.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            let has_handler = libc::sigaction(signal, ptr::null(), &mut action) == 0
                && !matches!(action.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN);
            if has_handler && action.sa_flags & libc::SA_ONSTACK == 0 {
                action.sa_flags |= libc::SA_ONSTACK;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
}
