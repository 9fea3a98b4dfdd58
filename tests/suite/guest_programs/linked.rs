//! Guest programs that are linked with the runtime, for each target that can be run.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use springtail_testkit::tools::{Platform, Toolchain, run};

use super::NATIVE_STACK;
use super::transcript::Program;
use crate::program::{build, feed, link_with_runtime};

/// A command whose program gets a small native stack. On Windows the linker sets that.
fn with_small_stack(toolchain: &Toolchain, program: &Path) -> Command {
    let mut command = toolchain.command(program);
    if command.get_program() == program {
        let limit = libc::rlimit { rlim_cur: NATIVE_STACK as _, rlim_max: NATIVE_STACK as _ };
        let set_limit = move || {
            // SAFETY: the call only reads the limit.
            let status = unsafe { libc::setrlimit(libc::RLIMIT_STACK, &limit) };
            if status == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        };
        // SAFETY: a system call is safe between `fork` and `exec`.
        unsafe { command.pre_exec(set_limit) };
    }
    command.env("QEMU_STACK_SIZE", NATIVE_STACK.to_string());
    command
}

fn check_transcripts(toolchain: &Toolchain) -> Option<()> {
    let is_windows = toolchain.platform().is_windows();
    for program in Program::all(is_windows) {
        let mut inputs = vec![build(toolchain, program.path.as_ref(), &[])];
        inputs.extend(is_windows.then(|| format!("-Wl,--stack,{NATIVE_STACK}").into()));
        let linked = link_with_runtime(toolchain, &inputs)?;
        for case in &program.cases {
            let mut command = with_small_stack(toolchain, &linked);
            case.set_environment(&mut command);
            println!("{}", program.path);
            case.check(&mut command);
        }
    }
    Some(())
}

/// The library has no runtime of its own: its code reaches the program's through the context.
fn check_throws_across_modules(toolchain: &Toolchain) -> Option<()> {
    let object = |name| {
        let file = format!("tests/suite/guest_programs/fixtures/crossing/{name}.sir");
        build(toolchain, file.as_ref(), &[])
    };
    let is_windows = toolchain.platform().is_windows();
    let library = toolchain.path(if is_windows { "library.dll" } else { "library.so" });
    run(toolchain.c().arg("-shared").arg(object("library")).arg("-o").arg(&library));
    let inputs: [PathBuf; _] = [object("main"), object("middle"), library];
    // This one goes through the compiler's own linker.
    let program = toolchain.program("crossing");
    run(toolchain.c().args(inputs).args(toolchain.guest_runtime()?).arg("-o").arg(&program));

    let once = "the library cleans up\nthe middle cleans up\n";
    let expected = format!(
        "{once}caught 1: fail descend descend descend descend descend descend descend\n\
         {once}caught 2: descend library middle show main\n\
         {once}caught -2: fail descend library middle show main\n"
    );
    for stress in ["", "stack"] {
        feed(toolchain.command(&program).env("SPRINGTAIL_STRESS", stress), "").gives(0, &expected);
    }
    Some(())
}

macro_rules! on_each_platform {
    ($($name:ident: $index:literal),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn each_prints_its_transcript() {
                Toolchain::new(Platform::ALL[$index]).as_ref().and_then(check_transcripts);
            }

            #[test]
            fn a_throw_crosses_two_objects_and_a_shared_library() {
                Toolchain::new(Platform::ALL[$index]).as_ref().and_then(check_throws_across_modules);
            }
        }
    )*};
}

on_each_platform!(x86_64: 0, i686: 1, aarch64: 2, win64: 3, win32: 4);
