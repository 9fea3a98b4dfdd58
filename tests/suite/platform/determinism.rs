//! An object's bytes do not depend on the number of threads. `scripts/cross same-bytes` compares hosts.

use std::fmt::Write;

use springtail::ir::{CallConv, Linkage, Module, Signature, Type};
use springtail::{Error, Options, Target, write_object, write_object_timed};

use super::{fixture, levels, parse, parse_file};

fn with_threads(mut options: Options, threads: usize) -> Options {
    options.threads = threads;
    options
}

/// Functions of many sizes, enough to keep several threads busy.
fn many_functions() -> Module {
    let mut source = String::from("data @words = word -1, 0x123456789, 3w + 1, @f0 - 1, @words + 2w\n");
    source += "fn tail @inlined(%x: word) -> word {\n%y = udiv %x, 7\nret %y\n}\n";
    for i in 0..60 {
        writeln!(source, "export fn tail @f{i}(%v0: word, %r: ref) -> word, ref {{").unwrap();
        let length = 10 + i * 37 % 150;
        for j in 1..=length {
            let operation = match (i + j) % 9 {
                0 => format!(", _ = call @f{}(%v{}, %r)", j % 60, j - 1),
                1 => format!(": word = load [@words + %v{}*1w - {j}w] trapping", j - 1),
                2 => format!(" = xor %v{}, 0x{i:x}87654321", j - 1),
                3 => format!(" = call @inlined(%v{})", j - 1),
                _ => format!(" = mul %v{}, %v{}", j - 1, j / 2),
            };
            writeln!(source, "%v{j}{operation}").unwrap();
        }
        writeln!(source, "tailcall @f{}(%v{length}, %r)\n}}", i / 2).unwrap();
    }
    parse(&source)
}

#[test]
fn any_number_of_threads_gives_the_same_object() {
    let module = many_functions();
    for target in Target::all() {
        for (options, threads) in levels().into_iter().zip([0, 5]) {
            let [alone, shared] = [1, threads]
                .map(|threads| write_object(&module, &target, with_threads(options, threads)).unwrap());
            assert!(alone == shared, "{target} {:?}", options.level);
        }
    }
}

#[test]
fn any_number_of_threads_reports_the_first_error() {
    let mut module = Module::new();
    for i in 0..40 {
        let signature = Signature::new(CallConv::C, &[Type::I32], &[Type::I32]);
        let id = module.declare_function(&format!("f{i}"), Linkage::Local, signature).unwrap();
        let mut b = module.build_function(id).unwrap();
        // The first bad function is the slowest to refuse.
        let sum = (0..if i == 3 { 5000 } else { 1 }).fold(b.param(0), |sum, _| b.add(sum, sum));
        b.ret(&[sum][..usize::from(i < 3)]);
        b.finish().unwrap();
    }
    for threads in [1, 2, 5] {
        let result = write_object(&module, &Target::host(), with_threads(Options::default(), threads));
        assert!(matches!(result, Err(Error::Ir(error)) if error.symbol() == Some("f3")));
    }
}

#[test]
fn timings_are_given_only_on_request() {
    let (module, mut options) = (parse_file(&fixture("library.sir")), Options::default());
    let (plain, timings) = write_object_timed(&module, &Target::host(), options).unwrap();
    assert_eq!(timings.iter().count(), 0);
    options.timings = true;
    let (timed, timings) = write_object_timed(&module, &Target::host(), options).unwrap();
    for phase in ["verify", "emit", "link"] {
        assert!(timings.iter().any(|(name, time)| name == phase && !time.is_zero()), "{timings}");
    }
    assert!(plain == timed);
}
