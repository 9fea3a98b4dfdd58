//! Each command and each exit status, as a user meets them.

use std::fs;

use springtail::Target;
use springtail_testkit::tools::Machine;

use crate::program::{Ending, feed, springtail};

const NOWHERE: &str = if cfg!(windows) { "NUL" } else { "/dev/null" };
const ANSWER: &str = "export fn c @main() -> i32 {\n    ret 42\n}\n";

/// Runs the program with these words as its arguments.
fn with(words: &str, input: impl AsRef<[u8]>) -> Ending {
    feed(&mut springtail(&words.split_whitespace().collect::<Vec<_>>()), input)
}

/// Runs a program in the JIT and in the interpreter.
fn run_both(rest: &str, input: &str) -> [Ending; 2] {
    [with(&format!("run - {rest}"), input), with(&format!("run --interpret - {rest}"), input)]
}

#[test]
fn run_exits_with_the_result_of_main() {
    run_both("", ANSWER).iter().for_each(|ending| ending.gives(42, ""));
    with("run -O2 -j 2 -", "fn tail @main() {\n ret\n}").gives(0, "");
    with("run examples/parity.sir", "").gives(0, "100000001 is odd\n");
}

#[test]
fn run_passes_arguments_and_flushes_the_output_of_c() {
    let text = r#"import fn c @printf(word, ...) -> i32
        import fn c @cbrt(f64) -> f64
        data @format = "%s %s %zx %g\0"
        export fn c @main(%argc: i32, %argv: word) -> i32 {
            %name: word = load [%argv]
            %last: word = load [%argv + 2w]
            %end: word = load [%argv + 3w]
            %root = call @cbrt(8.0)
            call @printf(@format, %name, %last, %end, %root)
            ret %argc
        }"#;
    run_both("-- one --two", text).iter().for_each(|ending| ending.gives(3, "- --two 0 2"));
}

#[test]
fn invoke_parses_arguments_by_the_signature_and_prints_the_results() {
    let text = "fn tail @turn(%a: i32, %b: i64, %c: f32, %d: f64, %e: word) -> word, f64, f32, i64, i32 {
        ret %e, %d, %c, %b, %a
    }";
    for ending in run_both("--invoke turn -- 4294967295 -0x8000000000000000 0.1 -inf -7", text) {
        ending.gives(0, "-7\n-inf\n0.1\n-9223372036854775808\n-1\n");
    }
    with("run - --invoke turn -- 4294967296 0 0 0 0", text).fails(2, &["\"4294967296\"", "i32"]);
    with("run - --invoke turn -- 1", text).fails(2, &["takes (i32, i64, f32, f64, word)"]);
    with("run - --invoke tunr", text).fails(2, &["defines no function `tunr`; did you mean `turn`?"]);

    let text = r#"(memory 1) (data (i32.const 3) "\2a")
        (func (export "peek") (param i32) (result i32) (i32.load8_u (local.get 0)))"#;
    run_both("--invoke peek -- 3", text).iter().for_each(|ending| ending.gives(0, "42\n"));
    with("run -", text).fails(1, &["no export `_start`", "--invoke"]);
}

#[test]
fn a_trap_gives_its_reason_function_and_position_after_the_output_so_far() {
    let text = r#"import fn c @printf(word, ...) -> i32
data @text = "so far\0"
fn c @divide(%x: i32) -> i32 {
    %y = sdiv 1, %x
    ret %y
}
export fn c @main() -> i32 {
    call @printf(@text)
    %y = call @divide(0)
    ret %y
}"#;
    for ending in run_both("", text) {
        ending.fails(
            70,
            &["error: trap: integer divide by zero in @divide", "<stdin>:4:5", "%y = sdiv 1, %x\n"],
        );
        assert_eq!(ending.stdout, "so far");
    }
}

