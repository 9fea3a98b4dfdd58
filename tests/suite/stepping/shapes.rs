//! A module with every shape of frame and every way out of each. `@enter` runs all of its instructions.

use springtail::ir::Module;

/// How many ways out each function has.
const EXITS: usize = 5;
/// More values than any target has callee-saved registers of a class.
const LIVE: usize = 11;

/// Defines the import that the functions tail-call.
pub const ELSEWHERE: &str = "export fn tail @elsewhere(i32) -> i32 {\nret 1\n}";

/// The parameters after the first.
fn params(arity: usize) -> String {
    ", word".repeat(arity - 1)
}

fn args(arity: usize) -> String {
    (1..arity).map(|number| format!(", {number}")).collect()
}

/// A function with a slot of `size` bytes, whose first argument picks the way out. If `is_busy`, it uses
/// every callee-saved register. Its cold block lies beyond the exits, and jumps back across them.
fn function(name: &str, arity: usize, size: u32, is_busy: bool) -> String {
    let live = (0..if is_busy { 2 * LIVE } else { 0 }).map(|n| (n, ["word", "f64"][n % 2], 8 * n));
    let loads: String =
        live.clone().map(|(n, ty, at)| format!("%v{n}: {ty} = load [@numbers + {at}]\n")).collect();
    let stores: String = live.map(|(n, _, at)| format!("store [@numbers + {at}], %v{n}\n")).collect();
    let slot = if size > 0 { format!("slot $space {size}\nstore [$space], %exit") } else { String::new() };
    format!(
        "noinline fn tail @{name}(%exit: i32{}) -> i32 {{
            {slot}
            {loads}
            call @takes_1(0)
            {stores}
            br %exit, choose, aside
        choose:
            switch %exit, returns, 1: narrow, 2: middling, 3: wide, 4: imported
        returns:
            %result = call @widens(%exit)
            ret %result
        narrow:
            tailcall @takes_1(0)
        middling:
            tailcall @takes_14(0{})
        wide:
            %callee: word = load [@pointer]
            tailcall %callee(0{}) as tail(i32{}) -> i32
        imported:
            tailcall @elsewhere(0)
        cold aside:
            store [@scratch], %exit
            jump choose
        }}\n",
        params(arity),
        args(14),
        args(20),
        params(20),
    )
}

/// The module, and what `@enter` returns.
pub fn module() -> (Module, usize) {
    let numbers: Vec<_> = (0..2 * LIVE).map(|n| (1000 + n).to_string()).collect();
    let mut source = format!(
        "import fn tail @elsewhere(i32) -> i32
        writable data @numbers = i64 {}
        writable data @scratch = zero 4
        writable data @pointer = @takes_20
        noinline fn tail @widens(i32) -> i32 {{\ntailcall @takes_20(0{})\n}}\n",
        numbers.join(", "),
        args(20),
    );
    for arity in [1, 14, 20] {
        source += &format!("noinline fn tail @takes_{arity}(i32{}) -> i32 {{\nret 1\n}}\n", params(arity));
    }
    // The last pops more than one arm64 instruction can.
    let sizes = [0, 4096, 70_000].into_iter();
    let shapes =
        sizes.flat_map(|size| [(1, size, false), (1, size, true), (14, size, false), (14, size, true)]);
    let (mut calls, mut count) = (String::new(), 0);
    for (arity, size, is_busy) in shapes.chain([(80, 16, false)]) {
        let name = format!("{}_{arity}_{size}", if is_busy { "busy" } else { "idle" });
        source += &function(&name, arity, size, is_busy);
        for exit in 0..EXITS {
            calls += &format!("%r{count} = call @{name}({exit}{})\n", args(arity));
            calls += &format!("%sum{} = add %sum{count}, %r{count}\n", count + 1);
            count += 1;
        }
    }
    source +=
        &format!("export fn c @enter(word) -> i32 {{\n%sum0: i32 = const 0\n{calls}ret %sum{count}\n}}");
    (crate::ir_files::parse(&source, "shapes.sir"), count)
}
