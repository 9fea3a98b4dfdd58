//! Weak definitions give way, and weak imports may be missing.

use springtail::Jit;

use super::{parse, refusal};
use crate::level::default_options;

/// `@digits` has a digit for each way of reaching a weak symbol.
const WEAK: &str = "
    import weak fn c @absent() -> i32
    import weak data @absent_datum
    import weak fn c @abs(i32) -> i32

    export weak fn c @hook() -> i32 { ret 1 }
    hidden weak fn tail @inner() -> i32 { ret 1 }
    export weak fn c @kept() -> i32 { ret 3 }
    hidden weak data @level = i32 1
    data @table = @absent, @hook

    fn tail @through() -> i32 { tailcall @inner() }
    fn tail @append(%number: i32, %digit: i32) -> i32 {
        %tens = mul %number, 10
        %sum = add %tens, %digit
        ret %sum
    }
    export fn c @digits() -> i32 {
        %listed: word = load [@table]
        %either = or @absent, @absent_datum
        %any = or %either, %listed
        %found = ne %any, 0
        br %found, present, missing
    present:
        %never = call @absent()
        ret %never
    missing:
        %a = call @abs(-7)
        %b = call @hook()
        %pointer: word = load [@table + 1w]
        %c = call %pointer() as c() -> i32
        %d = call @through()
        %e: i32 = load [@level]
        %f = call @kept()
        %ab = call @append(%a, %b)
        %abc = call @append(%ab, %c)
        %abcd = call @append(%abc, %d)
        %abcde = call @append(%abcd, %e)
        %all = call @append(%abcde, %f)
        ret %all
    }";

const STRONG: &str = "
    export fn c @hook() -> i32 { ret 2 }
    hidden fn tail @inner() -> i32 { ret 4 }
    export weak fn c @kept() -> i32 { ret 3 }
    hidden data @level = i32 5";

const ALONE: i32 = 711113;
const REPLACED: i32 = 722453;

#[test]
fn in_the_jit_the_host_replaces_definitions_and_the_interpreter_agrees() {
    let mut strong = Jit::new(parse(STRONG), default_options()).unwrap();
    strong.finalize().unwrap();
    let cases = [(&[][..], ALONE), (&["hook", "inner", "level"], REPLACED)];
    for (options, (names, expected)) in
        crate::platform::levels().into_iter().flat_map(|it| cases.map(|case| (it, case)))
    {
        let mut jit = Jit::new(parse(WEAK), options).unwrap();
        for name in names {
            jit.define_symbol(name, strong.address(strong.module().lookup(name).unwrap()).unwrap());
        }
        jit.finalize().unwrap();
        // SAFETY: it calls only what is there, by the right signatures.
        assert_eq!(unsafe { jit.function::<unsafe extern "C" fn() -> i32>("digits").unwrap()() }, expected);
        assert!(jit.function::<unsafe extern "C" fn() -> i32>("absent").is_err());
    }
    let module = parse(WEAK);
    // SAFETY: the same.
    let results = unsafe { springtail::interpret(&module, module.lookup_function("digits").unwrap(), &[]) };
    assert_eq!(results, Ok(vec![ALONE.into()]));
}

#[test]
fn what_cannot_be_weak_is_refused() {
    assert_eq!(refusal("weak fn c @f() { ret }"), "a weak symbol must be `export`, `hidden` or `import`");
    assert_eq!(refusal("import weak thread_local data @x"), "a thread-local datum cannot be weak");
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn each_linker_prefers_a_strong_definition_on_every_platform() {
    use springtail_testkit::tools::{Platform, Toolchain, run};

    // A weak import takes nothing out of an archive, so `abs` is here.
    let main = r#"
        import fn c @printf(word, ...) -> i32
        hidden fn c @abs(%x: i32) -> i32 { ret 7 }
        import fn c @digits() -> i32
        data @format = "%d\0"
        export fn c @main() -> i32 {
            %digits = call @digits()
            call @printf(@format, %digits)
            ret 0
        }"#;
    for toolchain in Platform::ALL.into_iter().filter_map(Toolchain::new) {
        let weak = if toolchain.platform().is_windows() { "hidden weak" } else { "export weak" };
        let objects = [("main.o", main), ("weak.o", WEAK), ("strong.o", STRONG)].map(|(name, source)| {
            super::object(&toolchain, name, &source.replace("export weak", weak), default_options())
        });
        let program = toolchain.program("weak");
        for linker in toolchain.linkers().iter().filter_map(|&linker| toolchain.use_linker(linker)) {
            for (count, expected) in [(2, ALONE), (3, REPLACED)] {
                run(toolchain
                    .c()
                    .arg(&linker)
                    .arg("-Wl,--fatal-warnings")
                    .args(&objects[..count])
                    .arg("-o")
                    .arg(&program));
                assert_eq!(
                    toolchain.run(&program),
                    expected.to_string(),
                    "{} {linker:?}",
                    toolchain.platform()
                );
            }
        }
    }
}

/// With no C library, this is a DLL that links but does not run.
#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn msvc_exports_weak_symbols_and_mingw_refuses() {
    use springtail_testkit::tools::{Toolchain, find, run};

    let write = |source: &str, triple: &str| {
        springtail::write_object(&parse(source), &triple.parse().unwrap(), default_options())
    };
    let error = write(WEAK, "i686-pc-windows-gnu").unwrap_err();
    assert_eq!(error.to_string(), "in @hook: MinGW's ld cannot export a weak symbol; make it `hidden`");

    let (Some(linker), Some(toolchain)) = (find("lld-link"), Toolchain::host()) else { return };
    for arch in ["x86_64", "i686", "aarch64"] {
        let objects =
            [("weak.obj", WEAK), ("strong.obj", &STRONG.replace("weak ", ""))].map(|(name, source)| {
                toolchain.write(name, write(source, &format!("{arch}-pc-windows-msvc")).unwrap())
            });
        for count in [1, 2] {
            let (library, mut link) = (toolchain.path("weak.dll"), std::process::Command::new(&linker));
            run(link
                .args(["/dll", "/noentry", "/WX", &format!("/out:{}", library.display())])
                .args(&objects[..count]));
            let bytes = std::fs::read(library).unwrap();
            assert!(bytes.windows(17).any(|names| names == b"digits\0hook\0kept\0"), "{arch}");
        }
    }
}
