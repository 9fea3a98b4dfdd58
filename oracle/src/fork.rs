//! A child that is a forked process, and writes how it ended into shared memory.

use std::ffi::{CStr, c_int};
use std::{mem, panic, ptr};

use springtail::{Jit, stack};

use crate::guest::Harassment;
use crate::native::{Child, REPORT_SIZE, child};

const SECONDS_OF_CPU: libc::rlim_t = 2;
const SIGNALS: [c_int; 7] =
    [libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGTRAP, libc::SIGABRT, libc::SIGXCPU];

/// Runs the JIT's program, and gives the child's report.
pub fn run(jit: &Jit, harassment: Harassment) -> String {
    let attempt =
        |_| run_in_child(jit, harassment).ok_or(()).inspect_err(|()| eprintln!("A child was stuck.")).ok();
    (0..10).find_map(attempt).expect("a child starts")
}

/// `None` if the child could not start, because another thread held a lock at the fork.
fn run_in_child(jit: &Jit, harassment: Harassment) -> Option<String> {
    let shared = Shared::new([0; REPORT_SIZE]);
    // SAFETY: each process uses the report in turn.
    let status = in_child(|| Child::new(jit, harassment, unsafe { &mut *shared.get() }).run(prepare));
    // SAFETY: the child has ended.
    let report = CStr::from_bytes_until_nul(unsafe { &*shared.get() }).unwrap_or_default().to_string_lossy();
    let was_stuck = libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGALRM;
    match report.is_empty() {
        true => (!was_stuck).then(|| format!("Died: status {status:#x}")),
        false => Some(report.into_owned()),
    }
}

/// Does `work` in a new process that dumps no core, and gives its status.
pub(crate) fn in_child(work: impl FnOnce()) -> c_int {
    // SAFETY: the child never returns.
    unsafe {
        let pid = libc::fork();
        assert!(pid >= 0, "fork failed");
        if pid == 0 {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            let outcome = panic::catch_unwind(panic::AssertUnwindSafe(work));
            libc::_exit(outcome.is_err().into());
        }
        let mut status = 0;
        while libc::waitpid(pid, &mut status, 0) != pid {}
        status
    }
}

/// A value that this process shares with its children.
pub(crate) struct Shared<T: Copy>(*mut T);

impl<T: Copy> Shared<T> {
    pub fn new(value: T) -> Shared<T> {
        let (access, sharing) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and large enough.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), size_of::<T>(), access, sharing, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            start.cast::<T>().write(value);
            Shared(start.cast())
        }
    }

    pub fn get(&self) -> *mut T {
        self.0
    }
}

impl<T: Copy> Drop for Shared<T> {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { libc::munmap(self.0.cast(), size_of::<T>()) };
    }
}

fn prepare() {
    // SAFETY: these calls change only this child.
    unsafe {
        // This takes each lock that the walker needs.
        libc::alarm(2);
        stack::springtail_find_table(run as *const u8 as _);
        // The runtime has locks of its own, which are taken later if at all.
        libc::alarm(60);

        libc::setrlimit(
            libc::RLIMIT_CPU,
            &libc::rlimit { rlim_cur: SECONDS_OF_CPU, rlim_max: 2 * SECONDS_OF_CPU },
        );
        let spare = Vec::<u8>::with_capacity(1 << 18).leak();
        let spare = libc::stack_t { ss_sp: spare.as_mut_ptr().cast(), ss_flags: 0, ss_size: 1 << 18 };
        libc::sigaltstack(&spare, ptr::null_mut());
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_signal as *const u8 as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        SIGNALS.into_iter().for_each(|signal| _ = libc::sigaction(signal, &action, ptr::null_mut()));
    }
}

extern "C" fn on_signal(signal: c_int, info: &libc::siginfo_t) {
    if signal == libc::SIGXCPU {
        child().report("Looped: it did not end");
    }
    // SAFETY: the kernel gives valid information.
    child().fault(signal, signal == libc::SIGILL, unsafe { info.si_addr() } as usize)
}

pub(crate) fn leave() -> ! {
    // SAFETY: it only ends the child, and runs none of the parent's exit handlers.
    unsafe { libc::_exit(0) }
}
