//! What the translator refuses, and the shape of the IR that it gives. Running it is tested in the suite.

use springtail_ir::{AccessFlags, CallConv, Function, Linkage, Op, WordSize};
use springtail_wasm::{Error, ErrorKind, Options, System, Translation, translate};
use wast::parser::{ParseBuffer, parse};

fn assemble(text: &str) -> Vec<u8> {
    parse::<wast::Wat>(&ParseBuffer::new(text).unwrap()).unwrap().encode().unwrap()
}

fn translation(text: &str, word_size: WordSize) -> Result<Translation, Error> {
    translate(&assemble(text), Options::new(word_size, System::Windows))?.module.verify().unwrap();
    let translation = translate(&assemble(text), Options::new(word_size, System::Linux))?;
    translation.module.verify().unwrap();
    Ok(translation)
}

/// The body of the export `f`.
fn body(text: &str, word_size: WordSize) -> Function {
    let Translation { module, entries, .. } = translation(text, word_size).unwrap();
    module.function(entries.exports["f"]).unwrap().clone()
}

fn count(function: &Function, test: impl Fn(Op) -> bool) -> usize {
    function.insts().iter().filter(|inst| test(inst.op)).count()
}

fn loads(function: &Function, flag: AccessFlags) -> usize {
    count(function, |op| matches!(op, Op::Load(access) if access.flags.contains(flag)))
}

#[test]
fn what_is_not_supported_is_refused_at_its_first_byte() {
    let wide = format!("(func (param {}))", "i32 ".repeat(256));
    let wide_indirect = format!(
        "(type (func (result {}))) (table 1 funcref) (func (call_indirect (type 0) (i32.const 0)) unreachable)",
        "i32 ".repeat(256)
    );
    let cases: &[(&str, &str, &[u8])] = &[
        ("(table 1 funcref) (func (drop (table.get 0 (i32.const 0))))", "`table.get`", &[0x25]),
        ("(table 1 funcref) (func (drop (table.size 0)))", "`table.size`", &[0xfc, 16]),
        ("(data \"\") (func (data.drop 0))", "`data.drop`", &[0xfc, 9]),
        ("(func (drop (v128.const i64x2 0 0)))", "SIMD", &[0xfd, 12]),
        ("(memory 1) (func atomic.fence)", "threads", &[0xfe, 3]),
        ("(memory i64 1)", "memory64", &[4, 1]),
        ("(import \"env\" \"f\" (func))", "\"env\" \"f\"", b"\x03env"),
        ("(import \"env\" \"m\" (memory 1))", "not a function", b"\x03env"),
        ("(import \"wasi_snapshot_preview1\" \"sock_send\" (func))", "not provided", b"\x16wasi"),
        ("(import \"wasi_snapshot_preview1\" \"fd_write\" (func))", "its type", b"\x16wasi"),
        ("(table 10000001 funcref)", "at most 10000000", &[0x70]),
        ("(memory 16385)", "at most 16384 pages", &[0, 0x81]),
        (&wide, "at most 255", &[0, 0x0b]),
        (&wide_indirect, "at most 255", &[0x11]),
    ];
    for &(text, cause, bytes) in cases {
        let error = translation(text, WordSize::Bits32).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unsupported, "{error}");
        assert!(error.message.contains(cause), "{error}");
        assert!(assemble(text)[error.offset as usize..].starts_with(bytes), "{error}");
    }
}

const VARIED: &str = r#"
    (import "wasi_snapshot_preview1" "fd_write" (func (param i32 i32 i32 i32) (result i32)))
    (memory 1 2) (data (i32.const 8) "hi") (global $g (mut i64) (i64.const 5))
    (table 3 funcref) (elem (i32.const 1) $f) (start $s) (func $s)
    (func $f (export "f") (param i32) (result i32 f32) (local f64)
      (block (loop (br_table 0 1 (local.get 0))))
      (global.set $g (i64.trunc_f64_s (local.get 1)))
      (if (result i32) (i32.load8_u (local.get 0))
        (then (memory.grow (i32.const 1)))
        (else (return_call_indirect (param i32) (result i32 f32) (i32.const 1) (i32.const 1))))
      (f32.const 1))"#;

#[test]
fn a_damaged_module_is_refused_or_gives_good_ir() {
    let whole = assemble(VARIED);
    let (mut accepted, mut refused) = (0, 0);
    let mut check = |bytes: &[u8]| match translate(bytes, Options::new(WordSize::Bits32, System::Linux)) {
        Ok(translation) => {
            translation.module.verify().unwrap();
            accepted += 1;
        }
        Err(error) => {
            assert!(error.offset as usize <= bytes.len(), "{error}");
            refused += 1;
        }
    };
    for at in 0..whole.len() {
        check(&whole[..at]);
        for byte in [0, 1, 0x0b, 0x7f, whole[at] ^ 1] {
            check(&[&whole[..at], &[byte], &whole[at + 1..]].concat());
        }
    }
    assert!(accepted > 50 && refused > 50, "{accepted} accepted and {refused} refused");
}

#[test]
fn only_main_is_exported_and_no_name_clashes() {
    let text = r#"(memory 1) (global (mut i32) (i32.const 0))
        (func $main (export "main")) (func $mmap) (func $wasm.global) (func (export "\00")) (func (export ""))"#;
    let Translation { module, entries, .. } = translation(text, WordSize::Bits64).unwrap();
    let exported =
        module.symbols().iter().filter(|&symbol| module.declaration(symbol).linkage == Linkage::Export);
    assert_eq!(exported.collect::<Vec<_>>(), [entries.main.into()]);
    for &function in entries.exports.values() {
        let signature = module.function_signature(function);
        assert!(signature.conv == CallConv::Tail && signature.nogc);
    }
}

#[test]
fn accesses_use_guard_pages_or_share_one_cold_trap() {
    let text = r#"(memory 1) (func (export "f") (param i32) (result i32)
        (i32.load offset=4 (i32.load (i32.load (local.get 0)))) (i32.load (i32.const 65532)) i32.add)"#;
    let wide = body(text, WordSize::Bits64);
    assert_eq!((loads(&wide, AccessFlags::TRAPPING), loads(&wide, AccessFlags::READONLY)), (3, 1));
    assert_eq!(wide.blocks().len(), 1);

    let narrow = body(text, WordSize::Bits32);
    assert_eq!((loads(&narrow, AccessFlags::TRAPPING), loads(&narrow, AccessFlags::READONLY)), (0, 1));
    assert_eq!(count(&narrow, |op| matches!(op, Op::Branch(_))), 3);
    assert_eq!(count(&narrow, |op| matches!(op, Op::Trap(_))), 1);
    let cold: Vec<bool> = narrow.blocks().iter().map(|block| narrow.is_cold(block)).collect();
    assert_eq!(cold, [false, false, false, false, true]);

    let idle = body(r#"(memory 1) (func (export "f") (block (block nop)))"#, WordSize::Bits64);
    assert_eq!(idle.insts().len(), 1);
}

#[test]
fn nesting_takes_no_stack() {
    let depth = 50_000;
    let text = format!(
        r#"(func (export "f") (param i32) {} {})"#,
        "local.get 0 if ".repeat(depth),
        "end ".repeat(depth)
    );
    assert_eq!(count(&body(&text, WordSize::Bits64), |op| matches!(op, Op::Branch(_))), depth);
}
