//! Holds the split form of every `i64` operation against the operation itself.

mod harness;

use springtail_ir::{AtomicOp, BinaryOp, Condition, Narrow, Op, OverflowOp, Type, UnaryOp, Value, WordSize};

use super::Legaliser;
use harness::{HEAP, Random, check, parse};

const EDGES: [u32; 5] = [0, 1, i32::MAX as u32, 1 << 31, u32::MAX];

/// Every pair of halves at an edge, the shift counts that differ, and some plain divisors.
fn boundaries() -> Vec<u64> {
    let pairs = EDGES.iter().flat_map(|&high| EDGES.map(|low| u64::from(high) << 32 | u64::from(low)));
    pairs.chain([10, 31, 32, 33, 63, 64, -10i64 as u64, 1 << 40, 0x1234_5678_9abc_def1]).collect()
}

/// Ways to define `%name` from the parameter `%name0`, which leave different things known of its halves.
fn shapes(name: &str) -> Vec<String> {
    let extended = |op| format!("%{name}1: i32 = wrap %{name}0\n%{name}: i64 = {op} %{name}1");
    let from = |op, constant| format!("%{name} = {op} %{name}0, {constant}");
    vec![from("or", 0), extended("zext"), extended("sext"), from("shl", 32), from("sshr", 63)]
}

/// Checks a body that uses `%x` and `%y`, with each of them a constant or of each shape.
fn check_operands(results: &str, body: &str) {
    let (edges, mut random) = (boundaries(), Random(body.bytes().map(u64::from).sum()));
    let source =
        |x: &str, y: &str| format!("fn tail @f(%x0: i64, %y0: i64) -> {results} {{\n{x}\n{y}\n{body}\n}}");
    let (xs, ys) = (shapes("x"), shapes("y"));
    let mut inputs: Vec<_> = edges.iter().flat_map(|&x| edges.iter().map(move |&y| [x, y])).collect();
    inputs.extend((0..300).map(|_| [random.number(), random.number()]));
    check(&source(&xs[0], &ys[0]), inputs.iter().copied());
    let mut sample = |count| (0..count).map(|_| random.pick(&inputs)).collect::<Vec<_>>();
    for (x, y) in xs.iter().flat_map(|x| ys.iter().map(move |y| (x, y))) {
        check(&source(x, y), sample(16));
    }
    for (index, &bits) in edges.iter().enumerate() {
        let constant = |name, bits| format!("%{name}: i64 = const {bits}");
        let near = [bits.wrapping_sub(1), bits, bits.wrapping_add(1), 1 << 63].map(|bits| [bits; 2]);
        check(&source(&xs[0], &constant("y", bits)), sample(8).into_iter().chain(near));
        check(&source(&xs[1 + index % 4], &constant("y", bits)), sample(4).into_iter().chain(near));
        check(&source(&constant("x", bits), &ys[index % 3]), sample(4).into_iter().chain(near));
        let [x, _] = sample(1)[0];
        check(&source(&constant("x", x), &constant("y", bits)), [[0, 0]]);
    }
}

/// Checks a body that uses `%x`, as a constant and of each shape.
fn check_operand(results: &str, body: &str, inputs: &[u64]) {
    let source = |x: &str| format!("fn tail @f(%x0: i64) -> {results} {{\n{x}\n{body}\n}}");
    for x in shapes("x") {
        check(&source(&x), inputs.iter().map(|&x| [x]));
    }
    for bits in boundaries() {
        check(&source(&format!("%x: i64 = const {bits}")), [[0]]);
    }
}

fn numbers(count: usize) -> Vec<u64> {
    let mut random = Random(1);
    boundaries().into_iter().chain((0..count).map(|_| random.number())).collect()
}

#[test]
fn unary_operations() {
    for op in UnaryOp::ALL.iter().filter(|op| op.types().contains(Type::I64)) {
        check_operand("i64", &format!("%r = {} %x\nret %r", op.name()), &numbers(50));
    }
}

#[test]
fn binary_operations() {
    for op in BinaryOp::ALL.iter().filter(|op| op.types().contains(Type::I64)) {
        check_operands("i64", &format!("%r = {} %x, %y\nret %r", op.name()));
    }
}

#[test]
fn overflow_operations() {
    for op in OverflowOp::ALL {
        check_operands("i64, i32", &format!("%r, %flag = {} %x, %y\nret %r, %flag", op.name()));
    }
}

#[test]
fn comparisons_as_values_and_in_selects_and_branches() {
    for condition in Condition::ALL.iter().filter(|condition| condition.types().contains(Type::I64)) {
        let rest = "%r = select %c, %x, %y\nbr %c, out(%x, 1), out(%y, 2)\nout(%v: i64, %way: i32):";
        let body = format!("%c = {} %x, %y\n{rest}\nret %c, %r, %v, %way", condition.name());
        check_operands("i32, i64, i64, i32", &body);
    }
}

