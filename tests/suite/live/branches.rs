//! What a decoder finds in the running code: where each call and jump goes.

use std::ops::Range;

use springtail::ir::{CallConv, Data, Linkage, Signature};
use springtail::{Jit, SharedJit};

use super::{call, id, modes, redefine, shared};
use crate::level::default_options;
use crate::platform::{address, parse};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Branch {
    Call(usize),
    Jump(usize),
}

fn bytes(code: &Range<usize>) -> Vec<u8> {
    // SAFETY: the code is readable, and no other thread runs or changes it.
    unsafe { std::slice::from_raw_parts(code.start as *const u8, code.len()) }.to_vec()
}

/// The direct calls and jumps that leave the code.
fn branches(code: &Range<usize>) -> Vec<Branch> {
    let bytes = bytes(code);
    let all: Vec<Branch> = cfg_select! {
        target_arch = "aarch64" => {{
            use yaxpeax_arch::{Decoder, U8Reader};
            use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};
            let decode = |(word, at): (&[u8], usize)| {
                let inst = InstDecoder::default().decode(&mut U8Reader::new(word)).ok()?;
                match (inst.opcode, inst.operands[0]) {
                    (Opcode::BL, Operand::PCOffset(by)) => Some(Branch::Call(at.wrapping_add(by as usize))),
                    (Opcode::B, Operand::PCOffset(by)) => Some(Branch::Jump(at.wrapping_add(by as usize))),
                    _ => None,
                }
            };
            bytes.chunks(4).zip(code.clone().step_by(4)).filter_map(decode).collect()
        }}
        _ => {{
            let decoder = iced_x86::Decoder::with_ip(usize::BITS, &bytes, code.start as u64, 0);
            let decode = |inst: iced_x86::Instruction| match inst.near_branch_target() as usize {
                target if inst.is_call_near() => Some(Branch::Call(target)),
                target => inst.is_jmp_near().then_some(Branch::Jump(target)),
            };
            decoder.into_iter().filter_map(decode).collect()
        }}
    };
    all.into_iter()
        .filter(|branch| !matches!(branch, Branch::Call(to) | Branch::Jump(to) if code.contains(to)))
        .collect()
}

fn code(jit: &SharedJit, name: &str) -> Range<usize> {
    let jit = jit.lock().unwrap();
    jit.code(id(&jit, name)).unwrap()
}

fn entry(jit: &SharedJit, name: &str) -> usize {
    address(&jit.lock().unwrap(), name) as usize
}

/// `@caller` leaves by a tail call where it can. Its calls lie at every offset in a word.
fn source(conv: &str, marks: &str) -> String {
    let calls = "call @callee()\n".repeat(8);
    let exit = if conv == "c" { "%x = call @callee()\n ret %x" } else { "tailcall @callee()" };
    format!(
        "fn {conv} @caller() -> i32 {{\n {calls} {exit}\n}}\n {marks} noinline fn {conv} @callee() -> i32 {{ ret 7 }}"
    )
}

fn all_to(conv: &str, target: usize) -> Vec<Branch> {
    let exit = if conv == "c" { Branch::Call(target) } else { Branch::Jump(target) };
    [vec![Branch::Call(target); 8], vec![exit]].concat()
}

#[test]
fn a_call_of_a_lazy_function_is_direct_once_warm_and_a_tail_call_is_always_a_jump() {
    for (conv, level) in modes() {
        for is_caller_lazy in [false, true] {
            let jit = shared(&source(conv, ""), level, &[]);
            if is_caller_lazy {
                jit.lock().unwrap().finalize_lazily().unwrap();
            } else {
                super::build_last_lazily(&mut jit.lock().unwrap(), |_| ());
                jit.lock().unwrap().finalize().unwrap();
                assert_eq!(branches(&code(&jit, "caller")), all_to(conv, entry(&jit, "callee")));
            }
            let before = entry(&jit, "callee");
            assert_eq!(call(&jit, "caller"), 7);
            let body = code(&jit, "callee").start;
            assert_eq!(branches(&code(&jit, "caller")), all_to(conv, body), "{conv} {level:?}");
            assert_eq!(
                (entry(&jit, "callee"), branches(&(before..before + 5))[0]),
                (before, Branch::Jump(body))
            );
            assert_eq!(call(&jit, "caller"), 7);
        }
    }
}

