//! Sweeps immediates, offsets and distances across every boundary of their encodings. yaxpeax-arm decodes
//! what comes out, and a small model of the processor works out what that does.

use std::collections::BTreeSet;

use springtail_codegen::{Rep, Spans};
use springtail_ir::Narrow;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Opcode, Operand, ShiftStyle, SizeCode};

use crate::emit::{Code, Span};
use crate::encode::{
    Arithmetic, Extend, Flags, Logical, Transfer, bit_field, opposite, unsigned, width, with,
};
use crate::immediate::{self, Constant};
use crate::registers::{FAR, SCRATCH, SP};

const INTEGERS: [Rep; 2] = [Rep::I32, Rep::I64];

fn decode(bytes: &[u8]) -> Vec<Instruction> {
    bytes.chunks(4).map(|word| InstDecoder::default().decode(&mut U8Reader::new(word)).unwrap()).collect()
}

fn decode_word(word: u32) -> Instruction {
    decode(&word.to_le_bytes())[0]
}

fn assemble(emit: impl FnOnce(&mut Code)) -> Vec<Instruction> {
    let mut code = Code::default();
    emit(&mut code);
    decode(code.bytes())
}

/// Each power of two and its negative, the greatest shifted immediate, and the numbers around them all.
fn boundaries() -> impl Iterator<Item = i64> {
    let centres = (0..64).map(|bit| 1_i64 << bit).chain([0xfff000, 0x1234_5678, 0x0123_4567_89ab_cdef]);
    let around = centres.flat_map(|centre| (-17..=17).map(move |step| centre.wrapping_add(step)));
    around.flat_map(|number| [number, number.wrapping_neg()])
}

/// The integer registers, with the stack pointer last.
#[derive(Clone, Debug, PartialEq)]
struct Model([u64; 32]);

