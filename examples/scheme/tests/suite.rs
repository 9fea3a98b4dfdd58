//! The `scheme` program, as a user runs it. Beside each program of `language/` and `benchmarks/` is what it prints; for
//! a benchmark that is at its small size, and comes from Chez Scheme.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use springtail_testkit::tools::Platform;
use tempfile::TempDir;

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

struct Program {
    name: String,
    source: String,
    expected: String,
}

/// A benchmark has a line such as `(define size 40) ; or 12`, and here it gets the second number.
fn programs(folder: &str) -> Vec<Program> {
    let small =
        |line: &str| match line.strip_prefix("(define size ").and_then(|rest| rest.split_once("; or ")) {
            Some((_, size)) => format!("(define size {size})\n"),
            None => format!("{line}\n"),
        };
    let load = |path: PathBuf| Program {
        name: path.file_stem().unwrap().display().to_string(),
        source: fs::read_to_string(&path).unwrap().lines().map(small).collect(),
        expected: fs::read_to_string(path.with_extension("expected")).unwrap(),
    };
    let paths = fs::read_dir(Path::new(PACKAGE).join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let programs: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|end| end == "scm")).map(load).collect();
    assert!(programs.len() >= 6, "{folder} has lost its programs");
    programs
}

impl Program {
    /// Stress costs the stack's depth at each call, so the program that tests deep stacks goes without.
    fn modes(&self, stressed: &'static [&'static str]) -> impl Iterator<Item = &'static str> {
        [""].into_iter().chain(stressed.iter().copied().filter(|_| self.name != "stacks"))
    }

    #[track_caller]
    fn check(&self, command: &mut Command, mode: &str) {
        let found = finish(start(command.env("SPRINGTAIL_STRESS", mode)), "");
        assert_eq!(found, (0, self.expected.clone(), String::new()), "{} with stress `{mode}`", self.name);
    }
}

fn scheme() -> Command {
    Platform::HOST.command(env!("CARGO_BIN_EXE_scheme"))
}

/// A command that is given `source` as the file `p.scm` of a folder.
fn scheme_with(folder: &TempDir, source: &str) -> Command {
    fs::write(folder.path().join("p.scm"), source).unwrap();
    let mut command = scheme();
    command.current_dir(folder).arg("p.scm");
    command
}

fn start(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The exit status, the output and the errors.
fn finish(mut child: Child, input: &str) -> (i32, String, String) {
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [out, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap().replace("\r\n", "\n"));
    (output.status.code().unwrap_or(-1), out, errors)
}

fn run(source: &str) -> (i32, String, String) {
    finish(start(&mut scheme_with(&TempDir::new().unwrap(), source)), "")
}

fn check_in_the_jit(folder: &str, stressed: &'static [&'static str]) {
    let scratch = TempDir::new().unwrap();
    for program in programs(folder) {
        program
            .modes(stressed)
            .for_each(|mode| program.check(&mut scheme_with(&scratch, &program.source), mode));
    }
}

#[test]
fn the_language_tests_pass_in_the_jit() {
    check_in_the_jit("tests/language", &[]);
}

#[test]
fn the_benchmarks_pass_in_the_jit() {
    check_in_the_jit("benchmarks", &["stack", "gc"]);
}

