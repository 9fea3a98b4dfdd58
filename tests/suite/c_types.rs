//! Signatures with C types, where they meet Rust, the command line and the limits of a target.

use springtail::ir::{Scalar, Type, text};
use springtail::{Jit, Target};

use crate::level::default_options;
use crate::program::{feed, springtail};

const SOURCE: &str = "
fn c @second(%pair: struct { i8, i16 }) -> i16 {
    %field: i32 = load.u16 [%pair + 2]
    ret %field
}
fn stdcall @sum(%x: i8, %y: u16) -> u8 {
    %sum = add %x, %y
    ret %sum
}
";

#[test]
fn rust_types_must_match_the_c_types() {
    let mut jit = Jit::new(text::parse(SOURCE, "test.sir").unwrap(), default_options()).unwrap();
    jit.finalize().unwrap();
    let sum = jit.function::<unsafe extern "system" fn(i8, u16) -> u8>("sum").unwrap();
    // SAFETY: the function touches no memory.
    assert_eq!(unsafe { sum(-3, 0x202) }, 0xff);
    assert!(jit.function::<unsafe extern "system" fn(u8, u16) -> u8>("sum").is_err());
    assert!(jit.function::<unsafe extern "system" fn(i8, u16) -> i32>("sum").is_err());
    let as_c = jit.function::<unsafe extern "C" fn(i8, u16) -> u8>("sum");
    assert_eq!(as_c.is_err(), cfg!(all(windows, target_arch = "x86")));
    assert!(jit.function::<unsafe extern "C" fn(*const u8) -> i16>("second").is_err());

    let (second, pair) = (jit.module().lookup_function("second").unwrap(), [7_i16, -9]);
    // SAFETY: the argument is the address of such a struct.
    let results = unsafe { jit.invoke(second, &[Scalar::new(Type::Word, pair.as_ptr() as u64)]) };
    assert_eq!(results.unwrap(), [(-9).into()]);
}

#[test]
fn the_command_line_passes_narrow_integers_but_no_structs() {
    feed(&mut springtail(&["run", "-", "--invoke", "sum", "--", "-3", "2"]), SOURCE).gives(0, "255\n");
    feed(&mut springtail(&["run", "-", "--invoke", "second", "--", "0"]), SOURCE)
        .fails(2, &["struct or union"]);
}

#[test]
fn arguments_that_are_too_large_are_refused() {
    let compile = |source: &str, target: &Target| {
        springtail::write_object(&text::parse(source, "test.sir").unwrap(), target, default_options())
    };
    let (params, args) = (["huge"; 20].join(", "), ["%p"; 20].join(", "));
    let call = format!(
        "type huge = struct {{ [0x10000000]i8 }}\nimport fn c @g({params})\n\
         fn c @f(%p: word) {{\ncall @g({args})\nret\n}}"
    );
    for target in Target::all() {
        assert!(compile(&call, &target).unwrap_err().to_string().contains("the frame takes"), "{target}");
        let popping = compile("fn stdcall @f(%s: struct { [0x10000]i8 }) {\nret\n}", &target);
        match target.to_string().starts_with("i686-pc-windows") {
            true => assert!(popping.unwrap_err().to_string().contains("pops 65536 bytes")),
            false => assert!(popping.is_ok()),
        }
    }
}
