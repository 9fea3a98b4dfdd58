//! The DWARF of objects for every target, as LLVM's tools read it.

use std::fs;
use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSection, ObjectSymbol};
use springtail::Options;
use springtail::ir::{CallConv, Linkage, Module, Signature, SourcePos};
use springtail::{Target, write_object};
use springtail_testkit::tools::{Platform, Toolchain, find, run};

use super::{line, steps, with_debug_info};

/// Names that DWARF cannot hold as they are, extreme numbers, and code with no position.
fn oddities() -> Module {
    let mut module = Module::new();
    let names = ["", "a\0b", "\0", "two\nlines \u{1f600}", "C:\\dir\\x.ml", "/", &"long".repeat(2000)];
    let files = names.map(|name| module.file(name));
    let signature = Signature::new(CallConv::C, &[], &[]);
    for (index, name) in ["no positions", "late position", "many"].into_iter().enumerate() {
        let id = module.declare_function(name, Linkage::Local, signature.clone()).unwrap();
        let mut b = module.build_function(id).unwrap();
        b.call(id, &[]);
        for (&file, line) in files.iter().zip([u32::MAX, 0, 1].into_iter().cycle()).take(index * index * 2) {
            b.set_position(Some(SourcePos { file, line, column: !line }));
            b.call(id, &[]);
        }
        b.set_position(None);
        b.ret(&[]);
        b.finish().unwrap();
    }
    module
}

#[track_caller]
fn verify(dwarfdump: &Path, files: &[impl AsRef<std::ffi::OsStr>]) {
    let report = run(Command::new(dwarfdump).arg("--verify").args(files));
    assert_eq!(report.matches("No errors.").count(), files.len(), "{report}");
    assert!(!report.contains("warning"), "{report}");
}

#[test]
fn it_verifies_for_every_target_whatever_the_files_are_called() {
    let (Some(dwarfdump), Some(toolchain)) = (find("llvm-dwarfdump"), Toolchain::host()) else { return };
    let mut files = Vec::new();
    for (index, module) in [steps(), oddities(), Module::new()].iter().enumerate() {
        for target in Target::all() {
            for is_split in [false, true].into_iter().filter(|&it| !(it && target.system().is_windows())) {
                let mut options = with_debug_info();
                options.function_sections = is_split;
                let object = write_object(module, &target, options).unwrap();
                files.push(toolchain.write(&format!("{index}-{target}-{is_split}.o"), object));
            }
        }
    }
    verify(&dwarfdump, &files);
    let lines = run(Command::new(dwarfdump).arg("--debug-line").arg(&files[files.len() / 3]));
    for name in [r#""<unnamed>""#, r#""a\\0b""#, r#""C:\\dir\\x.ml""#] {
        assert!(lines.contains(name), "{name} is not in {lines}");
    }
}

#[test]
fn it_changes_no_code_and_is_there_only_on_request() {
    for target in Target::all() {
        let objects =
            [Options::default(), with_debug_info()].map(|it| write_object(&steps(), &target, it).unwrap());
        let [plain, full] = objects.each_ref().map(|bytes| object::File::parse(&bytes[..]).unwrap());
        let [plain_code, full_code] =
            [&plain, &full].map(|file| file.section_by_name(".text").unwrap().data());
        assert!(plain_code == full_code, "{target}");
        assert_eq!([&plain, &full].map(|file| file.section_by_name(".debug_line").is_some()), [false, true]);
    }
}

/// Another unit comes first, so that a wrong offset into any section would show.
#[test]
fn each_windows_linker_keeps_the_lines_right() {
    let (Some(dwarfdump), Some(addr2line)) = (find("llvm-dwarfdump"), find("llvm-addr2line")) else { return };
    let before = crate::ir_files::parse("hidden fn c @before() { trap 1 }", "before.sir");
    for toolchain in Platform::WINDOWS.into_iter().filter_map(Toolchain::new) {
        let (target, program) = (toolchain.platform().triple().parse().unwrap(), toolchain.program("steps"));
        let objects = [("before.o", &before), ("steps.o", &steps())].map(|(name, module)| {
            toolchain.write(name, write_object(module, &target, with_debug_info()).unwrap())
        });
        // The C library's start-up code has DWARF of its own, on which LLVM 14's verifier never ends.
        let entry = if toolchain.platform() == Platform::WIN32 { "-Wl,-e,_before" } else { "-Wl,-e,before" };
        for linker in toolchain.linkers().iter().filter_map(|&linker| toolchain.use_linker(linker)) {
            run(toolchain
                .c()
                .arg(&linker)
                .arg("-nostdlib")
                .args(&objects)
                .args(["-lmsvcrt", entry, "-o"])
                .arg(&program));
            verify(&dwarfdump, &[&program]);
            let bytes = fs::read(&program).unwrap();
            let file = object::File::parse(&bytes[..]).unwrap();
            let outer =
                file.symbol_by_name("outer").or_else(|| file.symbol_by_name("_outer")).unwrap().address();
            let found = run(Command::new(&addr2line).arg("-fe").arg(&program).arg(format!("{outer:#x}")));
            assert!(
                found.ends_with(&format!("outer\nsteps.sir:{}\n", line("outer"))),
                "{target} {linker:?}: {found}"
            );
        }
    }
}