#[test]
fn every_shift_count() {
    for op in ["shl", "sshr", "ushr", "rotl", "rotr"] {
        for count in 0..=65 {
            let body = format!("%a = {op} %x, {count}\n%b = {op} %x, %n\nret %a, %b");
            let source = format!("fn tail @f(%x: i64, %n: i64) -> i64, i64 {{\n{body}\n}}");
            check(&source, [[0x1234_5678_9abc_def1, count], [0xedcb_a987_6543_210e, count]]);
        }
    }
}

/// The estimate of a quotient is most at risk next to a whole multiple.
#[test]
fn division_next_to_multiples() {
    let mut random = Random(2);
    let inputs = (0..1500).flat_map(|_| {
        let y = (random.bits() >> (random.bits() % 64)).max(1);
        let (any, most_in_low_digit) = (random.number(), y.saturating_mul(1 << 32));
        let multiple = random.pick(&[any, most_in_low_digit, u64::MAX]) / y * y;
        [multiple.wrapping_sub(1), multiple, multiple.wrapping_add(y / 2)].map(|x| [x, y])
    });
    check(
        "fn tail @f(%x: i64, %y: i64) -> i64, i64 {\n%q = udiv %x, %y\n%r = urem %x, %y\nret %q, %r\n}",
        inputs,
    );
}

#[test]
fn integers_round_once() {
    let mut inputs = numbers(100);
    // Just below, at and above the ties of both floats, with even and odd neighbours.
    for (top, digits) in (24..64).flat_map(|top| [(top, 24), (top, 53)]).filter(|(top, digits)| top >= digits)
    {
        for tie in [1u64, 3].map(|halves| 1 << top | halves << (top - digits)) {
            inputs.extend([tie - 1, tie, tie + 1].into_iter().flat_map(|x| [x, x.wrapping_neg()]));
        }
    }
    let body =
        "%a: f32 = stof %x\n%b: f32 = utof %x\n%c: f64 = stof %x\n%d: f64 = utof %x\nret %a, %b, %c, %d";
    check_operand("f32, f32, f64, f64", body, &inputs);
}

#[test]
fn floats_truncate_and_saturate() {
    let mut floats = vec![f64::NAN, f64::INFINITY, f64::MAX, f64::MIN_POSITIVE, 0.5, 1e30, 4294967295.5];
    floats.extend((0..67).map(|power| (1u128 << power) as f64));
    floats.extend(numbers(200).into_iter().flat_map(|x| [x as f64, x as f64 / 1000.0]));
    let floats = floats.into_iter().flat_map(|x| [x, -x]);
    let source = |ty| {
        format!("fn tail @f(%x: {ty}) -> i64, i64 {{\n%s: i64 = ftos %x\n%u: i64 = ftou %x\nret %s, %u\n}}")
    };
    check(
        &source("f64"),
        floats.clone().flat_map(|x| [x.next_down(), x, x.next_up()]).map(|x| [x.to_bits()]),
    );
    let singles = floats.map(|x| x as f32).flat_map(|x| [x.next_down(), x, x.next_up()]);
    check(&source("f32"), singles.map(|x| [x.to_bits().into()]));
}

#[test]
fn words_and_bit_casts() {
    let body = "%w: word = wrap %x\n%s: i64 = sext %w\n%z: i64 = zext %w\n%k: i64 = sext -5:word
        %size: i64 = zext 3w\n%f: f64 = bitcast %x\n%g = neg %f\n%b: i64 = bitcast %g\n%c: i64 = bitcast 1.5:f64
        ret %w, %s, %z, %k, %size, %f, %b, %c";
    check_operand("word, i64, i64, i64, i64, f64, i64, i64", body, &numbers(20));
}

#[test]
fn accesses_at_any_offset_and_past_the_end() {
    let narrows = Narrow::ALL.iter().map(|narrow| format!(".{}", narrow.name())).chain([String::new()]);
    for narrow in narrows {
        for (text, offset) in [("+ 1w", 4), ("+ 2147483645", i32::MAX - 2), ("- 2147483648", i32::MIN)] {
            let bases =
                (HEAP.end - 14..HEAP.end).map(|at| (at as u32 - 4).wrapping_sub(offset as u32).into());
            let inputs = bases.map(|base| [base, 2, 0x8182_8384_8586_8788]);
            let (head, place) =
                ("fn tail @f(%p: word, %i: word, %x: i64)", format!("[%p + %i*2 {text}] trapping"));
            check(&format!("{head} -> i64 {{\n%r: i64 = load{narrow} {place}\nret %r\n}}"), inputs.clone());
            check(&format!("{head} {{\nstore{narrow} {}\nret\n}}", place.replace(']', "], %x")), inputs);
        }
    }
}

