//! Random functions that are dense in what the optimiser looks for: chains on a few constants, repeated
//! questions, merges of constants, overlapping accesses and small callees. `SPRINGTAIL_PROGRAMS` gives their
//! number, and `SPRINGTAIL_SEED` the first.

use std::fmt::Write;

use springtail::OptLevel;
use springtail::ir::{BinaryOp, Condition, OverflowOp, Scalar, Type, UnaryOp};
use springtail_testkit::random::Random;

use crate::generated::seeds;
use crate::ir_files::{compile, parse};

const TYPES: [Type; 3] = [Type::I32, Type::I64, Type::Word];
const NUMBERS: [i64; 18] = [0, 0, 1, 1, 1, 2, 3, 7, 8, 31, 32, 63, 127, 255, -1, -2, -8, i32::MIN as i64];
const CALLEES: usize = 3;

struct Writer {
    random: Random,
    text: String,
    /// The values in scope, and the comparisons that made some of them.
    values: Vec<(String, Type)>,
    questions: Vec<(String, String)>,
    count: usize,
    /// How many callees this function may call.
    callees: usize,
}

impl Writer {
    fn name(&mut self, prefix: &str) -> String {
        self.count += 1;
        format!("{prefix}{}", self.count)
    }

    fn line(&mut self, line: String) {
        writeln!(self.text, "    {line}").unwrap();
    }

    fn define(&mut self, ty: Type, instruction: String) -> String {
        let name = self.name("%v");
        self.line(format!("{name}: {ty} = {instruction}"));
        self.values.push((name.clone(), ty));
        name
    }

    /// Mostly the latest value of the type.
    fn value(&mut self, ty: Type) -> String {
        let all: Vec<_> = self.values.iter().rev().filter(|value| value.1 == ty).collect();
        let reach = if self.random.chance(70) { 2 } else { all.len() };
        all[self.random.below(reach.min(all.len()))].0.clone()
    }

    fn operand(&mut self, ty: Type, percent_constant: usize) -> String {
        match self.random.chance(percent_constant) {
            true => format!("{}:{ty}", self.random.pick(&NUMBERS)),
            false => self.value(ty),
        }
    }

    fn condition(&mut self) -> String {
        let (ty, earlier) = (self.random.pick(&TYPES), self.questions.len());
        let (mut x, mut y) = (self.value(ty), self.operand(ty, 70));
        if earlier > 0 && self.random.chance(40) {
            (x, y) = self.questions[earlier - 1 - self.random.below(earlier.min(3))].clone();
        }
        if self.random.chance(25) {
            std::mem::swap(&mut x, &mut y);
        }
        let conditions = if self.random.chance(50) { &Condition::ALL[..2] } else { &Condition::ALL[..10] };
        let condition = self.random.pick(conditions).name();
        self.questions.push((x.clone(), y.clone()));
        self.define(Type::I32, format!("{condition} {x}, {y}"))
    }

    fn access(&mut self) -> String {
        let narrow = self.random.pick(&["", "", "", "", ".i8", ".u8", ".u16"]);
        let base = self.random.pick(&["%memory", "%memory", "%alias", "$slot"]);
        let (narrow, unit) = if base == "$slot" && self.random.chance(90) { ("", 8) } else { (narrow, 4) };
        format!("{narrow} [{base} + {}]", unit * self.random.below(3) + usize::from(self.random.chance(4)))
    }

    fn statement(&mut self, depth: usize) {
        use BinaryOp::*;
        let ty = self.random.pick(&TYPES);
        let instruction = match self.random.below(24) {
            0..10 => {
                let op = self
                    .random
                    .pick(&[Add, Add, Sub, Mul, And, And, Or, Or, Xor, Shl, Shl, SShr, SShr, UShr, Rotl]);
                format!("{} {}, {}", op.name(), self.operand(ty, 8), self.operand(ty, 75))
            }
            10 => {
                let op = self.random.pick(&[SDiv, UDiv, SRem, URem]).name();
                format!("{op} {}, {}", self.value(ty), self.random.pick(&[1, 2, 3, 7, 8, -2, -7]))
            }
            11 => format!("{} {}", self.random.pick(&UnaryOp::ALL[..10]).name(), self.value(ty)),
            12 if ty == Type::I32 => {
                let from = self.random.pick(&TYPES[1..]);
                format!("wrap {}", self.value(from))
            }
            12 => format!("{} {}", self.random.pick(&["sext", "zext"]), self.value(Type::I32)),
            13 => format!("select {}, {}, {}", self.condition(), self.operand(ty, 70), self.operand(ty, 70)),
            14 => {
                let word = self.operand(Type::Word, 10);
                let tagged = self.define(Type::Ref, format!("makeimm {word}"));
                let read = self.random.pick(&[("tagbits", ", 7"), ("tagbits", ", 1"), ("immbits", "")]);
                return drop(self.define(Type::Word, format!("{} {tagged}{}", read.0, read.1)));
            }
            15 => {
                let (op, [result, flag]) =
                    (self.random.pick(OverflowOp::ALL).name(), ["%v"; 2].map(|it| self.name(it)));
                let line =
                    format!("{result}, {flag} = {op} {}, {}", self.operand(ty, 40), self.operand(ty, 60));
                self.values.extend([(result, ty), (flag, Type::I32)]);
                return self.line(line);
            }
            16 | 17 => format!("load{}", self.access()),
            18 => {
                let line = format!("store{}, {}", self.access(), self.operand(ty, 20));
                return self.line(line);
            }
            19 if self.callees > 0 => {
                let (callee, args) =
                    (self.random.below(self.callees), TYPES.map(|ty| self.operand(ty, 40)).join(", "));
                return drop(self.define(TYPES[callee], format!("call @f{callee}({args}, %memory, %alias)")));
            }
            20 if depth > 0 => return self.repeat(ty, depth - 1),
            21 | 22 if depth > 0 => return self.choose(ty, depth - 1),
            _ => return drop(self.condition()),
        };
        self.define(ty, instruction);
    }

