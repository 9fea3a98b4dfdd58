//! Functions that are larger than each kind of branch reaches, and frames larger than each kind of offset.

use std::collections::BTreeSet;

use springtail::ir::{
    Address, Block, CallConv, ConvertOp, FunctionBuilder, Linkage, Module, Signature, SlotData, Type, Value,
};
use springtail_testkit::tools::Machine;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use super::{build_run, execute, interpret};
use crate::machine_code;

const LAPS: i64 = 64;
/// The code for one store of the padding.
const STORE_BYTES: usize = 28;

/// Mixes `value` into the first cell, so that the cell tells which blocks ran, and in what order.
fn record(b: &mut FunctionBuilder, value: Value) {
    let (cells, factor) = (b.param(0), b.i64(1_000_003));
    let old = b.load(Type::I64, cells);
    let product = b.mul(old, factor);
    let new = b.add(product, value);
    b.store(cells, new);
}

fn record_number(b: &mut FunctionBuilder, number: i64) {
    let number = b.i64(number);
    record(b, number);
}

/// The lap is kept in the second cell, so that no edge has a move and each branch goes straight to its block.
fn lap(b: &mut FunctionBuilder) -> Value {
    b.load(Type::I64, Address::new(b.param(0)).offset(8))
}

/// A test of a bit, of zero or of the flags.
fn condition(b: &mut FunctionBuilder, kind: usize, salt: i64) -> Value {
    let (lap, salt, zero) = (lap(b), b.i64(salt), b.i64(0));
    match kind {
        0 => {
            let bit = b.and(lap, salt);
            b.ne(bit, zero)
        }
        1 => {
            let rest = b.urem(lap, salt);
            let rest = b.popcnt(rest);
            b.eq(rest, zero)
        }
        _ => b.slt(lap, salt),
    }
}

fn cold_block(b: &mut FunctionBuilder) -> Block {
    let block = b.block(&[]);
    b.set_cold(block);
    block
}

/// A loop with every kind of reference at its top. Then comes `padding`, which one lap runs if `runs_padding`,
/// and after that lie the cold blocks, the traps, the literals, the tables and the callee.
fn padded(padding: usize, runs_padding: bool) -> Module {
    let mut module = Module::new();
    let signature = Signature::new(CallConv::Tail, &[Type::I64], &[Type::I64]);
    let callee = module.declare_function("callee", Linkage::Local, signature).unwrap();
    let mut b = build_run(&mut module);
    let [top, middle, bottom, done] = [(); 4].map(|()| b.block(&[]));
    b.jump(top, &[]);
    b.switch_to(top);

    for kind in 0..3 {
        let (next, away, detour) = (b.block(&[]), cold_block(&mut b), cold_block(&mut b));
        let test = condition(&mut b, kind, [2, 2, 40][kind]);
        b.branch(test, away, &[], next, &[]);
        b.switch_to(away);
        record_number(&mut b, 10 + kind as i64);
        let test = condition(&mut b, kind, [4, 8, 20][kind]);
        b.branch(test, next, &[], detour, &[]);
        b.switch_to(detour);
        record_number(&mut b, 20 + kind as i64);
        b.jump(next, &[]);
        b.switch_to(next);
        record_number(&mut b, 30 + kind as i64);
    }
    let (next, cases, subject) = (b.block(&[]), [(); 5].map(|()| cold_block(&mut b)), lap(&mut b));
    b.switch(subject, (next, &[]), (3..).zip(cases.map(|case| (case, &[][..]))));
    for (number, case) in (40..).zip(cases) {
        b.switch_to(case);
        record_number(&mut b, number);
        b.jump(next, &[]);
    }
    b.switch_to(next);

    // A literal comes between a comparison and its select, and a division branches to its traps.
    let (test, yes, no) = (condition(&mut b, 2, 30), b.f64(0.1), b.f64(1.0 / 3.0));
    let chosen = b.select(test, yes, no);
    let (bits, now) = (b.convert(ConvertOp::Bitcast, Type::I64, chosen), lap(&mut b));
    let divisor = b.call(callee, &[now]).get(0).unwrap();
    let quotient = b.sdiv(bits, divisor);
    record(&mut b, quotient);
    let (now, chosen) = (lap(&mut b), b.i64(if runs_padding { 7 } else { -1 }));
    let is_chosen = b.eq(now, chosen);
    b.branch(is_chosen, middle, &[], bottom, &[]);

    b.switch_to(middle);
    let distance = b.word(0x1234_5679);
    let base = b.sub(b.param(0), distance);
    for count in 0..=(padding / STORE_BYTES) as i64 {
        let number = b.i64(0x1357_2468_1111_2222 + count);
        b.store(Address::new(base).offset(0x1234_5679 + 16), number);
    }
    b.jump(bottom, &[]);

    b.switch_to(bottom);
    let (now, one, laps) = (lap(&mut b), b.i64(1), b.i64(LAPS));
    let now = b.add(now, one);
    b.store(Address::new(b.param(0)).offset(8), now);
    let is_early = b.slt(now, laps);
    b.branch(is_early, top, &[], done, &[]);
    b.switch_to(done);
    b.ret(&[]);
    b.finish().unwrap();

    let mut b = module.build_function(callee).unwrap();
    b.set_noinline();
    let two = b.i64(2);
    let sum = b.add(b.param(0), two);
    b.ret(&[sum]);
    b.finish().unwrap();
    module
}

