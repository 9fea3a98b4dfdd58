//! Runs a generated program as compiled code.
//!
//! Wrong code may crash, loop or spoil memory, and right code may trap. So it runs apart, in a *child*: a
//! process where there is `fork`, and else a thread.

use std::arch::asm;
use std::cell::Cell;
use std::ffi::c_void;
use std::{panic, ptr, slice};

use springtail::{Jit, stack};
use springtail_ir::{CallConv, Error, Module, Scalar};
use springtail_testkit::programs::{End, IMPORTS, Import, Outcome, Roots, World, set_native_handler};

use crate::guest::{self, Harassment};
use crate::{Way, apart};

pub(crate) const REPORT_SIZE: usize = 4096;

/// Runs a JIT's program, and tells how it ended.
pub(crate) type Runner = fn(&Jit, Harassment) -> String;

/// The state of a child.
pub(crate) struct Child<'a> {
    jit: &'a Jit,
    harassment: Harassment,
    world: World,
    /// Where it writes how it ended, with a NUL after.
    report: &'a mut [u8],
}

thread_local! {
    static CHILD: Cell<*mut c_void> = const { Cell::new(ptr::null_mut()) };
}

pub(crate) fn child() -> &'static mut Child<'static> {
    // SAFETY: the child sets it before any generated code runs, and has one thread. A fault's handler may
    // interrupt another use, but ends the child.
    unsafe { &mut *CHILD.get().cast() }
}

/// Compiles a program, with the imports that generated ones have.
pub fn compile(module: &Module, way: &Way) -> Result<Jit, springtail::Error> {
    set_native_handler(call_import);
    let mut jit = Jit::for_target(module.clone(), &way.target, way.options)?;
    IMPORTS.iter().for_each(|import| jit.define_symbol(import.name, (import.address)()));
    jit.finalize().map(|()| jit)
}

pub(crate) fn is_internal(error: &springtail::Error) -> bool {
    matches!(error, springtail::Error::Ir(error) if error.is_internal())
}

/// The text of the program's [`Outcome`] when `run` runs it, or of whatever went wrong instead.
pub(crate) fn outcome(module: &Module, way: &Way, run: Runner) -> String {
    match panic::catch_unwind(panic::AssertUnwindSafe(|| compile(module, way))) {
        Ok(Ok(jit)) => run(&jit, way.harassment),
        Ok(Err(error)) if is_internal(&error) => format!("Faulty: {error}"),
        Ok(Err(error)) => format!("Refused: {error}"),
        Err(payload) => {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            format!("Panicked: {}", text.or(payload.downcast_ref().copied()).unwrap_or("?"))
        }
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
pub fn spoil_registers() {
    // SAFETY: each block writes only registers that `clobber_abi` declares, or that it names.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            #[cfg(unix)]
            "mov rsi, -0x2152411; mov rdi, rsi",
            ".irp r, rax, rcx, rdx, r8, r9, r10, r11; mov \\r, -0x2152411; .endr",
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

impl<'a> Child<'a> {
    pub fn new(jit: &'a Jit, harassment: Harassment, report: &'a mut [u8]) -> Child<'a> {
        Child { jit, harassment, world: World::native(), report }
    }

    /// Calls `@main`, after `prepare` has installed the handlers, and reports.
    pub fn run(&mut self, prepare: fn()) -> ! {
        let end = self.call_main(prepare);
        child().end(end)
    }

    /// The same, but if `@main` returns then so does this, with the report.
    #[cfg(unix)]
    pub fn run_and_return(&mut self) -> String {
        let end = self.call_main(|| {});
        child().describe(end)
    }

    fn call_main(&mut self, prepare: fn()) -> End {
        let (jit, harassment, is_guest) = (self.jit, self.harassment, self.is_guest());
        CHILD.set(ptr::from_mut(self).cast());
        prepare();
        if is_guest {
            let main =
                jit.module().lookup("main").and_then(|main| jit.address(main)).expect("there is a @main");
            return guest::run(jit.module(), main, harassment);
        }
        let main = jit.function::<unsafe extern "C" fn() -> i32>("main").expect("there is a @main");
        // SAFETY: the program is sound unless it is miscompiled, which is why it runs here.
        End::Returned(unsafe { main() })
    }

    fn is_guest(&self) -> bool {
        let module = self.jit.module();
        module
            .lookup_function("main")
            .is_some_and(|main| module.function_signature(main).conv == CallConv::Guest)
    }

    /// Ends at the signal or exception `code`. For an illegal instruction, `address` is its own.
    pub fn fault(&mut self, code: i32, is_illegal_instruction: bool, address: usize) -> ! {
        let jit = self.jit;
        match jit.trap_at(address).filter(|_| is_illegal_instruction) {
            Some(trap) => self.end(End::Trapped(trap.code)),
            None => self.report(&format!("Crashed: fault {code:#x}, address {address:#x}")),
        }
    }

    fn end(&mut self, end: End) -> ! {
        let text = self.describe(end);
        self.report(&text)
    }

    fn describe(&mut self, end: End) -> String {
        let jit = self.jit;
        let outcome =
            Outcome::new(end, jit.module(), self, |symbol| jit.address(symbol).map_or(0, |at| at as u64));
        outcome.map_or_else(|error| error.to_string(), |outcome| outcome.to_string())
    }

    pub fn report(&mut self, text: &str) -> ! {
        let length = text.len().min(REPORT_SIZE - 1);
        self.report[..length].copy_from_slice(&text.as_bytes()[..length]);
        apart::leave()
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
            outermost = frame.sources().last().map_or(outermost, |source| source.function);
            for root in frame.roots() {
                *root =
                    self.world.forward(*root as u64).map_err(|error| error.in_symbol(outermost))? as usize;
            }
        }
        if self.is_guest() {
            let mut outcome = Ok(());
            guest::visit_roots(|root| match self.world.forward(*root as u64) {
                Ok(new) => *root = new as usize,
                Err(error) => outcome = Err(error),
            });
            return outcome;
        }
        if outermost == "main" { Ok(()) } else { Err(Error::new(format!("the walk ended in {outermost}"))) }
    }

    fn has_bundled_heap(&self) -> bool {
        self.jit.module().policy().is_some()
    }

    fn read(&mut self, address: u64, length: usize) -> Result<Vec<u8>, Error> {
        // SAFETY: it is the program's memory unless the program is miscompiled.
        Ok(unsafe { slice::from_raw_parts(address as usize as *const u8, length) }.to_vec())
    }
}