#[test]
fn code_that_comes_later_calls_a_compiled_lazy_function_directly() {
    for (conv, level) in modes() {
        let jit = shared(&source(conv, ""), level, &[]);
        jit.lock().unwrap().finalize_lazily().unwrap();
        assert_eq!([call(&jit, "callee"), call(&jit, "caller")], [7, 7]);
        assert_eq!(branches(&code(&jit, "caller")), all_to(conv, code(&jit, "callee").start));
    }
}

#[test]
fn a_sealed_call_is_direct_and_an_open_one_takes_one_more_jump() {
    for (conv, level) in modes() {
        let [sealed, open] = ["", "open"].map(|marks| shared(&source(conv, marks), level, &[]));
        [&sealed, &open].iter().for_each(|jit| jit.lock().unwrap().finalize().unwrap());
        assert_eq!(entry(&sealed, "callee"), code(&sealed, "callee").start);
        assert_eq!(branches(&code(&sealed, "caller")), all_to(conv, entry(&sealed, "callee")));

        let (before, at) = (bytes(&code(&open, "caller")), entry(&open, "callee"));
        redefine(&mut open.lock().unwrap(), "callee", 8);
        assert_eq!(branches(&code(&open, "caller")), all_to(conv, at));
        assert_eq!(branches(&(at..at + 5))[0], Branch::Jump(code(&open, "callee").start));
        assert_eq!((bytes(&code(&open, "caller")), before.len()), (before, code(&sealed, "caller").len()));
    }
}

#[test]
fn a_sealed_function_has_the_same_bytes_beside_open_and_lazy_ones() {
    for (conv, level) in modes() {
        let own = format!(
            "fn {conv} @sealed(%x: i32) -> i32 {{\n %y = call @sealed(%x)\n %z = sdiv %x, %y\n ret %z\n}}\n"
        );
        let alone = shared(&own, level, &[]);
        let beside =
            shared(&format!("{own} open fn c @open() {{ ret }}\n fn c @lazy() {{ ret }}"), level, &[]);
        super::build_last_lazily(&mut beside.lock().unwrap(), |_| ());
        [&alone, &beside].iter().for_each(|jit| jit.lock().unwrap().finalize().unwrap());
        assert_eq!(bytes(&code(&alone, "sealed")), bytes(&code(&beside, "sealed")));
    }
}

/// On arm64 a branch reaches 128 MiB.
#[test]
fn an_entry_reaches_a_body_200_mib_away_and_comes_back() {
    let mut options = default_options();
    options.jit_capacity = Some(256 << 20);
    let source = source("tail", "open")
        + "\n fn tail @outer() -> i32 { tailcall @lazy() }\n fn tail @lazy() -> i32 { ret 5 }";
    let jit = SharedJit::new(Jit::new(parse(&source), options).unwrap());
    let mut locked = jit.lock().unwrap();
    super::build_last_lazily(&mut locked, |_| ());
    let gap = locked.module_mut().declare_data("gap", Linkage::Local).unwrap();
    locked.module_mut().define_data(gap, Data::zeroed(200 << 20)).unwrap();
    locked.finalize().unwrap();
    // So many stubs do not fit in what is left below the gap, and later code follows them.
    for number in 0..2000 {
        let signature = Signature::new(CallConv::C, &[], &[]);
        let filler = locked.module_mut().declare_function(&number.to_string(), Linkage::Local, signature);
        locked.define_lazy(filler.unwrap(), |_, _| Ok(())).unwrap();
    }
    locked.finalize().unwrap();
    drop(locked);
    assert_eq!([call(&jit, "outer"), call(&jit, "outer")], [5, 5]);
    assert!(code(&jit, "lazy").start - entry(&jit, "lazy") > 200 << 20);

    let mut held = Vec::new();
    for (number, is_far) in [(1, true), (2, true), (3, false)] {
        if !is_far {
            // SAFETY: nothing is running.
            assert_eq!(unsafe { jit.lock().unwrap().free_replaced(held.clone()) }, 1);
        }
        redefine(&mut jit.lock().unwrap(), "callee", number);
        let body = code(&jit, "callee").start;
        assert_eq!((call(&jit, "caller"), body - entry(&jit, "callee") > 200 << 20), (number, is_far));
        held.push(body);
    }
}