#[test]
fn processes_share_mailboxes_and_symbols_between_threads() {
    let source = "
        (define main (self))
        (define (name i) (string->symbol (number->string i)))
        (define (count) (do ((i 0 (+ i 1))) ((= i 500)) (send main (cons i (name i)))))
        (for-each spawn (make-list 4 count))
        (do ((left 2000 (- left 1))
             (sum 0 (let ((got (receive))) (if (eq? (cdr got) (name (car got))) (+ sum (car got)) 'twice))))
            ((= left 0) (display sum)))";
    let found =
        finish(start(scheme_with(&TempDir::new().unwrap(), source).env("SPRINGTAIL_THREADS", "4")), "");
    assert_eq!(found, (0, "499000".into(), String::new()));
}

#[test]
fn bad_source_is_refused_with_its_place() {
    let (deep, long) = ("(".repeat(1002), format!("(list{})", " 1".repeat(10_000)));
    let cases = [
        ("(display 1)\n  (car '(1)", "2:3: error: the text ends inside this list"),
        ("\"é\" )", "1:5: error: unexpected `)`"),
        ("\"a\\q\"", "1:3: error: there is no escape `\\q`"),
        ("#\\bell", "1:1: error: there is no character `#\\bell`"),
        ("'(1 . 2 3)", "1:9: error: only one datum can follow a dot"),
        ("1/2", "1:1: error: `1/2` is neither a fixnum nor a flonum"),
        ("2305843009213693952", "1:1: error: 2305843009213693952 does not fit a fixnum of"),
        ("(let ((x 1) (y)) x)", "1:13: error: bad `let`: expected (let [NAME] ((NAME VALUE)...) BODY...)"),
        ("(lambda (x x) x)", "1:12: error: `x` is bound twice"),
        ("(define (f 1) 2)", "1:12: error: expected a name"),
        ("(define (f) (define x 1))", "1:13: error: a body must end with an expression"),
        ("(if 1 (define x 1))", "1:7: error: a definition belongs in a body or at the top level"),
        ("(cond (else 1) (2))", "1:7: error: bad `cond`"),
        ("(map if '())", "1:6: error: `if` is syntax, not a variable"),
        ("(set! car 1)", "1:7: error: `car` is built in"),
        ("(define-syntax m 1)", "1:1: error: this Scheme has no `define-syntax`"),
        (&deep, "1:1002: error: lists nest more than 1000 deep"),
        (&long, "1:1: error: this form and those around it have more than 10000 parts"),
    ];
    // The REPL reports each as a file would, and one process is cheaper than many.
    let input: Vec<_> = cases[1..].iter().map(|case| case.0).collect();
    let (_, output, errors) = finish(start(&mut scheme()), &input.join("\n"));
    assert_eq!((&*output, errors.lines().count()), ("", input.len()), "{errors}");
    for (index, (error, (_, expected))) in errors.lines().zip(&cases[1..]).enumerate() {
        assert!(error.starts_with(&format!("<stdin>:{}{}", index + 1, &expected[1..])), "{error}");
    }
    assert_eq!(run(cases[0].0), (1, String::new(), format!("p.scm:{}\n", cases[0].1)));
}

#[test]
fn a_program_that_fails_says_where_and_why() {
    let source =
        "(define (f x)\n  (+ 1 (length x)))\n(display \"before\")\n(guard (e ((string? e) e)) (f '(1 . 2)))";
    let errors = "p.scm:2:8: error: length: not a list; it ends in 2\n";
    assert_eq!(run(source), (70, "before".into(), errors.into()));
    let errors =
        "p.scm:1:19: error: nothing caught up\nerror: all processes are waiting, and nothing can wake them\n";
    assert_eq!(run("(spawn (lambda () (raise 'up))) (receive)"), (70, String::new(), errors.into()));
    assert_eq!(
        run("(display 1) (write 'e (current-error-port)) (exit 3) (display 2)"),
        (3, "1".into(), "e".into())
    );
    let errors = "p.scm:1:1: error: exit: not a boolean or a status from 0 to 255: 256\n";
    assert_eq!(run("(exit 256)"), (70, String::new(), errors.into()));
}

/// Each is mentioned as a value, so this expands the whole prelude.
#[test]
fn the_readme_lists_just_the_procedures_that_there_are() {
    let read = |name: &str| fs::read_to_string(Path::new(PACKAGE).join(name)).unwrap();
    let (readme, prelude) = (
        read("README.md"),
        ["numbers", "data", "text", "system"].map(|it| read(&format!("prelude/{it}.scm"))).concat(),
    );
    let rows = readme.split("## Procedures").nth(1).unwrap().split("\n## ").next().unwrap().lines();
    let mut listed: Vec<_> = rows
        .filter(|row| row.starts_with('|'))
        .flat_map(|row| row.split('`').skip(1).step_by(2))
        .flat_map(str::split_whitespace)
        .collect();
    let heads =
        prelude.lines().filter_map(|line| line.strip_prefix("(define")?.split(['(', ')', ' ']).nth(2));
    let mut defined: Vec<_> = heads
        .filter(|name| name.starts_with(|c: char| c != '%' && !c.is_ascii_digit()) && *name != "unbound")
        .collect();
    listed.sort();
    defined.sort();
    defined.dedup();
    assert_eq!(listed, defined);
    let source = format!("(display (length (list {})))", listed.join(" "));
    assert_eq!(run(&source), (0, listed.len().to_string(), String::new()));
}

#[test]
fn the_repl_keeps_its_state_and_takes_new_definitions() {
    let input = "
        (define (twice x) (+ (once x) (once x)))
        (twice 1)
        (define (once x)
          (* x 10))
        (twice 1) (define old once)
        (define (once x) (* x 100))
        (list (twice 1) (old 1))
        (define (once x) (if))
        (twice 2)
        (define (outer x) (list (once x)))
        (outer 1) (define (once x) (+ x 1)) (outer 1)
        (begin (raise 'early) (define once 0))
        (outer 2) (define once (let ((n 100)) (lambda (x) (* x n)))) (outer 2)
        (define (once x) (* x 100))
        (define (swap!) (set! once -))
        (define (thrice x) (let ((first (once x))) (swap!) (+ first (once x))))
        (thrice 1)
        (define made (string->symbol \"fresh\"))
        (define echo (spawn (lambda () (let ((from (receive))) (send from (receive))))))
        (send echo (self))
        (send echo (eq? made 'fresh))
        (receive)";
    let errors = "<stdin>:2:31: error: unbound variable: once\n<stdin>:9:26: error: bad `if`: expected (if TEST THEN [ELSE])\n<stdin>:13:16: error: nothing caught early\n";
    assert_eq!(
        finish(start(&mut scheme()), input),
        (0, "20\n(200 10)\n400\n(100)\n(2)\n(3)\n(200)\n99\n#t\n".into(), errors.into())
    );
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_cannot_be_written_is_an_error() {
    let scratch = TempDir::new().unwrap();
    let output =
        scheme_with(&scratch, "(display 1)").stdout(fs::File::create("/dev/full").unwrap()).output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(70), &b"error: cannot write the output\n"[..]));
}

#[cfg(unix)]
#[test]
fn control_c_stops_a_loop_or_a_wait_and_keeps_the_state() {
    use std::io::{BufRead, BufReader};

    let mut child = start(&mut scheme());
    let (mut output, mut errors) =
        (BufReader::new(child.stdout.take().unwrap()), BufReader::new(child.stderr.take().unwrap()));
    let expect =
        |stream: &mut dyn BufRead, expected| assert_eq!(stream.lines().next().unwrap().unwrap(), expected);
    let mut input = child.stdin.take().unwrap();
    writeln!(input, "(define state '()) (define (ready) (set! state (cons 1 state)) (display \"ready\n\") (flush-output-port))").unwrap();
    for forever in ["(guard (e (#t 'caught)) (ready) (let loop () (loop)))", "(begin (ready) (receive))"] {
        writeln!(input, "{forever} 'dropped").unwrap();
        expect(&mut output, "ready");
        springtail_testkit::tools::run(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]));
        expect(&mut errors, "interrupted");
    }
    writeln!(input, "(send (self) state) (receive)").unwrap();
    expect(&mut output, "(1 1)");
    drop(input);
    assert!(child.wait().unwrap().success());
}

/// One host builds for every target, since a program under Wine cannot start a linker.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod executables {
    use springtail_testkit::tools::{self, Toolchain};

    use super::*;

    fn check(toolchain: &Toolchain, program: &Program, stressed: &'static [&'static str]) -> Option<()> {
        let (source, executable) =
            (toolchain.write("p.scm", &program.source), toolchain.program(&program.name));
        let mut command = scheme();
        command.arg(source).arg("-o").arg(&executable).args(["--target", &toolchain.platform().triple()]);
        tools::run(command.arg("--runtime").arg(toolchain.guest_library()?));
        program.modes(stressed).for_each(|mode| program.check(&mut toolchain.command(&executable), mode));
        Some(())
    }

    fn check_all(platform: Platform) -> Option<()> {
        let toolchain = Toolchain::new(platform)?;
        let mut all = programs("tests/language").into_iter().chain(programs("benchmarks"));
        all.try_for_each(|program| check(&toolchain, &program, &["stack", "gc"]))
    }

    macro_rules! on_each_platform {
        ($($name:ident: $index:literal),*) => {$(
            #[test]
            fn $name() {
                check_all(Platform::ALL[$index]);
            }
        )*};
    }

    on_each_platform!(x86_64: 0, i686: 1, aarch64: 2, win64: 3, win32: 4);

    #[test]
    fn a_missing_runtime_or_linker_is_named() {
        let scratch = TempDir::new().unwrap();
        let build =
            |options: &[&str]| finish(start(scheme_with(&scratch, "1").args(["-o", "p"]).args(options)), "");
        let (status, _, errors) = build(&["--runtime", "absent.a", "--target", "i686-pc-windows-gnu"]);
        assert!(
            status == 1 && errors.contains("no absent.a") && errors.contains("--target i686-pc-windows-gnu`"),
            "{errors}"
        );
        let (status, _, errors) = build(&["--runtime", "p.scm", "--linker", "./absent"]);
        assert!(status == 1 && errors.starts_with("error: cannot start the linker ./absent"), "{errors}");
    }

    #[test]
    fn chez_scheme_prints_what_the_benchmarks_expect() {
        let (Some(chez), scratch) = (tools::find("chezscheme"), TempDir::new().unwrap()) else { return };
        for program in programs("benchmarks") {
            let file = scratch.path().join("p.ss");
            fs::write(&file, format!("(import (chezscheme))\n{}", program.source)).unwrap();
            program.check(Command::new(&chez).arg("--program").arg(file), "");
        }
    }
}
