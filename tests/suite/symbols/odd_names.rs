//! Names that no C compiler would write come through whole, or are refused.

use std::fs;
use std::process::Command;

use object::{Object, ObjectSymbol};
use springtail::ir::{CallConv, Linkage, Module, Signature, SourcePos, Type, text};
use springtail::{Options, Target, write_object};
use springtail_testkit::tools::{Toolchain, find, run};

use crate::program::springtail;

fn names() -> Vec<String> {
    let odd = [
        "two words",
        "\"quoted\"",
        "back\\slash",
        "$dollar",
        "tab\t",
        "two\nlines",
        "größe 世界",
        "%s",
        ".L1",
        "0",
    ];
    odd.into_iter().map(String::from).chain(["long".repeat(20_000)]).collect()
}

/// A function for each name, in a file of that name, and a `main` that gives how many it has called.
fn module(names: &[String], linkage: Linkage) -> Module {
    let (mut module, signature) = (Module::new(), Signature::new(CallConv::C, &[], &[Type::I32]));
    let main = module.declare_function("main", Linkage::Export, signature.clone()).unwrap();
    let define = |name: &String| {
        let (id, file) =
            (module.declare_function(name, linkage, signature.clone()).unwrap(), module.file(name));
        let mut b = module.build_function(id).unwrap();
        b.set_position(Some(SourcePos { file, line: 1, column: 1 }));
        let one = b.i32(1);
        b.ret(&[one]);
        b.finish().map(|()| id).unwrap()
    };
    let callees: Vec<_> = names.iter().map(define).collect();
    let mut b = module.build_function(main).unwrap();
    let count = callees.into_iter().fold(b.i32(0), |count, callee| {
        let one = b.call(callee, &[]).get(0).unwrap();
        b.add(count, one)
    });
    b.ret(&[count]);
    b.finish().unwrap();
    module
}

#[test]
fn they_are_whole_in_every_symbol_table_and_in_dwarf() {
    let Some((dwarfdump, toolchain)) = find("llvm-dwarfdump").zip(Toolchain::host()) else { return };
    let (mut names, mut options) = (names(), Options::default());
    names.push("local@name".into());
    options.debug_info = true;
    let module = module(&names, Linkage::Local);
    assert_eq!(text::print(&super::parse(&text::print(&module))), text::print(&module));
    for target in Target::all() {
        let bytes = write_object(&module, &target, options).unwrap();
        let file = object::File::parse(&bytes[..]).unwrap();
        let prefix = if target.to_string().starts_with("i686-pc-windows") { "_" } else { "" };
        let dump = run(Command::new(&dwarfdump).arg(toolchain.write("odd.o", &bytes)));
        for name in &names {
            assert!(
                file.symbols().any(|symbol| symbol.name() == Ok(&format!("{prefix}{name}"))),
                "{target}: {name:.20}"
            );
            let escaped = name.bytes().map(|byte| match byte {
                0x80.. => format!("\\{byte:o}"),
                _ => byte.escape_ascii().to_string(),
            });
            let attribute = format!("DW_AT_name\t(\"{}\")", escaped.collect::<String>());
            let in_file = format!("{name}\")\n                DW_AT_decl_line");
            assert!(dump.contains(&attribute) && dump.contains(&in_file), "{target}: {name:.20}");
        }
    }
}

#[test]
fn every_linker_exports_them_from_elf() {
    let Some(toolchain) = Toolchain::host() else { return };
    let (names, mut options) = (names(), Options::default());
    options.function_sections = true;
    let object = write_object(&module(&names, Linkage::Export), &Target::host(), options).unwrap();
    let (object, program) = (toolchain.write("odd.o", object), toolchain.program("odd"));
    for linker in toolchain.linkers().iter().filter_map(|&linker| toolchain.use_linker(linker)) {
        run(toolchain.c().arg(&linker).arg("-rdynamic").arg(&object).arg("-o").arg(&program));
        assert_eq!(toolchain.command(&program).status().unwrap().code(), Some(names.len() as i32));
        let bytes = fs::read(&program).unwrap();
        let file = object::File::parse(&bytes[..]).unwrap();
        for name in &names {
            assert!(file.dynamic_symbols().any(|symbol| symbol.name() == Ok(name)), "{linker:?}: {name:.20}");
        }
    }
}

#[test]
fn elf_refuses_what_a_linker_would_take_for_something_else() {
    let refusal = |name: &str, linkage, triple: &str| {
        let written =
            write_object(&module(&[name.into()], linkage), &triple.parse().unwrap(), Options::default());
        written.err().map(|error| error.to_string()).unwrap_or_default()
    };
    for linkage in [Linkage::Export, Linkage::Hidden] {
        let message = refusal("list@@2", linkage, "x86_64-unknown-linux-gnu");
        assert!(message.starts_with("in @list@@2: ") && message.contains("version"), "{message}");
    }
    for name in ["$d", "$x.1"] {
        assert!(refusal(name, Linkage::Local, "aarch64-unknown-linux-gnu").contains("reserved"));
        assert_eq!(refusal(name, Linkage::Local, "x86_64-unknown-linux-gnu"), "");
    }
}

#[test]
fn the_perf_map_has_each_on_one_line() {
    let (folder, names) = (tempfile::tempdir().unwrap(), names());
    let source = folder.path().join("odd.sir");
    fs::write(&source, text::print(&module(&names, Linkage::Local))).unwrap();
    let mut child = springtail(&["run", "--perf-map"]).arg(source).spawn().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(names.len() as i32));
    let path = format!("/tmp/perf-{}.map", child.id());
    let map = fs::read_to_string(&path).unwrap();
    fs::remove_file(path).unwrap();
    let listed: Vec<_> = map.lines().filter_map(|line| line.splitn(3, ' ').nth(2)).collect();
    for name in names {
        assert!(listed.contains(&&*name.replace('\n', "\\n")), "{name:.20}");
    }
}
