//! Runs each pattern with constants on both sides of every limit of its encoding, against the interpreter.

use springtail_ir::{
    Address, BinaryOp, Condition, ConvertOp, FunctionBuilder, Module, Narrow, OverflowOp, Scale, SlotData,
    Type, UnaryOp, Value,
};

use super::{build_run, execute, interpret};

const INTEGERS: [(Type, i64); 2] = [(Type::I32, 32), (Type::I64, 64)];
const INPUTS: [i64; 6] = [0, -1, 4096, i64::MIN, 0x7fff_ffff, -0x1234_5678_1abc_5e71];

/// Writes `@run`, which tries each case on every input.
struct Sweep<'m> {
    b: FunctionBuilder<'m>,
    /// Where the first result for this input goes.
    results: Value,
    inputs: [Value; 2],
    names: Vec<String>,
}

impl Sweep<'_> {
    /// `build` gets the input and another number, as `ty`, and gives the result.
    fn case(
        &mut self,
        name: String,
        ty: Type,
        build: impl FnOnce(&mut FunctionBuilder, Value, Value) -> Value,
    ) {
        let b = &mut self.b;
        let [x, y] = self
            .inputs
            .map(|input| if ty == Type::I32 { b.convert(ConvertOp::Wrap, ty, input) } else { input });
        let mut result = build(b, x, y);
        // Extending shows any stray bits above an `i32`.
        if b.ty(result) == Some(Type::I32) {
            result = b.convert(ConvertOp::Zext, Type::I64, result);
        }
        b.store(Address::new(self.results).offset((8 * INPUTS.len() * self.names.len()) as i32), result);
        self.names.push(format!("{name} of {ty}"));
    }
}

fn sweep(add_cases: impl FnOnce(&mut Sweep)) {
    let mut module = Module::new();
    let mut b = build_run(&mut module);
    let table = b.slot(SlotData::new(8 * INPUTS.len() as i32));
    let table = b.slot_address(table);
    for (position, input) in (0..).zip(INPUTS) {
        let input = b.i64(input);
        b.store(Address::new(table).offset(8 * position), input);
    }
    let (top, done, zero) = (b.block(&[Type::Word]), b.block(&[]), b.word(0));
    b.jump(top, &[zero]);
    b.switch_to(top);
    let (offset, factor) = (b.block_param(top, 0), b.i64(0x1e37_79b9_7f4a_7c15));
    let x = b.load(Type::I64, Address::new(table).index(offset, Scale::One));
    let (inputs, results) = ([x, b.xor(x, factor)], b.add(b.param(0), offset));
    let mut sweep = Sweep { b, results, inputs, names: Vec::new() };
    add_cases(&mut sweep);
    let Sweep { mut b, names, .. } = sweep;
    let (step, end) = (b.word(8), b.word(8 * INPUTS.len() as i64));
    let next = b.add(offset, step);
    let has_more = b.ne(next, end);
    b.branch(has_more, top, &[next], done, &[]);
    b.switch_to(done);
    b.ret(&[]);
    b.finish().unwrap();

    let expected = interpret(&module, names.len() * INPUTS.len());
    let Some(found) = execute(module, expected.len()) else { return };
    assert_eq!(found.len(), expected.len());
    for (cell, (found, expected)) in found.into_iter().zip(expected).enumerate() {
        let (name, input) = (&names[cell / INPUTS.len()], INPUTS[cell % INPUTS.len()]);
        assert!(found == expected, "{name} on {input:#x} gives {found:#x}, not {expected:#x}");
    }
}

fn constant(b: &mut FunctionBuilder, like: Value, number: i64) -> Value {
    b.constant(b.ty(like).unwrap(), number as u64)
}

fn apply(b: &mut FunctionBuilder, op: BinaryOp, x: Value, number: i64) -> Value {
    let y = constant(b, x, number);
    b.binary(op, x, y)
}

/// 1 or 2, by a branch on `condition`.
fn branch_on(b: &mut FunctionBuilder, condition: Value) -> Value {
    let (join, one, two) = (b.block(&[Type::I32]), b.i32(1), b.i32(2));
    b.branch(condition, join, &[one], join, &[two]);
    b.switch_to(join);
    b.block_param(join, 0)
}

fn numbers() -> impl Iterator<Item = i64> {
    let limits = [0, 1 << 12, 1 << 16, 0xfff000, 1 << 24, 1 << 31, 1 << 32, i64::MIN];
    let patterns =
        [0x5555_5555_5555_5555, 0x00ff_00ff_00ff_00ff, 0x0ff0_1234_0ff0_0ff0, 0x1234 << 32, 0x12_3456];
    let around = limits.into_iter().flat_map(|limit| [-1, 0, 1].map(|step| limit.wrapping_add(step)));
    around.chain(patterns).flat_map(|number| [number, number.wrapping_neg()])
}