#[test]
fn atomics() {
    let changes = AtomicOp::ALL.iter().map(|op| format!("%old = {} [%p + 8], %y", op.name()));
    let edges = boundaries();
    for change in changes.chain(["%old = atomic_cas [%p + 8], %y, 0x500000007".into()]) {
        let body =
            format!("atomic_store [%p + 8], %x\n{change}\n%new: i64 = atomic_load [%p + 8]\nret %old, %new");
        let inputs = edges.iter().flat_map(|&x| [x, x ^ 1 << 63, !0, 1].map(|y| [HEAP.start, x, y]));
        check(&format!("fn tail @f(%p: word, %x: i64, %y: i64) -> i64, i64 {{\n{body}\n}}"), inputs);
    }
}

#[test]
fn switches() {
    let edges = boundaries();
    for (step, count) in [(1, edges.len()), (2, edges.len()), (3, edges.len()), (1, 2), (1, 0)] {
        let cases = edges[..count].iter().step_by(step).map(|key| format!(", {key}: out({})", key ^ 0x55));
        let body = format!("switch %x, out(77){}\nout(%r: i64):\nret %r", cases.collect::<String>());
        check_operand("i64", &body, &numbers(10));
    }
}

#[test]
fn calls_spread_their_arguments_and_results() {
    let source = "import fn c @record(i64, ...)
        fn tail @f(%a: i32, %x: i64, %y: i64) -> i64, i32, i64 {
            %p, %b, %q = call @g(%x, %a, %y)
            call @record(%p, %b, %q, -2:i64)
            tailcall @g(%q, %b, %x)
        }
        fn tail @g(%x: i64, %a: i32, %y: i64) -> i64, i32, i64 {
            %difference = sub %x, %y
            ret %difference, %a, %x
        }";
    check(source, [[7, 0x1_0000_0002, 0x30_0000_0040]]);
}

#[test]
fn uses_before_definitions_and_unreachable_cycles() {
    let source = "fn tail @f(%x: i64, %y: i64) -> i64, i32 {
            slot $kept 8
            store [$kept], %y
            jump turn(%x, %y, 3)
        done:
            %bits: f64 = bitcast %quotient
            %again: i64 = bitcast %bits
            %loaded: i64 = load [$kept]
            %a = add %again, %constant
            %b = xor %a, %loaded
            %c = mul %b, %small
            ret %c, %is_less
        dead:
            %narrow: i32 = wrap %wide
            %wide: i64 = zext %narrow
            jump turn(%wide, %wide, %narrow)
        cold turn(%p: i64, %q: i64, %left: i32):
            %quotient = sdiv %p, %q
            %constant = and %p, 0
            %small: i64 = sext %left
            %is_less = slt %p, %q
            %next = sub %left, 1
            br %next, turn(%q, %p, %next), done
        }";
    check(source, numbers(40).windows(2).map(|pair| [pair[0], pair[1]]));
}

#[test]
fn other_functions_are_left_alone() {
    for (ty, word, is_split) in
        [("i64", WordSize::Bits32, true), ("i64", WordSize::Bits64, false), ("word", WordSize::Bits32, false)]
    {
        let module = parse(&format!("fn c @f(%x: {ty}) -> {ty} {{\nret %x\n}}"));
        let (_, function) = module.functions().next().unwrap();
        assert_eq!(Legaliser::default().run(function, word).unwrap().is_some(), is_split);
    }
}

#[test]
fn a_carry_is_used_at_once() {
    let module = parse("fn c @f(%x: i64, %n: i32) -> i64 {\n%y: i64 = sext %n\n%r = sub %x, %y\nret %r\n}");
    let (_, function) = module.functions().next().unwrap();
    let new = Legaliser::default().run(function, WordSize::Bits32).unwrap().unwrap();
    let low = new.insts().iter().position(|inst| inst.op == Op::Overflow(OverflowOp::USub)).unwrap();
    let high = new.insts()[low + 2];
    assert_eq!((high.op, high.args[1]), (Op::Binary(BinaryOp::Sub), Value::new(low + 1)));
}

#[test]
fn added_blocks_stay_cold_and_in_place() {
    let source = "fn c @f(%x: i64, %c: i32) -> i64 {
            br %c, rare, last(%x)
        cold rare:
            %q = udiv 5, %x
            jump last(%q)
        last(%r: i64):
            ret %r
        }";
    let module = parse(source);
    let (_, function) = module.functions().next().unwrap();
    let new = Legaliser::default().run(function, WordSize::Bits32).unwrap().unwrap();
    let blocks: Vec<_> =
        new.blocks().iter().map(|block| (new.block_name(block), new.is_cold(block))).collect();
    let [(_, false), (Some("rare"), true), added @ .., (Some("last"), false)] = &blocks[..] else {
        panic!("the blocks are {blocks:?}");
    };
    assert!(!added.is_empty() && added.iter().all(|&block| block == (None, true)));
}
