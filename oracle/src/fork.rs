//! A child that is a forked process, and writes how it ended into shared memory.

use std::ffi::c_int;
use std::{mem, ptr, slice};

use springtail::{Jit, stack};

use crate::guest::Harassment;
use crate::native::{Child, REPORT_SIZE, child};

const SECONDS_OF_CPU: libc::rlim_t = 2;
const SIGNALS: [c_int; 7] =
    [libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGTRAP, libc::SIGABRT, libc::SIGXCPU];

/// Runs the JIT's program, and gives the child's report.
pub fn run(jit: &Jit, harassment: Harassment) -> String {
    (0..10).find_map(|_| run_in_child(jit, harassment)).expect("a child starts")
}

/// `None` if the child could not start, because another thread held a lock at the fork.
fn run_in_child(jit: &Jit, harassment: Harassment) -> Option<String> {
    // SAFETY: the mapping is new, and each process uses it in turn. The child never returns.
    unsafe {
        let (access, sharing) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        let shared = libc::mmap(ptr::null_mut(), REPORT_SIZE, access, sharing, -1, 0);
        assert_ne!(shared, libc::MAP_FAILED);
        let pid = libc::fork();
        assert!(pid >= 0, "fork failed");
        if pid == 0 {
            Child::new(jit, harassment, slice::from_raw_parts_mut(shared.cast(), REPORT_SIZE)).run(prepare);
        }
        let mut status = 0;
        while libc::waitpid(pid, &mut status, 0) != pid {}
        let report = std::ffi::CStr::from_ptr(shared.cast()).to_string_lossy().into_owned();
        libc::munmap(shared, REPORT_SIZE);
        let was_stuck = libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGALRM;
        match report.is_empty() {
            true => (!was_stuck).then(|| format!("Died: status {status:#x}")),
            false => Some(report),
        }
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

        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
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