/// The long forms in `@run`, each with the sign of its direction.
fn long_forms(module: &Module) -> BTreeSet<String> {
    let compiled = machine_code::compile(&machine_code::target(Machine::Aarch64), module);
    let compiled = &compiled[&module.lookup_function("run").unwrap()];
    let code = &compiled.bytes[..compiled.code_size as usize];
    // They all lie near the two ends.
    let words = code[..4096].chunks(4).chain(code[code.len() - 4096..].chunks(4));
    let code: Vec<_> =
        words.map(|word| InstDecoder::default().decode(&mut U8Reader::new(word)).unwrap()).collect();
    let name = |window: &[_]| {
        use Opcode::*;
        let [first, second, third, fourth]: &[yaxpeax_arm::armv8::a64::Instruction; 4] =
            window.try_into().ok()?;
        let kind = match first.opcode {
            TBZ | TBNZ => "bit",
            CBZ | CBNZ => "zero",
            Bcc(_) => "flags",
            BLR => return Some("call".into()),
            ADR if second.opcode == MOVZ && fourth.opcode == LDR => return Some("literal".into()),
            ADR if second.opcode == MOVZ && fourth.opcode == LDRSW => return Some("table".into()),
            _ => return None,
        };
        let skips = |bytes| first.operands.contains(&Operand::PCOffset(bytes));
        match (second.opcode, second.operands[0]) {
            (B, Operand::PCOffset(distance)) if skips(8) && distance.abs() > 30_000 => {
                Some(format!("{kind}{}", if distance < 0 { '-' } else { '+' }))
            }
            (ADR, _) if skips(20) && matches!(third.opcode, MOVZ | MOVN) => {
                Some(format!("{kind}{}", if third.opcode == MOVN { "--" } else { "++" }))
            }
            _ => None,
        }
    };
    code.windows(4).filter_map(name).collect()
}

fn check(padding: usize, runs_padding: bool, forms: &[&str]) {
    let module = padded(padding, runs_padding);
    assert_eq!(long_forms(&module), forms.iter().map(|form| form.to_string()).collect());
    let expected = interpret(&module, 3);
    assert_eq!((expected[1], expected[2] != 0), (LAPS as u64, runs_padding));
    execute(module, 3).inspect(|found| assert_eq!(*found, expected));
}

#[test]
fn a_function_of_30_kib_has_only_short_forms() {
    check(30 << 10, true, &[]);
}

#[test]
fn a_function_past_32_kib_runs() {
    check(33 << 10, true, &["bit+", "bit-"]);
}

#[test]
fn a_function_past_1_mib_runs() {
    check(1 << 20, true, &["bit+", "bit-", "zero+", "zero-", "flags+", "flags-", "literal", "table"]);
}