#[test]
fn a_trap_on_another_thread_gives_its_function_and_position_too() {
    // The first process never gives its thread up.
    let text = "import fn c @springtail_spawn(word, word, ref) -> word
fn c @divide(%x: word) -> word {
    %y = sdiv 1, %x
    ret %y
}
fn guest @child(%x: word, %value: ref) -> word, ref {
    %y = call @divide(%x)
    ret %y, %value
}
fn c @spin() {
    jump again
again:
    jump again
}
fn guest @main() {
    call @springtail_spawn(@child, 0, 0)
    call @spin()
    ret
}";
    with("run --threads 2 -", text).fails(70, &["trap: integer divide by zero in @divide", "<stdin>:3:5"]);
}

#[test]
fn a_fault_with_no_entry_in_the_trap_table_gives_a_message_too() {
    let endless = "fn c @main() -> i32 {\n %x = call @main()\n %y = sdiv 1, %x\n ret %y\n}";
    with("run -", endless).fails(70, &["error: trap: call stack exhausted"]);
    let stray = "fn c @main() -> i32 {\n %x: i32 = load [64]\n ret %x\n}";
    with("run -", stray).fails(70, &["error: trap: invalid memory access at 0x40 in @main"]);
    #[cfg(target_os = "linux")]
    with("run -g -", stray).fails(70, &["in @main", "<stdin>:2:2"]);
    let wild = "import fn c @strlen(word) -> word\nfn c @main() {\n call @strlen(64)\n ret\n}";
    for ending in run_both("", wild) {
        ending.fails(70, &["error: trap: invalid memory access at 0x40"]);
    }
}

#[test]
fn run_refuses_what_it_cannot_call() {
    with("run -", "").fails(1, &["no function @main"]);
    with("run -", "fn c @main(%x: f64) {\n ret\n}").fails(1, &["(i32, word)"]);
    with("run - -- extra", ANSWER).fails(2, &["takes no arguments"]);
    for ending in
        run_both("", "import fn c @no_such_function()\nfn c @main() {\n call @no_such_function()\n ret\n}")
    {
        ending.fails(1, &["@no_such_function"]);
    }
}

