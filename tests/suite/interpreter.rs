//! The interpreter's frames, limits and roots, and its border with real C. What each operation computes is
//! in `tests/ir`.

use std::ops::Range;

use springtail::ir::{Error, FuncId, Scalar, Signature, Symbol, TrapCode, Type, WordSize};
use springtail_ir::interp::{Host, Interpreter, Stop};
use springtail_testkit::programs::Sandbox;

use crate::platform::parse;

/// Runs `@f` in simulated memory, with 64 KiB for frames.
fn simulate(source: &str, word: WordSize, args: &[Scalar]) -> Result<Vec<Scalar>, Stop> {
    let module = parse(source);
    let mut interpreter = Interpreter::new(&module, word)?;
    interpreter.set_stack_limit(64 << 10);
    interpreter.set_step_limit(1_000_000);
    interpreter.call(&mut Sandbox::new(&module, word, 0), module.lookup_function("f").unwrap(), args)
}

/// Runs `@f` on real memory and real C.
fn interpret(source: &str) -> Result<Vec<Scalar>, Stop> {
    let module = parse(source);
    // SAFETY: the programs below declare C's functions rightly, and use only good addresses or ones that
    // the interpreter refuses.
    unsafe { springtail::interpret(&module, module.lookup_function("f").unwrap(), &[]) }
}

#[track_caller]
fn assert_stop(result: Result<Vec<Scalar>, Stop>, text: &str) -> Stop {
    let stop = result.expect_err(text);
    assert!(stop.to_string().contains(text), "{stop}");
    stop
}

#[test]
fn tail_calls_take_constant_space_and_calls_are_bounded() {
    let source = |call: &str| {
        format!(
            "fn tail @f(%n: i32) -> i32 {{
                slot $s 1024
                br %n, more, done
            more:
                %m = sub %n, 1
                {call}
            done:
                ret 7
            }}"
        )
    };
    let (looping, deep) = (source("tailcall @f(%m)"), source("%r = call @f(%m)\nret %r"));
    assert_eq!(simulate(&looping, WordSize::Bits64, &[20_000.into()]), Ok(vec![7.into()]));
    assert_eq!(simulate(&deep, WordSize::Bits64, &[100.into()]), Ok(vec![7.into()]));
    for source in [deep.clone(), deep.replace("1024", "100000")] {
        let stop = assert_stop(
            simulate(&source, WordSize::Bits64, &[20_000.into()]),
            "in @f: the interpreter's stack is full",
        );
        assert!(matches!(stop, Stop::Exhausted(_)));
    }
    assert_stop(
        simulate("fn c @f() {\njump again\nagain:\njump again\n}", WordSize::Bits64, &[]),
        "limit on steps",
    );
}

#[test]
fn words_have_the_size_that_is_asked_for() {
    let source = "fn tail @f(%x: word) -> word, word, word {
        %sum = add %x, 1
        %zeros = clz %x
        ret %sum, %zeros, 3w
    }";
    let run = |word| simulate(source, word, &[Scalar::word(0x7fff_ffff)]);
    assert_eq!(run(WordSize::Bits32), Ok([-1 << 31, 1, 12].map(Scalar::word).to_vec()));
    assert_eq!(run(WordSize::Bits64), Ok([1 << 31, 33, 24].map(Scalar::word).to_vec()));
}

#[test]
fn a_trap_is_a_value_with_a_place() {
    let source = "fn c @f(%x: i32) {\n call @g(%x)\n ret\n}\nfn c @g(%x: i32) {\n %q = sdiv %x, -1\n ret\n}";
    let stop = assert_stop(
        simulate(source, WordSize::Bits64, &[i32::MIN.into()]),
        "`%q = sdiv %x, -1`: integer overflow",
    );
    assert!(matches!(stop, Stop::Trap(TrapCode::Overflow, _)));
    assert_eq!((stop.error().symbol(), stop.error().position().map(|at| at.line)), (Some("g"), Some(6)));
}

#[test]
fn what_is_undefined_is_refused_where_that_is_cheap() {
    let run =
        |body: &str| simulate(&format!("fn c @f() {{\nslot $s 16\n{body}\nret\n}}"), WordSize::Bits64, &[]);
    assert_stop(run("%x: i32 = atomic_load [$s + 2]"), "is not aligned to 4 bytes");
    assert_stop(run("%p = add @f, 0\ncall %p(1) as c(i32)"), "@f is called with the wrong signature");
    assert_stop(
        simulate("fn c @f(%x: i32) {\nret\n}", WordSize::Bits64, &[1.0.into()]),
        "takes (i32), but is given (f64)",
    );
}

/// A host with one word of memory, whose every function adds 100 to each root.
#[derive(Default)]
struct Mover {
    word: u64,
    seen: Vec<Vec<u64>>,
}

impl Host for Mover {
    fn symbol_address(&mut self, _: Symbol) -> Result<u64, Error> {
        Ok(1)
    }

    fn function_at(&self, _: u64) -> Option<FuncId> {
        None
    }

    fn stack(&mut self) -> Range<u64> {
        8..16
    }

    fn exit_frame(&mut self) -> Result<u64, Error> {
        unreachable!()
    }

    fn is_accessible(&mut self, _: u64, _: u32, _: bool) -> bool {
        unreachable!()
    }

    fn load(&mut self, _: u64, _: u32) -> Result<u64, Error> {
        Ok(self.word)
    }

