//! Tests of the text form: what it accepts and prints here, and what it refuses in `errors.rs`.

mod c_types;
mod errors;
mod guest;
pub(crate) mod scale;

use super::mnemonic::INSTRUCTIONS;
use super::{block_label, dot, parse, print, print_inst};
use crate::draft::Draft;
use crate::{
    Block, CallConv, Callee, Data, DataItem, Function, Inst, Linkage, List, Module, Op, SigId, Signature,
    SourcePos, Symbol, SymbolKind, Type, Value, WordSize,
};

const EVERYTHING: &str = include_str!("everything.sir");

fn module(source: &str) -> Module {
    parse(source, "test.sir").unwrap_or_else(|errors| panic!("{errors:#?}\n{source}"))
}

fn body<'m>(module: &'m Module, name: &str) -> &'m Function {
    module.function(module.lookup_function(name).unwrap()).unwrap()
}

/// The module's text, which must be a fixed point.
fn printed(original: &Module) -> String {
    let text = print(original);
    assert_eq!(print(&module(&text)), text);
    text
}

fn constant_bits(ty: Type, literal: &str) -> u64 {
    let module = module(&format!("fn c @f() -> {ty} {{ ret {literal} }}"));
    let Op::Const(bits) = body(&module, "f").insts()[0].op else { panic!("no constant") };
    bits
}

/// A seeded xorshift generator.
pub(crate) fn random(mut state: u64) -> impl FnMut() -> u64 {
    move || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state
    }
}

#[test]
fn every_form_prints_as_it_is_written() {
    let without_comment = EVERYTHING.split_once('\n').unwrap().1;
    assert_eq!(printed(&module(EVERYTHING)), without_comment);
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let expected = print(&module(EVERYTHING));
    for variant in [
        EVERYTHING.replace('\n', "\r\n"),
        EVERYTHING.replace('\n', "\r"),
        EVERYTHING.replace("    ", "\t"),
        EVERYTHING.replace(" = ", "\u{a0}=\u{3000}").replace("\n\n", "\n\x0c\n\u{feff}"),
        EVERYTHING.replace('\n', " ; ملاحظة \"注\n\n"),
        EVERYTHING.replace(", ", ",\n"),
        format!("\u{feff}{}", EVERYTHING.trim_end()),
    ] {
        assert_eq!(print(&module(&variant)), expected);
    }
}

#[test]
fn the_reference_parses_and_names_every_instruction() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/ir.md");
    let reference = std::fs::read_to_string(path).unwrap();
    let pages = [
        &reference,
        include_str!("../../../../docs/calling-c.md"),
        include_str!("../../../../docs/guest-ir.md"),
    ];
    let examples: Vec<_> = pages.iter().flat_map(|page| page.split("```sir\n").skip(1)).collect();
    assert!(!examples.is_empty());
    for example in examples {
        printed(&module(example.split_once("```").unwrap().0));
    }
    for name in INSTRUCTIONS.keys().filter(|name| !name.starts_with("store.")) {
        let forms = [format!("`{name}`"), format!("`{name} "), format!("= {name} ")];
        assert!(
            forms.iter().any(|form| pages.iter().any(|page| page.contains(form))),
            "`{name}` is not documented"
        );
    }
}

#[test]
fn literals_have_exact_bits() {
    for (ty, literal, bits) in [
        (Type::I32, "-1", 0xffff_ffff),
        (Type::I32, "4_294_967_295", 0xffff_ffff),
        (Type::I32, "-0x80000000", 0x8000_0000),
        (Type::I64, "0xffffffffffffffff", u64::MAX),
        (Type::Word, "-9223372036854775808", 1 << 63),
        (Type::F32, "2", 0x4000_0000),
        (Type::F32, "-0", 0x8000_0000),
        (Type::F32, "1e-45", 1),
        // Just above a tie, which rounding through `f64` would lose.
        (Type::F32, "1.00000005960464477539062500001", 0x3f80_0001),
        (Type::F32, "nan", 0x7fc0_0000),
        (Type::F32, "-nan(0x7fffff)", 0xffff_ffff),
        (Type::F64, "0.0e+999", 0),
        (Type::F64, "-inf", 0xfff0 << 48),
        (Type::F64, "nan(1)", 0x7ff0 << 48 | 1),
    ] {
        assert_eq!(constant_bits(ty, literal), bits, "{literal}");
    }
}

#[test]
fn floats_round_trip() {
    let mut next = random(1);
    for round in 0..3000 {
        // Force the exponents of subnormals and of NaNs as often as all the others.
        let bits = [next(), next() & 0x800f_ffff_807f_ffff, next() | 0x7ff0_0000_7f80_0000][round % 3];
        for (ty, bits) in [(Type::F64, bits), (Type::F32, bits & 0xffff_ffff)] {
            assert_eq!(constant_bits(ty, &super::number::literal(ty, bits)), bits);
        }
    }
}

#[test]
fn data_is_laid_out_as_written() {
    let module =
        module("data @d = i8 -1, 2, i16 0x304, \"a\\u{e9}\", f32 1, word 7, 1w + 1, zero 1w, i64 -2");
    let SymbolKind::Data(id) = module.declaration(Symbol::new(0)).kind else { panic!("not data") };
    let expected =
        b"\xff\x02\x04\x03a\xc3\xa9\0\0\x80\x3f\x07\0\0\0\x05\0\0\0\0\0\0\0\xfe\xff\xff\xff\xff\xff\xff\xff";
    assert_eq!(module.data(id).unwrap().image(WordSize::Bits32).bytes, expected);
}

