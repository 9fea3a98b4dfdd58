//! Functions that are large in one way, as text.
//!
//! Each module has an `@f(%x: i64) -> i64` that ends soon, and whose result depends on all of it.

use std::fmt::Write;

/// One way of being large.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// A word for it.
    pub name: &'static str,
    /// About how many instructions each step adds.
    step: usize,
    is_guest: bool,
    body: fn(&mut String, usize),
}

/// Every shape.
pub const SHAPES: &[Shape] = &[
    Shape::new("straight", 3, straight),
    Shape::new("chain", 7, chain),
    Shape::new("nest", 8, nest),
    Shape::new("tangle", 8, tangle),
    Shape::new("shuffled-tangle", 8, shuffled_tangle),
    Shape::new("switch", 2, |out, steps| switch(out, steps, 1)),
    Shape::new("sparse-switch", 2, |out, steps| switch(out, steps, 1009)),
    Shape::new("live-values", 3, |out, steps| live_values(out, steps, false)),
    Shape::new("carried-values", 7, |out, steps| live_values(out, steps, true)),
    Shape::new("carried-sums", 7, carried_sums),
    Shape::new("nested-values", 7, nested_values),
    Shape::new("parameters", 3, parameters),
    Shape::new("continues", 4, continues),
    Shape::new("slots", 4, slots),
    Shape::new("calls", 2, calls),
    Shape::new("inlined-calls", 1, inlined_calls),
    Shape::new("live-roots", 4, live_roots),
    Shape { is_guest: true, ..Shape::new("handlers", 8, handlers) },
    Shape { is_guest: true, ..Shape::new("guest-nest", 8, nest) },
    Shape { is_guest: true, ..Shape::new("guest-tangle", 8, tangle) },
];

macro_rules! put {
    ($out:expr, $($text:tt)*) => {
        writeln!($out, $($text)*).expect("a string takes anything")
    };
}

impl Shape {
    const fn new(name: &'static str, step: usize, body: fn(&mut String, usize)) -> Shape {
        Shape { name, step, is_guest: false, body }
    }

