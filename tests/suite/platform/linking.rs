//! Objects, as other people's linkers and readers see them.

use std::fs;

use object::{Object, ObjectSection, ObjectSymbol, SymbolScope};
use springtail::ir::{Data, Linkage, Module};
use springtail::{Arch, Target, write_object};
use springtail_testkit::tools::{Linker, Toolchain, run};

use super::{fixture, object, parse, parse_file};
use crate::level::default_options;
use crate::program::project;

const STRICT: &str = "-Wl,--fatal-warnings,-z,text";

#[test]
fn parity_runs_from_each_linker_as_pie_and_not() {
    let Some(toolchain) = Toolchain::host() else { return };
    // Far deeper than any stack, and quick under an emulator.
    let source = fs::read_to_string(project("examples/parity.sir")).unwrap();
    let parity = object(&toolchain, "parity.o", &parse(&source.replace("100000001", "3000001")));
    let program = toolchain.path("parity");
    for linker in Linker::ALL {
        let Some(linker) = toolchain.use_linker(linker) else { continue };
        for mode in ["-pie", "-no-pie"] {
            run(toolchain.c().arg(&linker).args([STRICT, mode]).arg(&parity).arg("-o").arg(&program));
            assert_eq!(run(&mut toolchain.command(&program)), "3000001 is odd\n", "{linker:?} {mode}");
        }
    }
}

/// The program is not position-independent, so it copies the library's datum and gives its function an
/// address of its own. The library must agree with it on both.
#[test]
fn a_shared_library_links_without_text_relocations_and_shares_its_exports() {
    let Some(toolchain) = Toolchain::host() else { return };
    let compiled = object(&toolchain, "library.o", &parse_file(&fixture("library.sir")));
    let (user, library, program) =
        (toolchain.path("user.o"), toolchain.path("library.so"), toolchain.path("user"));
    run(toolchain.c().args(["-fno-pie", "-c", "-o"]).arg(&user).arg(fixture("library_user.c")));
    for linker in Linker::ALL {
        let Some(linker) = toolchain.use_linker(linker) else { continue };
        run(toolchain.c().arg(&linker).args([STRICT, "-shared"]).arg(&compiled).arg("-o").arg(&library));
        run(toolchain
            .c()
            .arg(&linker)
            .args([STRICT, "-no-pie"])
            .args([&user, &library])
            .arg("-o")
            .arg(&program));
        let expected = "counter 42\nsame addresses 1 1\nown step 3\ngreeting ello\ncopied ***\nhost 9\n";
        assert_eq!(run(&mut toolchain.command(&program)), expected, "{linker:?}");

        let bytes = fs::read(&library).unwrap();
        let file = object::File::parse(&bytes[..]).unwrap();
        let is_exported = |name| file.dynamic_symbols().any(|symbol| symbol.name() == Ok(name));
        assert_eq!(["bump", "helper", "local_helper"].map(is_exported), [true, false, false]);
        let tables = file.section_by_name(".springtail_frames").unwrap();
        let tables = tables.address()..tables.address() + tables.size();
        assert!(file.dynamic_relocations().unwrap().all(|(address, _)| !tables.contains(&address)));
    }
}

#[test]
fn symbols_have_their_section_scope_and_alignment_on_every_target() {
    let module = parse_file(&fixture("library.sir"));
    for target in Target::all().into_iter().filter(|target| !target.system().is_windows()) {
        let bytes = write_object(&module, &target, default_options()).unwrap();
        let file = object::File::parse(&bytes[..]).unwrap();
        assert_eq!(file.is_64(), target.arch() != Arch::X86_32);
        for (name, section, scope, align) in [
            ("bump", ".text", SymbolScope::Dynamic, 16),
            ("helper", ".text", SymbolScope::Linkage, 16),
            ("local_helper", ".text", SymbolScope::Compilation, 16),
            ("text", ".rodata", SymbolScope::Compilation, 8),
            ("table", ".data.rel.ro", SymbolScope::Compilation, 8),
            ("counter", ".data", SymbolScope::Dynamic, 8),
            ("buffer", ".bss", SymbolScope::Compilation, 4096),
        ] {
            let symbol = file.symbol_by_name(name).unwrap();
            let home = file.section_by_index(symbol.section_index().unwrap()).unwrap();
            assert_eq!((home.name(), symbol.scope()), (Ok(section), scope), "{name} for {target}");
            assert!(home.align() >= align && symbol.address().is_multiple_of(align), "{name} for {target}");
        }
        assert!(file.symbol_by_name("host_value").unwrap().is_undefined());
        assert!(file.symbol_by_name("never_used").is_none());
        assert!(file.section_by_name(".note.GNU-stack").is_some());
        assert!(bytes.len() < 10_000, "zeros take no room");
    }
}

#[test]
fn arm64_mapping_symbols_part_code_from_data() {
    let cases: String = (0..40).map(|i| format!(", {i}: done({})", i * i)).collect();
    let body = format!("(%x: i32) -> i32 {{\nswitch %x, done(7){cases}\ndone(%y: i32):\nret %y\n}}");
    let module = parse(&format!("fn c @first{body}\nfn c @second{body}"));
    let bytes =
        write_object(&module, &"aarch64-unknown-linux-gnu".parse().unwrap(), default_options()).unwrap();
    let file = object::File::parse(&bytes[..]).unwrap();
    let marks =
        |name| file.symbols().filter(move |symbol| symbol.name() == Ok(name)).map(|symbol| symbol.address());
    let functions = ["first", "second"].map(|name| file.symbol_by_name(name).unwrap());
    assert!(marks("$x").eq(functions.iter().map(|function| function.address())));
    assert!(marks("$d").eq(functions.iter().map(|function| function.address() + function.size())));
}

#[test]
fn an_empty_module_links() {
    let Some(toolchain) = Toolchain::host() else { return };
    let empty = object(&toolchain, "empty.o", &Module::new());
    run(toolchain.c().args([STRICT, "-shared"]).arg(empty).arg("-o").arg(toolchain.path("empty.so")));
}

#[test]
fn a_missing_definition_and_too_much_data_are_refused() {
    let refusal =
        |module: &Module| write_object(module, &Target::host(), default_options()).unwrap_err().to_string();
    let mut module = Module::new();
    let ids = ["a", "b"].map(|name| module.declare_data(name, Linkage::Local).unwrap());
    module.define_data(ids[0], Data::zeroed(1 << 30)).unwrap();
    assert_eq!(refusal(&module), "in @b: it is declared but not defined");
    module.define_data(ids[1], Data::zeroed(1 << 30)).unwrap();
    assert_eq!(refusal(&module), "in @b: the code and data pass the limit of 2 GiB");
}
