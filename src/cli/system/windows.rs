//! Windows, where a fault is an exception.

use std::ffi::c_void;
use std::fs::File;
use std::os::windows::io::AsRawHandle;
use std::path::{Component, Path, Prefix};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, panic, ptr, thread};

use tempfile::NamedTempFile;
use windows_sys::Win32::Foundation::{
    EXCEPTION_ACCESS_VIOLATION, EXCEPTION_ILLEGAL_INSTRUCTION, EXCEPTION_IN_PAGE_ERROR,
    EXCEPTION_INT_DIVIDE_BY_ZERO, EXCEPTION_INT_OVERFLOW, EXCEPTION_PRIV_INSTRUCTION,
    EXCEPTION_STACK_OVERFLOW,
};
use windows_sys::Win32::Storage::FileSystem::{BY_HANDLE_FILE_INFORMATION, GetFileInformationByHandle};
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddVectoredExceptionHandler, EXCEPTION_CONTINUE_SEARCH, EXCEPTION_POINTERS,
};
use windows_sys::Win32::System::Memory::{PAGE_GUARD, PAGE_READWRITE, VirtualProtect};
use windows_sys::Win32::System::Threading::{
    CreateThread, GetCurrentProcess, GetCurrentThreadStackLimits, SetThreadStackGuarantee, TerminateProcess,
};

use crate::cli::failure::Status;
use crate::cli::faults::{self, Cause};

/// As much as Linux gives a program. The first thread here has one or two MiB.
const STACK_SIZE: usize = 8 << 20;
/// How much of that is kept for the handler.
const HANDLER_STACK_SIZE: u32 = 256 << 10;

pub fn start(main: fn() -> ExitCode) -> ExitCode {
    match thread::Builder::new().name("main".into()).stack_size(STACK_SIZE).spawn(main) {
        Ok(thread) => thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload)),
        Err(_) => main(),
    }
}

pub fn install_handler() {
    let mut lowest = 0;
    // SAFETY: each answer has its place, the stack has not reached the guard, and the handler has the right type.
    unsafe {
        SetThreadStackGuarantee(&mut { HANDLER_STACK_SIZE });
        // Wine keeps that promise only if a guard page is there. On Windows the page is not committed yet, and
        // this does nothing.
        GetCurrentThreadStackLimits(&mut lowest, &mut 0);
        VirtualProtect((lowest + HANDLER_STACK_SIZE as usize) as _, 1, PAGE_READWRITE | PAGE_GUARD, &mut 0);
        AddVectoredExceptionHandler(1, Some(on_exception));
    }
}

/// It sees every exception first, those of C++ and Rust too, and takes only the processor's.
unsafe extern "system" fn on_exception(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: the system passes valid pointers.
    let record = unsafe { &*(*exception).ExceptionRecord };
    let cause = match record.ExceptionCode {
        EXCEPTION_ILLEGAL_INSTRUCTION | EXCEPTION_PRIV_INSTRUCTION => Cause::Instruction,
        EXCEPTION_INT_DIVIDE_BY_ZERO | EXCEPTION_INT_OVERFLOW => Cause::Arithmetic,
        EXCEPTION_STACK_OVERFLOW => Cause::Stack,
        EXCEPTION_ACCESS_VIOLATION | EXCEPTION_IN_PAGE_ERROR => Cause::Memory(record.ExceptionInformation[1]),
        _ => return EXCEPTION_CONTINUE_SEARCH,
    };
    faults::report(cause, record.ExceptionAddress.addr())
}

/// Ends the process at once, as after a trap.
pub fn stop() -> ! {
    // SAFETY: it only ends the process.
    unsafe { TerminateProcess(GetCurrentProcess(), Status::Stopped as u32) };
    std::process::abort()
}

/// Calls [`stop`] when its time is up.
pub struct Alarm;

static IS_CANCELLED: AtomicBool = AtomicBool::new(false);

impl Alarm {
    /// Rust's own threads would need the allocator.
    pub fn after(seconds: u32) -> Alarm {
        extern "system" fn wait(seconds: *mut c_void) -> u32 {
            thread::sleep(Duration::from_secs(seconds.addr() as u64));
            if IS_CANCELLED.load(Ordering::Relaxed) { 0 } else { stop() }
        }
        let seconds = ptr::without_provenance(seconds as usize);
        // SAFETY: the thread takes its argument as a number.
        unsafe { CreateThread(ptr::null(), 0, Some(wait), seconds, 0, ptr::null_mut()) };
        Alarm
    }

    pub fn cancel(self) {
        IS_CANCELLED.store(true, Ordering::Relaxed);
    }
}

/// What is the same for every name of one regular file.
pub fn file_identity(path: &Path) -> Option<(u64, u64)> {
    // Opening a pipe would use up a connection to it.
    let file = (!names_a_stream(path) && path.is_file()).then(|| File::open(path))?.ok()?;
    let mut about = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the handle is open, and the record is valid to write.
    let is_known = unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut about) } != 0;
    let index = u64::from(about.nFileIndexHigh) << 32 | u64::from(about.nFileIndexLow);
    is_known.then_some((about.dwVolumeSerialNumber.into(), index))
}

/// Whether `path` names a device or a pipe, as `NUL` does.
pub fn names_a_stream(path: &Path) -> bool {
    std::path::absolute(path).is_ok_and(|path| {
        matches!(path.components().next(), Some(Component::Prefix(start)) if matches!(start.kind(), Prefix::DeviceNS(_)))
    })
}

/// A temporary file with the permissions of any new file.
pub fn new_file_in(folder: &Path) -> io::Result<NamedTempFile> {
    NamedTempFile::new_in(folder)
}
