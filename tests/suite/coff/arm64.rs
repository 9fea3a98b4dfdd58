//! arm64 unwind data against the instructions that it describes, both as LLVM reads them from a linked image.
//! Nothing here can run the code.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use springtail::ir::Module;
use springtail_testkit::tools::{Machine, find, run};

use super::msvc::Linker;
use super::{compile, parse, parse_file};
use crate::program::project;
use crate::stepping::shapes;

#[derive(Debug, Default)]
struct Entry {
    code: Range<u64>,
    /// The instructions that the codes stand for, last first.
    prologue: Vec<String>,
    /// Whether the prologue is in an earlier entry.
    is_fragment: bool,
    /// The address and the first instruction of each.
    epilogues: Vec<(u64, String)>,
}

fn entries(image: &Path) -> Vec<Entry> {
    let (mut entries, mut list) = (Vec::<Entry>::new(), "");
    for line in run(Command::new("llvm-readobj").arg("--unwind").arg(image)).lines().map(str::trim) {
        if let Some(address) = line.strip_prefix("Function: 0x") {
            let start = u64::from_str_radix(address, 16).unwrap();
            entries.push(Entry { code: start..start, ..Entry::default() });
        }
        let Some(entry) = entries.last_mut() else { continue };
        let number = |key| line.strip_prefix(key).map(|number: &str| number.parse::<u64>().unwrap());
        entry.code.end += number("FunctionLength: ").unwrap_or(0);
        entry
            .epilogues
            .extend(number("StartOffset: ").map(|offset| (entry.code.start + 4 * offset, String::new())));
        list = ["Prologue [", "Opcodes [", "]"].into_iter().find(|&start| start == line).unwrap_or(list);
        match (list, line.split_once("; ").map(|(_, meaning)| meaning.replace("fp", "x29"))) {
            (_, Some(meaning)) if meaning == "end" => {}
            (_, Some(meaning)) if meaning == "end_c" => entry.is_fragment = true,
            ("Prologue [", Some(meaning)) => entry.prologue.push(meaning),
            ("Opcodes [", Some(meaning)) => entry.epilogues.last_mut().unwrap().1 += &meaning,
            _ => {}
        }
    }
    entries
}

fn instructions(image: &Path) -> BTreeMap<u64, String> {
    let listing =
        run(Command::new("llvm-objdump").args(["-d", "--no-show-raw-insn", "--no-print-imm-hex"]).arg(image));
    let instruction = |line: &str| {
        let (address, text) = line.split_once(':')?;
        Some((u64::from_str_radix(address.trim(), 16).ok()?, text.trim().replace('\t', " ")))
    };
    listing.lines().filter_map(instruction).collect()
}