impl Model {
    fn new() -> Model {
        Model(std::array::from_fn(|number| (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
    }

    fn read(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Register(_, 31) => 0,
            Operand::Register(_, number) | Operand::RegisterOrSP(_, number) => self.0[usize::from(number)],
            Operand::Immediate(value) => value.into(),
            Operand::Imm64(value) => value,
            Operand::ImmShift(value, shift) => u64::from(value) << shift,
            Operand::RegShift(ShiftStyle::LSL | ShiftStyle::UXTX | ShiftStyle::UXTW, shift, size, number) => {
                self.read(Operand::Register(size, number)) << shift
            }
            Operand::RegPreIndex(base, offset, false) => {
                self.0[usize::from(base)].wrapping_add(offset as u64)
            }
            Operand::RegRegOffset(base, index, SizeCode::X, ShiftStyle::LSL, 0) => {
                self.0[usize::from(base)].wrapping_add(self.0[usize::from(index)])
            }
            _ => panic!("the model has no {operand:?}"),
        }
    }

    /// Runs instructions that start at address 0, and gives the last result. None may set the flags but a
    /// last comparison.
    fn run(&mut self, instructions: &[Instruction]) -> u64 {
        let mut result = 0;
        for (position, instruction) in instructions.iter().enumerate() {
            let [to, x, y, _] = instruction.operands;
            result = match (instruction.opcode, x) {
                (Opcode::MOVZ, _) => self.read(x),
                (Opcode::MOVN, _) => !self.read(x),
                (Opcode::MOVK, Operand::ImmShift(_, shift)) => {
                    self.read(to) & !(0xffff << shift) | self.read(x)
                }
                (Opcode::ORR, _) => self.read(x) | self.read(y),
                (Opcode::ADD | Opcode::ADDS, _) => self.read(x).wrapping_add(self.read(y)),
                (Opcode::SUB | Opcode::SUBS, _) => self.read(x).wrapping_sub(self.read(y)),
                (Opcode::ADR, Operand::PCOffset(distance)) => (4 * position as i64 + distance) as u64,
                _ => panic!("the model has no `{instruction}`"),
            };
            let (Operand::Register(size, number) | Operand::RegisterOrSP(size, number)) = to else {
                panic!()
            };
            result &= if size == SizeCode::W { u32::MAX.into() } else { u64::MAX };
            if matches!(instruction.opcode, Opcode::ADDS | Opcode::SUBS) {
                assert_eq!((to, position + 1), (Operand::Register(size, 31), instructions.len()));
            } else {
                self.0[usize::from(number)] = result;
            }
        }
        result
    }

    #[track_caller]
    fn assert_changed_only(mut self, registers: &[u8]) {
        let fresh = Model::new();
        registers
            .iter()
            .map(|&number| usize::from(number))
            .for_each(|number| self.0[number] = fresh.0[number]);
        assert_eq!(self, fresh);
    }
}

/// Every logical immediate, from the architecture's definition: a rotated run of ones, repeated.
fn patterns(rep: Rep) -> BTreeSet<u64> {
    let mut patterns = BTreeSet::new();
    for size in [2, 4, 8, 16, 32, 64].into_iter().filter(|&size| size <= width(rep)) {
        for (ones, rotation) in (1..size).flat_map(|ones| (0..size).map(move |rotation| (ones, rotation))) {
            patterns.insert(
                (0..width(rep)).filter(|bit| (bit + rotation) % size < ones).map(|bit| 1 << bit).sum(),
            );
        }
    }
    patterns
}

#[test]
fn logical_immediates_are_exactly_the_repeated_runs_of_ones() {
    for (rep, count) in INTEGERS.into_iter().zip([1302, 5334]) {
        let patterns = patterns(rep);
        assert_eq!(patterns.len(), count);
        let neighbours =
            patterns.iter().flat_map(|&bits| (0..width(rep)).step_by(3).map(move |bit| bits ^ 1 << bit));
        for bits in patterns.iter().copied().chain(neighbours).chain([0, unsigned(rep, -1)]) {
            let found =
                Logical::Or.immediate(rep, bits).map(|word| Model::new().read(decode_word(word).operands[2]));
            assert_eq!(found, patterns.contains(&bits).then_some(bits), "{rep:?} {bits:#x}");
        }
    }
}

fn check_constant(bits: u64) -> usize {
    let (instructions, mut model) = (assemble(|code| Constant::new(bits).emit(code, 5)), Model::new());
    assert_eq!(model.run(&instructions), bits, "{instructions:?}");
    model.assert_changed_only(&[5]);
    instructions.len()
}

#[test]
fn any_constant_is_made_exactly() {
    boundaries().for_each(|number| _ = check_constant(number as u64));
    quickcheck::quickcheck((|bits| check_constant(bits) <= 4) as fn(u64) -> bool);
}

#[test]
fn a_constant_takes_the_fewest_instructions() {
    let quarters = [0, 0xffff, 1, 0x8000, 0x1234, 0xfffe];
    for choice in 0..quarters.len().pow(4) {
        let chosen = [0, 1, 2, 3].map(|place| quarters[choice / quarters.len().pow(place) % quarters.len()]);
        let other_than = |plain: u64| chosen.iter().filter(|&&quarter| quarter != plain).count().max(1);
        let bits = chosen.iter().fold(0, |bits, quarter| bits << 16 | quarter);
        assert!(check_constant(bits) <= other_than(0).min(other_than(0xffff)), "{bits:#x}");
    }
    for bits in INTEGERS.into_iter().flat_map(patterns) {
        assert_eq!(check_constant(bits), 1, "{bits:#x}");
    }
    let lengths = [(0xffff_1234, 1), (0x5555_1234_5555_5555, 2), (0x0ff0_0ff0_1234_5678, 3)];
    lengths.into_iter().for_each(|(bits, length)| assert_eq!(check_constant(bits), length, "{bits:#x}"));
}

#[test]
fn any_number_is_added_and_compared() {
    for (rep, number) in INTEGERS.into_iter().flat_map(|rep| boundaries().map(move |number| (rep, number))) {
        let number = if rep == Rep::I32 { (number as i32).into() } else { number };
        let magnitude = number.unsigned_abs();
        let fits = magnitude <= 0xfff || magnitude & !0xfff000 == 0;
        assert_eq!(Arithmetic::Sub.immediate(rep, number).is_some(), fits, "{number:#x}");

        for from in [3, SP] {
            let (instructions, mut model) =
                (assemble(|code| immediate::add(code, rep, 2, from, number)), Model::new());
            let expected = unsigned(rep, number.wrapping_add(model.0[usize::from(from)] as i64));
            assert_eq!(model.run(&instructions), expected, "{instructions:?}");
            assert!(instructions.len() == 1 && fits || instructions.len() == 2 || magnitude >= 1 << 24);
            model.assert_changed_only(&[2, FAR]);
        }
        let (instructions, mut model) =
            (assemble(|code| immediate::compare(code, rep, 3, number)), Model::new());
        assert_eq!(model.run(&instructions), unsigned(rep, (model.0[3] as i64).wrapping_sub(number)));
        assert_eq!(instructions.len() == 1, fits);
        model.assert_changed_only(&[FAR]);
    }
}

/// Each kind of access, with its size and the start of its text in the scaled forms.
fn transfers() -> [(Transfer, i64, &'static str); 17] {
    use {Narrow::*, Transfer as T};
    [
        (T::load(Rep::I64, Some(U8)), 1, "ldrb w7"),
        (T::load(Rep::I32, Some(I8)), 1, "ldrsb w7"),
        (T::load(Rep::I64, Some(I8)), 1, "ldrsb x7"),
        (T::load(Rep::I64, Some(U16)), 2, "ldrh w7"),
        (T::load(Rep::I32, Some(I16)), 2, "ldrsh w7"),
        (T::load(Rep::I64, Some(I16)), 2, "ldrsh x7"),
        (T::load(Rep::I64, Some(I32)), 4, "ldrsw x7"),
        (T::load(Rep::I64, Some(U32)), 4, "ldr w7"),
        (T::load(Rep::I64, None), 8, "ldr x7"),
        (T::load(Rep::F32, None), 4, "ldr s7"),
        (T::load(Rep::F64, None), 8, "ldr d7"),
        (T::store(Rep::I64, Some(I8)), 1, "strb w7"),
        (T::store(Rep::I32, Some(U16)), 2, "strh w7"),
        (T::store(Rep::I32, None), 4, "str w7"),
        (T::store(Rep::I64, None), 8, "str x7"),
        (T::store(Rep::F32, None), 4, "str s7"),
        (T::store(Rep::F64, None), 8, "str d7"),
    ]
}

#[test]
fn any_offset_is_reached() {
    for (transfer, size, text) in transfers() {
        for (offset, base) in boundaries().zip([3, SP, SCRATCH].into_iter().cycle()) {
            let instructions = assemble(|code| {
                let word = immediate::reach(code, transfer, base, offset);
                code.push_u32(with(word, [7]));
            });
            let ((access, before), mut model) = (instructions.split_last().unwrap(), Model::new());
            let expected = model.0[usize::from(base)].wrapping_add(offset as u64);
            model.run(before);
            assert_eq!(model.read(access.operands[1]), expected, "`{access}` for {offset:#x}");
            assert!(access.to_string().replace("ur", "r").starts_with(text), "`{access}` is no `{text}`");
            model.assert_changed_only(&[FAR]);

            let is_scaled = offset >= 0 && offset % size == 0;
            let fits = (-256..=255).contains(&offset) || is_scaled && offset <= 4095 * size;
            assert_eq!(before.is_empty(), fits, "`{access}` for {offset:#x}");
            assert!(before.len() <= 1 || !is_scaled || offset >= 1 << 24, "`{access}` for {offset:#x}");
        }
    }
}

#[test]
fn an_index_is_scaled_only_by_the_size() {
    for (transfer, size, text) in transfers() {
        for shift in 0..=Extend::MAX_SHIFT {
            let styles = [
                (Extend::U32, ShiftStyle::UXTW),
                (Extend::I32, ShiftStyle::SXTW),
                (Extend::Whole, ShiftStyle::LSL),
            ];
            for (extend, style) in styles {
                let access = transfer.indexed(extend, shift).map(|word| decode_word(with(word, [7, 3, 4])));
                assert_eq!(access.is_some(), shift == 0 || 1 << shift == size);
                let Some(access) = access else { continue };
                let size = if extend == Extend::Whole { SizeCode::X } else { SizeCode::W };
                assert_eq!(
                    access.operands[1],
                    Operand::RegRegOffset(3, 4, size, style, shift as u8),
                    "{access}"
                );
                assert!(access.to_string().starts_with(text), "`{access}` is no `{text}`");
            }
        }
    }
}

#[test]
fn float_immediates_are_exactly_the_256() {
    let magnitudes =
        (-3..=4).flat_map(|power| (16..32).map(move |steps| f64::from(steps) / 16.0 * 2f64.powi(power)));
    for value in magnitudes.flat_map(|magnitude| [magnitude, -magnitude]) {
        for (rep, bits) in [(Rep::F32, (value as f32).to_bits().into()), (Rep::F64, value.to_bits())] {
            let instruction = decode_word(immediate::float(rep, bits).unwrap());
            assert_eq!(instruction.operands[1], Operand::ImmediateDouble(value));
            assert!(instruction.to_string().starts_with(if rep == Rep::F32 { "fmov s0" } else { "fmov d0" }));
            let fraction_bits = if rep == Rep::F32 { 23 } else { 52 };
            (0..fraction_bits - 4).for_each(|bit| assert_eq!(immediate::float(rep, bits ^ 1 << bit), None));
        }
    }
    for value in [-0.0, 31.0 / 256.0, 32.0, 5e-324, 1e300, f64::INFINITY, f64::NAN] {
        assert_eq!(immediate::float(Rep::F64, f64::to_bits(value)), None, "{value}");
    }
}

#[test]
fn every_bit_field_is_encoded() {
    for (rep, is_signed) in INTEGERS.into_iter().flat_map(|rep| [(rep, false), (rep, true)]) {
        let bits = width(rep) as i32;
        for (top, shift) in (0..bits).flat_map(|top| (top + 1 - bits..=top).map(move |shift| (top, shift))) {
            let instruction = decode_word(bit_field(rep, is_signed, top as u32, shift));
            let register = Operand::Register(if rep == Rep::I32 { SizeCode::W } else { SizeCode::X }, 0);
            let [rotation, top] = [shift.rem_euclid(bits), top].map(|field| Operand::Immediate(field as u32));
            assert_eq!(instruction.opcode, if is_signed { Opcode::SBFM } else { Opcode::UBFM });
            assert_eq!(instruction.operands, [register, register, rotation, top]);
        }
    }
}

/// The text of a branch without its distance, and that distance.
fn split(branch: &Instruction) -> (String, i64) {
    let distance = branch.operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(distance) => Some(*distance),
        _ => None,
    });
    (branch.to_string().split('$').next().unwrap().into(), distance.unwrap())
}

/// The address that instructions at address 0 refer to, and the text of the one that does so.
fn follow(instructions: &[Instruction]) -> (String, i64) {
    let ((last, before), mut model) = (instructions.split_last().unwrap(), Model::new());
    if before.is_empty() {
        return split(last);
    }
    let address = match last.opcode {
        Opcode::BR => [model.run(before), model.read(last.operands[0])][1],
        Opcode::LDR => [model.run(before), model.read(last.operands[1])][1],
        _ => [model.run(instructions), model.0[9]][1],
    };
    model.assert_changed_only(if last.opcode == Opcode::ADD { &[9, FAR] } else { &[SCRATCH, FAR] });
    (last.to_string(), address as i64)
}

/// Every size of a span that is enough, since one never shrinks.
fn written(span: Span, distance: i64) -> impl Iterator<Item = Vec<Instruction>> {
    let sizes = BTreeSet::from([0, 1 << 22, 1 << 30].map(|distance| span.size(distance)));
    sizes.into_iter().filter(move |&size| size >= span.size(distance)).map(move |size| {
        let mut bytes = Vec::new();
        span.write(size, distance, &mut bytes);
        assert_eq!(bytes.len(), size.into());
        decode(&bytes)
    })
}

fn distances() -> impl Iterator<Item = i64> {
    boundaries().filter(|distance| distance % 4 == 0 && distance.unsigned_abs() <= 1 << 30)
}

#[test]
fn a_jump_an_address_and_a_literal_reach_any_distance() {
    let spans = [
        (Span::Jump, 1 << 27, ["b ", "br x16"]),
        (Span::Address(9), 1 << 20, ["adr x9, ", "add x9, x9, x17, lsl #16"]),
        (Span::Literal(9), 1 << 20, ["ldr d9, ", "ldr d9, [x16]"]),
    ];
    for (span, reach, [near, far]) in spans {
        for distance in distances() {
            assert_eq!(span.size(distance) == 4, (-reach..reach).contains(&distance), "{span:?} {distance}");
            for instructions in written(span, distance) {
                let text = if instructions.len() == 1 { near } else { far };
                assert_eq!(follow(&instructions), (text.into(), distance));
            }
        }
    }
}

#[test]
fn a_branch_reaches_any_distance() {
    let branches = [
        (Flags::LT.branch(), 1 << 20, ["b.lt ", "b.ge "]),
        (word!(cbz w3, 0), 1 << 20, ["cbz w3, ", "cbnz w3, "]),
        (word!(cbnz x3, 0), 1 << 20, ["cbnz x3, ", "cbz x3, "]),
        (word!(tbz w3, 31, 0), 1 << 15, ["tbz w3, #0x1f, ", "tbnz w3, #0x1f, "]),
        (word!(tbnz x3, 63, 0), 1 << 15, ["tbnz x3, #0x3f, ", "tbz x3, #0x3f, "]),
    ];
    for (word, reach, [text, opposite_text]) in branches {
        assert_eq!(split(&decode_word(opposite(word))).0, opposite_text);
        for distance in distances() {
            let span = Span::Branch(word);
            assert_eq!(span.size(distance) == 4, (-reach..reach).contains(&distance), "{text} {distance}");
            assert_eq!(span.size(distance) <= 8, (-1 << 27..1 << 27).contains(&(distance - 4)));
            for instructions in written(span, distance) {
                let (branch, jump) = instructions.split_first().unwrap();
                if jump.is_empty() {
                    assert_eq!(split(branch), (text.into(), distance));
                } else {
                    assert_eq!(split(branch), (opposite_text.into(), 4 * instructions.len() as i64));
                    assert_eq!(follow(jump).1, distance - 4);
                }
            }
        }
    }
}