    /// Writes a few statements whose values then go out of scope, and gives one of them.
    fn region(&mut self, ty: Type, depth: usize) -> String {
        let (values, questions) = (self.values.len(), self.questions.len());
        (0..self.random.below(5)).for_each(|_| self.statement(depth));
        let result = self.operand(ty, 50);
        self.values.truncate(values);
        self.questions.truncate(questions);
        result
    }

    fn choose(&mut self, ty: Type, depth: usize) {
        let condition = if self.random.chance(80) { self.condition() } else { self.value(Type::I32) };
        let [yes, no, join, result] = ["b", "b", "b", "%v"].map(|prefix| self.name(prefix));
        self.line(format!("br {condition}, {yes}, {no}"));
        for arm in [yes, no] {
            self.line(format!("{arm}:"));
            let value = self.region(ty, depth);
            self.line(format!("jump {join}({value})"));
        }
        self.line(format!("{join}({result}: {ty}):"));
        self.values.push((result, ty));
        // A merge whose value only makes the next choice is one that edges may skip.
        if self.random.chance(40) {
            let (result, number) = (self.values.pop().unwrap().0, self.random.pick(&NUMBERS[..6]));
            let [test, yes, no, join, result_of_choice] =
                ["%v", "b", "b", "b", "%v"].map(|prefix| self.name(prefix));
            self.line(format!("{test} = ne {result}, {number}\n    br {test}, {yes}, {no}\n{yes}:"));
            let value = self.region(ty, depth);
            self.line(format!(
                "jump {join}({value})\n{no}:\n    jump {join}(5)\n{join}({result_of_choice}: {ty}):"
            ));
            self.values.push((result_of_choice, ty));
        }
    }

    /// A loop of three trips. Some have a second way in.
    fn repeat(&mut self, ty: Type, depth: usize) {
        let [top, latch, after] = ["b"; 3].map(|prefix| self.name(prefix));
        let [count, carried, left, kept, less] = ["%v"; 5].map(|prefix| self.name(prefix));
        let (start, side) = (self.operand(ty, 50), self.random.chance(15).then(|| self.condition()));
        self.line(match side {
            Some(condition) => format!("br {condition}, {top}(3, {start}), {latch}(3, {start})"),
            None => format!("jump {top}(3, {start})"),
        });
        self.line(format!("{top}({count}: i32, {carried}: {ty}):"));
        self.values.push((carried, ty));
        let next = self.region(ty, depth);
        self.values.pop();
        self.line(format!("jump {latch}({count}, {next})\n{latch}({left}: i32, {kept}: {ty}):"));
        self.line(format!("{less} = sub {left}, 1\n    br {less}, {top}({less}, {kept}), {after}\n{after}:"));
        self.values.push((kept, ty));
    }

    fn function(&mut self, number: usize, statements: usize) {
        let result = TYPES[number % 3];
        let params = "%a: i32, %b: i64, %c: word, %memory: word, %alias: word";
        writeln!(self.text, "fn c @f{number}({params}) -> {result} {{\n    slot $slot 32").unwrap();
        (0..4).for_each(|cell| self.line(format!("store [$slot + {}], %b", 8 * cell)));
        self.values = ["%a", "%b", "%c"].map(String::from).into_iter().zip(TYPES).collect();
        self.questions.clear();
        self.callees = number;
        (0..statements).for_each(|_| self.statement(if number == CALLEES { 2 } else { 1 }));
        if number == CALLEES {
            for (cell, (value, _)) in self.values.clone().iter().enumerate() {
                self.line(format!("store [%memory + {}], {value}", 32 + 8 * cell));
            }
        }
        let result = self.value(result);
        self.line(format!("ret {result}\n}}"));
    }
}

#[test]
fn dense_functions_agree_with_the_interpreter() {
    for seed in seeds(60) {
        let (text, values, questions) = Default::default();
        let mut writer = Writer { random: Random(seed), text, values, questions, count: 0, callees: 0 };
        (0..=CALLEES).for_each(|number| writer.function(number, if number == CALLEES { 40 } else { 4 }));
        let module = parse(&writer.text, "dense.sir");
        let id = module.lookup_function(&format!("f{CALLEES}")).unwrap();
        let mut jit = compile(module.clone(), OptLevel::O2, false);
        for round in 0..10 {
            let random = &mut writer.random;
            let numbers =
                TYPES.map(|ty| if round % 2 == 0 { random.pick(&NUMBERS) as u64 } else { random.number(ty) });
            let run = |call: &mut dyn FnMut(&[Scalar]) -> Vec<Scalar>| {
                let mut memory = [0x8182_0384_0506_8708_u64; 256];
                let pointers =
                    [0, 4].map(|offset| Scalar::word(memory.as_mut_ptr() as isize as i64 + offset));
                let mut args =
                    [Scalar::new(Type::I32, numbers[0]), Scalar::new(Type::I64, numbers[1])].to_vec();
                args.extend([Scalar::word(numbers[2] as isize as i64)].into_iter().chain(pointers));
                (call(&args), memory)
            };
            // SAFETY: the function touches only `memory`, which has room for all its values.
            let expected = run(&mut |args| unsafe { springtail::interpret(&module, id, args) }.unwrap());
            // SAFETY: as above.
            let found = run(&mut |args| unsafe { jit.invoke(id, args) }.unwrap());
            assert!(found == expected, "SPRINGTAIL_SEED={seed} differs on {numbers:x?}:\n{}", writer.text);
        }
    }
}
