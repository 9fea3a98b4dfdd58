//! Runs a generated program as compiled code.
//!
//! Wrong code may crash, loop or spoil memory, and right code may trap. So it runs in a forked child, which
//! writes how it ended into shared memory.

use std::arch::asm;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::{mem, panic, ptr, slice};

use springtail::ir::{Error, Module, Scalar};
use springtail::{Jit, Options, Target, stack};
use springtail_testkit::programs::{End, IMPORTS, Import, Outcome, Roots, World, set_native_handler};

const REPORT_SIZE: usize = 4096;
const SECONDS_OF_CPU: libc::rlim_t = 2;
const SIGNALS: [c_int; 7] =
    [libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGTRAP, libc::SIGABRT, libc::SIGXCPU];

/// The state of a child.
struct Child<'a> {
    jit: &'a Jit,
    world: World,
    report: &'a mut [u8],
}

thread_local! {
    static CHILD: Cell<*mut c_void> = const { Cell::new(ptr::null_mut()) };
}

fn child() -> &'static mut Child<'static> {
    // SAFETY: the child sets it before any generated code runs, has one thread, and never returns. A signal
    // handler may interrupt another use, but ends the process.
    unsafe { &mut *CHILD.get().cast() }
}

/// The text of the program's [`Outcome`], or of whatever went wrong instead.
pub fn outcome(module: &Module, target: &Target, options: Options) -> String {
    let compile = panic::AssertUnwindSafe(|| {
        let mut jit = Jit::for_target(module.clone(), target, options)?;
        IMPORTS.iter().for_each(|import| jit.define_symbol(import.name, (import.address)()));
        jit.finalize().map(|()| jit)
    });
    match panic::catch_unwind(compile) {
        Ok(Ok(jit)) => (0..10).find_map(|_| run_in_child(&jit)).expect("a child starts"),
        Ok(Err(error)) => format!("Refused: {error}"),
        Err(payload) => {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            format!("Panicked: {}", text.or(payload.downcast_ref().copied()).unwrap_or("?"))
        }
    }
}

/// `None` if the child could not start, because another thread held a lock at the fork.
fn run_in_child(jit: &Jit) -> Option<String> {
    set_native_handler(call_import);
    // SAFETY: the mapping is new, and each process uses it in turn. The child never returns.
    unsafe {
        let (access, sharing) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        let shared = libc::mmap(ptr::null_mut(), REPORT_SIZE, access, sharing, -1, 0);
        assert_ne!(shared, libc::MAP_FAILED);
        let pid = libc::fork();
        assert!(pid >= 0, "fork failed");
        if pid == 0 {
            run(&mut Child {
                jit,
                world: World::native(),
                report: slice::from_raw_parts_mut(shared.cast(), REPORT_SIZE),
            });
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

fn run(state: &mut Child) -> ! {
    let main = state.jit.function::<unsafe extern "C" fn() -> i32>("main").expect("there is a @main");
    CHILD.set(ptr::from_mut(state).cast());
    // SAFETY: these calls change only this child. The program is sound unless it is miscompiled, which is
    // why it runs here.
    let result = unsafe {
        // This takes each lock that the walker needs.
        libc::alarm(2);
        stack::springtail_find_table(run as *const u8 as _);
        libc::alarm(0);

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
        main()
    };
    child().end(End::Returned(result))
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel gives valid information. For `SIGILL` the address is the instruction's.
    let address = unsafe { (*info).si_addr() } as usize;
    match (signal, child().jit.trap_at(address)) {
        (libc::SIGILL, Some(trap)) => child().end(End::Trapped(trap.code)),
        (libc::SIGXCPU, _) => child().report("Looped: it did not end"),
        _ => child().report(&format!("Crashed: signal {signal}, address {address:#x}")),
    }
}

fn call_import(import: &Import, args: &[Scalar]) -> u64 {
    #[repr(align(16))]
    struct Aligned(#[expect(dead_code, reason = "only the address matters")] u8);
    if !std::hint::black_box(ptr::from_ref(&std::hint::black_box(Aligned(0))).addr()).is_multiple_of(16) {
        child().report(&format!("Misaligned: the stack in @{}", import.name));
    }
    let result = World::call(child(), import, args);
    let bits =
        result.unwrap_or_else(|error| child().report(&format!("BadRoot: in @{}, {error}", import.name)));
    if import.signature().noreturn {
        child().end(End::Stopped);
    }
    spoil_registers();
    bits
}

/// Changes all the registers that a C function may, which the Rust code above would not do by itself.
#[inline(never)]
fn spoil_registers() {
    // SAFETY: each block writes only registers that `clobber_abi` declares, or that it names.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            ".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11; mov \\r, -0x2152411; .endr",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15; movq xmm\\n, rax; .endr",
            clobber_abi("C")
        );
        #[cfg(target_arch = "x86")]
        asm!(
            ".irp r, eax, ecx, edx; mov \\r, -0x2152411; .endr",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; movd xmm\\n, eax; .endr",
            clobber_abi("C")
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17; mov x\\n, -0x2412; .endr",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23; fmov d\\n, x0; .endr",
            ".irp n, 24, 25, 26, 27, 28, 29, 30, 31; fmov d\\n, x0; .endr",
            clobber_abi("C")
        );
    }
}

impl Child<'_> {
    fn end(&mut self, end: End) -> ! {
        let jit = self.jit;
        let outcome =
            Outcome::new(end, jit.module(), self, |symbol| jit.address(symbol).map_or(0, |at| at as u64));
        self.report(&outcome.map_or_else(|error| error.to_string(), |outcome| outcome.to_string()))
    }

    fn report(&mut self, text: &str) -> ! {
        let length = text.len().min(REPORT_SIZE - 1);
        self.report[..length].copy_from_slice(&text.as_bytes()[..length]);
        // SAFETY: it only ends the child, and runs none of the parent's exit handlers.
        unsafe { libc::_exit(0) }
    }
}

impl Roots for Child<'_> {
    fn world(&mut self) -> &mut World {
        &mut self.world
    }

    fn forward_all(&mut self, exit_frame: u64) -> Result<(), Error> {
        let mut outermost = "no function";
        // SAFETY: every import that collects is given its caller's exit frame.
        for mut frame in unsafe { stack::walk(exit_frame as usize as *const _) } {
            outermost = frame.function_name();
            for root in frame.roots() {
                *root =
                    self.world.forward(*root as u64).map_err(|error| error.in_symbol(outermost))? as usize;
            }
        }
        if outermost == "main" { Ok(()) } else { Err(Error::new(format!("the walk ended in {outermost}"))) }
    }

    fn read(&mut self, address: u64, length: usize) -> Result<Vec<u8>, Error> {
        // SAFETY: it is the program's memory unless the program is miscompiled.
        Ok(unsafe { slice::from_raw_parts(address as usize as *const u8, length) }.to_vec())
    }
}