#[test]
fn bad_usage_has_status_2() {
    for (words, part) in [
        ("", "Usage:"),
        ("frobnicate", "frobnicate"),
        ("build -", "--output"),
        ("run - -O1", "[possible values: 0, 2]"),
        ("run - --wasm=host", "[possible values: guest, native]"),
        ("run - --interpret -O2", "cannot be used with"),
        ("check - --target mips-unknown-linux-gnu", "aarch64-unknown-linux-gnu"),
        ("check - --target x86_64-unknown-linux-gnu --features mmx", "bmi, lzcnt, avx"),
    ] {
        with(words, ANSWER).fails(2, &[part]);
    }
    with("--version", "").gives(0, concat!("springtail ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn bad_text_and_bad_ir_get_their_place_and_cause() {
    with("check -", ANSWER).gives(0, "");
    let misspelt = "fn c @f(%count: i32) -> i32 {\n    ret %cuont\n}\n";
    with("check -", misspelt)
        .fails(1, &["<stdin>:2:9", "2 |     ret %cuont\n  |         ^^^^^^\n", "`%count`"]);
    let saved_on_windows = format!("\u{feff}{}", misspelt.replace('\n', "\r\n"));
    with("check -", saved_on_windows).fails(1, &["<stdin>:2:9"]);

    let undominated = "fn c @f(%c: i32) -> i32 {
entry:
    br %c, a, b
a:
    %x = add %c, 1
    jump b
b:
    ret %x
}";
    for command in ["check", "run", "print", "disasm", "build -o -"] {
        let ending = with(&format!("{command} -"), undominated);
        assert_eq!(ending.fails(1, &["<stdin>:8:", "ret %x", "not defined on every path"]).stdout, "");
    }
}

#[test]
fn a_file_that_cannot_be_read_as_text_says_why() {
    let (missing, folder) =
        if cfg!(windows) { ("(os error 3)", "(os error 5)") } else { ("No such file", "directory") };
    with("check no/such.sir", "").fails(1, &["cannot read no/such.sir", missing]);
    with("check examples", "").fails(1, &["cannot read examples", folder]);
}

#[test]
fn print_gives_text_that_reads_back_and_a_graph() {
    let printed = with("print tests/wasm/traps.wat", "").stdout;
    assert!(printed.contains("export fn guest @main("), "{printed}");
    with("print -", &printed).gives(0, &printed);
    assert!(with("print --dot examples/parity.sir", "").stdout.starts_with("digraph"));
}

#[test]
fn print_shows_what_a_pass_has_done() {
    let text = "data @d = \"x\"\nfn tail @f(%x: i64, %y: i64) -> i64 {\n %z = xor %x, %y\n ret %z\n}";
    let after = |pass: &str| with(&format!("print - --target i686-unknown-linux-gnu --after {pass}"), text);
    after("verify").gives(0, &with("print -", text).stdout);
    let halves = after("legalise").stdout;
    assert!(halves.matches("xor").count() == 2 && halves.contains("data @d"), "{halves}");
    after("nothing").fails(2, &["legalise"]);
}

#[test]
fn disasm_shows_code_for_each_target() {
    for (machine, register) in [(Machine::X86_64, "eax"), (Machine::I686, "eax"), (Machine::Aarch64, "w0")] {
        let ending = with(&format!("disasm - --target {}", machine.triple()), ANSWER);
        assert!(
            ending.fails(0, &[]).stdout.contains(register) && ending.stdout.contains("ret 42"),
            "{ending:?}"
        );
    }
}

#[test]
fn timings_go_to_standard_error() {
    with("run - --timings", ANSWER).fails(42, &["parse", "verify", "allocate", "link", " ms\n"]);
    with(&format!("build - -o {NOWHERE} --timings"), "(module)").fails(0, &["translate", "emit"]);
    with("wast - --timings", "(module)").fails(0, &["emit"]);
}

#[test]
fn build_writes_what_the_library_does_for_any_target_features_and_threads() {
    let folder = tempfile::tempdir().unwrap();
    let text = "export fn c @count(%x: i32) -> i32 {\n %y = clz %x\n ret %y\n}";
    let module = springtail::ir::text::parse(text, "<stdin>").unwrap();
    let mut options = springtail::Options::default();
    options.level = springtail::OptLevel::O2;
    let mut targets = Target::all();
    targets.push(targets[0].with_feature("lzcnt").unwrap());
    let mut objects = Vec::new();
    for target in targets {
        let mut command = springtail(&["build", "-", "-j0", "--target", &target.to_string(), "-o"]);
        command
            .arg(folder.path().join("out.o"))
            .args(target.features().flat_map(|name| ["--features", name]));
        feed(&mut command, text).gives(0, "");
        let object = fs::read(folder.path().join("out.o")).unwrap();
        assert!(
            object == springtail::write_object(&module, &target, options).unwrap()
                && !objects.contains(&object)
        );
        objects.push(object);
    }
}

#[test]
#[cfg(unix)]
fn what_build_writes_links_and_runs() {
    use crate::program::{link, project};
    let Some(toolchain) = springtail_testkit::tools::Toolchain::host() else { return };
    let program = link(&toolchain, &project("examples/parity.sir"), &["--features", "native"]);
    feed(&mut toolchain.command(program), "").gives(0, "100000001 is odd\n");
}

#[test]
fn build_replaces_a_file_only_when_it_succeeds_and_never_its_input() {
    let folder = tempfile::tempdir().unwrap();
    let (output, alias) = (folder.path().join("out.o"), folder.path().join("alias.o"));
    fs::write(&output, ANSWER).unwrap();
    fs::hard_link(&output, &alias).unwrap();
    let build = |input: &str, text| feed(springtail(&["build", input, "-o"]).arg(&output), text);
    build("-", "fn c @f( {").fails(1, &["<stdin>:1:"]);
    build(alias.to_str().unwrap(), "").fails(2, &["is also the input"]);
    assert_eq!(fs::read_to_string(&output).unwrap(), ANSWER);

    build("-", ANSWER).gives(0, "");
    assert_eq!(fs::read(&output).unwrap(), with("build - -o -", ANSWER).exact_stdout);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    with(&format!("build - -o {NOWHERE}"), ANSWER).gives(0, "");
    with("build - -o no/such/out.o", ANSWER).fails(1, &["cannot write no/such/out.o"]);
}

/// Permissions, symbolic links, descriptors and limits, as only Unix has them.
#[cfg(unix)]
mod unix {
    use std::fs::File;
    use std::io;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;
    use crate::program::feed_into;

    #[test]
    fn a_failed_build_leaves_the_output_untouched_and_a_good_one_replaces_it() {
        let folder = tempfile::tempdir().unwrap();
        let (output, alias) = (folder.path().join("out.o"), folder.path().join("alias.o"));
        fs::write(&output, ANSWER).unwrap();
        fs::set_permissions(&output, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(&output, &alias).unwrap();
        let build = || {
            let mut command = springtail(&["build", "-o"]);
            command.arg(&alias);
            command
        };

        feed(build().arg("-"), "fn c @f( {").fails(1, &["<stdin>:1:"]);
        feed(build().arg("no/such.sir"), "").fails(1, &["no/such.sir"]);
        feed(build().arg(&output), "").fails(2, &["is also the input"]);
        // A limit on the size of files stands in for a disk that fills up.
        let (mut limited, command) = (std::process::Command::new("sh"), build());
        limited
            .args(["-c", "ulimit -f 64; exec \"$@\" -", "sh"])
            .arg(command.get_program())
            .args(command.get_args());
        let large = format!("export data @large = \"{}\"", "x".repeat(100_000));
        feed(&mut limited, large).fails(70, &["cannot write", "alias.o"]);
        assert_eq!(fs::read_to_string(&output).unwrap(), ANSWER);

        feed(build().arg("-"), ANSWER).gives(0, "");
        assert!(fs::read(&output).unwrap().starts_with(b"\x7fELF") && alias.is_symlink());
        assert_eq!(fs::metadata(&output).unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[test]
    fn build_writes_to_devices_and_descriptors() {
        let piped = with("build - -o -", ANSWER).stdout;
        assert!(piped.starts_with("\x7fELF"));
        with("build - -o /dev/stdout", ANSWER).gives(0, &piped);

        let mut file = tempfile::NamedTempFile::new().unwrap();
        feed_into(&mut springtail(&["build", "-", "-o", "/dev/stdout"]), ANSWER, file.reopen().unwrap())
            .gives(0, "");
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut file, &mut bytes).unwrap();
        assert_eq!(String::from_utf8_lossy(&bytes), piped);
    }

    #[test]
    fn a_full_disk_is_reported_and_a_closed_pipe_is_not() {
        let hello = "import fn c @putchar(i32) -> i32\nfn c @main() {\n call @putchar(33)\n ret\n}";
        for args in [&["print", "-"][..], &["run", "-"], &["build", "-", "-o", "/dev/stdout"], &["--help"]] {
            let full = File::options().write(true).open("/dev/full").unwrap();
            feed_into(&mut springtail(args), hello, full).fails(70, &["cannot write", "No space left"]);
        }
        for args in [["print", "-"], ["run", "-"]] {
            // Another test's child may hold a pipe's other end for a moment, but a socket's shutdown is final.
            let (_reader, writer) = std::os::unix::net::UnixStream::pair().unwrap();
            writer.shutdown(std::net::Shutdown::Write).unwrap();
            let ending = feed_into(&mut springtail(&args), hello, std::os::fd::OwnedFd::from(writer));
            assert_eq!((ending.status, &*ending.stderr), (None, ""));
        }
    }
}

#[test]
fn completions_name_the_commands_and_their_options() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let Ending { status, stdout, .. } = with(&format!("completions {shell}"), "");
        assert!(status == Some(0) && stdout.contains("disasm") && stdout.contains("heap-limit"), "{shell}");
    }
    with("completions csh", "").fails(2, &["csh", "bash"]);
}
