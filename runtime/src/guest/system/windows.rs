//! Pages and the native stack on Windows.
//!
//! The thread's stack bounds are never changed. They are wrong only while guest code runs, which never reads them.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr;

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT, GetModuleHandleExW,
};
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_NOACCESS, PAGE_READWRITE, VirtualAlloc, VirtualFree,
};
use windows_sys::Win32::System::Threading::GetCurrentThreadStackLimits;

/// Large pages need a privilege, and cannot be committed bit by bit.
pub(super) fn reserve(size: usize, _wants_huge_pages: bool) -> Option<NonZeroUsize> {
    // SAFETY: a new reservation disturbs nothing.
    NonZeroUsize::new(unsafe { VirtualAlloc(ptr::null(), size, MEM_RESERVE, PAGE_NOACCESS) } as usize)
}

pub(super) unsafe fn commit(start: usize, size: usize) -> bool {
    // SAFETY: the caller owns the pages, and those that are committed already keep their contents.
    unsafe { !VirtualAlloc(start as *const _, size, MEM_COMMIT, PAGE_READWRITE).is_null() }
}

pub(super) unsafe fn release(start: usize, _size: usize) {
    // SAFETY: the caller owns the whole reservation.
    unsafe { VirtualFree(start as *mut _, 0, MEM_RELEASE) };
}

/// The addresses that this thread's stack may take.
pub(in crate::guest) fn native_stack() -> Option<Range<usize>> {
    let (mut start, mut end) = (0, 0);
    // SAFETY: it only writes the two.
    unsafe { GetCurrentThreadStackLimits(&mut start, &mut end) };
    Some(start..end)
}

/// Whether code is in the program or library that the runtime is in, and so cannot be unloaded before it.
pub(in crate::guest) fn is_in_this_module(address: usize) -> bool {
    let module_of = |address: usize| {
        let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
        let mut module = ptr::null_mut();
        // SAFETY: with that flag the name is only compared with addresses.
        unsafe { GetModuleHandleExW(flags, address as *const u16, &mut module) };
        module
    };
    module_of(address) == module_of(is_in_this_module as *const () as usize)
}

/// Windows runs nothing on a thread's stack unasked, so there is nothing to set up.
pub(in crate::guest) struct SignalStack;

impl SignalStack {
    pub fn install() -> Option<SignalStack> {
        Some(SignalStack)
    }
}

/// Nor is there anything to hold back.
pub(in crate::guest) struct HeldSignals;

impl HeldSignals {
    pub fn during<T>(spawn: impl FnOnce(HeldSignals) -> T) -> T {
        spawn(HeldSignals)
    }

    pub fn release(self) {}
}