/// Links the modules, checks each entry, and gives them.
fn check(modules: &[&Module]) -> Option<Vec<Entry>> {
    let linker = Linker::new(Machine::Aarch64).filter(|_| find("llvm-objdump").is_some())?;
    let objects: Vec<_> = modules
        .iter()
        .zip(0..)
        .map(|(module, n)| linker.write(&format!("{n}.obj"), compile(&linker.triple, module)))
        .collect();
    let image = linker.link("frames.dll", &objects.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    let (entries, code) = (entries(&image), instructions(&image));

    let mut prologue: &[String] = &[];
    for entry in &entries {
        if entry.is_fragment {
            // Some versions of LLVM stop at `end_c`.
            assert!(entry.prologue.is_empty() || entry.prologue == prologue, "{entry:?}");
        } else {
            prologue = &entry.prologue;
            let found = code.range(entry.code.clone()).map(|(_, text)| text.replace("stur", "str"));
            let mut found: Vec<_> = found.take(prologue.len()).collect();
            found.reverse();
            assert!(found == prologue && prologue[0].contains(" x29, sp"), "{found:?} for {entry:?}");
        }
        // Arguments that it pops are not described.
        let pops =
            code.range(entry.code.clone()).filter(|(_, text)| text.starts_with("ldp x29, x30, [sp], #"));
        let pops: Vec<_> =
            pops.map(|(&address, _)| (address, "ldp x29, x30, [sp], #16".to_owned())).collect();
        assert_eq!(entry.epilogues, pops);
    }

    // An entry covers all from a push of the link to its reload, and of what follows at most an epilogue's end.
    let covering = |address: &u64| entries.get(entries.partition_point(|entry| entry.code.end <= *address));
    let is_covered = |address: u64| covering(&address).is_some_and(|entry| entry.code.contains(&address));
    for (&address, text) in &code {
        let needs_frame = ["bl", "stp x29, x30", "ldp x29, x30"].iter().any(|start| text.starts_with(start));
        assert!(!needs_frame || is_covered(address), "`{text}` at {address:#x}");
        let leaf = match text.as_str() {
            "ldp x29, x30, [x29]" => address + 4,
            _ if text.starts_with("ldp x29, x30, [sp]") => address + 8,
            _ => continue,
        };
        let is_exit = |text: &String| ["ret", "b ", "br "].iter().any(|start| text.starts_with(start));
        let (&exit, _) = code.range(address..).find(|(_, text)| is_exit(text)).unwrap();
        assert!((leaf..=exit).step_by(4).all(|address| !is_covered(address)), "the exit at {address:#x}");
    }
    Some(entries)
}

#[test]
fn unwind_codes_agree_with_prologues_and_epilogues() {
    let nested = parse_file(&project("tests/suite/platform/fixtures/frames.sir"));
    let Some(entries) = check(&[&nested]) else { return };
    assert!(entries.iter().any(|entry| entry.prologue.len() == 11), "one saves every register");
    let entries = check(&[&shapes::module().0, &parse(shapes::ELSEWHERE)]).unwrap();
    assert!(entries.iter().any(|entry| entry.is_fragment));
}

/// Each count of integers and floats starts with another code, and many exits need a longer header.
#[test]
fn every_kind_of_save_has_its_code() {
    let function = |(ints, floats): (usize, usize)| {
        let types = [vec!["i64"; ints], vec!["f64"; floats]].concat();
        let params: String = types.iter().zip(0..).map(|(ty, n)| format!(", %v{n}: {ty}")).collect();
        let values: String = (0..types.len()).map(|n| format!(", %v{n}")).collect();
        let results: String = types.iter().map(|ty| format!(", {ty}")).collect();
        let cases: String = (0..40).map(|n| format!(", {n}: exit{n}")).collect();
        let exits: String = (0..40).map(|n| format!("exit{n}:\nret {n}{values}\n")).collect();
        format!(
            "export fn tail @f{ints}_{floats}(i32{params}) -> i32{results} {{
                call @g()\n%x = call @g()\nswitch %x, exit0{cases}\n{exits}}}\n"
        )
    };
    let functions: String =
        (0..4).flat_map(|ints| (0..4).map(move |floats| (ints, floats))).map(function).collect();
    let Some(entries) = check(&[&parse(&format!("{functions}noinline fn c @g() -> i32 {{\nret 1\n}}"))])
    else {
        return;
    };
    for start in [
        "str x19, [sp, #-",
        "stp x19, x20, [sp, #-",
        "str x21",
        "str d8, [sp, #-",
        "stp d8, d9, [sp, #-",
        "str d10",
    ] {
        assert!(
            entries.iter().flat_map(|entry| &entry.prologue).any(|code| code.starts_with(start)),
            "{start}"
        );
    }
    assert!(entries.iter().all(|entry| entry.epilogues.len() == 40));
}

#[test]
fn a_function_past_a_megabyte_has_fragments() {
    // Each takes seven instructions.
    let store = |n: u64| format!("store [%p + 0x12345671], {}:i64\n", 0x1234_5678_9abc_0001 + n);
    let stores: String = (0..40_000).map(store).collect();
    let module = parse(&format!(
        "export fn c @long(%p: word, %x: i32) {{\ncall %p() as c()\nbr %x, early, late\nearly:\nret\nlate:\n{stores}ret\n}}"
    ));
    let Some(entries) = check(&[&module]) else { return };
    assert!(entries.windows(2).all(|pair| pair[0].code.end == pair[1].code.start && pair[1].is_fragment));
    assert!(entries.last().unwrap().code.end - entries[0].code.start > 1 << 20);
    assert_eq!(entries.iter().map(|entry| entry.epilogues.len()).sum::<usize>(), 2);
}
