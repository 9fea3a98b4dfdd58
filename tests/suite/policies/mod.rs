//! Policies: what they may be, what their operations expand to, and the examples. `tests/ir/policy.sir` has what
//! the operations do.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod examples;
#[cfg(unix)]
mod fast_paths;
mod misuse;

use springtail::{Error, InterpretError, Jit, OptLevel, Options, Target, guest, ir};
use springtail_ir::{AccessFlags, Inst, Module, Op, Scalar, TrapCode, Verifier, WordSize, text};

use crate::ir_files::{MODES, compile, parse};
use crate::level::default_options;

/// The functions that `@f` calls once it is expanded, as one letter each: `r`eserve, `m`ake, `a`llocate, `s`tore,
/// `c`opy, and `!` for a release.
fn expansion(body: &str) -> String {
    let source = format!(
        "policy bundled
        import fn c @quiet() nogc
        import fn c @loud()
        fn guest @f(%old: ref, %n: word) {{\n{body}\nret\n}}"
    );
    let module = parse(&source, "expansion.sir");
    let function = Verifier::default().verify(&module, module.lookup_function("f").unwrap()).unwrap();
    let expanded = Target::host().compiler(Options::default()).after_pass(function, "expand").unwrap();
    let letter = |inst: &Inst| match inst.op {
        Op::Call(callee, _) => module.policy()?.role_of(callee.function()?)?.name().chars().next(),
        Op::Store(access) => access.flags.contains(AccessFlags::RELEASE).then_some('!'),
        _ => None,
    };
    expanded.insts().iter().filter_map(letter).collect()
}

#[test]
fn a_run_of_allocations_ends_at_a_safepoint_or_a_throw() {
    let between = |middle| expansion(&format!("%a = alloc 0, 2w\n{middle}\n%b = alloc 0, 2w, %a"));
    for middle in ["", "call @quiet()", "%x = load_ref [%old + 1w]", "store [%n], %n"] {
        assert_eq!(between(middle), "rmm", "{middle}");
    }
    let ends = ["poll", "call @loud()", "%x = udiv %n, %n", "%x: i32 = load [%n] trapping", "jump on\non:"];
    for middle in ends {
        assert_eq!(between(middle), "rmrm", "{middle}");
    }
    assert_eq!(between("%x = alloc 0, %n"), "rmarm");
    assert_eq!(expansion("%a = alloc 0, 2040\n%b = alloc 0, 2040\n%c = alloc 0, 0"), "rmmrm");
}

#[test]
fn only_a_fresh_object_goes_without_a_barrier() {
    let after = |size, middle| {
        let accesses = "store_ref [%a + 1w], %old\ncopy_refs [%a + 1w], [%old + 1w], 1w";
        expansion(&format!("%a = alloc 0, {size}\n{middle}\n{accesses}"))
    };
    assert_eq!(after("4088", ""), "rm");
    assert_eq!(after("2w", "%b = alloc 0, 2w"), "rmm");
    assert_eq!(after("2w", "store_ref [%old + 1w], %a"), "rms!c");
    assert_eq!(after("4088", "%b = alloc 0, 2w"), "rmrmsc");
    assert_eq!(after("4097", ""), "asc");
    assert_eq!(after("%n", ""), "asc");
    for middle in ["poll", "call @loud()", "jump on\non:"] {
        assert_eq!(after("2w", middle), "rmsc", "{middle}");
    }
    assert_eq!(expansion("%a = alloc 0, 5000, %old, %n, %old"), "ass");
}

#[test]
fn an_allocation_that_throws_has_no_frame_of_the_policy_in_its_trace() {
    let module = parse("policy bundled\nfn guest @f(%n: word) {\n%a = alloc 0, %n\nret\n}", "huge.sir");
    let (id, args) = (module.lookup_function("f").unwrap(), [Scalar::word(-1)]);
    let trace = "\n  in @f at huge.sir:3:1";
    // SAFETY: the function only allocates.
    match unsafe { springtail::interpret(&module, id, &args) } {
        Err(InterpretError::Threw(code, error)) => {
            assert_eq!(code, TrapCode::OutOfMemory.exception_code());
            assert!(error.message().ends_with(&format!("out of memory{trace}")), "{error}");
        }
        other => panic!("{other:?}"),
    }
    for (level, few_registers) in MODES {
        // SAFETY: the same.
        match unsafe { compile(module.clone(), level, few_registers).invoke(id, &args) } {
            Err(Error::Ended(ending)) => {
                assert!(matches!(ending.outcome, guest::Outcome::Threw { code: -8, .. }), "{ending}");
                assert!(
                    ending.to_string().trim_end().ends_with(&format!("out of memory{trace}")),
                    "{ending}"
                );
            }
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn the_bundled_policy_prints_as_one_line() {
    let mut module = Module::new();
    module.use_bundled_policy().unwrap();
    module.use_bundled_policy().unwrap();
    assert_eq!(text::print(&module), "policy bundled\n");
    assert!(module.use_bundled_policy_with_tags(0x6e).is_err());
    let tagged = "policy bundled, tags 0x6e\n";
    assert_eq!(text::print(&text::parse(tagged, "tagged.sir").unwrap()), tagged);
    assert!(module.files().is_empty());
    assert_eq!(module.policy().unwrap().fresh_size(4088, WordSize::Bits64), Some(4096));
}

#[test]
fn a_jit_keeps_its_policy_when_it_discards_the_rest() {
    let mut options = default_options();
    options.level = OptLevel::O2;
    let mut jit =
        Jit::new(parse("policy bundled\nfn guest @f() -> ref { ret 0 }", "kept.sir"), options).unwrap();
    jit.discard_pending();
    let id = jit.module().lookup_function("f").unwrap();
    let mut b = jit.module_mut().build_function(id).unwrap();
    let (zero, size, field) = (b.word(0), b.size(ir::Offset::words(1)), b.constant(ir::Type::Ref, 7));
    let object = b.alloc(None, zero, size, &[field]);
    let again = b.load_ref(None, ir::Address::new(object).offset(ir::Offset::words(1)));
    b.ret(&[again]);
    b.finish().unwrap();
    jit.finalize().unwrap();
    // SAFETY: the function only allocates, and reads its object.
    assert_eq!(unsafe { jit.invoke(id, &[]) }.unwrap(), [Scalar::new(ir::Type::Ref, 7)]);
}
