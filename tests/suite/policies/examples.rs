//! The two examples that have collectors of their own, linked and run on every platform.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{fs, thread};

use springtail::{OptLevel, write_object};
use springtail_testkit::tools::{Platform, Toolchain, run};

use crate::ir_files::parse;
use crate::level::default_options;
use crate::machine_code::target;
use crate::program::project;

/// Links an example at each level, and gives the programs.
fn link(toolchain: &Toolchain, [sir, c]: [&str; 2], libraries: &[OsString]) -> [PathBuf; 2] {
    let module = parse(&fs::read_to_string(project(sir)).unwrap(), sir);
    [OptLevel::O0, OptLevel::O2].map(|level| {
        let mut options = default_options();
        options.level = level;
        let object = write_object(&module, &target(toolchain.platform()), options).unwrap();
        let (object, program) =
            (toolchain.write("example.o", object), toolchain.program(&format!("{level:?}")));
        let flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-o"];
        run(toolchain.c().arg(object).arg(project(c)).args(libraries).args(flags).arg(&program));
        program
    })
}

fn on_each_platform(check: impl Fn(Toolchain) + Sync) {
    thread::scope(|scope| {
        for toolchain in Platform::ALL.into_iter().filter_map(Toolchain::new) {
            scope.spawn(|| check(toolchain));
        }
    });
}

#[test]
fn a_cheney_collector_serves_guest_stacks() {
    let expected = fs::read_to_string(project("examples/cheney/expected.txt")).unwrap();
    on_each_platform(|toolchain| {
        let Some(runtime) = toolchain.guest_runtime() else { return };
        for program in link(&toolchain, ["examples/cheney/main.sir", "examples/cheney/cheney.c"], &runtime) {
            for (stress, threads) in [("", "1"), ("stack,gc", "3")] {
                let mut command = toolchain.command(&program);
                let output = run(command.env("SPRINGTAIL_STRESS", stress).env("SPRINGTAIL_THREADS", threads));
                assert_eq!(output, expected, "{} on {}, {stress}", program.display(), toolchain.platform());
            }
        }
    });
}

#[test]
fn c_code_has_a_buffer_a_shadow_stack_and_a_poll_flag() {
    let expected = fs::read_to_string(project("examples/shadow_stack/expected.txt")).unwrap();
    on_each_platform(|toolchain| {
        let threads = (!toolchain.platform().is_windows()).then(|| "-pthread".into());
        let files = ["examples/shadow_stack/work.sir", "examples/shadow_stack/runtime.c"];
        for program in link(&toolchain, files, threads.as_slice()) {
            assert_eq!(
                toolchain.run(&program),
                expected,
                "{} on {}",
                program.display(),
                toolchain.platform()
            );
        }
    });
}