#[test]
#[ignore = "it needs gigabytes and an optimised build"]
fn a_function_past_128_mib_runs() {
    let forms = ["bit++", "bit--", "zero++", "zero--", "flags++", "flags--", "literal", "table", "call"];
    check(129 << 20, false, &forms);
}

/// A function for each size of slot. It keeps more across a call than the saved registers hold, passes some
/// on the stack, and uses both ends and the middle of the slot, directly and through their addresses.
fn check_frames(sizes: &[i32]) {
    const LIVE: i32 = 48;
    let mut module = Module::new();
    let mut declare = |name: &str, params: &[Type]| {
        let signature = Signature::new(CallConv::Tail, params, &[Type::I64]);
        module.declare_function(name, Linkage::Local, signature).unwrap()
    };
    let last = declare("last", &[Type::I64; 20]);
    let peek = declare("peek", &[Type::Word]);
    let framed: Vec<_> = sizes.iter().map(|size| declare(&format!("f{size}"), &[Type::I64])).collect();
    let mut b = module.build_function(last).unwrap();
    b.set_noinline();
    b.ret(&[b.param(19)]);
    b.finish().unwrap();
    let mut b = module.build_function(peek).unwrap();
    b.set_noinline();
    let value = b.load(Type::I64, b.param(0));
    b.ret(&[value]);
    b.finish().unwrap();

    for (&size, &id) in sizes.iter().zip(&framed) {
        let mut b = module.build_function(id).unwrap();
        let slots =
            [size / 2, size / 2].map(|size| b.slot(SlotData::new(size))).map(|slot| b.slot_address(slot));
        // Every safepoint then fills in an exit record, below the slots.
        let exit = b.exit_frame();
        let mut live: Vec<_> = (0..LIVE)
            .map(|number| {
                let number = b.i64(number.into());
                b.add(b.param(0), number)
            })
            .collect();
        let places = [(slots[0], size / 2 - 8), (slots[0], 0), (slots[1], size / 4 + 1), (slots[1], 0)];
        for ((slot, offset), &value) in places.into_iter().zip(&live) {
            b.store(Address::new(slot).offset(offset), value);
        }
        for (position, (slot, offset)) in places.into_iter().enumerate() {
            let offset = b.word(offset.into());
            let address = b.add(slot, offset);
            live[position] = b.call(peek, &[address]).get(0).unwrap();
        }
        live[19] = b.call(last, &live[..20]).get(0).unwrap();
        // The record holds the frame pointer, which is above it.
        let frame_pointer = b.load(Type::Word, exit);
        let is_above = b.ugt(frame_pointer, slots[0]);
        let is_above = b.convert(ConvertOp::Zext, Type::I64, is_above);
        let sum = live.iter().fold(is_above, |sum, &value| b.add(sum, value));
        live[19] = sum;
        b.tail_call(last, &live[..20]);
        b.finish().unwrap();
    }

    let mut b = build_run(&mut module);
    for (cell, &id) in (0..).zip(&framed) {
        let seed = b.i64(cell.into());
        let sum = b.call(id, &[seed]).get(0).unwrap();
        b.store(Address::new(b.param(0)).offset(8 * cell), sum);
    }
    b.ret(&[]);
    b.finish().unwrap();
    let sum = |seed| (0..LIVE as u64).map(|number| seed + number).sum::<u64>() + 1;
    let expected: Vec<_> = (0..sizes.len() as u64).map(sum).collect();
    execute(module, sizes.len()).inspect(|found| assert_eq!(*found, expected));
}

#[test]
fn frames_past_each_offset_run() {
    let limits = [4 << 10, 8 << 10, 12 << 10, 32 << 10, 64 << 10];
    let around = limits.into_iter().flat_map(|limit| (limit - 640..=limit).step_by(64));
    check_frames(&around.chain([64, 100 << 10, 16 << 20, 34 << 20]).collect::<Vec<_>>());
}

#[test]
#[ignore = "it touches 1 GiB of stack"]
fn the_greatest_frame_runs() {
    check_frames(&[(1 << 30) - 1024]);
}