    /// The module, with about this many instructions in `@f`. One `ref` may be kept alive all through it,
    /// which makes `-O0` do more.
    pub fn text(&self, instructions: usize, has_root: bool) -> String {
        let conv = if self.is_guest { "guest" } else { "tail" };
        let mut out = format!(
            "writable data @cell = zero 16
            noinline fn {conv} @g(%x: i64) -> i64 {{\n %y = mul %x, 5\n ret %y\n}}
            fn {conv} @small(%x: i64) -> i64 {{\n %y = mul %x, %x\n %z = xor %y, 77\n ret %z\n}}
            fn {conv} @f(%x: i64) -> i64 {{\nentry:\n"
        );
        out += if has_root { "%root: ref = load [@cell + 8]\n" } else { "" };
        (self.body)(&mut out, (instructions / self.step).max(2));
        out += "end(%result: i64):\n";
        out += if has_root { "store [@cell + 8], %root\n" } else { "" };
        out + "ret %result\n}\n"
    }
}

fn straight(out: &mut String, steps: usize) {
    put!(out, "%v0 = add %x, 1");
    for i in 0..steps {
        put!(out, "%a{i} = mul %v{i}, {}\n%v{} = xor %a{i}, %x", 2 * i + 7, i + 1);
    }
    put!(out, "jump end(%v{steps})");
}

/// Diamonds, one after another.
fn chain(out: &mut String, steps: usize) {
    put!(out, "jump b0(%x)");
    for i in 0..steps {
        let next = i + 1;
        put!(out, "b{i}(%v{i}: i64):\n%c{i} = slt %v{i}, %x\nbr %c{i}, yes{i}, no{i}");
        put!(out, "yes{i}:\n%y{i} = mul %v{i}, 7\njump b{next}(%y{i})");
        put!(out, "no{i}:\n%n{i} = sub %x, %v{i}\njump b{next}(%n{i})");
    }
    put!(out, "b{steps}(%last: i64):\njump end(%last)");
}

/// Loops within loops, each with a counter of its own. A loop goes round again only if `%x` is negative.
fn nest(out: &mut String, steps: usize) {
    put!(out, "jump head0(%x, %x)");
    for i in 0..steps {
        let inner =
            if i + 1 < steps { format!("head{}(%x, %s{i})", i + 1) } else { format!("foot{i}(%s{i})") };
        put!(out, "head{i}(%i{i}: i64, %s{i}: i64):\njump {inner}");
    }
    for i in (0..steps).rev() {
        let outer = if i > 0 { format!("foot{}", i - 1) } else { "end".into() };
        put!(
            out,
            "foot{i}(%t{i}: i64):\n%j{i} = add %i{i}, 1\n%u{i} = add %t{i}, %j{i}\n%c{i} = slt %j{i}, 0"
        );
        put!(out, "br %c{i}, head{i}(%j{i}, %u{i}), {outer}(%u{i})");
    }
}

/// Blocks that each lead to the next and to one anywhere, until the fuel is spent.
fn tangle(out: &mut String, steps: usize) {
    tangle_in_order(out, steps, 0..steps);
}

/// The same blocks, written in no order, so that following any edge misses the cache.
fn shuffled_tangle(out: &mut String, steps: usize) {
    let mut order: Vec<_> = (0..steps).collect();
    order.sort_by_key(|&i| (i as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    tangle_in_order(out, steps, order);
}

fn tangle_in_order(out: &mut String, steps: usize, order: impl IntoIterator<Item = usize>) {
    put!(out, "jump b0(%x, 50)");
    for i in order {
        let far = (i as u64 * 2_654_435_761 + 12_345) % steps as u64;
        put!(out, "b{i}(%v{i}: i64, %fuel{i}: i64):\n%w{i} = add %v{i}, %x\n%less{i} = sub %fuel{i}, 1");
        put!(out, "%c{i} = sgt %less{i}, 0\nbr %c{i}, b{far}(%w{i}, %less{i}), b{}(%w{i}, %less{i})", i + 1);
    }
    put!(out, "b{steps}(%last: i64, %rest: i64):\njump end(%last)");
}

/// An interpreter's loop.
fn switch(out: &mut String, steps: usize, stride: usize) {
    put!(out, "jump top(%x, 0)\ntop(%v: i64, %pc: i64):\n%next = add %pc, {stride}");
    let cases = (0..steps).map(|i| format!("{}: case{i}", i * stride)).collect::<Vec<_>>().join(", ");
    put!(out, "switch %pc, end(%v), {cases}");
    for i in 0..steps {
        put!(out, "case{i}:\n%w{i} = add %v, {}\njump top(%w{i}, %next)", i % 100);
    }
}

/// Adds up `%v0` and the rest, the first last.
fn sum(out: &mut String, steps: usize) {
    put!(out, "%sum{steps} = add %x, 1");
    (0..steps).rev().for_each(|i| put!(out, "%sum{i} = add %sum{}, %v{i}", i + 1));
    put!(out, "jump end(%sum0)");
}

fn live_values(out: &mut String, steps: usize, has_branches: bool) {
    for i in 0..steps {
        put!(out, "%v{i} = mul %x, {}", 2 * i + 7);
        if has_branches {
            put!(
                out,
                "%c{i} = slt %v{i}, 0\nbr %c{i}, odd{i}, on{i}\nodd{i}:\nstore [@cell], %x\njump on{i}\non{i}:"
            );
        }
    }
    sum(out, steps);
}

/// Small loops in a row, whose results are all used in one at the end.
fn carried_sums(out: &mut String, steps: usize) {
    put!(out, "jump b0(%x)");
    for i in 0..steps {
        put!(
            out,
            "b{i}(%v{i}: i64):\n%w{i} = add %v{i}, 1\n%c{i} = slt %w{i}, 0\nbr %c{i}, b{i}(%w{i}), b{}(%w{i})",
            i + 1
        );
    }
    put!(out, "b{steps}(%n: i64):");
    (0..steps).for_each(|i| put!(out, "store [@cell], %v{i}"));
    put!(out, "%m = sub %n, {steps}\n%c = sgt %m, %x\nbr %c, b{steps}(%m), done\ndone:");
    sum(out, steps);
}

/// Values from outside a nest of loops, all used in the innermost.
fn nested_values(out: &mut String, steps: usize) {
    (0..steps).for_each(|i| put!(out, "%v{i} = mul %x, {}", 2 * i + 7));
    (0..steps).for_each(|i| put!(out, "jump head{i}\nhead{i}:"));
    (0..steps).for_each(|i| put!(out, "store [@cell], %v{i}"));
    for i in (0..steps).rev() {
        put!(out, "%l{i}: i32 = atomic_load [@cell + 4]\nbr %l{i}, head{i}, foot{i}\nfoot{i}:");
    }
    sum(out, steps);
}

/// Many edges to one block, which only passes many arguments on.
fn continues(out: &mut String, steps: usize) {
    for i in 0..steps {
        put!(out, "%c{i} = eq %x, {i}\nbr %c{i}, continue, on{i}\non{i}:");
    }
    let params = (0..steps).map(|i| format!("%v{i}: i64")).collect::<Vec<_>>().join(", ");
    let [ones, xs] = ["1", "%x"].map(|arg| vec![arg; steps].join(", "));
    put!(out, "jump top({ones})\ncontinue:\njump top({xs})\ntop({params}):");
    sum(out, steps);
}

/// A loop whose parameters all move up one place.
fn parameters(out: &mut String, steps: usize) {
    let list = |item: &dyn Fn(usize) -> String| (0..steps).map(item).collect::<Vec<_>>().join(", ");
    put!(out, "jump top(3, {})", list(&|i| if i % 2 == 0 { "%x".into() } else { i.to_string() }));
    put!(out, "top(%n: i64, {}):\n%m = sub %n, 1\n%c = sgt %m, 0", list(&|i| format!("%v{i}: i64")));
    put!(out, "br %c, top(%m, {}), done\ndone:", list(&|i| format!("%v{}", (i + 1) % steps)));
    sum(out, steps);
}

fn slots(out: &mut String, steps: usize) {
    (0..steps).for_each(|i| put!(out, "slot $s{i} 8\nstore [$s{i}], %x"));
    put!(out, "%c = slt %x, 0\nbr %c, odd, on\nodd:\nstore [$s1], 0:i64\njump on\non:");
    (0..steps).for_each(|i| put!(out, "%v{i}: i64 = load [$s{i}]"));
    sum(out, steps);
}

/// Each result is alive across all the later calls.
fn calls(out: &mut String, steps: usize) {
    (0..steps).for_each(|i| put!(out, "%v{i} = call @g(%x)"));
    sum(out, steps);
}

fn inlined_calls(out: &mut String, steps: usize) {
    put!(out, "%v0 = add %x, 1");
    (0..steps).for_each(|i| put!(out, "%v{} = call @small(%v{i})", i + 1));
    put!(out, "jump end(%v{steps})");
}

fn live_roots(out: &mut String, steps: usize) {
    (0..steps).for_each(|i| put!(out, "%r{i}: ref = load [@cell + 8] trapping"));
    put!(out, "%y = call @g(%x)");
    (0..steps).for_each(|i| put!(out, "%w{i}: word = fromref %r{i}\n%v{i}: i64 = zext %w{i}"));
    sum(out, steps);
}

/// Calls that each have a handler of their own.
fn handlers(out: &mut String, steps: usize) {
    put!(out, "jump b0(%x)");
    for i in 0..steps {
        let next = i + 1;
        put!(out, "b{i}(%v{i}: i64) catch h{i}:\n%w{i} = call @g(%v{i})\njump b{next}(%w{i})");
        put!(out, "h{i}(%code{i}: word, %value{i}: ref):\n%z{i} = add %v{i}, 1\njump b{next}(%z{i})");
    }
    put!(out, "b{steps}(%last: i64):\njump end(%last)");
}
