//! The static library, on all five platforms.

use std::path::PathBuf;
use std::thread;

use springtail_testkit::tools::{Machine, Platform, Toolchain, run};

use super::SERVICES;
use crate::level::default_options;
use crate::program::{feed, project};

fn object(toolchain: &Toolchain, name: &str, source: &str) -> PathBuf {
    let module = crate::ir_files::parse(source, name);
    let target = toolchain.platform().triple().parse().unwrap();
    toolchain
        .write(&format!("{name}.o"), springtail::write_object(&module, &target, default_options()).unwrap())
}

fn among_c_and_cxx(platform: Platform) -> Option<()> {
    let toolchain = Toolchain::new(platform)?;
    let guest =
        object(&toolchain, "native.sir", &format!("{}{SERVICES}", include_str!("fixtures/native.sir")));
    let (native, program) =
        (project("tests/suite/guest_runtime/fixtures/native.cpp"), toolchain.program("native"));
    run(toolchain.cxx()?.arg(guest).arg(native).args(toolchain.guest_runtime()?).arg("-o").arg(&program));
    let choose = |choice: &str, variables: &[(&str, &str)]| {
        feed(toolchain.command(&program).arg(choice).envs(variables.iter().copied()), "")
    };

    let together = "123456789\n42\n1245.5\n17\n";
    choose("0", &[]).gives(0, together);
    choose("0", &[("SPRINGTAIL_STRESS", "stack"), ("SPRINGTAIL_THREADS", "2")]).gives(0, together);
    let aborted = choose("1", &[]);
    assert!(
        aborted.stderr.starts_with("fatal: a C++ exception or a panic reached a guest frame"),
        "{aborted:#?}"
    );
    assert_ne!(aborted.status, Some(0));
    choose("2", &[])
        .fails(70, &["error: uncaught exception: trap: integer divide by zero\n  in @main at native.sir:"]);

    // An emulator's memory is not its program's.
    if !platform.is_windows() && platform.machine != Machine::Aarch64 {
        choose("0", &[("SPRINGTAIL_THREADS", "many")]).fails(2, &["SPRINGTAIL_THREADS is `many`"]);
        choose("0", &[("SPRINGTAIL_STRESS", "stack,all")]).fails(2, &["SPRINGTAIL_STRESS has `all`"]);
        choose("4", &[]).gives(0, "-8\n");
        let report = choose("3", &[]);
        let megabytes: Vec<i32> = report.stdout.lines().map(|line| line.parse().unwrap()).collect();
        let [start, deep, killed, shrunk, idle, gone] = megabytes[..] else { panic!("{report:#?}") };
        assert!(deep >= start + 30 && killed <= start + 4 && shrunk <= start + 4, "{megabytes:?}");
        assert!(idle - start <= (768 * 400_000) >> 20 && gone - start <= (idle - start) / 2, "{megabytes:?}");
    }
    Some(())
}

#[test]
fn guest_code_runs_among_c_and_cxx() {
    thread::scope(|scope| {
        for platform in Platform::ALL {
            let thread = thread::Builder::new().name(format!("guest code among C and C++ on {platform}"));
            thread.spawn_scoped(scope, move || among_c_and_cxx(platform)).unwrap();
        }
    });
}

/// The library holds the runtime too, and the program knows nothing of it.
#[test]
fn a_shared_library_can_hold_the_runtime_and_a_program_must_agree_on_pinned_words() {
    let Some(toolchain) = Toolchain::host() else { return };
    let Some(runtime) = toolchain.guest_runtime() else { return };
    let source = "
        import fn c @springtail_run(word, word, ref, word, i32) -> i32
        export fn c @answer() -> i32 {
            slot $results 2w
            store [$results], 0:word
            _ = call @springtail_run(@start, 1000, 0, $results, 0)
            %answer: i32 = load [$results]
            ret %answer
        }
        fn guest @start(%depth: word, %value: ref) -> word, ref {
            call @springtail_yield()
            %sum = call @sum(%depth)
            ret %sum, 0
        }";
    let (library, program) = (toolchain.path("libguest.so"), toolchain.program("main"));
    let guest = object(&toolchain, "library", &format!("{source}\n{SERVICES}"));
    run(toolchain.c().args(["-shared", "-Wl,-z,text"]).arg(guest).args(runtime).arg("-o").arg(&library));
    let main = "#include <stdio.h>\nint answer(void);\nint main(void) { printf(\"%d\\n\", answer()); }";
    let main = toolchain.write("main.c", main);
    let link_and_run = |pinned: u8| {
        let other =
            object(&toolchain, "other", &format!("pinned {pinned}\nexport fn guest @other() {{\nret\n}}"));
        run(toolchain.c().arg(&main).arg(other).arg(&library).arg("-o").arg(&program));
        feed(&mut toolchain.command(&program), "")
    };
    link_and_run(0).gives(0, "500500\n");
    let refused = link_and_run(3);
    refused.fails(0, &["error: @other was compiled with `pinned 3` and @start with `pinned 0`"]);
    assert_eq!(refused.stdout, "0\n");
}