#[test]
fn any_bytes_round_trip() {
    let mut next = random(2);
    let noise: Vec<u8> = (0..2000).map(|_| next() as u8).collect();
    let items = [noise, Vec::new(), "世界".repeat(50).into_bytes()].map(DataItem::Bytes);
    let mut original = Module::new();
    let id = original.declare_data("d", Linkage::Local).unwrap();
    original.define_data(id, Data::read_only(items)).unwrap();
    let image = |module: &Module| module.data(id).unwrap().image(WordSize::Bits64);
    assert_eq!(image(&module(&printed(&original))), image(&original));
}

#[test]
fn types_flow_from_definitions_further_down() {
    let text = printed(&module(
        "fn c @f() -> f32 {
            jump first
        second:
            %c = select 1, 2, %b
            %d = bitcast %c
            ret %d
        first:
            %b = add 1, %a
            jump second
        unused:
            %a: i32 = const 5
            trap unreachable
        }",
    ));
    assert!(text.contains("%c: i32 = select 1, 2, %b\n    %d: f32 = bitcast %c"), "{text}");
    assert!(text.contains("%b: i32 = add 1, 5"), "{text}");
}

#[test]
fn a_long_chain_written_backwards_is_inferred() {
    const LENGTH: usize = 20_000;
    let mut source = format!("fn c @f(%v{LENGTH}: i64) -> i64 {{\njump b{}\n", LENGTH - 1);
    source += "b0: %v0 = add %v1, 1\nret %v0\n";
    source.extend((1..LENGTH).map(|n| format!("b{n}: %v{n} = add %v{}, 1\njump b{}\n", n + 1, n - 1)));
    assert_eq!(body(&module(&(source + "}")), "f").blocks().len(), LENGTH + 1);
}

#[test]
fn a_file_is_its_own_source() {
    let module = module("\u{feff}fn c @\"é\"() { fence\r\n\tfence at \"test.sir\":9\r\n  ret\r\n}");
    let function = body(&module, "é");
    let positions = function.body(Block::ENTRY).iter().map(|inst| function.position(inst).unwrap());
    let places: Vec<_> =
        positions.map(|at| (&*module.files()[at.file.index()], at.line, at.column)).collect();
    assert_eq!(places, [("test.sir", 1, 15), ("test.sir", 9, 0), ("test.sir", 3, 3)]);
    assert!(printed(&module).ends_with("    fence\n    fence at \"test.sir\":9\n    ret\n}\n"));
}

#[test]
fn clashing_and_odd_names_stay_apart() {
    let mut original = Module::new();
    let signature = Signature::new(CallConv::C, &[Type::I32], &[Type::I32]);
    let id = original.declare_function("a\"b\n", Linkage::Export, signature).unwrap();
    let file = original.file("");
    let mut b = original.build_function(id).unwrap();
    b.set_position(Some(SourcePos { file, line: 0, column: 0 }));
    let mut value = b.param(0);
    for name in ["x", "x", "x.3", "0", "", "", "b0", "_", "_", "at", "slot", "cold", "fn", "\0"] {
        let (block, operand) = (b.block(&[]), value);
        b.jump(block, &[]);
        b.switch_to(block);
        value = b.sub(operand, b.param(0));
        b.name_block(block, name);
        b.name_value(value, name);
    }
    b.ret(&[value]);
    b.finish().unwrap();
    let reread = module(&printed(&original));
    assert_eq!(body(&reread, "a\"b\n").insts(), original.function(id).unwrap().insts());
}

#[test]
fn unverified_functions_print() {
    let mut draft = Draft::default();
    draft.start(&[Type::F32]);
    let foreign = draft.constant(Op::SymbolAddress(Symbol::new(9)), Type::Word);
    for &op in INSTRUCTIONS.values().filter(|op| !op.is_constant() && !op.is_terminator()) {
        draft.push(Inst::new(op, None, []));
        draft.push_with_results(Inst::new(op, None, [foreign; 3]), &[Type::Ref; 3]);
    }
    draft.push(Inst::new(Op::TailCall(Callee::indirect(SigId::new(9)), List::EMPTY), None, [foreign]));
    let (module, function) = (Module::new(), draft.finish().unwrap());
    let count = function.insts().len();
    let lines: Vec<_> = (0..=count).map(|index| print_inst(&module, &function, Value::new(index))).collect();
    assert_eq!(lines[..2], ["%0: word = const @?", "%1: f32"]);
    assert_eq!(lines[count - 1..], ["tailcall @?() as ?", "?"]);
    assert!(lines.contains(&"copy [?], [?], ?".to_string()));
    assert_eq!(block_label(&function, Block::new(7)), "b7");
}

#[test]
fn the_graph_has_each_edge_and_escapes_names() {
    let graph =
        dot(&module("fn c @\"a&\\\\\"(%x: i32) {\nswitch %x, a, 1: b, 2: b\na: br %x, a, b\ncold b: ret\n}"));
    for line in [
        r#"label="fn c @\"a&amp;\\\\\"(%x: i32)";"#,
        r#"f0_0 -> f0_1 [label="default"];"#,
        r#"f0_0 -> f0_2 [label="1, 2"];"#,
        r#"f0_1 -> f0_1 [label="nonzero"];"#,
        r#"f0_1 -> f0_2 [label="zero"];"#,
        r#"f0_2 [label="cold b:\l    ret\l", style=dashed];"#,
    ] {
        assert!(graph.contains(line), "{line} is not in {graph}");
    }
}

#[test]
fn the_graph_wraps_a_long_name_and_keeps_all_of_it() {
    let graph = dot(&module(&format!("fn c @\"{}\"() {{ ret }}", "世&".repeat(10_000))));
    assert!(graph.split("\\l").all(|line| line.len() < 2000));
    assert!(graph.replace("\\l", "").contains(&"世&amp;".repeat(10_000)));
}