    fn store(&mut self, _: u64, _: u32, bits: u64) -> Result<(), Error> {
        self.word = bits;
        Ok(())
    }

    fn copy(&mut self, _: u64, _: u64, _: u64) -> Result<(), Error> {
        unreachable!()
    }

    fn fill(&mut self, _: u64, _: u8, _: u64) -> Result<(), Error> {
        unreachable!()
    }

    fn call(
        &mut self,
        interpreter: &mut Interpreter,
        _: &Signature,
        _: u64,
        _: &[Scalar],
        _: &mut Vec<Scalar>,
    ) -> Result<(), Stop> {
        let mut seen = Vec::new();
        interpreter.visit_roots(self, |_, root| {
            seen.push(root);
            Ok(root + 100)
        })?;
        self.seen.push(seen);
        Ok(())
    }
}

#[test]
fn a_host_sees_and_moves_just_the_live_refs() {
    let module = parse(
        "import fn c @collect()
        fn tail @f(%kept: ref, %dead: ref, %passed: ref, %number: word) -> ref, ref, word {
            slot $roots 1w refs 0
            jump again(1)
        again(%more: i32):
            call @g(%passed)
            br %more, again(0), done
        done:
            call @collect()
            %stored: ref = load [$roots]
            ret %kept, %stored, %number
        }
        fn tail @g(%unused: ref) {
            call @collect()
            ret
        }",
    );
    let (mut host, reference) = (Mover { word: 55, ..Mover::default() }, |bits| Scalar::new(Type::Ref, bits));
    let args = [reference(1), reference(2), reference(3), Scalar::word(4)];
    let results = Interpreter::new(&module, WordSize::Bits64).unwrap().call(
        &mut host,
        module.lookup_function("f").unwrap(),
        &args,
    );
    assert_eq!(results, Ok(vec![reference(301), reference(300), Scalar::word(4)]));
    assert_eq!(host.seen, [vec![1, 3, 0], vec![101, 103, 100], vec![201, 200]]);
}

#[test]
fn it_calls_variadic_c_and_keeps_errno() {
    let source = r#"
        import fn c @snprintf(word, word, word, ...) -> i32
        import fn c @strcmp(word, word) -> i32
        import fn c @strtol(word, word, i32)
        import fn c @__errno_location() -> word
        import fn c @ldexpf(f32, i32) -> f32
        data @format = "%d %.2f %lld %s\0"
        data @huge = "99999999999999999999\0"
        data @expected = "-1 2.50 8589934592 %d %.2f %lld %s\0"
        fn tail @f() -> i32, i32, f32 {
            slot $text 64
            call @snprintf($text, 64, @format, -1:i32, 2.5:f64, 8589934592:i64, @format)
            %order = call @strcmp($text, @expected)
            call @strtol(@huge, 0, 10)
            %errno = call @__errno_location()
            %code: i32 = load [%errno] trapping
            %scaled = call @ldexpf(1.5, 2)
            ret %order, %code, %scaled
        }"#;
    let source =
        source.replace("__errno_location", if cfg!(windows) { "_errno" } else { "__errno_location" });
    assert_eq!(interpret(&source), Ok(vec![0.into(), libc::ERANGE.into(), 6.0_f32.into()]));
}

fn sorting(comparison: &str) -> String {
    format!(
        "import fn c @qsort(word, word, word, word)
        writable data @numbers = i32 30, 10, 20
        data @callbacks = @compare
        fn c @compare(%p: word, %q: word) -> i32 {{
            %x: i32 = load [%p]
            %y: i32 = load [%q]
            {comparison}
            ret %order
        }}
        fn tail @f() -> i32, i32, i32 {{
            %compare: word = load [@callbacks]
            call @qsort(@numbers, 3, 4, %compare)
            %first: i32 = load [@numbers]
            %last: i32 = load [@numbers + 8]
            %order = call %compare(@numbers, @numbers) as c(word, word) -> i32
            %same = eq %compare, @compare
            ret %first, %last, %same
        }}"
    )
}

#[test]
fn c_calls_back_and_a_stop_comes_out_through_it() {
    assert_eq!(interpret(&sorting("%order = sub %x, %y")), Ok(vec![10.into(), 30.into(), 1.into()]));
    let stop = assert_stop(interpret(&sorting("%order = udiv %x, 0")), "in @compare");
    assert!(matches!(stop, Stop::Trap(TrapCode::DivideByZero, _)));
    assert_stop(interpret(&sorting("%order, _, _ = call @f()")), "callbacks nest over 128 deep");
}

#[test]
fn real_memory_faults_are_traps_or_errors() {
    let run = |body: &str| {
        interpret(&format!(
            "import fn c @missing_everywhere()\ndata @fixed = i32 5\nfn c @f() {{\n{body}\nret\n}}"
        ))
    };
    assert_eq!(run("%x: i32 = load [@fixed] trapping"), Ok(vec![]));
    for body in
        ["%x: i32 = load [@fixed] trapping\nstore [@fixed], %x trapping", "%x: i64 = load [16] trapping"]
    {
        assert!(matches!(run(body), Err(Stop::Trap(TrapCode::OutOfBounds, _))), "{body}");
    }
    assert_stop(run("store [8], 1:i32"), "is null");
    assert_stop(run("call @missing_everywhere()"), "@missing_everywhere is in no loaded library");
    assert_stop(run("%x = add exitframe, 0"), "`exitframe` needs compiled code");
}
