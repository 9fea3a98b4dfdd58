//! Linux, where a fault is a signal.

use std::ffi::c_int;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::ExitCode;
use std::{io, mem, ptr};

use tempfile::NamedTempFile;

use crate::cli::failure::Status;
use crate::cli::faults::{self, Cause};

const SIGNAL_STACK_SIZE: usize = 1 << 20;
/// A fault this close to the stack pointer is the stack's. Probes keep a large frame within it.
const STACK_REACH: usize = 64 << 10;

/// A closed pipe ends this program, and one that it runs, as quietly as it ends any other. A limit on the size
/// of files gives an error, as a full disk does.
pub fn start(main: fn() -> ExitCode) -> ExitCode {
    // SAFETY: neither action needs a handler.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
    super::memory::watch();
    main()
}

pub fn install_handler() {
    let room = vec![0u8; SIGNAL_STACK_SIZE].leak();
    let stack = libc::stack_t { ss_sp: room.as_mut_ptr().cast(), ss_flags: 0, ss_size: room.len() };
    // SAFETY: the stack is never freed, zeros are a valid `sigaction`, and the handler has the type that
    // `SA_SIGINFO` asks for.
    unsafe {
        libc::sigaltstack(&stack, ptr::null_mut());
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for signal in [libc::SIGILL, libc::SIGFPE, libc::SIGSEGV, libc::SIGBUS] {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

extern "C" fn on_fault(signal: c_int, info: &libc::siginfo_t, context: &libc::ucontext_t) {
    // SAFETY: these four signals come with an address.
    let address = unsafe { info.si_addr() }.addr();
    let (pc, sp) = registers(&context.uc_mcontext);
    let cause = match signal {
        libc::SIGILL => Cause::Instruction,
        libc::SIGFPE => Cause::Arithmetic,
        _ if sp.abs_diff(address) < STACK_REACH => Cause::Stack,
        _ => Cause::Memory(address),
    };
    faults::report(cause, pc)
}

/// The program counter and the stack pointer.
fn registers(context: &libc::mcontext_t) -> (usize, usize) {
    #[cfg(target_arch = "x86_64")]
    let (pc, sp) = (context.gregs[libc::REG_RIP as usize], context.gregs[libc::REG_RSP as usize]);
    #[cfg(target_arch = "x86")]
    let (pc, sp) = (context.gregs[libc::REG_EIP as usize], context.gregs[libc::REG_ESP as usize]);
    #[cfg(target_arch = "aarch64")]
    let (pc, sp) = (context.pc, context.sp);
    (pc as usize, sp as usize)
}

/// Ends the process at once, as after a trap.
pub fn stop() -> ! {
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(Status::Stopped as c_int) }
}

/// Calls [`stop`] when its time is up.
pub struct Alarm;

impl Alarm {
    pub fn after(seconds: u32) -> Alarm {
        extern "C" fn on_alarm(_signal: c_int) {
            stop()
        }
        // SAFETY: `on_alarm` can be a signal's handler.
        unsafe {
            libc::signal(libc::SIGALRM, on_alarm as *const () as usize);
            libc::alarm(seconds);
        }
        Alarm
    }

    pub fn cancel(self) {
        // SAFETY: it touches no memory.
        unsafe { libc::alarm(0) };
    }
}

/// What is the same for every name of one regular file.
pub fn file_identity(path: &Path) -> Option<(u64, u64)> {
    let metadata = fs::metadata(path).ok().filter(|metadata| metadata.is_file())?;
    Some((metadata.dev(), metadata.ino()))
}

/// Whether `path` names something open, as `/dev/stdout` does, even if that is a regular file.
pub fn names_a_stream(path: &Path) -> bool {
    path.is_symlink() && (path.starts_with("/dev") || path.starts_with("/proc"))
}

/// A temporary file with the permissions of any new file.
pub fn new_file_in(folder: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}
