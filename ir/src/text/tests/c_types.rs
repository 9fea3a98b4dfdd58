//! C types: their text, their layouts and their limits.

use super::errors::check;
use super::{module, printed};
use crate::{CType, CallConv, DataModel, Module, Signature, Type, WordSize};

#[test]
fn named_types_print_in_full() {
    let text = "type pair = struct {\n i8,\n [2][3]f64\n}\ntype byte = u8\n\
        import fn c @f(result pair, byte, ..., union { pair, word })\n\
        fn stdcall @g(%out: result pair, %b: byte) {\n slot $copy pair\n ret\n}\n";
    let text = printed(&module(text));
    let pair = "struct { i8, [2][3]f64 }";
    assert!(text.contains(&format!("@f(result {pair}, u8, ..., union {{ {pair}, word }})\n")), "{text}");
    assert!(text.contains(&format!("fn stdcall @g(%out: result {pair}, %b: u8)")), "{text}");
    assert!(text.contains("slot $0 56\n"), "{text}");
}

#[test]
fn bad_types_are_placed() {
    check("type point = struct { f64 }\nimport fn c @f(«piont»)", &["did you mean `point`?"]);
    check("import fn c @f(«u32»)", &["use `i32`"]);
    check("import fn c @f(«p»)\ntype p = i8", &["must be defined before"]);
    check("type p = struct { «p» }", &["unknown type"]);
    check("type p = i8\ntype «p» = i16", &["already"]);
    check("type «u8» = i8", &["cannot be the name"]);
    check("type p = «struct» {}\nimport fn c @f(p)", &["cannot be empty"]);
    check("type p = «[»0]i8", &["cannot be empty"]);
    check("type p = «union» { ref }", &["cannot be a `ref`"]);
    check("type p = «[»0x10000001]i8", &["the limit is"]);
    check(&format!("type p = {}«[»1]{}i8", "[1]".repeat(65), "[1]".repeat(100_000)), &["at most 64 deep"]);
    let doubled: String = (0..15).map(|n| format!("type t{} = union {{ t{n}, t{n} }}\n", n + 1)).collect();
    check(&format!("type t0 = i8\n{doubled}type all = «union» {{ t15, t15 }}"), &["fields in all"]);
}

#[test]
fn bad_signatures_are_placed() {
    let check = |item: &str, message| check(&format!("type p = struct {{ i8 }}\n{item}"), &[message]);
    check("import fn c @f() «-> p»", "through a first parameter");
    check("import fn c @f(i32, «result p»)", "marks a first parameter");
    check("import fn c @f(«result i32»)", "marks a first parameter");
    check("import fn c @f(result p) «-> i32»", "no other result");
    check("import fn tail @f() «-> i8, i8»", "at most one result");
    check("import fn tail «@f»(p)", "only `c` and `stdcall`");
    check("import fn c «@f»([4]i8)", "no array by value");
    check("import fn c «@f»(word, ..., f32)", "`promote`");
    check("import fn stdcall «@f»(word, ...)", "can be variadic");
    check("import fn c @f(p)\nfn c @g(%x: i32) {\ncall @f(«%x»)\nret\n}", "expected word");
}

#[test]
fn a_signature_of_plain_values_has_no_c_types() {
    let plain = Signature::from_c(CallConv::C, &[CType::I64], Some(CType::F32));
    assert_eq!(plain, Signature::new(CallConv::C, &[Type::I64], &[Type::F32]));
}

#[test]
fn a_signature_must_keep_to_its_c_types() {
    let mut signature = Signature::from_c(CallConv::C, &[CType::I8], None);
    signature.params.clear();
    assert!(Module::new().intern_signature(signature).unwrap_err().message().contains("no longer fits"));
}

#[test]
fn layouts_follow_the_data_model() {
    let inner = CType::union([CType::array(CType::I16, 5).unwrap(), CType::F64]).unwrap();
    let ty = CType::structure([CType::U8, CType::WORD, CType::I8, inner]).unwrap();
    for (word, aligns_to_eight, size, align, offsets) in [
        (WordSize::Bits64, true, 40, 8, [0, 8, 16, 24]),
        (WordSize::Bits32, true, 32, 8, [0, 4, 8, 16]),
        (WordSize::Bits32, false, 24, 4, [0, 4, 8, 12]),
    ] {
        let layout = ty.layout(DataModel { word, aligns_to_eight });
        assert_eq!((layout.size, layout.align, &layout.offsets[..]), (size, align, &offsets[..]));
    }
}