#[test]
fn arithmetic_logic_and_comparisons_with_constants() {
    use BinaryOp::*;
    sweep(|sweep| {
        for (ty, number) in INTEGERS.into_iter().flat_map(|(ty, _)| numbers().map(move |number| (ty, number)))
        {
            let divides = !matches!(number as i32, 0 | -1);
            for op in [Add, Sub, Mul, And, Or, Xor, UDiv, URem, SDiv, SRem] {
                if divides || !op.can_trap() {
                    sweep.case(format!("{op:?} {number:#x}"), ty, |b, x, _| apply(b, op, x, number));
                }
            }
            for op in [OverflowOp::SAdd, OverflowOp::UAdd, OverflowOp::SSub, OverflowOp::USub] {
                sweep.case(format!("{op:?} overflow {number:#x}"), ty, |b, x, _| {
                    let y = constant(b, x, number);
                    b.overflow(op, x, y).1
                });
            }
            for condition in [Condition::Eq, Condition::SGt, Condition::SLe, Condition::ULt, Condition::UGt] {
                sweep.case(format!("{condition:?} {number:#x}"), ty, |b, x, _| {
                    let y = constant(b, x, number);
                    let holds = b.compare(condition, x, y);
                    branch_on(b, holds)
                });
            }
            sweep.case(format!("a select of {number:#x}"), ty, |b, x, y| {
                let (holds, chosen, other) =
                    (b.slt(x, y), constant(b, x, number), constant(b, x, number >> 12));
                b.select(holds, chosen, other)
            });
            sweep.case(format!("a switch near {number:#x}"), ty, |b, x, _| {
                let lowest = if ty == Type::I32 { i64::from(number as i32 & !7) } else { number & !7 };
                let (subject, join) = (apply(b, And, x, 0x1003), b.block(&[Type::I64]));
                let (subject, outcomes) =
                    (apply(b, Add, subject, lowest), [0, 1, 2, 3, 4].map(|it| [b.i64(it)]));
                let cases = (0..4).map(|case| (lowest + case, (join, &outcomes[case as usize][..])));
                b.switch(subject, (join, &outcomes[4]), cases);
                b.switch_to(join);
                b.block_param(join, 0)
            });
        }
    });
}

#[test]
fn shifted_and_extended_operands_and_bit_fields() {
    use BinaryOp::*;
    sweep(|sweep| {
        for (ty, bits) in INTEGERS {
            let counts = [0, 1, 4, 5, 31, bits / 2, bits - 1, bits, bits + 3];
            for (inner, count) in
                [Shl, UShr, SShr, Rotl, Rotr].into_iter().flat_map(|op| counts.map(|it| (op, it)))
            {
                for outer in [Add, Sub, And, Xor] {
                    sweep.case(format!("{outer:?} of {inner:?} {count}"), ty, |b, x, y| {
                        let shifted = apply(b, inner, y, count);
                        b.binary(outer, x, shifted)
                    });
                }
                sweep.case(format!("Or of Not of {inner:?} {count}"), ty, |b, x, y| {
                    let shifted = apply(b, inner, y, count);
                    let flipped = b.not(shifted);
                    b.or(flipped, x)
                });
                for other in [1, 8, 31, bits - 1, bits] {
                    let mask = (u64::MAX >> (64 - other)) as i64;
                    for (first, second) in [
                        ((inner, count), (And, mask)),
                        ((And, mask), (inner, count)),
                        ((Shl, other), (inner, count)),
                    ] {
                        sweep.case(format!("{first:?} then {second:?}"), ty, |b, _, y| {
                            let y = apply(b, first.0, y, first.1);
                            apply(b, second.0, y, second.1)
                        });
                    }
                }
            }
            for (kind, count) in (0..6).flat_map(|kind| [0, 4, 5, 33].map(|count| (kind, count))) {
                let extend = move |b: &mut FunctionBuilder, y: Value| {
                    let extended = match kind {
                        0..4 => b.unary(
                            [UnaryOp::Sext8, UnaryOp::Sext16, UnaryOp::Zext8, UnaryOp::Zext16][kind],
                            y,
                        ),
                        _ if ty == Type::I32 => apply(b, And, y, [0xff, 0xffff][kind - 4]),
                        _ => {
                            let low = b.convert(ConvertOp::Wrap, Type::I32, y);
                            b.convert([ConvertOp::Sext, ConvertOp::Zext][kind - 4], ty, low)
                        }
                    };
                    apply(b, Shl, extended, count)
                };
                sweep.case(format!("extension {kind} << {count}"), ty, |b, _, y| extend(b, y));
                sweep.case(format!("Sub of extension {kind} << {count}"), ty, |b, x, y| {
                    let y = extend(b, y);
                    b.sub(x, y)
                });
                sweep.case(format!("SLt of extension {kind} << {count}"), ty, |b, x, y| {
                    let y = extend(b, y);
                    b.slt(y, x)
                });
            }
            for bit in 0..bits {
                sweep.case(format!("a branch on bit {bit}"), ty, |b, _, y| {
                    let (masked, zero) = (apply(b, And, y, 1 << bit), constant(b, y, 0));
                    let is_clear = b.eq(masked, zero);
                    branch_on(b, is_clear)
                });
            }
        }
    });
}

