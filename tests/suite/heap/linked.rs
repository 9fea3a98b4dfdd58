//! The same programs with the static library, on all five platforms.

use std::path::PathBuf;
use std::{fs, thread};

use springtail::{OptLevel, Options};
use springtail_testkit::tools::{Gdb, Platform, Toolchain, run};

use super::{MODES, PROGRAMS, passes, scale, source};
use crate::program::{feed, project};

fn object(toolchain: &Toolchain, name: &str, source: &str) -> PathBuf {
    let module = crate::ir_files::parse(source, name);
    let (target, mut options) = (toolchain.platform().triple().parse().unwrap(), Options::default());
    options.level = OptLevel::O2;
    toolchain.write(&format!("{name}.o"), springtail::write_object(&module, &target, options).unwrap())
}

/// One program holds them all, each as an object.
fn link(toolchain: &Toolchain) -> Option<PathBuf> {
    let (platform, program) = (toolchain.platform(), toolchain.program("heap"));
    let names = PROGRAMS.into_iter().chain(["threads", "crossing", "two_heaps"]);
    let objects = names
        .map(|name| object(toolchain, name, &source(name, platform).replace("@main", &format!("@{name}"))));
    let relay = fs::read_to_string(project("tests/heap/relay.sir")).unwrap();
    let [second, shared] = ["relay_in_object", "relay_in_library"]
        .map(|name| object(toolchain, name, &relay.replace("@relay", &format!("@{name}"))));
    let library = toolchain.path(if platform.is_windows() { "relay.dll" } else { "librelay.so" });
    run(toolchain.c().arg("-shared").arg(shared).arg("-o").arg(&library));
    let mut c = toolchain.c();
    c.arg(project("tests/heap/main.c"))
        .args(objects)
        .args([second, library])
        .args(toolchain.guest_runtime()?);
    run(c.arg("-o").arg(&program));
    Some(program)
}

fn check(platform: Platform) -> Option<()> {
    let toolchain = Toolchain::new(platform)?;
    let program = link(&toolchain)?;
    let choose = |args: &[&str], modes, (variable, value)| {
        let mut command = toolchain.command(&program);
        feed(scale(&mut command, modes).args(args).env("SPRINGTAIL_STRESS", modes).env(variable, value), "")
    };
    let threads = |count| ("SPRINGTAIL_THREADS", count);
    for name in PROGRAMS.into_iter().chain(["crossing"]) {
        for modes in &MODES[1..] {
            passes(&choose(&[name], modes, threads("1")), &format!("{name} {modes}"));
        }
    }
    passes(&choose(&["threads", "100"], "verify", threads("6")), "threads");
    choose(&["two_heaps"], "", threads("1")).gives(0, "0 0\n");
    choose(&["skipping"], "", ("SPRINGTAIL_HEAP_LIMIT", "1M")).fails(70, &["out of memory"]);
    choose(&["skipping"], "", ("SPRINGTAIL_HEAP_LIMIT", "-1")).fails(2, &["SPRINGTAIL_HEAP_LIMIT is `-1`"]);

    if !platform.is_windows() {
        // At the second collection, gdb must walk through the marks that the first has left.
        let commands = [
            "set solib-search-path .",
            "break springtail_heap_collect",
            "ignore 1 1",
            "continue",
            "backtrace",
        ];
        let transcript =
            Gdb::find()?.run(platform.machine, &program, &["crossing"], &toolchain.path(""), &commands);
        let frames = transcript.backtraces().pop().unwrap_or_default();
        let count = |name| frames.iter().filter(|frame| frame.contains(name)).count();
        assert!(
            count("trampolines") >= 2 && count("relay_in_library") == 400,
            "{:#?}",
            &frames[..frames.len().min(20)]
        );
        assert!(frames.last().unwrap().starts_with("main"), "{:?}", frames.last());
    }
    Some(())
}

#[test]
fn the_programs_pass_on_every_platform() {
    thread::scope(|scope| {
        for platform in Platform::ALL {
            let thread = thread::Builder::new().name(format!("the heap on {platform}"));
            thread.spawn_scoped(scope, move || check(platform)).unwrap();
        }
    });
}
