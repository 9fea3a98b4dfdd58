//! Thread-local data in programs, shared libraries and DLLs.

use std::path::PathBuf;
use std::process::Command;

use springtail::{Options, Target, ThreadModel, disassemble, write_object};
use springtail_testkit::tools::{Machine, Platform, Toolchain, find, run};

use super::thread_local::source;
use super::{object, parse};
use crate::level::default_options;
use crate::program::project;

const EXPECTED: &str = "1 42, 1 50040, 1 60040, 1 70040, 42\n";

fn with_model(model: ThreadModel) -> Options {
    let mut options = default_options();
    options.thread_model = model;
    options
}

/// The data, and a second object that imports from the first, and on ELF from C.
fn objects(toolchain: &Toolchain, options: Options) -> [PathBuf; 2] {
    let from_c = if toolchain.platform().is_windows() {
        ""
    } else {
        "%c = thread_address @from_c\natomic_add [%c], 1:i32"
    };
    let user = format!(
        "import thread_local data @counter
        import thread_local data @from_c
        export fn c @peek() -> i32 {{
            {from_c}
            %counter = thread_address @counter
            %value: i32 = load [%counter]
            ret %value
        }}"
    );
    [object(toolchain, "data.o", &source(), options), object(toolchain, "user.o", &user, options)]
}

fn driver(toolchain: &Toolchain, mode: &str) -> PathBuf {
    let output = toolchain.path(&format!("threads{mode}.o"));
    run(toolchain.c().args([mode, "-c", "-o"]).arg(&output).arg(project("tests/suite/symbols/threads.c")));
    output
}

/// The library's data are far too large for the room that glibc keeps spare, so each thread allocates its own.
#[test]
fn each_thread_has_its_own_copy_in_a_library_that_c_loads() {
    for toolchain in Platform::ALL.into_iter().filter_map(Toolchain::new) {
        let (platform, program) = (toolchain.platform(), toolchain.program("threads"));
        let (objects, library) = (objects(&toolchain, default_options()), toolchain.path("library.dll"));
        let exports = (!platform.is_windows()).then_some("-rdynamic");
        run(toolchain.c().args(exports).arg(driver(&toolchain, "-DLOAD")).arg("-o").arg(&program));
        for linker in toolchain.linkers().iter().filter_map(|&linker| toolchain.use_linker(linker)) {
            let text = (!platform.is_windows()).then_some("-Wl,-z,text");
            run(toolchain
                .c()
                .arg(&linker)
                .args(["-shared", "-Wl,--fatal-warnings"])
                .args(text)
                .args(&objects)
                .arg("-o")
                .arg(&library));
            assert_eq!(run(toolchain.command(&program).arg(&library)), EXPECTED, "{platform} {linker:?}");
        }
    }
}

/// Here ELF linkers relax each look-up: to a constant in the program, and for what is in a library, to a load.
#[test]
fn each_thread_has_its_own_copy_in_a_program() {
    for toolchain in Platform::ALL.into_iter().filter_map(Toolchain::new) {
        let (platform, program) = (toolchain.platform(), toolchain.program("threads"));
        let (driver, library) = (driver(&toolchain, "-DLINK"), toolchain.path("library.so"));
        let models = [ThreadModel::Dynamic, ThreadModel::InitialExec];
        for &model in &models[..if platform.is_windows() { 1 } else { 2 }] {
            let mut options = with_model(model);
            options.function_sections = model == ThreadModel::InitialExec;
            let [mut data, user] = objects(&toolchain, options);
            if !platform.is_windows() {
                run(toolchain.c().arg("-shared").arg(&data).arg("-o").arg(&library));
                data = library.clone();
            }
            for linker in toolchain.linkers().iter().filter_map(|&linker| toolchain.use_linker(linker)) {
                run(toolchain
                    .c()
                    .arg(&linker)
                    .arg("-Wl,--fatal-warnings")
                    .args([&driver, &user, &data])
                    .arg("-o")
                    .arg(&program));
                assert_eq!(toolchain.run(&program), EXPECTED, "{platform} {model:?} {linker:?}");
            }
        }
    }
}

#[test]
fn a_static_program_has_its_data_too() {
    for toolchain in Machine::ALL.into_iter().filter_map(Toolchain::new) {
        let (objects, program) = (objects(&toolchain, default_options()), toolchain.program("threads"));
        run(toolchain
            .c()
            .arg("-static")
            .arg(driver(&toolchain, "-DLINK"))
            .args(objects)
            .arg("-o")
            .arg(&program));
        assert_eq!(toolchain.run(&program), EXPECTED, "{}", toolchain.platform());
    }
}

#[test]
fn on_arm64_windows_the_linker_fills_in_both_halves_of_the_offset() {
    let tools = (find("lld-link"), find("llvm-objdump"), Toolchain::host());
    let (Some(linker), Some(objdump), Some(toolchain)) = tools else { return };
    let source = "
        hidden writable data @_tls_index = i32 0
        thread_local data @before = zero 0x12340
        thread_local data @x = i32 1
        export fn c @find() -> word {
            %x = thread_address @x
            ret %x
        }";
    let bytes = write_object(&parse(source), &"aarch64-pc-windows-msvc".parse().unwrap(), default_options());
    let (compiled, library) = (toolchain.write("a.obj", bytes.unwrap()), toolchain.path("a.dll"));
    run(Command::new(linker)
        .args(["/dll", "/noentry", "/WX"])
        .arg(format!("/out:{}", library.display()))
        .arg(compiled));
    let listing = run(Command::new(objdump).arg("-d").arg(library));
    for part in ["x17, [x18, #88]", "x16, x16, #18, lsl #12", "x0, x16, #832"] {
        assert!(listing.contains(part), "{listing}");
    }
}

#[test]
fn a_look_up_spills_no_integer_and_with_no_call_needs_no_frame() {
    let source = "
        thread_local data @top = zero 1w
        fn tail @allocate(%size: word, %header: word) -> word {
            %top = thread_address @top
            %object: word = load [%top]
            %end = add %object, %size
            store [%top], %end
            store [%object], %header
            ret %object
        }";
    for target in Target::all().into_iter().filter(|target| target.word_size().bytes() == 8) {
        for model in [ThreadModel::Dynamic, ThreadModel::InitialExec] {
            let listing = disassemble(&parse(source), &target, with_model(model)).unwrap();
            let calls = model == ThreadModel::Dynamic && !target.system().is_windows();
            assert!(listing.contains("a frame of 0\n"), "{listing}");
            assert_eq!(listing.contains("cfa = "), calls, "{listing}");
        }
    }
}

#[test]
fn coff_refuses_an_alignment_that_the_loader_would_not_give() {
    let module = parse("thread_local data @x align 16 = zero 4");
    let write = |triple: &str| write_object(&module, &triple.parse().unwrap(), default_options());
    assert!(write("x86_64-pc-windows-gnu").is_ok());
    let error = write("i686-pc-windows-gnu").unwrap_err().to_string();
    assert_eq!(error, "in @x: this target aligns thread-local data to at most 8 bytes");
}