/// Each access goes to a slot, from a base that lies the right distance away.
#[test]
fn offsets_and_indices() {
    let limits = [0, 256, 1 << 12, 1 << 13, 1 << 14, 1 << 15, 1 << 16, 1 << 24, i32::MIN];
    let offsets = limits.into_iter().flat_map(|limit| [-8, -1, 0, 1].map(|step| limit.wrapping_add(step)));
    let offsets = offsets.flat_map(|offset| [offset, offset.wrapping_neg()]);
    let accesses =
        [(Type::I64, Some(Narrow::I8)), (Type::I32, Some(Narrow::I16)), (Type::I32, None), (Type::I64, None)];
    let indices = [None, Some((ConvertOp::Sext, Scale::Four)), Some((ConvertOp::Zext, Scale::One))];
    sweep(|sweep| {
        let slot = sweep.b.slot(SlotData::new(8));
        let slot = sweep.b.slot_address(slot);
        for (offset, (ty, narrow)) in offsets.flat_map(|offset| accesses.map(|access| (offset, access))) {
            for index in indices {
                sweep.case(format!("{narrow:?} at {index:?} + {offset:#x}"), ty, |b, x, y| {
                    let mut base = apply(b, BinaryOp::Sub, slot, offset.into());
                    let low = if ty == Type::I32 { y } else { b.convert(ConvertOp::Wrap, Type::I32, y) };
                    let address = if let Some((op, scale)) = index {
                        let [first, second] = [(); 2].map(|()| b.convert(op, Type::Word, low));
                        let scaled = apply(b, BinaryOp::Mul, first, if scale == Scale::Four { 4 } else { 1 });
                        base = b.sub(base, scaled);
                        Address::new(base).index(second, scale)
                    } else {
                        Address::new(base)
                    };
                    let address = narrow.map_or(address, |narrow| address.narrow(narrow)).offset(offset);
                    b.store(slot, x);
                    let loaded = b.load(ty, address);
                    b.store(address, y);
                    let stored = b.load(ty, slot);
                    b.sub(loaded, stored)
                });
            }
        }
    });
}

#[test]
fn float_constants() {
    let near = [0.0, 0.125, 0.1171875, 1.0, 1.03125, 1.9375, 31.0, 32.0, 0.1, 1e30, f64::INFINITY];
    let many = (1..80).map(|step| 1.0 / f64::from(2 * (step % 50) + 1));
    sweep(|sweep| {
        for value in near.into_iter().flat_map(|value| [value, -value]).chain(many) {
            for (ty, _) in INTEGERS {
                sweep.case(format!("the bits of {value}"), ty, |b, _, _| {
                    let constant = if ty == Type::I32 { b.f32(value as f32) } else { b.f64(value) };
                    b.convert(ConvertOp::Bitcast, ty, constant)
                });
            }
        }
    });
}

/// The comparison reads the processor's flags, while the select repeats it and so wants the flag's value.
#[test]
fn an_overflow_flag_behind_a_shared_comparison() {
    sweep(|sweep| {
        for (&op, (ty, _)) in OverflowOp::ALL.iter().flat_map(|op| INTEGERS.map(|ty| (op, ty))) {
            sweep.case(format!("{op:?}"), ty, |b, x, y| {
                let (zero, two, four) = (b.i32(0), b.i32(2), b.i32(4));
                let (_, overflowed) = b.overflow(op, x, y);
                let fits = b.eq(overflowed, zero);
                let chosen = b.select(fits, two, four);
                b.add(chosen, fits)
            });
        }
    });
}
