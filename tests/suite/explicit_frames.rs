//! `examples/explicit_frames.sir` prints what it should, however it is run, and so does its twin in C.

#[cfg(unix)]
use springtail_testkit::tools::Toolchain;
use springtail_testkit::tools::{Platform, run};

#[cfg(unix)]
use crate::level::default_options;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/explicit_frames.sir");

/// The output of `@show`. A slice starts 4,000 bodies: `sum(10000)` needs 10,001, and `count(15000)` 15,001.
fn expected(divisor: u64) -> String {
    let (frames, calls, depth) = (1_000_000 / divisor, 10_000_000 / divisor, 100_000 / divisor);
    let sum = frames * (frames + 1) / 2;
    let trace: String = (0..8).map(|n| format!("    in dive({n})\n")).collect();
    format!(
        "deep sum: {sum}\n\
         tail calls: {calls}\n\
         caught a throw from depth {depth}\n\
         guarded: 0\n\
         reckless: uncaught 20\n\
         {trace}\
         paused at sum(6000)\n\
         paused at count(11000)\n\
         paused at sum(2000)\n\
         paused at count(7000)\n\
         first: 50005000\n\
         paused at count(3000)\n\
         second: 15000\n"
    )
}

fn springtail_run(args: &[&str]) -> String {
    run(Platform::HOST.command(env!("CARGO_BIN_EXE_springtail")).args(["run", EXAMPLE]).args(args))
}

#[test]
fn in_the_interpreter() {
    assert_eq!(springtail_run(&["--interpret", "--invoke", "show", "--", "1000"]), expected(1000));
}

#[test]
fn in_the_jit() {
    for level in ["-O0", "-O2"] {
        assert_eq!(springtail_run(&[level]), expected(1));
    }
}

#[test]
#[cfg(unix)]
fn linked() {
    use springtail::{OptLevel, write_object};
    let module = crate::ir_files::parse(&std::fs::read_to_string(EXAMPLE).unwrap(), "explicit_frames.sir");
    for toolchain in Toolchain::each() {
        let (target, program) = (toolchain.platform().triple().parse().unwrap(), toolchain.program("frames"));
        for (level, few_registers) in [(OptLevel::O0, true), (OptLevel::O2, false)] {
            let mut options = default_options();
            (options.level, options.few_registers) = (level, few_registers);
            let object = toolchain.write("frames.o", write_object(&module, &target, options).unwrap());
            run(toolchain.c().arg(object).arg("-o").arg(&program));
            assert_eq!(toolchain.run(&program), expected(1), "{target}");
        }
    }
}

#[test]
#[cfg(unix)]
fn in_c() {
    let Some(toolchain) = Toolchain::host() else { return };
    let Some(mut clang) = toolchain.clang() else { return };
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/explicit_frames.c");
    let (object, program) = (toolchain.path("frames.o"), toolchain.path("frames"));
    run(clang.args(["-O2", "-fPIE", "-Wall", "-Werror", "-c", source, "-o"]).arg(&object));
    run(toolchain.c().arg(object).arg("-o").arg(&program));
    assert_eq!(run(&mut toolchain.command(&program)), expected(1));
}
