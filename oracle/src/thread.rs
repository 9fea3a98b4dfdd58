//! A child that is a thread, for Windows. One that spoils memory may take the whole test program with it.

use std::ffi::{CStr, c_void};
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::ptr;

use springtail::Jit;
use windows_sys::Win32::Foundation::WAIT_OBJECT_0;
use windows_sys::Win32::System::Threading::{
    CreateThread, INFINITE, STACK_SIZE_PARAM_IS_A_RESERVATION, TerminateThread, WaitForSingleObject,
};

use crate::faults;
pub(crate) use crate::faults::abandon_thread as leave;
use crate::guest::Harassment;
use crate::native::{Child, REPORT_SIZE, child};

const STACK_SIZE: usize = 32 << 20;
const MILLISECONDS: u32 = 30_000;

/// Runs the JIT's program, and gives the child's report.
pub fn run(jit: &Jit, harassment: Harassment) -> String {
    unsafe extern "system" fn start(state: *mut c_void) -> u32 {
        let prepare =
            || faults::catch(|fault| child().fault(fault.code, fault.is_illegal_instruction, fault.pc));
        // SAFETY: the parent lends it, and waits for this thread to end.
        unsafe { &mut *state.cast::<Child>() }.run(prepare)
    }
    let mut report = [0; REPORT_SIZE];
    let mut state = Child::new(jit, harassment, &mut report);
    // SAFETY: the thread has ended, one way or the other, before its state is used again.
    unsafe {
        let (state, flags) = (ptr::from_mut(&mut state).cast(), STACK_SIZE_PARAM_IS_A_RESERVATION);
        let thread = CreateThread(ptr::null(), STACK_SIZE, Some(start), state, flags, ptr::null_mut());
        assert!(!thread.is_null(), "a child starts");
        let thread = OwnedHandle::from_raw_handle(thread);
        if WaitForSingleObject(thread.as_raw_handle(), MILLISECONDS) != WAIT_OBJECT_0 {
            TerminateThread(thread.as_raw_handle(), 1);
            WaitForSingleObject(thread.as_raw_handle(), INFINITE);
            return "Looped: it did not end".into();
        }
    }
    CStr::from_bytes_until_nul(&report).unwrap().to_string_lossy().into_owned()
}
